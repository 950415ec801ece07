"""A float32 graph with its constants in float16."""

from collections.abc import Sequence

import numpy as np

from lowasc.conversion.draft import Draft


def to_float16(draft: Draft, *, within: Sequence[int]) -> Draft:
    """Store at half width the constants that the tensors `within` depend on. Arithmetic stays float32."""
    widened: dict[int, int] = {}
    for operator in draft.ancestors(within):
        for place, tensor in enumerate(operator.inputs):
            if tensor not in widened and (half := _halved(draft.constant(tensor))) is not None:
                widened[tensor] = draft.add_tensor("widened", half.shape)
                stored = draft.add_constant(draft.name(tensor), half)
                draft.replace(
                    operator, draft.make_operator("DEQUANTIZE", [stored], widened[tensor], version=3), operator
                )
            operator.inputs[place] = widened.get(tensor, tensor)
    draft.changed()
    return draft


def _halved(values: np.ndarray | None) -> np.ndarray | None:
    """None for what must keep its width: an integer, a lone number such as an epsilon, or what float16 cannot hold."""
    if values is None or values.dtype != np.float32 or values.size <= 1:
        return None
    with np.errstate(over="ignore"):
        half = values.astype(np.float16)
    return half if np.abs(half - values).max() <= np.finfo(np.float16).eps * np.abs(values).max() else None
