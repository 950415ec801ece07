"""What planning knows of the clips. All of it comes from the training clips, but for each clip's length."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from lowasc.data import Clip, Split, check_audio, typical_seconds
from lowasc.errors import InputError
from lowasc.features import FrontEnd, extract, front_end_named
from lowasc.io.audio import audio_rate

Features = str | Mapping[str, Any] | FrontEnd
Item = TypeVar("Item")

_SURVEYED_CLIPS = 200
_RARE_SHARE = 0.05  # of the clips: so few of a lower rate or a greater length do not decide the front end
_SWING_SECONDS = 5.0  # of each clip's start, at most


@dataclass(frozen=True, eq=False, repr=False)
class Survey:
    train: tuple[Clip, ...]
    seconds: Mapping[Clip, float]  # of every clip of the split
    sample_rate: int | None  # None where the clips are features
    given: FrontEnd | None  # how they were made, in that case
    unlabelled: int = 0  # examples that a teacher adds

    @classmethod
    def of(cls, split: Split, features: Features | None = None) -> "Survey":
        """Check every clip. `features` is needed where they are .npy files."""
        clips = [*split.train, *split.validation, *split.test, *split.spare]
        if not split.train[0].holds_features:
            seconds = check_audio(clips)
            rates = [audio_rate(path) for path in {clip.path for clip in spread_over(split.train, _SURVEYED_CLIPS)}]
            rate = int(np.quantile(rates, _RARE_SHARE, method="higher"))
            return cls(split.train, dict(zip(clips, seconds, strict=True)), rate, None)
        if features is None:
            raise InputError(f"{split.train[0].path}: holds features; say with --features how they were made")
        given = front_end_named(features)
        frame = given.hop / given.sample_rate
        seconds = [given.seconds_of(round(length / frame)) for length in check_audio(clips, frame_seconds=frame)]
        return cls(split.train, dict(zip(clips, seconds, strict=True)), None, given)

    @property
    def typical_seconds(self) -> float:
        return typical_seconds(self.seconds[clip] for clip in self.train)

    @property
    def covering_seconds(self) -> float:
        """A length that holds nearly every clip whole."""
        longest = np.quantile([self.seconds[clip] for clip in self.train], 1 - _RARE_SHARE / 5)
        return max(math.ceil(round(10 * longest, 1)) / 10, self.typical_seconds)

    def examples(self, clip_seconds: float) -> int:
        """About how many windows of this length there are to train on."""
        return self.unlabelled + sum(max(1, math.ceil(self.seconds[clip] / clip_seconds - 0.01)) for clip in self.train)

    def swing_db(self) -> float | None:
        """How far the level moves within a clip, in the livelier quarter of them. None if the features do not say.

        It is under 10 dB in scenes, and several tens of dB in words and in sounds that start and stop.
        """
        front_end = self.given or front_end_named("logmel:log_offset=1e-6", data_rate=self.sample_rate)
        if front_end.kind not in ("logmel", "cqt"):
            return None
        front_end = front_end.changed(clip_seconds=min(self.typical_seconds, _SWING_SECONDS))
        features = extract(front_end, spread_over(self.train, _SURVEYED_CLIPS))
        levels = np.concatenate([batch[:, 0, : front_end.bands].mean(axis=1) for batch in features.batches()])
        quiet, loud = np.quantile(levels, (0.1, 0.98), axis=1)
        return float(np.quantile(loud - quiet, 0.75)) / front_end.units_per_db


def spread_over(items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` of `items`, at even distances."""
    return [items[place * len(items) // count] for place in range(count)] if len(items) > count else list(items)
