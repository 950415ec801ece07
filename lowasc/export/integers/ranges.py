"""The values that each tensor takes."""

from collections.abc import Mapping, Sequence

import numpy as np

from lowasc.conversion.draft import Draft
from lowasc.inference.interpreter import Interpreter

Ranges = dict[int, tuple[float, float]]  # the lowest and the highest value, by tensor


def measure_extremes(draft: Draft, *example_sets: Sequence[np.ndarray]) -> list[Ranges]:
    """For each set of examples, the extremes over all of them. A moving average would clip the loudest clips."""
    draft.drop_unused()
    made = (tensor for operator in draft.operators for tensor in operator.outputs)
    tensors, outputs = (
        [tensor for tensor in (*draft.graph.inputs, *made) if draft.is_float32(tensor)],
        draft.graph.outputs,
    )
    draft.graph.outputs = [*tensors, *(tensor for tensor in outputs if not draft.is_float32(tensor))]
    interpreter = Interpreter(draft.to_bytes())
    draft.graph.outputs = outputs
    starts = np.cumsum([0, *(np.prod(draft.shape(tensor), dtype=int) for tensor in tensors[:-1])])
    found = []
    for examples in example_sets:
        lows, highs = np.full(len(tensors), np.inf), np.full(len(tensors), -np.inf)
        for results in interpreter.run_each(examples):
            values = np.concatenate(results[: len(tensors)], axis=None)
            lows = np.minimum(lows, np.minimum.reduceat(values, starts))
            highs = np.maximum(highs, np.maximum.reduceat(values, starts))
        found.append(dict(zip(tensors, zip(lows.tolist(), highs.tolist(), strict=True), strict=True)))
    return found


def recall(draft: Draft, known: Mapping[str, tuple[float, float]]) -> Ranges:
    """The ranges that were stored under the names of the source's values."""
    places = {id(tensor): place for place, tensor in enumerate(draft.graph.tensors)}
    return {
        places[id(tensor)]: known[name]
        for name, tensor in draft.values.items()
        if name in known and id(tensor) in places
    }


def stretched(ranges: Ranges, factor: float) -> Ranges:
    return {tensor: (low * factor, high * factor) for tensor, (low, high) in ranges.items()}


def joined(first: Ranges, second: Ranges) -> Ranges:
    """Ranges that hold both, wherever the second is finite."""
    both = {tensor: (*span, *second[tensor]) for tensor, span in first.items() if tensor in second}
    return first | {tensor: (min(ends), max(ends)) for tensor, ends in both.items() if np.isfinite(ends).all()}
