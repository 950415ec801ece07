"""Depthwise filters so large that a tile of them, unrolled, would not fit the code cache.

Four channels at a time are widened into a window of (channel, plane, line), whose words hold two neighbouring taps.
SMLAD then does two products, and the loop over planes keeps the code short.
"""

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
    define,
)
from firmware_export.kernels.cortex_m4.depthwise import raised_rescaling
from firmware_export.kernels.cortex_m4.registers import Load, Step, allocated
from firmware_export.kernels.cortex_m4.rescaling import Rescaling
from firmware_export.kernels.jobs import Code, ConvolutionJob

_LEAST_PRODUCTS, _LEAST_SIDE = 33, 3  # with fewer, widening costs more than it saves
_HEIGHTS = (5, 4, 3)  # of a tile: each row takes a register for its sum and one for its input
_TILE_OVERHEAD = 1.5  # in rows
_BODY_BYTES = 480  # which leaves room in the cache for the widening


def convolve_wide_depthwise(job: ConvolutionJob, unit: Unit) -> Code | None:
    window, planes = job.window, -(-job.taps // 2)
    lines = window.extent(job.rows)
    large = window.size * job.taps >= _LEAST_PRODUCTS and min(window.size, job.taps, job.rows) >= _LEAST_SIDE
    plain = job.group_channels == job.group_filters == window.stride == window.dilation == 1 and job.channels % 4 == 0
    in_reach = 4 * max(planes * lines, job.channels) <= LONGEST_OFFSET and 16 * planes * lines <= costs.work_limit(job)
    if not (large and plain and in_reach and job.source.dtype == np.int8 and (rescaling := raised_rescaling(job))):
        return None
    heights = (height for height in _HEIGHTS if height <= job.rows)
    height = min(heights, key=lambda height: -(-job.rows // height) * (height + _TILE_OVERHEAD))
    records = _pack(job, rescaling)
    parameters = ["const word *window", "const uint32_t *record", "int8_t *out", "int32_t tiles"]
    unit.include(HELPERS)
    body = render(
        "kernels/cortex_m4/wide_depthwise.c.j2",
        job=job,
        planes=planes,
        lines=lines,
        height=height,
        multiply=define(unit, "wide_tiles", parameters, _tiles(job, rescaling, planes, lines, height)),
        records=unit.constant(records, "weights"),
        record_words=records.shape[1],
    )
    return Code(body, 16 * planes * lines)


def _pack(job: ConvolutionJob, rescaling: Rescaling) -> np.ndarray:
    """uint32 (channels, words): the bias, the weights as (plane, line), and the rescaling constants."""
    weights = np.pad(job.weights[..., 0].astype(np.int64), ((0, 0), (0, 0), (0, job.taps % 2)))
    paired = weights.reshape(job.channels, job.window.size, -1, 2).swapaxes(1, 2).reshape(job.channels, -1)
    words = (paired << rescaling.gains[:, None]).astype("<i2", order="C").view("<i4")
    return np.column_stack([job.folded_bias << rescaling.gains, words, rescaling.constants]).astype(np.uint32)


def _tiles(job: ConvolutionJob, rescaling: Rescaling, planes: int, lines: int, height: int) -> list[str]:
    """One channel over so many tiles. The stack holds the output's place, their count, and the weights' end."""
    (inputs, record, spare, *_), size = REGISTERS, job.window.size
    sums, free = REGISTERS[-height:], REGISTERS[2:-height]

    def products(count: int) -> list[str]:
        steps: list[Step] = []
        for plane in range(count):
            held = [Load(inputs, 4 * (plane * lines + line)) for line in range(height + size - 1)]
            for k in range(size):
                weights = Load(record, 4 * (1 + plane * size + k))
                steps += [("smlad {0}, {1}, {2}, {0}", total, weights, held[row + k]) for row, total in enumerate(sums)]
        return allocated(steps, free)

    most = max(_BODY_BYTES // bytes_of(products(1)), 1)
    unroll = max(count for count in range(1, most + 1) if planes % count == 0)
    turn = [*products(unroll), *add_constant(inputs, inputs, 4 * unroll * lines)]
    turn += [*add_constant(record, record, 4 * unroll * size), f"ldr {spare}, [sp, #8]", f"cmp {record}, {spare}"]

    out, left = Load("sp", 0), Load("sp", 4)
    constants = [Load(record, 4 * (1 + index)) for index in range(rescaling.rounding.constants)]
    steps = rescaling.rounding.steps(sums, constants)
    steps += [("strb {}, [{}, #{}]", total, out, row * job.channels) for row, total in enumerate(sums)]
    steps += [(line, out) for line in [*add_constant("{0}", "{0}", height * job.channels), "str {0}, [sp, #0]"]]
    steps += [(line,) for line in add_constant(inputs, inputs, 4 * (height - planes * lines))]
    steps += [(line,) for line in add_constant(record, record, -4 * planes * size)]
    steps += [("subs {0}, #1", left), ("str {0}, [sp, #4]", left)]
    start = [f"ldr {sums[0]}, [{record}, #0]", *(f"mov {total}, {sums[0]}" for total in sums[1:])]
    body = [*start, f"{Label.DEPTH}:", *turn, f"bne {Label.DEPTH}b", *allocated(steps, free), f"bne {Label.ROWS}b"]
    before = [ENTER, *add_constant("r4", record, 4 * planes * size), "push {r2-r4}"]
    return [*before, f"{Label.ROWS}:", *body, "add sp, #12", LEAVE]
