"""A .tflite file held open for editing, and written back with aligned buffers."""

import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import DTypeLike

from firmware_export.flatbuffer import add_buffer, pack_model, unpack_model
from firmware_export.model_files import is_tflite

ABSENT = -1  # the index of an optional input that an operator does without
SPECTRUM = "lowasc/spectrum"  # starts the name of a Fourier basis, which is feature extraction rather than weights

Operator = Any  # schema.OperatorT, which is untyped, with `layer`, the user's name for the layer that it belongs to

_MAKER = b"Exported by lowasc"
_KINDS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_LARGEST_BYTE_CODE = schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES


class Draft:
    """The main graph of a model. Tensors are indices, as in the file; operators are the schema's own objects."""

    def __init__(self, content: bytes | None = None) -> None:
        self.model = _empty_model() if content is None else unpack_model(content)
        if len(self.model.subgraphs) > 1:
            raise ValueError("it has loops or branches, and an export is one static graph")
        self.graph = self.model.subgraphs[0]
        self.layer = ""  # the user's name for the layer that new operators and tensors belong to
        self.values: dict[str, Any] = {}  # the schema's tensor that holds each value of the source, by its name there
        for holder in (self.graph, *self.graph.operators):
            holder.inputs, holder.outputs = _integers(holder.inputs), _integers(holder.outputs)
        for operator in self.operators:
            operator.layer = ""
        self._links: tuple[dict[int, Operator], dict[int, list[Operator]]] | None = None

    @property
    def operators(self) -> list[Operator]:
        return self.graph.operators

    def kind(self, operator: Operator) -> str:
        code = self.model.operatorCodes[operator.opcodeIndex]
        return _KINDS[max(code.builtinCode, code.deprecatedBuiltinCode)]

    def name(self, tensor: int) -> str:
        return self.graph.tensors[tensor].name.decode()

    def rename(self, tensor: int, name: str) -> None:
        self.graph.tensors[tensor].name = name.encode()

    def shape(self, tensor: int) -> list[int]:
        return _integers(self.graph.tensors[tensor].shape)

    def dtype(self, tensor: int) -> np.dtype:
        return np.dtype(_TYPES[self.graph.tensors[tensor].type])

    def is_float32(self, tensor: int) -> bool:
        return self.graph.tensors[tensor].type == schema.TensorType.FLOAT32

    def constant(self, tensor: int, types: Sequence[str] = ("float32", "int32", "int64", "bool")) -> np.ndarray | None:
        """The values of a constant of one of the `types`, or None for any other tensor."""
        if tensor == ABSENT:
            return None
        described = self.graph.tensors[tensor]
        stored = self.model.buffers[described.buffer].data
        if stored is None or not len(stored) or _TYPES[described.type] not in types:
            return None
        return np.frombuffer(stored, _TYPES[described.type]).reshape(self.shape(tensor))

    def producer(self, tensor: int, *kinds: str) -> Operator | None:
        """The operator that makes `tensor`, if it is of one of `kinds`, or if none are given."""
        found = self._linked()[0].get(tensor)
        return found if found and (not kinds or self.kind(found) in kinds) else None

    def consumers(self, tensor: int) -> list[Operator]:
        return self._linked()[1].get(tensor, [])

    def changed(self) -> None:
        """Call after editing an operator's inputs or outputs directly."""
        self._links = None

    def _linked(self) -> tuple[dict[int, Operator], dict[int, list[Operator]]]:
        if self._links is None:
            self._links = {tensor: operator for operator in self.operators for tensor in operator.outputs}, {}
            for operator in self.operators:
                for tensor in set(operator.inputs):
                    self._links[1].setdefault(tensor, []).append(operator)
        return self._links

    def private_producer(self, tensor: int, *kinds: str) -> Operator | None:
        """The `producer`, if one operator alone sees its result, so that it may be changed."""
        private = len(self.consumers(tensor)) == 1 and tensor not in self.graph.outputs
        return self.producer(tensor, *kinds) if private else None

    def ancestors(self, tensors: Iterable[int]) -> list[Operator]:
        """The operators that `tensors` depend on, in their order of execution."""
        needed, found = set(tensors), []
        for operator in reversed(self.operators):
            if needed.intersection(operator.outputs):
                needed.update(operator.inputs)
                found.append(operator)
        return found[::-1]

    def add_tensor(self, name: str, shape: Sequence[int], dtype: DTypeLike = np.float32) -> int:
        """Add an activation."""
        tensor = schema.TensorT()
        tensor.name, tensor.shape = f"{name}:{len(self.graph.tensors)}".encode(), [int(size) for size in shape]
        tensor.type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def add_constant(self, name: str, values: np.ndarray) -> int:
        index = self.add_tensor(name, values.shape, values.dtype)
        self.graph.tensors[index].buffer = add_buffer(self.model, values.tobytes())
        return index

    def make_operator(
        self, kind: str, inputs: Sequence[int], output: int, options: object = None, *, version: int = 1
    ) -> Operator:
        """An operator for the caller to place in `operators`."""
        code = schema.OperatorCodeT()
        code.builtinCode, code.version = getattr(schema.BuiltinOperator, kind), version
        code.deprecatedBuiltinCode = min(code.builtinCode, _LARGEST_BYTE_CODE)
        self.model.operatorCodes.append(code)
        operator = schema.OperatorT()
        operator.opcodeIndex, operator.inputs, operator.outputs = len(self.model.operatorCodes) - 1, [*inputs], [output]
        operator.layer = self.layer
        if options is not None:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        return operator

    def replace(self, operator: Operator, *replacements: Operator) -> None:
        place = self.operators.index(operator)
        self.operators[place : place + 1] = replacements
        self.changed()

    def make_reshape(self, source: int, result: int) -> Operator:
        shape = self.add_constant("shape", np.array(self.shape(result), np.int32))
        return self.make_operator("RESHAPE", [source, shape], result)

    def absorb(self, earlier: Operator, later: Operator) -> None:
        """Let `earlier` give the result of `later`, whose work it now does."""
        earlier.outputs = later.outputs
        if activation := activation_of(later):
            earlier.builtinOptions.fusedActivationFunction = activation
        self.replace(later)

    def reroute(self, old: int, new: int) -> None:
        """Let every operator that reads the tensor `old` read `new`."""
        for operator in self.consumers(old):
            operator.inputs = [new if tensor == old else tensor for tensor in operator.inputs]
        self.changed()

    def to_bytes(self, metadata: dict[str, bytes] | None = None) -> bytes:
        """The file, with nothing that its outputs do not need, and with `metadata` as its only entries."""
        self.drop_unused()
        self.model.description, self.model.metadata, self.model.metadataBuffer = _MAKER, [], None
        for name, stored in (metadata or {}).items():
            entry = schema.MetadataT()
            entry.name, entry.buffer = name, add_buffer(self.model, stored)
            self.model.metadata.append(entry)
        self._drop_unused_buffers_and_codes()
        self._sign()
        return pack_model(self.model)

    def drop_unused(self) -> None:
        """Remove the operators and tensors that no output needs. Tensors get new indices."""
        self.graph.operators = self.ancestors(self.graph.outputs)
        self._share_settings()
        holders = (self.graph, *self.operators)
        used = sorted({tensor for holder in holders for tensor in (*holder.inputs, *holder.outputs)} - {ABSENT})
        moved = {old: new for new, old in enumerate(used)} | {ABSENT: ABSENT}
        self.graph.tensors = [self.graph.tensors[tensor] for tensor in used]
        for holder in holders:
            holder.inputs, holder.outputs = [moved[i] for i in holder.inputs], [moved[i] for i in holder.outputs]
        self.changed()

    def _share_settings(self) -> None:
        """Keep one copy of each shape, axis and index, which the steps of a recurrent layer repeat."""
        first: dict[object, int] = {}
        for operator in self.operators:
            for place, tensor in enumerate(operator.inputs):
                described = self.graph.tensors[tensor]
                plain = tensor != ABSENT and described.type == schema.TensorType.INT32 and not described.quantization
                if plain and (values := self.constant(tensor)) is not None:
                    operator.inputs[place] = first.setdefault((values.shape, values.tobytes()), tensor)

    def _drop_unused_buffers_and_codes(self) -> None:
        buffers, places = [schema.BufferT()], {}  # buffer 0 is the empty one that activations share
        for holder in (*self.graph.tensors, *self.model.metadata):
            buffer = self.model.buffers[holder.buffer]
            if buffer.data is not None and len(buffer.data) and holder.buffer not in places:
                places[holder.buffer] = len(buffers)
                buffers.append(buffer)
            holder.buffer = places.get(holder.buffer, 0)
        self.model.buffers = buffers
        codes: dict[tuple[object, ...], Any] = {}
        for operator in self.operators:
            code = self.model.operatorCodes[operator.opcodeIndex]
            key = (code.builtinCode, code.deprecatedBuiltinCode, code.customCode, code.version)
            codes.setdefault(key, code)
            operator.opcodeIndex = list(codes).index(key)
        self.model.operatorCodes = list(codes.values())

    def _sign(self) -> None:
        signature = schema.SignatureDefT()
        signature.signatureKey, signature.inputs, signature.outputs = "serving_default", [], []
        for entries, tensors in ((signature.inputs, self.graph.inputs), (signature.outputs, self.graph.outputs)):
            for tensor in tensors:
                entries.append(schema.TensorMapT())
                entries[-1].name, entries[-1].tensorIndex = self.name(tensor), tensor
        self.model.signatureDefs = [signature]


def make_options(name: str, **settings: object) -> object:
    """The schema's options of this name, such as "Conv2D"."""
    options = getattr(schema, f"{name}OptionsT")()
    vars(options).update(settings)
    return options


def activation_of(operator: Operator) -> int:
    """The operator's fused activation, which is 0 for none."""
    return getattr(operator.builtinOptions, "fusedActivationFunction", schema.ActivationFunctionType.NONE)


def is_export(path: Path) -> bool:
    """Whether `Draft.to_bytes` made this file."""
    with path.open("rb") as stream:
        if not is_tflite(stream.read(8)):
            return False
    try:
        return schema.Model.GetRootAs(path.read_bytes()).Description() == _MAKER
    except (struct.error, TypeError, ValueError):
        return False


def _empty_model() -> schema.ModelT:
    model, graph = schema.ModelT(), schema.SubGraphT()
    graph.name, graph.tensors, graph.operators = b"main", [], []
    model.version, model.subgraphs, model.operatorCodes, model.buffers = 3, [graph], [], [schema.BufferT()]
    return model


def _integers(values: Iterable[int] | None) -> list[int]:
    return [] if values is None else [int(value) for value in values]
