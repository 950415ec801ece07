import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from lowasc.data import load_dataset
from lowasc.data.synthetic import synthesise_scenes
from lowasc.errors import InputError
from lowasc.export import export
from lowasc.inference import predict
from tests.lowasc.export.oracles import operators, run_on_micro

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Constant folding")


def save(module, shape, path, **options):
    torch.onnx.export(module.eval(), torch.zeros(1, *shape), path, dynamo=False, input_names=["mel/in:0"], **options)
    return path


def examples(shape, count=20):
    return np.random.default_rng(0).standard_normal((count, *shape), np.float32)


def outputs(module, inputs):
    return module(torch.from_numpy(inputs)).detach().numpy()


@pytest.fixture
def classifier(tmp_path):
    """Conv, flatten, dense and softmax with a free batch, which leaves shape operators in a naive conversion."""

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Conv2d(1, 3, 3), nn.ReLU(), nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(9))
            self.dense = nn.Linear(4 * 4 * 5, 10)
            self.dense.bias.data = torch.tensor([10.0] + [0] * 9)

        def forward(self, features):
            return self.dense(self.layers(features).view(features.size(0), -1)).softmax(-1)

    torch.manual_seed(0)
    network = Network()
    return network, save(network, (1, 40, 50), tmp_path / "model.onnx", dynamic_axes={"mel/in:0": {0: "batch"}})


def test_int8_gives_logits_from_a_static_graph_with_no_transpose(tmp_path, cli, classifier):
    network, path = classifier
    inputs, output = examples((1, 40, 50)), tmp_path / "model.tflite"
    np.save(tmp_path / "inputs.npy", inputs)
    outcome = cli("export", path, "--precision", "int8", "--calibration", tmp_path / "inputs.npy", "-o", output)
    assert (outcome.status, outcome.stderr) == (0, "")
    assert "gives logits" in outcome.stdout
    assert operators(output) == ["CONV_2D", "CONV_2D", "MAX_POOL_2D", "RESHAPE", "FULLY_CONNECTED"]
    # An int8 softmax would round these probabilities, near 5e-5, to zero.
    probabilities = torch.tensor(run_on_micro(output, inputs)).softmax(-1)
    np.testing.assert_allclose(probabilities, outputs(network, inputs), rtol=0.15)


def test_a_data_set_and_its_front_end_make_a_file_that_predicts(tmp_path, classifier):
    synthesise_scenes(tmp_path / "scenes", seconds=1, locations=3, clips_per_location=1)
    options = {"precision": "int8", "calibration": tmp_path / "scenes", "output": tmp_path / "model.tflite"}
    with pytest.raises(InputError, match="no better than chance"):  # it is untrained
        export(classifier[1], features="logmel", **options)
    options |= {"classes": load_dataset(tmp_path / "scenes").classes, "standardise": True}
    assert export(classifier[1], features="logmel", **options).score.accuracy == pytest.approx(0.1)
    assert predict(tmp_path / "model.tflite", tmp_path / "scenes").probabilities[:, 0].min() > 0.99
    with pytest.raises(InputError, match="of 64 bands"):
        export(classifier[1], features="logmel64", **options)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "needs typical inputs"),
        (np.zeros((5, 50, 40)), r"\(examples, 1, 40, 50\)"),
        (np.full((5, 40, 50), np.nan), "NaN"),
        (np.zeros((5, 40, 50)), "all one value"),
        (np.zeros((0, 40, 50)), "no numbers"),
        (np.array([{}], object), "not a whole NumPy file"),
    ],
)
def test_int8_without_usable_calibration_is_refused(tmp_path, classifier, content, cause):
    np.save(tmp_path / "inputs.npy", content)
    calibration = None if content is None else tmp_path / "inputs.npy"
    with pytest.raises(InputError, match=cause):
        export(classifier[1], precision="int8", calibration=calibration, output=tmp_path / "model.tflite")
    assert not (tmp_path / "model.tflite").exists()


def test_an_input_of_three_axes_keeps_its_shape(tmp_path):
    network = nn.Sequential(nn.Linear(40, 6), nn.ReLU(), nn.Flatten(), nn.Linear(6 * 50, 3))
    path = save(network, (50, 40), tmp_path / "model.onnx")
    result = export(path, precision="float32", output=tmp_path / "model.tflite")
    assert result.inputs == {"mel/in:0": [1, 50, 40]}
    inputs = examples((50, 40), 2)
    np.testing.assert_allclose(run_on_micro(result.path, inputs), outputs(network, inputs), atol=1e-5)


def test_a_final_log_softmax_gives_way_to_logits(tmp_path):
    path = save(nn.Sequential(nn.Linear(8, 3), nn.LogSoftmax(1)), (8,), tmp_path / "model.onnx")
    np.save(tmp_path / "inputs.npy", examples((8,), 100))
    result = export(path, precision="int8", calibration=tmp_path / "inputs.npy", output=tmp_path / "model.tflite")
    assert (result.operators, result.logits) == ({"FULLY_CONNECTED": 1}, True)


@settings(max_examples=6)
@given(
    size=st.tuples(st.integers(5, 9), st.integers(5, 9)),
    kernel=st.integers(1, 4),
    stride=st.integers(1, 3),
    padding=st.tuples(*[st.integers(0, 2)] * 4),
)
def test_any_padding_and_flatten_survive_tidying(tmp_path_factory, size, kernel, stride, padding):
    torch.manual_seed(0)
    shape, folder = (2, *size), tmp_path_factory.mktemp("onnx")
    network = nn.Sequential(nn.ZeroPad2d(padding), nn.Conv2d(2, 3, kernel, stride), nn.ReLU6(), nn.Flatten())
    network.append(nn.Linear(outputs(network, examples(shape, 1)).size, 4))
    result = export(save(network, shape, folder / "model.onnx"), precision="float32", output=folder / "model.tflite")
    assert set(result.operators) <= {"PAD", "CONV_2D", "RESHAPE", "FULLY_CONNECTED"}
    inputs = examples(shape, 2)
    found = run_on_micro(result.path, inputs.transpose(0, 2, 3, 1))
    np.testing.assert_allclose(found, outputs(network, inputs), atol=1e-5)


def test_bad_files_are_named(tmp_path, cli, classifier):
    whole = classifier[1].read_bytes()
    model = onnx.load(classifier[1])
    model.graph.input[0].type.tensor_type.shape.dim[3].dim_param = "frames"
    files = {
        "empty.onnx": (b"", "is empty"),
        "cut.onnx": (whole[: len(whole) // 2], "not a whole ONNX model"),
        "free.onnx": (model.SerializeToString(), "free axes"),
        "weights.pt": (b"PK", "save the model as ONNX"),
    }
    for name, (content, cause) in files.items():
        (tmp_path / name).write_bytes(content)
        outcome = cli("export", tmp_path / name, "-o", tmp_path / "model.tflite")
        assert outcome.status == 2
        assert name in outcome.stderr and cause in outcome.stderr


def test_the_model_zoos_files(tmp_path, public_data):
    np.save(tmp_path / "inputs.npy", examples((28, 28)))
    options = {"precision": "int8", "calibration": tmp_path / "inputs.npy", "output": tmp_path / "model.tflite"}
    result = export(public_data / "models/other/mnist-8.onnx", **options)
    assert result.operators == {"CONV_2D": 2, "MAX_POOL_2D": 2, "RESHAPE": 1, "FULLY_CONNECTED": 1}
    with pytest.raises(InputError, match="must be float32"):
        export(public_data / "models/other/silero_vad_16k_op15.onnx", **options)
