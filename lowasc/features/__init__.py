"""Front ends, which turn audio into features, and the cache and normalisation of those features."""

from lowasc.features.cache import extract
from lowasc.features.cache_space import cache_folder
from lowasc.features.description import describe_input, restore_input
from lowasc.features.extraction import iterate_features
from lowasc.features.feature_set import FeatureSet
from lowasc.features.front_end import FrontEnd
from lowasc.features.names import front_end_named, name_of
from lowasc.features.normalisation import Normalisation
from lowasc.features.shapes import fit_to_input
from lowasc.features.stored import holds_features

__all__ = [
    "FeatureSet",
    "FrontEnd",
    "Normalisation",
    "cache_folder",
    "describe_input",
    "extract",
    "fit_to_input",
    "front_end_named",
    "holds_features",
    "iterate_features",
    "name_of",
    "restore_input",
]
