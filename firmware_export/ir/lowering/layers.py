"""Convolutions, dense layers and pooling."""

from dataclasses import replace
from typing import Any

import numpy as np

from firmware_export.graph import Tensor
from firmware_export.ir.fixed_point import Rescale
from firmware_export.ir.lowering.site import Site, real_values, require
from firmware_export.ir.network import Convolution, Copy, Pool, Value, Window

MAX_WINDOW_SPAN = 2**16


def _windows(site: Site, sizes: tuple[int, ...]) -> tuple[Window, ...]:
    source, target = site.input().shape, site.output.shape
    require(len(source) == len(target) == 4 and source[0] == target[0], "tensors that are not four-dimensional")
    windows = []
    for axis, letter in enumerate("hw", 1):
        window = Window(sizes[axis - 1], site.option(f"stride_{letter}"), site.option(f"dilation_{letter}_factor", 1))
        sensible = min(window.size, window.stride, window.dilation) > 0
        require(sensible and max(window.span, window.stride) <= MAX_WINDOW_SPAN, "an impossible window")
        same = site.option("padding") == "SAME"
        outputs = (source[axis] - (1 if same else window.span)) // window.stride + 1
        require(outputs == target[axis], "an output whose shape does not follow from its input")
        windows.append(replace(window, before=max(window.extent(outputs) - source[axis], 0) // 2))
    return tuple(windows)


def _arithmetic(site: Site, weights: Tensor, filter_axis: int) -> dict[str, Any]:
    """The fields of a Convolution that depend on its precision. The weights keep the file's layout."""
    source, target, filters = site.input(), site.output, site.output.shape[-1]
    site.check_types(source, target)
    require(weights.shape[filter_axis] == filters, "weights whose shape does not fit the output")
    require((weights.scales >= 0).all(), "weights with a negative scale")
    by_filter = weights.scales.size == 1 or (weights.scales.size and weights.quantised_dimension == filter_axis)
    symmetric = weights.dtype == np.int8 and by_filter and not weights.zero_points.any()
    fields: dict[str, Any] = {"weights": weights.data, "limits": site.limits()}
    if source.dtype == np.float32:
        if symmetric:
            fields["weight_scales"] = np.broadcast_to(weights.scales, filters)
        elif weights.dtype != np.float16:
            fields["weights"] = real_values(weights)
        bias = real_values(site.stored(2)) if site.has(2) else np.zeros(filters, np.float32)
        return {**fields, "bias": bias.reshape(filters)}
    require(symmetric, "weights that are not symmetric int8")
    wide = source.dtype == np.int16 and not (site.has(2) and site.stored(2).dtype == np.int32)
    if source.dtype == np.int16:
        require(not source.zero_point and not target.zero_point, "int16 tensors that have a zero point")
    bias = site.constant(2) if site.has(2) else np.zeros(filters, np.int64)
    require(bias.dtype.kind == "i", f"a {bias.dtype} bias for integer weights")
    assert source.scale and target.scale  # check_types refuses integers without one
    rescale = Rescale.by(
        np.broadcast_to(weights.scales.astype(np.float64) * source.scale / target.scale, filters), wide=wide
    )
    return {**fields, "bias": bias.astype(np.int64).reshape(filters), "rescale": rescale}


def _convolution(site: Site) -> None:
    weights, depthwise = site.stored(1), site.operator.name == "DEPTHWISE_CONV_2D"
    require(len(weights.shape) == 4, "weights that are not four-dimensional")
    windows = _windows(site, weights.shape[1:3])
    fields = _arithmetic(site, weights, 3 if depthwise else 0)
    if depthwise:
        fields["weights"] = fields["weights"].transpose(3, 1, 2, 0)
    filters, _, _, group_channels = fields["weights"].shape
    groups, left_over = divmod(site.input().shape[3], group_channels)
    require(not left_over and filters % groups == 0, "weights whose shape does not fit the input")
    site.add(Convolution, [site.input()], windows=windows, **fields)


def _dense(site: Site) -> None:
    weights = site.stored(1)
    require(len(weights.shape) == 2, "weights that are not a matrix")
    require(site.option("weights_format", "DEFAULT") == "DEFAULT", "shuffled weights")
    _add_dense(site, site.input(), weights, 0)


def _matrix_product(site: Site) -> None:
    source, weights = site.input(), site.stored(1)
    site.check_types(source, allowed=["float32"])
    require(weights.size == np.prod(weights.shape[-2:]), "a batch of several matrices")
    if site.option("adj_x"):
        *batch, height, width = range(len(source.shape))
        order = (*batch, width, height)
        turned = replace(source, shape=tuple(source.shape[axis] for axis in order), data=None)
        site.add(Copy, [source], turned, order=order, windows=[(Window(),) * len(order)])
        source = turned
    axis, matrix = weights.quantised_dimension - len(weights.shape) + 2, site.constant(1).reshape(weights.shape[-2:])
    weights = replace(weights, shape=matrix.shape, data=matrix, quantised_dimension=axis)
    _add_dense(site, source, weights, 0 if site.option("adj_y") else 1)


def _add_dense(site: Site, source: Value, weights: Tensor, filter_axis: int) -> None:
    fields = _arithmetic(site, weights, filter_axis)
    fields["weights"] = np.moveaxis(fields["weights"], filter_axis, 0)[:, None, None]
    rows = site.reshaped(source, (*site.output.shape[:-1], fields["weights"].shape[-1]))
    site.add(Convolution, [rows], windows=(), **fields)


def _pool(site: Site) -> None:
    site.check_types(site.input(), site.output)
    windows = _windows(site, (site.option("filter_height"), site.option("filter_width")))
    require(site.input().shape[3] == site.output.shape[3], "an output whose shape does not follow from its input")
    kind = "max" if site.operator.name == "MAX_POOL_2D" else "mean"
    site.add(Pool, [site.input()], kind=kind, windows=windows, limits=site.limits())


OPERATORS = {
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _convolution,
    "FULLY_CONNECTED": _dense,
    "BATCH_MATMUL": _matrix_product,
    "MAX_POOL_2D": _pool,
    "AVERAGE_POOL_2D": _pool,
}
