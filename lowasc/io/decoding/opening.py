"""Opening an audio file with the decoder that its content calls for, whatever its name says."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from lowasc.io.decoding.audio_file import AudioFile
from lowasc.io.decoding.lossless import open_plain_wav, open_with_libsndfile
from lowasc.io.decoding.wav_header import UnusableAudioError, is_wav, read_wav_layout

Findings = dict[str, tuple[object, AudioFile]]

_MOST_KNOWN = 30_000  # files, at about a kilobyte each
_known: Findings = {}
_LOSSLESS_STARTS = (b"fLaC", b"FORM", b".snd", b"dns.", b"caff", b"riff", b"RIFX", b"RIFF", b"NIST", b"Creative")


def open_audio(path: str | Path) -> AudioFile:
    """Raises UnusableAudioError or OSError. A file is inspected only once for as long as it stays the same."""
    status = os.stat(path)  # noqa: PTH116 (a Path costs as much as the rest)
    if stat.S_ISFIFO(status.st_mode) or stat.S_ISCHR(status.st_mode):
        raise UnusableAudioError("is a pipe or a device; save the audio as a file")
    version = (os.fspath(path), status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
    found = _known.get(version[0])
    if found is None or found[0] != version:
        found = version, _inspect(version[0], status.st_size)
        remember({version[0]: found})
    return found[1]


def findings(paths: Iterable[str]) -> Findings:
    """What this process knows of these files, for another process to `remember`."""
    return {path: found for path in paths if (found := _known.get(path))}


def remember(found: Findings) -> None:
    if len(_known) > _MOST_KNOWN:
        _known.clear()
    _known.update(found)


def _inspect(path: str, size_bytes: int) -> AudioFile:
    with Path(path).open("rb") as stream:
        start = stream.read(12)
        layout = read_wav_layout(stream, size_bytes) if is_wav(start) else None
    if not start:
        raise UnusableAudioError("is empty")
    if layout and not layout.size_bytes:
        raise UnusableAudioError("holds no samples")
    file: AudioFile | None = None
    if layout and layout.sample_type:
        file = open_plain_wav(path, layout)
    elif start.startswith(_LOSSLESS_STARTS) and not (layout and layout.stale):
        file = open_with_libsndfile(path)
    if file is None:
        from lowasc.io.decoding.compressed import open_compressed

        file = open_compressed(path, to_the_end=bool(layout and layout.stale))
    if file.frames <= 0:
        raise UnusableAudioError("holds no samples")
    return file
