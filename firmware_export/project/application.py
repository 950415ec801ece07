"""What surrounds the network in a project: features or PCM in, and probabilities out."""

import math
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from firmware_export.errors import InputError
from firmware_export.metadata import MelTables, Metadata
from firmware_export.project.front_end import Feed, FrontEndCode
from firmware_export.project.options import ProjectOptions
from firmware_export.project.rendering import render_project

if TYPE_CHECKING:
    from firmware_export.compiler import CompiledNetwork

MOST_OVERLAPPING_CLIPS = 64
_LONGEST_PERIOD = 2**30  # samples, which C counts in 32 bits


@dataclass(frozen=True, eq=False)
class Application:
    network: "CompiledNetwork"
    metadata: Metadata
    gives_probabilities: bool = False  # the network ends in a softmax or sigmoid of its own
    options: ProjectOptions = field(default_factory=ProjectOptions)

    def __post_init__(self) -> None:
        outputs, classes = self.network.outputs, self.metadata.classes
        if classes and [port.size for port in outputs] != [len(classes)]:
            shapes = " and ".join(str(list(port.shape)) for port in outputs)
            raise InputError(f"it gives {shapes}, not one score for each of {len(classes)} classes")
        if self.metadata.inputs and (len(self.metadata.inputs) != len(self.network.inputs) or not classes):
            raise InputError("it needs classes, and a front end for each of its inputs")
        if self.takes_audio:
            self._check_period()
            self.options.events.check(classes, self.decision_seconds)
        elif self.options.needs_audio:
            raise InputError(f"a gain, a decision period, a gate and events need audio input, but {self.why_not_audio}")

    def _check_period(self) -> None:
        if (seconds := self.options.decision_seconds) is not None:
            shortest = math.ceil(self.audio.clip_samples / MOST_OVERLAPPING_CLIPS) / self.audio.sample_rate
            longest = _LONGEST_PERIOD / self.audio.sample_rate
            if not shortest <= seconds <= longest:
                raise InputError(f"decisions can come every {shortest:.4g} to {longest:.0f} s")

    @cached_property
    def front_end(self) -> FrontEndCode:
        feeds = tuple(Feed(*pair) for pair in zip(self.network.inputs, self.metadata.inputs, strict=False))
        return FrontEndCode(self.network.prefix, self.network.target, feeds, self.options.gain_db)

    @property
    def feeds(self) -> tuple[Feed, ...]:
        return self.front_end.feeds

    @property
    def why_not_audio(self) -> str | None:
        return self.front_end.why_not_audio

    @property
    def takes_audio(self) -> bool:
        return self.why_not_audio is None

    @property
    def audio(self) -> MelTables:
        """A front end, for the sample rate and clip length that all share."""
        return self.front_end.tables[0]

    @property
    def decision_samples(self) -> int:
        if self.options.decision_seconds is None:
            return self.audio.clip_samples
        return round(self.options.decision_seconds * self.audio.sample_rate)

    @property
    def decision_seconds(self) -> float:
        return self.decision_samples / self.audio.sample_rate

    @property
    def first_decision_samples(self) -> int:
        """How many it has taken when it first decides."""
        return self.audio.clip_samples

    def decisions_in(self, samples: int) -> int:
        return max((samples - self.first_decision_samples) // self.decision_samples + 1, 0)

    def clip_end(self, decision: int) -> float:
        """The time in seconds at which the clip of this decision ends."""
        return (self.audio.clip_samples + decision * self.decision_samples) / self.audio.sample_rate

    @property
    def overlapping_clips(self) -> int:
        return math.ceil(self.audio.clip_samples / self.decision_samples) if self.takes_audio else 1

    @property
    def state_type(self) -> str:
        return f"{self.network.prefix}_{'state' if self.metadata.inputs else 'network_state'}"

    def render(self, template: str, **values: object) -> str:
        return render_project(
            template,
            self.network.prefix,
            app=self,
            metadata=self.metadata,
            network=self.network,
            classes=self.metadata.classes,
            labels=label_names(self.metadata.classes),
            feeds=self.feeds,
            front_ends=self.feeds if self.takes_audio else (),
            **values,
        )


def label_names(classes: tuple[str, ...]) -> list[str]:
    """A distinct ending of a C identifier for each class."""
    plain = (unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode() for name in classes)
    words = ["_".join(re.findall("[A-Z0-9]+", name.upper()))[:40].rstrip("_") for name in plain]
    counts = Counter(words)
    # A lower-case letter marks the number, so that it cannot make another class's name.
    return [word if word and counts[word] == 1 else f"{word}n{index}" for index, word in enumerate(words)]
