"""Classifiers by name. Importing this package does not import torch; building a classifier does."""

from lowasc.models.catalogue import MODELS, ModelSpec, Shape, build_classifier, model_named, own_model

__all__ = ["MODELS", "ModelSpec", "Shape", "build_classifier", "model_named", "own_model"]
