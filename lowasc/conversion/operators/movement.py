"""Operators that only move values."""

import math
from collections.abc import Callable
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


def _slice(node: OnnxNode, x: View, *given: Value | None) -> View:
    names = ("starts", "ends", "axes", "steps")
    starts, ends, axes, steps = (_setting(node, *pair) for pair in zip(names, [*given, *[None] * 4], strict=False))
    for start, end, axis, step in zip(
        starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True
    ):
        if not (span := range(x.shape[axis])[start:end:step]):
            return np.zeros(np.where(np.arange(x.ndim) == axis % x.ndim, 0, x.shape), np.float32)  # type: ignore[return-value]
        x = x.slice(axis, span)
    return x


def _split(node: OnnxNode, x: View, given: Value | None = None) -> list[View]:
    axis, count = node.get("axis", 0), len(node.proto.output)
    ends = np.cumsum([0, *_setting(node, "split", given, [math.ceil(x.shape[axis] / count)] * count)]).tolist()
    return [x.slice(axis, range(x.shape[axis])[ends[part] : ends[part + 1]]) for part in range(count)]


def _pad(
    node: OnnxNode, x: View, pads: Value | None = None, value: Value | None = None, axes: Value | None = None
) -> View:
    widths = np.zeros((x.ndim, 2), int)
    widths[_setting(node, "axes", axes, range(x.ndim))] = np.reshape(_setting(node, "pads", pads), (2, -1)).T
    if (mode := node.get("mode", "constant")) == "constant":
        return x.pad(widths.tolist(), max(np.ravel(_setting(node, "value", value, 0))[0], np.finfo(np.float32).min))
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


def _gather_nd(node: OnnxNode, x: View, given: Value) -> View:
    indices = fixed(given, "indices")
    if node.get("batch_dims", 0):
        raise Unconvertible("it gathers by batch")
    indexed = x.shape[: indices.shape[-1]]
    flat = np.ravel_multi_index(tuple(np.moveaxis(indices, -1, 0)), indexed, mode="wrap")
    return x.reshape((-1, *x.shape[len(indexed) :])).take(flat, 0)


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
    known = (mode == "linear" and not node.get("antialias")) or (
        mode == "nearest" and (rounding == "floor") == (grid == "asymmetric")
    )
    if not known or x.ndim not in (3, 4) or tuple(shape[:2]) != x.shape[:2]:
        raise Unconvertible("only nearest and linear resizing of one or two axes have an operator")
    kind, options = (
        ("RESIZE_BILINEAR", "ResizeBilinear")
        if mode == "linear"
        else ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")
    )
    settings = make_options(options, alignCorners=grid == "align_corners", halfPixelCenters="half_pixel" in grid)
    size = [1, *shape[2:].tolist()][-2:]
    resized = x.writer.emit(kind, [as_image(x), np.array(size)], (shape[0], *size, shape[1]), settings)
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
    "Gather": lambda node, x, indices: x.take(fixed(indices, "indices"), node.get("axis", 0)),
    "GatherND": _gather_nd,
    "Pad": _pad,
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Tile": lambda node, x, repeats: tile(x, fixed(repeats, "repeats").tolist()),
    "Transpose": lambda node, x: x.transpose(node.get("perm", range(x.ndim)[::-1])),
    "Trilu": lambda node, x, k=0: x * (np.triu if node.get("upper", 1) else np.tril)(np.ones(x.shape[-2:]), k),
}
