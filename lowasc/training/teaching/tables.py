"""A teacher that is only its outputs for a list of clips: a table, or an array."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict

from lowasc.combine import PROBABILITY_FLOOR
from lowasc.data import Clip, find_clips
from lowasc.errors import InputError, listed
from lowasc.io.arrays import read_arrays
from lowasc.matching import match_clips
from lowasc.predictions import Predictions, Values
from lowasc.progress import note

_NAME_KEYS = ("filenames", "filename", "names")


class TableOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    values: Values | None = None  # of a table
    rows: Path | None = None  # of an array: the list that it follows


@dataclass(frozen=True, eq=False)
class TableTeacher:
    name: str
    filenames: Sequence[str]
    values: np.ndarray  # (files, values): logits or embeddings
    classes: tuple[str, ...] | None = None
    rows_assumed: bool = False

    def __post_init__(self) -> None:
        if self.values.ndim != 2 or self.values.shape[1] < 2 or self.values.dtype.kind not in "fiu":
            raise InputError(f"{self.name}: must hold numbers of shape (clips, values), not {self.values.shape}")
        if len(self.values) != len(self.filenames):
            raise InputError(
                f"{self.name}: has {len(self.values):,} rows for {len(self.filenames):,} clips; "
                "name the list that its rows follow, as in FILE.npy:rows=LIST.csv"
            )

    @classmethod
    def of(cls, name: str, table: Predictions) -> "TableTeacher":
        return cls(name, table.filenames, np.log(table.probabilities + PROBABILITY_FLOOR), table.classes)

    def covers(self, clips: Sequence[Clip]) -> np.ndarray:
        return np.array([row is not None for row in match_clips([clip.name for clip in clips], self.filenames)])

    def outputs(self, clips: Sequence[Clip]) -> np.ndarray:
        """It may cover more than these clips; no other row is read."""
        rows = match_clips([clip.name for clip in clips], self.filenames)
        if missing := [clip.name for clip, row in zip(clips, rows, strict=True) if row is None]:
            raise InputError(f"{self.name}: has no row for {len(missing):,} of the training clips: {listed(missing)}")
        values = np.asarray(self.values[np.array(rows)], np.float32)
        if not np.isfinite(values).all():
            raise InputError(f"{self.name}: holds NaN or infinite values")
        return values


def table_teacher(path: Path, options: TableOptions, listed_clips: Sequence[Clip]) -> TableTeacher:
    if path.suffix.lower() not in (".npy", ".npz"):
        return TableTeacher.of(str(path), _read_table(path, options.values))
    arrays = read_arrays(path)
    names = next((arrays.pop(key) for key in _NAME_KEYS if key in arrays), None)
    classes = tuple(arrays.pop("classes").astype(str).tolist()) if "classes" in arrays else None
    if len(arrays) != 1:
        raise InputError(
            f"{path}: must hold one array beside `filenames` and `classes`, not {listed(arrays) or 'none'}"
        )
    (values,) = arrays.values()
    if classes and values.shape[1:] != (len(classes),):
        raise InputError(f"{path}: names {len(classes)} classes for an array of shape {values.shape}")
    if names is not None:
        return TableTeacher(str(path), names.astype(str).tolist(), values, classes)
    clips = listed_clips if options.rows is None else find_clips(options.rows)
    return TableTeacher(str(path), [clip.name for clip in clips], values, classes, rows_assumed=True)


def _read_table(path: Path, values: Values | None) -> Predictions:
    try:
        return Predictions.read(path, values=values or "probabilities")
    except InputError:
        if values:
            raise
    table = Predictions.read(path, values="logits")
    note(f"note: {path}: its rows are no probabilities, so they are read as logits; add :values=scores if they are not")
    return table
