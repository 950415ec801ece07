"""What the scalar kernels need to know of a core, and their step from a sum to an output."""

from dataclasses import dataclass

import numpy as np

from firmware_export.kernels.jobs import ConvolutionJob

HELPERS = "kernels/scalar/arithmetic.c"
_LONGEST_SHIFT = 21  # beyond it, the raised zero point could overflow


@dataclass(frozen=True)
class ScalarCore:
    """Tiles are the rows and filters whose sums fit the registers together."""

    paired_tile: tuple[int, int] | None  # for two products a multiplication, where that pays
    tile: tuple[int, int]
    products_a_turn: int  # multiplications in a loop
    finished_rows: int  # rescaled in a turn of their loop
    depthwise_rows: int
    sparse_density: float = 0.5  # the share of non-zero weights under which skipping the rest is faster


def rescaling_constants(job: ConvolutionJob) -> np.ndarray | None:
    """(filters, 3) for `to_int8`: the multiplier, the addend and the shift. None if the layer does not suit it."""
    if job.source.dtype != np.int8 or job.rescale is None or job.largest_sums.max() >= 2**29:
        return None
    multipliers = job.rescale.multipliers
    shifts = np.where(multipliers == 0, 1, -job.rescale.shifts)
    if shifts.min() < (job.limits[0] < job.target.zero_point) or shifts.max() > _LONGEST_SHIFT:
        return None
    addends = 1 + ((1 << shifts) & ~1) + (job.target.zero_point << shifts + 1)
    return np.stack([multipliers, addends, shifts + 1], axis=1)
