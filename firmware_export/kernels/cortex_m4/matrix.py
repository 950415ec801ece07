"""Convolutions and dense layers as products of a widened window with groups of filters.

Each layer gets the window, the tiles, the unrolling and the staging of weights that its costs favour.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from firmware_export.c.unit import Unit, render
from firmware_export.kernels import costs
from firmware_export.kernels.cortex_m4 import tiles
from firmware_export.kernels.cortex_m4.assembly import HELPERS, define, wants_raw_sums
from firmware_export.kernels.cortex_m4.rescaling import Rescaling
from firmware_export.kernels.cortex_m4.tiles import MatrixShape, Staging, Tiling
from firmware_export.kernels.jobs import Code, ConvolutionJob
from firmware_export.kernels.windows import Planes, as_nibbles, filter_groups

_CALL_CYCLES = 120
_LEAST_CENTRED_FILTERS = 16
_MOST_CENTRED_ROWS = 48  # a taller column gains too little by leaving out its padding
_SHARED_WORD_BITS = 8


@dataclass(frozen=True, eq=False)
class MatrixPlan:
    planes: Planes
    shape: MatrixShape
    rescaling: Rescaling | None
    piece: int  # rows at a time
    tilings: list[Tiling]  # of the pieces before the last, if there are any, and of the last
    cycles: float
    flash_bytes: int
    work_bytes: int

    @property
    def score(self) -> tuple[int, float]:
        return costs.score(self.planes.job, self.cycles, self.flash_bytes, self.work_bytes)

    def write(self, unit: Unit) -> Code:
        job, tiling = self.planes.job, self.tilings[0]
        records = _pack(self, tiling.pairs, tiling.staging)
        unit.include(HELPERS)
        body = render(
            "kernels/cortex_m4/matrix.c.j2",
            job=job,
            planes=self.planes,
            subtracted=job.source.zero_point * (_missing_lines(self.planes) > 0),
            by_words=widens_words(job),
            stride=self.shape.lines,
            piece=self.piece,
            functions=[
                define(unit, "tiles", tiles.PARAMETERS, tiles.function(self.shape, each)) for each in self.tilings
            ],
            width=2 * tiling.pairs,
            staged_words=self.shape.staged_bytes(tiling.pairs, tiling.staging) // 4,
            records=unit.constant(records, "weights"),
            record_count=records.shape[1],
            record_words=records.shape[2],
        )
        return Code(body, self.work_bytes)


def sharing_of(job: ConvolutionJob) -> tuple[bool, Rescaling | None]:
    """Whether two filters can share a word, which holds 256 times the second's weight and sum; and the rescaling."""
    shared = bool(job.largest_sums.max() < 2**23 and job.weights.min() > -128)
    return shared, Rescaling.of(job, _SHARED_WORD_BITS if shared else 30)


def matrix_plans(job: ConvolutionJob) -> Iterator[MatrixPlan]:
    shared, rescaling = sharing_of(job)
    if (rescaling or wants_raw_sums(job)) and job.group_filters >= 2:
        for size in Planes.sizes(job):
            yield from _plans(Planes(job, size), rescaling, shared=shared)


def _plans(planes: Planes, rescaling: Rescaling | None, *, shared: bool) -> Iterator[MatrixPlan]:
    job, apart = planes.job, planes.size == 1
    rows, nibbles = job.rows * job.steps, job.four_bits and shared
    stagings: tuple[Staging, ...] = ("none", "copy", "nibbles") if nibbles else ("none", "copy")
    for piece in _pieces(planes):
        shape = MatrixShape(
            planes.count,
            planes.lines(piece),
            planes.size,
            planes.stride,
            1 if apart else job.window.dilation,
            job.filters * job.target.dtype.itemsize,
            shared,
            rescaling.rounding if rescaling else None,
            rescaling.common if rescaling else (),
        )
        earlier = (rows - 1) // piece
        kinds = [(piece, earlier, 0)] * (earlier > 0) + [(rows - earlier * piece, 1, _missing_lines(planes))]
        best: dict[tuple[int, Staging], dict[int, tuple[float, Tiling, float]]] = {}
        for kind, (height, count, missing) in enumerate(kinds):
            around = _widening_cycles(planes, height) + _CALL_CYCLES
            for tiling in tiles.tilings(shape, height, missing, job.group_filters, stagings):
                turns = -(-job.group_filters // (2 * tiling.pairs))
                cycles = count * job.groups * (turns * tiling.cycles + around + tiling.code_bytes * costs.BYTE_WAIT)
                option = costs.score(job, cycles, tiling.code_bytes, 0)[1], tiling, cycles
                rivals = best.setdefault((tiling.pairs, tiling.staging), {})
                rivals[kind] = min(rivals.get(kind, option), option)
        for (pairs, staging), options in best.items():
            if len(options) == len(kinds):
                _, chosen, cycles_each = zip(*options.values(), strict=True)
                records = job.groups * job.slices * -(-job.group_filters // (2 * pairs))
                flash = 4 * records * shape.flash_words(pairs, staging) + sum(each.code_bytes for each in chosen)
                work = 4 * shape.planes * shape.lines + shape.staged_bytes(pairs, staging)
                yield MatrixPlan(planes, shape, rescaling, piece, list(chosen), sum(cycles_each), flash, work)


def _missing_lines(planes: Planes) -> int:
    """How many lines of padding the last tile may leave out. If any, the window has the zero point subtracted."""
    job, window = planes.job, planes.job.window
    missing = window.extent(job.rows) - window.before - job.source.shape[0]
    suits = (
        planes.size == window.size and job.source.dtype == np.int8 and not job.raw and job.rows <= _MOST_CENTRED_ROWS
    )
    free = widens_words(job) or job.filters >= _LEAST_CENTRED_FILTERS  # single bytes take an instruction more
    return missing if suits and free and 0 < missing < window.span else 0


def widens_words(job: ConvolutionJob) -> bool:
    return job.group_channels * job.source.dtype.itemsize % 4 == 0


def _widening_cycles(planes: Planes, rows: int) -> float:
    job = planes.job
    return (
        planes.count * planes.lines(rows) * (3.5 if widens_words(job) else 9)
        + 25 * planes.chunks * job.taps * job.steps
    )


def _pieces(planes: Planes) -> set[int]:
    """Heights that keep to the allowance, with and without room for a staged record."""
    if planes.job.steps > 1:
        return {planes.job.rows * planes.job.steps}
    return {planes.even_piece(staged, tile) for staged in (0, 4 * planes.count * planes.size + 40) for tile in (1, 3)}


def _pack(plan: MatrixPlan, pairs: int, staging: Staging) -> np.ndarray:
    """uint32 (groups or slices, records, words). A last record that would stick out moves back, and repeats filters."""
    job, shape, rescaling = plan.planes.job, plan.shape, plan.rescaling
    filters = filter_groups(job, 2 * pairs)
    # Widening a word gives its even bytes and then its odd ones.
    order = (0, 2, 1, 3) if widens_words(job) and job.source.dtype == np.int8 else (0,)
    weights = plan.planes.weights(order)[:, :, shape.order][filters]
    first, second = (np.moveaxis(weights[:, half::2], 1, 3).reshape(len(filters), -1) for half in (0, 1))
    if staging == "nibbles":
        words = as_nibbles(np.stack([first, second], axis=-1).reshape(len(filters), -1))
    else:
        words = (256 * second + (first if shape.shared else first & 255)).astype("<i2", order="C").view("<i4")
    records = as_records(words, job.bias if _missing_lines(plan.planes) else job.folded_bias, filters, shape, rescaling)
    return records.reshape(job.groups * job.slices, -1, records.shape[1])


def as_records(
    words: np.ndarray, bias: np.ndarray, filters: np.ndarray, shape: MatrixShape, rescaling: Rescaling | None
) -> np.ndarray:
    """uint32 (records, words): the weights of each row of `filters`, between their biases and their constants."""
    parts = [words]
    if rescaling:
        biases, gains = bias[filters], rescaling.gains[filters]
        if shape.shared:
            biases[:, 1::2] = 256 * biases[:, 1::2] + biases[:, ::2]
            gains[:, 1::2] = _SHARED_WORD_BITS - gains[:, 1::2]
        constants = [*[gains[..., None]] * (not rescaling.rounding.doubled), rescaling.constants[filters]]
        parts = [biases, words, *[np.concatenate(constants, axis=2).reshape(len(filters), -1)] * (not shape.common)]
    return np.hstack(parts).astype(np.uint32)
