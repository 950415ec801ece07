"""From a .tflite graph to C99 that streams along time, with no heap and no dependencies."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from firmware_export.c.unit import Unit
from firmware_export.emit.batching import choose_batches
from firmware_export.emit.calls import Caller
from firmware_export.emit.files import write_files
from firmware_export.emit.layers import write_layers
from firmware_export.errors import InputError
from firmware_export.graph import Graph
from firmware_export.ir import sliding
from firmware_export.ir.lowering import lower
from firmware_export.ir.memory import ALIGNMENT, plan_memory
from firmware_export.ir.network import Network, Value
from firmware_export.ir.network import Port as Port
from firmware_export.ir.passes import fuse_pools, simplify, stream_dense_layers
from firmware_export.ir.ports import LoopBack, feed_back, open_input
from firmware_export.ir.shorter_rings import shorten_rings
from firmware_export.ir.timetable import Stage, Timetable, plan_timetable
from firmware_export.kernels.allowance import Allowance, fit
from firmware_export.targets import CORES, estimate_for, kernels_for
from firmware_export.targets import TARGETS as TARGETS

MAX_STATE_BYTES = 2**30


@dataclass(frozen=True)
class CompiledNetwork:
    files: dict[str, str] = field(repr=False)  # C text by file name
    prefix: str
    target: str
    inputs: tuple[Port, ...] = field(repr=False)
    outputs: tuple[Port, ...] = field(repr=False)
    layers: tuple[str, ...] = field(repr=False)  # in the order of the profiling hook's numbers
    state_bytes: int
    constant_bytes: int  # weights and tables
    macs: int  # of one invocation, as the file defines its layers
    whole_layers: tuple[str, ...] = field(repr=False)  # those that run after the last push
    code_bytes: int = 0  # an estimate
    stateful: bool = False  # whether an invocation depends on those before it
    unstreamed: dict[str, str] = field(default_factory=dict, repr=False)  # why layers hold a whole clip, by name
    looped: tuple[tuple[int, int], ...] = field(default=(), repr=False)  # the file's outputs and inputs that are joined
    sliding: "sliding.Sliding | None" = field(default=None, repr=False)


@dataclass(frozen=True)
class _Written:
    files: dict[str, str]
    caller: Caller
    state_bytes: int


def compile_network(
    graph: Graph,
    *,
    target: str = "portable",
    prefix: str = "model",
    time_axis: int | Literal["auto"] | None = "auto",
    loop_back: LoopBack = (),
    slide: int | None = None,
    ram_bytes: int | None = None,
    flash_bytes: int | None = None,
) -> CompiledNetwork:
    """Compile `graph` to <prefix>_network.h and .c, or raise an InputError that names every operator in the way.

    Inputs are pushed one index of `time_axis` at a time, or whole if it is None. `loop_back` keeps outputs as the next
    invocation's inputs: "auto", or pairs of their indices. With `slide`, an invocation takes about so many new steps
    and decides on the latest clip. The kernels trade speed for memory until they fit `ram_bytes` and `flash_bytes`.
    """
    kernels_for(target)
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", prefix):
        raise InputError(f"the prefix {prefix!r} must be a letter followed by letters, digits and underscores")
    network = lower(graph)
    inputs, outputs = _ports(graph, graph.inputs, network.inputs), _ports(graph, graph.outputs, network.outputs)
    macs, looped = network.macs, feed_back(network, loop_back)
    outputs = [port for port in outputs if port.index not in {output for output, _ in looped}]
    inputs = [port for port in inputs if port.index not in {input for _, input in looped}]
    simplify(network)
    opened = [open_input(network, place, port, time_axis) for place, port in enumerate(inputs)]
    inputs, axes, slid = [port for port, _ in opened], [axis for _, axis in opened], None
    if slide is not None:
        slid = sliding.slide(network, axes, slide)
        inputs, macs = [_shortened(port, slid.interval) for port in inputs], network.macs
    draft = plan_timetable(network, axes)
    fuse_pools(network, draft)
    stream_dense_layers(network, draft.time_axes)

    def write(target: str, allowance: Allowance, timetable: Timetable | None = None) -> _Written:
        caller = _write_layers(timetable or _plan(network, axes, target, allowance), target, allowance)
        counter_bytes = 4 * (len(inputs) + 1)
        state_bytes = caller.plan.size + counter_bytes + -counter_bytes % ALIGNMENT
        return _Written(write_files(caller, prefix, target, inputs, outputs), caller, state_bytes)

    def sizes(written: _Written) -> tuple[int, int]:
        return written.state_bytes, written.caller.unit.constant_bytes + written.caller.unit.code_bytes

    written = fit(lambda allowance: write(target, allowance), sizes, ram_bytes, flash_bytes)
    files, stages = written.files, written.caller.timetable.stages
    if target in CORES and CORES[target].kernels:  # other compilers and cores, such as a desktop's, get plain C
        condition = CORES[target].can_build(floats=any(tensor.dtype.kind == "f" for tensor in graph.tensors))
        plain = write("portable", Allowance(), written.caller.timetable).files  # so that layers keep their numbers
        files = {name: f"#if {condition}\n\n{text}\n#else\n\n{plain[name]}\n#endif\n" for name, text in files.items()}
    return CompiledNetwork(
        files=files,
        prefix=prefix,
        target=target,
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        layers=tuple(stage.node.name for stage in stages),
        state_bytes=written.state_bytes,
        constant_bytes=written.caller.unit.constant_bytes,
        code_bytes=written.caller.unit.code_bytes,
        macs=macs,
        whole_layers=tuple(stage.node.name for stage in stages if not stage.clock),
        stateful=network.stateful,
        unstreamed=_obstacles(stages),
        looped=looped,
        sliding=slid,
    )


def _plan(network: Network, axes: Sequence[int | None], target: str, allowance: Allowance) -> Timetable:
    timetable = plan_timetable(network, axes, choose_batches(network, axes, estimate_for(target), allowance))
    shorten_rings(timetable)
    return timetable


def _write_layers(timetable: Timetable, target: str, allowance: Allowance) -> Caller:
    unit = Unit()
    unit.include("kernels/float_math.h")
    unit.include("kernels/portable/arithmetic.c")
    layers = write_layers(timetable, kernels_for(target, allowance), unit)
    plan = plan_memory(timetable, {layer.stage: layer.work_bytes for layer in layers})
    if plan.size > MAX_STATE_BYTES:
        raise InputError(f"the model needs {plan.size:,} bytes of RAM, and the limit is {MAX_STATE_BYTES:,}")
    return Caller(timetable, layers, plan, unit)


def _obstacles(stages: Sequence[Stage]) -> dict[str, str]:
    reasons: dict[str, str] = {}
    for stage in stages:
        if stage.obstacle:
            reasons.setdefault(stage.node.name, stage.obstacle)
    return reasons


def _ports(graph: Graph, indices: Sequence[int], values: Sequence[Value]) -> list[Port]:
    return [
        Port(graph.tensors[index].name, value.shape, value.dtype, value.scale, value.zero_point, None, 1, place)
        for place, (index, value) in enumerate(zip(indices, values, strict=True))
    ]


def _shortened(port: Port, steps: int) -> Port:
    lengths = (
        length // port.steps * steps if axis == port.time_axis else length for axis, length in enumerate(port.shape)
    )
    return replace(port, shape=tuple(lengths), steps=steps)
