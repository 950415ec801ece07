"""What surrounds the network in a project: features or PCM in, and probabilities out."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from firmware_export.errors import InputError
from firmware_export.metadata import FrameTables, Metadata
from firmware_export.project.front_end import Feed, FrontEndCode
from firmware_export.project.options import ProjectOptions
from firmware_export.project.rendering import render_project
from firmware_export.project.timing import Timing, clip_timing, stream_timing

if TYPE_CHECKING:
    from firmware_export.compiler import CompiledNetwork, Port

_STACK_BYTES = 1024  # above what any model measured needs
_GLUE_FLASH_BYTES = 1024


@dataclass(frozen=True, eq=False)
class Application:
    network: "CompiledNetwork"
    metadata: Metadata
    gives_probabilities: bool = False  # the network ends in a softmax or sigmoid of its own
    options: ProjectOptions = field(default_factory=ProjectOptions)
    probes: tuple["Port", ...] = ()  # the network's further outputs, which serve the self-test
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        outputs, classes = self.network.outputs, self.metadata.classes
        if classes and [port.size for port in outputs] != [len(classes)]:
            shapes = " and ".join(str(list(port.shape)) for port in outputs)
            raise InputError(f"it gives {shapes}, not one score for each of {len(classes)} classes")
        if self.metadata.inputs and (len(self.metadata.inputs) != len(self.network.inputs) or not classes):
            raise InputError("it needs classes, and a front end for each of its inputs")
        if self.takes_audio:
            self._check_listening()
        elif self.options.needs_audio:
            raise InputError(f"a gain, a decision period, a gate and events need audio input, but {self.why_not_audio}")

    def _check_listening(self) -> None:
        asked, timing = self.options.decision_seconds, self.timing
        own_pace = timing.period if self.is_continuous else timing.clip
        if self.has_own_state and asked is not None and not abs(asked * timing.sample_rate - own_pace) <= 1:
            raise InputError("it keeps state of its own, and so decides at its own pace; give no --decision-seconds")
        if self.options.gate_db is not None and not self.is_continuous:
            raise InputError("a level gate needs a network that slides, or that keeps state of its own")
        self.options.events.check(self.metadata.classes, self.timing.period_seconds)

    @property
    def is_continuous(self) -> bool:
        """Whether one endless front end feeds a network that remembers, rather than each clip starting afresh."""
        return self.network.stateful and len(self.metadata.inputs) == 1

    @property
    def has_own_state(self) -> bool:
        return self.network.stateful and not self.network.sliding

    @cached_property
    def front_end(self) -> FrontEndCode:
        pairs = zip(map(self._whole_clip, self.network.inputs), self.metadata.inputs, strict=False)
        feeds = tuple(Feed(*pair) for pair in pairs)
        network, options = self.network, self.options
        choices = options.gain_db, self.is_continuous, options.arithmetic, options.microphone
        return FrontEndCode(network.prefix, network.target, feeds, *choices)

    def _whole_clip(self, port: "Port") -> "Port":
        """A sliding network's port takes only the new frames."""
        if not (sliding := self.network.sliding) or port.time_axis is None:
            return port
        shape = list(port.shape)
        shape[port.time_axis] = shape[port.time_axis] // port.steps * sliding.window
        return replace(port, shape=tuple(shape), steps=sliding.window)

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
    def audio(self) -> FrameTables:
        """A front end, for the sample rate and clip length that all share."""
        return self.front_end.tables[0]

    @cached_property
    def timing(self) -> Timing:
        if self.is_continuous:
            return stream_timing(self.front_end, self.network)
        return clip_timing(self.front_end, self.options.decision_seconds)

    @property
    def overlapping_clips(self) -> int:
        return self.timing.overlapping_clips if self.takes_audio else 1

    @property
    def leading_frames(self) -> int:
        """Those that go before the first real one, so that a sliding network's first window starts with that."""
        sliding = self.network.sliding
        return -sliding.reach % sliding.interval if sliding else 0

    @property
    def early_invocations(self) -> int:
        """Those that a sliding network takes before its first decision."""
        sliding = self.network.sliding
        return (sliding.reach - 1) // sliding.interval if sliding else 0

    @property
    def ram_bytes(self) -> int:
        """An estimate of the state and the stack."""
        steps = sum(feed.port.step_size * feed.port.dtype.itemsize + 16 for feed in self.feeds)
        clip = self.network.state_bytes + steps + self.front_end.own_bytes
        return self.overlapping_clips * clip + self.front_end.shared_bytes + _STACK_BYTES

    @property
    def flash_bytes(self) -> int:
        """An estimate of the constants and the code."""
        return self.network.constant_bytes + self.network.code_bytes + self.front_end.flash_bytes + _GLUE_FLASH_BYTES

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
            timing=self.timing if self.takes_audio else None,
            gated=self.options.gate_db is not None,
            **values,
        )


def label_names(classes: tuple[str, ...]) -> list[str]:
    """A distinct ending of a C identifier for each class."""
    plain = (unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode() for name in classes)
    words = ["_".join(re.findall("[A-Z0-9]+", name.upper()))[:40].rstrip("_") for name in plain]
    counts = Counter(words)
    # A lower-case letter marks the number, so that it cannot make another class's name.
    return [word if word and counts[word] == 1 else f"{word}n{index}" for index, word in enumerate(words)]
