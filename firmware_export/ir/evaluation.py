"""Nodes carried out in NumPy, where their inputs are known at compile time."""

from collections.abc import Sequence

import numpy as np

from firmware_export.ir.formulas import can_evaluate, evaluate
from firmware_export.ir.network import Copy, Gather, Map, Node, Reduce, Reshape, Window


def covered(window: Window, inputs: int, outputs: int) -> range:
    """The outputs of a Copy whose input exists."""
    if window.stride < 0:  # only a slice walks backwards, and it stays inside
        return range(outputs)
    first = max(-(-window.before // window.stride), 0)
    return range(first, min((inputs - 1 + window.before) // window.stride + 1, outputs))


def result_of(node: Node, operands: Sequence[np.ndarray]) -> np.ndarray | None:
    """None for the kinds of node that only the C can run. A Map's operands may have any shapes that broadcast."""
    shape, dtype = node.output.shape, node.output.dtype
    if isinstance(node, Reshape):
        return operands[0].reshape(shape)
    if isinstance(node, Map) and can_evaluate(node.formula):
        return np.asarray(np.clip(evaluate(node.formula, operands), *node.limits)).astype(dtype)
    if isinstance(node, Gather):
        return np.take(operands[0], operands[1].ravel(), node.axis, mode="clip")
    if isinstance(node, Reduce) and dtype.kind != "f":
        axes = tuple(axis for axis, length in enumerate(shape) if length == 1)
        totals = getattr(operands[0].astype(np.int64), node.kind)(axes, keepdims=True)
        return np.asarray(np.clip(evaluate(node.finish, [totals]), *node.limits)).astype(dtype)
    if not isinstance(node, Copy):
        return None
    result = np.full(shape, node.fill or 0, dtype)
    for values, windows in zip(operands, node.windows, strict=True):
        values = values.transpose(node.order)
        spans = list(map(covered, windows, values.shape, shape))
        origins = (np.array(span, int) * w.stride - w.before for span, w in zip(spans, windows, strict=True))
        result[tuple(slice(span.start, span.start + len(span)) for span in spans)] = values[np.ix_(*origins)]
    return result
