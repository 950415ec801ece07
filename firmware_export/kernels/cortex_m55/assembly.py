"""Pieces of Helium assembly: constants, addresses, loops and predicated blocks."""

from collections.abc import Sequence

import numpy as np

from firmware_export.c.unit import Unit
from firmware_export.ir.network import Limits, type_limits
from firmware_export.kernels.cortex_m4 import assembly as scalar

HELPERS = "kernels/cortex_m55/helium.c"
VECTOR = 16  # bytes
BYTE_REACH, WORD_REACH = 127, 508  # the longest offsets, in bytes, of a vector access by bytes and by words


def define(unit: Unit, role: str, parameters: Sequence[str], instructions: Sequence[str]) -> str:
    unit.include(HELPERS)
    return scalar.define(unit, role, parameters, instructions)


def set_to(register: str, number: int) -> list[str]:
    bits = int(number) % 2**32
    if -256 <= number < 0:
        return [f"mvn {register}, #{~number}"]
    return [f"movw {register}, #{bits & 0xFFFF}"] + [f"movt {register}, #{bits >> 16}"] * (bits > 0xFFFF)


def move(register: str, distance: int) -> list[str]:
    """Add a constant to a core register, without a spare one."""
    name, length = "add" if distance > 0 else "sub", abs(distance)
    parts = (
        (f"{name}w", length & 0xFFF),
        (name, length & 0xFF000),
        (name, length & 0xFF00000),
        (name, length >> 28 << 28),
    )
    return [f"{instruction} {register}, {register}, #{part}" for instruction, part in parts if part]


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


def repeat(count: int, body: Sequence[str], *, label: int, counter: str = "lr") -> list[str]:
    """A loop on LR costs no cycles, but only the innermost one can have it."""
    if count < 2:
        return list(body) * count
    if counter == "lr":
        return [*set_to("lr", count), "dls lr, lr", f"{label}:", *body, f"le lr, {label}b"]
    return [*set_to(counter, count), f"{label}:", *body, f"subs {counter}, #1", f"bne {label}b"]


def over_lanes(count: str, bits: int, body: Sequence[str]) -> list[str]:
    """A loop over as many elements as the register `count` says, whose last turn uses only the lanes that are left."""
    return [f"wlstp.{bits} lr, {count}, 9f", "8:", *body, "letp lr, 8b", "9:"]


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
        setup += [*set_to(spare, int(bound)), f"vdup.8 {vector}, {spare}"]
        clamps.append(f"{name}.s8 q0, q0, {vector}")
    return setup, clamps
