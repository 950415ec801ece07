"""The entry that makes one of our .tflite files enough by itself: classes, time axis and front ends.

It is stored as UTF-8 JSON under the metadata name `ENTRY_NAME`. Arrays are base64 of little-endian float32.
"""

import base64
import json
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from typing import Any, Literal, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

from firmware_export.errors import InputError

ENTRY_NAME = "lowasc"
VERSION = 2

Floats = NDArray[np.float32]
OutputKind = Literal["logits", "softmax", "sigmoid"]
NO_CEILING = 1e30


@dataclass(frozen=True, eq=False, kw_only=True)
class FrameTables:
    """How a front end that C computes takes mono audio to frames, and their spectra to bands.

    A recording is cut to `clip_samples` (keeping its start or its centre), or filled up to it at its end.
    Frame t holds `len(window)` samples from `t * hop - lead`, with zeros outside the clip.
    For centred frames, `lead = fft_size // 2 - (fft_size - len(window)) // 2`.
    """

    sample_rate: int  # Hz
    clip_samples: int
    frames: int  # before deltas trim any
    hop: int
    lead: int
    fft_size: int
    window: Floats  # (window samples,), without the zeros that fill it up to fft_size
    filters: Floats  # (mel bands, fft_size // 2 + 1); only the span of each that is not zero gets stored
    fill: Literal["zeros", "repeat"] = "zeros"
    cut: Literal["start", "centre"] = "start"

    def __post_init__(self) -> None:
        if min(self.sample_rate, self.clip_samples, self.frames, self.hop, len(self.filters)) < 1:
            raise ValueError("the front end's sizes must be positive")
        if self.window.ndim != 1 or not 0 <= self.lead < len(self.window) <= self.fft_size or self.fft_size % 2:
            raise ValueError("the window must fit an FFT of even size")
        if self.filters.shape[1:] != (self.fft_size // 2 + 1,):
            raise ValueError("the filters do not match the FFT")

    @property
    def delta_width(self) -> int:
        """The frames that each frame of features draws on."""
        return 1

    @property
    def trimmed_frames(self) -> int:
        """The frames dropped at each end."""
        return 0

    @property
    def shape(self) -> tuple[int, int, int]:
        """(channels, bands, frames)."""
        return 1, len(self.filters), self.frames


@dataclass(frozen=True, eq=False, kw_only=True)
class MelTables(FrameTables):
    """All that C needs to compute log-mel or MFCC features.

    1. Before the clip is framed, each sample loses `preemphasis` times the one before it.
    2. `mel = filters @ abs(rfft(frame * window, fft_size)) ** power`, for samples in [-1, 1).
    3. `mel` has `log_offset` added, or is raised to it if `log_guard` is "floor".
    4. `value = min(log_scale * ln(mel) + log_shift, log_ceiling)`, then `dct @ value` if there is a `dct`.
    5. Each of `deltas` is applied along time to those values, and appended along `delta_axis`.
    """

    preemphasis: float = 0.0
    power: Literal[1, 2] = 1
    log_offset: float = 2.0**-52
    log_guard: Literal["add", "floor"] = "add"
    log_scale: float = 1.0
    log_shift: float = 0.0
    log_ceiling: float = NO_CEILING
    dct: Floats | None = None  # (coefficients, mel bands)
    # Each is (width,), of one odd width: the delta at frame t is the sum of taps[k] * value[t + k - width // 2].
    deltas: tuple[Floats, ...] = ()
    delta_axis: Literal["bands", "channels"] = "bands"
    delta_edges: Literal["repeat", "trim"] = "repeat"  # repeat the clip's end frames, or drop those that would need to

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dct is not None and self.dct.shape[1:] != (len(self.filters),):
            raise ValueError("the DCT does not match the filters")
        if any(taps.shape != (self.delta_width,) for taps in self.deltas):
            raise ValueError("the delta filters must have one odd width")
        if not (self.log_offset >= np.finfo(np.float32).tiny and self.log_scale > 0):
            raise ValueError("the logarithm's offset and scale must be positive")
        if not 0 <= self.preemphasis <= 1:
            raise ValueError("the pre-emphasis must be from 0 to 1")

    @property
    def delta_width(self) -> int:
        return len(self.deltas[0]) | 1 if self.deltas else 1

    @property
    def trimmed_frames(self) -> int:
        return self.delta_width // 2 if self.delta_edges == "trim" else 0

    @property
    def static_values(self) -> int:
        """Values a frame before deltas."""
        return len(self.filters if self.dct is None else self.dct)

    @property
    def shape(self) -> tuple[int, int, int]:
        orders, frames = 1 + len(self.deltas), self.frames - 2 * self.trimmed_frames
        if self.delta_axis == "channels":
            return orders, self.static_values, frames
        return 1, orders * self.static_values, frames


@dataclass(frozen=True, eq=False, kw_only=True)
class MicroTables(FrameTables):
    """All that C needs to compute TFLite Micro's micro front end. Every table holds whole numbers.

    1. A frame is multiplied by the window, in 4096ths, and shifted up to fill 16 bits.
    2. A 16-bit real FFT divides by its radix in each pass: by 2 in the first if need be, and then by 4.
    3. A band's level is the root of `filters @ power`, shifted back down.
    4. Its noise, in 1024ths, moves towards the level by `smoothing`. The level loses it, but keeps `least_share`.
    5. With a `gain_curve`, the level is multiplied by a gain that falls with the noise, and small results shrink.
    6. The feature is `unit` times 64 ln(level * fft_size / 64), rounded and at least 0.
    """

    roots: Floats  # (3 * fft_size // 4 + 1, 2): exp(-2 pi i k / fft_size), in 32767ths
    smoothing: Floats  # (bands,), in 16384ths
    least_share: int  # in 16384ths
    gain_curve: Floats | None  # (33, 3): for noise of each bit length, a parabola's start, slope and bend
    log_curve: Floats  # (129,): log2(1 + x) - x over x from 0 to 1, in 65536ths
    unit: float = 1 / 25.6  # as TensorFlow's and microWakeWord's training scale it

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 32 <= self.fft_size <= 2048 or self.fft_size.bit_count() > 1:
            raise ValueError("the micro front end's FFT must be a power of two from 32 to 2048")
        curve = (33, 3) if self.gain_curve is None else self.gain_curve.shape
        found = (self.roots.shape, self.smoothing.shape, curve, self.log_curve.shape)
        if found != ((3 * self.fft_size // 4 + 1, 2), (len(self.filters),), (33, 3), (129,)):
            raise ValueError("the micro front end's tables have the wrong sizes")

    @property
    def ratio_shift(self) -> int:
        """The bits dropped from a level times its gain, which leave its ratio to the noise in 4096ths."""
        return 16 - self.fft_size.bit_length()


@dataclass(frozen=True, eq=False)
class InputDescription:
    """One input of the network, which takes `(features - mean) / deviation`."""

    settings: Mapping[str, Any]  # the front end's own JSON; firmware_export never looks inside
    mean: Floats  # (channels, bands)
    deviation: Floats  # (channels, bands)
    tables: MelTables | MicroTables | None = None  # None for a front end that C does not compute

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


_TABLE_KINDS: dict[str, type[MelTables | MicroTables]] = {"mel": MelTables, "micro": MicroTables}
_MOST_FILTER_WEIGHTS = 1 << 26  # far above any real front end; keeps a damaged size from filling the memory


def _pack_tables(tables: MelTables | MicroTables) -> dict[str, Any]:
    entry: dict[str, Any] = {"kind": "micro" if isinstance(tables, MicroTables) else "mel"}
    for item in fields(tables):
        value = getattr(tables, item.name)
        if item.name == "filters":
            value = [[first, _pack(weights)] for first, weights in filter_spans(value)]
        elif item.name == "deltas":
            value = list(map(_pack, value))
        entry[item.name] = _pack(value) if isinstance(value, np.ndarray) else value
    return entry


def _unpack_tables(entry: Mapping[str, Any]) -> MelTables | MicroTables:
    """What version 1 lacks takes its default."""
    kind = _TABLE_KINDS[entry["kind"]] if "kind" in entry else MelTables
    values = {item.name: _unpack_field(item, entry) for item in fields(kind) if item.name in entry}
    return kind(**values)


def _unpack_field(item: Field[Any], entry: Mapping[str, Any]) -> Any:
    stored = entry[item.name]
    if item.name == "filters":
        return _unpack_filters(stored, int(entry["fft_size"]))
    if item.name == "deltas":
        return tuple(map(_unpack, stored))
    if item.type in (int, float):
        if not abs(stored) <= NO_CEILING:
            raise ValueError(f"{item.name} is out of range")
        return int(stored) if item.type is int else float(stored)
    if get_origin(item.type) is Literal:
        return _one_of(get_args(item.type), stored)
    return None if stored is None and type(None) in get_args(item.type) else _unpack(stored)


def _unpack_filters(spans: list[Any], fft_size: int) -> Floats:
    if len(spans) * fft_size > _MOST_FILTER_WEIGHTS:
        raise ValueError("the filters are too large")
    filters = np.zeros((len(spans), fft_size // 2 + 1), np.float32)
    for row, (first, packed) in zip(filters, spans, strict=True):
        weights = _unpack(packed)
        row[first : first + len(weights)] = weights
    return filters


def _pack(array: Floats) -> dict[str, Any]:
    return {"shape": list(array.shape), "float32": base64.b64encode(array.astype("<f4").tobytes()).decode()}


def _unpack(packed: Mapping[str, Any]) -> Floats:
    array = np.frombuffer(base64.b64decode(packed["float32"]), "<f4").astype(np.float32).reshape(packed["shape"])
    if not np.isfinite(array).all():
        raise ValueError("a table holds a value that is not finite")
    return array
