"""Rewrites that remove needless transposes and reshapes."""

import numpy as np

from lowasc.conversion.draft import Draft, Operator

REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX")


def _spell_as_reshape(draft: Draft, operator: Operator) -> bool:
    kind, source = draft.kind(operator), operator.inputs[0]
    if kind == "TRANSPOSE":
        order = draft.constant(operator.inputs[1])
        if order is None or not _keeps_order(draft.shape(source), order.tolist()):
            return False
    elif kind not in ("SQUEEZE", "EXPAND_DIMS"):
        return False
    draft.replace(operator, draft.make_reshape(source, operator.outputs[0]))
    return True


def _merge_reshapes(draft: Draft, operator: Operator) -> bool:
    if draft.kind(operator) != "RESHAPE":
        return False
    source, result = operator.inputs[0], operator.outputs[0]
    if earlier := draft.producer(source, "RESHAPE"):
        draft.replace(operator, draft.make_reshape(earlier.inputs[0], result))
    elif draft.shape(source) != draft.shape(result):
        return False
    elif result not in draft.graph.outputs:
        draft.reroute(result, source)
        draft.replace(operator)
    elif (earlier := draft.private_producer(source)) and len(earlier.outputs) == 1:
        draft.absorb(earlier, operator)
    else:
        return False
    return True


def _merge_transposes(draft: Draft, operator: Operator) -> bool:
    if draft.kind(operator) != "TRANSPOSE" or not (earlier := draft.producer(operator.inputs[0], "TRANSPOSE")):
        return False
    first, second = draft.constant(earlier.inputs[1]), draft.constant(operator.inputs[1])
    if first is None or second is None:
        return False
    operator.inputs = [earlier.inputs[0], draft.add_constant("order", first[second])]
    return True


def _drop_reduced_axes(draft: Draft, operator: Operator) -> bool:
    """A reduction that keeps its axes, for a RESHAPE to drop them, may as well drop them itself."""
    if draft.kind(operator) != "RESHAPE" or not (earlier := draft.private_producer(operator.inputs[0], *REDUCTIONS)):
        return False
    shape, axes = draft.shape(earlier.inputs[0]), draft.constant(earlier.inputs[1])
    if axes is None or np.delete(shape, axes.ravel()).tolist() != draft.shape(operator.outputs[0]):
        return False
    earlier.builtinOptions.keepDims = False
    draft.absorb(earlier, operator)
    return True


def _keeps_order(shape: list[int], order: list[int]) -> bool:
    """Whether taking the axes in this order leaves every value where it is in memory."""
    moving = [axis for axis in order if shape[axis] > 1]
    return moving == sorted(moving)


REWRITES = (_spell_as_reshape, _merge_reshapes, _merge_transposes, _drop_reduced_axes)
