"""From a run of decisions to events, by the same rule and arithmetic as a firmware project's C."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from firmware_export.project.events import NEVER, EventOptions
from lowasc.errors import InputError
from lowasc.io.outputs import check_output_file, output_file
from lowasc.io.tables import parse_number
from lowasc.io.versioned import read_versioned

DECISION_SECONDS = 0.25


class EventRules(BaseModel):
    """`threshold` serves the classes that `thresholds` leaves out; above 1, they never give an event.

    A decision whose clip stays at or below `gate_db`, a peak level in dB of full scale, gives every class 0.
    `decision_seconds` is the time between the decisions that the thresholds were set for.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    format_version: int = 1
    thresholds: dict[str, float] = {}
    threshold: float = NEVER
    smooth_seconds: float = EventOptions.smooth_seconds
    hold_off_seconds: float = EventOptions.hold_off_seconds
    gate_db: float | None = Field(default=None, lt=0)
    decision_seconds: float | None = Field(default=None, gt=0)

    @property
    def options(self) -> EventOptions:
        return EventOptions(self.threshold, self.thresholds, self.smooth_seconds, self.hold_off_seconds)

    def write(self, path: str | Path) -> None:
        with output_file(Path(path), ours=_holds_rules) as draft:
            draft.write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")


def read_event_rules(source: str | Path | float | EventRules) -> EventRules:
    """The rules in a file of `lowasc thresholds`. A number stands for that threshold on every class."""
    if isinstance(source, EventRules):
        return source
    if isinstance(source, str | Path) and Path(source).is_file():
        return read_versioned(Path(source), EventRules)
    number = parse_number(str(source))
    if number is None or not 0 < number <= 1:
        raise InputError(f"{source}: is neither a file from `lowasc thresholds` nor a threshold above 0 and up to 1")
    return EventRules(threshold=number)


def check_rules_output(path: str | Path) -> None:
    check_output_file(Path(path), ours=_holds_rules)


def smoothed(probabilities: np.ndarray, decisions: int) -> NDArray[np.float32]:
    """The mean of the last `decisions` rows, with zeros before the first. It adds oldest first, in float32."""
    padded = np.pad(probabilities.astype(np.float32), ((decisions - 1, 0), (0, 0)))
    total = np.zeros(probabilities.shape, np.float32)
    for age in range(decisions):
        total += padded[age : age + len(total)]
    total /= np.float32(decisions)
    return total


def runs(levels: NDArray[np.float32], threshold: float, held: int) -> Iterator[tuple[int, int]]:
    """One class's events: the first decision of each, and the first after it. A start waits `held` from an end."""
    edges = np.flatnonzero(np.diff((levels >= np.float32(threshold)) & (levels > 0), prepend=False, append=False))
    free = 0
    for start, end in edges.reshape(-1, 2).tolist():
        if end > free:
            yield max(start, free), end
            free = end + held


def _holds_rules(path: Path) -> bool:
    try:
        read_versioned(path, EventRules)
    except InputError:
        return False
    return True
