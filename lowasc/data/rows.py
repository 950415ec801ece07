"""From cells of text, whatever file held them, to clips."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from lowasc.data.clips import Clip, Dataset, Part, dataset_of, facts_in_name, segment_name
from lowasc.data.columns import NO_VALUE, Columns
from lowasc.data.files import locate_clips
from lowasc.data.labels import SEVERAL_LABELS, unwrapped, with_one_spelling, with_several_labels
from lowasc.data.parts import fold_number, parts_named
from lowasc.errors import InputError, listed
from lowasc.io.tables import is_clip_name, parse_number
from lowasc.matching import class_key, repeated
from lowasc.progress import note

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Rows:
    """File names, and the `cells` of any of label, group, device, fold, split, onset, offset and duration.

    `error` names a row, counted from 0. `verbatim` rows were written by lowasc, and nothing in them is doubted.
    """

    path: Path
    names: list[str]
    cells: dict[str, list[str]]
    origins: dict[str, str]
    error: Callable[[int, str], InputError]
    verbatim: bool = False

    def parse(self, role: str, parse: Callable[[str], _Value]) -> list[_Value | None]:
        """Parse each distinct cell once. `parse` raises ValueError with the cause."""
        if (cells := self.cells.get(role)) is None:
            return [None] * len(self.names)
        values: dict[str, _Value | None] = {}
        for cell in dict.fromkeys(cells):
            try:
                values[cell] = None if cell in NO_VALUE else parse(cell)
            except ValueError as error:
                raise self.error(cells.index(cell), f"{cell[:60]!r} {error}") from None
        return list(map(values.get, cells))


def clips_in(rows: Rows, columns: Columns, *, splits: Mapping[str, Part] | Part | None = None, locate: bool) -> Dataset:
    """`splits` gives the split of all rows that state none, or of each by name.

    Without `locate`, which takes a third of the time, clips may have the list's own path.
    """
    names, labels = rows.names, _read_labels(rows, columns)
    folds = rows.parse("fold", _fold)
    if locate or not is_clip_name(names[0]):
        split_words = rows.cells.get("split") or [""] * len(names)
        hints = [rows.path.stem] * len(names) if splits else split_words
        names, paths = locate_clips(rows.path, names, labels, folds, hints)
    else:
        paths = [rows.path] * len(names)
    facts = list(map(facts_in_name, names))
    spellings: dict[str, str] = {}  # a group spelt in two ways would leak
    stated = rows.parse("group", lambda cell: spellings.setdefault(class_key(cell), cell))
    groups = [group or fact[0] or name for group, fact, name in zip(stated, facts, names, strict=True)]
    devices = [device or fact[1] for device, fact in zip(rows.parse("device", str.lower), facts, strict=True)]
    onsets, offsets = _read_times(rows)
    if any(offsets):
        names = [
            name if onset is None or offset is None else segment_name(name, onset, offset)
            for name, onset, offset in zip(names, onsets, offsets, strict=True)
        ]
    parts: Iterable[Part | None] = map(splits.get, names) if isinstance(splits, Mapping) else _read_parts(rows, splits)
    clips = with_one_spelling(
        tuple(map(Clip, names, paths, labels, groups, devices, folds, parts, onsets, offsets)), rows.path
    )
    return dataset_of(_without_repeats(rows, clips, columns) if repeated(names) else clips, rows.path, rows.origins)


def read_seconds(cell: str) -> float:
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
        raise ValueError("may hold a decimal comma or a thousands separator; write times with a decimal point")
    total = 0.0
    for piece in cell.removesuffix("s").split(":", 2):
        number = parse_number(piece)
        if number is None or "%" in piece or "-" in piece[:1] or not 0 <= number < math.inf:
            raise ValueError("is not a time: write seconds, or h:mm:ss")
        total = total * 60 + number
    return total


def _read_labels(rows: Rows, columns: Columns) -> list[str | None]:
    if rows.verbatim:
        return rows.parse("label", str)
    labels = rows.parse("label", unwrapped)
    distinct = [label for label in dict.fromkeys(labels) if label]
    if "label" in columns.needed and (several := set(with_several_labels(distinct))):
        places = [row for row, label in enumerate(labels) if label in several]
        others = f", as have {len(places) - 1:,} more clips" if places[1:] else ""
        cause = f"{rows.names[places[0]]} has several labels, {labels[places[0]]!r:.80}{others}. {SEVERAL_LABELS}"
        raise rows.error(places[0], cause)
    return labels


def _read_parts(rows: Rows, default: Part | None) -> list[Part | None]:
    known = parts_named(set(rows.cells.get("split", ())))

    def part(cell: str) -> Part:
        if cell not in known:
            raise ValueError("is not a split: write train, validation or test, or leave it empty")
        return known[cell]

    return [found or default for found in rows.parse("split", part)]


def _fold(cell: str) -> int:
    if (number := fold_number(cell)) is None:
        raise ValueError("is not a fold, which is a whole number")
    return number


def _read_times(rows: Rows) -> tuple[list[float | None], list[float | None]]:
    onsets, offsets = rows.parse("onset", read_seconds), rows.parse("offset", read_seconds)
    has_onsets, has_offsets, has_lengths = (any(rows.cells.get(role, ())) for role in ("onset", "offset", "duration"))
    if has_lengths and has_onsets != has_offsets:
        onsets = onsets if has_onsets else offsets  # beside a duration, librosa's "offset" is the start
        lengths = rows.parse("duration", read_seconds)
        offsets = [None if a is None or b is None else a + b for a, b in zip(onsets, lengths, strict=True)]
    for row, (onset, offset) in enumerate(zip(onsets, offsets, strict=True) if has_onsets or has_offsets else ()):
        if (onset is None) != (offset is None):
            raise rows.error(row, "needs both an onset and an offset, or neither")
        if onset is not None and offset is not None and offset <= onset:
            raise rows.error(row, f"the offset, {offset:g} s, is not after the onset, {onset:g} s")
    return onsets, offsets


def _without_repeats(rows: Rows, clips: tuple[Clip, ...], columns: Columns) -> tuple[Clip, ...]:
    first: dict[tuple[str, Path], Clip] = {}
    for row, clip in enumerate(clips):
        earlier = first.setdefault((clip.name, clip.path), clip)
        if earlier.label != clip.label and columns.needed:
            cause = f"{clip.name} is listed earlier as {earlier.label!r}, and here as {clip.label!r}. {SEVERAL_LABELS}"
            raise rows.error(row, cause)
        if earlier != clip and columns.needed:
            raise rows.error(row, f"{clip.name} is listed earlier with another group, device, fold or split")
    if len(first) < len(clips):
        names = listed(repeated([clip.name for clip in clips]), limit=3)
        note(f"note: {rows.path}: repeated rows count once: {names}")
    return tuple(first.values())
