"""An outside model's front end, normalisation and class order, from options and from its score on labelled clips."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from firmware_export.metadata import Metadata, OutputKind
from lowasc.combine import softmax
from lowasc.data import Clip, Split, check_audio, load_dataset, split_dataset, typical_seconds, understood
from lowasc.errors import InputError, listed
from lowasc.features import Normalisation, describe_input, extract, fit_to_input
from lowasc.features.shapes import FittedInput
from lowasc.inference.options import DataOptions
from lowasc.io.arrays import read_arrays
from lowasc.metrics import macro_accuracy, macro_log_loss, macro_mean

DEFAULT_FEATURES = "logmel"
SCORED_CLIPS = 200

Run = Callable[[np.ndarray], np.ndarray]  # a model's input for some examples, to its output for them


@dataclass(frozen=True)
class HeldOutScore:
    """Macro averages, on examples that no choice was made on."""

    accuracy: float
    log_loss: float
    examples: int

    @classmethod
    def of(cls, outputs: np.ndarray, targets: np.ndarray, kind: OutputKind) -> "HeldOutScore":
        rows = outputs.reshape(len(outputs), -1)
        probabilities = softmax(rows) if kind == "logits" else rows
        return cls(macro_accuracy(probabilities, targets), macro_log_loss(probabilities, targets), len(targets))

    def __str__(self) -> str:
        return (
            f"scores {self.accuracy:.1%} from the audio of {self.examples} held-out clips "
            f"(log loss {self.log_loss:.3f})"
        )


@dataclass(frozen=True, eq=False)
class Hearing:
    fitted: FittedInput
    scaling: Normalisation
    classes: tuple[str, ...]
    split: Split | None
    notes: tuple[str, ...]

    @property
    def metadata(self) -> Metadata:
        return Metadata(self.classes, self.fitted.time_axis, (describe_input(self.fitted.front_end, self.scaling),))

    def arrange(self, features: np.ndarray) -> np.ndarray:
        """The model's input for (clips, channels, bands, frames). The clips take the place of a batch of 1."""
        shape = self.fitted.shape
        return self.fitted.arrange(self.scaling.apply(features)).reshape(len(features), *shape[shape[0] == 1 :])

    def inputs(self, clips: Sequence[Clip]) -> np.ndarray:
        return self.arrange(extract(self.fitted.front_end, clips)[:])

    def targets(self, clips: Sequence[Clip]) -> np.ndarray:
        """Each clip's place among the outputs, or -1 if the model lacks its class."""
        places = {name.casefold(): place for place, name in enumerate(self.classes)}
        places |= {name: place for place, name in enumerate(self.classes)}
        return np.array([places.get(label := str(clip.label), places.get(label.casefold(), -1)) for clip in clips], int)

    def known(self, clips: Sequence[Clip]) -> list[Clip]:
        """A sample of the clips that the model can be scored on."""
        clips = [clip for clip, target in zip(clips, self.targets(clips), strict=True) if target >= 0]
        return [clips[index] for index in spread(len(clips), SCORED_CLIPS)] if len(self.classes) > 1 else []

    def score(self, run: Run, kind: OutputKind) -> HeldOutScore | None:
        if not (clips := self.known(self.split.validation if self.split else ())):
            return None
        return HeldOutScore.of(run(self.inputs(clips)), self.targets(clips), kind)


def open_split(options: DataOptions) -> tuple[Split, tuple[str, ...], list[str]]:
    """The data set's split and classes, and what was understood of it."""
    assert options.path is not None
    dataset = load_dataset(options.path, **options.columns)  # type: ignore[arg-type]
    split = split_dataset(dataset, fold=options.fold)
    return split, tuple(dataset.classes), understood(dataset, split).splitlines()


def spread(count: int, most: int) -> np.ndarray:
    """Evenly spaced indices, since lists are often sorted by class."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def hear(
    options: DataOptions, shape: Sequence[int | None], run: Run, *, count: int | None = None, trained: bool = True
) -> Hearing:
    """For a model whose input has `shape`, with its batch, and whose output has `count` values (by default, it is run).

    Unless it is `trained`, a poor score contradicts nothing. Messages leave the model's name to the caller.
    """
    split, labels, notes = open_split(options) if options.has_clips else (None, (), [])
    name, seconds = options.features or DEFAULT_FEATURES, None
    if split and not split.train[0].holds_features:
        seconds = typical_seconds(check_audio(split.train))
    try:
        fitted = fit_to_input(name, shape, time_axis=options.time_axis_in(shape), clip_seconds=seconds)
    except InputError as error:
        raise InputError(f"{error}{'' if options.features else '; name its front end with --features'}") from None
    scalings = _scalings(options, fitted, split)
    first = Hearing(fitted, next(iter(scalings.values())), (), split, ())
    count = count or run(first.arrange(np.zeros((1, *fitted.front_end.shape), np.float32))).size
    if options.features and len(named := options.classes or labels) not in (0, count):
        advice = "" if options.classes else f" of {options.path}; name its own with --classes"
        raise InputError(f"it gives {count} values, not one for each of {len(named)} classes{advice}")
    classes = tuple(options.classes or (labels if len(labels) == count else map(str, range(count))))
    guesses = {how: Hearing(fitted, scaling, classes, split, ()) for how, scaling in scalings.items()}
    how = next(iter(guesses))
    if clips := guesses[how].known(split.train if split else ()):
        how, classes = _settle(guesses, clips, run, options, trained=trained)
    elif split and options.classes and len(classes) > 1:
        raise InputError(f"none of --classes is a class of {options.path}, which has {listed(labels)}")
    front_end = fitted.front_end
    notes.append(f"it hears {name} features of {front_end.clip_seconds:g} s, {how}")
    if not clips and options.normalisation is None and options.standardise is None:
        notes[-1] += "; if it was trained otherwise, give --normalisation" + " or --no-standardise" * bool(split)
    if clips and not options.classes:
        notes.append(f"by its score, its classes are in the order {listed(classes, limit=12)}")
    return Hearing(fitted, scalings[how], classes, split, tuple(notes))


def _scalings(options: DataOptions, fitted: FittedInput, split: Split | None) -> dict[str, Normalisation]:
    """The normalisations that the options allow, the likelier first, each under its description."""
    shape, found = fitted.front_end.shape[:2], {}
    if options.normalisation is not None:
        return {f"standardised as {options.normalisation} says": _read_normalisation(options.normalisation, shape)}
    if options.standardise and not split:
        raise InputError("--standardise measures a data set; give one with --calibration, or give --normalisation")
    if split and options.standardise is not False:
        found["standardised by band over the training clips"] = Normalisation.fit(
            extract(fitted.front_end, split.train)
        )
    if not options.standardise:
        found["not standardised"] = Normalisation(np.zeros(shape, np.float32), np.ones(shape, np.float32))
    return found


def _settle(
    guesses: dict[str, Hearing], clips: Sequence[Clip], run: Run, options: DataOptions, *, trained: bool
) -> tuple[str, tuple[str, ...]]:
    """The normalisation and the order of classes that the clips bear out."""
    first = next(iter(guesses.values()))
    classes, targets, trials = first.classes, first.targets(clips), []
    for how, guess in guesses.items():
        said = run(guess.inputs(clips)).reshape(len(clips), -1).argmax(axis=1)
        order = _best_order(targets, said, len(classes))
        wins, losses = (said == order[targets]) & (said != targets), (said == targets) & (said != order[targets])
        if wins.sum() - losses.sum() < 2 * math.sqrt(max(wins.sum() + losses.sum(), 1)):  # within the noise
            order = np.arange(len(classes))
        trials.append((macro_mean(said == order[targets], targets), how, said, order))
    accuracy, how, said, order = max(trials, key=lambda trial: trial[0])
    chance, moved = 1 / len(set(targets.tolist())), np.flatnonzero(order != np.arange(len(classes)))
    learnt = accuracy >= min(chance + 2.5 * math.sqrt(chance * (1 - chance) / len(clips)), 0.95)
    certain = learnt and all(
        (said[targets == place] == order[place]).sum() * 2 > (targets == place).sum() for place in moved
    )
    reordered = tuple(classes[place] for place in np.argsort(order))
    if not trained:
        return (how, reordered) if certain and not options.classes else (next(iter(guesses)), classes)
    stated = f"it scores {macro_mean(said == targets, targets):.0%} on {len(clips)} clips of {options.path}"
    if learnt and moved.size and (options.classes or not certain):
        raise InputError(
            f"{stated} with its classes in {'that' if options.classes else 'sorted'} order, and {accuracy:.0%} in the "
            f"order {','.join(reordered)}; give the order of its outputs with --classes"
        )
    unsaid = {"--features": not options.features, "--classes": not options.classes}
    unsaid["--normalisation, --standardise or --no-standardise"] = len(guesses) > 1
    if not learnt and any(unsaid.values()):
        wanted = "; ".join(option for option, missing in unsaid.items() if missing)
        raise InputError(f"{stated}, no better than chance, so check its front end, and say what was guessed: {wanted}")
    return how, reordered if certain else classes


def _best_order(targets: np.ndarray, said: np.ndarray, count: int) -> np.ndarray:
    """The output that each class goes with, taking the commonest pairs first."""
    pairs = np.eye(count) / 2  # a class stays where it is, if nothing speaks against that
    np.add.at(pairs, (targets, said), 1)
    order = np.zeros(count, int)
    for _ in range(count):
        place, output = np.unravel_index(pairs.argmax(), pairs.shape)
        order[place] = output
        pairs[place], pairs[:, output] = -1, -1
    return order


def _read_normalisation(path: Path, shape: tuple[int, ...]) -> Normalisation:
    arrays = read_arrays(path)
    try:
        pair = [np.asarray(arrays[name], np.float32) for name in ("mean", "std" if "std" in arrays else "deviation")]
        mean, deviation = (np.broadcast_to(array.squeeze(), shape).copy() for array in pair)
    except (KeyError, ValueError):
        raise InputError(f"{path} must be a .npz file with `mean` and `deviation`, each of shape {shape}") from None
    if not (np.isfinite(mean).all() and np.isfinite(deviation).all() and (deviation > 0).all()):
        raise InputError(f"{path} must hold finite means and positive deviations")
    return Normalisation(mean, deviation)
