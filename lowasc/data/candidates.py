"""Telling which of a folder's tables are about its clips, and which are credits, class lists or results."""

from collections.abc import Sequence
from pathlib import Path

from lowasc.data import edge_impulse
from lowasc.data.annotations import annotation_kind
from lowasc.data.clips import Dataset
from lowasc.data.columns import ROLES, Columns, Sheet
from lowasc.data.files import is_list_folder, stem, tables_in, walk
from lowasc.data.folders import folder_column
from lowasc.data.lists import open_list
from lowasc.data.parts import part_word
from lowasc.data.split_lists import META_NAMES, SETUP
from lowasc.errors import InputError, listed
from lowasc.io import tables
from lowasc.io.tables import Table, is_clip_name
from lowasc.matching import class_key


def tables_of_labels(folder: Path, columns: Columns) -> list[Path]:
    files = [file for inner in ("", *META_NAMES) for file in tables_in(folder / inner)]
    return [f for f in files if f.stem.lower() in META_NAMES] or [f for f in files if _may_hold_labels(f, columns)]


def holds_lists(folder: Path, columns: Columns) -> bool:
    if any((folder / name).is_dir() for name in (SETUP, *META_NAMES)) or (folder / edge_impulse.LIST_NAME).is_file():
        return True
    if is_list_folder(folder) or part_word(folder.name):
        return any(_may_hold_labels(file, columns) for file in tables_in(folder)[:20])
    return any(file.stem.lower() in META_NAMES for file in tables_in(folder))


def table_of(names: Sequence[str], file: Path) -> Table | None:
    """The table, if it has a header and is about these clips."""
    try:
        table = open_list(file)
    except InputError:
        return None
    first = next(table.blocks(), [[]] * table.width)[table.file_column]
    known = set(map(stem, names))
    return table if table.header and any(stem(cell.strip().replace("\\", "/")) in known for cell in first) else None


def refuse_rival_labels(table: Table, dataset: Dataset, columns: Columns) -> None:
    """Folders are the classes only if no column of a table beside them may be, or one says the same as they do."""
    sheet = Sheet(table, columns)
    sheet.give_roles()
    rivals = sheet.label_like() if "label" not in sheet.origins else {}
    if rivals and set(map(class_key, dataset.classes)) not in [set(map(class_key, cells)) for cells in rivals.values()]:
        folders = f", or {folder_column(dataset)} if the folders are the classes" if dataset.classes[1:] else ""
        raise InputError(
            f"{table.path}: has no column named `label`; give --label-column with the one that holds the labels: "
            f"{listed(rivals)}{folders}"
        )


def _may_hold_labels(file: Path, columns: Columns) -> bool:
    if annotation_kind(file):
        return False
    try:
        table = open_list(file)
    except InputError:
        with file.open("rb") as stream:  # a faulty table that names audio is chosen, so that its fault gets named
            start = stream.read(4096).replace(b"\0", b"").lower()
        return file.suffix.lower() != ".txt" and any(suffix.encode() in start for suffix in tables.CLIP_SUFFIXES)
    if table.header and table.find(tables.FILE_COLUMNS) is None and not _names_clips(table):
        return False  # such as a list of the classes with their numbers
    if not table.header:
        return (table.width == 2 or (table.width > 2 and bool(columns.label))) and table.first_line == 1
    if table.find([name for role in ROLES if (name := columns.named(role))]) is not None:
        return True
    # An output table has labels too, and a number for each of them.
    label = table.find(tables.LABEL_COLUMNS)
    return label is not None and next(table.blocks(), [[""]] * table.width)[label][0] not in table.header


def _names_clips(table: Table) -> bool:
    first = [cell.strip() for cell in next(table.blocks(), [[]] * table.width)[table.file_column]]
    folder = table.path.parent
    files = map(stem, filter(is_clip_name, walk(folder.parent if is_list_folder(folder) else folder)))
    return any(map(is_clip_name, first)) or len(set(map(stem, first)).intersection(files)) > len(first) / 2
