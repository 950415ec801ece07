"""Turn each stage of a timetable into a job, and have the first kernel that accepts it write its C."""

import math
from dataclasses import fields, replace
from typing import Any

import numpy as np

from firmware_export.c.unit import Unit
from firmware_export.emit.calls import Caller, LayerCode, Sweep, copy_statement
from firmware_export.ir.memory import plan_memory
from firmware_export.ir.network import (
    Convolution,
    Copy,
    FlatDense,
    Gather,
    History,
    Loop,
    Node,
    Pool,
    Value,
    Variable,
    Window,
)
from firmware_export.ir.timetable import Collect, Stage, Timetable, plan_timetable
from firmware_export.kernels.jobs import (
    BatchedJob,
    Code,
    ColumnJob,
    ConvolutionJob,
    Kernels,
    PoolJob,
    SlicedDenseJob,
    first_accepted,
)
from firmware_export.kernels.portable.time_filter import FewFiltersJob, TimeFilterJob


def write_layers(timetable: Timetable, kernels: Kernels, unit: Unit, macs: float = 0) -> list[LayerCode]:
    """`macs` are those of the whole network, for each run of this timetable."""
    macs = macs or sum(stage.node.macs for stage in timetable.stages)
    return [_write_layer(stage, timetable, kernels, unit, macs) for stage in timetable.stages]


def _write_layer(stage: Stage, timetable: Timetable, kernels: Kernels, unit: Unit, network_macs: float) -> LayerCode:
    node, padding, sweep = stage.node, "0", None
    source, target, time_axis = (
        timetable.step_of(node.inputs[0]),
        _output_step(stage),
        timetable.time_axes.get(node.inputs[0]),
    )
    if isinstance(node, Loop):
        code = _loop(node, kernels, unit, network_macs)
    elif isinstance(node, Collect):
        code = _runs(source, time_axis or 0, 1, node.inputs[0].shape[time_axis or 0])
    elif isinstance(node, History):
        code = _runs(target, node.axis, source.shape[node.axis], 1)
    elif isinstance(node, Gather) and stage.streaming and stage.streaming.picks:
        code = _runs(target, 0, 1, 1)
    else:
        job = job_of(stage, timetable, network_macs)
        if isinstance(node, Convolution | Pool) and node.windows:
            along = 2 if time_axis == 2 else 1
            time = node.windows[along - 1]
            sweep = None if time_axis else Sweep(time, source, target)
            if isinstance(node, Convolution) and time.pads(node.inputs[0].shape[along], node.output.shape[along]):
                padding = unit.filler(source.dtype, source.zero_point, math.prod(source.shape[3 - along :: along]))
        if isinstance(job, ConvolutionJob) and stage.clock and stage.clock.batch > 1:
            code = _batch(job, stage.clock.batch, kernels, unit)
        else:
            code = first_accepted(kernels[type(job)], job, unit)
    return LayerCode(stage, code.define(unit, type(node).__name__.lower()), code.work_bytes, padding, sweep)


def job_of(stage: Stage, timetable: Timetable, network_macs: float) -> Node | ColumnJob:
    """What a kernel has to do for one step of a stage, or for one column of a whole tensor."""
    node, time_axis = stage.node, timetable.time_axes.get(stage.node.inputs[0])
    if not isinstance(node, Convolution | Pool):
        return _one_step(stage, timetable)
    if isinstance(node, Convolution) and not node.windows:
        job: ColumnJob = _dense_job(node, timetable.step_of(node.inputs[0]), _output_step(stage), time_axis or 0)
    else:
        accumulates = bool(stage.streaming and stage.streaming.accumulates)
        job = _column_job(node, 2 if time_axis == 2 else 1, accumulates=accumulates)
    if isinstance(node, Convolution) and isinstance(job, ConvolutionJob):
        return replace(job, share=node.macs / network_macs, rectified=node.rectified)
    return job


def _output_step(stage: Stage) -> Value:
    axis = stage.streaming.axis if stage.streaming else None
    return stage.node.output if axis is None else stage.node.output.resized(axis, 1)


def _dense_job(node: Convolution, source: Value, target: Value, time_axis: int) -> ConvolutionJob:
    filters, arithmetic = len(node.weights), (node.bias, node.rescale, node.weight_scales)
    rows = target.size // filters
    source, target = (replace(value, shape=(rows, value.size // rows)) for value in (source, target))
    if not isinstance(node, FlatDense):
        return ConvolutionJob(source, target, Window(), 1, node.limits, node.weights, *arithmetic, raw=node.raw)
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
    job = ConvolutionJob(source, target, window, taps, node.limits, weights, *arithmetic, pool=node.pool[across - 1])
    if weights.dtype == np.int16:
        return TimeFilterJob(**_fields(job))
    return FewFiltersJob(**_fields(job)) if FewFiltersJob.suits(job) else job


def _fields(job: ConvolutionJob) -> dict[str, Any]:
    return {field.name: getattr(job, field.name) for field in fields(job)}


def _one_step(stage: Stage, timetable: Timetable) -> Node:
    """The node as it acts within a step."""
    step = replace(stage.node, inputs=list(map(timetable.step_of, stage.node.inputs)), output=_output_step(stage))
    if stage.streaming is None or (axis := stage.streaming.axis) is None:
        return step
    for position, value in enumerate(step.inputs):
        if value.data is not None and position not in stage.streaming.fixed:
            step.inputs[position] = value.resized(axis, 1)
    if isinstance(step, Copy):
        step.windows = [(*windows[:axis], Window(), *windows[axis + 1 :]) for windows in step.windows]
    return step


def _batch(job: ConvolutionJob, steps: int, kernels: Kernels, unit: Unit) -> Code:
    batched = replace(BatchedJob(**_fields(job)), steps=steps)
    if code := next((code for kernel in kernels.get(BatchedJob, ()) if (code := kernel(batched, unit))), None):
        return code
    single = first_accepted(kernels[type(job)], job, unit)
    places = f"inputs + i * {job.taps}, (char *)output + i * {job.target.nbytes}"
    call = f"{single.define(unit, 'column')}({places}, work, edges)"
    return Code(f"for (int32_t i = 0; i < {steps}; i++) {call};", single.work_bytes)


def _runs(step: Value, axis: int, source_steps: int, target_steps: int) -> Code:
    """Copy a step from a tensor with so many along `axis` to another. Both pointers are at the step's first element."""
    inner = math.prod(step.shape[axis + 1 :]) * step.dtype.itemsize
    runs, inner = (1, step.nbytes) if source_steps == target_steps else (step.nbytes // inner, inner)
    target, source = (
        f"(char *)output + run * {target_steps * inner}",
        f"(const char *)inputs[0] + run * {source_steps * inner}",
    )
    return Code(f"for (int32_t run = 0; run < {runs}; run++) copy_step({target}, {source}, {inner});")


def _loop(node: Loop, kernels: Kernels, unit: Unit, network_macs: float) -> Code:
    """One turn. The variables live where their last values belong, and take their first ones on STARTS."""
    body = node.body
    results = [Variable(replace(value), value) for value in body.outputs]
    timetable = plan_timetable(
        replace(body, outputs=[], variables=[*body.variables, *results]), [None] * len(body.inputs)
    )
    addresses = {value: f"(const char *)inputs[{position}]" for position, value in enumerate(body.inputs)}
    addresses |= {
        variable.value: f"outputs[{position}]" for position, variable in enumerate([*results, *body.variables])
    }
    layers = write_layers(timetable, kernels, unit, network_macs / node.steps)
    plan = plan_memory(timetable, {layer.stage: layer.work_bytes for layer in layers}, addresses)
    starts = []
    for position, variable in enumerate(body.variables, len(body.inputs)):
        last, first = addresses[variable.value], f"(const char *)inputs[{position}]"
        starts.append(f"    if ({last} != {first}) {{ {copy_statement(last, first, variable.value)} }}")
    lines = [
        "char *const memory = (char *)work, *const *const outputs = (char *const *)output;",
        *("if (edges & STARTS) {", *starts, "}"),
        Caller(timetable, layers, plan, unit, addresses).at_end(),
        "(void)memory;",
    ]
    return Code("\n".join(lines), plan.size)
