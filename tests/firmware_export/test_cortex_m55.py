"""The Helium kernels equal their oracle at the sizes where they change method, and are the ones that run."""

import os

import numpy as np
import pytest

from firmware_export.kernels.allowance import Allowance
from tests.firmware_export.graphs import Model, check, run_litert

pytestmark = pytest.mark.parametrize("target", ["cortex-m55"], indirect=True)
ROUNDS = int(os.environ.get("LOWASC_RANDOM_GRAPHS", "1"))
PRECISIONS = [("int8",), ("int16",), ("float32", "float32"), ("float32", "float16"), ("float32", "int8")]


@pytest.fixture
def short_of_flash(monkeypatch):
    """So that pruned layers take their own kernels."""
    monkeypatch.setattr(Allowance, "short_of_flash", True)


def check_built(build, target, seed, *precision, **options):
    contents, widened = (build(Model(seed, *precision, stored=stored)).to_bytes() for stored in (True, False))
    oracle = {"oracle": run_litert, "reference": widened} if "float32" in precision else {}
    return check(contents, target, time_axis=2, cases=2, **oracle, **options)


def random_layers(model, count=10):
    """Columns up to several pieces tall, with channels on both sides of a whole vector."""
    for _ in range(count):
        channels = model.choose(1, 1, 2, 3, 4, 6, 7, 8, 12, 15, 16, 17, 24, 32, 40, 48, 72, 130, 144)
        height = model.choose(1, 2, 5, 9, 26, 67, 131) if channels < 40 else model.between(1, 23)
        x = model.input((1, height, model.between(1, 4), channels))
        size = model.choose(1, 1, 2, 3, 3, 3, 4, 5, 7, 10), model.choose(1, 1, 2, 3, 3, 5, 9)
        options = {
            "stride": (model.choose(1, 1, 1, 2, 3), 1),
            "dilation": (model.choose(1, 1, 1, 1, 2, 5), 1),
            "activation": model.choose("NONE", "RELU", "RELU", "RELU_N1_TO_1"),
            "zeros": model.choose(0, 0, 0, 0.7, 0.9, 0.995),
        }
        filters = model.choose(*["depthwise"] * 5, 1, 2, 3, 4, 5, 7, 8, 9, 12, 14, 16, 21)
        y = model.conv(x, filters, size, **options)
        pool = min(model.choose(1, 1, 2, 5, 8), y.shape[1])
        model.output(model.pool(y, "MAX", (pool, 1)) if pool > 1 else y)
    return model


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("precision", PRECISIONS, ids="-".join)
def test_random_layers(short_of_flash, target, precision, seed):
    count = 40 if precision == ("int8",) else 10
    check_built(lambda model: random_layers(model, count), target, 10 * seed + PRECISIONS.index(precision), *precision)


@pytest.mark.parametrize("precision", PRECISIONS[:2] + PRECISIONS[3:4], ids="-".join)
def test_dense_layers_and_their_streamed_form(short_of_flash, target, precision):
    def build(model):
        for depth, units, zeros in ((15, 9, 0), (16, 8, 0), (177, 35, 0), (700, 12, 0.8), (4200, 2, 0.9)):
            model.output(model.dense(model.input((1, 1, 1, depth)), units, zeros=zeros, per_channel=depth % 2 == 0))
        for rows, units, zeros in ((4, 3, 0), (5, 6, 0), (9, 13, 0.85)):
            model.output(model.dense(model.input((1, rows, 40, 8)), units, flatten=True, zeros=zeros))
        return model

    check_built(build, target, 0, *precision)


def test_pools_and_reductions(target):
    def build(model):
        for shape in ((1, 23, 6, 3), (1, 12, 5, 18), (1, 3, 4, 130)):
            x = model.input(shape)
            for kind in ("MAX", "AVERAGE"):
                model.output(model.pool(x, kind, shape[1:3]), model.pool(x, kind, (2, 2), activation="RELU_N1_TO_1"))
                model.output(model.pool(x, kind, (5, 3), stride=(1, 2), padding="SAME"), model.pool(x, kind, (1, 2)))
            for name in ("MEAN", "REDUCE_MAX", "REDUCE_MIN"):
                model.output(model.reduce(name, x, [1, 2]), model.reduce(name, x, [2]))
        return model

    check_built(build, target, 0)


def test_a_mean_rounds_halves_away_from_zero_up_to_the_largest_count(target):
    model, inputs = Model(), []
    for height, width in ((1, 2), (2, 3), (16, 181), (64, 50)):
        model.output(model.pool(model.input((1, height, width, 12)), "AVERAGE", (height, width)))
        # Each channel's sum lies on a half, or one to either side of it.
        raised = np.arange(height * width)[:, None] < height * width // 2 + np.tile([-1, 0, 1], 4)
        inputs.append((np.repeat([-128, -1, 0, 126], 3) + raised).astype(np.int8).reshape(1, 1, height, width, 12))
    check(model.to_bytes(), target, inputs=inputs, time_axis=2)


def test_sums_products_and_tables(target):
    def build(model):
        a, b = model.input((1, 7, 9, 13)), model.input((1, 7, 9, 13))
        for name in ("ADD", "SUB", "MUL"):
            model.output(model.binary(name, a, b), model.binary(name, model.constant((13,)), b, activation="RELU6"))
        return model.output(model.unary("TANH", a), model.unary("LEAKY_RELU", b))

    check_built(build, target, 0)


@pytest.mark.parametrize("precision", PRECISIONS[:2] + PRECISIONS[3:4], ids="-".join)
def test_vectors_take_under_half_the_instructions_of_scalar_code(target, precision):
    model = Model(0, *precision)
    x = model.conv(model.input((1, 24, 8, 1)), 16, activation="RELU")
    x = model.conv(model.conv(x, "depthwise", activation="RELU"), 32, (1, 1))
    contents = model.output(model.conv(x, 16)).to_bytes()
    options = {"oracle": run_litert} if "float32" in precision else {}
    runs = [check(contents, name, machine=target, cases=1, time_axis=2, **options)[1] for name in (target, "cortex-m4")]
    assert runs[0].costs.instructions < runs[1].costs.instructions / 2


def test_pruned_weights_take_less_flash_when_it_is_short(target):
    model = Model()
    model.output(model.conv(model.input((1, 8, 8, 16)), 32, (5, 5), zeros=0.8))
    roomy, short = (check(model.to_bytes(), target, flash_bytes=limit)[0].constant_bytes for limit in (None, 9000))
    assert short < 0.45 * roomy
