"""`submit`: from systems, or tables with their model files, to a package that has passed `validate`."""

import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lowasc.data import Clip
from lowasc.data.evaluation import Scores
from lowasc.errors import CheckError, InputError, listed
from lowasc.io.outputs import check_output_file, check_output_folder, output_file, output_folder
from lowasc.options import Precision
from lowasc.predictions import Predictions, is_output_table
from lowasc.rules import DEFAULT_RULES, Rules, rules_named
from lowasc.submission.about import About, SystemFacts
from lowasc.submission.entries import Model
from lowasc.submission.faults import describe
from lowasc.submission.forms import META_SUFFIX, Form, form_of
from lowasc.submission.meta import meta_text
from lowasc.submission.outputs import outputs_of, scores_by_device, table_by_device, tidied
from lowasc.submission.request import read_request
from lowasc.submission.shipping import Shipped, ship
from lowasc.submission.subsets import check_subset
from lowasc.submission.table_checks import expected_names
from lowasc.submission.validating import validate

if TYPE_CHECKING:
    from lowasc.submission.entries import Entry


@dataclass(frozen=True)
class SubmittedSystem:
    """One model of the submission. `part` is its subset or device, and `sha256` identifies the audited files."""

    label: str | None
    part: str
    model: str
    sha256: tuple[str, ...]
    parameters: int
    size_bytes: int
    macs: int | None
    accuracy: float | None  # on the development set's test clips, as is the log loss
    log_loss: float | None


@dataclass(frozen=True)
class SubmissionResult:
    path: Path
    rules: str
    rows: int  # of each table
    systems: tuple[SubmittedSystem, ...]

    def __repr__(self) -> str:
        return f"SubmissionResult({self.path}, {self.rules}, {listed([system.model for system in self.systems])})"

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"path": str(self.path)}


def submit(
    *entries: "Entry",
    output: str | Path,
    rules: str | Rules = DEFAULT_RULES,
    about: str | Path | About | None = None,
    evaluation: str | Path | None = None,
    development: str | Path | None = None,
    precision: Precision | None = None,
    report: str | Path | None = None,
    package: str | Path | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
) -> SubmissionResult:
    """Build a year's zip or, for 2025 and an `output` that is no .zip, the bare table.

    An over-budget model raises CheckError.

    Args:
        entries: Up to four systems. Each is a lowasc system, its .tflite, or a `Model` with outside tables. For 2024 it
            is a mapping of those by subset ("5" to "100"), and for 2025 it may be one by device, with "unknown" for
            the general model.
        about: The file from `write_template`, filled in.
        evaluation: The evaluation set's folder or list. Outside tables need none, except by device.
        development: The development set, or the list of its test clips.
        precision: In which systems are exported, and outside models other than .tflite are counted.
        report: The technical report, a PDF to put in the zip.
        package: For 2025, a folder for the installable inference package.
        label_column, group_column, split_column: Of `development`, as in `load_dataset`.
    """
    output, rules = Path(output), rules_named(rules)
    form = form_of(rules)
    zipped = not form.model_a_device or output.suffix.lower() == ".zip"
    inputs = [about, evaluation, development, report]
    systems, about, clips, tested = read_request(
        entries,
        form,
        zipped=zipped,
        about=about,
        evaluation=evaluation,
        development=development,
        report=report,
        columns={"label_column": label_column, "group_column": group_column, "split_column": split_column},
    )
    _check_paths(systems, output, inputs, zipped=zipped)
    if package is not None:
        if not (form.model_a_device and about and tested):
            raise InputError(
                "--package is for dcase2025, and needs --about for its name and --development for its list"
            )
        check_output_folder(Path(package), kind="inference package", inputs=_paths(systems))
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as results:
        shipped = [
            {
                part: ship(
                    model,
                    form,
                    rules,
                    about.facts(number) if about else SystemFacts(),
                    precision,
                    Path(scratch, f"{number}{part}.tflite"),
                )
                for part, model in models.items()
            }
            for number, models in enumerate(systems, 1)
        ]
        for part, model in (pair for models in shipped for pair in models.items()):
            if percent := int(part.removeprefix("split_")) if form.subsets else form.training_percent:
                check_subset(model.model.name, model.system, percent, development)
        if package is not None and about and tested:
            from lowasc.submission.inference_package.writing import package_name, write_package

            folder = results.enter_context(output_folder(Path(package), kind="inference package"))
            write_package(folder, package_name(about.team()), shipped, clips, tested)
        if not (zipped and about):
            table = table_by_device(shipped[0], clips, form)
            overall, scores = scores_by_device(shipped[0], tested)
            table.write(output)
            summaries = [_summary(None, part, model, scores.get(part)) for part, model in shipped[0].items()]
            return SubmissionResult(output, rules.name, len(clips), (*summaries, *_whole(None, shipped[0], overall)))
        draft = results.enter_context(output_file(output, ours=_is_ours))
        # The fastest level: digits hardly shrink further, and the default one is much slower.
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            contents = _Contents(archive, about, form, Path(scratch, "table.csv"))
            summaries = [
                summary
                for number, models in enumerate(shipped, 1)
                for summary in contents.add_system(number, models, clips, tested)
            ]
            if report is not None:
                archive.write(report, f"{contents.folder}/{about.team()}_task1.technical_report.pdf")
            archive.comment = _mark(archive)
        if faults := validate(draft, rules=rules).faults:
            raise CheckError("\n  ".join(["the submission would not be valid:", *islice(describe(faults), 20)]))
    return SubmissionResult(output, rules.name, form.rows or len(clips), tuple(summaries))


@dataclass(frozen=True)
class _Contents:
    archive: zipfile.ZipFile
    about: About
    form: Form
    scratch_table: Path

    @property
    def folder(self) -> str:
        return "/".join(self.form.folders).replace("*", self.about.team())

    def add_system(
        self, number: int, models: Mapping[str, Shipped], clips: Sequence[Clip], tested: Sequence[Clip] | None
    ) -> list[SubmittedSystem]:
        label = f"{self.about.team()}_{self.form.task}_{number}"
        stem = f"{self.folder}/{label}/{label}"
        if self.form.model_a_device:
            overall, scores = scores_by_device(models, tested)
            results: Mapping[str, Scores | None] = {"": overall}
            tables: Iterable[Predictions] = [table_by_device(models, clips, self.form)]
        else:
            overall, results = None, {part: model.development_scores(tested) for part, model in models.items()}
            scores = {part: found for part, found in results.items() if found}
            tables = (self._whole_table(model, clips) for model in models.values())
        self.archive.writestr(stem + META_SUFFIX, meta_text(label, self.about, self.form, [*models.values()], results))
        for suffix, table in zip(self.form.table_suffixes, tables, strict=True):
            table.write(self.scratch_table)
            self.archive.write(self.scratch_table, stem + suffix)
        summaries = [_summary(label, part, model, scores.get(part)) for part, model in models.items()]
        return [*summaries, *_whole(label, models, overall)]

    def _whole_table(self, model: Shipped, clips: Sequence[Clip]) -> Predictions:
        table, names = outputs_of(model, clips), expected_names(self.form) or []
        if (count := len(table.filenames)) > len(names):
            raise InputError(f"{table.source}: has {count:,} rows, and {self.form.name} has {len(names):,} clips")
        return tidied(table, names, self.form)


def _paths(systems: Sequence[Mapping[str, Model]]) -> list[Path]:
    models = (model for system in systems for model in system.values())
    given = (item for model in models for item in (*model.sources, model.table, model.development_table))
    return [Path(item) for item in given if isinstance(item, str | Path)]


def _check_paths(
    systems: Sequence[Mapping[str, Model]], output: Path, others: Sequence[object], *, zipped: bool
) -> None:
    if absent := [path for path in _paths(systems) if not path.exists()]:
        raise InputError(f"{absent[0]}: no such file or folder")
    check_output_file(output, ours=_is_ours if zipped else is_output_table, inputs=[*_paths(systems), *others])


def _whole(label: str | None, models: Mapping[str, Shipped], scores: Scores | None) -> list[SubmittedSystem]:
    """A row for an entry of several devices' models: the largest one's figures, and the scores of them together."""
    if scores is None or len(models) == 1:
        return []
    largest = max(models.values(), key=lambda model: model.verdict.size_bytes)
    return [replace(_summary(label, "all devices", largest, scores), model="each clip by its device's", sha256=())]


def _summary(label: str | None, part: str, model: Shipped, scores: Scores | None) -> SubmittedSystem:
    figures = (model.verdict.parameters, model.verdict.size_bytes, model.macs)
    results = (scores.accuracy, scores.log_loss) if scores else (None, None)
    return SubmittedSystem(label, part, model.model.name, model.digests, *figures, *results)


def _is_ours(path: Path) -> bool:
    """A zip to which the user has added a file, such as the report, is the user's own."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment == _mark(archive)
    except (zipfile.BadZipFile, OSError):
        return False


def _mark(archive: zipfile.ZipFile) -> bytes:
    contents = repr([(entry.filename, entry.CRC) for entry in archive.infolist()]).encode()
    return b"Built by lowasc submit, %08x" % zlib.crc32(contents)
