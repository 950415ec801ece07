"""A layer of one row after a ReLU, which leaves out the inputs that are zero.

With one row each weight is used once, so reading it from flash costs half as much as multiplying by it. A record has
eight filters, and for each input one flash word of their weights, which an input of zero never fetches. The other
inputs are listed first, each as its value and, in the top half, how far on the next one's weights lie. The last input
always ends the list. The list's head says where the first one's weights lie, and how much of the loop's first turn to
jump over, so that the last turn ends with the list.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from firmware_export.c.unit import Unit, render
from firmware_export.kernels import costs
from firmware_export.kernels.cortex_m4.assembly import (
    HELPERS,
    REGISTERS,
    Label,
    add_constant,
    bytes_of,
    cycles_of,
    define,
)
from firmware_export.kernels.cortex_m4.matrix import as_records, sharing_of
from firmware_export.kernels.cortex_m4.rescaling import Rescaling
from firmware_export.kernels.cortex_m4.tiles import PARAMETERS, SPARE_SLOT, FilterTile, MatrixShape, over_records
from firmware_export.kernels.jobs import Code, ConvolutionJob
from firmware_export.kernels.windows import filter_groups

_WIDTH = 8  # filters
_UNROLL = 8
_ENTRY_CODE_BYTES = 52
_MOST_INPUTS = (2**16 - 1) // _WIDTH - 4  # an entry's top half must reach over the biases and all of them
_USUAL_SHARE = 0.5  # of a ReLU's outputs that are not zero
_LISTING_CYCLES, _CALL_CYCLES = 8, 120


@dataclass(frozen=True, eq=False)
class ActivePlan:
    job: ConvolutionJob
    rescaling: Rescaling

    @property
    def inputs(self) -> int:
        return self.job.weights[0].size

    @property
    def shape(self) -> MatrixShape:
        """As far as the sums' start and finish depend on it."""
        return MatrixShape(1, 1, 1, 1, 1, self.job.filters, True, self.rescaling.rounding, self.rescaling.common)

    @property
    def work_bytes(self) -> int:
        return 4 * (self.inputs + 1)

    @cached_property
    def cycles(self) -> float:
        lines, turn = self._function
        entries, records = _USUAL_SHARE * self.inputs + 1, self._records
        fetched = _WIDTH * entries + 4 * records.shape[1] - _WIDTH * self.inputs
        each = cycles_of(lines) + (entries / _UNROLL - 1) * cycles_of(turn) + fetched * costs.BYTE_WAIT
        return len(records) * each + _LISTING_CYCLES * self.inputs + _CALL_CYCLES + bytes_of(lines) * costs.BYTE_WAIT

    @cached_property
    def score(self) -> tuple[int, float]:
        return costs.score(self.job, self.cycles, self._records.nbytes + bytes_of(self._function[0]), self.work_bytes)

    def write(self, unit: Unit) -> Code:
        unit.include(HELPERS)
        body = render(
            "kernels/cortex_m4/active.c.j2",
            job=self.job,
            inputs=self.inputs,
            unroll=_UNROLL,
            entry_bytes=_ENTRY_CODE_BYTES,
            width=_WIDTH,
            multiply=define(unit, "active_tiles", PARAMETERS, self._function[0]),
            records=unit.constant(self._records, "weights"),
            record_words=self._records.shape[1],
        )
        return Code(body, self.work_bytes)

    @cached_property
    def _records(self) -> np.ndarray:
        filters = filter_groups(self.job, _WIDTH)
        by_input = self.job.weights.astype(np.int32).transpose(0, 2, 1, 3).reshape(self.job.filters, -1)[filters]
        first, second = (by_input[:, half::2].swapaxes(1, 2).reshape(len(filters), -1) for half in (0, 1))
        words = (256 * second + first).astype("<i2", order="C").view("<i4")
        return as_records(words, self.job.bias, filters, self.shape, self.rescaling)

    @cached_property
    def _function(self) -> tuple[list[str], list[str]]:
        """All of it, and a turn of its inner loop."""
        tile, (entries, weights, entry, early, late) = FilterTile(self.shape, _WIDTH // 2, 1, 0), REGISTERS[:5]
        turn: list[str] = []
        onward = f"add {weights}, {weights}, {entry}, lsr #16"
        for place in range(_UNROLL):
            turn += [f"ldr {entry}, [{entries}], #4", f"ldr.n {early}, [{weights}, #0]"]
            turn += [f"ldr.n {late}, [{weights}, #4]", onward, *[f"cmp {entry}, #256"] * (place == _UNROLL - 1)]
            for word, sums in ((early, tile.sums[0][:4]), (late, tile.sums[0][4:])):
                both, low = (
                    [f"smla{half}b {total}, {word}, {entry}, {total}" for half, total in zip("bt", totals, strict=True)]
                    for totals in (sums[1::2], sums[::2])
                )
                turn += [*both, f"sxtb16 {word}, {word}", *low]
        turn.append(f"bhs {Label.DEPTH}b")
        to_last = tile.bias_bytes + _WIDTH * (self.inputs - 1)
        finish = tile.finish(_WIDTH, _WIDTH)
        assert finish
        first = f"{entries}, [sp, #{SPARE_SLOT}]"
        body = [f"ldr {first}", *tile.start(loops=True), f"ldr {entry}, [{entries}], #4", onward]
        body += [f"uxth {entry}, {entry}", f"add pc, {entry}", "nop.n", f"{Label.DEPTH}:", *turn, *finish]
        body += add_constant(weights, weights, 4 * self._records.shape[1] - to_last)
        return over_records(self.shape, [f"str {first}"], body), turn


def active_plans(job: ConvolutionJob) -> Iterator[ActivePlan]:
    window = job.window
    whole_columns = job.rows == job.steps == job.groups == job.slices == window.dilation == 1 and not job.pads
    if job.rectified and whole_columns and job.filters >= _WIDTH and job.weights[0].size <= _MOST_INPUTS:
        shared, rescaling = sharing_of(job)
        if shared and rescaling:
            yield ActivePlan(job, rescaling)
