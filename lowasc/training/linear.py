"""Logistic regression on statistics of whole clips."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from lowasc.models.branched import Dynamics
from lowasc.training.quantisation import round_weights
from lowasc.training.sampling import measure, spread_evenly
from lowasc.training.task import Task

_MOST_EXAMPLES = 6000  # over all classes, so that the fit takes seconds
_SPREAD = 0.3  # of each statistic. It acts as C = 0.09 would, an argument that scikit-learn is renaming
_ABSENT_LOGIT = -10  # of a class that has no examples
_DYNAMICS_SHARE = 0.75  # of its logits, in a branched network's


class LinearModel(NamedTuple):
    centre: np.ndarray  # (values,)
    weight: np.ndarray  # (classes, values)
    bias: np.ndarray

    def logits(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) @ self.weight.T + self.bias


def linear_examples(targets: NDArray[np.intp], classes: int) -> NDArray[np.intp]:
    return spread_evenly(targets, max(1, _MOST_EXAMPLES // classes), seed=0)


def fit_linear(points: np.ndarray, targets: NDArray[np.intp], classes: int) -> LinearModel:
    """All classes weigh the same."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    centre, spread = points.mean(0), points.std(0)
    scale = _SPREAD / np.maximum(spread, 1e-6 + 0.01 * spread.mean())
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = LogisticRegression(class_weight="balanced").fit((points - centre) * scale, targets)
    rows = np.column_stack([fitted.coef_ * scale, fitted.intercept_])
    whole = np.zeros((classes, rows.shape[1]), np.float32)
    whole[:, -1] = _ABSENT_LOGIT
    whole[fitted.classes_] = np.concatenate([-rows, rows]) / 2 if len(rows) == 1 else rows
    return LinearModel(centre, whole[:, :-1], whole[:, -1])


def fit_dynamics(dynamics: Dynamics, task: Task) -> Callable[[], None]:
    """Returns a function for after its weights are rounded or pruned, which gives a typical clip its logits back."""
    chosen = linear_examples(task.train.targets, len(task.classes))
    points = measure(dynamics.cpu().eval().statistics, task, chosen)
    centre, weight, bias = map(torch.from_numpy, fit_linear(points, task.train.targets[chosen], len(task.classes)))

    def centre_logits() -> None:
        dynamics.bias.data.copy_(_DYNAMICS_SHARE * bias - dynamics.weight.cpu() @ centre)

    dynamics.weight.data.copy_(_DYNAMICS_SHARE * weight)
    round_weights(dynamics)  # as the int8 export will, which would leave the bias as it is
    centre_logits()
    return centre_logits
