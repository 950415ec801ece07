"""The constants of a front end. Python computes with these very arrays, and firmware stores them."""

from functools import lru_cache

import numpy as np

from lowasc.features.settings import DELTA_REACH, FeatureSettings

# Slaney's scale is linear up to 1 kHz, which is 15 mels, and then rises 27 mels for each factor of 6.4.
_KNEE_HZ, _KNEE_MELS, _LOG_STEP = 1000.0, 15.0, np.log(6.4) / 27


def periodic_window(name: str, length: int) -> np.ndarray:
    """A Hamming or Hann window, float32 (length,)."""
    return {"hamming": np.hamming, "hann": np.hanning}[name](length + 1)[:-1].astype(np.float32)


@lru_cache(maxsize=32)
def window(front_end: FeatureSettings) -> np.ndarray:
    if front_end.symmetric:
        almost = periodic_window(front_end.window, front_end.window_length - 1)
        return np.append(almost, almost[0])
    return periodic_window(front_end.window, front_end.window_length)


def window_lead(front_end: FeatureSettings) -> int:
    """How many samples before sample t * hop the window of frame t starts. A centred one is centred in its FFT."""
    if not front_end.centred:
        return 0
    return front_end.fft_size // 2 - (front_end.fft_size - front_end.window_length) // 2


def bin_frequencies(front_end: FeatureSettings) -> np.ndarray:
    """Hz, (fft_size / 2 + 1,)."""
    return np.fft.rfftfreq(front_end.fft_size, 1 / front_end.sample_rate)


def bark(hz: float | np.ndarray) -> np.ndarray:
    return 6 * np.arcsinh(np.divide(hz, 600))


def mel_corners(front_end: FeatureSettings) -> np.ndarray:
    """Hz, (bands + 2,): filter b rises from corner b, peaks at b + 1 and ends at b + 2."""
    ends, count = np.array([front_end.low_hz, front_end.top_hz]), front_end.bands + 2
    if front_end.mel_scale != "slaney":
        low, high = np.log1p(ends / 700)
        return 700 * np.expm1(np.linspace(low, high, count))
    low, high = np.minimum(ends / _KNEE_HZ, 1) * _KNEE_MELS + np.log(np.maximum(ends / _KNEE_HZ, 1)) / _LOG_STEP
    mels = np.linspace(low, high, count)
    return _KNEE_HZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, np.exp(_LOG_STEP * (mels - _KNEE_MELS)))


@lru_cache(maxsize=32)
def mel_filters(front_end: FeatureSettings) -> np.ndarray:
    """Triangular filters, float32 (bands, fft_size / 2 + 1)."""
    corners, hz = mel_corners(front_end)[:, np.newaxis], bin_frequencies(front_end)
    widths = corners[2:] - corners[:-2]
    if front_end.mel_scale == "tensorflow":
        corners, hz = np.log1p(corners / 700), np.log1p(hz / 700)
    start, peak, end = corners[:-2], corners[1:-1], corners[2:]
    filters = np.maximum(0, np.minimum((hz - start) / (peak - start), (end - hz) / (end - peak)))
    return (filters * 2 / widths if front_end.mel_norm == "area" else filters).astype(np.float32)


@lru_cache(maxsize=32)
def dct_matrix(front_end: FeatureSettings) -> np.ndarray:
    """The first rows of the DCT-II, float32 (coefficients, bands)."""
    bands = front_end.bands
    matrix = np.cos(np.pi / bands * np.outer(np.arange(front_end.coefficients), np.arange(bands) + 0.5))
    if front_end.dct == "orthonormal":
        matrix[0] /= np.sqrt(2)
    return (matrix * np.sqrt(2 / bands)).astype(np.float32)


@lru_cache(maxsize=32)
def delta_filters(front_end: FeatureSettings) -> np.ndarray:
    """float32 (deltas, 9). A delta at frame t is the sum over k of filter[k] * feature[t + k - 4]."""
    lags = np.arange(-DELTA_REACH, DELTA_REACH + 1.0)
    if front_end.delta_filter == "savgol":  # the slope of a fitted line, and the curvature of a fitted parabola
        parabola = lags**2 - np.mean(lags**2)
        filters = [lags / (lags @ lags), 2 * parabola / (parabola @ parabola)]
    else:  # the slope over five frames, and the slope of that
        slope = np.where(abs(lags) <= 2, lags / 10, 0)
        filters = [slope, np.convolve(slope, slope, mode="same")]
    return np.array(filters, np.float32)[: front_end.deltas]
