"""Operators that pick values by index, and those that make tensors from shapes."""

import math
from dataclasses import replace

import numpy as np

from firmware_export.ir.formulas import A
from firmware_export.ir.lowering.site import Site, require
from firmware_export.ir.network import Gather, Map, Value, constant_value, joined, sliced, type_limits

_MOST_FRAME_PARTS = 16


def picked(site: Site, source: Value, axis: int, picks: np.ndarray) -> Value:
    """The indices of `source` along an axis. Evenly spaced ones are a slice."""
    require(picks.size and picks.min() >= 0 and picks.max() < source.shape[axis], "an index that does not exist")
    start, stride = int(picks[0]), int(picks[1] - picks[0]) if picks.size > 1 else 1
    if stride and (np.diff(picks) == stride).all():
        kept = range(start, start + stride * picks.size, stride)
        return source if kept == range(source.shape[axis]) else site.append(sliced(site.name, source, axis, kept))
    return _gathered(site, source, axis, constant_value(picks.astype(np.int32)))


def _gathered(site: Site, source: Value, axis: int, picks: Value) -> Value:
    picks = site.reshaped(picks, [picks.size if index == axis else 1 for index in range(len(source.shape))])
    return site.add(Gather, [source, picks], replace(source.resized(axis, picks.size), data=None), axis=axis)


def _gather(site: Site) -> None:
    source, picks = map(site.input, (1, 0) if site.operator.name == "EMBEDDING_LOOKUP" else (0, 1))
    site.check_types(picks, allowed=["int32", "int64"])
    require(not site.option("batch_dims"), "batch dimensions")
    axis = site.axis(site.option("axis"), len(source.shape))
    if picks.data is None:
        return site.give(_gathered(site, source, axis, picks))
    frames = picks.data.astype(np.int64)
    alike = frames.ndim == 2 and (frames - frames[:, :1] == frames[0] - frames[0, 0]).all()
    if alike and frames.shape[1] <= _MOST_FRAME_PARTS and len(np.unique(np.diff(frames.ravel()))) > 1:
        # Overlapping frames, as tf.signal.frame cuts them. As slices side by side they stream.
        parts = [picked(site, source, axis, column) for column in frames.T]
        parts = [site.reshaped(part, (*part.shape[: axis + 1], 1, *part.shape[axis + 1 :])) for part in parts]
        whole = replace(parts[0].resized(axis + 1, len(parts)), data=None)
        return site.give(site.append(joined(site.name, parts, axis + 1, whole)))
    return site.give(picked(site, source, axis, frames.ravel()))


def _gather_points(site: Site) -> None:
    source, points = site.input(), site.constant(1)
    indexed = source.shape[: points.shape[-1]]
    rows = site.reshaped(source, (math.prod(indexed), source.size // math.prod(indexed)))
    site.give(picked(site, rows, 0, np.ravel_multi_index(tuple(points.reshape(-1, len(indexed)).T), indexed)))


def _mirror_pad(site: Site) -> None:
    value = site.input()
    for axis, margins in enumerate(site.constant(1).reshape(-1, 2).tolist()):
        require(0 <= min(margins) <= max(margins) <= value.shape[axis], "padding that is negative or too long")
        mode = "symmetric" if site.option("mode") == "SYMMETRIC" else "reflect"
        value = picked(site, value, axis, np.pad(np.arange(value.shape[axis]), margins, mode))  # type: ignore[call-overload]
    site.give(value)


def _tile(site: Site) -> None:
    value = site.input()
    require(value.size * math.prod(site.integers(1)) == site.output.size, "an output of another size")
    for axis, times in enumerate(site.integers(1)):
        value = picked(site, value, axis, np.tile(np.arange(value.shape[axis]), times))
    site.give(value)


def _broadcast(site: Site) -> None:
    source, target = site.input(), site.output
    require(source.dtype == target.dtype, "tensors of different types")
    if source.data is not None:
        return site.give(constant_value(np.broadcast_to(source.data, target.shape)))
    (source, _), shape = site.aligned([source, target])
    return site.add_shaped(Map, [source], shape, formula=A, limits=type_limits(target.dtype))


def _fill(site: Site) -> None:
    require(math.prod(site.integers(0)) == site.output.size, "an output whose shape is not the one asked for")
    site.give(constant_value(np.full(site.output.shape, site.constant(1).item(), site.output.dtype)))


def _known_result(site: Site) -> None:
    name, target = site.operator.name, site.output
    if name == "SHAPE":
        index = site.operator.inputs[0]
        shape = site.builder.graph.tensors[index].shape
        result = np.array(site.builder.values[index].shape[: len(shape)] if index in site.builder.values else shape)
    elif name == "BROADCAST_ARGS":
        result = np.array(np.broadcast_shapes(site.integers(0), site.integers(1)))
    elif name == "RANGE":
        result = site.constant(0) + site.constant(2) * np.arange(target.size)
    else:
        result = np.zeros(target.shape)
    site.give(constant_value(result.astype(target.dtype)))


OPERATORS = {
    **dict.fromkeys(("GATHER", "EMBEDDING_LOOKUP"), _gather),
    **dict.fromkeys(("SHAPE", "BROADCAST_ARGS", "RANGE", "ZEROS_LIKE"), _known_result),
    "GATHER_ND": _gather_points,
    "MIRROR_PAD": _mirror_pad,
    "TILE": _tile,
    "BROADCAST_TO": _broadcast,
    "FILL": _fill,
}
