"""The user's data as the inputs of a model: arrays as they are, or a data set through a front end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from firmware_export.metadata import Metadata
from lowasc.data import Clip, check_audio, load_dataset, split_dataset, typical_seconds
from lowasc.errors import InputError
from lowasc.features import FrontEnd, Normalisation, describe_input, extract, front_end_named
from lowasc.io.arrays import read_arrays

CALIBRATION_EXAMPLES = 200
HELD_OUT_EXAMPLES = 64
RANDOM_PROBES = 8
DEFAULT_FEATURES = "logmel"

Shape = tuple[int | None, ...]  # of one input without its batch axis; None is an axis of free length

_LABEL_KEYS = ("labels", "y")
_HELD_OUT_SHARE = 0.2
# The orders in which models take channels, bands and time. The first that fits is used.
_LAYOUTS = {"btc": 2, "tbc": 1, "cbt": 2, "ctb": 1, "bt": 2, "tb": 1}  # each with the time axis of the exported file


@dataclass(frozen=True)
class DataOptions:
    """Where an outside model's inputs come from. The other fields concern a data set, not arrays."""

    path: Path | None
    features: str | None = None  # the front end that the model was trained on
    standardise: bool = True  # each band, by its mean and deviation over the training clips
    fold: int | None = None  # the test fold, which is left alone


@dataclass(frozen=True, eq=False)
class ExampleSet:
    count: int
    take: Callable[[np.ndarray], list[np.ndarray]]  # indices to one float32 array for each input
    targets: np.ndarray | None = None  # class indices

    def sample(self, most: int) -> list[np.ndarray]:
        return self.take(_spread(self.count, most))


@dataclass(frozen=True, eq=False)
class Data:
    train: ExampleSet | None  # None if the user gave no data
    held_out: ExampleSet
    held_out_kind: str
    metadata: Metadata | None = None
    notes: tuple[str, ...] = ()

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [array.shape[1:] for array in self.held_out.sample(1)]


def load_data(options: DataOptions, shapes: Sequence[Shape], *, model: str) -> Data:
    """Examples for a model whose inputs have `shapes`."""
    if options.path is not None and not holds_arrays(options.path):
        return _from_dataset(options.path, options, shapes)
    if options.features is not None:
        raise InputError("--features describes how a data set's audio becomes inputs, so it needs a data set")
    if options.path is not None:
        return _from_arrays(options.path, shapes)
    if any(None in shape for shape in shapes):
        raise InputError(f"{model}: takes {_listed(shapes)}; fix the free axes by giving examples with --calibration")
    generator = np.random.default_rng(0)
    noise = [generator.standard_normal((RANDOM_PROBES, *(size or 1 for size in shape)), np.float32) for shape in shapes]
    return Data(None, ExampleSet(RANDOM_PROBES, lambda rows: [array[rows] for array in noise]), "random inputs")


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")


def sample_clips(path: Path, *, fold: int | None) -> tuple[list[Clip], list[Clip]]:
    """Training clips to calibrate on, and validation clips to compare on."""
    split = split_dataset(load_dataset(path), fold=fold)
    return (
        [split.train[index] for index in _spread(len(split.train), CALIBRATION_EXAMPLES)],
        [split.validation[index] for index in _spread(len(split.validation), HELD_OUT_EXAMPLES)],
    )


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


def _from_dataset(path: Path, options: DataOptions, shapes: Sequence[Shape]) -> Data:
    if len(shapes) != 1:
        raise InputError(f"{path}: a data set feeds one input, and the model takes {len(shapes)}; give a .npz file")
    dataset = load_dataset(path)
    split = split_dataset(dataset, fold=options.fold)
    name = options.features or DEFAULT_FEATURES
    front_end, layout = _fit_front_end(name, typical_seconds(check_audio(split.train)), shapes[0])
    if options.standardise:
        scaling = Normalisation.fit(extract(front_end, split.train))
    else:
        scaling = Normalisation(np.zeros(front_end.shape[:2], np.float32), np.ones(front_end.shape[:2], np.float32))

    def part(clips: Sequence[Clip]) -> ExampleSet:
        features = extract(front_end, clips)
        targets = np.array([dataset.classes.index(str(clip.label)) for clip in clips])
        return ExampleSet(
            len(clips), lambda rows: [np.einsum(f"ncbt->n{layout}", scaling.apply(features[rows]))], targets
        )

    metadata = Metadata(dataset.classes, _LAYOUTS[layout], (describe_input(front_end, scaling),))
    axes = ", ".join({"b": "bands", "t": "frames", "c": "channels"}[axis] for axis in layout)
    note = (
        f"inputs are {name} features of {front_end.clip_seconds:g} s as ({axes}), "
        f"{'standardised by band' if options.standardise else 'not standardised'}; "
        "--features and --no-standardise say what the model was trained on"
    )
    # A guessed front end serves to calibrate, but must not pass for the model's own.
    return Data(
        part(split.train), part(split.validation), "held-out clips", metadata if options.features else None, (note,)
    )


def _fit_front_end(name: str, seconds: float, shape: Shape) -> tuple[FrontEnd, str]:
    """The front end and the order of axes that give `shape`, for the data's clip length or else the model's own."""
    named = front_end_named(name, clip_seconds=seconds)
    candidates = [named, named.model_copy(update={"closing_frame": True})]
    for layout in _LAYOUTS:
        if len(layout) == len(shape) and (frames := shape[layout.index("t")]):
            hops = frames + 2 * named.trimmed_frames - named.closing_frame
            candidates.append(front_end_named(name, clip_seconds=max(hops, 1) * named.hop / named.sample_rate))
    for front_end in candidates:
        sizes = dict(zip("cbt", front_end.shape, strict=True))
        for layout in _LAYOUTS:
            if ("c" in layout or sizes["c"] == 1) and _fits([sizes[axis] for axis in layout], shape):
                return front_end, layout
    raise InputError(
        f"the model takes {_listed([shape])}, and {name} features have {named.shape[0]} x {named.shape[1]} channels "
        "and bands; name its front end with --features (such as logmel128-deltas), or give its inputs as arrays"
    )


def _fits(found: Sequence[int], shape: Shape) -> bool:
    return len(found) == len(shape) and all(size in (None, have) for have, size in zip(found, shape, strict=True))


def _listed(shapes: Sequence[Shape]) -> str:
    return " and ".join(f"({', '.join(['examples', *(str(size or 'any') for size in shape)])})" for shape in shapes)


def _spread(count: int, most: int) -> np.ndarray:
    """Evenly spaced indices, since lists are often sorted by class."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)
