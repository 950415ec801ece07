"""Plain C99 for every job. The other targets fall back on these kernels."""

import math

import numpy as np

from firmware_export.c.formulas import write_formula
from firmware_export.c.unit import Unit, literal, loops, number_literal, render, strides_of
from firmware_export.ir.evaluation import covered
from firmware_export.ir.formulas import Operand, parts
from firmware_export.ir.network import (
    C_TYPES,
    Copy,
    Gather,
    Map,
    MatrixProduct,
    Reduce,
    Scan,
    Shape,
    Value,
    type_limits,
)
from firmware_export.kernels.jobs import Code, ConvolutionJob, Kernels, PoolJob, SlicedDenseJob
from firmware_export.kernels.portable.convolution import convolve
from firmware_export.kernels.portable.sums import finished_afterwards
from firmware_export.kernels.portable.time_filter import (
    FewFiltersJob,
    TimeFilterJob,
    apply_few_filters,
    filter_along_time,
)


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
    def constant(term: float | np.ndarray) -> str:
        return unit.constant(term, "table") if isinstance(term, np.ndarray) else number_literal(term)

    heads, indices = loops(node.output.shape, *(strides_of(value.shape) for value in (node.output, *node.inputs)))
    names, types = [f"x{position}" for position in range(len(node.inputs))], [value.dtype for value in node.inputs]
    declarations, expression = write_formula(node.formula, names, constant, types)
    used = {part.position for part in parts(node.formula) if isinstance(part, Operand)}
    values = {"heads": heads, "indices": indices, "declarations": declarations, "expression": expression, "used": used}
    return Code(_render("map", node=node, **values))


def _around(shape: Shape, axis: int) -> dict[str, int]:
    return {"outer": math.prod(shape[:axis]), "length": shape[axis], "inner": math.prod(shape[axis + 1 :])}


def scan(node: Scan, unit: Unit) -> Code:
    source, template = node.inputs[0], "arg_extreme" if node.kind.startswith("arg") else str(node.kind)
    if node.kind.endswith("softmax"):
        template = f"{node.kind}_{source.dtype}" if source.scale else "softmax_float"
    settings = {
        name: unit.constant(setting, name) if isinstance(setting, np.ndarray) else setting
        for name, setting in node.settings.items()
    }
    return Code(_render(template, node=node, **_around(source.shape, node.axis), **settings))


def gather(node: Gather, unit: Unit) -> Code:
    return Code(_render("gather", node=node, **_around(node.inputs[0].shape, node.axis)))


def multiply_matrices(node: MatrixProduct, unit: Unit) -> Code:
    return Code(_render("matrix_product", node=node, limits=type_limits(node.output.dtype)))


def copy(node: Copy, unit: Unit) -> Code:
    pieces, target_strides = [], np.array(strides_of(node.output.shape), int)
    for source, windows in zip(node.inputs, node.windows, strict=True):
        source_strides = np.array([strides_of(source.shape)[axis] for axis in node.order], int)
        lengths = zip(windows, node.order, node.output.shape, strict=True)
        spans = [covered(window, source.shape[axis], outputs) for window, axis, outputs in lengths]
        starts = np.array([span.start for span in spans], int)
        steps, befores = (np.array([getattr(window, name) for window in windows], int) for name in ("stride", "before"))
        heads, (to, origin) = loops(list(map(len, spans)), target_strides.tolist(), (source_strides * steps).tolist())
        to, origin = f"{starts @ target_strides} + {to}", f"{(starts * steps - befores) @ source_strides} + {origin}"
        pieces.append((heads, to, origin))
    return Code(_render("copy", node=node, parts=pieces))


KERNELS: Kernels = {
    ConvolutionJob: [convolve],
    SlicedDenseJob: [finished_afterwards(convolve)],
    PoolJob: [pool],
    Reduce: [reduce],
    Map: [map_elements],
    Scan: [scan],
    Copy: [copy],
    Gather: [gather],
    MatrixProduct: [multiply_matrices],
    FewFiltersJob: [apply_few_filters],
    TimeFilterJob: [filter_along_time],
}
