"""Telling which way a data set lies on disk, and reading it."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from lowasc.data import edge_impulse
from lowasc.data.annotations import annotation_kind, by_stem, read_annotations
from lowasc.data.candidates import holds_lists, refuse_rival_labels, table_of, tables_of_labels
from lowasc.data.clips import Clip, Dataset, clip_in
from lowasc.data.columns import PATH_COLUMN, ROLES, Columns
from lowasc.data.files import clip_names, folders_in, tables_in, walk
from lowasc.data.folders import read_folders, with_path_columns, with_split_folders
from lowasc.data.joining import joined, named_apart, overlaid
from lowasc.data.lists import is_written_list, read_list
from lowasc.data.parts import part_word
from lowasc.data.rows import clips_in
from lowasc.data.split_lists import SETUP, read_split_lists
from lowasc.errors import InputError, listed
from lowasc.io import tables
from lowasc.io.tables import is_clip_name, is_features_name
from lowasc.progress import note


def load_dataset(
    path: str | Path,
    *,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    locate: bool = True,
) -> Dataset:
    """Read a data set's folder or its table of labels, in any layout of docs/data.md. No audio is opened.

    Where the labels, groups or split are in doubt, the error names the option that settles it. Each is a column's
    name, a level of folders ("folder2"), a piece of the file's name ("name1"), or "none".
    `locate=False` is quicker for a caller that does not use the clips' paths.
    """
    dataset = read_source(Path(path), Columns(label_column, group_column, split_column, ROLES), locate=locate)
    if not dataset.classes:
        raise InputError(
            f"{dataset.source}: has no labels: no column is named `label` or `scene_label`, or it is empty. "
            "--label-column names another column, a level of folders (folder1...) or a piece of the files' names "
            "(name1...). The labels of the challenge's evaluation sets are private; `lowasc predict` takes such a list"
        )
    arrays = [clip.name for clip in dataset.clips if is_features_name(clip.name.partition("#t=")[0])]
    if 0 < len(arrays) < len(dataset.clips):
        raise InputError(f"{dataset.source}: lists both audio and features, such as {arrays[0]}; keep one kind")
    return dataset


def read_labels(
    path: str | Path,
    *,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    locate: bool = True,
) -> tuple[Clip, ...]:
    """The clips of a list or a folder, in order, as `load_dataset` reads them, for a job that does not split them.

    Labels may be None.
    """
    return read_source(Path(path), Columns(label_column, group_column, split_column, ("label",)), locate=locate).clips


def find_clips(sources: str | Path | Iterable[str | Path]) -> tuple[Clip, ...]:
    """The clips in audio files, lists and folders (searched in depth), each once and under a name of its own."""
    clips: list[Clip] = []
    for source in map(Path, [sources] if isinstance(sources, str | Path) else sources):
        if source.is_dir():
            if not (names := clip_names(source)):
                raise InputError(f"{source}: holds no audio files ({listed(tables.AUDIO_SUFFIXES, limit=9)})")
            clips.extend(clip_in(source, name) for name in names)
        elif not source.exists():
            raise InputError(f"{source}: no such file or folder")
        elif source.suffix.lower() in (*tables.TABLE_SUFFIXES, ".lst", ".list", ".labels"):
            clips.extend(read_list(source).clips)
        else:
            clips.append(clip_in(source.parent, source.name))
    return named_apart(clips)


def read_source(path: Path, columns: Columns, *, locate: bool = True) -> Dataset:
    """The data set, which may have no labels."""
    dataset = _read(path, columns, locate=locate)
    if not (path.is_file() and is_written_list(path)):
        dataset = with_split_folders(replace(dataset, clips=named_apart(dataset.clips, dataset.source)), columns)
    return with_path_columns(dataset, columns)


def _read(path: Path, columns: Columns, *, locate: bool) -> Dataset:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        if is_clip_name(path.name):
            raise InputError(f"{path}: is one clip; give a data set's folder, or its table of labels")
        if path.stem != "meta" or not (path.parent / SETUP).is_dir():
            return read_list(path, columns, locate=locate)
        path = path.parent
    if path.name in ("audio", SETUP) and (path.parent / SETUP).is_dir():
        path = path.parent
    listed_clips = _read_lists(path, columns, locate=locate)
    if listed_clips and (listed_clips.classes or (path / SETUP).is_dir() or _is_path_column(columns.label)):
        return listed_clips
    folders = folders_in(path)
    inside = [folder for folder in folders if holds_lists(folder, columns)]
    if len(inside) > 1 and all(part_word(folder.name) for folder in inside):
        return joined(path, [_read(folder, columns, locate=True) for folder in inside])
    if len(inside) > 1:
        inside = [folder for folder in inside if not folder.name.endswith("-evaluation")] or inside
    if len(inside) > 1:
        raise InputError(f"{path}: holds several data sets; give one of {listed([folder.name for folder in inside])}")
    if inside:
        return _read(inside[0], columns, locate=locate)
    if len(folders) == 1 and not listed_clips and not any(map(_is_part_of_a_set, os.listdir(path))):  # noqa: PTH208
        return _read(folders[0], columns, locate=locate)
    return _read_files(path, columns, listed_clips)


def _is_part_of_a_set(name: str) -> bool:
    return is_clip_name(name) or name.lower().endswith((".csv", ".tsv")) or "selections" in name.lower()


def _is_path_column(name: str | None) -> bool:
    return bool(name and PATH_COLUMN.fullmatch(name.lower()))


def _read_lists(folder: Path, columns: Columns, *, locate: bool) -> Dataset | None:
    """The clips of the folder's split lists, or of its one table of labels. Tables such as credits are passed over."""
    if (folder / edge_impulse.LIST_NAME).is_file():
        return replace(read_list(folder / edge_impulse.LIST_NAME, columns, locate=locate), source=folder)
    split = read_split_lists(folder, columns, locate=locate)
    if split and (split.classes or (folder / SETUP).is_dir()):
        return split
    files = tables_of_labels(folder, columns)
    if len(files) > 1:
        raise InputError(f"{folder}: holds several tables of labels; give one of {listed(files)}")
    if not files:
        return split
    table = replace(read_list(files[0], columns, locate=locate or bool(split)), source=folder)
    return overlaid(table, split) if split else table


def _read_files(folder: Path, columns: Columns, unlabelled: Dataset | None) -> Dataset:
    """A folder whose labels stand in annotation files, or else in its own paths. `unlabelled` lists add to those."""
    files = list(walk(folder))
    names = clip_names(folder, files)
    if not names:
        if unlabelled:
            return unlabelled
        raise InputError(
            f"{folder}: holds no audio and no list of clips; a data set is a TAU folder, a table with the columns "
            "`filename` and `label`, or a folder for each class"
        )
    texts = [folder / name for name in sorted(files) if name.lower().endswith(tables.TABLE_SUFFIXES)]
    if annotations := list(filter(annotation_kind, texts)):
        return _read_annotated(folder, names, annotations, columns)
    dataset = read_folders(folder, names, columns)
    found = [table for file in tables_in(folder) if (table := table_of(names, file))]
    for table in found if columns.must_settle("label") else ():
        refuse_rival_labels(table, dataset, columns)
    others = [read_list(table.path, columns) for table in found if not unlabelled]
    others = [other for other in others if other.origins.keys() & {"group", "split", "fold"}]
    lists = unlabelled or (others[0] if len(others) == 1 else None)
    if not dataset.classes and not columns.label:
        raise InputError(
            f"{folder}: holds audio files but no labels. Put them in a folder for each class, or list them in a table "
            "with the columns `filename` and `label`; or give --label-column with another column of a table, or with "
            "name1, name2... for a piece of the files' names"
        )
    return overlaid(dataset, lists) if lists else dataset


def _read_annotated(folder: Path, names: Sequence[str], files: Sequence[Path], columns: Columns) -> Dataset:
    recordings = by_stem(folder, names)
    found = [read_annotations(file, columns, recordings) for file in files]
    dataset = joined(folder, [clips_in(rows, columns, locate=True) for rows in found if rows])
    annotated = {clip.name.partition("#t=")[0] for clip in dataset.clips}
    if bare := [name for name in names if name not in annotated]:
        if len(bare) > len(annotated) and len({name.rpartition("/")[0] for name in bare}) > 1:
            if columns.label is None and "label" in columns.needed and not dataset.classes[1:]:
                raise InputError(
                    f"{folder}: only {len(annotated):,} of {len(names):,} recordings have annotations, such as "
                    f"{files[0]}; give --label-column folder1 if the folders are the classes"
                )
            if _is_path_column(columns.label):
                return read_folders(folder, names, columns)
        note(f"note: {folder}: left out {len(bare):,} recordings that have no annotations: {listed(bare, limit=3)}")
    return dataset
