"""A Keras model's inventory, from its configuration and its variables by layer. Keras itself is never imported."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lowasc.audit.counting import stored_bytes
from lowasc.audit.flow import Flow
from lowasc.audit.inventory import Inventory, Official, Role, Shape, Weights
from lowasc.audit.readers.keras_graph import layers_by_name, layers_of, trace
from lowasc.audit.readers.keras_layers import FRONT_END, Config
from lowasc.audit.readers.keras_quantised import SCALING, Variables, packed_kernel
from lowasc.audit.readers.named_tensors import layers_without_graph
from lowasc.errors import InputError

# What the wrappers of tensorflow-model-optimization keep for training alone.
_BOOKKEEPING = re.compile(
    r"(mask|threshold)(_\d+)?|\w+_(min|max|step)|(cluster_centroids|pulling_indices)\w*|seed_generator_state"
)


def read_live_keras(model: Any, input_shape: Shape | None) -> Inventory:
    if not model.weights:
        raise InputError("the Keras model has no weights yet: build it, or call it once")
    try:
        config = json.loads(model.to_json())
    except (NotImplementedError, TypeError):  # a subclassed model, or a custom layer that cannot describe itself
        config = {}
    variables, seen = defaultdict(list), set()
    for layer, variable in _live_variables(model, ""):
        if id(variable) not in seen:
            seen.add(id(variable))
            variables[layer].append((variable_name(variable.name), np.asarray(variable.numpy())))
    return keras_inventory(config, variables, input_shape)


def _live_variables(model: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for layer in model.layers:
        if hasattr(layer, "layers"):
            yield from _live_variables(layer, f"{prefix}{layer.name}/")
        else:
            yield from ((prefix + layer.name, variable) for variable in layer.weights)
    metrics = {id(variable) for metric in getattr(model, "metrics", ()) for variable in metric.variables}
    yield from ((prefix[:-1] or model.name, variable) for variable in model.weights if id(variable) not in metrics)


def variable_name(path: str) -> str:
    return path.rpartition("/")[2].partition(":")[0]


def keras_inventory(config: Config, variables: Mapping[str, Variables], input_shape: Shape | None) -> Inventory:
    flow = trace(config, input_shape) if layers_of(config) else None
    kinds = {step.layer: step.kind for step in flow.steps} if flow else {}
    configs = layers_by_name(config)
    weights = {
        layer: _weights(_stripped(stored), kinds.get(layer, ""), configs.get(layer, {}))
        for layer, stored in variables.items()
    }
    weights = {layer: stored for layer, stored in weights.items() if stored}
    inventory = Inventory(layers_without_graph(weights))
    if flow:
        inventory = Inventory(
            tuple(flow.layers(weights)),
            flow.peak(in_bytes=False),
            flow.peak(in_bytes=True),
            why_no_macs=_why_no_macs(flow),
        )
    quantised = {layer for layer, stored in variables.items() if any(name == "optimizer_step" for name, _ in stored)}
    layers = (replace(layer, precision="int8") if layer.name in quantised else layer for layer in inventory.layers)
    return replace(inventory, layers=tuple(layers), official=_official(variables, weights))


def _why_no_macs(flow: Flow) -> str:
    step = next((step for step in flow.steps if step.macs is None), None)
    if step is None or any(flow.sizes[key][0] is None for key in flow.steps[0].inputs):
        return "its input has a free axis; give --input-shape"
    return f"the cost of its {step.kind} layer {step.layer!r} cannot be told from the file; audit a .tflite export"


def _stripped(variables: Variables) -> Variables:
    """The variables as they will be once pruning and clustering are applied and their wrappers are gone."""
    names = [name for name, _ in variables]
    if not any(name.endswith("_step") or name.startswith("pulling_indices") for name in names):
        return [(name, values) for name, values in variables if values.ndim or values.dtype.kind == "f"]
    kept = [(name, values) for name, values in variables if not _BOOKKEEPING.fullmatch(name)]
    untouched = list(range(len(kept)))
    for name, values in variables:
        target = next((index for index in untouched if kept[index][1].shape == values.shape), None)
        if target is None or not name.startswith(("mask", "pulling_indices")):
            continue
        kernel = kept[target][1]
        if name.startswith("mask"):
            kernel = np.where(values, kernel, 0)
        else:
            centroids = variables[names.index(name.replace("pulling_indices", "cluster_centroids"))][1]
            kernel = centroids[values.astype(int)] if centroids.ndim == 1 else np.ones_like(kernel)
        kept[target] = kept[target][0], kernel
        untouched.remove(target)
    return kept


def _weights(variables: Variables, kind: str, layer: Config) -> list[Weights]:
    roles: dict[str, Role] = {}
    if any(name == "moving_mean" for name, _ in variables):
        roles = {"gamma": "norm", "beta": "norm", "moving_mean": "statistic", "moving_variance": "statistic"}
    weights = []
    for place, (name, values) in enumerate(variables):
        role = "front end" if FRONT_END.fullmatch(kind) else roles.get(name)
        if name == "bias" or (kind in ("GRU", "Bidirectional") and name == "2"):  # these have two axes in some layers
            role = role or "vector"
        if not SCALING.fullmatch(name):
            weights.append(packed_kernel(variables[place:], layer) or Weights.of(values, role))
    return weights


def _official(variables: Mapping[str, Variables], weights: Mapping[str, Sequence[Weights]]) -> dict[str, Official]:
    """The 2020 and 2021 tools add up whatever each layer stores."""
    everything = [Weights.of(values) for stored in variables.values() for _, values in stored]
    counted = [tensor for stored in weights.values() for tensor in stored]
    size = stored_bytes(everything, skip_zeros=True)
    skipped = stored_bytes([tensor for tensor in counted if tensor.role not in ("kernel", "vector")], skip_zeros=True)
    is_wrapped = len(everything) != len(counted)
    explanation = "counts all that a layer stores, such as pruning masks and feature tables"
    nessi = Official(
        "NeSsi",
        "counts trainable values, not bytes, whatever their type",
        parameters=sum(tensor.count for tensor in counted if tensor.role not in ("statistic", "front end")),
    )
    return {
        "dcase2020": Official("the 2020 baseline's counter", explanation, size_bytes=size - skipped * (not is_wrapped)),
        "dcase2021": Official("the 2021 baseline's counter", explanation, size_bytes=size),
        **dict.fromkeys(("dcase2022", "dcase2023"), nessi),
    }
