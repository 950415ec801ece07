"""Element-wise int8 functions: sums, products and tables."""

import itertools

import numpy as np

from firmware_export.c.unit import Unit
from firmware_export.ir.network import Map
from firmware_export.kernels.cortex_m4.elementwise import over_runs, run_length
from firmware_export.kernels.cortex_m55.assembly import (
    VECTOR,
    away_from_zero,
    clamp_bytes,
    define,
    over_lanes,
    set_to,
)
from firmware_export.kernels.jobs import Code

_PARAMETERS = ("const void *a", "const void *b", "void *out", "int32_t count")
_SHORTEST_RUN = 4  # elements; on fewer, the call costs what the vectors save


def add(node: Map, unit: Unit) -> Code | None:
    if not (linear := node.linear):
        return None
    setup = [*set_to("r4", linear.first), "vdup.32 q4, r4", *set_to("r4", linear.offset), *set_to("r5", linear.second)]
    body = ["vldrb.s32 q0, [r0], #4", "vmlas.s32 q0, q4, r4", "vldrb.s32 q1, [r1], #4", "vmla.s32 q0, q1, r5"]
    # VQSHRN would save an instruction, but GNU as 2.40 encodes it as VQRSHRN, which rounds.
    return _binary(node, "add", setup, [*body, f"vshr.s32 q0, q0, #{linear.shift}", "vqmovnb.s32 q0, q0"], unit)


def multiply(node: Map, unit: Unit) -> Code | None:
    if not node.product or node.output.dtype != np.int8 or (shift := -int(node.product.shifts)) < 1:
        return None
    first, second = (value.zero_point for value in node.inputs)
    numbers = first, second, int(node.product.multipliers), 1, node.output.zero_point
    setup = list(itertools.chain(*map(set_to, ("r4", "r5", "r6", "r7", "r12"), numbers)))
    body = ["vldrb.s32 q0, [r0], #4", "vsub.i32 q0, q0, r4", "vldrb.s32 q1, [r1], #4", "vsub.i32 q1, q1, r5"]
    body += ["vmul.i32 q0, q0, q1", "vqrdmulh.s32 q0, q0, r6", away_from_zero("q0", "r7")]
    body += [f"vrshr.s32 q0, q0, #{shift}", "vqmovnb.s32 q0, q0", "vqadd.s16 q0, q0, r12"]
    return _binary(node, "product", setup, body, unit)


def _binary(node: Map, role: str, setup: list[str], body: list[str], unit: Unit) -> Code | None:
    """`body` leaves four int16 results in q0."""
    if run_length(node) < _SHORTEST_RUN:
        return None
    bounds, clamps = clamp_bytes(node.limits, "r4")
    loop = over_lanes("r3", 32, [*body, "vqmovnb.s16 q0, q0", *clamps, "vstrb.32 q0, [r2], #4"])
    lines = ["push {r4-r7, lr}", "vpush {d8, d9}", *bounds, *setup, *loop, "vpop {d8, d9}", "pop {r4-r7, pc}"]
    return over_runs(node, define(unit, role, _PARAMETERS, lines))


def look_up(node: Map, unit: Unit) -> Code | None:
    if node.table is None or node.table.dtype.itemsize > 1 or node.inputs[0].dtype.itemsize > 1:
        return None
    by_byte = np.roll(node.table, 128) if node.inputs[0].dtype == np.int8 else node.table
    body = [f"vldrb.u8 q0, [r0], #{VECTOR}", "vldrb.u8 q1, [r1, q0]", f"vstrb.8 q1, [r2], #{VECTOR}"]
    function = define(unit, "look_up", _PARAMETERS, ["push {lr}", *over_lanes("r3", 8, body), "pop {pc}"])
    return Code(f"{function}(inputs[0], {unit.constant(by_byte, 'table')}, output, {node.output.size});")
