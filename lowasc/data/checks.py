"""Finding missing, empty, truncated and broken clips before any long work, and measuring the others."""

import os
from bisect import bisect
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from lowasc.data.clips import Clip
from lowasc.errors import InputError, listed
from lowasc.io.decoding.wav_header import UnusableAudioError, is_wav, read_wav_layout
from lowasc.io.tables import is_features_name
from lowasc.progress import note, progress_bar

if TYPE_CHECKING:
    from lowasc.io.decoding.opening import Findings

ODD_LENGTH_RATIO = 1.5
_OFFSET_SLACK = 0.05  # seconds by which a rounded offset may pass the end of its recording
_TASK_FILES = 50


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
            f"note: most clips last {typical_seconds(durations):g} s, and {len(odd):,} are far from that: "
            f"{listed(odd, limit=3)}"
        )
    return durations


def measure_audio(clips: Sequence[Clip], *, frame_seconds: float = 1.0) -> list[float | str]:
    """For each clip, its duration in seconds or the reason why it cannot be used."""
    paths = [str(clip.path) for clip in clips]
    lengths: dict[str, float | str] = {}
    others = []
    distinct = dict.fromkeys(paths)
    with progress_bar("Checking audio", len(distinct)) as advance:
        for path in distinct:
            if (result := _measure_integer_wav(path)) is None:
                others.append(path)
            else:
                lengths[path] = result
                advance(1)
        if others:
            from lowasc.io.decoding.opening import remember
            from lowasc.io.workers import map_in_order, worker_count

            size = min(_TASK_FILES, -(-len(others) // worker_count()))
            tasks = [others[start : start + size] for start in range(0, len(others), size)]
            for results, found in map_in_order(partial(_measure_files, frame_seconds), tasks, workers=worker_count()):
                lengths.update(results)
                remember(found)  # so that the workers who decode these files need not inspect them again
                advance(len(results))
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


def _measure_integer_wav(path: str) -> float | str | None:
    """Judge the commonest kind of file by its header alone, or return None to leave it to the decoders."""
    try:
        with open(path, "rb", buffering=512) as stream:  # noqa: PTH123 (a Path costs as much as the check)
            size = os.fstat(stream.fileno()).st_size
            layout = read_wav_layout(stream, size) if size and is_wav(stream.read(12)) else None
    except UnusableAudioError as error:
        return str(error)
    except FileNotFoundError:
        return "is missing"
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    if layout is None or layout.sample_type is None or "f" in layout.sample_type:
        return None
    return layout.size_bytes // layout.frame_bytes / layout.rate or "holds no samples"


def _measure_files(frame_seconds: float, paths: Sequence[str]) -> tuple[dict[str, float | str], "Findings"]:
    from lowasc.io.arrays import open_features
    from lowasc.io.audio import audio_seconds
    from lowasc.io.decoding.opening import findings

    lengths: dict[str, float | str] = {}
    for path in paths:
        try:
            is_features = is_features_name(path)
            lengths[path] = open_features(path).shape[-1] * frame_seconds if is_features else audio_seconds(path)
        except InputError as error:
            lengths[path] = str(error).removeprefix(f"{path}: ")
    return lengths, findings(paths)
