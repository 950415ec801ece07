"""Integer depthwise convolutions as dot products too, since Helium cannot multiply two vectors and add to a third.

For 16 channels at a time, VST4 turns four columns into a plane: one word a channel, which holds its four taps. A gather
of one channel's words from four planes in a row is then a 4 x 4 patch. That serves two rows of a 3 x 3 filter, each
with one dot product. With int16 inputs, a plane holds two taps of eight channels.
"""

import itertools

import numpy as np

from firmware_export.c.unit import Unit, render
from firmware_export.kernels.cortex_m4.assembly import Label, load_constant
from firmware_export.kernels.cortex_m55 import blocks
from firmware_export.kernels.cortex_m55.assembly import (
    BYTE_REACH,
    VECTOR,
    WORD_REACH,
    define,
    move,
    predicated,
    repeat_as_told,
    step_over,
)
from firmware_export.kernels.cortex_m55.finishing import finish_for
from firmware_export.kernels.cortex_m55.products import FILTERS_LEFT, LANE_ADDRESSES, WEIGHTS, Pointer
from firmware_export.kernels.cortex_m55.tiling import SUM_ROW_BYTES, Patch, best_tile
from firmware_export.kernels.jobs import Code, ConvolutionJob

_MOST_VECTORS = 32  # in a patch, which is written out
_MAC_COST = 3  # beside that of an ordinary convolution
_COLUMNS = ("r3", "r7", "r8", "r10")
_SCRATCH, _TAPS, _OFFSET, _PLANES, _LINES, _PLANE = "r0", "r0", "r2", "r4", "r6", "r12"
_FIRST_ADDRESSES, _NEXT_ADDRESSES = blocks.FREE, blocks.FREE + VECTOR


def convolve_depthwise(job: ConvolutionJob, unit: Unit) -> Code | None:
    finish, window = finish_for(job), job.window
    if not finish or job.source.dtype.kind != "i" or job.group_channels > 1 or job.group_filters > 1:
        return None
    lanes = VECTOR // job.source.dtype.itemsize
    word_taps, plane = lanes // 4, 4 * lanes + 4  # the spare word puts a gather's lanes in different banks of memory
    line_planes = -(-job.taps // word_taps)
    used = np.add.outer(np.arange(window.size) * window.dilation * line_planes, np.arange(line_planes)).ravel()
    starts = [0]
    for index in used.tolist():
        starts += [index] * (index >= starts[-1] + 4)
    if len(starts) > _MOST_VECTORS:
        return None
    words = np.zeros((job.channels, window.span * line_planes + 3, word_taps), np.int8)
    weights = np.pad(job.weights[..., 0], ((0, 0), (0, 0), (0, -job.taps % word_taps)))
    words[:, used] = weights.reshape(job.channels, -1, word_taps)
    vectors = words[:, np.add.outer(starts, range(4))]

    line, row_planes = line_planes * plane, window.stride * line_planes
    piece = blocks.piece_rows(job, line)
    phases = min((4 * len(starts) - len(used)) // row_planes + 1, piece) if window.dilation == 1 else 1
    runs = tuple(start * plane for start in starts)
    patch = Patch(
        Pointer(LANE_ADDRESSES), lanes, row_planes * plane, runs, phases=phases, phase_step=word_taps * row_planes
    )
    lead = (phases - 1) * patch.phase_step  # the zeros that a later row reads before a block's first filter
    records = blocks.pack(finish, job.channels, lambda block: bytes(lead) + vectors[block].tobytes() + bytes(-lead % 4))

    window_start = piece * SUM_ROW_BYTES
    hooks = blocks.Hooks(
        at_start=_first_addresses(window_start, plane),
        before_block=_interleave(job, lanes, plane, line),
        before_finish=[f"vstrw.32 {LANE_ADDRESSES}, [sp, #{_NEXT_ADDRESSES}]", *move(WEIGHTS, lead + -lead % 4)],
    )
    tile = best_tile(patch, piece, job.channels, _MAC_COST * job.share)
    instructions = blocks.instructions(tile, piece, job.channels, finish, hooks)
    parameters = [*blocks.PARAMETERS, "int32_t line_end", "int8_t *planes", "int32_t lines"]
    body = render(
        "kernels/cortex_m55/depthwise.c.j2",
        job=job,
        piece=piece,
        line=line,
        window_start=window_start,
        function=define(unit, "depthwise", parameters, instructions),
        weights=unit.constant(records, "weights"),
    )
    return Code(body, window_start + window.extent(piece) * line + 3 * plane)  # a gather may pass the last line


def _first_addresses(window_start: int, plane: int) -> list[str]:
    """Where the first channel lies in the first four planes."""
    lines = [f"movs {_SCRATCH}, #0", f"vidup.u32 q0, {_SCRATCH}, #1", *load_constant(_SCRATCH, plane)]
    lines += [f"ldr {_PLANES}, [sp, #{blocks.WORK}]", *move(_PLANES, window_start)]
    lines += [f"vmul.i32 q0, q0, {_SCRATCH}", f"vadd.i32 q0, q0, {_PLANES}"]
    return [*lines, f"vstrw.32 q0, [sp, #{_NEXT_ADDRESSES}]", f"vstrw.32 q0, [sp, #{_FIRST_ADDRESSES}]"]


def _interleave(job: ConvolutionJob, lanes: int, plane: int, line: int) -> list[str]:
    """Fill the planes when a block starts a new vector of channels. The odd channels come first."""
    channels, size, word_taps = job.channels, job.source.dtype.itemsize, lanes // 4
    lines = [f"vldrw.u32 {LANE_ADDRESSES}, [sp, #{_NEXT_ADDRESSES}]", f"tst {FILTERS_LEFT}, #{lanes - 1}"]
    if channels % lanes:
        lines += [f"beq {Label.FILL}f", *load_constant(_SCRATCH, channels), f"cmp {FILTERS_LEFT}, {_SCRATCH}"]
    lines += [f"bne {Label.FILLED}f", f"{Label.FILL}:", f"vldrw.u32 {LANE_ADDRESSES}, [sp, #{_FIRST_ADDRESSES}]"]
    lines += [f"ldr {_TAPS}, [sp, #{blocks.SOURCE}]", f"ldrd {_OFFSET}, {_PLANES}, [sp, #{blocks.ARGUMENTS}]"]
    lines += [
        f"ldr {_LINES}, [sp, #{blocks.ARGUMENTS + 8}]",
        f"sub {_OFFSET}, {_OFFSET}, {FILTERS_LEFT}, lsl #{size - 1}",
    ]
    lines += [f"vctp.{8 * size} {FILTERS_LEFT}"] * (channels < lanes)
    load, reach = ("vldrb.u8", BYTE_REACH) if channels * size % 4 else ("vldrw.u32", WORD_REACH)
    registers = ", ".join(f"q{index}" for index in range(word_taps))
    stores = [f"vst{word_taps}{part}.{8 * size} {{{registers}}}, [{_PLANE}]" for part in range(word_taps)]
    for first in range(0, job.taps, word_taps):
        columns = _COLUMNS[: min(job.taps - first, word_taps)]
        lines.append(
            f"ldm {_TAPS}!, {{{', '.join(columns)}}}" if len(columns) > 1 else f"ldr {columns[0]}, [{_TAPS}], #4"
        )
        lines += [f"add {column}, {_OFFSET}" for column in columns]
        steps = [step_over(f"{load} q{index}", column, channels * size, reach) for index, column in enumerate(columns)]
        loads = list(itertools.chain(*steps))
        body = [*([predicated(loads)] if channels < lanes else loads), *stores, *move(_PLANE, line)]
        lines += [f"addw {_PLANE}, {_PLANES}, #{first // word_taps * plane}", *repeat_as_told(_LINES, body)]
    return [*lines, f"{Label.FILLED}:"]
