"""Class probabilities of named clips, and the DCASE output table that stores them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic_core import SchemaValidator, ValidationError, core_schema, to_json

from lowasc.errors import InputError, listed
from lowasc.io import tables
from lowasc.io.outputs import check_output_file, output_file
from lowasc.io.tables import Table, parse_number, quoted
from lowasc.matching import match_classes, match_clips, plain, repeated
from lowasc.progress import note

Values = Literal["probabilities", "scores", "logits"]
SUM_TOLERANCE = 0.05  # ten probabilities rounded to two decimals can be this far from summing to 1

_LEADING_COLUMNS = ["filename", "scene_label"]
_DECISION_COLUMNS = (*tables.LABEL_COLUMNS, "prediction", "predicted", "predicted_label", "predicted_class")
# pydantic's core reads and writes floats exactly, and several times faster than `float` and `repr`.
_NUMBERS = SchemaValidator(core_schema.list_schema(core_schema.float_schema(), fail_fast=True))


@dataclass(frozen=True, eq=False)
class Predictions:
    """`probabilities` has shape (clips, classes). `stated` holds the class index that a table names for each clip.

    `independent` probabilities, such as a sigmoid's, need not sum to 1.
    """

    filenames: tuple[str, ...]
    classes: tuple[str, ...]
    probabilities: NDArray[np.float64]
    source: str = field(default="predictions", kw_only=True)
    stated: NDArray[np.intp] | None = field(default=None, kw_only=True, repr=False)
    independent: bool = field(default=False, kw_only=True)

    def __repr__(self) -> str:
        return f"Predictions({len(self.filenames):,} clips; classes {listed(self.classes, limit=12)})"

    def __post_init__(self) -> None:
        object.__setattr__(self, "filenames", tuple(self.filenames))
        object.__setattr__(self, "classes", tuple(self.classes))
        object.__setattr__(self, "probabilities", np.asarray(self.probabilities, np.float64))
        if fault := self._fault_in_names() or self._fault_in_values():
            raise InputError(f"{self.source}: {fault}")

    @classmethod
    def from_logits(cls, filenames: Sequence[str], classes: Sequence[str], logits: ArrayLike) -> "Predictions":
        """The softmax, in float64, of logits or log-probabilities of shape (clips, classes)."""
        return cls(tuple(filenames), tuple(classes), _as_probabilities(np.asarray(logits, np.float64), "logits"))

    @classmethod
    def read(
        cls,
        path: str | Path,
        *,
        filenames: Sequence[str] | None = None,
        classes: Sequence[str] | None = None,
        values: Values = "probabilities",
    ) -> "Predictions":
        """Read an output table, or a .npy array of shape (clips, classes).

        `filenames` names the rows in order, in place of any names in the file. An array needs them, and `classes`
        for its columns. `values` says what the numbers are: "scores" are scaled to sum to 1, "logits" get a softmax.
        """
        path, stated = Path(path), None
        if path.suffix.lower() == ".npy":
            if classes is None or filenames is None:
                raise InputError(f"{path}: an array names neither rows nor columns; give its labels and --classes")
            numbers = _read_array(path)
        else:
            keys = tables.FILE_COLUMNS if filenames is None else (*tables.FILE_COLUMNS, *_DECISION_COLUMNS)
            names, classes, numbers, stated = _read_table(tables.read_table(path, key_columns=keys))
            filenames = names if filenames is None else filenames
        if len(filenames) != len(numbers):
            raise InputError(f"{path}: has {len(numbers):,} rows, which cannot pair with {len(filenames):,} clips")
        return cls(
            tuple(filenames), tuple(classes), _as_probabilities(numbers, values), source=str(path), stated=stated
        )

    def write(self, path: str | Path, *, inputs: Iterable[object] = ()) -> None:
        """Write the tab-separated DCASE output table, with every probability exact, over none of `inputs`."""
        labels = np.array(quoted(self.classes), object)[self.decisions].tolist()
        header = quoted([*_LEADING_COLUMNS, *self.classes])
        rows = zip(quoted(self.filenames), labels, _format_rows(self.probabilities), strict=True)
        with output_file(Path(path), ours=is_output_table, inputs=inputs) as draft:
            tables.write_rows(draft, chain([header], rows))

    def aligned(self, filenames: Sequence[str], classes: Sequence[str]) -> "Predictions":
        """The rows of `filenames` and the columns of `classes`, in their order. A note names any rows left over."""
        if tuple(filenames) == self.filenames and tuple(classes) == self.classes:
            return self
        columns = match_classes(classes, self.classes)
        if None in columns or sorted(columns, key=lambda column: column or 0) != list(range(len(self.classes))):
            absent = [name for name, column in zip(classes, columns, strict=True) if column is None]
            other = [self.classes[column] for column in sorted(set(range(len(self.classes))) - set(columns))]
            raise InputError(
                f"{self.source}: has other classes than expected; "
                f"missing: {listed(absent) or 'none'}; unexpected: {listed(other) or 'none'}"
            )
        rows = match_clips(filenames, self.filenames)
        used = set(rows)
        spare = [self.filenames[row] for row in sorted(set(range(len(self.filenames))) - used)]
        if None in used:
            absent = [name for name, row in zip(filenames, rows, strict=True) if row is None]
            raise InputError(
                f"{self.source}: has no row, or no single row, for {len(absent):,} of the {len(rows):,} clips: "
                f"{listed(absent)}" + (f"; its unmatched rows are {listed(spare, limit=3)}" if spare else "")
            )
        if spare:
            note(f"note: {self.source}: {len(spare):,} rows are not among the listed clips: {listed(spare, limit=3)}")
        row_order, column_order = np.array(rows, np.intp), np.array(columns, np.intp)
        stated = None if self.stated is None else np.argsort(column_order)[self.stated[row_order]]
        probabilities = self.probabilities[row_order][:, column_order]
        return replace(
            self, filenames=tuple(filenames), classes=tuple(classes), probabilities=probabilities, stated=stated
        )

    @property
    def decisions(self) -> NDArray[np.intp]:
        """The index of each clip's likeliest class. The class that the table names settles a tie."""
        best = self.probabilities.argmax(axis=1)
        if self.stated is None:
            return best
        rows = np.arange(len(best))
        return np.where(self.probabilities[rows, self.stated] == self.probabilities[rows, best], self.stated, best)

    def _fault_in_names(self) -> str | None:
        if self.probabilities.shape != (len(self.filenames), len(self.classes)):
            shape = self.probabilities.shape
            return f"has shape {shape}, for {len(self.filenames):,} clips and {len(self.classes):,} classes"
        if names := repeated(self.classes):
            return f"repeats the class {listed(names)}"
        if (names := repeated(self.filenames)) and len(set(self.filenames)) == 1:
            return (
                f"every row is named {names[0]!r}, so rows cannot be matched with clips; "
                "if they follow the order of the label list, use `lowasc evaluate --by-order`"
            )
        return f"has more than one row for {listed(names)}" if names else None

    def _fault_in_values(self) -> str | None:
        values = self.probabilities
        with np.errstate(all="ignore"):
            sums = values.sum(axis=1)
        if (rows := np.flatnonzero(~np.isfinite(sums))).size:
            return f"has NaN or infinite values for {self._name(rows)}"
        if values.size and values.min() < 0:
            rows = np.flatnonzero(values.min(axis=1) < 0)
            return (
                f"has negative values, so not probabilities, for {self._name(rows)}; "
                "`lowasc evaluate --values logits` takes logits and log-probabilities"
            )
        if self.independent:
            rows = np.flatnonzero((values > 1 + 1e-6).any(axis=1))
            return f"has values above 1, so not probabilities, for {self._name(rows)}" if rows.size else None
        if (rows := np.flatnonzero(abs(sums - 1) > SUM_TOLERANCE + 1e-9)).size:
            return (
                f"the probabilities of {self._name(rows)} do not sum to 1 (the first sum, over "
                f"{listed(self.classes, limit=12)}, is {sums[rows[0]]:.4g}); "
                "`lowasc evaluate --values scores` rescales such rows, and `--values logits` takes logits"
            )
        return None

    def _name(self, rows: NDArray[np.intp]) -> str:
        return listed([self.filenames[row] for row in rows], limit=3)


def is_output_table(path: Path) -> bool:
    """Whether the file starts exactly as `Predictions.write` would have written it."""
    rows = tables.first_rows(path, 20)
    if len(rows) < 2 or rows[0][:2] != _LEADING_COLUMNS or {len(row) for row in rows} != {len(rows[0])}:
        return False
    try:
        numbers = np.array([row[2:] for row in rows[1:]], np.float64)
    except ValueError:
        return False
    return bool(numbers.size) and list(_format_rows(numbers)) == ["\t".join(row[2:]) for row in rows[1:]]


def check_table_output(path: str | Path, *, inputs: Iterable[object] = ()) -> None:
    """Refuse, before long work, a destination that `Predictions.write` would refuse."""
    check_output_file(Path(path), ours=is_output_table, inputs=inputs)


def _as_probabilities(numbers: NDArray[np.float64], values: Values) -> NDArray[np.float64]:
    if values == "probabilities" or (values == "scores" and (numbers < 0).any()):
        return numbers
    with np.errstate(all="ignore"):  # the NaN that a faulty row gives is named by the constructor
        weights = np.exp(numbers - numbers.max(axis=1, keepdims=True)) if values == "logits" else numbers
        return weights / weights.sum(axis=1, keepdims=True)


def _format_rows(numbers: NDArray[np.float64]) -> Iterator[str]:
    for start in range(0, len(numbers), 2000):
        yield from to_json(numbers[start : start + 2000].tolist()).decode()[2:-2].replace(",", "\t").split("]\t[")


def _read_array(path: Path) -> NDArray[np.float64]:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path}: is not a whole NumPy array of numbers ({error})") from None
    if array.ndim != 2 or array.dtype.kind not in "fiub" or not array.size:
        raise InputError(f"{path}: holds {array.dtype} of shape {array.shape}, not numbers of shape (clips, classes)")
    if array.size * 8 > tables.MAX_BYTES:
        raise InputError(f"{path}: holds more numbers than the limit of {tables.MAX_BYTES // 8:,}")
    return np.array(array, np.float64)


def _read_table(table: Table) -> tuple[list[str], list[str], NDArray[np.float64], NDArray[np.intp] | None]:
    """The file names, classes, numbers and stated classes."""
    if not table.header:
        raise InputError(f"{table.path}: has no header row; it needs `filename`, then a column for each class")
    blocks = table.blocks()
    if (first := next(blocks, None)) is None:
        raise InputError(f"{table.path}: has a header and no rows")
    keys = [plain(cell) for cell in table.header]
    decision = next((keys.index(key) for key in map(plain, _DECISION_COLUMNS) if key in keys), None)
    if decision is not None and keys[decision] != "scenelabel" and first[decision][0].strip() not in table.header:
        decision = None  # a class may well be called "target" or "scene"
    columns = [
        column
        for column, name in enumerate(table.header)
        if name
        and column not in (table.file_column, decision)
        and not (column < table.file_column and keys[column] in ("index", "unnamed:0", "id"))
        and any(parse_number(cell) is not None for cell in first[column])
    ]
    if len(columns) < 2:
        raise InputError(
            f"{table.path}: needs a column of probabilities for each class, and has only {listed(table.header)}"
        )
    names: list[str] = []
    decisions: list[str] = []
    parts = []
    for block in chain([first], blocks):
        parts.append(np.array([_parse_column(table, column, block[column], len(names)) for column in columns]).T)
        names.extend(map(str.strip, block[table.file_column]))
        decisions.extend(block[decision] if decision is not None else ())
    if "" in names and any(names):
        raise table.error(names.index(""), "has no file name")
    classes = [table.header[column] for column in columns]
    spellings = list(set(decisions))
    places = dict(zip(spellings, match_classes([name.strip() for name in spellings], classes), strict=True))
    stated = np.array(list(map(places.get, decisions)), np.intp) if places and None not in places.values() else None
    return names, classes, np.ascontiguousarray(np.concatenate(parts)), stated


def _parse_column(table: Table, column: int, cells: Sequence[str], first_row: int) -> NDArray[np.float64]:
    try:
        numbers = _NUMBERS.validate_python(cells)
    except ValidationError:
        numbers = list(map(parse_number, cells))
        if None in numbers:
            row = numbers.index(None)
            found = repr(cells[row][:40]) if cells[row].strip() else "empty"
            raise table.error(
                first_row + row, f"the value for {table.header[column]} is {found}, not a number"
            ) from None
    return np.fromiter(numbers, np.float64, len(numbers))
