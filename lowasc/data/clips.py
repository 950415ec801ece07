"""Clips, data sets and splits, and what the usual file names tell about a clip."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from lowasc.errors import listed
from lowasc.io.tables import is_features_name

Part = Literal["train", "validation", "test"]

# <scene>-<city>-<location>-<segment>[-<second>][-<device>]
_TAU_NAME = re.compile(r"[a-z_]+-([a-z_]+-\d+)-\d+(?:-\d)?(?:-([a-z]\d{0,2}))?\.\w+")
# <fold>-<Freesound id>-<take>[-<class number>]
_ESC_NAME = re.compile(r"([1-5])-(\d+)-[A-Z](?:-\d+)?\.\w+")
# UrbanSound8K's <Freesound id>-<class>-<occurrence>-<slice>, and Speech Commands' <speaker>_nohash_<take>
_SOURCE_NAME = re.compile(r"(\d+(?=-\d-\d+-\d+\.)|[0-9a-f]+(?=_nohash_\d+\.))")
# TUT's <recording>_<start>_<end>, in seconds
_TIMED_NAME = re.compile(r"([^\W\d].*\d)_(\d+)_(\d+)\.\w+")
_PIECE_NAME = re.compile(r"(.*[^/_ .-])[_ .-]+(?:part|seg|segment|chunk|slice)[_ .-]?\d+\.\w+", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Clip:
    """An audio file, or its stretch from `onset` to `offset` seconds.

    `name` identifies the clip in tables. Clips of one `group` share a location or a source recording, and so must
    stay on one side of any split. `split` is None where the data assigns the clip to none.
    """

    name: str
    path: Path
    label: str | None = None
    group: str = ""
    device: str | None = None
    fold: int | None = None
    split: Part | None = None
    onset: float | None = None
    offset: float | None = None

    @property
    def holds_features(self) -> bool:
        """Whether the file is a .npy array of features, which stands for the audio that it was made from."""
        return is_features_name(self.path.name)


@dataclass(frozen=True)
class Dataset:
    """Clips, their sorted classes, and the folder or table that they came from.

    `origins` says in words where any of "label", "group", "split" and "fold" were found.
    """

    clips: tuple[Clip, ...]
    classes: tuple[str, ...]
    source: Path = Path()
    origins: Mapping[str, str] = field(default_factory=dict, compare=False)

    def __repr__(self) -> str:
        return f"Dataset({len(self.clips):,} clips from {self.source}; classes {listed(self.classes, limit=12)})"


@dataclass(frozen=True)
class Split:
    """Labelled clips in three parts that share no group. `origin` says in words how they were chosen.

    `held_out_devices` are heard in validation and not in training. `spare` holds the clips that were left out for
    that, or so that no device dominates validation; a final fit on training and validation clips takes them too.
    """

    train: tuple[Clip, ...]
    validation: tuple[Clip, ...]
    test: tuple[Clip, ...]
    spare: tuple[Clip, ...] = ()
    held_out_devices: tuple[str, ...] = ()
    origin: str = field(default="", compare=False)

    def __repr__(self) -> str:
        return f"Split({len(self.train):,} train, {len(self.validation):,} validation, {len(self.test):,} test)"


def dataset_of(clips: Iterable[Clip], source: Path, origins: Mapping[str, str] | None = None) -> Dataset:
    clips = tuple(clips)
    return Dataset(clips, classes_of(clips), source, origins or {})


def clip_in(folder: Path, name: str) -> Clip:
    """The clip of a file, with all that its name tells."""
    group, device, fold = facts_in_name(name)
    return Clip(name, folder / name, None, group or name, device, fold)


def classes_of(clips: Iterable[Clip]) -> tuple[str, ...]:
    return tuple(sorted({clip.label for clip in clips if clip.label is not None}))


def segment_name(filename: str, onset: float, offset: float) -> str:
    """The name of a stretch of a recording, written as a media fragment: `night.wav#t=12.5,17.5`."""
    return f"{filename}#t={onset:.12g},{offset:.12g}"


def facts_in_name(name: str) -> tuple[str | None, str | None, int | None]:
    """The group, the device and the fold, as far as the file's name follows a known scheme."""
    base = name.rpartition("/")[2]
    if base.rpartition(".")[0].isalnum():  # as in the evaluation sets' long lists; every scheme has separators
        return None, None, None
    if match := _TAU_NAME.fullmatch(base):
        return match[1], match[2], None
    if match := _ESC_NAME.fullmatch(base):
        return match[2], None, int(match[1])
    if match := _SOURCE_NAME.match(base) or _PIECE_NAME.fullmatch(base):
        return match[1], None, None
    if match := _TIMED_NAME.fullmatch(base):
        start, seconds = int(match[2]), int(match[3]) - int(match[2])
        if seconds >= 5 and start % seconds == 0:
            return match[1], None, None
    return None, None, None


def is_tau_name(name: str) -> bool:
    return bool(_TAU_NAME.fullmatch(name.rpartition("/")[2]))
