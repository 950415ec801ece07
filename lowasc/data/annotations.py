"""Labelled stretches of recordings, as Raven's selection tables and Audacity's label tracks hold them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from lowasc.data.columns import Columns, Sheet
from lowasc.data.files import is_list_folder, stem, walk
from lowasc.data.rows import Rows, read_seconds
from lowasc.errors import InputError, listed
from lowasc.io import tables
from lowasc.io.tables import is_audio_name
from lowasc.matching import plain
from lowasc.progress import note

Recordings = Mapping[str, Sequence[Path]]

_RAVEN_HEADER = re.compile(r"^(?=.*(?:selection|fileoffset|beginfile|beginpath)).*begintime\(s\)", re.MULTILINE)
_RAVEN_LABELS = ("label", "annotation", "species", "common_name", "class", "call_type", "sound_type", "type", "tags")
_TIMES_HEADER = re.compile(r"(start|begin|onset)(time)?\W*s?\W*\|(end|stop|offset)(time)?\W*s?\W*\|.*")
_NAME_ENDING = re.compile(r"(.+)[._ -][^._ -]*")


def annotation_kind(path: Path) -> Literal["Raven", "Audacity"] | None:
    if not path.is_file():
        return None
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        start = stream.read(2048).lstrip()
    if _RAVEN_HEADER.search("\n".join(map(plain, start.split("\n")))):
        return "Raven"
    lines = [tables.split_line(line) for line in start.split("\n")[:5] if not _is_remark(line)]
    if not lines or (stretch := _stretch(lines[0][1])) is None or tables.is_clip_name(label := stretch[2]):
        return None
    # Other files of three numbers a line lie beside audio too.
    is_named = lines[0][0] == "\t" or tables.parse_number(label) is None
    return "Audacity" if is_named and any(len(cells) > 2 for _, cells in lines) else None


def _is_remark(line: str) -> bool:
    """A blank line, a comment, a header, or the frequencies that Audacity writes after a backslash."""
    if not line.strip("\t,; ") or line.lstrip(' "').startswith(("\\", "#")):
        return True
    return bool(_TIMES_HEADER.fullmatch("|".join(map(plain, tables.split_line(line)[1]))))


def _stretch(cells: Sequence[str]) -> tuple[str, str, str] | None:
    start, end, label, *more = *cells, "", "", ""
    if any(more) or None in (times := [tables.parse_number(start), tables.parse_number(end)]):
        return None
    return str(times[0]), str(times[1]), label


def by_stem(folder: Path, names: Sequence[str]) -> Recordings:
    recordings: dict[str, list[Path]] = {}
    for name in names:
        recordings.setdefault(stem(name), []).append(folder.absolute() / name)
    return recordings


def read_annotations(path: Path, columns: Columns, recordings: Recordings | None = None) -> Rows | None:
    """The file's rows, or None if it is of neither kind. A file that names no audio is named after its recording."""
    if (kind := annotation_kind(path)) is None:
        return None
    rows = _read_raven(path, columns) if kind == "Raven" else _read_audacity(path)
    lengths = zip(rows.parse("onset", read_seconds), rows.parse("offset", read_seconds), strict=True)
    points = {row for row, (onset, offset) in enumerate(lengths) if onset is not None and onset == offset}
    if points:
        note(f"note: {path}: left out {len(points):,} labels that mark a point and not a stretch")
    # Raven writes each selection once for each view and channel.
    distinct = {cells: row for row, cells in enumerate(zip(rows.names, *rows.cells.values(), strict=True))}
    kept = sorted(set(distinct.values()) - points)
    if not kept:
        raise InputError(f"{path}: holds no stretches")
    own = "" if all(rows.names) else _recording_of(path, recordings)
    return Rows(
        path,
        [rows.names[row] or own for row in kept],
        {role: [cells[row] for row in kept] for role, cells in rows.cells.items()},
        rows.origins,
        lambda row, cause: rows.error(kept[row], cause),
    )


def _read_raven(path: Path, columns: Columns) -> Rows:
    table = tables.read_table(path, key_columns=["Selection", "Begin Time (s)"])
    sheet = Sheet(table, columns, label_names=_RAVEN_LABELS)
    sheet.give_roles()
    if not {"onset", "offset"} <= sheet.cells.keys():
        raise InputError(f"{path}: needs Raven's columns `Begin Time (s)` and `End Time (s)`")
    files, within = (
        table.find(["Begin File", "Begin Path", "filename", "file", "sound_files"]),
        table.find(["File Offset (s)"]),
    )
    names = [""] * len(sheet.cells["onset"]) if files is None else sheet.column(files)
    rows = Rows(path, [name.replace("\\", "/") for name in names], sheet.cells, sheet.origins, table.error)
    if files is None and within is not None:
        pairs = zip(rows.parse("onset", read_seconds), map(tables.parse_number, sheet.column(within)), strict=True)
        if any(abs((begin or 0) - (start or 0)) > 0.01 for begin, start in pairs):
            raise InputError(f"{path}: covers several files and names none; add the measurement `Begin File` in Raven")
    if within is None or files is None:
        if len(set(names)) > 1 and plain(table.header[files or 0]).startswith("begin"):
            raise InputError(
                f"{path}: covers several files, and its times count from the start of the first; "
                "add the measurement `File Offset (s)` in Raven"
            )
        return rows
    # Begin Time counts through all the files that were open together.
    rows = replace(rows, cells={**sheet.cells, "within": sheet.column(within)})
    begins, ends, starts = (rows.parse(role, read_seconds) for role in ("onset", "offset", "within"))
    offsets = [
        "" if begin is None or end is None or start is None else f"{start + end - begin:.6f}"
        for begin, end, start in zip(begins, ends, starts, strict=True)
    ]
    return replace(rows, cells={**sheet.cells, "onset": sheet.column(within), "offset": offsets})


def _read_audacity(path: Path) -> Rows:
    found: dict[int, tuple[str, ...]] = {}
    for number, line in enumerate(tables.read_text(path).split("\n"), 1):
        if stretch := _stretch(tables.split_line(line)[1]):
            found[number] = stretch
        elif not _is_remark(line):
            raise InputError(f"{path}, line {number}: is no Audacity label: a start, an end and a name")
    cells = dict(zip(("onset", "offset", "label"), map(list, zip(*found.values(), strict=True)), strict=True))
    return Rows(
        path,
        [""] * len(found),
        cells,
        {"label": "Audacity's labels"},
        lambda row, cause: InputError(f"{path}, line {list(found)[row]}: {cause}"),
    )


def _recording_of(path: Path, recordings: Recordings | None) -> str:
    """The audio whose name the file's starts with, as in `night.Table.1.selections.txt`; the nearest, of namesakes."""
    folder = path.absolute().parent
    if recordings is None:
        recordings = by_stem(folder, [file.name for file in folder.iterdir() if is_audio_name(file.name)])
        if not recordings and is_list_folder(folder):
            recordings = by_stem(folder.parent, list(filter(is_audio_name, walk(folder.parent))))
    name = path.name.lower()
    while name not in recordings and (match := _NAME_ENDING.fullmatch(name)):
        name = match[1]
    files = list(recordings.get(name, ()))
    for above in (folder, *folder.parents):
        if len(near := [file for file in files if file.is_relative_to(above)]) == 1:
            return near[0].name if near[0].parent == folder else near[0].as_posix()
        if near:
            raise InputError(f"{path}: may belong to any of {listed(near)}; keep it beside only one")
    raise InputError(f"{path}: names no recording, and no audio file beside it has its name, such as {path.stem}.wav")
