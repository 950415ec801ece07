"""Convolutions of every precision in plain C, over all weights or over the non-zero ones."""

import itertools
from dataclasses import dataclass

import numpy as np

from firmware_export.c.unit import Unit, render
from firmware_export.ir.network import C_TYPES
from firmware_export.kernels.jobs import Code, ConvolutionJob
from firmware_export.kernels.portable.sums import finisher

# Skipping zeros costs more for each remaining weight than a dense loop does, so it has to save this share of the flash.
LEAST_SPARSE_SAVING = 0.2
_SPARSE_CODE_BYTES = 128
_MOST_ROWS = 8


@dataclass(frozen=True)
class SparseWeights:
    """Each filter's non-zero weights in pairs, with the distance of each from the one before it in the window.

    Zero weights bridge the distances that are too long for `gap_bits`, and fill the last pair.
    """

    values: np.ndarray
    gaps: np.ndarray  # uint8; with 4 bits a gap, the first of a pair lies in the low bits
    pairs: np.ndarray  # how many each filter has
    gap_bits: int

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.gaps.nbytes + self.pairs.nbytes


def sparse_weights(job: ConvolutionJob) -> SparseWeights | None:
    """The smaller of the two encodings, if it is worth using."""
    budget = job.weights.nbytes * (1 - LEAST_SPARSE_SAVING) - _SPARSE_CODE_BYTES
    if not 0 < np.count_nonzero(job.weights) * (job.weights.itemsize + 0.5) < budget:
        return None
    best = min((_encode(job, gap_bits) for gap_bits in (4, 8)), key=lambda encoding: encoding.nbytes)
    return best if best.nbytes < budget else None


def _encode(job: ConvolutionJob, gap_bits: int) -> SparseWeights:
    line, longest = job.taps * job.group_channels, 2**gap_bits - 1
    values, gaps = [], []
    for weights in job.weights.reshape(len(job.weights), -1):
        kept = np.flatnonzero(weights)
        distances = np.diff(kept // line * line * job.window.dilation + kept % line, prepend=0)
        bridges = np.maximum(distances - 1, 0) // longest
        places = np.cumsum(bridges + 1) - 1
        count = int(bridges.sum()) + len(kept)
        values.append(np.zeros(count + count % 2, weights.dtype))
        gaps.append(np.where(np.arange(count + count % 2) < count, longest, 0).astype(np.uint8))
        values[-1][places], gaps[-1][places] = weights[kept], distances - bridges * longest
    pairs, joined = np.array([len(entries) // 2 for entries in values]), np.concatenate(gaps)
    packed = joined[::2] | joined[1::2] << 4 if gap_bits == 4 else joined
    return SparseWeights(np.concatenate(values), packed, pairs.astype(np.min_scalar_type(pairs.max())), gap_bits)


def _tile(job: ConvolutionJob, *, sparse: bool) -> tuple[int, int]:
    """The rows and filters whose sums are kept in registers together, for the fewest loads and products."""
    registers = max({"float32": 16, "int32": 8, "int64": 4}[job.sum_type.name], job.pool)
    weight_cost = 3 if sparse or (job.sum_type.kind == "f" and job.weights.dtype != job.sum_type) else 1

    def cost(tile: tuple[int, int]) -> int:
        rows, filters = tile
        tiles = -(-job.rows // rows) * -(-job.group_filters // filters)
        return tiles * (rows * filters + rows + filters * weight_cost + 2)

    row_counts = range(job.pool, min(job.rows, _MOST_ROWS) + 1, job.pool)
    tiles = itertools.product(row_counts, range(1, 2 if sparse else min(job.group_filters, 4) + 1))
    return min((tile for tile in tiles if tile[0] * tile[1] <= registers), key=cost)


def convolve(job: ConvolutionJob, unit: Unit) -> Code:
    sparse, arrays = sparse_weights(job), {"weights": job.weights}
    if sparse:
        arrays = {"weights": sparse.values, "gaps": sparse.gaps, "pairs": sparse.pairs}
        if job.slices > 1:
            counts = sparse.pairs.reshape(job.slices, -1).sum(1, np.int32)
            arrays["starts"] = np.cumsum(counts, dtype=np.int32) - counts
    tile_rows, tile_filters = _tile(job, sparse=bool(sparse))
    gathers = job.taps > 1 or job.groups > 1 or job.pads
    body = render(
        "kernels/portable/convolution.c.j2",
        job=job,
        names={role: unit.constant(array, role) for role, array in arrays.items()},
        sum_type=C_TYPES[job.sum_type.name],
        finish=finisher(job, unit),
        sparse=sparse,
        gathers=gathers,
        tile_rows=tile_rows,
        tile_filters=tile_filters,
    )
    window_size = job.window.extent(tile_rows) * job.taps * job.group_channels
    return Code(body, gathers * window_size * job.source.dtype.itemsize)


def convolve_if_sparse(job: ConvolutionJob, unit: Unit) -> Code | None:
    """For a target to put before its dense kernels."""
    return convolve(job, unit) if sparse_weights(job) else None
