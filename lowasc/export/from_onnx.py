"""Somebody's ONNX model, with ONNX Runtime as the judge of its conversion."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from lowasc.conversion.from_onnx import convert_onnx
from lowasc.conversion.nodes import layer_name
from lowasc.errors import InputError
from lowasc.export.examples import Data, Run, Shape, fixed_shapes, load_data
from lowasc.export.quiet import converting
from lowasc.export.source import Source, outside_source
from lowasc.inference.options import DataOptions


def onnx_file_source(path: Path, options: DataOptions, input_shape: tuple[int, ...] | None) -> Source:
    model, name = _read(path), str(path)
    shapes = fixed_shapes([_example_shape(name, value) for value in model.graph.input], input_shape, model=name)
    run = _runner(model, name)
    return graph_source(model, load_data(options, shapes, run, model=name), run, name=name)


def graph_source(model: onnx.ModelProto, data: Data, run: Run, *, name: str) -> Source:
    """The model at the shapes of `data`, to be judged by `run`."""
    graph = model.graph
    names = [value.name for value in graph.input], [value.name for value in graph.output]
    for value, shape in zip(graph.input, data.shapes, strict=True):
        for axis, size in zip(value.type.tensor_type.shape.dim, (1, *shape), strict=True):
            axis.dim_value = size
    moved = tuple(index for index, value in enumerate(graph.input) if _is_channels_first(graph, value))
    return outside_source(
        name, convert_onnx(model, source=name, channels_last=moved), data, run=run, names=names, moved=moved
    )


def _runner(model: onnx.ModelProto, name: str) -> Run:
    del model.graph.value_info[:]  # shapes that may be stale
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    settings, inputs = onnxruntime.SessionOptions(), [value.name for value in model.graph.input]
    settings.intra_op_num_threads = 1  # starting threads takes longer than these models do
    with converting(name):
        session = onnxruntime.InferenceSession(model.SerializeToString(), settings, providers=["CPUExecutionProvider"])

    def run(examples: list[np.ndarray]) -> list[np.ndarray]:
        feeds = (dict(zip(inputs, (row[None] for row in rows), strict=True)) for rows in zip(*examples, strict=True))
        with converting(name):
            results = [[np.atleast_1d(output) for output in session.run(None, feed)] for feed in feeds]
        return [np.concatenate(column).astype(np.float32) for column in zip(*results, strict=True)]

    return run


def _read(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf")
        onnx.checker.check_model(model)
    except Exception as error:  # protobuf, onnx and the file system each have errors of their own
        raise InputError(f"{path}: is not a whole ONNX model: {' '.join(str(error).split())[:200]}") from None
    kinds = {node.op_type for node in model.graph.node}
    own = {function.domain for function in model.functions} | {"", "ai.onnx"}
    if custom := next((node for node in model.graph.node if node.domain not in own), None):
        raise InputError(
            f"{path}: its layer {layer_name(custom)!r} cannot be converted: "
            f"{custom.op_type} is an operator of {custom.domain}"
        )
    if any("Quantize" in kind or kind.startswith("QLinear") for kind in kinds):
        raise InputError(f"{path}: is quantised already; export the floating-point model that it was made from")
    # Old files list their weights among the inputs.
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)
    return model


def _example_shape(name: str, value: onnx.ValueInfoProto) -> Shape:
    described = value.type.tensor_type
    sizes = [axis.dim_value if axis.dim_value > 0 else None for axis in described.shape.dim]
    if described.elem_type != onnx.TensorProto.FLOAT or not sizes or sizes[0] not in (None, 1):
        raise InputError(
            f"{name}: its input {value.name!r} must be float32, with a first axis that can be a batch of 1"
        )
    return tuple(sizes[1:])


def _is_channels_first(graph: onnx.GraphProto, value: onnx.ValueInfoProto) -> bool:
    """A model that came from TensorFlow starts by transposing or reshaping its input, which is channels-last."""
    first = {node.op_type for node in graph.node if value.name in node.input}
    return len(value.type.tensor_type.shape.dim) == 4 and not first <= {"Transpose", "Reshape", "Flatten", "Shape"}
