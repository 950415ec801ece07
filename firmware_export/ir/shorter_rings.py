"""Take a column off each ring that one window reads.

A window of three columns needs only two between ticks. The newest can lie in memory that all layers share, and be
copied over the oldest once the layer has run.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from firmware_export.ir.network import Convolution, History, Pool, Streaming, Value
from firmware_export.ir.timetable import Ring, Stage, Timetable

_COPIED_BYTES_A_MAC = 0.0125  # about half a per cent of the time. A history is copied anyway


def shorten_rings(timetable: Timetable) -> None:
    readers: dict[Value, list[Stage]] = defaultdict(list)
    for stage in timetable.stages:
        for value in stage.node.inputs:
            readers[timetable.owner(value)].append(stage)
    budget, others = _COPIED_BYTES_A_MAC * sum(stage.node.macs for stage in timetable.stages), []
    for writer in sorted(timetable.stages, key=lambda stage: stage.steps):  # fewer steps need fewer copies
        value = writer.node.output
        if value not in timetable.rings or len(readers[value]) != 1 or writer.node.more_outputs:
            continue
        (reader,) = readers[value]
        if not _reads_the_newest(reader, writer, timetable.rings[value]):
            continue
        if isinstance(writer.node, History):
            if any(timetable.owner(writer.node.inputs[0]) is variable.value for variable in timetable.variables):
                continue  # which may have its next value by then
            timetable.stages.remove(writer)
            _write_after(timetable, writer, reader)
        elif value.nbytes <= budget:
            budget -= value.nbytes
            others.append((writer, reader))
    for writer, reader in others if len(others) > 1 else ():  # one alone has no other to share memory with
        value, fresh = writer.node.output, replace(writer.node.output)
        ring, axis = timetable.rings[value], timetable.time_axes[value]
        writer.node = replace(writer.node, output=fresh)
        timetable.rings[fresh], timetable.time_axes[fresh] = Ring(ring.clock, ring.steps), axis
        nothing = np.zeros(value.resized(axis, 0).shape)
        keep = History(name=f"before {reader.node.name}", inputs=[fresh], output=value, axis=axis, initial=nothing)
        _write_after(timetable, Stage(keep, Streaming(axis), ring.clock, ring.steps), reader)


def _reads_the_newest(reader: Stage, writer: Stage, ring: Ring) -> bool:
    """Whether the reader's window is the whole ring, and it runs on the very ticks that complete it."""
    if not (isinstance(reader.node, Convolution | Pool) and reader.streaming) or reader.streaming.accumulates:
        return False
    window = reader.streaming.window
    if window.size == 1 or ring.depth != window.span or ring.lead or ring.past > window.span - 1:
        return False
    if not (ring.clock and reader.clock):
        return not ring.clock and writer.steps == reader.steps == 1 and window.before == 0
    newest = window.span - 1 - window.before
    return ring.clock.batch == reader.clock.batch == 1 and newest >= 0 and reader.clock.first == ring.clock.due(newest)


def _write_after(timetable: Timetable, writer: Stage, reader: Stage) -> None:
    ring = timetable.rings[writer.node.output]
    ring.depth, ring.lasting, ring.newest = ring.depth - 1, True, writer.node.inputs[0]
    timetable.stages.insert(timetable.stages.index(reader) + 1, writer)
