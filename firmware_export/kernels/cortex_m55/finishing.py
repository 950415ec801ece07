"""From rows of eight sums to outputs: max pooling, the bias, rescaling and limits."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from firmware_export.kernels.cortex_m4.assembly import Label, load_constant
from firmware_export.kernels.cortex_m55.assembly import (
    VECTOR,
    WORD_REACH,
    away_from_zero,
    narrower_limits,
    predicated,
    repeat,
    step_over,
)
from firmware_export.kernels.cortex_m55.products import SUMS, WEIGHTS
from firmware_export.kernels.cortex_m55.tiling import BLOCK
from firmware_export.kernels.jobs import ConvolutionJob

OUTPUT = "r0"
_ZERO_POINT, _ONE, _BOUNDS, _LANE_COUNT, _MULTIPLIER = "r2", "r4", ("r6", "r8"), "r10", "r12"
_TOTALS = ("q0", "q1")
_LONGEST_NARROWING_SHIFT = 16

_Fetches = dict[tuple[str, int], tuple[list[str], str]]  # for a constant and a half: any load, and its register


@dataclass(frozen=True, eq=False)
class Finish(ABC):
    job: ConvolutionJob
    constants: dict[str, np.ndarray]  # by filter
    common_multiplier: bytes = b""  # in place of one a filter. It is data, so that layers can share their code

    def pack(self, filters: range) -> bytes:
        """The constants of one block."""
        blocks = (np.resize(values[filters], BLOCK) for values in self.constants.values())
        return b"".join(self._in_lanes(block).tobytes() for block in blocks) + self.common_multiplier

    def instructions(self, rows: int, filters: int) -> list[str]:
        """Turn `rows` rows at SUMS into outputs at OUTPUT, and move WEIGHTS past the constants.

        All eight lanes are written, unless the `filters` of the whole function are fewer.
        """
        job, held, size = self.job, rows > self.job.pool == 1 and self._has_room(), 0
        setup: list[str] = []
        fetches: _Fetches = {}
        for name, values in self.constants.items():
            for half in (0, 1):
                register = f"q{2 + (len(fetches) if held else half)}"
                load = [f"{'vldrw.u32' if values.itemsize == 4 else 'vldrb.s32'} {register}, [{WEIGHTS}, #{size}]"]
                setup += load * held
                fetches[name, half] = load * (not held), register
                size += 4 * values.itemsize
        if self.common_multiplier:
            setup.append(f"ldr {_MULTIPLIER}, [{WEIGHTS}, #{size}]")
            fetches |= {("multiplier", half): ([], _MULTIPLIER) for half in (0, 1)}
            size += len(self.common_multiplier)
        maximum = "vmaxnm.f32" if job.source.dtype.kind == "f" else "vmax.s32"
        body = self._load_row(0)
        for _ in range(job.pool - 1):
            body += [*self._load_row(2), f"{maximum} q0, q0, q2", f"{maximum} q1, q1, q3"]
        more_setup, rest = self._convert(fetches, filters, job.filters * job.target.dtype.itemsize * (rows > job.pool))
        return [
            *setup,
            *more_setup,
            *repeat(rows // job.pool, body + rest, label=Label.ROWS),
            f"adds {WEIGHTS}, #{size}",
        ]

    def _has_room(self) -> bool:
        """Whether the constants can stay in registers from row to row."""
        return True

    @abstractmethod
    def _in_lanes(self, block: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _load_row(self, first_register: int) -> list[str]: ...

    @abstractmethod
    def _convert(self, fetches: _Fetches, filters: int, row_bytes: int) -> tuple[list[str], list[str]]:
        """What goes before the loop over rows, and what takes q0 and q1 to the output within it."""


def _apply(instruction: str, name: str, half: int, fetches: _Fetches) -> list[str]:
    if (name, half) not in fetches:
        return []
    load, register = fetches[name, half]
    return [*load, f"{instruction} {_TOTALS[half]}, {_TOTALS[half]}, {register}"]


def finish_for(job: ConvolutionJob) -> Finish | None:
    if job.sum_type == np.int64 or (job.source.dtype == np.int16 and job.source.zero_point):
        return None
    if job.raw:
        return _Words(job, {})
    if job.rescale is None:
        scales = {} if job.weight_scales is None else {"scale": job.weight_scales.astype("<f4")}
        return _Words(job, scales | {"bias": job.bias.astype("<f4")})
    multipliers, shifts = job.rescale.multipliers, job.rescale.shifts
    if job.rescale.wide:  # a 16-bit multiplier and one rounding, which is that of the shift to the right
        multipliers = np.minimum((multipliers + 0x8000) >> 16, 0x7FFF) << 16
    if (job.rescale.wide and (multipliers[shifts >= 0]).any()) or (
        job.target.dtype != np.int8 and job.target.zero_point
    ):
        return None
    constants = {"bias": job.folded_bias.astype("<i4"), "multiplier": multipliers.astype("<i4")}
    if shifts.max() > 0:
        constants["raise"] = np.maximum(shifts, 0).astype(np.int8)
    if np.ptp(shifts) or not 1 <= -shifts[0] <= _LONGEST_NARROWING_SHIFT:
        constants["lower"] = np.minimum(shifts, 0).astype(np.int8)
    elif not np.ptp(multipliers):
        common = constants.pop("multiplier")[0].tobytes()
        return _Rescaled(job, constants, common)
    return _Rescaled(job, constants)


class _Rescaled(Finish):
    """Rounded as TFLite Micro rounds. The even filters are in q0 and the odd ones in q1, so narrowing orders them."""

    def _in_lanes(self, block: np.ndarray) -> np.ndarray:
        return block.reshape(-1, 2).T

    def _load_row(self, first_register: int) -> list[str]:
        pair = f"{{q{first_register}, q{first_register + 1}}}"
        return [f"vld20.32 {pair}, [{SUMS}]", f"vld21.32 {pair}, [{SUMS}]!"]

    def _has_room(self) -> bool:
        """False if a filter is not shifted to the right, which is rare and takes more registers."""
        lower = self.constants.get("lower")
        return lower is None or not self.constants["multiplier"][lower == 0].any()

    def _convert(self, fetches: _Fetches, filters: int, row_bytes: int) -> tuple[list[str], list[str]]:
        job, rescale = self.job, self.job.rescale
        assert rescale
        # Where negative results are clamped, it does not matter how they round.
        signed = job.limits[0] < job.target.zero_point and not rescale.wide
        setup, body = load_constant(_ONE, 1) * signed, []
        for half in (0, 1):
            body += _apply("vadd.i32", "bias", half, fetches) + _apply("vshl.s32", "raise", half, fetches)
            body += _apply("vqdmulh.s32" if rescale.wide else "vqrdmulh.s32", "multiplier", half, fetches)
        for half, total in enumerate(_TOTALS):
            shift = _apply("vrshl.s32", "lower", half, fetches)
            if self._has_room():
                body += [away_from_zero(total, _ONE)] * signed + shift
            else:
                load, lower = fetches["lower", half]
                sign = [f"vand q4, {total}, {lower}", "vshr.s32 q4, q4, #31", f"vadd.i32 {total}, {total}, q4"]
                body += load + sign * signed + shift[-1:]
        if "lower" in self.constants:
            body += ["vqmovnb.s32 q0, q0", "vqmovnt.s32 q0, q1"]
        else:
            body += [f"vqrshrnb.s32 q0, q0, #{-rescale.shifts[0]}", f"vqrshrnt.s32 q0, q1, #{-rescale.shifts[0]}"]
        bits = 8 * job.target.dtype.itemsize
        if bits == 8:
            setup += load_constant(_ZERO_POINT, job.target.zero_point)
            body += [f"vqadd.s16 q0, q0, {_ZERO_POINT}", "vqmovnb.s16 q0, q0"]
        for register, (name, bound) in zip(_BOUNDS, narrower_limits(job.limits, job.target.dtype), strict=False):
            setup += load_constant(register, int(bound))
            body += [f"vdup.{bits} q1, {register}", f"{name}.s{bits} q0, q0, q1"]
        store, *onward = step_over("vstrb.16 q0" if bits == 8 else "vstrh.16 q0", OUTPUT, row_bytes)
        if filters < BLOCK:
            setup += load_constant(_LANE_COUNT, filters)
            (body if signed else setup).append(f"vctp.16 {_LANE_COUNT}")  # the test for a sign overwrites P0
            store = predicated([store])
        return setup, [*body, store, *onward]


class _Words(Finish):
    """Outputs of 32 bits: floats, or bare sums."""

    def _in_lanes(self, block: np.ndarray) -> np.ndarray:
        return block

    def _load_row(self, first_register: int) -> list[str]:
        return [f"vldrw.u32 q{first_register + half}, [{SUMS}], #{VECTOR}" for half in (0, 1)]

    def _convert(self, fetches: _Fetches, filters: int, row_bytes: int) -> tuple[list[str], list[str]]:
        limits = [] if self.job.raw else narrower_limits(self.job.limits, self.job.target.dtype)
        setup, body = [], []
        for (_, bound), register in zip(limits, ("q6", "q7"), strict=False):
            setup += [
                *load_constant(_BOUNDS[0], int(np.float32(bound).view(np.uint32))),
                f"vdup.32 {register}, {_BOUNDS[0]}",
            ]
        if filters < BLOCK:
            setup += [*load_constant(_LANE_COUNT, filters % 4), f"vctp.32 {_LANE_COUNT}"]
        halves = _TOTALS[: -(-filters // 4)]
        for half, total in enumerate(halves):
            body += _apply("vmul.f32", "scale", half, fetches) + _apply("vadd.f32", "bias", half, fetches)
            body += [f"{name}nm.f32 {total}, {total}, q{6 + index}" for index, (name, _) in enumerate(limits)]
            distance = VECTOR if total != halves[-1] else row_bytes - half * VECTOR
            store, *onward = step_over(f"vstrw.32 {total}", OUTPUT, distance, WORD_REACH)
            body += [predicated([store]) if filters < 4 * half + 4 else store, *onward]
        return setup, body
