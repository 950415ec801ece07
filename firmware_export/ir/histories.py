"""Find the variables that only hold the latest steps of a value, so that they become rings and are never shifted."""

from dataclasses import replace

import numpy as np

from firmware_export.ir.elementwise import all_levels
from firmware_export.ir.evaluation import result_of
from firmware_export.ir.network import (
    Convolution,
    Copy,
    History,
    Map,
    Network,
    Node,
    Reshape,
    Value,
    Variable,
    Window,
)
from firmware_export.ir.rewriting import Neighbours, rewrite

_LARGEST_WINDOW = 2048  # values


def keep_histories(network: Network) -> None:
    for variable in list(network.variables):
        _replace_variable(network, variable)
    while rewrite(network, _narrow):
        pass
    rewrite(network, _convolve_instead)


def _replace_variable(network: Network, variable: Variable) -> None:
    """The variable, or its end, goes before new steps, and the end of the result is its next value."""
    if variable.initial is None:
        return
    readers, writers = network.readers(), network.writers()
    loading: list[Node] = []
    value, initial = variable.value, variable.initial
    while len(readers[value]) == 1 and (join := readers[value][0]) and len(join.inputs) == 1:
        if (result := result_of(join, [initial])) is None:
            return
        loading.append(join)
        value, initial = join.output, result
    if not (len(readers[value]) == 1 and isinstance(join, Copy) and join.inputs[0] is value and len(join.inputs) == 2):
        return
    storing: list[Node] = []
    stored, axis = variable.update, join.joined_axis
    while stored is not join.output:
        if not (node := writers.get(stored)) or len(node.inputs) != 1:
            return
        storing.insert(0, node)
        stored = node.inputs[0]
    if axis is not None and _keeps_latest(join, axis, storing + loading):
        history = History(name=join.name, inputs=join.inputs[1:], output=join.output, axis=axis, initial=initial)
        network.nodes[network.nodes.index(join)] = history
        network.variables.remove(variable)
        network.prune()


def _keeps_latest(join: Copy, axis: int, round_trip: list[Node]) -> bool:
    """Whether the nodes from a concatenation round to its first input give that input the last steps, unchanged."""
    numbered = places = np.arange(join.output.size).reshape(join.output.shape)
    levels = values = all_levels(join.output) if join.output.dtype.itemsize == 1 else None
    for node in round_trip:
        if isinstance(node, Reshape) or (isinstance(node, Copy) and node.fill is None):
            places = np.asarray(result_of(replace(node, output=replace(node.output, dtype=places.dtype)), [places]))
        elif not isinstance(node, Map) or values is None or (values := result_of(node, [values])) is None:
            return False
    latest = numbered.take(range(join.inputs[1].shape[axis], join.output.shape[axis]), axis)
    return np.array_equal(places, latest) and (levels is None or np.array_equal(np.asarray(values), levels))


def _narrow(node: Node, neighbours: Neighbours) -> list[Node] | None:
    """Where only slices read a history, each gets one of its own, with just the channels and steps that it takes."""
    history = neighbours.feeder(node)
    if not (isinstance(history, History) and isinstance(node, Copy) and node.is_slice):
        return None
    axis, source, readers = history.axis, history.inputs[0], neighbours.readers[history.output]
    start, past = -node.windows[0][axis].before, node.output.shape[axis] - source.shape[axis]
    if node.windows[0][axis].stride != 1 or start + past != history.past or past < 0:
        return None
    parts = [reader.output.size for reader in readers if isinstance(reader, Copy) and reader.is_slice]
    if len(parts) < len(readers) or sum(parts) > history.output.size:
        return None
    windows = [tuple(Window() if index == axis else window for index, window in enumerate(node.windows[0]))]
    fresh = replace(node, inputs=[source], output=node.output.resized(axis, source.shape[axis]), windows=windows)
    if past == 0:
        return [replace(fresh, output=node.output)]
    initial = np.asarray(result_of(replace(node, output=node.output.resized(axis, past)), [history.initial]))
    if fresh.output.shape == source.shape and set(windows[0]) == {Window()}:
        return [replace(history, output=node.output, initial=initial)]
    return [fresh, replace(history, inputs=[fresh.output], output=node.output, initial=initial)]


def _convolve_instead(node: Node, neighbours: Neighbours) -> list[Node] | None:
    """A dense layer on a flattened history is a convolution as long as it, which reads the ring where it lies."""
    view = neighbours.feeder(node)
    history = neighbours.feeder(view) if isinstance(view, Reshape) else None
    if not (isinstance(node, Convolution) and isinstance(history, History)) or node.windows:
        return None
    source, steps = history.output, history.output.shape[history.axis]
    if node.weights[0].size != source.size or max(source.shape[: history.axis], default=1) > 1:
        return None
    if source.size > _LARGEST_WINDOW and (len(node.weights) > 2 or source.dtype != np.int8):
        return None  # a kernel would copy the whole window; stream_dense_layers takes it a step at a time
    columns = replace(source, shape=(1, steps, 1, source.size // steps))
    result: Value = replace(node.output, shape=(1, 1, 1, node.output.size))
    weights = node.weights.reshape(-1, *columns.shape[1:])
    return [
        Reshape(name=node.name, inputs=[source], output=columns),
        replace(node, inputs=[columns], output=result, windows=(Window(steps), Window()), weights=weights),
        Reshape(name=node.name, inputs=[result], output=node.output),
    ]
