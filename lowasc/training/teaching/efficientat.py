"""The input of the EfficientAT networks (Schmid and others), which our front ends cannot give: it has pre-emphasis."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import rfft

NAME, RATE, BANDS = "efficientat", 32_000, 128

_WINDOW, _FFT, _HOP, _TOP_HZ = 800, 1024, 320, 15_000
_PRE_EMPHASIS = 0.97


def seconds_of(frames: int) -> float:
    return frames * _HOP / RATE


def features(waveform: np.ndarray) -> np.ndarray:
    """(bands, frames), from mono samples at `RATE`."""
    emphasised = np.pad(waveform[1:] - _PRE_EMPHASIS * waveform[:-1], _WINDOW // 2, "reflect")
    frames = sliding_window_view(emphasised, _WINDOW)[::_HOP] * np.hanning(_WINDOW).astype(np.float32)
    return (np.log(_filters() @ np.square(np.abs(rfft(frames, _FFT))).T + 1e-5) + 4.5) / 5


@cache
def _filters() -> np.ndarray:
    """Triangles of height 1 on the mel axis."""
    bins = np.log1p(np.fft.rfftfreq(_FFT, 1 / RATE) / 700) / np.log1p(_TOP_HZ / 700) * (BANDS + 1)
    return np.maximum(1 - np.abs(bins - np.arange(1, BANDS + 1)[:, None]), 0).astype(np.float32)
