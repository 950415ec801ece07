"""lowasc's own systems as candidates: clips that none of them learnt from, and the ensemble as one system."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np

from lowasc.combine import Combination
from lowasc.data import Clip, check_audio
from lowasc.errors import InputError, listed
from lowasc.fusion.selection import fused
from lowasc.matching import match_clips
from lowasc.options import Precision, widest
from lowasc.predictions import Predictions
from lowasc.progress import note
from lowasc.rules import Rules
from lowasc.system import System
from lowasc.system_format import Part


def open_systems(sources: Mapping[str, object], rules: Rules, precision: Precision | None) -> dict[str, System]:
    """The systems, all in the one precision in which their ensemble would ship."""
    if precision not in (None, *get_args(Precision)):
        raise InputError(f"no precision is called {precision!r}; choose from {', '.join(get_args(Precision))}")
    systems = {
        name: source if isinstance(source, System) else System.load(Path(str(source)))
        for name, source in sources.items()
    }
    own = {system.precision for system in systems.values()}
    shared = precision or ("int8" if rules.int8_only else widest(own))
    if precision is None and own != {shared}:
        note(f"note: an ensemble ships in one precision, so every system is sized as {shared}; --precision changes it")
    return {name: replace(system, precision=shared) for name, system in systems.items()}


def check_members(systems: Mapping[str, System]) -> None:
    """Refuse systems that cannot be members of one `System`."""
    first, classes = next((name, system.classes) for name, system in systems.items())
    for name, system in systems.items():
        if system.classes != classes:
            different = sorted(set(classes) ^ set(system.classes)) or ["their order"]
            raise InputError(f"{name}: has other classes than {first}; they differ in {listed(different)}")
        if len(system.members) > 1 or system.combination.temperature != 1:
            raise InputError(f"{name}: is a fusion already; give the systems that it was made from")


def shared_validation_clips(systems: Mapping[str, System]) -> list[Clip]:
    """The clips that are validation clips of every system, and of no location or recording that any trained on."""
    if lacking := [name for name, system in systems.items() if not system.clips.get("validation")]:
        raise InputError(f"{listed(lacking)}: holds no validation clips; give --labels")
    trained = _groups(clip for system in systems.values() for clip in system.clips.get("train", ()))
    clips = [clip for clip in _shared(systems.values(), "validation") if _group(clip) not in trained]
    if len(clips) < 2:
        raise InputError(
            "the systems were trained on different splits and share no validation clips; "
            "train them on one split, or give --labels with clips that none of them trained on"
        )
    if len(clips) < max(len(system.clips["validation"]) for system in systems.values()):
        note(f"note: the systems' splits differ; selecting on the {len(clips):,} validation clips that all share")
    return clips


def unseen_outputs(name: str, system: System, clips: Sequence[Clip]) -> Predictions:
    """The system's outputs for clips that it never learnt from: the stored ones, and predictions of the rest."""
    names = [clip.name for clip in clips]
    probabilities = np.full((len(clips), len(system.classes)), np.nan)
    for table in system.tables.values():
        for place, row in enumerate(match_clips(names, table.filenames)):
            if row is not None:
                probabilities[place] = table.probabilities[row]
    stored = ~np.isnan(probabilities[:, 0])
    rest = [clip for clip, found in zip(clips, stored, strict=True) if not found]
    # A refitted system stores validation outputs from before the refit, but its weights have seen those clips.
    refitted = any(member.training.settings.get("refitted") for member in system.members)
    learnt = [*system.clips.get("train", ()), *(system.clips.get("validation", ()) if refitted else ())]
    if leaked := overlapping(rest, learnt):
        raise InputError(
            f"{name}: was trained on {len(leaked):,} of the labelled clips, or on their locations or recordings "
            f"({listed([clip.name for clip in leaked], limit=2)}); leave out --labels to select on validation clips"
        )
    if rest:
        check_audio(rest)
        probabilities[~stored] = system.predict_clips(rest).probabilities
    return Predictions(tuple(names), system.classes, probabilities, source=name)


def overlapping(clips: Sequence[Clip], others: Sequence[Clip]) -> list[Clip]:
    """Those of `clips` that are among `others`, or share a location or recording with one."""
    groups = _groups(others)
    rows = match_clips([clip.name for clip in clips], [clip.name for clip in others])
    return [clip for clip, row in zip(clips, rows, strict=True) if row is not None or _group(clip) in groups]


def assemble(members: Sequence[System], combination: Combination, clips: Sequence[Clip], table: Predictions) -> System:
    """One system of the members. The selection's clips and `table` become its validation part.

    All that any member trained or was calibrated on besides counts as its training part, so that no later step
    takes those clips for unseen ones.
    """
    selected = {clip.name for clip in clips}
    seen = (clip for member in members for part in ("train", "validation") for clip in member.clips.get(part, ()))
    train = tuple({clip.name: clip for clip in seen if clip.name not in selected}.values())
    test = _shared(members, "test") if all("test" in member.tables for member in members) else []
    used = {clip.name for clip in overlapping(test, [*train, *clips])}
    if used:
        note(f"note: {len(used):,} of the systems' test clips took part in the selection, and test it no longer")
    test = [clip for clip in test if clip.name not in used]
    parts: dict[Part, tuple[Clip, ...]] = {"train": train, "validation": tuple(clips), "test": tuple(test)}
    tables: dict[Part, Predictions] = {"validation": table}
    if test:
        outputs = [unseen_outputs("a member", member, test).probabilities for member in members]
        tables["test"] = Predictions(tuple(clip.name for clip in test), table.classes, fused(outputs, combination))
    joined = tuple(member.members[0] for member in members)
    return System(members[0].classes, joined, combination, members[0].precision, parts, tables)


def _shared(systems: Iterable[System], part: Part) -> list[Clip]:
    first, *others = (system.clips.get(part, ()) for system in systems)
    clips = list(first)
    for other in others:
        rows = match_clips([clip.name for clip in clips], [clip.name for clip in other])
        clips = [clip for clip, row in zip(clips, rows, strict=True) if row is not None]
    return clips


def _group(clip: Clip) -> str:
    return clip.group or clip.name


def _groups(clips: Iterable[Clip]) -> set[str]:
    return set(map(_group, clips))
