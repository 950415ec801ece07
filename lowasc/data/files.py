"""Finding clips on disk: all those below a folder, and those that a list names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from lowasc.data.parts import part_word
from lowasc.errors import listed
from lowasc.io import tables
from lowasc.io.tables import is_audio_name, is_clip_name
from lowasc.progress import note

_UNREADABLE_SUFFIXES = (".raw", ".pcm", ".gsm", ".vox", ".dss", ".ds2", ".m4p", ".ra", ".spx", ".wac", ".w4v", ".shn")
_LIST_FOLDER = re.compile(r"(?i)(meta(data)?|label|annotation|truth|list|csv|setup|table|selection|split)s?$")
_SEARCHED_FILES = 20_000  # beyond some for each clip: a list may lie in a home folder


def walk(folder: Path) -> Iterator[str]:
    """The names of the visible files at any depth, with their folders."""
    return _walk(str(folder), "", frozenset())


def clip_names(folder: Path, files: Iterable[str] | None = None) -> list[str]:
    """The clips among the folder's files, in natural order, so that 2.wav comes before 10.wav."""
    files = list(walk(folder) if files is None else files)
    if unreadable := [name for name in files if name.lower().endswith(_UNREADABLE_SUFFIXES)]:
        note(f"note: {folder}: left out audio that must first be converted, for instance to WAV: {listed(unreadable)}")
    names = list(filter(is_clip_name, files))
    names = list(filter(is_audio_name, names)) or names  # arrays beside audio are somebody's cache
    if videos := {name for name in names if name.lower().endswith(tables.VIDEO_SUFFIXES)}:
        extracted = {stem(name) for name in names if name not in videos}
        names = [name for name in names if name not in videos or stem(name) not in extracted]
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))


def stem(name: str) -> str:
    """A clip's name without its folders, suffix and letter case."""
    base = name.rpartition("/")[2].lower()
    return base.rpartition(".")[0] if is_clip_name(base) else base


def folders_in(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(Path(entry) for entry in entries if entry.is_dir() and _is_visible(entry.name))


def tables_in(folder: Path) -> list[Path]:
    names = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208 (no Path for each of 230,000 clips)
    return sorted(folder / name for name in names if name.lower().endswith(tables.TABLE_SUFFIXES) and _is_visible(name))


def is_list_folder(folder: Path) -> bool:
    """Whether the folder's name says that it holds lists, whose audio then lies beside it."""
    return bool(_LIST_FOLDER.search(folder.name))


def locate_clips(
    path: Path, names: list[str], labels: Sequence[str | None], folds: Sequence[int | None], splits: Sequence[str]
) -> tuple[list[str], list[Path]]:
    """The names and paths of the files that the list at `path` names. A sample tries the usual places first.

    A name gains its suffix, which tables of predictions will have, and any folders that tell its split.
    """
    folder = path.absolute().parent
    above = folder.resolve().parent
    roots = [above, folder] if folder.name == "evaluation_setup" else [folder, above]
    places = [
        (root / inner, pattern)
        for root in (*roots, above.parent, Path.cwd())
        for inner in ("", "audio")
        for pattern in ("{0}", "{1}/{0}", "fold{2}/{0}")
    ]
    sample = range(0, len(names), max(len(names) // 8, 1))
    for root, pattern in places:
        if any(_is_file(root / pattern.format(names[row], labels[row], folds[row])) for row in sample):
            files = names if pattern == "{0}" else map(pattern.format, names, labels, folds)
            return names, list(map(root.joinpath, files))
    for root in (folder, above) if is_list_folder(folder) else (folder,):
        found = _search(root, names, labels, splits)
        if 2 * found.count(None) <= len(found):
            return list(map(_completed, names, found)), [root / (f or n) for f, n in zip(found, names, strict=True)]
    return names, list(map(roots[0].joinpath, names))


def _completed(name: str, file: str | None) -> str:
    if file is None:
        return name
    if any(map(part_word, file.split("/")[:-1])):
        return file
    return name if is_clip_name(name) else name + file[file.rindex(".") :]


def _search(root: Path, names: Sequence[str], labels: Sequence[str | None], splits: Sequence[str]) -> list[str | None]:
    """Find files that were moved, or are listed without folders or suffix. Folders tell namesakes apart."""
    by_stem = defaultdict(list)
    for file in filter(is_clip_name, islice(walk(root), _SEARCHED_FILES + 20 * len(names))):
        by_stem[stem(file)].append(file)

    def find(name: str, label: str | None, split: str) -> str | None:
        *folders, base = name.lower().split("/")
        files = by_stem.get(stem(name), [])
        files = [file for file in files if file.lower().endswith(base)] if is_clip_name(base) else files
        hints = {*folders, (label or "").lower(), part_word(split)} - {None}
        scores = [sum(not hints.isdisjoint((f, part_word(f))) for f in file.lower().split("/")[:-1]) for file in files]
        return files[scores.index(max(scores))] if scores and scores.count(max(scores)) == 1 else None

    return list(map(find, names, labels, splits)) if by_stem else [None] * len(names)


def _walk(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link back to a folder above
        return
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if _is_visible(entry.name)]
    for entry in visible:
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
        else:
            yield prefix + entry.name


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir", "lost+found", "System Volume Information")


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a name too long for the file system, or a folder that may not be read
        return False
