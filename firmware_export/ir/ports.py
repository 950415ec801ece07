"""How the caller meets a network: along which axis each input is pushed, and which outputs are fed back as inputs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from firmware_export.errors import InputError
from firmware_export.ir.fixed_point import Rescale
from firmware_export.ir.formulas import A, rescaled
from firmware_export.ir.network import History, Loop, Map, Network, Port, Reshape, Shape, Value, Variable, type_limits
from firmware_export.ir.timetable import plan_timetable

TimeAxis = int | Literal["auto"] | None
LoopBack = Sequence[tuple[int, int]] | Literal["auto"]  # each pair is an output's index and an input's


def default_time_axis(shape: Shape) -> int | None:
    """The longest axis, not counting the channels of an image or the features of a matrix."""
    candidates = [axis for axis in range(len(shape) - (len(shape) != 3)) if shape[axis] > 1]
    return max(candidates, key=shape.__getitem__, default=None)


def open_input(network: Network, place: int, port: Port, time_axis: TimeAxis) -> tuple[Port, int | None]:
    """The port with its steps, and the axis along which the network sees the input stream."""
    value, rank = network.inputs[place], len(port.shape)
    if time_axis == "auto":
        if (outermost := _take_frames(network, place)) is not None:
            long_axis = value.shape.index(value.size)
            return replace(port, time_axis=long_axis, steps=network.inputs[place].shape[outermost]), outermost
        time_axis = _choose_axis(network, place)
    if time_axis is None:
        return port, None
    if not -rank <= time_axis < rank:
        raise InputError(f"an input of shape {list(value.shape)} has no axis {time_axis} to take as time")
    return replace(port, time_axis=time_axis % rank, steps=value.shape[time_axis]), time_axis % rank


def _take_frames(network: Network, place: int) -> int | None:
    """If the model cuts a flat input into frames, make those its input, and give their axis."""
    value = network.inputs[place]
    view, *other_readers = network.readers()[value] or [None]
    if other_readers or not isinstance(view, Reshape) or value.size not in value.shape:
        return None
    outermost = next((axis for axis, length in enumerate(view.output.shape[:-1]) if length > 1), None)
    if outermost is not None:
        network.inputs[place] = view.output
        network.nodes.remove(view)
    return outermost


def _choose_axis(network: Network, place: int) -> int | None:
    """The default, unless the network has state along another axis, or none of its layers would stream."""
    shape = network.inputs[place].shape

    def merit(axis: int | None) -> tuple[int, int]:
        timetable = plan_timetable(network, [axis if index == place else None for index in range(len(network.inputs))])
        stateful = sum(isinstance(stage.node, Loop | History) for stage in timetable.stages if stage.clock)
        return stateful, 0 if stateful else bool(timetable.streamed_macs)

    default = default_time_axis(shape)
    candidates = [default, *(axis for axis in range(len(shape) - 1) if shape[axis] > 1 and axis != default)]
    best = max(candidates, key=merit)
    is_vector = shape and math.prod(shape) == shape[-1]
    may_be_state = len(network.inputs) > 1 and any(value.shape == shape for value in network.outputs)
    return None if (is_vector or may_be_state) and merit(best) == (0, 0) else best


def feed_back(network: Network, wanted: LoopBack) -> tuple[tuple[int, int], ...]:
    """Turn pairs of an output and an input into variables that start at zero, and give the pairs."""
    pairs = _pair_by_shape(network) if isinstance(wanted, str) else [(output, input) for output, input in wanted]
    if not pairs:
        return ()
    outputs, inputs = zip(*pairs, strict=True)
    for indices, values, side in ((outputs, network.outputs, "output"), (inputs, network.inputs, "input")):
        if missing := [index for index in indices if not 0 <= index < len(values)]:
            raise InputError(f"the model has no {side} {missing[0]} to loop back: it has {len(values)}, counted from 0")
        if len(set(indices)) == len(values):
            raise InputError(f"looping back would leave the model no {side}")
    if len(set(inputs)) < len(inputs):
        raise InputError("two outputs cannot be looped back to one input")
    for output, input in pairs:
        update, value = network.outputs[output], network.inputs[input]
        if (update.size, update.dtype) != (value.size, value.dtype):
            kinds = [f"{port.dtype} {list(port.shape)}" for port in (update, value)]
            raise InputError(f"output {output} is {kinds[0]} and cannot be looped back to input {input}, {kinds[1]}")
        if update.scale and value.scale and (update.scale, update.zero_point) != (value.scale, value.zero_point):
            formula = rescaled(A - update.zero_point, Rescale.by(update.scale / value.scale)) + value.zero_point
            result, limits = replace(value, shape=update.shape), type_limits(value.dtype)
            network.nodes.append(Map(name="loop back", inputs=[update], output=result, formula=formula, limits=limits))
            update = result
        network.variables.append(Variable(value, update, np.full(value.shape, value.zero_point, value.dtype)))
    network.outputs = [value for index, value in enumerate(network.outputs) if index not in outputs]
    network.inputs = [value for index, value in enumerate(network.inputs) if index not in inputs]
    return tuple(pairs)


def _pair_by_shape(network: Network) -> list[tuple[int, int]]:
    """Files list states in any order, so among those of one shape, each input takes the output nearest to it."""
    candidates = []
    for input, value in enumerate(network.inputs):
        distances: dict[Value, int] = {value: 0}
        for node in network.nodes:
            if known := [distances[source] for source in node.inputs if source in distances]:
                distances |= dict.fromkeys(node.outputs, min(known) + 1 + 4 * bool(node.macs))
        for output, result in enumerate(network.outputs):
            if result in distances and (result.shape, result.dtype) == (value.shape, value.dtype):
                candidates.append((distances[result], output, input))
    pairs: list[tuple[int, int]] = []
    candidates.sort()
    while candidates and len(pairs) + 1 < min(len(network.inputs), len(network.outputs)):
        (distance, output, input), *rest = candidates
        if any(far == distance and (other == output or source == input) for far, other, source in rest):
            raise InputError("it is not clear which outputs are the next values of which inputs: name the pairs")
        pairs.append((output, input))
        candidates = [entry for entry in rest if entry[1] != output and entry[2] != input]
    if not pairs:
        raise InputError("the model has no state to loop back: no output has the shape and type of a spare input")
    return sorted(pairs)
