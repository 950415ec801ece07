"""Operators that move values without changing them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from firmware_export.ir.lowering.site import Site, require
from firmware_export.ir.network import Copy, Value, Window, constant_value, joined, sliced

RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_MISFIT = "an output whose shape does not follow from its inputs"


def _check_types(*values: Value) -> None:
    require(len({value.dtype for value in values}) == 1, "tensors of different types")


def _add_copy(site: Site, shape: Sequence[int], windows: Sequence[Window], fill: float | None = None) -> None:
    _check_types(site.input(), site.output)
    order = tuple(range(len(shape)))
    site.add_shaped(Copy, [site.input()], shape, order=order, windows=[tuple(windows)], fill=fill)


def _reshape(site: Site) -> None:
    site.give(site.input())


def _transpose(site: Site) -> None:
    source, rank = site.input(), len(site.input().shape)
    _check_types(source, site.output)
    order = tuple(site.axis(axis, rank) for axis in site.integers(1))
    require(sorted(order) == list(range(rank)), "an order that is no permutation")
    site.add_shaped(Copy, [source], [source.shape[axis] for axis in order], order=order, windows=[(Window(),) * rank])


def _pad(site: Site) -> None:
    margins = site.constant(1).reshape(-1, 2).tolist()
    require(min(map(min, margins)) >= 0, "negative padding")
    shape = [length + sum(margin) for length, margin in zip(site.input().shape, margins, strict=True)]
    fill = site.constant(2).astype(site.output.dtype).item() if site.has(2) else site.output.zero_point
    _add_copy(site, shape, [Window(before=before) for before, _ in margins], fill)


def _add_slice(site: Site, ranges: Sequence[range]) -> None:
    windows = [Window(stride=kept.step if len(kept) > 1 else 1, before=-kept.start) for kept in ranges]
    _add_copy(site, [len(kept) for kept in ranges], windows)


def _slice(site: Site) -> None:
    bounds = list(zip(site.input().shape, site.integers(1), site.integers(2), strict=True))
    require(all(0 <= start <= length - max(size, 0) for length, start, size in bounds), "bounds outside the input")
    ranges = [range(start, length if size < 0 else start + size) for length, start, size in bounds]
    source, shape, result = site.input(), tuple(map(len, ranges)), site.operator.outputs[0]
    if not (site.builder.depth and site.builder.graph.tensors[result].free_axes and shape[1:] == source.shape[1:]):
        return _add_slice(site, ranges)
    # A loop cuts out what lies before or after the step that it writes. Its length changes from turn to turn.
    pieces = _pieces(site, source, 0, ranges[0]) or [constant_value(np.zeros(shape, source.dtype))]
    site.builder.values[result] = pieces[0] if len(pieces) == 1 else replace(source, shape=shape, data=None)
    return _add_concatenation(site, pieces, 0) if len(pieces) > 1 else None


def _strided_slice(site: Site) -> None:
    lengths, ranges = list(site.input().shape), []
    entries = list(zip(site.integers(1), site.integers(2), site.integers(3), strict=True))
    for position, (start, stop, step) in enumerate(entries):
        masks = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
        from_edge, to_edge, ellipsis, new, single = (site.option(f"{mask}_mask") >> position & 1 for mask in masks)
        if ellipsis:
            later = len(entries) - position - 1 - (site.option("new_axis_mask") >> position + 1).bit_count()
            ranges += [range(lengths.pop(0)) for _ in range(len(lengths) - later)]
        elif not new:
            stop += start if site.option("offset") else 0
            indices = range(lengths.pop(0))
            kept = indices[None if from_edge else start : None if to_edge or single else stop : step]
            ranges.append(kept[:1] if single else kept)
    _add_slice(site, [*ranges, *map(range, lengths)])


def _concatenate(site: Site) -> None:
    target, rank = site.output, len(site.output.shape)
    axis = site.axis(site.option("axis"), rank)
    parts = [site.input(position) for position in range(len(site.operator.inputs))]
    if site.operator.name == "PACK":
        parts = [site.reshaped(part, (*part.shape[:axis], 1, *part.shape[axis:])) for part in parts]
    _check_types(target, *parts)
    require(site.option("fused_activation_function", "NONE") == "NONE", "a fused activation")
    require(target.dtype.kind != "u" or len({(part.scale, part.zero_point) for part in parts}) == 1, "several scales")
    total = sum(part.shape[axis] for part in parts)
    require(all((*part.shape[:axis], total, *part.shape[axis + 1 :]) == target.shape for part in parts), _MISFIT)
    _add_concatenation(site, [part for part in parts if part.size], axis)


def _add_concatenation(site: Site, parts: Sequence[Value], axis: int) -> None:
    """Long lists come as concatenations of concatenations, and are taken as one."""
    pieces = site.builder.construction.pieces
    parts = [piece for part in parts for piece in (pieces[part][1] if pieces.get(part, [None])[0] == axis else [part])]
    if len(parts) == 1:
        return site.give(parts[0])
    if len(parts) > 2 or site.builder.depth or parts[0].shape == parts[1].shape:  # else perhaps a state and new steps
        pieces[site.output] = axis, list(parts)
    site.append(joined(site.name, parts, axis, site.output))
    return None


def _split(site: Site) -> None:
    source_position, axis_position = (1, 0) if site.operator.name == "SPLIT" else (0, 2)
    source, start = site.input(source_position), 0
    rank = len(source.shape)
    axis = site.axis(site.integers(axis_position)[0], rank)
    for part in map(site.builder.value, site.operator.outputs):
        _check_types(source, part)
        require((*part.shape[:axis], source.shape[axis], *part.shape[axis + 1 :]) == source.shape, _MISFIT)
        site.append(sliced(site.name, source, axis, range(start, start + part.shape[axis]), part))
        start += part.shape[axis]
    require(start == source.shape[axis], _MISFIT)


def _unpack(site: Site) -> None:
    source, axis = site.input(), site.axis(site.option("axis"), len(site.input().shape))
    require(len(site.operator.outputs) == source.shape[axis], _MISFIT)
    for index in range(source.shape[axis]):
        site.give(site.append(sliced(site.name, source, axis, range(index, index + 1))), index)


def _reverse(site: Site) -> None:
    shape = site.input().shape
    axes = {site.axis(axis, len(shape)) for axis in site.integers(1)}
    _add_slice(site, [range(length)[:: -1 if axis in axes else 1] for axis, length in enumerate(shape)])


def _update_slice(site: Site) -> None:
    """At a known place, as in the turns of a loop, this is a concatenation of the new part and what lies around it."""
    whole, part = site.input(), site.input(1)
    _check_types(whole, part, site.output)
    axis, *others = [axis for axis, (a, b) in enumerate(zip(whole.shape, part.shape, strict=True)) if a != b] or [0]
    require(not others and whole.shape == site.output.shape, "a part that is shorter along several axes")
    start = min(max(site.integers(2)[axis], 0), whole.shape[axis] - part.shape[axis])
    before, after = range(start), range(start + part.shape[axis], whole.shape[axis])
    _add_concatenation(site, [*_pieces(site, whole, axis, before), part, *_pieces(site, whole, axis, after)], axis)


def _pieces(site: Site, whole: Value, axis: int, wanted: range) -> list[Value]:
    """A stretch of a tensor. Of a concatenation, that is its parts, so that no turn of a loop copies the others'."""
    known, pieces, offset = site.builder.construction.pieces.get(whole), [], 0
    for piece in known[1] if known and known[0] == axis else [whole]:
        length = piece.shape[axis]
        if kept := range(max(wanted.start - offset, 0), min(wanted.stop - offset, length)):
            pieces.append(piece if len(kept) == length else site.append(sliced(site.name, piece, axis, kept)))
        offset += length
    return pieces


OPERATORS = {
    "UNPACK": _unpack,
    "REVERSE_V2": _reverse,
    "DYNAMIC_UPDATE_SLICE": _update_slice,
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(("PAD", "PADV2"), _pad),
    **dict.fromkeys(("CONCATENATION", "PACK"), _concatenate),
    **dict.fromkeys(("SPLIT", "SPLIT_V"), _split),
    "TRANSPOSE": _transpose,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
}
