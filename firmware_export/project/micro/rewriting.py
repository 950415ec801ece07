"""A .tflite file in the form that TFLite Micro reads rightly.

That runtime takes every shape from the file, and every constant as dense and inside the flatbuffer. It checks none of
this, and gives wrong outputs where it is not so.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from firmware_export.errors import InputError
from firmware_export.flatbuffer import EditableModel, add_buffer, pack_model, unpack_model
from firmware_export.graph import Graph, read_graph


def plain_file(content: bytes) -> bytes:
    """The same model with dense constants and settled shapes, and without names or metadata, which only take flash."""
    graph, model = read_graph(content), unpack_model(content)
    for part, stored in zip((graph, *graph.subgraphs), model.subgraphs, strict=True):
        _make_dense(model, stored, part)
    if any(tensor.free_axes for tensor in graph.tensors) or any(item.name == "SHAPE" for item in graph.operators):
        _settle_shapes(model, content, graph)
    for stored in model.subgraphs:
        _drop_unused_tensors(stored)
    _drop_unused_buffers(model)
    model.metadata = model.metadataBuffer = model.signatureDefs = model.description = None
    return pack_model(model)


def _make_dense(model: EditableModel, stored: Any, graph: Graph) -> None:
    for index, tensor in enumerate(graph.tensors):
        if tensor.is_sparse and tensor.data is not None:
            if tensor.stored_type != tensor.dtype.name:
                raise InputError(f"TFLite Micro cannot run sparse {tensor.stored_type} weights")
            _make_constant(model, stored.tensors[index], tensor.data)
    for operator in graph.operators:
        if operator.name == "DENSIFY":
            stored.tensors[operator.outputs[0]].buffer = stored.tensors[operator.inputs[0]].buffer
    _drop_operators(model, stored)


def _settle_shapes(model: EditableModel, content: bytes, graph: Graph) -> None:
    """Store the shapes that LiteRT finds for the inputs' own, and turn all that follows from them into constants.

    With a free batch size, the file holds 1 for every length that depends on it, whatever that length really is.
    """
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    try:
        interpreter = Interpreter(
            model_content=content,
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            experimental_preserve_all_tensors=True,
        )
        interpreter.allocate_tensors()
        for index in graph.inputs:
            interpreter.set_tensor(index, np.ones(graph.tensors[index].shape, graph.tensors[index].dtype))
        interpreter.invoke()
    except (RuntimeError, ValueError) as error:
        raise InputError(f"its shapes are not fixed, and LiteRT cannot run it to find them: {error}") from None
    main, settled = model.subgraphs[0], set[int]()
    shapes = {details["index"]: details["shape"] for details in interpreter.get_tensor_details()}
    for operator in graph.operators:
        variables = {index for index in operator.inputs if index >= 0 and graph.tensors[index].data is None}
        is_constant = operator.name == "SHAPE" or (bool(variables) and variables <= settled)
        for index in operator.outputs:
            tensor = main.tensors[index]
            if graph.tensors[index].free_axes:
                tensor.shape = shapes.get(index, tensor.shape)
            if is_constant and index not in graph.outputs:
                _make_constant(model, tensor, interpreter.get_tensor(index))
                settled.add(index)
    for tensor in main.tensors:
        tensor.shapeSignature = None
    _drop_operators(model, main)


def _make_constant(model: EditableModel, tensor: Any, values: np.ndarray) -> None:
    tensor.buffer, tensor.sparsity = add_buffer(model, values.tobytes()), None


def _is_constant(model: EditableModel, tensor: Any) -> bool:
    data = model.buffers[tensor.buffer].data
    return data is not None and len(data) > 0


def _drop_operators(model: EditableModel, stored: Any) -> None:
    """Those whose outputs have all become constants."""
    stored.operators = [
        operator
        for operator in stored.operators or ()
        if not (outputs := _indices(operator.outputs))
        or not all(_is_constant(model, stored.tensors[index]) for index in outputs)
    ]


def _drop_unused_tensors(stored: Any) -> None:
    lists = [(holder, side) for holder in (stored, *stored.operators) for side in ("inputs", "outputs")]
    lists += [(operator, "intermediates") for operator in stored.operators if operator.intermediates is not None]
    used = sorted({index for holder, side in lists for index in _indices(getattr(holder, side))} - {-1})
    places = {index: place for place, index in enumerate(used)} | {-1: -1}
    stored.tensors, stored.name = [stored.tensors[index] for index in used], None
    for holder, side in lists:
        setattr(holder, side, [places[index] for index in _indices(getattr(holder, side))])
    for tensor in stored.tensors:
        tensor.name = None


def _drop_unused_buffers(model: EditableModel) -> None:
    tensors = [tensor for stored in model.subgraphs for tensor in stored.tensors]
    used = sorted({tensor.buffer for tensor in tensors if _is_constant(model, tensor)})
    places = {index: place for place, index in enumerate(used, 1)}  # the first is the empty one that activations share
    model.buffers = [schema.BufferT(), *(model.buffers[index] for index in used)]
    for tensor in tensors:
        tensor.buffer = places.get(tensor.buffer, 0)


def _indices(values: Iterable[int] | None) -> list[int]:
    return [] if values is None else [int(value) for value in values]
