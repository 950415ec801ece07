import numpy as np
import pytest

from lowasc.audit import audit

tf_keras = pytest.importorskip("tf_keras", reason="needs the extra `keras`")
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=["keras", "tf_keras"])
def keras(request):
    return pytest.importorskip(request.param)


def every_form(model, folder):
    """The live model, and its files with a configuration."""
    model.save(folder / "a.keras")
    model.save(folder / "a.h5")
    return [model, folder / "a.keras", folder / "a.h5"]


def small_network(keras, batch=None):
    layers = keras.layers
    stack = [layers.Conv2D(16, 3), layers.Flatten(), layers.Dense(2)]
    return keras.Sequential([keras.Input((8, 32, 1), batch_size=batch), *stack])


@pytest.mark.parametrize("batch", [None, 1, 8])
def test_macs_do_not_depend_on_the_declared_batch(keras, tmp_path, batch):
    for source in every_form(small_network(keras, batch), tmp_path):
        assert (audit(source).parameters, audit(source).macs) == (5_922, 31_680)


def test_nested_shared_and_recurrent_layers(keras, tmp_path):
    layers = keras.layers
    inner = keras.Input((12, 10, 2))
    trunk = keras.Model(
        inner, layers.BatchNormalization()(layers.SeparableConv2D(4, 3, 2, "same")(inner)), name="trunk"
    )
    source, shared = keras.Input((12, 10, 2)), layers.Dense(4)
    maps = shared(layers.DepthwiseConv2D(3, padding="same", dilation_rate=2)(shared(trunk(source))))
    frames = layers.Reshape((-1, 8))(layers.MaxPooling2D(2)(layers.Concatenate()([maps, maps])))
    frames = layers.Bidirectional(layers.GRU(3, return_sequences=True))(frames)
    model = keras.Model(source, layers.GlobalMaxPooling1D()(layers.TimeDistributed(layers.Dense(5))(frames)))
    macs = 30 * (2 * 9 + 2 * 4) + 2 * 30 * 16 + 30 * 36 + 2 * 6 * 3 * 3 * 11 + 6 * 30
    model.compile("adam", "mse", metrics=["mae"])
    model.optimizer.build(model.trainable_variables)
    model.save_weights(tmp_path / "a.weights.h5")
    for source in [*every_form(model, tmp_path), tmp_path / "a.weights.h5"]:
        counts = [audit(source, rules=f"dcase{year}").parameters for year in (2021, 2024, 2020)]
        assert counts == [model.count_params() - left_out for left_out in (0, 8, 16)]
        assert audit(source).macs == (None if source == tmp_path / "a.weights.h5" else macs)


def test_a_lambda_layer_leaves_the_macs_unknown(keras, tmp_path):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Lambda(lambda x: x * 2), keras.layers.Dense(2)])
    for source in every_form(model, tmp_path):
        verdict = audit(source, rules="dcase2024")
        assert (verdict.parameters, verdict.macs, verdict.within_budget) == (10, None, None)


def test_a_subclassed_model_is_counted(keras, tmp_path):
    class Mine(keras.Model):
        def __init__(self):
            super().__init__()
            self.first, self.norm = keras.layers.Dense(3), keras.layers.BatchNormalization()

        def call(self, inputs):
            return self.norm(self.first(inputs))

    model = Mine()
    model(np.ones((1, 4)))
    model.save_weights(tmp_path / "a.weights.h5")
    for source in (model, tmp_path / "a.weights.h5"):
        assert (audit(source).parameters, audit(source, rules="dcase2020").parameters) == (27, 15)


@pytest.fixture
def tfmot(monkeypatch):
    monkeypatch.setenv("TF_USE_LEGACY_KERAS", "1")
    return pytest.importorskip("tensorflow_model_optimization")


def test_pruning_and_clustering_count_as_they_will_be_stripped(tfmot, tmp_path):
    pruned = tfmot.sparsity.keras.prune_low_magnitude(small_network(tf_keras))
    _, mask, _ = pruned.layers[-1].pruning_vars[0]
    mask.assign(np.arange(5_760).reshape(mask.shape) % 10 == 0)
    clustered = tfmot.clustering.keras.cluster_weights(small_network(tf_keras), 4)
    for model, nonzero in ((pruned, 144 + 576), (clustered, 144 + 5_760)):
        for source in every_form(model, tmp_path):
            verdict = audit(source)
            assert (verdict.parameters, verdict.size_bytes, verdict.macs) == (5_922, 4 * nonzero, 31_680)
    assert audit(pruned).official.size_bytes > 4 * 5_922


def test_an_export_differs_from_its_source_in_labelled_units(tfmot, cli, tmp_path):
    import tensorflow as tf

    model = small_network(tf_keras)
    model.set_weights([weights + 0.1 for weights in model.get_weights()])
    aware = tfmot.quantization.keras.quantize_model(model)
    converter = tf.lite.TFLiteConverter.from_keras_model(aware)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    (tmp_path / "a.tflite").write_bytes(converter.convert())
    for source in (*every_form(aware, tmp_path), tmp_path / "a.tflite"):
        verdict = audit(source, rules="dcase2022")
        assert (verdict.parameters, verdict.size_bytes, verdict.macs) == (5_922, 5_904 + 4 * 18, 31_680)
    before, after = (cli("audit", tmp_path / name, "--rules", "dcase2022").stdout for name in ("a.h5", "a.tflite"))
    assert "official figure: 5,922 parameters (NeSsi counts trainable values, not bytes" in before
    assert 'MACs (NeSsi calls these bytes "parameters"' in after


@pytest.mark.parametrize(("mode", "kernel_bytes"), [("int8", 1), ("int4", 0.5), ("float8", 4)])
def test_a_quantised_model_counts_its_values_and_not_their_scales(tmp_path, mode, kernel_bytes):
    keras = pytest.importorskip("keras")
    model = keras.Sequential([keras.Input((20,)), keras.layers.Dense(7), keras.layers.Dense(4, use_bias=False)])
    model.quantize(mode)
    model.save(tmp_path / "a.keras")
    model.save_weights(tmp_path / "a.weights.h5")
    for source in (model, tmp_path / "a.keras", tmp_path / "a.weights.h5"):
        verdict = audit(source, rules="dcase2024")
        assert (verdict.parameters, verdict.size_bytes) == (168 + 7, 168 * kernel_bytes + 28)


def test_keras_own_layers_have_their_macs(tmp_path):
    keras = pytest.importorskip("keras")
    layers, source = keras.layers, keras.Input((13, 11, 1))
    maps = layers.Conv2D(4, 3)(layers.AutoContrast()(layers.CenterCrop(8, 5)(layers.Resizing(8, 8)(source))))
    frames = layers.EinsumDense("abc,cd->abd", (None, 5))(layers.Reshape((6, 12))(maps))
    frames = layers.MultiHeadAttention(2, 3)(frames, layers.Cropping1D(1)(frames))
    frames = layers.RNN(layers.GRUCell(2))(layers.Attention()([frames, frames]))
    keras.Model(source, layers.Dot(1)([frames, frames])).save(tmp_path / "a.keras")
    attention = 2 * 3 * (2 * 6 * 5 + 2 * 4 * 5 + 2 * 6 * 4)
    assert audit(tmp_path / "a.keras").macs == 18 * 36 + 6 * 60 + attention + 36 * 10 + 6 * 6 * 7 + 2
