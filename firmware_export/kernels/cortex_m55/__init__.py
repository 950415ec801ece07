"""Kernels for Helium, the vector extension of the Cortex-M55 and M85."""

from firmware_export.ir.network import Map, Reduce
from firmware_export.kernels.cortex_m55.depthwise import convolve_depthwise
from firmware_export.kernels.cortex_m55.elementwise import add, look_up, multiply
from firmware_export.kernels.cortex_m55.floats import convolve_floats
from firmware_export.kernels.cortex_m55.matrix import convolve
from firmware_export.kernels.cortex_m55.pooling import pool, reduce
from firmware_export.kernels.jobs import ConvolutionJob, Kernels, PoolJob, SlicedDenseJob
from firmware_export.kernels.portable.sums import finished_afterwards

KERNELS: Kernels = {
    ConvolutionJob: [
        convolve_depthwise,
        convolve,
        convolve_floats,
        # For the int16 layers whose scales or biases do not suit the rescaling in vectors.
        finished_afterwards(convolve_depthwise),
        finished_afterwards(convolve),
    ],
    SlicedDenseJob: [finished_afterwards(convolve), finished_afterwards(convolve_floats)],
    PoolJob: [pool],
    Reduce: [reduce],
    Map: [add, multiply, look_up],
}
