"""One model as it ships: exported if need be, audited, and then the source of its predictions."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from lowasc.audit import Verdict, audit
from lowasc.data import Clip
from lowasc.data.evaluation import Scores, evaluate
from lowasc.errors import CheckError, InputError
from lowasc.matching import match_classes
from lowasc.options import Precision
from lowasc.predictions import Predictions
from lowasc.progress import note
from lowasc.rules import Rules
from lowasc.submission.about import SystemFacts
from lowasc.submission.entries import Model
from lowasc.submission.forms import Form

if TYPE_CHECKING:
    from lowasc.system import System


@dataclass(frozen=True)
class Shipped:
    """`files` are those that were audited. `macs` and `ram_bytes` are the audit's, or else the entrant's."""

    model: Model
    files: tuple[Path, ...]
    system: "System | None"
    verdict: Verdict
    macs: int | None
    ram_bytes: int | None
    description: Mapping[str, str | int]

    @property
    def digests(self) -> tuple[str, ...]:
        return tuple(hashlib.sha256(file.read_bytes()).hexdigest() for file in self.files)

    def predictions(self, clips: Sequence[Clip]) -> Predictions:
        from lowasc.inference import predict

        note(f"Predicting {len(clips):,} clips with {self.model.name}.")
        return predict(self.files[0], *clips)

    def development_outputs(self, clips: Sequence[Clip]) -> Predictions | None:
        """Its outputs for some of the development set's test clips, or None where there are no honest ones to give."""
        name, table = self.model.name, self.model.development_table
        if table is not None:
            table = table if isinstance(table, Predictions) else Predictions.read(table)
            return table.aligned([clip.name for clip in clips], table.classes)
        if self.model.table is not None:
            note(f"note: {name}: the development results are left empty; --development-table would give them")
            return None
        if self.system:
            from lowasc.fusion.systems import overlapping

            seen = [clip for part in ("train", "validation") for clip in self.system.clips.get(part, ())]
            if overlapping(clips, seen):
                note(f"note: {name} learnt from the development test clips, so its results on them are left out")
                return None
        return self.predictions(clips)

    def development_scores(self, clips: Sequence[Clip] | None) -> Scores | None:
        name = self.model.name
        if clips:
            outputs = self.development_outputs(clips)
            return evaluate(outputs, clips) if outputs else None
        if self.system and "test" in self.system.tables:
            note(f"note: {name}: the development results are from before quantisation; --development makes them anew")
            return evaluate(self.system.tables["test"], self.system.clips["test"])
        needed = "--development" if self.model.table is None else "--development and --development-table"
        note(f"note: {name}: the development results are left empty; {needed} would give them")
        return None


def ship(
    model: Model, form: Form, rules: Rules, facts: SystemFacts, precision: Precision | None, export_to: Path
) -> Shipped:
    """Raises CheckError unless the model is shown to be within the budget."""
    sources, system = model.sources, None
    files = tuple(source for source in sources if isinstance(source, Path) and not source.is_dir())
    if len(files) < len(sources):
        if len(sources) > 1:
            raise InputError(f"{model.name}: make one system of these with `lowasc fuse`")
        from lowasc.export import export
        from lowasc.system import System

        system = System.load(sources[0]) if isinstance(sources[0], Path) else sources[0]
        _check_classes(model.name, system.classes, form)
        precision = precision or ("int8" if rules.int8_only else system.precision)
        note(f"Exporting {model.name} as {precision}.")
        files = (export(system, precision=precision, output=export_to).path,)
    elif model.table is None and (len(files) > 1 or files[0].suffix.lower() != ".tflite"):
        raise InputError(f"{model.name}: only a system or its .tflite can predict here; give its output with --table")
    # A .tflite file is judged as it is. Other formats are often stored wider than they run.
    planned = None if all(file.suffix.lower() == ".tflite" for file in files) else precision
    verdict = audit(*files, rules=replace(rules, judges_each_model=False), precision=planned)
    macs = facts.macs if verdict.macs is None else verdict.macs
    ram_bytes = facts.memory_use if verdict.ram_bytes is None else verdict.ram_bytes
    if verdict.within_budget is False:
        raise CheckError(f"{model.name}: {verdict.explain()}")
    for key, value, needed in (
        ("macs", macs, rules.limit_macs),
        ("memory_use", ram_bytes, "memory_use" in form.complexity),
    ):
        if needed and value is None:
            raise InputError(f"{model.name}: the file does not show its {key}; give `{key}` under `systems` in --about")
    if rules.limit_macs and (macs or 0) > rules.limit_macs:
        raise CheckError(f"{model.name}: over the budget ({rules.name}): {macs:,} MACs, of {rules.limit_macs:,}")
    for remark in verdict.notes:
        note(f"note: {model.name}: {remark}")
    description: dict[str, str | int] = {}
    if model.table is None:
        from lowasc.inference.predictors import open_predictor
        from lowasc.submission.description import describe_model

        with open_predictor(files[0]) as predictor:
            _check_classes(model.name, predictor.classes, form)
            description = describe_model(predictor.front_ends, system, verdict)
    return Shipped(model, files, system, verdict, macs, ram_bytes, description)


def _check_classes(name: str, classes: Sequence[str], form: Form) -> None:
    if len(classes) != len(form.classes) or None in match_classes(form.classes, classes):
        raise InputError(f"{name}: has the classes {', '.join(classes)}; {form.name} needs {', '.join(form.classes)}")
