"""A teacher's probabilities for the training clips."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lowasc.combine import PROBABILITY_FLOOR
from lowasc.data import Split
from lowasc.errors import InputError, listed
from lowasc.matching import match_clips
from lowasc.predictions import Predictions
from lowasc.system import System

Teacher = str | Path | System | Predictions


def teacher_log_probabilities(teacher: Teacher, split: Split, classes: Sequence[str]) -> NDArray[np.float32]:
    """(training clips, classes), from a system (a fusion of systems is one) or from a table of predictions."""
    name = teacher if isinstance(teacher, str | Path) else "the teacher"
    if isinstance(teacher, str | Path):
        teacher = System.load(teacher) if Path(teacher).is_dir() else Predictions.read(teacher)
    if isinstance(teacher, System):
        refuse_seen_test_clips(teacher, split, name)
        teacher = teacher.predict_clips(split.train)
    # A table may cover more than the training clips; no other row is read.
    wanted = [clip.name for clip in split.train]
    rows = match_clips(wanted, teacher.filenames)
    if missing := [clip for clip, row in zip(wanted, rows, strict=True) if row is None]:
        raise InputError(f"{name}: has no row for {len(missing):,} of the training clips: {listed(missing)}")
    try:
        table = Predictions(tuple(wanted), teacher.classes, teacher.probabilities[np.array(rows)]).aligned(
            wanted, classes
        )
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    return np.log(table.probabilities + PROBABILITY_FLOOR).astype(np.float32)


def refuse_seen_test_clips(system: System, split: Split, name: object) -> None:
    """What a system learnt from the test clips would reach the new one, and flatter its score."""
    seen = [clip.name for part in ("train", "validation") for clip in system.clips.get(part, ())]
    tested = [clip.name for clip in split.test]
    if leaked := [clip for clip, row in zip(tested, match_clips(tested, seen), strict=True) if row is not None]:
        raise InputError(
            f"{name}: was trained or calibrated on {len(leaked):,} of this training's test clips "
            f"({listed(leaked, limit=2)}); train it with the same fold"
        )
