"""From 2024 on, a model may learn only from a named part of the training clips."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lowasc.data import read_labels, subset_lists
from lowasc.errors import CheckError, listed
from lowasc.matching import match_clips
from lowasc.progress import note

if TYPE_CHECKING:
    from lowasc.system import System

_OFFICIAL_CLIPS = {5: 6_980, 10: 13_960, 25: 34_900, 50: 69_800, 100: 139_620}  # by percentage


def check_subset(name: str, system: "System | None", percent: int, development: str | Path | None) -> None:
    """Raise CheckError if the system was trained, or calibrated, on clips outside the subset."""
    parts = system.clips if system else {}
    learnt = list(dict.fromkeys(clip.name for part in ("train", "validation") for clip in parts.get(part, ())))
    allowed = _listed_clips(Path(development), percent) if development is not None else None
    if not learnt:
        note(f"note: {name} does not show its training clips, so that it kept to the {percent} % subset is NOT CHECKED")
    elif allowed is not None:
        if outside := [clip for clip, row in zip(learnt, match_clips(learnt, allowed), strict=True) if row is None]:
            raise CheckError(
                f"{name}: learnt from {len(outside):,} clips outside the {percent} % subset "
                f"({listed(outside, limit=2)}); train it with --subset split{percent}"
            )
    elif len(learnt) > _OFFICIAL_CLIPS[percent]:
        raise CheckError(
            f"{name}: learnt from {len(learnt):,} clips, and the {percent} % subset has {_OFFICIAL_CLIPS[percent]:,}; "
            f"train it with --subset split{percent}"
        )
    else:
        note(
            f"note: {name}: only the number of its training clips was checked; "
            f"for their names, give --development a folder that holds split{percent}.csv"
        )


def _listed_clips(development: Path, percent: int) -> Sequence[str] | None:
    """The subset's list lies in the development set's folder, which may be given by a list one or two levels down."""
    for folder in [development] if development.is_dir() else development.absolute().parents[:2]:
        if file := subset_lists(folder).get(percent):
            return [clip.name for clip in read_labels(file, locate=False)]
    return None
