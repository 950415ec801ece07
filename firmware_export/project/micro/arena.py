"""An arena size that suffices for TFLite Micro, with its reference or CMSIS-NN kernels and 32- or 64-bit pointers.

Tensors are placed just as its greedy planner places them. All that it keeps beside them gets an upper bound.
"""

from typing import NamedTuple

import numpy as np

from firmware_export.errors import InputError
from firmware_export.graph import MAX_ENTRIES, Graph, Operator, Tensor
from firmware_export.ir.memory import first_fit
from firmware_export.project.micro.operators import WEIGHTED

_ALIGNMENT = 16
# Bytes of bookkeeping with 64-bit pointers. `arena_used_bytes` omits what only preparing and planning need.
_FIXED_BYTES, _TENSOR_BYTES, _PORT_BYTES, _VARIABLE_BYTES = 1024, 24, 128, 64
_NODE_BYTES, _OPERATOR_BYTES = 128, 288  # without and with the data that a kernel keeps
_WITHOUT_DATA = ("ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "RESHAPE", "SPLIT", "SPLIT_V", "VAR_HANDLE")
_PREPARING_BYTES, _PLANNING_BYTES = 3072, 88  # the second for each buffer
_MOST_SCRATCH_BUFFERS = 4  # of one operator
_SUBGRAPH_OPTIONS = {"CALL_ONCE": ("init",), "IF": ("then", "else"), "WHILE": ("cond", "body")}
_TABLE_BYTES = 2 * 513 * 2  # the two look-up tables of a 16-bit softmax
_DEPTHWISE_BLOCK = 124  # channels that CMSIS-NN's Helium kernel gathers at a time


class _Life(NamedTuple):
    size: int
    first: int  # the steps over which it lives
    last: int


def arena_bytes(graph: Graph, *, helium: bool = False) -> int:
    """`helium` allows for CMSIS-NN's kernels for the M55 and M85, which keep and borrow more."""
    parts, lives = (graph, *graph.subgraphs), _Lives(graph)
    activations = lives.activations
    scratch = [
        _Life(_aligned(size), step, step)
        for part, operator, step in lives.calls
        if operator.outputs and (size := _scratch_bytes(part, operator, helium))
    ]
    # A build may ask for less scratch than these bounds, so they are added on top as well as planned in.
    largest_scratch = max((buffer.size for buffer in scratch), default=0)
    planned = max(_extent(activations) + largest_scratch, _extent(activations + scratch))
    tensors = [tensor for part in parts for tensor in part.tensors]
    kept = sum(_kept_bytes(part, operator, helium) for part in parts for operator in part.operators)
    variables = sum(_tensor_bytes(tensor) for tensor in tensors if tensor.is_variable)
    variables += sum(size + _VARIABLE_BYTES for size in resource_variables(graph).values())
    ports = sum(_PORT_BYTES + 4 * graph.tensors[index].scales.size for index in (*graph.inputs, *graph.outputs))
    # Preparing and planning borrow the space that the tensors get later. The first copies an operator's zero points.
    preparing = _PREPARING_BYTES + 8 * max((tensor.scales.size for tensor in tensors), default=0)
    planning = _PLANNING_BYTES * (len(tensors) + _MOST_SCRATCH_BUFFERS * len(scratch))
    lasting = kept + variables + ports + _TENSOR_BYTES * len(tensors) + _FIXED_BYTES
    return _aligned(max(planned, preparing + planning) + lasting)


def resource_variables(graph: Graph) -> dict[tuple[str, str], int]:
    """The bytes of each, by its container and name."""
    sizes: dict[tuple[str, str], int] = {}
    for part in (graph, *graph.subgraphs):
        names = {}
        for operator in part.operators:
            if operator.name == "VAR_HANDLE":
                names[operator.outputs[0]] = name = operator.options["container"], operator.options["shared_name"]
                sizes.setdefault(name, 0)
            elif operator.name == "ASSIGN_VARIABLE" and operator.inputs[0] in names:
                sizes[names[operator.inputs[0]]] = _tensor_bytes(part.tensors[operator.inputs[1]])
    return sizes


class _Lives:
    """When each buffer is in use. An operator takes one step, followed by those of any subgraphs that it calls."""

    def __init__(self, graph: Graph) -> None:
        self.parts, self.step = (graph, *graph.subgraphs), 0
        self.spans: dict[tuple[int, int], tuple[int, int]] = {}  # by subgraph and tensor
        self.calls: list[tuple[Graph, Operator, int]] = []  # each with its step
        self._walk(0, callers=())

    @property
    def activations(self) -> list[_Life]:
        tensors = [(self.parts[number].tensors[index], span) for (number, index), span in sorted(self.spans.items())]
        return [
            _Life(_tensor_bytes(item), *span) for item, span in tensors if item.data is None and not item.is_variable
        ]

    def _walk(self, number: int, callers: tuple[int, ...]) -> None:
        if number in callers or not 0 <= number < len(self.parts) or self.step > MAX_ENTRIES:
            raise InputError("it is damaged: its subgraphs call one that is missing, or each other without end")
        graph = self.parts[number]
        self._use(number, graph.inputs)
        for operator in graph.operators:
            self.step += 1
            self.calls.append((graph, operator, self.step))
            self._use(number, operator.outputs)
            for option in _SUBGRAPH_OPTIONS.get(operator.name, ()):
                self.step += 1
                self._walk(operator.options[f"{option}_subgraph_index"], (*callers, number))
            self._use(number, (*operator.inputs, *operator.outputs))
        self._use(number, graph.outputs)

    def _use(self, number: int, indices: tuple[int, ...]) -> None:
        for key in ((number, index) for index in indices if index >= 0):
            self.spans[key] = self.spans.get(key, (self.step,))[0], self.step


def _extent(buffers: list[_Life]) -> int:
    """Put the largest first, and of equals the latest, each in the lowest gap that is free throughout its life."""
    sizes, firsts, lasts = np.array(buffers, np.int64).reshape(-1, 3).T
    return int((first_fit(sizes, firsts, lasts, np.argsort(sizes, kind="stable")[::-1]) + sizes).max(initial=0))


def _scratch_bytes(graph: Graph, operator: Operator, helium: bool) -> int:
    """What an operator may borrow while it runs."""
    inputs = [graph.tensors[index] for index in operator.inputs if index >= 0]
    output = graph.tensors[operator.outputs[0]]
    unpacked = sum(tensor.size for tensor in inputs if tensor.stored_type == "int4")
    if operator.name in ("CONV_2D", "DEPTHWISE_CONV_2D") and output.dtype.kind != "f":
        _, height, width, depth = inputs[1].shape
        if operator.name == "DEPTHWISE_CONV_2D" and helium:
            return unpacked + 4 * output.dtype.itemsize * height * width * max(depth, _DEPTHWISE_BLOCK) + 64
        if operator.name == "DEPTHWISE_CONV_2D":
            return unpacked + 2 * height * width * inputs[0].shape[-1]
        return unpacked + 4 * output.dtype.itemsize * (height * width * inputs[0].shape[-1] + 16)
    if operator.name in ("FULLY_CONNECTED", "AVERAGE_POOL_2D") and output.dtype.kind != "f":
        per_channel = 8 if len(output.shape) > 2 else 4 * (helium or output.dtype.itemsize > 1)
        return unpacked + per_channel * output.shape[-1]
    if operator.name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "ADD_N", "MIRROR_PAD"):
        return 4 * output.size + 128
    if operator.name == "TRANSPOSE_CONV":
        return 8 * output.size + 4 * sum(tensor.size for tensor in inputs)
    if operator.name == "SVDF":  # a sum for each filter and each unit, and for Helium a sum of each filter's weights
        return 2 * _aligned(4 * inputs[0].shape[0] * inputs[1].shape[0]) + _aligned(4 * output.size)
    if operator.name == "UNIDIRECTIONAL_SEQUENCE_LSTM":  # each gate, at one step
        return 4 * _tensor_bytes(graph.tensors[operator.inputs[19]])
    return 0


def _kept_bytes(graph: Graph, operator: Operator, helium: bool) -> int:
    """What an operator keeps for as long as the interpreter lives."""
    inputs = [graph.tensors[index] for index in operator.inputs if index >= 0]
    if operator.name in _WITHOUT_DATA:
        return _NODE_BYTES
    output, extra = graph.tensors[operator.outputs[0]], 0
    if operator.name in WEIGHTED:  # by channel: a multiplier and a shift, and for Helium a sum of weights
        by_channel = operator.name != "FULLY_CONNECTED" or inputs[1].scales.size > 1
        extra = (8 * by_channel + 4 * helium) * output.shape[-1]
    elif operator.name in ("SOFTMAX", "EXP", "LOG", "RSQRT") and inputs[0].dtype.name == "int16":
        extra = _TABLE_BYTES
    elif operator.name == "BATCH_MATMUL":  # both operands, transposed
        extra = sum(map(_tensor_bytes, inputs)) + 4 * output.size + 512
    elif operator.name == "SVDF":
        extra = 4 * helium * inputs[1].shape[0]
    elif operator.name == "UNIDIRECTIONAL_SEQUENCE_LSTM":  # CMSIS-NN keeps the sums of eight matrices' rows
        extra = 1024 + 8 * _aligned(graph.tensors[operator.inputs[13]].dtype.itemsize * output.shape[-1])
    return _OPERATOR_BYTES + _aligned(extra)


def _tensor_bytes(tensor: Tensor) -> int:
    return _aligned(tensor.size * tensor.dtype.itemsize)


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
