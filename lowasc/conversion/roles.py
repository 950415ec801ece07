"""What each operator that an export may hold does with its operands in an integer file."""

import math
from typing import NamedTuple

from lowasc.conversion.draft import Draft, Operator


class Weighted(NamedTuple):
    """The places of a layer's operands, and the axis of its weights that runs over its output channels."""

    source: int = 0
    weights: int = 1
    bias: int = 2
    channel_axis: int = 0


WEIGHTED = {
    "CONV_2D": Weighted(),
    "DEPTHWISE_CONV_2D": Weighted(channel_axis=3),
    "FULLY_CONNECTED": Weighted(),
    "TRANSPOSE_CONV": Weighted(source=2, bias=3),
}
_KEEPING = """AVERAGE_POOL_2D CONCATENATION MAXIMUM MAX_POOL_2D MINIMUM PAD PADV2 REDUCE_MAX RELU6 RESHAPE
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE STRIDED_SLICE TRANSPOSE"""
_NARROW = "ARG_MAX ELU GELU HARD_SWISH PRELU REDUCE_MAX RESIZE_BILINEAR RSQRT"
_RESCALING = "ABS ADD BATCH_MATMUL EXP LEAKY_RELU LOG LOGISTIC MEAN MUL RELU SOFTMAX SUB SUM TANH"

KEEP_SCALE = frozenset(_KEEPING.split())  # their inputs and output share one scale
EIGHT_BITS_ONLY = frozenset(_NARROW.split())  # LiteRT or TFLite Micro has no 16-bit kernel for these
INTEGER = KEEP_SCALE.union(WEIGHTED, EIGHT_BITS_ONLY, _RESCALING.split())

_STATISTICAL = ("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "MEAN", "SUM", "RESHAPE", "RSQRT", "SQRT")


def statistics(draft: Draft) -> list[Operator]:
    """The operators that find a normalisation's variance and apply it. Squares and their roots need 16 bits."""

    def size(operator: Operator) -> int:
        return math.prod(draft.shape(operator.outputs[0]))

    found: dict[Operator, None] = {}
    for root in draft.operators:
        if draft.kind(root) not in ("RSQRT", "SQRT", "DIV"):
            continue
        largest = math.prod(draft.shape(root.inputs[-1]))
        for forward in (False, True):
            waiting, seen = [root], {root}
            while waiting:
                found[operator := waiting.pop()] = None
                if size(operator) > largest:
                    continue
                producers = [producer for tensor in operator.inputs if (producer := draft.producer(tensor))]
                for other in draft.consumers(operator.outputs[0]) if forward else producers:
                    is_square = draft.kind(other) == "MUL" and len(set(other.inputs)) == 1
                    if (
                        other not in seen
                        and draft.kind(other) in _STATISTICAL
                        and (forward or is_square or size(other) <= largest)
                    ):
                        seen.add(other)
                        waiting.append(other)
    for square in [operator for operator in found if draft.kind(operator) == "MUL" and len(set(operator.inputs)) == 1]:
        # The deviations of a quiet band are small beside the range of all values, and are about to be magnified.
        if (centring := draft.producer(square.inputs[0], "SUB")) and (
            mean := draft.producer(centring.inputs[1], "MEAN")
        ):
            found |= dict.fromkeys((mean, centring))
    return list(found)
