"""Channels that never change or that nothing reads, as pruning and weight decay leave them."""

import numpy as np

from firmware_export.ir.fixed_point import Rescale
from firmware_export.ir.network import Convolution, Network, Node, Pool, Value

CHANNEL_MULTIPLE = 4  # word-wide kernels are faster with a few idle channels than with a ragged count

Bounds = tuple[np.ndarray, np.ndarray]  # the lowest and highest stored value of each channel


def settle_constant_channels(network: Network) -> None:
    """Bound each int8 channel over all possible inputs. One that cannot change moves into its readers' biases."""
    bounds: dict[Value, Bounds] = {}
    for node in network.nodes:
        source = node.inputs[0]
        if isinstance(node, Convolution) and node.rescale and source.dtype == node.weights.dtype == np.int8:
            whole_range = np.full(source.shape[-1], -128), np.full(source.shape[-1], 127)
            bounds[node.output] = _settle(node, node.rescale, bounds.get(source, whole_range))
        elif isinstance(node, Pool) and source in bounds:
            low, high = (np.clip(bound, *node.limits) for bound in bounds[source])
            bounds[node.output] = low, high


def _settle(layer: Convolution, rescale: Rescale, bounds: Bounds) -> Bounds:
    source, target = layer.inputs[0], layer.output
    filters, group_channels = len(layer.weights), layer.weights.shape[3]
    low, high = (bound.reshape(-1, group_channels) - source.zero_point for bound in bounds)
    if any(window.pads(source.shape[axis], target.shape[axis]) for axis, window in enumerate(layer.windows, 1)):
        low, high = np.minimum(low, 0), np.maximum(high, 0)
    low, high = (np.repeat(bound, filters // len(bound), axis=0) for bound in (low, high))
    positive, negative = (side(layer.weights, 0).sum((1, 2), np.int64) for side in (np.maximum, np.minimum))
    least = layer.bias + (positive * low + negative * high).sum(1)
    most = layer.bias + (positive * high + negative * low).sum(1)
    if (np.maximum(-least, most) * 2.0 ** np.maximum(rescale.shifts, 0)).max() >= 2**31:  # the sums may wrap around
        return np.full(filters, layer.limits[0]), np.full(filters, layer.limits[1])
    least, most = (np.clip(rescale(sums) + target.zero_point, *layer.limits) for sums in (least, most))
    fixed_inputs, fixed = low == high, least == most
    layer.weights = layer.weights * ~(fixed_inputs | fixed[:, None])[:, None, None]
    # A fixed filter gets the factor 1/4, since the extreme ones that such filters have would rule out the fast kernels.
    bias = layer.bias + ((positive + negative) * low * fixed_inputs).sum(1)
    layer.bias = np.where(fixed, 4 * (least - target.zero_point), bias)
    layer.rescale = Rescale(np.where(fixed, 2**30, rescale.multipliers), np.where(fixed, -1, rescale.shifts))
    return least, most


def drop_unread_channels(network: Network) -> None:
    """Where a layer has only zero weights for an input channel, stop computing that channel."""
    readers, writers = network.readers(), network.writers()
    for layer in reversed(network.nodes):
        if not (isinstance(layer, Convolution) and _mixes_channels(layer)):
            continue
        read = np.asarray(layer.weights.any((0, 1, 2)))
        count = -(-max(read.sum(), 1) // CHANNEL_MULTIPLE) * CHANNEL_MULTIPLE
        chain = _feeding_chain(layer, writers, readers) if count < len(read) else []
        if not chain:
            continue
        kept = np.sort(np.argsort(~read, kind="stable")[:count])
        layer.weights = layer.weights[..., kept]
        for node in chain:
            node.output.shape = (*node.output.shape[:-1], len(kept))
            if isinstance(node, Convolution):
                node.weights, node.bias = node.weights[kept], node.bias[kept]
                node.rescale = node.rescale and node.rescale[kept]
                node.weight_scales = None if node.weight_scales is None else node.weight_scales[kept]


def _mixes_channels(layer: Convolution) -> bool:
    return layer.weights.shape[3] == layer.inputs[0].shape[-1]


def _feeding_chain(layer: Node, writers: dict[Value, Node], readers: dict[Value, list[Node | None]]) -> list[Node]:
    """The channel-wise nodes before `layer` and the convolution that starts them, if nothing else reads any."""
    chain: list[Node] = []
    value = layer.inputs[0]
    while len(readers[value]) == 1 and isinstance(node := writers.get(value), Convolution | Pool):
        chain.append(node)
        if isinstance(node, Convolution) and _mixes_channels(node):
            return chain
        if isinstance(node, Convolution) and (node.weights.shape[3] > 1 or node.inputs[0].shape[-1] != value.shape[-1]):
            break
        value = node.inputs[0]
    return []
