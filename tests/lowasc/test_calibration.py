import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from lowasc.calibration import fit_temperature


@given(seed=st.integers(0, 10**6), clips=st.integers(3, 200), skill=st.floats(-1, 8), scale=st.floats(0.01, 300))
def test_the_temperature_is_as_good_as_scipys(seed, clips, skill, scale):
    generator = np.random.default_rng(seed)
    targets = generator.integers(0, 4, clips)
    logits = scale * (skill * np.eye(4)[targets] + generator.normal(size=(clips, 4)))
    smoothed = (np.eye(4)[targets] * (clips + 1) + 1 / 4) / (clips + 2) / np.bincount(targets)[targets, None]

    def loss(temperature):
        return -(smoothed * log_softmax(logits / temperature, axis=1)).sum()

    spread = logits.var(axis=1).mean() ** 0.5
    best = minimize_scalar(lambda power: loss(spread / np.exp(power)), bounds=np.log([0.1, 100]), method="bounded")
    assert loss(fit_temperature(logits, targets)) == pytest.approx(best.fun, abs=1e-4)
