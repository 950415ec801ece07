"""Every way that a tuned kernel may compute a layer equals the oracle, and the one chosen suits a part's flash."""

import os
import random

import numpy as np
import pytest

from firmware_export.compiler import compile_network
from firmware_export.errors import InputError
from firmware_export.graph import read_graph
from firmware_export.kernels import costs
from firmware_export.kernels.allowance import fit
from firmware_export.run import missing_tools, run_network
from tests.firmware_export.graphs import Model, assert_same, draw_inputs, run_micro
from tests.firmware_export.test_cortex_m55 import random_layers

ROUNDS = int(os.environ.get("LOWASC_RANDOM_GRAPHS", "1"))


@pytest.fixture
def run(require_tools):
    def run(model, target="cortex-m4", machine=None, cycles=False, **options):
        require_tools(*missing_tools(machine or target))
        contents = model.to_bytes()
        network = compile_network(read_graph(contents), target=target, time_axis=2, **options)
        inputs = draw_inputs(network.inputs, 2)
        result = run_network(network, inputs, machine=machine or target, cycles=cycles)
        assert_same(result.outputs, run_micro(contents, inputs))
        return network.files["model_network.c"], result.costs

    return run


def change_weights(model, change):
    tensor = model.file.graph.tensors[model.file.graph.operators[-1].inputs[1]]
    buffer = model.file.model.buffers[tensor.buffer]
    buffer.data = change(buffer.data.view(np.int8)).astype(np.int8).view(np.uint8)


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_any_plan_of_the_m4_is_exact(run, monkeypatch, seed):
    dice = random.Random(seed)
    monkeypatch.setattr(costs, "score", lambda *_: (0, dice.random()))
    monkeypatch.setattr(costs, "work_limit", lambda job: 300 * job.filters)
    model = random_layers(Model(seed), 12)
    for _ in range(14):
        x = model.input((1, model.choose(8, 9, 13, 24, 37), 3, model.choose(4, 8, 12, 32)))
        options = {"padding": model.choose("SAME", "VALID"), "activation": model.choose("NONE", "RELU", "RELU6")}
        options |= {"per_channel": model.choose(True, True, False), "zeros": model.choose(0, 0, 0, 0.9)}
        model.output(model.conv(x, model.between(2, 13), (3, model.between(1, 3)), **options))
        change_weights(model, model.choose(np.copy, np.copy, lambda w: w >> 4, lambda w: np.sign(w) * 127))
    source, _ = run(model)
    assert all(mark in source for mark in ("evaluate_inputs", "sparse_tiles", "void tiles"))


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m3", "rv32"])
def test_random_layers_on_scalar_cores(run, core, seed):
    model = random_layers(Model(seed + len(core) + ord(core[-1])), 8)
    model.output(model.dense(model.input((1, 5, 40, 8)), 6, flatten=True))
    for weight in (-128, -127):  # two of the first, times -128, do not fit the top half of a word
        model.output(model.conv(model.input((1, 7, 2, 4)), 4, (1, 1), gain=0.3))
        change_weights(model, lambda weights: np.full_like(weights, weight))  # noqa: B023
    run(model, core)


def test_the_m4_rounds_means_as_the_oracle_does(run):
    model = Model(3)
    for size in ((2, 1), (2, 2), (3, 3), (16, 16), (17, 16)):
        x = model.input((1, 2 * size[0] + 1, 2 * size[1], 12))
        model.output(model.pool(x, "AVERAGE", size, activation=model.choose("NONE", "RELU")))
    assert "rounded_mean((int16_t)" in run(model)[0]


def layer(rows=24, channels=32, filters=32, size=(3, 3), change=np.copy, **options):
    model = Model(7)
    output = model.conv(model.input((1, rows, 4, channels)), filters, size, activation="RELU", **options)
    change_weights(model, change)
    return model.output(output)


@pytest.mark.parametrize("shape", [(24, 32, 32, (3, 3)), (17, 64, 48, (1, 1)), (40, 16, 16, (7, 7))])
def test_flash_costs_the_m4_little(run, shape):
    spent = run(layer(*shape), cycles=True)[1]
    assert spent.wait_cycles < 0.08 * spent.cycles


def test_pruning_never_costs_speed(run):
    dense, half, most = (run(layer(size=(5, 3), zeros=zeros), cycles=True)[1] for zeros in (0, 0.5, 0.85))
    assert half.cycles < 1.01 * dense.cycles
    assert most.cycles < dense.cycles / 1.8


@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m4", "rv32"])
def test_weights_of_four_bits_take_half_the_flash(run, core):
    whole, half = (
        run(layer(10, 64, 64, change=change), core, cycles=True)[1] for change in (np.copy, lambda w: w >> 4)
    )
    assert whole.flash_bytes - half.flash_bytes > 0.47 * 64 * 64 * 9
    assert half.cycles < 1.06 * whole.cycles  # unpacking costs the M0+ 5 %


def test_limits_narrow_the_allowance_until_they_hold():
    def sizes(allowance):
        return 1000 + (allowance.work_bytes or 8192), 500 if allowance.short_of_flash else 900

    assert fit(sizes, tuple) == (9192, 900)
    assert 2000 < fit(sizes, tuple, ram_bytes=3000)[0] <= 3000
    assert fit(sizes, tuple, flash_bytes=600)[1] == 500
    for limits in ({"ram_bytes": 900}, {"flash_bytes": 400}):
        with pytest.raises(InputError, match="the network needs"):
            fit(sizes, tuple, **limits)


@pytest.mark.parametrize("steps", [30, 31])
def test_a_network_along_time_computes_several_steps_at_once(run, steps):
    model = Model(8)
    x = model.conv(model.input((1, 1, steps, 41)), 48, (1, 3), activation="RELU")
    y = model.conv(model.conv(x, "depthwise", (1, 5)), 48, (1, 1))
    model.output(model.reduce("MEAN", model.conv(model.binary("ADD", x, y), 64, (1, 3), stride=(1, 2)), [2]))
    roomy, short = (run(model, cycles=True, ram_bytes=limit)[1] for limit in (None, 1500))
    assert short.memory.state <= 1500
    assert roomy.cycles < 0.85 * short.cycles


@pytest.mark.parametrize(
    ("target", "machine"), [("cortex-m4", "cortex-m3"), ("cortex-m55", "cortex-m4"), ("rv32", "host")]
)
def test_a_core_that_lacks_the_instructions_gets_the_portable_kernels(run, target, machine):
    run(layer(8, 4, 4), target, machine)


@pytest.mark.parametrize("frames", [12, 7])
def test_batches_slide_as_single_steps_do(require_tools, frames):
    require_tools(*missing_tools("cortex-m4"))
    model = Model(9)
    x = model.conv(model.input((1, 1, 48, 40)), 48, (1, 3), activation="RELU")
    graph = read_graph(model.output(model.reduce("MEAN", model.conv(x, 48, (1, 3)), [2])).to_bytes())
    plain, tuned = (
        compile_network(graph, target=name, time_axis=2, slide=frames) for name in ("portable", "cortex-m4")
    )
    inputs, settled = draw_inputs(plain.inputs, 12), -(-plain.sliding.reach // frames)
    runs = run_network(plain, inputs), run_network(tuned, inputs, machine="cortex-m4")
    assert_same(*([run.outputs[0][settled:]] for run in runs))


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_a_single_row_skips_the_zeros_of_a_relu_exactly(run, seed):
    model = Model(seed)
    for _ in range(10):
        inputs, filters = model.choose(9, 40, 97, 130), model.choose(8, 13, 32)
        options = {"activation": model.choose("NONE", "RELU", "RELU6"), "per_channel": model.choose(True, False)}
        hidden = model.dense(model.input((1, 1, 1, 12)), inputs, activation="RELU")
        model.output(model.dense(hidden, filters, **options))
        rows = model.between(1, 3)
        maps = model.conv(model.input((1, rows, 4, 2)), inputs, (1, 1), activation="RELU")
        model.output(model.conv(maps, filters, (rows, model.between(2, 4)), padding="VALID", **options))
    assert "active_tiles" in run(model)[0]


def test_zeros_of_a_relu_save_a_dense_layer_time(run):
    def cycles(activation):
        model = Model(1)
        model.output(model.dense(model.dense(model.input((1, 1, 1, 4)), 256, activation=activation), 256))
        return run(model, cycles=True)[1].cycles

    assert cycles("RELU") < 0.85 * cycles("NONE")


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_large_depthwise_filters_are_exact(run, seed):
    model = Model(seed)
    for _ in range(12):
        size = model.choose((7, 7), (3, 11), (9, 4), (6, 6), (13, 5))
        padding, stride = model.choose("SAME", "SAME", "VALID"), (1, model.between(1, 2))
        rows = model.choose(3, 4, 7, 16) + (size[0] - 1) * (padding == "VALID")
        x = model.input((1, rows, 12, model.choose(4, 12)))
        options = {"activation": model.choose("NONE", "RELU", "RELU6"), "per_channel": model.choose(True, False)}
        model.output(model.conv(x, "depthwise", size, padding=padding, stride=stride, **options))
    assert "wide_tiles" in run(model)[0]
