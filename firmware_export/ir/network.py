"""The compiler's form of a model: a few kinds of node, joined by values of fixed shape."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from firmware_export.ir.fixed_point import Rescale

Shape = tuple[int, ...]
Limits = tuple[float, float]  # the lowest and highest stored value that a node may write

C_TYPES = {
    **{name: f"{name}_t" for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64")},
    "float32": "float",
    "float16": "uint16_t",  # C99 has no half type, so the bits are kept
    "bool": "uint8_t",
}


def type_limits(dtype: np.dtype) -> Limits:
    if dtype.kind == "f":
        return -math.inf, math.inf
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


@dataclass(eq=False)
class Value:
    """A row-major tensor. A real value is scale * (stored value - zero point)."""

    shape: Shape
    dtype: np.dtype
    scale: float | None = None
    zero_point: int = 0
    data: np.ndarray | None = None  # for a constant

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def c_type(self) -> str:
        return C_TYPES[self.dtype.name]


@dataclass(frozen=True)
class Port:
    """An input or output, as the caller of the C sees it."""

    name: str
    shape: Shape
    dtype: np.dtype
    scale: float | None
    zero_point: int
    time_axis: int | None  # None if the tensor is passed whole
    steps: int  # the length of that axis, or a divisor of it where the model itself cuts a flat input into frames

    @property
    def c_type(self) -> str:
        return C_TYPES[self.dtype.name]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def step_size(self) -> int:
        """In elements."""
        return self.size // self.steps

    def split(self, array: np.ndarray) -> np.ndarray:
        """A whole tensor as (steps, step_size), in the order of pushing."""
        array = np.reshape(array, self.shape)
        return (array if self.time_axis is None else np.moveaxis(array, self.time_axis, 0)).reshape(self.steps, -1)


@dataclass(frozen=True)
class Window:
    """Along one axis, output i reads the inputs i * stride - before + k * dilation, for k below `size`.

    Inputs that fall outside the tensor are padding. A negative `before` skips inputs.
    """

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def extent(self, outputs: int) -> int:
        """How many inputs, padding included, lie under so many neighbouring outputs."""
        return (outputs - 1) * self.stride + self.span

    def pads(self, inputs: int, outputs: int) -> bool:
        return self.before > 0 or self.extent(outputs) - self.before > inputs


@dataclass(frozen=True)
class Streaming:
    """How a node works on inputs that arrive one step of an axis at a time."""

    axis: int | None  # where that axis lies in the output; None if the node removes it
    window: Window = Window()
    accumulates: bool = False  # each step is folded in as it arrives, so that none has to be kept


@dataclass(eq=False, kw_only=True)
class Node:
    name: str
    inputs: list[Value]
    output: Value

    def flow(self, axes: list[int | None]) -> Streaming | None:
        """Take each input's time axis (None for a constant). Give None if the node needs whole tensors."""
        raise NotImplementedError


@dataclass(eq=False, kw_only=True)
class Reshape(Node):
    def flow(self, axes: list[int | None]) -> Streaming | None:
        source, target = self.inputs[0].shape, self.output.shape
        for axis, length in enumerate(target):
            if length == source[axes[0] or 0] and math.prod(target[:axis]) == math.prod(source[: axes[0]]):
                return Streaming(axis)
        return None


@dataclass(eq=False, kw_only=True)
class Convolution(Node):
    """Over (batch, height, width, channels) with two windows. With none, a dense layer on the last axis."""

    windows: tuple[Window, ...]
    weights: np.ndarray  # (filters, height, width, channels of a group), at their stored width
    bias: np.ndarray  # int64 or float32
    limits: Limits
    rescale: Rescale | None = None  # of an integer layer, by filter
    weight_scales: np.ndarray | None = None  # of a float layer with integer weights, by filter
    pool: tuple[int, int] = (1, 1)  # a fused max pool's height and width; only the axis across time can exceed 1

    @property
    def macs(self) -> int:
        return self.output.size * math.prod(self.pool) * self.weights[0].size

    def flow(self, axes: list[int | None]) -> Streaming | None:
        axis = axes[0] or 0
        if axis == len(self.output.shape) - 1 or (self.windows and axis and self.output.shape[0] > 1):
            return None
        return Streaming(axis, self.windows[axis - 1]) if self.windows and axis else Streaming(axis)


@dataclass(eq=False, kw_only=True)
class FlatDense(Convolution):
    """A dense layer on all of its input, which adds up its sums step by step."""

    def flow(self, axes: list[int | None]) -> Streaming | None:
        return Streaming(None, Window(self.inputs[0].shape[axes[0] or 0]), accumulates=True)


@dataclass(eq=False, kw_only=True)
class Pool(Node):
    """Over (batch, height, width, channels). Padding counts for neither the maximum nor the mean."""

    kind: Literal["max", "mean"]
    windows: tuple[Window, ...]
    limits: Limits

    def flow(self, axes: list[int | None]) -> Streaming | None:
        axis = axes[0]
        if axis not in (1, 2) or self.output.shape[0] > 1:
            return Streaming(0) if axis == 0 else None
        window = self.windows[axis - 1]
        padded = window.pads(self.inputs[0].shape[axis], self.output.shape[axis])
        apart = window.stride >= window.size or self.output.shape[axis] == 1
        return Streaming(axis, window, accumulates=apart and not padded and window.size > 1)


@dataclass(eq=False, kw_only=True)
class Reduce(Node):
    """The output keeps the reduced axes, at length 1."""

    kind: Literal["sum", "max", "min"]
    count: int  # how many inputs give one output
    finish: str  # a C expression that turns `total` into the output
    limits: Limits

    def flow(self, axes: list[int | None]) -> Streaming | None:
        axis = axes[0] or 0
        if self.output.shape[axis] > 1:
            return Streaming(axis)
        return Streaming(None, Window(self.inputs[0].shape[axis]), accumulates=True)


@dataclass(frozen=True)
class LinearSum:
    """(a * first + b * second + offset) >> shift, which equals an int8 addition for every pair of inputs."""

    first: int
    second: int
    offset: int
    shift: int


@dataclass(eq=False, kw_only=True)
class Map(Node):
    """An element-wise function of one or two inputs, which have the output's rank and may broadcast."""

    expression: str  # in C, of the elements `a` and `b` and of `table`
    limits: Limits
    table: np.ndarray | None = None
    linear: LinearSum | None = None  # what the expression says, for kernels that can use the form
    product: Rescale | None = None  # likewise, of a quantised product: the factor that follows the multiplication

    def flow(self, axes: list[int | None]) -> Streaming | None:
        axis, *others = {axis for axis in axes if axis is not None}
        return None if others else Streaming(axis)


@dataclass(eq=False, kw_only=True)
class Scan(Node):
    """A function of each whole line along `axis`: softmax or arg-max."""

    axis: int
    template: str  # in kernels/portable
    settings: dict[str, object] = field(default_factory=dict)  # for the template; arrays become constants

    def flow(self, axes: list[int | None]) -> Streaming | None:
        return None if axes[0] == self.axis else Streaming(axes[0])


@dataclass(eq=False, kw_only=True)
class Copy(Node):
    """Transposition, padding, slicing and concatenation.

    Output axis i is the inputs' axis `order[i]`, seen through a window of size 1. Each input has its own windows.
    """

    order: tuple[int, ...]
    windows: list[tuple[Window, ...]]
    fill: float | None = None  # for the outputs that no input covers

    def flow(self, axes: list[int | None]) -> Streaming | None:
        if None in axes or len(set(axes)) > 1:
            return None
        axis = self.order.index(axes[0] or 0)
        window, *others = {windows[axis] for windows in self.windows}
        return None if others or window.stride < 0 else Streaming(axis, window)


@dataclass
class Network:
    nodes: list[Node]  # in order of execution
    inputs: list[Value]
    outputs: list[Value]

    @property
    def macs(self) -> int:
        return sum(node.macs for node in self.nodes if isinstance(node, Convolution))

    def readers(self) -> dict[Value, list[Node | None]]:
        """The nodes that read each value, with None for the caller."""
        readers: dict[Value, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for value in node.inputs:
                readers[value].append(node)
        for value in self.outputs:
            readers[value].append(None)
        return readers
