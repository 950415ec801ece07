"""Filters three rows tall by Winograd's F(4, 3): four output rows from six products in place of twelve, exactly.

Six lines of input and three weights are each evaluated at 0, 1, -1, 2, -2 and infinity, all within 16 bits. The
products at each point add up over taps and channels, and the six sums give 24 times the four outputs. Multiplying by
the inverse of 3 modulo 2^32 then divides without a remainder. Weights stay bytes in flash, and are evaluated in RAM.

A tile is a few quads of rows by a few filters. The window is (tile, plane, point, quad) and the evaluated weights are
(plane, point, filter), in words of two inputs.
"""

import itertools
from collections.abc import Iterator, Sequence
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
    Label,
    add_constant,
    bytes_of,
    counted_loop,
    cycles_of,
    define,
    load_constant,
)
from firmware_export.kernels.cortex_m4.registers import Load, Operand, Step, Temporary, allocated
from firmware_export.kernels.cortex_m4.rescaling import Rescaling
from firmware_export.kernels.jobs import Code, ConvolutionJob

_POINTS, _QUAD = 6, 4
_INVERSE_OF_3 = 0xAAAAAAAB
# Added to each line, so that no half of a word goes below zero and whole words can be added and shifted.
_OFFSETS = np.array([128, 128, 128, 128, 2176, 2176])
_CALL_CYCLES, _CALLER_BYTES = 32, 100
_SHAPES = ((2, 2), (3, 2), (2, 3))  # of a tile


class _Steps(list[Step]):
    def value(self, text: str, *operands: Operand) -> Temporary:
        """Add a step whose first operand is a new value."""
        result = Temporary()
        named: tuple[Operand, ...] = (result, *operands)
        self.append((text, *named))
        return result

    def sum(self, name: str, first: Operand, second: Operand, shift: int = 0) -> Temporary:
        return self.value(f"{name} {{}}, {{}}, {{}}" + f", lsl #{shift}" * (shift > 0), first, second)

    def widened(self, word: Operand, half: int) -> Temporary:
        return self.value("sxtb16 {}, {}" + ", ror #8" * half, word)

    def store(self, value: Operand, base: str, offset: int, mnemonic: str = "str") -> None:
        self.append((f"{mnemonic} {{}}, [{base}, #{offset}]", value))


@dataclass(frozen=True, eq=False)
class WinogradPlan:
    job: ConvolutionJob
    rescaling: Rescaling
    quads: int
    width: int  # filters
    unroll: int

    @property
    def planes(self) -> int:
        return self.job.taps * self.job.channels // 2

    @property
    def tiles(self) -> int:
        return -(-self.job.rows // (_QUAD * self.quads))

    @property
    def piece(self) -> int:
        """In tiles."""
        most = max((costs.work_limit(self.job) // (4 * _POINTS * self.planes) - self.width) // self.quads, 1)
        return -(-self.tiles // -(-self.tiles // most))

    @property
    def work_bytes(self) -> int:
        return 4 * _POINTS * self.planes * (self.width + self.piece * self.quads)

    @property
    def record_words(self) -> int:
        """A filter's biases, its factor, its rescaling constants and its weights."""
        return _QUAD + 1 + self.rescaling.rounding.constants + 3 * self.planes // 2

    @cached_property
    def score(self) -> tuple[int, float]:
        return costs.score(self.job, self.cycles, 4 * self.job.filters * self.record_words + 1800, self.work_bytes)

    @cached_property
    def cycles(self) -> float:
        job, (tile, tile_cycles), (weights, weight_cycles) = self.job, self._tile, self._weights
        pieces, groups = -(-self.tiles // self.piece), -(-job.filters // self.width)
        size = bytes_of(tile) + bytes_of(weights) + _CALLER_BYTES
        filter_cycles = weight_cycles + _CALL_CYCLES + 4 * self.record_words * costs.BYTE_WAIT
        fetches = pieces * (groups if size > costs.CACHED_CODE_BYTES else 1)
        inputs = self.tiles * self.quads * (34 * self.planes + 12 * job.taps + _CALL_CYCLES + 20)
        products = groups * (self.tiles * (tile_cycles + _CALL_CYCLES) + pieces * self.width * filter_cycles)
        return inputs + products + (size * fetches + 1000) * costs.BYTE_WAIT

    def write(self, unit: Unit) -> Code:
        job, height = self.job, _QUAD * self.quads
        starts = [
            min(tile * height, job.rows - height) + row for tile in range(self.tiles) for row in range(0, height, 4)
        ]
        lines = {start: range(start - job.window.before, start - job.window.before + _POINTS) for start in starts}
        inside = {start: tuple(0 <= line < job.source.shape[0] for line in lines[start]) for start in starts}
        parameters = ["const void *const *columns", "word *to", "int32_t offset"]
        evaluators = {
            start: define(unit, "evaluate_inputs", parameters, self._inputs(present))
            for start, present in inside.items()
            if not all(present)
        }
        whole = (True,) * _POINTS in inside.values()
        usual = define(unit, "evaluate_inputs", parameters, self._inputs([True] * _POINTS)) if whole else None
        unit.include(HELPERS)
        tile_parameters = ["const word *window", "const word *weights", "int8_t *out", "const uint32_t *records"]
        body = render(
            "kernels/cortex_m4/winograd.c.j2",
            job=job,
            plan=self,
            evaluate_inputs=usual or evaluators.popitem()[1],
            at_edges=evaluators,
            evaluate_weights=define(unit, "evaluate_weights", ["const uint32_t *record", "word *to"], self._weights[0]),
            multiply=define(unit, "tile", tile_parameters, self._tile[0]),
            records=unit.constant(self._records(), "weights"),
        )
        return Code(body, self.work_bytes)

    def _records(self) -> np.ndarray:
        job, gains = self.job, self._gains[:, None]
        by_line = job.weights.sum((2, 3), np.int64)
        biases = job.folded_bias[:, None] - np.stack(
            [by_line @ _OFFSETS[row : row + 3] for row in range(_QUAD)], axis=1
        )
        factors = _INVERSE_OF_3 << gains - 3
        words = np.ascontiguousarray(job.weights.reshape(job.filters, 3, -1, 4).swapaxes(1, 2)).view("<i4")
        return np.hstack([biases << gains, factors, self.rescaling.constants, words.reshape(job.filters, -1)]).astype(
            np.uint32
        )

    @property
    def _gains(self) -> np.ndarray:
        """The sums come with a gain of three bits, which a rescaling that wants one shifts out again."""
        return np.maximum(self.rescaling.gains, 3)

    def _inputs(self, present: Sequence[bool]) -> list[str]:
        """Evaluate one quad's lines in every column. `offset` is that of the first line, which may be padding."""
        job, point_bytes = self.job, 4 * self.quads
        source, target, left, small, large = "r0", "r1", "r12", "r11", "lr"
        steps = _Steps()
        for half in (0, 1):
            d = []
            for line, offset in enumerate(_OFFSETS.tolist()):
                if present[line]:
                    operands = small if line < _QUAD else large, Load(source, line * job.channels)
                    d.append(steps.value("sxtab16 {}, {}, {}" + ", ror #8" * half, *operands))
                else:
                    d.append(Temporary())
                    steps += [(text, d[-1]) for text in load_constant("{}", (job.source.zero_point + offset) * 65537)]
            at = [(target, (half * _POINTS + point) * point_bytes) for point in range(_POINTS)]
            outer, even = steps.sum("sub", d[0], d[2]), steps.sum("sub", d[4], d[2])
            steps.store(steps.sum("add", even, outer, 2), *at[0])
            outer, odd = steps.sum("sub", d[5], d[3]), steps.sum("sub", d[3], d[1])
            steps.store(steps.sum("sub", outer, odd, 2), *at[5])
            steps.store(steps.sum("add", even, odd, 1), *at[3])
            steps.store(steps.sum("sub", even, odd, 1), *at[4])
            even, odd = steps.sum("sub", d[4], d[2], 2), steps.sum("sub", d[3], d[1], 2)
            steps.store(steps.sum("add", even, odd), *at[1])
            steps.store(steps.sum("sub", even, odd), *at[2])
        body = [
            *allocated(steps, REGISTERS[2:10]),
            f"adds {source}, #4",
            f"adds {target}, #{2 * _POINTS * point_bytes}",
        ]
        given_columns, _, given_offset = REGISTERS[:3]
        column, end, offset = "r2", "r3", "r4"
        lines = [
            ENTER,
            f"mov {offset}, {given_offset}",
            f"mov {column}, {given_columns}",
            *add_constant(end, column, 4 * job.taps),
        ]
        lines += [*load_constant(small, _OFFSETS[0] * 65537), *load_constant(large, _OFFSETS[-1] * 65537)]
        lines += [
            f"push {{{column}-{offset}}}",
            f"{Label.DEPTH}:",
            f"ldr {source}, [{column}], #4",
            f"str {column}, [sp]",
        ]
        lines += [f"add {source}, {offset}", *counted_loop(job.channels // 4, body, Label.CHANNELS, left)]
        lines += [f"ldm sp, {{{column}-{offset}}}", f"cmp {column}, {end}", f"bne {Label.DEPTH}b"]
        return [*lines, "add sp, #12", LEAVE]

    @cached_property
    def _weights(self) -> tuple[list[str], float]:
        """The function that evaluates one filter's weights, and its cycles."""
        record, target, left, point_bytes = "r0", "r1", "lr", 4 * self.width
        first = 4 * self.record_words - 6 * self.planes
        steps, words = _Steps(), [Load(record, first + 4 * k) for k in range(3)]
        for half in (0, 1):
            top, middle, bottom = (steps.widened(word, half) for word in words)
            ends = steps.sum("sadd16", top, bottom)
            at_ones = [steps.sum(name, ends, middle) for name in ("sadd16", "ssub16")]
            for point, value in ((0, top), (5, bottom), *enumerate(at_ones, 1)):
                steps.store(value, target, (half * _POINTS + point) * point_bytes)
            for point, at_one in enumerate(at_ones, 3):
                part = steps.sum("sadd16", at_one, bottom)
                value = steps.sum("ssub16", steps.sum("sadd16", part, part), top)
                steps.store(value, target, (half * _POINTS + point) * point_bytes)
        body = [
            *allocated(steps, REGISTERS[2:-1]),
            f"adds {record}, #12",
            f"adds {target}, #{2 * _POINTS * point_bytes}",
        ]
        turns = self.planes // 2
        return [ENTER, *counted_loop(turns, body, Label.CHANNELS, left), LEAVE], turns * (cycles_of(body) + 3)

    @cached_property
    def _tile(self) -> tuple[list[str], float]:
        """The stack holds the sums as (point, filter, quad), and then three pointers."""
        inputs, weights, spare, other = REGISTERS[:4]
        count = self.quads * self.width
        sums, free = REGISTERS[-count:], REGISTERS[2:-count]
        out_slot, records_slot, next_slot, end_slot = range(4 * _POINTS * count, 4 * _POINTS * count + 16, 4)
        input_bytes, weight_bytes = 4 * _POINTS * self.quads, 4 * _POINTS * self.width
        turns, counts = self.planes // self.unroll, len(free) > 5

        steps = _Steps()
        for plane in range(self.unroll):
            xs = [Load(inputs, plane * input_bytes + 4 * quad) for quad in range(self.quads)]
            ws = [Load(weights, plane * weight_bytes + 4 * index) for index in range(self.width)]
            text = "smuad {0}, {1}, {2}" if turns == 1 and plane == 0 else "smlad {0}, {1}, {2}, {0}"
            steps += [(text, total, *pair) for total, pair in zip(sums, itertools.product(ws, xs), strict=True)]
        body = allocated(steps, free[:-1] if counts and turns > 1 else free)
        point, passed = body, self.planes * (turns > 1)
        if turns > 1:
            body += add_constant(inputs, inputs, self.unroll * input_bytes)
            body += add_constant(weights, weights, self.unroll * weight_bytes)
            point = [f"mov {total}, #0" for total in sums]
            if counts:
                point += counted_loop(turns, body, Label.DEPTH, free[-1])
            else:
                end = f"{spare}, [sp, #{end_slot}]"
                point += [*add_constant(spare, weights, passed * weight_bytes), f"str {end}", f"{Label.DEPTH}:", *body]
                point += [f"ldr {end}", f"cmp {weights}, {spare}", f"bne {Label.DEPTH}b"]
        point = [
            *point,
            f"ldr {spare}, [sp, #{next_slot}]",
            *(f"str {total}, [{spare}, #{4 * i}]" for i, total in enumerate(sums)),
        ]
        point += [f"adds {spare}, #{4 * count}", f"str {spare}, [sp, #{next_slot}]"]
        point += add_constant(inputs, inputs, 4 * self.quads - passed * input_bytes)
        point += add_constant(weights, weights, 4 * self.width - passed * weight_bytes)
        point += [f"add {other}, sp, #{out_slot}", f"cmp {spare}, {other}", f"bne {Label.BLOCK}b"]
        cycles = _POINTS * (cycles_of(point) + (turns - 1) * (cycles_of(body) + (3 if counts else 5)))

        total, record, out, quads_left, filters_left = "r0", "r1", "r2", "r12", "lr"
        quad = [*self._outputs(total, record, out, REGISTERS[3:-2]), f"adds {total}, #4"]
        quad += add_constant(out, out, _QUAD * self.job.filters)
        one_filter = counted_loop(self.quads, quad, Label.ROWS, quads_left)
        one_filter += add_constant(out, out, 1 - self.quads * _QUAD * self.job.filters)
        one_filter += add_constant(record, record, 4 * self.record_words)
        given_out, given_records = REGISTERS[2:4]
        lines = [
            ENTER,
            f"sub sp, #{end_slot + 4}",
            f"strd {given_out}, {given_records}, [sp, #{out_slot}]",
            f"mov {spare}, sp",
        ]
        lines += [f"str {spare}, [sp, #{next_slot}]", f"{Label.BLOCK}:", *point, f"mov {total}, sp"]
        lines += [f"ldr {out}, [sp, #{out_slot}]", f"ldr {record}, [sp, #{records_slot}]"]
        lines += [*counted_loop(self.width, one_filter, Label.FILTERS, filters_left), f"add sp, #{end_slot + 4}", LEAVE]
        return lines, cycles + count * (cycles_of(quad) + 3) + 6 * self.width + 12

    def _outputs(self, total: str, record: str, out: str, free: Sequence[str]) -> list[str]:
        """From one filter's six sums to its four outputs."""
        steps, rounding = _Steps(), self.rescaling.rounding
        m = [Load(total, 4 * point * self.quads * self.width) for point in range(_POINTS)]
        even_ones, odd_ones, even_twos, odd_twos = (
            steps.sum(name, m[point], m[point + 1]) for point in (1, 3) for name in ("add", "sub")
        )
        # 24, 12, 6 and 6 times the outputs
        raised = [
            steps.sum("add", steps.sum("sub", even_twos, even_ones, 2), steps.sum("add", m[0], m[0], 1), 1),
            steps.sum("sub", odd_twos, odd_ones, 1),
            steps.sum("sub", even_twos, even_ones),
            steps.sum("add", steps.sum("rsb", odd_ones, odd_twos, 1), steps.sum("add", m[5], m[5], 1), 1),
        ]
        factor = Load(record, 4 * _QUAD)
        for row, value in enumerate(raised):
            steps += [("add {0}, {0}", factor)] * (row in (1, 2))
            steps.append(("mla {0}, {0}, {1}, {2}", value, factor, Load(record, 4 * row)))
            steps += [("asr {0}, {0}, #2", value)] * rounding.doubled
        steps += rounding.steps(raised, [Load(record, 4 * (_QUAD + 1 + index)) for index in range(rounding.constants)])
        for row, value in enumerate(raised):
            steps.store(value, out, row * self.job.filters, "strb")
        return allocated(steps, free)


def winograd_plans(job: ConvolutionJob) -> Iterator[WinogradPlan]:
    window, suits = job.window, job.groups == job.steps == 1 and job.channels % 4 == 0 and job.rows >= 2 * _QUAD
    if not suits or (window.size, window.stride, window.dilation) != (3, 1, 1):
        return
    if max(5 * job.channels, 3 * job.filters) > LONGEST_OFFSET or not (
        rescaling := Rescaling.of(job, 30, least_gain=3)
    ):
        return
    if job.largest_sums.max() >= 2**28:
        return
    planes = job.taps * job.channels // 2
    unrolls = [count for count in range(2, 17) if planes % count == 0][-3:]
    for (quads, width), unroll in itertools.product(_SHAPES, unrolls):
        if job.rows >= _QUAD * quads and job.filters >= width:
            yield WinogradPlan(job, rescaling, quads, width, unroll)
