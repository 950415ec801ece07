"""Operators that combine the values along an axis."""

import numpy as np

from firmware_export.ir import fixed_point
from firmware_export.ir.fixed_point import Rescale
from firmware_export.ir.lowering.site import ARITHMETIC, Site, require
from firmware_export.ir.network import Reduce, Scan, type_limits


def _reduce(site: Site) -> None:
    source, target, name = site.input(), site.output, site.operator.name
    site.check_types(source, target, allowed=ARITHMETIC if name == "MEAN" else (*ARITHMETIC, "int32"))
    axes = {site.axis(axis, len(source.shape)) for axis in site.integers(1)}
    shape = [1 if axis in axes else length for axis, length in enumerate(source.shape)]
    count = source.size // target.size
    kind, finish = {"REDUCE_MAX": "max", "REDUCE_MIN": "min"}.get(name, "sum"), "total"
    if kind == "sum" and source.scale and target.scale:
        rescale = Rescale.by(source.scale / target.scale)
        if name == "MEAN":
            shift = min(count.bit_length() - 1, 31 + int(rescale.shifts))
            rescale = Rescale((rescale.multipliers << shift) // count, rescale.shifts - shift)
        require(count * (abs(source.zero_point) + 128) < 2**31, "more values than a 32-bit sum can take")
        finish = f"{rescale.in_c(f'(int32_t)(total + {-source.zero_point * count})')} + {target.zero_point}"
    elif name == "MEAN":
        finish = f"total / {count}.0f"
    site.add_shaped(Reduce, [source], shape, kind=kind, count=count, finish=finish, limits=type_limits(target.dtype))


def _arg_extreme(site: Site) -> None:
    source = site.input()
    site.check_types(site.output, allowed=["int32", "int64"])
    axis = site.axis(site.integers(1)[0], len(source.shape))
    shape = (*source.shape[:axis], 1, *source.shape[axis + 1 :])
    settings = {"beats": ">" if site.operator.name == "ARG_MAX" else "<"}
    site.add_shaped(Scan, [source], shape, axis=axis, template="arg_extreme", settings=settings)


def _softmax(site: Site) -> None:
    source, target, beta = site.input(), site.output, site.option("beta", 1.0)
    logarithmic = site.operator.name == "LOG_SOFTMAX"
    require(source.shape and beta > 0, "a scalar input, or a beta that is not positive")
    settings: dict[str, object]
    if source.dtype == np.float32 or logarithmic:
        site.check_types(source, target, allowed=["float32"])
        template, settings = "softmax_float", {"beta": beta, "logarithmic": logarithmic}
    elif source.dtype == np.int16:
        site.check_types(source, target)
        template = "softmax_int16"
        settings = {
            "rescale": Rescale.by(source.scale * beta / (10 / 65535)),
            "exponentials": fixed_point.interpolation_table(np.exp, (-10, 0), 2),
            "reciprocals": fixed_point.interpolation_table(lambda x: 1 / (1 + x), (0, 1), 2),
        }
    else:
        site.check_types(source)
        site.check_types(target, allowed=["int8", "int16"])
        factor = min(beta * source.scale * 2**26, fixed_point.INT32_MAX)
        half = Rescale.by(factor / 2)  # the whole factor may need a shift of 31
        rescale = Rescale(half.multipliers, half.shifts + 1)
        gaps = np.arange(256)  # below the line's largest input
        within = gaps <= fixed_point.input_radius(5, int(rescale.shifts))
        exponentials = fixed_point.exponential(rescale(-gaps * within), 5) * within
        template, settings = "softmax_int8", {"exponentials": exponentials.astype(np.int32)}
    site.add_shaped(Scan, [source], source.shape, axis=len(source.shape) - 1, template=template, settings=settings)


OPERATORS = {
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"), _reduce),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), _arg_extreme),
    **dict.fromkeys(("SOFTMAX", "LOG_SOFTMAX"), _softmax),
}
