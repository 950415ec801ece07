"""What a user chooses about a project. All of it is stored in the project's description."""

import re
from dataclasses import dataclass, field
from typing import Literal

from firmware_export.errors import InputError
from firmware_export.project.events import EventOptions
from firmware_export.project.front_end import Arithmetic

Layout = Literal["cmake", "arduino"]

_WIDEST_GAIN_DB = 120
_QUIETEST_GATE_DB = -90  # one step of 16 bits


@dataclass(frozen=True)
class ProjectOptions:
    gain_db: float = 0.0
    arithmetic: Arithmetic = "auto"  # of the front end
    microphone: str | None = None  # the format of its samples, for a converter
    decision_seconds: float | None = None  # None gives one decision a clip
    slide: bool = True  # whether overlapping clips share their work
    gate_db: float | None = None  # the peak level, after the gain, below which the network rests
    events: EventOptions = field(default_factory=EventOptions)
    weights_section: str | None = None
    ram_bytes: int | None = None  # limits for the whole project
    flash_bytes: int | None = None

    def __post_init__(self) -> None:
        if not abs(self.gain_db) <= _WIDEST_GAIN_DB:
            raise InputError(f"a gain of {self.gain_db:g} dB is beyond the limit of {_WIDEST_GAIN_DB} dB either way")
        if self.gate_db is not None and not _QUIETEST_GATE_DB <= self.gate_db < 0:
            raise InputError(f"the gate's level is in dB of full scale: {_QUIETEST_GATE_DB} or more, and below 0")
        if self.weights_section is not None and not re.fullmatch(r"[\w.$,]+", self.weights_section, re.ASCII):
            raise InputError(f"the section {self.weights_section!r} must be letters, digits, dots and underscores")
        if any(limit is not None and limit <= 0 for limit in (self.ram_bytes, self.flash_bytes)):
            raise InputError("a limit on RAM or flash must be positive")

    @property
    def needs_audio(self) -> bool:
        return (self.gain_db, self.decision_seconds, self.gate_db, self.events) != (0, None, None, EventOptions())
