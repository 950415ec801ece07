"""What teacher and student both hear: a stretch of a recording, or the sum of two."""

import os
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from lowasc.features import FrontEnd
from lowasc.features.extraction import Excerpt
from lowasc.io.audio import audio_rate, read_audio, resample
from lowasc.io.tables import is_features_name

BLOCK = 32  # recordings that are worked on together, so that each is decoded once

_QUIETEST = 1e-4  # root mean square; a quieter sound is silence, and is not raised to its partner's level


@lru_cache(maxsize=4 * BLOCK)
def decoded(recording: Excerpt, sample_rate: int | None, mono: bool) -> tuple[np.ndarray, int]:
    """The waveform and its rate, which without `sample_rate` is the file's."""
    if sample_rate is None:
        path, onset, offset = recording
        rate = audio_rate(path)
        return read_audio(path, sample_rate=rate, mono=mono, onset=onset, offset=offset)[:2], rate
    waveform, rate = decoded(recording, None, mono)
    return waveform if rate == sample_rate else resample(waveform.T, rate, sample_rate).T, sample_rate


@dataclass(frozen=True)
class Stretch:
    recording: Excerpt
    start: float = 0.0  # seconds into it; a recording that ends too soon repeats
    share: float = 1.0  # of the sound's energy

    def samples(self, count: int, sample_rate: int, mono: bool) -> np.ndarray:
        waveform, first = decoded(self.recording, sample_rate, mono)[0], round(self.start * sample_rate)
        if first + count > waveform.shape[1]:
            waveform = np.tile(waveform, -(-(first + count) // waveform.shape[1]))
        return waveform[:, first : first + count].copy()


@dataclass(frozen=True)
class Sound:
    """Without stretches, it is a fixed test signal whose kind depends on its length."""

    stretches: tuple[Stretch, ...]
    seconds: float

    def key(self) -> str:
        """Changes with the sound, and with the files that it is read from."""
        files = [(os.path.realpath(part.recording.path), os.stat(part.recording.path)) for part in self.stretches]  # noqa: PTH116
        places = [(*part.recording[1:], part.start, part.share) for part in self.stretches]
        return repr(([(path, state.st_size, state.st_mtime_ns) for path, state in files], places, self.seconds))

    def waveform(self, sample_rate: int, *, mono: bool = True) -> np.ndarray:
        """float32 (channels, samples). A mixture has the level of its first stretch."""
        samples = max(1, round(self.seconds * sample_rate))
        if not self.stretches:
            noise = np.random.RandomState(0).standard_normal(samples) * 0.1**self.seconds
            return (noise + 0.1 * np.sin(np.arange(samples) ** 2 / samples)).astype(np.float32)[None]
        parts = [part.samples(samples, sample_rate, mono) for part in self.stretches]
        if len(parts) == 1:
            return parts[0]
        levels = [max(float(np.sqrt(np.square(part).mean())), _QUIETEST) for part in parts]
        gains = [part.share**0.5 * levels[0] / level for part, level in zip(self.stretches, levels, strict=True)]
        return parts[0] * gains[0] + parts[1] * gains[1]

    def features(self, front_end: FrontEnd) -> np.ndarray:
        if self.stretches and is_features_name((first := self.stretches[0]).recording.path):
            onset = (first.recording.onset or 0) + first.start
            return front_end.features_of(first.recording.path, onset=onset, offset=onset + self.seconds)
        return front_end.compute(self.waveform(front_end.sample_rate, mono=not front_end.stereo))

    def pieces(self, seconds: float) -> list["Sound"]:
        """Sounds of at most `seconds` that cover this one."""
        if self.seconds <= 1.01 * seconds:
            return [self]
        starts = np.linspace(0, self.seconds - seconds, int(np.ceil(self.seconds / seconds))).tolist()
        return [
            Sound(tuple(replace(part, start=part.start + start) for part in self.stretches), seconds)
            for start in starts
        ]
