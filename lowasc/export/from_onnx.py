"""Somebody's ONNX model, with ONNX Runtime as the judge of its conversion."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from lowasc.errors import InputError
from lowasc.export.converter import convert_onnx
from lowasc.export.examples import DataOptions, Shape, load_data
from lowasc.export.quiet import converting
from lowasc.export.source import Source, outside_source
from lowasc.inference.interpreter import channels_last

_CONTROL_FLOW = ("If", "Loop", "Scan")


def onnx_source(path: Path, options: DataOptions) -> Source:
    model = _read(path)
    graph = model.graph
    names = [value.name for value in graph.input], [value.name for value in graph.output]
    data = load_data(options, [_example_shape(path, value) for value in graph.input], model=str(path))
    for value, shape in zip(graph.input, data.shapes, strict=True):
        for axis, size in zip(value.type.tensor_type.shape.dim, (1, *shape), strict=True):
            axis.dim_value = size
    del graph.value_info[:]
    for value in graph.output:
        value.type.tensor_type.ClearField("shape")  # inferred again, now that the inputs are fixed
    with converting(path):
        session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])

    def run(examples: list[np.ndarray]) -> list[np.ndarray]:
        feeds = (dict(zip(names[0], (row[None] for row in rows), strict=True)) for rows in zip(*examples, strict=True))
        with converting(path):
            results = [[np.atleast_1d(output) for output in session.run(None, feed)] for feed in feeds]
        return [np.concatenate(column).astype(np.float32) for column in zip(*results, strict=True)]

    moved = [index for index, value in enumerate(graph.input) if _is_channels_first(graph, value)]

    def arrange(examples: list[np.ndarray]) -> list[np.ndarray]:
        return [channels_last(array) if index in moved else array for index, array in enumerate(examples)]

    draft = convert_onnx(model, source=path, channels_last=moved)
    source = outside_source(str(path), draft, data, run=run, names=names, arrange=arrange)
    # onnx2tf puts the channels of a feature map last at the outputs too.
    expected = [
        output if list(output.shape[1:]) == draft.shape(tensor)[1:] or output.ndim < 3 else channels_last(output)
        for output, tensor in zip(source.expected, draft.graph.outputs, strict=True)
    ]
    notes = [f"the input {names[0][index]!r} now has its channels last" for index in moved]
    return replace(source, expected=expected, notes=(*source.notes, *notes))


def _read(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf")
        onnx.checker.check_model(model)
    except Exception as error:  # protobuf, onnx and the file system each have errors of their own
        raise InputError(f"{path}: is not a whole ONNX model: {' '.join(str(error).split())[:200]}") from None
    kinds = {node.op_type for node in model.graph.node}
    if found := kinds.intersection(_CONTROL_FLOW):
        raise InputError(f"{path}: has control flow ({', '.join(sorted(found))}), and an export is one static graph")
    if any("Quantize" in kind or kind.startswith("QLinear") for kind in kinds):
        raise InputError(f"{path}: is quantised already; export the floating-point model that it was made from")
    # Old files list their weights among the inputs.
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)
    return model


def _example_shape(path: Path, value: onnx.ValueInfoProto) -> Shape:
    described = value.type.tensor_type
    sizes = [axis.dim_value if axis.dim_value > 0 else None for axis in described.shape.dim]
    if described.elem_type != onnx.TensorProto.FLOAT or not sizes or sizes[0] not in (None, 1):
        raise InputError(
            f"{path}: its input {value.name!r} must be float32, with a first axis that can be a batch of 1"
        )
    return tuple(sizes[1:])


def _is_channels_first(graph: onnx.GraphProto, value: onnx.ValueInfoProto) -> bool:
    """A model that came from TensorFlow starts by transposing or reshaping its input, which is channels-last."""
    first = {node.op_type for node in graph.node if value.name in node.input}
    return len(value.type.tensor_type.shape.dim) == 4 and not first <= {"Transpose", "Reshape", "Flatten", "Shape"}
