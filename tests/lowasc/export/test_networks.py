"""Any reasonable network exports in integers, at the size foretold, and compiles to C that gives the file's bytes."""

import json
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from torch import nn

from firmware_export import compile_network, read_graph, run_network
from lowasc.audit import audit
from lowasc.errors import InputError
from lowasc.export import export
from lowasc.inference.interpreter import Interpreter
from tests.firmware_export.graphs import check, draw_inputs, run_litert
from tests.lowasc.export.networks import BLOCKS, Apply, Spectrum, network
from tests.lowasc.export.oracles import assert_deployable, operators, run_on_micro
from tests.lowasc.export.test_onnx_models import examples, outputs, save

pytestmark = pytest.mark.filterwarnings("ignore")

SHAPE = (1, 9, 11)


def exported(model, inputs, folder, precision="int8"):
    np.save(folder / "inputs.npy", inputs)
    path = save(model, inputs.shape[1:], folder / "model.onnx", opset_version=18)
    return path, export(path, precision=precision, calibration=folder / "inputs.npy", output=folder / "model.tflite")


def on_device(path, inputs):
    inputs = np.moveaxis(inputs, 1, -1) if inputs.ndim == 4 else inputs
    if {"GELU", "LOG"} & set(operators(path)):  # TFLite Micro lacks them
        return Interpreter(path.read_bytes()).run([inputs])[0]
    return run_on_micro(path, inputs)


@pytest.mark.parametrize(
    ("block", "precision"),
    [(block, "int8") for block in BLOCKS]
    + [(block, "int16x8") for block in ("response norm", "gru", "prelu", "gelu", "hard swish", "causal attention")],
)
def test_each_kind_of_layer_exports_in_integers_at_the_size_foretold(tmp_path, block, precision):
    model, inputs = network([block]), examples(SHAPE, 40)
    source, result = exported(model, inputs, tmp_path, precision)
    foretold = audit(source, rules="dcase2024", precision=precision)
    assert_deployable(result.path, foretold=foretold.size_bytes)
    assert foretold.macs
    np.testing.assert_allclose(on_device(result.path, inputs[:4]), outputs(model, inputs[:4]), atol=0.15)


@settings(max_examples=5, phases=[Phase.explicit, Phase.generate])
@given(st.lists(st.sampled_from(list(BLOCKS)), min_size=2, max_size=4), st.sampled_from(["int8", "int16x8"]))
@example(["residual norm", "gru", "attention", "padded max pool", "prelu"], "int8")
@example(["group norm", "lstm", "response norm", "shuffle", "causal attention"], "int8")
def test_drawn_networks_reach_c(tmp_path_factory, require_tools, blocks, precision):
    require_tools("cc")
    path = exported(network(blocks), examples(SHAPE, 40), tmp_path_factory.mktemp("drawn"), precision)[1].path
    if "GELU" not in operators(path):
        check(path.read_bytes(), sanitize=False)
        return
    # Only LiteRT runs it, which rounds other layers otherwise than TFLite Micro and our C do.
    compiled = compile_network(read_graph(path))
    inputs = draw_inputs(compiled.inputs)
    (found,), (expected,) = run_network(compiled, inputs).outputs, run_litert(path.read_bytes(), inputs)
    np.testing.assert_allclose(found.ravel(), expected.ravel(), atol=0.03 * np.iinfo(found.dtype).max)


def test_a_small_floor_survives_and_silence_is_checked(tmp_path):
    model = nn.Sequential(Apply(lambda x: (x * x).clamp(min=1e-10).log().mean(1)), nn.Linear(9, 3))
    path = export(save(model, (6, 9), tmp_path / "model.onnx"), precision="float32", output=tmp_path / "out").path
    silence = np.zeros((1, 6, 9), np.float32)
    np.testing.assert_allclose(run_on_micro(path, silence), outputs(model, silence), rtol=1e-5)


def test_a_layer_that_int8_harms_is_raised_and_named(tmp_path):
    """A large offset that the next layer takes away again leaves the signal a few of 256 steps."""
    torch.manual_seed(0)
    first, second, last = nn.Linear(8, 8), nn.Linear(8, 8, bias=False), nn.Linear(8, 3)
    first.bias.data += 100
    second.weight.data = torch.eye(8) - torch.eye(8).roll(1, 0)
    last.weight.data *= 5
    model = nn.Sequential()
    for name, layer in {"offset": first, "difference": second, "relu": nn.ReLU(), "head": last}.items():
        model.add_module(name, layer)
    inputs = examples((8,), 200)
    result = exported(model, inputs, tmp_path)[1]
    note = next(note for note in result.notes if "have 16" in note)
    assert "'offset'" in note and "'head'" not in note
    graph = read_graph(result.path)
    assert {graph.tensors[end].dtype.name for end in (*graph.inputs, *graph.outputs)} == {"int8"}
    np.testing.assert_allclose(run_on_micro(result.path, inputs[:20]), outputs(model, inputs[:20]), atol=0.1)


def test_a_tiny_kernel_keeps_eight_bits_in_int4_as_foretold(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 5, 3), nn.AdaptiveMaxPool2d(1), nn.Flatten())
    source, result = exported(model, examples(SHAPE, 60), tmp_path, "int4")
    sizes = [audit(source, rules="dcase2024", precision="int4"), audit(result.path, rules="dcase2024")]
    assert [verdict.size_bytes for verdict in sizes] == [45 + 4 * 5] * 2


def test_weights_on_a_grid_of_four_bits_take_half_the_bytes_and_others_are_raised(tmp_path, require_tools):
    require_tools("cc")
    torch.manual_seed(0)
    layers = [nn.Conv2d(1, 9, 3), nn.ReLU(), nn.Conv2d(9, 9, 3, groups=9), nn.Flatten(), nn.Linear(315, 3)]
    model, inputs = nn.Sequential(*layers), examples(SHAPE, 60)
    model[0].weight.data[:, :, 0, 0] = 4  # beside which four bits round the others to nothing
    model[4].weight.data *= 3
    assert any("their weights have 8" in note for note in exported(model, inputs, tmp_path, "int4")[1].notes)
    for weights in (layer.weight.data for layer in model[::2]):
        step = (weights.abs().amax((1, 2, 3), keepdim=True) if weights.ndim == 4 else weights.abs().max()) / 7
        weights.copy_((weights / step).round() * step)
    source, result = exported(model, inputs, tmp_path, "int4")
    sizes = [audit(source, rules="dcase2024", precision="int4"), audit(result.path, rules="dcase2024")]
    assert [verdict.size_bytes for verdict in sizes] == [41 + 41 + 473 + 4 * 21] * 2
    assert_deployable(result.path, foretold=sizes[0].size_bytes)
    np.testing.assert_allclose(on_device(result.path, inputs[:4]), outputs(model, inputs[:4]), atol=0.3)
    check(result.path.read_bytes(), sanitize=False)


def test_a_norm_over_bands_of_very_different_spread_stays_close(tmp_path):
    model = network(
        ["gelu"],
        front=nn.Sequential(
            Apply(lambda x: x.transpose(1, 2)), nn.InstanceNorm2d(9), Apply(lambda x: x.transpose(1, 2))
        ),
    )
    inputs = examples(SHAPE, 60) * np.geomspace(0.03, 1, 9, dtype=np.float32)[:, None]
    path = exported(model, inputs, tmp_path)[1].path
    assert not any(tensor.dtype.kind == "f" for tensor in read_graph(path).tensors)
    np.testing.assert_allclose(on_device(path, inputs[:8]), outputs(model, inputs[:8]), atol=0.15)


@pytest.mark.parametrize(("quietest", "floating"), [(0.7, False), (1e-3, True)])
def test_a_spectrum_in_the_graph_stays_float_only_where_16_bits_cannot_span_it(tmp_path, quietest, floating):
    model = network([], front=Spectrum(6))
    inputs = examples((200,), 40) * np.geomspace(quietest, 1, 40, dtype=np.float32)[:, None]
    source, result = exported(model, inputs, tmp_path)
    assert any(tensor.dtype.kind == "f" for tensor in read_graph(result.path).tensors) == floating
    assert any("float32" in note for note in result.notes) == floating
    assert audit(source).macs == audit(result.path).macs == 13 * (17 * 6 + 6 * 72) + 24
    np.testing.assert_allclose(on_device(result.path, inputs[::8]), outputs(model, inputs[::8]), rtol=0.1, atol=0.2)


def test_what_has_no_operator_is_refused_by_its_layer(tmp_path):
    model = nn.Sequential(nn.Linear(8, 8), nn.Sequential(nn.Identity(), Apply(lambda x: x.atan())))
    with pytest.raises(InputError, match=r"its layer '1\.1' cannot be converted: .* Atan"):
        export(save(model, (8,), tmp_path / "model.onnx"), output=tmp_path / "model.tflite")


def test_a_live_module_and_its_pt2_file_export_and_audit_alike(tmp_path):
    model, inputs = network(["group norm", "gelu", "batch norm"]), examples(SHAPE, 40)
    np.save(tmp_path / "inputs.npy", inputs)
    torch.export.save(torch.export.export(model, (torch.zeros(1, *SHAPE),)), tmp_path / "model.pt2")
    live, stored = (
        audit(source, rules="dcase2024", precision="int8", input_shape=(1, *SHAPE))
        for source in (model, tmp_path / "model.pt2")
    )
    assert (stored.parameters, stored.macs) == (live.parameters, live.macs)
    for source in (model.train(), tmp_path / "model.pt2"):
        path = export(source, precision="int8", calibration=tmp_path / "inputs.npy", output=tmp_path / "out").path
        assert_deployable(path, foretold=live.size_bytes)
        assert model.training
        np.testing.assert_allclose(on_device(path, inputs[:4]), outputs(model.eval(), inputs[:4]), atol=0.2)
        model.train()


@pytest.mark.parametrize("target", ["os.system", "torch.ops.aten.from_file.default", "torch.hub.load"])
def test_a_pt2_file_can_call_nothing_but_arithmetic(tmp_path, target):
    torch.export.save(torch.export.export(nn.Linear(2, 2), (torch.zeros(1, 2),)), tmp_path / "plain.pt2")
    with zipfile.ZipFile(tmp_path / "plain.pt2") as plain, zipfile.ZipFile(tmp_path / "odd.pt2", "w") as odd:
        for name in plain.namelist():
            content = plain.read(name)
            if name.endswith("models/model.json"):
                program = json.loads(content)
                program["graph_module"]["graph"]["nodes"][0]["target"] = target
                content = json.dumps(program)
            odd.writestr(name, b"no pickle is read" if name.endswith(".pt") else content)
    for call in (audit, lambda path: export(path, output=tmp_path / "out")):
        with pytest.raises(InputError, match="never run"):
            call(tmp_path / "odd.pt2")
