"""Max pooling four channels at a time, and addition and multiplication."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from firmware_export.c.unit import Unit, loops, render, strides_of
from firmware_export.ir.network import Map
from firmware_export.kernels.cortex_m4.assembly import HELPERS, Rescaling, add_constant, define, load_constant, saturate
from firmware_export.kernels.jobs import Code, PoolJob


def max_pool(job: PoolJob, unit: Unit) -> Code | None:
    if job.kind != "max" or job.source.dtype != np.int8 or job.channels < 4:
        return None
    unit.include(HELPERS)
    return Code(render("kernels/cortex_m4/max_pool.c.j2", job=job), job.target.size if job.accumulated else 0)


def add(node: Map, unit: Unit) -> Code | None:
    if not (linear := node.linear):
        return None

    def arithmetic(a: str, b: str) -> list[str]:
        return [f"mla {a}, {a}, r4, r6", f"mla {a}, {b}, r5, {a}", *saturate(a, node.limits, shift=linear.shift)]

    return _elementwise(node, unit, (linear.first, linear.second, linear.offset), arithmetic)


def multiply(node: Map, unit: Unit) -> Code | None:
    if not node.product or node.output.dtype != np.int8:
        return None
    if not (rescaling := Rescaling.by(node.product, node.output.zero_point, node.limits)):
        return None
    first, second = (value.zero_point for value in node.inputs)

    def arithmetic(a: str, b: str) -> list[str]:
        doubled = [f"add {a}, r11, {a}, lsl #1", *add_constant(b, b, -second, b), f"mul {b}, {a}, {b}"]
        return doubled + rescaling.apply(b, a, ("r4", "r5", "r6"))

    return _elementwise(node, unit, (*rescaling.constants.tolist(), -2 * first), arithmetic)


def _elementwise(
    node: Map, unit: Unit, constants: Sequence[int], arithmetic: Callable[[str, str], list[str]]
) -> Code | None:
    """`constants` go into r4, r5, r6 and r11. `arithmetic` leaves its result in the first of its two registers."""
    run = run_length(node)
    if run < 4:
        return None
    unrolled = max(count for count in range(1, 9) if run % count == 0)
    lines = ["push {r4-r11, lr}"]
    for register, number in zip(("r4", "r5", "r6", "r11"), constants, strict=False):
        lines += load_constant(register, number)
    lines.append("1:")
    for start in range(0, unrolled, 2):  # two at a time, since loads in a row overlap on the bus
        pairs = [("r7", "r8"), ("r9", "r10")][: unrolled - start]
        lines += [f"ldrsb {register}, [r{side}], #1" for pair in pairs for side, register in enumerate(pair)]
        for a, b in pairs:
            lines += [*arithmetic(a, b), f"strb {a}, [r2], #1"]
    lines += [f"subs r3, #{unrolled}", "bne 1b", "pop {r4-r11, pc}"]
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
