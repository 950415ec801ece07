"""What every decoder gives, and how it refuses a file."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from lowasc.io.decoding.wav_header import UnusableAudioError

SCAN_FRAMES = 2**20
_LOUDEST_FLOAT = 16  # 24 dB over full scale, which float recorders do reach
_QUIETEST_INTEGERS = 256  # the least peak that shows integer scale, where the samples are not whole numbers


@dataclass(frozen=True, eq=False)
class AudioFile(ABC):
    """A file whose true length is known. It holds nothing open, so that it can be cached and shared."""

    path: str
    rate: int
    frames: int

    @abstractmethod
    def read(self, first: int, count: int) -> np.ndarray:
        """Float32 (count, channels), with full scale at 1."""

    @property
    def recorded_rate(self) -> int:
        """The rate before any codec raised it."""
        return self.rate


def as_floats(samples: np.ndarray) -> np.ndarray:
    """Float32 with full scale at 1, from any type of PCM."""
    floats = samples.astype(np.float32, copy=False)
    if samples.dtype.kind == "u":
        floats -= 128
    if samples.dtype.kind != "f":
        floats *= np.float32(2.0 ** (1 - 8 * samples.itemsize))
    return floats


def float_gain(blocks: Iterable[np.ndarray]) -> float:
    """What brings a file of floats to full scale at 1. Programs often save integers as floats without scaling them."""
    peak, whole, low_byte_empty = 0.0, True, True
    for block in blocks:
        if not np.isfinite(highest := max(block.max(initial=0), -block.min(initial=0))):
            raise UnusableAudioError("holds samples that are NaN or infinite")
        peak = max(peak, float(highest))
        whole = whole and bool((block == np.rint(block)).all())
        low_byte_empty = low_byte_empty and whole and not (block % 256).any()
    if peak <= (2 if whole else _LOUDEST_FLOAT):
        return 1.0
    if peak > 2**32 or (peak < _QUIETEST_INTEGERS and not whole):
        raise UnusableAudioError(f"holds floats that reach {peak:.4g}, where full scale is 1; scale them to that")
    # Each bound is twice the type's range, since filtering overshoots.
    return 2.0**-15 if peak <= 2**16 else 2.0**-23 if peak <= 2**24 and not low_byte_empty else 2.0**-31
