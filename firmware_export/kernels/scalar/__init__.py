"""int8 convolutions for cores that multiply one pair of words at a time, as C whose order of steps is fixed."""

from functools import partial

from firmware_export.kernels import portable
from firmware_export.kernels.jobs import ConvolutionJob, Kernels, SlicedDenseJob, pooled_afterwards
from firmware_export.kernels.portable.sums import finished_afterwards
from firmware_export.kernels.scalar.core import ScalarCore
from firmware_export.kernels.scalar.depthwise import convolve_depthwise
from firmware_export.kernels.scalar.matrix import convolve

__all__ = ["ScalarCore", "kernels"]


def kernels(core: ScalarCore) -> Kernels:
    matrix, depthwise = partial(convolve, core), partial(convolve_depthwise, core)
    return {
        ConvolutionJob: [pooled_afterwards(depthwise, [portable.pool]), matrix],
        SlicedDenseJob: [finished_afterwards(matrix)],
    }
