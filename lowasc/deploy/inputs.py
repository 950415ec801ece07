"""Users' files as the input of a project: tensors, PCM or features."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from firmware_export.compiler import Port
from firmware_export.metadata import FrameTables, InputDescription
from firmware_export.project.timing import Timing
from lowasc.errors import InputError

if TYPE_CHECKING:
    from lowasc.features import FrontEnd

LONGEST_STREAM = 2**28  # samples: 100 minutes at 44.1 kHz


def read_tensors(paths: Sequence[Path], ports: Sequence[Port]) -> list[np.ndarray]:
    """For each input, (invocations, *its shape) from .npy or .npz files. Floats are real values, and get quantised."""
    from lowasc.io.arrays import read_arrays

    arrays = [(path, array) for path in paths for array in read_arrays(path).values()]
    if len(arrays) != len(ports):
        raise InputError(f"{paths[0]}: the model takes {len(ports)} array(s), not {len(arrays)}; give one --input each")
    tensors = [_as_input(path, array, port) for (path, array), port in zip(arrays, ports, strict=True)]
    if len(counts := sorted(set(map(len, tensors)))) > 1:
        raise InputError(f"{paths[0]}: the inputs hold {counts[0]} and {counts[-1]} invocations, and must hold as many")
    return tensors


def read_pcm(
    path: Path, tables: FrameTables, *, whole: bool = False, onset: float | None = None, offset: float | None = None
) -> np.ndarray:
    """int16 samples of one clip, padded or cut as in training; with `whole`, of all the recording."""
    from lowasc.io.audio import fit_length, read_audio

    limit = LONGEST_STREAM + 1 if whole else tables.clip_samples
    waveform = read_audio(path, sample_rate=tables.sample_rate, onset=onset, offset=offset, limit=limit, cut=tables.cut)
    if waveform.shape[1] > LONGEST_STREAM:
        raise InputError(f"{path}: is longer than the limit of {LONGEST_STREAM:,} samples")
    waveform = fit_length(waveform, max(waveform.shape[1], tables.clip_samples), pad=tables.fill, cut=tables.cut)
    return np.clip(np.rint(waveform[0] * 32768), -32768, 32767).astype(np.int16)


def with_context(pcm: np.ndarray, timing: Timing) -> np.ndarray:
    """Mirror the end of a recording, for a sliding network, which hears a little beyond each clip before it decides."""
    return np.pad(pcm, (0, max(timing.delay, timing.first - len(pcm))), "symmetric")


def front_end_of(description: InputDescription, project: Path) -> "FrontEnd":
    from lowasc.features import restore_input

    return restore_input(description, source=project)[0]


def _as_input(path: Path, array: np.ndarray, port: Port) -> np.ndarray:
    shapes = tuple(length for length in port.shape if length != 1), (port.size,)
    fits = array.size > 0 and (
        array.squeeze().shape in shapes or (array.ndim > 0 and array[0].squeeze().shape in shapes)
    )
    if array.dtype.kind not in "fiub" or not fits:
        taken = f"{port.dtype} {list(port.shape)}, or several along one more leading axis"
        raise InputError(f"{path}: holds {array.dtype} {list(array.shape)}; the model takes {taken}")
    if not np.isfinite(array).all():
        raise InputError(f"{path}: holds values that are NaN or infinite")
    if array.dtype.kind == "f" and port.scale is not None:
        limits = np.iinfo(port.dtype)
        array = np.clip(np.rint(array / np.float32(port.scale)) + port.zero_point, limits.min, limits.max)
    stored = array.astype(port.dtype)
    if port.dtype.kind != "f" and not np.array_equal(stored, array):
        raise InputError(f"{path}: holds values from {array.min()} to {array.max()}, which {port.dtype} cannot store")
    return stored.reshape(-1, *port.shape)
