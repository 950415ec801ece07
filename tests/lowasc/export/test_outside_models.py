"""What a model from elsewhere hears and says is settled by its score, and its file is judged on probabilities."""

import numpy as np
import pytest
import soundfile
import torch
from torch import nn

from firmware_export.graph import read_graph
from firmware_export.metadata import ENTRY_NAME, Metadata
from lowasc.deploy import firmware
from lowasc.errors import CheckError, InputError
from lowasc.export import export, exporting
from lowasc.features import front_end_named
from lowasc.inference import predict
from tests.lowasc.export.networks import Apply
from tests.lowasc.export.test_onnx_models import examples, outputs, save

pytestmark = pytest.mark.filterwarnings("ignore")

FEATURES = "logmel8-16k"
PITCHES = {"whistle": 5000, "hum": 300, "beep": 1500}  # in the order of the model's outputs, which is not sorted
FRONT_END = front_end_named(FEATURES, clip_seconds=0.2)


@pytest.fixture(scope="module")
def tones(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("tones"), np.random.default_rng(0)
    for name, pitch in PITCHES.items():
        (folder / name).mkdir()
        for number in range(14):
            tone = np.sin(2 * np.pi * pitch / 16000 * np.arange(3200)) * generator.uniform(0.2, 0.4)
            soundfile.write(folder / name / f"{name}{number}.wav", tone + generator.normal(0, 0.01, 3200), 16000)
    return folder


def features_of(path):
    return FRONT_END.compute(FRONT_END.read(path))


def listener(tones, *last, layout=lambda x: x[:, 0].mean(2)):
    """The nearest class mean of raw features, among which standardised ones are all nearest to the loudest."""
    means = np.stack([features_of(tones / name / f"{name}0.wav")[0].mean(1) for name in PITCHES])
    dense = nn.Linear(8, 3)
    dense.weight.data = torch.tensor(means + 6) / 4
    dense.bias.data = -(torch.tensor(means) * dense.weight.data).sum(1) + ((torch.tensor(means) + 6) ** 2).sum(1) / 8
    return nn.Sequential(Apply(layout), dense, *last)


def test_the_score_finds_the_order_of_classes_and_the_normalisation(tmp_path, cli, tones):
    model, output = save(listener(tones), FRONT_END.shape, tmp_path / "model.onnx"), tmp_path / "model.tflite"
    outcome = cli("export", model, "--precision", "int8", "--calibration", tones, "--features", FEATURES, "-o", output)
    assert outcome.status == 0, outcome.stderr
    assert "scores 100.0% from the audio" in outcome.stdout and "not standardised" in outcome.stdout
    for name in PITCHES:
        found = predict(output, tones / name / f"{name}3.wav")
        assert found.classes[found.probabilities.argmax()] == name


def test_firmware_settles_the_same_options_in_the_same_way(tmp_path, tones):
    bare = export(save(listener(tones), FRONT_END.shape, tmp_path / "model.onnx"), output=tmp_path / "bare.tflite").path
    options = {"features": FEATURES, "calibration": tones, "self_test": False, "output": tmp_path / "project"}
    made = firmware(bare, **options)
    assert made.classes == tuple(PITCHES)
    assert any("scores 100.0%" in note for note in made.notes)
    with pytest.raises(InputError, match="in the order whistle,hum,beep"):
        firmware(bare, classes=sorted(PITCHES), **options)


def test_what_the_score_contradicts_is_refused(tmp_path, tones):
    options = {"calibration": tones, "features": FEATURES, "output": tmp_path / "model.tflite"}
    with pytest.raises(InputError, match="100% in the order whistle,hum,beep"):
        export(save(listener(tones), FRONT_END.shape, tmp_path / "model.onnx"), classes="beep,hum,whistle", **options)
    deaf = listener(tones, layout=lambda x: x[:, 0].mean(2) * 1e-6)
    with pytest.raises(InputError, match=r"no better than chance.*--classes"):
        export(save(deaf, FRONT_END.shape, tmp_path / "model.onnx"), **options)
    assert not options["output"].exists()


@pytest.mark.parametrize(
    ("shape", "order", "layout"),
    [
        ((1, 10, 8), "ctb", lambda x: x[:, 0].mean(1)),
        ((1, 10, 8), "ctb", lambda x: x.reshape(1, 10, 8).mean(1)),
        ((8, 10), "bt", lambda x: x.mean(2)),
        ((80,), "tb", lambda x: x.reshape(1, 10, 8).mean(1)),
    ],
)
def test_a_sigmoid_keeps_its_values_in_any_layout_without_any_data(tmp_path, tones, shape, order, layout):
    model = listener(tones, Apply(lambda x: (x / 10).sigmoid()), layout=layout)
    np.savez(tmp_path / "scaling.npz", mean=np.full(8, 0.5), std=np.ones(8))
    options = {"features": FEATURES, "classes": list(PITCHES), "normalisation": tmp_path / "scaling.npz"}
    result = export(save(model, shape, tmp_path / "m.onnx"), precision="float32", output=tmp_path / "out", **options)
    assert not result.logits
    assert Metadata.from_bytes(read_graph(result.path).metadata[ENTRY_NAME]).output == "sigmoid"
    inputs = np.einsum(f"cbt->{order}", features_of(tones / "hum/hum1.wav") - 0.5).reshape(1, *shape)
    found = predict(result.path, tones / "hum/hum1.wav")
    in_order = [found.probabilities[0, found.classes.index(name)] for name in PITCHES]
    np.testing.assert_allclose(in_order, outputs(model, inputs)[0], atol=1e-5)


def test_a_file_that_is_wrong_on_silence_alone_is_refused(tmp_path, monkeypatch):
    def lose_the_floor(draft):
        floor = next(operator for operator in draft.operators if draft.kind(operator) == "MAXIMUM")
        floor.inputs[1] = draft.add_constant("floor", np.zeros(1, np.float32))

    monkeypatch.setattr(exporting, "tidy", lose_the_floor)
    model = nn.Sequential(Apply(lambda x: (x * x).clamp(min=1e-20).log().mean(1)), nn.Linear(9, 3))
    with pytest.raises(CheckError, match="on silence or full scale, it gives NaN"):
        export(save(model, (6, 9), tmp_path / "model.onnx"), output=tmp_path / "model.tflite")


def test_probabilities_that_are_off_are_refused_though_the_logits_are_close(tmp_path):
    """A large weight that all classes share leaves their own a step or so of int8."""
    torch.manual_seed(0)
    dense = nn.Linear(8, 3)
    dense.weight.data *= 4
    dense.weight.data[:, 0] = 400
    np.save(tmp_path / "inputs.npy", examples((8,), 100))
    options = {"calibration": tmp_path / "inputs.npy", "output": tmp_path / "model.tflite"}
    with pytest.raises(CheckError, match=r"in int16x8, (its probabilities are off|it changes)"):
        export(save(dense, (8,), tmp_path / "model.onnx"), precision="int16x8", **options)


def test_no_file_that_an_option_names_is_replaced(tmp_path):
    model = save(nn.Linear(8, 2), (8,), tmp_path / "model.onnx")
    (tmp_path / "names.txt").write_text("on\noff\n")
    with pytest.raises(InputError, match="would replace the input"):
        export(model, classes=tmp_path / "names.txt", output=tmp_path / "names.txt")
