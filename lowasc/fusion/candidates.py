"""The candidates' outputs for the selection clips, matched by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lowasc.data import Clip
from lowasc.data.evaluation import pair_with_labels
from lowasc.errors import InputError, listed
from lowasc.fusion.scoring import Floats, Indices
from lowasc.matching import repeated
from lowasc.predictions import Predictions, Values
from lowasc.progress import note, progress_bar

if TYPE_CHECKING:
    from lowasc.system import System

    Entrant = str | Path | Predictions | System
    Entrants = Sequence[Entrant] | Mapping[str, Entrant]

MAX_CANDIDATES = 1000
MAX_NUMBERS = 5 * 10**8  # candidates x clips x classes: 4 GB as read, and up to as much again for the search


@dataclass(frozen=True)
class Reading:
    """How tables and arrays are read. `order` names the rows of those that are paired by position."""

    order: Sequence[str] | None
    classes: Sequence[str] | None
    values: Values
    by_order: bool

    def table(self, source: str | Path | Predictions) -> Predictions:
        if isinstance(source, Predictions):
            return source
        by_order = self.by_order or Path(source).suffix.lower() == ".npy"
        if by_order and self.order is None:
            raise InputError(f"{source}: its rows have no names; give the list of clips whose order they follow")
        names = self.order if by_order else None
        return Predictions.read(source, filenames=names, classes=self.classes, values=self.values)


@dataclass(frozen=True)
class Outputs:
    """Each candidate's (clips, classes) probabilities, all in one order."""

    clips: Sequence[Clip]
    classes: tuple[str, ...]
    targets: Indices
    probabilities: list[Floats]


def named(sources: "Entrants") -> "dict[str, Entrant]":
    """Paths are named as they were typed, and objects by their keys or places."""
    if isinstance(sources, str | Path):
        sources = [sources]
    if not 0 < len(sources) <= MAX_CANDIDATES:
        raise InputError(f"give 1 to {MAX_CANDIDATES:,} tables or systems, not {len(sources):,}")
    if isinstance(sources, Mapping):
        return dict(sources)
    paths = [str(source) for source in sources if isinstance(source, str | Path)]
    if twice := repeated(paths):
        raise InputError(f"{listed(twice)}: given more than once")
    return {
        str(source) if isinstance(source, str | Path) else f"candidate {number}": source
        for number, source in enumerate(sources, 1)
    }


def is_table(source: "Entrant") -> bool:
    return not Path(source).is_dir() if isinstance(source, str | Path) else isinstance(source, Predictions)


def align(tables: Sequence[str | Path | Predictions], clips: Sequence[Clip], reading: Reading) -> Outputs:
    """Read the tables one at a time, and keep only their numbers."""
    first, labelled, targets = pair_with_labels(reading.table(tables[0]), clips)
    if first.probabilities.size * len(tables) > MAX_NUMBERS:
        raise InputError(
            f"{len(tables)} tables of {first.probabilities.size:,} probabilities are more than the limit of "
            f"{MAX_NUMBERS:,} in all; select on fewer clips"
        )
    if absent := sorted(set(first.classes) - {first.classes[target] for target in set(targets.tolist())}):
        note(f"note: no selection clip is labelled {listed(absent)}, so the scores are over the other classes")
    probabilities = [first.probabilities]
    with progress_bar("Reading", len(tables) - 1) as advance:
        for table in tables[1:]:
            probabilities.append(reading.table(table).aligned(first.filenames, first.classes).probabilities)
            advance(1)
    return Outputs(labelled, first.classes, targets, probabilities)
