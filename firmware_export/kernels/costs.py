"""What kernels assume of a part's flash when they choose between ways to compute a layer.

These are the figures of the default model in run/flash.py, a small cache before slow flash. Code that suits it suits
kinder memories too.
"""

import numpy as np

from firmware_export.kernels.jobs import ConvolutionJob
from firmware_export.kernels.portable.convolution import sparse_weights

BYTE_WAIT = 5 / 8  # cycles, for each byte that is not cached
# A loop over more misses on every pass. Each is a line less than the cache, as neither starts on a line's edge.
CACHED_CODE_BYTES, CACHED_DATA_BYTES = 992, 228


def work_limit(job: ConvolutionJob) -> int:
    """By default a layer with large columns may take more, since those columns set the network's RAM anyway."""
    if job.allowance.work_bytes is not None:
        return job.allowance.work_bytes
    return max(8192, 3 * job.source.size * job.source.dtype.itemsize * job.taps // 2)


def score(job: ConvolutionJob, cycles: float, flash_bytes: int, work_bytes: int) -> tuple[int, float]:
    """Lower is better. `cycles` is for one call."""
    macs = job.steps * job.rows * job.weights.size / job.slices
    return max(work_bytes - work_limit(job), 0), job.share * cycles / macs + job.allowance.flash_price * flash_bytes


def skips_zeros(job: ConvolutionJob, density: float) -> bool:
    """Whether to leave a pruned layer to the portable kernel, which is the faster one under that share of weights."""
    thin = np.count_nonzero(job.weights) < density * job.weights.size
    return bool(thin or job.allowance.short_of_flash) and sparse_weights(job) is not None
