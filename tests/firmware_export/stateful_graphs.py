"""Recurrent and stateful layers for a Model, in the forms that converters write."""

import contextlib
import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.firmware_export.graphs import Handle, _quantisation


def variable(model, shape, dtype, **quantisation):
    state = model.tensor(shape, dtype, **quantisation)
    model.file.graph.tensors[state.index].isVariable = True
    return state


def matrix(model, shape, dtype="int8", gain=1.0):
    """Weights with one scale, which keep a signal's spread."""
    if model.dtype == "float32":
        return model.tensor(shape, data=model.random.normal(0, gain / math.sqrt(shape[1]), shape))
    top = 127 if dtype == "int8" else 2000
    scale = float(np.float32(model.random.uniform(1, 2.5) * gain / top / math.sqrt(shape[1])))
    return model.tensor(shape, dtype, scale=scale, zero_point=0, data=model.random.integers(-top, top + 1, shape))


def bias(model, x, weights, count):
    values = model.random.normal(0, 0.3, count)
    if not x.scale:
        return model.tensor((count,), data=values)
    scale, dtype = float(np.float32(x.scale * weights.scale)), "int64" if model.dtype == "int16" else "int32"
    return model.tensor((count,), dtype, scale=scale, data=values / scale)


def lstm(model, x, units, *, time_major=False, clip=10.0, cell_bits=11):
    batch, wide = x.shape[time_major], x.dtype == "int16"
    weights = [matrix(model, (units, depth)) for depth in (x.shape[2], units) for _ in range(4)]
    biases = [bias(model, x, part, units) for part in weights[:4]]
    scales = {"scale": float(np.float32(0.9 / (32767 if wide else 127)))} if x.scale else {}
    hidden = variable(model, (batch, units), x.dtype, **scales)
    cell = variable(model, (batch, units), "int16" if x.scale else "float32", scale=x.scale and 2.0**-cell_bits)
    inputs = [x, *weights, -1, -1, -1, *biases, -1, -1, hidden, cell, -1, -1, -1, -1]
    fields = {"fusedActivationFunction": schema.ActivationFunctionType.TANH, "cellClip": clip, "timeMajor": time_major}
    result = model.tensor((*x.shape[:2], units), like=hidden)
    return model.operator("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, result, "UnidirectionalSequenceLSTMOptions", **fields)


def svdf(model, x, units, memory, *, rank=1, state_type="int16"):
    filters, state_type = units * rank, state_type if x.scale else "float32"
    state = variable(model, (x.shape[0], filters * memory), state_type)
    features, taps = matrix(model, (filters, x.shape[1])), matrix(model, (filters, memory), state_type)
    inputs = [x, features, taps, bias(model, state, taps, units), state]
    fields = {"rank": rank, "fusedActivationFunction": schema.ActivationFunctionType.RELU}
    return model.operator("SVDF", inputs, model.tensor((x.shape[0], units)), "SVDFOptions", **fields)


@contextlib.contextmanager
def subgraph(model):
    """Operators go into a new subgraph. Yields its number, and lists for its inputs and outputs."""
    file, outer, ports = model.file, model.file.graph, ([], [])
    file.start_graph()
    yield len(file.model.subgraphs) - 1, *ports
    file.graph.inputs, file.graph.outputs = ([handle.index for handle in side] for side in ports)
    file.graph = outer


def handle(model, name):
    resource = Handle(model.file.tensor((), "RESOURCE"), (), "resource", None, 0)
    return model.operator("VAR_HANDLE", [], resource, "VarHandleOptions", container="", sharedName=name)


def read(model, shape, like, *, random_start=False):
    """A new resource variable's handle and value."""
    name, operators = f"state {len(model.file.graph.tensors)}", model.file.graph.operators
    if random_start:
        main = model.file.graph
        if not hasattr(model, "starting"):
            with subgraph(model) as (number, _, _):
                model.starting = model.file.graph
            model.operator("CALL_ONCE", [], [], "CallOnceOptions", initSubgraphIndex=number)
            operators.insert(0, operators.pop())
        model.file.graph = model.starting
        model.operator("ASSIGN_VARIABLE", [handle(model, name), model.constant(shape, like.dtype, like=like)], [])
        model.file.graph.inputs, model.file.graph.outputs, model.file.graph = [], [], main
    resource = handle(model, name)
    return resource, model.operator("READ_VARIABLE", [resource], model.tensor(shape, like=like))


def along(model, x, axis, start, stop, step=1):
    starts, stops, steps = [0] * len(x.shape), list(x.shape), [1] * len(x.shape)
    starts[axis], stops[axis], steps[axis] = start, stop, step
    return model.slice(x, starts, stops, steps)


def with_past(model, x, steps, axis=1, *, keeps_all=False, random_start=True):
    """x after so many earlier steps. If it `keeps_all`, the variable holds the result and is cut when it is read."""
    new = x.shape[axis]
    shape = (*x.shape[:axis], steps + new * keeps_all, *x.shape[axis + 1 :])
    resource, past = read(model, shape, x, random_start=random_start)
    joined = model.concatenate([along(model, past, axis, new, steps + new) if keeps_all else past, x], axis)
    model.operator(
        "ASSIGN_VARIABLE", [resource, joined if keeps_all else along(model, joined, axis, new, steps + new)], []
    )
    return joined


class Cell:
    """Steps of a GRU that share their weights. If `tied`, they share their scales too."""

    def __init__(self, model, depth, units, *, tied):
        self.model, self.units, self.tied, self.likes = model, units, tied, {}
        self.weights = matrix(model, (3 * units, depth)), matrix(model, (3 * units, units))
        self.biases = model.random.normal(0, 0.3, (2, 3 * units))

    def like(self, role):
        fresh = self.model.tensor((1,))
        return self.likes.setdefault(role, fresh) if self.tied else fresh

    def dense(self, x, side):
        model, weights, values = self.model, self.weights[side], self.biases[side]
        if x.scale:
            scale, dtype = np.float32(x.scale * weights.scale), np.int32 if x.dtype == "int8" else np.int64
            offsets = model.file.constant((values / scale).astype(dtype), quantization=_quantisation([scale], 0))
        else:
            offsets = model.tensor(values.shape, data=values)
        result = model.tensor((*x.shape[:-1], len(values)), like=self.like(side))
        return model.operator(
            "FULLY_CONNECTED", [x, weights, offsets], result, "FullyConnectedOptions", keepNumDims=True
        )

    def step(self, brought, hidden, *, first=False):
        """`brought` is the input's share of the gates. Converters fold away products with a `first` state of zeros."""
        model, units, axis = self.model, self.units, len(brought.shape) - 1

        def gates(x):
            return [along(model, x, axis, start, start + units) for start in range(0, 3 * units, units)]

        def binary(name, a, b, role):
            return model.binary(name, a, b, like=self.like(role))

        if first:
            update, _, fresh = gates(brought)
            return binary("MUL", model.unary("LOGISTIC", update), model.unary("TANH", fresh), "hidden")
        new, old = gates(brought), gates(self.dense(hidden, 1))
        update, reset = (
            model.unary("LOGISTIC", binary("ADD", new[gate], old[gate], f"gate {gate}")) for gate in (0, 1)
        )
        fresh = model.unary("TANH", binary("ADD", new[2], binary("MUL", reset, old[2], "reset"), "fresh"))
        return binary("ADD", fresh, binary("MUL", update, binary("SUB", hidden, fresh, "gap"), "kept"), "hidden")


def unrolled_gru(model, x, units, *, tied=True, unpacked=False, backwards=False, sequences=True, hidden=None):
    """x is (1, steps, depth). `unpacked` is TensorFlow's form, and the other one ONNX's."""
    cell, steps = Cell(model, x.shape[2], units, tied=tied), x.shape[1]
    if unpacked:
        frames = [model.tensor((1, x.shape[2]), like=x) for _ in range(steps)]
        model.operator("UNPACK", [x], frames, "UnpackOptions", num=steps, axis=1)
    else:
        brought = cell.dense(x, 0)
        start = cell.like("hidden")
        hidden = hidden or model.tensor((1, 1, units), like=start, data=np.full(units, start.zero_point))
    outputs = {}
    for time in range(steps)[:: -1 if backwards else 1]:
        step = cell.dense(frames[time], 0) if unpacked else along(model, brought, 1, time, time + 1)
        outputs[time] = hidden = cell.step(step, hidden, first=hidden is None)
    if not sequences:
        return hidden
    parts = [model.reshape(outputs[time], (1, 1, units)) if unpacked else outputs[time] for time in range(steps)]
    groups = [parts[start : start + 9] for start in range(0, steps, 9)]
    if not tied:
        groups = [
            [
                model.unary("QUANTIZE", part, like=parts[0]) if part is not parts[0] and x.scale else part
                for part in group
            ]
            for group in groups
        ]
    return model.concatenate([model.concatenate(group, 1) for group in groups], 1)
