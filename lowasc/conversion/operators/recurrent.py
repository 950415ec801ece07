"""Recurrent layers, unrolled on one copy of their weights.

TFLite's own LSTM keeps its state from one clip to the next, and it has no GRU. Every step here has the same operators,
so that the compiler can roll them into a loop again.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from lowasc.conversion.draft import ABSENT, make_options
from lowasc.conversion.nodes import OnnxNode
from lowasc.conversion.operators.arithmetic import fixed
from lowasc.conversion.views import Unconvertible, Value, View, Writer, concatenate

State = list[View]  # h, and an LSTM's c, each (batch, 1, units)
Cell = Callable[[int, State], State]

_ACTIVATIONS = {"Sigmoid": "LOGISTIC", "Tanh": "TANH", "Relu": "RELU"}
_DEFAULTS = {"RNN": ["TANH"], "GRU": ["LOGISTIC", "TANH"], "LSTM": ["LOGISTIC", "TANH", "TANH"]}


def _product(writer: Writer, weights: np.ndarray, bias: np.ndarray | None = None) -> Callable[[View], View]:
    """A dense layer that may be applied many times."""
    stored = [writer.constant(weights), ABSENT if bias is None else writer.constant(bias)]

    def apply(x: View) -> View:
        options = make_options("FullyConnected", keepNumDims=True)
        return writer.view(
            writer.emit("FULLY_CONNECTED", [x.stored(), *stored], (*x.shape[:-1], len(weights)), options)
        )

    return apply


def _at(sequence: View, step: int) -> View:
    return sequence.slice(1, range(step, step + 1))


def _gate(gates: View, number: int, units: int) -> View:
    return gates.slice(2, range(number * units, (number + 1) * units))


def _plain_cell(node: OnnxNode, x: View, w: np.ndarray, r: np.ndarray, b: np.ndarray, functions: list[str]) -> Cell:
    inputs, recurrent = _product(x.writer, w, b.sum(axis=0))(x), _product(x.writer, r)
    return lambda step, state: [(_at(inputs, step) + recurrent(state[0])).apply(functions[0])]


def _gru_cell(node: OnnxNode, x: View, w: np.ndarray, r: np.ndarray, b: np.ndarray, functions: list[str]) -> Cell:
    units, resets_product = r.shape[1], bool(node.get("linear_before_reset"))
    gating, new = slice(2 * units), slice(2 * units, None)
    gate_inputs, to_gates = _product(x.writer, w[gating], b[:, gating].sum(axis=0))(x), _product(x.writer, r[gating])
    new_inputs, to_new = _product(x.writer, w[new], b[0, new])(x), _product(x.writer, r[new], b[1, new])

    def cell(step: int, state: State) -> State:
        (h,) = state
        gates = (_at(gate_inputs, step) + to_gates(h)).apply(functions[0])
        update, reset = _gate(gates, 0, units), _gate(gates, 1, units)
        recalled = reset * to_new(h) if resets_product else to_new(reset * h)
        candidate = (_at(new_inputs, step) + recalled).apply(functions[1])
        return [candidate + update * (h - candidate)]

    return cell


def _lstm_cell(node: OnnxNode, x: View, w: np.ndarray, r: np.ndarray, b: np.ndarray, functions: list[str]) -> Cell:
    units, inputs, recurrent = r.shape[1], _product(x.writer, w, b.sum(axis=0))(x), _product(x.writer, r)

    def cell(step: int, state: State) -> State:
        sums = _at(inputs, step) + recurrent(state[0])
        gates = sums.slice(2, range(3 * units)).apply(functions[0])
        writing, reading, keeping = (_gate(gates, number, units) for number in range(3))
        memory = keeping * state[1] + writing * _gate(sums, 3, units).apply(functions[1])
        return [reading * memory.apply(functions[2]), memory]

    return cell


_CELLS = {"RNN": _plain_cell, "GRU": _gru_cell, "LSTM": _lstm_cell}


def _recur(node: OnnxNode, x: View, *given: Value | None) -> list[View]:
    w, r, b, lengths, first_h, first_c, peepholes = [*given, *[None] * 5][:7]
    w, r = fixed(w, "weights"), fixed(r, "weights")
    directions, gate_units, units = r.shape
    b = np.zeros((directions, 2, gate_units)) if b is None else fixed(b, "bias").reshape(directions, 2, -1)
    batch_first = bool(node.get("layout"))
    x = x.writer.view((x if batch_first else x.swapaxes(0, 1)).stored())
    batch, steps, _ = x.shape
    functions = [_ACTIVATIONS.get(name.decode()) for name in node.get("activations", [])] or _DEFAULTS[node.kind] * 2
    if None in functions or peepholes is not None or node.get("clip") or node.get("input_forget"):
        raise Unconvertible(
            "it has peepholes, clipping, coupled gates or an activation other than sigmoid, tanh or ReLU"
        )
    if lengths is not None and (fixed(lengths, "sequence lengths") != steps).any():
        raise Unconvertible("its sequences have different lengths")

    def start(values: Value | None, direction: int) -> View:
        values = np.zeros((directions, batch, units)) if values is None else values.swapaxes(0, int(batch_first))
        part = values.take([direction], 0).reshape((batch, 1, units))
        return x.writer.view(part.stored() if isinstance(part, View) else x.writer.constant(part))

    sequences, finals = [], []
    for direction in range(directions):
        own: Any = functions[direction * len(_DEFAULTS[node.kind]) :]
        cell = _CELLS[node.kind](node, x, w[direction], r[direction], b[direction], own)
        state, outputs = [start(values, direction) for values in (first_h, first_c)[: 1 + (node.kind == "LSTM")]], {}
        for step in range(steps)[:: -1 if direction or node.get("direction") == "reverse" else 1]:
            state = cell(step, state)
            outputs[step] = state[0]
        sequences.append(concatenate([outputs[step] for step in range(steps)], 1))
        finals.append(state)
    whole = concatenate(sequences, 2).reshape((batch, steps, directions, units))
    ends = [concatenate(parts, 1) for parts in zip(*finals, strict=True)]
    return [whole, *ends] if batch_first else [whole.transpose((1, 2, 0, 3)), *(end.swapaxes(0, 1) for end in ends)]


LOWERINGS: dict[str, Callable[..., Any]] = dict.fromkeys(_CELLS, _recur)
