"""One operator being turned into nodes: its operands, its options and the checks that all operators share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from firmware_export.graph import Graph, Operator, Tensor
from firmware_export.ir.fixed_point import round_away
from firmware_export.ir.network import C_TYPES, Limits, Node, Reshape, Value, type_limits

MAX_TENSOR_SIZE = 2**26  # elements; byte offsets within a tensor then fit 32 bits with room to spare
ACTIVATIONS = {"NONE": (-math.inf, math.inf), "RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
ARITHMETIC = ("float32", "int8", "int16")


class UnsupportedError(ValueError):
    """The message says why an operator cannot be compiled."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


def activation_limits(bounds: Limits, output: Value) -> Limits:
    """Real bounds as stored values of `output`."""
    if output.dtype.kind != "f" and output.scale:
        bounds = tuple(round_away(np.array(bounds, np.float32) / np.float32(output.scale)) + output.zero_point)
    lowest, highest = type_limits(output.dtype)
    low, high = (min(max(bound, lowest), highest) for bound in bounds)
    return (low, high) if output.dtype.kind == "f" else (int(low), int(high))


@dataclass
class Builder:
    graph: Graph
    nodes: list[Node] = field(default_factory=list)
    values: dict[int, Value] = field(default_factory=dict)
    stored: dict[int, Tensor] = field(default_factory=dict)  # the narrow constants behind dequantised ones

    def value(self, index: int) -> Value:
        if index not in self.values:
            tensor = self.graph.tensors[index]
            usable = tensor.dtype.name in C_TYPES and tensor.stored_type not in ("string", "resource", "variant")
            require(usable and (tensor.dtype != np.float16 or tensor.data is not None), f"{tensor.stored_type} tensors")
            require(0 < tensor.size <= MAX_TENSOR_SIZE, f"a tensor that is empty or exceeds {MAX_TENSOR_SIZE:,} values")
            require(not tensor.is_variable, "variable tensors")
            require(tensor.scales.size <= 1, "an activation with a scale for each channel")
            value = Value(tensor.shape, tensor.dtype, data=tensor.data)
            if tensor.dtype.kind in "iu" and tensor.scales.size and tensor.scales[0] != 0:
                value.scale, value.zero_point = float(tensor.scales[0]), int(tensor.zero_points[0])
                low, high = type_limits(tensor.dtype)
                require(0 < value.scale < math.inf and low <= value.zero_point <= high, "impossible quantisation")
            self.values[index] = value
        return self.values[index]


@dataclass
class Site:
    builder: Builder
    operator: Operator
    name: str

    def option(self, name: str, default: Any = 0) -> Any:
        return self.operator.options.get(name, default)

    def has(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] >= 0

    def input(self, position: int = 0) -> Value:
        require(self.has(position), "a missing operand")
        return self.builder.value(self.operator.inputs[position])

    @property
    def output(self) -> Value:
        return self.builder.value(self.operator.outputs[0])

    def stored(self, position: int) -> Tensor:
        """A constant operand as the file holds it, before any DEQUANTIZE."""
        require(self.has(position), "a missing operand")
        index = self.operator.inputs[position]
        tensor = self.builder.stored.get(index, self.builder.graph.tensors[index])
        require(tensor.data is not None, "weights or settings that are computed at run time")
        return tensor

    def constant(self, position: int) -> np.ndarray:
        return np.asarray(self.stored(position).data)

    def integers(self, position: int) -> list[int]:
        return [int(number) for number in self.constant(position).ravel()]

    def axis(self, number: int, rank: int) -> int:
        require(-rank <= number < rank, "an axis that does not exist")
        return number % rank

    def check_types(self, *values: Value, allowed: Sequence[str] = ARITHMETIC) -> None:
        """All must be of one allowed type, and have a scale if that is int8 or int16."""
        names = sorted({value.dtype.name for value in values})
        require(len(names) == 1 and names[0] in allowed, f"{' with '.join(names)} tensors")
        if names[0] in ("int8", "int16"):
            require(all(value.scale for value in values), f"{names[0]} tensors without a scale")

    def limits(self) -> Limits:
        activation = self.option("fused_activation_function", "NONE")
        require(activation in ACTIVATIONS, f"the fused activation {activation}")
        return activation_limits(ACTIVATIONS[activation], self.output)

    def add(self, kind: type[Node], inputs: list[Value], output: Value | None = None, /, **fields: Any) -> None:
        self.builder.nodes.append(kind(name=self.name, inputs=inputs, output=output or self.output, **fields))

    def add_shaped(self, kind: type[Node], inputs: list[Value], shape: Sequence[int], /, **fields: Any) -> None:
        """Add a node whose result has `shape`, and is then viewed in the output's shape."""
        require(math.prod(shape) == self.output.size, "an output whose shape does not follow from its inputs")
        result = self.output if tuple(shape) == self.output.shape else replace(self.output, shape=tuple(shape))
        self.add(kind, inputs, result, **fields)
        if result is not self.output:
            self.add(Reshape, [result])

    def reshaped(self, value: Value, shape: Sequence[int]) -> Value:
        require(math.prod(shape) == value.size, "operands whose shapes do not fit together")
        if tuple(shape) == value.shape:
            return value
        view = replace(value, shape=tuple(shape), data=None if value.data is None else value.data.reshape(shape))
        if value.data is None:
            self.add(Reshape, [value], view)
        return view


def real_values(tensor: Tensor) -> np.ndarray:
    """A constant, dequantised to float32."""
    values = np.asarray(tensor.data, np.float32)
    if tensor.dtype.kind == "f":
        return values
    require(tensor.scales.size, "integer constants without a scale")
    shape = [-1 if axis == tensor.quantised_dimension else 1 for axis in range(values.ndim)] or [1]
    if tensor.scales.size == 1:
        shape = []
    return ((values - tensor.zero_points.reshape(shape)) * tensor.scales.reshape(shape)).astype(np.float32)
