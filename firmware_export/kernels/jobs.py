"""What a kernel is asked to do, and what it gives back.

A kernel is a Python function `(job, unit) -> Code | None` that writes C for one job, or declines it. Every layer
function has the same parameters, LAYER_PARAMETERS:

    inputs  for a ConvolutionJob or PoolJob, the input columns under the window, oldest first; else one an operand
    output  one column or step
    work    Code.work_bytes of memory, 8-aligned. It lasts between calls only for a job that accumulates
    edges   STARTS on the first step of an accumulation and ENDS on its last; both if the job does not accumulate

A column is (rows, channels). Pointers are aligned to 4 bytes whenever a column's size is a multiple of 4.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from firmware_export.c.unit import Unit
from firmware_export.ir.fixed_point import Rescale
from firmware_export.ir.network import Limits, Value, Window, type_limits
from firmware_export.kernels.allowance import Allowance

LAYER_PARAMETERS = "const void *const *inputs, void *output, void *work, unsigned edges"


@dataclass(frozen=True)
class Code:
    body: str
    work_bytes: int = 0

    def define(self, unit: Unit, role: str) -> str:
        """Add the layer function to `unit`, and give its name."""
        unused = "".join(f"(void){name};\n" for name in ("inputs", "work", "edges") if name not in self.body)
        return unit.function(role, LAYER_PARAMETERS, unused + self.body)


@dataclass(frozen=True, eq=False)
class ColumnJob:
    source: Value  # one column, (rows, channels)
    target: Value
    window: Window  # down the column
    taps: int  # how many columns `inputs` holds
    limits: Limits

    @property
    def channels(self) -> int:
        return self.source.shape[1]


@dataclass(frozen=True, eq=False)
class PoolJob(ColumnJob):
    """A column of padding is a null pointer."""

    kind: Literal["max", "mean"]
    accumulated: int = 0  # how many calls, of one column each, give an output; 0 if one call does


@dataclass(frozen=True, eq=False)
class ConvolutionJob(ColumnJob):
    """A column of padding holds the zero point. A dense layer is a convolution of size 1 with one tap."""

    weights: np.ndarray  # (filters, window.size, taps, channels of a group)
    bias: np.ndarray
    rescale: Rescale | None
    weight_scales: np.ndarray | None
    pool: int = 1  # each row of the target is the maximum of so many rows of the convolution
    share: float = 1.0  # of the network's MACs. Unrolling a layer with a small one costs flash and gains little
    slices: int = 1  # `weights` holds so many sets of filters, of which a call uses number `edges / SLICE`
    raw: bool = False  # the target takes the bare sums of products of stored values; see portable.sums
    rectified: bool = False  # see Convolution
    steps: int = 1  # see BatchedJob
    allowance: Allowance = Allowance()  # noqa: RUF009 (it is frozen)

    @property
    def rows(self) -> int:
        """Before pooling."""
        return self.target.shape[0] * self.pool

    @property
    def filters(self) -> int:
        return len(self.weights) // self.slices

    @property
    def group_channels(self) -> int:
        return self.weights.shape[3]

    @property
    def groups(self) -> int:
        return self.channels // self.group_channels

    @property
    def group_filters(self) -> int:
        return self.filters // self.groups

    @property
    def pads(self) -> bool:
        return self.window.pads(self.source.shape[0], self.rows)

    @property
    def four_bits(self) -> bool:
        return bool(self.weights.min() >= -8 and self.weights.max() < 8)

    @cached_property
    def folded_bias(self) -> np.ndarray:
        """The bias for sums over stored inputs, from which the zero point has not been subtracted."""
        return self.bias - self.source.zero_point * self._by_filter(self.weights) * (not self.raw)

    @cached_property
    def largest_sums(self) -> np.ndarray:
        """For each filter of an integer layer, a bound on the magnitude of every partial sum."""
        reach = self._by_filter(np.abs(self.weights.astype(np.int16))) * -int(type_limits(self.source.dtype)[0])
        return np.abs(self.folded_bias) + reach

    @property
    def sum_type(self) -> np.dtype:
        if self.source.dtype.kind == "f":
            return self.source.dtype
        return np.dtype(np.int32 if self.largest_sums.max() < 2**31 else np.int64)

    def _by_filter(self, weights: np.ndarray) -> np.ndarray:
        return weights.reshape(self.slices, self.filters, -1).sum((0, 2), np.int64)


class SlicedDenseJob(ConvolutionJob):
    """A dense layer that accumulates: each call brings one slice of its input."""


class BatchedJob(ConvolutionJob):
    """A call gives `steps` columns, one after the other at `output`. `inputs` holds each step's taps in turn."""


Kernel = Callable[[Any, Unit], Code | None]
Kernels = Mapping[type, Sequence[Kernel]]  # by type of job, in order of preference


def first_accepted(kernels: Sequence[Kernel], job: object, unit: Unit) -> Code:
    """The last of `kernels` has to accept every job."""
    return next(code for kernel in kernels if (code := kernel(job, unit)))


def pooled_afterwards(convolve: Kernel, pools: Sequence[Kernel]) -> Kernel:
    """Make a kernel that cannot pool into one that can, through a column in the work area."""

    def kernel(job: ConvolutionJob, unit: Unit) -> Code | None:
        if job.pool == 1:
            return convolve(job, unit)
        column = replace(job.target, shape=(job.rows, job.filters))
        first = convolve(replace(job, target=column, pool=1), unit)
        if not first:
            return None
        pool = PoolJob(column, job.target, Window(job.pool, job.pool), 1, type_limits(column.dtype), "max")
        second = first_accepted(pools, pool, unit)
        column_bytes = -(-column.size * column.dtype.itemsize // 8) * 8
        body = (
            "const void *const column = work;\n"
            f"{first.define(unit, 'convolution')}(inputs, work, (char *)work + {column_bytes}, edges);\n"
            f"{second.define(unit, 'pool')}(&column, output, (char *)work + {column_bytes}, edges);"
        )
        return Code(body, column_bytes + max(first.work_bytes, second.work_bytes))

    return kernel


def with_a_twin(convolve: Kernel) -> Kernel:
    """Make a kernel that needs two filters into one for a single filter, which it then computes twice."""

    def kernel(job: ConvolutionJob, unit: Unit) -> Code | None:
        if len(job.weights) > 1 or job.source.dtype.kind != "i":
            return None
        both, rows = np.zeros(2, int), job.target.size
        twins = replace(
            job, target=replace(job.target, shape=(rows, 2)), weights=job.weights[both], bias=job.bias[both]
        )
        if not (code := convolve(replace(twins, rescale=job.rescale and job.rescale[both]), unit)):
            return None
        element, column_bytes = job.target.c_type, -(-twins.target.nbytes // 8) * 8
        body = (
            f"{code.define(unit, 'twins')}(inputs, work, (char *)work + {column_bytes}, edges);\n"
            f"for (int32_t row = 0; row < {rows}; row++) (({element} *)output)[row] = (({element} *)work)[2 * row];"
        )
        return Code(body, column_bytes + code.work_bytes)

    return kernel
