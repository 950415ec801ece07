"""One list of clips: file names, with any of labels, groups, devices, folds, splits, onsets and offsets."""

import gc
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TypeVar

from lowasc.data.clips import Clip, Part, facts_in_name, is_tau_name, segment_name, with_one_spelling
from lowasc.errors import InputError, listed
from lowasc.io import tables
from lowasc.io.outputs import output_file
from lowasc.io.tables import Table, parse_number
from lowasc.matching import class_key, plain, repeated
from lowasc.progress import note

PARTS: dict[str, Part] = {
    **dict.fromkeys(("train", "training", "development"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluate", "evaluation"), "test"),
}
COLUMNS = {
    "label": tables.LABEL_COLUMNS,
    "group": (
        *("group", "group_id", "identifier", "freesound_id", "src_file", "fs_id", "source_id", "source_file"),
        *("source_recording", "location_id", "location", "site", "speaker", "speaker_id", "recording_id", "recording"),
    ),
    "device": ("device", "device_id", "source_label"),
    "fold": ("fold",),
    "split": ("split", "part", "set", "subset", "partition"),
    "onset": ("onset", "event_onset", "start", "start_time", "begin", "begin_time"),
    "offset": ("offset", "event_offset", "end", "end_time", "stop"),
    "duration": ("duration",),
}

_WRITTEN_COLUMNS = ["filename", "scene_label", "group", "device", "fold", "split"]
_SECONDS_UNITS = ("", "s", "(s)", "[s]", "sec", "(sec)", "seconds", "(seconds)")
_FRAGMENT = re.compile(r"(.+)#t=([\d.e+-]+),([\d.e+-]+)", re.DOTALL)
_NO_VALUE = frozenset(("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "-", "?"))
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Columns:
    """The columns that the user named."""

    label: str | None = None
    group: str | None = None
    split: str | None = None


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
) -> tuple[Clip, ...]:
    """The clips of one list, in its order. `splits` gives the split of them all, or of each by name.

    Without `locate`, which takes a third of the time, every clip has the list's own path.
    """
    table = tables.read_table(path)
    names, cells = _read_cells(table, columns)
    labels = _parse(table, cells["label"], str)
    facts = list(map(facts_in_name, names))
    spellings: dict[str, str] = {}  # a group spelt in two ways would leak
    stated = _parse(table, cells["group"], lambda cell: spellings.setdefault(class_key(cell), cell))
    groups = [group or fact[0] or name for group, fact, name in zip(stated, facts, names, strict=True)]
    devices = [device or fact[1] for device, fact in zip(_parse(table, cells["device"], str.lower), facts, strict=True)]
    folds = _parse(table, cells["fold"], _fold)
    onsets, offsets = _read_times(table, cells)
    paths = _locate_audio(path, names, labels, folds) if locate else [path] * len(names)
    if any(offsets):
        names = [
            name if onset is None or offset is None else segment_name(name, onset, offset)
            for name, onset, offset in zip(names, onsets, offsets, strict=True)
        ]
    parts: Iterable[Part | None]
    if isinstance(splits, Mapping):
        parts = map(splits.get, names)
    else:
        parts = [splits] * len(names) if splits else _parse(table, cells["split"], _part)
    clips = tuple(map(Clip, names, paths, labels, groups, devices, folds, parts, onsets, offsets))
    clips = with_one_spelling(clips, path)
    return _without_repeats(table, clips) if repeated(names) else clips


def read_pairs(path: Path) -> list[tuple[str, str]]:
    """Only the file names and labels ("" for none) of a list, which is much quicker than building its clips."""
    names, cells = _read_cells(tables.read_table(path))
    return list(zip(names, cells["label"], strict=True))


def read_devices(path: Path) -> set[str]:
    """The devices that the file names of a TAU list show."""
    by_ending = {name.rpartition("-")[2]: name for name, _ in read_pairs(path)}
    return {device for name in by_ending.values() if (device := facts_in_name(name)[1])}


def write_labels(path: str | Path, clips: Iterable[Clip]) -> None:
    """Write a tab-separated list from which `read_labels` gives the same clips, apart from their paths."""
    rows = (
        tables.quoted(
            ["" if cell is None else str(cell) for cell in (c.name, c.label, c.group, c.device, c.fold, c.split)]
        )
        for c in clips
    )
    with output_file(Path(path), ours=lambda file: tables.first_rows(file, 1) == [_WRITTEN_COLUMNS]) as draft:
        tables.write_rows(draft, chain([_WRITTEN_COLUMNS], rows))


def _read_cells(table: Table, named: Columns | None = None) -> tuple[list[str], dict[str, list[str]]]:
    """The file names, and the cells of each role: all empty where the list has no such column."""
    found = _find_columns(table) | {role: table.find([n]) for role, n in vars(named or Columns()).items() if n}
    places = {role: place for role, place in found.items() if place not in (None, table.file_column)}
    columns = table.columns([table.file_column, *(place for place in places.values() if place is not None)])
    names = [name.replace("\\", "/") for name in columns[table.file_column]]
    if not names:
        raise InputError(f"{table.path}: has a header and no clips")
    if "" in names:
        raise table.error(names.index(""), "has no file name")
    blank = [""] * len(names)
    cells = {role: blank if (place := places.get(role)) is None else columns[place] for role in COLUMNS}
    if "group" in places and places["group"] == table.find(["location_id"]) and all(map(is_tau_name, names)):
        cells["group"] = blank  # the names give <city>-<location>, which the other TAU lists use too
    if "onset" not in places and "#t=" in "\n".join(names):
        pieces = [match.groups() if (match := _FRAGMENT.fullmatch(name)) else (name, "", "") for name in names]
        names, cells["onset"], cells["offset"] = map(list, zip(*pieces, strict=True))
    return names, cells


def _find_columns(table: Table) -> dict[str, int | None]:
    if not table.header:
        if table.width > 2:
            raise InputError(
                f"{table.path}: has {table.width} columns and no header; add one, such as `filename,label`"
            )
        return {"label": 1 - table.file_column} if table.width == 2 else {}
    places = {role: table.find(names) for role, names in COLUMNS.items()}
    if table.find(["slice_file_name"]) is not None:  # UrbanSound8K's times refer to recordings that it does not hold
        return {**places, "onset": None, "offset": None}
    for role in ("onset", "offset"):
        places[role] = table.find([name + unit for name in COLUMNS[role] for unit in _SECONDS_UNITS])
    other_unit = re.compile(r"(onset|offset|start|end)(time)?\W?(ms|msec|milliseconds|samples?|frames?|min|minutes)\W?")
    if columns := [name for name in table.header if other_unit.fullmatch(plain(name))]:
        raise InputError(f"{table.path}: the column {columns[0]!r} must be in seconds, and named `onset` or `offset`")
    return places


def _parse(table: Table, cells: list[str], parse: Callable[[str], _Value]) -> list[_Value | None]:
    """Parse each distinct cell once. `parse` raises ValueError with the cause."""
    values: dict[str, _Value | None] = {}
    for cell in dict.fromkeys(cells):
        try:
            values[cell] = None if cell in _NO_VALUE else parse(cell)
        except ValueError as error:
            raise table.error(cells.index(cell), f"{cell[:60]!r} {error}") from None
    return list(map(values.get, cells))


def _fold(cell: str) -> int:
    number = parse_number(cell.lower().removeprefix("fold"))
    if number is None or not number.is_integer():
        raise ValueError("is not a fold, which is a whole number")
    return int(number)


def _part(cell: str) -> Part:
    if plain(cell) not in PARTS:
        raise ValueError("is not a split: write train, validation or test, or leave it empty")
    return PARTS[plain(cell)]


def _seconds(cell: str) -> float:
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
        raise ValueError("may hold a decimal comma or a thousands separator; write times with a decimal point")
    total = 0.0
    for piece in cell.removesuffix("s").split(":", 2):
        number = parse_number(piece)
        if number is None or "%" in piece or "-" in piece[:1] or not 0 <= number < math.inf:
            raise ValueError("is not a time: write seconds, or h:mm:ss")
        total = total * 60 + number
    return total


def _read_times(table: Table, cells: Mapping[str, list[str]]) -> tuple[list[float | None], list[float | None]]:
    onsets, offsets = _parse(table, cells["onset"], _seconds), _parse(table, cells["offset"], _seconds)
    if any(cells["duration"]) and any(cells["onset"]) != any(cells["offset"]):
        onsets = onsets if any(cells["onset"]) else offsets  # beside a duration, librosa's "offset" is the start
        lengths = _parse(table, cells["duration"], _seconds)
        offsets = [None if a is None or b is None else a + b for a, b in zip(onsets, lengths, strict=True)]
    timed = any(cells["onset"]) or any(cells["offset"])
    for row, (onset, offset) in enumerate(zip(onsets, offsets, strict=True) if timed else ()):
        if (onset is None) != (offset is None):
            raise table.error(row, "needs both an onset and an offset, or neither")
        if onset is not None and offset is not None and offset <= onset:
            raise table.error(row, f"the offset, {offset:g} s, is not after the onset, {onset:g} s")
    return onsets, offsets


def _without_repeats(table: Table, clips: tuple[Clip, ...]) -> tuple[Clip, ...]:
    first: dict[str, Clip] = {}
    for row, clip in enumerate(clips):
        if first.setdefault(clip.name, clip) != clip:
            raise table.error(row, f"{clip.name} is listed earlier with another label, group, device, fold or split")
    note(f"note: {table.path}: repeated rows count once: {listed(repeated([clip.name for clip in clips]), limit=3)}")
    return tuple(first.values())


def _locate_audio(
    path: Path, names: Sequence[str], labels: Sequence[str | None], folds: Sequence[int | None]
) -> list[Path]:
    """Each file's path. Lists often stand in a folder beside the audio, so a sample of names tries the usual places."""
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
    root, pattern = next(
        (
            (root, pattern)
            for root, pattern in places
            if any(_is_file(root / pattern.format(names[row], labels[row], folds[row])) for row in sample)
        ),
        places[0],
    )
    return list(map(root.joinpath, names if pattern == "{0}" else map(pattern.format, names, labels, folds)))


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a name too long for the file system, or a folder that may not be read
        return False
