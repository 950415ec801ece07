"""What lies before a network's last function, which can saturate and so hide a fault from the self-test."""

from collections.abc import Sequence
from dataclasses import replace

from firmware_export.graph import Graph, Operator

_KEEPS_VALUES = ("QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_SATURATES = ("SOFTMAX", "LOGISTIC", "TANH", "ARG_MAX", "ARG_MIN")
_LARGEST_PROBE = 1024  # values, which take RAM


def last_function(graph: Graph, tensor: int) -> Operator | None:
    """The last operator that changes the tensor's real values."""
    for operator in reversed(graph.operators):
        if tensor in operator.outputs:
            if operator.name not in _KEEPS_VALUES:
                return operator
            tensor = operator.inputs[0]
    return None


def with_probes(graph: Graph, results: Sequence[int]) -> Graph:
    """The graph with a further output for the input of the last function of each of `results`, if it saturates."""
    functions = [last_function(graph, tensor) for tensor in results]
    hidden = [operator.inputs[0] for operator in functions if operator and operator.name in _SATURATES]
    small = [index for index in hidden if graph.tensors[index].size <= _LARGEST_PROBE and index not in graph.inputs]
    return replace(graph, outputs=(*graph.outputs, *(i for i in dict.fromkeys(small) if i not in graph.outputs)))
