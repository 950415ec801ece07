"""One list of clips: file names, with any of labels, groups, devices, folds, splits, onsets and offsets."""

import gc
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from lowasc.data.annotations import read_annotations
from lowasc.data.clips import Clip, Dataset, Part, facts_in_name
from lowasc.data.columns import Columns, Sheet
from lowasc.data.edge_impulse import is_edge_impulse_list, read_edge_impulse_list
from lowasc.data.files import stem
from lowasc.data.rows import Rows, clips_in
from lowasc.errors import InputError
from lowasc.io import tables
from lowasc.io.outputs import output_file
from lowasc.io.tables import Table

WRITTEN_COLUMNS = ["filename", "scene_label", "group", "device", "fold", "split"]
_ID_COLUMNS = ("id", "file_id", "clip_id", "audio_id", "item_id", "name")
_FRAGMENT = re.compile(r"(.+)#t=([\d.e+-]+),([\d.e+-]+)", re.DOTALL)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Clips hold no cycles, yet looking for some takes a quarter of the time of reading a long list."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_collector_paused()
def read_list(
    path: Path, columns: Columns | None = None, *, splits: Mapping[str, Part] | Part | None = None, locate: bool = True
) -> Dataset:
    """The clips of a table, a Raven or Audacity file or an Edge Impulse list, in its order. See `clips_in`."""
    columns = columns or Columns()
    if is_edge_impulse_list(path):
        return clips_in(read_edge_impulse_list(path, columns), columns, locate=locate)
    if rows := read_annotations(path, columns):
        return clips_in(rows, columns, locate=True)
    return clips_in(_read_rows(path, columns), columns, splits=splits, locate=locate)


@_collector_paused()
def read_pairs(path: Path) -> list[tuple[str, str]]:
    """Only the file names and labels ("" for none) of a table, which is much quicker than building its clips."""
    rows = _read_rows(path, Columns(group="none", split="none"))
    return list(zip(rows.names, rows.cells.get("label") or [""] * len(rows.names), strict=True))


def read_devices(path: Path) -> set[str]:
    """The devices that a list states, or else that its file names show."""
    rows = _read_rows(path, Columns(group="none", split="none"))
    by_ending = {name.rpartition("-")[2]: name for name in rows.names}
    shown = (facts_in_name(name)[1] for name in by_ending.values())
    return set(filter(None, rows.parse("device", str.lower))) or set(filter(None, shown))


def write_labels(path: str | Path, clips: Iterable[Clip], *, inputs: Iterable[object] = ()) -> None:
    """Write a tab-separated list from which `read_labels` gives the same clips, apart from their paths."""
    rows = (
        tables.quoted(
            ["" if cell is None else str(cell) for cell in (c.name, c.label, c.group, c.device, c.fold, c.split)]
        )
        for c in clips
    )
    with output_file(Path(path), ours=is_written_list, inputs=inputs) as draft:
        tables.write_rows(draft, chain([WRITTEN_COLUMNS], rows))


def is_written_list(path: Path) -> bool:
    return tables.first_rows(path, 1) == [WRITTEN_COLUMNS]


def open_list(path: Path) -> Table:
    """The table. Where no column names files, one such as `id` may name them without their suffix."""
    try:
        return tables.read_table(path)
    except InputError:
        with suppress(InputError):
            if (table := tables.read_table(path, key_columns=_ID_COLUMNS)).header:
                return table
        raise


def _read_rows(path: Path, columns: Columns) -> Rows:
    table = open_list(path)
    table, columns = (table, columns) if table.header else _with_header(table, columns)
    sheet = Sheet(table, columns)
    names = [name.replace("\\", "/") for name in sheet.column(table.file_column)]
    if not names:
        raise InputError(f"{path}: has a header and no clips")
    if "" in names:
        raise table.error(names.index(""), "has no file name")
    sheet.give_roles()
    cells = sheet.cells
    if "onset" not in cells and "#t=" in "\n".join(names):
        pieces = [match.groups() if (match := _FRAGMENT.fullmatch(name)) else (name, "", "") for name in names]
        names, cells["onset"], cells["offset"] = map(list, zip(*pieces, strict=True))
    return Rows(path, names, cells, sheet.origins, table.error, verbatim=list(table.header) == WRITTEN_COLUMNS)


def _with_header(table: Table, columns: Columns) -> tuple[Table, Columns]:
    """Name the columns column1, column2... Beside the file stands its label, and in TUT's lists its recording."""
    header = tuple(f"column{place + 1}" for place in range(table.width))
    first = next(table.blocks(), [])
    width = max((place + 1 for place, cells in enumerate(first) if any(map(str.strip, cells))), default=0)
    if width == 2 or table.width == 2:
        columns = replace(columns, label=columns.label or header[1 - table.file_column])
    elif width == 3 and _is_tut_list(table):
        columns = replace(columns, label=columns.label or header[1], group=columns.group or header[2])
    elif width > 2 and not columns.label:
        raise InputError(
            f"{table.path}: has {table.width} columns and no header; add one, such as `filename,label`, or give "
            "--label-column column2 (or whichever it is)"
        )
    return replace(table, header=header), columns


def _is_tut_list(table: Table) -> bool:
    if table.file_column:
        return False
    files, labels, recordings, *_ = next(table.blocks())
    if all(tables.parse_number(label) is not None for label in labels):
        return False
    named_after = all(stem(file).startswith(name.strip().lower()) for file, name in zip(files, recordings, strict=True))
    return named_after or table.path.name.lower() == "meta.txt"
