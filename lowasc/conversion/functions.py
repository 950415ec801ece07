"""Functions that TFLite lacks, or lacks in integers, from operators that it has."""

from collections.abc import Sequence

import numpy as np

from lowasc.conversion.draft import ABSENT, make_options
from lowasc.conversion.views import Operand, Value, View, binary, clip

# The tanh of x times this polynomial in x squared is within 4e-5 of erf(x).
_ERF = (1.128125, 0.104140, -0.001810)
TINY = float(np.finfo(np.float32).tiny)


def divide(dividend: Operand, divisor: Operand) -> View:
    if isinstance(divisor, View) or not np.all(divisor):
        return binary("DIV", dividend, divisor)
    return binary("MUL", dividend, 1 / np.asarray(divisor, np.float64))


def power(base: View, exponent: float) -> View:
    if exponent in (0.5, -0.5):
        return base.apply("SQRT" if exponent > 0 else "RSQRT")
    if exponent % 1 or not exponent:
        return (binary("MAXIMUM", base, TINY).apply("LOG") * exponent).apply("EXP")
    if exponent < 0:
        return divide(1, power(base, -exponent))
    if exponent % 2:
        return base if exponent == 1 else base * power(base, exponent - 1)
    half = power(base, exponent / 2)
    return half * half


def erf(x: View) -> View:
    x = clip(x, -4.5, 4.5)
    square = x * x
    return (x * ((square * _ERF[2] + _ERF[1]) * square + _ERF[0])).apply("TANH")


def softplus(x: View) -> View:
    """In this form no step has a wide range."""
    return x.apply("RELU") - x.apply("ABS").apply("LOGISTIC").apply("LOG")


def softmax(x: View, axis: int) -> View:
    return x.along_last("SOFTMAX", axis, make_options("Softmax", beta=1.0))


def standardise(x: View, axes: Sequence[int], epsilon: float, *, centre: bool = True) -> View:
    if centre:
        x = x - x.reduce("MEAN", axes)
    return x * ((x * x).reduce("MEAN", axes) + epsilon).apply("RSQRT")


def dense(x: View, weights: np.ndarray, bias: np.ndarray | None = None, *, name: str | None = None) -> View:
    """`x @ weights.T + bias`. The weights follow the order in which `x` is stored, so a flatten moves nothing."""
    summed, rows = x.long_atoms(-1), sorted(x.long_atoms(*range(x.ndim - 1)))
    weights = weights.reshape(-1, *(x.atoms[atom] for atom in summed)).transpose(0, *1 + np.argsort(summed))
    weights = weights.reshape(len(weights), -1)
    kept = [1] * (len(rows) < 3) + [x.atoms[atom] for atom in rows]
    arranged = View(x.writer, x.tensor, x.atoms, tuple((atom,) for atom in (*rows, *sorted(summed))))
    source = arranged.stored([*kept, weights.shape[1]])
    operands = [source, x.writer.constant(weights, name), ABSENT if bias is None else bias]
    options = make_options("FullyConnected", keepNumDims=len(kept) > 1)
    tensor = x.writer.emit("FULLY_CONNECTED", operands, [*kept, len(weights)], options)
    first = len(kept) - len(rows)
    axes = [tuple(first + rows.index(atom) for atom in x.long_atoms(axis)) for axis in range(x.ndim - 1)]
    return View(x.writer, tensor, (*kept, len(weights)), (*axes, (len(kept),)))


def matmul(left: Value, right: Value) -> View:
    """As `np.matmul`, with at least one view."""
    if right.ndim == 1:
        return (product := matmul(left, right.reshape((-1, 1)))).reshape(product.shape[:-1])
    if left.ndim == 1:
        return (product := matmul(left.reshape((1, -1)), right)).reshape(product.shape[:-2] + product.shape[-1:])
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = (*batch, left.shape[-2], right.shape[-1])
    if not isinstance(left, View):
        return matmul(right.swapaxes(-1, -2), left.swapaxes(-1, -2)).swapaxes(-1, -2)
    if isinstance(right, np.ndarray) and right.size == right.shape[-2] * right.shape[-1]:
        return dense(left, right.reshape(right.shape[-2:]).T).reshape(shape)
    operands = [
        value.stored(widened) if isinstance(value, View) else value.reshape(widened)
        for value in (left, right)
        for widened in [(1,) * (len(shape) - value.ndim) + value.shape]
    ]
    return left.writer.view(left.writer.emit("BATCH_MATMUL", operands, shape, make_options("BatchMatMul")))
