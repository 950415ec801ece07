"""Element-wise int8 functions: sums, products and tables."""

import itertools

import numpy as np

from firmware_export.c.unit import Unit
from firmware_export.ir.network import Map
from firmware_export.kernels.cortex_m4.assembly import load_constant
from firmware_export.kernels.cortex_m4.elementwise import over_runs, run_length
from firmware_export.kernels.cortex_m55.assembly import (
    VECTOR,
    away_from_zero,
    clamp_bytes,
    define,
    over_lanes,
)
from firmware_export.kernels.jobs import Code

_PARAMETERS = ("const void *a", "const void *b", "void *out", "int32_t count")
_A, _B, _OUT, _COUNT, *_CONSTANTS = "r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r12"
_SHORTEST_RUN = 4  # elements; on fewer, the call costs what the vectors save


def add(node: Map, unit: Unit) -> Code | None:
    if not (linear := node.linear):
        return None
    offset, second = _CONSTANTS[:2]
    setup = [
        *load_constant(offset, linear.first),
        f"vdup.32 q4, {offset}",
        *load_constant(offset, linear.offset),
        *load_constant(second, linear.second),
    ]
    body = [
        f"vldrb.s32 q0, [{_A}], #4",
        f"vmlas.s32 q0, q4, {offset}",
        f"vldrb.s32 q1, [{_B}], #4",
        f"vmla.s32 q0, q1, {second}",
    ]
    # VQSHRN would save an instruction, but GNU as 2.40 encodes it as VQRSHRN, which rounds.
    return _binary(node, "add", setup, [*body, f"vshr.s32 q0, q0, #{linear.shift}", "vqmovnb.s32 q0, q0"], unit)


def multiply(node: Map, unit: Unit) -> Code | None:
    if not node.product or node.output.dtype != np.int8 or (shift := -int(node.product.shifts)) < 1:
        return None
    first, second = (value.zero_point for value in node.inputs)
    numbers = first, second, int(node.product.multipliers), 1, node.output.zero_point
    zero_a, zero_b, multiplier, one, zero_out = _CONSTANTS
    setup = list(itertools.chain(*map(load_constant, _CONSTANTS, numbers)))
    body = [
        f"vldrb.s32 q0, [{_A}], #4",
        f"vsub.i32 q0, q0, {zero_a}",
        f"vldrb.s32 q1, [{_B}], #4",
        f"vsub.i32 q1, q1, {zero_b}",
    ]
    body += ["vmul.i32 q0, q0, q1", f"vqrdmulh.s32 q0, q0, {multiplier}", away_from_zero("q0", one)]
    body += [f"vrshr.s32 q0, q0, #{shift}", "vqmovnb.s32 q0, q0", f"vqadd.s16 q0, q0, {zero_out}"]
    return _binary(node, "product", setup, body, unit)


def _binary(node: Map, role: str, setup: list[str], body: list[str], unit: Unit) -> Code | None:
    """`body` leaves four int16 results in q0."""
    if run_length(node) < _SHORTEST_RUN:
        return None
    bounds, clamps = clamp_bytes(node.limits, _CONSTANTS[0])
    loop = over_lanes(_COUNT, 32, [*body, "vqmovnb.s16 q0, q0", *clamps, f"vstrb.32 q0, [{_OUT}], #4"])
    lines = ["push {r4-r7, lr}", "vpush {d8, d9}", *bounds, *setup, *loop, "vpop {d8, d9}", "pop {r4-r7, pc}"]
    return over_runs(node, define(unit, role, _PARAMETERS, lines))


def look_up(node: Map, unit: Unit) -> Code | None:
    if node.table is None or node.table.dtype.itemsize > 1 or node.inputs[0].dtype.itemsize > 1:
        return None
    by_byte = np.roll(node.table, 128) if node.inputs[0].dtype == np.int8 else node.table
    body = [f"vldrb.u8 q0, [{_A}], #{VECTOR}", f"vldrb.u8 q1, [{_B}, q0]", f"vstrb.8 q1, [{_OUT}], #{VECTOR}"]
    function = define(unit, "look_up", _PARAMETERS, ["push {lr}", *over_lanes(_COUNT, 8, body), "pop {pc}"])
    return Code(f"{function}(inputs[0], {unit.constant(by_byte, 'table')}, output, {node.output.size});")
