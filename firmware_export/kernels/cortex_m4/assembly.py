"""What the assembly kernels share: writing a function, and rescaling a sum to int8."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from firmware_export.c.unit import Unit
from firmware_export.ir.fixed_point import Rescale
from firmware_export.ir.network import Limits
from firmware_export.kernels.jobs import ConvolutionJob

HELPERS = "kernels/cortex_m4/dsp.c"
REGISTERS = [*(f"r{number}" for number in range(13)), "lr"]
LONGEST_OFFSET = 4095  # bytes, in a single load or store
_LONGEST_FOLDED_SHIFT = 22  # beyond it, the raised zero point could overflow


def define(unit: Unit, role: str, parameters: Sequence[str], instructions: Sequence[str]) -> str:
    """Add a function that is all assembly. Each instruction is a statement, as C99 limits the length of a string."""
    unit.include(HELPERS)
    body = "\n".join(f'__asm__("{instruction}");' for instruction in instructions)
    return unit.function(role, ", ".join(f"IN_REGISTER {parameter}" for parameter in parameters), body, kind="ASSEMBLY")


def group(registers: Sequence[str]) -> str:
    return "{" + ", ".join(registers) + "}"


def add_constant(target: str, source: str, number: int, spare: str) -> list[str]:
    if abs(number) <= LONGEST_OFFSET:
        return [f"{'addw' if number >= 0 else 'subw'} {target}, {source}, #{abs(number)}"]
    return [*load_constant(spare, number), f"add {target}, {source}, {spare}"]


def load_constant(register: str, number: int) -> list[str]:
    return [f"movw {register}, #{number & 0xFFFF}", f"movt {register}, #{number >> 16 & 0xFFFF}"]


def wants_raw_sums(job: ConvolutionJob) -> bool:
    return job.raw and job.target.dtype == np.int32


def saturate(register: str, limits: Limits, *, shift: int = 0) -> list[str]:
    lines = [f"ssat {register}, #8, {register}" + (f", asr #{shift}" if shift else "")]
    for limit, widest, condition in zip(limits, (-128, 127), ("lt", "gt"), strict=True):
        if limit != widest:
            lines += [f"cmp {register}, #{limit}", f"it {condition}; mov{condition} {register}, #{limit}"]
    return lines


@dataclass(frozen=True, eq=False)
class Rescaling:
    """TFLite Micro's two roundings in three or four instructions.

    SMMLAR on twice the sum does the first one, and adds both the half for the second and the raised zero point.
    """

    constants: np.ndarray  # int32 (filters, 3): the multiplier, that addend, and the shift
    signed: bool  # whether negative results survive the clamp, and so must round away from zero
    late_zero_point: int  # added after the shift, where the addend cannot hold it
    limits: Limits

    @classmethod
    def of(cls, job: ConvolutionJob) -> "Rescaling | None":
        if job.source.dtype != np.int8 or job.rescale is None or job.largest_sums.max() >= 2**30:
            return None
        return cls.by(job.rescale, job.target.zero_point, job.limits)

    @classmethod
    def by(cls, rescale: Rescale, zero_point: int, limits: Limits) -> "Rescaling | None":
        shifts, signed = -rescale.shifts, limits[0] < zero_point
        if shifts.min() < (1 if signed else 0):
            return None
        late_zero_point = zero_point if shifts.max() > _LONGEST_FOLDED_SHIFT else 0
        addends = ((1 << shifts) >> 1) + ((zero_point - late_zero_point) << shifts)
        constants = np.stack([rescale.multipliers, addends, shifts], axis=-1).astype(np.int32)
        return cls(constants, signed, late_zero_point, limits)

    @property
    def uniform(self) -> bool:
        return bool((self.constants == self.constants[0]).all())

    def apply(self, doubled: str, result: str, constants: Sequence[str]) -> list[str]:
        """From twice the sum to the output, in another register."""
        multiplier, addend, shift = constants
        lines = [f"smmlar {result}, {doubled}, {multiplier}, {addend}"]
        if self.signed:
            lines.append(f"add {result}, {result}, {doubled}, asr #31")
        lines.append(f"asr {result}, {result}, {shift}")
        if self.late_zero_point:
            lines.append(f"add {result}, {result}, #{self.late_zero_point}")
        return lines + saturate(result, self.limits)
