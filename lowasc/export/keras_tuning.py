"""Pruning, clustering and quantisation-aware tuning of a Keras 2 model, by tensorflow-model-optimization."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow_model_optimization as tfmot
import tf_keras

from lowasc.errors import InputError
from lowasc.export.examples import ExampleSet
from lowasc.export.keras_files import KerasModel
from lowasc.export.keras_rebuilding import Layer, strip_wrappers
from lowasc.export.quiet import converting
from lowasc.progress import note

_BATCH = 16
_LEAST_STEPS = 4  # an epoch; masks are updated between steps
_PRUNING_SHARE = 0.6  # of the steps; the rest let the network recover
_SMALL_SHARE = 0.02  # of all kernel values; pruning a layer below it saves little and harms much
_FINE_RATE = 0.1  # of the learning rate, for the stages after pruning
_NORM_MOMENTUM = 0.9  # Keras's 0.99 would leave the statistics behind in so few steps
# The library rewrites these into other layers, which cannot be turned back into plain ones.
_REWRITTEN = (tf_keras.layers.SeparableConv1D, tf_keras.layers.SeparableConv2D, tf_keras.Model)


def kernel_layers(model: KerasModel) -> list[Layer]:
    """The dense and convolution layers, also of nested models. The library spares depthwise ones."""
    kinds = (tf_keras.layers.Dense, tf_keras.layers.Conv1D, tf_keras.layers.Conv2D)
    return [layer for layer in model.submodules if type(layer) in kinds]


def kernel_size(layer: Layer) -> int:
    return math.prod(layer.kernel.shape)


def unused_biases(model: KerasModel) -> int:
    """The number of values in the biases of dense layers that are all zero."""
    dense = (layer for layer in kernel_layers(model) if isinstance(layer, tf_keras.layers.Dense))
    return sum(layer.units for layer in dense if layer.use_bias and not np.any(layer.bias))


def layers_to_prune(model: KerasModel, zeros: int) -> list[Layer]:
    """All kernel layers, or only the large ones if those can give `zeros` and keep most of what they would keep."""
    layers = kernel_layers(model)
    total = sum(map(kernel_size, layers))
    large = [layer for layer in layers if kernel_size(layer) >= _SMALL_SHARE * total]
    return large if sum(map(kernel_size, large)) - zeros >= 0.75 * (total - zeros) else layers


@dataclass(frozen=True)
class Tuner:
    name: str
    examples: ExampleSet
    from_logits: bool
    epochs: int
    learning_rate: float
    seed: int

    @property
    def steps(self) -> int:
        """In one epoch."""
        return max(math.ceil(self.examples.count / _BATCH), _LEAST_STEPS)

    def prune(self, model: KerasModel, zeros: int) -> KerasModel:
        """Gradually set at least `zeros` of the smallest kernel values to zero."""
        layers = layers_to_prune(model, zeros)
        sparsity = (zeros + len(layers)) / sum(map(kernel_size, layers))  # each layer rounds its own count
        last = max(int(_PRUNING_SHARE * self.epochs * self.steps), 1)
        schedule = tfmot.sparsity.keras.PolynomialDecay(0.0, sparsity, begin_step=0, end_step=last, frequency=1)
        wrapped = self._wrapped(model, layers, lambda layer: tfmot.sparsity.keras.prune_low_magnitude(layer, schedule))
        return self._tune(wrapped, "Pruning", self.epochs, 1, [tfmot.sparsity.keras.UpdatePruningStep()])

    def cluster(self, model: KerasModel, clusters: int) -> KerasModel:
        """Let each kernel hold only `clusters` distinct values. Zeros stay."""
        from tensorflow_model_optimization.python.core.clustering.keras.experimental.cluster import cluster_weights

        start = tfmot.clustering.keras.CentroidInitialization.KMEANS_PLUS_PLUS
        layers = [layer for layer in kernel_layers(model) if np.count_nonzero(layer.kernel) > clusters]

        def wrap(layer: Layer) -> Layer:
            return cluster_weights(layer, clusters, start, preserve_sparsity=not np.all(layer.kernel))

        return self._tune(self._wrapped(model, layers, wrap), "Clustering", self._fine_epochs, _FINE_RATE)

    def quantise(self, model: KerasModel, *, clustered: bool) -> KerasModel | None:
        """Tune with int8 rounding, keeping zeros and clusters. None if the library does not know some layer."""
        if any(isinstance(layer, _REWRITTEN) for layer in model.layers):
            return None
        schemes, sparse = tfmot.experimental.combine, not all(np.all(layer.kernel) for layer in kernel_layers(model))
        scheme = {}
        if clustered:
            scheme["scheme"] = schemes.Default8BitClusterPreserveQuantizeScheme(preserve_sparsity=sparse)
        elif sparse:
            scheme["scheme"] = schemes.Default8BitPrunePreserveQuantizeScheme()
        try:
            with converting(self.name):
                annotated = tfmot.quantization.keras.quantize_annotate_model(model)
                wrapped = tfmot.quantization.keras.quantize_apply(annotated, **scheme)
        except InputError:
            return None
        masks = {layer.name: layer.kernel.numpy() != 0 for layer in model.layers if layer in kernel_layers(model)}
        tuned = self._tune(wrapped, "Quantisation-aware tuning", self._fine_epochs, _FINE_RATE)
        # The clustering scheme passes over a kernel with few values a channel, whose zeros then drift a little.
        for layer in kernel_layers(tuned):
            layer.kernel.assign(layer.kernel * masks[layer.name])
        return tuned

    @property
    def _fine_epochs(self) -> int:
        return math.ceil(self.epochs / 3)

    def _wrapped(self, model: KerasModel, layers: Sequence[Layer], wrap: Callable[[Layer], Layer]) -> KerasModel:
        def clone(layer: Layer) -> Layer:
            if isinstance(layer, tf_keras.Model):
                return tf_keras.models.clone_model(layer, clone_function=clone)
            return wrap(layer) if layer in layers else layer

        with converting(self.name):
            tf_keras.utils.set_random_seed(self.seed)
            # New inputs free the batch axis.
            inputs = [tf_keras.Input(tensor.shape[1:], name=tensor.name) for tensor in model.inputs]
            return tf_keras.models.clone_model(model, inputs if len(inputs) > 1 else inputs[0], clone_function=clone)

    def _tune(
        self, model: KerasModel, stage: str, epochs: int, rate: float, callbacks: Sequence[Any] = ()
    ) -> KerasModel:
        with converting(self.name):
            for layer in model.submodules:
                if isinstance(layer, tf_keras.layers.BatchNormalization):
                    layer.momentum = min(layer.momentum, _NORM_MOMENTUM)
            schedule = tf_keras.optimizers.schedules.CosineDecay(rate * self.learning_rate, epochs * self.steps)
            loss = tf_keras.losses.SparseCategoricalCrossentropy(from_logits=self.from_logits)
            model.compile(tf_keras.optimizers.legacy.Adam(schedule), loss)
        for epoch in range(epochs):
            with converting(self.name):
                tf_keras.utils.set_random_seed(self.seed + epoch)
                history = model.fit(self._batches(epoch), steps_per_epoch=self.steps, callbacks=[*callbacks], verbose=0)
            note(f"{stage}, epoch {epoch + 1} of {epochs}: loss {history.history['loss'][-1]:.3f}")
        with converting(self.name):
            return strip_wrappers(model)

    def _batches(self, epoch: int) -> Iterator[tuple[tuple[np.ndarray, ...], np.ndarray]]:
        assert self.examples.targets is not None
        order = np.random.default_rng([self.seed, epoch]).permutation(self.examples.count)
        for rows in np.resize(order, (self.steps, _BATCH)):
            yield tuple(self.examples.take(rows)), self.examples.targets[rows]
