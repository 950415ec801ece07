"""The classes, front end and time axis of a model file, from its own metadata and the user's options."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from firmware_export.graph import Graph
from firmware_export.metadata import ENTRY_NAME, InputDescription, Metadata
from lowasc.errors import InputError


def describe_model(
    graph: Graph,
    *,
    features: str | None = None,
    normalisation: str | Path | None = None,
    classes: Sequence[str] | None = None,
    time_axis: int | None = None,
) -> Metadata:
    """Messages leave the model's name to the caller."""
    if not graph.inputs or not graph.outputs:
        raise InputError("it has no input or no output")
    shape = graph.tensors[graph.inputs[0]].shape
    if time_axis is not None:
        if not -len(shape) <= time_axis < len(shape):
            raise InputError(f"its input of shape {list(shape)} has no axis {time_axis}")
        time_axis %= len(shape)
    if ENTRY_NAME in graph.metadata:
        metadata = Metadata.from_bytes(graph.metadata[ENTRY_NAME])
        if features is not None or normalisation is not None or time_axis not in (None, metadata.time_axis):
            raise InputError("it holds its own front end; give no --features, --normalisation or --time-axis")
    elif features is not None:
        if len(graph.inputs) > 1:
            raise InputError(f"it has {len(graph.inputs)} inputs, and --features describes one")
        time_axis, description = _front_end(shape, features, normalisation, time_axis)
        metadata = Metadata(tuple(map(str, range(graph.tensors[graph.outputs[0]].size))), time_axis, (description,))
    elif normalisation is not None:
        raise InputError("--normalisation needs --features")
    else:
        metadata = Metadata((), time_axis)
    return metadata if classes is None else replace(metadata, classes=tuple(classes))


def _front_end(
    shape: tuple[int, ...], name: str, normalisation: str | Path | None, time_axis: int | None
) -> tuple[int | None, InputDescription]:
    """The clip's length follows from the input's frames, unless the front end's name sets it."""
    from lowasc.features import Normalisation, describe_input, front_end_named

    named = front_end_named(name, clip_seconds=10.0)
    channels, bands, _ = named.shape
    wanted = sorted(length for length in (channels, bands) if length > 1)
    # Time lies along an axis if the others hold just the bands and the channels.
    axes = [
        axis
        for axis in range(len(shape))
        if shape[axis] > 1 and sorted(size for size in shape[:axis] + shape[axis + 1 :] if size > 1) == wanted
    ]
    size = int(np.prod(shape))
    if time_axis is None and len(axes) > 1:
        raise InputError(f"time may lie along axis {axes[0]} or {axes[1]} of its input {list(shape)}; give --time-axis")
    if not axes and max(shape) == size and size % (channels * bands) == 0:
        time_axis = None  # one long axis, with frame after frame
    elif axes and time_axis in (None, *axes):
        time_axis = axes[0] if time_axis is None else time_axis
    else:
        along = "" if time_axis is None else f", with time on axis {time_axis},"
        raise InputError(f"its input {list(shape)}{along} does not fit {name}: {channels} channel(s) of {bands} bands")
    hops = size // (channels * bands) + 2 * named.trimmed_frames - named.closing_frame
    front_end = front_end_named(name, clip_seconds=max(hops * named.hop, 1) / named.sample_rate)
    if normalisation is None:
        mean, deviation = np.zeros((channels, bands), np.float32), np.ones((channels, bands), np.float32)
    else:
        mean, deviation = _read_normalisation(Path(normalisation), (channels, bands))
    return time_axis, describe_input(front_end, Normalisation(mean, deviation))


def _read_normalisation(path: Path, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    from lowasc.io.arrays import read_arrays

    arrays = read_arrays(path)
    try:
        pair = [
            np.asarray(arrays[name], np.float32) for name in ("mean", "deviation" if "std" not in arrays else "std")
        ]
        mean, deviation = (np.broadcast_to(array.squeeze(), shape).copy() for array in pair)
    except (KeyError, ValueError):
        raise InputError(f"{path} must be a .npz file with `mean` and `deviation`, each of shape {shape}") from None
    if not (np.isfinite(mean).all() and np.isfinite(deviation).all() and (deviation > 0).all()):
        raise InputError(f"{path} must hold finite means and positive deviations")
    return mean, deviation
