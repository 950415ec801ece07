"""Tells a wrong conversion from rounding, and measures how closely a file follows its source."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from firmware_export.metadata import OutputKind
from lowasc.combine import softmax
from lowasc.errors import CheckError


class Limits(NamedTuple):
    error: float  # the root mean square, as a share of the outputs' own; mixed-up axes or scales give about 1
    mean_difference: float  # of each example's largest difference in a probability
    largest_difference: float
    changed_labels: float  # the share of them, among the examples whose label is clear


LIMITS = {
    "float32": Limits(1e-3, 1e-3, 0.01, 0.01),
    "float16": Limits(0.05, 0.01, 0.05, 0.01),
    **dict.fromkeys(("int8", "int16x8", "int4"), Limits(0.3, 0.08, 0.2, 0.1)),
}
_HARMLESS_LOGIT_ERROR = 0.1  # nats; a barely trained model's logits are so small that rounding can rival them
_CLEAR_LEAD = 0.1  # of the likeliest class over the next


@dataclass(frozen=True)
class Agreement:
    examples: int
    kind: str  # what the examples are, such as "held-out clips"
    same_label: float  # the share of examples on which the largest output is the same
    mean_difference: float  # of each example's largest: in probabilities if the outputs are logits, else in outputs
    largest_difference: float


class Deviation(NamedTuple):
    share: float  # of its limit
    words: str


def measure(found: np.ndarray, expected: np.ndarray, *, kind: str, logits: bool) -> Agreement:
    found, expected = (softmax(values) if logits else values.reshape(len(values), -1) for values in (found, expected))
    differences = np.abs(found - expected).max(axis=1)
    same = found.argmax(axis=1) == expected.argmax(axis=1)
    return Agreement(len(found), kind, float(same.mean()), float(differences.mean()), float(differences.max()))


def worst_fault(
    found: Sequence[np.ndarray],
    exact: Sequence[np.ndarray],
    limits: Limits,
    kind: OutputKind | None,
    *,
    harmless: float = _HARMLESS_LOGIT_ERROR,
) -> Deviation:
    """The measure that comes nearest to its limit, over all outputs. `kind` is None if they are not of classes."""
    faults = []
    for ours, theirs in zip(found, exact, strict=True):
        if ours.shape != theirs.shape:
            return Deviation(math.inf, f"an output has shape {ours.shape[1:]}, not {theirs.shape[1:]}")
        if not np.isfinite(ours).all():
            return Deviation(math.inf, "it gives NaN or infinite values")
        error, own = size(ours - theirs), size(theirs)
        allowed = max(limits.error * own, {"logits": harmless, None: 0}.get(kind, harmless / 10), 1e-30)
        faults.append(
            Deviation(
                error / allowed, f"its outputs err by {error:.3g} (root mean square), where the source's are {own:.3g}"
            )
        )
        if kind is not None:
            rows = (values.reshape(len(values), -1) for values in (ours, theirs))
            faults += _faults_of_classes(
                *(softmax(values) if kind == "logits" else values for values in rows), limits=limits
            )
    return max(faults)


def _faults_of_classes(ours: np.ndarray, theirs: np.ndarray, *, limits: Limits) -> list[Deviation]:
    differences = np.abs(ours - theirs).max(axis=1)
    mean, largest, ranked = float(differences.mean()), float(differences.max()), np.sort(theirs, axis=1)
    clear = ranked[:, -1] - ranked[:, -min(2, ranked.shape[1])] > _CLEAR_LEAD
    changed = int((ours.argmax(axis=1) != theirs.argmax(axis=1))[clear].sum())
    return [
        Deviation(mean / limits.mean_difference, f"its probabilities are off by {mean:.2g} on average"),
        Deviation(largest / limits.largest_difference, f"its probabilities are off by up to {largest:.2g}"),
        Deviation(
            changed / max(limits.changed_labels * clear.sum(), 1), f"it changes {changed} of {clear.sum()} clear labels"
        ),
    ]


def check_rule(name: str, found: np.ndarray, expected: np.ndarray) -> None:
    """Raise CheckError unless an ensemble's float32 rule holds. Rounding may swing a near tie, so a few may differ."""
    if not np.isfinite(found).all():
        raise wrong(name, "the rule that combines the members gives NaN or infinite values")
    differing = np.abs(softmax(found) - softmax(expected)).max(axis=1) > 0.01
    if differing.mean() > 0.25:
        raise wrong(name, f"the rule that combines the members differs on {differing.sum()} of {len(found)} clips")


def size(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


def wrong(name: str, cause: str) -> CheckError:
    return CheckError(f"{name}: the converted model is wrong, so nothing was written: {cause}")
