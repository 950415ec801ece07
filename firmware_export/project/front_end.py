"""The C that turns samples, or frames of features, into frames of the network's inputs.

templates/front_end.h.j2 declares its types and templates/front_end.c.j2 its functions, whose contract stands there.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from firmware_export.errors import InputError
from firmware_export.metadata import InputDescription, MelTables
from firmware_export.project.audio_tables import constant_tables, has_fast_fft, work_floats
from firmware_export.project.rendering import render_project

if TYPE_CHECKING:
    from firmware_export.compiler import Port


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
class FrontEndCode:
    """The front ends of one project. Only `feeds`, `why_not_audio` and the C's text serve where it takes no audio."""

    prefix: str
    target: str
    feeds: tuple[Feed, ...]
    gain_db: float = 0.0
    endless: bool = False  # the frames go on for as long as the samples do, and not just to the end of a clip

    @property
    def tables(self) -> list[MelTables]:
        return [feed.description.tables for feed in self.feeds if feed.description.tables]

    @property
    def why_not_audio(self) -> str | None:
        if not self.feeds:
            return "the model names no front end"
        if len(self.tables) < len(self.feeds):
            return "the C computes only mono log-mel and MFCC"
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

    def declarations(self) -> str:
        return self._render("front_end.h")

    def definitions(self) -> str:
        return self._render("front_end.c")

    def sources(self) -> dict[str, str]:
        """Further files for the project's src/, by name."""
        return {}

    def _render(self, template: str) -> str:
        tables = [] if self.why_not_audio else self.tables
        return render_project(
            template,
            self.prefix,
            code=self,
            feeds=self.feeds,
            front_ends=tables,
            fast=[has_fast_fft(item) for item in tables],
            constant_tables=constant_tables,
            limits=np.iinfo,
            spectrum_floats=max(map(work_floats, tables), default=0),
            feature_floats=max((max(len(item.filters), math.prod(item.shape[:2])) for item in tables), default=0),
        )
