"""Integer kernels for the DSP extension of the Cortex-M4, M7 and M33."""

from firmware_export.ir.network import Map
from firmware_export.kernels import portable
from firmware_export.kernels.cortex_m4.choice import convolve, convolve_steps, estimate
from firmware_export.kernels.cortex_m4.depthwise import convolve_along_time, convolve_depthwise
from firmware_export.kernels.cortex_m4.elementwise import add, max_pool, mean_pool, multiply
from firmware_export.kernels.cortex_m4.wide_depthwise import convolve_wide_depthwise
from firmware_export.kernels.jobs import (
    BatchedJob,
    ConvolutionJob,
    Kernels,
    PoolJob,
    SlicedDenseJob,
    pooled_afterwards,
    with_a_twin,
)
from firmware_export.kernels.portable.sums import finished_afterwards

__all__ = ["KERNELS", "estimate"]

_POOLS = [max_pool, mean_pool, portable.pool]

KERNELS: Kernels = {
    ConvolutionJob: [
        convolve_along_time,
        pooled_afterwards(convolve_wide_depthwise, _POOLS),
        pooled_afterwards(convolve_depthwise, _POOLS),
        pooled_afterwards(convolve, _POOLS),
        with_a_twin(pooled_afterwards(convolve, _POOLS)),
        # For int16 inputs, and for the int8 layers whose scales do not suit the rescaling in assembly.
        finished_afterwards(convolve_depthwise),
        finished_afterwards(convolve),
    ],
    BatchedJob: [convolve_steps],
    SlicedDenseJob: [finished_afterwards(convolve)],
    PoolJob: _POOLS,
    Map: [add, multiply],
}
