"""What a data set holds, and what is wrong with it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from lowasc.data.checks import measure_audio, odd_lengths, typical_seconds
from lowasc.data.clips import Clip, Dataset
from lowasc.data.columns import ROLES, Columns
from lowasc.data.duplicates import identical_files
from lowasc.data.layouts import read_source
from lowasc.data.splits import split_dataset
from lowasc.data.understanding import understood
from lowasc.errors import InputError

UNLABELLED = "(no label)"
_PART_ORDER = {"train": -3, "validation": -2, "test": -1}


@dataclass(frozen=True)
class Durations:
    """In seconds, over the clips that can be read."""

    total: float
    shortest: float
    typical: float
    longest: float


@dataclass(frozen=True)
class Description:
    """`classes` and `devices` count clips in each of `parts`: the data's own splits, or else its folds.

    `leaks` gives, for each group that lies in more than one split or fold, their names. `copies` lists the sets of
    byte-identical clips. `understood` is what training would say first, or why it could not split the clips.
    """

    clips: int
    groups: int
    parts: dict[str, int]
    classes: dict[str, dict[str, int]]
    devices: dict[str, dict[str, int]]
    unseen_devices: list[str]
    leaks: dict[str, list[str]]
    durations: Durations | None
    odd_lengths: list[str]
    faults: dict[str, str]
    copies: list[list[str]]
    understood: str

    def __repr__(self) -> str:
        return f"{self.understood}\n{len(self.faults):,} of {self.clips:,} clips cannot be used."


def describe(
    data: str | Path | Dataset,
    *,
    audio: bool = True,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
) -> Description:
    """Count a data set's clips and find its leaks. With `audio`, also measure each clip and name the unusable ones."""
    columns = Columns(label_column, group_column, split_column, ROLES)
    dataset = data if isinstance(data, Dataset) else read_source(Path(data), columns)
    clips = dataset.clips
    if any(clip.split for clip in clips):
        parts: list[str] = [clip.split or "no split" for clip in clips]
    elif any(clip.fold is not None for clip in clips):
        parts = ["no fold" if clip.fold is None else f"fold {clip.fold}" for clip in clips]
    else:
        parts = ["clips"] * len(clips)
    results = measure_audio(clips) if audio else []
    sound = [clip for clip, result in zip(clips, results, strict=False) if not isinstance(result, str)]
    seconds = [result for result in results if not isinstance(result, str)]
    copies = identical_files(str(clip.path) for clip in clips) if audio else []
    devices = _count(clips, parts, lambda clip: clip.device)
    trained = any("train" in counts for counts in devices.values())
    return Description(
        clips=len(clips),
        groups=len({clip.group for clip in clips}),
        parts=dict(sorted(Counter(parts).items(), key=lambda item: _part_order(item[0]))),
        classes=_count(clips, parts, lambda clip: clip.label or UNLABELLED),
        devices=devices,
        unseen_devices=[
            name for name, counts in devices.items() if trained and "test" in counts and "train" not in counts
        ],
        leaks=_leaks(clips),
        durations=Durations(sum(seconds), min(seconds), typical_seconds(seconds), max(seconds)) if seconds else None,
        odd_lengths=odd_lengths(sound, seconds) if seconds else [],
        faults={clip.name: result for clip, result in zip(clips, results, strict=False) if isinstance(result, str)},
        copies=copies,
        understood=_understood(dataset, copies),
    )


def _understood(dataset: Dataset, copies: list[list[str]]) -> str:
    try:
        return understood(dataset, split_dataset(dataset, copies=copies))
    except InputError as error:
        return f"It cannot be trained on. {error}" if dataset.classes else "It has no labels."


def _part_order(part: str) -> tuple[int, str]:
    return _PART_ORDER.get(part, len(part) + 100 * part.startswith("no ")), part


def _count(clips: Sequence[Clip], parts: Sequence[str], key: Callable[[Clip], str | None]) -> dict[str, dict[str, int]]:
    counts: dict[str, dict[str, int]] = defaultdict(dict)
    for (name, part), count in Counter(zip(map(key, clips), parts, strict=True)).items():
        if name is not None:
            counts[name][part] = count
    return dict(sorted(counts.items()))


def _leaks(clips: Sequence[Clip]) -> dict[str, list[str]]:
    splits: dict[str, list[str]] = defaultdict(list)
    folds: dict[str, list[str]] = defaultdict(list)
    for group, split in {(clip.group, clip.split) for clip in clips if clip.split is not None}:
        splits[group].append(split)
    for group, fold in {(clip.group, clip.fold) for clip in clips if clip.fold is not None}:
        folds[group].append(f"fold {fold}")
    leaks: dict[str, list[str]] = defaultdict(list)
    for group, parts in (*splits.items(), *folds.items()):
        if len(parts) > 1:
            leaks[group] += sorted(parts, key=_part_order)
    return dict(sorted(leaks.items()))
