"""Element-wise operators with two inputs or more."""

import functools
from typing import Any

import numpy as np

from firmware_export.ir.fixed_point import Rescale
from firmware_export.ir.formulas import A, B, C, Formula, apply, operand, rescaled, select
from firmware_export.ir.lowering.site import ARITHMETIC, Site, require

_DIFFERENCE = A - B
_PLAIN = {
    "ADD": A + B,
    "SUB": _DIFFERENCE,
    "MUL": A * B,
    "DIV": A / B,
    "SQUARED_DIFFERENCE": _DIFFERENCE * _DIFFERENCE,
    "PRELU": select(A >= 0, A, A * B),
    "MAXIMUM": select(A > B, A, B),
    "MINIMUM": select(A < B, A, B),
}
_COMPARISONS = ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "LOGICAL_AND", "LOGICAL_OR")


def _add_map(site: Site, formula: Formula, **fields: Any) -> None:
    site.map(formula, [site.input(0), site.input(1)], site.limits(), **fields)


def _whole_quotient() -> Formula:
    """Towards zero, in 64 bits. A division by zero gives zero."""
    return select(apply("equal", B, 0), 0, apply("int64", A) / B)


def _arithmetic(site: Site) -> None:
    name, first, second, target = site.operator.name, site.input(0), site.input(1), site.output
    allowed = {"DIV": ["float32", "int8", "int32"], "PRELU": ARITHMETIC}
    site.check_types(first, second, target, allowed=allowed.get(name, (*ARITHMETIC, "int32")))
    if target.dtype == np.int32 and name not in ("MAXIMUM", "MINIMUM"):
        wide = apply("int64", A)
        wrapped = apply("int64", apply("int32", wide - B))
        forms = {"ADD": wide + B, "SUB": wide - B, "MUL": wide * B, "SQUARED_DIFFERENCE": wrapped * wrapped}
        return _add_map(site, apply("int32", forms.get(name) or _whole_quotient()))
    if not (first.scale and second.scale and target.scale) or name in ("MAXIMUM", "MINIMUM"):
        return _add_map(site, _PLAIN[name])
    a, b = A - first.zero_point, B - second.zero_point
    if name in ("ADD", "SUB", "SQUARED_DIFFERENCE"):
        return _quantised_sum(site, first.scale, second.scale, target.scale)
    if name == "DIV":
        factor = Rescale.by(first.scale / (second.scale * target.scale))
        return _add_map(site, apply("quotient", a, b, int(factor.multipliers), int(factor.shifts)) + target.zero_point)
    factor = Rescale.by(first.scale * second.scale / target.scale)
    product = rescaled(a * b, factor)
    if name == "PRELU":
        product = select(a >= 0, rescaled(a, Rescale.by(first.scale / target.scale)), product)
    return _add_map(site, product + target.zero_point, product=factor if name == "MUL" else None)


def _quantised_sum(site: Site, first_scale: float, second_scale: float, target_scale: float) -> None:
    first, second, target, name = site.input(0), site.input(1), site.output, site.operator.name
    narrow, squares = target.dtype == np.int8, name == "SQUARED_DIFFERENCE"
    gain = (2**7 if narrow else 1) if squares else 2**20 if narrow else 2**15
    require(narrow or not (first.zero_point or second.zero_point), "int16 zero points")
    common = 2 * max(first_scale, second_scale)
    a = rescaled((A - first.zero_point) * gain, Rescale.by(first_scale / common))
    b = rescaled((B - second.zero_point) * gain, Rescale.by(second_scale / common))
    total, unit = a + b if name == "ADD" else a - b, common / gain
    total, unit = (total * total, unit * unit) if squares else (total, unit)
    slopes = first_scale / target_scale, second_scale / target_scale * (1 if name == "ADD" else -1)
    formula = rescaled(total, Rescale.by(unit / target_scale)) + target.zero_point
    _add_map(site, formula, slopes=slopes if narrow and not squares else None)


def _sum_of_several(site: Site) -> None:
    values, target = list(map(site.input, range(len(site.operator.inputs)))), site.output
    site.check_types(*values, target, allowed=["float32", "int8"])
    require(len(values) <= 64, "more than 64 inputs")
    first, terms = values[0], list(map(operand, range(len(values))))
    total = functools.reduce(Formula.__add__, terms)
    if first.scale and target.scale:  # TFLite Micro takes the zero point off once more than there are inputs
        total = (total - first.zero_point * (len(values) + 1)) * 2**19
        total = rescaled(total, Rescale.by(first.scale / 2**19 / target.scale)) + target.zero_point
    site.map(total, values)


def _floor_division(site: Site) -> None:
    site.check_types(site.input(0), site.input(1), site.output, allowed=["float32", "int32"])
    if site.output.dtype == np.float32:
        quotient = apply("float_floor", A / B)
    else:
        quotient = _whole_quotient()
        quotient -= select(B < 0, quotient * B < A, quotient * B > A)
    result = quotient if site.operator.name == "FLOOR_DIV" else A - quotient * B
    _add_map(site, apply(site.output.dtype.name, result))


def _power(site: Site) -> None:
    site.check_types(site.input(0), site.input(1), site.output, allowed=["float32"])
    exponents = np.unique(site.constant(1)) if site.is_constant(1) else np.zeros(0)
    if exponents.size == 1 and exponents[0] in (1, 2, 3, 4):
        return _add_map(site, functools.reduce(Formula.__mul__, [A] * int(exponents[0])))
    size = apply("float_exp", B * apply("float_log", select(A < 0, -A, A)))
    half = B * 0.5
    sign = select(apply("equal", apply("float_floor", half), half), size, -size)
    of_negative = select(apply("equal", apply("float_floor", B), B), sign, float("nan"))
    return _add_map(site, select(apply("equal", B, 0), 1.0, select(A < 0, of_negative, size)))


def _comparison(site: Site) -> None:
    operands = {A: site.input(0), B: site.input(1)}
    site.check_types(*operands.values(), allowed=[*ARITHMETIC, "int32", "int64", "bool"])
    site.check_types(site.output, allowed=["bool"])
    sides = [
        rescaled((side - value.zero_point) * 256, Rescale.by(value.scale))
        if value.scale and value.dtype.itemsize <= 2
        else side
        for side, value in operands.items()
    ]
    _add_map(site, apply(site.operator.name.lower(), *sides))


def _select(site: Site) -> None:
    condition, first, second = map(site.input, range(3))
    site.check_types(condition, allowed=["bool"])
    require(first.dtype == second.dtype == site.output.dtype, "tensors of different types")
    if site.operator.name == "SELECT" and len(condition.shape) == 1:  # it then chooses whole rows
        condition = site.reshaped(condition, (*condition.shape, *[1] * (len(first.shape) - 1)))
    site.map(select(A, B, C), [condition, first, second])


OPERATORS = {
    **dict.fromkeys(_PLAIN, _arithmetic),
    **dict.fromkeys(_COMPARISONS, _comparison),
    **dict.fromkeys(("FLOOR_DIV", "FLOOR_MOD"), _floor_division),
    **dict.fromkeys(("SELECT", "SELECT_V2"), _select),
    "ADD_N": _sum_of_several,
    "POW": _power,
}
