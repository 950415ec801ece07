"""Rewrites of an operator as others, which more runtimes have in more precisions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from lowasc.conversion.draft import Draft, Operator, activation_of, make_options
from lowasc.conversion.functions import divide, matmul, power
from lowasc.conversion.operators.movement import pad_with_itself, tile
from lowasc.conversion.views import Unconvertible, Value, View, Writer, binary, clip, concatenate

Spelling = Callable[..., "View | Sequence[View] | None"]  # of an operator and its operands; None leaves it as it is

_FUSED = {schema.ActivationFunctionType.RELU: "RELU", schema.ActivationFunctionType.RELU6: "RELU6"}


def spell(draft: Draft, operator: Operator, spelling: Spelling) -> bool:
    writer = Writer(draft)
    operands = [
        writer.view(tensor) if (values := draft.constant(tensor)) is None else values for tensor in operator.inputs
    ]
    try:
        results = spelling(operator, *operands) if any(isinstance(value, View) for value in operands) else None
    except Unconvertible:  # the operator stays, for the check of operators to name
        return False
    if isinstance(results, View):
        results = [results.apply(_FUSED[fused]) if (fused := activation_of(operator)) else results]
    return results is not None and writer.substitute(operator, *results)


def _known(value: Value) -> Any:
    if isinstance(value, View):
        raise Unconvertible("a setting is computed")
    return value


def _division(operator: Operator, dividend: Value, divisor: Value) -> View | None:
    if isinstance(divisor, np.ndarray):
        return divide(dividend, divisor) if divisor.all() and dividend.dtype == np.float32 else None
    draft, tensor = divisor.writer.draft, divisor.tensor
    while step := draft.producer(tensor, "RESHAPE"):
        tensor = step.inputs[0]
    if root := draft.producer(tensor, "SQRT"):
        return binary("MUL", divisor.writer.view(root.inputs[0]).apply("RSQRT").reshape(divisor.shape), dividend)
    return None


def _product(operator: Operator, left: Value, right: Value) -> View | None:
    flags = operator.builtinOptions.adjX, operator.builtinOptions.adjY
    if not any(flags) and not (isinstance(right, np.ndarray) and right.size == math.prod(right.shape[-2:])):
        return None
    return matmul(
        *(value.swapaxes(-1, -2) if flag else value for value, flag in zip((left, right), flags, strict=True))
    )


def _split(x: View, axis: int, lengths: Sequence[int]) -> list[View]:
    lengths = [x.shape[axis] - sum(lengths) - 1 if length == -1 else length for length in lengths]
    ends = np.cumsum(lengths).tolist()
    return [x.slice(axis, range(end - length, end)) for end, length in zip(ends, lengths, strict=True)]


def _pack(operator: Operator, *values: Value) -> View:
    shape = np.expand_dims(np.broadcast_to(0, values[0].shape), operator.builtinOptions.axis).shape
    return concatenate([value.reshape(shape) for value in values], operator.builtinOptions.axis)


def _reverse(operator: Operator, x: View, axes: Value) -> View:
    for axis in _known(axes).ravel().tolist():
        x = x.slice(axis, range(x.shape[axis])[::-1])
    return x


def _maximum_as_pool(operator: Operator, x: View, given: Value) -> View | None:
    """A pool has a form in every precision, and fast kernels."""
    axes = sorted(set((_known(given).ravel() % x.ndim).tolist()))
    if x.ndim == 4 and set(axes) <= {1, 2}:
        shape, (height, width) = x.shape, (x.shape[axis] if axis in axes else 1 for axis in (1, 2))
    elif len(axes) == 1 and axes[0] < x.ndim - 1:
        shape = (1, math.prod(x.shape[: axes[0]]), x.shape[axes[0]], math.prod(x.shape[axes[0] + 1 :]))
        height, width = 1, shape[2]
    else:
        return None
    window = {"filterHeight": height, "strideH": height, "filterWidth": width, "strideW": width}
    options, pooled = (
        make_options("Pool2D", padding=schema.Padding.VALID, **window),
        np.divide(shape, (1, height, width, 1)),
    )
    return x.writer.view(x.writer.emit("MAX_POOL_2D", [x.stored(shape)], pooled.astype(int).tolist(), options))


def _mean(operator: Operator, x: View, axes: Value) -> View | None:
    return x.reduce("MEAN", _known(axes).ravel().tolist()) if _known(axes).size > 2 else None


def _square(x: View) -> View:
    return x * x


_SPELLINGS: dict[str, Spelling] = {
    "BATCH_MATMUL": _product,
    "BROADCAST_TO": lambda operator, x, shape: x.broadcast_to(_known(shape).tolist()),
    "CONCATENATION": lambda operator, *values: (
        concatenate(values, operator.builtinOptions.axis) if len(values) > 10 else None
    ),
    "DIV": _division,
    "GATHER": lambda operator, x, indices: (
        x.take(_known(indices), operator.builtinOptions.axis) if isinstance(x, View) else None
    ),
    "L2_NORMALIZATION": lambda operator, x: x * binary("MAXIMUM", (x * x).reduce("SUM", [-1]), 1e-12).apply("RSQRT"),
    "MEAN": _mean,
    "MIRROR_PAD": lambda operator, x, widths: pad_with_itself(
        x, _known(widths), ("reflect", "symmetric")[operator.builtinOptions.mode]
    ),
    "NEG": lambda operator, x: -x,
    "PACK": _pack,
    "PADV2": lambda operator, x, widths, filling: None if _known(filling).any() else x.pad(_known(widths).tolist()),
    "POW": lambda operator, x, exponent: power(x, exponent.flat[0].item()) if np.ptp(_known(exponent)) == 0 else None,
    "REDUCE_MAX": _maximum_as_pool,
    "REDUCE_MIN": lambda operator, x, axes: -(-x).reduce("REDUCE_MAX", _known(axes).ravel().tolist()),
    "RELU_0_TO_1": lambda operator, x: clip(x, 0, 1),
    "RELU_N1_TO_1": lambda operator, x: clip(x, -1, 1),
    "REVERSE_V2": _reverse,
    "SPLIT": lambda operator, axis, x: _split(
        x, axis.item(), [x.shape[axis.item()] // len(operator.outputs)] * len(operator.outputs)
    ),
    "SPLIT_V": lambda operator, x, lengths, axis: _split(x, axis.item(), _known(lengths).tolist()),
    "SQUARE": lambda operator, x: _square(x),
    "SQUARED_DIFFERENCE": lambda operator, first, second: _square(first - second),
    "TILE": lambda operator, x, repeats: tile(x, _known(repeats).tolist()),
    "UNPACK": lambda operator, x: _split(x, operator.builtinOptions.axis, [1] * len(operator.outputs)),
}


def _respell(draft: Draft, operator: Operator) -> bool:
    return (spelling := _SPELLINGS.get(draft.kind(operator))) is not None and spell(draft, operator, spelling)


def _slice_one_part(draft: Draft, operator: Operator) -> bool:
    """A slice within one part of a concatenation reads that part, as for the last step of a recurrent layer."""
    if draft.kind(operator) != "STRIDED_SLICE" or not (joined := draft.producer(operator.inputs[0], "CONCATENATION")):
        return False
    begin, end, strides = (draft.constant(tensor) for tensor in operator.inputs[1:])
    if begin is None or end is None or strides is None or (strides != 1).any() or activation_of(joined):
        return False
    if any(vars(operator.builtinOptions).values()) or min(*begin, *end) < 0:
        return False
    axis, offset = joined.builtinOptions.axis, np.zeros_like(begin)
    for part in joined.inputs:
        if (
            offset[axis] <= begin[axis]
            and end[axis] <= offset[axis] + draft.shape(part)[axis]
            and draft.constant(part) is None
        ):
            if draft.shape(part) == draft.shape(operator.outputs[0]):
                draft.replace(operator, draft.make_reshape(part, operator.outputs[0]))
            else:
                operator.inputs[:3] = [part, *(draft.add_constant("bounds", bound - offset) for bound in (begin, end))]
            return True
        offset[axis] += draft.shape(part)[axis]
    return False


def _undo_reversal(draft: Draft, operator: Operator) -> bool:
    """Keras's Bidirectional reverses the sequence that its backward layer gave reversed."""
    if (
        draft.kind(operator) != "STRIDED_SLICE"
        or (strides := draft.constant(operator.inputs[3])) is None
        or strides.min() != -1
    ):
        return False
    tensor, shape = operator.inputs[0], draft.shape(operator.outputs[0])
    earlier = draft.producer(tensor, "STRIDED_SLICE")
    if not earlier or not draft.shape(earlier.inputs[0]) == draft.shape(tensor) == shape:
        return False
    if not np.array_equal(draft.constant(earlier.inputs[3]), strides):  # type: ignore[arg-type]
        return False
    draft.replace(operator, draft.make_reshape(earlier.inputs[0], operator.outputs[0]))
    return True


REWRITES = (_respell, _undo_reversal, _slice_one_part)
