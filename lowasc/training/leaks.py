"""Keeping what is known of the held-out clips from reaching a training through teachers, weights or extra audio."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from lowasc.data import Clip, Split
from lowasc.errors import InputError, listed
from lowasc.matching import match_clips
from lowasc.progress import note
from lowasc.system import System
from lowasc.system_format import Part


def refuse_seen_test_clips(system: System, split: Split, name: object) -> None:
    """What a system learnt from the test clips would reach the new one, and flatter its score."""
    if leaked := _among(split.test, system, ("train", "validation")):
        raise InputError(
            f"{name}: was trained or calibrated on {len(leaked):,} of this training's test clips "
            f"({listed(leaked, limit=2)}); train it with the same fold"
        )


def learnt_validation_clips(system: System, split: Split) -> int:
    """How many of them a network was trained on, as a default training is in its second cycle."""
    joined = any(member.training.settings.get("refitted") for member in system.members)
    return len(_among(split.validation, system, ("train", "validation") if joined else ("train",)))


def _among(clips: Sequence[Clip], system: System, parts: Sequence[Part]) -> list[str]:
    names, seen = [clip.name for clip in clips], [clip.name for part in parts for clip in system.clips.get(part, ())]
    return [name for name, row in zip(names, match_clips(names, seen), strict=True) if row is not None]


def warn_of_unknown_clips(name: object) -> None:
    note(f"note: {name}: does not list its training clips; if your test clips are among them, the scores are too high")


def apart_from(clips: Sequence[Clip], others: Sequence[Clip], *, by_group: bool) -> list[Clip]:
    """The `clips` whose files are not those of `others`, nor copies of them, nor with `by_group` of their sources."""
    groups = {clip.group for clip in others if by_group and clip.group != clip.name} - {""}
    sizes = {path: path.stat().st_size for path in {clip.path for clip in (*clips, *others)}}
    shared = {sizes[clip.path] for clip in clips} & {sizes[clip.path] for clip in others}
    digests = {path: _digest(path) for path, size in sizes.items() if size in shared}
    taken = {digests[clip.path] for clip in others if clip.path in digests}
    return [clip for clip in clips if clip.group not in groups and digests.get(clip.path) not in taken]


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha1").digest()
