"""Element-wise operators with one input. On 8-bit inputs, most become a table of all 256 results."""

import math
from collections.abc import Callable

import numpy as np

from firmware_export.c.unit import literal
from firmware_export.ir import fixed_point
from firmware_export.ir.fixed_point import Rescale, round_away
from firmware_export.ir.lowering.site import ACTIVATIONS, ARITHMETIC, Site, activation_limits, require
from firmware_export.ir.network import Limits, Map, Value, type_limits

_QUANTISED = ("int8", "uint8", "int16", "int32")
_RECTIFIERS = {**{name: ACTIVATIONS[name] for name in ("RELU", "RELU6", "RELU_N1_TO_1")}, "RELU_0_TO_1": (0, 1)}
_FLOAT_ONLY = {"ABS": "a < 0 ? -a : a", "NEG": "-a", "SQUARE": "a * a"}
_TRANSCENDENTAL: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {  # in C, and in NumPy for the tables
    "EXP": ("float_exp(a)", np.exp),
    "LOG": ("float_log(a)", np.log),
    "ELU": ("a < 0 ? float_exp(a) - 1.0f : a", lambda x: np.where(x < 0, np.expm1(x), x)),
}


def _add_map(site: Site, expression: str, limits: Limits | None = None, table: np.ndarray | None = None) -> None:
    limits = limits or type_limits(site.output.dtype)
    site.add_shaped(Map, [site.input()], site.input().shape, expression=expression, limits=limits, table=table)


def _levels(value: Value) -> np.ndarray:
    """All 256 stored values in ascending order, less the zero point."""
    return np.arange(256) + int(type_limits(value.dtype)[0]) - value.zero_point


def _add_table(site: Site, results: np.ndarray, limits: Limits | None = None) -> None:
    table = np.clip(results, *(limits or type_limits(site.output.dtype))).astype(site.output.dtype)
    _add_map(site, f"table[a + {-type_limits(site.input().dtype)[0]}]", table=table)


def _add_rescaling(site: Site, above: float, below: float, limits: Limits | None = None) -> None:
    """Multiply by one factor from the zero point up, and by another below it."""
    source, target = site.input(), site.output
    upper, lower = Rescale.by(above), Rescale.by(below)
    if above == below == 1 and source.zero_point == target.zero_point:
        _add_map(site, "a", limits)
    elif source.dtype.itemsize == 1:
        levels = _levels(source)
        _add_table(site, np.where(levels >= 0, upper(levels), lower(levels)) + target.zero_point, limits)
    else:
        level = f"(a + {-source.zero_point})"
        scaled = upper.in_c(level) if above == below else f"({level} >= 0 ? {upper.in_c(level)} : {lower.in_c(level)})"
        _add_map(site, f"{scaled} + {target.zero_point}", limits)


def _rectifier(site: Site) -> None:
    source, target, name = site.input(), site.output, site.operator.name
    site.check_types(source, target)
    if not (source.scale and target.scale) or name == "RELU6":  # TFLite Micro's RELU6 never rescales
        return _add_map(site, "a", activation_limits(_RECTIFIERS[name], source))
    factor = source.scale / target.scale
    _add_rescaling(site, factor, factor, activation_limits(_RECTIFIERS[name], target))


def _leaky_rectifier(site: Site) -> None:
    source, target, alpha = site.input(), site.output, site.option("alpha")
    site.check_types(source, target)
    if not (source.scale and target.scale):
        return _add_map(site, f"a > 0 ? a : a * {literal(alpha, target.dtype)}")
    _add_rescaling(site, source.scale / target.scale, source.scale * alpha / target.scale)


def _sigmoid(site: Site) -> None:
    source, is_tanh = site.input(), site.operator.name == "TANH"
    site.check_types(source, site.output)
    if not source.scale:
        return _add_map(site, "float_tanh(a)" if is_tanh else "1.0f / (1.0f + float_exp(-a))")
    if source.dtype == np.int8:
        rescale, levels = Rescale.by(source.scale * 2**27), _levels(source)
        radius = fixed_point.input_radius(4, int(rescale.shifts))
        arguments = rescale(np.clip(levels, -radius, radius))
        if is_tanh:
            results = fixed_point.round_shift(fixed_point.tanh(arguments), 24)
        else:
            results = fixed_point.round_shift(fixed_point.logistic(arguments), 23) - 128
        return _add_table(site, np.select([levels <= -radius, levels >= radius], [-128, 127], results))
    # The table's argument counts in steps of 1 / (3 * 4096).
    exponent = math.log2(source.scale) + 12
    if abs(exponent - round(exponent)) < 1e-3 and round(exponent) in ((0, 1) if is_tanh else (0,)):
        multiplier, shift = 3 << round(exponent), 0
    else:
        factor = source.scale * 4096 * 3
        shift = next((shift for shift in range(31) if factor * 2**shift > 32767 / 2), 31)
        multiplier = int(factor * 2**shift)
        require(multiplier <= 32767, "an int16 input whose scale is too large")
    argument = f"(a * {multiplier} + {(1 << shift) >> 1}) >> {shift}"
    _add_map(site, f"{'tanh' if is_tanh else 'logistic'}_int16({argument}, table)", table=fixed_point.logistic_knots())


def _transcendental(site: Site) -> None:
    source, target, name = site.input(), site.output, site.operator.name
    site.check_types(source, target, allowed=["float32", "int8"] if name == "ELU" else ARITHMETIC)
    expression, exact = _TRANSCENDENTAL[name]
    if not (source.scale and target.scale):
        return _add_map(site, expression)
    source_scale, target_scale = np.float32(source.scale), np.float32(target.scale)
    low, high = target_scale * (np.array(type_limits(target.dtype), np.float32) - np.float32(target.zero_point))

    def function(values: np.ndarray) -> np.ndarray:
        return np.where(values > 0, exact(values), low) if name == "LOG" else exact(values)

    if source.dtype == np.int8:
        results = function((source_scale * _levels(source).astype(np.float32)).astype(np.float64)).astype(np.float32)
        return _add_table(site, round_away(results * (1 / target_scale)) + target.zero_point)
    inputs = source_scale * (np.array(type_limits(source.dtype), np.float32) - np.float32(source.zero_point))
    _add_map(site, "interpolate(a, table)", table=fixed_point.interpolation_table(function, inputs, high - low))


def _hard_swish(site: Site) -> None:
    source, target = site.input(), site.output
    site.check_types(source, target, allowed=["float32", "int8"])
    if not (source.scale and target.scale):
        return _add_map(site, "a * at_most(at_least(a + 3.0f, 0.0f), 6.0f) / 6.0f")
    _add_table(site, fixed_point.hard_swish(_levels(source), source.scale, target.scale) + target.zero_point)


def _float_only(site: Site) -> None:
    site.check_types(site.input(), site.output, allowed=["float32"])
    _add_map(site, _FLOAT_ONLY[site.operator.name])


def _quantise(site: Site) -> None:
    source, target = site.input(), site.output
    site.check_types(source, allowed=[*ARITHMETIC, *_QUANTISED])
    site.check_types(target, allowed=_QUANTISED)
    require(target.scale and (source.scale or source.dtype == np.float32), "integer tensors without a scale")
    if source.scale and target.scale:
        return _add_rescaling(site, source.scale / target.scale, source.scale / target.scale)
    _add_map(site, f"round_away(a / {literal(target.scale or 1, source.dtype)}) + {target.zero_point}")


def _dequantise(site: Site) -> None:
    source, target = site.input(), site.output
    site.check_types(target, allowed=["float32"])
    require(source.scale and source.dtype.itemsize <= 2, f"{source.dtype} inputs, or inputs without a scale")
    _add_map(site, f"(float)(a + {-source.zero_point}) * {literal(source.scale or 1, target.dtype)}")


def _cast(site: Site) -> None:
    source, target = site.input(), site.output
    if target.dtype.kind == "b":
        return _add_map(site, "a != 0")
    # C leaves it undefined what a float outside the integer's range becomes.
    operand = "truncate_float(a)" if source.dtype.kind == "f" and target.dtype.kind != "f" else "a"
    _add_map(site, f"({target.c_type}){operand}")


OPERATORS = {
    **dict.fromkeys(_RECTIFIERS, _rectifier),
    **dict.fromkeys(_FLOAT_ONLY, _float_only),
    **dict.fromkeys(("TANH", "LOGISTIC"), _sigmoid),
    **dict.fromkeys(_TRANSCENDENTAL, _transcendental),
    "HARD_SWISH": _hard_swish,
    "LEAKY_RELU": _leaky_rectifier,
    "QUANTIZE": _quantise,
    "DEQUANTIZE": _dequantise,
    "CAST": _cast,
}
