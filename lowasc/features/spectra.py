"""Short-time analysis in blocks small enough to stay in the processor's cache."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from lowasc.features import tables
from lowasc.features.settings import FeatureSettings

_BLOCK_SAMPLES = 2**17
_FILTERS_A_GROUP = 16


def framed(signal: np.ndarray, *, length: int, hop: int, lead: int, count: int) -> np.ndarray:
    """A view (count, length) in which frame t starts at sample t * hop - lead, with zeros outside the signal."""
    padded = np.empty(max((count - 1) * hop + length, lead + len(signal)), signal.dtype)
    padded[:lead] = 0
    padded[lead : lead + len(signal)] = signal
    padded[lead + len(signal) :] = 0
    return np.ndarray((count, length), padded.dtype, padded, strides=(hop * padded.itemsize, padded.itemsize))


def analysis_frames(front_end: FeatureSettings, signal: np.ndarray) -> np.ndarray:
    """The samples under each window, (frames, window_length)."""
    lead, count = tables.window_lead(front_end), front_end.analysis_frames
    return framed(signal, length=front_end.window_length, hop=front_end.hop, lead=lead, count=count)


def spectrum_blocks(frames: np.ndarray, window: np.ndarray, fft_size: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield a range of frames and their complex spectra (frames, fft_size / 2 + 1)."""
    step = min(len(frames), _BLOCK_SAMPLES // fft_size)
    windowed = np.zeros((step, fft_size), np.float32)
    # Unless it has to scale the result, NumPy transforms float32 in float64, at a third of the speed.
    window = window * np.float32(fft_size)
    for start in range(0, len(frames), step):
        count = min(step, len(frames) - start)
        usual = np.setbufsize(256)  # NumPy copies rows that are shorter than its buffer before it multiplies them
        np.multiply(frames[start : start + count], window, out=windowed[:count, : len(window)])
        np.setbufsize(usual)
        yield slice(start, start + count), np.fft.rfft(windowed[:count], norm="forward")


def magnitude_blocks(front_end: FeatureSettings, signal: np.ndarray) -> Iterator[np.ndarray]:
    frames = analysis_frames(front_end, signal)
    for _, spectra in spectrum_blocks(frames, tables.window(front_end), front_end.fft_size):
        yield np.abs(spectra)


def mel_energies(front_end: FeatureSettings, magnitudes: np.ndarray) -> np.ndarray:
    """Magnitudes (frames, bins) to mel energies (bands, frames)."""
    spectra = np.square(magnitudes) if front_end.power == 2 else magnitudes
    energies = np.empty((len(spectra), front_end.bands), np.float32)
    for bands, bins, weights in _filter_groups(front_end):
        np.matmul(spectra[:, bins], weights, out=energies[:, bands])
    return energies.T


def logarithm(front_end: FeatureSettings, energies: np.ndarray) -> np.ndarray:
    """The front end's logarithm of a whole clip's energies, in their place."""
    guard = np.add if front_end.log_guard == "add" else np.maximum
    values = np.log(guard(energies, np.float32(front_end.log_offset), out=energies), out=energies)
    if front_end.log_scale != 1:
        values *= np.float32(front_end.log_scale)
    if front_end.log_reference == "peak":
        values -= values.max()
    if front_end.top_db is not None:
        np.maximum(values, values.max() - np.float32(front_end.top_db * front_end.units_per_db), out=values)
    if front_end.shift:
        values += np.float32(front_end.shift)
    return values if front_end.ceiling is None else np.minimum(values, np.float32(front_end.ceiling), out=values)


@lru_cache(maxsize=32)
def _filter_groups(front_end: FeatureSettings) -> list[tuple[slice, slice, np.ndarray]]:
    """The filter bank as dense blocks along its diagonal, which leave out most of its zeros."""
    filters, groups = tables.mel_filters(front_end), []
    for start in range(0, len(filters), _FILTERS_A_GROUP):
        bands = slice(start, start + _FILTERS_A_GROUP)
        used = np.flatnonzero(filters[bands].any(axis=0))
        bins = slice(used[0], used[-1] + 1) if len(used) else slice(0, 1)
        groups.append((bands, bins, filters[bands, bins].T.copy()))
    return groups
