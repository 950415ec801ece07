"""What surrounds the network in a project: features or PCM in, and probabilities out."""

import math
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from firmware_export.errors import InputError
from firmware_export.metadata import InputDescription, MelTables, Metadata
from firmware_export.project.audio_tables import constant_tables, work_floats
from firmware_export.project.rendering import render

if TYPE_CHECKING:
    from firmware_export.compiler import CompiledNetwork, Port

MOST_OVERLAPPING_CLIPS = 64
_LONGEST_PERIOD = 2**30  # samples, which C counts in 32 bits


@dataclass(frozen=True, eq=False)
class Feed:
    """How frames of features, each (channels, bands), become the steps of one of the network's inputs."""

    port: "Port"
    description: InputDescription

    def __post_init__(self) -> None:
        channels, bands = self.description.mean.shape
        tables = self.description.tables
        fits = self.port.step_size % self.values == 0 and (tables is None or tables.shape[2] == self.frames)
        if not fits:
            frames = f" and {tables.shape[2]} frames" if tables else ""
            raise InputError(
                f"its input of shape {list(self.port.shape)}, with time on axis {self.port.time_axis}, does not fit "
                f"features of {channels} channel(s), {bands} bands{frames}"
            )
        if self.port.dtype.kind != "f" and self.port.scale is None:
            raise InputError(f"its input is {self.port.dtype} without a scale, so it cannot take features")

    @property
    def values(self) -> int:
        return self.description.mean.size

    @property
    def frames(self) -> int:
        return self.port.size // self.values

    @property
    def frames_per_step(self) -> int:
        """More than 1 for an input that holds its frames one after another on a single axis."""
        return self.port.step_size // self.values

    @property
    def channels_last(self) -> bool:
        channels, bands = self.description.mean.shape
        lengths = [length for axis, length in enumerate(self.port.shape) if axis != self.port.time_axis and length > 1]
        return channels == bands or lengths != [channels, bands]

    @property
    def gains(self) -> np.ndarray:
        """What multiplies `features - mean` to give the input, in its own steps if it is quantised."""
        return (1 / (self.description.deviation.astype(np.float64) * (self.port.scale or 1))).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Application:
    network: "CompiledNetwork"
    metadata: Metadata
    gives_probabilities: bool = False  # the network ends in a softmax or sigmoid of its own
    gain_db: float = 0.0
    decision_seconds: float | None = None  # None gives one decision a clip

    def __post_init__(self) -> None:
        outputs, classes = self.network.outputs, self.metadata.classes
        if classes and [port.size for port in outputs] != [len(classes)]:
            shapes = " and ".join(str(list(port.shape)) for port in outputs)
            raise InputError(f"it gives {shapes}, not one score for each of {len(classes)} classes")
        if self.metadata.inputs and (len(self.metadata.inputs) != len(self.network.inputs) or not classes):
            raise InputError("it needs classes, and a front end for each of its inputs")
        if not self.takes_audio and (self.gain_db or self.decision_seconds is not None):
            raise InputError(f"a gain and a decision period need audio input, but {self.why_not_audio}")
        if not abs(self.gain_db) <= 120:
            raise InputError(f"a gain of {self.gain_db:g} dB is beyond the limit of 120 dB either way")
        if self.decision_seconds is not None:
            shortest = math.ceil(self.audio.clip_samples / MOST_OVERLAPPING_CLIPS) / self.audio.sample_rate
            longest = _LONGEST_PERIOD / self.audio.sample_rate
            if not shortest <= self.decision_seconds <= longest:
                raise InputError(f"decisions can come every {shortest:.4g} to {longest:.0f} s")

    @property
    def feeds(self) -> list[Feed]:
        return [Feed(*pair) for pair in zip(self.network.inputs, self.metadata.inputs, strict=False)]

    @property
    def front_ends(self) -> list[MelTables]:
        return [description.tables for description in self.metadata.inputs if description.tables]

    @property
    def why_not_audio(self) -> str | None:
        if not self.metadata.inputs:
            return "the model names no front end"
        if len(self.front_ends) < len(self.metadata.inputs):
            return "the C computes only mono log-mel and MFCC"
        if len({(item.sample_rate, item.clip_samples, item.fill, item.cut) for item in self.front_ends}) > 1:
            return "its front ends differ in sample rate or clip length"
        return None

    @property
    def takes_audio(self) -> bool:
        return self.why_not_audio is None

    @property
    def audio(self) -> MelTables:
        """A front end, for the sample rate and clip length that all share."""
        return self.front_ends[0]

    @property
    def decision_samples(self) -> int:
        if self.decision_seconds is None:
            return self.audio.clip_samples
        return round(self.decision_seconds * self.audio.sample_rate)

    @property
    def overlapping_clips(self) -> int:
        return math.ceil(self.audio.clip_samples / self.decision_samples) if self.takes_audio else 1

    @property
    def spectrum_floats(self) -> int:
        return max(map(work_floats, self.front_ends))

    @property
    def feature_floats(self) -> int:
        return max(max(len(tables.filters), math.prod(tables.shape[:2])) for tables in self.front_ends)

    @property
    def state_type(self) -> str:
        return f"{self.network.prefix}_{'state' if self.metadata.inputs else 'network_state'}"

    def render(self, template: str, **values: object) -> str:
        prefix = self.network.prefix
        return render(
            template,
            app=self,
            p=prefix,
            P=prefix.upper(),
            network=self.network,
            classes=self.metadata.classes,
            labels=label_names(self.metadata.classes),
            feeds=self.feeds,
            front_ends=self.front_ends if self.takes_audio else [],
            constant_tables=constant_tables,
            **values,
        )


def label_names(classes: tuple[str, ...]) -> list[str]:
    """A distinct ending of a C identifier for each class."""
    plain = (unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode() for name in classes)
    words = ["_".join(re.findall("[A-Z0-9]+", name.upper()))[:40].rstrip("_") for name in plain]
    counts = Counter(words)
    # A lower-case letter marks the number, so that it cannot make another class's name.
    return [word if word and counts[word] == 1 else f"{word}n{index}" for index, word in enumerate(words)]
