"""The filters over time of an SVDF, whose weights have 16 bits like its state."""

import numpy as np

from firmware_export.c.unit import Unit, render
from firmware_export.kernels.jobs import Code, ConvolutionJob
from firmware_export.kernels.portable.sums import finisher


class TimeFilterJob(ConvolutionJob):
    """A column of one row, with a filter for each group of channels. Its sums wrap around at 32 bits."""

    @property
    def sum_type(self) -> np.dtype:
        return np.dtype(np.int32)


def filter_along_time(job: TimeFilterJob, unit: Unit) -> Code:
    block = max(count for count in (1, 2, 4) if job.filters % count == 0)
    unit.include("kernels/portable/time_filter.c")
    by_tap = job.weights.reshape(-1, block, job.taps, job.group_channels).swapaxes(1, 2)
    values = {"block": block, "weights": unit.constant(by_tap, "weights"), "finish": finisher(job, unit)}
    return Code(render("kernels/portable/time_filter.c.j2", job=job, **values))
