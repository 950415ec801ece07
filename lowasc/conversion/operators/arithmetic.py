"""Operators on single values, reductions and normalisations."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import onnx

from lowasc.conversion.draft import make_options
from lowasc.conversion.functions import TINY, divide, erf, power, softmax, softplus, standardise
from lowasc.conversion.nodes import OnnxNode
from lowasc.conversion.views import Unconvertible, Value, View, binary, clip

_UNARY = {"Relu": "RELU", "Sigmoid": "LOGISTIC", "HardSwish": "HARD_SWISH"}
_UNARY |= {
    name: name.upper() for name in ("Tanh", "Exp", "Log", "Abs", "Sqrt", "Sin", "Cos", "Floor", "Ceil", "Round", "Sign")
}
_BINARY = {"Max": "MAXIMUM", "Min": "MINIMUM", "Add": "ADD", "Sum": "ADD", "Mul": "MUL", "Equal": "EQUAL"}
_BINARY |= {"Less": "LESS", "LessOrEqual": "LESS_EQUAL", "Greater": "GREATER", "GreaterOrEqual": "GREATER_EQUAL"}
_BINARY |= {"And": "LOGICAL_AND", "Or": "LOGICAL_OR", "Xor": "NOT_EQUAL"}
MASKED = -1e30  # stands for minus infinity, which times zero is NaN


def fixed(value: Value | None, what: str) -> np.ndarray:
    if not isinstance(value, np.ndarray):
        raise Unconvertible(f"its {what} must be constant, not computed from the input")
    return value


def _binary(node: OnnxNode, *operands: Value) -> Value:
    kind = _BINARY[node.kind]
    if kind in ("ADD", "MUL", "MAXIMUM", "MINIMUM"):
        operands = tuple(sorted(operands, key=lambda value: not isinstance(value, View)))
    if kind == "ADD":
        operands = tuple(value if isinstance(value, View) else np.maximum(value, MASKED) for value in operands)
    return reduce(lambda first, second: binary(kind, first, second), operands)


def _power(node: OnnxNode, base: Value, exponent: Value) -> View:
    if isinstance(base, View) and isinstance(exponent, np.ndarray) and np.ptp(exponent) == 0:
        return power(base, float(exponent.flat[0]))
    if isinstance(base, View):
        return (binary("MAXIMUM", base, TINY).apply("LOG") * exponent).apply("EXP")
    return binary("MUL", exponent, np.log(base)).apply("EXP")


def _clip(node: OnnxNode, x: View, low: Value | None = None, high: Value | None = None) -> View:
    bounds = (node.get("min", -math.inf) if low is None else low, node.get("max", math.inf) if high is None else high)
    if any(isinstance(bound, View) for bound in bounds):  # as in a floor some decibels under the loudest value
        x = x if low is None else binary("MAXIMUM", x, low)
        return x if high is None else binary("MINIMUM", x, high)
    return clip(x, *(np.asarray(bound).item() for bound in bounds))


def _prelu(node: OnnxNode, x: View, slopes: Value) -> View:
    if (slopes := fixed(slopes, "slopes")).size == 1:
        return x.apply("LEAKY_RELU", make_options("LeakyRelu", alpha=slopes.item()))
    return binary("PRELU", x, _by_channel(slopes, x) if node.opset < 7 else slopes)


def _elu(node: OnnxNode, x: View) -> View:
    selu = node.kind == "Selu"
    alpha, gamma = node.get("alpha", 1.6732632 if selu else 1.0), node.get("gamma", 1.0507010 if selu else 1.0)
    if node.kind == "Celu":
        return (x * (1 / alpha)).apply("ELU") * alpha
    return (
        x.apply("ELU").apply("LEAKY_RELU", make_options("LeakyRelu", alpha=alpha)) * gamma
        if alpha != 1
        else x.apply("ELU") * gamma
    )


def _where(node: OnnxNode, condition: Value, chosen: Value, other: Value) -> Value:
    mask = condition.astype(np.float32)
    if isinstance(mask, np.ndarray) and np.ptp(mask) == 0:
        value = chosen if mask.flat[0] else other
        shape = np.broadcast_shapes(mask.shape, chosen.shape, other.shape)
        return value.broadcast_to(shape) if isinstance(value, View) else np.broadcast_to(value, shape)
    for values, filling, share in (
        ((chosen, other, 1 - mask), (other, chosen, mask)) if isinstance(mask, np.ndarray) else ()
    ):
        if isinstance(filling, np.ndarray) and filling.max() <= -1e9:  # an attention mask, in which the values drown
            return values + share * np.maximum(filling, MASKED)
    chosen, other = (value if isinstance(value, View) else np.clip(value, MASKED, -MASKED) for value in (chosen, other))
    terms = [
        value * share for value, share in ((chosen, mask), (other, 1 - mask)) if isinstance(value, View) or value.any()
    ]
    return sum(terms[1:], terms[0])


def _softmax(node: OnnxNode, x: View) -> View:
    axis, shape = node.get("axis", -1 if node.opset >= 13 else 1), x.shape
    if node.opset < 13:
        x, axis = x.reshape((*shape[:axis], -1)), -1
    return (softmax(x, axis) if node.kind == "Softmax" else x.along_last("LOG_SOFTMAX", axis)).reshape(shape)


def _log_sum_exp(x: View, axes: list[int]) -> View:
    top = x.reduce("REDUCE_MAX", axes)
    return (x - top).apply("EXP").reduce("SUM", axes).apply("LOG") + top


_REDUCTIONS: dict[str, Callable[[View, list[int]], View]] = {
    "ReduceMean": lambda x, axes: x.reduce("MEAN", axes),
    "ReduceSum": lambda x, axes: x.reduce("SUM", axes),
    "ReduceMax": lambda x, axes: x.reduce("REDUCE_MAX", axes),
    "ReduceMin": lambda x, axes: -(-x).reduce("REDUCE_MAX", axes),
    "ReduceL1": lambda x, axes: x.apply("ABS").reduce("SUM", axes),
    "ReduceL2": lambda x, axes: (x * x).reduce("SUM", axes).apply("SQRT"),
    "ReduceSumSquare": lambda x, axes: (x * x).reduce("SUM", axes),
    "ReduceLogSum": lambda x, axes: x.reduce("SUM", axes).apply("LOG"),
    "ReduceLogSumExp": _log_sum_exp,
}


def _reduce(node: OnnxNode, x: View, given: Value | None = None) -> View:
    listed = node.get("axes", []) if given is None else fixed(given, "axes").ravel().tolist()
    if not listed and node.get("noop_with_empty_axes"):
        return x
    axes = [axis % x.ndim for axis in listed or range(x.ndim)]
    return _kept(node, _REDUCTIONS[node.kind](x, axes), axes)


def _kept(node: OnnxNode, reduced: View, axes: list[int]) -> View:
    return reduced if node.get("keepdims", 1) else reduced.reshape(np.delete(reduced.shape, axes).tolist())


def _arg_max(node: OnnxNode, x: View) -> View:
    axis = node.get("axis", 0) % x.ndim
    x, (atom,) = (x if node.kind == "ArgMax" else -x).isolate(axis)
    shape, options = np.delete(x.atoms, atom).tolist(), make_options("ArgMax", outputType=2)  # int32
    tensor = x.writer.emit("ARG_MAX", [x.frame(), np.array([atom])], shape, options, dtype=np.int32)
    return _kept(node, View(x.writer, tensor, (*x.atoms[:atom], 1, *x.atoms[atom + 1 :]), x.axes), [axis])


def _cumulative_sum(node: OnnxNode, x: View, axis: Value) -> View:
    x, (atom,) = x.isolate(fixed(axis, "axis").item())
    options = make_options("Cumsum", exclusive=bool(node.get("exclusive")), reverse=bool(node.get("reverse")))
    return x.emit("CUMSUM", [x.frame(), np.array(atom)], options)


def _by_channel(values: Value, x: View) -> Value:
    return values.reshape((-1, *[1] * (x.ndim - 2)))


def _batch_norm(node: OnnxNode, x: View, *stored: Value) -> View:
    scale, shift, mean, variance = (fixed(values, "statistics").astype(np.float64) for values in stored)
    factor = scale / np.sqrt(variance + node.get("epsilon", 1e-5))
    return x * _by_channel(factor, x) + _by_channel(shift - mean * factor, x)


def _group_norm(node: OnnxNode, x: View, scale: Value, shift: Value) -> View:
    """Instance norm is the case of one channel a group."""
    grouped = x.reshape((x.shape[0], node.get("num_groups", x.shape[1]), -1, *x.shape[2:]))
    normal = standardise(grouped, range(2, grouped.ndim), node.get("epsilon", 1e-5))
    normal = normal if scale.size < x.shape[1] else normal.reshape(x.shape)  # before opset 21, one scale a group
    return (normal * _by_channel(scale, normal) + _by_channel(shift, normal)).reshape(x.shape)


def _layer_norm(node: OnnxNode, x: View, scale: Value, shift: Value | None = None) -> View:
    axes = range(node.get("axis", -1) % x.ndim, x.ndim)
    scaled = standardise(x, axes, node.get("epsilon", 1e-5), centre=node.kind == "LayerNormalization") * scale
    return scaled if shift is None else scaled + shift


def _lp_norm(node: OnnxNode, x: View) -> View:
    norm = _REDUCTIONS[f"ReduceL{node.get('p', 2)}"](x, [node.get("axis", -1)])
    return divide(x, binary("MAXIMUM", norm, 1e-12))


def _local_response_norm(node: OnnxNode, x: View) -> View:
    size, channels = node.get("size"), x.shape[1]
    squares = (x * x).pad([(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    first, *others = (squares.slice(1, range(start, start + channels)) for start in range(size))
    total = sum(others, first) * (node.get("alpha", 1e-4) / size) + node.get("bias", 1.0)
    return x * power(total, -node.get("beta", 0.75))


LOWERINGS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_UNARY, lambda node, x: x.apply(_UNARY[node.kind])),
    **dict.fromkeys(_BINARY, _binary),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(("Elu", "Selu", "Celu"), _elu),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg_max),
    **dict.fromkeys(("InstanceNormalization", "GroupNormalization"), _group_norm),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _layer_norm),
    **dict.fromkeys(("IsNaN", "IsInf"), lambda node, x: np.zeros(x.shape, bool)),  # the check refuses what gives either
    "BatchNormalization": _batch_norm,
    "Cast": lambda node, x: x.astype(onnx.helper.tensor_dtype_to_np_dtype(node.get("to"))),
    "CastLike": lambda node, x, like: x.astype(like.dtype),
    "Clip": _clip,
    "Cosh": lambda node, x: (x.apply("EXP") + (-x).apply("EXP")) * 0.5,
    "CumSum": _cumulative_sum,
    "Sinh": lambda node, x: (x.apply("EXP") - (-x).apply("EXP")) * 0.5,
    "Tan": lambda node, x: divide(x.apply("SIN"), x.apply("COS")),
    "Shrink": lambda node, x: (
        (x - x.apply("SIGN") * node.get("bias", 0.0))
        * binary("GREATER", x.apply("ABS"), node.get("lambd", 0.5)).astype(np.float32)
    ),
    "Div": lambda node, first, second: divide(first, second),
    "Erf": lambda node, x: erf(x),
    "Gelu": lambda node, x: x.apply("GELU", make_options("Gelu", approximate=node.get("approximate") == "tanh")),
    "GlobalAveragePool": lambda node, x: x.reduce("MEAN", range(2, x.ndim)),
    "GlobalMaxPool": lambda node, x: x.reduce("REDUCE_MAX", range(2, x.ndim)),
    "HardSigmoid": lambda node, x: (
        (x * (6 * node.get("alpha", 0.2)) + 6 * node.get("beta", 0.5)).apply("RELU6") * (1 / 6)
    ),
    "LeakyRelu": lambda node, x: _prelu(node, x, np.array(node.get("alpha", 0.01))),
    "LpNormalization": _lp_norm,
    "LRN": _local_response_norm,
    "Mean": lambda node, first, *others: sum(others, first) * (1 / (1 + len(others))),
    "MeanVarianceNormalization": lambda node, x: standardise(x, node.get("axes", (0, 2, 3)), 1e-18),
    "Mish": lambda node, x: x * softplus(x).apply("TANH"),
    "Neg": lambda node, x: -x,
    "Not": lambda node, x: x.apply("LOGICAL_NOT"),
    "Pow": _power,
    "PRelu": _prelu,
    "Reciprocal": lambda node, x: divide(1, x),
    "Softplus": lambda node, x: softplus(x),
    "Softsign": lambda node, x: divide(x, x.apply("ABS") + 1),
    "Sub": lambda node, first, second: first - second,
    "Swish": lambda node, x: x * (x * node.get("alpha", 1.0)).apply("LOGISTIC"),
    "ThresholdedRelu": lambda node, x: x * binary("GREATER", x, node.get("alpha", 1.0)).astype(np.float32),
    "Where": _where,
}
