"""Somebody's Keras model, converted by TensorFlow, with Keras as the judge of the result."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lowasc.conversion.draft import Draft
from lowasc.errors import InputError
from lowasc.export.examples import Data, Shape, fixed_shapes, load_data
from lowasc.export.keras_files import KerasModel, load_keras
from lowasc.export.keras_recurrence import cutting, splice
from lowasc.export.quiet import converting
from lowasc.export.source import Source, outside_source
from lowasc.inference.options import DataOptions


def keras_file_source(path: Path, options: DataOptions, input_shape: tuple[int, ...] | None) -> Source:
    model, name = load_keras(path), str(path)
    shapes = fixed_shapes(input_shapes(model, name=name), input_shape, model=name)
    return keras_source(model, load_data(options, shapes, partial(run_keras, model, name=name), model=name), name=name)


def input_shapes(model: KerasModel, *, name: str) -> list[Shape]:
    with converting(name):  # a model that was never built has none
        return [tuple(tensor.shape[1:]) for tensor in model.inputs]


def keras_source(model: KerasModel, data: Data, *, name: str) -> Source:
    layers = list({id(layer): layer for layer in _layers(model)}.values())
    for layer in layers:
        if getattr(layer, "stateful", False) and hasattr(layer, "unroll"):
            raise InputError(f"{name}: its layer {layer.name!r} cannot be converted: it keeps its state between clips")
        if hasattr(layer, "unroll"):  # for those that cannot be cut out
            layer.unroll, layer._could_use_gpu_kernel = True, False  # Keras 2 loops wherever cuDNN could
    try:
        draft = _convert(model, layers, data, name=name)
    except InputError as error:
        if layer := _named_in(str(error.__cause__), layers):
            raise InputError(
                f"{name}: its layer {layer!r} cannot be converted: TFLite has no operator for it"
            ) from error
        raise
    inputs = [tensor.name.partition(":")[0] for tensor in model.inputs]
    outputs = ["output"] if len(model.outputs) == 1 else [f"output_{index}" for index in range(len(model.outputs))]
    return outside_source(name, draft, data, run=partial(run_keras, model, name=name), names=(inputs, outputs))


def run_keras(model: KerasModel, examples: list[np.ndarray], *, name: str) -> list[np.ndarray]:
    """Each output for all examples, one at a time, since a model may be built for a batch of 1."""
    with converting(name):
        results = [_call(model, [row[None] for row in rows]) for rows in zip(*examples, strict=True)]
        return [np.concatenate(column, dtype=np.float32) for column in zip(*results, strict=True)]


def _call(model: KerasModel, inputs: list[object]) -> list[object]:
    import tensorflow as tf

    return tf.nest.flatten(model(inputs if len(inputs) > 1 else inputs[0], training=False))


def _convert(model: KerasModel, layers: list[Any], data: Data, *, name: str) -> Draft:
    with converting(name):
        import tensorflow as tf
        from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

        def with_cuts(*inputs: Any) -> list[Any]:
            stand_ins = iter(inputs[len(data.shapes) :])
            with cutting(layers, lambda shape: next(stand_ins)) as found:
                return [*_call(model, list(inputs[: len(data.shapes)])), *(cut.source for cut in found)]

        # A batch of exactly 1 leaves no operators that compute shapes.
        shapes = [(1, *shape) for shape in data.shapes]
        with cutting(layers, tf.zeros) as cuts:
            _call(model, list(map(tf.zeros, shapes)))
        signature = [tf.TensorSpec(shape) for shape in (*shapes, *(shape for cut in cuts for shape in cut.shapes))]
        traced = tf.function(with_cuts, autograph=False).get_concrete_function(*signature)
        frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
        draft = Draft(tf.lite.TFLiteConverter.from_concrete_functions([frozen]).convert())
    for operator in draft.operators:
        operator.layer = _named_in(draft.name(operator.outputs[0]), layers) or model.layers[-1].name
    splice(draft, cuts)
    return draft


def _layers(model: Any) -> Iterator[Any]:
    """All layers, also those within nested models and wrappers."""
    wrapped = (getattr(model, part, None) for part in ("layer", "forward_layer", "backward_layer"))
    for layer in (*getattr(model, "layers", ()), *filter(None, wrapped)):
        yield layer
        yield from _layers(layer)


def _named_in(text: str, layers: list[Any]) -> str | None:
    """The layer whose scope an operator's name lies in. Keras 3 numbers each scope."""
    names = {layer.name for layer in layers if not hasattr(layer, "layers")}
    for scope in re.findall(r"/([\w.-]+)(?=/)", text):
        if found := next((name for name in (re.sub(r"_1$", "", scope), scope) if name in names), None):
            return found
    return None
