"""Float convolutions and dense layers, with four filters in the lanes. Narrow weights are widened as they load."""

from dataclasses import dataclass

import numpy as np

from firmware_export.c.unit import Unit
from firmware_export.kernels.cortex_m4.assembly import Label
from firmware_export.kernels.cortex_m55 import blocks
from firmware_export.kernels.cortex_m55.assembly import VECTOR, WORD_REACH, move, repeat, step_over
from firmware_export.kernels.cortex_m55.finishing import finish_for
from firmware_export.kernels.cortex_m55.products import ACCUMULATORS, INPUTS, ROWS_LEFT, SPARE, SUMS, WEIGHTS
from firmware_export.kernels.cortex_m55.tiling import SUM_ROW_BYTES
from firmware_export.kernels.cortex_m55.window import Layout
from firmware_export.kernels.costs import skips_zeros
from firmware_export.kernels.jobs import Code, ConvolutionJob

_LANES = 4
_SPARSE_DENSITY = 0.2
_MOST_ROWS = 6  # their sums leave q6 and q7 for weights
_PAIR_REACH = 1020  # bytes, in LDRD
_DEPTHWISE_WIDTHS = range(32, 0, -_LANES)  # channels that share a window


def convolve_floats(job: ConvolutionJob, unit: Unit) -> Code | None:
    finish, depthwise = finish_for(job), job.group_channels == job.group_filters == 1 < job.channels
    if not finish or job.source.dtype != np.float32 or skips_zeros(job, _SPARSE_DENSITY):
        return None
    groups = job.groups
    if depthwise and job.channels % _LANES == 0:
        groups = job.channels // next(width for width in _DEPTHWISE_WIDTHS if job.channels % width == 0)
    elif job.group_filters == 1:
        return None
    line = 4 * job.taps * job.channels // groups
    layout = Layout(job, groups, line, direct=job.taps == groups == 1 and not job.pads)
    tile = (_DepthwiseTile if depthwise else _Tile)(job, line)
    records = blocks.pack(finish, job.filters // groups, tile.pack)
    if blocks.wastes_flash(job, records):
        return None
    instructions = blocks.instructions(tile, layout.piece, job.filters // groups, finish, blocks.Hooks())
    return Code(layout.calls(instructions, records, unit), layout.work_bytes)


@dataclass(frozen=True, eq=False)
class _Tile:
    """Each input is loaded into a core register, and multiplies a vector of weights."""

    job: ConvolutionJob
    line: int  # bytes
    filters: int = _LANES

    @property
    def _runs(self) -> int:
        return self.job.window.size if self.job.window.dilation > 1 else 1

    def pack(self, filters: range) -> bytes:
        """Half-precision weights lie in pairs, since one vector of them widens into two."""
        block = np.pad(self.job.weights[filters].reshape(len(filters), -1), ((0, -len(filters) % _LANES), (0, 0)))
        runs = block.reshape(-1, _LANES, self._runs, block.shape[1] // self._runs).transpose(0, 2, 3, 1).copy()
        if runs.dtype == np.float16:
            pairs = runs[:, :, : runs.shape[2] // 2 * 2]
            pairs[...] = pairs.reshape(*runs.shape[:2], -1, 2, _LANES).swapaxes(3, 4).reshape(pairs.shape)
        return runs.tobytes()

    def sweep(self, rows: int) -> list[str]:
        stride, weight_bytes = self.job.window.stride * self.line, _LANES * self.job.weights[0].nbytes
        height = -(-rows // -(-rows // _MOST_ROWS))
        turns, rest = divmod(rows, height)
        body = [*self._rows(height, height * stride), *move(WEIGHTS, -weight_bytes)]
        lines = repeat(turns, body, label=Label.ROWS, counter=ROWS_LEFT)
        lines += self._rows(rest, rest * stride) if rest else move(WEIGHTS, weight_bytes)
        return lines + move(INPUTS, self._filter_bytes - rows * stride) + move(SUMS, VECTOR - rows * SUM_ROW_BYTES)

    @property
    def _filter_bytes(self) -> int:
        """How far the next four filters' inputs lie from these filters'."""
        return 0

    def _rows(self, rows: int, onward: int) -> list[str]:
        products, moved = self._products(rows)
        stores = [f"vstrw.32 q{row}, [{SUMS}], #{SUM_ROW_BYTES}" for row in range(rows)]
        return [*(f"vmov.i32 q{row}, #0" for row in range(rows)), *products, *stores, *move(INPUTS, onward - moved)]

    def _products(self, rows: int) -> tuple[list[str], int]:
        """The code, and how far it moves INPUTS. Going down the rows and up again keeps that pointer's steps short."""
        window, length = self.job.window, self.job.weights[0].size // self._runs
        stride, (turns, rest) = window.stride * self.line, divmod(length, 4)
        lines = repeat(
            turns, self._step(range(rows), 2, stride) + self._step(range(rows)[::-1], 2, -stride), label=Label.ELEMENTS
        )
        moved = 4 * length
        if rest:
            lines += self._step(range(rows), min(rest, 2), stride)
            lines += self._step(range(rows)[::-1], 1, -stride) if rest == 3 else move(INPUTS, (1 - rows) * stride)
        if self._runs > 1:
            lines += move(INPUTS, window.dilation * self.line - moved)
            moved = self._runs * window.dilation * self.line
        return repeat(self._runs, lines, label=Label.DEPTH, counter=SPARE), moved

    def _step(self, rows: range, count: int, stride: int) -> list[str]:
        """One or two inputs of each row. A row's are loaded before the products of the row before it."""
        loads, products = [], []
        for index, row in enumerate(rows):
            values = ACCUMULATORS[2 * (index % 2) :][:count]
            load, reach = ("ldrd", _PAIR_REACH) if count == 2 else ("ldr", 255)
            loads.append(
                step_over(f"{load} {', '.join(values)}", INPUTS, 4 * count if row == rows[-1] else stride, reach)
            )
            products.append([f"vfma.f32 q{row}, q{6 + place}, {value}" for place, value in enumerate(values)])
        lines = loads[0] + self._weights(count)
        for row_products, following in zip(products, [*loads[1:], []], strict=True):
            lines += row_products[:1] + following + row_products[1:]
        return lines

    def _weights(self, count: int) -> list[str]:
        """The next weights, into q6 and, for a second input, q7."""
        dtype = self.job.weights.dtype
        if dtype == np.float16 and count == 2:
            return [f"vldrw.u32 q7, [{WEIGHTS}], #{VECTOR}", _from_half(6, 7), _from_half(7, 7, odd=True)]
        load, lines = {4: "vldrw.u32", 2: "vldrh.u32", 1: "vldrb.s32"}[dtype.itemsize], []
        for vector in (6, 7)[:count]:
            lines.append(f"{load} q{vector}, [{WEIGHTS}], #{_LANES * dtype.itemsize}")
            if dtype != np.float32:
                lines.append(
                    _from_half(vector, vector) if dtype == np.float16 else f"vcvt.f32.s32 q{vector}, q{vector}"
                )
        return lines


def _from_half(target: int, source: int, *, odd: bool = False) -> str:
    """VCVTB or VCVTT as a number, since GNU as 2.40 encodes their vector registers wrongly."""
    encoding = 0xFE3F0E01 | target << 13 | odd << 12 | source << 1
    return f".inst.w {encoding:#x} /* vcvt{'bt'[odd]}.f32.f16 q{target}, q{source} */"


class _DepthwiseTile(_Tile):
    """Each vector of four channels' inputs multiplies a vector of weights."""

    def pack(self, filters: range) -> bytes:
        return self.job.weights[filters].reshape(len(filters) // _LANES, _LANES, -1).swapaxes(1, 2).tobytes()

    @property
    def _filter_bytes(self) -> int:
        return VECTOR

    def _products(self, rows: int) -> tuple[list[str], int]:
        window, taps = self.job.window, self.job.taps
        stride, tap_bytes = window.stride * self.line, self.line // taps
        lines = self._weights(1)
        for row in range(rows):
            onward = stride if row < rows - 1 else tap_bytes - row * stride
            lines += [*step_over("vldrw.u32 q7", INPUTS, onward, WORD_REACH), f"vfma.f32 q{row}, q6, q7"]
        lines = repeat(taps, lines, label=Label.ELEMENTS) + move(INPUTS, (window.dilation - 1) * self.line)
        return repeat(window.size, lines, label=Label.DEPTH, counter=SPARE), window.size * window.dilation * self.line
