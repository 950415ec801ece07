"""What a .tflite file holds and computes, by other means than the exporter's own."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from tflite_micro.python.tflite_micro import runtime

from firmware_export.graph import read_graph
from lowasc.audit import audit

# The operators that the firmware compiler promises to take.
COMPILABLE = {
    *("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "MAX_POOL_2D", "AVERAGE_POOL_2D", "MEAN", "SUM", "REDUCE_MAX"),
    *("ADD", "SUB", "MUL", "PAD", "CONCATENATION", "SLICE", "STRIDED_SLICE", "RESHAPE", "TRANSPOSE", "RELU", "RELU6"),
    *("TANH", "LOGISTIC", "EXP", "LOG", "SOFTMAX", "ARG_MAX", "EQUAL", "CAST", "QUANTIZE", "DEQUANTIZE"),
}


def operators(path):
    return [operator.name for operator in read_graph(path).operators]


def assert_deployable(path, *, foretold):
    """Integers throughout, no state, about the size that was foretold, and LiteRT loads it with its defaults."""
    graph = read_graph(path)
    assert not [tensor.name for tensor in graph.tensors if tensor.dtype.kind == "f" or tensor.is_variable]
    assert 0.8 * foretold - 64 <= audit(path, rules="dcase2024").size_bytes <= 1.05 * foretold + 64
    Interpreter(model_path=str(path)).allocate_tensors()


def run_on_micro(path, *inputs):
    """TFLite Micro's real-valued output for each example of the real-valued `inputs`."""
    graph = read_graph(path)
    interpreter = runtime.Interpreter.from_file(str(path), arena_size=4 << 20)
    results = []
    for example in zip(*inputs, strict=True):
        for index, values in enumerate(example):
            tensor = graph.tensors[graph.inputs[index]]
            if tensor.scales.size:
                limits = np.iinfo(tensor.dtype)
                values = np.clip(np.rint(values / tensor.scales[0]) + tensor.zero_points[0], limits.min, limits.max)
            interpreter.set_input(np.ascontiguousarray(values.reshape(tensor.shape), tensor.dtype), index)
        interpreter.invoke()
        results.append(interpreter.get_output(0)[0].astype(np.float64))
    output = graph.tensors[graph.outputs[0]]
    return (np.array(results) - output.zero_points[0]) * output.scales[0] if output.scales.size else np.array(results)
