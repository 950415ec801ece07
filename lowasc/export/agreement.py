"""Tells a wrong conversion from rounding, and measures how closely a file follows its source."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lowasc.combine import softmax
from lowasc.errors import CheckError

# Errors are root mean squares, as a share of the outputs' own. Mixed-up axes or scales give errors near 1.
_FLOAT32_ERROR = 1e-3
_ROUNDING_ERROR = {"float32": _FLOAT32_ERROR, "float16": 0.05, "int8": 0.3, "int16x8": 0.3}
_HARMLESS_LOGIT_ERROR = 0.1  # nats; a barely trained model's logits are so small that rounding can rival them


@dataclass(frozen=True)
class Agreement:
    examples: int
    kind: str  # what the examples are, such as "held-out clips"
    same_label: float  # the share of examples on which the largest output is the same
    mean_difference: float  # of each example's largest: in probabilities if the outputs are logits, else in outputs
    largest_difference: float


def measure(found: np.ndarray, expected: np.ndarray, *, kind: str, logits: bool) -> Agreement:
    found, expected = (softmax(values) if logits else values.reshape(len(values), -1) for values in (found, expected))
    differences = np.abs(found - expected).max(axis=1)
    same = found.argmax(axis=1) == expected.argmax(axis=1)
    return Agreement(len(found), kind, float(same.mean()), float(differences.mean()), float(differences.max()))


def check_conversion(name: str, found: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> None:
    """Raise CheckError unless the float32 graph computes what its source does."""
    for ours, theirs in zip(found, expected, strict=True):
        if ours.shape != theirs.shape:
            raise _wrong(name, f"an output has shape {ours.shape[1:]}, not {theirs.shape[1:]}")
        if not _size(ours - theirs) <= _FLOAT32_ERROR * _size(theirs):
            raise _wrong(name, f"in float32, {_describe(ours, theirs)}")


def check_rule(name: str, found: np.ndarray, expected: np.ndarray) -> None:
    """Raise CheckError unless an ensemble's float32 rule holds. Rounding may swing a near tie, so a few may differ."""
    if not np.isfinite(found).all():
        raise _wrong(name, "the rule that combines the members gives NaN or infinite values")
    differing = np.abs(softmax(found) - softmax(expected)).max(axis=1) > 0.01
    if differing.mean() > 0.25:
        raise _wrong(name, f"the rule that combines the members differs on {differing.sum()} of {len(found)} clips")


def check_rounding(
    name: str, found: Sequence[np.ndarray], exact: Sequence[np.ndarray], *, precision: str, logits: bool
) -> None:
    """Raise CheckError if a file in `precision` strays further from the float32 graph than rounding explains."""
    for ours, theirs in zip(found, exact, strict=True):
        if not _size(ours - theirs) <= max(_ROUNDING_ERROR[precision] * _size(theirs), logits * _HARMLESS_LOGIT_ERROR):
            advice = "calibrate on typical inputs, or try int16x8 or float16" if "int" in precision else "use float32"
            raise _wrong(name, f"in {precision}, {_describe(ours, theirs)}; {advice}")


def _size(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


def _describe(ours: np.ndarray, theirs: np.ndarray) -> str:
    if not np.isfinite(ours).all():
        return "it gives NaN or infinite values"
    return (
        f"its outputs err by {_size(ours - theirs):.3g} (root mean square), where the source's are {_size(theirs):.3g}"
    )


def _wrong(name: str, cause: str) -> CheckError:
    return CheckError(f"{name}: the converted model is wrong, so nothing was written: {cause}")
