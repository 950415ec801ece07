"""ONNX files."""

import math
from collections import ChainMap
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from onnx import numpy_helper
from onnx.external_data_helper import ExternalDataInfo, load_external_data_for_tensor, uses_external_data

from firmware_export.model_files import unpacking_limit
from lowasc.audit.flow import Flow, Step, batch_notes, declared_batch
from lowasc.audit.inventory import Inventory, Layer, Role, Shape, Weights, largest, total
from lowasc.audit.readers.onnx_operators import IN_PLACE, attribute, data_operands, macs_of, zero_points
from lowasc.conversion.nodes import opset_of
from lowasc.errors import InputError

# An export adds the biases for the input to those for the state where it can. It also stores the first state, a byte
# a unit, and a unit has 2, 6 or 8 biases of four bytes.
_MERGED_BIASES = {"RNN": (1 - 1 / 4) / 2, "GRU": (2 - 1 / 4) / 6, "LSTM": (4 - 2 / 4) / 8}
_SETTING_VALUES = 64  # a larger constant is no shape, so shape inference need not see its values


def read_onnx(path: Path, input_shape: Shape | None) -> Inventory:
    model = onnx.ModelProto()
    model.ParseFromString(np.memmap(path, mode="r").data)  # mapping spares a copy of the file
    return read_onnx_model(model, input_shape, path=path)


def read_onnx_model(model: onnx.ModelProto, input_shape: Shape | None = None, *, path: Path | None = None) -> Inventory:
    """It takes the weights out of `model`. `path` is its file, beside which any external data lies."""
    if not model.graph.output or not model.opset_import:
        raise InputError("it is truncated, or no ONNX model: it lacks outputs or an operator set")
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    reader = _Reader(path, model)
    _fix_inputs(model.graph, input_shape)
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    _complete_shapes(
        graph, {name: constant.values for name, constant in reader.constants[graph.name].items()}, opset_of(model)
    )
    _, layers = reader.read(graph, "", ChainMap(), ChainMap())
    ends = ([_shape(value) or () for value in values] for values in (_inputs(graph), graph.output))
    batch = declared_batch(*ends)
    return Inventory(
        tuple(replace(layer, macs=layer.macs and layer.macs // batch) for layer in layers),
        total(part.peak(in_bytes=False) for part in reader.flows),
        total(part.peak(in_bytes=True) for part in reader.flows),
        notes=tuple(batch_notes(batch)),
        why_no_macs="it has a loop, a custom operator, or shapes that are not fixed (try --input-shape)",
    )


@dataclass(frozen=True)
class _Constant:
    key: Hashable
    values: np.ndarray


class _Reader:
    """Takes the constants out of a model, then reads each of its graphs."""

    def __init__(self, path: Path | None, model: onnx.ModelProto) -> None:
        self.folder = path and path.parent.resolve()
        self.file_bytes = {path: path.stat().st_size if path else 0}
        self.unpacked_bytes = 0
        self.constants: dict[str, dict[str, _Constant]] = {}  # by the name of the graph, then of the tensor
        self.claimed: set[Hashable] = set()
        self.flows: list[Flow] = []
        self._lift(model.graph)

    def read(
        self, graph: onnx.GraphProto, prefix: str, constants: ChainMap, shapes: ChainMap
    ) -> tuple[Flow, list[Layer]]:
        constants = constants.new_child(self.constants[graph.name])
        values = [*graph.input, *graph.value_info, *graph.output]
        shapes = shapes.new_child({value.name: _shape(value) for value in values})
        shapes.update({name: constant.values.shape for name, constant in constants.maps[0].items()})

        def key(name: str) -> Hashable:
            return constants[name].key if name in constants else name

        flow = Flow(outputs=[key(value.name) for value in graph.output])
        flow.sizes = dict.fromkeys((name for node in graph.node for name in node.output if name), (None, 4))
        flow.sizes |= {value.name: _size(value) for value in values if value.name not in constants}
        roles: dict[str, Role] = {}
        inner_layers = []
        for number, node in enumerate(graph.node):
            if node.op_type == "Constant":
                continue
            name = prefix + (node.name or f"{node.op_type} {number}")
            operands = data_operands(node)
            macs, channels = macs_of(node, shapes)
            branches = [self.read(branch, f"{name}: ", constants, shapes) for branch in _subgraphs(node)]
            inputs = [key(operand) for operand in operands]
            if branches:  # a branch costs as much as its dearer side; how often a loop runs is unknown
                dearest = largest(total(step.macs for step in branch.steps) for branch, _ in branches)
                macs = None if dearest and node.op_type != "If" else dearest
                inner_layers += [replace(layer, macs=0) for _, layers in branches for layer in layers if layer.weights]
                inputs += [used for branch, _ in branches for step in branch.steps for used in step.inputs]
                inputs += [used for branch, _ in branches for used in branch.outputs]
            if node.op_type == "BatchNormalization":
                roles.update(zip(node.input[1:], ("norm", "norm", "statistic", "statistic"), strict=True))
            merged = 0
            if node.op_type in _MERGED_BIASES and (biases := constants.get([*node.input, ""][3])):
                roles[node.input[3]], merged = "vector", int(biases.values.size * _MERGED_BIASES[node.op_type])
            outputs = [output for output in node.output if output]
            outputs = outputs[:1] if node.op_type == "Dropout" else outputs
            flow.steps.append(
                Step(name, node.op_type, inputs, outputs, macs, channels, node.op_type in IN_PLACE, merged)
            )
        zeros = zero_points(graph, {name: constant.values for name, constant in constants.items()})
        used = {used for step in flow.steps for used in step.inputs}.union(flow.outputs)
        weights = {
            constant.key: _weights(constant.values, roles.get(name), zeros.get(name, 0))
            for name, constant in constants.items()
            if constant.key in used and (name in zeros or not _is_counter(constant.values))
        }
        self.flows.append(flow)
        return flow, flow.layers(flow.claim(weights, self.claimed)) + inner_layers

    def _lift(self, graph: onnx.GraphProto) -> None:
        graph.name = str(len(self.constants))
        found = self.constants[graph.name] = {}
        stored = [(tensor.name, tensor) for tensor in graph.initializer]
        stored += [(tensor.values.name, tensor) for tensor in graph.sparse_initializer]
        for node in graph.node:
            if node.op_type == "Constant":
                stored.append((node.output[0], attribute(node, node.attribute[0].name)))
            for branch in _subgraphs(node):
                self._lift(branch)
        for name, tensor in stored:
            key: Hashable = (graph.name, name)
            if isinstance(tensor, onnx.TensorProto) and uses_external_data(tensor):
                place = ExternalDataInfo(tensor)
                key = (place.location, place.offset, place.length)
            found[name] = _Constant(key, self._values(tensor))
        for sparse in graph.sparse_initializer:
            graph.initializer.add(name=sparse.values.name, data_type=sparse.values.data_type, dims=sparse.dims)
        graph.ClearField("sparse_initializer")

    def _values(self, tensor: object) -> np.ndarray:
        if isinstance(tensor, onnx.SparseTensorProto):
            values, indices = self._values(tensor.values), self._values(tensor.indices)
            self._spend(math.prod(tensor.dims) * values.itemsize)
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
            return dense
        if not isinstance(tensor, onnx.TensorProto):  # a Constant node's plain numbers
            values = np.asarray(tensor)
            return values.astype(np.float32) if values.dtype.kind == "f" else values
        if uses_external_data(tensor):
            self._load_external(tensor)
        values = numpy_helper.to_array(tensor)
        if values.size > _SETTING_VALUES:
            tensor.CopyFrom(onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims))
        return values

    def _load_external(self, tensor: onnx.TensorProto) -> None:
        place = ExternalDataInfo(tensor)
        if not self.folder or not (file := (self.folder / place.location).resolve()).is_relative_to(self.folder):
            raise InputError(f"its external data, {place.location!r}, lies outside the model's folder")
        if not file.is_file():
            raise InputError(f"its external data, {place.location!r}, is missing")
        self.file_bytes[file] = file.stat().st_size
        self._spend(place.length or self.file_bytes[file])
        load_external_data_for_tensor(tensor, str(self.folder))
        tensor.ClearField("data_location")

    def _spend(self, size: int) -> None:
        self.unpacked_bytes += abs(size)
        if self.unpacked_bytes > (limit := unpacking_limit(sum(self.file_bytes.values()))):
            raise InputError(f"its tensors unpack to more than {limit:,} B, the limit for a model of its size")


def _complete_shapes(graph: onnx.GraphProto, constants: dict[str, np.ndarray], opset: int) -> None:
    """ONNX's inference follows little arithmetic on shapes. Where it gives up, converting the model finds the rest."""
    described = {value.name: value for value in (*graph.value_info, *graph.output)}
    unknown = [
        name
        for node in graph.node
        for name in node.output
        if name and (name not in described or _shape(described[name]) is None)
    ]
    if not unknown or any(_shape(value) is None for value in _inputs(graph)):
        return
    from lowasc.conversion.from_onnx import trace_shapes

    shapes = trace_shapes(graph, constants, opset)
    for name in filter(shapes.__contains__, unknown):
        value = described.get(name) or graph.value_info.add(name=name)
        value.type.CopyFrom(
            onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type or onnx.TensorProto.FLOAT, shapes[name])
        )


def _subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (entry.g for entry in node.attribute if entry.HasField("g"))


def _inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Older files list their weights as inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def _fix_inputs(graph: onnx.GraphProto, input_shape: Shape | None) -> None:
    """Give the first input `input_shape`, and a free batch axis the length 1."""
    inputs = [value.type.tensor_type.shape.dim for value in _inputs(graph)]
    lengths = {axes[0].dim_param: 1 for axes in inputs[:1] if axes}
    if input_shape and inputs:
        declared = [axis.dim_value if axis.dim_value > 0 else None for axis in inputs[0]]
        if len(declared) != len(input_shape) or any(
            old not in (None, new) for old, new in zip(declared, input_shape, strict=True)
        ):
            raise InputError(f"its input has the shape {tuple(declared)}, which {input_shape} does not fit")
        for axis, length in zip(inputs[0], input_shape, strict=True):
            lengths[axis.dim_param] = axis.dim_value = length
    for axes in inputs:
        for position, axis in enumerate(axes):
            if axis.dim_value <= 0 and (position == 0 or (axis.dim_param and axis.dim_param in lengths)):
                axis.dim_value = lengths.get(axis.dim_param, 1) if axis.dim_param else 1


def _shape(value: onnx.ValueInfoProto) -> Shape | None:
    tensor = value.type.tensor_type
    is_known = tensor.HasField("shape") and all(
        axis.HasField("dim_value") and axis.dim_value >= 0 for axis in tensor.shape.dim
    )
    return tuple(axis.dim_value for axis in tensor.shape.dim) if is_known else None


def _size(value: onnx.ValueInfoProto) -> tuple[int | None, int]:
    shape, type = _shape(value), value.type.tensor_type.elem_type or onnx.TensorProto.FLOAT
    return None if shape is None else math.prod(shape), onnx.helper.tensor_dtype_to_np_dtype(type).itemsize


def _is_counter(values: np.ndarray) -> bool:
    return values.dtype.kind in "OSU" or (values.dtype.name in ("int32", "int64", "bool") and values.size <= 8)


def _weights(values: np.ndarray, role: Role | None, zero: np.ndarray | int) -> Weights:
    # A bias may come shaped for broadcasting.
    role = role or ("vector" if values.size in values.shape[:1] and values.ndim == 3 else None)
    bits = 4 if values.dtype.name.startswith(("int4", "uint4", "float4")) else 0
    return Weights.of(values, role, zero=zero, bits=bits)
