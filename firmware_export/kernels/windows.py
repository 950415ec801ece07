"""Geometry that kernels share: how columns become a window, and where a depthwise filter hangs over their ends."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from firmware_export.kernels import costs
from firmware_export.kernels.jobs import ConvolutionJob

Taps = tuple[int, ...]  # the positions down the filter that fall inside the column, for one output row

_MOST_SHARED_LINES = 8  # a taller filter is cut into chunks, to keep its loop in the cache


@dataclass(frozen=True, eq=False)
class Planes:
    """A window with a plane for each one or two inputs of a line, which holds those inputs of every line.

    Each chunk of the filter's height has planes of its own, as each tap has.
    """

    job: ConvolutionJob
    size: int  # of a chunk. With 1, each line of the window is the whole patch of an output row
    inputs: int = 2  # in an entry of a plane, which is then a word; a single one takes a byte

    @staticmethod
    def sizes(job: ConvolutionJob, most: int = _MOST_SHARED_LINES) -> list[int]:
        """Those worth trying, the one that shares most last."""
        window = job.window
        if job.rows == 1 or job.steps > 1 or window.span <= window.stride:
            return [1]
        return sorted({1, -(-window.size // -(-window.size // most))})

    @property
    def chunks(self) -> int:
        return -(-self.job.window.size // self.size)

    @property
    def count(self) -> int:
        return -(-self.chunks * self.job.taps * self.job.group_channels // self.inputs)

    @property
    def line_bytes(self) -> int:
        return self.count * self.inputs**2

    @property
    def skip(self) -> int:
        """How far apart in a column the window's lines are."""
        return self.job.window.stride if self.size == 1 else 1

    @property
    def stride(self) -> int:
        """How far apart in the window the output rows' lines are."""
        return self.job.window.stride // self.skip

    @property
    def pads(self) -> bool:
        return self.job.pads or self.job.window.size % self.size > 0

    def lines(self, rows: int) -> int:
        return rows if self.size == 1 else replace(self.job.window, size=self.size).extent(rows)

    def even_piece(self, other_bytes: int, multiple: int = 1) -> int:
        """The rows of the fewest pieces whose window keeps to the allowance. If it fits, a multiple of `multiple`."""
        rows, lines = self.job.rows, (costs.work_limit(self.job) - other_bytes) // self.line_bytes
        most = max((lines - self.lines(1)) // self.stride + 1, 1)
        even = -(-rows // -(-rows // most))
        return min(even + -even % multiple, rows) if even + -even % multiple <= most else even

    def weights(self, order: Sequence[int] = (0,)) -> np.ndarray:
        """(filters, planes, size, inputs). Each run of so many inputs is put in `order`."""
        job, filters = self.job, len(self.job.weights)
        tall = np.pad(job.weights.astype(np.int32), ((0, 0), (0, -job.window.size % self.size), (0, 0), (0, 0)))
        runs = (
            tall.reshape(filters, self.chunks, self.size, -1).swapaxes(1, 2).reshape(filters, self.size, -1, len(order))
        )
        flat = runs[..., order].reshape(filters, self.size, -1)
        whole = np.pad(flat, ((0, 0), (0, 0), (0, -flat.shape[2] % self.inputs)))
        return whole.reshape(filters, self.size, -1, self.inputs).swapaxes(1, 2)


def filter_groups(job: ConvolutionJob, width: int) -> np.ndarray:
    """(records of all groups or slices, width). A last record that would stick out moves back, and repeats filters."""
    starts = np.minimum(np.arange(0, job.group_filters, width), job.group_filters - width)
    return np.add.outer(np.add.outer(np.arange(0, len(job.weights), job.group_filters), starts).ravel(), range(width))


def as_nibbles(weights: np.ndarray) -> np.ndarray:
    """Each row as words of eight weights plus 8: four in the low nibbles, and the next four in the high ones."""
    nibbles = np.pad(weights + 8, ((0, 0), (0, -weights.shape[1] % 8))).reshape(len(weights), -1, 2, 4)
    return (nibbles[:, :, 0] + 16 * nibbles[:, :, 1]).astype(np.uint8).reshape(len(weights), -1).view("<i4")


class Overhang:
    """A depthwise row at the edge skips the products with padding, and starts from a bias that makes up for them."""

    def __init__(self, job: ConvolutionJob) -> None:
        self.job, window = job, job.window
        self.rows: list[Taps] = [
            tuple(k for k in range(window.size) if 0 <= top + k * window.dilation < job.source.shape[0])
            for top in range(-window.before, job.rows * window.stride - window.before, window.stride)
        ]
        self.kinds = list(dict.fromkeys(self.rows))

    def biases(self) -> np.ndarray:
        """(channels, kinds)"""
        job = self.job
        skipped = [np.delete(job.weights, kind, axis=1).sum((1, 2, 3), np.int64) for kind in self.kinds]
        return job.folded_bias[:, None] + job.source.zero_point * np.stack(skipped, axis=1)

    def runs(self, tallest: int) -> Iterator[tuple[range, Sequence[Taps]]]:
        """For each run of like tiles, their first rows and one tile's taps."""
        tiles = np.array_split(np.arange(self.job.rows), -(-self.job.rows // tallest))
        for taps, run in itertools.groupby(tiles, lambda rows: self.rows[rows[0] : rows[-1] + 1]):
            starts = [int(rows[0]) for rows in run]
            yield range(starts[0], starts[-1] + 1, len(taps)), taps

    def uses(self, tile: Sequence[Taps]) -> list[tuple[int, int, int]]:
        """Each product of a tile with one column, as its line, row and position down the filter, by line."""
        window = self.job.window
        return sorted(
            (row * window.stride + k * window.dilation, row, k) for row, kind in enumerate(tile) for k in kind
        )
