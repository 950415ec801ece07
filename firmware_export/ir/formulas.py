"""Element-wise arithmetic as data: a tree of named operations on operands, numbers and tables.

Integers are computed in 32 bits unless converted to "int64", and anything that meets a float in float32.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from firmware_export.ir import fixed_point
from firmware_export.ir.fixed_point import Rescale

Term: TypeAlias = "Formula | int | float | np.ndarray"  # an array is a table


@dataclass(frozen=True, eq=False)
class Formula:
    operation: str
    terms: tuple[Term, ...] = ()

    def __add__(self, other: Term) -> "Formula":
        return apply("add", self, other)

    def __sub__(self, other: Term) -> "Formula":
        return apply("subtract", self, other)

    def __rsub__(self, other: float) -> "Formula":
        return apply("subtract", other, self)

    def __mul__(self, other: Term) -> "Formula":
        return apply("multiply", self, other)

    def __truediv__(self, other: Term) -> "Formula":
        return apply("divide", self, other)

    def __rtruediv__(self, other: float) -> "Formula":
        return apply("divide", other, self)

    def __rshift__(self, other: Term) -> "Formula":
        return apply("shift_right", self, other)

    def __neg__(self) -> "Formula":
        return apply("negate", self)

    def __lt__(self, other: "Formula | float") -> "Formula":
        return apply("less", self, other)

    def __gt__(self, other: "Formula | float") -> "Formula":
        return apply("greater", self, other)

    def __ge__(self, other: Term) -> "Formula":
        return apply("greater_equal", self, other)


@dataclass(frozen=True, eq=False)
class Operand(Formula):
    """An element of the node's input at this position."""

    position: int = 0


def operand(position: int) -> Formula:
    return Operand("operand", position=position)


A, B, C = map(operand, range(3))


def apply(operation: str, *terms: Term) -> Formula:
    return Formula(operation, tuple(term.item() if isinstance(term, np.generic) else term for term in terms))


def select(condition: Term, if_true: Term, if_false: Term) -> Formula:
    return apply("select", condition, if_true, if_false)


def rescaled(term: Term, factor: Rescale) -> Formula:
    if factor.wide:
        return apply("rescale_wide", term, int(factor.multipliers), int(factor.shifts))
    return apply("rescale", term, int(factor.multipliers), int(factor.shifts))


def clamped(term: Formula, limits: tuple[float, float], dtype: np.dtype) -> Formula:
    low, high = limits
    if dtype.kind != "f":
        return apply("clamp", term, int(low), int(high))
    term = term if low == -np.inf else apply("at_least", term, float(low))
    return term if high == np.inf else apply("at_most", term, float(high))


def looked_up(table: np.ndarray, source: np.dtype) -> Formula:
    """`table` has a result for each of the 256 values of `source`, in ascending order."""
    return apply("look_up", table, A + 128 * (source == np.int8))


def parts(formula: Formula) -> Iterator[Formula]:
    """Each distinct part once, after the parts that it uses."""
    seen: set[Formula] = set()

    def visit(part: Term) -> Iterator[Formula]:
        if isinstance(part, Formula) and part not in seen:
            seen.add(part)
            for term in part.terms:
                yield from visit(term)
            yield part

    return visit(formula)


def substituted(formula: Formula, operands: Sequence[Term]) -> Formula:
    done: dict[Formula, Any] = {}
    for part in parts(formula):
        terms = (done[term] if isinstance(term, Formula) else term for term in part.terms)
        done[part] = operands[part.position] if isinstance(part, Operand) else apply(part.operation, *terms)
    return done[formula]


COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "logical_and", "logical_or")
CONVERSIONS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "float32")
_KEEP_TYPE = ("add", "subtract", "multiply", "divide", "shift_right", "negate", "select", "at_least", "at_most")


def _rounded_once(function: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    return lambda values: function(values.astype(np.float64)).astype(np.float32)


def _divide(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first / second if first.dtype.kind == "f" else np.sign(first * second) * (abs(first) // abs(second))


def _saturated(values: np.ndarray, limit: int) -> np.ndarray:
    return np.clip(np.nan_to_num(values.astype(np.float64), nan=-limit), -limit, limit).astype(np.int64)


# The operations that can be carried out here. The others are functions of kernels/portable/arithmetic.c alone.
_IN_NUMPY: dict[str, Callable[..., np.ndarray]] = {
    **{name: getattr(np, name) for name in (*COMPARISONS, "add", "subtract", "multiply")},
    **{name: lambda values, name=name: values.astype(name) for name in CONVERSIONS},
    **{f"float_{name}": _rounded_once(getattr(np, name)) for name in ("exp", "log", "tanh", "sqrt", "sin", "cos")},
    **{"divide": _divide, "shift_right": np.right_shift, "negate": np.negative, "select": np.where},
    **{"clamp": np.clip, "at_least": np.maximum, "at_most": np.minimum, "look_up": np.take},
    **{"float_floor": np.floor, "float_nearest": np.rint, "round_shift": fixed_point.round_shift},
    "rescale": lambda values, multiplier, shift: Rescale(multiplier, shift)(values),
    "fine_inverse_root": fixed_point.fine_inverse_root,
    "round_away": lambda values: _saturated(fixed_point.round_away(values), 2**30 - 8),
    "truncate_float": lambda values: _saturated(np.trunc(values), 2**31 - 1),
}


def result_types(formula: Formula, operands: Sequence[np.dtype]) -> dict[Formula, str]:
    """ "int32", "int64" or "float32" for each part."""
    types: dict[Formula, str] = {}

    def of(term: "Term | np.dtype") -> str:
        if isinstance(term, Formula):
            return types[term]
        if isinstance(term, int | float):
            return "int32" if isinstance(term, int) else "float32"
        name = (term if isinstance(term, np.dtype) else term.dtype).name
        return name if name in ("float32", "int64") else "int32"

    for part in parts(formula):
        name = part.operation
        if isinstance(part, Operand):
            types[part] = of(operands[part.position])
        elif name in _KEEP_TYPE or name == "look_up":
            terms = part.terms[1:] if name == "select" else part.terms[:1] if name == "look_up" else part.terms
            types[part] = max(map(of, terms), key=("int32", "int64", "float32").index)
        else:
            types[part] = of(np.dtype(name)) if name in CONVERSIONS else "float32" if name[:6] == "float_" else "int32"
    return types


def can_evaluate(formula: Formula) -> bool:
    return all(isinstance(part, Operand) or part.operation in _IN_NUMPY for part in parts(formula))


def evaluate(formula: Formula, operands: Sequence[np.ndarray]) -> np.ndarray:
    """As int64 or float32. The operands broadcast."""

    def widened(term: Any) -> np.ndarray:
        return np.asarray(term, np.float32 if np.asarray(term).dtype.kind == "f" else np.int64)

    results: dict[Formula, np.ndarray] = {}
    for part in parts(formula):
        if isinstance(part, Operand):
            results[part] = widened(operands[part.position])
            continue
        terms = [results[term] if isinstance(term, Formula) else widened(term) for term in part.terms]
        if part.operation != "look_up" and any(term.dtype.kind == "f" for term in terms):
            terms = [term.astype(np.float32) for term in terms]
        with np.errstate(all="ignore"):
            results[part] = widened(_IN_NUMPY[part.operation](*terms))
    return results[formula]
