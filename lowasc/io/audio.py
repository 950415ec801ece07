"""Audio files to waveforms: decoding, mixing down, resampling and fitting to a length."""

import math
import os
import wave
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np
import soundfile
import soxr

from lowasc.errors import InputError

Padding = Literal["repeat", "zeros"]
Cut = Literal["start", "centre"]

# Decoded beyond a cut, in samples of the lower rate, so that the resampler sees what it would in the whole clip.
_RESAMPLING_MARGIN = 512
_RUN_UP = 16 * 1152  # samples: MP3 and Opus frames draw on the frames before them
_LONGEST_OGG_PAGE = 255 * 2048  # samples


def audio_seconds(path: str | Path) -> float:
    """The length of a file, from its header."""
    with _opened(path) as file:
        return file.frames / file.samplerate


def audio_rate(path: str | Path) -> int:
    """The file's own sample rate."""
    with _opened(path) as file:
        return file.samplerate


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
    of the part, and decodes little more than those.
    """
    with _opened(path) as file:
        rate = file.samplerate
        first, last = _span(path, file, onset, offset)
        skip = 0
        if limit is not None:
            first, last, skip = _narrowed(first, last, rate=rate, target_rate=sample_rate, limit=limit, cut=cut)
        samples = _decode(path, file, first, last - first)
    if mono and samples.shape[1] > 1:
        samples = mix_down(samples.T).T
    if rate != sample_rate:
        samples = resample(samples, rate, sample_rate)
    return samples.T[:, skip : None if limit is None else skip + limit]


def mix_down(waveform: np.ndarray) -> np.ndarray:
    """The mean of (channels, samples), as (1, samples)."""
    if len(waveform) == 1:
        return waveform
    # Whole rows at a time: `mean` is several times slower along the short axis of interleaved samples.
    return (sum(waveform[1:], waveform[0]) / np.float32(len(waveform)))[np.newaxis]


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
def _opened(path: str | Path) -> Iterator[soundfile.SoundFile]:
    try:
        # Bytes reach files whose names are not valid in the locale's encoding.
        with soundfile.SoundFile(os.fsencode(path) if os.name == "posix" else path) as file:
            yield file
    except (soundfile.SoundFileError, TypeError) as error:  # TypeError: a headerless .raw file
        raise InputError(f"{path}: {_cause(Path(path), error)}") from None


def _cause(path: Path, error: Exception) -> str:
    try:
        with path.open("rb") as stream:
            if not stream.read(1):
                return "is empty"
    except OSError as failure:
        return f"cannot be read: {failure.strerror}"
    return f"cannot be decoded as WAV, FLAC, Ogg or MP3 audio ({getattr(error, 'error_string', error)})"


def _span(path: str | Path, file: soundfile.SoundFile, onset: float | None, offset: float | None) -> tuple[int, int]:
    if not file.frames:
        raise InputError(f"{path}: holds no samples")
    first = round((onset or 0) * file.samplerate)
    last = file.frames if offset is None else min(round(offset * file.samplerate), file.frames)
    if not 0 <= first < last:
        part = f"from {onset or 0:g} s to {'its end' if offset is None else f'{offset:g} s'}"
        raise InputError(f"{path}: has no samples {part}; it lasts {file.frames / file.samplerate:g} s")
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


def _decode(path: str | Path, file: soundfile.SoundFile, first: int, count: int) -> np.ndarray:
    """`count` samples from `first` on, as (samples, channels)."""
    subtype = file.subtype
    if subtype == "PCM_24" and (packed := _packed_samples(path, first, count, file.channels)) is not None:
        return packed
    start = _exact_seek_point(file, first)
    if start:
        file.seek(start)
    count += first - start
    if subtype == "PCM_16":  # NumPy scales integers faster than libsndfile does
        samples = file.read(count, dtype="int16", always_2d=True).astype(np.float32)
        samples *= np.float32(2**-15)
    else:
        samples = file.read(count, dtype="float32", always_2d=True)[first - start :]
    if not len(samples):
        raise InputError(f"{path}: ends before its header says; the file is cut short")
    if not subtype.startswith("PCM") and not np.isfinite(samples).all():
        raise InputError(f"{path}: holds samples that are NaN or infinite")
    return samples


def _exact_seek_point(file: soundfile.SoundFile, first: int) -> int:
    """Where to start decoding so that the samples from `first` on are those of the whole file."""
    if file.format == "OGG":  # libsndfile lands on the wrong sample within the last page
        return max(0, min(first - _RUN_UP, file.frames - _LONGEST_OGG_PAGE))
    return max(0, first - _RUN_UP) if file.format == "MP3" else first


def _packed_samples(path: str | Path, first: int, count: int, channels: int) -> np.ndarray | None:
    """Decode a plain 24-bit WAV, the format of the TAU data sets, in a third of libsndfile's time. Else give None."""
    try:
        with wave.open(os.fspath(path)) as file:
            file.setpos(first)
            stored = b"\0" + file.readframes(count)
    except (wave.Error, EOFError, RuntimeError):
        return None
    if len(stored) != 1 + 3 * count * channels:
        return None
    # Overlapping words, each with a sample in its top three bytes.
    words: np.ndarray = np.ndarray(count * channels, "<i4", stored, strides=3).copy()
    words >>= 8
    samples = words.astype(np.float32)
    samples *= np.float32(2**-23)
    return samples.reshape(count, channels)
