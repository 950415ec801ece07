"""Projects whose network passes its input on, so that a test sees the features that C computed."""

import math

import numpy as np

from firmware_export.graph import Graph, Operator, Tensor
from firmware_export.metadata import Metadata
from firmware_export.project.files import make_project
from lowasc.features import Normalisation, describe_input


def passing_project(front_end, *, classes=None, **options):
    channels, bands, frames = front_end.shape
    size = math.prod(front_end.shape)
    tensors = (
        Tensor("features", (1, bands, frames, channels), np.dtype("float32")),
        Tensor("flat", (1, size), np.dtype("float32")),
    )
    graph = Graph(tensors, (Operator("RESHAPE", (0,), (1,), {"new_shape": (1, size)}),), (0,), (1,))
    unit = np.ones((channels, bands), np.float32)
    description = describe_input(front_end, Normalisation(0 * unit, unit))
    metadata = Metadata(classes or tuple(map(str, range(size))), 2, (description,))
    return make_project(graph, metadata, **{"self_test": False, **options})


def as_features(outputs, front_end):
    """(..., channels, bands, frames) from such a network's flat outputs."""
    channels, bands, frames = front_end.shape
    return np.moveaxis(outputs.reshape(*outputs.shape[:-1], bands, frames, channels), -1, -3)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 3000, shape).astype(np.int16)
