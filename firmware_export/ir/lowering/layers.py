"""Convolutions, dense layers and pooling."""

from dataclasses import replace
from typing import Any

import numpy as np

from firmware_export.graph import Tensor
from firmware_export.ir.fixed_point import Rescale
from firmware_export.ir.formulas import A, apply, rescaled
from firmware_export.ir.lowering.site import Site, product_factor, real_values, require
from firmware_export.ir.network import Convolution, MatrixProduct, Pool, Value, Window

MAX_WINDOW_SPAN = 2**16


def _windows(site: Site, sizes: tuple[int, ...]) -> tuple[Window, ...]:
    source, target = site.input().shape, site.output.shape
    require(len(source) == len(target) == 4 and source[0] == target[0], "tensors that are not four-dimensional")
    windows = []
    for axis, letter in enumerate("hw", 1):
        window = Window(sizes[axis - 1], site.option(f"stride_{letter}"), site.option(f"dilation_{letter}_factor", 1))
        sensible = min(window.size, window.stride, window.dilation) > 0
        require(sensible and max(window.span, window.stride) <= MAX_WINDOW_SPAN, "an impossible window")
        if befores := site.option("befores", ()):  # set by fold_dilations
            windows.append(replace(window, before=befores[axis - 1]))
            continue
        same = site.option("padding") == "SAME"
        outputs = (source[axis] - (1 if same else window.span)) // window.stride + 1
        require(outputs == target[axis], "an output whose shape does not follow from its input")
        windows.append(replace(window, before=max(window.extent(outputs) - source[axis], 0) // 2))
    return tuple(windows)


def is_symmetric(weights: Tensor, filter_axis: int = 0) -> bool:
    by_filter = weights.scales.size == 1 or (weights.scales.size and weights.quantised_dimension == filter_axis)
    return bool(weights.dtype == np.int8 and by_filter and not weights.zero_points.any())


def float_weights(weights: Tensor, filter_axis: int = 0) -> dict[str, Any]:
    """The fields of a float Convolution that hold its weights, as narrow as the file has them."""
    if is_symmetric(weights, filter_axis):
        return {"weights": weights.data, "weight_scales": np.broadcast_to(weights.scales, weights.shape[filter_axis])}
    return {"weights": weights.data if weights.dtype == np.float16 else real_values(weights)}


def layer_fields(site: Site, source: Value, weights: Tensor, filter_axis: int, bias_at: int = 2) -> dict[str, Any]:
    """The fields of a Convolution that depend on its precision. The weights keep the file's layout."""
    target, filters = site.output, site.output.shape[-1]
    site.check_types(source, target)
    require(weights.shape[filter_axis] == filters, "weights whose shape does not fit the output")
    require((weights.scales >= 0).all(), "weights with a negative scale")
    fields: dict[str, Any] = {"weights": weights.data, "limits": site.limits()}
    if source.dtype == np.float32:
        bias = real_values(site.stored(bias_at)) if site.has(bias_at) else np.zeros(filters, np.float32)
        return {**fields, **float_weights(weights, filter_axis), "bias": bias.reshape(filters)}
    require(is_symmetric(weights, filter_axis), "weights that are not symmetric int8")
    bias_type = site.stored(bias_at).dtype.name if site.has(bias_at) else site.option("quantized_bias_type", "").lower()
    wide = source.dtype == np.int16 and bias_type != "int32"
    if source.dtype == np.int16:
        require(not source.zero_point and not target.zero_point, "int16 tensors that have a zero point")
    bias = site.constant(bias_at) if site.has(bias_at) else np.zeros(filters, np.int64)
    require(bias.dtype.kind == "i", f"a {bias.dtype} bias for integer weights")
    assert source.scale and target.scale  # check_types refuses integers without one
    products = weights.scales.astype(np.float64) * source.scale
    rescale = Rescale.by(np.broadcast_to(products / target.scale, filters), wide=wide)
    return {**fields, "bias": bias.astype(np.int64).reshape(filters), "rescale": rescale}


def _convolution(site: Site) -> None:
    weights, depthwise = site.stored(1), site.operator.name == "DEPTHWISE_CONV_2D"
    require(len(weights.shape) == 4, "weights that are not four-dimensional")
    windows = _windows(site, weights.shape[1:3])
    fields = layer_fields(site, site.input(), weights, 3 if depthwise else 0)
    if depthwise:
        fields["weights"] = fields["weights"].transpose(3, 1, 2, 0)
    filters, _, _, group_channels = fields["weights"].shape
    groups, left_over = divmod(site.input().shape[3], group_channels)
    require(not left_over and filters % groups == 0, "weights whose shape does not fit the input")
    site.add(Convolution, [site.input()], windows=windows, **fields)


def _dense(site: Site) -> None:
    if not site.is_constant(1) and not site.has(2) and site.option("fused_activation_function", "NONE") == "NONE":
        rows = site.reshaped(site.input(), (site.input().size // site.input(1).shape[-1], site.input(1).shape[-1]))
        return _multiply_activations(site, rows, site.input(1))
    weights = site.stored(1)
    require(len(weights.shape) == 2, "weights that are not a matrix")
    require(site.option("weights_format", "DEFAULT") == "DEFAULT", "shuffled weights")
    return _add_dense(site, site.input(), weights, 0)


def _turned(site: Site, matrices: Value) -> Value:
    *batch, height, width = range(len(matrices.shape))
    return site.transposed(matrices, (*batch, width, height))


def _multiply_activations(site: Site, first: Value, second: Value) -> None:
    """Each row of `first` with each row of `second`."""
    site.check_types(first, second, site.output)
    require(first.shape[-1] == second.shape[-1], "operands whose shapes do not fit together")
    shape = (*np.broadcast_shapes(first.shape[:-2], second.shape[:-2]), first.shape[-2], second.shape[-2])
    inputs = [site.reshaped(value, (1,) * (len(shape) - len(value.shape)) + value.shape) for value in (first, second)]
    finish = A
    if first.scale:
        factor = product_factor(first.scale, second.scale, site.output.scale, wide=first.dtype == np.int16)
        finish = rescaled(A, factor) + site.output.zero_point
    site.add_shaped(MatrixProduct, inputs, shape, finish=finish)


def _matrix_product(site: Site) -> None:
    source = _turned(site, site.input()) if site.option("adj_x") else site.input()
    weights = site.stored(1) if site.is_constant(1) else None
    one_matrix = weights and weights.size == np.prod(weights.shape[-2:])
    if not (
        weights and one_matrix and (not source.scale or (weights.dtype == np.int8 and not weights.zero_points.any()))
    ):
        return _multiply_activations(
            site, source, site.input(1) if site.option("adj_y") else _turned(site, site.input(1))
        )
    axis, matrix = weights.quantised_dimension - len(weights.shape) + 2, site.constant(1).reshape(weights.shape[-2:])
    weights = replace(weights, shape=matrix.shape, data=matrix, quantised_dimension=axis)
    return _add_dense(site, source, weights, 0 if site.option("adj_y") else 1)


def _add_dense(site: Site, source: Value, weights: Tensor, filter_axis: int) -> None:
    fields = layer_fields(site, source, weights, filter_axis)
    fields["weights"] = np.moveaxis(fields["weights"], filter_axis, 0)[:, None, None]
    rows = site.reshaped(source, (*site.output.shape[:-1], fields["weights"].shape[-1]))
    site.add(Convolution, [rows], windows=(), **fields)


def _pool(site: Site) -> None:
    site.check_types(site.input(), site.output)
    windows = _windows(site, (site.option("filter_height"), site.option("filter_width")))
    require(site.input().shape[3] == site.output.shape[3], "an output whose shape does not follow from its input")
    kind = "max" if site.operator.name == "MAX_POOL_2D" else "mean"
    site.add(Pool, [site.input()], kind=kind, windows=windows, limits=site.limits())


def _root_mean_square_pool(site: Site) -> None:
    site.check_types(site.input(), site.output, allowed=["float32"])
    windows = _windows(site, (site.option("filter_height"), site.option("filter_width")))
    squares, means = site.mapped(A * A, [site.input()], site.output.dtype), replace(site.output)
    require(squares.shape[3] == means.shape[3], "an output whose shape does not follow from its input")
    site.add(Pool, [squares], means, kind="mean", windows=windows, limits=(-np.inf, np.inf))
    site.map(apply("float_sqrt", A), [means], site.limits())


OPERATORS = {
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _convolution,
    "FULLY_CONNECTED": _dense,
    "BATCH_MATMUL": _matrix_product,
    "L2_POOL_2D": _root_mean_square_pool,
    "MAX_POOL_2D": _pool,
    "AVERAGE_POOL_2D": _pool,
}
