"""One small reader a format. Each is imported only when it is needed, since some bring a framework along."""

import os
from pathlib import Path

from lowasc.audit.inventory import Inventory, Shape
from lowasc.errors import InputError


def read_inventory(model: object, input_shape: Shape | None) -> Inventory:
    """The inventory of a path or a live object."""
    if isinstance(model, str | os.PathLike):
        from lowasc.audit.readers.files import read_path

        return read_path(Path(model), input_shape)
    ancestors = {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(model).__mro__}
    if "lowasc.System" in ancestors:
        from lowasc.audit.readers.system import read_system

        return read_system(model)  # type: ignore[arg-type]
    if "torch.Module" in ancestors:
        from lowasc.audit.readers.torch_module import read_module

        return read_module(model, input_shape)  # type: ignore[arg-type]
    if ancestors & {"keras.Model", "tf_keras.Model"}:
        from lowasc.audit.readers.keras import read_live_keras

        return read_live_keras(model, input_shape)
    if "sklearn.BaseEstimator" in ancestors:
        from lowasc.audit.readers.scikit import read_estimator

        return read_estimator(model, input_shape)
    raise InputError(
        f"cannot audit a {type(model).__name__}: pass paths, systems, torch modules, Keras models or "
        "scikit-learn estimators, each as an argument of its own"
    )
