"""Operators that change the resolution: resizes, transposed convolutions, and blocks moved between axes."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from firmware_export.ir.fixed_point import round_away
from firmware_export.ir.formulas import A, B, C, apply, operand
from firmware_export.ir.lowering.indexing import picked
from firmware_export.ir.lowering.layers import layer_fields
from firmware_export.ir.lowering.site import MAX_TENSOR_SIZE, Site, require
from firmware_export.ir.network import Convolution, Copy, Value, Window, constant_value


def _lengths(site: Site) -> list[tuple[int, int, int]]:
    """The two resized axes, each with its length before and after."""
    source, target = site.input().shape, site.output.shape
    require(len(source) == len(target) == 4, "tensors that are not four-dimensional")
    return [(axis, source[axis], target[axis]) for axis in (1, 2)]


def _spacing(site: Site, inputs: int, outputs: int) -> tuple[int, int]:
    """The distance between outputs, as a fraction of that between inputs."""
    return (inputs - 1, outputs - 1) if site.option("align_corners") and outputs > 1 else (inputs, outputs)


def _resize_nearest(site: Site) -> None:
    value, offset = site.input(), np.float32(0.5 * site.option("half_pixel_centers"))
    for axis, inputs, outputs in _lengths(site):
        places = (np.arange(outputs, dtype=np.float32) + offset) * np.divide(
            *_spacing(site, inputs, outputs), dtype="f"
        )
        picks = round_away(places) if site.option("align_corners") else np.floor(places)
        value = picked(site, value, axis, np.minimum(picks, inputs - 1).astype(int))
    site.give(value)


def _resize_bilinear(site: Site) -> None:
    site.check_types(site.input(), site.output)
    corners, weights, centred = [site.input()], [], site.option("half_pixel_centers")
    one = 1024 if site.output.scale else 1.0
    for axis, inputs, outputs in _lengths(site):
        above, below = _spacing(site, inputs, outputs)
        if site.output.scale:
            step = (1024 * above + below // 2) // below
            places = np.arange(outputs, dtype=np.int32) * step + (step // 2 - 512) * centred
        else:
            half = np.float32(0.5 * centred)
            places = (np.arange(outputs, dtype=np.float32) + half) * (np.float32(above) / np.float32(below)) - half
        sides = [np.clip(side(places / one), 0, inputs - 1).astype(int) for side in (np.floor, np.ceil)]
        fractions = (places - sides[0] * one).astype(places.dtype)
        weights.append(constant_value(fractions.reshape(-1, *[1] * (3 - axis))))
        corners = [picked(site, corner, axis, side) for corner in corners for side in sides]
    down, across, first, third = operand(4), operand(5), A, C
    if site.output.dtype == np.int16:
        first, third = apply("int64", A), apply("int64", C)
    top, bottom = first * (one - across) + B * across, third * (one - across) + operand(3) * across
    total = top * (one - down) + bottom * down
    site.map(apply("int32", (total + 2**19 - (total < 0)) >> 20) if site.output.scale else total, [*corners, *weights])


def _rearranged(site: Site, value: Value, split: Sequence[int], order: Sequence[int], shape: Sequence[int]) -> Value:
    return site.reshaped(site.transposed(site.reshaped(value, split), order), shape)


def _depth_to_space(site: Site, value: Value, down: int, across: int) -> Value:
    batch, height, width, depth = value.shape
    channels = depth // (down * across)
    split, shape = (batch, height, width, down, across, channels), (batch, height * down, width * across, channels)
    return _rearranged(site, value, split, (0, 1, 3, 2, 4, 5), shape)


def _shifted(site: Site, value: Value, befores: Sequence[int], lengths: Sequence[int]) -> Value:
    """Padded or cropped along the axes from 1 on."""
    shape, rest = (value.shape[0], *lengths, *value.shape[len(lengths) + 1 :]), len(value.shape) - len(lengths) - 1
    windows = (Window(), *(Window(before=before) for before in befores), *[Window()] * rest)
    if shape == value.shape and not any(befores):
        return value
    pads = any(map(Window.pads, windows, value.shape, shape))
    fields = {"order": tuple(range(len(shape))), "windows": [windows], "fill": value.zero_point if pads else None}
    return site.add(Copy, [value], replace(value, shape=shape, data=None), **fields)


def _move_blocks(site: Site) -> None:
    source, block = site.input(), site.option("block_size")
    batch, height, width, channels = source.shape
    if site.operator.name == "DEPTH_TO_SPACE":
        return site.give(_depth_to_space(site, source, block, block))
    split = batch, height // block, block, width // block, block, channels
    return site.give(_rearranged(site, source, split, (0, 1, 3, 2, 4, 5), site.output.shape))


def _space_to_batch(site: Site) -> None:
    source, blocks, margins = site.input(), site.integers(1), site.constant(2).reshape(-1, 2)
    lengths, rank = (margins.sum(1) + source.shape[1 : len(blocks) + 1]).tolist(), 2 * len(blocks) + 1
    padded = _shifted(site, source, margins[:, 0].tolist(), lengths)
    pairs = itertools.chain(*((length // block, block) for length, block in zip(lengths, blocks, strict=True)))
    split = source.shape[0], *pairs, math.prod(source.shape[len(blocks) + 1 :])
    site.give(_rearranged(site, padded, split, (*range(2, rank, 2), 0, *range(1, rank, 2), rank), site.output.shape))


def _batch_to_space(site: Site) -> None:
    source, blocks, crops = site.input(), site.integers(1), site.constant(2).reshape(-1, 2)
    count, batch = len(blocks), source.shape[0] // math.prod(blocks)
    lengths, depth = source.shape[1 : count + 1], math.prod(source.shape[count + 1 :])
    order = count, *itertools.chain(*((count + 1 + axis, axis) for axis in range(count))), 2 * count + 1
    spread = np.multiply(lengths, blocks)
    whole = _rearranged(site, source, (*blocks, batch, *lengths, depth), order, (batch, *spread.tolist(), depth))
    site.give(_shifted(site, whole, (-crops[:, 0]).tolist(), (spread - crops.sum(1)).tolist()))


def _transposed_convolution(site: Site) -> None:
    """An ordinary convolution with a set of filters for each place within a stride, whose results are interleaved."""
    source, target, strides = site.input(2), site.output, (site.option("stride_h"), site.option("stride_w"))
    fields = layer_fields(site, source, site.stored(1), 0, bias_at=3)
    weights, windows, lengths, crops = fields["weights"], [], [], []
    require(weights.shape[3] == source.shape[3] and len(target.shape) == 4, "weights that do not fit the input")
    require(min(strides) > 0 and math.prod(strides) * weights.size <= MAX_TENSOR_SIZE, "an impossible stride")
    for size, stride, outputs in zip(weights.shape[1:3], strides, target.shape[1:3], strict=True):
        inputs = (outputs - (1 if site.option("padding") == "SAME" else size)) // stride + 1
        crops.append(max((inputs - 1) * stride + size - outputs, 0) // 2)
        windows.append(Window(-(-size // stride), before=(size - 1) // stride))
        lengths.append(-(-(outputs + crops[-1]) // stride))
    (down, across), (height, width), filters = strides, (window.size for window in windows), len(weights)
    margins = (0, 0), (0, height * down - weights.shape[1]), (0, width * across - weights.shape[2]), (0, 0)
    by_place = np.pad(weights, margins).reshape(filters, height, down, width, across, -1)[:, ::-1, :, ::-1]
    fields["weights"] = by_place.transpose(2, 4, 0, 1, 3, 5).reshape(down * across * filters, height, width, -1)
    copies = np.tile(np.arange(filters), down * across)
    fields |= {name: fields[name][copies] for name in ("bias", "rescale", "weight_scales") if name in fields}
    result = replace(target, shape=(source.shape[0], *lengths, len(copies)))
    whole = _depth_to_space(site, site.add(Convolution, [source], result, windows=tuple(windows), **fields), *strides)
    site.give(_shifted(site, whole, [-crop for crop in crops], target.shape[1:3]))


OPERATORS = {
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), _move_blocks),
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
    "RESIZE_BILINEAR": _resize_bilinear,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "TRANSPOSE_CONV": _transposed_convolution,
}
