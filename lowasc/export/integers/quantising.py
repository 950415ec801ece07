"""Writes a float32 graph again, with each operator at the width that a plan gives it."""

import copy
from collections.abc import Mapping

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from lowasc.conversion.draft import ABSENT, Draft, Operator, make_options
from lowasc.conversion.roles import EIGHT_BITS_ONLY, INTEGER, KEEP_SCALE, WEIGHTED
from lowasc.export.integers.grids import FIXED, FLOAT, IntegerGrid, ScaleGroups

INPUTS, OUTPUTS = "inputs", "outputs"

# The bits of each operator, and of the file's INPUTS and OUTPUTS: 8, 16, or by default 32, which is float32.
# A layer may have 4, for 8-bit activations with weights of four bits.
Plan = Mapping[Operator | str, int]

_LARGEST_BIAS = 2**30  # steps of a 32-bit bias; the sum needs room too
_TYPES = {8: np.int8, 16: np.int16, 32: np.float32}


def quantise(draft: Draft, groups: ScaleGroups, plan: Plan) -> Draft:
    """A new graph, whose weights are int8 by output channel. Tensors are converted wherever two widths meet."""
    return _Quantiser(draft, groups).write(plan)


class _Quantiser:
    def __init__(self, draft: Draft, groups: ScaleGroups) -> None:
        self.old, self.new, self.groups = draft, Draft(), groups
        self.versions: dict[int, dict[IntegerGrid, int]] = {}  # an old tensor's new ones; the first is where it is made
        self.grids: dict[tuple[int, int], IntegerGrid] = {}  # by group and bits
        self.layers: dict[object, tuple[list[int], float]] = {}

    def write(self, plan: Plan) -> Draft:
        for tensor in self.old.graph.inputs:
            self.new.graph.inputs.append(self._add(tensor, self._grid(tensor, plan.get(INPUTS, 32))))
        for operator in self.old.operators:
            self.new.layer = operator.layer
            self._write_operator(operator, plan.get(operator, 32))
        for tensor in self.old.graph.outputs:
            made = next(iter(self.versions[tensor]))
            self.new.graph.outputs.append(self._read(tensor, 32 if made == FLOAT else plan.get(OUTPUTS, 32))[0])
        return self.new

    def _write_operator(self, operator: Operator, bits: int) -> None:
        kind, (output,) = self.old.kind(operator), operator.outputs
        layer, levels, bits = WEIGHTED.get(kind), 7 if bits == 4 else 127, max(bits, 8)
        computed = [
            tensor for tensor in operator.inputs if tensor in self.versions and self.old.constant(tensor) is None
        ]
        if kind not in INTEGER or not all(map(self.old.is_float32, computed)):
            bits = 32
        elif bits < 32 and kind in KEEP_SCALE:  # it adds no rounding, so it follows what it reads
            bits = max({next(iter(self.versions[tensor])).bits for tensor in computed} - {32}, default=bits)
        bits = 8 if bits == 16 and kind in EIGHT_BITS_ONLY else bits
        inputs, options, least = list(operator.inputs), copy.copy(operator.builtinOptions), 0.0
        if bits < 32 and kind in KEEP_SCALE:
            inputs = [self._on(tensor, self._grid(output, bits)) for tensor in inputs]
        elif bits < 32 and layer:
            inputs += [ABSENT] * (layer.bias + 1 - len(inputs))
            if layer.source:  # the first operand is the output's shape
                inputs[0] = self._on(inputs[0], FLOAT)
            inputs[layer.source], source = self._read(inputs[layer.source], bits)
            (inputs[layer.weights], inputs[layer.bias]), step = self._weights(operator, source, levels)
            least = step / 64
        else:
            read = [self._read(tensor, bits) for tensor in inputs]
            inputs, least = [tensor for tensor, _ in read], _least_scale(kind, [grid.scale for _, grid in read], bits)
        if kind in ("ADD", "SUB") and bits == 16:
            options.potScaleInt16 = False
        grid = FIXED.get((kind, bits)) or self._grid(output, bits, least)
        version = self.old.model.operatorCodes[operator.opcodeIndex].version
        self.new.operators.append(
            self.new.make_operator(kind, inputs, self._add(output, grid), options, version=version)
        )

    def _grid(self, tensor: int, bits: int, least_scale: float = 0.0) -> IntegerGrid:
        if bits == 32 or not self.old.is_float32(tensor):
            return FLOAT
        if (key := (self.groups.of(tensor), bits)) not in self.grids:
            self.grids[key] = self.groups.grid(tensor, bits, least_scale=least_scale)
        return self.grids[key]

    def _read(self, tensor: int, bits: int) -> tuple[int, IntegerGrid]:
        """The tensor in `bits`, on whichever grid it has."""
        if tensor == ABSENT:
            return ABSENT, FLOAT
        grid = next((grid for grid in self.versions.get(tensor, ()) if grid.bits == bits), None) or self._grid(
            tensor, bits
        )
        return self._on(tensor, grid), grid

    def _on(self, tensor: int, grid: IntegerGrid) -> int:
        if tensor == ABSENT:
            return ABSENT
        grid = grid if self.old.is_float32(tensor) else FLOAT
        versions = self.versions.setdefault(tensor, {})
        if grid in versions:
            return versions[grid]
        if (values := self.old.constant(tensor)) is None and (next(iter(versions)).bits, grid.bits) == (8, 16):
            self._widen(tensor, grid)
        elif values is None:
            source, kind = next(iter(versions.values())), "DEQUANTIZE" if grid == FLOAT else "QUANTIZE"
            self.new.operators.append(self.new.make_operator(kind, [source], self._add(tensor, grid)))
        elif grid == FLOAT:
            versions[grid] = self.new.add_constant(self.old.name(tensor), values)
        else:
            limits = np.iinfo(_TYPES[grid.bits])  # type: ignore[type-var]
            stored = np.clip(np.rint(values / np.float64(grid.scale)) + grid.zero, limits.min, limits.max)
            versions[grid] = self._constant(self.old.name(tensor), stored.astype(limits.dtype), [grid.scale], grid.zero)
        return versions[grid]

    def _widen(self, tensor: int, grid: IntegerGrid) -> None:
        """LiteRT has no QUANTIZE from 8 to 16 bits. A CAST keeps the integers, and an ADD drops their zero point."""
        narrow, source = next(iter(self.versions[tensor].items()))
        self._describe(cast := self.new.add_tensor("cast", self.old.shape(tensor), np.int16), [narrow.scale], 0)
        offset = self._constant("offset", np.array([-narrow.zero], np.int16), [narrow.scale])
        self.new.graph.operators += [
            self.new.make_operator("CAST", [source], cast),
            self.new.make_operator(
                "ADD", [cast, offset], self._add(tensor, grid), make_options("Add", potScaleInt16=False)
            ),
        ]

    def _add(self, tensor: int, grid: IntegerGrid) -> int:
        dtype = self.old.dtype(tensor) if grid == FLOAT else _TYPES[grid.bits]
        added = self.new.add_tensor(self.old.name(tensor).rpartition(":")[0][-60:], self.old.shape(tensor), dtype)
        if grid != FLOAT:
            self._describe(added, [grid.scale], grid.zero)
        self.versions.setdefault(tensor, {})[grid] = added
        return added

    def _weights(self, operator: Operator, source: IntegerGrid, levels: int) -> tuple[list[int], float]:
        """A layer's weights, within `levels` steps of zero, its bias, and the largest step of its sums."""
        kind = self.old.kind(operator)
        layer = WEIGHTED[kind]
        tensors = operator.inputs[layer.weights], [*operator.inputs, ABSENT][layer.bias]
        weights, bias = map(self.old.constant, tensors)
        if (key := (tensors[0], bias is not None and bias.tobytes(), source, levels)) in self.layers:
            return self.layers[key]
        assert weights is not None
        others = tuple(axis for axis in range(weights.ndim) if axis != layer.channel_axis)
        rows = np.moveaxis(weights, layer.channel_axis, 0).reshape(weights.shape[layer.channel_axis], -1)
        if bias is None and kind != "FULLY_CONNECTED":  # a convolution must have one on TFLite Micro
            bias = np.zeros(len(rows))
        if levels == 7 and kind == "FULLY_CONNECTED":  # there, an int4 dense layer has one scale for all channels
            rows = rows.reshape(1, -1)
        bound = (_best_bounds(rows, levels) if levels == 7 else np.abs(rows).max(axis=1)).astype(np.float64)
        if bias is not None:  # it counts in steps of input times weight, which must not be too fine for it
            largest = np.abs(bias).reshape(len(rows), -1).max(axis=1)
            bound = np.maximum(bound, levels * largest / (source.scale * _LARGEST_BIAS))
        scales = np.maximum(bound / levels, (bound.max() or 1) * 1e-9).astype(np.float32)
        stored = np.rint(weights / np.expand_dims(scales, others)).clip(-levels, levels).astype(np.int8)
        steps = scales * np.float32(source.scale)
        made = [self._constant(self.old.name(tensors[0]), stored, scales, axis=layer.channel_axis), ABSENT]
        if levels == 7:  # two to a byte, the first in the lower half
            halves = np.pad(stored.ravel(), (0, stored.size % 2)).view(np.uint8)
            described = self.new.graph.tensors[made[0]]
            described.type = schema.TensorType.INT4
            self.new.model.buffers[described.buffer].data = halves[::2] & 15 | halves[1::2] << 4
        if bias is not None:
            stored = np.rint(bias / steps.astype(np.float64)).astype(np.int32 if source.bits == 8 else np.int64)
            made[1] = self._constant(self.old.name(tensors[1]) if tensors[1] != ABSENT else "bias", stored, steps)
        self.layers[key] = made, float(steps.max())
        return self.layers[key]

    def _constant(
        self, name: str, values: np.ndarray, scales: "list[float] | np.ndarray", zero: int = 0, axis: int = 0
    ) -> int:
        self._describe(tensor := self.new.add_constant(name, values), scales, zero, axis)
        return tensor

    def _describe(self, tensor: int, scales: "list[float] | np.ndarray", zero: int, axis: int = 0) -> None:
        described = self.new.graph.tensors[tensor].quantization = schema.QuantizationParametersT()
        described.scale, described.zeroPoint = np.array(scales, np.float32), np.full(len(scales), zero, np.int64)
        described.quantizedDimension = axis


def _best_bounds(rows: np.ndarray, levels: int) -> np.ndarray:
    """With so few levels, clipping a row's largest weights can pay. Weights tuned onto the grid keep it exactly."""
    bounds = np.linspace(1, 0.5, 11)[:, None, None] * np.abs(rows).max(axis=1, keepdims=True)
    steps = np.maximum(bounds / levels, 1e-30)
    errors = [np.square(np.rint(rows / step).clip(-levels, levels) * step - rows).sum(axis=1) for step in steps]
    return bounds[np.argmin(errors, axis=0), np.arange(len(rows)), 0]


def _least_scale(kind: str, scales: list[float], bits: int) -> float:
    """A finer output would overflow the kernel's multiplier. It matters only where the output is all but constant."""
    if kind in ("MUL", "BATCH_MATMUL"):
        return scales[0] * scales[1] * (1.01 if bits == 16 else 1 / 64)
    return max(scales) / (128 if bits == 8 else 4096) if kind in ("ADD", "SUB", "MEAN", "SUM", "RELU") else 0.0
