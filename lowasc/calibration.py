"""Temperature scaling."""

import numpy as np
from numpy.typing import NDArray

# The deviation that calibrated logits may have. A useless model's would otherwise shrink until float16 held only zeros.
_SPREAD = (0.1, 100.0)
_TOLERANCE = 1e-6
_MOST_STEPS = 50


def fit_temperature(logits: NDArray[np.floating], targets: NDArray[np.intp]) -> float:
    """The divisor of (clips, classes) `logits` that gives the least macro log loss.

    Targets are smoothed as if one more clip had been wrong, as in Platt scaling: a few validation clips that are all
    right would otherwise drive the temperature to zero.
    """
    spread = float(logits.var(axis=1, dtype=np.float64).mean()) ** 0.5
    if not spread:
        return 1.0
    scores = (logits - logits.max(axis=1, keepdims=True)).astype(np.float64) / spread
    doubt = 1 / (len(scores) + 2)
    wanted = scores[np.arange(len(scores)), targets] * (1 - doubt) + scores.mean(axis=1) * doubt
    weights = 1 / np.bincount(targets)[targets]
    # The loss is convex in the factor on the scores, so Newton's steps within a shrinking bracket find its least.
    low, high = _SPREAD
    factor = min(max(spread, low), high)
    for _ in range(_MOST_STEPS):
        chances = np.exp(scores * factor)
        chances /= chances.sum(axis=1, keepdims=True)
        expected = (chances * scores).sum(axis=1)
        slope = weights @ (expected - wanted)
        curvature = weights @ ((chances * scores**2).sum(axis=1) - expected**2)
        low, high = (low, factor) if slope > 0 else (factor, high)
        step = slope / max(curvature, _TOLERANCE)
        if min(abs(step), high - low) < _TOLERANCE * factor:
            break
        factor = factor - step if low < factor - step < high else (low * high) ** 0.5
    return spread / float(factor)
