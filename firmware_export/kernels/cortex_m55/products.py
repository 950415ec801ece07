"""Straight-line code for a list of dot products: which vectors stay in registers, and when the others load.

The M55 takes two cycles for a vector instruction, but starts the next after one if that uses another unit. So a load
is free when it stands between two products, and the loads are spread out to stand there.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from firmware_export.kernels.cortex_m4.assembly import load_constant
from firmware_export.kernels.cortex_m55.assembly import BYTE_REACH, VECTOR, WORD_REACH, move

# VMLADAV adds into even registers only, which leaves the odd ones for pointers and counters.
ACCUMULATORS = ("r0", "r2", "r4", "r6", "r8", "r10", "r12", "lr")
WEIGHTS, INPUTS, SUMS, ROWS_LEFT, FILTERS_LEFT = "r1", "r3", "r5", "r7", "r11"
SPARE = FILTERS_LEFT  # which waits on the stack meanwhile, since r9 may be reserved
LANE_ADDRESSES = "q7"  # in place of INPUTS, where each vector is gathered from four words
_STORE_DELAY = 2  # products between a sum's last one and its store, to cover the latency


@dataclass(frozen=True)
class Pointer:
    register: str
    load: str = "vldrw.u32"

    @property
    def gathers(self) -> bool:
        return self.register == LANE_ADDRESSES

    def move(self, distance: int) -> list[str]:
        if not (self.gathers and distance):
            return move(self.register, distance)
        name = "vadd" if distance > 0 else "vsub"
        return [*load_constant(SPARE, abs(distance)), f"{name}.i32 {self.register}, {self.register}, {SPARE}"]

    def walk(self, loads: Sequence[tuple[int, int]], end: int) -> tuple[list[list[str]], int]:
        """The code of each load (vector register, offset), and how far the pointer then is from `end`."""
        reach = WORD_REACH if self.load.startswith("vldrw") else BYTE_REACH
        position, codes = 0, []
        for (vector, offset), following in zip(loads, [*(offset for _, offset in loads[1:]), end], strict=True):
            code = []
            if abs(offset - position) > reach:
                code, position = self.move(offset - position), offset
            address = f"[{self.register}, #{offset - position}]"
            if offset == position and 0 < abs(following - offset) <= reach and not self.gathers:
                address, position = f"[{self.register}], #{following - offset}", following
            elif abs(following - position) > reach and offset != position:
                address, position = f"{address}!", offset
            codes.append([*code, f"{self.load} q{vector}, {address}"])
        return codes, end - position


class Product(NamedTuple):
    accumulator: str
    input: int  # offsets in bytes
    weights: int
    starts: bool  # whether it replaces the accumulator's value
    result: int | None  # for a sum's last product, the offset from SUMS at which the sum goes


class _Load(NamedTuple):
    pointer: Pointer
    offset: int
    vector: int
    earliest: int  # the range of products before which it may stand
    latest: int


def multiply(products: Sequence[Product], inputs: Pointer, lanes: int, ends: Sequence[int]) -> list[str]:
    """The code of `products`, which leaves the inputs, WEIGHTS and SUMS moved by `ends`. Eight lanes mean int16."""
    weights = Pointer(WEIGHTS) if lanes == VECTOR else Pointer(WEIGHTS, "vldrb.s16")
    loads, operands = _allocate(products, inputs, weights)
    placed = _spread(loads)
    before: dict[int, list[str]] = defaultdict(list)
    moves = []
    for pointer, end in zip((inputs, weights, Pointer(SUMS)), ends, strict=True):
        own = [(place, load) for place, load in placed if load.pointer == pointer]
        codes, short = pointer.walk([(load.vector, load.offset) for _, load in own], end) if own else ([], end)
        moves += pointer.move(short)
        for (place, _), code in zip(own, codes, strict=True):
            before[place] += code
    for place, store in _stores(products):
        before[place].append(store)
    lines = []
    for place, (product, (first, second)) in enumerate(zip(products, operands, strict=True)):
        name = "vmladav" if product.starts else "vmladava"
        lines += [*before[place], f"{name}.s{8 * VECTOR // lanes} {product.accumulator}, q{first}, q{second}"]
    return lines + before[len(products)] + moves


def estimate_cycles(lines: Sequence[str]) -> int:
    """One an instruction, and one more where a vector instruction keeps the next one's unit busy."""
    units = ["multiply" if line.startswith("vml") else "memory" if line[:3] in ("vld", "str") else "" for line in lines]
    pairs = zip(lines, itertools.pairwise(units), strict=False)
    return len(lines) + sum(line[0] == "v" and unit == following != "" for line, (unit, following) in pairs)


def _allocate(products: Sequence[Product], inputs: Pointer, weights: Pointer) -> tuple[list[_Load], list[list[int]]]:
    """A load takes the register that is needed again last, or else the one that has been idle for longest."""
    never = len(products)
    needs = [((0, product.input), (1, product.weights)) for product in products]
    uses: dict[tuple[int, int], list[int]] = defaultdict(lambda: [never])
    for place in reversed(range(never)):
        for value in needs[place]:
            uses[value].append(place)
    count = 8 - inputs.gathers
    held: list[tuple[int, int] | None] = [None] * count
    ranks = [(never, 1)] * count  # each register's next use, and its last use negated
    loads, operands = [], []
    for place, values in enumerate(needs):
        for value in values:
            if value not in held:
                vector = ranks.index(max(ranks))
                loads.append(_Load(weights if value[0] else inputs, value[1], vector, 1 - ranks[vector][1], place))
                held[vector], ranks[vector] = value, (place, -place)
        operands.append([held.index(value) for value in values])
        for value, vector in zip(values, operands[-1], strict=True):
            uses[value].pop()
            ranks[vector] = uses[value][-1], -place
    return loads, operands


def _spread(loads: Sequence[_Load]) -> list[tuple[int, _Load]]:
    """Give each load the latest place that no other has, if there is one. The result is in order of place."""
    taken, placed = set(), []
    for load in reversed(loads):
        place = next(
            (place for place in range(load.latest, load.earliest - 1, -1) if place not in taken), load.earliest
        )
        taken.add(place)
        placed.append((place, load))
    return sorted(placed, key=lambda item: (item[0], item[1].latest))


def _stores(products: Sequence[Product]) -> list[tuple[int, str]]:
    """Each store, with the product before which it stands. Neighbouring sums that end together share one."""
    stores, place = [], 0
    while place < len(products):
        result, registers = products[place].result, [products[place].accumulator]
        place += 1
        if result is None:
            continue
        if place < len(products) and products[place].result == result + 4:
            registers.append(products[place].accumulator)
            place += 1
        waiting = itertools.takewhile(lambda later: later.accumulator not in registers, products[place:][:_STORE_DELAY])  # noqa: B023
        name = "strd" if len(registers) == 2 else "str"
        stores.append((place + len(list(waiting)), f"{name} {', '.join(registers)}, [{SUMS}, #{result}]"))
    return stores
