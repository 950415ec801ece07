"""Finds activations that a model spells out in several operators, by what they compute rather than how."""

import math
from collections.abc import Callable

import numpy as np

from lowasc.conversion.draft import Draft, activation_of, make_options

_GRID = np.concatenate([np.linspace(-8, 8, 161), [-1e3, -30, 30, 1e3]])
_TOLERANCE = 1e-4  # above the error of our erf, and below the difference between the two GELUs
_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "TANH": np.tanh,
    "RELU6": lambda x: np.clip(x, 0, 6),
}
_NAMED: list[tuple[str, bool | None, np.ndarray]] = [
    ("GELU", False, _GRID * (1 + np.vectorize(math.erf)(_GRID / math.sqrt(2))) / 2),
    ("GELU", True, _GRID * (1 + np.tanh(math.sqrt(2 / math.pi) * (_GRID + 0.044715 * _GRID**3))) / 2),
    ("HARD_SWISH", None, _GRID * np.clip(_GRID + 3, 0, 6) / 6),
]


def name_activations(draft: Draft) -> None:
    """Follow each chain that is a function of one tensor, value by value, and replace it if it is a known one."""
    curves: dict[int, dict[int, np.ndarray]] = {}  # a tensor's values on the grid, by the tensor it is a function of
    for operator in list(draft.operators):
        if (function := _FUNCTIONS.get(draft.kind(operator))) is None:
            continue
        constants = {tensor: values for tensor in operator.inputs if (values := draft.constant(tensor)) is not None}
        computed = [curves.get(tensor, {}) | {tensor: _GRID} for tensor in operator.inputs if tensor not in constants]
        if (
            not computed
            or any(values.size > 1 for values in constants.values())
            or activation_of(operator) not in (0, 3)
        ):
            continue
        output = operator.outputs[0]
        for root in sorted(set.intersection(*map(set, computed)))[-12:]:  # no known chain is longer
            operands = (
                constants[tensor].item() if tensor in constants else _GRID if tensor == root else curves[tensor][root]
                for tensor in operator.inputs
            )
            with np.errstate(all="ignore"):
                curve = np.clip(function(*operands), 0, 6) if activation_of(operator) else function(*operands)
            curves.setdefault(output, {})[root] = curve
        for root, curve in curves.get(output, {}).items() if draft.kind(operator) == "MUL" else ():
            if (found := _known(curve)) and draft.shape(root) == draft.shape(output):
                draft.layer = operator.layer
                draft.replace(operator, draft.make_operator(found[0], [root], output, found[1]))
                break


def _known(curve: np.ndarray) -> tuple[str, object] | None:
    """The operator that computes `curve`, and its options."""
    for kind, approximate, values in _NAMED:
        if np.allclose(curve, values, rtol=1e-5, atol=_TOLERANCE):
            return kind, None if approximate is None else make_options("Gelu", approximate=approximate)
    return None
