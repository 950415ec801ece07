"""Follow a Keras model's stored configuration from its inputs to its outputs."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from lowasc.audit.flow import Flow, Step
from lowasc.audit.inventory import Shape
from lowasc.audit.readers.keras_layers import ELEMENTWISE, SAME_SHAPE, Config, cost_of, kind_of, merged_biases
from lowasc.errors import InputError

_Reference = tuple[str, int, int]  # a layer, which of its calls, and which of that call's outputs


def layers_of(model: Config) -> list[Config]:
    """The layers of a Sequential or functional model; none for a single layer or a subclassed model."""
    config = model.get("config") or {}
    if isinstance(config, list):  # a Sequential model of Keras 2.2.2 or earlier
        return config
    return config.get("layers", []) if model.get("class_name") == "Sequential" or "output_layers" in config else []


def layers_by_name(model: Config, prefix: str = "") -> dict[str, Config]:
    """With the names of nested models before them."""
    found = {prefix + name_of(layer): layer for layer in layers_of(model)}
    return found | {
        name: inner for outer, layer in found.items() for name, inner in layers_by_name(layer, f"{outer}/").items()
    }


def trace(model: Config, input_shape: Shape | None) -> Flow:
    """Steps are named as their layers are, with the names of nested models before them."""
    tracer = _Tracer(input_shape)
    tracer.flow.outputs = list(tracer.model(model, "", []))
    tracer.flow.sizes = {key: (None if shape is None else math.prod(shape), 4) for key, shape in tracer.shapes.items()}
    return tracer.flow


class _Tracer:
    def __init__(self, input_shape: Shape | None) -> None:
        self.flow = Flow()
        self.shapes: dict[Hashable, Shape | None] = {}
        self.input_shape = input_shape

    def model(self, model: Config, prefix: str, inputs: Sequence[Hashable]) -> Sequence[Hashable]:
        layers = layers_of(model)
        if model["class_name"] != "Sequential":
            return self._functional(model["config"], prefix, inputs)
        inputs = inputs or [self._input(layers[0])]
        for layer in layers:
            if layer["class_name"] != "InputLayer":
                self._learn(inputs[0], (layer.get("build_config") or {}).get("input_shape"))
                inputs = self._call(layer, prefix, inputs)
        return inputs

    def _functional(self, config: Config, prefix: str, inputs: Sequence[Hashable]) -> Sequence[Hashable]:
        layers = {name_of(layer): layer for layer in config["layers"]}
        entries = [name for (name, _, _), _ in _references(config["input_layers"])]
        results: dict[str, list[Sequence[Hashable]]] = {name: [] for name in layers}
        for position, name in enumerate(entries):
            results[name].append([inputs[position] if inputs else self._input(layers[name])])
        # Some versions of Keras number a nested model's calls from 1.
        first_calls: dict[str, int] = {}
        for (name, call, _), _ in _references(
            [config["output_layers"], *(layer["inbound_nodes"] for layer in layers.values())]
        ):
            first_calls[name] = min(call, first_calls.get(name, 1)) if layers_of(layers[name]) else 0

        def is_ready(reference: _Reference) -> bool:
            return reference[1] - first_calls[reference[0]] < len(results[reference[0]])

        def tensor(reference: _Reference, recorded: Any) -> Hashable:
            name, call, position = reference
            outputs = results[name][call - first_calls[name]]
            key = outputs[position] if position < len(outputs) else self._new(None)
            self._learn(key, recorded)
            return key

        waiting = [(name, list(_references(node))) for name, layer in layers.items() for node in layer["inbound_nodes"]]
        while waiting:  # a shared layer's later calls may wait for layers that are listed after it
            later: list[tuple[str, list[tuple[_Reference, Any]]]] = []
            for name, sources in waiting:
                if all(is_ready(reference) for reference, _ in sources) and not (later and later[-1][0] == name):
                    results[name].append(self._call(layers[name], prefix, [tensor(*source) for source in sources]))
                else:
                    later.append((name, sources))
            if len(later) == len(waiting):
                raise InputError("its layers are connected in a circle")
            waiting = later
        return [tensor(*source) for source in _references(config["output_layers"])]

    def _call(self, layer: Config, prefix: str, inputs: Sequence[Hashable]) -> Sequence[Hashable]:
        name = prefix + name_of(layer)
        if layers_of(layer):
            return self.model(layer, f"{name}/", inputs)
        shape, macs, channels = cost_of(layer, [self.shapes[key] for key in inputs])
        kind, outputs = kind_of(layer), [self._new(shape)]
        in_place = bool(SAME_SHAPE.fullmatch(kind)) or kind in (*ELEMENTWISE, "Flatten", "Reshape")
        if layer["config"].get("activation") not in (None, "linear"):  # no batch norm folds through it
            channels = 0
        self.flow.steps.append(Step(name, kind, inputs, outputs, macs, channels, in_place, merged_biases(layer)))
        if layer["config"].get("stateful"):
            self.flow.state.append((layer["config"].get("units", 0) * (1 + (kind == "LSTM")), 4))
        return outputs

    def _input(self, layer: Config) -> Hashable:
        config = layer["config"]
        declared = config.get("batch_shape") or config.get("batch_input_shape")
        declared = declared or (layer.get("build_config") or {}).get("input_shape")
        if given := self.input_shape:
            self.input_shape = None  # it is for the first input
            if declared and (
                len(declared) != len(given)
                or any(old not in (None, new) for old, new in zip(declared[1:], given[1:], strict=True))
            ):
                raise InputError(f"its input has the shape {tuple(declared)}, which {given} does not fit")
        key = self._new(None)
        self._learn(key, given or declared)
        return key

    def _new(self, shape: Shape | None) -> Hashable:
        self.shapes[key := len(self.shapes)] = shape
        return key

    def _learn(self, key: Hashable, recorded: Any) -> None:
        """Newer files record each layer's input shape, which bridges the layers whose output cannot be worked out."""
        if recorded and all(isinstance(length, int) and length > 0 for length in recorded[1:]):
            self.shapes[key] = tuple(recorded[1:])


def name_of(layer: Config) -> str:
    return layer.get("name") or layer["config"]["name"]


def _references(value: Any) -> Iterator[tuple[_Reference, Any]]:
    """The tensors that a call's arguments mention, each with its shape if that is recorded."""
    if isinstance(value, dict) and "keras_history" in value:
        yield tuple(value["keras_history"]), value.get("shape")
    elif isinstance(value, list) and [type(part) for part in value[:3]] == [str, int, int]:
        if value[0] != "_CONSTANT_VALUE":
            yield tuple(value[:3]), None
        yield from _references(value[3:])
    elif isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _references(part)
