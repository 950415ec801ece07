"""Depthwise convolutions, one channel at a time. Each input is loaded once for all the rows of a tile that use it."""

import itertools

import numpy as np

from firmware_export.c.unit import Unit, render
from firmware_export.kernels.jobs import Code, ConvolutionJob
from firmware_export.kernels.scalar.core import HELPERS, ScalarCore, rescaling_constants
from firmware_export.kernels.windows import Overhang

_MOST_PRODUCTS = 80  # in a tile, which is unrolled


def convolve_depthwise(core: ScalarCore, job: ConvolutionJob, unit: Unit) -> Code | None:
    products, constants = job.window.size * job.taps, rescaling_constants(job)
    if job.group_channels > 1 or job.group_filters > 1 or products > _MOST_PRODUCTS or constants is None:
        return None
    overhang = Overhang(job)
    weights = np.pad(job.weights.swapaxes(1, 2).reshape(job.channels, -1), ((0, 0), (0, -products % 4)))
    records = np.hstack([constants, overhang.biases(), np.ascontiguousarray(weights, np.int8).view("<i4")])
    name, lines = unit.constant(records.astype(np.int32), "weights"), []
    unit.include(HELPERS)
    for starts, tile in overhang.runs(min(core.depthwise_rows, _MOST_PRODUCTS // products)):
        body = render(
            "kernels/scalar/depthwise.c.j2",
            job=job,
            record_words=records.shape[1],
            kinds=len(overhang.kinds),
            biases=list(map(overhang.kinds.index, tile)),
            uses=[(line, list(uses)) for line, uses in itertools.groupby(overhang.uses(tile), lambda use: use[0])],
        )
        function = unit.function(
            "depthwise", "const void *const *inputs, const int32_t *record, int8_t *out, int32_t top", body
        )
        top = f"row * {job.window.stride} + {-job.window.before}"
        lines.append(f"for (int32_t row = {starts.start}; row < {starts.stop}; row += {starts.step})")
        lines.append(f"    {function}(inputs, {name}, (int8_t *)output + row * {job.channels}, {top});")
    return Code("\n".join(lines))
