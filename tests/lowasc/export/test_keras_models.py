import json
import zipfile

import numpy as np
import pytest

from firmware_export.graph import read_graph
from lowasc import extras
from lowasc.audit import audit
from lowasc.errors import CheckError, InputError
from lowasc.export import compress, export
from lowasc.inference.interpreter import Interpreter
from lowasc.rules import rules_with_limits
from tests.lowasc.export.oracles import assert_deployable, operators, run_on_micro

pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")
pytest.importorskip("tensorflow_model_optimization")
keras, tf_keras = pytest.importorskip("keras"), pytest.importorskip("tf_keras")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Three classes, each with one loud band in noise."""
    labels = np.arange(240) % 3
    inputs = np.random.default_rng(0).standard_normal((240, 6, 8, 1), np.float32)
    inputs[np.arange(240), 2 * labels] += 3
    path = tmp_path_factory.mktemp("data") / "data.npz"
    np.savez(path, inputs=inputs, labels=labels)
    return path


def residual_network(library):
    library.utils.set_random_seed(0)
    layers, features = library.layers, library.Input((6, 8, 1), batch_size=1)
    maps = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(8, 3, padding="same")(features)))
    maps = maps + layers.Conv2D(8, 3, padding="same", kernel_regularizer="l2")(maps)
    return library.Model(features, layers.Dense(3, activation="softmax")(layers.Flatten()(maps)))


def kernels(path):
    graph = read_graph(path)
    return [graph.tensors[op.inputs[1]].data for op in graph.operators if op.name in ("CONV_2D", "FULLY_CONNECTED")]


@pytest.mark.parametrize(
    ("library", "name"), [(keras, "model.keras"), (tf_keras, "model.h5"), (tf_keras, "model.keras")]
)
def test_each_kind_of_keras_file_exports(tmp_path, cli, data, library, name):
    model, output = residual_network(library), tmp_path / "model.tflite"
    model.save(str(tmp_path / name))
    outcome = cli("export", tmp_path / name, "--precision", "int8", "--calibration", data, "-o", output, "--json")
    assert (outcome.status, outcome.stderr, outcome.json["logits"]) == (0, "", True)
    assert operators(output) == ["CONV_2D", "CONV_2D", "ADD", "RESHAPE", "FULLY_CONNECTED"]
    clip = np.load(data)["inputs"][:1]
    scores = np.exp(run_on_micro(output, clip))
    np.testing.assert_allclose(scores / scores.sum(), model(clip), atol=0.03)


def test_several_inputs_and_outputs_keep_their_order(tmp_path):
    ends = [tf_keras.Input((3,), name=name) for name in "zam"]
    total = tf_keras.layers.Dense(2)(ends[0] + 2 * ends[1] - ends[2])
    model = tf_keras.Model(ends, [tf_keras.layers.Dense(2, name="y")(total), tf_keras.layers.Dense(2, name="b")(total)])
    model.save(tmp_path / "model.h5")
    result = export(tmp_path / "model.h5", precision="float32", output=tmp_path / "model.tflite")
    assert list(result.inputs) == ["z", "a", "m"]
    inputs = list(np.random.default_rng(0).standard_normal((3, 4, 3), np.float32))
    np.testing.assert_allclose(Interpreter(result.path.read_bytes()).run(inputs), model(inputs), atol=1e-5)


def test_the_official_baseline_has_its_official_float16_size(tmp_path, public_data):
    result = export(public_data / "models/random-weights/baseline.keras", output=tmp_path / "model.tflite")
    assert audit(result.path).size_bytes == 91_980
    with pytest.raises(InputError, match="only weights"):
        export(public_data / "models/dcase2020/dcase_models_task1_baseline_weights.hdf5", output=result.path)


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_recurrent_layers_keep_one_copy_of_their_weights_and_no_state(tmp_path, library):
    inputs, layers = np.random.default_rng(0).standard_normal((40, 12, 6), np.float32), library.layers
    np.save(tmp_path / "inputs.npy", inputs)
    library.utils.set_random_seed(0)
    model = library.Sequential(
        [
            library.Input((12, 6)),
            layers.Conv1D(6, 3, padding="causal", dilation_rate=2),
            layers.Bidirectional(layers.LSTM(8, return_sequences=True)),
            layers.LayerNormalization(),
            layers.GRU(8),
            layers.Dense(3),
        ]
    )
    model.save(tmp_path / "model.keras")
    options = {"precision": "int8", "calibration": tmp_path / "inputs.npy", "output": tmp_path / "model.tflite"}
    path = export(tmp_path / "model.keras", **options).path
    assert_deployable(path, foretold=audit(tmp_path / "model.keras", rules="dcase2024", precision="int8").size_bytes)
    np.testing.assert_allclose(run_on_micro(path, inputs[:4]), model(inputs[:4]), atol=0.15)


def test_a_layer_with_no_operator_is_refused_by_its_name(tmp_path):
    layers = [keras.Input((4, 4, 4, 1)), keras.layers.Conv3D(2, 2, name="volume"), keras.layers.Flatten()]
    keras.Sequential(layers).save(tmp_path / "model.keras")
    with pytest.raises(InputError, match="its layer 'volume' cannot be converted"):
        export(tmp_path / "model.keras", output=tmp_path / "model.tflite")


def test_code_in_a_file_is_refused(tmp_path):
    layers = tf_keras.layers
    tf_keras.Sequential([layers.Dense(2, input_shape=(3,)), layers.Lambda(lambda x: 2 * x)]).save(
        tmp_path / "lambda.h5"
    )
    with pytest.raises(InputError, match="'Lambda', and loading it would run code"):
        export(tmp_path / "lambda.h5", output=tmp_path / "model.tflite")

    residual_network(keras).save(tmp_path / "plain.keras")
    with zipfile.ZipFile(tmp_path / "plain.keras") as plain, zipfile.ZipFile(tmp_path / "own.keras", "w") as own:
        config = json.loads(plain.read("config.json"))
        config["config"]["layers"][1]["module"] = "my_project.layers"
        for name in plain.namelist():
            own.writestr(name, json.dumps(config) if name == "config.json" else plain.read(name))
    with pytest.raises(InputError, match="would run code"):
        export(tmp_path / "own.keras", output=tmp_path / "model.tflite")


def test_without_the_extra_the_message_gives_the_install_command(tmp_path, cli, data, monkeypatch):
    residual_network(keras).save(tmp_path / "model.keras")
    monkeypatch.setattr(extras, "find_spec", lambda module: None)
    outcome = cli("compress", tmp_path / "model.keras", "--data", data, "-o", tmp_path / "model.tflite")
    assert outcome.status == 2
    assert "pip install" in outcome.stderr and "[keras]" in outcome.stderr


def test_a_keras_3_model_is_pruned_clustered_and_tuned_under_a_budget(tmp_path, cli, data):
    residual_network(keras).save(tmp_path / "model.keras")
    options = "--max-bytes", 700, "--clusters", 8, "--epochs", 3, "--learning-rate", 0.01, "--json"
    outcome = cli("compress", tmp_path / "model.keras", "--data", data, "-o", tmp_path / "model.tflite", *options)
    assert outcome.status == 0, outcome.stderr
    assert outcome.json["stages"] == ["pruning", "clustering", "quantisation-aware tuning"]
    assert outcome.json["dense_bytes"] == 72 + 576 + 1152 + 4 * (8 + 8 + 3)
    assert 600 < audit(tmp_path / "model.tflite").size_bytes == outcome.json["size_bytes"] <= 700
    assert outcome.json["after"]["accuracy"] > 0.9
    assert max(len(np.unique(channel)) for kernel in kernels(tmp_path / "model.tflite")[1:] for channel in kernel) <= 8


def test_a_one_layer_sequential_model_takes_quantisation_aware_tuning(tmp_path, data):
    keras.utils.set_random_seed(0)
    keras.Sequential([keras.Input((48,)), keras.layers.Dense(3)]).save(tmp_path / "model.keras")
    with np.load(data) as arrays:
        np.savez(tmp_path / "flat.npz", x=arrays["inputs"].reshape(-1, 48), y=np.eye(3)[arrays["labels"]])
    options = {"output": tmp_path / "model.tflite", "epochs": 3, "learning_rate": 0.1}
    result = compress(tmp_path / "model.keras", tmp_path / "flat.npz", sparsity=0.5, **options)
    assert result.stages == ("pruning", "quantisation-aware tuning")
    assert result.after.log_loss < result.before.log_loss / 2
    assert np.count_nonzero(kernels(result.export.path)[0]) <= 72


@pytest.mark.parametrize(("year", "limit", "cause"), [("dcase2024", 700, "no pruning"), ("dcase2021", 50, "more than")])
def test_a_budget_that_pruning_cannot_meet_is_refused_before_tuning(tmp_path, data, year, limit, cause):
    residual_network(tf_keras).save(tmp_path / "model.h5")
    with pytest.raises(CheckError, match=cause):
        compress(tmp_path / "model.h5", data, rules=rules_with_limits(year, limit_bytes=limit), output=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_model_that_keras_quantised_to_four_bits_exports_as_plain_layers(data, tmp_path):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential([keras.Input((6, 8, 1)), layers.Flatten(), layers.Dense(16, "relu"), layers.Dense(3)])
    model.quantize("int4")
    model.save(tmp_path / "small.keras")
    np.save(tmp_path / "inputs.npy", np.load(data)["inputs"])
    path = export(
        tmp_path / "small.keras", precision="int8", calibration=tmp_path / "inputs.npy", output=tmp_path / "m.tflite"
    ).path
    assert [kernel.shape for kernel in kernels(path)] == [(16, 48), (3, 16)]
