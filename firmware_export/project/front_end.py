"""The C that turns samples, or frames of features, into frames of the network's inputs.

audio/front_end.h.j2 declares its types and audio/front_end.c.j2 its functions, whose contract stands there.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from firmware_export.c.unit import render_file
from firmware_export.errors import InputError
from firmware_export.ir.network import Port
from firmware_export.metadata import NO_CEILING, InputDescription, MelTables, MicroTables
from firmware_export.project.audio.analyser import Analyser, Members
from firmware_export.project.audio.mel import EMPHASIS_ONE, float_mel, integer_curves, integer_mel
from firmware_export.project.audio.micro import micro
from firmware_export.project.audio.microphone import Microphone, microphone_sources
from firmware_export.targets import CORES

Arithmetic = Literal["auto", "float", "integer"]  # auto is integer for a core without an FPU, and otherwise float


@dataclass(frozen=True, eq=False)
class Feed:
    """How frames of features, each (channels, bands), become the steps of one of the network's inputs."""

    port: Port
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
    def limits(self) -> tuple[int, int]:
        """Of a quantised input."""
        return int(np.iinfo(self.port.dtype).min), int(np.iinfo(self.port.dtype).max)

    @property
    def gains(self) -> np.ndarray:
        """What multiplies `features - mean` to give the input, in its own steps if it is quantised."""
        return (1 / (self.description.deviation.astype(np.float64) * (self.port.scale or 1))).astype(np.float32)


@dataclass(frozen=True, eq=False)
class FrontEndCode:
    """The front ends of one project. Only `feeds`, `why_not_audio` and the C's text serve where it takes no audio."""

    prefix: str
    target: str
    feeds: tuple[Feed, ...]
    gain_db: float = 0.0
    endless: bool = False  # the frames go on for as long as the samples do, and not just to the end of a clip
    arithmetic: Arithmetic = "auto"
    microphone: str | None = None  # as `Microphone.from_text` reads it

    @property
    def in_integers(self) -> bool:
        """Whether log-mel and MFCC features are computed in integers. Micro features always are."""
        if self.arithmetic == "auto":
            return self.target in CORES and not CORES[self.target].has_fpu
        return self.arithmetic == "integer"

    @property
    def tables(self) -> list[MelTables | MicroTables]:
        return [feed.description.tables for feed in self.feeds if feed.description.tables]

    @property
    def why_not_audio(self) -> str | None:
        if not self.feeds:
            return "the model names no front end"
        if len(self.tables) < len(self.feeds):
            return "the C computes only mono log-mel and MFCC that do not hang on the clip's peak, and micro features"
        if len({(item.sample_rate, item.clip_samples, item.fill, item.cut) for item in self.tables}) > 1:
            return "its front ends differ in sample rate or clip length"
        return None

    @property
    def sample_rate(self) -> int:
        return self.tables[0].sample_rate

    @property
    def clip_samples(self) -> int:
        return self.tables[0].clip_samples

    def hop(self, index: int) -> int:
        """The samples from one frame of an input to the next."""
        return self.tables[index].hop

    def first_frame_samples(self, index: int) -> int:
        """The samples that an endless front end has taken when it gives its first frame."""
        tables = self.tables[index]
        later_frames = tables.trimmed_frames + tables.delta_width // 2
        return len(tables.window) - tables.lead + later_frames * tables.hop

    @property
    def own_bytes(self) -> int:
        """The RAM of the front ends of one clip or stream."""
        return sum(8 + _size_of(analyser.own) for analyser in self._analysers)

    @property
    def shared_bytes(self) -> int:
        return _size_of(self._shared)

    @property
    def flash_bytes(self) -> int:
        """The tables exactly, and an estimate of the code."""
        tables = sum(array.nbytes for analyser in self._analysers for array in analyser.constants.values())
        code = sum(analyser.code_bytes for analyser in self._analysers)
        return tables + code + sum(8 * feed.values for feed in self.feeds)

    def declarations(self) -> str:
        return self._render("front_end.h")

    def definitions(self) -> str:
        return self._render("front_end.c")

    def sources(self) -> dict[str, str]:
        """Further files for the project's src/, by name."""
        if self.microphone is None:
            return {}
        if self.why_not_audio:
            raise InputError(f"a microphone needs audio input, but {self.why_not_audio}")
        return microphone_sources(self.prefix, Microphone.from_text(self.microphone), self.sample_rate)

    @property
    def _wide(self) -> bool:
        return any(isinstance(tables, MelTables) and tables.preemphasis for tables in self.tables)

    @cached_property
    def _analysers(self) -> list[Analyser]:
        return [] if self.why_not_audio else list(map(self._analyser, self.feeds, self.tables))

    def _analyser(self, feed: Feed, tables: MelTables | MicroTables) -> Analyser:
        if isinstance(tables, MicroTables):
            return micro(tables, feed.port, feed.description)
        if self.in_integers:
            return integer_mel(tables, feed.port, feed.description, wide=self._wide)
        return float_mel(tables, wide=self._wide)

    @property
    def _shared(self) -> Members:
        members = [member for analyser in self._analysers for member in analyser.shared.items()]
        return dict(sorted(members))  # the longest of each name comes last

    def _render(self, template: str) -> str:
        libraries = dict.fromkeys(name for analyser in self._analysers for name in ("basics.h", *analyser.libraries))
        return render_file(
            f"project/audio/{template}.j2",
            p=self.prefix,
            feeds=self.feeds,
            analysers=self._analysers,
            shared=self._shared,
            libraries=libraries,
            curves=integer_curves(libraries),
            gain=10 ** (self.gain_db / 20),
            endless=self.endless,
            wide=self._wide,
            emphasis_one=EMPHASIS_ONE,
            no_ceiling=NO_CEILING,
        )


def _size_of(members: Members) -> int:
    return sum(-(-np.dtype(dtype).itemsize * max(count, 1) // 4) * 4 for dtype, count in members.values())
