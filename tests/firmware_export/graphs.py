"""Seeded .tflite files of any precision, and their check against the reference runtimes."""

import math
from dataclasses import dataclass

import numpy as np
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema
from tflite_micro.python.tflite_micro import runtime as micro

from firmware_export.compiler import compile_network
from firmware_export.graph import read_graph
from firmware_export.run import run_network
from firmware_export.targets import TARGETS
from tests.lowasc.audit.builders import Tflite

MACHINES = {target: "host" if target == "portable" else target for target in TARGETS}
ARM_TOOLS = ("arm-none-eabi-gcc", "qemu-system-arm")


@dataclass(frozen=True)
class Handle:
    index: int
    shape: tuple
    dtype: str
    scale: float | None
    zero_point: int


class Model:
    """Scales are drawn so that real values have a spread of about 1, and some of them saturate.

    `weights` is how a float model stores them: "float32", "float16" or "int8". Unless `stored`, they are rounded in
    that way but written as float32, which gives the oracle's file.
    """

    def __init__(self, seed=0, dtype="int8", weights="float32", *, stored=True):
        self.random, self.dtype, self.weights, self.stored = np.random.default_rng(seed), dtype, weights, stored
        self.file, self.inputs, self.outputs = Tflite(), [], []

    def choose(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def tensor(self, shape, dtype=None, *, like=None, scale=None, zero_point=None, data=None):
        dtype = dtype or (like.dtype if like else self.dtype)
        if like:
            scale, zero_point = like.scale, like.zero_point
        elif scale is None and dtype in ("int8", "uint8", "int16"):
            scale = float(np.float32(self.random.uniform(2, 5) / 2 ** (8 * np.dtype(dtype).itemsize - 1)))
        if zero_point is None:
            zero_point = self.between(-60, 60) + 128 * (dtype == "uint8") if dtype.endswith("int8") else 0
        fields = {"quantization": _quantisation([scale], zero_point)} if scale else {}
        shape = tuple(map(int, shape))
        if data is None:
            index = self.file.tensor(shape, dtype.upper(), **fields)
        else:
            index = self.file.constant(np.asarray(data, dtype).reshape(shape), **fields)
        return Handle(index, shape, dtype, scale, zero_point)

    def input(self, shape, dtype=None, **quantisation):
        self.inputs.append(self.tensor(shape, dtype, **quantisation))
        return self.inputs[-1]

    def output(self, *handles):
        self.outputs += [handle for handle in dict.fromkeys(handles) if handle not in self.outputs]
        return self

    def constant(self, shape, dtype=None, **quantisation):
        return self.tensor(shape, dtype, data=_draw(self.random, shape, dtype or self.dtype), **quantisation)

    def integers(self, values):
        return self.tensor(np.shape(values), "int32", data=values)

    def operator(self, name, inputs, output, options=None, **fields):
        indices = [operand if isinstance(operand, int) else operand.index for operand in inputs]
        self.file.operator(name, indices, 0, options, **fields)
        outputs = [output] if isinstance(output, Handle) else output
        self.file.graph.operators[-1].outputs = [handle.index for handle in outputs]
        return output

    def _result(self, shape, activation):
        """Converters put the zero point of a rectified tensor at the bottom, but nothing says that they must."""
        bottom = activation != "NONE" and self.dtype == "int8" and self.random.random() < 0.7
        return self.tensor(shape, zero_point=-128 if bottom else None)

    def _parameters(self, source, shape, axis, *, zeros=0.0, per_channel=True, dead=0.0, gain=1.0):
        filters = shape[axis]
        along = [-1 if index == axis else 1 for index in range(len(shape))]
        levels = self.random.integers(-127, 128, shape) * (self.random.random(shape) >= zeros)
        levels *= (self.random.random(filters) >= dead).reshape(along)
        scales = self.random.uniform(0.5, 1.5, filters if per_channel else 1) * gain
        scales = (scales / 73 / math.sqrt(math.prod(shape) / filters * (1.01 - zeros))).astype(np.float32)
        bias = self.random.normal(0, 0.3, filters).astype(np.float32)
        narrow = {"quantization": _quantisation(scales, 0, axis)}
        if source.scale:
            bias_type = np.int32 if source.dtype == "int8" else np.int64
            bias = np.clip(bias / scales / source.scale, -(2**29), 2**29).astype(bias_type)
            bias_index = self.file.constant(bias, quantization=_quantisation(scales * np.float32(source.scale), 0))
            return [self.file.constant(levels.astype(np.int8), **narrow), bias_index]
        weights = levels.astype(np.float32) * scales.reshape(along)
        if self.weights == "float16":
            return [self._half(weights), self._half(bias)]
        if self.weights == "int8" and self.stored:
            return [self.file.constant(levels.astype(np.int8), **narrow), self.file.constant(bias)]
        return [self.file.constant(weights), self.file.constant(bias)]

    def _half(self, values):
        values = values.astype(np.float16)
        if not self.stored:
            return self.file.constant(values.astype(np.float32))
        return self.operator("DEQUANTIZE", [self.file.constant(values)], self.tensor(values.shape)).index

    def conv(self, x, filters, size=(3, 3), *, stride=(1, 1), dilation=(1, 1), padding="SAME", **more):
        """`filters` may be "depthwise", with a `multiplier`."""
        activation, groups, multiplier = (
            more.pop("activation", "NONE"),
            more.pop("groups", 1),
            more.pop("multiplier", 1),
        )
        spans = [(length - 1) * gap + 1 for length, gap in zip(size, dilation, strict=True)]
        fields = _window_fields(stride, padding, activation)
        fields |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
        if filters == "depthwise":
            filters = x.shape[3] * multiplier
            names, parameters = ("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions"), ((1, *size, filters), 3)
            fields["depthMultiplier"] = multiplier
        else:
            names, parameters = ("CONV_2D", "Conv2DOptions"), ((filters, *size, x.shape[3] // groups), 0)
        result = self._result((*_window_shape(x, spans, stride, padding), filters), activation)
        return self.operator(names[0], [x, *self._parameters(x, *parameters, **more)], result, names[1], **fields)

    def dense(self, x, units, *, activation="NONE", flatten=False, **more):
        depth = math.prod(x.shape) if flatten else x.shape[-1]
        result = self._result((1, units) if flatten else (*x.shape[:-1], units), activation)
        fields = {"keepNumDims": not flatten, "fusedActivationFunction": _activation(activation)}
        inputs = [x, *self._parameters(x, (units, depth), 0, **more)]
        return self.operator("FULLY_CONNECTED", inputs, result, "FullyConnectedOptions", **fields)

    def pool(self, x, kind, size, *, stride=None, padding="VALID", activation="NONE"):
        result = self.tensor((*_window_shape(x, size, stride or size, padding), x.shape[3]), like=x)
        fields = _window_fields(stride or size, padding, activation) | {"filterHeight": size[0], "filterWidth": size[1]}
        return self.operator(f"{kind}_POOL_2D", [x], result, "Pool2DOptions", **fields)

    def reduce(self, name, x, axes, *, keep=True):
        shape = np.zeros(x.shape).sum(tuple(axes), keepdims=keep).shape
        result = self.tensor(shape, x.dtype, like=x if name.startswith("REDUCE") else None)
        return self.operator(name, [x, self.integers(axes)], result, "ReducerOptions", keepDims=keep)

    def binary(self, name, a, b, *, activation="NONE", dtype=None, **quantisation):
        result = self.tensor(np.broadcast_shapes(a.shape, b.shape), dtype or a.dtype, **quantisation)
        if name not in ("ADD", "SUB", "MUL", "DIV"):
            return self.operator(name, [a, b], result)
        fields = {"fusedActivationFunction": _activation(activation), "potScaleInt16": False}
        return self.operator(name, [a, b], result, f"{name.title()}Options", **fields)

    def unary(self, name, x, dtype=None, **quantisation):
        if name in ("TANH", "LOGISTIC", "SOFTMAX") and x.scale:
            wide = x.dtype == "int16"
            levels, lowest = (2**15, 0) if wide else (128, 0) if name == "TANH" else (256, -128)
            quantisation = quantisation or {"scale": 1 / levels, "zero_point": lowest}
        result = self.tensor(x.shape, dtype or x.dtype, **({"like": x} if name == "RELU6" else quantisation))
        if name == "SOFTMAX":
            return self.operator(name, [x], result, "SoftmaxOptions", beta=self.choose(1.0, 0.7, 3.0))
        if name == "LEAKY_RELU":
            return self.operator(name, [x], result, "LeakyReluOptions", alpha=self.random.uniform(0.01, 0.5))
        return self.operator(name, [x], result)

    def arg(self, name, x, axis):
        result = self.tensor(np.delete(x.shape, axis), "int32")
        options = "ArgMaxOptions" if name == "ARG_MAX" else "ArgMinOptions"
        return self.operator(name, [x, self.integers([axis])], result, options, outputType=schema.TensorType.INT32)

    def reshape(self, x, shape):
        return self.operator("RESHAPE", [x, self.integers(shape)], self.tensor(shape, like=x))

    def transpose(self, x, order):
        return self.operator("TRANSPOSE", [x, self.integers(order)], self.tensor([x.shape[i] for i in order], like=x))

    def pad(self, x, margins):
        return self.operator("PAD", [x, self.integers(margins)], self.tensor(np.sum(margins, 1) + x.shape, like=x))

    def slice(self, x, starts, stops, steps=None):
        shape = np.zeros(x.shape)[tuple(map(slice, starts, stops, steps or [1] * len(starts)))].shape
        result = self.tensor(shape, like=x)
        if steps is None:
            return self.operator("SLICE", [x, self.integers(starts), self.integers(shape)], result)
        bounds = map(self.integers, (starts, stops, steps))
        return self.operator("STRIDED_SLICE", [x, *bounds], result, "StridedSliceOptions")

    def concatenate(self, parts, axis):
        first = parts[0]
        same = {"scale": first.scale, "zero_point": first.zero_point}
        parts = [self.unary("QUANTIZE", part, **same) if part.scale != first.scale else part for part in parts]
        shape = np.concatenate([np.zeros(part.shape) for part in parts], axis).shape
        return self.operator("CONCATENATION", parts, self.tensor(shape, like=first), "ConcatenationOptions", axis=axis)

    def to_bytes(self):
        graph = self.file.graph
        graph.inputs, graph.outputs = ([handle.index for handle in ports] for ports in (self.inputs, self.outputs))
        return self.file.to_bytes()


def _quantisation(scales, zero_point, axis=0):
    parameters = schema.QuantizationParametersT()
    parameters.scale, parameters.zeroPoint = list(map(float, scales)), [zero_point] * len(scales)
    parameters.quantizedDimension = axis
    return parameters


def _activation(name):
    return getattr(schema.ActivationFunctionType, name)


def _window_fields(stride, padding, activation):
    fields = {"strideH": stride[0], "strideW": stride[1], "padding": getattr(schema.Padding, padding)}
    return fields | {"fusedActivationFunction": _activation(activation)}


def _window_shape(x, spans, stride, padding):
    lengths = zip(x.shape[1:3], spans, stride, strict=True)
    return x.shape[0], *((length - (1 if padding == "SAME" else span)) // step + 1 for length, span, step in lengths)


def _draw(random, shape, dtype):
    if dtype == "float32":
        return random.normal(size=shape).astype(dtype)
    limits = np.iinfo(np.int8 if dtype in ("int32", "int64") else dtype)
    return random.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def draw_inputs(ports, cases=3, seed=0):
    """(cases, *shape) for each port. The second of several integer cases has only the lowest and highest values."""
    random = np.random.default_rng(seed)
    inputs = [_draw(random, (cases, *port.shape), np.dtype(port.dtype).name) for port in ports]
    for values in inputs:
        if cases > 1 and values.dtype.itemsize < 4:
            values[1] = np.where(values[1] & 1, np.iinfo(values.dtype).min, np.iinfo(values.dtype).max)
    return inputs


def run_micro(contents, inputs):
    interpreter, results = micro.Interpreter.from_bytes(contents, arena_size=2**25), []
    outputs = range(len(read_graph(contents).outputs))
    for case in zip(*inputs, strict=True):
        for index, values in enumerate(case):
            interpreter.set_input(values, index)
        interpreter.invoke()
        results.append([interpreter.get_output(index).copy() for index in outputs])
    return [np.stack(column) for column in zip(*results, strict=True)]


def run_litert(contents, inputs):
    resolver = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter, results = litert.Interpreter(model_content=contents, experimental_op_resolver_type=resolver), []
    interpreter.allocate_tensors()
    for case in zip(*inputs, strict=True):
        for details, values in zip(interpreter.get_input_details(), case, strict=True):
            interpreter.set_tensor(details["index"], values)
        interpreter.invoke()
        results.append([interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()])
    return [np.stack(column) for column in zip(*results, strict=True)]


def with_float_weights(contents):
    """A dynamic-range file with its weights dequantised, so that LiteRT does not quantise the activations as well."""
    file = Tflite()
    file.model = schema.ModelT.InitFromPackedBuf(contents)
    for tensor in file.model.subgraphs[0].tensors:
        buffer = file.model.buffers[tensor.buffer]
        if tensor.type == schema.TensorType.INT8 and buffer.data is not None:
            levels = np.moveaxis(
                buffer.data.view(np.int8).reshape(tensor.shape), tensor.quantization.quantizedDimension, -1
            )
            weights = np.moveaxis(levels * tensor.quantization.scale, -1, tensor.quantization.quantizedDimension)
            buffer.data = np.frombuffer(weights.astype(np.float32).tobytes(), np.uint8)
            tensor.type, tensor.quantization = schema.TensorType.FLOAT32, None
    return file.to_bytes()


def assert_same(outputs, expected):
    """Integers byte for byte; floats within 1e-4 of the output's range."""
    for index, (actual, wanted) in enumerate(zip(outputs, expected, strict=True)):
        wanted = wanted.reshape(actual.shape)
        assert actual.dtype == wanted.dtype
        if wanted.dtype.kind == "f":
            spread = np.ptp(wanted[np.isfinite(wanted)]) or 1
            np.testing.assert_allclose(actual, wanted, rtol=0, atol=1e-4 * spread, err_msg=f"output {index}")
        else:
            np.testing.assert_array_equal(actual, wanted, err_msg=f"output {index}")


def check(contents, target="portable", *, oracle=run_micro, reference=None, inputs=None, cases=3, **options):
    """Compile a file, run it without warnings (and on the host under the sanitizers), and compare with an oracle."""
    machine, sanitize = options.pop("machine", MACHINES[target]), options.pop("sanitize", True)
    network = compile_network(read_graph(contents), target=target, **options)
    inputs = inputs or draw_inputs(network.inputs, cases)
    run = run_network(network, inputs, machine=machine, sanitize=sanitize)
    assert_same(run.outputs, oracle(reference or contents, inputs))
    assert run.costs.memory.state == network.state_bytes
    return network, run
