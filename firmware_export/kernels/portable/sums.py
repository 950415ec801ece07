"""From a filter's sum to its output, and layers that take that step apart from their products."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from firmware_export.c.unit import Unit, render, store
from firmware_export.ir.network import C_TYPES, Value
from firmware_export.kernels.jobs import Code, ConvolutionJob, Kernel


def finisher(job: ConvolutionJob, unit: Unit) -> Callable[[str, str, str], str]:
    """A function that writes the statement for a place, from the C for a sum of products and for its filter."""
    if job.raw:
        return lambda place, total, _: f"{place} = {total};"
    if job.rescale is None:
        bias = unit.constant(job.bias, "bias")
        scales = "" if job.weight_scales is None else f" * {unit.constant(job.weight_scales, 'scales')}[{{filter}}]"
        form = f"{{total}}{scales} + {bias}[{{filter}}]"
    else:
        bias = unit.constant(job.folded_bias.astype(job.sum_type), "bias")
        arrays: dict[str, np.ndarray] = {
            "multipliers": job.rescale.multipliers.astype(np.int32),
            "shifts": job.rescale.shifts.astype(np.int8),
        }
        factor = ", ".join(
            f"{unit.constant(array, role)}[{{filter}}]" if array.min() < array.max() else str(array[0])
            for role, array in arrays.items()
        )
        call = "rescale_wide((int64_t)" if job.rescale.wide else "rescale((int32_t)"
        form = f"{call}({{total}} + {bias}[{{filter}}]), {factor}) + {job.target.zero_point}"
    return lambda place, total, filter: store(place, form.format(total=total, filter=filter), job.target, job.limits)


def finished_afterwards(multiply: Kernel) -> Kernel:
    """Make a kernel of one that writes raw sums. The bias, rescaling, pooling and accumulation follow in plain C."""

    def kernel(job: ConvolutionJob, unit: Unit) -> Code | None:
        zeros = np.zeros_like(job.bias)
        raw = replace(job, bias=zeros, rescale=None, weight_scales=None, pool=1, raw=True)
        sums = Value((job.rows, job.filters), raw.sum_type)
        if not (products := multiply(replace(raw, target=sums), unit)):
            return None
        sum_bytes = -(-sums.size * sums.dtype.itemsize // 8) * 8
        inner_work = sum_bytes * (2 if job.slices > 1 else 1)
        body = render(
            "kernels/portable/sums.c.j2",
            job=job,
            products=products.define(unit, "products"),
            sum_type=C_TYPES[sums.dtype.name],
            inner_work=inner_work,
            finish=finisher(job, unit),
        )
        return Code(body, inner_work + products.work_bytes)

    return kernel
