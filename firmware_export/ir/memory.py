"""Place every buffer in one block of memory, sharing it between buffers that are never in use together."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from firmware_export.ir.network import Value
from firmware_export.ir.timetable import Clock, Stage, Timetable

ALIGNMENT = 8  # bytes; enough for every element type
RING_STARTS = "ring starts"  # the buffer that holds, as a uint32 for each ring with a past, the slot of its step 0


@dataclass
class _Buffer:
    size: int
    first: int  # the places in the list of stages between which it is in use, both included
    last: int


@dataclass(frozen=True)
class MemoryPlan:
    offsets: dict[Hashable, int]  # in bytes, of each value that owns memory and of each stage's work area
    size: int


def step_bytes(timetable: Timetable, value: Value) -> int:
    return timetable.step_of(value).nbytes


def plan_memory(timetable: Timetable, work_bytes: Mapping[Stage, int], elsewhere: Collection[Value] = ()) -> MemoryPlan:
    """The stages with a clock run again and again, so whatever outlives a tick is in use throughout them."""
    last_ticking, end = sum(stage.clock is not None for stage in timetable.stages) - 1, len(timetable.stages)
    buffers: dict[Hashable, _Buffer] = {}
    moments: dict[Value, Clock | None] = {}  # of the whole values that are written on a single tick

    def allocate(value: Value, place: int, *, kept: bool = False) -> None:
        if value in elsewhere or value in timetable.owners:
            return
        ring = timetable.rings.get(value)
        size = step_bytes(timetable, value) * (ring.depth if ring else 1)
        if kept or (ring and ring.past):
            buffers[value] = _Buffer(size, -1, end)
        elif place <= last_ticking and (ring.lasting if ring else value not in moments):
            buffers[value] = _Buffer(size, -1, last_ticking)
        else:
            buffers[value] = _Buffer(size, place, place)

    def use(value: Value, place: int, moment: Clock | None = None) -> None:
        value = timetable.owner(value)
        if buffer := buffers.get(value):
            buffer.last = max(buffer.last, place)
            if moments.get(value, moment) != moment:
                buffer.first, buffer.last = -1, max(buffer.last, last_ticking)

    for value in timetable.inputs:
        allocate(value, -1)
    for variable in timetable.variables:
        allocate(variable.value, -1, kept=True)
    for place, stage in enumerate(timetable.stages):
        moment = Clock(stage.clock.source, stage.clock.first) if stage.clock and stage.steps == 1 else None
        for value in stage.node.outputs:
            if moment and value not in timetable.rings:
                moments[value] = moment
            allocate(value, place)
        for value in stage.node.inputs:
            use(value, place, moment)
        accumulates = stage.clock and stage.streaming and stage.streaming.accumulates
        buffers[stage] = _Buffer(work_bytes[stage], *((-1, last_ticking) if accumulates else (place, place)))
    for value in (*timetable.outputs, *(variable.update for variable in timetable.variables)):
        use(value, end)
    buffers[RING_STARTS] = _Buffer(4 * sum(ring.past > 0 for ring in timetable.rings.values()), -1, end)
    return _place(buffers)


def _place(buffers: dict[Hashable, _Buffer]) -> MemoryPlan:
    """Largest first, or the lasting buffers before the rest: neither order is always the better one."""
    sizes, firsts, lasts = np.array([(item.size, item.first, item.last) for item in buffers.values()]).T
    sizes += -sizes % ALIGNMENT
    orders = np.argsort(-sizes, kind="stable"), np.lexsort((-sizes, firsts >= 0))
    offsets = min((first_fit(sizes, firsts, lasts, order) for order in orders), key=lambda plan: (plan + sizes).max())
    return MemoryPlan(dict(zip(buffers, offsets.tolist(), strict=True)), int((offsets + sizes).max()))


def first_fit(sizes: np.ndarray, firsts: np.ndarray, lasts: np.ndarray, order: Iterable[int]) -> np.ndarray:
    """Put each buffer, in `order`, into the lowest gap that is free while it is in use. Give the offsets."""
    offsets, placed = np.zeros_like(sizes), np.zeros(len(sizes), bool)
    for index in order:
        rivals = np.flatnonzero(placed & (firsts <= lasts[index]) & (lasts >= firsts[index]))
        rivals = rivals[np.argsort(offsets[rivals])]
        starts = np.maximum.accumulate(np.append(0, offsets[rivals] + sizes[rivals]))
        fits = np.append(offsets[rivals] - starts[:-1] >= sizes[index], True)
        offsets[index], placed[index] = starts[fits.argmax()], True
    return offsets
