"""The search for subsets within a budget: every subset while that is affordable, then a beam."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lowasc.errors import InputError
from lowasc.fusion.scoring import Floats, Indices, Scorer, Subsets, ranks
from lowasc.rules import Objective

Strategy = Literal["auto", "exact", "beam"]

# Effort is counted in numbers scored, not in seconds, so that every machine gives the same answer.
EFFORT = 4 * 10**8
MAX_EXACT_SUBSETS = 5_000_000
_SUBSET_OVERHEAD = 1000  # the book-keeping for one subset takes as long as scoring this many numbers
_ALWAYS_EXACT = 1023  # all the subsets of ten systems


@dataclass(frozen=True)
class Budget:
    """`costs` is (systems, kinds) with bytes first, and `limits` (kinds,). A subset's costs are its members' sums."""

    costs: Floats
    limits: Floats

    def sizes(self, subsets: Indices) -> Floats:
        return self.costs[subsets, 0].sum(axis=1)

    def room_for(self, subsets: Indices) -> NDArray[np.bool_]:
        """(subsets, systems): whether the system is outside the subset and fits beside it."""
        room = (self.costs <= (self.limits - self.costs[subsets].sum(axis=1))[:, None]).all(axis=2)
        np.put_along_axis(room, subsets, False, axis=1)
        return room


@dataclass(frozen=True)
class Level:
    """The subsets of one size that a trial has seen, with their `ranks` and log losses."""

    subsets: Indices
    ranks: Floats
    log_losses: Floats

    def best(self, count: int) -> Indices:
        if count == 1:
            return self.subsets[[self.ranks.argmin()]]
        return self.subsets[np.argsort(self.ranks, kind="stable")[:count]]

    def joined(self, other: "Level") -> "Level":
        return Level(*(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True)
class Search:
    """`trials[trial][size - 1]`. Every subset that fits and has at most `exact_up_to` members is among them."""

    trials: list[list[Level]]
    exact_up_to: int
    exact: bool
    scored: int


def search(scorer: Scorer, budget: Budget, *, objective: Objective, max_members: int, strategy: Strategy) -> Search:
    """Search once for each of the scorer's trials. No trial's choices depend on the clips that it leaves out."""
    systems = len(budget.costs)
    affordable = EFFORT // (scorer.numbers(objective) * len(scorer.terms) + _SUBSET_OVERHEAD)
    allowance = {"auto": max(affordable, _ALWAYS_EXACT, systems), "exact": MAX_EXACT_SUBSETS, "beam": systems}[strategy]
    trials: list[list[Level]] = [[] for _ in range(scorer.trials)]
    parents: Indices = np.empty((1, 0), np.intp)
    scored = 0
    while len(trials[0]) < max_members:
        batch = _all_children(parents, budget, allowance - scored)
        if batch is None:
            break
        if not batch.added.size:
            max_members = len(trials[0])
            break
        parents, scores = batch.subsets, scorer.score(batch, objective)
        scored += len(parents)
        for trial, levels in enumerate(trials):
            levels.append(Level(parents, ranks(scores[..., trial], objective), scores[0, :, trial]))
    exact_up_to = len(trials[0])
    if exact_up_to == max_members:
        return Search(trials, exact_up_to, True, scored)
    if strategy == "exact":
        raise InputError(f"an exact search is limited to {MAX_EXACT_SUBSETS:,} subsets; lower --max-members")
    for trial, levels in enumerate(trials):
        beam = _Beam(scorer, budget, objective, trial)
        beam.grow(levels, max_members, affordable // scorer.trials)
        beam.swap(levels, exact_up_to, affordable // scorer.trials)
        scored += beam.scored
    return Search(trials, exact_up_to, False, scored)


def front(sizes: Floats, losses: Floats, *, at_most: int | None = None) -> Indices:
    """The places, by rising size, that no other beats in both size and loss; evenly thinned to `at_most`."""
    order = np.lexsort((losses, sizes))
    lowest = np.minimum.accumulate(losses[order])
    places = order[np.concatenate([[True], lowest[1:] < lowest[:-1]])]
    if at_most is None or len(places) <= at_most:
        return places
    return places[np.linspace(0, len(places) - 1, at_most).round().astype(np.intp)]


def front_subsets(levels: list[Level], budget: Budget, *, at_most: int | None = None) -> list[tuple[int, ...]]:
    """The subsets on the front of size against log loss, or none where sizes are unknown."""
    if not budget.costs.any():
        return []
    sizes = np.concatenate([budget.sizes(level.subsets) for level in levels])
    places = front(sizes, np.concatenate([level.log_losses for level in levels]), at_most=at_most)
    starts = np.cumsum([0, *(len(level.subsets) for level in levels)])
    indices = np.searchsorted(starts, places, side="right") - 1
    rows = places - starts[indices]
    return [tuple(levels[index].subsets[row].tolist()) for index, row in zip(indices, rows, strict=True)]


def _all_children(parents: Indices, budget: Budget, allowance: int) -> Subsets | None:
    """Each subset that extends a parent by a later system, or None if there are more than `allowance`."""
    systems = np.arange(len(budget.costs))
    found = []
    for start in range(0, len(parents), 2048):
        block = parents[start : start + 2048]
        rows, added = np.nonzero(budget.room_for(block) & (systems > block.max(axis=1, initial=-1, keepdims=True)))
        found.append((rows + start, added))
        if (allowance := allowance - len(rows)) < 0:
            return None
    return Subsets(parents, *map(np.concatenate, zip(*found, strict=True)))


@dataclass
class _Beam:
    scorer: Scorer
    budget: Budget
    objective: Objective
    trial: int
    scored: int = 0

    def grow(self, levels: list[Level], max_members: int, allowance: int) -> None:
        """Add levels. Beside the best subsets it keeps good small ones, since a full budget stops growth."""
        width = int(np.clip(allowance // (len(self.budget.costs) * (max_members - len(levels))), 1, 64))
        while len(levels) < max_members:
            level = levels[-1]
            smallest = self.budget.costs.min(axis=0)
            open_ = (self.budget.costs[level.subsets].sum(axis=1) + smallest <= self.budget.limits).all(axis=1)
            if not open_.any():
                return
            level = Level(*(values[open_] for values in vars(level).values()))
            small = level.subsets[front(self.budget.sizes(level.subsets), level.ranks, at_most=width + 2)]
            children = self._children(np.unique(np.concatenate([level.best(width), small]), axis=0))
            if children is None:
                return
            levels.append(children)

    def swap(self, levels: list[Level], exact_up_to: int, allowance: int) -> None:
        """Exchange one member of each size's best subset while that helps, the most promising sizes first."""
        limit = self.scored + allowance
        for index in sorted(range(exact_up_to, len(levels)), key=lambda index: levels[index].ranks.min()):
            while self.scored < limit:
                best = levels[index].best(1)[0]
                swaps = self._children(np.array([np.delete(best, place) for place in range(len(best))]))
                improved = swaps is not None and swaps.ranks.min() < levels[index].ranks.min() - 1e-6
                if swaps is None or not improved:
                    break
                levels[index] = levels[index].joined(swaps)

    def _children(self, parents: Indices) -> Level | None:
        rows, added = np.nonzero(self.budget.room_for(parents))
        if not rows.size:
            return None
        distinct = np.sort(np.unique(Subsets(parents, rows, added).subsets, axis=0, return_index=True)[1])
        batch = Subsets(parents, rows[distinct], added[distinct])
        scores = self.scorer.score(batch, self.objective)[..., self.trial]
        self.scored += len(distinct)
        return Level(batch.subsets, ranks(scores, self.objective), scores[0])
