"""Turn a classifier of clips into one that listens without end, and computes each column of each layer once.

An invocation then takes only the frames since the last decision. Each layer keeps the few columns that its next window
overlaps, and the first layer that needs a whole clip, such as the pooling over time, keeps a clip's worth of its input.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from firmware_export.errors import InputError
from firmware_export.ir.formulas import A
from firmware_export.ir.network import (
    Convolution,
    Copy,
    History,
    Loop,
    Network,
    Node,
    Pool,
    Reduce,
    Reshape,
    Streaming,
    Value,
    Window,
    sliced,
    type_limits,
)


@dataclass(frozen=True)
class Sliding:
    """All lengths are in frames. After F of them, the decision is for the window that starts at F - reach."""

    interval: int  # between decisions
    stride: int  # of which the interval is a multiple
    window: int
    reach: int
    exact: bool  # False if real neighbours take the place of padding at the window's edges
    shared: float  # the share of a clip's MACs that lie in the layers which are not repeated for each decision
    # Where those layers end: each tensor's index in the file (None if it has none), time axis and frames a step.
    cuts: tuple[tuple[int | None, int, int], ...]


@dataclass(frozen=True)
class _Stream:
    """What stands for a value of the clip: the steps that one invocation adds to it."""

    chunk: Value
    axis: int
    period: int  # frames between the clip's steps
    spacing: int  # frames between the chunk's steps; less than the period if decisions come that often
    lag: int = 0  # by how many of its own steps the chunk ends before the input does


def slide(network: Network, time_axes: list[int | None], frames: int) -> Sliding:
    """Rewrite `network` for a decision about every so many steps of its inputs."""
    lengths = {axis is not None and value.shape[axis] for value, axis in zip(network.inputs, time_axes, strict=True)}
    if network.stateful:
        raise InputError("the model keeps state between invocations, so it listens without sliding")
    if len(lengths) > 1 or not all(lengths) or frames < 1:
        raise InputError("decisions can only slide by a frame or more, over inputs whose time axes have one length")
    timing = {value: (axis or 0, 1) for value, axis in zip(network.inputs, time_axes, strict=True)}
    trunk = _find_trunk(network, timing)
    periods = {period for _, period in timing.values()}
    stride = max(period for period in {*periods, math.lcm(*periods)} if period <= frames)
    interval, macs = max(round(frames / stride), 1) * stride, network.macs

    slider = _Slider(network, timing, interval)
    for node, streaming in trunk.items():
        slider.add(node, streaming)
    head = [node for node in network.nodes if node not in trunk]
    read = dict.fromkeys([*(value for node in head for value in node.inputs), *network.outputs])
    cuts = tuple((network.tensors.get(value), *timing[value]) for value in read if value in timing)
    head = [slider.reduce_each_step(node) if isinstance(node, Reduce) else node for node in head]
    read = dict.fromkeys([*(value for node in head for value in node.inputs), *network.outputs])
    reach = slider.gather_windows([value for value in read if value in slider.streams])
    network.inputs = [slider.streams[value].chunk for value in network.inputs]
    network.nodes = slider.nodes + head
    network.prune()
    shared = sum(node.macs for node in trunk) / macs if macs else 1.0
    return Sliding(interval, stride, lengths.pop(), reach, slider.exact, shared, cuts)


def _find_trunk(network: Network, timing: dict[Value, tuple[int, int]]) -> dict[Node, Streaming]:
    """The nodes that treat every step alike. Add the time axis and period of their outputs to `timing`."""
    trunk = {}
    for node in network.nodes:
        known = [timing.get(value) for value in node.inputs if value.data is None]
        if not known or None in known or len({entry[1] for entry in known if entry}) > 1 or isinstance(node, Loop):
            continue
        streaming = node.streaming([timing[value][0] if value in timing else None for value in node.inputs])
        if isinstance(streaming, str) or streaming.axis is None or streaming.starts or streaming.picks:
            continue
        stepped = (value for position, value in enumerate(node.inputs) if position not in streaming.fixed)
        varies = any(value.data is not None and value.shape[streaming.axis] > 1 for value in stepped)
        if node.output.shape[streaming.axis] > 1 and not varies:
            trunk[node] = streaming
            period = next(timing[value][1] for value in node.inputs if value in timing)
            timing[node.output] = streaming.axis, period * streaming.window.stride
    return trunk


class _Slider:
    def __init__(self, network: Network, timing: dict[Value, tuple[int, int]], interval: int) -> None:
        self.timing, self.interval, self.exact = timing, interval, True
        self.nodes: list[Node] = []
        self.streams = {value: self._stream(value, *timing[value], 0) for value in network.inputs}

    def _stream(self, value: Value, axis: int, period: int, lag: int) -> _Stream:
        spacing = math.gcd(period, self.interval)
        return _Stream(value.resized(axis, self.interval // spacing), axis, period, spacing, lag)

    def _add(self, node: Node) -> Value:
        self.nodes.append(node)
        return node.output

    def _with_past(self, name: str, stream: _Stream, steps: int) -> Value:
        chunk, axis = stream.chunk, stream.axis
        if steps <= 0:
            return chunk
        initial = np.full(chunk.resized(axis, steps).shape, chunk.zero_point, chunk.dtype)
        output = chunk.resized(axis, steps + chunk.shape[axis])
        return self._add(History(name=f"before {name}", inputs=[chunk], output=output, axis=axis, initial=initial))

    def add(self, node: Node, streaming: Streaming) -> None:
        source = next(value for value in node.inputs if value in self.streams)
        first, (axis, period) = self.streams[source], self.timing[node.output]
        self.exact &= not streaming.window.pads(source.shape[first.axis], node.output.shape[axis])
        target, spread = self._stream(node.output, axis, period, 0), first.period // first.spacing
        stride, before = target.spacing // first.spacing, streaming.window.before * spread
        window = Window(streaming.window.size, stride, streaming.window.dilation * spread)
        # Its last step must end within the input that lags most, and its first then tells how far back it reads.
        latest = max(self.streams[value].lag for value in node.inputs if value in self.streams)
        lag = -(-(latest + window.span - stride - before) // stride)
        inputs = []
        for value in node.inputs:
            if stream := self.streams.get(value):
                past = lag * stride + before - stream.lag
                value = self._with_past(node.name, stream, past)
                window = replace(window, before=min(past, 0))
                if not isinstance(node, Convolution | Pool) or not node.windows:
                    kept = range(-window.before, value.shape[stream.axis])[: window.extent(target.chunk.shape[axis])]
                    kept = kept if isinstance(node, Reshape) else kept[::stride]
                    if len(kept) < value.shape[stream.axis]:
                        value = self._add(sliced(node.name, value, stream.axis, kept))
            inputs.append(value)
        self.streams[node.output] = replace(target, lag=lag)
        node = replace(node, inputs=inputs, output=target.chunk)
        if isinstance(node, Convolution | Pool) and node.windows:
            node.windows = tuple(window if index == axis else old for index, old in enumerate(node.windows, 1))
        elif isinstance(node, Copy):
            node.windows = [(*windows[:axis], Window(), *windows[axis + 1 :]) for windows in node.windows]
        self._add(node)

    def reduce_each_step(self, node: Reduce) -> Reduce:
        """Where that saves RAM, keep each step's total and not the step."""
        source, stream = node.inputs[0], self.streams.get(node.inputs[0])
        if not stream:
            return node
        dtype = np.dtype(np.int32) if node.kind == "sum" and source.dtype.kind == "i" else source.dtype
        totals = Value(node.output.shape, dtype).resized(stream.axis, source.shape[stream.axis])
        count = source.size // totals.size
        if totals.nbytes >= source.nbytes or (
            dtype != source.dtype and count * 2 ** (8 * source.dtype.itemsize) > 2**31
        ):
            return node
        self.streams[totals] = replace(stream, chunk=totals.resized(stream.axis, stream.chunk.shape[stream.axis]))
        within = {"count": count, "finish": A, "limits": type_limits(dtype)}
        self._add(replace(node, inputs=[stream.chunk], output=self.streams[totals].chunk, **within))  # type: ignore[arg-type]
        return replace(node, inputs=[totals])

    def gather_windows(self, values: list[Value]) -> int:
        """Rebuild these values of the clip from their streams. Give how many frames ago that clip began."""
        streams = {value: self.streams[value] for value in values}
        ends = ((v.shape[s.axis] - 1) * s.period + (s.lag + 1) * s.spacing for v, s in streams.items())
        reach = max(ends, default=0)
        reach += -reach % math.lcm(*(stream.spacing for stream in streams.values()))
        for value, stream in streams.items():
            past = reach // stream.spacing - stream.lag - stream.chunk.shape[stream.axis]
            held, spread = self._with_past("the decision", stream, past), stream.period // stream.spacing
            if held.shape == value.shape:
                self._add(Reshape(name="window", inputs=[held], output=value))
            else:
                kept = range(max(-past, 0), held.shape[stream.axis], spread)[: value.shape[stream.axis]]
                self._add(sliced("window", held, stream.axis, kept, value))
        return reach
