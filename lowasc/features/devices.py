"""The effect of a microphone's impulse response on log-mel features."""

import math

import numpy as np

from lowasc.errors import InputError
from lowasc.features import tables
from lowasc.features.settings import FeatureSettings

_DEEPEST_NOTCH = 1e-4  # of the highest band's amplitude: a real device's own noise fills anything deeper


def feature_offsets(front_end: FeatureSettings, impulse_response: np.ndarray) -> np.ndarray:
    """See `FrontEnd.frequency_response`."""
    if front_end.kind not in ("logmel", "mfcc"):
        raise InputError(f"impulse responses apply to log-mel and MFCC features, not to {front_end.kind}")
    response = np.asarray(impulse_response, np.float64).ravel()
    if not (response.any() and np.isfinite(response).all()):
        raise InputError("the impulse response is silent or not finite")
    # A frame of noise sees the response's power spectrum smoothed by the window's, which is a product of their
    # autocorrelations. This is exact for stationary sound, however long the response rings.
    size = front_end.fft_size
    window_lags = _autocorrelation(tables.window(front_end).astype(np.float64), size)
    lags = _autocorrelation(response, size) * window_lags / window_lags[0]
    powers = np.maximum(2 * np.fft.rfft(lags).real - lags[0], 0)
    filters = tables.mel_filters(front_end).astype(np.float64)
    areas = filters.sum(axis=1)
    gains = filters @ powers ** (front_end.power / 2) / np.where(areas > 0, areas, 1)
    gains = np.maximum(gains, gains.max() * _DEEPEST_NOTCH**front_end.power)
    static = front_end.log_scale * np.log(gains, where=areas > 0, out=np.zeros_like(gains))
    if front_end.kind == "mfcc":
        static = tables.dct_matrix(front_end) @ static
    by_signal = np.pad(static, (0, len(static) * front_end.deltas))  # a constant has no deltas
    return np.tile(by_signal, len(front_end.channels)).reshape(front_end.shape[:2]).astype(np.float32)


def _autocorrelation(signal: np.ndarray, lags: int) -> np.ndarray:
    size = 2 ** math.ceil(math.log2(len(signal) + lags))
    return np.fft.irfft(abs(np.fft.rfft(signal, size)) ** 2, size)[:lags]
