"""Data sets with a list for each split or fold, and perhaps a meta.csv that describes all the clips."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lowasc.data.clips import Clip, Dataset, Part, dataset_of, is_tau_name
from lowasc.data.columns import Columns
from lowasc.data.files import folders_in, tables_in
from lowasc.data.joining import merged
from lowasc.data.labels import with_one_spelling
from lowasc.data.lists import read_list, read_pairs
from lowasc.data.parts import part_word, parts_named
from lowasc.errors import InputError, listed
from lowasc.matching import match_clips

META_NAMES = ("meta", "metadata")
SETUP = "evaluation_setup"

_FOLD_LIST = re.compile(r"fold_?(\d+)_(\w+)", re.IGNORECASE)
_SUBSET_LIST = re.compile(r"split_?(\d+)")


def subset_lists(folder: Path) -> dict[int, Path]:
    """The 2024 challenge's training subsets, such as split5.csv, in the folder or one below it, by percentage."""
    folders = [folder, *(inner for inner in folders_in(folder) if inner.name != "audio")]
    files = (file for inner in folders for file in tables_in(inner))
    return dict(sorted((int(match[1]), file) for file in files if (match := _SUBSET_LIST.fullmatch(file.stem))))


def read_split_lists(folder: Path, columns: Columns, *, locate: bool) -> Dataset | None:
    """None if the folder has no such lists."""
    files = [file for file in tables_in(folder / SETUP) if _word(file)] or list(filter(_word, tables_in(folder)))
    if not files:
        return None
    meta = next((file for file in tables_in(folder) if file.stem.lower() in META_NAMES), None)
    if len({_fold(file) for file in files} - {None}) > 1:
        return _read_folds(folder, meta, [file for file in files if _fold(file) is not None], columns)
    # In the challenge's sets, `test` and `evaluate` list the same clips, without and with labels.
    words = {file: "test" if file.parent.name == SETUP and _word(file) == "eval" else _word(file) for file in files}
    parts = parts_named(words.values())
    lists = [(parts[word], file) for file, word in words.items()]
    if not any(part == "train" for part, _ in lists):
        subsets = subset_lists(folder)
        lists += [("train", file) for share, file in reversed(subsets.items()) if not meta or share == 100]
    origins = {"split": f"the lists {listed([file.name for _, file in lists], limit=3)}"}
    if meta and (dataset := _assign_splits(meta, lists, columns, locate=locate)):
        return replace(dataset, source=folder, origins={**dataset.origins, **origins})
    clips: tuple[Clip, ...] = ()
    for part, file in [(None, meta)] * bool(meta) + [*lists]:
        assert file is not None
        more = read_list(file, columns, splits=part)
        clips, origins = merged(clips, more.clips, file), {**more.origins, **origins}
    if len(lists) == 1 and lists[0][0] != "train" and not meta and files[0].parent == folder and "label" in origins:
        return None  # the only table of labels, whatever its name
    return dataset_of(_labelled_by_name(with_one_spelling(clips, folder)), folder, origins)


def _word(file: Path) -> str:
    return part_word(match[2] if (match := _FOLD_LIST.fullmatch(file.stem)) else file.stem) or ""


def _fold(file: Path) -> int | None:
    return int(match[1]) if (match := _FOLD_LIST.fullmatch(file.stem)) else None


def _read_folds(folder: Path, meta: Path | None, files: Sequence[Path], columns: Columns) -> Dataset:
    """TUT's cross-validation: a clip's fold is the one that tests on it."""
    clips: tuple[Clip, ...] = ()
    origins: Mapping[str, str] = {"fold": f"the lists in {files[0].parent.name}/"}
    for file in [meta] if meta else files:
        more = read_list(file, columns)
        clips, origins = merged(clips, more.clips, file), {**more.origins, **origins}
    folds: dict[int, int | None] = {}
    for file in files:
        names = [name for name, _ in read_pairs(file)] if _word(file) in ("test", "eval") else []
        for name, place in zip(names, match_clips(names, [clip.name for clip in clips]), strict=True):
            if place is not None and folds.setdefault(place, _fold(file)) != _fold(file):
                raise InputError(f"{file}: tests on {name}, and so does fold {folds[place]}")
    return dataset_of([replace(clip, fold=folds.get(place)) for place, clip in enumerate(clips)], folder, origins)


def _assign_splits(meta: Path, lists: Sequence[tuple[Part, Path]], columns: Columns, *, locate: bool) -> Dataset | None:
    """The quick way for the official layout, where the split lists only repeat names and labels of meta.csv."""
    splits: dict[str, Part] = {}
    labels: list[tuple[str, str]] = []
    for part, file in lists:
        pairs = read_pairs(file)
        if any(splits.setdefault(name, part) != part for name, _ in pairs):
            return None
        labels += pairs
    if columns.split:
        return read_list(meta, columns, locate=locate)
    dataset = read_list(meta, columns, splits=splits, locate=locate)
    known = {clip.name: clip.label for clip in dataset.clips}
    agree = all((found := known.get(name)) and (columns.label or label in ("", found)) for name, label in labels)
    return dataset if agree else None


def _labelled_by_name(clips: tuple[Clip, ...]) -> tuple[Clip, ...]:
    """Label the clips of a bare TAU list by the scene in their names, if the labelled clips all follow that rule."""
    if all(clip.label for clip in clips) or not all(is_tau_name(clip.name) for clip in clips):
        return clips
    scenes = [clip.name.rpartition("/")[2].partition("-")[0] for clip in clips]
    pairs = {(scene, clip.label) for scene, clip in zip(scenes, clips, strict=True) if clip.label}
    if len(labels := dict(pairs)) < len(pairs):
        return clips
    return tuple(c if c.label else replace(c, label=labels.get(scene)) for scene, c in zip(scenes, clips, strict=True))
