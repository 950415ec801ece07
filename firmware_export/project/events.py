"""How a project turns its decisions into events. templates/events.h.j2 gives the algorithm."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from firmware_export.errors import InputError

NEVER = 2.0  # a threshold that no probability reaches
MOST_SMOOTHED_DECISIONS = 1024
_LONGEST_HOLD_OFF = 86_400  # seconds


@dataclass(frozen=True)
class EventOptions:
    threshold: float = 0.5  # of each class that `thresholds` leaves out
    thresholds: Mapping[str, float] = field(default_factory=dict)
    smooth_seconds: float = 0.15
    hold_off_seconds: float = 1.0

    def check(self, classes: tuple[str, ...], period: float) -> None:
        """`period` is the time from one decision to the next, in seconds."""
        if unknown := sorted(self.thresholds.keys() - set(classes)):
            raise InputError(f"there is a threshold for {', '.join(map(repr, unknown))}, which it has no class for")
        if not all(value > 0 for value in (self.threshold, *self.thresholds.values())):
            raise InputError("a threshold must be above 0")
        if not 0 <= self.smooth_seconds <= (longest := max(MOST_SMOOTHED_DECISIONS * period, 1)):
            raise InputError(f"smoothing can span 0 to {longest:.4g} s")
        if not 0 <= self.hold_off_seconds <= _LONGEST_HOLD_OFF:
            raise InputError(f"a hold-off can last 0 to {_LONGEST_HOLD_OFF:,} s")

    def by_class(self, classes: tuple[str, ...]) -> np.ndarray:
        return np.minimum([self.thresholds.get(name, self.threshold) for name in classes], NEVER).astype(np.float32)

    def smoothed_decisions(self, period: float) -> int:
        return min(max(1, round(self.smooth_seconds / period)), MOST_SMOOTHED_DECISIONS)

    def held_decisions(self, period: float) -> int:
        return round(self.hold_off_seconds / period)
