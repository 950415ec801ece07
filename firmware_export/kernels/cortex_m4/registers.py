"""Give registers to the values of straight code, and place its loads.

A load takes two cycles, but one if it follows another. So loads go in runs, each as long as the registers allow.
"""

from collections.abc import Sequence
from dataclasses import dataclass


class Temporary:
    """A value that the first step to name it computes."""


@dataclass(eq=False)
class Load(Temporary):
    base: "str | Temporary"
    offset: int | str  # bytes, or a register that holds them
    mnemonic: str = "ldr"


Operand = str | int | Temporary
Step = tuple[str, *tuple[Operand, ...]]  # an instruction with a {} for each operand, and the operands


def allocate(steps: Sequence[Step], free: Sequence[str]) -> list[str] | None:
    """The code, or None if `free` is too few. The first of them are used most. Steps may change values in place."""
    first: dict[Temporary, int] = {}
    last: dict[Temporary, int] = {}
    earliest: dict[Temporary, int] = {}  # a load has to follow the steps that name its base
    named: dict[Temporary, int] = {}
    for place, (_, *operands) in enumerate(steps):
        for value in operands:  # a base is loaded first, so that the load through it need not wait
            if isinstance(value, Load) and isinstance(value.base, Load):
                first.setdefault(value.base, place)
        for value in operands:
            if isinstance(value, Temporary):
                if value not in first and isinstance(value, Load) and isinstance(value.base, Temporary):
                    last[value.base], earliest[value] = place, named.get(value.base, -1) + 1
                first.setdefault(value, place)
                last[value] = named[value] = place
    ends: list[list[Temporary]] = [[] for _ in steps]
    for value, place in last.items():
        ends[place].append(value)

    pressure = [0] * len(steps)
    for value, start in first.items():
        inherits = not isinstance(value, Load) and any(first[other] < start for other in ends[start])
        for place in range(start + inherits, last[value] + 1):
            pressure[place] += 1
    if max(pressure, default=0) > len(free):
        return None
    runs: list[list[Load]] = [[] for _ in steps]
    run = -1
    for value, start in first.items():
        if isinstance(value, Load):
            if run < earliest.get(value, 0) or max(pressure[run:start], default=0) >= len(free):
                run = start
            for place in range(run, start):
                pressure[place] += 1
            runs[run].append(value)
    return _write(steps, runs, ends, free)


def allocated(steps: Sequence[Step], free: Sequence[str]) -> list[str]:
    """For steps that are known to fit."""
    lines = allocate(steps, free)
    assert lines is not None
    return lines


def _write(
    steps: Sequence[Step], runs: list[list[Load]], ends: list[list[Temporary]], free: Sequence[str]
) -> list[str]:
    held: dict[Operand, str] = {}
    idle, lines = set(range(len(free))), []

    def take(value: Temporary) -> str:
        idle.remove(index := min(idle))
        held[value] = free[index]
        return free[index]

    for (text, *operands), loads, ending in zip(steps, runs, ends, strict=True):
        for load in loads:
            offset = load.offset if isinstance(load.offset, str) else f"#{load.offset}"
            lines.append(f"{load.mnemonic} {take(load)}, [{held.get(load.base, load.base)}, {offset}]")
        idle.update(free.index(held[value]) for value in ending if value in held)
        for value in operands:
            if isinstance(value, Temporary) and value not in held:
                take(value)
        lines.append(text.format(*(held.get(value, value) for value in operands)))
    return lines
