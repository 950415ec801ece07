"""The formulas that combine members' outputs, for NumPy arrays and torch tensors alike.

The torch path is exported to .tflite, so it keeps to operators that microcontroller runtimes have: it divides and
raises to powers through exp and log. Each formula is split into `terms`, which add up over members, and `pool`, so
that a search can score many subsets from running sums.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args

import numpy as np

from lowasc.errors import InputError

Method = Literal["vote", "mean", "weighted", "entropy"]
Array = TypeVar("Array", bound=Any)  # a NumPy array or a torch tensor, whose import NumPy callers are spared

PROBABILITY_FLOOR = 1e-15  # added before a logarithm
_ENTROPY_FLOOR = 1e-12  # nats; members that are both certain then count as equally certain


@dataclass(frozen=True)
class Combination:
    """How members are combined. Every field is a JSON value.

    `weights`, one a member, belong to the method "weighted"; none means equal weights. `gamma` belongs to "entropy".
    `temperature` divides the logarithms of the combined probabilities, whatever the method.
    """

    method: Method = "mean"
    weights: tuple[float, ...] = ()
    temperature: float = 1.0
    gamma: float = 1.5

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", tuple(float(weight) for weight in self.weights or ()))
        if self.method not in get_args(Method):
            raise InputError(f"no fusion method is called {self.method!r}; choose from {', '.join(get_args(Method))}")
        for name, value in (("temperature", self.temperature), ("gamma", self.gamma)):
            if not 0 < value < math.inf:
                raise InputError(f"{name} must be a positive number, not {value}")
        if self.weights and self.method != "weighted":
            raise InputError(f"weights belong to the method 'weighted', not to {self.method!r}")
        if self.weights and not (min(self.weights) >= 0 and 0 < sum(self.weights) < math.inf):
            raise InputError(f"weights must not be negative, and one must be positive: {self.weights}")


def combine(log_probabilities: Sequence[Array], combination: Combination) -> Array:
    """Combine each member's log-probabilities or logits, (clips, classes), into log-probabilities of that shape."""
    count = len(log_probabilities)
    if count == 0 or len(combination.weights) not in (0, count):
        raise InputError(f"cannot combine {count} members with {len(combination.weights)} weights")
    if count == 1 and combination.temperature == 1:
        return _log_softmax(log_probabilities[0])
    members = [_softmax(member) for member in log_probabilities]
    if count == 1:
        pooled = members[0]
    elif combination.weights:
        total = sum(combination.weights)
        pooled = _add([member * (weight / total) for member, weight in zip(members, combination.weights, strict=True)])
    else:
        first, *others = (terms(member, combination.method) for member in members)
        sums = [_add(term) for term in zip(*others, strict=True)]
        pooled = pool(first, sums, count=count, classes=int(members[0].shape[-1]), combination=combination)
    logarithms = _library(pooled).log(pooled + PROBABILITY_FLOOR)
    return logarithms if combination.temperature == 1 else _log_softmax(logarithms * (1 / combination.temperature))


def terms(probabilities: Array, method: Method) -> tuple[Array, ...]:
    """What one member, (..., classes), adds to the sums that `pool` takes. A term's last axis is classes or 1."""
    if method == "vote":
        top = _cast(probabilities == _maximum(probabilities), like=probabilities)
        return probabilities, top * _reciprocal(_sum(top))  # a member that cannot decide splits its vote
    if method == "entropy":
        logarithms = _library(probabilities).log(probabilities + PROBABILITY_FLOOR)
        certainty = _reciprocal(_ENTROPY_FLOOR - _sum(probabilities * logarithms))
        return probabilities * certainty, certainty
    return (probabilities,)


def pool(
    first: Sequence[Array], others: Sequence[Array], *, count: int, classes: int, combination: Combination
) -> Array:
    """The probabilities of `count` >= 2 members, from the first one's `terms` and the sums of the others'.

    It works element by element, so the terms may be cut down to one class or carry more axes.
    """
    if combination.method == "vote":
        # One extra vote is shared out, half by mean probability, which breaks ties but cannot overturn a majority,
        # and half evenly, so that no class gets zero even from members that give only zeros and ones.
        extra = (first[0] + others[0]) * (0.5 / count) + 0.5 / classes
        return (first[1] + others[1] + extra) * (1 / (count + 1))
    if combination.method == "entropy":
        # With certainty 1 / H, the share below is H2 / (H1 + H2) for two members: Wang et al., equations 5 to 7.
        # Further members divide the second one's part among them by their certainty.
        library = _library(first[1])
        weight = library.exp((library.log(first[1]) - library.log(first[1] + others[1])) * combination.gamma)
        return first[0] * (weight * _reciprocal(first[1])) + others[0] * ((1 - weight) * _reciprocal(others[1]))
    return (first[0] + others[0]) * (1 / count)


def _library(array: Any) -> Any:
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def _add(arrays: Sequence[Any]) -> Any:
    return sum(arrays[1:], start=arrays[0])


def _sum(array: Any) -> Any:
    return array.sum(-1, keepdims=True)


def _maximum(array: Any) -> Any:
    return _library(array).amax(array, -1, keepdims=True)


def _cast(array: Any, *, like: Any) -> Any:
    return array.astype(like.dtype) if isinstance(array, np.ndarray) else array.to(like.dtype)


def _reciprocal(array: Any) -> Any:
    return 1 / array if isinstance(array, np.ndarray) else (array.log() * -1.0).exp()


def _log_softmax(logits: Any) -> Any:
    library = _library(logits)
    shifted = logits - _maximum(logits)
    return shifted - library.log(_sum(library.exp(shifted)))


def _softmax(logits: Any) -> Any:
    return np.exp(_log_softmax(logits)) if isinstance(logits, np.ndarray) else logits.softmax(-1)


def softmax(logits: np.ndarray) -> np.ndarray:
    """(examples, all other values), after a softmax along the last axis."""
    return np.exp(combine([logits.astype(np.float64)], Combination())).reshape(len(logits), -1)
