"""The entry that makes one of our .tflite files enough by itself: classes, time axis and front ends.

It is stored as UTF-8 JSON under the metadata name `ENTRY_NAME`. Arrays are base64 of little-endian float32.
"""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from firmware_export.errors import InputError

ENTRY_NAME = "lowasc"
VERSION = 2

Floats = NDArray[np.float32]
OutputKind = Literal["logits", "softmax", "sigmoid"]


@dataclass(frozen=True, eq=False)
class MelTables:
    """All that C needs to compute a mono log-mel or MFCC front end.

    1. A recording is cut to `clip_samples` (keeping its start or its centre), or filled up to it at its end.
    2. Frame t holds `len(window)` samples from `t * hop - lead`, with zeros outside the clip.
       For centred frames, `lead = fft_size // 2 - (fft_size - len(window)) // 2`.
    3. `mel = filters @ abs(rfft(frame * window, fft_size)) ** power`, for samples in [-1, 1).
    4. `value = log_scale * ln(mel + log_offset)`, or of the greater of the two if `log_guard` is "floor".
       Then `dct @ value`, if there is a `dct`.
    5. Each of `deltas` is applied along time to those values, and appended along `delta_axis`.
    """

    sample_rate: int  # Hz
    clip_samples: int
    frames: int  # before deltas trim any
    hop: int
    lead: int
    fft_size: int
    window: Floats  # (window samples,), without the zeros that fill it up to fft_size
    filters: Floats  # (mel bands, fft_size // 2 + 1); only the span of each that is not zero gets stored
    power: Literal[1, 2] = 1
    log_offset: float = 2.0**-52
    log_guard: Literal["add", "floor"] = "add"
    log_scale: float = 1.0
    fill: Literal["zeros", "repeat"] = "zeros"
    cut: Literal["start", "centre"] = "start"
    dct: Floats | None = None  # (coefficients, mel bands)
    # Each is (width,), of one odd width: the delta at frame t is the sum of taps[k] * value[t + k - width // 2].
    deltas: tuple[Floats, ...] = ()
    delta_axis: Literal["bands", "channels"] = "bands"
    delta_edges: Literal["repeat", "trim"] = "repeat"  # repeat the clip's end frames, or drop those that would need to

    def __post_init__(self) -> None:
        if min(self.sample_rate, self.clip_samples, self.frames, self.hop) < 1 or self.lead < 0:
            raise ValueError("the front end's sizes must be positive")
        if self.window.ndim != 1 or not 0 < len(self.window) <= self.fft_size:
            raise ValueError("the window must fit the FFT")
        if self.filters.shape[1:] != (self.fft_size // 2 + 1,):
            raise ValueError("the filters do not match the FFT")
        if self.dct is not None and self.dct.shape[1:] != (len(self.filters),):
            raise ValueError("the DCT does not match the filters")
        if any(taps.shape != (self.delta_width,) for taps in self.deltas):
            raise ValueError("the delta filters must have one odd width")
        if not self.log_offset >= np.finfo(np.float32).tiny:
            raise ValueError("the offset under the logarithm must be positive")

    @property
    def delta_width(self) -> int:
        return len(self.deltas[0]) | 1 if self.deltas else 1

    @property
    def trimmed_frames(self) -> int:
        """The frames dropped at each end."""
        return self.delta_width // 2 if self.delta_edges == "trim" else 0

    @property
    def static_values(self) -> int:
        """Values a frame before deltas."""
        return len(self.filters if self.dct is None else self.dct)

    @property
    def shape(self) -> tuple[int, int, int]:
        """(channels, bands, frames)."""
        orders, frames = 1 + len(self.deltas), self.frames - 2 * self.trimmed_frames
        if self.delta_axis == "channels":
            return orders, self.static_values, frames
        return 1, orders * self.static_values, frames


@dataclass(frozen=True, eq=False)
class InputDescription:
    """One input of the network, which takes `(features - mean) / deviation`."""

    settings: Mapping[str, Any]  # the front end's own JSON; firmware_export never looks inside
    mean: Floats  # (channels, bands)
    deviation: Floats  # (channels, bands)
    tables: MelTables | None = None  # None for a front end that C does not compute

    def __post_init__(self) -> None:
        if self.mean.ndim != 2 or self.mean.shape != self.deviation.shape:
            raise ValueError("mean and deviation must both be (channels, bands)")
        if self.tables is not None and self.tables.shape[:2] != self.mean.shape:
            raise ValueError("the normalisation does not match the front end")


@dataclass(frozen=True, eq=False)
class Metadata:
    """`inputs` follows the order of the graph's inputs, and `classes` that of the values in its output."""

    classes: tuple[str, ...]
    time_axis: int | None = 2  # None leaves it to the compiler
    inputs: tuple[InputDescription, ...] = field(default=())
    output: OutputKind = "logits"  # what the values in the graph's output are
    credit: str = ""  # what the licence of the training data asks every copy to say

    def to_bytes(self) -> bytes:
        entry = {
            "version": VERSION,
            "classes": list(self.classes),
            "time_axis": self.time_axis,
            "inputs": [_pack_input(description) for description in self.inputs],
            "output": self.output,
            "credit": self.credit,
        }
        return json.dumps(entry, separators=(",", ":"), allow_nan=False).encode()

    @classmethod
    def from_bytes(cls, stored: bytes, *, source: object = None) -> "Metadata":
        """Read an entry. `source` names its file in messages."""
        name = "" if source is None else f"{source}: "
        try:
            entry = json.loads(stored)
            if entry["version"] > VERSION:
                raise InputError(f"{name}it was written by a newer lowasc (format {entry['version']}); upgrade it")
            return cls(
                tuple(map(str, entry["classes"])),
                None if entry["time_axis"] is None else int(entry["time_axis"]),
                tuple(map(_unpack_input, entry["inputs"])),
                _one_of(get_args(OutputKind), entry.get("output", "logits")),
                str(entry.get("credit", "")),
            )
        except InputError:
            raise
        except (ValueError, TypeError, KeyError, IndexError, OverflowError, RecursionError) as error:
            raise InputError(f"{name}its lowasc metadata is damaged ({error}); export it again") from error


def _one_of(choices: tuple[Any, ...], stored: object) -> Any:
    return choices[choices.index(stored)]


def _pack_input(description: InputDescription) -> dict[str, Any]:
    return {
        "settings": dict(description.settings),
        "mean": _pack(description.mean),
        "deviation": _pack(description.deviation),
        "tables": description.tables and _pack_tables(description.tables),
    }


def _unpack_input(entry: Mapping[str, Any]) -> InputDescription:
    tables = None if entry["tables"] is None else _unpack_tables(entry["tables"])
    return InputDescription(dict(entry["settings"]), _unpack(entry["mean"]), _unpack(entry["deviation"]), tables)


def filter_spans(filters: Floats) -> list[tuple[int, Floats]]:
    """Each filter's first bin that is not zero, and its weights from there to its last."""
    return [(int(np.argmax(row != 0)), np.trim_zeros(row)) for row in filters]


_NUMBERS = {item.name: item.type for item in fields(MelTables) if item.type in (int, float)}
_CHOICES = {
    item.name: item.type.__args__  # type: ignore[union-attr]
    for item in fields(MelTables)
    if getattr(item.type, "__origin__", None) is Literal
}
_SINCE_VERSION_2 = {"log_guard": "add", "log_scale": 1.0}
_MOST_FILTER_WEIGHTS = 1 << 26  # far above any real front end; keeps a damaged size from filling the memory


def _pack_tables(tables: MelTables) -> dict[str, Any]:
    return {
        **{name: kind(getattr(tables, name)) for name, kind in _NUMBERS.items()},
        **{name: getattr(tables, name) for name in _CHOICES},
        "window": _pack(tables.window),
        "filters": [[first, _pack(weights)] for first, weights in filter_spans(tables.filters)],
        "dct": None if tables.dct is None else _pack(tables.dct),
        "deltas": [_pack(delta) for delta in tables.deltas],
    }


def _unpack_tables(entry: Mapping[str, Any]) -> MelTables:
    entry = {**_SINCE_VERSION_2, **entry}
    values: dict[str, Any] = {name: kind(entry[name]) for name, kind in _NUMBERS.items()}
    values |= {name: _one_of(choices, entry[name]) for name, choices in _CHOICES.items()}
    if len(entry["filters"]) * values["fft_size"] > _MOST_FILTER_WEIGHTS:
        raise ValueError("the filters are too large")
    filters = np.zeros((len(entry["filters"]), values["fft_size"] // 2 + 1), np.float32)
    for row, (first, packed) in zip(filters, entry["filters"], strict=True):
        weights = _unpack(packed)
        row[first : first + len(weights)] = weights
    return MelTables(
        **values,
        window=_unpack(entry["window"]),
        filters=filters,
        dct=None if entry["dct"] is None else _unpack(entry["dct"]),
        deltas=tuple(map(_unpack, entry["deltas"])),
    )


def _pack(array: Floats) -> dict[str, Any]:
    return {"shape": list(array.shape), "float32": base64.b64encode(array.astype("<f4").tobytes()).decode()}


def _unpack(packed: Mapping[str, Any]) -> Floats:
    array = np.frombuffer(base64.b64decode(packed["float32"]), "<f4").astype(np.float32).reshape(packed["shape"])
    if not np.isfinite(array).all():
        raise ValueError("a table holds a value that is not finite")
    return array
