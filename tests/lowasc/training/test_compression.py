import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from firmware_export.graph import read_graph
from lowasc.audit import audit
from lowasc.deploy import firmware
from lowasc.errors import CheckError, InputError
from lowasc.export import export
from lowasc.rules import Rules
from lowasc.system import System
from lowasc.training import plan_training, train
from lowasc.training.compression import Compression, Pattern
from lowasc.training.pruning import Pruner, prunable_weights, zeros_of_pattern

QUICK = {"model": "cnn2d_10", "epochs": 4}


def kernels_of(path):
    graph = read_graph(path)
    layers = (operator for operator in graph.operators if operator.name in ("CONV_2D", "FULLY_CONNECTED"))
    return [graph.tensors[layer.inputs[1]].data for layer in layers]


def test_pruning_meets_the_budget_exactly_and_survives_export(tiny_scenes, tmp_path):
    rules = Rules(limit_bytes=3000, zeros_are_free=True)
    result = train(tiny_scenes, **QUICK, rules=rules, prune=True, precision="float16")
    zeros = result.plan.compression.zeros
    assert audit(result.system, rules=rules, count_zeros=True).size_bytes - 2 * zeros == 3000
    assert sum(int((w == 0).sum()) for w in prunable_weights(result.system.members[0].classifier)) == zeros
    assert audit(export(result.system, output=tmp_path / "pruned.tflite").path, rules=rules).within_budget


def test_quantisation_aware_weights_are_the_exported_integers(tiny_scenes, tmp_path):
    system = train(tiny_scenes, **QUICK, settings={"quantised_epochs": 2}).system
    graph = read_graph(export(system, output=tmp_path / "tuned.tflite").path)
    exported = [graph.tensors[operator.inputs[1]].data for operator in graph.operators if operator.name == "CONV_2D"]
    tuned = [weight.detach() for weight in prunable_weights(system.members[0].classifier) if weight.ndim == 4]
    for integers, weight in zip(exported, tuned, strict=True):
        steps = weight / weight.abs().amax((1, 2, 3), keepdim=True) * 127
        np.testing.assert_allclose(steps.permute(0, 2, 3, 1).abs(), np.abs(integers), atol=1e-3)


def test_four_bit_weights_are_the_exported_integers_at_the_foretold_size(cli, tiny_scenes, tmp_path):
    options = ("--model", "sliding:width=4", "--features", "logmel", "--epochs", 25, "--set", "batch_size=8")
    trained = cli("train", tiny_scenes, *options, "--precision", "int4", "-o", tmp_path / "system", "--json").json
    assert (trained["precision"], trained["accuracy"] > 0.6) == ("int4", True)
    exported = export(tmp_path / "system", output=tmp_path / "model.tflite")
    weights = prunable_weights(System.load(tmp_path / "system").members[0].classifier)
    for integers, weight in zip(kernels_of(exported.path), weights, strict=True):
        weight = weight.detach().movedim(1, -1).abs()
        largest = weight.max() if weight.ndim == 2 else weight.amax((1, 2, 3), keepdim=True)
        np.testing.assert_allclose(7 * weight / largest, np.abs(integers), atol=1e-3)
    four, eight = (audit(tmp_path / "system", precision=name, count_zeros=True) for name in ("int4", "int8"))
    assert audit(exported.path, count_zeros=True).size_bytes == four.size_bytes < 0.55 * eight.size_bytes
    assert "int4" in firmware(tmp_path / "system", output=tmp_path / "project").notes[0]


def test_four_bits_hold_twice_the_parameters():
    rules = Rules(limit_bytes=40_000)
    widths = [plan_training("mobile", classes=10, rules=rules, precision=name).model for name in ("int8", "int4")]
    assert widths[1].options["width"] >= 1.3 * widths[0].options["width"]
    with pytest.raises(InputError, match="demand int8"):
        plan_training("cnn2d_10", classes=10, rules="dcase2022", precision="int4")
    with pytest.raises(CheckError, match="in int8"):  # never unasked
        plan_training("cnn8", classes=10, rules=Rules(limit_bytes=200_000))


def test_a_pattern_survives_both_cycles_four_bits_and_export(tiny_scenes, tmp_path):
    options = {"model": "sliding:width=4", "features": "logmel", "epochs": 6, "precision": "int4"}
    system = train(tiny_scenes, **options, sparsity="1:4").system
    first, *inner, last = kernels_of(export(system, output=tmp_path / "model.tflite").path)
    assert all(np.count_nonzero(kernel.reshape(-1, 4), axis=1).max() == 1 for kernel in inner)
    assert all(np.count_nonzero(kernel) > kernel.size / 2 for kernel in (first, last))


def test_a_pattern_counts_towards_the_budget_only_where_zeros_are_free():
    plan = plan_training("cnn8", classes=10, rules="dcase2021", sparsity="1:4")
    assert (plan.precision, plan.compression) == ("int8", Compression(0, Pattern(1, 4)))
    with pytest.raises(CheckError):
        plan_training("cnn8", classes=10, rules=Rules(limit_bytes=131_072, zeros_are_free=False), sparsity="1:4")


@pytest.mark.parametrize("text", ["4:4", "0:4", "1:100", "0.5", "1/4", ""])
def test_a_wrong_pattern_is_named(text):
    with pytest.raises(InputError, match="write N:M"):
        plan_training("cnn2d_10", classes=10, sparsity=text)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 3), st.integers(4, 8), st.integers(8, 13), st.integers(0, 60))
def test_each_run_keeps_its_largest_weights(kept, run, channels, more):
    torch.manual_seed(channels)
    network = nn.Sequential(nn.Conv2d(channels, 5, 3), nn.Conv1d(channels, 4, 2), nn.Linear(4, 3))
    before = [weight.detach().movedim(1, -1).flatten(1).abs() for weight in prunable_weights(network)[:2]]
    zeros = zeros_of_pattern(network, Pattern(kept, run))
    Pruner(network, Compression(pattern=Pattern(kept, run))).cut(1)
    for old, weight in zip(before, prunable_weights(network), strict=False):
        for was, now in zip(old.split(run, 1), weight.movedim(1, -1).flatten(1).abs().split(run, 1), strict=True):
            assert torch.equal(now, was * (was >= was.topk(min(kept, was.shape[1])).values[:, -1:]))
    Pruner(network, Compression(zeros + more, Pattern(kept, run))).cut(1)
    assert sum(int((weight == 0).sum()) for weight in prunable_weights(network)) == zeros + more
