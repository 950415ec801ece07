"""The window: the input columns copied into (line, tap, channel), so that the patch of an output row is one run."""

from dataclasses import dataclass

import numpy as np

from firmware_export.c.unit import Unit, render
from firmware_export.kernels.cortex_m4.assembly import Label, load_constant
from firmware_export.kernels.cortex_m55 import blocks
from firmware_export.kernels.cortex_m55.assembly import (
    VECTOR,
    define,
    move,
    over_lanes,
    predicated,
    repeat,
    step_over,
)
from firmware_export.kernels.cortex_m55.tiling import SUM_ROW_BYTES
from firmware_export.kernels.jobs import ConvolutionJob

_DIRECT_WORK_BYTES = 1024
_UNROLLED_VECTORS = 8
_FROM, _TO, _COUNT, _OFFSETS, _SCRATCH = "r0", "r1", "r2", "r3", "r3"


@dataclass(frozen=True, eq=False)
class Layout:
    """The work area holds a piece's sums, and then its window for one group of channels."""

    job: ConvolutionJob
    groups: int
    line: int  # bytes
    direct: bool  # the one input column serves as the window

    @property
    def piece(self) -> int:
        return blocks.piece_rows(self.job, *((0, _DIRECT_WORK_BYTES) if self.direct else (self.line,)))

    @property
    def work_bytes(self) -> int:
        window_bytes = -(-self.job.window.extent(self.piece) * self.line // 4) * 4 + VECTOR  # a load may pass the end
        return self.piece * SUM_ROW_BYTES + window_bytes * (not self.direct)

    def calls(self, instructions: list[str], records: np.ndarray, unit: Unit) -> str:
        """The C that runs a function of `blocks` on each piece. `records` has a row for each group or slice."""
        return render(
            "kernels/cortex_m55/window.c.j2",
            job=self.job,
            groups=self.groups,
            piece=self.piece,
            line=0 if self.direct else self.line,
            window_start=self.piece * SUM_ROW_BYTES,
            copy=None if self.direct else self._copy(unit),
            function=define(unit, "multiply", blocks.PARAMETERS, instructions),
            weights=unit.constant(records, "weights"),
            record_words=records.shape[1],
        )

    def _copy(self, unit: Unit) -> str:
        """The statement that copies one tap's `lines` lines from `from` into the window at `to`."""
        line, source_line = self.line, self.job.channels * self.job.source.dtype.itemsize
        width = source_line // self.groups
        if width == line == source_line:
            return f"move_bytes(to, from, lines * {width});"
        lane = 4 if width % 4 == 0 else 2 if self.job.source.dtype == np.int16 else 1  # bytes
        starts = np.arange(0, VECTOR, lane)
        offsets = starts // width * line + starts % width
        parameters = ["const int8_t *from", "int8_t *to", "int32_t count"]
        if width < VECTOR and self.groups == 1 and offsets.max() < 256**lane:
            # A turn loads a whole vector but moves on by whole lines only, so the count includes what is loaded twice.
            step, bits, letter = VECTOR // width * width, 8 * lane, {1: "b", 2: "h", 4: "w"}[lane]
            body = [f"vldr{letter}.u{bits} q0, [{_FROM}], #{step}", f"vstr{letter}.{bits} q0, [{_TO}, q1]"]
            body += move(_TO, step // width * line)
            lines = ["push {lr}", f"vldrb.u8 q1, [{_OFFSETS}]", *over_lanes(_COUNT, bits, body), "pop {pc}"]
            function = define(unit, "scatter", [*parameters, "const void *offsets"], lines)
            twice = f" + (lines * {width} - {VECTOR + 1 - step}) / {step} * {VECTOR - step}" * (step < VECTOR)
            table = unit.constant(offsets.astype(np.uint8 if lane == 1 else f"<i{lane}"), "offsets")
            return f"{function}(from, to, (lines * {width}{twice}) / {lane}, {table});"

        inner, rest = (width - 1) // VECTOR, width % VECTOR  # the last vector also moves the pointers to the next line
        vector = [f"vldrb.u8 q0, [{_FROM}], #{VECTOR}", f"vstrb.8 q0, [{_TO}], #{VECTOR}"]
        turns, single = divmod(inner, _UNROLLED_VECTORS)
        body = repeat(turns, vector * _UNROLLED_VECTORS, label=Label.COPY, counter=_SCRATCH) + vector * single
        load, *from_onward = step_over("vldrb.u8 q0", _FROM, source_line - inner * VECTOR)
        store, *to_onward = step_over("vstrb.8 q0", _TO, line - inner * VECTOR)
        body += [*([predicated([load, store])] if rest else [load, store]), *from_onward, *to_onward]
        setup = [*load_constant(_SCRATCH, rest), f"vctp.8 {_SCRATCH}"] if rest else []
        lines = ["push {lr}", *setup, f"dls lr, {_COUNT}", f"{Label.ROWS}:", *body, f"le lr, {Label.ROWS}b", "pop {pc}"]
        return f"{define(unit, 'copy', parameters, lines)}(from, to, lines);"
