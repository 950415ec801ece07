"""An ONNX or .tflite file as a teacher. The options say what it takes: a waveform's rate, or a front end."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from firmware_export.graph import read_graph
from lowasc.errors import InputError, listed
from lowasc.features import FrontEnd, front_end_named
from lowasc.inference.interpreter import Interpreter
from lowasc.io.audio import fit_length
from lowasc.io.quiet import descriptors_muted
from lowasc.io.workers import worker_count
from lowasc.models.session import GraphRunner, first_words
from lowasc.training.teaching import efficientat
from lowasc.training.teaching.hearing import HearingTeacher
from lowasc.training.teaching.sounds import Sound

FreeShape = Sequence[int | None]  # None is an axis of any length

_LONGEST = 10.0  # seconds at once, for a model that takes any length: AudioSet's clips
_EMBEDDING_WORDS = ("embed", "feat", "hidden", "pool")


class FileOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    sample_rate: int | None = Field(default=None, ge=100, le=768_000)
    features: str | None = None
    mean: float = 0.0  # the model takes (features - mean) / deviation
    deviation: float = Field(default=1.0, gt=0)
    output: str | None = None


def file_teacher(path: Path, options: FileOptions, classes: int) -> HearingTeacher:
    shape, outputs, run = _open_tflite(path) if path.suffix.lower() == ".tflite" else _open_onnx(path)
    place = _chosen_output(path, outputs, options.output, classes)
    if options.features:
        longest, prepare = _feature_input(path, shape, options.features)
    elif options.sample_rate:
        longest, prepare = _waveform_input(path, shape, options.sample_rate)
    else:
        raise InputError(
            f"{path}: does not say what its input {list(shape)} is; write {path.name}:sample_rate=16000 for a "
            f"waveform, or {path.name}:features=NAME for a front end"
        )
    return HearingTeacher(
        str(path), lambda sound: run((prepare(sound) - options.mean) / options.deviation)[place], None, longest
    )


_Opened = tuple[FreeShape, dict[str, int | None], Callable[[np.ndarray], list[np.ndarray]]]


def _open_onnx(path: Path) -> _Opened:
    runner = GraphRunner(path, source=path, threads=worker_count())

    def known(length: object) -> int | None:
        return length if isinstance(length, int) else None

    widths = {output.name: known(output.shape[-1]) if output.shape else None for output in runner.outputs}
    return [known(length) for length in runner.inputs[0].shape], widths, runner.run_one


def _open_tflite(path: Path) -> _Opened:
    graph = read_graph(path)
    if len(graph.inputs) != 1:
        raise InputError(f"{path}: takes {len(graph.inputs)} inputs, where one is needed")
    try:
        with descriptors_muted():
            interpreter = Interpreter(path.read_bytes())
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{path}: LiteRT cannot run it: {first_words(error)}") from None
    outputs = [graph.tensors[tensor] for tensor in graph.outputs]
    widths = {f"{index}:{tensor.name}": (None, *tensor.shape)[-1] for index, tensor in enumerate(outputs)}
    return graph.tensors[graph.inputs[0]].shape, widths, lambda values: interpreter.run([values[None]])


def _chosen_output(path: Path, widths: dict[str, int | None], wanted: str | None, classes: int) -> int:
    """The one that is named, or else logits of as many classes, an embedding, or the first."""
    names = list(widths)
    if wanted is None:
        fitting = [name for name in names if widths[name] == classes]
        embeddings = [name for name in names if any(word in name.lower() for word in _EMBEDDING_WORDS)]
        return names.index((*fitting, *embeddings, *names)[0])
    if not (named := [name for name in names if wanted in (name, *name.split(":", 1))]):
        raise InputError(f"{path}: has no output {wanted!r}, only {listed(names)}")
    return names.index(named[0])


def _waveform_input(path: Path, shape: FreeShape, rate: int) -> tuple[float, Callable[[Sound], np.ndarray]]:
    fixed = [axis for axis, length in enumerate(shape) if length not in (None, 1)]
    free = [axis for axis, length in enumerate(shape) if length is None]
    if len(fixed) > 1 or not (fixed or free):
        raise InputError(f"{path}: its input {list(shape)} is no waveform; give features=NAME instead of sample_rate")
    time = (fixed or free)[-1]
    samples, layout = shape[time], [-1 if axis == time else 1 for axis in range(len(shape))]

    def prepare(sound: Sound) -> np.ndarray:
        waveform = sound.waveform(rate)
        return fit_length(waveform, samples or waveform.shape[1], pad="repeat", cut="start").reshape(layout)

    return samples / rate if samples else _LONGEST, prepare


def _feature_input(path: Path, shape: FreeShape, name: str) -> tuple[float, Callable[[Sound], np.ndarray]]:
    @cache
    def front_end(seconds: float) -> FrontEnd:
        return front_end_named(name, clip_seconds=seconds)

    special = name.lower() == efficientat.NAME
    channels, bands = (1, efficientat.BANDS) if special else front_end(_LONGEST).shape[:2]
    axes = _axes(path, shape, channels, bands)
    frames = shape[axes[2]]
    seconds = (
        _LONGEST
        if frames is None
        else efficientat.seconds_of(frames)
        if special
        else front_end(_LONGEST).seconds_of(frames)
    )

    def prepare(sound: Sound) -> np.ndarray:
        if special:
            features = efficientat.features(sound.waveform(efficientat.RATE)[0])[None]
        else:
            features = sound.features(front_end(sound.seconds if frames is None else seconds))
        features = features.take(np.arange(frames or features.shape[2]), 2, mode="wrap")
        spread = features.reshape(*features.shape, *[1] * (len(shape) - 2))  # a batch, and any other axes of 1
        return np.moveaxis(spread, (0, 1, 2), axes).reshape(_filled(shape, axes, features.shape))

    return seconds, prepare


def _axes(path: Path, shape: FreeShape, channels: int, bands: int) -> tuple[int, int, int]:
    """Where the model wants channels, bands and frames. A lone channel goes to an added last axis."""
    long = [axis for axis, length in enumerate(shape) if length != 1 and (axis or length or len(shape) == 2)]
    channel = next((axis for axis in long if shape[axis] == channels), len(shape))
    band = next((axis for axis in long if shape[axis] == bands and axis != channel), None)
    time = [axis for axis in long if axis not in (channel, band)]
    if band is None or len(time) != 1 or (channels > 1 and channel == len(shape)):
        raise InputError(
            f"{path}: its input {list(shape)} does not fit features of {channels} channel(s) and {bands} bands"
        )
    return channel, band, time[0]


def _filled(shape: FreeShape, axes: Sequence[int], sizes: Sequence[int]) -> list[int]:
    lengths = dict(zip(axes, sizes, strict=True))
    return [lengths.get(axis, 1) for axis in range(len(shape))]
