"""`validate`: every fault of a submission's zip, folder or single table."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from lowasc.data import read_labels
from lowasc.errors import InputError, listed
from lowasc.io.workers import map_in_order, worker_count
from lowasc.rules import DEFAULT_RULES, Rules, rules_named
from lowasc.submission.faults import Fault
from lowasc.submission.forms import MAX_SYSTEMS, META_SUFFIX, Form, form_of
from lowasc.submission.meta_checks import check_meta
from lowasc.submission.packages import DamagedError, Package, open_folder, open_zip
from lowasc.submission.table_checks import MAX_TABLE_BYTES, base_names, check_table, expected_names
from lowasc.submission.yaml_text import MAX_YAML_BYTES

MAX_FAULTS = 1_000_000  # once it has found this many, no further table is read
_TABLES_AT_ONCE = 5
_BYTES_WORTH_PROCESSES = 2**23


@dataclass
class Validation:
    """`notes` say what could not be checked."""

    rules: str
    systems: list[str] = field(default_factory=list)
    tables: int = 0
    faults: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"Validation({self.rules}, {self.tables} tables, faults: {listed(self.faults, limit=3) or 'none'})"

    @property
    def valid(self) -> bool:
        return not self.faults

    def as_json(self) -> dict[str, Any]:
        return {"valid": self.valid, **vars(self), "faults": [fault._asdict() for fault in self.faults]}


def validate(path: str | Path, *, rules: str | Rules = DEFAULT_RULES, clips: str | Path | None = None) -> Validation:
    """Check a zip, a folder or one output table against a year's form and budget.

    `clips` is the evaluation list, which only 2025 needs. Faults are returned; InputError means that nothing could be
    checked.
    """
    path, rules = Path(path), rules_named(rules)
    form = form_of(rules)
    expected = expected_names(form)
    if expected is None and clips is not None:
        expected = base_names([clip.name for clip in read_labels(clips, locate=False)])
    checker = _Checker(form, rules, expected, Validation(rules.name))
    if expected is None:
        checker.result.notes.append("whether every clip has a row is NOT CHECKED; give the evaluation list as --clips")
    if path.is_dir():
        checker.check_package(str(path), open_folder(path), zipped=False)
    elif not path.is_file():
        raise InputError(f"{path}: no such file or folder")
    elif _is_zip(path):
        with open_zip(path) as package:
            checker.check_package(str(path), package, zipped=True)
    else:
        checker.check_single_table(path)
    return checker.result


def _is_zip(path: Path) -> bool:
    with path.open("rb") as stream:
        return path.suffix.lower() == ".zip" or stream.read(4) == b"PK\x03\x04"


def _check_size(package: Package, name: str, limit: int) -> None:
    if package.sizes[name] > limit:
        raise InputError(f"{name}: is larger than the limit of {limit:,} bytes")


def _faults_of(checker: "_Checker", package: Package, name: str) -> tuple[bool, list[Fault]]:
    """Whether the table could be read, and its faults."""
    try:
        return True, check_table(name, package.read(name), checker.form, checker.expected)
    except DamagedError as error:
        return False, [Fault(name, None, str(error))]


@dataclass
class _Checker:
    form: Form
    rules: Rules
    expected: Sequence[str] | None
    result: Validation
    waiting: list[str] = field(default_factory=list)  # tables that are yet to be checked

    def fault(self, file: str, cause: str) -> None:
        self.result.faults.append(Fault(file, None, cause))

    def check_single_table(self, path: Path) -> None:
        if path.suffix.lower() in (".yaml", ".yml"):
            raise InputError(f"{path}: is not a table; give its folder, to check it with its tables")
        suffixes = " or ".join(f"<label>{suffix}" for suffix in self.form.table_suffixes)
        if "_task" in path.name:
            suffix = next((suffix for suffix in self.form.table_suffixes if path.name.endswith(suffix)), None)
            label = path.name.removesuffix(suffix) if suffix else path.name.partition(".")[0]
            for cause in (None if suffix else f"must be named {suffixes}", self.form.label_fault(label)):
                if cause:
                    self.fault(str(path), cause)
        elif not self.form.model_a_device:
            self.result.notes.append(f"in a submission the table must be named {suffixes}")
        self.result.notes.append("a table does not show its model, so the budget is NOT CHECKED")
        package = Package({str(path): path.stat().st_size}, lambda _: path.read_bytes())
        self._check_table(package, str(path))
        self._check_waiting(package)

    def check_package(self, name: str, package: Package, *, zipped: bool) -> None:
        self.result.faults += package.faults
        if self.form.model_a_device and not any(file.endswith(META_SUFFIX) for file in package.sizes):
            self._check_bare_tables(name, package)
            return
        folders = self._system_folders(package, zipped=zipped)
        layout = "/".join((*self.form.folders, "<label>/")).replace("*", "<any name>")
        if not folders:
            self.fault(name, f"holds no system of {self.form.task}; its files belong in {layout}")
        if len(folders) > MAX_SYSTEMS:
            self.fault(name, f"holds {len(folders)} systems, and {MAX_SYSTEMS} are allowed")
        if not zipped:
            self.result.notes.append(f"the depth of the folders is NOT CHECKED; in the zip it must be {layout}")
        for folder, files in folders.items():
            *above, label = folder.split("/")
            # Where the first folder is free, the official validators count folders and read none of their names.
            placed = len(above) == len(self.form.folders) and self.form.folders[0] in ("*", above[0])
            if zipped and not placed:
                self.fault(f"{folder}/", f"is at the wrong depth or place in the zip, which must be {layout}")
            self._check_system(package, folder, label, files)
        self._check_waiting(package)

    def _system_folders(self, package: Package, *, zipped: bool) -> dict[str, list[str]]:
        """The names of the files in each folder that is meant to be one of this task's systems."""
        folders: dict[str, list[str]] = defaultdict(list)
        other_subtask = {"task1a": "_task1b_", "task1b": "_task1a_"}.get(self.form.task)
        for name in package.sizes:
            folder, _, file = name.rpartition("/")
            ours = file.endswith(META_SUFFIX) or ".output" in file
            if other_subtask and other_subtask in folder.rpartition("/")[2] and ours:
                if (note := f"{folder}/ belongs to the other subtask, and is NOT CHECKED") not in self.result.notes:
                    self.result.notes.append(note)
            elif file.lower().endswith(".pdf") or "task1" not in (name if zipped or ours else folder.split("/")[-1]):
                if zipped and package.sizes[name] <= MAX_TABLE_BYTES:
                    self._read(package, name, MAX_TABLE_BYTES)  # the organisers test every file's checksum
            elif name.startswith("__MACOSX/") or file.startswith("."):
                if zipped:
                    self.fault(name, "is a hidden file, on which the organisers' validator fails; zip without it")
            else:
                folders[folder].append(file)
        return folders

    def _check_system(self, package: Package, folder: str, label: str, files: list[str]) -> None:
        self.result.systems.append(label)
        if cause := self.form.label_fault(label):
            self.fault(f"{folder}/", cause)
        suffixes = (*self.form.table_suffixes, META_SUFFIX)
        for suffix in suffixes:
            if not any(file.endswith(suffix) for file in files):
                self.fault(f"{folder}/", f"lacks {label}{suffix}")
        for file in files:
            name = f"{folder}/{file}".removeprefix("/" * (not folder))
            ending = next((suffix for suffix in suffixes if file.endswith(suffix)), None)
            if ending is None:
                self.fault(name, f"does not belong here; the files must be the label with {', '.join(suffixes)}")
                continue
            if file != label + ending:
                self.fault(name, f"must be named {label}{ending}, after its folder")
            if ending != META_SUFFIX:
                self._check_table(package, name)
            elif (content := self._read(package, name, MAX_YAML_BYTES)) is not None:
                faults, notes = check_meta(name, content, label, self.form, self.rules)
                self.result.faults += faults
                self.result.notes += notes

    def _check_bare_tables(self, name: str, package: Package) -> None:
        tables = [file for file in package.sizes if file.endswith("output.csv") and not file.startswith("__MACOSX/")]
        if not tables:
            self.fault(name, "holds no output.csv")
        self.result.notes.append("without a meta.yaml, the names and the budget are NOT CHECKED, only the tables")
        for table in tables:
            self._check_table(package, table)
        self._check_waiting(package)

    def _check_table(self, package: Package, name: str) -> None:
        if len(self.result.faults) >= MAX_FAULTS:
            self.result.notes.append(f"{name} is NOT CHECKED, after {MAX_FAULTS:,} faults")
            return
        _check_size(package, name, MAX_TABLE_BYTES)
        self.waiting.append(name)
        if len(self.waiting) == _TABLES_AT_ONCE:
            self._check_waiting(package)

    def _check_waiting(self, package: Package) -> None:
        names, self.waiting = self.waiting, []
        cores = worker_count() if sum(package.sizes[name] for name in names) > _BYTES_WORTH_PROCESSES else 1
        workers = cores + (cores > 1)  # one more, so that five tables leave no core idle for the last
        for read, faults in map_in_order(partial(_faults_of, self, package), names, workers=workers, heavy=True):
            self.result.tables += read
            self.result.faults += faults

    def _read(self, package: Package, name: str, limit: int) -> bytes | None:
        _check_size(package, name, limit)
        try:
            return package.read(name)
        except DamagedError as error:
            self.fault(name, str(error))
            return None
