"""Element-wise operators with one input. On 8-bit inputs, most become a table of all 256 results."""

import math
from collections.abc import Callable

import numpy as np

from firmware_export.ir import fixed_point
from firmware_export.ir.elementwise import all_levels
from firmware_export.ir.fixed_point import Rescale, round_away
from firmware_export.ir.formulas import A, Formula, apply, evaluate, looked_up, rescaled, select
from firmware_export.ir.lowering.site import ACTIVATIONS, ARITHMETIC, Site, activation_limits, require
from firmware_export.ir.network import Limits, Value, type_limits

_QUANTISED = ("int8", "uint8", "int16", "int32")
_RECTIFIERS = {**{name: ACTIVATIONS[name] for name in ("RELU", "RELU6", "RELU_N1_TO_1")}, "RELU_0_TO_1": (0, 1)}
_MAGNITUDE = select(A < 0, -A, A)
_FLOAT_ONLY = {
    **{"NEG": -A, "SQUARE": A * A, "SIN": apply("float_sin", A), "COS": apply("float_cos", A)},
    **{"FLOOR": apply("float_floor", A), "CEIL": -apply("float_floor", -A), "ROUND": apply("float_nearest", A)},
    "SIGN": apply("float32", (A > 0) - (A < 0)),
}


def _gelu() -> Formula:
    """With the error function of Abramowitz and Stegun's 7.1.26, which is within 1.5e-7."""
    t = 1.0 / (_MAGNITUDE * (0.3275911 / math.sqrt(2)) + 1.0)
    series = t * (t * (t * (t * (t * 1.061405429 - 1.453152027) + 1.421413741) - 0.284496736) + 0.254829592)
    tail = series * 0.5 * apply("float_exp", A * A * -0.5)
    return A * select(A < 0, tail, 1.0 - tail)


_ROOT_2_OVER_PI = math.sqrt(2 / math.pi)
_TRANSCENDENTAL: dict[str, tuple[Formula, Callable[[np.ndarray], np.ndarray]]] = {  # for floats, and for the tables
    "EXP": (apply("float_exp", A), np.exp),
    "LOG": (apply("float_log", A), np.log),
    "ELU": (select(A < 0, apply("float_exp", A) - 1.0, A), lambda x: np.where(x < 0, np.expm1(x), x)),
    "GELU": (_gelu(), lambda x: x / 2 * np.vectorize(math.erfc)(-x / math.sqrt(2))),
    "approximate GELU": (
        A * 0.5 * (apply("float_tanh", (A + A * A * A * 0.044715) * _ROOT_2_OVER_PI) + 1.0),
        lambda x: x / 2 * (1 + np.tanh(_ROOT_2_OVER_PI * (x + 0.044715 * x**3))),
    ),
    "SQRT": (apply("float_sqrt", A), lambda x: np.sqrt(np.maximum(x, 0))),
}


def _add_map(site: Site, formula: Formula, limits: Limits | None = None) -> None:
    site.map(formula, [site.input()], limits)


def _levels(value: Value) -> np.ndarray:
    """All 256 stored values in ascending order, less the zero point."""
    return all_levels(value).astype(np.int64) - value.zero_point


def _add_table(site: Site, results: np.ndarray, limits: Limits | None = None) -> None:
    table = np.clip(results, *(limits or type_limits(site.output.dtype))).astype(site.output.dtype)
    _add_map(site, looked_up(table, site.input().dtype))


def _add_rescaling(site: Site, above: float, below: float, limits: Limits | None = None) -> None:
    """Multiply by one factor from the zero point up, and by another below it."""
    source, target = site.input(), site.output
    upper, lower = Rescale.by(above), Rescale.by(below)
    if above == below == 1 and source.zero_point == target.zero_point:
        _add_map(site, A, limits)
    elif source.dtype.itemsize == 1:
        levels = _levels(source)
        _add_table(site, np.where(levels >= 0, upper(levels), lower(levels)) + target.zero_point, limits)
    else:
        level = A - source.zero_point
        scaled = rescaled(level, upper)
        scaled = scaled if above == below else select(level >= 0, scaled, rescaled(level, lower))
        _add_map(site, scaled + target.zero_point, limits)


def _rectifier(site: Site) -> None:
    source, target, name = site.input(), site.output, site.operator.name
    site.check_types(source, target)
    if not (source.scale and target.scale) or name == "RELU6":  # TFLite Micro's RELU6 never rescales
        return _add_map(site, A, activation_limits(_RECTIFIERS[name], source))
    factor = source.scale / target.scale
    _add_rescaling(site, factor, factor, activation_limits(_RECTIFIERS[name], target))


def _leaky_rectifier(site: Site) -> None:
    source, target, alpha = site.input(), site.output, site.option("alpha")
    site.check_types(source, target)
    if not (source.scale and target.scale):
        return _add_map(site, select(A > 0, A, A * float(alpha)))
    _add_rescaling(site, source.scale / target.scale, source.scale * alpha / target.scale)


def float_sigmoid(argument: Formula, *, is_tanh: bool) -> Formula:
    return apply("float_tanh", argument) if is_tanh else 1.0 / (apply("float_exp", -argument) + 1.0)


def int16_sigmoid(argument: Formula, multiplier: int, shift: int, *, is_tanh: bool) -> Formula:
    """argument * multiplier / 2 ** shift counts in steps of 1 / (3 * 4096). The result has 15 fractional bits."""
    scaled = (argument * multiplier + ((1 << shift) >> 1)) >> shift
    return apply("tanh_int16" if is_tanh else "logistic_int16", scaled, fixed_point.logistic_knots())


def _sigmoid(site: Site) -> None:
    source, is_tanh = site.input(), site.operator.name == "TANH"
    site.check_types(source, site.output)
    if not source.scale:
        return _add_map(site, float_sigmoid(A, is_tanh=is_tanh))
    if source.dtype == np.int8:
        rescale, levels = Rescale.by(source.scale * 2**27), _levels(source)
        radius = fixed_point.input_radius(4, int(rescale.shifts))
        arguments = rescale(np.clip(levels, -radius, radius))
        if is_tanh:
            results = fixed_point.round_shift(fixed_point.tanh(arguments), 24)
        else:
            results = fixed_point.round_shift(fixed_point.logistic(arguments), 23) - 128
        return _add_table(site, np.select([levels <= -radius, levels >= radius], [-128, 127], results))
    exponent = math.log2(source.scale) + 12
    if abs(exponent - round(exponent)) < 1e-3 and round(exponent) in ((0, 1) if is_tanh else (0,)):
        multiplier, shift = 3 << round(exponent), 0
    else:
        factor = source.scale * 4096 * 3
        shift = next((shift for shift in range(31) if factor * 2**shift > 32767 / 2), 31)
        multiplier = int(factor * 2**shift)
        require(multiplier <= 32767, "an int16 input whose scale is too large")
    _add_map(site, int16_sigmoid(A, multiplier, shift, is_tanh=is_tanh))


def _transcendental(site: Site) -> None:
    source, target, name = site.input(), site.output, site.operator.name
    site.check_types(source, target, allowed=["float32", "int8"] if name in ("ELU", "SQRT") else ARITHMETIC)
    formula, exact = _TRANSCENDENTAL["approximate GELU" if site.option("approximate") else name]
    if not (source.scale and target.scale):
        return _add_map(site, formula)
    source_scale, target_scale = np.float32(source.scale), np.float32(target.scale)
    low, high = target_scale * (np.array(type_limits(target.dtype), np.float32) - np.float32(target.zero_point))

    def function(values: np.ndarray) -> np.ndarray:
        return np.where(values > 0, exact(values), low) if name == "LOG" else exact(values)

    if source.dtype == np.int8:
        results = function((source_scale * _levels(source).astype(np.float32)).astype(np.float64)).astype(np.float32)
        steps = np.trunc(results / target_scale) if name == "SQRT" else round_away(results * (1 / target_scale))
        return _add_table(site, steps + target.zero_point)
    inputs = source_scale * (np.array(type_limits(source.dtype), np.float32) - np.float32(source.zero_point))
    _add_map(site, apply("interpolate", A, fixed_point.interpolation_table(function, inputs, high - low)))


def _inverse_root(site: Site) -> None:
    """An integer input at or below zero gives the highest output."""
    source, target = site.input(), site.output
    site.check_types(source, target)
    if not (source.scale and target.scale):
        return _add_map(site, 1.0 / apply("float_sqrt", A))
    factor = Rescale.by(2**-20 / (math.sqrt(source.scale) * target.scale))
    level, highest = A - source.zero_point, int(type_limits(target.dtype)[1])
    formula = select(level > 0, rescaled(apply("fine_inverse_root", level), factor) + target.zero_point, highest)
    if source.dtype == np.int8:
        return _add_table(site, evaluate(formula, [all_levels(source)]))
    _add_map(site, formula)


def _magnitude(site: Site) -> None:
    source, target = site.input(), site.output
    site.check_types(source, target)
    if not (source.scale and target.scale):
        return _add_map(site, _MAGNITUDE)
    level, factor = A - source.zero_point, Rescale.by(source.scale / target.scale)
    if source.dtype == np.int8:
        return _add_table(site, factor(abs(_levels(source))) + target.zero_point)
    _add_map(site, rescaled(select(level < 0, -level, level), factor) + target.zero_point)


def _hard_swish(site: Site) -> None:
    source, target = site.input(), site.output
    site.check_types(source, target, allowed=["float32", "int8"])
    if not (source.scale and target.scale):
        return _add_map(site, A * apply("at_most", apply("at_least", A + 3.0, 0.0), 6.0) / 6.0)
    _add_table(site, fixed_point.hard_swish(_levels(source), source.scale, target.scale) + target.zero_point)


def _float_only(site: Site) -> None:
    site.check_types(site.input(), site.output, allowed=["float32"])
    _add_map(site, _FLOAT_ONLY[site.operator.name])


def _logical_not(site: Site) -> None:
    site.check_types(site.input(), site.output, allowed=["bool"])
    _add_map(site, apply("equal", A, 0))


def _quantise(site: Site) -> None:
    source, target = site.input(), site.output
    site.check_types(source, allowed=[*ARITHMETIC, *_QUANTISED])
    site.check_types(target, allowed=_QUANTISED)
    require(target.scale and (source.scale or source.dtype == np.float32), "integer tensors without a scale")
    if source.scale and target.scale:
        return _add_rescaling(site, source.scale / target.scale, source.scale / target.scale)
    _add_map(site, apply("round_away", A / (target.scale or 1.0)) + target.zero_point)


def _dequantise(site: Site) -> None:
    source, target = site.input(), site.output
    site.check_types(target, allowed=["float32"])
    require(source.scale and source.dtype.itemsize <= 2, f"{source.dtype} inputs, or inputs without a scale")
    _add_map(site, apply("float32", A - source.zero_point) * (source.scale or 1.0))


def _cast(site: Site) -> None:
    source, target = site.input(), site.output
    if target.dtype.kind == "b":
        return _add_map(site, apply("not_equal", A, 0))
    # C leaves it undefined what a float outside the integer's range becomes.
    operand = apply("truncate_float", A) if source.dtype.kind == "f" and target.dtype.kind != "f" else A
    _add_map(site, apply(target.dtype.name, operand))


OPERATORS = {
    **dict.fromkeys(_RECTIFIERS, _rectifier),
    **dict.fromkeys(_FLOAT_ONLY, _float_only),
    **dict.fromkeys(("TANH", "LOGISTIC"), _sigmoid),
    **dict.fromkeys(filter(str.isupper, _TRANSCENDENTAL), _transcendental),
    "ABS": _magnitude,
    "RSQRT": _inverse_root,
    "HARD_SWISH": _hard_swish,
    "LEAKY_RELU": _leaky_rectifier,
    "LOGICAL_NOT": _logical_not,
    "QUANTIZE": _quantise,
    "DEQUANTIZE": _dequantise,
    "CAST": _cast,
}
