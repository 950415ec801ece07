"""PCM and FLAC, in which any sample can be reached at once."""

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lowasc.io.decoding.audio_file import SCAN_FRAMES, AudioFile, as_floats, float_gain
from lowasc.io.decoding.wav_header import UnusableAudioError, WavLayout, is_placeholder

if TYPE_CHECKING:
    import soundfile

# How libsndfile's log tells that it has cut the declared size of the audio down to the file's.
_SHORTENED = re.compile(r"^\s*(?:data|SSND|Data Size|riff)\s*: (\d+) \(should be (\d+)\)", re.MULTILINE)
_FLAC_START = re.compile(rb"fLaC[\0\x80]\0\0\x22")


@dataclass(frozen=True, eq=False)
class PlainWav(AudioFile):
    """Read by NumPy, which takes a third of libsndfile's time on the 24-bit files of the TAU sets."""

    layout: WavLayout
    gain: float = 1.0

    def read(self, first: int, count: int) -> np.ndarray:
        samples = self._stored(first, count)
        if self.layout.sample_type == "<i3":
            samples &= -256
        floats = as_floats(samples if self.gain == 1 else samples * self.gain)
        return floats.reshape(count, self.layout.channels)

    def _stored(self, first: int, count: int) -> np.ndarray:
        layout, packed = self.layout, self.layout.sample_type == "<i3"
        start = layout.start + first * layout.frame_bytes - packed
        stored = np.fromfile(self.path, np.uint8, count * layout.frame_bytes + packed, offset=start)
        if len(stored) < count * layout.frame_bytes + packed:
            raise UnusableAudioError("became shorter while it was read")
        if packed:  # overlapping words, each with a sample in its top three bytes
            return np.ndarray(count * layout.channels, "<i4", stored, strides=3).copy()
        return stored.view(layout.sample_type)


@dataclass(frozen=True, eq=False)
class SndFile(AudioFile):
    """FLAC, AIFF, CAF and the other formats that are left to libsndfile."""

    gain: float = 1.0

    def read(self, first: int, count: int) -> np.ndarray:
        with _opened(self.path) as file:
            if first:
                file.seek(first)
            # NumPy scales integers faster than libsndfile does.
            samples = file.read(count, dtype="int16" if file.subtype == "PCM_16" else "float32", always_2d=True)
        if len(samples) < count:
            raise UnusableAudioError("is truncated: it ends before its header says")
        return as_floats(samples if self.gain == 1 else samples * self.gain)


def open_plain_wav(path: str, layout: WavLayout) -> PlainWav:
    file = PlainWav(path, layout.rate, layout.size_bytes // layout.frame_bytes, layout)
    return replace(file, gain=float_gain(_blocks(file))) if "f" in (layout.sample_type or "") else file


def open_with_libsndfile(path: str) -> SndFile | None:
    """None if libsndfile cannot tell the file's length or cannot seek in it."""
    try:
        with _opened(path) as opened:
            file, subtype, log = SndFile(path, opened.samplerate, opened.frames), opened.subtype, opened.extra_info
            is_flac = opened.format == "FLAC"
    except UnusableAudioError:
        return None
    if not 0 < file.frames < 2**62 or not subtype.startswith(("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")):
        return None
    for declared, held in ((int(declared), int(held)) for declared, held in _SHORTENED.findall(log)):
        if declared > held + 128 and not is_placeholder(declared):
            raise UnusableAudioError(f"is truncated: it holds {held:,} of {declared:,} bytes")
    if is_flac:
        _check_flac(file)
    return replace(file, gain=float_gain(_blocks(file))) if subtype in ("FLOAT", "DOUBLE") else file


def _check_flac(file: SndFile) -> None:
    with Path(file.path).open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if _FLAC_START.search(content, 4):
            raise UnusableAudioError("holds several FLAC files joined byte for byte; split them, or join them as audio")
    try:
        file.read(file.frames - 1, 1)
    except UnusableAudioError:
        raise UnusableAudioError("is truncated or damaged: its end cannot be decoded") from None


def _blocks(file: AudioFile) -> Iterator[np.ndarray]:
    return (file.read(first, min(SCAN_FRAMES, file.frames - first)) for first in range(0, file.frames, SCAN_FRAMES))


@contextmanager
def _opened(path: str) -> Iterator["soundfile.SoundFile"]:
    import soundfile

    try:
        # Bytes reach files whose names are not valid in the locale's encoding.
        with soundfile.SoundFile(os.fsencode(path) if os.name == "posix" else path) as file:
            yield file
    except (soundfile.SoundFileError, TypeError) as error:  # TypeError: a name that ends in .raw
        raise UnusableAudioError(f"is damaged ({getattr(error, 'error_string', error)})") from None
