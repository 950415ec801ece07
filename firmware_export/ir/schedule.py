"""Decide which nodes stream along time, when each of their steps is due, and how many steps each value keeps.

Pushing step t of an input is tick t of that input's clock. Finishing runs the later ticks, which read padding in
place of input, and then the nodes that need whole tensors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from firmware_export.ir.network import Copy, Network, Node, Reshape, Streaming, Value, Window


@dataclass(frozen=True)
class Clock:
    """Step j is due at tick first + j * period of the input numbered `source`."""

    source: int
    first: int = 0
    period: int = 1


@dataclass
class Ring:
    """The latest steps of a streamed value. Step j lies in slot j % depth."""

    clock: Clock
    steps: int = 1  # how many are read, and so computed
    depth: int = 1
    lasting: bool = False  # whether a step is read on a later tick than it is written


@dataclass(eq=False, kw_only=True)
class Collect(Node):
    """Builds the whole tensor from its steps, for the readers that cannot stream."""


@dataclass(eq=False)
class Stage:
    node: Node
    flow: Streaming | None = None  # None if it runs once, on whole tensors
    clock: Clock | None = None
    steps: int = 1  # how often it runs


@dataclass
class Timetable:
    inputs: list[Value]
    outputs: list[Value] = field(default_factory=list)  # whole tensors
    tasks: list[Stage] = field(default_factory=list)  # those that stream come first
    time_axes: dict[Value, int] = field(default_factory=dict)  # of the streamed values
    rings: dict[Value, Ring] = field(default_factory=dict)  # by owner
    owners: dict[Value, Value] = field(default_factory=dict)  # of the values that view another's memory

    def owner(self, value: Value) -> Value:
        return self.owners.get(value, value)

    def ring(self, value: Value) -> Ring:
        return self.rings[self.owner(value)]

    def length(self, value: Value) -> int:
        return value.shape[self.time_axes[value]] if value in self.time_axes else 1

    def step_of(self, value: Value) -> Value:
        """The part that is handled at a time, with the time axis kept at length 1."""
        axis = self.time_axes.get(value)
        return value if axis is None else replace(value, shape=(*value.shape[:axis], 1, *value.shape[axis + 1 :]))


def plan_schedule(network: Network, time_axes: Sequence[int | None]) -> Timetable:
    planner = _Planner(Timetable(network.inputs))
    for source, (value, axis) in enumerate(zip(network.inputs, time_axes, strict=True)):
        planner.start_stream(value, axis, Clock(source))
    for node in network.nodes:
        if not planner.add_streaming(node):
            planner.add_whole(node)
    schedule = planner.schedule
    schedule.outputs = [planner.whole(value) for value in network.outputs]
    schedule.tasks.sort(key=lambda task: task.clock.source if task.clock else len(network.inputs))
    for task in reversed(schedule.tasks):
        if task.flow and task.clock:
            _size_rings(schedule, task, task.flow, task.clock)
    return schedule


class _Planner:
    def __init__(self, schedule: Timetable) -> None:
        self.schedule = schedule
        self.collected: dict[Value, Value] = {}

    def start_stream(self, value: Value, axis: int | None, clock: Clock) -> None:
        """A value of a single step counts as a whole tensor."""
        if axis is not None and value.shape[axis] > 1:
            self.schedule.time_axes[value] = axis
            self.schedule.rings[value] = Ring(clock)

    def add_streaming(self, node: Node) -> bool:
        schedule = self.schedule
        variables = [value for value in node.inputs if value.data is None]
        if not variables or not all(value in schedule.time_axes for value in variables):
            return False
        clocks = [schedule.ring(value).clock for value in variables]
        in_step = len({(clock.source, clock.period) for clock in clocks}) == 1
        flow = node.flow([schedule.time_axes.get(value) for value in node.inputs]) if in_step else None
        if flow is None:
            return False
        if flow.axis is not None and _keeps_layout(node, flow.axis):
            schedule.owners[node.output] = schedule.owner(node.inputs[0])
            schedule.time_axes[node.output] = flow.axis
            return True
        latest, window = max(clocks, key=lambda clock: clock.first), flow.window
        wait = max(window.span - 1 - window.before, 0)
        clock = Clock(latest.source, latest.first + wait * latest.period, latest.period * window.stride)
        self.start_stream(node.output, flow.axis, clock)
        schedule.tasks.append(Stage(node, flow, latest if flow.accumulates else clock))
        return True

    def add_whole(self, node: Node) -> None:
        inputs = [self.whole(value) for value in node.inputs]
        if isinstance(node, Reshape):
            self.schedule.owners[node.output] = self.schedule.owner(inputs[0])
        else:
            self.schedule.tasks.append(Stage(replace(node, inputs=inputs)))

    def whole(self, value: Value) -> Value:
        schedule = self.schedule
        if value in schedule.time_axes and value not in self.collected:
            self.collected[value] = replace(value)
            node = Collect(name="collect", inputs=[value], output=self.collected[value])
            flow = Streaming(None, Window(schedule.length(value)), accumulates=True)
            schedule.tasks.append(Stage(node, flow, schedule.ring(value).clock))
        return self.collected.get(value, value)


def _keeps_layout(node: Node, time_axis: int) -> bool:
    """Whether each step of the output has the very bytes of the input's step."""
    if not isinstance(node, Copy):
        return isinstance(node, Reshape)
    shape = node.output.shape
    if len(node.inputs) > 1 or set(node.windows[0]) != {Window()} or node.inputs[0].size != node.output.size:
        return False
    moved = [source for axis, source in enumerate(node.order) if shape[axis] > 1 and axis != time_axis]
    return moved == sorted(moved)


def _size_rings(schedule: Timetable, task: Stage, flow: Streaming, clock: Clock) -> None:
    """The task's readers have been seen already, so it is known how many of its steps they need."""
    output, window = task.node.output, flow.window
    steps = schedule.ring(output).steps if output in schedule.time_axes else 1
    task.steps = window.extent(steps) if flow.accumulates else steps
    for value in task.node.inputs:
        if value in schedule.time_axes:
            ring, length = schedule.ring(value), schedule.length(value)
            ring.steps = max(ring.steps, min(window.extent(steps) - window.before, length))
            newest, late = divmod(clock.first - ring.clock.first, ring.clock.period)
            depth = newest + window.before + 1
            ring.lasting |= depth > 1 or late > 0
            ring.depth = max(ring.depth, min(depth, length))
