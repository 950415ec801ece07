"""The constant-Q transform, an octave at a time at falling sample rates. It equals `librosa.cqt` in magnitude."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lowasc.features.settings import FeatureSettings
from lowasc.features.spectra import framed, logarithm
from lowasc.features.tables import periodic_window
from lowasc.io.audio import resample

_NOISE_BANDWIDTH = {"hann": 1.5002, "hamming": 1.363}  # in FFT bins
_LEAKAGE = 0.01  # the share of each wavelet's spectrum, from its weakest bins, that is left out
_LONGEST_WAVELET = 2**20  # samples
_BLOCK_SAMPLES = 2**17


class _Octave(NamedTuple):
    bands: slice
    decimation: int  # of the front end's sample rate
    kernels: np.ndarray  # float32 (samples, 2 * bands): the real and the imaginary part of each wavelet


def log_constant_q(front_end: FeatureSettings, signal: np.ndarray) -> np.ndarray:
    """The logarithm of magnitude ** power, (bands, frames)."""
    magnitudes = np.empty((front_end.bands, front_end.analysis_frames), np.float32)
    reached = 1
    for bands, decimation, kernels in _octaves(front_end):
        if decimation > reached:
            signal, reached = resample(signal, decimation // reached, 1), decimation
        length, hop = len(kernels), front_end.hop // decimation
        frames = framed(signal, length=length, hop=hop, lead=length // 2, count=front_end.analysis_frames)
        step = max(1, _BLOCK_SAMPLES // length)
        for start in range(0, len(frames), step):
            responses = np.ascontiguousarray(frames[start : start + step]) @ kernels
            magnitudes[bands, start : start + step] = np.abs(responses.view(np.complex64)).T
    return logarithm(front_end, magnitudes**front_end.power)


def check_constant_q(front_end: FeatureSettings) -> None:
    if front_end.low_hz * _LONGEST_WAVELET < _quality(front_end) * front_end.sample_rate:
        raise ValueError(f"low_hz {front_end.low_hz:g} is too low for the first constant-Q bin")
    if front_end.bands > (most := bins_below_nyquist(front_end)):
        raise ValueError(f"{front_end.bands} constant-Q bins pass half the sample rate; at most {most} fit")


def bins_below_nyquist(front_end: FeatureSettings) -> int:
    return max(0, front_end.bands - math.ceil(_octaves_above_nyquist(front_end) * front_end.bins_per_octave))


def _quality(front_end: FeatureSettings) -> float:
    """Periods in a wavelet."""
    two_bins = 2 ** (2 / front_end.bins_per_octave)
    return (two_bins + 1) / (two_bins - 1)


def _octaves_above_nyquist(front_end: FeatureSettings) -> float:
    """Where the highest wavelet's pass band ends."""
    widening = 1 + _NOISE_BANDWIDTH[front_end.window] / 2 / _quality(front_end)
    lowest = math.log2(front_end.low_hz * widening / (front_end.sample_rate / 2))
    return lowest + (front_end.bands - 1) / front_end.bins_per_octave


@lru_cache(maxsize=8)
def _octaves(front_end: FeatureSettings) -> list[_Octave]:
    """From the highest down. The rate halves while the hop stays whole and the bins stay well below Nyquist."""
    size, rate, hop = front_end.bins_per_octave, front_end.sample_rate, front_end.hop
    hz = front_end.low_hz * 2 ** (np.arange(front_end.bands) / size)
    tops = range(front_end.bands, 0, -size)
    spare_halvings = (hop & -hop).bit_length() - len(tops)
    decimation = 2 ** max(0, min(math.ceil(-_octaves_above_nyquist(front_end)) - 2, spare_halvings))
    octaves: list[_Octave] = []
    for top in tops:
        if octaves and hop % (2 * decimation) == 0 and hz[top - 1] <= rate / decimation / 5:
            decimation *= 2
        bands = slice(max(0, top - size), top)
        gains = np.sqrt(_quality(front_end) * rate / hz[bands])  # the root of each length, so that noise is level
        kernels = _wavelets(front_end, hz[bands] * decimation / rate) * gains[:, np.newaxis]
        octaves.append(_Octave(bands, decimation, kernels.T.astype(np.complex64, order="C").view(np.float32)))
    return octaves


def _wavelets(front_end: FeatureSettings, frequencies: np.ndarray) -> np.ndarray:
    """Complex (bands, samples) of unit gain, for frequencies in cycles a sample."""
    lengths = _quality(front_end) / frequencies
    size = 2 ** math.ceil(math.log2(lengths.max()))
    wavelets = np.zeros((len(frequencies), size), complex)
    for wavelet, frequency, length in zip(wavelets, frequencies, lengths, strict=True):
        times = np.arange(-length // 2, length // 2)
        envelope = periodic_window(front_end.window, len(times))
        start = (size - len(times)) // 2
        wavelet[start : start + len(times)] = np.exp(2j * np.pi * frequency * times) * envelope / envelope.sum()
    spectra = np.fft.fft(wavelets)[:, : size // 2 + 1]
    for spectrum in spectra:
        strengths = np.sort(abs(spectrum))
        weakest_kept = strengths[np.searchsorted(np.cumsum(strengths), _LEAKAGE * strengths.sum())]
        spectrum[abs(spectrum) < weakest_kept] = 0
    # Weighting a frame's spectrum by these is weighting its samples by their transform, which spares the frames' FFTs.
    return np.fft.fft(spectra, size) / size
