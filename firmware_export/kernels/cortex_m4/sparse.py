"""Pruned int8 layers, whatever the pattern of their zeros: each remaining weight multiplies up to six rows.

A word of the window holds an input of two rows, half a piece apart, as low + 2^23 * high. SMLAL then adds both
products to a 64-bit sum. The window is (line, tap, channel), so a filter is a list of weights, each with the distance
to the next one's input.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from firmware_export.c.unit import Unit, render
from firmware_export.kernels import costs
from firmware_export.kernels.cortex_m4.assembly import (
    ENTER,
    HELPERS,
    LEAVE,
    LONGEST_OFFSET,
    REGISTERS,
    SAVED_BYTES,
    Label,
    add_constant,
    bytes_of,
    cycles_of,
    define,
    move_words,
)
from firmware_export.kernels.cortex_m4.registers import Load, Step, allocated
from firmware_export.kernels.cortex_m4.rescaling import Rescaling
from firmware_export.kernels.jobs import Code, ConvolutionJob

_LOW_BITS = 23
_LAST = 255  # in place of a distance
_MOST_DENSITY = 0.6  # with more weights left, this kernel never wins
_COPIED_WORDS = 8  # a turn
_HEADER = 3  # words of a record before its rescaling constants: its length and first place, its bias and its factor


@dataclass(frozen=True, eq=False)
class SparsePlan:
    job: ConvolutionJob
    rescaling: Rescaling
    entries: list[tuple[int, np.ndarray]]  # for each filter, its first place and its (weight, distance) pairs
    words: int  # of the window, that a weight multiplies
    unroll: int

    @property
    def line(self) -> int:
        """In words."""
        return self.job.taps * self.job.channels

    @cached_property
    def turns(self) -> np.ndarray:
        return np.array([-(-len(pairs) // self.unroll) for _, pairs in self.entries])

    @property
    def record_bytes(self) -> np.ndarray:
        return 4 * (_HEADER + self.rescaling.rounding.constants) + 2 * self.unroll * self.turns

    @property
    def staged_words(self) -> int:
        """0 if the records are read where they lie."""
        if self.job.rows <= 4 * self.words or np.median(self.record_bytes) <= costs.CACHED_DATA_BYTES:
            return 0
        return int(self.record_bytes.max()) // 4 + _COPIED_WORDS

    @cached_property
    def half(self) -> int:
        """The rows in half a piece."""
        job, window = self.job, self.job.window
        lines = (costs.work_limit(job) // 4 - self.staged_words) // self.line
        most, tiles = (
            max(((lines - window.span) // window.stride + 1) // self.words, 1),
            -(-job.rows // (2 * self.words)),
        )
        return self.words * -(-tiles // -(-tiles // most))

    @property
    def work_bytes(self) -> int:
        return 4 * (self.staged_words + self.line * self.job.window.extent(self.half))

    @cached_property
    def score(self) -> tuple[int, float]:
        return costs.score(self.job, self.cycles, int(self.record_bytes.sum()) + 800, self.work_bytes)

    @cached_property
    def cycles(self) -> float:
        job, (lines, turn_cycles) = self.job, self._function
        tiles, pieces = -(-job.rows // (2 * self.words)), -(-job.rows // (2 * self.half))
        size, cached = self.record_bytes, self.staged_words or self.record_bytes <= costs.CACHED_DATA_BYTES
        fetching = size * (np.where(cached, pieces, tiles) * costs.BYTE_WAIT + pieces * 0.7 * bool(self.staged_words))
        filters = tiles * (cycles_of(lines) + (self.turns - 1) * turn_cycles) + fetching + 45 * pieces
        window_lines = tiles * self.words * job.window.stride + pieces * (job.window.span - job.window.stride)
        return (
            float(filters.sum())
            + window_lines * (6 * self.line + 20 * job.taps)
            + (bytes_of(lines) + 400) * costs.BYTE_WAIT
        )

    def write(self, unit: Unit) -> Code:
        job, records = self.job, []
        headers = np.column_stack(
            [job.folded_bias << self.rescaling.gains, 1 << self.rescaling.gains, self.rescaling.constants]
        )
        for (first, pairs), turns, size, header in zip(
            self.entries, self.turns, self.record_bytes, headers, strict=True
        ):
            whole = np.pad(pairs, ((0, turns * self.unroll - len(pairs)), (0, 0)))
            whole[-1, 1] = _LAST
            records += [
                np.array([size // 4 + (first << 16), *header]).astype(np.uint32),
                whole.astype(np.uint8).ravel().view("<u4"),
            ]
        if self.staged_words:
            records.append(np.zeros(_COPIED_WORDS, np.uint32))  # a copy may pass the last record's end
        source, target, left = REGISTERS[:3]
        copy = [ENTER, f"{Label.COPY}:", *move_words(source, target, *[REGISTERS[3 : 3 + _COPIED_WORDS]] * 2)]
        copy += [f"subs {left}, #{_COPIED_WORDS}", f"bgt {Label.COPY}b", LEAVE]
        parameters = ["const word *x", "const uint32_t *record", "int8_t *out", "int32_t high_offset", "int32_t tiles"]
        unit.include(HELPERS)
        body = render(
            "kernels/cortex_m4/sparse.c.j2",
            job=job,
            plan=self,
            low_bits=_LOW_BITS,
            padding=unit.filler(job.source.dtype, job.source.zero_point, job.channels),
            copy=self.staged_words
            and define(unit, "stage", ["const uint32_t *record", "word *to", "uint32_t words"], copy),
            multiply=define(unit, "sparse_tiles", parameters, self._function[0]),
            records=unit.constant(np.concatenate(records), "weights"),
        )
        return Code(body, self.work_bytes)

    @cached_property
    def _function(self) -> tuple[list[str], int]:
        """One filter over so many tiles, and the cycles of a turn of its inner loop."""
        job, rounding, row_bytes = self.job, self.rescaling.rounding, 4 * self.line * self.job.window.stride
        inputs, entry = REGISTERS[:2]
        inputs_slot, record_slot, out_slot, high_slot, tiles_slot = 0, 4, 8, 12, 16 + SAVED_BYTES
        sums, free = REGISTERS[-2 * self.words :], REGISTERS[2 : -2 * self.words]
        lows, highs, first = sums[::2], sums[1::2], 4 * (_HEADER + rounding.constants)

        turn: list[str] = []
        for offset in range(first, first + 2 * self.unroll, 2):
            weight, distance = Load(entry, offset, "ldrsb"), Load(entry, offset + 1, "ldrb")
            steps: list[Step] = [
                ("smlal {}, {}, {}, {}", low, high, weight, Load(inputs, row * row_bytes))
                for row, (low, high) in enumerate(zip(lows, highs, strict=True))
            ]
            steps.append(("add {0}, {0}, {1}, lsl #2", inputs, distance))
            if offset == first + 2 * self.unroll - 2:
                steps += [(f"adds {entry}, #{2 * self.unroll}",), (f"cmp {{}}, #{_LAST}", distance)]
            turn += allocated(steps, free)
        turn.append(f"bne {Label.DEPTH}b")

        # The low sum starts in the middle of its range, so that it never borrows from the high one.
        middle, record, out = f"#{1 << _LOW_BITS - 1}", Load("sp", record_slot), Load("sp", out_slot)
        steps = []
        for low, high in zip(lows, highs, strict=True):
            steps += [(f"lsl {high}, {high}, #{32 - _LOW_BITS}",), (f"orr {high}, {high}, {low}, lsr #{_LOW_BITS}",)]
            steps += [(f"sub {low}, {low}, {middle}",), (f"sbfx {low}, {low}, #0, #{_LOW_BITS}",)]
        bias, factor, *constants = (Load(record, offset) for offset in range(4, first, 4))
        steps += [("mla {0}, {0}, {1}, {2}", total, factor, bias) for total in sums]
        steps += rounding.steps(sums, constants)
        high_out, left, next_inputs = Load("sp", high_slot), Load("sp", tiles_slot), Load("sp", inputs_slot)
        steps.append(("add {}, {}", high_out, out))
        for totals, pointer in ((lows, out), (highs, high_out)):
            steps += [("strb {}, [{}, #{}]", total, pointer, row * job.filters) for row, total in enumerate(totals)]
        for pointer, distance_bytes in ((out, job.filters), (next_inputs, row_bytes)):
            moves = [*add_constant("{0}", "{0}", self.words * distance_bytes), f"str {{0}}, [sp, #{pointer.offset}]"]
            steps += [(text, pointer) for text in moves]
        steps += [("subs {0}, #1", left), (f"str {{0}}, [sp, #{tiles_slot}]", left)]
        finish = allocated(steps, [inputs, entry, *free])

        lines = [ENTER, f"push {{{inputs}-r3}}", f"{Label.ROWS}:", f"ldr {inputs}, [sp, #{inputs_slot}]"]
        lines += [f"ldr {entry}, [sp, #{record_slot}]", *(f"mov {low}, {middle}" for low in lows)]
        lines += [*(f"mov {high}, #0" for high in highs), f"{Label.DEPTH}:", *turn, *finish, f"bne {Label.ROWS}b"]
        return [*lines, "add sp, #16", LEAVE], cycles_of(turn)


def sparse_plans(job: ConvolutionJob) -> Iterator[SparsePlan]:
    if job.groups > 1 or job.steps > 1 or np.count_nonzero(job.weights) > _MOST_DENSITY * job.weights.size:
        return
    line, rescaling = job.taps * job.channels, Rescaling.of(job, 30)
    heaviest = np.abs(job.weights.reshape(job.filters, -1).astype(np.int64)).sum(1).max()
    if not rescaling or 128 * heaviest >= 1 << _LOW_BITS - 1 or line * job.window.span >= 2**16:
        return
    entries = [_entries(weights.ravel(), line, job.window.dilation) for weights in job.weights]
    for words in range(1, min(job.rows, 3) + 1):
        if (words - 1) * max(4 * line * job.window.stride, job.filters) <= LONGEST_OFFSET:
            yield from (SparsePlan(job, rescaling, entries, words, unroll) for unroll in (2, 4, 8, 16))


def _entries(weights: np.ndarray, line: int, dilation: int) -> tuple[int, np.ndarray]:
    """Zero weights bridge the distances that are too long for a byte."""
    kept = np.flatnonzero(weights) if weights.any() else np.zeros(1, int)
    places = kept // line * line * dilation + kept % line
    distances = np.diff(places, append=places[-1])
    counts = np.maximum(distances - 1, 0) // (_LAST - 1) + 1
    pairs, ends = np.tile([0, _LAST - 1], (counts.sum(), 1)), np.cumsum(counts)
    pairs[ends - counts, 0], pairs[ends - 1, 1] = weights[kept], distances - (counts - 1) * (_LAST - 1)
    return int(places[0]), pairs
