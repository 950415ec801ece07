"""An arena size that suffices for TFLite Micro, with its reference or CMSIS-NN kernels and 32- or 64-bit pointers.

Tensors are placed just as its greedy planner places them. All that it keeps beside them gets an upper bound.
"""

from typing import NamedTuple

import numpy as np

from firmware_export.graph import Graph, Operator, Tensor
from firmware_export.ir.memory import first_fit
from firmware_export.project.micro.operators import WEIGHTED

_ALIGNMENT = 16
# Bytes of bookkeeping with 64-bit pointers, including what only planning needs, which `arena_used_bytes` omits.
_FIXED_BYTES, _TENSOR_BYTES, _OPERATOR_BYTES = 2048, 104, 320
_TABLE_BYTES = 2 * 513 * 2  # the two look-up tables of a 16-bit softmax
_DEPTHWISE_BLOCK = 124  # channels that CMSIS-NN's Helium kernel gathers at a time


class _Buffer(NamedTuple):
    size: int
    first: int  # the steps over which it lives; operator i runs in step i + 1
    last: int


def arena_bytes(graph: Graph) -> int:
    activations = _activations(graph)
    scratch = [
        _Buffer(_aligned(size), step, step)
        for step, operator in enumerate(graph.operators, 1)
        if (size := _scratch_bytes(graph, operator))
    ]
    # A build may ask for less scratch than these bounds, so they are added on top as well as planned in.
    largest_scratch = max((buffer.size for buffer in scratch), default=0)
    planned = max(_extent(activations) + largest_scratch, _extent(activations + scratch))
    kept = sum(_kept_bytes(graph, operator) for operator in graph.operators)
    variables = sum(_tensor_bytes(tensor) for tensor in graph.tensors if tensor.is_variable)
    # While an operator is prepared, each of its tensors has a copy of its zero points.
    preparing = 8 * max((tensor.scales.size for tensor in graph.tensors), default=0)
    return _aligned(max(planned, preparing) + kept + variables + _TENSOR_BYTES * len(graph.tensors) + _FIXED_BYTES)


def _activations(graph: Graph) -> list[_Buffer]:
    first, last = dict.fromkeys(graph.inputs, 0), dict.fromkeys(graph.inputs, 0)
    for step, operator in enumerate(graph.operators, 1):
        for index in (*operator.inputs, *operator.outputs):
            first.setdefault(index, step)
            last[index] = step
    last |= dict.fromkeys(graph.outputs, len(graph.operators))
    return [
        _Buffer(_tensor_bytes(tensor), first[index], last[index])
        for index, tensor in enumerate(graph.tensors)
        if index in first and tensor.data is None and not tensor.is_variable
    ]


def _extent(buffers: list[_Buffer]) -> int:
    """Put the largest first, and of equals the latest, each in the lowest gap that is free throughout its life."""
    sizes, firsts, lasts = np.array(buffers, np.int64).reshape(-1, 3).T
    return int((first_fit(sizes, firsts, lasts, np.argsort(sizes, kind="stable")[::-1]) + sizes).max(initial=0))


def _scratch_bytes(graph: Graph, operator: Operator) -> int:
    """What an operator may borrow while it runs."""
    inputs = [graph.tensors[index] for index in operator.inputs if index >= 0]
    output = graph.tensors[operator.outputs[0]]
    unpacked = sum(tensor.size for tensor in inputs if tensor.stored_type == "int4")
    if operator.name in ("CONV_2D", "DEPTHWISE_CONV_2D") and output.dtype.kind != "f":
        _, height, width, depth = inputs[1].shape
        if operator.name == "DEPTHWISE_CONV_2D":
            return unpacked + 4 * height * width * max(depth, _DEPTHWISE_BLOCK) + 64
        return unpacked + 4 * output.dtype.itemsize * (height * width * inputs[0].shape[-1] + 16)
    if operator.name in ("FULLY_CONNECTED", "AVERAGE_POOL_2D") and output.dtype.kind != "f":
        return unpacked + 4 * output.shape[-1]
    if operator.name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "ADD_N", "MIRROR_PAD"):
        return 4 * output.size + 128
    if operator.name == "TRANSPOSE_CONV":
        return 8 * output.size + 4 * sum(tensor.size for tensor in inputs)
    if operator.name in ("SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM"):
        return 4 * sum(_tensor_bytes(tensor) for tensor in (*inputs, output) if tensor.data is None)
    return 0


def _kept_bytes(graph: Graph, operator: Operator) -> int:
    """What an operator keeps for as long as the interpreter lives."""
    inputs = [graph.tensors[index] for index in operator.inputs if index >= 0]
    output = graph.tensors[operator.outputs[0]]
    extra = 0
    if operator.name in WEIGHTED:  # by channel: a multiplier and a shift, and for Helium a sum of weights
        by_channel = operator.name != "FULLY_CONNECTED" or inputs[1].scales.size > 1
        extra = (12 if by_channel else 4) * output.shape[-1]
    elif operator.name in ("SOFTMAX", "EXP", "LOG", "RSQRT") and inputs[0].dtype.name == "int16":
        extra = _TABLE_BYTES
    elif operator.name == "BATCH_MATMUL":  # both operands, transposed
        extra = sum(map(_tensor_bytes, inputs)) + 4 * output.size + 512
    elif operator.name in ("SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM"):
        extra = 1024 + 4 * sum(tensor.shape[0] for tensor in inputs if tensor.shape)
    return _OPERATOR_BYTES + _aligned(extra)


def _tensor_bytes(tensor: Tensor) -> int:
    return _aligned(tensor.size * tensor.dtype.itemsize)


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
