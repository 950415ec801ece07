"""Keras files: the .keras archive, and HDF5 with or without the model's configuration."""

import io
import json
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from firmware_export.model_files import unpacking_limit
from lowasc.audit.inventory import Inventory, Shape
from lowasc.audit.readers.keras import keras_inventory, variable_name
from lowasc.audit.readers.keras_graph import layers_of, name_of
from lowasc.audit.readers.keras_layers import Config, kind_of
from lowasc.audit.readers.keras_quantised import Variables, name_quantised
from lowasc.errors import InputError

_TRAINING_STATE = re.compile(r"(optimizer|optimizer_weights|_?(compiled?_)?metrics|_?compiled?_loss|_?loss_tracker)/")
_NORM_NAMES = ("gamma", "beta", "moving_mean", "moving_variance")


def read_keras(path: Path, input_shape: Shape | None, *, is_archive: bool) -> Inventory:
    source: Any = path
    text = "{}"
    if is_archive:
        with zipfile.ZipFile(path) as archive:
            text = archive.read("config.json").decode()
            source = io.BytesIO(archive.read("model.weights.h5"))
    with h5py.File(source, "r", locking=False) as file:
        arrays = _arrays(file, unpacking_limit(path.stat().st_size))
        config = json.loads(file.attrs.get("model_config", text))
        is_named = "model_weights" in file or any(name.startswith("layer_names") for name in file.attrs)
        if not is_named and "vars" not in file:
            raise InputError("it is HDF5, but holds no Keras model or weights")
    variables = _by_name(arrays, config) if is_named else _by_position(arrays, config)
    return keras_inventory(config, variables, input_shape)


def _arrays(file: h5py.File, limit: int) -> dict[str, np.ndarray]:
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    if any(isinstance(link, h5py.ExternalLink) for link in links.values()):
        raise InputError("it links to other files, which are never opened")
    datasets: dict[object, tuple[str, h5py.Dataset]] = {}
    for name, link in links.items():
        if (
            isinstance(link, h5py.HardLink)
            and not _TRAINING_STATE.match(name)
            and isinstance(entry := file[name], h5py.Dataset)
        ):
            if entry.external or entry.is_virtual:
                raise InputError(f"{name} keeps its values in other files, which are never opened")
            datasets.setdefault(entry.id, (name, entry))  # two links to one dataset are a shared tensor
    if sum(entry.nbytes for _, entry in datasets.values()) > limit:
        raise InputError(f"its tensors unpack to more than {limit:,} B, the limit for a file of its size")
    arrays = {name: np.asarray(entry[()]) for name, entry in datasets.values()}
    # Keras stores bfloat16 as two opaque bytes. Read as float16, it has the same width and the same zeros.
    return {
        name: values.view(np.float16) if values.dtype == "V2" else values
        for name, values in arrays.items()
        if values.dtype.kind in "biufV"
    }


def _by_name(arrays: Mapping[str, np.ndarray], config: Config) -> dict[str, Variables]:
    """The older layout: <layer>/<the variable's full name>, which holds the layer's name within a nested model."""
    known = {name for _, name, _ in _places(config, "", "")}
    variables: dict[str, Any] = defaultdict(list)
    for path, values in arrays.items():
        parts = path.removeprefix("model_weights/").split("/")
        prefixes = ("/".join(parts[:length]) for length in range(len(parts) - 1, 0, -1))
        layer = next((prefix for prefix in prefixes if prefix in known), parts[0])  # a layer's name may hold slashes
        for part in parts[1:-1]:
            layer = f"{layer}/{part}" if f"{layer}/{part}" in known else layer
        variables[layer].append((variable_name(path), values))
    return variables


def _by_position(arrays: Mapping[str, np.ndarray], config: Config) -> dict[str, Variables]:
    """The newer layout: layers/<class>/vars/<number>, in which no variable has a name."""
    places = {place: (name, kind) for place, name, kind in _places(config, "", "")}
    groups = defaultdict(list)
    for path, values in sorted(arrays.items(), key=lambda item: (item[0].rpartition("/")[0], len(item[0]), item[0])):
        place = path.replace("_layer_checkpoint_dependencies", "layers").rpartition("vars/")[0].rstrip("/")
        groups[place].append(values)
    variables: dict[str, Any] = defaultdict(list)
    for place, group in groups.items():
        owner = place.removesuffix("/layer")
        while places and owner and owner not in places:
            owner = owner.rpartition("/")[0]
        layer, kind = places.get(owner, (place.removesuffix("/layer").replace("layers/", "") or "(model)", ""))
        variables[layer] += _named(
            re.sub(r"_\d+$", "", place.rpartition("/")[2]), kind, group, groups.get(f"{place}/layer", [])
        )
    return variables


def _places(model: Config, place: str, prefix: str) -> Iterator[tuple[str, str, str]]:
    """Each layer's group in the newer layout, with its name and kind."""
    seen: Counter[str] = Counter()
    for layer in layers_of(model):
        words = re.sub("(.)([A-Z][a-z]+)", r"\1_\2", layer["class_name"].rpartition(">")[2])
        group = re.sub("([a-z])([A-Z])", r"\1_\2", words).lower()
        own_place = f"{place}layers/{group}" + f"_{seen[group]}" * (seen[group] > 0)
        seen[group] += 1
        yield own_place, prefix + name_of(layer), kind_of(layer)
        yield from _places(layer, f"{own_place}/", f"{prefix}{name_of(layer)}/")


def _named(group_name: str, kind: str, group: list[np.ndarray], wrapped: list[np.ndarray]) -> Variables:
    """Name variables by the order in which their class makes them. A wrapper repeats some of the `wrapped` layer's."""
    third = len(group) // 3
    if group_name == "prune_low_magnitude":  # kernels, masks, thresholds, the step
        return [*(("mask", mask) for mask in group[third : 2 * third]), ("pruning_step", group[-1])]
    if group_name == "cluster_weights":  # kernels, centroids, indices
        names = [
            f"{name}_{index}" for name in ("kernel", "cluster_centroids", "pulling_indices") for index in range(third)
        ]
        return list(zip(names, group, strict=True))
    if group_name.startswith(("quantize_wrapper", "quantize_layer")):  # trained variables, kernels, the step, ranges
        kernels: list[np.ndarray] = []
        for values in group:
            if values.ndim > 1 and not any(np.array_equal(values, other) for other in (*kernels, *wrapped)):
                kernels.append(values)
        return [*(("kernel", kernel) for kernel in kernels), ("optimizer_step", np.zeros((), np.int32))]
    if quantised := name_quantised(group):
        return quantised
    # Where a subclassed model hides the class, four equal vectors that end in a variance are batch norm.
    looks_like_norm = not kind and len(group) == 4 and {values.shape for values in group} == {(group[0].size,)}
    if (
        kind == "BatchNormalization"
        or group_name == "batch_normalization"
        or (looks_like_norm and (group[3] > 0).all())
    ):
        return list(zip(_NORM_NAMES[-len(group) :], group, strict=False)) + [("other", values) for values in group[4:]]
    return [(str(index), values) for index, values in enumerate(group)]
