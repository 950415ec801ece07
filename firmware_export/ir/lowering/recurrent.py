"""The LSTM and the SVDF, as dense layers and element-wise nodes around their state."""

import math
from dataclasses import replace

import numpy as np

from firmware_export.graph import Tensor
from firmware_export.ir.fixed_point import Rescale
from firmware_export.ir.formulas import A, B, C, Formula, apply, clamped, operand, rescaled
from firmware_export.ir.lowering.layers import float_weights, is_symmetric
from firmware_export.ir.lowering.site import Site, product_factor, real_values, require
from firmware_export.ir.lowering.unary import float_sigmoid, int16_sigmoid
from firmware_export.ir.network import (
    Convolution,
    History,
    Limits,
    Loop,
    Map,
    Network,
    Value,
    Variable,
    Window,
    constant_value,
    raw_dense,
    type_limits,
)

_INT16 = np.dtype(np.int16)
_GATE_SCALE, _ACTIVATION_SCALE = 2.0**-12, 2.0**-15  # of an integer LSTM's gates, before and after their functions
_FEATURES = {(9, 10, 11): "peepholes", (16, 17): "a projection", (20, 21, 22, 23): "layer normalisation"}


def _saturated(formula: Formula) -> Formula:
    return clamped(formula, type_limits(_INT16), _INT16)


def _float_dense(site: Site, source: Value, matrix: Tensor, bias: np.ndarray) -> Value:
    fields = float_weights(matrix)
    fields["weights"] = fields["weights"][:, None, None]
    result = Value((source.shape[0], len(bias)), source.dtype)
    return site.add(Convolution, [source], result, windows=(), bias=bias, limits=type_limits(source.dtype), **fields)


def _integer_dense(site: Site, source: Value, matrix: Tensor) -> tuple[Value, np.ndarray]:
    require(is_symmetric(matrix) and matrix.scales.size == 1, "weights that are not int8 with one scale")
    layer, offsets = raw_dense(site.name, source, np.asarray(matrix.data))
    return site.append(layer), offsets


def _gate(site: Site, number: int, step: Value, hidden: Value) -> Value:
    """The input, forget, cell or output gate, after its function. One at a time, their sums need less RAM."""
    sides, bias = [(step, site.stored(1 + number)), (hidden, site.stored(5 + number))], site.stored(12 + number)
    fitting = all(matrix.shape == (hidden.shape[1], source.shape[1]) for source, matrix in sides)
    require(fitting and bias.shape == hidden.shape[1:], "weights whose shape does not fit the state")
    if not step.scale:
        sums = [_float_dense(site, source, matrix, real_values(bias) * (source is step)) for source, matrix in sides]
        return site.mapped(float_sigmoid(A + B, is_tanh=number == 2), sums, step.dtype)
    wide, inputs, halves = step.dtype == np.int16, list[Value](), []
    for source, matrix in sides:
        total, offsets = _integer_dense(site, source, matrix)
        offsets = offsets + np.asarray(bias.data) * (source is step)
        factor = product_factor(source.scale, matrix.scales[0], _GATE_SCALE, wide=wide)
        halves.append(_saturated(rescaled(operand(len(inputs)) + operand(len(inputs) + 1), factor)))
        inputs += [total, constant_value(offsets.astype(np.int64 if wide else np.int32))]
    return site.mapped(int16_sigmoid(_saturated(halves[0] + halves[1]), 3, 0, is_tanh=number == 2), inputs, _INT16)


def _cell_formulas(site: Site, hidden: Value, cell: Value) -> tuple[Formula, Limits, Formula]:
    """The next cell from three gates and the cell; its limits; the output from that cell and the last gate."""
    clip = site.option("cell_clip")
    if not cell.scale:
        return (
            A * C + B * operand(3),
            (-clip, clip) if clip > 0 else type_limits(cell.dtype),
            apply("float_tanh", A) * B,
        )
    kept = _saturated(rescaled(B * operand(3), Rescale.by(_ACTIVATION_SCALE)))
    added = _saturated(rescaled(A * C, Rescale.by(_ACTIVATION_SCALE**2 / cell.scale)))
    limit, shift = int(min(clip / cell.scale, 32767)), round(math.log2(cell.scale)) + 12
    require(-16 < shift < 14, "a cell whose scale is far from 1 / 4096")
    shown = int16_sigmoid(A, 3 << max(shift, 0), max(-shift, 0), is_tanh=True) * B
    output = rescaled(shown, Rescale.by(_ACTIVATION_SCALE**2 / (hidden.scale or 0))) + hidden.zero_point
    return kept + added, (-limit, limit) if clip > 0 else type_limits(cell.dtype), output


def _lstm(site: Site) -> None:
    source, target, states = site.input(), site.output, [site.variable(18), site.variable(19)]
    for positions, feature in _FEATURES.items():
        require(not any(map(site.has, positions)), feature)
    require(site.has(1), "coupled input and forget gates")
    require(site.option("fused_activation_function") == "TANH", "an activation other than tanh")
    site.check_types(source, target, states[0].value)
    site.check_types(states[1].value, allowed=["int16" if source.scale else "float32"])
    order = (0, 1, 2) if site.option("time_major") else (1, 0, 2)
    sequence = site.transposed(source, order)
    steps, batch, depth = sequence.shape
    require(states[0].value.size == states[1].value.size == batch * target.shape[2], "a state of another size")
    step = replace(source, shape=(batch, depth), data=None)
    hidden, cell = (replace(state.value, shape=(batch, target.shape[2])) for state in states)

    nodes = site.builder.construction.nodes
    start = len(nodes)
    gates = [_gate(site, number, step, hidden) for number in range(3)]
    cell_formula, cell_limits, output_formula = _cell_formulas(site, hidden, cell)
    next_cell = site.add(Map, [*gates, cell], replace(cell), formula=cell_formula, limits=cell_limits)
    shown = _gate(site, 3, step, hidden)
    output = site.add(
        Map, [next_cell, shown], replace(hidden), formula=output_formula, limits=type_limits(hidden.dtype)
    )
    body = Network(nodes[start:], [step], [output], [Variable(hidden, output), Variable(cell, next_cell)])
    del nodes[start:]

    inputs, finals = [sequence, *(state.update for state in states)], tuple(replace(state.value) for state in states)
    outputs = replace(target, shape=(steps, *hidden.shape))
    site.add(Loop, inputs, outputs, more_outputs=finals, body=body, sequences=1, steps=steps)
    states[0].update, states[1].update = finals
    site.give(site.transposed(outputs, order))


def _svdf(site: Site) -> None:
    """A dense layer, and a filter over its latest results. Those of one unit are a group of a convolution."""
    source, target, state = site.input(), site.output, site.input(4)
    features, taps, rank = site.stored(1), site.stored(2), site.option("rank")
    site.check_types(source, target, allowed=["float32", "int8"])
    (batch, units), (filters, memory) = target.shape, taps.shape
    fitting = source.shape[0] == batch and features.shape == (filters, source.shape[1]) and filters == units * rank
    require(fitting and state.size == batch * filters * memory, "operands whose shapes do not fit together")
    fields: dict[str, object]
    if source.scale and target.scale:
        site.check_types(state, allowed=["int8", "int16"])
        require(taps.dtype == state.dtype and taps.scales.size == 1, "weights over time that do not suit the state")
        sums, offsets = _integer_dense(site, source, features)
        factor = product_factor(source.scale, features.scales[0], state.scale)
        level = clamped(rescaled(A + B, factor), type_limits(state.dtype), state.dtype)
        level = apply(state.dtype.name, level + state.zero_point) if state.zero_point else level  # it wraps around
        newest = site.mapped(level, [sums, constant_value(offsets.astype(np.int32))], state.dtype)
        newest.scale, newest.zero_point = state.scale, state.zero_point
        bias = site.constant(3).astype(np.int64) if site.has(3) else np.zeros(units, np.int64)
        rescale = Rescale.by(np.full(units, (state.scale or 0) * float(taps.scales[0]) / target.scale))
        # TFLite Micro applies no activation to integers.
        weights, fields = np.asarray(taps.data), {"rescale": rescale, "limits": type_limits(target.dtype)}
    else:
        newest = _float_dense(site, source, features, np.zeros(filters, np.float32))
        bias = real_values(site.stored(3)) if site.has(3) else np.zeros(units, np.float32)
        weights, fields = real_values(taps), {"limits": site.limits()}
    latest = site.reshaped(newest, (batch, 1, 1, filters))
    if memory > 1:
        initial = np.full((batch, memory - 1, 1, filters), latest.zero_point * (latest.dtype == np.int8), latest.dtype)
        latest = site.add(History, [latest], replace(latest.resized(1, memory), data=None), axis=1, initial=initial)
    fields |= {"weights": weights.reshape(units, rank, memory, 1).transpose(0, 2, 3, 1), "bias": bias.reshape(units)}
    site.add_shaped(Convolution, [latest], (batch, 1, 1, units), windows=(Window(memory), Window()), **fields)


OPERATORS = {"UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm, "SVDF": _svdf}
