"""Plain C99 for every job. The other targets fall back on these kernels."""

import math

import numpy as np

from firmware_export.c.unit import Unit, literal, loops, render, strides_of
from firmware_export.ir.network import C_TYPES, Copy, Map, Reduce, Scan, Value, Window, type_limits
from firmware_export.kernels.jobs import Code, ConvolutionJob, Kernels, PoolJob, SlicedDenseJob
from firmware_export.kernels.portable.convolution import convolve
from firmware_export.kernels.portable.sums import finished_afterwards


def _render(template: str, /, **values: object) -> str:
    return render(f"kernels/portable/{template}.c.j2", **values)


def _totals(source: Value, kind: str, count: int) -> tuple[np.dtype, str]:
    """The type and first value of the totals over `count` elements of `source`."""
    low, high = type_limits(source.dtype)
    dtype = source.dtype
    if kind in ("sum", "mean") and dtype.kind != "f":
        dtype = np.dtype(np.int32 if -low * count < 2**30 else np.int64)
    return dtype, literal({"max": low, "min": high}.get(kind, 0), dtype)


def pool(job: PoolJob, unit: Unit) -> Code:
    dtype, start = _totals(job.source, job.kind, job.window.size * (job.accumulated or job.taps))
    return Code(_render("pool", job=job, total_type=C_TYPES[dtype.name], start=start), job.target.size * dtype.itemsize)


def reduce(node: Reduce, unit: Unit) -> Code:
    dtype, start = _totals(node.inputs[0], node.kind, node.count)
    reduced_shape = [inputs // outputs for inputs, outputs in zip(node.inputs[0].shape, node.output.shape, strict=True)]
    body = _render("reduce", node=node, total_type=C_TYPES[dtype.name], start=start, reduced_shape=reduced_shape)
    return Code(body, node.output.size * dtype.itemsize)


def map_elements(node: Map, unit: Unit) -> Code:
    heads, indices = loops(node.output.shape, *(strides_of(value.shape) for value in (node.output, *node.inputs)))
    table = None if node.table is None else unit.constant(node.table, "table")
    return Code(_render("map", node=node, heads=heads, indices=indices, table=table))


def scan(node: Scan, unit: Unit) -> Code:
    shape = node.inputs[0].shape
    settings = {
        name: unit.constant(setting, name) if isinstance(setting, np.ndarray) else setting
        for name, setting in node.settings.items()
    }
    sizes = {"outer": math.prod(shape[: node.axis]), "inner": math.prod(shape[node.axis + 1 :])}
    return Code(_render(node.template, node=node, length=shape[node.axis], **sizes, **settings))


def _covered(window: Window, inputs: int, outputs: int) -> range:
    """The outputs whose input exists."""
    if window.stride < 0:  # only a slice walks backwards, and it stays inside
        return range(outputs)
    first = max(-(-window.before // window.stride), 0)
    return range(first, min((inputs - 1 + window.before) // window.stride + 1, outputs))


def copy(node: Copy, unit: Unit) -> Code:
    parts, target_strides = [], np.array(strides_of(node.output.shape), int)
    for source, windows in zip(node.inputs, node.windows, strict=True):
        source_strides = np.array([strides_of(source.shape)[axis] for axis in node.order], int)
        lengths = zip(windows, node.order, node.output.shape, strict=True)
        spans = [_covered(window, source.shape[axis], outputs) for window, axis, outputs in lengths]
        starts = np.array([span.start for span in spans], int)
        steps, befores = (np.array([getattr(window, name) for window in windows], int) for name in ("stride", "before"))
        heads, (to, origin) = loops(list(map(len, spans)), target_strides.tolist(), (source_strides * steps).tolist())
        to, origin = f"{starts @ target_strides} + {to}", f"{(starts * steps - befores) @ source_strides} + {origin}"
        parts.append((heads, to, origin))
    return Code(_render("copy", node=node, parts=parts))


KERNELS: Kernels = {
    ConvolutionJob: [convolve],
    SlicedDenseJob: [finished_afterwards(convolve)],
    PoolJob: [pool],
    Reduce: [reduce],
    Map: [map_elements],
    Scan: [scan],
    Copy: [copy],
}
