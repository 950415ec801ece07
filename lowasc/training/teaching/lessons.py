"""Crops and mixtures that the teachers hear beforehand, and that then stand in for clips in the student's batches."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256

import numpy as np
import torch
from numpy.typing import NDArray

from lowasc.data import Clip
from lowasc.features import FrontEnd
from lowasc.features.extraction import as_excerpt
from lowasc.training.schedule import Schedule
from lowasc.training.teaching.sounds import BLOCK, Sound, Stretch, decoded

_MOST_BYTES = 2**29  # of the lessons' features. A data set that needs more has little to gain from them
_MOST_LESSONS = 20_000
_SWAPPED = 0.5  # of the clips in a batch
_FIRST_SHARE = (0.5, 0.9)  # of a mixture's energy
_STEP = 0.1  # seconds between the places where a crop may start


@dataclass(frozen=True)
class Lesson:
    sound: Sound
    recordings: tuple[int, ...]  # the place of each of its stretches among the training clips


def lesson_front_end(front_end: FrontEnd, schedule: Schedule) -> FrontEnd:
    """Lessons last as long as the student's crops."""
    seconds = schedule.crop_seconds
    return front_end.changed(clip_seconds=seconds) if seconds and seconds < front_end.clip_seconds else front_end


def draw_lessons(
    clips: Sequence[Clip], seconds: Sequence[float], front_end: FrontEnd, schedule: Schedule
) -> Iterator[tuple[list[int], list[Lesson]]]:
    """Blocks of recordings, each with the lessons made of them. They follow from the clips' names and no seed."""
    short = lesson_front_end(front_end, schedule)
    crops = schedule.teacher_crops * (short != front_end)
    mixtures = schedule.teacher_mixtures * (not clips[0].holds_features)
    loud = schedule.favour_loud and not clips[0].holds_features
    room = min(_MOST_LESSONS, _MOST_BYTES // (4 * int(np.prod(short.shape))))
    order = sorted(range(len(clips)), key=lambda index: sha256(_bytes(clips[index])).digest())
    for block in np.array_split(order, -(-len(order) // BLOCK)):
        lessons = []
        for index in block.tolist():
            random = np.random.default_rng(zlib.crc32(_bytes(clips[index])))
            kinds = random.permutation([False] * crops + [True] * mixtures * (len(block) > 1))
            for mixed in kinds[: int(room / len(clips) + random.random())]:
                recordings = (index, int(random.choice(block[block != index]))) if mixed else (index,)
                share = round(random.uniform(*_FIRST_SHARE), 2) if mixed else 1.0
                stretches = tuple(
                    Stretch(
                        as_excerpt(clips[own]), _start(clips[own], seconds[own], short.clip_seconds, loud, random), part
                    )
                    for own, part in zip(recordings, (share, 1 - share), strict=False)
                )
                length = min(short.clip_seconds, max(seconds[own] for own in recordings))
                lessons.append(Lesson(Sound(stretches, length), recordings))
        yield block.tolist(), lessons


def _bytes(clip: Clip) -> bytes:
    return clip.name.encode(errors="replace")


def _start(clip: Clip, seconds: float, length: float, loud: bool, random: np.random.Generator) -> float:
    """A crop's start, if `loud` drawn by the crop's amplitude, so that it seldom misses a bark."""
    steps, span = int(seconds / _STEP), round(length / _STEP)
    if steps <= span or not span:
        return 0.0
    weights = np.ones(steps - span)
    if loud:
        waveform, rate = decoded(as_excerpt(clip), None, True)
        starts = (np.arange(steps) * _STEP * rate).astype(int).clip(max=waveform.shape[1] - 1)
        energies = np.add.reduceat(np.square(waveform[0]), starts, dtype=float)
        weights = np.sqrt(np.convolve(energies, np.ones(span), "valid")) + 1e-9
    return round(random.choice(len(weights), p=weights / weights.sum()) * _STEP, 1)


@dataclass(frozen=True, eq=False, repr=False)
class HeardLessons:
    targets: NDArray[np.float32]  # (clips + lessons, classes): the labels, or where there are none the teachers' view
    teacher: NDArray[np.float32]  # for each lesson, log-probabilities and then any embedding
    features: Sequence[np.ndarray]  # of each lesson, not normalised
    by_clip: Sequence[Sequence[int]]  # the lessons in which each training clip comes first

    def swap(
        self, indices: np.ndarray, features: np.ndarray, targets: np.ndarray, teacher: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A batch with lessons in place of some clips. A lesson repeats to fill the clip, so any crop holds it."""
        targets, teacher = self.targets[indices], teacher.copy()
        for row, (index, draw) in enumerate(zip(indices, (torch.rand(len(indices)) / _SWAPPED).tolist(), strict=True)):
            if draw < 1 and (own := self.by_clip[index]):
                lesson = own[int(draw * len(own))]
                features[row] = self.features[lesson].take(np.arange(features.shape[3]), 2, mode="wrap")
                targets[row], teacher[row] = self.targets[len(self.by_clip) + lesson], self.teacher[lesson]
        return features, targets, teacher
