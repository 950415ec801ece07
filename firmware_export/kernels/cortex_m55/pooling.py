"""Pools and reductions whose kept axis is the innermost one, so that its elements fill the lanes."""

import itertools
import math

import numpy as np

from firmware_export.c.unit import Unit, store
from firmware_export.ir.network import Limits, Reduce, Window, type_limits
from firmware_export.kernels.cortex_m4.assembly import Label, load_constant
from firmware_export.kernels.cortex_m55.assembly import (
    VECTOR,
    clamp_bytes,
    define,
    move,
    over_lanes,
    step_over,
)
from firmware_export.kernels.jobs import Code, PoolJob

_FROM, _TO, _COUNT, _WIDTH, _DIVISOR, _SCRATCH = "r0", "r1", "r2", "r3", "r3", "r12"
_MOST_LINES = 10  # that one call folds in
_LARGEST_MEAN = 2896  # values; up to here, one rounded product divides exactly
_LEAST_LANES = 3  # with fewer, scalar code is as fast


def pool(job: PoolJob, unit: Unit) -> Code | None:
    window, width, (height, rows) = job.window, job.channels, (job.source.shape[0], job.target.shape[0])
    if window == Window() and height == rows:
        width, height, rows = job.source.size, 1, 1
    too_many = job.kind == "mean" and window.size * (job.accumulated or job.taps) > _LARGEST_MEAN
    if job.source.dtype != np.int8 or width < _LEAST_LANES or too_many:
        return None
    tops = range(-window.before, rows * window.stride - window.before, window.stride)
    spans = [range(max(top, 0), min(top + window.size, height)) for top in tops]
    folds, means, row = [], [], 0
    for lines, run in itertools.groupby(spans, len):
        # Rows that hang over both ends cover the same lines, and otherwise rows of one height are evenly spaced.
        first, *others = run
        count, stride = len(others) + 1, (others[0].start - first.start) * width if others else 0
        place = f"column + {first.start * width}", f"totals + {row * width}"
        folds += _fold(job.kind, *place, lines=lines, width=width, rows=count, stride=stride, unit=unit)
        means.append(f"totals + {row * width}, (int8_t *)output + {row * width}, {count * width}, {lines} * columns")
        row += count

    size, averages = job.target.size, job.kind == "mean"
    total_type, total_bytes = ("int32_t", 4) if averages else ("int8_t", 1)
    in_work = averages or job.accumulated or job.limits[1] < 127
    body = [f"{total_type} *const totals = ({total_type} *){'work' if in_work else 'output'};"]
    body += [f"uint32_t columns = {max(job.accumulated - 1, 0)};"] * averages
    body += [
        f"if (edges & STARTS) fill_bytes(totals, {size * total_bytes}, {0 if averages else job.limits[0]});",
        f"for (int32_t tap = 0; tap < {job.taps}; tap++) {{",
        "    const int8_t *const column = (const int8_t *)inputs[tap];",
        "    if (!column) continue;",
        *(f"    {line}" for line in ["columns++;"] * averages + folds),
        "}",
    ]
    if averages:
        body += ["if (!(edges & ENDS)) return;", *(f"{_divide(job.limits, unit)}({arguments});" for arguments in means)]
    elif in_work:
        setup, clamps = clamp_bytes((-128, job.limits[1]), _SCRATCH)
        turn = [f"vldrb.8 q0, [{_FROM}], #{VECTOR}", *clamps, f"vstrb.8 q0, [{_TO}], #{VECTOR}"]
        parameters = ["const int8_t *totals", "void *out", "int32_t count"]
        function = define(unit, "limit", parameters, ["push {lr}", *setup, *over_lanes(_COUNT, 8, turn), "pop {pc}"])
        body.append(f"if (edges & ENDS) {function}(totals, output, {size});")
    return Code("\n".join(body), size * total_bytes * bool(in_work))


def reduce(node: Reduce, unit: Unit) -> Code | None:
    source, target = node.inputs[0], node.output
    reduced = [axis for axis, length in enumerate(source.shape) if length > target.shape[axis]] or [-1]
    between = target.shape[reduced[0] : reduced[-1] + 1]
    width, lines = math.prod(source.shape[reduced[-1] + 1 :]), source.size // target.size
    if source.dtype != np.int8 or math.prod(between) > 1 or width < _LEAST_LANES or node.count >= 2**23:
        return None
    total_type, total_bytes = ("int32_t", 4) if node.kind == "sum" else ("int8_t", 1)
    start = dict(zip(("max", "min"), type_limits(source.dtype), strict=True)).get(node.kind, 0)
    rows = target.size // width
    body = [
        f"{total_type} *const totals = ({total_type} *)work;",
        "const int8_t *const in = (const int8_t *)inputs[0];",
        f"if (edges & STARTS) fill_bytes(totals, {target.size * total_bytes}, {start});",
        *_fold(node.kind, "in", "totals", lines=lines, width=width, rows=rows, stride=lines * width, unit=unit),
        "if (!(edges & ENDS)) return;",
        f"for (int32_t i = 0; i < {target.size}; i++) {{",
        f"    const {total_type} total = totals[i];",
        f"    {store(f'(({target.c_type} *)output)[i]', node.finish, target, node.limits)}",
        "}",
    ]
    return Code("\n".join(body), target.size * total_bytes)


def _fold(
    kind: str, source: str, totals: str, *, lines: int, width: int, rows: int, stride: int, unit: Unit
) -> list[str]:
    """Statements that fold `lines` lines into each of `rows` rows of totals. Those rows' lines start `stride` apart."""
    calls, rest = divmod(lines, _MOST_LINES)
    statements = []
    if calls:
        function = _folding(kind, _MOST_LINES, width, stride, unit)
        statements.append(
            f"for (int32_t i = 0; i < {calls}; i++) {function}({source} + i * {_MOST_LINES * width}, {totals}, {rows});"
        )
    if rest:
        statements.append(
            f"{_folding(kind, rest, width, stride, unit)}({source} + {(lines - rest) * width}, {totals}, {rows});"
        )
    return statements


def _folding(kind: str, lines: int, width: int, stride: int, unit: Unit) -> str:
    bits, combine = {"max": (8, "vmax.s8"), "min": (8, "vmin.s8")}.get(kind, (32, "vadd.i32"))
    lanes, totals = 8 * VECTOR // bits, "b.8" if bits == 8 else "w.32"
    body = [f"vldr{totals} q0, [{_TO}]"]
    for line in range(lines):
        onward = width if line < lines - 1 else lanes - line * width
        body += [*step_over(f"vldrb.s{bits} q1", _FROM, onward), f"{combine} q0, q0, q1"]
    body.append(f"vstr{totals} q0, [{_TO}], #{VECTOR}")
    passed = -(-width // lanes) * lanes
    code = ["push {lr}", *load_constant(_WIDTH, width), f"{Label.ROWS}:"]
    code += [*over_lanes(_WIDTH, bits, body), *move(_FROM, stride - passed), *move(_TO, (width - passed) * bits // 8)]
    parameters = ["const int8_t *lines", "void *totals", "int32_t rows"]
    return define(unit, "fold", parameters, [*code, f"subs {_COUNT}, #1", f"bne {Label.ROWS}b", "pop {pc}"])


def _divide(limits: Limits, unit: Unit) -> str:
    """A reciprocal that is a little too large makes halves round away from zero."""
    setup, clamps = clamp_bytes(limits, _SCRATCH)
    reciprocal = [
        f"mov {_SCRATCH}, #0x80000000",
        f"udiv {_DIVISOR}, {_SCRATCH}, {_DIVISOR}",
        f"adds {_DIVISOR}, #1",
        f"it mi\\nmvnmi {_DIVISOR}, {_SCRATCH}",
    ]
    body = [
        f"vldrw.32 q0, [{_FROM}], #{VECTOR}",
        f"vqrdmulh.s32 q0, q0, {_DIVISOR}",
        *clamps,
        f"vstrb.32 q0, [{_TO}], #4",
    ]
    parameters = ["const int32_t *totals", "int8_t *out", "int32_t count", "uint32_t divisor"]
    return define(
        unit, "divide", parameters, ["push {lr}", *reciprocal, *setup, *over_lanes(_COUNT, 32, body), "pop {pc}"]
    )
