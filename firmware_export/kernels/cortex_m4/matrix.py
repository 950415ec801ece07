"""Convolutions and dense layers as products of a widened window with groups of filters.

Each layer gets the window, the tiles, the unrolling and the staging of weights that its costs favour.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from firmware_export.c.unit import Unit, render
from firmware_export.kernels import costs
from firmware_export.kernels.cortex_m4 import tiles
from firmware_export.kernels.cortex_m4.assembly import HELPERS, define, wants_raw_sums
from firmware_export.kernels.cortex_m4.rescaling import Rescaling
from firmware_export.kernels.cortex_m4.tiles import Product, Staging, Tiling
from firmware_export.kernels.jobs import Code, ConvolutionJob

_MOST_SHARED_LINES = 8  # a taller filter is cut into chunks, to keep its loop in the cache
_CALL_CYCLES = 120
_SHARED_WORD_BITS = 8


@dataclass(frozen=True, eq=False)
class Widening:
    """How columns become a window. Each chunk of the filter's height has planes of its own, as each tap has."""

    job: ConvolutionJob
    size: int  # of a chunk. With 1, each line of the window is the whole patch of an output row

    @property
    def chunks(self) -> int:
        return -(-self.job.window.size // self.size)

    @property
    def planes(self) -> int:
        return -(-self.chunks * self.job.taps * self.job.group_channels // 2)

    @property
    def skip(self) -> int:
        """How far apart in a column the window's lines are."""
        return self.job.window.stride if self.size == 1 else 1

    @property
    def by_words(self) -> bool:
        return self.job.group_channels * self.job.source.dtype.itemsize % 4 == 0

    def lines(self, rows: int) -> int:
        return rows if self.size == 1 else replace(self.job.window, size=self.size).extent(rows)

    def cycles(self, rows: int) -> float:
        calls = self.chunks * self.job.taps * self.job.steps
        return self.planes * self.lines(rows) * (3.5 if self.by_words else 9) + 25 * calls

    def weights(self) -> np.ndarray:
        """(filters, planes, size, 2)"""
        job, count = self.job, len(self.job.weights)
        tall = np.pad(job.weights.astype(np.int32), ((0, 0), (0, -job.window.size % self.size), (0, 0), (0, 0)))
        flat = tall.reshape(count, self.chunks, self.size, -1).swapaxes(1, 2).reshape(count, self.size, -1)
        if self.by_words and job.source.dtype == np.int8:  # widening a word gives its even bytes and then its odd ones
            flat = flat.reshape(count, self.size, -1, 2, 2).swapaxes(3, 4).reshape(flat.shape)
        return np.pad(flat, ((0, 0), (0, 0), (0, flat.shape[2] % 2))).reshape(count, self.size, -1, 2).swapaxes(1, 2)


@dataclass(frozen=True, eq=False)
class MatrixPlan:
    widening: Widening
    product: Product
    rescaling: Rescaling | None
    piece: int  # rows at a time
    tilings: dict[int, Tiling]  # by rows: of a whole piece, and of a shorter last one
    cycles: float
    flash_bytes: int
    work_bytes: int

    @property
    def score(self) -> tuple[int, float]:
        return costs.score(self.widening.job, self.cycles, self.flash_bytes, self.work_bytes)

    def write(self, unit: Unit) -> Code:
        job, tiling = self.widening.job, self.tilings[self.piece]
        records = _pack(self, tiling.pairs, tiling.staging)
        unit.include(HELPERS)
        body = render(
            "kernels/cortex_m4/matrix.c.j2",
            job=job,
            widening=self.widening,
            stride=self.product.lines,
            piece=self.piece,
            functions={
                rows: define(unit, "tiles", tiles.PARAMETERS, tiles.function(self.product, tiling))
                for rows, tiling in self.tilings.items()
            },
            width=2 * tiling.pairs,
            staged_words=self.product.staged_bytes(tiling.pairs, tiling.staging) // 4,
            records=unit.constant(records, "weights"),
            record_count=records.shape[1],
            record_words=records.shape[2],
        )
        return Code(body, self.work_bytes)


def convolve(job: ConvolutionJob, unit: Unit) -> Code | None:
    plan = best_plan(job)
    return plan.write(unit) if plan else None


def best_plan(job: ConvolutionJob) -> MatrixPlan | None:
    if job.source.dtype.kind != "i":
        return None
    # The shared word holds 256 times the second filter's weight and sum, and neither may overflow.
    shared = bool(job.largest_sums.max() < 2**23 and job.weights.min() > -128)
    rescaling = Rescaling.of(job, _SHARED_WORD_BITS if shared else 30)
    if not (rescaling or wants_raw_sums(job)) or job.group_filters < 2:
        return None
    window, sizes = job.window, {1}
    if job.rows > 1 and job.steps == 1 and window.span > window.stride:
        sizes.add(-(-window.size // -(-window.size // _MOST_SHARED_LINES)))
    plans = (plan for size in sorted(sizes) for plan in _plans(Widening(job, size), rescaling, shared=shared))
    return min(plans, key=lambda plan: plan.score, default=None)


def _plans(widening: Widening, rescaling: Rescaling | None, *, shared: bool) -> Iterator[MatrixPlan]:
    job, apart = widening.job, widening.size == 1
    rows, nibbles = job.rows * job.steps, job.weights.min() >= -8 and job.weights.max() < 8 and shared
    stagings: tuple[Staging, ...] = ("none", "copy", "nibbles")[: 2 + int(nibbles)]
    for piece in _pieces(widening):
        product = Product(
            widening.planes,
            widening.lines(piece),
            widening.size,
            1 if apart else job.window.stride,
            1 if apart else job.window.dilation,
            job.filters * job.target.dtype.itemsize,
            shared,
            rescaling.rounding if rescaling else None,
            tuple(rescaling.constants[0].tolist()) if rescaling and rescaling.uniform else (),
        )
        counts = {piece: rows // piece} | ({rows % piece: 1} if rows % piece else {})
        best: dict[tuple[int, Staging], dict[int, tuple[float, Tiling, float]]] = {}
        for height, count in counts.items():
            for tiling in tiles.tilings(product, height, job.group_filters, stagings):
                turns = -(-job.group_filters // (2 * tiling.pairs))
                cycles = count * job.groups * (turns * tiling.cycles + widening.cycles(height) + _CALL_CYCLES)
                cycles += tiling.code_bytes * costs.BYTE_WAIT * count * job.groups
                option = costs.score(job, cycles, tiling.code_bytes, 0)[1], tiling, cycles
                rivals = best.setdefault((tiling.pairs, tiling.staging), {})
                rivals[height] = min(rivals.get(height, option), option)
        for (pairs, staging), chosen in best.items():
            if len(chosen) == len(counts):
                records = job.groups * job.slices * -(-job.group_filters // (2 * pairs))
                yield MatrixPlan(
                    widening,
                    product,
                    rescaling,
                    piece,
                    {height: tiling for height, (_, tiling, _) in chosen.items()},
                    sum(cycles for _, _, cycles in chosen.values()),
                    4 * records * product.flash_words(pairs, staging)
                    + sum(t.code_bytes for _, t, _ in chosen.values()),
                    4 * product.planes * product.lines + product.staged_bytes(pairs, staging),
                )


def _pieces(widening: Widening) -> set[int]:
    """Even heights that keep to the allowance, with and without room for a staged record."""
    job = widening.job
    if job.steps > 1:
        return {job.rows * job.steps}
    heights = set()
    for staged in (0, 4 * widening.planes * widening.size + 40):
        lines = (costs.work_limit(job) - staged) // (4 * widening.planes)
        most = max((lines - widening.lines(1)) // (widening.lines(2) - widening.lines(1)) + 1, 1)
        even = -(-job.rows // -(-job.rows // most))
        heights |= {even, min(even + -even % 3, job.rows) if even + -even % 3 <= most else even}
    return heights


def _pack(plan: MatrixPlan, pairs: int, staging: Staging) -> np.ndarray:
    """uint32 (groups or slices, records, words). A last record that would stick out moves back, and repeats filters."""
    job, product, rescaling = plan.widening.job, plan.product, plan.rescaling
    starts = np.minimum(np.arange(0, job.group_filters, 2 * pairs), job.group_filters - 2 * pairs)
    filters = np.add.outer(
        np.add.outer(np.arange(0, len(job.weights), job.group_filters), starts).ravel(), range(2 * pairs)
    )
    weights = plan.widening.weights()[:, :, product.order][filters]
    first, second = (np.moveaxis(weights[:, half::2], 1, 3).reshape(len(filters), -1) for half in (0, 1))
    if staging == "nibbles":
        nibbles = np.stack([first, second], axis=-1).reshape(len(filters), -1) + 8
        nibbles = np.pad(nibbles, ((0, 0), (0, -nibbles.shape[1] % 8))).reshape(len(filters), -1, 2, 4)
        words = (nibbles[:, :, 0] + 16 * nibbles[:, :, 1]).astype(np.uint8).reshape(len(filters), -1).view("<i4")
    else:
        words = (256 * second + (first if product.shared else first & 255)).astype("<i2", order="C").view("<i4")
    parts = [words]
    if rescaling:
        biases, gains = job.folded_bias[filters], rescaling.gains[filters]
        if product.shared:
            biases[:, 1::2] = 256 * biases[:, 1::2] + biases[:, ::2]
            gains[:, 1::2] = _SHARED_WORD_BITS - gains[:, 1::2]
        constants = [*[gains[..., None]] * (not rescaling.rounding.doubled), rescaling.constants[filters]]
        parts = [biases, words, *[np.concatenate(constants, axis=2).reshape(len(filters), -1)] * (not product.common)]
    return np.hstack(parts).astype(np.uint32).reshape(job.groups * job.slices, len(starts), -1)
