"""Place every buffer in one block of memory, sharing it between buffers that are never in use together."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from firmware_export.ir.network import Value
from firmware_export.ir.schedule import Stage, Timetable

ALIGNMENT = 8  # bytes; enough for every element type


@dataclass
class _Buffer:
    size: int
    first: int  # the places in the list of tasks between which it is in use, both included
    last: int


@dataclass(frozen=True)
class MemoryPlan:
    offsets: dict[Hashable, int]  # in bytes, of each value that owns memory and of each task's work area
    size: int


def step_bytes(schedule: Timetable, value: Value) -> int:
    return schedule.step_of(value).size * value.dtype.itemsize


def plan_memory(schedule: Timetable, work_bytes: Mapping[Stage, int]) -> MemoryPlan:
    """The streaming tasks run again and again, so whatever outlives a tick is in use throughout them."""
    last_streaming = sum(task.flow is not None for task in schedule.tasks) - 1
    buffers: dict[Hashable, _Buffer] = {}

    def allocate(value: Value, place: int) -> None:
        ring = schedule.rings.get(value)
        size = step_bytes(schedule, value) * (ring.depth if ring else 1)
        lasting = place <= last_streaming and (ring is None or ring.lasting)
        buffers[value] = _Buffer(size, -1, last_streaming) if lasting else _Buffer(size, place, place)

    def use(value: Value, place: int) -> None:
        if buffer := buffers.get(schedule.owner(value)):
            buffer.last = max(buffer.last, place)

    for value in schedule.inputs:
        allocate(value, -1)
    for place, task in enumerate(schedule.tasks):
        allocate(task.node.output, place)
        for value in task.node.inputs:
            use(value, place)
        accumulates = task.flow and task.flow.accumulates
        buffers[task] = _Buffer(work_bytes[task], *((-1, last_streaming) if accumulates else (place, place)))
    for value in schedule.outputs:
        use(value, len(schedule.tasks))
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
