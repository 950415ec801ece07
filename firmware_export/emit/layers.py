"""Turn each task of a schedule into a job, and have the first kernel that accepts it write its C."""

from dataclasses import dataclass, replace

import numpy as np

from firmware_export.c.unit import Unit
from firmware_export.ir.network import Convolution, Copy, FlatDense, Node, Pool, Value, Window
from firmware_export.ir.schedule import Collect, Stage, Timetable
from firmware_export.kernels.jobs import (
    Code,
    ColumnJob,
    ConvolutionJob,
    Kernels,
    PoolJob,
    SlicedDenseJob,
    first_accepted,
)


@dataclass(frozen=True)
class Sweep:
    """How a column kernel covers a tensor that it is given whole: by the tensor's axis 1, for each image."""

    window: Window
    source: Value
    target: Value


@dataclass(frozen=True)
class LayerCode:
    task: Stage
    function: str
    work_bytes: int
    padding: str = "0"  # what stands for a step outside the input
    sweep: Sweep | None = None


def write_layers(schedule: Timetable, kernels: Kernels, unit: Unit) -> list[LayerCode]:
    macs = sum(task.node.macs for task in schedule.tasks if isinstance(task.node, Convolution))
    return [_write_layer(task, schedule, kernels, unit, macs) for task in schedule.tasks]


def _write_layer(task: Stage, schedule: Timetable, kernels: Kernels, unit: Unit, network_macs: int) -> LayerCode:
    node, padding, sweep = task.node, "0", None
    source, target = schedule.step_of(node.inputs[0]), schedule.step_of(node.output)
    time_axis = schedule.time_axes.get(node.inputs[0])
    job: Node | ColumnJob
    if isinstance(node, Collect):
        return LayerCode(task, _collect(source, target, time_axis or 0).define(unit, "collect"), 0)
    if isinstance(node, Convolution) and not node.windows:
        job = _dense_job(node, source, target, time_axis or 0)
    elif isinstance(node, Convolution | Pool):
        along = 2 if time_axis == 2 else 1
        time = node.windows[along - 1]
        sweep = None if time_axis else Sweep(time, source, target)
        job = _column_job(node, along, accumulates=bool(task.flow and task.flow.accumulates))
        if isinstance(node, Convolution) and time.pads(node.inputs[0].shape[along], node.output.shape[along]):
            padding = unit.filler(source.dtype, source.zero_point, job.source.size)
    else:
        job = _one_step(node, task, schedule)
    if isinstance(job, ConvolutionJob) and isinstance(node, Convolution):
        job = replace(job, share=node.macs / network_macs)
    code = first_accepted(kernels[type(job)], job, unit)
    return LayerCode(task, code.define(unit, type(node).__name__.lower()), code.work_bytes, padding, sweep)


def _dense_job(node: Convolution, source: Value, target: Value, time_axis: int) -> ConvolutionJob:
    filters, arithmetic = len(node.weights), (node.bias, node.rescale, node.weight_scales)
    rows = target.size // filters
    source, target = (replace(value, shape=(rows, value.size // rows)) for value in (source, target))
    if not isinstance(node, FlatDense):
        return ConvolutionJob(source, target, Window(), 1, node.limits, node.weights, *arithmetic)
    by_step = np.moveaxis(node.weights.reshape(filters, *node.inputs[0].shape), time_axis + 1, 0)
    weights = by_step.reshape(-1, 1, 1, source.size)
    return SlicedDenseJob(source, target, Window(), 1, node.limits, weights, *arithmetic, slices=len(by_step))


def _column_job(node: Convolution | Pool, along: int, *, accumulates: bool) -> ColumnJob:
    """For one index of the axis `along`, which is 1 or 2. The columns run down the other."""
    across = 3 - along
    taps, window = node.windows[along - 1].size, node.windows[across - 1]
    source, target = (
        replace(value, shape=(value.shape[across], value.shape[3])) for value in (*node.inputs, node.output)
    )
    if isinstance(node, Pool):
        return PoolJob(source, target, window, 1 if accumulates else taps, node.limits, node.kind, taps * accumulates)
    weights, arithmetic = node.weights.transpose(0, across, along, 3), (node.bias, node.rescale, node.weight_scales)
    return ConvolutionJob(source, target, window, taps, node.limits, weights, *arithmetic, pool=node.pool[across - 1])


def _one_step(node: Node, task: Stage, schedule: Timetable) -> Node:
    """The node as it acts within a step."""
    step = replace(node, inputs=list(map(schedule.step_of, node.inputs)), output=schedule.step_of(node.output))
    if task.flow is None or (axis := task.flow.axis) is None:
        return step
    step.inputs = [
        value if value.data is None else replace(value, shape=(*value.shape[:axis], 1, *value.shape[axis + 1 :]))
        for value in step.inputs
    ]
    if isinstance(step, Copy):
        step.windows = [(*windows[:axis], Window(), *windows[axis + 1 :]) for windows in step.windows]
    return step


def _collect(step: Value, whole: Value, axis: int) -> Code:
    """`output` points at the step's first element within the whole tensor."""
    inner = int(np.prod(step.shape[axis + 1 :]))
    return Code(
        f"const {step.c_type} *restrict const in = inputs[0];\n"
        f"{step.c_type} *restrict const out = output;\n"
        f"for (int32_t run = 0; run < {step.size // inner}; run++)\n"
        f"    for (int32_t i = 0; i < {inner}; i++) out[run * {whole.shape[axis] * inner} + i] = in[run * {inner} + i];"
    )
