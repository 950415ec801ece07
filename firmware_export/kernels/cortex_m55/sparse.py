"""Pruned weights: only the non-zero ones are in flash, and each tile's are spread out in RAM before its rows run.

Dot products over the zeros cost far less than skipping them one by one would. The list of a tile's weights is cut into
eight equal parts, one a lane, so that each lane finds its next place by adding one gap.
"""

import numpy as np

from firmware_export.kernels.cortex_m4.assembly import Label
from firmware_export.kernels.cortex_m55 import blocks
from firmware_export.kernels.cortex_m55.assembly import VECTOR, move, repeat, repeat_as_told
from firmware_export.kernels.cortex_m55.products import WEIGHTS
from firmware_export.kernels.cortex_m55.tiling import Patch, Tile
from firmware_export.kernels.jobs import ConvolutionJob
from firmware_export.kernels.portable.convolution import LEAST_SPARSE_SAVING

GAP_BITS = (4, 8)
_LANES = 8
_TILE_BYTES = 2048  # of RAM; one filter alone may take twice as much
_CODE_BYTES = 96
_CLEARED, _TURNS, _SPREAD = "r0", "r0", "r2"


def may_pay(job: ConvolutionJob) -> bool:
    """Spreading costs time, so flash must be short. The encoding takes at least a byte and a half for each weight."""
    return job.allowance.short_of_flash and pays(job, job.weights.size - 1.5 * np.count_nonzero(job.weights))


def pays(job: ConvolutionJob, saved_bytes: float) -> bool:
    return saved_bytes - _CODE_BYTES > LEAST_SPARSE_SAVING * job.weights.size


def widest_tile(patch: Patch) -> int:
    """The most filters that may be spread out at once, or 0 if one is too long."""
    length = patch.vectors * patch.lanes
    return max(_TILE_BYTES // length, length <= 2 * _TILE_BYTES)


def encode(weights: np.ndarray, gap_bits: int) -> bytes:
    """The count of turns, each lane's first place, and for each turn two gaps and two weights a lane."""
    # After each weight come zeros at the longest gap, until the next weight is within reach.
    kept = np.trim_zeros(weights, "b") != 0
    indices = np.arange(len(kept))
    since = indices - np.maximum.accumulate(indices * kept)
    places = np.flatnonzero(kept | ((indices > 0) & (since % (2**gap_bits - 1) == 0)))
    values, gaps = weights[places], np.diff(places, prepend=0).astype(np.uint8)
    turns = -(-len(values) // (2 * _LANES))
    if not turns:
        return bytes(4 + 2 * _LANES)
    filling = 0, 2 * _LANES * turns - len(values)  # which writes the last weight again
    values, gaps = np.pad(values, filling, "edge").reshape(_LANES, turns, 2), np.pad(gaps, filling).reshape(_LANES, -1)
    starts = np.cumsum(gaps.sum(1)) - gaps.sum(1)
    pairs = gaps.reshape(_LANES, turns, 2).transpose(1, 2, 0)
    gap_bytes = pairs[:, :1] | pairs[:, 1:] << 4 if gap_bits == 4 else pairs
    body = np.concatenate([gap_bytes, values.transpose(1, 2, 0).view(np.uint8)], axis=1)
    return turns.to_bytes(4, "little") + starts.astype("<u2").tobytes() + body.tobytes()


def hooks(tile: Tile, gap_bits: int, offset: int) -> blocks.Hooks:
    """The weights are spread out at `offset` in the work area."""
    lines = [
        f"ldr {_SPREAD}, [sp, #{blocks.WORK}]",
        *move(_SPREAD, offset),
        f"mov {_CLEARED}, {_SPREAD}",
        "vmov.i32 q0, #0",
    ]
    turns, rest = divmod(-(-tile.weight_bytes // VECTOR), 8)
    clear = [f"vstrw.32 q0, [{_CLEARED}], #{VECTOR}"]
    lines += [*repeat(turns, clear * 8, label=Label.ELEMENTS), *clear * rest]
    lines += [f"ldr {_TURNS}, [{WEIGHTS}], #4", f"vldrw.u32 q0, [{WEIGHTS}], #{VECTOR}"]
    # The places are in q0, a turn's two gaps in q1 and q2, and the weights in q3.
    first, second, weights = (f"vldrb.u16 q{vector}, [{WEIGHTS}], #{_LANES}" for vector in (1, 2, 3))
    if gap_bits == 4:
        lines.append("vmov.i16 q4, #15")
        turn = [second, "vand q1, q2, q4", weights, "vshr.u16 q2, q2, #4", "vadd.i16 q0, q0, q1"]
    else:
        turn = [first, "vadd.i16 q0, q0, q1", second, weights]
    store = f"vstrb.16 q3, [{_SPREAD}, q0]"
    lines += repeat_as_told(_TURNS, [*turn, store, weights, "vadd.i16 q0, q0, q2", store])
    lines += [f"str {WEIGHTS}, [sp, #{blocks.FREE}]", f"mov {WEIGHTS}, {_SPREAD}"]
    return blocks.Hooks(before_tile=lines, after_tile=[f"ldr {WEIGHTS}, [sp, #{blocks.FREE}]"])
