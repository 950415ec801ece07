"""Decide which nodes stream along time, when each of their steps is due, and how many steps each value keeps.

Pushing step t of an input is tick t of that input's clock. Finishing runs the later ticks, which read padding in
place of input, and then the stages that have no clock.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from firmware_export.ir.network import (
    Convolution,
    Copy,
    History,
    Loop,
    Network,
    Node,
    Pool,
    Reshape,
    Streaming,
    Value,
    Variable,
    Window,
    transposed,
)

_LARGEST_VIEWED_SHARE = 8  # a smaller part of a tensor is copied, so that the rest can be freed


@dataclass(frozen=True)
class Clock:
    """A step every `period` ticks of the input numbered `source`, computed `batch` at a time."""

    source: int
    first: int = 0
    period: int = 1
    batch: int = 1

    def due(self, step: int) -> int:
        return self.first + (step - step % self.batch) * self.period

    def done(self, tick: int) -> int:
        """How many steps are due by this tick."""
        return ((tick - self.first) // (self.batch * self.period) + 1) * self.batch


@dataclass
class Ring:
    """The latest steps of a value. Step j lies in slot j % depth, counted from a moving start if it has a past."""

    clock: Clock | None  # None if the steps are only written after the last tick
    steps: int = 1  # how many are read, and so computed
    depth: int = 1
    lasting: bool = False  # whether a step is read on a later tick than it is written
    lead: int = 0  # how many ticks before a step is due its slot is first written
    past: int = 0  # how many of the steps come from earlier invocations
    newest: Value | None = None  # where the newest step lies until its reader has run; see shorter_rings.py


@dataclass(eq=False, kw_only=True)
class Collect(Node):
    """Lines up steps: all of them for readers that cannot stream, or a few for a reshape that stacks them."""


@dataclass(eq=False)
class Stage:
    """A node, and when it runs."""

    node: Node
    streaming: Streaming | None = None  # None if it runs once, on whole tensors
    clock: Clock | None = None  # None if it runs after the last tick
    steps: int = 1
    obstacle: str = ""  # why it waits for whole tensors, where it could have had their steps


@dataclass
class Timetable:
    inputs: list[Value]
    outputs: list[Value] = field(default_factory=list)  # whole tensors
    variables: list[Variable] = field(default_factory=list)  # whose updates are whole tensors
    stages: list[Stage] = field(default_factory=list)  # those with a clock come first
    time_axes: dict[Value, int] = field(default_factory=dict)  # of the values that lie in rings
    rings: dict[Value, Ring] = field(default_factory=dict)  # by owner
    owners: dict[Value, Value] = field(default_factory=dict)  # of the values that view another's memory
    offsets: dict[Value, int] = field(default_factory=dict)  # in bytes, of the views of a part

    def owner(self, value: Value) -> Value:
        while value in self.owners:
            value = self.owners[value]
        return value

    def ring(self, value: Value) -> Ring:
        return self.rings[self.owner(value)]

    def length(self, value: Value) -> int:
        return value.shape[self.time_axes[value]] if value in self.time_axes else 1

    def step_of(self, value: Value) -> Value:
        """The part that is handled at a time, with the time axis kept at length 1."""
        return value.resized(self.time_axes[value], 1) if value in self.time_axes else value

    @property
    def streamed_macs(self) -> int:
        return sum(stage.node.macs for stage in self.stages if stage.clock)


def plan_timetable(
    network: Network, time_axes: Sequence[int | None], batches: Mapping[str, int] | None = None
) -> Timetable:
    """`batches` says for convolutions and dense layers, by name, how many steps they should compute at a time."""
    planner = _Planner(network, batches or {})
    for source, (value, axis) in enumerate(zip(network.inputs, time_axes, strict=True)):
        planner.start_stream(value, axis, Clock(source))
    for node in network.nodes:
        planner.add(node)
    timetable = planner.timetable
    timetable.outputs = list(map(planner.result, network.outputs))
    timetable.variables = [replace(variable, update=planner.result(variable.update)) for variable in network.variables]
    timetable.stages.sort(key=lambda stage: stage.clock.source if stage.clock else len(network.inputs))
    for stage in reversed(timetable.stages):
        if stage.streaming:
            _size_rings(timetable, stage, stage.streaming)
    for ring in timetable.rings.values():
        ring.depth += -ring.depth % (ring.clock.batch if ring.clock else 1)  # so that no batch wraps around
    _update_in_place(timetable)
    return timetable


class _Planner:
    def __init__(self, network: Network, batches: Mapping[str, int]) -> None:
        self.timetable, self.batches = Timetable(network.inputs), batches
        self.variables = {variable.value for variable in network.variables}
        self.collected: dict[Value, Value] = {}
        self.writers: dict[Value, Stage] = {}
        self.held_up: dict[Value, str] = {}  # why a whole value did not stream, or after which layer
        # The input and the tick by which a whole value can be there. None stands for any input, before its first tick.
        self.ready: dict[Value, tuple[int | None, int]] = dict.fromkeys(self.variables, (None, 0))
        self.early_source: int | None = None  # on whose ticks such values are computed

    def start_stream(self, value: Value, axis: int | None, clock: Clock) -> bool:
        """A value of a single step counts as a whole tensor."""
        if axis is None or value.shape[axis] == 1:
            return False
        self.timetable.time_axes[value] = axis
        self.timetable.rings[value] = Ring(clock)
        return True

    def add(self, node: Node) -> None:
        timetable = self.timetable
        axes = [timetable.time_axes.get(value) for value in node.inputs]
        if all(axis is None for axis in axes):
            return self._add_whole(node, "")
        streaming = node.streaming(axes)
        if isinstance(streaming, str):
            return self._add_whole(node, streaming)
        if streaming.axis is not None and not streaming.accumulates and _keeps_layout(node, streaming.axis):
            timetable.owners[node.output] = node.inputs[0]
            timetable.time_axes[node.output] = streaming.axis
            return None
        if (
            isinstance(node, Pool)
            and timetable.ring(node.inputs[0]).past
            and node.output.shape[streaming.axis or 0] > 1
        ):
            streaming = replace(streaming, accumulates=False)  # its first steps are there at once
        if isinstance(node, Reshape):
            node = Collect(name=node.name, inputs=node.inputs, output=node.output)
        clock = self._clock(node, streaming)
        if isinstance(clock, Clock):
            return self._add_streaming(node, streaming, clock)
        if not self._add_replay(node, streaming):
            self._add_whole(Reshape(**vars(node)) if isinstance(node, Collect) else node, clock)
        return None

    def _clock(self, node: Node, streaming: Streaming) -> Clock | str:
        """The earliest at which the node can run, or why it has to wait until after the last tick."""
        timetable = self.timetable
        rings = {value: timetable.ring(value) for value in node.inputs if value in timetable.time_axes}
        clocks = {value: ring.clock for value, ring in rings.items() if ring.clock}
        if len(clocks) < len(rings) or (streaming.accumulates and any(ring.past for ring in rings.values())):
            return ""
        (source, period), *others = {(clock.source, clock.period) for clock in clocks.values()}
        if others:
            return "it joins streams of different inputs or strides"
        batch = self.batches.get(node.name, 1) if type(node) is Convolution and streaming.axis is not None else 1
        batch = min(batch, node.output.shape[streaming.axis or 0])
        # No step is due before the input has brought something new.
        firsts = [clock.first + rings[value].past * period for value, clock in clocks.items() if not streaming.starts]
        early = []
        for position, value in enumerate(node.inputs):
            window = Window() if streaming.accumulates else streaming.window_of(position)
            if clock := clocks.get(value):
                newest = [(step, window.extent(step + batch) - 1 - window.before) for step in _calls(batch, clock)]
                firsts += [clock.due(last) - step * window.stride * period for step, last in newest]
            elif value.data is None:
                origin, tick = self.ready.get(timetable.owner(value), (-1, 0))
                waits = isinstance(node, Loop) or streaming.starts
                if position not in streaming.fixed and value.shape[streaming.axis or 0] > 1:
                    return "it joins a stream and a whole tensor"
                if origin not in ((None, source) if waits else (None,)) or self.early_source not in (None, source):
                    return "it needs a summary of the whole clip, or another input, from its first step on"
                firsts.append(tick - window.before * period * bool(streaming.starts))
                early.append(value)
        for value in early:
            self._bring_forward(value, source)
        return Clock(source, max(0, *firsts), period * (1 if streaming.accumulates else streaming.window.stride), batch)

    def _bring_forward(self, value: Value, source: int) -> None:
        pending = [value]
        while pending:
            owner = self.timetable.owner(pending.pop())
            if (stage := self.writers.get(owner)) and not stage.clock:
                stage.clock, self.early_source = Clock(source, self.ready[owner][1]), source
                pending += stage.node.inputs

    def _add_streaming(self, node: Node, streaming: Streaming, clock: Clock) -> None:
        self._append(Stage(node, streaming, clock))
        if isinstance(node, History):
            return self._start_history(node, replace(clock, first=clock.first - node.past * clock.period))
        lead = (streaming.window.span - 1) * clock.period * streaming.accumulates
        if streaming.accumulates:
            clock = Clock(clock.source, clock.first + lead, clock.period * streaming.window.stride)
        sequences = len(node.body.outputs) if isinstance(node, Loop) else 1
        for position, value in enumerate(node.outputs):
            if position >= sequences or not self.start_stream(value, streaming.axis, clock):
                self.ready[value] = clock.source, clock.due(node.steps - 1 if isinstance(node, Loop) else 0)
            elif isinstance(node, Collect):
                self.timetable.rings[value] = Ring(clock, lasting=True, lead=lead)
        return None

    def _start_history(self, node: History, clock: Clock | None) -> None:
        self.timetable.time_axes[node.output] = node.axis
        self.timetable.rings[node.output] = Ring(clock, depth=node.past + 1, past=node.past)

    def _add_replay(self, node: Node, streaming: Streaming) -> bool:
        """Run a node over the steps that a history holds, after the last tick, if they then line up in its output."""
        first, *others = node.inputs
        if first not in self.timetable.time_axes or not self.timetable.ring(first).past:
            return False
        steps = 1 if streaming.axis is None else node.output.shape[streaming.axis]
        lines_up = steps == 1 or math.prod(node.output.shape[: streaming.axis]) == 1
        if not lines_up or streaming.starts or isinstance(node, Loop | History) or any(v.data is None for v in others):
            return False
        self._append(Stage(node, streaming))
        return True

    def _add_whole(self, node: Node, obstacle: str) -> None:
        timetable = self.timetable
        if not any(value in timetable.time_axes and not timetable.ring(value).past for value in node.inputs):
            obstacle = next((self.held_up[value] for value in node.inputs if value in self.held_up), "")
        node = replace(node, inputs=list(map(self.whole, node.inputs)))
        if (offset := _viewed_offset(node)) is not None:
            timetable.owners[node.output] = node.inputs[0]
            timetable.offsets[node.output] = timetable.offsets.get(node.inputs[0], 0) + offset
            self.held_up |= {node.output: obstacle} if obstacle else {}
            return
        by_step = node.turns if isinstance(node, Loop) else Streaming(node.axis) if isinstance(node, History) else None
        self._append(Stage(node, by_step, obstacle=obstacle))
        if obstacle:
            follows = obstacle if obstacle.startswith("it follows") else f"it follows {node.name}"
            self.held_up |= dict.fromkeys(node.outputs, follows)
        moments = [self.ready.get(timetable.owner(v), (-1, 0)) for v in node.inputs if v.data is None] or [(None, 0)]
        sources = {source for source, _ in moments if source is not None}
        if isinstance(node, History):
            self._start_history(node, None)
        elif by_step is None and len(sources) <= 1:
            self.ready[node.output] = next(iter(sources), None), max(tick for _, tick in moments)

    def _append(self, stage: Stage) -> None:
        self.timetable.stages.append(stage)
        self.writers |= dict.fromkeys(stage.node.outputs, stage)

    def whole(self, value: Value) -> Value:
        timetable = self.timetable
        if value in timetable.time_axes and value not in self.collected:
            self.collected[value], ring = replace(value), timetable.ring(value)
            node = Collect(name="collect", inputs=[value], output=self.collected[value])
            streaming = Streaming(None, Window(timetable.length(value)), accumulates=True)
            clock = self._clock(node, streaming) if not ring.past else ""
            self._append(Stage(node, streaming, clock if isinstance(clock, Clock) else None))
        return self.collected.get(value, value)

    def result(self, value: Value) -> Value:
        """A whole value that the updates of the variables leave as it is."""
        value = self.whole(value)
        if self.timetable.owner(value) not in self.variables:
            return value
        copy = transposed("copy", value, range(len(value.shape)))
        self._append(Stage(copy))
        return copy.output


def _calls(batch: int, clock: Clock) -> range:
    """The first steps of so many calls of a reader that its timing against `clock` then repeats."""
    return range(0, batch * clock.batch, batch)


def _keeps_layout(node: Node, time_axis: int) -> bool:
    """Whether each step of the output has the very bytes of the input's step."""
    if not isinstance(node, Copy):
        return isinstance(node, Reshape)
    shape = node.output.shape
    if len(node.inputs) > 1 or set(node.windows[0]) != {Window()} or node.inputs[0].size != node.output.size:
        return False
    moved = [source for axis, source in enumerate(node.order) if shape[axis] > 1 and axis != time_axis]
    return moved == sorted(moved)


def _viewed_offset(node: Node) -> int | None:
    """Where the output's bytes lie within the input's, if they lie together and stay aligned."""
    if not (isinstance(node, Copy) and node.is_slice):
        return 0 if isinstance(node, Reshape) else None
    source, target = node.inputs[0], node.output
    axis = next((axis for axis, length in enumerate(target.shape) if length > 1), len(target.shape))
    together = target.shape[axis + 1 :] == source.shape[axis + 1 :] and all(w.stride == 1 for w in node.windows[0])
    places = (-window.before * math.prod(source.shape[axis + 1 :]) for axis, window in enumerate(node.windows[0]))
    offset = sum(places) * source.dtype.itemsize
    worthwhile = source.size <= _LARGEST_VIEWED_SHARE * target.size
    return offset if together and worthwhile and offset % 4 == 0 else None


def _size_rings(timetable: Timetable, stage: Stage, streaming: Streaming) -> None:
    """The stage's readers have been seen already, so it is known how many of its steps they need."""
    node, clock = stage.node, stage.clock
    if isinstance(node, Loop | History):
        steps = node.steps if isinstance(node, Loop) else node.inputs[0].shape[node.axis]
    elif node.output in timetable.time_axes:
        steps = timetable.ring(node.output).steps
    else:
        steps = 1 if streaming.axis is None else node.output.shape[streaming.axis]
    stage.steps = streaming.window.extent(steps) if streaming.accumulates else steps
    for position, value in enumerate(node.inputs):
        if value not in timetable.time_axes:
            continue
        ring, length, window = timetable.ring(value), timetable.length(value), streaming.window_of(position)
        ring.steps = max(ring.steps, min(window.extent(steps) - window.before, length))
        depth = length
        if clock and ring.clock:
            window = Window() if streaming.accumulates else window
            reads = [(clock.due(j), j * window.stride - window.before) for j in _calls(clock.batch, ring.clock)]
            depth = max(ring.clock.done(tick + ring.lead) - oldest for tick, oldest in reads)
            ring.lasting |= any(ring.clock.due(oldest) < tick for tick, oldest in reads)
        ring.depth = max(ring.depth, min(depth, length))


def _update_in_place(timetable: Timetable) -> None:
    """Let a stage write a variable's next value straight over the old one, if nothing reads that any more."""
    reads: dict[Value, list[int]] = defaultdict(list)
    written: dict[Value, int] = {}
    carried: dict[Value, Value] = {}  # what a loop starts each of its last values from
    for place, stage in enumerate(timetable.stages):
        node = stage.node
        for value in node.inputs:
            reads[timetable.owner(value)].append(place)
        written |= dict.fromkeys(node.outputs if not stage.clock else (), place)
        if isinstance(node, Loop):
            count = len(node.body.variables)
            carried |= zip(node.outputs[-count:], map(timetable.owner, node.inputs[-count:]), strict=True)
    for variable in timetable.variables:
        value, update = variable.value, timetable.owner(variable.update)
        goes_on = carried.pop(update, None) is value and len(reads[value]) == 1
        if update.nbytes == value.nbytes and (written.pop(update, -1) > max(reads[value], default=-1) or goes_on):
            timetable.owners[update] = value
