"""The user's data as the inputs of a model: arrays as they are, or a data set through a front end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from firmware_export.metadata import Metadata
from lowasc.data import Clip
from lowasc.errors import InputError
from lowasc.features import FrontEnd, extract
from lowasc.inference.hearing import Hearing, hear, open_split, spread
from lowasc.inference.options import DataOptions
from lowasc.io.arrays import read_arrays

CALIBRATION_EXAMPLES = 200
HELD_OUT_EXAMPLES = 64
RANDOM_PROBES = 8

Shape = tuple[int | None, ...]  # of one input without its batch axis; None is an axis of free length
Run = Callable[[list[np.ndarray]], list[np.ndarray]]  # a model: each input's examples to each output's

_LABEL_KEYS = ("labels", "y")
_HELD_OUT_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class ExampleSet:
    count: int
    take: Callable[[np.ndarray], list[np.ndarray]]  # indices to one float32 array for each input
    targets: np.ndarray | None = None  # class indices

    def sample(self, most: int) -> list[np.ndarray]:
        return self.take(spread(self.count, most))


@dataclass(frozen=True, eq=False)
class Data:
    train: ExampleSet | None  # None if the user gave no data
    held_out: ExampleSet
    held_out_kind: str
    metadata: Metadata | None = None
    hearing: Hearing | None = None

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [array.shape[1:] for array in self.held_out.sample(1)]


def load_data(options: DataOptions, shapes: Sequence[Shape], run: Run, *, model: str, trained: bool = True) -> Data:
    """Examples for a model whose inputs have `shapes`."""
    try:
        hearing = _hear(options, shapes, run, trained=trained)
        time_axis = options.time_axis_in((1, *shapes[0]))
    except InputError as error:
        raise InputError(f"{model}: {str(error).removeprefix(f'{model}: ')}") from None
    shapes = [hearing.fitted.shape[1:]] if hearing else shapes
    if hearing and hearing.split:
        parts = (_from_clips(hearing, clips) for clips in (hearing.split.train, hearing.split.validation))
        data = Data(next(parts), next(parts), "held-out clips")
    elif options.path is not None:
        data = _from_arrays(options.path, shapes)
    elif any(None in shape for shape in shapes):
        raise InputError(
            f"{model}: takes {_listed(shapes)}; fix the free axes with --input-shape, or by examples with --calibration"
        )
    else:
        generator = np.random.default_rng(0)
        noise = [
            generator.standard_normal((RANDOM_PROBES, *(size or 1 for size in shape)), np.float32) for shape in shapes
        ]
        data = Data(None, ExampleSet(RANDOM_PROBES, lambda rows: [array[rows] for array in noise]), "random inputs")
    if hearing and options.features:  # a guessed front end serves to calibrate, but must not pass for the model's own
        return replace(data, metadata=hearing.metadata, hearing=hearing)
    described = options.classes is not None or time_axis is not None
    return replace(
        data, metadata=Metadata(tuple(options.classes or ()), time_axis) if described else None, hearing=hearing
    )


def fixed_shapes(shapes: Sequence[Shape], given: tuple[int, ...] | None, *, model: str) -> list[Shape]:
    """`shapes`, with the first one's free axes as the user gave them."""
    if given and (given[0] != 1 or min(given) < 1 or not _fits(given[1:], shapes[0])):
        raise InputError(f"{model}: takes {_listed(shapes[:1])}, so its input shape, with a batch of 1, is not {given}")
    return [given[1:], *shapes[1:]] if given else list(shapes)


def shapes_of_arrays(path: Path) -> list[Shape]:
    return [array.shape[1:] for key, array in read_arrays(path).items() if key not in _LABEL_KEYS]


def holds_arrays(path: Path) -> bool:
    return not DataOptions(path).has_clips


def sample_clips(options: DataOptions) -> tuple[list[Clip], list[Clip]]:
    """Training clips to calibrate on, and validation clips to compare on."""
    split = open_split(options)[0]
    return (
        [split.train[index] for index in spread(len(split.train), CALIBRATION_EXAMPLES)],
        [split.validation[index] for index in spread(len(split.validation), HELD_OUT_EXAMPLES)],
    )


def extreme_features(front_end: FrontEnd) -> np.ndarray:
    """The features of digital silence, of noise at full scale, and of that noise after silence."""
    noise = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (2, front_end.clip_samples))
    late = noise * (np.arange(front_end.clip_samples) > front_end.clip_samples / 2)
    return np.stack([front_end.compute(waveform[: 1 + front_end.stereo]) for waveform in (0 * noise, noise, late)])


def _hear(options: DataOptions, shapes: Sequence[Shape], run: Run, *, trained: bool) -> Hearing | None:
    if not options.has_clips and options.features is None:
        if options.standardise:
            raise InputError("--standardise concerns the features of a data set's clips; arrays go in as they are")
        return None
    if len(shapes) != 1:
        raise InputError(f"audio feeds one input, and it takes {len(shapes)}; calibrate it on a .npz file")
    return hear(options, (1, *shapes[0]), lambda inputs: run([inputs])[0], trained=trained)


def _from_clips(hearing: Hearing, clips: Sequence[Clip]) -> ExampleSet:
    features = extract(hearing.fitted.front_end, clips)
    return ExampleSet(len(clips), lambda rows: [hearing.arrange(features[rows])], hearing.targets(clips))


def _from_arrays(path: Path, shapes: Sequence[Shape]) -> Data:
    """A .npy file of examples, or a .npz file with an array for each input and perhaps `labels`."""
    named = read_arrays(path)
    labels = next((named.pop(key) for key in _LABEL_KEYS if key in named), None)
    if len(named) != len(shapes):
        raise InputError(
            f"{path}: holds {len(named)} arrays of inputs, and the model takes {len(shapes)}; "
            "save a .npz file with one array for each input, in order, and any class indices as `labels`"
        )
    arrays = [_as_examples(path, array, shape) for array, shape in zip(named.values(), shapes, strict=True)]
    count = len(arrays[0])
    targets = None if labels is None else _as_targets(path, labels)
    if any(len(array) != count for array in (*arrays, *([] if targets is None else [targets]))):
        raise InputError(f"{path}: its arrays hold different numbers of examples")

    def part(rows: np.ndarray) -> ExampleSet:
        def take(indices: np.ndarray) -> list[np.ndarray]:
            taken = [np.asarray(array[rows[indices]], np.float32) for array in arrays]
            if not all(np.isfinite(array).all() for array in taken):
                raise InputError(f"{path}: holds NaN or infinite values")
            return taken

        return ExampleSet(len(rows), take, None if targets is None else targets[rows])

    order, held = np.random.default_rng(0).permutation(count), int(_HELD_OUT_SHARE * count)
    if held == 0:
        return Data(part(order), part(order), "calibration inputs")
    return Data(part(order[held:]), part(order[:held]), "held-out inputs")


def _as_examples(path: Path, array: np.ndarray, shape: Shape) -> np.ndarray:
    """`array` as (examples, *shape). Axes of length 1 may be missing or extra, since they change no order."""
    if array.dtype.kind not in "fiub" or not array.size:
        raise InputError(f"{path}: holds no numbers, but {array.dtype} of shape {array.shape}")
    if _fits(array.shape[1:], shape):
        return array
    if None not in shape and [size for size in array.shape[1:] if size != 1] == [size for size in shape if size != 1]:
        return array.reshape(-1, *shape)
    raise InputError(f"{path}: has shape {array.shape}, and the model takes {_listed([shape])}")


def _as_targets(path: Path, labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind in "fiub" and labels.ndim == 2:
        labels = labels.argmax(axis=1) if labels.shape[1] > 1 else labels[:, 0]
    if labels.dtype.kind not in "fiub" or labels.ndim != 1 or (labels < 0).any() or (labels % 1 != 0).any():
        raise InputError(f"{path}: its labels must be class indices from 0, or one-hot rows")
    return labels.astype(np.int64)


def _fits(found: Sequence[int], shape: Shape) -> bool:
    return len(found) == len(shape) and all(size in (None, have) for have, size in zip(found, shape, strict=True))


def _listed(shapes: Sequence[Shape]) -> str:
    return " and ".join(f"({', '.join(['examples', *(str(size or 'any') for size in shape)])})" for shape in shapes)
