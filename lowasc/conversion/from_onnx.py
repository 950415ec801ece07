"""An ONNX model of fixed shapes to a float32 TFLite graph.

onnx2tf does this job in 3 s, where this takes milliseconds. It also drops small floors of a clamp, copies a GRU's
weights for every step, carries an LSTM's state from clip to clip, and fails on padded pools and on STFT.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np
import onnx
import onnx.inliner
from onnx import numpy_helper

from lowasc.conversion.draft import Draft
from lowasc.conversion.nodes import OnnxNode, layer_name, opset_of
from lowasc.conversion.operators import LOWERINGS
from lowasc.conversion.tidy import tidy
from lowasc.conversion.views import Unconvertible, Value, View, Writer
from lowasc.errors import InputError

MAX_OPERATORS = 100_000  # a bidirectional LSTM over 3,000 frames


def convert_onnx(model: onnx.ModelProto, *, source: object, channels_last: Collection[int]) -> Draft:
    """The inputs numbered in `channels_last` go from (n, c, h, w) to (n, h, w, c). All else keeps its shape.

    `source` names the model in messages.
    """
    model = onnx.inliner.inline_local_functions(model) if model.functions else model
    draft, graph = Draft(), model.graph
    writer = Writer(draft)
    values: dict[str, Value] = {}
    weights = {tensor.name for tensor in graph.initializer}
    for number, value in enumerate(value for value in graph.input if value.name not in weights):
        shape = [axis.dim_value or 1 for axis in value.type.tensor_type.shape.dim]
        order = [0, *range(2, len(shape)), 1] if number in channels_last else list(range(len(shape)))
        draft.graph.inputs.append(draft.add_tensor(value.name, [shape[axis] for axis in order]))
        values[value.name] = writer.view(draft.graph.inputs[-1], order)
    try:
        outputs = _lower(graph, values, writer, opset_of(model))
    except Unconvertible as error:
        raise InputError(f"{source}: its layer {draft.layer!r} cannot be converted: {error}") from None
    for value, output in zip(graph.output, outputs, strict=True):
        if not isinstance(output, View):
            raise InputError(f"{source}: its output {value.name!r} does not depend on its inputs")
        tensor = output.stored(output.shape or (1,))
        if tensor in (*draft.graph.inputs, *draft.graph.outputs):  # each end has a name of its own
            tensor = writer.emit("RESHAPE", [tensor, np.array(draft.shape(tensor))], draft.shape(tensor))
        draft.graph.outputs.append(tensor)
    draft.values = {name: draft.graph.tensors[view.tensor] for name, view in values.items() if isinstance(view, View)}
    draft.graph.operators = writer.operators
    tidy(draft)
    return draft


def trace_shapes(graph: onnx.GraphProto, constants: Mapping[str, np.ndarray], opset: int) -> dict[str, tuple[int, ...]]:
    """The shape of each value, as far as the graph can be converted. `constants` stand for those that it holds."""
    writer, values = Writer(Draft()), dict[str, Value](constants)
    for value in (value for value in graph.input if value.name not in values):
        shape = [axis.dim_value for axis in value.type.tensor_type.shape.dim]
        values[value.name] = writer.view(writer.draft.add_tensor(value.name, shape))
    with suppress(Unconvertible):
        _lower(graph, values, writer, opset)
    return {name: value.shape for name, value in values.items() if isinstance(value, Value)}


def _lower(graph: onnx.GraphProto, values: dict[str, Value], writer: Writer, opset: int) -> list[Value]:
    values |= {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer if tensor.name not in values}
    for proto in _needed(graph):
        if proto.op_type == "Constant" and proto.output[0] in values:
            continue
        node, inputs = OnnxNode(proto, opset), [values[name] if name else None for name in proto.input]
        writer.draft.layer = layer_name(proto)
        if node.kind == "If" and isinstance(inputs[0], np.ndarray):
            results = _lower(node.get("then_branch" if inputs[0].item() else "else_branch"), values, writer, opset)
        else:
            results = _lower_node(node, inputs)
        values |= dict(zip(proto.output, results, strict=False))
        if len(writer.operators) > MAX_OPERATORS:
            raise Unconvertible(f"it brings the model to over {MAX_OPERATORS:,} operators; give it fewer time steps")
    return [values[value.name] for value in graph.output]


def _lower_node(node: OnnxNode, inputs: Sequence[Value | None]) -> list[Value]:
    if node.kind in ("If", "Loop", "Scan"):
        raise Unconvertible(f"it is control flow ({node.kind}), and an export is one static graph")
    if node.proto.domain not in ("", "ai.onnx"):
        raise Unconvertible(f"{node.kind} is a custom operator of {node.proto.domain}")
    if node.kind in ("Shape", "Size"):
        return [node.measure(inputs[0].shape)]  # type: ignore[union-attr]
    is_constant = not any(isinstance(value, View | tuple) for value in inputs)  # a tuple is a sequence of views
    if not is_constant and node.kind not in LOWERINGS:
        raise Unconvertible(f"a microcontroller has no operator for its {node.kind}")
    try:
        results = node.evaluate(inputs) if is_constant else LOWERINGS[node.kind](node, *inputs)  # type: ignore[arg-type]
    except (ValueError, TypeError, IndexError, AttributeError, RuntimeError) as error:
        shapes = ", ".join(str(value.shape) for value in inputs if isinstance(value, Value))
        raise Unconvertible(
            f"its {node.kind} does not take operands of shapes {shapes}, computed as they are"
        ) from error
    results = results if isinstance(results, list) else [results]
    if any(node.proto.output[len(results) :]):
        raise Unconvertible(f"its {node.kind} also gives indices or statistics; export the model in evaluation mode")
    return [*results]


def _needed(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes that the outputs depend on, without their outputs that nothing reads."""
    needed, nodes = {value.name for value in graph.output}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            if node.op_type in ("MaxPool", "LayerNormalization", "Dropout") and not needed.intersection(
                node.output[1:]
            ):
                node = onnx.NodeProto.FromString(node.SerializeToString())
                del node.output[1:]
            needed.update(_reads(node))
            nodes.append(node)
    return nodes[::-1]


def _reads(node: onnx.NodeProto) -> Iterable[str]:
    yield from filter(None, node.input)
    for branch in (entry.g for entry in node.attribute if entry.HasField("g")):
        yield from (value.name for value in branch.output)
        yield from (name for inner in branch.node for name in _reads(inner))
