"""Opens a Keras 2 or Keras 3 file, once its configuration is known to name no code. TensorFlow is imported late."""

import json
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from lowasc.audit.readers import read_inventory
from lowasc.errors import InputError
from lowasc.export.quiet import converting
from lowasc.extras import require_extra

KerasModel = Any  # of tf_keras, which is Keras 2, or of Keras 3

# Keras imports whichever module a file names, so only those that hold its own layers and their parts may be named.
_MODULES = re.compile(
    r"(tf_)?keras(\.(layers|models|initializers|regularizers|constraints|mixed_precision|dtype_policies|quantizers))?"
    r"|(tf_)?keras\.src\.((models|engine)\.(functional|sequential)|ops\.(numpy|nn)|layers\.core\.tf_op_layer)"
    r"|tensorflow_model_optimization\.python\.core\.(sparsity|clustering|quantization)\.keras(\.\w+)+"
)
_CLASSES = re.compile(r"[A-Z]\w*|__(keras_tensor|tensor|numpy|tuple|slice|ellipsis)__")
# These run stored code, call a function by its name, or open other files.
_UNSAFE_CLASSES = re.compile(
    r".*Lambda.*|.*Lookup|TextVectorization|TensorFlowOpLayer|Instance(Method|Property)|ClassMethod"
    r"|TFSMLayer|TorchModuleWrapper|JaxLayer|FlaxLayer"
)
_ARITHMETIC = re.compile(r"(__operators__|math|nn)\.\w+|(compat\.v1\.)?(concat|expand_dims|reshape|squeeze|transpose)")


def load_keras(path: Path) -> KerasModel:
    """The model, without any wrappers of tensorflow-model-optimization."""
    read_inventory(path, None)  # refuses a damaged file, and one that links to other files
    is_archive = zipfile.is_zipfile(path)
    version, config = _read_description(path, is_archive=is_archive)
    objects = list(_objects(config.get("config"), config))
    _refuse_code(path, objects)
    require_extra("keras", "tensorflow", "tf_keras", "tensorflow_model_optimization")
    with converting(path), tempfile.TemporaryDirectory() as folder:
        os.environ["KERAS_BACKEND"] = "tensorflow"
        # Keras tells the format from the suffix.
        copy = shutil.copyfile(path, Path(folder) / ("model.keras" if is_archive else "model.h5"))
        if version.startswith("3"):
            import keras

            return keras.saving.load_model(copy, compile=False, safe_mode=True)
        import tensorflow_model_optimization as tfmot
        import tf_keras

        from lowasc.export.keras_rebuilding import strip_wrappers

        with (
            tfmot.sparsity.keras.prune_scope(),
            tfmot.clustering.keras.cluster_scope(),
            tfmot.quantization.keras.quantize_scope(),
        ):
            return strip_wrappers(tf_keras.models.load_model(str(copy), compile=False))


def _read_description(path: Path, *, is_archive: bool) -> tuple[str, dict[str, Any]]:
    """The version of Keras that saved the file, and the model's configuration."""
    try:
        if is_archive:
            with zipfile.ZipFile(path) as archive:
                version, text = json.loads(archive.read("metadata.json"))["keras_version"], archive.read("config.json")
        else:
            with h5py.File(path, "r", locking=False) as file:
                version, text = file.attrs.get("keras_version", "2"), file.attrs["model_config"]
        return version.decode() if isinstance(version, bytes) else str(version), dict(json.loads(text))
    except (KeyError, ValueError, TypeError, OSError):
        raise InputError(f"{path}: holds no Keras layers, perhaps only weights; save it with model.save()") from None


def _objects(value: object, *found: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """`found`, then all within `value` that Keras would build an object from."""
    yield from found
    if isinstance(value, dict):
        if "class_name" in value:
            yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _objects(item)


def _refuse_code(path: Path, objects: list[dict[str, Any]]) -> None:
    for entry in objects:
        kind, settings = str(entry.get("class_name")), entry.get("config")
        settings = settings if isinstance(settings, dict) else {}
        arithmetic = kind in ("TFOpLambda", "SlicingOpLambda") and _ARITHMETIC.fullmatch(str(settings.get("function")))
        plain = arithmetic or (_CLASSES.fullmatch(kind) and not _UNSAFE_CLASSES.fullmatch(kind))
        if not (
            plain
            and _MODULES.fullmatch(str(entry.get("module") or "keras"))
            and entry.get("registered_name") in (None, kind)
        ):
            raise InputError(
                f"{path}: {settings.get('name', 'a part')!r} is a {kind!r}, and loading it would run code that "
                "the file holds or names; rebuild that part from Keras's own layers, or export the model to ONNX"
            )
