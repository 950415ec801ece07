"""Finding missing, empty, truncated and broken audio from each file's two ends, without decoding the rest."""

import os
import struct
from bisect import bisect
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

from lowasc.data.clips import Clip
from lowasc.errors import InputError, listed
from lowasc.io.tables import is_features_name
from lowasc.progress import note, progress_bar

ODD_LENGTH_RATIO = 1.5
_OFFSET_SLACK = 0.05  # seconds by which a rounded offset may pass the end of its recording
_UNCOMPRESSED_BITS = {1: (8, 16, 24, 32), 3: (32, 64), 0xFFFE: (8, 16, 24, 32, 64)}  # PCM, float, extensible
_UNKNOWN_LENGTH = 0x7FFF0000  # programs that write WAV to a pipe declare about 2 or 4 GiB
_LARGEST_OGG_PAGE = 65_307


def check_audio(clips: Sequence[Clip], *, note_lengths: bool = True, frame_seconds: float = 1.0) -> list[float]:
    """Each clip's duration in seconds. Raises InputError naming the unusable clips, and notes any of odd length.

    A file of features lasts `frame_seconds` for each of its frames.
    """
    results = measure_audio(clips, frame_seconds=frame_seconds)
    if faults := [
        f"{clip.path}: {result}" for clip, result in zip(clips, results, strict=True) if isinstance(result, str)
    ]:
        shown = "\n  ".join(faults[:10]) + (f"\n  and {len(faults) - 10:,} more" if len(faults) > 10 else "")
        raise InputError(
            shown if len(faults) == 1 else f"{len(faults):,} of {len(clips):,} clips cannot be used:\n  {shown}"
        )
    durations = [float(result) for result in results]
    if note_lengths and durations and (odd := odd_lengths(clips, durations)):
        note(
            f"note: most clips last {typical_seconds(durations):g} s, and {len(odd):,} far from that will be padded or "
            f"cut: {listed(odd)}"
        )
    return durations


def measure_audio(clips: Sequence[Clip], *, frame_seconds: float = 1.0) -> list[float | str]:
    """For each clip, its duration in seconds or the reason why it cannot be used."""
    paths = [str(clip.path) for clip in clips]
    lengths: dict[str, float | str] = {}
    compressed = []
    distinct = dict.fromkeys(paths)
    with progress_bar("Checking audio", len(distinct)) as advance:
        for path in distinct:
            if is_features_name(path):
                lengths[path] = _measure_features(path, frame_seconds)
                advance(1)
            elif (result := _measure_plain_file(path)) is None:
                compressed.append(path)
            else:
                lengths[path] = result
                advance(1)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for start in range(0, len(compressed), 1000):
                batch = compressed[start : start + 1000]
                lengths.update(zip(batch, pool.map(_measure_with_decoder, batch), strict=True))
                advance(len(batch))
    return [_segment_length(clip, lengths[path]) for clip, path in zip(clips, paths, strict=True)]


def typical_seconds(durations: Iterable[float]) -> float:
    """The clip length to train on: the duration that most clips share, or else their median to two digits."""
    ordered = sorted(durations)
    if not ordered:
        raise InputError("there are no clips to take a length from")
    median = ordered[len(ordered) // 2]
    rounded = float(f"{median:.2g}")
    shared = 2 * (bisect(ordered, median + 0.0005) - bisect(ordered, median - 0.0005)) > len(ordered)
    # Lossy codecs pad a clip by some milliseconds: ESC-10's Ogg files last 5.001 s.
    padded = rounded >= 1 and 0 <= median - rounded < rounded / 100
    return float(f"{median:.4g}") if shared and not padded else rounded


def odd_lengths(clips: Sequence[Clip], durations: Sequence[float]) -> list[str]:
    """The clips far from the typical length, each with its duration, the farthest first."""
    typical = typical_seconds(durations)
    shortest, longest = typical / ODD_LENGTH_RATIO, typical * ODD_LENGTH_RATIO
    odd = [
        (seconds, clip.name)
        for clip, seconds in zip(clips, durations, strict=True)
        if not shortest <= seconds <= longest
    ]
    odd.sort(key=lambda entry: -max(entry[0] / typical, typical / entry[0]))
    return [f"{name} ({seconds:.3g} s)" for seconds, name in odd]


def _segment_length(clip: Clip, length: float | str) -> float | str:
    if isinstance(length, str) or (clip.onset is None and clip.offset is None):
        return length
    onset, offset = clip.onset or 0.0, length if clip.offset is None else clip.offset
    if onset >= length or offset > length + _OFFSET_SLACK:
        return f"lasts {length:g} s, so it has no stretch from {onset:g} to {offset:g} s"
    return min(offset, length) - onset


def _measure_features(path: str, frame_seconds: float) -> float | str:
    from lowasc.io.arrays import open_features

    try:
        return open_features(path).shape[-1] * frame_seconds
    except InputError as error:
        return str(error).removeprefix(f"{path}: ")


def _measure_plain_file(path: str) -> float | str | None:
    """Judge a file by its container, or return None to leave it to the decoder.

    libsndfile takes several times as long, and reads a truncated WAV or Ogg file as a short one.
    """
    try:
        with open(path, "rb", buffering=512) as stream:  # noqa: PTH123 (a Path costs as much as the check)
            size = os.fstat(stream.fileno()).st_size
            start = stream.read(12)
            if start[:4] + start[8:] == b"RIFFWAVE":
                return _measure_wav(stream, size)
            if start.startswith(b"OggS"):
                stream.seek(max(size - _LARGEST_OGG_PAGE, 0))
                return None if _ends_with_whole_page(stream.read()) else "is truncated: its last Ogg page is cut short"
    except FileNotFoundError:
        return "is missing"
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    return None


def _measure_wav(stream: BinaryIO, size: int) -> float | str | None:
    bytes_per_second, position = 0, 12
    while len(chunk := stream.read(24)) >= 8:
        kind, length = struct.unpack_from("<4sI", chunk)
        position += 8
        if kind == b"fmt " and len(chunk) == 24:
            code, channels, rate, _, frame_bytes, bits = struct.unpack_from("<HHIIHH", chunk, 8)
            usual = bits in _UNCOMPRESSED_BITS.get(code, ()) and 8 * frame_bytes == channels * bits
            bytes_per_second = rate * frame_bytes if usual else 0
        elif kind == b"data" and position + length <= size:
            return length / bytes_per_second if length and bytes_per_second else None
        elif kind == b"data" and length < _UNKNOWN_LENGTH:
            return f"is truncated: it holds {size - position:,} of {length:,} bytes of audio"
        elif b"\0" in kind:
            break
        position = stream.seek(position + length + length % 2)
    return None


def _ends_with_whole_page(tail: bytes) -> bool:
    """An Ogg page has 27 bytes of header, the last of which counts the one-byte segment sizes that follow."""
    page = tail.rfind(b"OggS\0")
    if page < 0 or page + 27 > len(tail):
        return False
    body = page + 27 + tail[page + 26]
    return body + sum(tail[page + 27 : body]) <= len(tail)


def _measure_with_decoder(path: str) -> float | str:
    from lowasc.io.audio import audio_seconds, read_audio

    try:
        seconds = audio_seconds(path)
    except InputError as error:
        return str(error).removeprefix(f"{path}: ")
    if not seconds:
        return "holds no samples"
    if not path.lower().endswith((".ogg", ".oga", ".opus")):
        # An MP3 file without a length header has only an estimated length, so its very end is not asked for.
        onset = 0.98 * seconds if path.lower().endswith(".mp3") else max(seconds - 0.001, 0)
        try:
            read_audio(path, sample_rate=44_100, onset=onset, limit=1)
        except InputError:
            return "is truncated or damaged: its end cannot be decoded"
    return seconds
