"""A threshold for each class, set for a rate of false alarms from clips that the model did not train on."""

import math
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lowasc import system_format as stored
from lowasc.data import Clip, Dataset, check_audio, find_clips, load_dataset, read_labels, split_dataset
from lowasc.data.background import BACKGROUND
from lowasc.data.devices import fixed_order
from lowasc.errors import InputError, listed
from lowasc.inference.detecting import Timeline, listen
from lowasc.inference.events import EventRules, check_rules_output, runs
from lowasc.inference.predicting import Listener
from lowasc.inference.predictors import Model
from lowasc.io.audio import audio_rate, read_audio
from lowasc.matching import match_classes, match_clips
from lowasc.progress import note

_PIECE_SECONDS = 600  # of joined clips, in one temporary file
_TAIL_PEAKS = 8  # the highest wrong peaks of a class, from which rarer ones are foreseen
_LOWEST, _HIGHEST = 0.05, 0.999


@dataclass(frozen=True)
class ClassThreshold:
    """`missed` of the class's `clips` gave no event at this threshold, and other sounds gave `false_alarms`."""

    threshold: float
    clips: int
    missed: int
    false_alarms: int


@dataclass(frozen=True)
class Thresholds:
    """`hours` of audio were heard. `extrapolated` means that they were too few to count so rare a false alarm."""

    rules: EventRules
    classes: dict[str, ClassThreshold]
    hours: float
    extrapolated: bool

    def __repr__(self) -> str:
        return f"Thresholds({listed([f'{name} {found.threshold:.3f}' for name, found in self.classes.items()])})"


@dataclass(frozen=True, eq=False, repr=False)
class LabelledTimeline:
    """Decisions on a recording, and the (onset, offset, label) of the sounds in it."""

    timeline: Timeline
    sounds: Sequence[tuple[float, float, str | None]]

    def hearing(self, label: str, rules: EventRules) -> list[np.ndarray]:
        """For each sound of the class, which decisions draw on it."""
        starts, ends = self.timeline.times.T
        memory = (rules.options.smoothed_decisions(self.timeline.period) - 1) * self.timeline.period
        return [(starts - memory < offset) & (ends > onset) for onset, offset, name in self.sounds if name == label]


def set_thresholds(
    model: "Model | Listener",
    data: str | Path | Dataset | Sequence[Clip],
    *,
    false_alarms: float = 1.0,
    background: str | Path | Sequence[Clip] | None = None,
    ignore: Collection[str] = (),
    rules: EventRules | None = None,
    fold: int | None = None,
    output: str | Path | None = None,
) -> Thresholds:
    """Thresholds at which all classes together give about `false_alarms` an hour, also written to `output`.

    The model hears the data set's validation clips one after another (or all of a sequence of clips), and then the
    `background` recordings, in which no class occurs. Classes in `ignore`, and `background`, never give an event.
    `rules` gives the smoothing, hold-off, gate and time between decisions.
    """
    if not 0 < false_alarms < math.inf:
        raise InputError(f"the false alarms an hour must be a positive number, not {false_alarms}")
    if output is not None:
        check_rules_output(output)
    rules = rules or EventRules()
    clips = _held_out(model, data, fold) if isinstance(data, str | Path | Dataset) else data
    quiet = find_clips(background) if isinstance(background, str | Path) else background or ()
    heard = [*hear_in_a_row(model, clips, rules), *hear_in_a_row(model, quiet, rules, labelled=False)]
    result = thresholds_for(heard, rules, false_alarms=false_alarms, ignore=ignore)
    if result.extrapolated:
        note(
            f"note: {60 * result.hours:.1f} minutes of audio cannot show {false_alarms:g} false alarms an hour, so the "
            "thresholds are extrapolated and may give many more. Give hours of --background from where it will listen"
        )
    if output is not None:
        result.rules.write(output)
    return result


def hear_in_a_row(
    model: "Model | Listener", clips: Sequence[Clip], rules: EventRules, *, labelled: bool = True
) -> Iterator[LabelledTimeline]:
    """The decisions on the clips played one after another, in an order that is shuffled the same way every time."""
    import soundfile

    if any(clip.holds_features for clip in clips):
        raise InputError("thresholds are set by listening, and these clips are features")
    clips = sorted(clips, key=lambda clip: fixed_order(clip.name))
    waiting = list(zip(clips, check_audio(clips, note_lengths=False), strict=True))[::-1]
    with tempfile.TemporaryDirectory() as folder:
        while waiting:
            if waiting[-1][1] > _PIECE_SECONDS:
                clip, seconds = waiting.pop()
                sounds = [(clip.onset or 0, (clip.onset or 0) + seconds, clip.label)]
            else:
                clip, sounds = Clip("joined", Path(folder, f"{len(waiting)}.wav")), []
                with soundfile.SoundFile(clip.path, "w", audio_rate(waiting[-1][0].path), 1, "PCM_24") as file:
                    while waiting and file.tell() / file.samplerate + waiting[-1][1] <= _PIECE_SECONDS:
                        piece, start = waiting.pop()[0], file.tell() / file.samplerate
                        sound = read_audio(
                            piece.path, sample_rate=file.samplerate, onset=piece.onset, offset=piece.offset
                        )
                        file.write(sound[0].clip(-1, 1))
                        sounds.append((start, file.tell() / file.samplerate, piece.label))
            [timeline] = listen(model, [clip], rules)
            places = match_classes([label or "" for *_, label in sounds], timeline.classes)
            names = [None if place is None or not labelled else timeline.classes[place] for place in places]
            yield LabelledTimeline(timeline, [(a, b, name) for (a, b, _), name in zip(sounds, names, strict=True)])
            if clip.path.parent == Path(folder):
                clip.path.unlink()


def thresholds_for(
    heard: Sequence[LabelledTimeline], rules: EventRules, *, false_alarms: float, ignore: Collection[str] = ()
) -> Thresholds:
    """Each class gets an equal share of the false alarms."""
    if not heard:
        raise InputError("there are no clips to set thresholds from")
    first = heard[0].timeline
    if unknown := sorted(set(ignore) - set(first.classes)):
        raise InputError(
            f"there is no class {listed(unknown)} to ignore; the classes are {listed(first.classes, limit=12)}"
        )
    labels = [label for label in first.classes if label not in (*ignore, BACKGROUND)]
    levels = [one.timeline.levels(rules) for one in heard]
    held = rules.options.held_decisions(first.period)
    apart = held + math.ceil((first.times[0, 1] - first.times[0, 0]) / first.period)
    thresholds, extrapolated = {}, False
    for label in labels:
        column, sounds = first.classes.index(label), [one.hearing(label, rules) for one in heard]
        own = np.concatenate(
            [np.any([*masks, np.zeros(len(level))], 0) for masks, level in zip(sounds, levels, strict=True)]
        )
        right = [
            level[mask, column].max(initial=0) for masks, level in zip(sounds, levels, strict=True) for mask in masks
        ]
        if own.all():
            raise InputError(f"all the audio holds {label}, so none can show a false alarm; give --background")
        wrong = np.where(own, np.float32(0), np.concatenate(levels)[:, column])
        allowed = false_alarms / len(labels) * (~own).sum() * first.period / 3600
        thresholds[label] = _threshold(wrong, right, allowed, apart=apart, held=held)
        extrapolated |= allowed < 1
    rules = rules.model_copy(update={"thresholds": thresholds, "decision_seconds": first.period})
    hours = sum(len(one.timeline.times) for one in heard) * first.period / 3600
    return Thresholds(rules, {label: count_errors(heard, rules, label) for label in labels}, hours, bool(extrapolated))


def count_errors(heard: Sequence[LabelledTimeline], rules: EventRules, label: str) -> ClassThreshold:
    """A sound is found if an event of its class draws on it. An event that draws on none is a false alarm."""
    threshold, clips, missed, false_alarms = rules.thresholds.get(label, rules.threshold), 0, 0, 0
    for one in heard:
        timeline, sounds = one.timeline, one.hearing(label, rules)
        levels, on = timeline.levels(rules)[:, timeline.classes.index(label)], np.zeros(len(timeline.times), bool)
        own = np.any([*sounds, on], axis=0)
        for start, end in runs(levels, threshold, rules.options.held_decisions(timeline.period)):
            on[start:end] = True
            false_alarms += not own[start:end].any()
        clips, missed = clips + len(sounds), missed + sum(not on[sound].any() for sound in sounds)
    return ClassThreshold(threshold, clips, missed, false_alarms)


def _threshold(wrong: np.ndarray, right: Sequence[float], allowed: float, *, apart: int, held: int) -> float:
    """The level that new audio like `wrong` should reach `allowed` times, which may be far less than once.

    `right` holds the peaks of the class's own sounds.
    """
    rest, peaks = wrong.copy(), list[float]()
    while len(peaks) <= max(allowed, _TAIL_PEAKS) and rest[top := int(rest.argmax())] > 0:
        peaks.append(float(rest[top]))
        rest[max(top - apart, 0) : top + apart + 1] = 0  # one sound makes one peak
    if len(peaks) < 2:
        level = (1 + max(peaks, default=0)) / 2
    elif allowed >= len(peaks) - 1:
        level = peaks[-1]
    else:
        # Beyond a high level, peaks thin out about exponentially in their log odds.
        odds = _log_odds(peaks)
        reach = odds[-1] + (odds[:-1] - odds[-1]).mean() * math.log((len(peaks) - 1) / allowed)
        if allowed < 1 and right:  # a guess from a few minutes must not make the detector deaf
            reach = min(reach, (odds[0] + np.median(_log_odds(right))) / 2)
        level = 1 / (1 + math.exp(-reach))
    level = math.ceil(1000 * min(max(level, _LOWEST), _HIGHEST)) / 1000
    while level < 1 and sum(1 for _ in runs(wrong, level, held)) > allowed:
        level = round(level + 0.001, 3)
    return level


def _log_odds(probabilities: Sequence[float]) -> np.ndarray:
    bounded = np.clip(np.array(probabilities, np.float64), 1e-6, 1 - 1e-6)
    return np.log(bounded / (1 - bounded))


def _held_out(model: "Model | Listener", data: str | Path | Dataset, fold: int | None) -> Sequence[Clip]:
    """A system knows its own clips. For a file or a project, the data set is split as `train` would split it."""
    dataset = data if isinstance(data, Dataset) else load_dataset(data)
    if not (isinstance(model, str | Path) and stored.is_system(Path(model))):
        return split_dataset(dataset, fold=fold).validation

    def among(part: stored.Part) -> set[Clip]:
        file = stored.labels_file(Path(model), part)
        names = [clip.name for clip in read_labels(file, locate=False)] if file.is_file() else []
        return {
            dataset.clips[place] for place in match_clips(names, [c.name for c in dataset.clips]) if place is not None
        }

    used, labelled = among("train") | among("test"), [clip for clip in dataset.clips if clip.label]
    fresh = [clip for clip in labelled if clip not in used and clip.split != "test"]
    if not fresh:
        raise InputError(f"{dataset.source}: has no clips that {model} was not trained or tested on")
    members = stored.read_description(Path(model)).members
    if any(member.training.settings.get("refitted") for member in members) and among("validation") & set(fresh):
        note(
            f"warning: {model} ended its training on its validation clips too, so they show too few errors. "
            "Give new clips, or --background, to be sure"
        )
    return fresh
