"""How the sums of a few filters over all the rows are cut into loops, and the search for the fastest cut."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from firmware_export.kernels.cortex_m4.assembly import Label
from firmware_export.kernels.cortex_m55.assembly import VECTOR, move, repeat
from firmware_export.kernels.cortex_m55.products import (
    ACCUMULATORS,
    ROWS_LEFT,
    SPARE,
    SUMS,
    WEIGHTS,
    Pointer,
    Product,
    estimate_cycles,
    multiply,
)

BLOCK = 8  # filters that are rescaled together
SUM_ROW_BYTES = 4 * BLOCK
_MOST_PRODUCTS = 80  # written out in one tile, where there is a choice
_LOOP_PRODUCTS = 32
_MOST_ROWS = 24  # of a tile; within reach of STRD
_FLASH_PRICE = 1 / 60_000  # the share of a network's time that one byte is worth


@dataclass(frozen=True)
class Patch:
    """Where the vectors under one output lie: `chunks` groups of them, each at the offsets `runs`. All in bytes.

    In a depthwise layer each filter has inputs of its own, a word after the last filter's. There `phases` rows share
    their input vectors, and each reads the weights `phase_step` earlier than the row before it.
    """

    inputs: Pointer
    lanes: int  # of a vector, and so the bytes of its weights
    row_stride: int
    runs: tuple[int, ...]
    chunks: int = 1
    first_chunk: int = VECTOR  # a shorter one overlaps the second, so that no load passes the end
    phases: int = 1
    phase_step: int = 0

    @property
    def vectors(self) -> int:
        return self.chunks * len(self.runs)

    @property
    def filter_stride(self) -> int:
        return 4 * self.inputs.gathers

    def chunk_offset(self, chunk: int) -> int:
        return chunk and self.first_chunk + (chunk - 1) * VECTOR


@dataclass(frozen=True)
class Tile:
    """The rows and filters of one turn of the loops. A pass is the part whose sums are in registers together."""

    patch: Patch
    rows: int
    filters: int
    pass_rows: int
    pass_filters: int
    loop_chunks: int = 0  # in one turn of a loop along the patch; 0 if the patch is written out

    @property
    def weight_bytes(self) -> int:
        return self.filters * self.patch.vectors * self.patch.lanes

    def sweep(self, rows: int) -> list[str]:
        return self.priced_sweep(rows)[0]

    def priced_sweep(self, rows: int) -> tuple[list[str], float]:
        """The code and its cost. Triples are how far the inputs, the weights and the sums move, in bytes."""
        down = self.rows * self.patch.row_stride, 0, self.rows * SUM_ROW_BYTES
        turns = (rows - 1) // self.rows if rows < 2 * self.rows or rows % self.rows else rows // self.rows
        onward = self.filters * self.patch.filter_stride, self.weight_bytes, 4 * self.filters % SUM_ROW_BYTES
        body, turn_cost = self._turn(self.rows, down) if turns else ([], 0)
        rest, rest_cost = self._turn(
            rows - turns * self.rows, tuple(end - turns * step for end, step in zip(onward, down, strict=True))
        )
        return repeat(turns, body, label=Label.ROWS, counter=ROWS_LEFT) + rest, turns * (turn_cost + 4) + rest_cost + 6

    def _turn(self, rows: int, ends: tuple[int, ...]) -> tuple[list[str], float]:
        patch = self.patch
        if not (self.loop_chunks and rows):
            return self._stretch(rows, range(patch.chunks), ends, starts=True, finishes=True)
        # What the loop leaves over goes first, and starts the sums.
        turns = (patch.chunks - 1) // self.loop_chunks
        head = patch.chunks - turns * self.loop_chunks
        chunk_bytes = len(patch.runs) * self.filters * patch.lanes
        head_ends = patch.chunk_offset(head), head * chunk_bytes, 0
        first, first_cost = self._stretch(rows, range(head), head_ends, starts=True)
        step = self.loop_chunks * VECTOR, self.loop_chunks * chunk_bytes, 0
        body, body_cost = self._stretch(rows, range(head, head + self.loop_chunks), step)
        last, sums = [], iter(ACCUMULATORS)
        for row, column in itertools.product(range(rows), range(0, self.filters, 2)):
            registers = ", ".join(itertools.islice(sums, min(self.filters, 2)))
            last.append(
                f"{'strd' if self.filters > 1 else 'str'} {registers}, [{SUMS}, #{row * SUM_ROW_BYTES + 4 * column}]"
            )
        moves = patch.inputs.move(ends[0] - patch.chunk_offset(patch.chunks))
        moves += move(WEIGHTS, ends[1] - self.weight_bytes) + move(SUMS, ends[2])
        lines = first + repeat(turns, body, label=Label.DEPTH, counter=SPARE) + last + moves
        return lines, first_cost + turns * (body_cost + 4) + 1.5 * len(last + moves)

    def _stretch(
        self, rows: int, chunks: range, ends: tuple[int, ...], *, starts: bool = False, finishes: bool = False
    ) -> tuple[list[str], float]:
        """Among tiles that keep the multiplier equally busy, the cost favours the one with fewer loads."""
        products = list(self._products(rows, chunks, starts=starts, finishes=finishes))
        lines = multiply(products, self.patch.inputs, self.patch.lanes, ends)
        return lines, estimate_cycles(lines) + len(lines) / 2

    def _products(self, rows: int, chunks: range, *, starts: bool, finishes: bool) -> Iterator[Product]:
        """Offsets count from the first of `chunks`."""
        patch, width = self.patch, self.pass_filters
        origin = patch.chunk_offset(chunks.start)
        offsets = [patch.chunk_offset(chunk) - origin + run for chunk in chunks for run in patch.runs]
        accumulators = itertools.cycle(ACCUMULATORS)  # in turn, so that a pass need not wait for the last one's stores
        for left, top in itertools.product(range(0, self.filters, width), range(0, rows, self.pass_rows)):
            places = itertools.product(range(top, min(top + self.pass_rows, rows)), range(left, left + width))
            cells = list(zip(places, accumulators, strict=False))
            for vector, offset in enumerate(offsets):
                for (row, column), accumulator in cells:
                    phase = row % patch.phases
                    if patch.inputs.gathers:
                        lead = (patch.phases - 1 - phase) * patch.phase_step
                        weights = lead + (column * patch.vectors + vector) * patch.lanes
                    else:
                        weights = (left * patch.vectors + vector * width + column - left) * patch.lanes
                    source = (row - phase) * patch.row_stride + column * patch.filter_stride + offset
                    result = row * SUM_ROW_BYTES + 4 * column if finishes and vector == len(offsets) - 1 else None
                    yield Product(accumulator, source, weights, starts and vector == 0, result)


@lru_cache(maxsize=256)
def best_tile(patch: Patch, rows: int, filters: int, share: float, widest: int = BLOCK) -> Tile:
    """For a layer that takes `share` of the time. No tile has more than `widest` filters.

    Zero filters fill up the last tile, except in a depthwise layer.
    """

    def price(tile: Tile) -> float:
        lines, cost = tile.priced_sweep(rows)
        tiles = -(-filters // tile.filters)
        flash = 4 * len(lines) + (tiles * tile.filters - filters) * patch.vectors * patch.lanes
        return tiles * cost * (share + flash * _FLASH_PRICE)

    tiles = [tile for tile in dict.fromkeys(_candidates(patch, rows)) if tile.filters <= widest]
    return min((tile for tile in tiles if not (patch.inputs.gathers and filters % tile.filters)), key=price)


def _candidates(patch: Patch, rows: int) -> Iterator[Tile]:
    for width in (1, 2, 4, 8):
        most = len(ACCUMULATORS) // width
        for height in (min(most, rows), -(-rows // -(-rows // most)), min(most, rows, 6)):
            if height < rows and height % patch.phases:
                height = max(height // patch.phases, 1) * patch.phases
            if height > most:
                continue
            row_products = width * patch.vectors
            if rows <= _MOST_ROWS and rows * row_products <= _MOST_PRODUCTS:
                counts = (count for count in (1, 2, 4, 8) if count * rows * patch.vectors <= _MOST_PRODUCTS)
                yield from (Tile(patch, rows, count, height, width) for count in counts if count >= width)
            loop_chunks = max(_LOOP_PRODUCTS // (height * width * len(patch.runs)), 1)
            if height * row_products <= _MOST_PRODUCTS or patch.chunks <= 2 * loop_chunks:
                passes = max(min(_LOOP_PRODUCTS // (height * row_products), _MOST_ROWS // height, rows // height), 1)
                yield from (Tile(patch, count * height, width, height, width) for count in (1, passes))
            else:
                yield Tile(patch, height, width, height, width, loop_chunks)
