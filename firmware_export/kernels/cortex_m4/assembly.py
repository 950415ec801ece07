"""What the Thumb-2 kernels share: writing a function, constants, and what code costs."""

import re
from collections.abc import Iterable, Sequence
from enum import IntEnum, auto
from functools import lru_cache

import numpy as np

from firmware_export.c.unit import Unit
from firmware_export.ir.network import Limits
from firmware_export.kernels.jobs import ConvolutionJob

HELPERS = "kernels/cortex_m4/dsp.c"
# Without r9, which a platform may reserve for its interrupts to use, and no macro tells when it does.
REGISTERS = [*(f"r{number}" for number in range(13) if number != 9), "lr"]
ENTER, LEAVE, SAVED_BYTES = "push {r4-r8, r10, r11, lr}", "pop {r4-r8, r10, r11, pc}", 32
LONGEST_OFFSET = 4095  # bytes, in a single load or store

_SHORT = re.compile(
    r"(?:ldr|str) r[0-7], \[(?:r[0-7], #(?:\d?\d|1[01]\d|12[0-4])|sp, #\d{1,3})\]$"
    r"|(?:adds|subs|movs) r[0-7], #(?:1?\d?\d|2[0-4]\d)$|(?:cmp|mov|add) \w+, \w+$"
)


class Label(IntEnum):
    """Local labels are numbers, so that any count of functions can use the same ones."""

    BLOCK = auto()
    FILTERS = auto()
    CHANNELS = auto()
    ROWS = auto()
    DEPTH = auto()
    ENTRY = auto()
    COPY = auto()
    ELEMENTS = auto()
    DONE = auto()
    FILL = auto()
    FILLED = auto()


def define(unit: Unit, role: str, parameters: Sequence[str], instructions: Sequence[str]) -> str:
    """Add a function that is all assembly. Each instruction is a statement, as C99 limits the length of a string."""
    unit.include("kernels/naked.c")
    body = "\n".join([*(f'__asm__("{instruction}");' for instruction in instructions), "CLOBBERS;"])
    return unit.function(role, ", ".join(f"IN_REGISTER {parameter}" for parameter in parameters), body, kind="ASSEMBLY")


def group(registers: Sequence[str]) -> str:
    return "{" + ", ".join(registers) + "}"


def add_constant(target: str, source: str, number: int) -> list[str]:
    """It may change the flags."""
    name, length = "add" if number >= 0 else "sub", abs(number)
    if target == source and length < 256 and target in REGISTERS[:8]:
        return [f"{name}s {target}, #{length}"] * (length > 0)
    parts = [(f"{name}w", length & 0xFFF), *((name, length & 0xFF << bits) for bits in (12, 20, 28))]
    lines = []
    for instruction, part in [part for part in parts if part[1]] or parts[: target != source]:
        lines.append(f"{instruction} {target}, {source}, #{part}")
        source = target
    return lines


def load_constant(register: str, number: int) -> list[str]:
    bits = int(number) % 2**32
    if -256 <= number < 0:
        return [f"mvn {register}, #{~number}"]
    return [f"movw {register}, #{bits & 0xFFFF}"] + [f"movt {register}, #{bits >> 16}"] * (bits > 0xFFFF)


def counted_loop(turns: int, body: Sequence[str], label: Label, counter: str) -> list[str]:
    if turns < 2:
        return list(body) * turns
    return [*load_constant(counter, turns), f"{label}:", *body, f"subs {counter}, #1", f"bne {label}b"]


def move_words(
    source: str, target: str, loaded: Sequence[str], stored: Sequence[str], between: Sequence[str] = ()
) -> list[str]:
    """Load, change and store some registers, and move both pointers on."""
    if not stored:
        return []
    load = f"ldm {source}!, {group(loaded)}" if loaded[1:] else f"ldr {loaded[0]}, [{source}], #4"
    return [load, *between, f"stm {target}!, {group(stored)}" if stored[1:] else f"str {stored[0]}, [{target}], #4"]


def copy_words(source: str, target: str, words: int, free: Sequence[str]) -> list[str]:
    *registers, counter = free
    moves, rest = divmod(words, len(registers))
    move, per_turn = move_words(source, target, registers, registers), 3
    lines = counted_loop(moves // per_turn, move * per_turn, Label.COPY, counter) + move * (moves % per_turn)
    return lines + move_words(source, target, registers[:rest], registers[:rest])


def wants_raw_sums(job: ConvolutionJob) -> bool:
    return job.raw and job.target.dtype == np.int32


def saturate(register: str, limits: Limits, *, shift: int = 0) -> list[str]:
    lines = [f"ssat {register}, #8, {register}" + (f", asr #{shift}" if shift else "")]
    for limit, widest, condition in zip(limits, (-128, 127), ("lt", "gt"), strict=True):
        if limit != widest:
            lines += [f"cmp {register}, #{limit}", f"it {condition}; mov{condition} {register}, #{limit}"]
    return lines


def cycles_of(lines: Iterable[str]) -> int:
    """On an M4 without wait states, for straight code with single loads."""
    total, loading = 0, False
    for line in lines:
        total += (line[-1] != ":") + (line[:3] == "bne") + (line[:3] == "ldr" and not loading)
        loading = line[:3] == "ldr"
    return total


def bytes_of(lines: Iterable[str]) -> int:
    """At most."""
    return sum(map(_bytes, lines))


@lru_cache(maxsize=1 << 14)
def _bytes(line: str) -> int:
    return 0 if line[-1] == ":" else 6 if line[:3] == "it " else 2 if _SHORT.match(line) else 4
