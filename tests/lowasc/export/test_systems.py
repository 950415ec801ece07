import os
import random
import socket
from dataclasses import replace

import numpy as np
import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from scipy.special import softmax
from sklearn.mixture import GaussianMixture

from firmware_export.graph import read_graph
from firmware_export.metadata import ENTRY_NAME, Metadata
from lowasc.audit import audit
from lowasc.combine import Combination
from lowasc.errors import CheckError, InputError
from lowasc.export import export, exporting, rounding
from lowasc.features import restore_input
from lowasc.inference.interpreter import Interpreter
from lowasc.models import build_classifier, model_named
from lowasc.models.gmm import frames_of
from lowasc.training.mixtures import parameters_of
from tests.lowasc.export.oracles import COMPILABLE, operators, run_on_micro
from tests.lowasc.export.systems import CLASSES, make_member, make_system, random_features


def fresh_clips(system, path):
    """The file's inputs, made from its own metadata, and the system's logits, for clips that the export never saw."""
    metadata = Metadata.from_bytes(read_graph(path).metadata[ENTRY_NAME])
    described = [restore_input(description) for description in metadata.inputs]
    features = {front_end: random_features(front_end, 5, seed=7) for front_end, _ in described}
    inputs = [scaling.apply(features[front_end]).transpose(0, 2, 3, 1) for front_end, scaling in described]
    return inputs, system.logits(features)


def make_mixture_member(covariance="diagonal"):
    member = make_member()
    spec = model_named(f"gmm:components=2,covariance={covariance}")
    classifier = build_classifier(spec, member.front_end.shape, len(CLASSES))
    frames = frames_of(torch.from_numpy(member.normalisation.apply(member.samples.calibration))).numpy()
    fits = [
        GaussianMixture(2, covariance_type=covariance.removesuffix("onal"), reg_covar=0.02, random_state=0).fit(part)
        for part in frames.reshape(len(CLASSES), -1, frames.shape[-1])
    ]
    classifier.bank.store([parameters_of(fit) for fit in fits])
    return replace(member, model=spec, classifier=classifier.eval())


@pytest.mark.parametrize(
    ("model", "features", "precision", "tolerance"),
    [
        ("baseline", "logmel", "float32", 1e-4),
        ("cnn2d_7", "logmel", "int8", 0.2),
        ("cnn2d_10", "logmel", "int16x8", 0.2),
        ("cnn3", "logmel-deltas-delta_axis=channels", "int8", 0.2),
        ("mobile", "logmel", "int8", 0.4),
        ("mobile", "dcase2022", "int16x8", 0.4),
    ],
)
def test_networks_run_on_tflite_micro_as_in_torch_with_no_leftovers(tmp_path, model, features, precision, tolerance):
    system = make_system(make_member(model, features))
    result = export(system, precision=precision, output=tmp_path / "model.tflite")
    inputs, logits = fresh_clips(system, result.path)
    assert np.abs(run_on_micro(result.path, *inputs) - logits).mean() < tolerance / 2
    graph = read_graph(result.path)
    layers = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "MAX_POOL_2D", "AVERAGE_POOL_2D", "MEAN", "RESHAPE"}
    assert set(operators(result.path)) <= layers | ({"ADD", "PAD"} if model == "mobile" else set())
    assert not any(tensor.free_axes for tensor in graph.tensors)
    assert {graph.tensors[end].dtype.name for end in (*graph.inputs, *graph.outputs)} == {precision.split("x")[0]}
    assert Metadata.from_bytes(graph.metadata[ENTRY_NAME]).classes == CLASSES


def test_float16_baseline_has_the_official_size(tmp_path):
    classes = tuple("abcdefghij")
    system = make_system(make_member("baseline", seconds=10, classes=classes), classes=classes)
    result = export(system, precision="float16", output=tmp_path / "model.tflite")
    assert audit(result.path, count_zeros=True).size_bytes == 91_980
    assert result.agreement.largest_difference < 0.005


def test_every_buffer_is_aligned_and_pruned_weights_stay_zero(tmp_path):
    member = make_member("cnn2d_11:width=1")  # its first layer has 9 weight bytes
    layers = [layer for layer in member.classifier.modules() if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear)]
    for layer in layers[1:]:
        layer.weight.data *= layer.weight.abs() > layer.weight.abs().median()
    content = export(make_system(member), precision="int8", output=tmp_path / "model.tflite").path.read_bytes()

    model, start = schema.Model.GetRootAs(content), np.frombuffer(content, np.uint8).ctypes.data
    buffers = [model.Buffers(i).DataAsNumpy() for i in range(model.BuffersLength()) if model.Buffers(i).DataLength()]
    assert 9 in map(len, buffers)
    assert {(buffer.ctypes.data - start) % 16 for buffer in buffers} == {0}
    graph = read_graph(content)
    stored = [graph.tensors[op.inputs[1]].data for op in graph.operators if op.name in ("CONV_2D", "FULLY_CONNECTED")]
    assert [np.count_nonzero(data) for data in stored[-3:]] == [layer.weight.count_nonzero() for layer in layers[-3:]]


@pytest.mark.parametrize("precision", ["int8", "int16x8"])
def test_a_class_whose_weights_are_all_pruned_keeps_its_bias_and_no_probability_is_zero(tmp_path, precision):
    member = make_member()
    last = [layer for layer in member.classifier.modules() if isinstance(layer, torch.nn.Linear)][-1]
    last.weight.data[0], last.bias.data[0] = 0, 12
    system = make_system(member)
    path = export(system, precision=precision, output=tmp_path / "model.tflite").path
    inputs, logits = fresh_clips(system, path)
    found = run_on_micro(path, *inputs)
    np.testing.assert_allclose(found[:, 0], 12, atol=0.1)
    np.testing.assert_allclose(softmax(found, axis=1), softmax(logits, axis=1), rtol=0.4)


@pytest.mark.parametrize(
    "combination",
    [Combination(), Combination("vote"), Combination("entropy", temperature=1.3), Combination("weighted", (1, 2, 5))],
    ids=lambda combination: combination.method,
)
def test_an_ensemble_is_one_file_with_an_input_for_each_front_end(tmp_path, combination):
    third = make_member(seed=2)
    third = replace(third, normalisation=replace(third.normalisation, mean=third.normalisation.mean + 1))
    system = make_system(make_member(), make_member("cnn2d_7", "logmel64", seed=1), third, combination=combination)
    result = export(system, precision="int8", output=tmp_path / "model.tflite")
    assert list(result.inputs.values()) == [[1, 40, 50, 1], [1, 64, 50, 1]]
    assert set(operators(result.path)) <= COMPILABLE - {"TRANSPOSE"}
    graph = read_graph(result.path)
    assert {graph.tensors[op.outputs[0]].dtype.name for op in graph.operators if op.name == "CONV_2D"} == {"int8"}
    inputs, logits = fresh_clips(system, result.path)
    differences = np.abs(softmax(run_on_micro(result.path, *inputs), axis=1) - softmax(logits, axis=1)).max(axis=1)
    assert np.median(differences) < 0.02


@pytest.mark.parametrize("covariance", ["diagonal", "spherical", "tied", "full"])
def test_a_gmm_exports_in_float16_without_harm(tmp_path, covariance):
    system = make_system(make_mixture_member(covariance))
    path = export(system, output=tmp_path / "model.tflite").path
    assert set(operators(path)) <= COMPILABLE
    assert audit(path).size_bytes < audit(system).size_bytes + 64
    inputs, logits = fresh_clips(system, path)
    np.testing.assert_allclose(Interpreter(path.read_bytes()).run(inputs)[0], logits, atol=0.005)


def test_a_gmm_stays_in_floating_point(tmp_path):
    mixture, output = make_mixture_member(), tmp_path / "model.tflite"
    with pytest.raises(InputError, match="float16 or float32"):
        export(make_system(mixture), precision="int8", output=output)
    system = make_system(make_member(seed=1), make_member("cnn2d_5", seed=2), mixture)
    export(system, precision="int8", output=output)
    inputs, logits = fresh_clips(system, output)
    np.testing.assert_allclose(run_on_micro(output, *inputs), logits, atol=0.1)


def test_what_cannot_export_is_refused(tmp_path):
    member, output = make_member(), tmp_path / "model.tflite"
    with pytest.raises(InputError, match="--calibration"):
        export(make_system(replace(member, samples=None)), precision="int8", output=output)
    with pytest.raises(InputError, match="choose from float32"):
        export(make_system(member), precision="int2", output=output)
    member.classifier.exportable = False
    with pytest.raises(InputError, match="--teacher"):
        export(make_system(member), output=output)
    assert not output.exists()


@pytest.mark.parametrize("stage", ["tidy", "to_float16"])
def test_a_wrong_conversion_writes_nothing(tmp_path, monkeypatch, stage):
    module = exporting if stage == "tidy" else rounding
    genuine = getattr(module, stage)

    def faulty(draft, **options):
        dense = next(operator for operator in draft.operators if draft.kind(operator) == "FULLY_CONNECTED")
        dense.inputs[1] = draft.add_constant("mixed", draft.constant(dense.inputs[1])[:, ::-1])
        return genuine(draft, **options)

    monkeypatch.setattr(module, stage, faulty)
    with pytest.raises(CheckError, match="the converted model is wrong"):
        export(make_system(), precision="float16", output=tmp_path / "model.tflite")
    assert not any(tmp_path.iterdir())


def test_the_command_is_quiet_offline_and_leaves_only_its_file(tmp_path, monkeypatch, cli):
    make_system(make_member(features="logmel-deltas-delta_axis=channels")).save(tmp_path / "system")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **options: pytest.fail("the export went online"))
    state = random.getstate(), dict(os.environ)
    outcome = cli("export", "system", "--precision", "int8", "-o", "model.tflite", "--json")
    assert (outcome.status, outcome.stderr, outcome.json["agreement"]["examples"]) == (0, "", 24)
    assert state == (random.getstate(), dict(os.environ))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.tflite", "system"]
    assert "Agreement with the source on 24 synthetic clips" in cli("export", "system", "-o", "model.tflite").stdout

    (tmp_path / "mine.tflite").write_bytes(b"\x1c\0\0\0TFL3 made elsewhere")
    assert cli("export", "system", "-o", "mine.tflite").status == 2
    assert (tmp_path / "mine.tflite").read_bytes().endswith(b"elsewhere")
