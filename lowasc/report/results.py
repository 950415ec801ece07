"""What a folder of results holds, model by model."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError

from lowasc.audit import Verdict, audit
from lowasc.data import read_labels
from lowasc.data.evaluation import Scores, evaluate, pair_with_labels
from lowasc.deploy import Emulation
from lowasc.errors import InputError
from lowasc.experiments.record import EMULATION, MODEL_FILE, RECORD, Entry, Run
from lowasc.fusion import FusionResult, is_fusion
from lowasc.options import describe_faults
from lowasc.predictions import Predictions
from lowasc.progress import progress_bar
from lowasc.system_format import Epoch, Part, is_system, labels_file, read_description, table_file

_CONFIDENCE_BINS = 10


@dataclass(frozen=True)
class Bin:
    confidence: float
    accuracy: float
    clips: int


@dataclass(frozen=True)
class Result:
    name: str
    kind: str  # "system", "fusion" or "export"
    verdict: Verdict
    scores: dict[Part, Scores]
    calibration: dict[Part, list[Bin]]
    history: tuple[Epoch, ...]
    fusion: FusionResult | None
    emulation: Emulation | None

    @property
    def validation_log_loss(self) -> float | None:
        """A fusion was chosen on the validation clips, so its cross-validated figure is the one to compare."""
        scores = self.fusion.cross_validated if self.fusion else self.scores.get("validation")
        return None if scores is None else scores.log_loss

    def calibration_error(self, part: Part) -> float:
        """The mean gap between confidence and accuracy, with each bin weighted by its clips."""
        bins = self.calibration[part]
        return sum(abs(at.confidence - at.accuracy) * at.clips for at in bins) / sum(at.clips for at in bins)


def read_run(folder: Path) -> tuple[Run, Path]:
    """The record of a run, or one made up for a system or a folder of systems; and where its paths start."""
    if (folder / RECORD).is_file():
        return Run.load(folder), folder
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder")
    folder = folder.resolve()
    root = folder.parent if is_system(folder) else folder
    systems = [folder] if is_system(folder) else [path for path in sorted(folder.glob("[!.]*")) if is_system(path)]
    if not systems:
        raise InputError(f"{folder}: is neither a run, nor a system, nor a folder of systems")
    entries = (
        Entry(name=path.name, kind="fusion" if is_fusion(path) else "system", path=path.name, status="finished")
        for path in systems
    )
    return Run(title=folder.name, entries=tuple(entries)), root


def read_results(run: Run, root: Path, rules: str) -> list[Result]:
    entries = {entry.name: entry for entry in run.entries if entry.status == "finished" and entry.kind != "submission"}
    results = []
    with progress_bar("Reading results", len(entries)) as advance:
        for entry in entries.values():
            source = entries.get(entry.needs[0], entry) if entry.kind == "export" else entry
            results.append(_result(entry, root / entry.path, root / source.path, rules))
            advance(1)
    return results


def _result(entry: Entry, folder: Path, system: Path, rules: str) -> Result:
    exported = entry.kind == "export"
    members = () if exported else read_description(folder).members
    trained = labels_file(system, "train")
    seen = {clip.device for clip in read_labels(trained, locate=False) if clip.device} if trained.exists() else set()
    scores, calibration = {}, {}
    parts: tuple[Part, ...] = ("validation", "test")
    for part in parts:
        if table_file(folder, part).exists():
            table, clips = (
                Predictions.read(table_file(folder, part)),
                read_labels(labels_file(folder, part), locate=False),
            )
            scores[part] = evaluate(table, clips, seen_devices=seen)
            table, _, targets = pair_with_labels(table, clips)
            calibration[part] = _bins(table.probabilities.max(1), table.decisions == targets)
    return Result(
        name=entry.name,
        kind=entry.kind,
        verdict=audit(folder / MODEL_FILE if exported else folder, rules=rules),
        scores=scores,
        calibration=calibration,
        history=members[0].training.history if len(members) == 1 else (),
        fusion=FusionResult.load(folder) if is_fusion(folder) else None,
        emulation=read_emulation(folder),
    )


def read_emulation(folder: Path) -> Emulation | None:
    path = folder / EMULATION
    try:
        return TypeAdapter(Emulation).validate_json(path.read_bytes()) if path.exists() else None
    except ValidationError as error:
        raise InputError(f"{path}: is damaged: {describe_faults(error)}") from None


def _bins(confidence: np.ndarray, right: np.ndarray) -> list[Bin]:
    places = np.minimum((confidence * _CONFIDENCE_BINS).astype(int), _CONFIDENCE_BINS - 1)
    masks = (places == place for place in np.unique(places))
    return [Bin(float(confidence[mask].mean()), float(right[mask].mean()), int(mask.sum())) for mask in masks]
