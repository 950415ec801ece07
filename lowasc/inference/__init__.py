"""Audio files to predictions, with a system or with a .tflite file alone."""

from lowasc.inference.detecting import detect
from lowasc.inference.events import EventRules
from lowasc.inference.predicting import predict
from lowasc.inference.predictors import locate_model
from lowasc.inference.thresholds import set_thresholds

__all__ = ["EventRules", "detect", "locate_model", "predict", "set_thresholds"]
