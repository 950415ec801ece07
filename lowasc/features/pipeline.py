"""A waveform of the right length to features: choose the channels, analyse each, add deltas."""

from collections.abc import Callable

import numpy as np

from lowasc.features import tables
from lowasc.features.constant_q import log_constant_q
from lowasc.features.linear_prediction import lpc, lpcc, plp
from lowasc.features.micro import micro_features
from lowasc.features.separation import separate
from lowasc.features.settings import DELTA_REACH, FeatureSettings
from lowasc.features.spectra import analysis_frames, logarithm, magnitude_blocks, mel_energies
from lowasc.io.audio import mix_down

_SILENCE = 1e-10  # a sample this close to zero has no sign

# glibc hands freed memory back to the system until a block this large has come and gone. Each clip's temporary
# arrays would then be faulted in afresh, which takes as long as the analysis. The block is never touched.
np.empty(30 * 2**20, np.uint8)


def compute_features(front_end: FeatureSettings, waveform: np.ndarray) -> np.ndarray:
    """float32 (channels, clip_samples) to float32 of `front_end.shape`."""
    features = np.empty(front_end.shape, np.float32)
    # Whether deltas count as bands or as channels, they follow their signal's static features in memory.
    by_signal = features.reshape(len(front_end.channels), -1, features.shape[2])
    for rows, signal in zip(by_signal, _signals(front_end, waveform), strict=True):
        np.concatenate(_parts(front_end, signal), out=rows)
    return features


def _signals(front_end: FeatureSettings, waveform: np.ndarray) -> list[np.ndarray]:
    signals = {"left": waveform[0], "right": waveform[min(1, len(waveform) - 1)]}
    if set(front_end.channels) - set(signals):
        signals["mono"] = mix_down(waveform)[0]
    if separated := [name for name in front_end.channels if name not in signals]:
        signals.update(zip(separated, separate(signals["mono"], separated), strict=True))
    return [signals[name] for name in front_end.channels]


def _parts(front_end: FeatureSettings, signal: np.ndarray) -> list[np.ndarray]:
    """The features of one signal, as arrays (rows, frames) to stack."""
    if front_end.preemphasis:
        signal = np.append(signal[:1], signal[1:] - np.float32(front_end.preemphasis) * signal[:-1])
    kept = slice(front_end.trimmed_frames, front_end.analysis_frames - front_end.trimmed_frames)
    if front_end.kind != "all":
        static = _static(front_end, signal)
        return [static[:, kept], *_deltas(front_end, static)]
    energies, centroid = _from_magnitudes(front_end, signal, mel_energies, _centroid)
    energies = logarithm(front_end, energies)
    mfcc = tables.dct_matrix(front_end) @ energies
    scalars = np.concatenate([_zero_crossing_rate(front_end, signal), _rms(front_end, signal), centroid])
    return [energies[:, kept], mfcc[:, kept], *_deltas(front_end, mfcc), scalars[:, kept]]


def _static(front_end: FeatureSettings, signal: np.ndarray) -> np.ndarray:
    match front_end.kind:
        case "logmel":
            return _log_mel(front_end, signal)
        case "mfcc":
            return tables.dct_matrix(front_end) @ logarithm(
                front_end, _from_magnitudes(front_end, signal, mel_energies)[0]
            )
        case "centroid":
            return _from_magnitudes(front_end, signal, _centroid)[0]
        case "zcr":
            return _zero_crossing_rate(front_end, signal)
        case "rms":
            return _rms(front_end, signal)
        case "cqt":
            return log_constant_q(front_end, signal)
        case "micro":
            return micro_features(front_end, signal)
        case _:
            return {"plp": plp, "lpc": lpc, "lpcc": lpcc}[front_end.kind](front_end, signal)


def _log_mel(front_end: FeatureSettings, signal: np.ndarray) -> np.ndarray:
    return logarithm(front_end, _from_magnitudes(front_end, signal, mel_energies)[0])


def _from_magnitudes(
    front_end: FeatureSettings, signal: np.ndarray, *measures: Callable[[FeatureSettings, np.ndarray], np.ndarray]
) -> list[np.ndarray]:
    """The result of each measure, from one pass over the spectra."""
    blocks = [[measure(front_end, block) for measure in measures] for block in magnitude_blocks(front_end, signal)]
    return [np.concatenate(results, axis=1) for results in zip(*blocks, strict=True)]


def _centroid(front_end: FeatureSettings, magnitudes: np.ndarray) -> np.ndarray:
    """In Hz; 0 for silence."""
    moments = magnitudes @ tables.bin_frequencies(front_end).astype(np.float32)
    return (moments / np.maximum(magnitudes.sum(axis=1), np.finfo(np.float32).tiny))[np.newaxis]


def _zero_crossing_rate(front_end: FeatureSettings, signal: np.ndarray) -> np.ndarray:
    negative = signal < -_SILENCE
    crossings = np.concatenate([[False], negative[1:] != negative[:-1]])
    counts = analysis_frames(front_end, crossings.view(np.uint8))[:, 1:].sum(axis=1, dtype=np.uint16)
    return counts[np.newaxis] / np.float32(front_end.window_length)


def _rms(front_end: FeatureSettings, signal: np.ndarray) -> np.ndarray:
    frames = analysis_frames(front_end, signal)
    return np.sqrt(np.einsum("ts,ts->t", frames, frames) / np.float32(front_end.window_length))[np.newaxis]


def _deltas(front_end: FeatureSettings, static: np.ndarray) -> list[np.ndarray]:
    if not front_end.deltas:
        return []
    if front_end.delta_edges == "repeat":
        static = np.pad(static, ((0, 0), (DELTA_REACH, DELTA_REACH)), mode="edge")
    frames = static.shape[1] - 2 * DELTA_REACH
    shifted = np.stack([static[:, lag : lag + frames] for lag in range(2 * DELTA_REACH + 1)])
    return list(np.tensordot(tables.delta_filters(front_end), shifted, axes=1))
