"""Depthwise convolutions, one channel at a time, straight from the columns.

A tile is several rows of output. Each input is loaded once for all the rows that use it, and padding costs nothing:
a row at the edge skips those products and starts from a bias of its own.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from firmware_export.c.unit import Unit
from firmware_export.kernels.cortex_m4.assembly import (
    LONGEST_OFFSET,
    REGISTERS,
    Rescaling,
    define,
    group,
    wants_raw_sums,
)
from firmware_export.kernels.jobs import Code, ConvolutionJob

_MOST_PRODUCTS = 256  # in one tile, which is unrolled
_LONGEST_RECORD = 255  # words; within reach of LDRD
_RECORD, _CHANNEL, _POINTER = "r1", "r0", "r2"

Taps = tuple[int, ...]  # the positions down the filter that fall inside the column, for one output row


def convolve_depthwise(job: ConvolutionJob, unit: Unit) -> Code | None:
    rescaling, window = Rescaling.of(job), job.window
    if not (rescaling or wants_raw_sums(job)) or job.group_channels > 1 or job.group_filters > 1:
        return None
    # Three pointers, two inputs and a tap's weights leave the rest for sums.
    most = min(len(REGISTERS) - 5 - max(window.size // 2 + 1, 2), _MOST_PRODUCTS // (window.size * job.taps), job.rows)
    line_bytes, row_bytes = (job.channels * value.dtype.itemsize for value in (job.source, job.target))
    lines_in_reach = LONGEST_OFFSET // line_bytes + 1
    most = min(most, (lines_in_reach - window.span) // window.stride + 1, LONGEST_OFFSET // row_bytes + 1)
    if most < 1 or job.channels > LONGEST_OFFSET:
        return None
    inside = [
        tuple(k for k in range(window.size) if 0 <= top + k * window.dilation < job.source.shape[0])
        for top in range(-window.before, job.rows * window.stride - window.before, window.stride)
    ]
    kinds = list(dict.fromkeys(inside))
    records = _pack(job, kinds, rescaling)
    if records.shape[1] > _LONGEST_RECORD or not all(kinds):
        return None
    height = -(-job.rows // -(-job.rows // most))
    name, lines, row = unit.constant(records, "weights"), [], 0
    parameters = ["const void *const *columns", "const uint32_t *records", "void *out", "int32_t offset"]
    for tile, run in itertools.groupby(inside[start : start + height] for start in range(0, job.rows, height)):
        function = define(unit, "depthwise", parameters, _tile(job, tile, kinds, rescaling))
        end = row + len(list(run)) * len(tile)
        offset = f"(row * {window.stride} + {-window.before}) * {line_bytes}"
        lines.append(f"for (int32_t row = {row}; row < {end}; row += {len(tile)})")
        lines.append(f"    {function}(inputs, {name}, (char *)output + row * {row_bytes}, {offset});")
        row = end
    return Code("\n".join(lines))


def _pack(job: ConvolutionJob, kinds: Sequence[Taps], rescaling: Rescaling | None) -> np.ndarray:
    """uint32 (channels, words): int16 weights by tap, a bias for each kind of row, and the rescaling constants.

    The rescaling expects twice the sum, so for it the weights and biases are doubled.
    """
    weights, gain = job.weights[..., 0].astype(np.int64), 2 if rescaling else 1
    skipped = [np.delete(weights, kind, axis=1).sum((1, 2)) for kind in kinds]
    biases = gain * (job.folded_bias[:, None] + job.source.zero_point * np.stack(skipped, axis=1))
    by_tap = weights.swapaxes(1, 2).reshape(job.channels, -1)
    halves = (gain * np.pad(by_tap, ((0, 0), (0, by_tap.shape[1] % 2)))).astype("<i2", order="C")
    return np.hstack([halves.view("<i4"), biases, *([rescaling.constants] if rescaling else [])]).astype(np.uint32)


def _tile(job: ConvolutionJob, rows: Sequence[Taps], kinds: list[Taps], rescaling: Rescaling | None) -> list[str]:
    """The channel counts up from -channels to 0. The stack holds where each first line ends."""
    window, channels, frame = job.window, job.channels, 4 * (job.taps + 1)
    input_bytes, output_bytes = job.source.dtype.itemsize, job.target.dtype.itemsize
    sums, free = REGISTERS[3 : 3 + len(rows)], REGISTERS[3 + len(rows) :]
    weights, inputs = free[: window.size // 2 + 1], free[window.size // 2 + 1 :]
    lines = ["push {r4-r11, lr}", f"subw sp, sp, #{frame}", f"movw r4, #{channels}"]
    lines += [_advance("r3", "r4", input_bytes), _advance("r2", "r4", output_bytes), f"str r2, [sp, #{frame - 4}]"]
    for tap in range(job.taps):
        lines += [f"ldr r2, [r0, #{4 * tap}]", "add r2, r3", f"str r2, [sp, #{4 * tap}]"]
    lines += [f"negs {_CHANNEL}, r4", "1:"]

    # Each kind's bias goes into the sum of its last row, from which the earlier rows start.
    holders, first_bias = {kind: sums[row] for row, kind in enumerate(rows)}, (window.size * job.taps + 1) // 2
    lines += [f"ldr {holder}, [{_RECORD}, #{4 * (first_bias + kinds.index(kind))}]" for kind, holder in holders.items()]
    started: set[int] = set()
    uses = sorted((row * window.stride + k * window.dilation, row, k) for row, kind in enumerate(rows) for k in kind)
    used_lines, load = sorted({line for line, _, _ in uses}), "ldrsb" if input_bytes == 1 else "ldrsh"
    for tap in range(job.taps):
        words = range(tap * window.size // 2, ((tap + 1) * window.size + 1) // 2)
        lines.append(f"ldr {_POINTER}, [sp, #{4 * tap}]")
        for index in range(0, len(words), 2):
            pair = weights[index : min(index + 2, len(words))]
            lines.append(f"ldr{'d' * (len(pair) - 1)} {', '.join(pair)}, [{_RECORD}, #{4 * words[index]}]")
        lines.append(_advance(_POINTER, _CHANNEL, input_bytes))
        for start in range(0, len(used_lines), len(inputs)):  # loads in a row overlap on the bus
            held = dict(zip(used_lines[start:], inputs, strict=False))
            lines += [f"{load} {held[line]}, [{_POINTER}, #{line * channels * input_bytes}]" for line in held]
            for line, row, k in (use for use in uses if use[0] in held):
                word, half = divmod(tap * window.size + k, 2)
                addend = sums[row] if row in started else holders[rows[row]]
                lines.append(f"smlab{'bt'[half]} {sums[row]}, {held[line]}, {weights[word - words[0]]}, {addend}")
                started.add(row)

    *constants, result = free[:4]
    lines.append(f"addw {_RECORD}, {_RECORD}, #{4 * (first_bias + len(kinds))}")
    lines += [f"ldm {_RECORD}!, {group(constants)}"] if rescaling else []
    lines += [f"ldr {_POINTER}, [sp, #{frame - 4}]", _advance(_POINTER, _CHANNEL, output_bytes)]
    for row, total in enumerate(sums):
        place = f"[{_POINTER}, #{row * channels * output_bytes}]"
        if rescaling:
            lines += [*rescaling.apply(total, result, constants), f"strb {result}, {place}"]
        else:
            lines.append(f"str {total}, {place}")
    return [*lines, f"adds {_CHANNEL}, #1", "bne 1b", f"addw sp, sp, #{frame}", "pop {r4-r11, pc}"]


def convolve_along_time(job: ConvolutionJob, unit: Unit) -> Code | None:
    """A column of one row has no inputs to share, so four channels by two taps go together in its place."""
    rescaling, depthwise = Rescaling.of(job), job.group_channels == job.group_filters == 1
    if not (rescaling and depthwise and job.rows == job.window.size == 1 and job.window.before == 0):
        return None
    if job.channels % 4 or job.channels >= 2**16 or 4 * job.taps > _MOST_PRODUCTS:
        return None
    quads = job.channels // 4
    weights = 2 * np.pad(job.weights.reshape(quads, 4, -1).astype("<i2"), ((0, 0), (0, 0), (0, job.taps % 2)))
    by_pair = np.ascontiguousarray(weights.reshape(quads, 4, -1, 2).swapaxes(1, 2)).view("<i4")
    records = np.hstack([part.reshape(quads, -1) for part in (2 * job.folded_bias, by_pair, rescaling.constants)])
    sums = REGISTERS[4:8]
    lines = ["push {r4-r11, lr}", "movs r3, #0", "1:", f"ldm r1!, {group(sums)}"]
    for tap in range(0, job.taps, 2):
        lines.append(f"ldrd r8, r9, [r0, #{4 * tap}]" if tap + 1 < job.taps else f"ldr r8, [r0, #{4 * tap}]")
        lines += ["ldr r8, [r8, r3]", *["ldr r9, [r9, r3]"] * (tap + 1 < job.taps)]
        lines += ["pkhbt r10, r8, r9, lsl #16", "pkhtb r9, r9, r8, asr #16"]
        for both_taps, (even, odd) in (("r10", sums[:2]), ("r9", sums[2:])):
            lines += ["ldm r1!, {r11, r12}", f"sxtb16 r8, {both_taps}", f"smlad {even}, r8, r11, {even}"]
            lines += [f"sxtb16 r8, {both_taps}, ror #8", f"smlad {odd}, r8, r12, {odd}"]
    for total in sums:
        lines += ["ldm r1!, {r8, r9, r10}", *rescaling.apply(total, "r11", ("r8", "r9", "r10")), "strb r11, [r2], #1"]
    lines += ["adds r3, #4", f"movw r8, #{job.channels}", "cmp r3, r8", "bne 1b", "pop {r4-r11, pc}"]
    function = define(unit, "depthwise", ["const void *const *columns", "const uint32_t *records", "void *out"], lines)
    return Code(f"{function}(inputs, {unit.constant(records.astype(np.uint32), 'weights')}, output);")


def _advance(pointer: str, count: str, element_bytes: int) -> str:
    return f"add {pointer}, {pointer}, {count}" + (f", lsl #{element_bytes // 2}" if element_bytes > 1 else "")
