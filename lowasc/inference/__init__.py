"""Audio files to predictions and events, with a system or with a .tflite file alone."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lowasc.inference.detecting import detect
    from lowasc.inference.events import EventRules
    from lowasc.inference.predicting import predict
    from lowasc.inference.predictors import locate_model
    from lowasc.inference.thresholds import set_thresholds

__all__ = ["EventRules", "detect", "locate_model", "predict", "set_thresholds"]

_HOMES = dict(zip(__all__, ("events", "detecting", "predictors", "predicting", "thresholds"), strict=True))


def __getattr__(name: str) -> object:
    """`firmware` needs only this package's small modules, and should not wait for the audio libraries."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
