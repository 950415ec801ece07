"""Integer convolutions and dense layers as dot products of whole vectors.

The input columns are copied once into a window, and nothing is copied for each output row. A layer with one tap and no
padding reads its column where it lies.
"""

import numpy as np

from firmware_export.c.unit import Unit
from firmware_export.kernels.cortex_m55 import blocks, sparse
from firmware_export.kernels.cortex_m55.assembly import VECTOR
from firmware_export.kernels.cortex_m55.finishing import Finish, finish_for
from firmware_export.kernels.cortex_m55.products import INPUTS, Pointer
from firmware_export.kernels.cortex_m55.tiling import Patch, Tile, best_tile
from firmware_export.kernels.cortex_m55.window import Layout
from firmware_export.kernels.jobs import Code, ConvolutionJob

_MOST_SHARED_LINES = 9  # a taller filter is one run, to keep its loop short
_MOST_DILATED_LINES = 64


def convolve(job: ConvolutionJob, unit: Unit) -> Code | None:
    finish, window = finish_for(job), job.window
    if not finish or job.source.dtype.kind != "i" or (window.dilation > 1 and window.size > _MOST_DILATED_LINES):
        return None
    line = job.taps * job.group_channels * job.source.dtype.itemsize
    direct = job.taps == job.groups == 1 and not job.pads and _run_bytes(job, line) >= VECTOR
    if not direct and _patch(job, line + -line % 4).vectors == _patch(job, line).vectors:
        line += -line % 4  # aligned loads are faster, and reach further
    layout, patch = Layout(job, job.groups, line, direct), _patch(job, line)
    vectors, work_bytes = _as_vectors(job, patch, line), layout.work_bytes

    tile, hooks = best_tile(patch, layout.piece, job.group_filters, job.share), blocks.Hooks()
    records = _pack(job, vectors, tile, finish)
    if sparse.may_pay(job):
        if not (widest := sparse.widest_tile(patch)):
            return None
        narrow = best_tile(patch, layout.piece, job.group_filters, job.share, widest)
        options = [(bits, _pack(job, vectors, narrow, finish, bits)) for bits in sparse.GAP_BITS]
        bits, smallest = min(options, key=lambda option: option[1].size)
        if sparse.pays(job, records.nbytes - smallest.nbytes):
            tile, records, hooks = narrow, smallest, sparse.hooks(narrow, bits, work_bytes)
            work_bytes += tile.weight_bytes + -tile.weight_bytes % VECTOR
    if blocks.wastes_flash(job, records):
        return None
    return Code(
        layout.calls(blocks.instructions(tile, layout.piece, job.group_filters, finish, hooks), records, unit),
        work_bytes,
    )


def _run_bytes(job: ConvolutionJob, line: int) -> int:
    """Taking the lines apart lets neighbouring rows share their loads, where a line is whole vectors."""
    window = job.window
    apart = window.dilation > 1 or (line % VECTOR == 0 and window.stride < window.size <= _MOST_SHARED_LINES)
    return line if apart else line * window.size


def _patch(job: ConvolutionJob, line: int) -> Patch:
    window, run = job.window, _run_bytes(job, line)
    runs = tuple(index * window.dilation * line for index in range(line * window.size // run))
    inputs, lanes = Pointer(INPUTS, "vldrb.u8" if line % 4 else "vldrw.u32"), VECTOR // job.source.dtype.itemsize
    return Patch(inputs, lanes, window.stride * line, runs, -(-run // VECTOR), (run - 1) % VECTOR + 1)


def _as_vectors(job: ConvolutionJob, patch: Patch, line: int) -> np.ndarray:
    """int8 (filters of all slices, vectors, lanes), in the patch's order."""
    count, size = len(job.weights), job.source.dtype.itemsize
    lines = job.weights.reshape(count, job.window.size, -1)
    runs = np.pad(lines, ((0, 0), (0, 0), (0, line // size - lines.shape[2]))).reshape(count, len(patch.runs), -1)
    first = patch.first_chunk // size
    whole = np.insert(runs, [first] * (patch.lanes - first), 0, axis=2)
    return whole.reshape(count, len(patch.runs), -1, patch.lanes).swapaxes(1, 2).reshape(count, -1, patch.lanes)


def _pack(job: ConvolutionJob, vectors: np.ndarray, tile: Tile, finish: Finish, gap_bits: int = 0) -> np.ndarray:
    """With `gap_bits`, only the non-zero weights are kept."""

    def pack_block(filters: range) -> bytes:
        block = np.pad(vectors[filters], ((0, -len(filters) % tile.filters), (0, 0), (0, 0)))
        tiles = block.reshape(-1, tile.pass_filters, *block.shape[1:]).swapaxes(1, 2).reshape(-1, tile.weight_bytes)
        return b"".join(sparse.encode(weights, gap_bits) for weights in tiles) if gap_bits else tiles.tobytes()

    return blocks.pack(finish, job.group_filters, pack_block)
