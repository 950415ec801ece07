"""Keras's recurrent layers, cut out before TensorFlow converts the model and then written as ONNX's are.

TensorFlow would write a loop, an LSTM that keeps its state between clips, or steps that each differ.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lowasc.conversion.draft import Draft
from lowasc.conversion.nodes import OnnxNode
from lowasc.conversion.operators import LOWERINGS
from lowasc.conversion.views import View, Writer

_KINDS = {"SimpleRNN": "RNN", "GRU": "GRU", "LSTM": "LSTM"}
_LSTM_GATES = [0, 3, 1, 2]  # ONNX has input, output, forget and cell; Keras has input, forget, cell and output


@dataclass(frozen=True)
class Cut:
    """One call of a recurrent layer."""

    layer: Any
    source: Any  # the tensor that it takes
    shapes: list[tuple[int, ...]]  # of those that it gives


@contextmanager
def cutting(layers: Sequence[Any], stand_in: Callable[[tuple[int, ...]], Any]) -> Iterator[list[Cut]]:
    """Meanwhile, each plain recurrent layer notes its input, and gives a `stand_in` of each output's shape."""
    cuts: list[Cut] = []

    def call(layer: Any, own: Any, sequences: Any, *arguments: Any, **options: Any) -> Any:
        if (
            arguments
            or isinstance(sequences, list)
            or any(options.get(name) is not None for name in ("initial_state", "mask"))
        ):
            return own(sequences, *arguments, **options)
        batch, steps, _ = sequences.shape
        shapes = [(batch, *[steps] * layer.return_sequences, layer.units)]
        shapes += [(batch, layer.units)] * (layer.return_state * (1 + (type(layer).__name__ == "LSTM")))
        cuts.append(Cut(layer, sequences, shapes))
        outputs = [stand_in(shape) for shape in shapes]
        return outputs if layer.return_state else outputs[0]

    plain = [layer for layer in layers if type(layer).__name__ in _KINDS and _activations(layer)]
    for layer in plain:
        layer.call = partial(call, layer, layer.call)
    try:
        yield cuts
    finally:
        for layer in plain:
            layer.call = layer.call.args[1]


def splice(draft: Draft, cuts: Sequence[Cut]) -> None:
    """The draft's last outputs are the cuts' inputs, and its last inputs their outputs. Join them by the layers."""
    graph, ready = draft.graph, []
    for cut in reversed(cuts):
        source, results = graph.outputs.pop(), [graph.inputs.pop() for _ in cut.shapes][::-1]
        writer, draft.layer = Writer(draft), cut.layer.name
        for view, result in zip(_lower(cut.layer, writer.view(source)), results, strict=False):
            tensor = view.stored(draft.shape(result))
            writer.operators.append(draft.make_reshape(tensor, result))
        ready.append((source, writer.operators))
    operators, graph.operators = graph.operators, []
    for source, steps in reversed(ready):  # what a layer needs comes before it, and all else after
        made = {tensor for operator in graph.operators for tensor in operator.outputs}
        before, graph.operators = graph.operators, operators
        needed = [operator for operator in draft.ancestors([source]) if operator.outputs[0] not in made]
        graph.operators = [*before, *needed, *steps]
    placed = set(graph.operators)
    graph.operators += [operator for operator in operators if operator not in placed]
    draft.changed()


def _activations(layer: Any) -> list[str] | None:
    """As ONNX lists them, or None if it lacks one."""
    config = layer.get_config()
    names = [str(config[key]).title() for key in ("recurrent_activation", "activation") if key in config]
    known = set(names) <= {"Sigmoid", "Tanh", "Relu"} and not config.get("time_major")
    return names + names[1:] * (type(layer).__name__ == "LSTM") if known else None


def _lower(layer: Any, x: View) -> list[View]:
    kind, (kernel, recurrent, *given) = _KINDS[type(layer).__name__], layer.get_weights()
    biases = np.zeros((2, kernel.shape[1]))
    if given:
        biases[: given[0].ndim] = given[0]  # a GRU may have one for its input and one for its state
    if kind == "LSTM":
        order = np.arange(4 * layer.units).reshape(4, -1)[_LSTM_GATES].ravel()
        kernel, recurrent, biases = kernel[:, order], recurrent[:, order], biases[:, order]
    node = OnnxNode.made(
        kind,
        layout=1,
        activations=_activations(layer),
        direction="reverse" if layer.go_backwards else "forward",
        linear_before_reset=int(getattr(layer, "reset_after", False)),
    )
    whole, *states = LOWERINGS[kind](node, x, kernel.T[None], recurrent.T[None], biases.reshape(1, -1))
    if layer.return_sequences and layer.go_backwards:  # Keras gives the steps in the order in which it took them
        whole = x.writer.view(whole.stored((*x.shape[:2], layer.units))).slice(1, range(x.shape[1])[::-1])
    return [whole if layer.return_sequences else states[0], *states]
