"""Weights and a temperature that minimise macro log loss, and the choice of subsets worth fitting."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lowasc.combine import PROBABILITY_FLOOR, Combination
from lowasc.fusion.scoring import Floats, Scorer, ranks
from lowasc.fusion.search import EFFORT, Budget, Level, front_subsets
from lowasc.rules import Objective

# Normal priors on the logarithms, which count for as much as one clip. Without them, a few clips that are all
# classified rightly drive the temperature to zero, and the first error on new clips costs tens of nats.
_TEMPERATURE_SPREAD = 1.0
_WEIGHT_SPREAD = 2.0
_LOG_BOUND = 10.0
_MOST_STEPS = 60
_MOST_HALVINGS = 8
_SMALLEST_GAIN = 1e-6  # nats


@dataclass(frozen=True)
class Fit:
    members: tuple[int, ...]
    combination: Combination
    scores: Floats  # log loss and accuracy


def affordable_fits(scorer: Scorer) -> int:
    """How many subsets one trial can fit. A fit takes some 15 passes over all the classes, and a fixed overhead."""
    return max(31, EFFORT // (scorer.trials * 20 * (scorer.clips * scorer.classes + 10_000)))


class Fitter:
    """Fits subsets to the clips that one trial counts."""

    def __init__(self, scorer: Scorer, trial: int) -> None:
        self.scorer, self.trial = scorer, trial
        self.fits: dict[tuple[int, ...], Fit] = {}
        self._systems = scorer.terms[0].reshape(len(scorer.terms[0]), -1)
        self._clip_weights = scorer.clip_weights(trial).astype(np.float32)
        self._counted = np.count_nonzero(self._clip_weights)

    def fit(self, members: tuple[int, ...]) -> Fit:
        if members not in self.fits:
            systems = self._systems[list(members)]
            spreads = np.array([*[_WEIGHT_SPREAD] * len(members), _TEMPERATURE_SPREAD])
            precisions = 1 / (spreads**2 * self._counted)
            # A weight's logarithm moves the loss less as members are added, and this scale makes up for it.
            scales = np.array([*[len(members) * 2.0] * len(members), 1.0])

            def penalised(point: Floats) -> tuple[float, Floats]:
                logarithms = point * scales
                weights, sharpness = _unpack(logarithms)
                loss, _, by_output, by_sharpness = self._forward(systems, weights, sharpness)
                by_weight = (systems @ by_output) * weights
                gradient = np.append(by_weight - weights * by_weight.sum(), by_sharpness * sharpness)
                return loss + precisions @ logarithms**2 / 2, (gradient + precisions * logarithms) * scales

            weights, sharpness = _unpack(_minimise(penalised, _LOG_BOUND / scales) * scales)
            outputs = self._forward(systems, weights, sharpness)[1]
            scores = self.scorer.score_outputs(outputs[None])[:, 0, self.trial]
            self.fits[members] = Fit(members, Combination("weighted", tuple(weights), 1 / sharpness), scores)
        return self.fits[members]

    def fit_promising(self, levels: list[Level], budget: Budget, objective: Objective) -> None:
        """Fit the subsets whose plain means score best, and grow each size's best fit where the loss falls fastest."""
        count = max(1, affordable_fits(self.scorer) // (3 * len(levels)))
        for members in front_subsets(levels, budget, at_most=affordable_fits(self.scorer) // 3):
            self.fit(members)
        best: Fit | None = None
        for level in levels:
            subsets = level.best(count).tolist()
            if best is not None:
                room = budget.room_for(np.array([best.members]))[0]
                helpers = [system for system in np.argsort(self._slopes(best)).tolist() if room[system]]
                subsets += [sorted([*best.members, system]) for system in helpers[:count]]
            fits = [self.fit(tuple(subset)) for subset in subsets]
            best = min(fits, key=lambda fit: float(ranks(fit.scores, objective)))

    def _slopes(self, fit: Fit) -> NDArray[np.float32]:
        """The change in loss for a little weight on each system."""
        weights, sharpness = np.array(fit.combination.weights), 1 / fit.combination.temperature
        return self._systems @ self._forward(self._systems[list(fit.members)], weights, sharpness)[2]

    def _forward(
        self, systems: NDArray[np.float32], weights: Floats, sharpness: float
    ) -> tuple[float, NDArray[np.float32], NDArray[np.float32], float]:
        """The loss, the outputs (classes, clips), and the derivatives by the weighted mean and by 1 / temperature."""
        mean = (weights.astype(np.float32) @ systems).reshape(self.scorer.classes, -1)
        mean += PROBABILITY_FLOOR
        logits = np.log(mean)
        logits -= logits.max(axis=0)
        outputs = np.exp(np.maximum(logits * sharpness, -40))  # any lower, and slow subnormal numbers arise
        totals = outputs.sum(axis=0)
        outputs /= totals
        true = self.scorer.true_places
        loss = (np.log(totals) - sharpness * logits.take(true)).astype(np.float64) @ self._clip_weights
        errors = outputs * self._clip_weights
        errors.reshape(-1)[true] -= self._clip_weights
        by_sharpness = float(np.vdot(errors, logits))
        errors /= mean
        errors *= sharpness
        return float(loss), outputs, errors.reshape(-1), by_sharpness


def _minimise(function: Callable[[Floats], tuple[float, Floats]], bounds: Floats) -> Floats:
    """BFGS from zero, with halved steps. SciPy has it, but would add 111 MB to the light install."""
    point, inverse_curvature = np.zeros(len(bounds)), np.eye(len(bounds))
    value, gradient = function(point)
    for _ in range(_MOST_STEPS):
        direction = -inverse_curvature @ gradient
        direction /= max(1.0, np.abs(direction).max())
        for halvings in range(_MOST_HALVINGS):
            step = np.clip(point + direction / 2**halvings, -bounds, bounds) - point
            new_value, new_gradient = function(point + step)
            if new_value < value:
                break
        else:
            break
        change, gain = new_gradient - gradient, value - new_value
        point, value, gradient = point + step, new_value, new_gradient
        if gain < _SMALLEST_GAIN:
            break
        if (along := step @ change) > 0:
            projection = np.eye(len(point)) - np.outer(step, change) / along
            inverse_curvature = projection @ inverse_curvature @ projection.T + np.outer(step, step) / along
    return point


def _unpack(logarithms: Floats) -> tuple[Floats, float]:
    weights = np.exp(logarithms[:-1])
    return weights / weights.sum(), float(np.exp(logarithms[-1]))
