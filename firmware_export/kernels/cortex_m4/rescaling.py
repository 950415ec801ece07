"""From a sum to an int8 output, with both of TFLite Micro's roundings, in two to four instructions.

The sum is first raised by its filter's gain, which a kernel gets for little or nothing. The high word of a product
then does the first rounding, and adds the half for the second and the raised zero point. Where the gains can make up
for the differences between the filters' shifts, the one shift that is left is part of the saturation.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from firmware_export.ir.fixed_point import Rescale
from firmware_export.ir.network import Limits
from firmware_export.kernels.cortex_m4.assembly import saturate
from firmware_export.kernels.cortex_m4.registers import Operand, Step, Temporary
from firmware_export.kernels.jobs import ConvolutionJob

_LONGEST_FOLDED_SHIFT = 22  # beyond it, the raised zero point could overflow


@dataclass(frozen=True)
class Rounding:
    """All that the code depends on."""

    shift: int | None  # None if each filter has its own
    doubled: bool  # whether every gain is one bit
    signed: bool  # whether negative results survive the clamp, and so must round away from zero
    late_zero_point: int  # added after the shift, where the addend cannot hold it
    limits: Limits

    @property
    def constants(self) -> int:
        return 2 + (self.shift is None)

    def steps(self, raised: Sequence[Operand], constants: Sequence[Operand]) -> list[Step]:
        """Turn raised sums of one filter into outputs, in place."""
        multiplier, addend, *shift = constants
        steps: list[Step] = []
        for total in raised:
            own = Temporary() if self.signed else addend
            steps += [("add {}, {}, {}, asr #31", own, addend, total)] * self.signed
            steps.append((f"smmla{'r' * self.doubled} {{0}}, {{0}}, {{1}}, {{2}}", total, multiplier, own))
        for total in raised:
            steps += [("asr {0}, {0}, {1}", total, amount) for amount in shift]
            steps += [("add {0}, {0}, #{1}", total, self.late_zero_point)] * bool(self.late_zero_point)
            steps += [(line, total) for line in saturate("{0}", self.limits, shift=self.shift or 0)]
        return steps


@dataclass(frozen=True, eq=False)
class Rescaling:
    rounding: Rounding
    gains: np.ndarray  # bits, by filter
    constants: np.ndarray  # (filters, 2 or 3): the multiplier, the addend, and any shift

    @classmethod
    def of(cls, job: ConvolutionJob, most_gains: np.ndarray | int, least_gain: int = 2) -> "Rescaling | None":
        """The gains are either all one bit, or between these."""
        if job.source.dtype != np.int8 or job.rescale is None or job.largest_sums.max() >= 2**30:
            return None
        plain = cls.by(job.rescale, job.target.zero_point, job.limits)
        if not plain or plain.rounding.shift is not None or plain.rounding.signed:
            return plain
        shifts, zero_point = -job.rescale.shifts, job.target.zero_point
        live = job.weights.reshape(job.filters, -1).any(1) & (job.rescale.multipliers != 0)
        shift = int(shifts[live].max(initial=0)) + least_gain - 1
        lifts = np.where(live, shift - shifts, least_gain - 1)
        fits = (lifts < most_gains) & (job.largest_sums << lifts < 2**30)
        if shift > _LONGEST_FOLDED_SHIFT or not fits[live].all():
            return plain
        halves = (1 << lifts - 1) + ((1 << shifts) >> 1 << lifts)
        fixed = np.clip(job.rescale(job.bias) + zero_point, -128, 127)  # the output of a filter of zeros
        addends = np.where(live, halves + (zero_point << shift), fixed << shift)
        constants = np.stack([job.rescale.multipliers * live, addends], axis=-1)
        return cls(Rounding(shift, False, False, 0, job.limits), lifts + 1, constants)

    @classmethod
    def by(cls, rescale: Rescale, zero_point: int, limits: Limits) -> "Rescaling | None":
        """With a gain of one bit."""
        shifts, signed = np.atleast_1d(-rescale.shifts), limits[0] < zero_point
        if shifts.min() < (1 if signed else 0):
            return None
        late_zero_point = zero_point if shifts.max() > _LONGEST_FOLDED_SHIFT else 0
        addends = ((1 << shifts) >> 1) + ((zero_point - late_zero_point) << shifts)
        shift = None if np.ptp(shifts) or late_zero_point else int(shifts[0])
        rounding = Rounding(shift, True, signed, late_zero_point, limits)
        constants = np.stack([np.atleast_1d(rescale.multipliers), addends, shifts][: rounding.constants], axis=-1)
        return cls(rounding, np.ones_like(shifts), constants)

    @property
    def common(self) -> tuple[int, ...]:
        """The constants, if all filters have the same."""
        uniform = self.rounding.doubled and (self.constants == self.constants[0]).all()
        return tuple(self.constants[0].tolist()) if uniform else ()
