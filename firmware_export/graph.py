"""A .tflite file as plain tensors and operators."""

import math
import re
import struct
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from firmware_export.errors import InputError
from firmware_export.model_files import MAX_FILE_BYTES, is_tflite, unpacking_limit

MAX_ENTRIES = 200_000  # tensors, operators and subgraphs together
MAX_RANK = 16

# NumPy lacks bfloat16 and the packed integers, so these are widened. Tensor.bits keeps the stored width.
_WIDENED = {"bfloat16": ("float32", 16), "int4": ("int8", 4), "uint4": ("uint8", 4), "int2": ("int8", 2)}
_OPAQUE = ("string", "resource", "variant")
_OPTION_ENUMS = {
    "padding": schema.Padding,
    "fused_activation_function": schema.ActivationFunctionType,
    "weights_format": schema.FullyConnectedOptionsWeightsFormat,
    "kernel_type": schema.LSTMKernelType,
    "mode": schema.MirrorPadMode,
    **dict.fromkeys(
        ("quantized_bias_type", "out_type", "output_type", "in_data_type", "out_data_type"), schema.TensorType
    ),
}


@dataclass(frozen=True, eq=False)
class Tensor:
    """An activation, or a constant if it has `data`. A real value is scale * (stored value - zero point)."""

    name: str  # empty if the file gives none
    shape: tuple[int, ...]  # an axis of free length, such as the batch, stands as the file's default
    dtype: np.dtype
    data: np.ndarray | None = None  # read-only, dense, of `shape` and `dtype`
    buffer: int = 0  # constants with the same number share their storage
    scales: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))  # none, one, or one a channel
    zero_points: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # as many as `scales`
    quantised_dimension: int = 0
    is_variable: bool = False
    free_axes: tuple[int, ...] = ()
    stored_type: str = ""  # the file's name for the type, such as "int8", "int4" or "string"
    is_sparse: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bits(self) -> int:
        """The width of one stored value."""
        return _WIDENED[self.stored_type][1] if self.stored_type in _WIDENED else 8 * self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class Operator:
    name: str  # a builtin such as "CONV_2D", or "CUSTOM:<its code>"
    inputs: tuple[int, ...]  # indices into Graph.tensors; -1 is an optional input that is left out
    outputs: tuple[int, ...]
    options: dict[str, Any] = field(default_factory=dict)  # the schema's snake_case fields; enums by name
    version: int = 1


@dataclass(frozen=True, eq=False)
class Graph:
    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]  # in order of execution
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    subgraphs: tuple["Graph", ...] = ()  # the file's subgraphs from number 1 on, held by the main graph
    metadata: dict[str, bytes] = field(default_factory=dict)
    self_contained: bool = True  # False if some weights are stored by offset, after the flatbuffer


def read_graph(source: bytes | str | Path) -> Graph:
    """Read the contents or the path of a .tflite file. Whatever is wrong with it raises an InputError.

    Indices, buffer sizes and quantisation are checked. Whether an operator suits its operands is the caller's concern.
    """
    name = "the model"
    if isinstance(source, str | Path):
        name, path = str(source), Path(source)
        if not path.is_file():
            raise InputError(f"{name} is not a file" if path.exists() else f"{name} does not exist")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{name} is larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
        source = path.read_bytes()
    if not source:
        raise InputError(f"{name} is empty")
    if not is_tflite(source):
        raise InputError(f"{name} is not a .tflite file: it lacks the TFL3 mark")
    try:
        return _Reader(bytes(source)).read()
    except InputError as error:
        raise InputError(f"{name} cannot be read: {error}") from None
    except (struct.error, ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        # The generated accessors follow offsets unchecked, and fail in any of these ways.
        raise InputError(f"{name} is truncated or damaged") from error


class _Reader:
    def __init__(self, contents: bytes) -> None:
        self.contents = contents
        self.model = schema.Model.GetRootAs(contents)
        # Tables may point at the same bytes again and again, so the file's size does not bound the work.
        self.entries_left = MAX_ENTRIES
        self.bytes_left = unpacking_limit(len(contents))
        self.self_contained = True

    def read(self) -> Graph:
        model = self.model
        if model.Version() != 3:
            raise InputError(f"it has schema version {model.Version()}, and only 3 is known")
        self.codes = [self._code(model.OperatorCodes(index)) for index in self._range(model.OperatorCodesLength())]
        self.buffers = [self._buffer(model.Buffers(index)) for index in self._range(model.BuffersLength())]
        graphs = [self._graph(model.Subgraphs(index)) for index in self._range(model.SubgraphsLength())]
        if not graphs:
            raise InputError("it holds no graph")
        metadata = {}
        for index in self._range(model.MetadataLength()):
            entry = model.Metadata(index)
            self._spend(self.buffers[entry.Buffer()].size)
            metadata[self._text(entry.Name())] = self.buffers[entry.Buffer()].tobytes()
        return replace(graphs[0], subgraphs=tuple(graphs[1:]), metadata=metadata, self_contained=self.self_contained)

    def _range(self, count: int) -> range:
        self.entries_left -= count
        if self.entries_left < 0:
            raise InputError(f"it is damaged, or has more than {MAX_ENTRIES:,} tensors and operators")
        return range(count)

    def _spend(self, size: int) -> None:
        self.bytes_left -= size
        if self.bytes_left < 0:
            raise InputError("it is damaged, or unpacks to more than 256 MiB plus 16 times its size")

    def _text(self, text: bytes | None) -> str:
        self._spend(len(text or b""))
        return (text or b"").decode(errors="replace")

    def _integers(self, vector: np.ndarray | int) -> tuple[int, ...]:
        if not isinstance(vector, np.ndarray):  # the accessors give 0 for a missing vector
            return ()
        self._spend(32 * vector.size)
        return tuple(vector.tolist())

    def _code(self, code: schema.OperatorCode) -> tuple[str, int]:
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())  # older files have only the narrow field
        name = _names(schema.BuiltinOperator).get(number, f"BUILTIN_{number}")
        return f"CUSTOM:{self._text(code.CustomCode())}" if name == "CUSTOM" else name, code.Version()

    def _buffer(self, buffer: schema.Buffer) -> np.ndarray:
        if buffer.Offset() > 1:  # appended after the flatbuffer
            self.self_contained = False
            return np.frombuffer(self.contents, np.uint8, buffer.Size(), buffer.Offset())
        return buffer.DataAsNumpy() if buffer.DataLength() else np.zeros(0, np.uint8)

    def _graph(self, graph: schema.SubGraph) -> Graph:
        tensors = tuple(self._tensor(graph.Tensors(index)) for index in self._range(graph.TensorsLength()))
        operators = tuple(self._operator(graph.Operators(index)) for index in self._range(graph.OperatorsLength()))
        inputs, outputs = self._integers(graph.InputsAsNumpy()), self._integers(graph.OutputsAsNumpy())
        used = [*inputs, *outputs]
        for operator in operators:
            used += [*operator.outputs, *(index for index in operator.inputs if index != -1)]
        if not all(0 <= index < len(tensors) for index in used):
            raise InputError("it refers to a tensor that does not exist")
        return Graph(tensors, operators, inputs, outputs)

    def _operator(self, operator: schema.Operator) -> Operator:
        name, version = self.codes[operator.OpcodeIndex()]
        table = schema.BuiltinOptionsCreator(operator.BuiltinOptionsType(), operator.BuiltinOptions())
        table = table or schema.BuiltinOptions2Creator(operator.BuiltinOptions2Type(), operator.BuiltinOptions2())
        options = {}
        for attribute, value in vars(table).items() if table else ():
            key = re.sub("(?=[A-Z])", "_", attribute).lower()
            if key in _OPTION_ENUMS and isinstance(value, int):
                value = _names(_OPTION_ENUMS[key])[value]
            elif isinstance(value, np.ndarray):
                value = self._integers(value)
            elif isinstance(value, bytes):
                value = self._text(value)
            options[key] = value
        inputs, outputs = self._integers(operator.InputsAsNumpy()), self._integers(operator.OutputsAsNumpy())
        return Operator(name, inputs, outputs, options, version)

    def _tensor(self, tensor: schema.Tensor) -> Tensor:
        name, shape = self._text(tensor.Name()), self._integers(tensor.ShapeAsNumpy())
        stored_type = _names(schema.TensorType).get(tensor.Type(), "").lower()
        if not stored_type or len(shape) > MAX_RANK or min(shape, default=0) < 0:
            raise InputError(f"tensor {name!r} has an unknown type or an impossible shape")
        dtype = np.dtype("uint8" if stored_type in _OPAQUE else _WIDENED.get(stored_type, [stored_type])[0])
        raw, sparsity = self.buffers[tensor.Buffer()] if self.buffers else np.zeros(0), tensor.Sparsity()
        data = None
        if (raw.size or sparsity) and stored_type not in _OPAQUE:
            self._spend(math.prod(shape) * dtype.itemsize)
            values = _unpack(raw, stored_type, dtype)
            if sparsity:
                values = self._densify(values, shape, sparsity)
            if values.size < math.prod(shape):
                raise InputError(f"tensor {name!r} has fewer values than its shape needs")
            data = values.ravel()[: math.prod(shape)].reshape(shape)
            data.flags.writeable = False
        scales, axis = np.zeros(0, np.float32), 0
        zero_points: np.ndarray = np.zeros(0, np.int64)
        if (quantisation := tensor.Quantization()) and quantisation.ScaleLength():
            scales, axis = quantisation.ScaleAsNumpy(), quantisation.QuantizedDimension()
            self._spend(12 * scales.size)
            zero_points = np.broadcast_to(quantisation.ZeroPointAsNumpy(), scales.shape).astype(np.int64)
            if len(shape) == 1:  # some converters give a bias the axis of its filter
                axis = 0
            if scales.size > 1 and not (0 <= axis < len(shape) and shape[axis] == scales.size):
                raise InputError(f"tensor {name!r} has {scales.size} scales, which fit no axis")
        signature = self._integers(tensor.ShapeSignatureAsNumpy())
        free_axes = tuple(index for index, length in enumerate(signature) if length < 0)
        return Tensor(
            *(name, shape, dtype, data, tensor.Buffer(), scales, zero_points, axis),
            *(bool(tensor.IsVariable()), free_axes, stored_type, bool(sparsity)),
        )

    def _densify(self, values: np.ndarray, shape: tuple[int, ...], sparsity: schema.SparsityParameters) -> np.ndarray:
        """Expand levels that are each dense or compressed (CSR), the last of them the axes within a block."""
        order, blocked = self._integers(sparsity.TraversalOrderAsNumpy()), self._integers(sparsity.BlockMapAsNumpy())
        if sorted(order) != list(range(len(shape) + len(blocked))) or len(order) > 2 * MAX_RANK:
            raise InputError("a sparse tensor's axes do not match its shape")
        levels = [schema.DimensionMetadataT.InitFromObj(sparsity.DimMetadata(index)) for index in range(len(order))]
        lengths = [*shape, *(levels[order.index(len(shape) + block)].denseSize for block in range(len(blocked)))]
        axes = [[axis] for axis in range(len(shape))]
        for block, axis in enumerate(blocked, len(shape)):
            lengths[axis] //= max(lengths[block], 1)
            axes[axis].append(block)
        if math.prod(lengths) != math.prod(shape) or min(lengths, default=0) < 1:
            raise InputError("a sparse tensor's blocks do not match its shape")
        positions: np.ndarray = np.zeros(1, np.int64)  # flat, within the levels walked so far
        for axis, level in zip(order, levels, strict=True):
            if level.format == schema.DimensionType.DENSE:
                self._spend(8 * positions.size * lengths[axis])
                positions = (positions[:, None] * lengths[axis] + np.arange(lengths[axis])).ravel()
                continue
            counts, indices = np.diff(np.asarray(level.arraySegments.values, np.int64)), level.arrayIndices.values
            if counts.min(initial=0) < 0 or counts.sum() != len(indices):
                raise InputError("a sparse tensor's indices do not add up")
            self._spend(8 * len(indices))
            positions = np.repeat(positions * lengths[axis], counts) + indices
        dense = np.zeros(math.prod(shape), values.dtype)
        dense[positions] = values[: positions.size]
        walked = dense.reshape([lengths[axis] for axis in order])
        return walked.transpose([order.index(axis) for group in axes for axis in group]).reshape(shape)


def _unpack(raw: np.ndarray, stored_type: str, dtype: np.dtype) -> np.ndarray:
    if stored_type == "bfloat16":
        return (raw.view("<u2").astype(np.uint32) << 16).view(dtype)
    if stored_type in _WIDENED:  # the first value lies in the lowest bits; shifting up and back extends the sign
        bits = _WIDENED[stored_type][1]
        return (raw[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)).view(dtype).ravel() >> (8 - bits)
    return raw[: raw.size - raw.size % dtype.itemsize].view(dtype)


@cache
def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if not name.startswith("_")}
