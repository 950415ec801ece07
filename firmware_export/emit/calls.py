"""The C that calls a network's layers: on each tick for those that have a clock, and once at the end for the rest."""

import itertools
import math
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from firmware_export.c.unit import Unit
from firmware_export.errors import InputError
from firmware_export.ir.memory import RING_STARTS, MemoryPlan, step_bytes
from firmware_export.ir.network import FlatDense, History, Loop, Node, Streaming, Value, Window
from firmware_export.ir.timetable import Clock, Collect, Stage, Timetable

MAX_TICKS = 2**27
_ONCE = "STARTS | ENDS"


@dataclass(frozen=True)
class Sweep:
    """How a column kernel covers a tensor that it is given whole: by the tensor's axis 1, for each image."""

    window: Window
    source: Value
    target: Value


@dataclass(frozen=True)
class LayerCode:
    stage: Stage
    function: str
    work_bytes: int
    padding: str = "0"  # what stands for a step outside the input
    sweep: Sweep | None = None


def _block(head: str, lines: Iterable[str]) -> str:
    return f"{head} {{\n{textwrap.indent(chr(10).join(lines), '    ')}\n}}".lstrip()


class Caller:
    """Writes statements that see the planned bytes as `memory`, and the tick as `tick`.

    For the body of a loop, `elsewhere` has the addresses of the values that lie outside those bytes.
    """

    def __init__(
        self,
        timetable: Timetable,
        layers: Sequence[LayerCode],
        plan: MemoryPlan,
        unit: Unit,
        elsewhere: Mapping[Value, str] | None = None,
    ) -> None:
        self.timetable, self.plan, self.unit, self.elsewhere = timetable, plan, unit, elsewhere or {}
        self.layers = list(enumerate(layers))
        nodes = (stage.node for stage in timetable.stages)
        self.histories = [node for node in nodes if isinstance(node, History) and node.past]
        starts = f"((uint32_t *)(void *)(memory + {plan.offsets[RING_STARTS]}))"
        self.ring_starts = {node.output: f"{starts}[{number}]" for number, node in enumerate(self.histories)}

    def base(self, value: Value) -> str:
        """Where a whole value or a ring begins."""
        owner, offset = self.timetable.owner(value), self.timetable.offsets.get(value, 0)
        if owner.data is not None:
            return f"(const char *){self.unit.constant(owner.data, 'constant')} + {offset}"
        if owner in self.elsewhere:
            return f"{self.elsewhere[owner]} + {offset}"
        return f"memory + {self.plan.offsets[owner] + offset}"

    def address(self, value: Value, step: str) -> str:
        """Where a step of a value in a ring lies."""
        ring, start = self.timetable.rings.get(owner := self.timetable.owner(value)), self.ring_starts.get(owner)
        if not ring or ring.depth == 1:
            return self.base(value)
        slot = f"({step} + {start})" if start else step
        return f"{self.base(value)} + {slot} % {ring.depth} * {step_bytes(self.timetable, owner)}"

    def ticks(self, source: int) -> int:
        """How many it takes to finish what an input feeds."""
        timed = [(stage.clock, stage.steps) for stage in self.timetable.stages if stage.clock]
        ticks = max((clock.due(steps - 1) + 1 for clock, steps in timed if clock.source == source), default=0)
        if ticks > MAX_TICKS:
            raise InputError(f"the model's strides and padding span more than {MAX_TICKS:,} steps of its input")
        return ticks

    def on_tick(self, source: int) -> str:
        due = [item for item in self.layers if item[1].stage.clock and item[1].stage.clock.source == source]
        blocks = []
        for (clock, steps), group in itertools.groupby(due, lambda item: (item[1].stage.clock, item[1].stage.steps)):
            assert isinstance(clock, Clock)
            elapsed = f"(tick - {clock.first}u)" if clock.first else "tick"  # wraps around before the first step
            last = clock.due(steps - 1) - clock.first
            period, every = (clock.period, clock.period * clock.batch) if last else (1, 1)
            condition = f"{elapsed} < {last + 1}" + (f" && {elapsed} % {every} == 0" * (every > 1))
            calls = [self._call(index, layer) for index, layer in group]
            if re.search(r"\bstep\b", "".join(calls)):
                calls.insert(0, f"const uint32_t step = {elapsed} / {period};")
            blocks.append(_block(f"if ({condition})", calls))
        return "\n".join(blocks)

    def at_end(self) -> str:
        """The stages without a clock, and then what the next invocation starts from."""
        lines = []
        for index, layer in self.layers:
            if not layer.stage.clock:
                head = f"for (uint32_t step = 0; step < {layer.stage.steps}; step++)"
                call = self._call(index, layer)
                lines.append(_block(head, [call]) if layer.stage.streaming else call)
        for variable in self.timetable.variables:
            if self.timetable.owner(variable.update) is not variable.value:
                lines.append(copy_statement(self.base(variable.value), self.base(variable.update), variable.value))
        for node in self.histories:
            start, depth = self.ring_starts[node.output], self.timetable.ring(node.output).depth
            lines.append(f"{start} = ({start} + {node.inputs[0].shape[node.axis]}) % {depth};")
        return "\n".join(lines)

    def clearing(self) -> str:
        """Give every variable and history its first value."""
        firsts = [(variable.value, np.asarray(variable.initial)) for variable in self.timetable.variables]
        firsts += [(node.output, np.moveaxis(node.initial, node.axis, 0)) for node in self.histories]
        lines = [f"{start} = 0;" for start in self.ring_starts.values()]
        for value, initial in firsts:
            stored = np.frombuffer(initial.tobytes(), np.uint8)
            pattern = initial.ravel()[:1] if (initial == initial.flat[0]).all() else initial
            source = f"(const char *){self.unit.constant(pattern, 'initial')}"
            lines.append(f"repeat_bytes({self.base(value)}, {stored.size}, {source}, {pattern.nbytes});")
        return "\n".join(lines)

    def _call(self, index: int, layer: LayerCode) -> str:
        """For the step numbered `step`, if the stage has steps."""
        node, streaming = layer.stage.node, layer.stage.streaming
        if streaming is None:
            return self._invoke(index, layer, list(map(self.base, node.inputs)), [self.base(node.output)])
        if streaming.accumulates:
            return self._accumulate(index, layer, streaming.window)
        if isinstance(node, History):
            source, target = node.inputs[0], self.address(node.output, f"(step + {node.past})")
            if source in self.timetable.time_axes:
                return self._invoke(index, layer, [self.address(source, "step")], [target])
            inner = math.prod(source.shape[node.axis + 1 :]) * source.dtype.itemsize
            return self._invoke(index, layer, [f"{self.base(source)} + step * {inner}"], [target])
        if isinstance(node, Loop):
            count = len(node.body.outputs)
            outputs = [*(self._step(value, 0) for value in node.outputs[:count]), *map(self.base, node.outputs[count:])]
            return self._invoke(index, layer, self._operands(node, streaming), outputs, "step == 0 ? STARTS : 0u")
        output = self._step(node.output, streaming.axis or 0)
        if streaming.picks:
            picks = self.unit.constant(np.array(streaming.picks, np.min_scalar_type(max(streaming.picks))), "picks")
            return self._invoke(index, layer, [self.address(node.inputs[0], f"{picks}[step]")], [output])
        batch, lengths = layer.stage.clock.batch if layer.stage.clock else 1, map(self.timetable.length, node.inputs)
        if streaming.window == Window() and not streaming.starts and batch == 1 and layer.stage.steps <= max(lengths):
            return self._invoke(index, layer, self._operands(node, streaming), [output])
        taps, lines = streaming.window.size, []
        for position, value in enumerate(node.inputs):
            for step in range(batch):
                array, at = f"operands + {(position + step) * taps}", f"(step + {step})" if step else "step"
                lines.append(self._find(array, streaming.window_of(position), at, value, layer))
        lines.insert(0, f"const void *operands[{taps * batch * len(node.inputs)}];")
        return _block("", [*lines, self._run(index, layer, output)])

    def _operands(self, node: Node, streaming: Streaming) -> list[str]:
        return [
            self.base(value) if position in streaming.fixed else self._step(value, streaming.axis or 0)
            for position, value in enumerate(node.inputs)
        ]

    def _step(self, value: Value, axis: int) -> str:
        """The step numbered `step`. A whole value must have them in a row, unless it is a constant."""
        if value in self.timetable.time_axes or value.shape[axis] == 1:
            return self.address(value, "step")
        return f"{self._by_step(value, axis)} + step * {value.nbytes // value.shape[axis]}"

    def _by_step(self, value: Value, axis: int) -> str:
        if value.data is None:
            return self.base(value)
        return f"(const char *){self.unit.constant(np.moveaxis(value.data, axis, 0), 'constant')}"

    def _find(self, array: str, window: Window, step: str, value: Value, layer: LayerCode) -> str:
        """Point `array` at the steps of `value` under a window."""
        assert layer.stage.streaming
        timetable, axis = self.timetable, layer.stage.streaming.axis or 0
        if value in timetable.time_axes:
            length, depth, size = timetable.length(value), timetable.ring(value).depth, step_bytes(timetable, value)
        else:
            length, depth, size = value.shape[axis], value.shape[axis], value.nbytes // value.shape[axis]
            if not layer.stage.streaming.starts:
                window, length = Window(stride=int(length > 1)), value.shape[axis]
        first = f"(int32_t){step} * {window.stride} + {-window.before}"
        ring = f"{self._by_step(value, axis)}, {self.ring_starts.get(timetable.owner(value), 0)}, {depth}, {size}"
        taps, padded, last = window.size, window.pads(length, layer.stage.steps), ""
        if value in timetable.time_axes and (newest := timetable.ring(value).newest):
            taps, place = taps - 1, f"{first} + {window.span - 1}"
            address = self.address(newest, f"(uint32_t)({place} - {timetable.ring(value).past})")
            address = f"{place} < {length} ? (const void *)({address}) : {layer.padding}" if padded else address
            last = f"\n({array})[{taps}] = {address};"
        if padded or window.dilation > depth:
            return f"find_steps({array}, {taps}, {first}, {window.dilation}, {length}, {ring}, {layer.padding});{last}"
        return f"find_inner_steps({array}, {taps}, {first}, {window.dilation}, {ring});{last}"

    def _accumulate(self, index: int, layer: LayerCode, window: Window) -> str:
        node, streaming, stride = layer.stage.node, layer.stage.streaming, max(window.stride, window.size)
        assert streaming
        source, output = node.inputs[0], self.address(node.output, f"(step / {stride})")
        if node.output not in self.timetable.time_axes and streaming.axis is not None:
            output += f" + step / {stride} * {node.output.nbytes // node.output.shape[streaming.axis]}"
        if isinstance(node, Collect):
            inner = math.prod(source.shape[self.timetable.time_axes[source] + 1 :]) * source.dtype.itemsize
            place = "step" if streaming.axis is None else f"step % {stride}"
            return self._invoke(index, layer, [self.address(source, "step")], [f"{output} + {place} * {inner}"])
        edges = f"(step % {stride} == 0 ? STARTS : 0u) | (step % {stride} == {window.size - 1} ? ENDS : 0u)"
        edges += " | step * SLICE" * isinstance(node, FlatDense)
        call = self._invoke(index, layer, [self.address(source, "step")], [output], edges)
        return _block(f"if (step % {stride} < {window.size})", [call]) if stride > window.size else call

    def _invoke(self, index: int, layer: LayerCode, inputs: list[str], outputs: list[str], edges: str = _ONCE) -> str:
        """A loop gets an array of its outputs."""
        if layer.sweep:
            return self._sweep(index, layer, layer.sweep, inputs[0], outputs[0])
        lines, output = [f"const void *const operands[] = {{{', '.join(inputs)}}};"], outputs[0]
        if isinstance(layer.stage.node, Loop):
            lines, output = [*lines, f"char *results[] = {{{', '.join(outputs)}}};"], "results"
        return _block("", [*lines, self._run(index, layer, output, edges)])

    def _sweep(self, index: int, layer: LayerCode, sweep: Sweep, source: str, target: str) -> str:
        (images, length), outputs, window = sweep.source.shape[:2], sweep.target.shape[1], sweep.window
        source_bytes, target_bytes = (math.prod(v.shape[2:]) * v.dtype.itemsize for v in (sweep.source, sweep.target))
        first = f"(int32_t)(column % {outputs}) * {window.stride} + {-window.before}"
        slots = f"{source} + column / {outputs} * {length * source_bytes}, 0, {length}, {source_bytes}"
        lines = [
            f"const void *operands[{window.size}];",
            f"find_steps(operands, {window.size}, {first}, {window.dilation}, {length}, {slots}, {layer.padding});",
            self._run(index, layer, f"{target} + column * {target_bytes}"),
        ]
        return _block(f"for (uint32_t column = 0; column < {images * outputs}; column++)", lines)

    def _run(self, index: int, layer: LayerCode, output: str, edges: str = _ONCE) -> str:
        call = f"{layer.function}(operands, {output}, memory + {self.plan.offsets[layer.stage]}, {edges})"
        statement = f"{call}; BARRIER();" if self.elsewhere else f"RUN({index}, {call});"
        return f"{statement} /* {layer.stage.node.name} */"


def copy_statement(target: str, source: str, value: Value) -> str:
    return f"copy_step({target}, {source}, {value.nbytes}); BARRIER();"
