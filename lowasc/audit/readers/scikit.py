"""Fitted scikit-learn mixtures, support vector machines and linear models, alone or in a pipeline."""

import math
from typing import Any

import numpy as np

from lowasc.audit.inventory import Inventory, Layer, Shape, Weights
from lowasc.errors import InputError


def read_estimator(estimator: Any, input_shape: Shape | None) -> Inventory:
    steps = [step for _, step in getattr(estimator, "steps", [("", estimator)]) if step not in (None, "passthrough")]
    # A classifier sees one vector a clip; a mixture usually scores every frame.
    vectors = math.prod(input_shape[:-1]) if input_shape else None if hasattr(steps[-1], "covariance_type") else 1
    layers = []
    for step in steps:
        arrays, macs = _arrays_and_macs(step)
        for index, (name, values) in enumerate(arrays.items()):
            weights = Weights.of(values.toarray() if hasattr(values, "toarray") else np.asarray(values))
            cost = 0 if index or not macs else vectors and vectors * macs
            layers.append(Layer(name, type(step).__name__, (weights,), cost))
    return Inventory(tuple(layers), why_no_macs="give input_shape=(frames, features)")


def _arrays_and_macs(step: Any) -> tuple[dict[str, Any], int]:
    """What prediction needs, and the MACs for one vector."""
    kind = type(step).__name__
    if not any(name.endswith("_") for name in vars(step)):
        raise InputError(f"the {kind} is not fitted")
    if hasattr(step, "covariance_type"):
        (components, features), spreads = step.means_.shape, step.covariances_
        products = 2 * features  # with the value and with its square
        if step.covariance_type in ("full", "tied"):  # a symmetric matrix is stored as one triangle
            spreads = spreads[..., *np.triu_indices(features)]
            products = features * (features + 1) // 2 + features
        return {"means": step.means_, "covariances": spreads, "weights": step.weights_}, components * products
    if hasattr(step, "coef_"):  # a linear SVM too, which needs no support vectors
        return {"coefficients": step.coef_, "intercepts": step.intercept_} | _platt(step), math.prod(step.coef_.shape)
    if hasattr(step, "support_vectors_") and step.kernel != "precomputed":
        arrays = {"support vectors": step.support_vectors_, "dual coefficients": step.dual_coef_}
        macs = sum(math.prod(values.shape) for values in arrays.values())
        return arrays | {"intercepts": step.intercept_} | _platt(step), macs
    if kind in ("StandardScaler", "MinMaxScaler", "MaxAbsScaler"):
        names = ("mean_", "min_", "scale_")
        return {name[:-1]: getattr(step, name) for name in names if getattr(step, name, None) is not None}, 0
    if kind == "PCA":
        return {"components": step.components_, "mean": step.mean_}, step.components_.size
    raise InputError(f"cannot audit a {kind}: only mixtures, SVMs, linear models, scalers and PCA are supported")


def _platt(step: Any) -> dict[str, Any]:
    if getattr(step, "probability", False) is not True:
        return {}
    return {"probability calibration": np.concatenate([step.probA_, step.probB_])}
