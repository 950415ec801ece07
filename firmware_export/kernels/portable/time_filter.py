"""Filters over time that use each input once or so, and therefore read it where it lies in its ring."""

import numpy as np

from firmware_export.c.unit import Unit, render
from firmware_export.kernels.jobs import Code, ConvolutionJob
from firmware_export.kernels.portable.sums import finisher

MOST_FILTERS = 2
_HELPERS = "kernels/portable/time_filter.c"


class TimeFilterJob(ConvolutionJob):
    """An SVDF's: one row, and 16-bit weights for each group of channels. Its sums wrap around at 32 bits."""

    @property
    def sum_type(self) -> np.dtype:
        return np.dtype(np.int32)


class FewFiltersJob(ConvolutionJob):
    """One row of int8 and up to MOST_FILTERS filters over all of it, as in a wake word's last layer."""

    @staticmethod
    def suits(job: ConvolutionJob) -> bool:
        one_row = job.source.shape[0] == job.rows == job.window.size == job.groups == 1 and not job.window.before
        narrow = job.source.dtype == job.weights.dtype == np.int8 and job.channels % 4 == 0
        return one_row and narrow and job.filters <= MOST_FILTERS and job.taps > 1 and job.sum_type == np.int32


def apply_few_filters(job: FewFiltersJob, unit: Unit) -> Code:
    unit.include(_HELPERS)
    values = {"weights": unit.constant(job.weights, "weights"), "finish": finisher(job, unit)}
    return Code(render("kernels/portable/few_filters.c.j2", job=job, **values))


def filter_along_time(job: TimeFilterJob, unit: Unit) -> Code:
    block = max(count for count in (1, 2, 4) if job.filters % count == 0)
    unit.include(_HELPERS)
    by_tap = job.weights.reshape(-1, block, job.taps, job.group_channels).swapaxes(1, 2)
    values = {"block": block, "weights": unit.constant(by_tap, "weights"), "finish": finisher(job, unit)}
    return Code(render("kernels/portable/time_filter.c.j2", job=job, **values))
