"""`submit`: from systems, or tables with their model files, to a package that has passed `validate`."""

import tempfile
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lowasc.data import Clip
from lowasc.data.evaluation import Scores, evaluate
from lowasc.errors import CheckError, InputError, listed
from lowasc.io.outputs import check_output_file, output_file
from lowasc.options import Precision
from lowasc.predictions import Predictions, is_output_table
from lowasc.progress import note
from lowasc.rules import DEFAULT_RULES, Rules, rules_named
from lowasc.submission.about import About, SystemFacts
from lowasc.submission.entries import Model
from lowasc.submission.faults import describe
from lowasc.submission.forms import GENERAL_MODEL, META_SUFFIX, Form, form_of
from lowasc.submission.meta import meta_text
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
    accuracy: float | None = None  # for 2025: with each development test clip sent to its device's model
    log_loss: float | None = None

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
) -> SubmissionResult:
    """Build the zip of 2020 to 2024, or the output table of 2025. An over-budget model raises CheckError.

    Args:
        entries: Up to four systems. Each is a lowasc system, its .tflite, or a `Model` with outside tables. For 2024 it
            is a mapping of those by subset ("5" to "100"), and for 2025 it may be one by device, with "unknown" for
            the general model.
        about: The file from `write_template`, filled in.
        evaluation: The evaluation set's folder or list. Outside tables need none, except by device.
        development: The development set, or the list of its test clips.
        precision: In which systems are exported, and outside models other than .tflite are counted.
        report: The technical report, a PDF to put in the zip.
    """
    output, rules = Path(output), rules_named(rules)
    form = form_of(rules)
    request = read_request(entries, form, about=about, evaluation=evaluation, development=development, report=report)
    systems, about, clips, tested = request
    _check_paths(systems, form, output, [evaluation, development, report])
    with tempfile.TemporaryDirectory() as scratch:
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
        if about is None or not form.description:
            table = _table_by_device(shipped[0], clips, form)
            overall, scores = _scores_by_device(shipped[0], tested)
            table.write(output)
            summaries = [_summary(None, part, model, scores.get(part)) for part, model in shipped[0].items()]
            figures = (overall.accuracy, overall.log_loss) if overall else (None, None)
            return SubmissionResult(output, rules.name, len(table.filenames), tuple(summaries), *figures)
        with output_file(output, ours=_is_ours) as draft:
            # The fastest level: digits hardly shrink further, and the default one is much slower.
            with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                package = _Package(archive, about, form, Path(scratch, "table.csv"))
                summaries = [
                    summary
                    for number, models in enumerate(shipped, 1)
                    for summary in package.add_system(number, models, clips, tested)
                ]
                if report is not None:
                    archive.write(report, f"{package.folder}/{about.team()}_task1.technical_report.pdf")
                archive.comment = _mark(archive)
            if faults := validate(draft, rules=rules).faults:
                raise CheckError("\n  ".join(["the submission would not be valid:", *islice(describe(faults), 20)]))
    return SubmissionResult(output, rules.name, form.rows or 0, tuple(summaries))


@dataclass(frozen=True)
class _Package:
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
        scores = {part: model.development_scores(tested) for part, model in models.items()}
        meta = meta_text(label, self.about, self.form, list(models.values()), scores)
        self.archive.writestr(stem + META_SUFFIX, meta)
        names = expected_names(self.form) or []
        for suffix, model in zip(self.form.table_suffixes, models.values(), strict=True):
            table = _outputs(model, clips)
            if len(table.filenames) > len(names):
                count = len(table.filenames)
                raise InputError(f"{table.source}: has {count:,} rows, and {self.form.name} has {len(names):,} clips")
            _tidy(table, names, self.form).write(self.scratch_table)
            self.archive.write(self.scratch_table, stem + suffix)
        return [_summary(label, part, model, scores[part]) for part, model in models.items()]


def _check_paths(systems: Sequence[Mapping[str, Model]], form: Form, output: Path, others: Sequence[object]) -> None:
    models = [model for system in systems for model in system.values()]
    for source in (source for model in models for source in model.sources):
        if isinstance(source, Path) and not source.exists():
            raise InputError(f"{source}: no such file or folder")
    if not form.description and output.suffix.lower() == ".zip":
        raise InputError(f"for {form.name} only the output table is built; give -o output.csv")
    tables = (table for model in models for table in (model.table, model.development_table))
    check_output_file(output, ours=_is_ours if form.description else is_output_table, inputs=[*tables, *others])


def _outputs(model: Shipped, clips: Sequence[Clip]) -> Predictions:
    table = model.model.table
    if table is None:
        return model.predictions(clips)
    return table if isinstance(table, Predictions) else Predictions.read(table)


def _tidy(table: Predictions, names: Sequence[str], form: Form) -> Predictions:
    """The form's rows and columns, with sums of 1 and the arg max for a label."""
    table = table.aligned(names, form.classes)
    if table.stated is not None and (count := np.count_nonzero(table.stated != table.decisions)):
        note(f"note: {table.source}: the label of {count:,} rows was not their likeliest class, and is so now")
    sums = table.probabilities.sum(axis=1, keepdims=True)
    probabilities = table.probabilities / np.where(abs(sums - 1) > 1e-6, sums, 1)
    return Predictions(table.filenames, table.classes, probabilities, stated=table.stated)


def _routes(models: Mapping[str, Shipped], clips: Sequence[Clip]) -> dict[str, list[Clip]]:
    """Each clip goes to its device's model or, where there is none, to the general one."""
    routes: dict[str, list[Clip]] = {}
    for clip in clips:
        routes.setdefault(str(clip.device) if clip.device in models else GENERAL_MODEL, []).append(clip)
    if GENERAL_MODEL in routes and GENERAL_MODEL not in models:
        devices = sorted({str(clip.device) for clip in routes[GENERAL_MODEL]})
        raise InputError(f"no model is given for the device {listed(devices)}; add `{GENERAL_MODEL}=MODEL`")
    return routes


def _joined(tables: Sequence[Predictions]) -> Predictions:
    names, classes = tuple(name for table in tables for name in table.filenames), tables[0].classes
    return Predictions(names, classes, np.concatenate([t.aligned(t.filenames, classes).probabilities for t in tables]))


def _table_by_device(models: Mapping[str, Shipped], clips: Sequence[Clip], form: Form) -> Predictions:
    routes = _routes(models, clips)
    for part in models.keys() - routes:
        note(f"note: no evaluation clip goes to the model for {part}")
    tables = [_tidy(_outputs(models[part], own), [clip.name for clip in own], form) for part, own in routes.items()]
    return _joined(tables).aligned([clip.name for clip in clips], form.classes)


def _scores_by_device(
    models: Mapping[str, Shipped], tested: Sequence[Clip] | None
) -> tuple[Scores | None, dict[str, Scores]]:
    """On the development test clips: the whole entry's scores, and each model's on those that go to it."""
    routes = _routes(models, tested or ())
    tables = {part: table for part, own in routes.items() if (table := models[part].development_outputs(own))}
    overall = evaluate(_joined(list(tables.values())), tested) if tested and len(tables) == len(routes) else None
    return overall, {part: evaluate(table, routes[part]) for part, table in tables.items()}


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
