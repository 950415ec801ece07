"""TensorFlow writes a dilated convolution as a plain one between SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND.

The shapes that a file declares between the two are often wrong, so the pair is folded before anything is lowered.
"""

import contextlib
from collections import defaultdict
from dataclasses import replace

import numpy as np

from firmware_export.graph import Graph, Operator, Tensor
from firmware_export.ir.lowering.movement import RESHAPES

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_BY_CHANNEL = ("ADD", "MUL", "RELU", "RELU6", "QUANTIZE", "DEQUANTIZE")


def fold_dilations(graph: Graph) -> Graph:
    """Each operator keeps its number."""
    starts = [number for number, operator in enumerate(graph.operators) if operator.name == "SPACE_TO_BATCH_ND"]
    if not starts:
        return graph
    readers: dict[int, list[int]] = defaultdict(list)
    for number, operator in enumerate(graph.operators):
        for index in operator.inputs if operator.name != "SHAPE" else ():
            readers[index].append(number)
    tensors, operators = list(graph.tensors), list(graph.operators)
    for start in starts:
        chain = [start]
        with contextlib.suppress(ValueError, LookupError):  # then it is no such pair, and is lowered as it stands
            while operators[chain[-1]].name != "BATCH_TO_SPACE_ND":
                (result,) = operators[chain[-1]].outputs
                (reader,) = readers[result] + [-1] * (result in graph.outputs)
                if reader <= chain[-1] or operators[reader].inputs[0] != result:
                    raise ValueError
                chain.append(reader)
            for number, operator in zip(chain, _fold([operators[number] for number in chain], tensors), strict=True):
                operators[number] = operator
    return replace(graph, tensors=tuple(tensors), operators=tuple(operators))


def _fold(chain: list[Operator], tensors: list[Tensor]) -> list[Operator]:
    """The chain with the two ends as reshapes. Give the tensors between them their new shapes."""
    first, *between, last = chain
    (layer,) = [operator for operator in between if operator.name in _CONVOLUTIONS]
    settings = [tensors[index].data for index in (*first.inputs[1:], *last.inputs[1:])]
    if any(setting is None for setting in settings):
        raise ValueError
    blocks, margins, other_blocks, crops = (np.ravel(np.asarray(setting)).tolist() for setting in settings)
    place, sizes = between.index(layer), tensors[layer.inputs[1]].shape[1:3]
    steps = {layer.options.get(name, 1) for name in ("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor")}
    around = all(operator.name in RESHAPES for operator in between[:place]) and all(
        operator.name in RESHAPES or (operator.name in _BY_CHANNEL and _one_a_channel(operator, tensors))
        for operator in between[place + 1 :]
    )
    source, target = tensors[first.inputs[0]].shape, tensors[last.outputs[0]].shape
    befores = [margin - crop for margin, crop in zip(margins[::2], crops[::2], strict=True)]
    unpadded = layer.options.get("padding") == "VALID" or sizes == (1, 1)
    if not (around and unpadded) or steps != {1} or blocks != other_blocks or len(blocks) not in (1, 2):
        raise ValueError
    if len(source) == 3:  # the file gives it a second axis of length 1, before or after its own
        along = int(tensors[layer.inputs[0]].shape[1] == 1 == sizes[0])
        blocks, befores = ([1, *blocks], [0, *befores]) if along else ([*blocks, 1], [*befores, 0])
        source, target = ((*shape[: 2 - along], 1, *shape[2 - along :]) for shape in (source, target))
    elif len(blocks) == 1:
        blocks, befores = [*blocks, 1], [*befores, 0]
    options = {"dilation_h_factor": blocks[0], "dilation_w_factor": blocks[1], "befores": tuple(befores)}
    folded = []
    for position, operator in enumerate(chain):
        if operator is not last:
            result = operator.outputs[0]
            tensors[result] = replace(tensors[result], shape=source if position <= place else target)
        if operator is layer:
            operator = replace(layer, options=layer.options | options)
        elif operator.name not in _BY_CHANNEL:
            operator = Operator("RESHAPE", operator.inputs[:1], operator.outputs)
        folded.append(operator)
    return folded


def _one_a_channel(operator: Operator, tensors: list[Tensor]) -> bool:
    others = [tensors[index] for index in operator.inputs[1:]]
    return all(other.data is not None and other.size == (1, *other.shape)[-1] for other in others)
