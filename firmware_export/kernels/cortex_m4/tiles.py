"""The function that multiplies a window by a layer's weights: for each group of filters, every tile of rows.

The window has a plane for each word of two int16 inputs, and in it that word of every line. A word of weights holds
two inputs' weights for two filters, and is used twice: SXTB16 takes out the low bytes for the first filter, and SMLAD
on the word as it stands gives 256 * second + first. Subtracting the two sums then leaves the second filter's, so the
weights stay 8 bits wide in flash at half the usual cost of widening.

A group's record is its biases, its weights and its rescaling constants. It comes from flash once for all the rows,
either because it fits the cache or because it is copied to RAM first.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from firmware_export.kernels.cortex_m4.assembly import (
    ENTER,
    LEAVE,
    LONGEST_OFFSET,
    REGISTERS,
    Label,
    add_constant,
    bytes_of,
    copy_words,
    counted_loop,
    cycles_of,
    load_constant,
    move_words,
)
from firmware_export.kernels.cortex_m4.registers import Load, Operand, Step, Temporary, allocate, allocated
from firmware_export.kernels.cortex_m4.rescaling import Rounding
from firmware_export.kernels.costs import BYTE_WAIT, CACHED_CODE_BYTES, CACHED_DATA_BYTES

PARAMETERS = ("const word *window", "const uint32_t *records", "void *out", "const uint32_t *end")
Staging = Literal["none", "copy", "nibbles"]  # how a record gets to the RAM just before the window

_INPUTS, _WEIGHTS, _SPARE = "r0", "r1", "r2"
_OUT, _RECORDS_END, _NEXT_RECORD, _DEPTH_END, _ROWS_END, _COMMON, _FRAME = 0, 4, 8, 12, 16, 24, 40  # on the stack
SPARE_SLOT = _DEPTH_END  # for a body that has no use for that
_TALLEST = {1: 3, 2: 2, 3: 1}  # tile, by its pairs of filters
_LOOP_CYCLES = 5
_BODY_BYTES = (0, *range(100, 900, 60))  # tried for the products of a tile


@dataclass(frozen=True)
class MatrixShape:
    """All that the code depends on, but the rows."""

    planes: int
    lines: int  # in a plane
    size: int  # how many lines of a plane an output row reads
    stride: int
    dilation: int
    out_stride: int  # bytes
    shared: bool  # whether the two filters' sums are small enough to share a word
    rounding: Rounding | None  # None for raw sums
    common: tuple[int, ...] = ()  # the rescaling constants, if all filters have the same

    @property
    def order(self) -> list[int]:
        """Of a plane's weights, such that each reads most of the lines of the one before."""
        return sorted(range(self.size), key=lambda k: k * self.dilation % self.stride)

    def record_words(self, pairs: int) -> tuple[int, int, int]:
        """Of biases, of weights and of constants."""
        weights = pairs * self.planes * self.size
        if not self.rounding:
            return 0, weights, 0
        return (
            2 * pairs,
            weights,
            2 * pairs * (self.rounding.constants + (not self.rounding.doubled)) * (not self.common),
        )

    def flash_words(self, pairs: int, staging: Staging) -> int:
        biases, weights, constants = self.record_words(pairs)
        return biases + (-(-weights // 2) if staging == "nibbles" else weights) + constants

    def staged_bytes(self, pairs: int, staging: Staging) -> int:
        return 4 * sum(self.record_words(pairs)) * (staging != "none")


class Band(NamedTuple):
    """Neighbouring tiles of one height."""

    rows: int
    tiles: int
    unroll: int  # planes in a turn of the loop
    missing: int  # how many of the last lines under a tile are padding, whose products it leaves out


class Tiling(NamedTuple):
    pairs: int
    bands: tuple[Band, ...]
    staging: Staging
    cycles: float  # for one group, waits included
    code_bytes: int


@lru_cache(maxsize=512)
def tilings(shape: MatrixShape, rows: int, missing: int, filters: int, stagings: tuple[Staging, ...]) -> list[Tiling]:
    """`missing` lines at the window's end are zeros. A tiling is left out if a like one is smaller and faster."""
    found: list[Tiling] = []
    for pairs in range(1, min(filters // 2, 3 if rows == 1 else 2) + 1):
        for split in _splits(rows, missing, _TALLEST[pairs]):
            fetching = {way: _fetching(shape, pairs, way, sum(band[1] for band in split)) for way in stagings}
            for options in itertools.product(*(_band_options(shape, pairs, *band) for band in split)):
                bands, cycles, sizes = zip(*options, strict=True)
                for staging, (more_cycles, more_bytes) in fetching.items():
                    size = sum(sizes) + more_bytes
                    total = sum(cycles) + more_cycles + size * BYTE_WAIT * (size > CACHED_CODE_BYTES)
                    found.append(Tiling(pairs, bands, staging, total, size))
    fastest: dict[tuple[int, Staging], float] = {}
    unbeaten = []
    for tiling in sorted(found, key=lambda tiling: tiling.code_bytes):
        if tiling.cycles < fastest.get((tiling.pairs, tiling.staging), math.inf):
            fastest[tiling.pairs, tiling.staging] = tiling.cycles
            unbeaten.append(tiling)
    return unbeaten


def _splits(rows: int, missing: int, tallest: int) -> Iterator[list[tuple[int, int, int]]]:
    """Bands as their rows, tiles and missing lines."""
    tall = min(tallest, rows)
    tiles, rest = divmod(rows, tall)
    yield [(tall, tiles, missing * (rows == tall))] + [(rest, 1, missing)] * (rest > 0)
    if tall == 3 and rest == 1:
        yield [(3, tiles - 1, 0)] * (tiles > 1) + [(2, 2, 0)]
    if missing and not rest and tiles > 1:
        yield [(tall, tiles - 1, 0), (tall, 1, missing)]
    if tall > 1:
        yield [(1, rows, 0)]  # for offsets that are out of a taller tile's reach


@lru_cache(maxsize=1024)
def _band_options(shape: MatrixShape, pairs: int, rows: int, tiles: int, missing: int) -> list[tuple[Band, float, int]]:
    """Each with its cycles and bytes. Only the longest body is written, as the others are much like its start."""
    tile, planes = FilterTile(shape, pairs, rows, missing), shape.planes
    if not (one := tile.products(range(1))) or not (finish := tile.finish(1)):
        return []
    budgets = _BODY_BYTES[: 1 if rows == 1 < tiles else None]
    longest = {min(max(budget // bytes_of(one), 1), tile.longest_body, planes) for budget in budgets}
    unrolls = sorted({-(-planes // -(-planes // most)) for most in longest})
    body = tile.written(range(unrolls[-1]), tile.loop_registers)
    places = [index + 1 for index, line in enumerate(body) if line.startswith("smlad")]
    ends = places[len(places) // unrolls[-1] - 1 :: len(places) // unrolls[-1]]
    options: list[tuple[Band, float, int]] = []
    for unroll in unrolls:
        loops, part = unroll < planes, body[: ends[unroll - 1]]
        around = [*tile.start(loops=loops), *finish]
        cycles, size = cycles_of(around) + 2 + planes * cycles_of(part) / unroll, bytes_of([*around, *part]) + 8
        if loops:
            enters, counts = planes % unroll > 0, tile.loop_registers != tile.free
            cycles += -(-planes // unroll) * (_LOOP_CYCLES + (not counts)) + 5 * enters
            size += 18 + 4 * (not counts) + 12 * enters
        cycles, size = cycles + (_LOOP_CYCLES - 1) * (tiles > 1), size + 10 * (tiles > 1)
        if size <= CACHED_CODE_BYTES or not options:
            options.append((Band(rows, tiles, unroll, missing), tiles * cycles, size))
    return options


def _fetching(shape: MatrixShape, pairs: int, staging: Staging, tiles: int) -> tuple[float, int]:
    """The cycles and the code that it takes to get a group's record, and to loop over groups."""
    words = shape.flash_words(pairs, staging)
    if staging == "none":
        return 4 * words * BYTE_WAIT * (1 if 4 * words <= CACHED_DATA_BYTES else tiles) + 8, 28
    return words * (4 * BYTE_WAIT + (2.3 if staging == "copy" else 8.7)) + 22, 28 + bytes_of(
        _stage(shape, pairs, staging)
    )


def function(shape: MatrixShape, tiling: Tiling) -> list[str]:
    pairs, staged = tiling.pairs, tiling.staging != "none"
    line_bytes, width = 4 * shape.stride, 1 if shape.rounding else 4
    lines = [f"str {_WEIGHTS}, [sp, #{_NEXT_RECORD}]"] * staged
    body, row = _stage(shape, pairs, tiling.staging), 0
    for index, band in enumerate(tiling.bands):
        tile, row = FilterTile(shape, pairs, band.rows, band.missing), row + band.rows * band.tiles
        # How far the inputs, the weights and the outputs move: to the next tile, and from there to the next group.
        down = band.rows * line_bytes, 0, band.rows * shape.out_stride
        onward = -row * line_bytes, 4 * sum(shape.record_words(pairs)), 2 * pairs * width - row * shape.out_stride
        if index < len(tiling.bands) - 1:
            onward = 0, 0, 0
        if band.tiles == 1:
            body += tile.whole(band.unroll, *map(sum, zip(down, onward, strict=True)))
            continue
        end = f"[sp, #{_ROWS_END + 4 * index}]"
        lines += [*add_constant(_SPARE, _INPUTS, row * line_bytes), f"str {_SPARE}, {end}"]
        body += [f"{Label.ROWS}:", *tile.whole(band.unroll, *down)]
        body += [f"ldr {_SPARE}, {end}", f"cmp {_INPUTS}, {_SPARE}", f"bne {Label.ROWS}b"]
        body += add_constant(_INPUTS, _INPUTS, onward[0]) + add_constant(_WEIGHTS, _WEIGHTS, onward[1])
        if onward[2]:
            body += [f"ldr {_SPARE}, [sp, #{_OUT}]", *add_constant(_SPARE, _SPARE, onward[2])]
            body.append(f"str {_SPARE}, [sp, #{_OUT}]")
    return over_records(shape, lines, body + [f"ldr {_WEIGHTS}, [sp, #{_NEXT_RECORD}]"] * staged)


def over_records(shape: MatrixShape, before: list[str], body: list[str]) -> list[str]:
    """A function of PARAMETERS that repeats `body` until that has moved the weights' pointer to their end."""
    out, records_end = REGISTERS[2:4]
    lines = [ENTER, f"sub sp, #{_FRAME}", f"strd {out}, {records_end}, [sp, #{_OUT}]"]
    for index, number in enumerate(shape.common):
        lines += [*load_constant(_SPARE, number), f"str {_SPARE}, [sp, #{_COMMON + 4 * index}]"]
    again = [f"ldr {_SPARE}, [sp, #{_RECORDS_END}]", f"cmp {_WEIGHTS}, {_SPARE}", f"bne {Label.FILTERS}b"]
    return [*lines, *before, f"{Label.FILTERS}:", *body, *again, f"add sp, #{_FRAME}", LEAVE]


def _stage(shape: MatrixShape, pairs: int, staging: Staging) -> list[str]:
    """Bring the record at the weights' pointer to RAM, and point there."""
    if staging == "none":
        return []
    biases, weights, constants = shape.record_words(pairs)
    size = shape.staged_bytes(pairs, staging)
    moves = _copy(size // 4) if staging == "copy" else [*_copy(biases), *_expand(weights), *_copy(constants)]
    lines = [*add_constant(_SPARE, _INPUTS, -size), *moves, f"str {_WEIGHTS}, [sp, #{_NEXT_RECORD}]"]
    return lines + add_constant(_WEIGHTS, _INPUTS, -size)


def _copy(words: int) -> list[str]:
    return copy_words(_WEIGHTS, _SPARE, words, REGISTERS[3:])


def _expand(words: int) -> list[str]:
    """A word of nibbles gives two words of weights: its low nibbles, then its high ones. Each is stored plus 8."""
    mask, eights, *registers, _, counter = REGISTERS[3:]

    def expand(count: int) -> list[str]:
        lows, highs, lines = registers[0:count:2], registers[1 : count + 1 : 2], []
        for low, high in zip(lows, highs, strict=True):
            lines += [f"and {low}, {mask}, {high}", f"and {high}, {mask}, {high}, lsr #4"]
            lines += [f"ssub16 {register}, {register}, {eights}" for register in (low, high)]
        return move_words(_WEIGHTS, _SPARE, highs, registers[:count], lines)

    turns, rest = divmod(words, len(registers))
    lines = [f"mov {mask}, #0x0f0f0f0f", f"mov {eights}, #0x08080808"]
    return lines + counted_loop(turns, expand(len(registers)), Label.COPY, counter) + expand(rest)


class FilterTile:
    def __init__(self, shape: MatrixShape, pairs: int, rows: int, missing: int) -> None:
        self.shape, self.pairs, self.rows = shape, pairs, rows
        self.free = REGISTERS[2 : -2 * pairs * rows]  # the low registers, whose loads are short
        sums = iter(REGISTERS[-2 * pairs * rows :])
        self.sums = [[next(sums) for _ in range(2 * pairs)] for _ in range(rows)]
        self.plane_bytes, self.plane_weight_bytes = 4 * shape.lines, 4 * shape.size * pairs
        self.bias_bytes = 4 * shape.record_words(pairs)[0]
        reach = 4 * ((rows - 1) * shape.stride + (shape.size - 1) * shape.dilation)
        self.present = reach // 4 + 1 - missing  # lines
        self.longest_body = (LONGEST_OFFSET - reach) // self.plane_bytes + 1

    @property
    def loop_registers(self) -> list[str]:
        """Less one for the counter if it can be spared. If not, the loop's end waits on the stack."""
        return self.free[:-1] if len(self.free) > 4 + (not self.shape.shared) else self.free

    def whole(self, unroll: int, inputs: int, weights: int, out: int) -> list[str]:
        """It moves the three pointers by so many bytes."""
        loops = unroll < self.shape.planes
        lines = self._loop(unroll) if loops else self.written(range(unroll), self.free, starts=True)
        passed = self.shape.planes * loops
        rest = self.finish(out, self.bias_bytes + (self.shape.planes - passed) * self.plane_weight_bytes)
        assert rest
        rest += add_constant(_INPUTS, _INPUTS, inputs - passed * self.plane_bytes)
        rest += add_constant(_WEIGHTS, _WEIGHTS, weights - passed * self.plane_weight_bytes)
        return self.start(loops=loops) + lines + rest

    def start(self, *, loops: bool) -> list[str]:
        """The biases go into the last row's sums. Without a loop, the other rows' first products start from those."""
        if not self.shape.rounding:
            return [f"mov {total}, #0" for sums in self.sums for total in sums] * loops
        loads = [f"ldr {total}, [{_WEIGHTS}, #{4 * index}]" for index, total in enumerate(self.sums[-1])]
        pairs = itertools.chain(*(zip(sums, self.sums[-1], strict=True) for sums in self.sums[:-1]))
        return loads + [f"mov {total}, {bias}" for total, bias in pairs] * loops

    def _loop(self, unroll: int) -> list[str]:
        """Over all planes. Where they do not fill the turns, the first turn is entered in its middle."""
        turns, skipped = -(-self.shape.planes // unroll), -self.shape.planes % unroll
        free, counts = self.loop_registers, self.loop_registers != self.free
        counter = self.free[-1] if counts else _SPARE
        slot = f"{counter}, [sp, #{_DEPTH_END}]"
        end = add_constant(counter, _WEIGHTS, self.shape.planes * self.plane_weight_bytes)
        before = load_constant(counter, turns) if counts else [*end, f"str {slot}"]
        before += [*self._move(-skipped), f"b {Label.ENTRY}f"] * (skipped > 0)
        early = [*self.written(range(skipped), free), f"{Label.ENTRY}:"]
        late = [*self.written(range(skipped, unroll), free), *self._move(unroll)]
        late += [f"subs {counter}, #1"] if counts else [f"ldr {slot}", f"cmp {_WEIGHTS}, {counter}"]
        late.append(f"bne {Label.DEPTH}b")
        return [*before, f"{Label.DEPTH}:", *early, *late]

    def _move(self, planes: int) -> list[str]:
        inputs = add_constant(_INPUTS, _INPUTS, planes * self.plane_bytes)
        return inputs + add_constant(_WEIGHTS, _WEIGHTS, planes * self.plane_weight_bytes)

    def written(self, planes: range, free: Sequence[str], *, starts: bool = False) -> list[str]:
        return allocated(self._steps(planes, starts=starts), free)

    def products(self, planes: range) -> list[str] | None:
        """None if the registers or the loads' reach do not suffice."""
        return allocate(self._steps(planes, starts=False), self.free) if self.longest_body > 0 else None

    def _steps(self, planes: range, *, starts: bool) -> list[Step]:
        shape = self.shape
        steps: list[Step] = []
        for plane in planes:
            held: dict[int, Load] = {}
            offsets = itertools.count(self.bias_bytes + plane * self.plane_weight_bytes, 4)
            for k in shape.order:
                lines = [
                    line for row in range(self.rows) if (line := row * shape.stride + k * shape.dilation) < self.present
                ]
                held = {line: held.get(line) or Load(_INPUTS, plane * self.plane_bytes + 4 * line) for line in lines}
                for pair in range(self.pairs):
                    both, low = Load(_WEIGHTS, next(offsets)), Temporary()
                    high = both if shape.shared else Temporary()
                    if held:
                        steps += [("sxtb16 {}, {}, ror #8", high, both)] * (not shape.shared)
                        steps += self._accumulate(2 * pair + 1, list(held.values()), high, starts=starts)
                        steps.append(("sxtb16 {}, {}", low, both))
                        steps += self._accumulate(2 * pair, list(held.values()), low, starts=starts)
                starts = False
        return steps

    def _accumulate(self, column: int, inputs: Sequence[Load], weights: Operand, *, starts: bool) -> Iterator[Step]:
        for sums, value in zip(self.sums, inputs, strict=False):
            if starts and not self.shape.rounding:
                yield "smuad {}, {}, {}", sums[column], weights, value
            else:
                yield "smlad {}, {}, {}, {}", sums[column], weights, value, (self.sums[-1] if starts else sums)[column]

    def finish(self, onward: int, constants_offset: int = 0) -> list[str] | None:
        shape, rounding = self.shape, self.shape.rounding
        if (self.rows - 1) * shape.out_stride + 8 * self.pairs > LONGEST_OFFSET:
            return None
        steps: list[Step] = []
        offsets = itertools.count(constants_offset, 4)
        common = [Load("sp", _COMMON + 4 * index) for index in range(len(shape.common))]
        if shape.shared:
            steps += [
                ("sub {0}, {0}, {1}", *sums[low : low + 2][::-1])
                for sums in self.sums
                for low in range(0, len(sums), 2)
            ]
        for column, totals in enumerate(zip(*self.sums, strict=True)):
            lowers = shape.shared and column % 2 == 1  # it holds 256 times its sum
            if not rounding:
                steps += [("asr {0}, {0}, #8", total) for total in totals] * lowers
                continue
            gain: Operand = ("#7" if lowers else "#1") if rounding.doubled else Load(_WEIGHTS, next(offsets))
            steps += [("{0} {1}, {1}, {2}", "asr" if lowers else "lsl", total, gain) for total in totals]
            steps += rounding.steps(
                totals, common or [Load(_WEIGHTS, next(offsets)) for _ in range(rounding.constants)]
            )
        out, store, width = Load("sp", _OUT), *(("strb", 1) if rounding else ("str", 4))
        for row, sums in enumerate(self.sums):
            place = row * shape.out_stride
            steps += [
                ("{} {}, [{}, #{}]", store, total, out, place + width * index) for index, total in enumerate(sums)
            ]
        steps += [(line, out) for line in [*add_constant("{0}", "{0}", onward), f"str {{0}}, [sp, #{_OUT}]"]]
        return allocate(steps, self.free)
