"""Pieces of Helium assembly: constants, addresses, loops and predicated blocks."""

from collections.abc import Sequence

import numpy as np

from firmware_export.c.unit import Unit
from firmware_export.ir.network import Limits, type_limits
from firmware_export.kernels.cortex_m4 import assembly as scalar
from firmware_export.kernels.cortex_m4.assembly import Label, add_constant, load_constant

HELPERS = "kernels/cortex_m55/helium.c"
VECTOR = 16  # bytes
BYTE_REACH, WORD_REACH = 127, 508  # the longest offsets, in bytes, of a vector access by bytes and by words


def define(unit: Unit, role: str, parameters: Sequence[str], instructions: Sequence[str]) -> str:
    unit.include(HELPERS)
    return scalar.define(unit, role, parameters, instructions)


def move(register: str, distance: int) -> list[str]:
    return add_constant(register, register, distance)


def step_over(access: str, register: str, distance: int, reach: int = BYTE_REACH) -> list[str]:
    """Access the vector at `register`, and then move the register on."""
    if distance and abs(distance) <= reach:
        return [f"{access}, [{register}], #{distance}"]
    return [f"{access}, [{register}]", *move(register, distance)]


def predicated(instructions: Sequence[str], test: str = "") -> str:
    """Up to four vector instructions, for the lanes of P0 or of a comparison such as `.s32 lt, q0, zr`.

    They stay in one statement, since Clang's assembler forgets an open block between statements.
    """
    head = ("vp" if test else "vps") + "t" * len(instructions) + test
    return "\\n".join([head, *(instruction.replace(".", "t.", 1) for instruction in instructions)])


def repeat(count: int, body: Sequence[str], *, label: Label, counter: str = "lr") -> list[str]:
    """A loop on LR costs no cycles, but only the innermost one can have it."""
    if count < 2:
        return list(body) * count
    if counter == "lr":
        return [*load_constant("lr", count), "dls lr, lr", f"{label}:", *body, f"le lr, {label}b"]
    return scalar.counted_loop(count, body, label, counter)


def repeat_as_told(count: str, body: Sequence[str], start: str = "wls", end: str = "le") -> list[str]:
    """A loop of as many turns as the register `count` says, which may be none."""
    turn, done = Label.ELEMENTS, Label.DONE
    return [f"{start} lr, {count}, {done}f", f"{turn}:", *body, f"{end} lr, {turn}b", f"{done}:"]


def over_lanes(count: str, bits: int, body: Sequence[str]) -> list[str]:
    """A loop over as many elements as the register `count` says, whose last turn uses only the lanes that are left."""
    return repeat_as_told(count, body, f"wlstp.{bits}", "letp")


def away_from_zero(vector: str, one: str) -> str:
    """A rounding shift takes halves upwards. After this, it takes those of negative numbers downwards."""
    return predicated([f"vsub.i32 {vector}, {vector}, {one}"], f".s32 lt, {vector}, zr")


def narrower_limits(limits: Limits, dtype: np.dtype) -> list[tuple[str, float]]:
    """The instructions and bounds that are still needed after saturating to `dtype`."""
    bounds = zip(("vmax", "vmin"), limits, type_limits(dtype), strict=True)
    return [(name, limit) for name, limit, widest in bounds if limit != widest]


def clamp_bytes(limits: Limits, spare: str) -> tuple[list[str], list[str]]:
    """What goes before a loop, using q2 and q3, and what holds the bytes of q0 within `limits` in it."""
    setup, clamps = [], []
    for vector, (name, bound) in zip(("q2", "q3"), narrower_limits(limits, np.dtype(np.int8)), strict=False):
        setup += [*load_constant(spare, int(bound)), f"vdup.8 {vector}, {spare}"]
        clamps.append(f"{name}.s8 q0, q0, {vector}")
    return setup, clamps
