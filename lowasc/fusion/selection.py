"""Choosing an ensemble from probabilities and sizes alone, with a cross-validated estimate of the choice."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from lowasc.calibration import fit_temperature
from lowasc.combine import PROBABILITY_FLOOR, Combination, combine, softmax
from lowasc.errors import InputError
from lowasc.fusion.caution import Estimate, PlainChooser, errors_needed, estimate
from lowasc.fusion.scoring import Floats, Indices, Scorer, Subsets, ranks
from lowasc.fusion.search import Budget, Level, Search, Strategy, front, front_subsets, search
from lowasc.metrics import clip_log_losses, macro_log_loss
from lowasc.rules import Objective

FOLDS = 5
MAX_MEMBERS = 20
_WORTHWHILE = 1e-6  # nats that a larger subset must gain; float32 scores cannot resolve less


@dataclass(frozen=True)
class Choice:
    """A subset of the systems, in their given order, with its scores on the clips that it was chosen on."""

    members: tuple[int, ...]
    combination: Combination
    log_loss: float
    accuracy: float


@dataclass(frozen=True)
class Selection:
    """`best` has the search's best score, and `chosen` is it or `plain`. `gain` is the first's over `plain`.

    `held_out_*` score each fold's clips with the ensemble that the whole selection chose without that fold.
    """

    chosen: Choice
    best: Choice
    plain: Choice
    gain: Estimate
    by_size: tuple[Choice, ...]
    front: tuple[Choice, ...]
    singles: tuple[Choice, ...]
    held_out_log_loss: Estimate
    held_out_accuracy: Estimate
    folds: int
    exact: bool
    exact_up_to: int
    subsets_scored: int


def select(
    systems: Sequence[Floats],
    targets: Indices,
    *,
    combination: Combination,
    objective: Objective = "log-loss",
    budget: Budget | None = None,
    groups: Sequence[str] | None = None,
    max_members: int = MAX_MEMBERS,
    strategy: Strategy = "auto",
    keep_all: bool = False,
    calibrated: Collection[int] = (),
) -> Selection:
    """Choose among `systems`, each (clips, classes) probabilities, of which at least one must fit the budget.

    Clips of one of the `groups` share a fold. `keep_all` takes every system, and fits only weights. The
    `calibrated` systems had their temperatures set on these very clips.
    """
    budget = budget or Budget(np.zeros((len(systems), 1)), np.array([np.inf]))
    folds, units = deal_folds(targets, groups), np.unique(_units(targets, groups), return_inverse=True)[1]
    # The matrices are small, so more threads would only wait for one another.
    with threadpool_limits(1):
        scorer = Scorer(systems, targets, folds, combination)
        if keep_all:
            whole = Level(np.arange(len(systems))[None], np.zeros(1), np.zeros(1))
            found = Search([[whole]] * scorer.trials, len(systems), True, 1)
        else:
            found = search(scorer, budget, objective=objective, max_members=max_members, strategy=strategy)
        if combination.method == "weighted":
            trials, found = _fit_weights(scorer, found, budget, objective, strategy)
        else:
            trials = [
                _score_finalists(scorer, levels, trial, budget if trial == 0 else None)
                for trial, levels in enumerate(found.trials)
            ]
    by_size = [_best_by_size(choices, objective) for choices in trials]
    singles = tuple(_scored(scorer, (index,), 0) for index in range(len(systems)))
    chooser = PlainChooser(scorer, units, budget, objective, max_members)
    chosen: list[Choice] = []
    for trial, choices in enumerate(by_size):
        counted = folds != trial - 1
        best = plain = _best(choices, objective)
        if not keep_all:
            plain = _scored(scorer, chooser.choose(_best_first(scorer, objective, trial), trial), trial)
            plain = _tempered(systems, targets, plain, counted) if combination.method == "weighted" else plain
        gain = Estimate(0.0, 0.0)
        if (plain.members, plain.combination) != (best.members, best.combination):
            losses = [_losses(_outputs(systems, choice), targets, objective) for choice in (plain, best)]
            gain = estimate(losses[0] - losses[1], _weights(targets, counted), units)
        chosen.append(best if gain.value >= errors_needed(len(systems)) * gain.standard_error else plain)
        if trial == 0:
            on_all_clips = best, plain, gain
    held_out = _held_out(systems, targets, folds, chosen[1:], calibrated)
    weights = _weights(targets, folds >= 0)
    sizes = np.array([budget.costs[list(choice.members), 0].sum() for choice in trials[0]])
    places = front(sizes, np.array([choice.log_loss for choice in trials[0]])) if sizes.any() else ()
    return Selection(
        chosen[0],
        *on_all_clips,
        by_size=by_size[0],
        front=tuple(trials[0][place] for place in places),
        singles=singles,
        held_out_log_loss=estimate(_losses(held_out, targets, "log-loss"), weights, units),
        held_out_accuracy=estimate(1 - _losses(held_out, targets, "accuracy"), weights, units),
        folds=len(chosen) - 1,
        exact=found.exact,
        exact_up_to=found.exact_up_to,
        subsets_scored=found.scored,
    )


def fused(systems: Sequence[Floats], combination: Combination) -> Floats:
    """The combined probabilities, (clips, classes), computed a block of clips at a time to bound memory."""
    result = np.empty_like(systems[0])
    for start in range(0, len(result), 4096):
        with np.errstate(divide="ignore"):
            logarithms = [np.log(system[start : start + 4096]) for system in systems]
        result[start : start + 4096] = np.exp(combine(logarithms, combination))
    return result


def deal_folds(targets: Indices, groups: Sequence[str] | None) -> Indices:
    """Each clip's fold. A class's groups are dealt out in turn, in an order that depends only on their names."""
    if len(targets) < 2:
        raise InputError("selecting an ensemble needs at least two labelled clips")
    groups = _units(targets, groups)
    classes = dict(zip(groups, targets.tolist(), strict=True))
    order = sorted(classes, key=lambda group: (classes[group], hashlib.sha1(group.encode(errors="replace")).digest()))
    folds = {group: place % FOLDS for place, group in enumerate(order)}
    return np.array([folds[group] for group in groups], np.intp)


def _units(targets: Indices, groups: Sequence[str] | None) -> Sequence[str]:
    """What counts as independent: the groups or, where there are none to compare, the clips."""
    return groups if groups is not None and len(set(groups)) > 1 else [str(clip) for clip in range(len(targets))]


def _best_first(scorer: Scorer, objective: Objective, trial: int) -> list[int]:
    count = len(scorer.terms[0])
    alone = Subsets(np.empty((1, 0), np.intp), np.zeros(count, np.intp), np.arange(count))
    return np.argsort(ranks(scorer.score(alone, objective)[..., trial], objective), kind="stable").tolist()


def _tempered(systems: Sequence[Floats], targets: Indices, plain: Choice, counted: NDArray[np.bool_]) -> Choice:
    """The method "weighted" at its plainest: equal weights, and one fitted temperature."""
    mean, targets = _outputs(systems, plain)[counted], targets[counted]
    temperature = fit_temperature(np.log(mean + PROBABILITY_FLOOR), targets)
    log_loss = macro_log_loss(fused([mean], Combination(temperature=temperature)), targets)
    weights = (1 / len(plain.members),) * len(plain.members)
    return replace(plain, combination=Combination("weighted", weights, temperature), log_loss=log_loss)


def _outputs(systems: Sequence[Floats], choice: Choice) -> Floats:
    return fused([systems[index] for index in choice.members], choice.combination)


def _losses(outputs: Floats, targets: Indices, objective: Objective) -> Floats:
    return clip_log_losses(outputs, targets) if objective == "log-loss" else (outputs.argmax(axis=1) != targets) * 1.0


def _weights(targets: Indices, counted: NDArray[np.bool_]) -> Floats:
    """What each clip counts for in a macro average over the `counted` ones."""
    weights = counted / np.bincount(targets, counted).clip(1)[targets]
    return weights / weights.sum()


def _held_out(
    systems: Sequence[Floats], targets: Indices, folds: Indices, choices: Sequence[Choice], calibrated: Collection[int]
) -> Floats:
    """Each fold's outputs by its own choice, and with the members' temperatures as they would be without that fold."""
    outputs = np.empty_like(systems[0])
    for fold, choice in enumerate(choices):
        held, members = folds == fold, []
        for index in choice.members:
            members.append(systems[index][held])
            if index in calibrated:
                logits = np.log(systems[index] + PROBABILITY_FLOOR)
                change = fit_temperature(logits, targets) / fit_temperature(logits[~held], targets[~held])
                members[-1] = softmax(logits[held] * change)
        outputs[held] = fused(members, choice.combination)
    return outputs


def _score_finalists(scorer: Scorer, levels: list[Level], trial: int, budget: Budget | None) -> list[Choice]:
    """Both scores of each size's best subset and, given the budget, of the front of size against log loss."""
    subsets = [tuple(level.best(1)[0].tolist()) for level in levels]
    subsets += front_subsets(levels, budget) if budget else []
    return [_scored(scorer, subset, trial) for subset in dict.fromkeys(subsets)]


def _scored(scorer: Scorer, members: tuple[int, ...], trial: int) -> Choice:
    batch = Subsets(np.array([members[:-1]], np.intp), np.zeros(1, np.intp), np.array(members[-1:]))
    return Choice(members, scorer.combination, *scorer.score(batch, "accuracy")[:, 0, trial].tolist())


def _fit_weights(
    scorer: Scorer, found: Search, budget: Budget, objective: Objective, strategy: Strategy
) -> tuple[list[list[Choice]], Search]:
    """Each trial's fitted subsets, and the search as it stands when only those count."""
    from lowasc.fusion.weighting import Fitter, affordable_fits

    exact = found.exact and (strategy == "exact" or found.scored <= affordable_fits(scorer))
    trials = []
    for trial, levels in enumerate(found.trials):
        fitter = Fitter(scorer, trial)
        if exact:
            for subset in (subset for level in levels for subset in level.subsets.tolist()):
                fitter.fit(tuple(subset))
        else:
            fitter.fit_promising(levels, budget, objective)
        trials.append([Choice(fit.members, fit.combination, *fit.scores.tolist()) for fit in fitter.fits.values()])
    return trials, Search(found.trials, found.exact_up_to if exact else 0, exact, found.scored)


def _rank(choice: Choice, objective: Objective) -> float:
    return float(ranks(np.array([choice.log_loss, choice.accuracy]), objective))


def _best_by_size(choices: list[Choice], objective: Objective) -> tuple[Choice, ...]:
    best: dict[int, Choice] = {}
    for choice in sorted(choices, key=lambda choice: (len(choice.members), _rank(choice, objective))):
        best.setdefault(len(choice.members), choice)
    return tuple(best.values())


def _best(by_size: tuple[Choice, ...], objective: Objective) -> Choice:
    lowest = min(_rank(choice, objective) for choice in by_size)
    return next(choice for choice in by_size if _rank(choice, objective) <= lowest + _WORTHWHILE)
