"""One operator being turned into nodes: its operands, its options and the checks that all operators share."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from firmware_export.graph import Graph, Operator, Tensor
from firmware_export.ir.evaluation import result_of
from firmware_export.ir.fixed_point import Rescale, round_away
from firmware_export.ir.formulas import Formula
from firmware_export.ir.network import C_TYPES, Limits, Map, Node, Reshape, Value, Variable, transposed, type_limits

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


def product_factor(first: float | None, second: float | None, result: float | None, *, wide: bool = False) -> Rescale:
    """From the product of two quantised values to a third, given their scales."""
    return Rescale.by(float(first or 0) * float(second or 0) / (result or 0), wide=wide)


@dataclass
class Construction:
    """What the graphs of one file add to."""

    subgraphs: Sequence[Graph]
    nodes: list[Node] = field(default_factory=list)
    variables: dict[Hashable, Variable] = field(default_factory=dict)  # each `update` is the latest value so far
    assigned: dict[Hashable, Value] = field(default_factory=dict)  # of the variables that have not been read yet
    first_values: dict[Hashable, np.ndarray] = field(default_factory=dict)
    pieces: dict[Value, tuple[int, list[Value]]] = field(default_factory=dict)  # of concatenations: the axis and parts
    operators: int = 0  # how many have been lowered, in loops too


@dataclass
class Builder:
    """One graph, or one pass through a subgraph."""

    graph: Graph
    construction: Construction
    depth: int = 0
    handles: dict[int, Hashable] = field(default_factory=dict)  # which variable each resource tensor names
    values: dict[int, Value] = field(default_factory=dict)
    stored: dict[int, Tensor] = field(default_factory=dict)  # the narrow constants behind dequantised ones

    def value(self, index: int) -> Value:
        if index not in self.values:
            tensor = self.graph.tensors[index]
            if tensor.dtype == np.complex64 and tensor.data is None:  # as pairs of floats
                tensor = replace(tensor, shape=(*tensor.shape, 2), dtype=np.dtype(np.float32))
            usable = tensor.dtype.name in C_TYPES and tensor.stored_type not in ("string", "resource", "variant")
            require(usable and (tensor.dtype != np.float16 or tensor.data is not None), f"{tensor.stored_type} tensors")
            require(0 < tensor.size <= MAX_TENSOR_SIZE, f"a tensor that is empty or exceeds {MAX_TENSOR_SIZE:,} values")
            require(tensor.scales.size <= 1, "an activation with a scale for each channel")
            value = Value(tensor.shape, tensor.dtype, data=None if tensor.is_variable else tensor.data)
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
        if tensor.data is None and index in self.builder.values:
            tensor = replace(tensor, data=self.builder.values[index].data)
        require(tensor.data is not None, "weights or settings that are computed at run time")
        return tensor

    def is_constant(self, position: int) -> bool:
        index, builder = self.operator.inputs[position], self.builder
        return index in builder.stored or builder.values.get(index, builder.graph.tensors[index]).data is not None

    def variable(self, position: int) -> Variable:
        """The state that an operator keeps in one of its operands. The operator sets its update."""
        value, index = self.input(position), self.operator.inputs[position]
        require(self.builder.graph.tensors[index].is_variable, "a state that is not a variable")
        initial = np.full(value.shape, value.zero_point * (value.dtype == np.int8), value.dtype)
        key = id(self.builder.graph), index
        return self.builder.construction.variables.setdefault(key, Variable(value, value, initial))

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

    def append(self, node: Node) -> Value:
        """Add a node, or carry it out now if its inputs are constants. Give its output."""
        known = [value.data for value in node.inputs if value.data is not None]
        if len(known) == len(node.inputs) and (result := result_of(node, known)) is not None:
            require(node.output.data is None, "an output that is a constant")
            node.output.data = result
        else:
            self.builder.construction.nodes.append(node)
        return node.output

    def add(self, kind: type[Node], inputs: list[Value], output: Value | None = None, /, **fields: Any) -> Value:
        return self.append(kind(name=self.name, inputs=inputs, output=output or self.output, **fields))

    def aligned(self, values: Sequence[Value]) -> tuple[list[Value], tuple[int, ...]]:
        """The values at one rank, and the shape that they broadcast to."""
        shape = np.broadcast_shapes(*(value.shape for value in values))
        return [self.reshaped(value, (1,) * (len(shape) - len(value.shape)) + value.shape) for value in values], shape

    def map(self, formula: Formula, values: Sequence[Value], limits: Limits | None = None, **fields: Any) -> None:
        """Make the output an element-wise function of `values`."""
        inputs, shape = self.aligned(values)
        self.add_shaped(Map, inputs, shape, formula=formula, limits=limits or type_limits(self.output.dtype), **fields)

    def mapped(self, formula: Formula, values: Sequence[Value], dtype: np.dtype) -> Value:
        """A new value without a scale."""
        inputs, shape = self.aligned(values)
        return self.add(Map, inputs, Value(shape, dtype), formula=formula, limits=type_limits(dtype))

    def transposed(self, value: Value, order: Sequence[int]) -> Value:
        return self.append(transposed(self.name, value, order))

    def give(self, value: Value, position: int = 0) -> None:
        """Make an output a view of `value`."""
        output = self.builder.value(self.operator.outputs[position])
        require(value.dtype == output.dtype, "tensors of different types")
        require(value.size == output.size, "an output whose shape does not follow from its inputs")
        self.add(Reshape, [value], output)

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
        view = replace(value, shape=tuple(shape), data=None)
        return self.add(Reshape, [value], view)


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
