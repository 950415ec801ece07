"""Depthwise convolutions, one channel at a time, straight from the columns.

A tile is several rows of output. Each input is loaded once for all the rows that use it, and padding costs nothing:
a row at the edge skips those products and starts from a bias of its own.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from firmware_export.c.unit import Unit
from firmware_export.kernels import costs
from firmware_export.kernels.cortex_m4.assembly import (
    ENTER,
    LEAVE,
    LONGEST_OFFSET,
    REGISTERS,
    Label,
    add_constant,
    copy_words,
    define,
    load_constant,
    wants_raw_sums,
)
from firmware_export.kernels.cortex_m4.registers import Load, Operand, Step, Temporary, allocated
from firmware_export.kernels.cortex_m4.rescaling import Rescaling
from firmware_export.kernels.jobs import Code, ConvolutionJob
from firmware_export.kernels.windows import Overhang, Taps

_MOST_PRODUCTS = 256  # in one tile, which is unrolled
_CACHED_PRODUCTS = 128  # so that a tile of several rows fits the cache
_LEAST_STAGED_TILES = 3  # with fewer, reading flash again costs less than a copy
_CHANNEL, _RECORD = "r0", "r1"


def raised_rescaling(job: ConvolutionJob) -> Rescaling | None:
    """With gains by which the weights can be raised beforehand, and still fit 16 bits."""
    heaviest = np.abs(job.weights.reshape(job.filters, -1).astype(np.int32)).max(1, initial=1)
    return Rescaling.of(job, np.log2(32767 // heaviest).astype(int))


def convolve_depthwise(job: ConvolutionJob, unit: Unit) -> Code | None:
    if job.group_channels > 1 or job.group_filters > 1 or job.source.dtype.kind != "i":
        return None
    rescaling, window = raised_rescaling(job), job.window
    # Two pointers, the channel, two inputs and a tap's weights leave the rest for sums.
    products = window.size * job.taps
    most = min(len(REGISTERS) - 5 - max(window.size // 2 + 1, 2), max(_CACHED_PRODUCTS // products, 1), job.rows)
    line_bytes, row_bytes = (job.channels * value.dtype.itemsize for value in (job.source, job.target))
    lines_in_reach = LONGEST_OFFSET // line_bytes + 1
    most = min(most, (lines_in_reach - window.span) // window.stride + 1, LONGEST_OFFSET // row_bytes + 1)
    if not (rescaling or wants_raw_sums(job)) or most < 1 or products > _MOST_PRODUCTS or job.channels >= 2**16:
        return None
    overhang = Overhang(job)
    if not all(overhang.kinds):
        return None
    records, tiles = _pack(overhang, rescaling), -(-job.rows // most)
    name, lines = unit.constant(records, "weights"), []
    staged = tiles >= _LEAST_STAGED_TILES and costs.CACHED_DATA_BYTES < records.nbytes <= costs.work_limit(job)
    if staged:
        source, target, *free = REGISTERS
        copying = [ENTER, *copy_words(source, target, records.size, free), LEAVE]
        lines.append(f"{define(unit, 'stage', ['const uint32_t *records', 'void *to'], copying)}({name}, work);")
        name = "(const uint32_t *)work"
    parameters = ["const void *const *columns", "const uint32_t *records", "void *out", "int32_t offset"]
    for starts, tile in overhang.runs(most):
        function = define(unit, "depthwise", parameters, _tile(overhang, tile, rescaling))
        offset = f"(row * {window.stride} + {-window.before}) * {line_bytes}"
        lines.append(f"for (int32_t row = {starts.start}; row < {starts.stop}; row += {starts.step})")
        lines.append(f"    {function}(inputs, {name}, (char *)output + row * {row_bytes}, {offset});")
    return Code("\n".join(lines), records.nbytes * staged)


def _pack(overhang: Overhang, rescaling: Rescaling | None) -> np.ndarray:
    """uint32 (channels, words): int16 weights by tap, a bias for each kind of row, and the rescaling constants.

    The weights and biases are raised by the rescaling's gains.
    """
    job, biases = overhang.job, overhang.biases()
    weights, gains = job.weights[..., 0].astype(np.int64), rescaling.gains[:, None] if rescaling else 0
    by_tap = weights.swapaxes(1, 2).reshape(job.channels, -1)
    halves = (np.pad(by_tap, ((0, 0), (0, by_tap.shape[1] % 2))) << gains).astype("<i2", order="C")
    parts = [halves.view("<i4"), biases << gains, *([rescaling.constants] if rescaling else [])]
    return np.hstack(parts).astype(np.uint32)


def _tile(overhang: Overhang, rows: Sequence[Taps], rescaling: Rescaling | None) -> list[str]:
    """The channel counts up from -channels to 0. The stack holds where the first line of each column ends."""
    job, kinds = overhang.job, overhang.kinds
    window, channels, out_slot = job.window, job.channels, 4 * job.taps
    input_bytes, output_bytes = job.source.dtype.itemsize, job.target.dtype.itemsize
    columns, out, offset, column = "r0", "r2", "r3", "r4"
    lines = [ENTER, *add_constant("sp", "sp", -out_slot - 4), *add_constant(offset, offset, channels * input_bytes)]
    lines += [*add_constant(out, out, channels * output_bytes), f"str {out}, [sp, #{out_slot}]"]
    for slot in range(0, out_slot, 4):
        lines += [f"ldr {column}, [{columns}, #{slot}]", f"add {column}, {offset}", f"str {column}, [sp, #{slot}]"]
    lines += [*load_constant(_CHANNEL, -channels), f"{Label.CHANNELS}:"]

    # Each kind's bias goes into the sum of its last row, from which the earlier rows start.
    sums, first_bias = REGISTERS[-len(rows) :], (window.size * job.taps + 1) // 2
    holders = {kind: sums[row] for row, kind in enumerate(rows)}
    lines += [f"ldr {holder}, [{_RECORD}, #{4 * (first_bias + kinds.index(kind))}]" for kind, holder in holders.items()]
    uses = overhang.uses(rows)
    weights = [Load(_RECORD, 4 * word) for word in range(first_bias)]
    started: set[int] = set()
    steps: list[Step] = []
    for tap in range(job.taps):
        pointer = Load("sp", 4 * tap)
        steps.append((_advance(input_bytes), pointer))
        load = "ldrsb" if input_bytes == 1 else "ldrsh"
        inputs = {line: Load(pointer, line * channels * input_bytes, load) for line, _, _ in uses}
        for line, row, k in uses:
            word, half = divmod(tap * window.size + k, 2)
            addend = sums[row] if row in started else holders[rows[row]]
            steps.append((f"smla{'bt'[half]}b {{}}, {{}}, {{}}, {{}}", sums[row], weights[word], inputs[line], addend))
            started.add(row)
    words = first_bias + len(kinds)
    if rescaling:
        constants = [Load(_RECORD, 4 * (words + index)) for index in range(rescaling.rounding.constants)]
        steps += rescaling.rounding.steps(sums, constants)
        words += len(constants)
    pointer, store = Load("sp", out_slot), "strb" if rescaling else "str"
    steps.append((_advance(output_bytes), pointer))
    steps += [
        ("{} {}, [{}, #{}]", store, total, pointer, row * channels * output_bytes) for row, total in enumerate(sums)
    ]
    body = allocated(steps, REGISTERS[2 : -len(rows)])
    lines += [*body, *add_constant(_RECORD, _RECORD, 4 * words), f"adds {_CHANNEL}, #1", f"bne {Label.CHANNELS}b"]
    return [*lines, *add_constant("sp", "sp", out_slot + 4), LEAVE]


def _advance(element_bytes: int) -> str:
    """The step that takes a pointer to the channel."""
    return (
        f"add {{0}}, {_CHANNEL}" if element_bytes == 1 else f"add {{0}}, {{0}}, {_CHANNEL}, lsl #{element_bytes // 2}"
    )


def convolve_along_time(job: ConvolutionJob, unit: Unit) -> Code | None:
    """A column of one row has no inputs to share, so four channels by two taps go together in its place."""
    if not (job.group_channels == job.group_filters == job.rows == job.window.size == 1 and job.window.before == 0):
        return None
    if job.channels % 4 or 4 * job.taps > _MOST_PRODUCTS or not (rescaling := Rescaling.of(job, 30)):
        return None
    quads, rounding = job.channels // 4, rescaling.rounding
    # A word holds two channels at two taps, in the order that the inputs get.
    weights = np.pad(job.weights.reshape(quads, 2, 2, -1), ((0, 0), (0, 0), (0, 0), (0, job.taps % 2)))
    words = weights.reshape(quads, 2, 2, -1, 2).transpose(0, 3, 1, 4, 2).reshape(quads, -1).view("<i4")
    constants = np.hstack([*[rescaling.gains[:, None]] * (not rounding.doubled), rescaling.constants])
    records = np.hstack([part.reshape(quads, -1) for part in (job.folded_bias, words, constants)])

    columns, record, out, channel = REGISTERS[:4]
    sums, offsets = REGISTERS[-4:], itertools.count(0, 4)
    biases = [f"ldr {total}, [{record}, #{next(offsets)}]" for total in sums]
    steps: list[Step] = []
    for tap in range(0, job.taps, 2):
        earlier, later = (Load(Load(columns, 4 * index), channel) for index in (tap, min(tap + 1, job.taps - 1)))
        later = later if tap + 1 < job.taps else earlier
        low, high = Temporary(), Temporary()
        steps += [
            ("pkhbt {}, {}, {}, lsl #16", low, earlier, later),
            ("pkhtb {}, {}, {}, asr #16", high, later, earlier),
        ]
        for inputs, totals in ((low, sums[:2]), (high, sums[2:])):
            both = Load(record, next(offsets))
            for total, rotation in zip(totals, ("", ", ror #8"), strict=True):
                x, w = Temporary(), Temporary()
                steps += [(f"sxtb16 {{}}, {{}}{rotation}", *operands) for operands in ((x, inputs), (w, both))]
                steps.append(("smlad {0}, {1}, {2}, {0}", total, x, w))
    for index, total in enumerate(sums):
        gain: Operand = "#1" if rounding.doubled else Load(record, next(offsets))
        steps.append(("lsl {0}, {0}, {1}", total, gain))
        steps += rounding.steps([total], [Load(record, next(offsets)) for _ in range(rounding.constants)])
        steps.append(("strb {}, [{}, #{}]", total, out, index))
    body = allocated(steps, REGISTERS[4:-4])
    lines = [ENTER, f"movs {channel}, #0", f"{Label.CHANNELS}:", *biases, *body]
    lines += [*add_constant(record, record, next(offsets)), f"adds {out}, #4", f"adds {channel}, #4"]
    lines += [*load_constant(sums[0], job.channels), f"cmp {channel}, {sums[0]}", f"bne {Label.CHANNELS}b", LEAVE]
    function = define(unit, "depthwise", ["const void *const *columns", "const uint32_t *records", "void *out"], lines)
    return Code(f"{function}(inputs, {unit.constant(records.astype(np.uint32), 'weights')}, output);")
