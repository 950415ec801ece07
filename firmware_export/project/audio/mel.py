"""Log-mel and MFCC front ends, in floats or in integers, from the same tables."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from firmware_export.ir.network import Port
from firmware_export.metadata import InputDescription, MelTables
from firmware_export.project.audio import fft_tables
from firmware_export.project.audio.analyser import Analyser, integer_scaling, spans_and_weights

EMPHASIS_ONE = 2**15  # what a sample is multiplied by where samples are wide, to keep the fraction of its emphasis
_LOG_ONE = 2**18  # an octave, in the integer front end's logarithms
_HIGHEST_LOG = 128  # octaves; a DCT of such values still fits 32 bits


def float_mel(tables: MelTables, *, wide: bool) -> Analyser:
    """`wide` says that the project keeps its samples in 32 bits, for a pre-emphasis."""
    size = tables.fft_size
    window = tables.window / 2 / (EMPHASIS_ONE if wide else 1)  # the FFT doubles its result
    constants = {
        **spans_and_weights(tables.filters, np.float32, multiple=4),
        "window": fft_tables.arranged_window(window, size).astype(np.float32),
        "twiddles": fft_tables.twiddles(size).astype(np.complex64).view(np.float32),
        **_matrices(tables),
    }
    return _analyser(tables, "float", "float32", constants, wide=wide, code_bytes=2000)


def integer_mel(tables: MelTables, port: Port, description: InputDescription, *, wide: bool) -> Analyser:
    """Values are base-2 logarithms in 18 fractional bits, until the last step puts them on the network's scale."""
    size, halvings = tables.fft_size, fft_tables.turning_passes(tables.fft_size)
    growth = 2 * size / 2**halvings  # the most by which the transform, which doubles its result, enlarges a sample
    window, window_gain = _in_16_bits(tables.window, 32767 if wide else 65535)
    filters, filter_gains = _in_16_bits(tables.filters, 65535)
    bin_unit = 2**halvings / 2 / 32768 / window_gain / (EMPHASIS_ONE / 2**16 if wide else 1)
    roots = fft_tables.twiddles(size)
    constants = {
        **spans_and_weights(filters, np.uint16),
        "band_logs": _as_logs(np.log2(bin_unit**tables.power / filter_gains.ravel())),
        "window": fft_tables.arranged_window(window, size).astype(np.uint16),
        "twiddles": _fractions(np.stack([-roots.real, roots.imag], axis=1) * 2**15),
    }
    unit = tables.log_scale * math.log(2)  # of the features, for an octave
    numbers = {
        "sample_bits": 31 - math.ceil(math.log2(growth * math.sqrt(2))),
        "log_offset": int(_as_logs(np.log2(tables.log_offset))),
        "log_ceiling": int(_as_logs(np.clip((tables.log_ceiling - tables.log_shift) / unit, -127, _HIGHEST_LOG))),
    }
    for name, matrix in _matrices(tables).items():
        boost = 2 ** max(0, math.frexp(float(abs(matrix).max()) * 1.001)[1] + 1)  # each fraction is below a half
        # Rounding the running sums keeps each row's total, so that a constant still has no deltas and no ripples.
        constants[name] = _fractions(np.diff(np.rint(np.cumsum(matrix, 1, np.float64) * 2**16 / boost), prepend=0))
        numbers[f"{name}_boost"] = boost
    shifts = np.full(len(tables.filters), tables.log_shift)
    shifts = shifts if tables.dct is None else tables.dct @ shifts
    shifts = np.concatenate([shifts, *(shifts * taps.sum() for taps in tables.deltas)])
    analyser = _analyser(tables, "integer", "int32", constants, wide=wide, code_bytes=3800)
    return with_scaling(replace(analyser, numbers=numbers), port, description, unit / _LOG_ONE, shifts)


def with_scaling(
    analyser: Analyser, port: Port, description: InputDescription, unit: float, shifts: np.ndarray | float
) -> Analyser:
    """Add what takes integers, whose features are `unit * value + shifts`, to the network's input."""
    gains = 1 / (description.deviation.ravel().astype(np.float64) * (port.scale or 1))
    offsets = (shifts - description.mean.ravel()) * gains
    if port.scale is None:
        scaling, shift = {"factors": (gains * unit).astype(np.float32), "terms": offsets.astype(np.float32)}, 0
    else:
        scaling, shift = integer_scaling(port, gains * unit, offsets)
    return replace(analyser, constants={**analyser.constants, **scaling}, numbers={**analyser.numbers, "shift": shift})


def integer_curves(libraries: Collection[str]) -> dict[str, np.ndarray]:
    """The functions that these files interpolate."""
    curves = {"root_curve": np.sqrt(np.arange(257) * 2.0**23)} if "bits.h" in libraries else {}
    if "integer_mel.h" in libraries:
        curves["log_curve"] = 2**15 * np.log2(1 + np.arange(129) / 128)
        curves["sum_curve"] = 2**15 * np.log2(1 + 2 ** -(np.arange(257) / 16))
    return {name: np.rint(curve).astype(np.uint16) for name, curve in curves.items()}


def _analyser(
    tables: MelTables, arithmetic: str, dtype: str, constants: dict[str, np.ndarray], *, wide: bool, code_bytes: int
) -> Analyser:
    fast = fft_tables.is_fast(tables.fft_size)
    own = {"samples": ("int32" if wide else "int16", tables.fft_size)}
    if wide:
        own["previous"] = "int32", 0
    if tables.deltas:
        own |= {"delivered": ("uint32", 0), "history": (dtype, tables.delta_width * tables.static_values)}
    shared = {
        "gain" if arithmetic == "float" else "log_gain": (dtype, 0),
        "spectrum": (dtype, fft_tables.work_size(tables.fft_size)),
        "features": (dtype, math.prod(tables.shape[:2])),
    }
    if tables.dct is not None:
        shared["bands"] = dtype, len(tables.filters)
    if fast:
        constants["order"] = fft_tables.first_pass_order(tables.fft_size)
    arithmetics = ["complex.h"] if arithmetic == "float" else ["bits.h", "integer_mel.h"]
    own_passes = ["vfp_passes.h.j2"] * (arithmetic == "float" and not wide)
    libraries = (*arithmetics, *(("one_lane.h", *own_passes, "spectrum.h") if fast else ("any_spectrum.h",)))
    return Analyser(tables, f"{arithmetic}_mel.c.j2", libraries, constants, own, shared, code_bytes)


def _matrices(tables: MelTables) -> dict[str, np.ndarray]:
    matrices = {"dct": tables.dct, "delta_taps": np.stack(tables.deltas) if tables.deltas else None}
    return {name: matrix for name, matrix in matrices.items() if matrix is not None}


def _in_16_bits(rows: np.ndarray, top: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row scaled so that its peak is `top`, and the factors."""
    peaks = rows.max(axis=-1, keepdims=True).astype(np.float64)
    gains = top / np.where(peaks > 0, peaks, 1)
    return np.rint(rows * gains).clip(0), gains


def _as_logs(octaves: np.ndarray) -> np.ndarray:
    return np.rint(octaves * _LOG_ONE).astype(np.int32)


def _fractions(whole: np.ndarray) -> np.ndarray:
    """16-bit factors in the upper halves of words, as `scaled` takes them."""
    return np.rint(whole).clip(-(2**15), 2**15 - 1).astype(np.int32) << 16
