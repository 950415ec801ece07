"""The choice that the clips can support. On few of them, a search's best subset mostly fits their noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from lowasc.fusion.scoring import Floats, Indices, Scorer
from lowasc.fusion.search import Budget
from lowasc.rules import Objective


@dataclass(frozen=True)
class Estimate:
    value: float
    standard_error: float


def estimate(values: NDArray[np.floating], weights: Floats, groups: Indices) -> Estimate:
    """A weighted mean over clips. Those of one group are alike, so the error is taken from whole groups."""
    mean = float(weights @ values)
    totals = np.bincount(groups, weights * (values - mean))
    count = np.count_nonzero(np.bincount(groups, weights))
    return Estimate(mean, math.sqrt(totals @ totals * count / max(count - 1, 1)))


def errors_needed(candidates: int) -> float:
    """By how many standard errors a search must win. Luck alone gives the best of n gains about sqrt(2 ln n)."""
    return max(1.0, math.sqrt(2 * math.log(candidates)))


class PlainChooser:
    """Equal weights on the best candidates that fit, less each one that does more harm than one standard error."""

    def __init__(self, scorer: Scorer, groups: Indices, budget: Budget, objective: Objective, max_members: int) -> None:
        self._scorer, self._groups = scorer, groups[scorer.order]
        self._budget, self._max_members = budget, max_members
        # On many clips the trials take the same steps.
        self._losses = lru_cache(maxsize=256)(lambda members: scorer.clip_losses(members, objective))

    def choose(self, best_first: Sequence[int], trial: int) -> tuple[int, ...]:
        members: tuple[int, ...] = ()
        for system in best_first:
            if len(members) < self._max_members and self._budget.room_for(np.array([members], np.intp))[0, system]:
                members = tuple(sorted((*members, system)))
        weights = self._scorer.clip_weights(trial)
        while len(members) > 1:
            smaller = [members[:place] + members[place + 1 :] for place in range(len(members))]
            gains = [estimate(self._losses(members) - self._losses(other), weights, self._groups) for other in smaller]
            margins = [gain.value - gain.standard_error for gain in gains]
            if max(margins) <= 0:
                break
            members = smaller[int(np.argmax(margins))]
        return members
