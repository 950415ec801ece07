"""The function that all convolutions share: for each block of eight filters, sum every row, then finish the sums.

The odd filters form the first block rather than the last. Its spare lanes then land on outputs that the next block
overwrites, and the count of filters left is a multiple of eight at the end of every block.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from firmware_export.kernels.cortex_m4.assembly import ENTER, LEAVE, SAVED_BYTES, Label, load_constant
from firmware_export.kernels.cortex_m55.assembly import move
from firmware_export.kernels.cortex_m55.finishing import OUTPUT, Finish
from firmware_export.kernels.cortex_m55.products import FILTERS_LEFT, INPUTS, SPARE, SUMS
from firmware_export.kernels.cortex_m55.tiling import BLOCK, SUM_ROW_BYTES
from firmware_export.kernels.costs import work_limit
from firmware_export.kernels.jobs import ConvolutionJob

PARAMETERS = ("const void *source", "const uint32_t *weights", "void *out", "void *work")
WORK_BYTES = 3072  # a column that needs more is done in pieces
# Offsets in the stack frame. Two vectors' worth is free for the caller's code, and further arguments follow the frame.
SOURCE, _OUTPUT_END, _OUTPUT, WORK, FREE, _FILTERS_LEFT, _FRAME = 0, 4, 8, 12, 16, 48, 56
ARGUMENTS = _FRAME + SAVED_BYTES + 8 * 8
_LEAST_ROWS = 4
_SPARE_FLASH = 4096  # bytes


class Sweeper(Protocol):
    @property
    def filters(self) -> int:
        """How many one sweep takes: a power of two, up to eight."""

    def sweep(self, rows: int) -> list[str]:
        """The code that puts their sums for all the rows at SUMS, and leaves the pointers at the next filters."""


@dataclass(frozen=True)
class Hooks:
    """Code that a kind of layer adds. It may use the accumulators and the vector registers."""

    at_start: Sequence[str] = ()
    before_block: Sequence[str] = ()
    before_tile: Sequence[str] = ()
    after_tile: Sequence[str] = ()
    before_finish: Sequence[str] = ()


def piece_rows(job: ConvolutionJob, line_bytes: int, budget: int = WORK_BYTES) -> int:
    """How many rows one call takes. The last piece overlaps the one before it, so that all have the same height."""

    budget = min(budget, work_limit(job))

    def fits(rows: int) -> bool:
        return job.window.extent(rows) * line_bytes + rows * SUM_ROW_BYTES <= budget or rows - job.pool < _LEAST_ROWS

    heights = itertools.takewhile(fits, range(job.pool, job.rows + 1, job.pool))
    # A call costs about as much as another row and a half, and rows go fastest in pairs.
    return min(heights, key=lambda rows: -(-job.rows // rows) * (rows + rows % 2 / 2 + 1.5))


def pack(finish: Finish, filters: int, pack_block: Callable[[range], bytes]) -> np.ndarray:
    """uint32 (calls, words), for calls of so many filters: each block's weights, followed by its other constants."""
    records = []
    for start in range(0, len(finish.job.weights), filters):
        blocks = [range(max(end - BLOCK, start), end) for end in range(start + filters, start, -BLOCK)[::-1]]
        records.append(b"".join(pack_block(block) + finish.pack(block) for block in blocks))
    longest = max(map(len, records))
    return np.stack([np.frombuffer(record.ljust(longest, b"\0"), "<u4") for record in records])


def wastes_flash(job: ConvolutionJob, records: np.ndarray) -> bool:
    """Filling up vectors costs a few bytes a filter, but a sliced layer pays them again for every slice."""
    return job.slices > 1 and records.nbytes > job.weights.nbytes * 9 / 8 + _SPARE_FLASH


def instructions(tile: Sweeper, rows: int, filters: int, finish: Finish, hooks: Hooks) -> list[str]:
    """The sums of a block lie at the start of the work area."""
    shift = finish.job.target.dtype.itemsize // 2  # from filters to bytes
    source, out, work = "r0", "r2", "r3"
    lines = [ENTER, "vpush {d8-d15}", f"sub sp, #{_FRAME}", f"strd {out}, {work}, [sp, #{_OUTPUT}]"]
    lines += [*move(out, filters << shift), f"strd {source}, {out}, [sp, #{SOURCE}]", f"mov {INPUTS}, {source}"]
    lines += [*load_constant(FILTERS_LEFT, -(-filters // tile.filters) * tile.filters), *hooks.at_start]
    lines += [f"{Label.BLOCK}:", *hooks.before_block, f"ldr {SUMS}, [sp, #{WORK}]", f"{Label.FILTERS}:"]
    sweep, slot = tile.sweep(rows), f"{FILTERS_LEFT}, [sp, #{_FILTERS_LEFT}]"
    if any(SPARE in line for line in sweep):
        sweep = [f"str {slot}", *sweep, f"ldr {slot}"]
    lines += [*hooks.before_tile, *sweep, *hooks.after_tile, f"sub {FILTERS_LEFT}, #{tile.filters}"]
    if tile.filters < min(filters, BLOCK):
        lines += [f"tst {FILTERS_LEFT}, #{BLOCK - 1}", f"bne {Label.FILTERS}b"]
    lines += [*hooks.before_finish, f"ldrd {OUTPUT}, {SUMS}, [sp, #{_OUTPUT}]", *finish.instructions(rows, filters)]
    if filters > BLOCK:
        lines += [f"ldr {OUTPUT}, [sp, #{_OUTPUT_END}]", f"sub {OUTPUT}, {OUTPUT}, {FILTERS_LEFT}, lsl #{shift}"]
        lines += [f"str {OUTPUT}, [sp, #{_OUTPUT}]", f"cmp {FILTERS_LEFT}, #0", f"bne {Label.BLOCK}b"]
    return [*lines, f"add sp, #{_FRAME}", "vpop {d8-d15}", LEAVE]
