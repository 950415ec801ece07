"""Pooling four channels at a time, and addition and multiplication."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from firmware_export.c.unit import Unit, loops, render, strides_of
from firmware_export.ir.network import Map
from firmware_export.kernels.cortex_m4.assembly import (
    ENTER,
    HELPERS,
    LEAVE,
    REGISTERS,
    Label,
    add_constant,
    define,
    load_constant,
    saturate,
)
from firmware_export.kernels.cortex_m4.registers import Load, Step, allocated
from firmware_export.kernels.cortex_m4.rescaling import Rescaling
from firmware_export.kernels.jobs import Code, PoolJob

_MOST_INT16_TERMS = 256


def max_pool(job: PoolJob, unit: Unit) -> Code | None:
    if job.kind != "max" or job.source.dtype != np.int8 or job.channels < 4:
        return None
    unit.include(HELPERS)
    return Code(render("kernels/cortex_m4/max_pool.c.j2", job=job), job.target.size if job.accumulated else 0)


def mean_pool(job: PoolJob, unit: Unit) -> Code | None:
    """For windows that lie inside the tensor: one that accumulates has no columns of padding."""
    inside = (job.accumulated or job.taps == 1) and not job.window.pads(job.source.shape[0], job.target.shape[0])
    fits = job.window.size * (job.accumulated or job.taps) <= _MOST_INT16_TERMS and job.channels % 4 == 0
    if job.kind != "mean" or job.source.dtype != np.int8 or not (inside and fits):
        return None
    unit.include(HELPERS)
    return Code(render("kernels/cortex_m4/mean_pool.c.j2", job=job), 2 * job.target.size)


def add(node: Map, unit: Unit) -> Code | None:
    if not (linear := node.linear):
        return None

    def arithmetic(a: Load, b: Load, first: str, second: str, offset: str) -> list[Step]:
        steps: list[Step] = [("mla {0}, {0}, {1}, {2}", a, first, offset), ("mla {0}, {1}, {2}, {0}", a, b, second)]
        return steps + [(line, a) for line in saturate("{0}", node.limits, shift=linear.shift)]

    return _elementwise(node, unit, (linear.first, linear.second, linear.offset), arithmetic)


def multiply(node: Map, unit: Unit) -> Code | None:
    if not node.product or node.output.dtype != np.int8:
        return None
    if not (rescaling := Rescaling.by(node.product, node.output.zero_point, node.limits)):
        return None
    first, second = (value.zero_point for value in node.inputs)

    def arithmetic(a: Load, b: Load, offset: str, *constants: str) -> list[Step]:
        steps: list[Step] = [("add {0}, {1}, {0}, lsl #1", a, offset)]
        steps += [(line, b) for line in add_constant("{0}", "{0}", -second)]
        return [*steps, ("mul {0}, {0}, {1}", a, b), *rescaling.rounding.steps([a], constants)]

    return _elementwise(node, unit, (-2 * first, *rescaling.constants[0].tolist()), arithmetic)


def _elementwise(node: Map, unit: Unit, constants: Sequence[int], arithmetic: Callable[..., list[Step]]) -> Code | None:
    """`arithmetic` takes two elements and the registers of `constants`, and leaves its result in the first element."""
    run = run_length(node)
    if run < 4:
        return None
    unrolled = max(count for count in range(1, 9) if run % count == 0)
    *sources, out, left = REGISTERS[:4]
    free, held = REGISTERS[4 : -len(constants)], REGISTERS[-len(constants) :]
    steps: list[Step] = []
    for index in range(unrolled):
        a, b = (Load(source, index, "ldrsb") for source in sources)
        steps += [*arithmetic(a, b, *held), ("strb {}, [{}, #{}]", a, out, index)]
    lines = [ENTER, *itertools.chain(*map(load_constant, held, constants)), f"{Label.ELEMENTS}:"]
    lines += [*allocated(steps, free), *(f"adds {pointer}, #{unrolled}" for pointer in (*sources, out))]
    lines += [f"subs {left}, #{unrolled}", f"bne {Label.ELEMENTS}b", LEAVE]
    parameters = ["const void *a", "const void *b", "void *out", "int32_t count"]
    return over_runs(node, define(unit, "elementwise", parameters, lines))


def _run_axis(node: Map) -> int:
    """The first axis from which on no input broadcasts."""
    shape = node.output.shape
    return next(axis for axis in range(len(shape) + 1) if all(v.shape[axis:] == shape[axis:] for v in node.inputs))


def run_length(node: Map) -> int:
    return math.prod(node.output.shape[_run_axis(node) :])


def over_runs(node: Map, function: str) -> Code:
    """Call function(a, b, out, count) on each run of int8 elements within which no input broadcasts."""
    axis = _run_axis(node)
    strides = (strides_of(value.shape)[:axis] for value in (*node.inputs, node.output))
    heads, (a, b, out) = loops(node.output.shape[:axis], *strides)
    operands = f"(const char *)inputs[0] + {a}, (const char *)inputs[1] + {b}, (char *)output + {out}"
    return Code(f"{heads}\n    {function}({operands}, {run_length(node)});")
