"""Audio files to waveforms: decoding, mixing down, resampling and fitting to a length."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np
import soxr

from lowasc.errors import InputError
from lowasc.io.decoding.audio_file import AudioFile
from lowasc.io.decoding.opening import open_audio
from lowasc.io.decoding.wav_header import UnusableAudioError

Padding = Literal["repeat", "zeros"]
Cut = Literal["start", "centre"]

# Decoded beyond a cut, in samples of the lower rate, so that the resampler sees what it would in the whole clip.
_RESAMPLING_MARGIN = 512
# Channels cancel if their sum has under this share of the power that unrelated channels would give.
_CANCELLING = 0.25


def audio_seconds(path: str | Path) -> float:
    """The length of the audio that a file really holds, whatever its header says."""
    with _opened(path) as file:
        return file.frames / file.rate


def audio_rate(path: str | Path) -> int:
    """The rate at which the file was recorded."""
    with _opened(path) as file:
        return file.recorded_rate


def read_audio(
    path: str | Path,
    *,
    sample_rate: int,
    mono: bool = True,
    onset: float | None = None,
    offset: float | None = None,
    limit: int | None = None,
    cut: Cut = "start",
) -> np.ndarray:
    """Decode a file, or its part from `onset` to `offset` seconds, as float32 (channels, samples) at `sample_rate`.

    `mono` averages the channels into one. `limit` keeps at most that many samples, from the start or the centre
    of the part, and decodes little more than those. Many parts of one compressed file cost no more than the whole.
    """
    with _opened(path) as file:
        rate = file.rate
        first, last = _span(path, file, onset, offset)
        skip = 0
        if limit is not None:
            first, last, skip = _narrowed(first, last, rate=rate, target_rate=sample_rate, limit=limit, cut=cut)
        samples = file.read(first, last - first)
    if mono and samples.shape[1] > 1:
        samples = mix_down(samples.T).T
    if rate != sample_rate:
        samples = resample(samples, rate, sample_rate)
    return samples.T[:, skip : None if limit is None else skip + limit]


def mix_down(waveform: np.ndarray) -> np.ndarray:
    """The mean of (channels, samples), as (1, samples). Channels wired in opposite polarity are first turned round."""
    if len(waveform) == 1:
        return waveform
    # Whole rows at a time: `mean` is several times slower along the short axis of interleaved samples.
    total, flat = sum(waveform[1:], waveform[0]), waveform.ravel(order="K")
    if total @ total < _CANCELLING * (flat @ flat):
        products = waveform @ waveform.T
        total = np.where(products[products.diagonal().argmax()] < 0, -1, 1).astype(waveform.dtype) @ waveform
    return (total / np.float32(len(waveform)))[np.newaxis]


def resample(samples: np.ndarray, rate: int, target_rate: int) -> np.ndarray:
    """Resample along the first axis, to a length that is rounded up."""
    length = -(-len(samples) * target_rate // rate)
    resampled = soxr.resample(samples, rate, target_rate, quality="HQ")
    if len(resampled) < length:  # soxr rounds to the nearest, which can leave a very short clip with nothing
        resampled = np.concatenate([resampled, np.zeros((length - len(resampled), *samples.shape[1:]), samples.dtype)])
    return resampled


def fit_length(waveform: np.ndarray, samples: int, *, pad: Padding, cut: Cut) -> np.ndarray:
    """Pad or cut (channels, any length) to (channels, samples)."""
    excess = waveform.shape[1] - samples
    if excess >= 0:
        start = excess // 2 if cut == "centre" else 0
        return waveform[:, start : start + samples]
    if pad == "repeat":
        return np.tile(waveform, math.ceil(samples / waveform.shape[1]))[:, :samples]
    return np.pad(waveform, ((0, 0), (0, -excess)))


@contextmanager
def _opened(path: str | Path) -> Iterator[AudioFile]:
    try:
        yield open_audio(path)
    except UnusableAudioError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


def _span(path: str | Path, file: AudioFile, onset: float | None, offset: float | None) -> tuple[int, int]:
    first = round((onset or 0) * file.rate)
    last = file.frames if offset is None else min(round(offset * file.rate), file.frames)
    if not 0 <= first < last:
        part = f"from {onset or 0:g} s to {'its end' if offset is None else f'{offset:g} s'}"
        raise InputError(f"{path}: has no samples {part}; it lasts {file.frames / file.rate:g} s")
    return first, last


def _narrowed(first: int, last: int, *, rate: int, target_rate: int, limit: int, cut: Cut) -> tuple[int, int, int]:
    """The file's samples to decode for `limit` resampled ones, and how many resampled ones precede those."""
    length = -(-(last - first) * target_rate // rate)
    start = max(length - limit, 0) // 2 if cut == "centre" else 0
    margin = 0 if rate == target_rate else math.ceil(_RESAMPLING_MARGIN * max(1, target_rate / rate))
    # Decoding starts at an instant that both rates sample.
    period = target_rate // math.gcd(rate, target_rate)
    origin = max(start - margin, 0) // period * period
    end = first + math.ceil((start + limit + margin) * rate / target_rate)
    return first + origin * rate // target_rate, min(last, end), start - origin
