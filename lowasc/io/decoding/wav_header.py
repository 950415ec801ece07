"""Where a WAV file's audio really lies. Recorders that lose power, and programs that write to pipes, leave wrong sizes.

libsndfile believes a size that is too small, and takes a truncated file for a short one. This needs no NumPy, and
takes a quarter of libsndfile's time, which counts when 230,000 clips are checked.
"""

import struct
from typing import BinaryIO, NamedTuple

_TYPES = {(1, 8): "u1", (1, 16): "<i2", (1, 24): "<i3", (1, 32): "<i4", (3, 32): "<f4", (3, 64): "<f8"}
_EXTENSIBLE = 0xFFFE
_SLACK_BYTES = 64  # by which writers miscount
_PADDING_BYTES = 4096  # zeros that fill a disk's last sector


class UnusableAudioError(Exception):
    """The cause, worded to follow the file's name."""


class WavLayout(NamedTuple):
    """`sample_type` is a NumPy type, "<i3" for 24 bits, or None for a codec. `stale` means that the size was wrong."""

    start: int
    size_bytes: int
    rate: int
    channels: int
    frame_bytes: int
    sample_type: str | None
    stale: bool


def is_wav(start: bytes) -> bool:
    return start[8:12] == b"WAVE" and start[:4] in (b"RIFF", b"RF64", b"BW64")


def read_wav_layout(stream: BinaryIO, file_bytes: int) -> WavLayout | None:
    """The layout of a stream that stands after its first 12 bytes, or None if its chunks make no sense."""
    form, long_length, position = None, None, 12
    while len(chunk := stream.read(34)) >= 8:
        kind, length = struct.unpack_from("<4sI", chunk)
        position += 8
        if kind == b"fmt " and len(chunk) >= 24:
            code, channels, rate, _, frame_bytes, bits = struct.unpack_from("<HHIIHH", chunk, 8)
            code = int.from_bytes(chunk[32:], "little") if code == _EXTENSIBLE else code
            sample_type = _TYPES.get((code, bits)) if 8 * frame_bytes == channels * bits else None
            form = (rate, channels, frame_bytes, sample_type) if rate and channels else None
        elif kind == b"ds64" and len(chunk) >= 24:
            long_length = int.from_bytes(chunk[16:24], "little")
        elif kind == b"data" and form:
            length = long_length if length == 0xFFFFFFFF and long_length is not None else length
            held = length if position + length == file_bytes else _audio_bytes(stream, position, length, file_bytes)
            return WavLayout(position, held, *form, held != length)
        elif b"\0" in kind:
            return None
        position = stream.seek(position + length + length % 2)
    if position + len(chunk) > file_bytes or len(chunk):
        raise UnusableAudioError("is truncated: it ends within its header")
    return None


def is_placeholder(length: int) -> bool:
    """Programs that write to a pipe declare about 2 or 4 GiB, or the most that 64 bits hold."""
    return abs(length - 2**31) <= 2**24 + 2**16 or 0 < 2**32 - length <= 2**16 or length >= 2**62


def _audio_bytes(stream: BinaryIO, start: int, declared: int, file_bytes: int) -> int:
    held = file_bytes - start
    if declared > held:
        counts_header = declared in (file_bytes, file_bytes - 8)
        if counts_header or declared - held <= _SLACK_BYTES or is_placeholder(declared):
            return held
        raise UnusableAudioError(f"is truncated: it holds {held:,} of {declared:,} bytes of audio")
    stream.seek(start + declared)
    after, rest = stream.read(_PADDING_BYTES), held - declared
    if is_wav(after) or is_wav(after[1:]):
        raise UnusableAudioError("holds several WAV files joined byte for byte; split them, or join them as audio")
    is_padding = declared and (rest <= _SLACK_BYTES or (rest <= _PADDING_BYTES and not any(after)))
    # Some writers leave out the byte that pads a chunk of odd length.
    return declared if is_padding or any(_is_metadata(after[skip:], rest) for skip in {0, declared % 2}) else held


def _is_metadata(start: bytes, room: int) -> bool:
    if start.startswith((b"LIST", b"ID3", b"id3 ", b"APETAGEX")) or (start.startswith(b"TAG") and room <= 129):
        return True
    named = len(start) >= 8 and all(32 <= letter < 127 for letter in start[:4])
    return named and int.from_bytes(start[4:8], "little") + 8 <= room
