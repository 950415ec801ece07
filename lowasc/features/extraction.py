"""Clips to features on all cores, in order and in bounded memory."""

import math
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from lowasc.errors import InputError
from lowasc.features.front_end import FrontEnd
from lowasc.io.workers import map_in_order, worker_count

_TASK_SECONDS = 40  # of audio: enough to dwarf the cost of handing a task to a worker
_TASK_CLIPS = 40


class _Clip(Protocol):
    @property
    def path(self) -> Path: ...
    @property
    def onset(self) -> float | None: ...
    @property
    def offset(self) -> float | None: ...


class Excerpt(NamedTuple):
    """What a front end needs of a clip."""

    path: str
    onset: float | None = None
    offset: float | None = None


ClipLike = _Clip | Excerpt | str | Path


def as_excerpt(clip: ClipLike) -> Excerpt:
    return Excerpt(str(clip)) if isinstance(clip, str | Path) else Excerpt(str(clip.path), clip.onset, clip.offset)


def iterate_features(
    front_end: FrontEnd, clips: Iterable[ClipLike], *, batch: int = 32, workers: int | None = None
) -> Iterator[np.ndarray]:
    """Yield float32 (batch, channels, bands, frames), not normalised and not cached. The last batch may be shorter.

    The workers compute the next clips while the caller uses a batch.
    """
    if batch < 1:
        raise InputError(f"batch must be at least 1, not {batch}")
    rows = feature_rows(front_end, clips, workers=workers)
    while chunk := list(islice(rows, batch)):
        yield np.stack(chunk)


def feature_rows(
    front_end: FrontEnd, clips: Iterable[ClipLike], *, workers: int | None
) -> Generator[np.ndarray, None, None]:
    """Yield each clip's features."""
    workers, excerpts = worker_count(workers), [as_excerpt(clip) for clip in clips]
    size = max(1, min(math.ceil(_TASK_SECONDS / front_end.clip_seconds), _TASK_CLIPS, len(excerpts) // workers))
    tasks = [excerpts[start : start + size] for start in range(0, len(excerpts), size)]
    for rows in map_in_order(partial(compute_excerpts, front_end), tasks, workers=workers):
        yield from rows


def compute_excerpts(front_end: FrontEnd, excerpts: list[Excerpt]) -> np.ndarray:
    """The features (clips, channels, bands, frames), computed in the calling thread."""
    rows = np.empty((len(excerpts), *front_end.shape), np.float32)
    for index, (path, onset, offset) in enumerate(excerpts):
        rows[index] = front_end.features_of(path, onset=onset, offset=offset)
    return rows
