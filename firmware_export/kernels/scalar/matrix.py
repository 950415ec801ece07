"""Convolutions and dense layers as products of a window with groups of filters.

On Arm cores, one multiplication gives the sum of two products: see ADD_TWO_PRODUCTS. The weights stay bytes in flash,
and a group's are paired in RAM before its rows run, which pays from three rows on.
"""

import numpy as np

from firmware_export.c.unit import Unit, render
from firmware_export.kernels.costs import skips_zeros
from firmware_export.kernels.jobs import Code, ConvolutionJob
from firmware_export.kernels.scalar.core import HELPERS, ScalarCore, rescaling_constants
from firmware_export.kernels.windows import Planes, as_nibbles, filter_groups

_LEAST_PAIRED_ROWS = 3
_WIDEST_TILE = 8
_MINOR_SHARE = 0.02  # of the MACs; a layer with less is not unrolled
_REACH = 2000  # bytes


def convolve(core: ScalarCore, job: ConvolutionJob, unit: Unit) -> Code | None:
    constants = rescaling_constants(job)
    raw = job.raw and job.source.dtype == np.int8 and job.target.dtype == np.int32
    if (constants is None and not raw) or job.group_filters < 2:
        return None
    if skips_zeros(job, core.sparse_density):
        return None
    paired = core.paired_tile if job.rows >= _LEAST_PAIRED_ROWS and job.weights.min() > -128 else None
    tallest, width = paired or core.tile
    if job.rows < tallest:  # the sums that the rows leave free go to more filters
        tallest, width = job.rows, min(tallest * width // job.rows, _WIDEST_TILE, width + 4 // job.rows + 1)
    width = min(range(1, min(width, job.group_filters) + 1), key=lambda n: -(-job.group_filters // n) * (n + 0.5))
    turn = max(core.products_a_turn // (tallest * width), 1)
    planes = Planes(job, Planes.sizes(job, max(turn, 3))[-1], 2 if paired else 1)

    filters = filter_groups(job, width)
    weights: np.ndarray = np.moveaxis(planes.weights()[filters], 1, 3).reshape(len(filters), -1)
    nibbles = job.four_bits and (job.rows >= _LEAST_PAIRED_ROWS or job.allowance.short_of_flash)
    weights = np.pad(weights, ((0, 0), (0, -weights.shape[1] % (8 if nibbles else 4))))
    if paired:  # a pair's weights go the other way round from its inputs
        weights = weights.reshape(len(filters), -1, 4)[..., [1, 3, 0, 2]].reshape(weights.shape)
    parts = [as_nibbles(weights) if nibbles else (weights + 128 * bool(paired)).astype(np.uint8, order="C").view("<i4")]
    if constants is not None:
        parts.append(np.hstack([job.folded_bias[:, None], constants])[filters].reshape(len(filters), -1))
    records = np.hstack(parts).astype(np.int32).reshape(job.groups * job.slices, -1, sum(p.shape[1] for p in parts))

    staged_bytes = weights.shape[1] * (2 if paired else nibbles)
    piece = planes.even_piece(staged_bytes + 4 * width * job.rows, tallest)
    piece = max(piece - piece % job.pool, job.pool)
    unit.include(HELPERS)
    values = {"job": job, "planes": planes, "width": width, "paired": bool(paired)}
    # A pointwise layer reads its column where it lies, if a tile's rows are within reach of a load.
    row_bytes = job.window.stride * job.channels
    direct = not (paired or job.pads) and job.taps == job.window.size == 1 and (tallest - 1) * row_bytes < _REACH
    values |= {"direct": direct, "plane_stride": 1 if direct else planes.lines(piece)}
    values |= {"row_stride": row_bytes if direct else planes.stride}
    values |= {"weight_words": parts[0].shape[1], "raw": constants is None, "nibbles": nibbles}
    unroll = max(turn // planes.size, 1) if job.share > _MINOR_SHARE and not job.allowance.short_of_flash else 1
    unroll = min(range(unroll, unroll // 2, -1), key=lambda count: planes.count % count > 0)
    values |= {"core": core, "unroll": unroll}
    element = "pair" if paired else "int8_t"
    shortest = {rows % tallest for rows in (piece, job.rows % piece)}
    tiles, finishers = {}, {}
    for rows in sorted({min(piece, tallest), *shortest} - {0}):
        parameters = f"const {element} *x, const {element} *w, const int32_t *constants, int32_t *sums"
        tiles[rows] = unit.function("tile", parameters, render("kernels/scalar/tile.c.j2", rows=rows, **values))
    for rows in sorted({piece, job.rows % piece} - {0}) if constants is not None else ():
        parameters = "const int32_t *sums, const int32_t *constants, int8_t *out"
        finishers[rows] = unit.function("finish", parameters, render("kernels/scalar/finish.c.j2", rows=rows, **values))
    body = render(
        "kernels/scalar/matrix.c.j2",
        records=unit.constant(records, "weights"),
        record_count=records.shape[1],
        record_words=records.shape[2],
        staged_bytes=staged_bytes,
        piece=piece,
        tiles=tiles,
        finishers=finishers,
        element=element,
        **values,
    )
    return Code(body, staged_bytes + 4 * width * piece + planes.line_bytes * planes.lines(piece) * (not direct))
