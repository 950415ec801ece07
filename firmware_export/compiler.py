"""From a .tflite graph to C99 that streams along time, with no heap and no dependencies."""

import re
from dataclasses import dataclass
from typing import Literal

from firmware_export.c.unit import Unit
from firmware_export.emit.layers import write_layers
from firmware_export.emit.network import Caller, write_files
from firmware_export.errors import InputError
from firmware_export.graph import Graph
from firmware_export.ir.lowering import lower
from firmware_export.ir.memory import ALIGNMENT, plan_memory
from firmware_export.ir.network import Network, Port, Reshape, Shape, Value
from firmware_export.ir.passes import fuse_pools, simplify, stream_dense_layers
from firmware_export.ir.schedule import plan_schedule
from firmware_export.kernels import cortex_m4, cortex_m55, portable
from firmware_export.kernels.jobs import Kernels

Target = Literal["portable", "cortex-m4", "cortex-m55"]

# Each target's kernels, then those that it falls back on.
TARGETS: dict[str, tuple[Kernels, ...]] = {
    "portable": (portable.KERNELS,),
    "cortex-m4": (cortex_m4.KERNELS, portable.KERNELS),
    "cortex-m55": (cortex_m55.KERNELS, cortex_m4.KERNELS, portable.KERNELS),
}
MAX_STATE_BYTES = 2**30


@dataclass(frozen=True)
class CompiledNetwork:
    files: dict[str, str]  # C text by file name
    prefix: str
    target: Target
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    layers: tuple[str, ...]  # in the order of the profiling hook's numbers
    state_bytes: int
    constant_bytes: int  # weights and tables
    macs: int  # of the convolutions and dense layers, as the file defines them
    whole_layers: tuple[str, ...]  # those that run on whole tensors, after the last push


def default_time_axis(shape: Shape) -> int | None:
    """The longest axis, not counting the channels of an image or the features of a matrix."""
    candidates = [axis for axis in range(len(shape) - (len(shape) != 3)) if shape[axis] > 1]
    return max(candidates, key=shape.__getitem__, default=None)


def compile_network(
    graph: Graph,
    *,
    target: Target = "portable",
    prefix: str = "model",
    time_axis: int | Literal["auto"] | None = "auto",
) -> CompiledNetwork:
    """Compile `graph` to <prefix>_network.h and .c, or raise an InputError that names every operator in the way.

    Inputs are pushed one index of `time_axis` at a time, or whole if it is None.
    """
    if target not in TARGETS:
        raise InputError(f"the target {target!r} is not one of {', '.join(TARGETS)}")
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", prefix):
        raise InputError(f"the prefix {prefix!r} must be a letter followed by letters, digits and underscores")
    network = lower(graph)
    macs = network.macs
    simplify(network)
    ports = [
        _open_input(network, place, graph.tensors[index].name, time_axis) for place, index in enumerate(graph.inputs)
    ]
    inputs, axes = zip(*ports, strict=True)
    outputs = tuple(map(_port, [graph.tensors[index].name for index in graph.outputs], network.outputs))
    draft = plan_schedule(network, axes)
    fuse_pools(network, draft)
    stream_dense_layers(network, draft.time_axes)
    schedule = plan_schedule(network, axes)
    unit = Unit()
    unit.include("kernels/float_math.h")
    unit.include("kernels/portable/arithmetic.c")
    kernels = {job: [kernel for table in TARGETS[target] for kernel in table.get(job, ())] for job in portable.KERNELS}
    layers = write_layers(schedule, kernels, unit)
    plan = plan_memory(schedule, {layer.task: layer.work_bytes for layer in layers})
    if plan.size > MAX_STATE_BYTES:
        raise InputError(f"the model needs {plan.size:,} bytes of RAM, and the limit is {MAX_STATE_BYTES:,}")

    files = write_files(Caller(schedule, layers, plan, unit), f"{prefix}_network", target, inputs, outputs)
    counter_bytes = 4 * (len(inputs) + 1)
    return CompiledNetwork(
        files=files,
        prefix=prefix,
        target=target,
        inputs=inputs,
        outputs=outputs,
        layers=tuple(task.node.name for task in schedule.tasks),
        state_bytes=plan.size + counter_bytes + -counter_bytes % ALIGNMENT,
        constant_bytes=unit.constant_bytes,
        macs=macs,
        whole_layers=tuple(task.node.name for task in schedule.tasks if task.flow is None),
    )


def _open_input(
    network: Network, place: int, name: str, time_axis: int | Literal["auto"] | None
) -> tuple[Port, int | None]:
    """An input's port, and the axis along which the network sees it stream."""
    value = network.inputs[place]
    rank, axis = len(value.shape), default_time_axis(value.shape) if time_axis == "auto" else time_axis
    view, *other_readers = network.readers()[value] or [None]
    if time_axis == "auto" and axis is None and isinstance(view, Reshape) and not other_readers:
        shape = view.output.shape
        outermost = next((axis for axis, length in enumerate(shape[:-1]) if length > 1), None)
        if outermost is not None:  # a flat input, which the model cuts into frames
            network.inputs[place] = view.output
            network.nodes.remove(view)
            return _port(name, value, rank - 1, shape[outermost]), outermost
    if axis is None:
        return _port(name, value), None
    if not -rank <= axis < rank:
        raise InputError(f"an input of shape {list(value.shape)} has no axis {axis} to take as time")
    return _port(name, value, axis % rank, value.shape[axis]), axis % rank


def _port(name: str, value: Value, time_axis: int | None = None, steps: int = 1) -> Port:
    return Port(name, value.shape, value.dtype, value.scale, value.zero_point, time_axis, steps)
