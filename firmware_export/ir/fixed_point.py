"""TFLite Micro's integer arithmetic in NumPy, for the constants and tables that the C relies on.

Arrays are int64 throughout. Qm.n is a 32-bit number with m integer bits and n fractional ones.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

INT32_MAX = 2**31 - 1


def round_away(values: ArrayLike) -> np.ndarray:
    """Round halves away from zero, as C does."""
    values = np.asarray(values, np.float64)
    return np.trunc(values + np.copysign(0.5, values))


def high_product(first: np.ndarray | int, second: np.ndarray | int) -> np.ndarray:
    return (np.asarray(first, np.int64) * second + 2**30) >> 31


def round_shift(values: np.ndarray, shift: np.ndarray | int) -> np.ndarray:
    """Divide by 2 ** shift, rounding halves away from zero."""
    return np.sign(values) * ((np.abs(values) + ((1 << shift) >> 1)) >> shift)


@dataclass(frozen=True, eq=False)
class Rescale:
    """Multiplication by multipliers * 2 ** (shifts - 31), rounded twice."""

    multipliers: np.ndarray
    shifts: np.ndarray
    wide: bool = False  # the variant for 64-bit sums: a 16-bit multiplier, and one rounding

    @classmethod
    def by(cls, factors: ArrayLike, *, wide: bool = False) -> "Rescale":
        fractions, shifts = np.frexp(np.asarray(factors, np.float64))
        multipliers = round_away(fractions * 2**31).astype(np.int64)
        carried = multipliers == 2**31
        multipliers, shifts = np.where(carried, 2**30, multipliers), shifts.astype(np.int64) + carried
        if not np.isfinite(fractions).all() or shifts.max() > (14 if wide else 30):
            raise ValueError("its scales are too far apart")
        vanishes = shifts < -31
        return cls(np.where(vanishes, 0, multipliers), np.where(vanishes, 0, shifts), wide)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Apply the 32-bit variant."""
        raised = (values << np.maximum(self.shifts, 0)).astype(np.int32)
        return round_shift(high_product(raised, self.multipliers), np.maximum(-self.shifts, 0))

    def __getitem__(self, filters: np.ndarray | slice) -> "Rescale":
        return Rescale(self.multipliers[filters], self.shifts[filters], self.wide)


def _raise(values: np.ndarray, shift: int) -> np.ndarray:
    return np.clip(values << shift, -INT32_MAX - 1, INT32_MAX)


def exponential(values: np.ndarray, integer_bits: int) -> np.ndarray:
    """exp in Q0.31 of values at or below zero: a series around -1/8 within the last quarter, then a factor a bit."""
    fraction_bits = 31 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    within = (values & (quarter - 1)) - quarter
    x = _raise(within, integer_bits) + 2**28
    square = high_product(x, x)
    higher = round_shift(high_product(square, square), 2) + high_product(square, x)
    series = x + round_shift(high_product(higher, round(2**31 / 3)) + square, 1)
    centre = round(2**31 * math.exp(-1 / 8))
    result = centre + high_product(centre, series)
    for power in range(-2, integer_bits):
        factor = round(2**31 * math.exp(-(2.0**power)))
        result = np.where((within - values) >> (fraction_bits + power) & 1, high_product(result, factor), result)
    return np.where(values == 0, INT32_MAX, result)


def _two_over_one_plus(values: np.ndarray) -> np.ndarray:
    """2 / (1 + x) in Q2.29 for x in Q0.31, by three steps of Newton's method."""
    half = (values + 2**31) >> 1
    estimate = round(2**29 * 48 / 17) + high_product(half, round(-(2**29) * 32 / 17))
    for _ in range(3):
        estimate = estimate + _raise(high_product(estimate, 2**29 - high_product(half, estimate)), 2)
    return estimate


def logistic(values: np.ndarray) -> np.ndarray:
    """From Q4.27 to Q0.31."""
    positive = _raise(_two_over_one_plus(exponential(-np.abs(values), 4)), 1)
    return np.select([values > 0, values < 0], [positive, INT32_MAX - positive], 2**30)


def tanh(values: np.ndarray) -> np.ndarray:
    """From Q4.27 to Q0.31."""
    return np.sign(values) * _raise(_two_over_one_plus(exponential(-np.abs(values), 5)) - 2**29, 2)


def hard_swish(levels: np.ndarray, input_scale: float, output_scale: float) -> np.ndarray:
    """x * relu6(x + 3) / 6 in 16-bit arithmetic, between int8 values less their zero points."""

    def narrow_product(values: np.ndarray, rescale: Rescale) -> np.ndarray:
        return (values * min((int(rescale.multipliers) + 2**15) >> 16, 32767) + 2**14) >> 15

    def raised(values: np.ndarray, shift: int) -> np.ndarray:
        return np.clip(values << max(shift, 0), -32768, 32767)

    fine, fine_scale = levels * 128, np.float32(input_scale) / np.float32(128)
    to_output, to_gate = (Rescale.by(fine_scale / np.float32(scale)) for scale in (output_scale, 3 / 32768))
    shift = int(to_gate.shifts)
    gate = narrow_product(raised(fine, shift - 1), to_gate)
    gate = raised(gate, 1) if shift > 0 else round_shift(gate, -shift)
    gated = np.trunc(((gate + 32768) >> 1) * narrow_product(fine, to_output) / 32768).astype(np.int64)
    if to_output.shifts > 0:
        raise ValueError("its scales are too far apart")
    return round_shift(gated, -int(to_output.shifts))


def fine_inverse_root(values: np.ndarray) -> np.ndarray:
    """2 ** 20 / sqrt of integers from 1 to 2 ** 29, by five steps of Newton's method in Q3.28."""
    values = np.maximum(values, 1)
    pairs = (29 - np.frexp(values)[1].astype(np.int64)) // 2
    half = round_shift((values << 2 * pairs) >> 1, 1)
    estimate = np.full(values.shape, 2**28)
    for _ in range(5):
        cube = _raise(high_product(high_product(estimate, estimate), estimate), 6)
        estimate = _raise(high_product(estimate, 3 * 2**27) - high_product(half, cube), 3)
    multipliers = high_product(estimate, round(2**30.5)) << np.maximum(pairs - 11, 0)
    return np.where(values > 1, high_product(1 << (20 + np.minimum(pairs - 11, 0)), multipliers), 2**20)


def input_radius(integer_bits: int, shift: int) -> int:
    """The largest input that still fits so many integer bits once it is raised by `shift`."""
    return math.floor((2**integer_bits - 1) * 2.0 ** (31 - integer_bits - shift))


def logistic_knots() -> np.ndarray:
    """The logistic function at i / 24 in 16 bits, each knot moved to halve the error of interpolating after it."""
    start, middle, end = (65536 / (1 + np.exp(-(np.arange(256) + offset) / 24)) for offset in (0, 0.5, 1))
    knots = np.round(start + (middle - (start + end) / 2) / 2).astype(np.uint16)
    knots[-1] = 65535
    return knots


def interpolation_table(function: Callable[[np.ndarray], np.ndarray], inputs: ArrayLike, span: float) -> np.ndarray:
    """513 int16 knots of a function between two inputs, where 65,536 output steps stand for `span`."""
    low, high = np.asarray(inputs, np.float32)
    step, gain = (high - low) / np.float32(512), np.float32(65536) / np.float32(span)
    starts = low + np.arange(513, dtype=np.float32) * step

    def sample(points: np.ndarray) -> np.ndarray:
        # Evaluating in double precision gives the correctly rounded float, whatever NumPy's vector routines do.
        return np.clip(function(points.astype(np.float64)), -1e20, 1e20).astype(np.float32) * gain

    values, middles = sample(starts), round_away(sample(starts[:-1] + step / np.float32(2)))
    knots = round_away(values).astype(np.float32)
    knots[:-1] -= round_away((round_away((values[1:] + knots[:-1]) / np.float32(2)) - middles) / 2)
    knots[-1] = round_away(sample(np.asarray(high)))
    return np.clip(knots, -32768, 32767).astype(np.int16)
