"""Operators that only move values."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from lowasc.conversion.draft import make_options
from lowasc.conversion.nodes import OnnxNode
from lowasc.conversion.operators.arithmetic import fixed
from lowasc.conversion.views import Unconvertible, Value, View, concatenate


def _setting(node: OnnxNode, name: str, given: Value | None, default: Any = None) -> Any:
    """A list that newer operator sets give as an input, and older ones as an attribute."""
    return node.get(name, default) if given is None or not given.size else fixed(given, name).ravel().tolist()


def _reshape(node: OnnxNode, x: View, shape: Value) -> View:
    return x.reshape([length or x.shape[axis] for axis, length in enumerate(fixed(shape, "shape").tolist())])


def _squeeze(node: OnnxNode, x: View, axes: Value | None = None) -> View:
    listed, like = _setting(node, "axes", axes), np.broadcast_to(0, x.shape)
    change = np.squeeze if node.kind == "Squeeze" else np.expand_dims
    return x.reshape(change(like, listed and tuple(listed)).shape)


def _nothing(x: View, axis: int) -> np.ndarray:
    return np.zeros(np.where(np.arange(x.ndim) == axis % x.ndim, 0, x.shape), np.float32)


def _slice(node: OnnxNode, x: View, *given: Value | None) -> Value:
    names = ("starts", "ends", "axes", "steps")
    starts, ends, axes, steps = (_setting(node, *pair) for pair in zip(names, [*given, *[None] * 4], strict=False))
    for start, end, axis, step in zip(
        starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True
    ):
        if not (span := range(x.shape[axis])[start:end:step]):
            return _nothing(x, axis)
        x = x.slice(axis, span)
    return x


def _split(node: OnnxNode, x: View, given: Value | None = None) -> list[Value]:
    axis, count = node.get("axis", 0), len(node.proto.output)
    ends = np.cumsum([0, *_setting(node, "split", given, [math.ceil(x.shape[axis] / count)] * count)]).tolist()
    spans = (range(x.shape[axis])[start:end] for start, end in pairwise(ends))
    return [x.slice(axis, span) if span else _nothing(x, axis) for span in spans]


def _pad(
    node: OnnxNode, x: View, pads: Value | None = None, value: Value | None = None, axes: Value | None = None
) -> View:
    widths = np.zeros((x.ndim, 2), int)
    widths[_setting(node, "axes", axes, range(x.ndim))] = np.reshape(_setting(node, "pads", pads), (2, -1)).T
    if (mode := node.get("mode", "constant")) == "constant":
        return x.pad(
            widths.tolist(), float(np.nan_to_num(np.ravel(_setting(node, "value", value, 0)).astype(np.float32)[0]))
        )
    return pad_with_itself(x, widths, mode)


def pad_with_itself(x: View, widths: np.ndarray, mode: Any) -> View:
    """`mode` is one of np.pad's."""
    for axis, (before, after) in enumerate(widths.tolist()):
        if before or after:
            indices = np.pad(np.arange(x.shape[axis]), (max(before, 0), max(after, 0)), mode)
            x = x.take(indices[max(-before, 0) : len(indices) + min(after, 0)], axis)
    return x


def tile(x: View, repeats: list[int]) -> View:
    for axis, count in enumerate(repeats):
        x = concatenate([x] * count, axis)
    return x


def _gather(node: OnnxNode, x: Value, indices: Value) -> View:
    axis = node.get("axis", 0) % x.ndim
    if isinstance(indices, np.ndarray):
        return x.take(indices, axis)  # type: ignore[return-value]
    shape, options = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), make_options("Gather", axis=axis)
    operands: list[int | np.ndarray] = [x.stored() if isinstance(x, View) else x, indices.stored()]
    dtype = x.dtype if isinstance(x, View) else np.float32 if x.dtype.kind == "f" else np.int32
    return indices.writer.view(indices.writer.emit("GATHER", operands, shape, options, dtype=dtype))


def _rearrange(node: OnnxNode, *operands: Value | None) -> View:
    """An operator that picks or overwrites values at constant places. Run on their numbers, it tells how."""
    data = (0, 2) if node.kind.startswith("Scatter") else (0,)
    if node.get("reduction", "none") != "none":
        raise Unconvertible("it accumulates values at scattered places")
    sources = [value for place, value in enumerate(operands) if place in data and value is not None]
    numbers = iter(np.split(np.arange(1.0, 1 + sum(value.size for value in sources)), [sources[0].size]))
    given = [
        next(numbers).reshape(value.shape)
        if place in data and value is not None
        else value
        if value is None
        else fixed(value, "places")
        for place, value in enumerate(operands)
    ]
    places = node.evaluate(given)[0].astype(int)
    if places.min() < 1:  # a zero of padding
        sources.append(np.zeros(1))
    return concatenate([value.reshape((-1,)) for value in sources], 0).take(places - 1, 0)


def _split_to_sequence(node: OnnxNode, x: View, given: Value | None = None) -> tuple[View, ...]:
    axis, lengths = node.get("axis", 0), np.array(1) if given is None else fixed(given, "lengths")
    whole = range(x.shape[axis])
    ends = np.cumsum([0, *(lengths if lengths.ndim else [lengths] * math.ceil(len(whole) / lengths))]).tolist()
    if given is None and not node.get("keepdims", 1):
        return tuple(x.take(index, axis) for index in whole)
    return tuple(x.slice(axis, whole[start:end]) for start, end in pairwise(ends))


def _join_sequence(node: OnnxNode, parts: tuple[Value, ...]) -> View:
    axis = node.get("axis")
    if node.get("new_axis"):
        parts = tuple(part.reshape(np.expand_dims(np.broadcast_to(0, part.shape), axis).shape) for part in parts)
    return concatenate(parts, axis)


def _depth_to_space(node: OnnxNode, x: View) -> View:
    (batch, channels, height, width), block = x.shape, node.get("blocksize")
    if node.kind == "SpaceToDepth":
        blocks = x.reshape((batch, channels, height // block, block, width // block, block))
        return blocks.transpose((0, 3, 5, 1, 2, 4)).reshape((batch, -1, height // block, width // block))
    if node.get("mode") == "CRD":
        blocks = x.reshape((batch, -1, block, block, height, width)).transpose((0, 1, 4, 2, 5, 3))
    else:
        blocks = x.reshape((batch, block, block, -1, height, width)).transpose((0, 3, 4, 1, 5, 2))
    return blocks.reshape((batch, -1, height * block, width * block))


def _resize(node: OnnxNode, x: View, *given: Value | None) -> View:
    scales, sizes = (given[0] if given else None, None) if node.opset < 11 else [*given, None, None][1:3]
    shape, axes = np.array(x.shape), node.get("axes", list(range(x.ndim)))
    shape[axes] = _setting(node, "sizes", sizes) or np.floor(shape[axes] * _setting(node, "scales", scales))
    grid = node.get("coordinate_transformation_mode", "asymmetric" if node.opset < 11 else "half_pixel")
    mode, rounding = node.get("mode", "nearest"), node.get("nearest_mode", "floor" if node.opset < 11 else "round")
    if mode == "nearest" and (grid, rounding, (shape % x.shape).any()) != ("asymmetric", "floor", False):
        # Each axis picks its places on its own, as running the operator on the numbers of its values tells.
        numbers = np.arange(x.size, dtype=np.float64).reshape(x.shape)
        settings = [value if value is None else fixed(value, "size") for value in given]
        picked = np.unravel_index(node.evaluate([numbers, *settings])[0].astype(int), x.shape)
        for axis, places in enumerate(picked):
            x = x.take(np.moveaxis(places, axis, 0).reshape(places.shape[axis], -1)[:, 0], axis)
        return x
    known = mode != "cubic" and not node.get("antialias") and grid != "tf_crop_and_resize"
    if not known or x.ndim not in (3, 4) or tuple(shape[:2]) != x.shape[:2]:
        raise Unconvertible("only nearest resizing, and linear resizing of one or two axes, have an operator")
    kind, options = (
        ("RESIZE_BILINEAR", "ResizeBilinear")
        if mode == "linear"
        else ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")
    )
    chosen = make_options(options, alignCorners=grid == "align_corners", halfPixelCenters="half_pixel" in grid)
    size = [1, *shape[2:].tolist()][-2:]
    resized = x.writer.emit(kind, [as_image(x), np.array(size)], (shape[0], *size, shape[1]), chosen)
    return from_image(x, resized)


def as_image(x: View) -> int:
    """(n, c, w) or (n, c, h, w) as the (n, h, w, c) tensor that TFLite's layers take."""
    if x.ndim not in (3, 4):
        raise Unconvertible(f"it has {x.ndim - 2} spatial axes, and a microcontroller's layers have one or two")
    return x.transpose((0, *range(2, x.ndim), 1)).stored((x.shape[0], *(1, *x.shape[2:])[-2:], x.shape[1]))


def from_image(like: View, tensor: int) -> View:
    """The inverse of `as_image(like)`, for a layer's result."""
    atoms = tuple(like.writer.draft.shape(tensor))
    return View(like.writer, tensor, atoms, ((0,), (3,), *((1,), (2,))[4 - like.ndim :]))


LOWERINGS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Identity", "Dropout"), lambda node, x, *settings: x),
    **dict.fromkeys(("Squeeze", "Unsqueeze"), _squeeze),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _depth_to_space),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    "Concat": lambda node, *values: concatenate(values, node.get("axis")),
    "Expand": lambda node, x, shape: x.broadcast_to(np.broadcast_shapes(x.shape, tuple(fixed(shape, "shape")))),
    "Flatten": lambda node, x: x.reshape((math.prod(x.shape[: node.get("axis", 1)]), -1)),
    "Gather": _gather,
    "ConcatFromSequence": _join_sequence,
    "SequenceAt": lambda node, parts, place: parts[fixed(place, "place").item()],
    "SequenceConstruct": lambda node, *parts: parts,
    "SplitToSequence": _split_to_sequence,
    **dict.fromkeys(
        ("GatherElements", "GatherND", "ScatterElements", "ScatterND", "ReverseSequence", "CenterCropPad"), _rearrange
    ),
    "Pad": _pad,
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Tile": lambda node, x, repeats: tile(x, fixed(repeats, "repeats").tolist()),
    "Transpose": lambda node, x: x.transpose(node.get("perm", range(x.ndim)[::-1])),
    "Trilu": lambda node, x, k=0: x * (np.triu if node.get("upper", 1) else np.tril)(np.ones(x.shape[-2:]), k),
}
