"""The options that describe a model trained elsewhere, and the data to calibrate and score it on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lowasc.errors import InputError
from lowasc.io.classes import read_classes


@dataclass(frozen=True)
class DataOptions:
    """What the user says of a model and its data. None is an option that was not given."""

    path: Path | None = None  # a data set, or arrays of inputs
    features: str | None = None  # the front end that the model was trained on
    standardise: bool | None = None  # each band, by its mean and deviation over the data set's training clips
    fold: int | None = None  # the test fold, which is left alone
    normalisation: Path | None = None  # a .npz file of each band's `mean` and `deviation`
    classes: Sequence[str] | None = None  # in the order of the model's outputs
    time_axis: int | None = None  # of the model's input, whose batch is axis 0
    columns: Mapping[str, str | None] = field(default_factory=dict)  # `label_column` and its like, for load_dataset
    files: Sequence[object] = ()  # all that the options may name, which no output may replace

    @classmethod
    def given(
        cls,
        path: str | Path | None,
        *,
        normalisation: str | Path | None = None,
        classes: str | Path | Sequence[str] | None = None,
        features: str | None = None,
        standardise: bool | None = None,
        time_axis: int | None = None,
        fold: int | None = None,
        label_column: str | None = None,
        group_column: str | None = None,
        split_column: str | None = None,
    ) -> "DataOptions":
        """From the keywords of `export`, `compress` and `firmware`."""
        data, scaling = (None if name is None else Path(name) for name in (path, normalisation))
        columns = {"label_column": label_column, "group_column": group_column, "split_column": split_column}
        files = (data, scaling, classes)
        return cls(data, features, standardise, fold, scaling, read_classes(classes), time_axis, columns, files)

    def __post_init__(self) -> None:
        if self.normalisation is not None and self.standardise is not None:
            raise InputError(
                "--normalisation says how to standardise; give no --standardise or --no-standardise with it"
            )
        if self.features is None and self.normalisation is not None:
            raise InputError("--normalisation needs --features")

    @property
    def describes_model(self) -> bool:
        given = (self.features, self.normalisation, self.classes, self.time_axis)
        return self.standardise is False or any(option is not None for option in given)

    @property
    def has_clips(self) -> bool:
        return self.path is not None and self.path.suffix.lower() not in (".npy", ".npz")

    def time_axis_in(self, shape: Sequence[int | None]) -> int | None:
        if self.time_axis is not None and not -len(shape) <= self.time_axis < len(shape):
            raise InputError(f"its input of shape {list(shape)} has no axis {self.time_axis}")
        return None if self.time_axis is None else self.time_axis % len(shape)
