"""Clips as the windows in which a model hears all of them, and the windows' outputs as the clips' again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from lowasc.combine import PROBABILITY_FLOOR, softmax
from lowasc.data.checks import check_audio
from lowasc.data.clips import Clip, segment_name
from lowasc.errors import InputError

MAX_WINDOWS = 5_000_000


class _Framing(Protocol):
    """What windows need of a front end."""

    @property
    def clip_seconds(self) -> float: ...
    @property
    def hop(self) -> int: ...
    @property
    def sample_rate(self) -> int: ...
    def duration(self, path: Path, /) -> float: ...


@dataclass(frozen=True, eq=False, repr=False)
class Windows:
    clips: tuple[Clip, ...]  # a clip that fits the model stands for itself
    counts: NDArray[np.intp]  # of each listed clip's windows, which follow one another

    @property
    def owners(self) -> NDArray[np.intp]:
        """For each window, the index of its clip."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """(clips, values) from (windows, values)."""
        return np.add.reduceat(values, self.counts.cumsum() - self.counts) / self.counts[:, None]

    def pool(self, logits: np.ndarray) -> np.ndarray:
        """The logits of each clip's mean probabilities, from its windows' calibrated logits."""
        if len(self.clips) == len(self.counts):
            return logits
        return np.log(self.mean(softmax(logits)) + PROBABILITY_FLOOR).astype(logits.dtype)


def cut_windows(
    clips: Sequence[Clip],
    *front_ends: _Framing,
    durations: Sequence[float] | None = None,
    hop: float | None = None,
    name_all: bool = False,
) -> Windows:
    """Windows of the longest front end's clip length, which start every `hop` seconds: by default, end to end.

    A clip's last window ends where the clip does, so that it needs no padding. Only an end of one frame or less, such
    as a codec's padding, goes unheard. With `name_all`, a clip that fits one window is named as a stretch too.
    """
    longest = max(front_ends, key=lambda front_end: front_end.clip_seconds)
    length, frame = longest.clip_seconds, longest.hop / longest.sample_rate
    hop = hop or length
    if durations is None:
        durations = check_audio(clips, note_lengths=False, frame_seconds=frame)
    durations = [  # a closing frame adds nothing to the length of the audio that features were made from
        min(seconds, longest.duration(clip.path) - (clip.onset or 0))
        if seconds > length and clip.holds_features
        else seconds
        for clip, seconds in zip(clips, durations, strict=True)
    ]
    if sum(durations) / hop > MAX_WINDOWS:
        raise InputError(f"the audio makes more than {MAX_WINDOWS:,} windows; give a longer hop or less audio")
    slack = min(1.001 * frame, hop / 2)
    groups = [
        _windows(clip, seconds, length, hop, slack) if name_all or seconds > length + slack else [clip]
        for clip, seconds in zip(clips, durations, strict=True)
    ]
    return Windows(tuple(window for group in groups for window in group), np.array(list(map(len, groups)), np.intp))


def regular_windows(clips: Sequence[Clip], counts: Sequence[int], *, length: float, hop: float) -> Windows:
    """So many windows of each clip, one every `hop` seconds from its start, as firmware decides on them."""
    groups = (_stretches(clip, np.arange(count) * hop, length) for clip, count in zip(clips, counts, strict=True))
    return Windows(tuple(window for group in groups for window in group), np.array(counts, np.intp))


def _windows(clip: Clip, seconds: float, length: float, hop: float, slack: float) -> list[Clip]:
    last = max(seconds - length, 0)
    return _stretches(clip, np.arange(0, last + hop - slack, hop).clip(max=last), min(length, seconds))


def _stretches(clip: Clip, starts: np.ndarray, length: float) -> list[Clip]:
    filename = clip.name if clip.onset is None else clip.name.rsplit("#t=", 1)[0]
    windows = []
    for start in starts.tolist():
        onset = round((clip.onset or 0) + start, 6)
        offset = round(onset + length, 6)
        windows.append(replace(clip, name=segment_name(filename, onset, offset), onset=onset, offset=offset))
    return windows
