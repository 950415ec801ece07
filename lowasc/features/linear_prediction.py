"""All-pole models of each frame: LPC, its cepstrum, and perceptual linear prediction. All frames go at once."""

from functools import lru_cache

import numpy as np

from lowasc.features import tables
from lowasc.features.settings import FeatureSettings
from lowasc.features.spectra import analysis_frames, magnitude_blocks

_BLOCK_SAMPLES = 2**16
_BLOCK_COVARIANCES = 2**18
_NOISE_FLOOR = 1e-14  # of a frame's energy: below float32 audio's own noise, above float64's rounding


def lpc(front_end: FeatureSettings, signal: np.ndarray) -> np.ndarray:
    """a[1] to a[coefficients] of the error filter 1 + a[1] / z + ..., by Burg's method: (coefficients, frames)."""
    return _fit_frames(front_end, signal, front_end.coefficients)[0][:, 1:].T


def lpcc(front_end: FeatureSettings, signal: np.ndarray) -> np.ndarray:
    """The cepstrum of Burg's model of order coefficients - 1: (coefficients, frames)."""
    filters, errors = _fit_frames(front_end, signal, front_end.coefficients - 1)
    return _cepstrum(filters, errors + front_end.log_offset)


def plp(front_end: FeatureSettings, signal: np.ndarray) -> np.ndarray:
    """Hermansky's (1990) cepstrum of a model of order coefficients - 1: (coefficients, frames)."""
    weights = _auditory_filters(front_end)
    powers = np.concatenate([np.square(block) @ weights for block in magnitude_blocks(front_end, signal)])
    loudness = np.cbrt(powers.astype(np.float64) + front_end.log_offset)
    # The first and last filters hang over the ends of the spectrum, so their neighbours stand in for them.
    autocorrelation = np.fft.irfft(np.pad(loudness[:, 1:-1], ((0, 0), (1, 1)), mode="edge"))
    return _cepstrum(*_levinson(autocorrelation[:, : front_end.coefficients]))


@lru_cache(maxsize=8)
def _auditory_filters(front_end: FeatureSettings) -> np.ndarray:
    """Critical-band curves, evenly spaced in Bark and weighted for equal loudness: float32 (bins, bands)."""
    centres = np.linspace(tables.bark(front_end.low_hz), tables.bark(front_end.top_hz), front_end.bands)
    below = centres - tables.bark(tables.bin_frequencies(front_end))[:, np.newaxis]
    curves = 10 ** np.minimum(0, np.minimum(2.5 * (below + 0.5), 0.5 - below)) * (below >= -1.3) * (below <= 2.5)
    squared = (2 * np.pi * 600 * np.sinh(centres / 6)) ** 2  # of the angular frequency
    sensitivity = (squared + 56.8e6) * squared**2 / ((squared + 6.3e6) ** 2 * (squared + 0.38e9))
    return (curves * sensitivity).astype(np.float32)


def _fit_frames(front_end: FeatureSettings, signal: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """The error filters (frames, order + 1) of the windowed frames, and their error powers (frames,)."""
    frames, window = analysis_frames(front_end, signal.astype(np.float64)), tables.window(front_end).astype(np.float64)
    step = max(1, _BLOCK_COVARIANCES // (order + 1) ** 2)
    fits = [_burg(frames[start : start + step], window, order) for start in range(0, len(frames), step)]
    return np.concatenate([filters for filters, _ in fits]), np.concatenate([errors for _, errors in fits])


def _burg(frames: np.ndarray, window: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Burg's recursion on each frame's covariance matrix, which spares it a pass over the samples at every order."""
    count, length = frames.shape
    lags = np.arange(order + 1)
    products = _lagged_products(frames, window, order)
    # covariance[i, j] sums x[n - i] * x[n - j] over the frame's n: the whole product less what runs off its end.
    tail = (frames[:, length - order :] * window[length - order :]).T[::-1].copy()
    covariance = np.empty((order + 1, order + 1, count))
    covariance[0] = covariance[:, 0] = products
    for lag in range(order):
        covariance[lag + 1, 1:] = covariance[lag, :-1] - tail[lag] * tail
    covariance[lags, lags] += _NOISE_FLOOR * products[0] + 1e-200

    head = (frames[:, :order] * window[:order]).T.copy()
    filters, errors = np.zeros((order + 1, count)), products[0] / length
    filters[0] = 1
    for reach in range(1, order + 1):
        # This order predicts from sample `reach` on, so the sums lose the sample before it.
        lost = head[:reach][::-1]
        covariance[:reach, :reach] -= lost[:, np.newaxis] * lost
        known, forward = covariance[: reach + 1, : reach + 1], filters[: reach + 1]
        backward = forward[::-1]
        with_forward, with_backward = (np.einsum("ijt,jt->it", known, taps) for taps in (forward, backward))
        energy = (forward * with_forward + backward * with_backward).sum(axis=0)
        shared = 2 * (forward * with_backward).sum(axis=0)
        reflection = np.divide(-shared, energy, out=np.zeros(count), where=abs(shared) < energy)
        forward += reflection * backward
        errors *= 1 - reflection**2
    return filters.T, errors


def _lagged_products(frames: np.ndarray, window: np.ndarray, order: int) -> np.ndarray:
    """The autocorrelation of the windowed frames, (order + 1, frames)."""
    count, length = frames.shape
    step = max(1, _BLOCK_SAMPLES // length)
    padded = np.zeros((step, length + order))
    shifted = np.lib.stride_tricks.sliding_window_view(padded, length, axis=1)[:, :, np.newaxis]
    products = np.empty((count, order + 1, 1, 1))
    for start in range(0, count, step):
        size = min(step, count - start)
        windowed = np.multiply(frames[start : start + size], window, out=padded[:size, :length])
        np.matmul(shifted[:size], windowed[:, np.newaxis, :, np.newaxis], out=products[start : start + size])
    return products[:, :, 0, 0].T


def _levinson(autocorrelation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(frames, order + 1) to the error filters, of the same shape, and their error powers (frames,)."""
    filters, errors = np.zeros_like(autocorrelation), autocorrelation[:, 0].copy()
    filters[:, 0] = 1
    for reach in range(1, filters.shape[1]):
        taps = filters[:, : reach + 1]
        shared = (taps * autocorrelation[:, reach::-1]).sum(axis=1)
        reflection = np.divide(-shared, errors, out=np.zeros_like(errors), where=abs(shared) < errors)
        taps += reflection[:, np.newaxis] * taps[:, ::-1]
        errors *= 1 - reflection**2
    return filters, errors


def _cepstrum(filters: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Of the power spectrum error / |filter|², (order + 1, frames). Its first value is ln(error)."""
    taps = filters.T
    cepstrum = np.empty(taps.shape)
    cepstrum[0] = np.log(errors)
    for index in range(1, len(taps)):
        cepstrum[index] = -taps[index] - np.arange(1, index) / index @ (cepstrum[1:index] * taps[index - 1 : 0 : -1])
    return cepstrum
