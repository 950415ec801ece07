"""Files with the same bytes, which must not lie on both sides of a split."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from lowasc.data.clips import Clip
from lowasc.errors import listed
from lowasc.progress import note

_GLIMPSE_BYTES = 64
_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def identical_files(paths: Iterable[str]) -> list[list[str]]:
    """The sets of files with the same bytes. Only files that agree in size and in their middle are read whole."""
    first: dict[object, str] = {}
    alike: dict[str, None] = {}
    for path in dict.fromkeys(paths):
        if (glimpse := _glimpse(path)) and (other := first.setdefault(glimpse, path)) != path:
            alike[other] = alike[path] = None
    same = defaultdict(list)
    digests: dict[object, bytes] = {}
    for path in alike:
        with Path(path).open("rb") as stream:
            status = os.fstat(stream.fileno())
            if (inode := (status.st_dev, status.st_ino or path)) not in digests:  # links are read once
                digests[inode] = hashlib.file_digest(stream, "sha256").digest()
        same[digests[inode]].append(path)
    return [files for files in same.values() if len(files) > 1]


def with_copies_together(clips: Sequence[Clip], source: Path, known: Sequence[Sequence[str]] | None) -> list[Clip]:
    """The clips, with the groups that share a file's bytes made one."""
    paths = [str(clip.path) for clip in clips]
    present = set(paths)
    found = (
        identical_files(paths) if known is None else [[file for file in files if file in present] for files in known]
    )
    if not (copies := [files for files in found if len(files) > 1]):
        return list(clips)
    by_path = defaultdict(list)
    for path, clip in zip(paths, clips, strict=True):
        by_path[path].append(clip)
    files_in = Counter(group for group, _ in set(zip((clip.group for clip in clips), paths, strict=True)))
    joined: dict[str, str] = {}
    dropped: set[str] = set()

    def root(group: str) -> str:
        while (above := joined.get(group, group)) != group:
            joined[group] = joined.get(above, above)
            group = above
        return group

    for files in copies:
        groups = {clip.group for file in files for clip in by_path[file]}
        if sum(files_in[group] > 1 for group in groups) > 2:  # a silent file in every session would join them all
            dropped.update(sorted(files)[1:])
        else:
            roots = set(map(root, groups))
            joined |= dict.fromkeys(roots, min(roots))
    _note(source, [[clip for file in files for clip in by_path[file][:1]] for files in copies], len(dropped))
    kept = (clip for clip, path in zip(clips, paths, strict=True) if path not in dropped)
    return [replace(clip, group=root(clip.group)) if clip.group in joined else clip for clip in kept]


def _glimpse(path: str) -> tuple[int, bytes] | None:
    """None for a file that is empty or cannot be read, which the check of the audio names."""
    try:
        descriptor = os.open(path, _READ_ONLY)
        try:
            size = os.lseek(descriptor, 0, os.SEEK_END)
            os.lseek(descriptor, size // 2, os.SEEK_SET)
            return (size, os.read(descriptor, _GLIMPSE_BYTES)) if size else None
        finally:
            os.close(descriptor)
    except (OSError, ValueError):
        return None


def _note(source: Path, copies: Sequence[Sequence[Clip]], dropped: int) -> None:
    def shown(sets: Sequence[Sequence[Clip]]) -> str:
        return listed([f"{clips[0].name} = {clips[1].name}" for clips in sets], limit=2)

    count = sum(len(clips) - 1 for clips in copies)
    fate = f"{dropped:,} are left out, and any others stay" if dropped else "they stay"
    note(f"note: {source}: {count:,} files are copies of others; {fate} on one side of the split: {shown(copies)}")
    if torn := [clips for clips in copies if clips[0].onset is None and len({clip.label for clip in clips}) > 1]:
        note(f"warning: {source}: the same audio has different labels: {shown(torn)}")
