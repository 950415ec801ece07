"""Element-wise operators with two inputs."""

import itertools
from typing import Any

import numpy as np

from firmware_export.ir.fixed_point import Rescale
from firmware_export.ir.lowering.site import ARITHMETIC, Site, require
from firmware_export.ir.network import LinearSum, Map

_PLAIN = {
    "ADD": "a + b",
    "SUB": "a - b",
    "MUL": "a * b",
    "DIV": "a / b",
    "SQUARED_DIFFERENCE": "(a - b) * (a - b)",
    "PRELU": "a >= 0 ? a : a * b",
    "MAXIMUM": "a > b ? a : b",
    "MINIMUM": "a < b ? a : b",
}
_COMPARISONS = {
    "EQUAL": "==",
    "NOT_EQUAL": "!=",
    "GREATER": ">",
    "GREATER_EQUAL": ">=",
    "LESS": "<",
    "LESS_EQUAL": "<=",
}


def _add_map(site: Site, expression: str, **fields: Any) -> None:
    shape = np.broadcast_shapes(site.input(0).shape, site.input(1).shape)
    inputs = [site.input(position) for position in (0, 1)]
    inputs = [site.reshaped(value, (1,) * (len(shape) - len(value.shape)) + value.shape) for value in inputs]
    site.add_shaped(Map, inputs, shape, expression=expression, limits=site.limits(), **fields)


def _arithmetic(site: Site) -> None:
    name, first, second, target = site.operator.name, site.input(0), site.input(1), site.output
    allowed = {"DIV": ["float32"], "SQUARED_DIFFERENCE": ["float32"], "PRELU": ["float32", "int8"]}
    site.check_types(first, second, target, allowed=allowed.get(name, (*ARITHMETIC, "int32")))
    if target.dtype == np.int32 and name in ("ADD", "SUB", "MUL"):
        return _add_map(site, f"(int32_t)((int64_t){_PLAIN[name]})")
    if not (first.scale and second.scale and target.scale) or name in ("MAXIMUM", "MINIMUM"):
        return _add_map(site, _PLAIN[name])
    if name in ("ADD", "SUB"):
        return _quantised_sum(site, first.scale, second.scale, target.scale)
    a, b = f"(a + {-first.zero_point})", f"(b + {-second.zero_point})"
    factor = Rescale.by(first.scale * second.scale / target.scale)
    product = factor.in_c(f"{a} * {b}")
    if name == "PRELU":
        product = f"({a} >= 0 ? {Rescale.by(first.scale / target.scale).in_c(a)} : {product})"
    _add_map(site, f"{product} + {target.zero_point}", product=factor if name == "MUL" else None)


def _quantised_sum(site: Site, first_scale: float, second_scale: float, target_scale: float) -> None:
    first, second, target = site.input(0), site.input(1), site.output
    gain, sign = 2**20 if target.dtype == np.int8 else 2**15, 1 if site.operator.name == "ADD" else -1
    require(target.dtype == np.int8 or not (first.zero_point or second.zero_point), "int16 zero points")
    common = 2 * max(first_scale, second_scale)
    to_first, to_second = Rescale.by(first_scale / common), Rescale.by(second_scale / common)
    to_target = Rescale.by(common / (gain * target_scale))
    if target.dtype == np.int8:
        levels = np.arange(-128, 128)
        sums = to_first((levels[:, None] - first.zero_point) * gain)
        sums = sums + sign * to_second((levels - second.zero_point) * gain)
        results = to_target(sums) + target.zero_point
        if linear := _as_linear(results, first_scale / target_scale, sign * second_scale / target_scale):
            expression = f"(a * {linear.first} + b * {linear.second} + {linear.offset}) >> {linear.shift}"
            return _add_map(site, expression, linear=linear)
    a = to_first.in_c(f"(a + {-first.zero_point}) * {gain}")
    b = to_second.in_c(f"(b + {-second.zero_point}) * {gain}")
    total = f"{a} + {b}" if sign > 0 else f"{a} - {b}"
    _add_map(site, f"{to_target.in_c(total)} + {target.zero_point}")


def _as_linear(results: np.ndarray, first_slope: float, second_slope: float) -> LinearSum | None:
    """Look for two products and a shift that give the same 65,536 saturated results as three rescalings do."""
    levels, results = np.arange(-128, 128), np.clip(results, -128, 127)
    slopes = np.array([first_slope, second_slope])
    ideal = levels[:, None] * first_slope + levels * second_slope
    # Only pairs that lie close to a rounding boundary can tell candidates apart. Saturated ones bound from one side.
    below, above = np.where(results > -128, results - ideal, -np.inf), np.where(results < 127, results - ideal, np.inf)
    if not np.isfinite([below.max(), above.min()]).all():
        return None
    close = [np.argwhere(near) for near in (below > below.max() - 0.02, above < above.min() + 0.02)]
    lows, highs = (results[tuple(pairs.T)] for pairs in close)
    nudges = np.array(sorted(itertools.product(range(-4, 5), repeat=2), key=np.linalg.norm))
    for shift in range(24, 17, -1):  # from 18 up, no nudge can move a pair by 0.01
        candidates = np.round(slopes * 2**shift).astype(np.int64) + nudges
        offsets = ((lows << shift) - candidates @ (close[0] - 128).T).max(1)
        ceilings = ((highs + 1 << shift) - candidates @ (close[1] - 128).T).min(1)
        fitting = np.flatnonzero((offsets < ceilings) & (np.abs(offsets) + 128 * np.abs(candidates).sum(1) < 2**31))
        if fitting.size:
            (first, second), offset = candidates[fitting[0]].tolist(), int(offsets[fitting[0]])
            sums = (levels[:, None] * first + levels * second + offset) >> shift
            return LinearSum(first, second, offset, shift) if (np.clip(sums, -128, 127) == results).all() else None
    return None


def _comparison(site: Site) -> None:
    operands = {"a": site.input(0), "b": site.input(1)}
    site.check_types(*operands.values(), allowed=[*ARITHMETIC, "int32", "int64", "bool"])
    site.check_types(site.output, allowed=["bool"])
    sides = [
        Rescale.by(value.scale).in_c(f"({name} + {-value.zero_point}) * 256")
        if value.scale and value.dtype.itemsize <= 2
        else name
        for name, value in operands.items()
    ]
    _add_map(site, f" {_COMPARISONS[site.operator.name]} ".join(sides))


OPERATORS = {**dict.fromkeys(_PLAIN, _arithmetic), **dict.fromkeys(_COMPARISONS, _comparison)}
