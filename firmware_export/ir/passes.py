"""Rewrites that leave every output the same: folding what converters leave behind, and fusing pools."""

from dataclasses import replace

import numpy as np

from firmware_export.ir.channels import drop_unread_channels, settle_constant_channels
from firmware_export.ir.elementwise import fuse_maps, straighten_sums, tabulate
from firmware_export.ir.histories import keep_histories
from firmware_export.ir.network import (
    Convolution,
    Copy,
    FlatDense,
    Loop,
    Map,
    Network,
    Node,
    Pool,
    Reduce,
    Reshape,
    Value,
    Window,
)
from firmware_export.ir.rewriting import Neighbours, rewrite
from firmware_export.ir.timetable import Timetable

MAX_FUSED_POOL = 8  # rows; a kernel holds the sums of a whole pool in registers
LEAST_DENSE_SAVING = 1024  # bytes of RAM
LEAST_DENSE_STEP = 32  # values; with fewer, carrying the sums from step to step costs more than the products


def simplify(network: Network) -> None:
    rules = (
        _merge_transposes,
        _reduce_first,
        _view_instead,
        _merge_views,
        _view_first,
        _permute_weights,
        _absorb_pad,
        _absorb_clamp,
    )
    while [rule for rule in rules if rewrite(network, rule)]:
        pass
    tabulate(network)
    keep_histories(network)
    straighten_sums(network)
    fuse_maps(network)
    settle_constant_channels(network)
    drop_unread_channels(network)
    _mark_rectified(network)
    for node in network.nodes:
        if isinstance(node, Loop):
            simplify(node.body)


def _mark_rectified(network: Network) -> None:
    rectified = set()
    for node in network.nodes:
        if isinstance(node, Convolution):
            node.rectified = node.inputs[0] in rectified
            if node.output.dtype == np.int8 and node.output.zero_point == -128:
                rectified.add(node.output)
        elif isinstance(node, Reshape) and node.inputs[0] in rectified:
            rectified.add(node.output)


def fuse_pools(network: Network, timetable: Timetable) -> None:
    """Move into each convolution the part of the next max pool that runs across time.

    Rescaling never lowers a larger sum, so a kernel may take the maximum first. Rows that no pool covers are dropped.
    """

    time_axes = {stage.node.output: timetable.time_axes.get(stage.node.inputs[0]) for stage in timetable.stages}

    def fuse(node: Node, neighbours: Neighbours) -> list[Node] | None:
        layer = neighbours.feeder(node, exclusive=True)
        if not (isinstance(node, Pool) and node.kind == "max" and isinstance(layer, Convolution) and layer.windows):
            return None
        axis = 1 if time_axes[layer.output] == 2 else 2
        window, shape, rows = node.windows[axis - 1], layer.output.shape, node.output.shape[axis]
        tiles = window.size == window.stride and not window.pads(shape[axis], rows)
        if not (tiles and window.dilation == 1 and 1 < window.size <= MAX_FUSED_POOL and layer.pool == (1, 1)):
            return None
        layer.pool = (window.size, 1) if axis == 1 else (1, window.size)
        layer.output.shape = (*shape[:axis], rows, *shape[axis + 1 :])
        return [replace(node, windows=(Window(), node.windows[1]) if axis == 1 else (node.windows[0], Window()))]

    rewrite(network, fuse)


def stream_dense_layers(network: Network, time_axes: dict[Value, int]) -> None:
    """Let a dense layer take a large feature map as it comes, and not flattened once it is all there."""

    def stream(node: Node, neighbours: Neighbours) -> list[Node] | None:
        view = neighbours.feeder(node, exclusive=True)
        if not (isinstance(node, Convolution) and isinstance(view, Reshape) and view.inputs[0] in time_axes):
            return None
        source = view.inputs[0]
        flattens = not (node.windows or node.raw) and node.weights[0].size == source.size
        saved_bytes = source.size * source.dtype.itemsize - 8 * len(node.weights)  # two sums a filter take its place
        step_size = source.size // source.shape[time_axes[source]]
        if not flattens or saved_bytes < LEAST_DENSE_SAVING or step_size < LEAST_DENSE_STEP:
            return None
        return [FlatDense(**{**vars(node), "inputs": [source]})]

    rewrite(network, stream)


def _transposition(node: Node | None) -> Copy | None:
    plain = isinstance(node, Copy) and len(node.inputs) == 1 and set(node.windows[0]) <= {Window()}
    if isinstance(node, Copy) and plain and node.output.shape == tuple(node.inputs[0].shape[i] for i in node.order):
        return node
    return None


def _same_quantisation(first: Value, second: Value) -> bool:
    return (first.dtype, first.scale, first.zero_point) == (second.dtype, second.scale, second.zero_point)


def _merge_transposes(node: Node, neighbours: Neighbours) -> list[Node] | None:
    if (second := _transposition(node)) and (first := _transposition(neighbours.feeder(node))):
        return [replace(second, inputs=list(first.inputs), order=tuple(first.order[axis] for axis in second.order))]
    return None


def _reduce_first(node: Node, neighbours: Neighbours) -> list[Node] | None:
    """Transpose the result of a reduction and not its input."""
    if not (isinstance(node, Reduce) and (transposition := _transposition(neighbours.feeder(node)))):
        return None
    result = replace(node.output, shape=tuple(node.output.shape[axis] for axis in np.argsort(transposition.order)))
    return [
        replace(node, inputs=list(transposition.inputs), output=result),
        replace(transposition, inputs=[result], output=node.output),
    ]


def _view_instead(node: Node, neighbours: Neighbours) -> list[Node] | None:
    """Moving axes of length 1 moves no data."""
    if transposition := _transposition(node):
        moved = [axis for axis in transposition.order if node.inputs[0].shape[axis] > 1]
        if moved == sorted(moved):
            return [Reshape(name=node.name, inputs=node.inputs, output=node.output)]
    return None


def _merge_views(node: Node, neighbours: Neighbours) -> list[Node] | None:
    first = neighbours.feeder(node)
    if isinstance(node, Reshape) and isinstance(first, Reshape):
        return [replace(node, inputs=list(first.inputs))]
    return None


def _view_first(node: Node, neighbours: Neighbours) -> list[Node] | None:
    """Reshape before an element-wise node and not after it, to reach a flat input or the reshape that flattened."""
    step = neighbours.feeder(node, exclusive=True)
    if not (isinstance(node, Reshape) and isinstance(step, Map)):
        return None
    root, earlier = step.output, step
    while isinstance(earlier, Map) and len(neighbours.readers[root]) == 1:
        sources = [value for value in earlier.inputs if value.data is None]
        if len(sources) != 1 or sources[0].shape != root.shape:
            return None
        root, earlier = sources[0], neighbours.writers.get(sources[0])  # type: ignore[assignment]
    shape, flat = node.output.shape, root.size in root.shape and node.output.size not in node.output.shape
    if not (flat and (isinstance(earlier, Reshape) or root in neighbours.network.inputs)):
        return None
    inputs, views = [], []
    for value in step.inputs:
        if value.data is None:
            inputs.append(replace(value, shape=shape))
            views.append(Reshape(name=node.name, inputs=[value], output=inputs[-1]))
        else:
            data = value.data.reshape(shape if value.size > 1 else (1,) * len(shape))
            inputs.append(replace(value, shape=data.shape, data=data))
    return [*views, replace(step, inputs=inputs, output=node.output)]


def _permute_weights(node: Node, neighbours: Neighbours) -> list[Node] | None:
    """A dense layer on a transposed and flattened tensor can read the tensor as it is."""
    view = neighbours.feeder(node)
    if not (isinstance(node, Convolution) and not node.windows and isinstance(view, Reshape)):
        return None
    transposition = _transposition(neighbours.feeder(view))
    if not transposition or view.output.size != view.output.shape[-1]:
        return None
    weights = node.weights.reshape(-1, *transposition.output.shape).transpose(0, *np.argsort(transposition.order) + 1)
    flat = replace(view.output)
    return [
        replace(view, inputs=list(transposition.inputs), output=flat),
        replace(node, inputs=[flat], weights=weights.reshape(node.weights.shape)),
    ]


def _absorb_pad(node: Node, neighbours: Neighbours) -> list[Node] | None:
    pad = neighbours.feeder(node)
    if not (isinstance(node, Convolution) and node.windows and isinstance(pad, Copy)):
        return None
    source = pad.inputs[0]
    keeps_the_rest = pad.order == (0, 1, 2, 3) and source.shape[::3] == pad.output.shape[::3]  # batch and channels
    if pad.fill != source.zero_point or not keeps_the_rest or not _same_quantisation(source, pad.output):
        return None
    margins = zip(node.windows, pad.windows[0][1:3], strict=True)
    windows = tuple(replace(window, before=window.before + margin.before) for window, margin in margins)
    return [replace(node, inputs=[source], windows=windows)]


def _absorb_clamp(node: Node, neighbours: Neighbours) -> list[Node] | None:
    layer = neighbours.feeder(node, exclusive=True)
    if not (isinstance(node, Map) and node.only_clamps and isinstance(layer, Convolution | Pool | Reduce | Map)):
        return None
    if not _same_quantisation(layer.output, node.output):
        return None
    low, high = (min(max(limit, node.limits[0]), node.limits[1]) for limit in layer.limits)
    return [replace(layer, output=node.output, limits=(low, high))]
