"""MP3, Ogg, AAC and the like, decoded by PyAV a block at a time.

Each thread keeps the last long file that it read open, so the windows of a recording cost one decoding of it, and
excerpts in any other order one seek each.
"""

import os
import threading
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, dropwhile, groupby, islice

import av
import numpy as np
import soxr

from lowasc.io.decoding.audio_file import AudioFile, as_floats
from lowasc.io.decoding.survey import PacketIndex, audio_packets, decode, ffmpeg_faults, open_stream, survey
from lowasc.io.decoding.wav_header import UnusableAudioError

_KEPT_BLOCKS = 64  # the next window may overlap these
_SHORT_BLOCKS = 8  # a file of no more is not kept open
_LOSABLE_SECONDS = 0.25  # of one block
_threads = threading.local()


@dataclass(frozen=True, eq=False)
class CompressedFile(AudioFile):
    survey: PacketIndex
    to_the_end: bool

    def read(self, first: int, count: int) -> np.ndarray:
        marks = self.survey.marks
        low, high = (bisect(marks, frame, key=lambda mark: mark.frame) for frame in (first, first + count - 1))
        # Taken out while in use, so that an error leaves none behind. A forked process must not share the parent's.
        cursor: _Cursor | None = vars(_threads).pop("cursor", None)
        if cursor is None or cursor.file is not self or cursor.process != os.getpid():
            cursor = _Cursor(self)
        with ffmpeg_faults():
            samples = np.concatenate(cursor.blocks(range(low - 1, high)), axis=1)
        if len(marks) > _SHORT_BLOCKS:
            _threads.cursor = cursor
        skip = first - marks[low - 1].frame
        return samples[:, skip : skip + count].T

    @property
    def recorded_rate(self) -> int:
        return self.survey.recorded_rate


def open_compressed(path: str, *, to_the_end: bool = False) -> CompressedFile:
    found = survey(path, to_the_end=to_the_end)
    return CompressedFile(path, found.rate, found.frames, found, to_the_end)


class _Cursor:
    """An open decoder that stands at the start of block `_next`."""

    def __init__(self, file: CompressedFile) -> None:
        self.file, self.process = file, os.getpid()
        self._kept: dict[int, np.ndarray] = {}
        self._rewind()

    def __del__(self) -> None:
        self._close()

    def blocks(self, numbers: range) -> list[np.ndarray]:
        """Each as (channels, frames)."""
        blocks = [self._kept[number] if number in self._kept else self._block(number) for number in numbers]
        self._kept = dict(zip(numbers[-_KEPT_BLOCKS:], blocks[-_KEPT_BLOCKS:], strict=True))
        return blocks

    def _close(self) -> None:
        if container := vars(self).pop("_container", None):
            container.close()

    def _rewind(self) -> None:
        self._close()
        self._container, self._stream = open_stream(self.file.path, to_the_end=self.file.to_the_end)
        self._packets: Iterator[av.Packet] = audio_packets(self._container, self._stream)
        self._next = 0

    def _block(self, number: int) -> np.ndarray:
        # Frames draw on the frames before them, so decoding starts a block early.
        if not 0 <= number - self._next <= 2 and not (number > 1 and self._seek(number - 1)) and number < self._next:
            self._rewind()
        while self._next < number:
            self._decode_next()
        return self._decode_next()

    def _seek(self, number: int) -> bool:
        """Go to a block, if the container can. A failed attempt rewinds."""
        marks = self.file.survey.marks
        mark, before = marks[number], marks[number - 1]
        if not self.file.survey.seekable or None in (mark.pts, before.pts):
            return False
        try:
            # Times are sure only from the second Ogg page after a seek.
            self._container.seek(before.pts or 0, stream=self._stream)
            packets = audio_packets(self._container, self._stream)
            packets = dropwhile(lambda packet: packet.pts is not None and packet.pts < (mark.pts or 0), packets)
            packet = next(packets, None)
        except av.FFmpegError:
            packet = None
        if packet is None or (packet.pts, packet.pos) != (mark.pts, mark.position):
            self._rewind()
            return False
        self._packets, self._next = chain([packet], packets), number
        return True

    def _decode_next(self) -> np.ndarray:
        found = self.file.survey
        mark, following = found.marks[self._next], found.marks[self._next + 1 : self._next + 2]
        length = (following[0].frame if following else found.frames) - mark.frame
        self._next += 1
        pieces: list[np.ndarray] = []
        frames: list[av.AudioFrame] = []
        lost = 0.0
        for packet in islice(self._packets, following[0].number - mark.number if following else None):
            if (decoded := decode(packet)) is None:
                seconds = float((packet.duration or 0) * packet.time_base)
                pieces += [*_as_arrays(frames, found), np.zeros((found.channels, round(seconds * found.rate)), "f4")]
                frames, lost = [], lost + seconds
            else:
                frames += decoded
        pieces += _as_arrays(frames, found)
        block = pieces[0] if len(pieces) == 1 else np.concatenate([np.zeros((found.channels, 0), "f4"), *pieces], 1)
        missing = length - block.shape[1]
        if lost + abs(missing) / found.rate > _LOSABLE_SECONDS + 4096 / found.rate:
            raise UnusableAudioError(f"is damaged: it cannot be decoded near {mark.frame / found.rate:.0f} s")
        if not np.isfinite(block).all():
            raise UnusableAudioError("holds samples that are NaN or infinite")
        return np.pad(block, ((0, 0), (0, missing))) if missing > 0 else block[:, :length]


def _as_arrays(frames: list[av.AudioFrame], found: PacketIndex) -> Iterator[np.ndarray]:
    """Runs of frames as (channels, frames), in the rate and channels with which the file starts."""
    for (rate, channels), run in groupby(frames, lambda frame: (frame.sample_rate, frame.layout.nb_channels)):
        queue = av.AudioFifo()  # one conversion for the run takes half the time of one for each frame
        for frame in run:
            frame.pts = None
            queue.write(frame)
        if (joined := queue.read()) is None:
            continue
        samples = as_floats(joined.to_ndarray())
        samples = samples if joined.format.is_planar else samples.reshape(-1, channels).T
        if channels != found.channels:
            samples = samples.mean(axis=0, keepdims=True).repeat(found.channels, axis=0)
        yield samples if rate == found.rate else soxr.resample(samples.T, rate, found.rate).T
