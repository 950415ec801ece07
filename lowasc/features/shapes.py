"""A named front end, fitted to the input of somebody else's model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lowasc.errors import InputError
from lowasc.features.front_end import FrontEnd
from lowasc.features.names import front_end_named


@dataclass(frozen=True)
class FittedInput:
    front_end: FrontEnd
    shape: tuple[int, ...]  # the input's, with no free axis left
    time_axis: int | None  # None if the input is one long axis, with frame after frame
    order: str  # of channels, bands and time in memory, such as "btc"

    def arrange(self, features: np.ndarray) -> np.ndarray:
        """(examples, channels, bands, frames) as (examples, *shape)."""
        return np.einsum(f"ncbt->n{self.order}", features).reshape(len(features), *self.shape)


def fit_to_input(
    name: str, shape: Sequence[int | None], *, time_axis: int | None = None, clip_seconds: float | None = None
) -> FittedInput:
    """Find where bands, channels and time lie in `shape`, and the clip length that gives its frames.

    None is an axis of free length, and axes of length 1, such as a batch, may stand anywhere. `clip_seconds`, the
    length of the data's clips, is kept if it fits. A length in the name always is. Messages leave out the model's name.
    """
    named = front_end_named(name, clip_seconds=clip_seconds or 10.0)
    channels, bands, _ = named.shape
    shown = f"its input [{', '.join(str(size or 'any') for size in shape)}]"
    roles = {axis: order for axis in range(len(shape)) if (order := _order(shape, axis, channels, bands))}
    # An axis of one frame is time only if no other can be, and then any such axis serves.
    axes = [axis for axis in roles if shape[axis] != 1] or [axis for axis in roles if axis][:1] or list(roles)
    axes = [axis for axis in axes if shape[axis] is None] or axes
    size = math.prod(length or 0 for length in shape)
    if time_axis is None and len(axes) > 1:
        raise InputError(f"time may lie along axis {axes[0]} or {axes[1]} of {shown}; give --time-axis")
    if time_axis in roles or (time_axis is None and axes):
        time_axis = axes[0] if time_axis is None else time_axis
        frames, order = shape[time_axis], roles[time_axis]
    elif not axes and size in shape and size % (channels * bands) == 0:
        time_axis, frames, order = None, size // (channels * bands), "tbc"
    else:
        along = "" if time_axis is None else f", with time on axis {time_axis},"
        raise InputError(f"{shown}{along} does not fit {name}: {channels} channel(s) of {bands} bands")
    front_end = named if frames is None else _with_frames(name, named, frames, clip_seconds is not None)
    if frames not in (None, front_end.shape[2]):
        raise InputError(f"{shown} has {frames} frames, and {name} gives {front_end.shape[2]}")
    long_axes = [axis for axis, length in enumerate(shape) if length != 1 or axis == time_axis]
    lengths = {axis: front_end.shape["cbt".index(role)] for axis, role in zip(long_axes, order, strict=False)}
    filled = tuple(length or lengths[axis] for axis, length in enumerate(shape))
    return FittedInput(front_end, filled, time_axis, order)


def _roles(channels: int, bands: int) -> str:
    """The axes besides time that are longer than 1."""
    return "b" * (bands > 1) + "c" * (channels > 1)


def _order(shape: Sequence[int | None], time_axis: int, channels: int, bands: int) -> str | None:
    """The order of the axes if time lies along `time_axis`, or None if the others are not bands and channels."""
    others = [axis for axis, length in enumerate(shape) if axis != time_axis and length != 1]
    roles, lengths = _roles(channels, bands), {"b": bands, "c": channels}
    for reading in (roles, roles[::-1]) if len(others) == len(roles) else ():
        placed = dict(zip(others, reading, strict=True))
        if all(shape[axis] in (None, lengths[role]) for axis, role in placed.items()):
            order = "".join(role for _, role in sorted({**placed, time_axis: "t"}.items()))
            return order + "".join(role for role in "bc" if role not in order)
    return None


def _with_frames(name: str, named: FrontEnd, frames: int, keep_length: bool) -> FrontEnd:
    for front_end in (named, named.changed(closing_frame=named.centred)) if keep_length else ():
        if front_end.shape[2] == frames:
            return front_end
    return front_end_named(name, clip_seconds=named.seconds_of(frames))
