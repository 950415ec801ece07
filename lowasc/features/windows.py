"""Long clips as several windows of a front end's length, so that every second is heard."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from lowasc.features.cache import extract
from lowasc.features.extraction import ClipLike, Excerpt, as_excerpt
from lowasc.features.feature_set import FeatureSet
from lowasc.features.front_end import FrontEnd

_NEGLIGIBLE = 0.01  # of a window: a clip that is no more than this too long needs no second one


def clip_durations(front_end: FrontEnd, clips: Iterable[ClipLike]) -> list[float]:
    """Seconds, of audio and of stored features alike."""
    duration = cache(front_end.duration)
    return [min(duration(path), offset or np.inf) - (onset or 0) for path, onset, offset in map(as_excerpt, clips)]


def window_spans(seconds: float, *, length: float, hop: float, start: float = 0) -> list[tuple[float, float]]:
    """The onset and offset of windows over `seconds` from `start`. The last ends with them, so it needs no padding."""
    last = max(seconds - length, 0)
    onsets = [round(start + at, 6) for at in (*np.arange(0, last - _NEGLIGIBLE * min(hop, length), hop).tolist(), last)]
    return [(onset, round(onset + min(length, seconds), 6)) for onset in onsets]


def extract_windows(
    front_end: FrontEnd,
    clips: Sequence[ClipLike],
    *,
    durations: Sequence[float] | None = None,
    hop: float | None = None,
    workers: int | None = None,
) -> tuple[FeatureSet, np.ndarray]:
    """The cached features of windows over all of each clip, and for each window the index of its clip.

    Windows last `front_end.clip_seconds`, and start every `hop` seconds: by default, end to end.
    """
    length, windows, owners = front_end.clip_seconds, list[Excerpt](), list[int]()
    durations = clip_durations(front_end, clips) if durations is None else durations
    for index, (clip, seconds) in enumerate(zip(map(as_excerpt, clips), durations, strict=True)):
        spans = window_spans(seconds, length=length, hop=hop or length, start=clip.onset or 0)
        windows += [clip] if len(spans) == 1 else [Excerpt(clip.path, *span) for span in spans]
        owners += [index] * len(spans)
    return extract(front_end, windows, workers=workers), np.array(owners, np.intp)
