"""Seeded random networks equal their oracle on every target. Set LOWASC_RANDOM_GRAPHS to try more of them."""

import os

import pytest

from tests.firmware_export.graphs import MACHINES, check, run_litert
from tests.firmware_export.random_graphs import random_model

ROUNDS = int(os.environ.get("LOWASC_RANDOM_GRAPHS", "1"))
TIME_AXES = (2, 1, 2, 1, None, 2, 1, 0, 3)


def own_seed(target, number):
    """Each target gets other networks, which widens the cover at no cost."""
    return 10_000 * list(MACHINES).index(target) + number


@pytest.mark.parametrize("number", range(7 * ROUNDS))
def test_int8(target, number):
    model = random_model(own_seed(target, number))
    check(model.to_bytes(), target, time_axis=TIME_AXES[number % len(TIME_AXES)])


@pytest.mark.parametrize("number", range(2 * ROUNDS))
def test_int16x8(target, number):
    model = random_model(own_seed(target, number), "int16")
    check(model.to_bytes(), target, time_axis=TIME_AXES[number % len(TIME_AXES)])


@pytest.mark.parametrize("number", range(2 * ROUNDS))
def test_state_and_audio_operators(target, number):
    seed = own_seed(target, number)
    kind = seed // 10_000 * 2 + number
    model = random_model(seed, ("int8", "int16", "int8", "int8", "float32")[kind % 5], audio=True)
    check(model.to_bytes(), target, cases=9, time_axis=(1, "auto", 2, 1, None, 1, 0)[kind % 7])


@pytest.mark.parametrize("number", range(3 * ROUNDS))
def test_float(target, number):
    settings = own_seed(target, number), "float32", ("float32", "float16", "int8")[number % 3]
    contents, dequantised = (random_model(*settings, stored=stored).to_bytes() for stored in (True, False))
    check(contents, target, oracle=run_litert, reference=dequantised, time_axis=TIME_AXES[number % len(TIME_AXES)])
