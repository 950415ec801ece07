"""Convolutions and dense layers as products of a widened window with pairs of filters.

The window is int16 (line, tap, channel), so the patch of each output row is one run of it. A tile is up to three rows
by two filters. Each word of weights holds two inputs' weights for both filters, and is used twice: SXTB16 takes out
the low bytes for the first filter, and SMLAD on the word as it stands gives 256 * second + first. Subtracting the two
sums then leaves the second filter's, so the weights stay 8 bits wide in flash at half the usual cost of widening.
"""

from dataclasses import dataclass

import numpy as np

from firmware_export.c.unit import Unit, render
from firmware_export.kernels.cortex_m4.assembly import (
    LONGEST_OFFSET,
    REGISTERS,
    Rescaling,
    add_constant,
    define,
    group,
    wants_raw_sums,
)
from firmware_export.kernels.jobs import Code, ConvolutionJob

WINDOW_BYTES = 3072  # a taller window is widened in pieces
_TILE_ROWS = 3
_LONGEST_PAIR_OFFSET = 1020  # bytes, in LDRD
_MINOR_SHARE = 0.04  # of a network's MACs; a tile with less gets a short loop
_FIFTH_ARGUMENT = 56  # bytes above the stack pointer: five local words and nine saved registers
_X, _WEIGHTS = "r0", "r1"


@dataclass(frozen=True)
class _Patch:
    """Where a tile finds its inputs. All in words of two int16 values."""

    runs: int  # more than one only with dilation
    run: int
    run_stride: int
    row_stride: int


def convolve(job: ConvolutionJob, unit: Unit) -> Code | None:
    rescaling = Rescaling.of(job)
    out_stride = job.filters * job.target.dtype.itemsize
    reach = (min(job.rows, _TILE_ROWS) - 1) * out_stride + 4
    if not (rescaling or wants_raw_sums(job)) or job.group_filters < 2 or reach > LONGEST_OFFSET:
        return None
    line = -(-job.taps * job.group_channels // 2)
    runs = job.window.size if job.window.dilation > 1 else 1
    patch = _Patch(runs, job.window.size * line // runs, job.window.dilation * line, job.window.stride * line)
    by_words = job.group_channels * job.source.dtype.itemsize % 4 == 0
    # The shared word holds 256 times the second filter's weight and sum, and neither may overflow.
    shared = job.largest_sums.max() < 2**23 and job.weights.min() > -128
    records = _pack(job, rescaling, by_words=by_words, shared=shared)

    tiles = [_TILE_ROWS] * (job.rows // _TILE_ROWS) + [job.rows % _TILE_ROWS] * (job.rows % _TILE_ROWS > 0)
    parameters = ["const word *x", "const uint32_t *weights", "void *out", "const uint32_t *end"]
    common = unit.constant(rescaling.constants[0], "rescaling") if rescaling and rescaling.uniform else None
    parameters += ["const int32_t *rescaling"] if common else []
    functions = {}
    for rows in dict.fromkeys(tiles):
        share = job.share * rows * tiles.count(rows) / job.rows
        tile = _Tile(rows, patch, rescaling, out_stride, shared=shared, loop_words=24 if share > _MINOR_SHARE else 8)
        functions[rows] = define(unit, "tile", parameters, tile.instructions())
    fitting = (WINDOW_BYTES // (4 * line) - job.window.span) // job.window.stride + 1
    overlaps = job.window.span > job.window.stride
    piece = min(max(fitting // _TILE_ROWS * overlaps, 1) * _TILE_ROWS, job.rows)
    if overlaps and fitting >= job.rows:
        piece = job.rows
    body = render(
        "kernels/cortex_m4/matrix.c.j2",
        job=job,
        line=line,
        piece=piece,
        by_words=by_words,
        functions=functions,
        more_arguments=f", {common}" if common else "",
        records=unit.constant(records, "weights"),
        pairs=records.shape[1],
        record_words=records.shape[2],
    )
    return Code(body, 4 * line * job.window.extent(piece))


def _pack(job: ConvolutionJob, rescaling: Rescaling | None, *, by_words: bool, shared: bool) -> np.ndarray:
    """uint32 (groups or slices, pairs, words): for each pair of filters its biases, weights and rescaling constants.

    With an odd number of filters, the last pair repeats one. Constants that all filters share are left
    out, and raw sums need the weights alone.
    """
    weights: np.ndarray = job.weights.reshape(len(job.weights), job.window.size, -1).astype(np.int32)
    if by_words and job.source.dtype == np.int8:  # widening a word gives its even bytes and then its odd ones
        weights = weights.reshape(*weights.shape[:2], -1, 2, 2).swapaxes(3, 4).reshape(weights.shape)
    weights = np.pad(weights, ((0, 0), (0, 0), (0, weights.shape[2] % 2))).reshape(len(weights), -1)
    starts = np.minimum(np.arange(0, job.group_filters, 2), job.group_filters - 2)
    first = (np.arange(0, len(weights), job.group_filters)[:, None] + starts).ravel()
    second, bias = first + 1, job.folded_bias
    halves = 256 * weights[second] + (weights[first] if shared else weights[first] & 255)
    parts = [halves.astype("<i2").view("<i4")]
    if rescaling:
        biases = np.stack([bias[first], 256 * bias[second] + bias[first] if shared else bias[second]], axis=1)
        parts = [biases, *parts, *([] if rescaling.uniform else rescaling.constants[[first, second]])]
    return np.hstack(parts).astype(np.uint32).reshape(job.groups * job.slices, len(starts), -1)


class _Tile:
    """A function that runs `rows` output rows through every pair of filters up to `end`.

    The stack holds the output pointer, `end`, the window pointer, and the ends of the two inner loops.
    """

    def __init__(
        self, rows: int, patch: _Patch, rescaling: Rescaling | None, out_stride: int, *, shared: bool, loop_words: int
    ) -> None:
        self.rows, self.patch, self.rescaling, self.out_stride, self.shared = rows, patch, rescaling, out_stride, shared
        self.loop_words = loop_words if rows > 1 else 2 * loop_words  # a single row needs less code a word
        self.loops = patch.run > 1.5 * self.loop_words
        self.sums = [REGISTERS[2 + 2 * row : 4 + 2 * row] for row in range(rows)]
        self.free = REGISTERS[2 + 2 * rows :]
        self.step = 2 if rows == _TILE_ROWS else 4  # words handled together
        self.lines: list[str] = []

    def instructions(self) -> list[str]:
        patch, (scratch, other) = self.patch, self.free[:2]
        self.lines = ["push {r4-r11, lr}", "sub sp, #20", "strd r2, r3, [sp]"]
        # With the pointer on the middle row, LDRD reaches twice as far.
        self.origin = 4 * patch.row_stride if self.rows == _TILE_ROWS else 0
        self.lines += add_constant(_X, _X, self.origin, scratch) if self.origin else []
        moves = patch.runs > 1 or self.loops or self.rows == 1
        self.lines += [f"str {_X}, [sp, #8]"] * moves + ["1:"]
        if patch.runs == 1:
            self._run(starts=True)
        else:
            self._start_sums()
            self._loop(3, 16, patch.runs * patch.run)
            advanced = self._run(starts=False)
            self.lines += add_constant(_X, _X, 4 * (patch.run_stride - advanced), scratch)
            self._end_loop(3, 16)
        self._finish_pair()
        self.lines += [f"ldr {_X}, [sp, #8]"] * moves
        return [*self.lines, f"cmp {_WEIGHTS}, {other}", "bne 1b", "add sp, #20", "pop {r4-r11, pc}"]

    def _start_sums(self) -> None:
        if not self.rescaling:
            self.lines += [f"mov {total}, #0" for sums in self.sums for total in sums]
            return
        self.lines += [f"ldrd {', '.join(sums)}, [{_WEIGHTS}]" for sums in self.sums[1:]]
        self.lines.append(f"ldm {_WEIGHTS}!, {group(self.sums[0])}")

    def _loop(self, label: int, slot: int, words: int) -> None:
        scratch = self.free[0]
        self.lines += [
            *add_constant(scratch, _WEIGHTS, 4 * words, scratch),
            f"str {scratch}, [sp, #{slot}]",
            f"{label}:",
        ]

    def _end_loop(self, label: int, slot: int) -> None:
        self.lines += [f"ldr {self.free[0]}, [sp, #{slot}]", f"cmp {_WEIGHTS}, {self.free[0]}", f"bne {label}b"]

    def _run(self, *, starts: bool) -> int:
        """Multiply one run of the patch. Give the words by which the window pointer has moved."""
        run = self.patch.run
        if not self.loops:
            self._words(0, run, starts=starts)
            return run if self.rows == 1 else 0
        # The loop's length is chosen for the least code around it. What it leaves over goes first.
        length = min(range(self.loop_words, self.loop_words // 2, -self.step), key=lambda length: length + run % length)
        head = run % length
        if head:
            self._words(0, head, starts=starts)
        elif starts:
            self._start_sums()
        self._loop(2, 12, run - head)
        self._words(head, length, starts=False)
        self.lines += [f"add {_X}, #{4 * length}"] * (self.rows > 1)
        self._end_loop(2, 12)
        return run if self.rows == 1 else run - head

    def _words(self, first: int, count: int, *, starts: bool) -> None:
        for word in range(first, first + count, self.step):
            self._multiply(word, min(self.step, first + count - word), starts=starts and word == first)

    def _multiply(self, word: int, count: int, *, starts: bool) -> None:
        """The biases arrive with the first weights, in the last row's sums, and the other rows start from those."""
        weights, rest = self.free[:count], self.free[count:]
        loaded = [*self.sums[-1], *weights] if starts and self.rescaling else weights
        self.lines.append(
            f"ldm {_WEIGHTS}!, {group(loaded)}" if len(loaded) > 1 else f"ldr {loaded[0]}, [{_WEIGHTS}], #4"
        )
        if self.rows == 1:
            inputs, low = rest[:count], rest[count]
            self.lines.append(f"ldm {_X}!, {group(inputs)}" if count > 1 else f"ldr {inputs[0]}, [{_X}], #4")
            for weight, value in zip(weights, inputs, strict=True):
                self._split(weight, low)
                self._accumulate(0, value, (low, weight), starts=starts and weight == weights[0])
            return
        for pair in range(0, count, 2):
            part = weights[pair : pair + 2]
            lows, inputs = rest[: len(part)], rest[2 : 2 + len(part)]
            for weight, low in zip(part, lows, strict=True):
                self._split(weight, low)
            for row in range(self.rows):
                self._load(inputs, 4 * (row * self.patch.row_stride + word + pair) - self.origin)
                for index, value in enumerate(inputs):
                    self._accumulate(row, value, (lows[index], part[index]), starts=starts and pair + index == 0)

    def _split(self, weight: str, low: str) -> None:
        self.lines += [f"sxtb16 {low}, {weight}"] + [f"sxtb16 {weight}, {weight}, ror #8"] * (not self.shared)

    def _accumulate(self, row: int, value: str, weights: tuple[str, str], *, starts: bool) -> None:
        for total, start, weight in zip(self.sums[row], self.sums[-1 if starts else row], weights, strict=True):
            operands = f"{total}, {value}, {weight}"
            self.lines.append(f"smuad {operands}" if starts and not self.rescaling else f"smlad {operands}, {start}")

    def _load(self, registers: list[str], offset: int) -> None:
        base, reach = (
            _X,
            (-_LONGEST_PAIR_OFFSET, _LONGEST_PAIR_OFFSET) if len(registers) == 2 else (-255, LONGEST_OFFSET),
        )
        if not reach[0] <= offset <= reach[1]:
            self.lines += add_constant(registers[0], _X, offset, registers[0])
            base, offset = registers[0], 0
        self.lines.append(f"{'ldrd' if len(registers) == 2 else 'ldr'} {', '.join(registers)}, [{base}, #{offset}]")

    def _finish_pair(self) -> None:
        out, end, *constants, result = self.free[:6]
        self.lines.append(f"ldrd {out}, {end}, [sp]")
        if self.shared:  # to the second filter's sum, or twice that for the rescaling
            for low, high in self.sums:
                self.lines += [f"sub {high}, {high}, {low}", f"asr {high}, {high}, #{7 if self.rescaling else 8}"]
        if self.rescaling and self.rescaling.uniform:
            self.lines += [f"ldr {result}, [sp, #{_FIFTH_ARGUMENT}]", f"ldm {result}, {group(constants)}"]
        for which in (0, 1):
            if self.rescaling and not self.rescaling.uniform:
                self.lines.append(f"ldm {_WEIGHTS}!, {group(constants)}")
            for row in reversed(range(self.rows)):
                total, width = self.sums[row][which], 1 if self.rescaling else 4
                place = f"[{out}, #{row * self.out_stride}]" if row else f"[{out}], #{width}"
                if self.rescaling:
                    self.lines += [] if self.shared and which else [f"add {total}, {total}"]
                    self.lines += [*self.rescaling.apply(total, result, constants), f"strb {result}, {place}"]
                else:
                    self.lines.append(f"str {total}, {place}")
        self.lines.append(f"str {out}, [sp]")
