"""The C that calls a network's layers: on each tick for those that stream, and once at the end for the rest."""

import itertools
import math
import re
import textwrap
from collections.abc import Iterable, Sequence

import numpy as np

from firmware_export.c.unit import Unit, render
from firmware_export.emit.layers import LayerCode, Sweep
from firmware_export.errors import InputError
from firmware_export.ir.memory import MemoryPlan, step_bytes
from firmware_export.ir.network import FlatDense, Port, Streaming, Value, Window
from firmware_export.ir.schedule import Clock, Collect, Timetable

MAX_TICKS = 2**27


def _block(head: str, lines: Iterable[str]) -> str:
    return f"{head} {{\n{textwrap.indent(chr(10).join(lines), '    ')}\n}}".lstrip()


class Caller:
    """Writes statements that see the state's bytes as `memory`, and the tick as `tick`."""

    def __init__(self, schedule: Timetable, layers: Sequence[LayerCode], plan: MemoryPlan, unit: Unit) -> None:
        self.schedule, self.plan, self.unit = schedule, plan, unit
        self.layers = list(enumerate(layers))

    def address(self, value: Value, step: str = "0") -> str:
        owner = self.schedule.owner(value)
        if owner.data is not None:
            return f"(const char *){self.unit.constant(owner.data, 'constant')}"
        ring = self.schedule.rings.get(owner)
        slot = f" + {step} % {ring.depth} * {step_bytes(self.schedule, owner)}" if ring and ring.depth > 1 else ""
        return f"memory + {self.plan.offsets[owner]}{slot if step != '0' else ''}"

    def ticks(self, source: int) -> int:
        """How many it takes to finish what an input feeds."""
        tasks = [layer.task for _, layer in self.layers]
        ends = [
            t.clock.first + (t.steps - 1) * t.clock.period + 1 for t in tasks if t.clock and t.clock.source == source
        ]
        if max(ends, default=0) > MAX_TICKS:
            raise InputError(f"the model's strides and padding span more than {MAX_TICKS:,} steps of its input")
        return max(ends, default=0)

    def on_tick(self, source: int) -> str:
        due = [(index, layer) for index, layer in self.layers if layer.task.clock and layer.task.clock.source == source]
        blocks = []
        for (clock, steps), group in itertools.groupby(due, lambda item: (item[1].task.clock, item[1].task.steps)):
            assert isinstance(clock, Clock)
            elapsed = f"(tick - {clock.first}u)" if clock.first else "tick"  # wraps around before the first step
            period = clock.period if steps > 1 else 1
            condition = f"{elapsed} < {(steps - 1) * period + 1}" + (f" && {elapsed} % {period} == 0" * (period > 1))
            calls = [self._streaming_call(index, layer) for index, layer in group]
            if re.search(r"\bstep\b", "".join(calls)):
                calls.insert(0, f"const uint32_t step = {elapsed} / {period};")
            blocks.append(_block(f"if ({condition})", calls))
        return "\n".join(blocks)

    def at_end(self) -> str:
        calls = [
            self._call(index, layer, [self.address(value) for value in node.inputs], self.address(node.output))
            for index, layer in self.layers
            if layer.task.flow is None and (node := layer.task.node)
        ]
        return "\n".join(calls)

    def _streaming_call(self, index: int, layer: LayerCode) -> str:
        node, flow, schedule = layer.task.node, layer.task.flow, self.schedule
        assert isinstance(flow, Streaming)
        source, window = node.inputs[0], flow.window
        if isinstance(node, Collect):
            inner = math.prod(source.shape[schedule.time_axes[source] + 1 :]) * source.dtype.itemsize
            return self._call(
                index, layer, [self.address(source, "step")], f"{self.address(node.output)} + step * {inner}"
            )
        if flow.accumulates:
            stride = max(window.stride, window.size)
            edges = f"(step % {stride} == 0 ? STARTS : 0u) | (step % {stride} == {window.size - 1} ? ENDS : 0u)"
            edges += " | step * SLICE" * isinstance(node, FlatDense)
            call = self._call(
                index, layer, [self.address(source, "step")], self.address(node.output, f"step / {stride}"), edges
            )
            return _block(f"if (step % {stride} < {window.size})", [call]) if stride > window.size else call
        output = self.address(node.output, "step")
        if window == Window() and layer.task.steps <= max(map(schedule.length, node.inputs)):
            return self._call(index, layer, [self._operand(value, flow) for value in node.inputs], output)
        lines = [f"const void *inputs[{window.size * len(node.inputs)}];"]
        for position, value in enumerate(node.inputs):
            ring = f"{self.address(value)}, {schedule.ring(value).depth}, {step_bytes(schedule, value)}"
            lines.append(_find(f"inputs + {position}", window, "step", schedule.length(value), ring, layer.padding))
        return _block("", [*lines, self._invoke(index, layer, output)])

    def _operand(self, value: Value, flow: Streaming) -> str:
        if value.data is None or flow.axis is None or value.shape[flow.axis] == 1:
            return self.address(value, "step")
        by_step = np.moveaxis(value.data, flow.axis, 0)
        return f"{self.unit.constant(by_step, 'constant')} + step * {by_step[0].size}"

    def _call(self, index: int, layer: LayerCode, inputs: list[str], output: str, edges: str = "STARTS | ENDS") -> str:
        if layer.sweep:
            return self._sweep(index, layer, layer.sweep, inputs[0], output)
        return _block(
            "", [f"const void *const inputs[] = {{{', '.join(inputs)}}};", self._invoke(index, layer, output, edges)]
        )

    def _sweep(self, index: int, layer: LayerCode, sweep: Sweep, source: str, target: str) -> str:
        (images, length), outputs = sweep.source.shape[:2], sweep.target.shape[1]
        source_bytes, target_bytes = (math.prod(v.shape[2:]) * v.dtype.itemsize for v in (sweep.source, sweep.target))
        slots = f"{source} + column / {outputs} * {length * source_bytes}, {length}, {source_bytes}"
        lines = [
            f"const void *inputs[{sweep.window.size}];",
            _find("inputs", sweep.window, f"(column % {outputs})", length, slots, layer.padding),
            self._invoke(index, layer, f"{target} + column * {target_bytes}"),
        ]
        return _block(f"for (uint32_t column = 0; column < {images * outputs}; column++)", lines)

    def _invoke(self, index: int, layer: LayerCode, output: str, edges: str = "STARTS | ENDS") -> str:
        work = f"memory + {self.plan.offsets[layer.task]}"
        return f"RUN({index}, {layer.function}(inputs, {output}, {work}, {edges})); /* {layer.task.node.name} */"


def write_files(
    caller: Caller, name: str, target: str, inputs: Sequence[Port], outputs: Sequence[Port]
) -> dict[str, str]:
    """The header and the source, by file name."""
    feeds = [
        {"slot": caller.address(value, "tick"), "on_tick": caller.on_tick(source), "ticks": caller.ticks(source)}
        for source, value in enumerate(caller.schedule.inputs)
    ]
    values = {
        **{"name": name, "target": target, "inputs": inputs, "outputs": outputs, "float32": np.dtype(np.float32)},
        **{"layers": caller.layers, "memory_bytes": caller.plan.size, "feeds": feeds, "at_end": caller.at_end()},
        "output_addresses": [caller.address(value) for value in caller.schedule.outputs],
        "definitions": caller.unit.source(),  # last, since finding an address may add a constant
    }
    return {f"{name}.{suffix}": render(f"emit/network.{suffix}.j2", **values) for suffix in "hc"}


def _find(array: str, window: Window, position: str, length: int, slots: str, padding: str) -> str:
    first = f"(int32_t){position} * {window.stride} + {-window.before}"
    return f"find_steps({array}, {window.size}, {first}, {window.dilation}, {length}, {slots}, {padding});"
