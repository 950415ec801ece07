"""The compiler's form of a model: a few kinds of node, joined by values of fixed shape."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from firmware_export.ir.fixed_point import Rescale
from firmware_export.ir.formulas import A, Formula, Operand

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
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def c_type(self) -> str:
        return C_TYPES[self.dtype.name]

    def resized(self, axis: int, length: int) -> "Value":
        """A new value that differs in the length of one axis."""
        return replace(self, shape=(*self.shape[:axis], length, *self.shape[axis + 1 :]))


def constant_value(data: np.ndarray) -> Value:
    return Value(data.shape, data.dtype, data=data)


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
    index: int = 0  # its position among the file's inputs or outputs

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
    starts: tuple[int, ...] = ()  # of a concatenation along time: the output step at which each input begins
    picks: tuple[int, ...] = ()  # the one step within the window that each output step reads, if that varies
    fixed: tuple[int, ...] = ()  # the positions of the inputs that every step reads whole

    def window_of(self, position: int) -> Window:
        return Window(before=self.starts[position]) if self.starts else self.window


Axes = Sequence[int | None]  # each input's time axis, or None for an input that has none
_NEEDS_ALL = "it needs the whole time axis at once"
_CROSSED = "time runs along different axes of its inputs"


def _picking(axis: int, picks: Sequence[int], inputs: int) -> Streaming | str:
    leads = np.array(picks) - np.arange(len(picks))
    if np.ptp(leads) > max(inputs // 2, 8):
        return "it reads the time axis out of order, or at another pace"
    return Streaming(axis, Window(int(np.ptp(leads)) + 1, before=-int(leads.min())), picks=tuple(map(int, picks)))


@dataclass(eq=False, kw_only=True)
class Node:
    name: str
    inputs: list[Value]
    output: Value
    more_outputs: tuple[Value, ...] = ()

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.output, *self.more_outputs

    @property
    def macs(self) -> int:
        return 0

    def streaming(self, axes: Axes) -> Streaming | str:
        """How the node streams, or why it cannot."""
        raise NotImplementedError


@dataclass(eq=False, kw_only=True)
class Reshape(Node):
    def streaming(self, axes: Axes) -> Streaming | str:
        source, target, time = self.inputs[0].shape, self.output.shape, axes[0] or 0
        for axis, length in enumerate(target):
            if length == source[time] and math.prod(target[:axis]) == math.prod(source[:time]):
                return Streaming(axis)
        outermost = next((axis for axis, length in enumerate(target[:-1]) if length > 1), None)
        if outermost is not None and math.prod(source[:time]) == 1 and source[time] % target[outermost] == 0:
            count = source[time] // target[outermost]  # of steps that are stacked into one
            return Streaming(outermost, Window(count, count), accumulates=True)
        return "a reshape before it merges time with another axis"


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
    raw: bool = False  # the output is the bare sums of products of stored integers
    rectified: bool = False  # the input comes straight from a ReLU in int8: its zero point is -128, and much is zero

    @property
    def macs(self) -> int:
        return self.output.size * math.prod(self.pool) * self.weights[0].size

    def streaming(self, axes: Axes) -> Streaming | str:
        axis = axes[0] or 0
        if axis == len(self.output.shape) - 1:
            return "it takes the time axis as its channels"
        if self.windows and axis and self.output.shape[0] > 1:
            return "it works on a batch"
        return Streaming(axis, self.windows[axis - 1]) if self.windows and axis else Streaming(axis)


def raw_dense(name: str, source: Value, weights: np.ndarray) -> tuple[Convolution, np.ndarray]:
    """The bare sums of an integer matrix (filters, inputs), and what to add to them for the input's zero point."""
    wide = np.abs(weights.astype(np.int64)).sum(1).max() * -type_limits(source.dtype)[0] >= 2**31
    sums = Value((*source.shape[:-1], len(weights)), np.dtype(np.int64 if wide else np.int32))
    layer = Convolution(
        name=name,
        inputs=[source],
        output=sums,
        windows=(),
        weights=weights[:, None, None],
        bias=np.zeros(len(weights), np.int64),
        limits=type_limits(sums.dtype),
        raw=True,
    )
    return layer, -source.zero_point * weights.sum(1, np.int64)


@dataclass(eq=False, kw_only=True)
class FlatDense(Convolution):
    """A dense layer on all of its input, which adds up its sums step by step."""

    def streaming(self, axes: Axes) -> Streaming | str:
        return Streaming(None, Window(self.inputs[0].shape[axes[0] or 0]), accumulates=True)


@dataclass(eq=False, kw_only=True)
class MatrixProduct(Node):
    """(..., rows, depth) by (..., columns, depth). The inputs have the output's rank, and their batches broadcast."""

    finish: Formula  # turns a sum of products of stored values less their zero points into the output

    @property
    def macs(self) -> int:
        return self.output.size * self.inputs[0].shape[-1]

    def streaming(self, axes: Axes) -> Streaming | str:
        first, second = axes
        rows = len(self.output.shape) - 2
        if first is not None and ((first == second and first < rows) or (second is None and first <= rows)):
            return Streaming(first, fixed=(1,) * (first == rows))
        return "it multiplies each step with all others"


@dataclass(eq=False, kw_only=True)
class Pool(Node):
    """Over (batch, height, width, channels). Padding counts for neither the maximum nor the mean."""

    kind: Literal["max", "mean"]
    windows: tuple[Window, ...]
    limits: Limits

    def streaming(self, axes: Axes) -> Streaming | str:
        axis = axes[0]
        if axis == 0:
            return Streaming(0)
        if axis not in (1, 2) or self.output.shape[0] > 1:
            return "it takes the time axis as its channels" if axis == 3 else "it works on a batch"
        window = self.windows[axis - 1]
        padded = window.pads(self.inputs[0].shape[axis], self.output.shape[axis])
        apart = window.stride >= window.size or self.output.shape[axis] == 1
        plain = not (padded or window.before) and window.dilation == 1
        return Streaming(axis, window, accumulates=apart and plain and window.size > 1)


@dataclass(eq=False, kw_only=True)
class Reduce(Node):
    """The output keeps the reduced axes, at length 1."""

    kind: Literal["sum", "max", "min"]
    count: int  # how many inputs give one output
    limits: Limits
    finish: Formula = A  # turns the total into the output

    def streaming(self, axes: Axes) -> Streaming | str:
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
    """An element-wise function of its inputs, which have the output's rank and may broadcast."""

    formula: Formula
    limits: Limits
    # What the formula amounts to, for passes and kernels that can use the form.
    slopes: tuple[float, float] | None = None  # of an int8 sum: output steps for a step of each input
    linear: LinearSum | None = None
    product: Rescale | None = None  # of a quantised product: the factor that follows the multiplication

    @property
    def only_clamps(self) -> bool:
        return isinstance(self.formula, Operand) and len(self.inputs) == 1

    @property
    def table(self) -> np.ndarray | None:
        """The results for all values of an 8-bit input in ascending order, if the formula only looks them up."""
        if self.formula.operation != "look_up" or len(self.inputs) > 1 or self.inputs[0].dtype.itemsize > 1:
            return None
        table = np.asarray(self.formula.terms[0])
        return np.clip(table, *self.limits).astype(table.dtype)

    def streaming(self, axes: Axes) -> Streaming | str:
        axis, *others = {axis for axis in axes if axis is not None}
        return _CROSSED if others else Streaming(axis)


@dataclass(eq=False, kw_only=True)
class Scan(Node):
    """A function of each whole line along `axis`. A spectrum is a real FFT, with real and imaginary parts in turn."""

    axis: int
    kind: Literal["softmax", "log_softmax", "arg_max", "arg_min", "unit_length", "spectrum"]
    settings: dict[str, float | np.ndarray] = field(default_factory=dict)

    def streaming(self, axes: Axes) -> Streaming | str:
        return _NEEDS_ALL if axes[0] == self.axis else Streaming(axes[0])


@dataclass(eq=False, kw_only=True)
class Copy(Node):
    """Transposition, padding, slicing and concatenation.

    Output axis i is the inputs' axis `order[i]`, seen through a window of size 1. Each input has its own windows.
    """

    order: tuple[int, ...]
    windows: list[tuple[Window, ...]]
    fill: float | None = None  # for the outputs that no input covers

    @property
    def joined_axis(self) -> int | None:
        """Along which a concatenation lines up its inputs."""
        return next((axis for axis, window in enumerate(self.windows[-1]) if window != self.windows[0][axis]), None)

    @property
    def is_slice(self) -> bool:
        return len(self.inputs) == 1 and self.fill is None and self.order == tuple(range(len(self.order)))

    def streaming(self, axes: Axes) -> Streaming | str:
        source, *others = {axis for axis in axes if axis is not None}
        axis = self.order.index(source)
        if others:
            return _CROSSED
        if axis == self.joined_axis:
            return Streaming(axis, starts=tuple(windows[axis].before for windows in self.windows))
        window = self.windows[0][axis]
        if window.stride > 0:
            return Streaming(axis, window)
        picks = range(-window.before, -window.before + window.stride * self.output.shape[axis], window.stride)
        return _picking(axis, picks, self.inputs[0].shape[source])


def sliced(name: str, source: Value, axis: int, kept: range, output: Value | None = None) -> Copy:
    window = Window(stride=kept.step if len(kept) > 1 else 1, before=-kept.start)
    windows = tuple(window if index == axis else Window() for index in range(len(source.shape)))
    output = output or replace(source.resized(axis, len(kept)), data=None)
    return Copy(name=name, inputs=[source], output=output, order=tuple(range(len(windows))), windows=[windows])


def transposed(name: str, source: Value, order: Sequence[int]) -> Copy:
    output = replace(source, shape=tuple(source.shape[axis] for axis in order), data=None)
    return Copy(name=name, inputs=[source], output=output, order=tuple(order), windows=[(Window(),) * len(order)])


def joined(name: str, parts: Sequence[Value], axis: int, output: Value) -> Copy:
    rank, start, windows = len(output.shape), 0, []
    for part in parts:
        windows.append(tuple(Window(before=start * (index == axis)) for index in range(rank)))
        start += part.shape[axis]
    return Copy(name=name, inputs=list(parts), output=output, order=tuple(range(rank)), windows=windows)


@dataclass(eq=False, kw_only=True)
class Gather(Node):
    """The indices of the first input along `axis` that the second lists. One that does not exist takes the nearest."""

    axis: int

    def streaming(self, axes: Axes) -> Streaming | str:
        source, picks = self.inputs
        if picks.data is None or axes[0] is None:
            return "its indices are computed at run time"
        if axes[0] != self.axis:
            return Streaming(axes[0], fixed=(1,))
        return _picking(self.axis, picks.data.ravel().tolist(), source.shape[self.axis])


@dataclass(eq=False, kw_only=True)
class History(Node):
    """Its input, and before it along `axis` the latest steps of earlier invocations."""

    axis: int
    initial: np.ndarray  # what stands for those steps at first

    @property
    def past(self) -> int:
        return self.initial.shape[self.axis]

    def streaming(self, axes: Axes) -> Streaming | str:
        return Streaming(self.axis) if axes[0] == self.axis else "its state runs along another axis than time"


@dataclass(eq=False, kw_only=True)
class Loop(Node):
    """Runs `body` for each index of axis 0 of the sequences, and carries the body's variables from step to step.

    The inputs are the sequences, then the body's inputs that stay the same, then each variable's first value.
    The outputs are a sequence for each output of the body, then each variable's last value.
    """

    body: "Network"
    sequences: int
    steps: int

    @property
    def macs(self) -> int:
        return self.steps * self.body.macs

    def streaming(self, axes: Axes) -> Streaming | str:
        if any(axes[: self.sequences]) or any(axis is not None for axis in axes[self.sequences :]):
            return "it recurs along another axis than time"
        return self.turns

    @property
    def turns(self) -> Streaming:
        return Streaming(0, fixed=tuple(range(self.sequences, len(self.inputs))))


@dataclass(eq=False)
class Variable:
    """`value` holds what `update` was at the end of the previous invocation."""

    value: Value
    update: Value
    initial: np.ndarray | None = None  # None in the body of a loop


@dataclass
class Network:
    nodes: list[Node]  # in order of execution
    inputs: list[Value]
    outputs: list[Value]
    variables: list[Variable] = field(default_factory=list)
    tensors: dict[Value, int] = field(default_factory=dict)  # the file's index of each value that is one of its tensors

    @property
    def macs(self) -> int:
        return sum(node.macs for node in self.nodes)

    @property
    def results(self) -> list[Value]:
        return [*self.outputs, *(variable.update for variable in self.variables)]

    @property
    def stateful(self) -> bool:
        return bool(self.variables) or any(isinstance(node, History) for node in self.nodes)

    def writers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    def readers(self) -> dict[Value, list[Node | None]]:
        """The nodes that read each value, with None for the caller or the next invocation."""
        readers: dict[Value, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for value in node.inputs:
                readers[value].append(node)
        for value in self.results:
            readers[value].append(None)
        return readers

    def prune(self) -> None:
        """Drop the nodes that no result needs."""
        wanted, kept = set(self.results), []
        for node in reversed(self.nodes):
            if wanted.intersection(node.outputs):
                wanted.update(node.inputs)
                kept.append(node)
        self.nodes = kept[::-1]
