"""Brings a float32 graph to the fewest and plainest operators."""

from collections.abc import Callable, Sequence

from lowasc.conversion.draft import Draft, Operator
from lowasc.conversion.rewrites import folding, layout, spelling
from lowasc.conversion.rewrites.activations import name_activations


def tidy(draft: Draft) -> None:
    _drop_dead_operators(draft)
    rewrite(draft, spelling.REWRITES)
    name_activations(draft)
    _drop_dead_operators(draft)
    while rewrite(draft, (*spelling.REWRITES, *layout.REWRITES, *folding.REWRITES)):
        pass
    for tensor in draft.graph.tensors:
        tensor.shapeSignature = None


def rewrite(draft: Draft, rewrites: Sequence[Callable[[Draft, Operator], bool]]) -> bool:
    """Offer each operator to each rewrite once, and say whether any took one. A rewrite removes no later operator."""
    changed = False
    for attempt in rewrites:
        taken = False
        for operator in list(draft.operators):
            draft.layer = operator.layer
            if attempt(draft, operator):
                changed = taken = True
                draft.changed()
        if taken:
            _drop_dead_operators(draft)
    return changed


def _drop_dead_operators(draft: Draft) -> None:
    draft.graph.operators = draft.ancestors(draft.graph.outputs)
    draft.changed()


def drop_final_softmax(draft: Draft) -> bool:
    """Make the first output give logits if it is a softmax, or the logarithm of one, and say whether it was."""
    output = tensor = draft.graph.outputs[0]
    while step := draft.producer(tensor, "LOG", "RESHAPE"):
        tensor = step.inputs[0]
    last = draft.producer(tensor, "SOFTMAX", "LOG_SOFTMAX")
    if (
        last is None
        or getattr(last.builtinOptions, "beta", 1) != 1
        or draft.shape(tensor)[-1] != draft.shape(output)[-1]
    ):
        return False
    draft.graph.outputs[0] = last.inputs[0]
    if draft.shape(tensor) != draft.shape(output):
        draft.layer, draft.graph.outputs[0] = last.layer, draft.add_tensor("logits", draft.shape(output))
        draft.replace(last, draft.make_reshape(last.inputs[0], draft.graph.outputs[0]), last)
    draft.drop_unused()
    return True
