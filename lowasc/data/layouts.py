"""The ways in which data sets lie on disk: the TAU layout, split lists, one table, and class folders."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from lowasc.data.clips import Clip, Dataset, Part, classes_of, facts_in_name, is_tau_name, with_one_spelling
from lowasc.data.lists import PARTS, Columns, read_list, read_pairs
from lowasc.errors import InputError, listed
from lowasc.io import tables
from lowasc.io.tables import is_audio_name, is_clip_name
from lowasc.matching import class_key, match_clips, repeated
from lowasc.progress import note

_SPLIT_LIST = re.compile(rf"(?:fold1_)?({'|'.join(PARTS)})")
_SUBSET_LIST = re.compile(r"split_?(\d+)")
_META_NAMES = ("meta", "metadata")


def load_dataset(
    path: str | Path,
    *,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    locate: bool = True,
) -> Dataset:
    """Read a TAU folder, a table of file names and labels (or its folder), or class folders. No audio is opened.

    `locate=False` is quicker for a caller that does not use the clips' paths.
    """
    source, clips = _read_source(Path(path), Columns(label_column, group_column, split_column), locate=locate)
    _require_labels(source, clips)
    return Dataset(clips, classes_of(clips), source)


def read_labels(
    path: str | Path,
    *,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    locate: bool = True,
) -> tuple[Clip, ...]:
    """The clips of a list or a folder, in order, as `load_dataset` reads them. Labels may be None."""
    return _read_source(Path(path), Columns(label_column, group_column, split_column), locate=locate)[1]


def find_clips(sources: str | Path | Iterable[str | Path]) -> tuple[Clip, ...]:
    """The clips in audio files, lists and folders (searched in depth), each once and under a name of its own."""
    clips: list[Clip] = []
    for source in map(Path, [sources] if isinstance(sources, str | Path) else sources):
        if source.is_dir():
            if not (names := _audio_names(source)):
                raise InputError(f"{source}: holds no audio files ({', '.join(tables.AUDIO_SUFFIXES)})")
            clips.extend(_clip_in(source, name) for name in names)
        elif not source.exists():
            raise InputError(f"{source}: no such file or folder")
        elif source.suffix.lower() in (*tables.TABLE_SUFFIXES, ".lst", ".list"):
            clips.extend(read_list(source))
        else:
            clips.append(_clip_in(source.parent, source.name))
    if clashes := set(repeated([clip.name for clip in clips])):
        distinct: dict[object, Clip] = {}
        for clip in clips:
            distinct.setdefault((clip.path.resolve(), clip.name) if clip.name in clashes else clip.name, clip)
        clashes = set(repeated([clip.name for clip in distinct.values()]))
        clips = [_named_by_path(clip) if clip.name in clashes else clip for clip in distinct.values()]
    return tuple(clips)


def subset_lists(folder: Path) -> dict[int, Path]:
    """The 2024 challenge's training subsets, such as split5.csv, in the folder or one below it, by percentage."""
    folders = [folder, *(inner for inner in _folders_in(folder) if inner.name != "audio")]
    files = (file for inner in folders for file in _tables_in(inner))
    return dict(sorted((int(match[1]), file) for file in files if (match := _SUBSET_LIST.fullmatch(file.stem))))


def _read_source(path: Path, columns: Columns, *, locate: bool = True) -> tuple[Path, tuple[Clip, ...]]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        if is_clip_name(path.name):
            raise InputError(f"{path}: is one audio file; give a data set's folder, or its table of labels")
        if path.name == "meta.csv" and (path.parent / "evaluation_setup").is_dir():
            return _read_source(path.parent, columns)
        return path, read_list(path, columns, locate=locate)
    if path.name in ("audio", "evaluation_setup") and (path.parent / "evaluation_setup").is_dir():
        path = path.parent
    if clips := _read_split_lists(path) or _read_only_table(path, columns):
        return path, clips
    folders = _folders_in(path)
    inside = [folder for folder in folders if _holds_lists(folder)]
    if len(inside) > 1:
        inside = [folder for folder in inside if not folder.name.endswith("-evaluation")] or inside
    if len(inside) > 1:
        raise InputError(f"{path}: holds several data sets; give one of {listed([folder.name for folder in inside])}")
    if inside or len(folders) == 1:
        return _read_source((inside or folders)[0], columns)
    return path, _read_class_folders(path)


def _holds_lists(folder: Path) -> bool:
    has_folder = any((folder / name).is_dir() for name in ("evaluation_setup", *_META_NAMES))
    return has_folder or any(file.stem.lower() in _META_NAMES for file in _tables_in(folder))


def _read_split_lists(folder: Path) -> tuple[Clip, ...]:
    """The clips of a folder with a list for each split, and perhaps a meta.csv that describes them all."""
    setup = folder / "evaluation_setup"
    lists = [
        (PARTS[match[1]], file)
        for file in _tables_in(setup) + _tables_in(folder)
        if (match := _SPLIT_LIST.fullmatch(file.stem.lower()))
    ]
    if any(file.parent == setup for _, file in lists):
        lists = [(part, file) for part, file in lists if file.parent == setup]
    if not lists:
        return ()
    meta = next((file for file in _tables_in(folder) if file.stem.lower() in _META_NAMES), None)
    if not any(part == "train" for part, _ in lists):
        subsets = subset_lists(folder)
        lists += [("train", file) for share, file in reversed(subsets.items()) if not meta or share == 100]
        if not meta and not setup.is_dir() and len(lists) == 1:
            return ()
    if meta and (clips := _assign_splits(meta, lists)):
        return clips
    clips = read_list(meta) if meta else ()
    for part, file in lists:
        clips = _merge(clips, read_list(file, splits=part), file)
    return _labelled_by_name(with_one_spelling(clips, folder))


def _assign_splits(meta: Path, lists: Sequence[tuple[Part, Path]]) -> tuple[Clip, ...]:
    """The quick way for the official layout, where the split lists only repeat names and labels of meta.csv."""
    splits: dict[str, Part] = {}
    labels: list[tuple[str, str]] = []
    for part, file in lists:
        pairs = read_pairs(file)
        if any(splits.setdefault(name, part) != part for name, _ in pairs):
            return ()
        labels += pairs
    clips = read_list(meta, splits=splits)
    known = {clip.name: clip.label for clip in clips}
    return clips if all((found := known.get(name)) and label in ("", found) for name, label in labels) else ()


def _labelled_by_name(clips: tuple[Clip, ...]) -> tuple[Clip, ...]:
    """Label the clips of a bare TAU list by the scene in their names, if the labelled clips all follow that rule."""
    if all(clip.label for clip in clips) or not all(is_tau_name(clip.name) for clip in clips):
        return clips
    scenes = [clip.name.rpartition("/")[2].partition("-")[0] for clip in clips]
    pairs = {(scene, clip.label) for scene, clip in zip(scenes, clips, strict=True) if clip.label}
    if len(labels := dict(pairs)) < len(pairs):
        return clips
    return tuple(c if c.label else replace(c, label=labels.get(scene)) for scene, c in zip(scenes, clips, strict=True))


def _merge(known: tuple[Clip, ...], more: tuple[Clip, ...], source: Path) -> tuple[Clip, ...]:
    merged = list(known)
    for clip, place in zip(more, match_clips([c.name for c in more], [c.name for c in known]), strict=True):
        if place is None or (known[place].path != clip.path and known[place].path.is_file() and clip.path.is_file()):
            merged.append(clip)
            continue
        earlier = known[place]
        if earlier.split not in (None, clip.split):
            raise InputError(
                f"{source}: lists {clip.name} for {clip.split}, and another list has it for {earlier.split}"
            )
        if earlier.label and clip.label and class_key(earlier.label) != class_key(clip.label):
            raise InputError(f"{source}: labels {clip.name} {clip.label!r}, and another list says {earlier.label!r}")
        if not (earlier.split and earlier.label):
            merged[place] = replace(earlier, split=clip.split, label=earlier.label or clip.label)
    return tuple(merged)


def _read_only_table(folder: Path, columns: Columns) -> tuple[Clip, ...]:
    """The clips of the folder's one table of file names and labels. Other tables, such as credits, are passed over."""
    files = [file for inner in ("", *_META_NAMES) for file in _tables_in(folder / inner)]
    files = [file for file in files if file.stem.lower() in _META_NAMES] or [f for f in files if _may_hold_labels(f)]
    if len(files) > 1:
        raise InputError(f"{folder}: holds several tables of labels; give one of {listed(files)}")
    return read_list(files[0], columns) if files else ()


def _may_hold_labels(file: Path) -> bool:
    try:
        table = tables.read_table(file)
    except InputError:
        with file.open("rb") as stream:  # a faulty table that names audio is chosen, so that its fault gets named
            start = stream.read(4096).replace(b"\0", b"").lower()
        return file.suffix.lower() != ".txt" and any(suffix.encode() in start for suffix in tables.CLIP_SUFFIXES)
    if not table.header:
        return table.width == 2 and table.first_line == 1
    # An output table has labels too, and a number for each of them.
    label = table.find(tables.LABEL_COLUMNS)
    return label is not None and next(table.blocks(), [[""]] * table.width)[label][0] not in table.header


def _read_class_folders(folder: Path) -> tuple[Clip, ...]:
    names = _audio_names(folder)
    nested = [name for name in names if "/" in name]
    if names and len({name.partition("/")[0] for name in nested}) < 2 and all(map(is_tau_name, names)):
        raise InputError(
            f"{folder}: holds TAU audio but not meta.csv and evaluation_setup/, which give the labels and the official "
            "split; unpack the set's .meta.zip archive beside audio/"
        )
    if not nested:
        found = "audio files but no labels" if names else "no audio and no list of clips"
        raise InputError(
            f"{folder}: holds {found}; a data set is a TAU folder, a table with the columns `filename` and `label`, "
            "or a folder for each class"
        )
    if len(nested) < len(names):
        note(f"note: {folder}: audio in no class folder is left out: {listed([n for n in names if '/' not in n])}")
    by_split = all(name.count("/") > 1 and name.partition("/")[0].lower() in PARTS for name in nested)
    clips = []
    for name in nested:
        first, second, *_ = name.split("/", 2)
        label, part = (second, PARTS[first.lower()]) if by_split else (first, None)
        clips.append(_clip_in(folder, name, label=label, split=part))
    return with_one_spelling(tuple(clips), folder)


def _clip_in(folder: Path, name: str, *, label: str | None = None, split: Part | None = None) -> Clip:
    group, device, fold = facts_in_name(name)
    return Clip(name, folder / name, label, group or name, device, fold, split)


def _named_by_path(clip: Clip) -> Clip:
    fragment = clip.name[clip.name.rindex("#t=") :] if clip.offset else ""
    return replace(clip, name=clip.path.as_posix() + fragment)


def _require_labels(source: Path, clips: Sequence[Clip]) -> None:
    if not any(clip.label for clip in clips):
        raise InputError(
            f"{source}: has no labels: no column is named `label` or `scene_label`, or it is empty. The labels of "
            "the challenge's evaluation sets are private; `lowasc predict` takes such a list"
        )


def _audio_names(folder: Path) -> list[str]:
    """The audio files at any depth, in natural order, so that 2.wav comes before 10.wav."""
    names = list(_walk(str(folder), "", frozenset()))
    names = list(filter(is_audio_name, names)) or names  # arrays beside audio are somebody's cache
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))


def _walk(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link back to a folder above
        return
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if _is_visible(entry.name)]
    for entry in visible:
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
        elif is_clip_name(entry.name):
            yield prefix + entry.name


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _folders_in(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(Path(entry) for entry in entries if entry.is_dir() and _is_visible(entry.name))


def _tables_in(folder: Path) -> list[Path]:
    names = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208 (no Path for each of 230,000 clips)
    return sorted(folder / name for name in names if name.lower().endswith(tables.TABLE_SUFFIXES) and _is_visible(name))
