"""What `fuse` found, which is also the stored format of a fusion."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from lowasc.combine import Combination
from lowasc.errors import InputError
from lowasc.io.versioned import read_versioned
from lowasc.rules import Objective

FORMAT_VERSION = 2
DESCRIPTION = "fusion.json"


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Figures(_Stored):
    """Macro accuracy, as a fraction, and macro log loss in nats."""

    accuracy: float
    log_loss: float


class Ensemble(Figures):
    """Some of the candidates, with their scores on the selection clips. A size of None is unknown."""

    members: tuple[str, ...] = Field(min_length=1)
    combination: Combination
    size_bytes: int | None
    macs: int | None


class SearchGain(_Stored):
    """How far the search's best ensemble beat the plain one in the objective, on the selection clips."""

    best: Ensemble
    plain: Ensemble
    gain: float
    standard_error: float
    needed: float  # the least gain for which the best is chosen


class FusionResult(Ensemble):
    """The chosen ensemble. Its own scores are on the clips that chose it, so `cross_validated` is the one to quote."""

    format_version: int = FORMAT_VERSION
    classes: tuple[str, ...]
    objective: Objective
    clips: int
    cross_validated: Figures
    standard_error: Figures | None = None  # of `cross_validated`; version 1 has none
    search_gain: SearchGain | None = None  # None where nothing was searched, and in version 1
    folds: int
    test: Figures | None  # of an ensemble of lowasc's systems, on the test clips that all its members share
    rules: str | None  # None where no budget applied
    limit_bytes: int | None
    limit_macs: int | None
    search: Literal["exact", "beam", "none"]
    exact_up_to: int  # every subset of at most this many members was tried
    subsets_scored: int
    candidates: tuple[Ensemble, ...]  # each by itself, whether or not it fits
    by_size: tuple[Ensemble, ...]  # the best of each number of members
    front: tuple[Ensemble, ...]  # by rising size, those that no smaller one matches in log loss

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        return ((name, getattr(self, name)) for name in ("members", "size_bytes", "cross_validated", "test"))

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def write_into(self, folder: Path) -> None:
        (folder / DESCRIPTION).write_text(json.dumps(self.as_json(), indent=1), encoding="utf-8")

    @classmethod
    def load(cls, folder: str | Path) -> "FusionResult":
        """Read the result that `fuse` saved in `folder`."""
        path = Path(folder) / DESCRIPTION
        if not path.is_file():
            raise InputError(f"{folder}: is not a folder that `lowasc fuse` made: it holds no {DESCRIPTION}")
        return read_versioned(path, cls)


def is_fusion(folder: Path) -> bool:
    return (folder / DESCRIPTION).is_file()
