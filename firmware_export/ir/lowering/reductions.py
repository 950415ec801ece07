"""Operators that combine the values along an axis."""

from dataclasses import replace

import numpy as np

from firmware_export.ir import fixed_point
from firmware_export.ir.fixed_point import Rescale
from firmware_export.ir.formulas import A, B, apply, rescaled
from firmware_export.ir.lowering.site import ARITHMETIC, Site, require
from firmware_export.ir.network import (
    Loop,
    Map,
    Network,
    Reduce,
    Scan,
    Value,
    Variable,
    constant_value,
    sliced,
    type_limits,
)

_EXTREMES = {"REDUCE_MAX": "max", "REDUCE_MIN": "min", "REDUCE_ANY": "max", "REDUCE_ALL": "min"}


def _reduce(site: Site) -> None:
    source, target, name = site.input(), site.output, site.operator.name
    allowed = {"MEAN": ARITHMETIC, "REDUCE_ALL": ["bool"], "REDUCE_ANY": ["bool"]}.get(name, (*ARITHMETIC, "int32"))
    site.check_types(source, target, allowed=allowed)
    axes = {site.axis(axis, len(source.shape)) for axis in site.integers(1)}
    shape = [1 if axis in axes else length for axis, length in enumerate(source.shape)]
    count = source.size // target.size
    kind, finish = _EXTREMES.get(name, "sum"), A
    if kind == "sum" and source.scale and target.scale:
        rescale = Rescale.by(source.scale / target.scale)
        if name == "MEAN":
            shift = min(count.bit_length() - 1, 31 + int(rescale.shifts))
            rescale = Rescale((rescale.multipliers << shift) // count, rescale.shifts - shift)
        require(count * (abs(source.zero_point) + 128) < 2**31, "more values than a 32-bit sum can take")
        finish = rescaled(apply("int32", A + -source.zero_point * count), rescale) + target.zero_point
    elif name == "MEAN":
        finish = A / float(count)
    site.add_shaped(Reduce, [source], shape, kind=kind, count=count, finish=finish, limits=type_limits(target.dtype))


def _arg_extreme(site: Site) -> None:
    source = site.input()
    site.check_types(site.output, allowed=["int32", "int64"])
    axis = site.axis(site.integers(1)[0], len(source.shape))
    shape = (*source.shape[:axis], 1, *source.shape[axis + 1 :])
    site.add_shaped(Scan, [source], shape, axis=axis, kind=site.operator.name.lower())


def _softmax(site: Site) -> None:
    source, target, beta = site.input(), site.output, site.option("beta", 1.0)
    require(source.shape and beta > 0, "a scalar input, or a beta that is not positive")
    logarithmic = site.operator.name == "LOG_SOFTMAX"
    settings: dict[str, float | np.ndarray]
    if source.dtype == np.float32:
        site.check_types(source, target)
        settings = {"beta": beta}
    elif source.dtype == np.int16 and not logarithmic:
        site.check_types(source, target)
        rescale = Rescale.by(source.scale * beta / (10 / 65535))
        settings = {
            **{"multiplier": int(rescale.multipliers), "shift": int(rescale.shifts)},
            "exponentials": fixed_point.interpolation_table(np.exp, (-10, 0), 2),
            "reciprocals": fixed_point.interpolation_table(lambda x: 1 / (1 + x), (0, 1), 2),
        }
    else:
        site.check_types(source, allowed=["int8"])
        site.check_types(target, allowed=["int8"] if logarithmic else ["int8", "int16"])
        factor = min(beta * source.scale * 2**26, fixed_point.INT32_MAX)
        half = Rescale.by(factor / 2)  # the whole factor may need a shift of 31
        rescale = Rescale(half.multipliers, half.shifts + 1)
        gaps = np.arange(256)  # below the line's largest input
        within = gaps <= fixed_point.input_radius(5, int(rescale.shifts))
        exponentials = fixed_point.exponential(rescale(-gaps * within), 5) * within
        settings = {"exponentials": exponentials.astype(np.int32)}
        if logarithmic:
            settings |= {
                "multiplier": int(rescale.multipliers),
                "shift": int(rescale.shifts),
                "radius": int(within.sum()),
            }
    kind = site.operator.name.lower()
    site.add_shaped(Scan, [source], source.shape, axis=len(source.shape) - 1, kind=kind, settings=settings)


def _unit_length(site: Site) -> None:
    source = site.input()
    site.check_types(source, site.output, allowed=["float32", "int8"])
    require(source.shape and source.shape[-1] < 2**15, "a scalar input, or 32,768 channels or more")
    site.add_shaped(Scan, [source], source.shape, axis=len(source.shape) - 1, kind="unit_length")


def _product_of_constants(site: Site) -> None:
    """Converters compute shapes with it."""
    site.give(constant_value(site.constant(0).prod(tuple(site.integers(1)), site.output.dtype, keepdims=True)))


def _cumulative_sum(site: Site) -> None:
    source, target = site.input(), site.output
    site.check_types(source, target, allowed=["float32", "int8"])
    axis, rank = site.axis(site.integers(1)[0], len(source.shape)), len(source.shape)
    order, steps = (axis, *(index for index in range(rank) if index != axis)), source.shape[axis]

    def in_order(sequence: Value) -> Value:
        return site.append(sliced(site.name, sequence, 0, range(steps)[::-1])) if site.option("reverse") else sequence

    sequence = in_order(site.transposed(source, order))
    first: np.ndarray
    step, first, added, result = replace(sequence.resized(0, 1), data=None), np.zeros((), np.float32), A + B, A
    if source.scale and target.scale:  # TFLite Micro starts from the zero point's offset, not from zero
        first = np.array(-source.zero_point * 2**19, np.int32)
        added = A + (B - source.zero_point) * 2**19
        result = rescaled(A, Rescale.by(source.scale / 2**19 / target.scale)) + target.zero_point
    total, later, written = (
        Value(step.shape, first.dtype),
        Value(step.shape, first.dtype),
        replace(target, shape=step.shape),
    )
    body = [
        Map(name=site.name, inputs=inputs, output=output, formula=formula, limits=type_limits(output.dtype))
        for inputs, output, formula in (
            ([total, step], later, added),
            ([total if site.option("exclusive") else later], written, result),
        )
    ]
    sums = site.add(
        *(Loop, [sequence, constant_value(np.full(step.shape, first))], replace(target, shape=sequence.shape)),
        **{"more_outputs": (replace(total),), "sequences": 1, "steps": steps},
        body=Network(list(body), [step], [written], [Variable(total, later)]),
    )
    site.give(site.transposed(in_order(sums), np.argsort(order).tolist()))


OPERATORS = {
    **dict.fromkeys(("MEAN", "SUM", *_EXTREMES), _reduce),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), _arg_extreme),
    **dict.fromkeys(("SOFTMAX", "LOG_SOFTMAX"), _softmax),
    "L2_NORMALIZATION": _unit_length,
    "REDUCE_PROD": _product_of_constants,
    "CUMSUM": _cumulative_sum,
}
