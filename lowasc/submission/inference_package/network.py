"""A .tflite file as a torch module, whose parameters have the file's own types: the organisers count their bytes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from firmware_export import graph as tflite
from lowasc.errors import InputError, listed
from lowasc.submission.inference_package.operators import FUNCTIONS, WITH_OPTIONS, Options, padded


def _parameter(tensor: tflite.Tensor) -> nn.Parameter:
    stored = np.array(tensor.data)
    wide = stored.dtype.kind == "i" and stored.itemsize > 1  # the organisers' counter knows no int16 or int64
    return nn.Parameter(torch.from_numpy(stored.astype(np.int32) if wide else stored), requires_grad=False)


def _real(stored: Tensor, tensor: tflite.Tensor) -> Tensor:
    if not tensor.scales.size:
        return stored.float()
    shape = [-1 if axis == tensor.quantised_dimension % stored.ndim else 1 for axis in range(stored.ndim)]
    scales, zero_points = (torch.tensor(values).reshape(shape) for values in (tensor.scales, tensor.zero_points))
    return (stored.float() - zero_points) * scales


def _on_its_grid(values: Tensor, tensor: tflite.Tensor) -> Tensor:
    if not tensor.scales.size:
        return values
    scale, zero_point, limits = float(tensor.scales[0]), int(tensor.zero_points[0]), np.iinfo(tensor.dtype)
    return (values / scale).round().clamp(limits.min - zero_point, limits.max - zero_point) * scale


class _Constant(nn.Module):
    def __init__(self, tensor: tflite.Tensor) -> None:
        super().__init__()
        self.tensor, self.stored = tensor, _parameter(tensor)

    def forward(self) -> Tensor:
        return _real(self.stored, self.tensor)


class _Dense(nn.Module):
    def __init__(self, weights: tflite.Tensor, bias: tflite.Tensor | None = None) -> None:
        super().__init__()
        self.tensors = weights, bias
        self.weight, self.bias = _parameter(weights), _parameter(bias) if bias else None

    def values(self) -> tuple[Tensor, Tensor | None]:
        weights, bias = self.tensors
        return _real(self.weight, weights), _real(self.bias, bias) if bias and self.bias is not None else None

    def forward(self, values: Tensor) -> Tensor:
        return functional.linear(values.reshape(-1, self.weight.shape[1]), *self.values())


class _Convolution(_Dense):
    """torchinfo counts MACs for each position only if a class's name holds "Conv", and its maps are channels first."""

    options: Options

    def forward(self, values: Tensor) -> Tensor:
        (weights, bias), options = self.values(), self.options
        weights = weights.permute(3, 0, 1, 2) if "depth_multiplier" in options else weights.permute(0, 3, 1, 2)
        return functional.conv2d(
            padded(values, options, weights.shape[2:]),
            weights,
            bias,
            stride=(options["stride_h"], options["stride_w"]),
            dilation=(options["dilation_h_factor"], options["dilation_w_factor"]),
            groups=values.shape[1] // weights.shape[1],
        )


LAYERS = {"FULLY_CONNECTED": _Dense, "CONV_2D": _Convolution, "DEPTHWISE_CONV_2D": _Convolution}


class FileNetwork(nn.Module):
    """From normalised features, shaped as the file's input, to its output. Integer layers round as the file's do."""

    def __init__(self, graph: tflite.Graph) -> None:
        super().__init__()
        if len(graph.inputs) > 1:
            raise InputError("has several front ends, and the organisers' interface passes one tensor")
        if unknown := {operator.name for operator in graph.operators} - {*LAYERS, *FUNCTIONS, *WITH_OPTIONS}:
            raise InputError(f"has operators that the inference package lacks: {listed(sorted(unknown))}")
        self.graph, self.parts = graph, nn.ModuleDict()
        self._constants = {index: tensor for index, tensor in enumerate(graph.tensors) if tensor.data is not None}
        self._steps = []
        for operator in graph.operators:
            inputs = [index for index in operator.inputs if index >= 0]
            if operator.name == "DEQUANTIZE" and inputs[0] in self._constants:
                self._constants[operator.outputs[0]] = self._constants[inputs[0]]
                continue
            self._steps.append((operator, inputs))
            if operator.name in LAYERS:
                layer = LAYERS[operator.name](*(self._constants[index] for index in inputs[1:]))
                layer.options = operator.options  # type: ignore[assignment]
                self.parts[str(inputs[1:])] = layer
            for index in inputs[: 1 if operator.name in LAYERS else None]:
                if (tensor := self._constants.get(index)) and (tensor.dtype.kind == "f" or tensor.scales.size):
                    self.parts[str(index)] = _Constant(tensor)

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([self._run(example[None]) for example in features.float()])

    def _run(self, example: Tensor) -> Tensor:
        tensors, first = self.graph.tensors, self.graph.inputs[0]
        values = {first: _on_its_grid(example, tensors[first])}
        for operator, inputs in self._steps:
            if operator.name in LAYERS:
                layer, source = self.parts[str(inputs[1:])], self._operand(inputs[0], values)
                convolves = isinstance(layer, _Convolution)
                results = layer(source.permute(0, 3, 1, 2)).permute(0, 2, 3, 1) if convolves else layer(source)
            elif operator.name in FUNCTIONS:
                results = FUNCTIONS[operator.name](*(self._operand(index, values) for index in inputs))
            else:
                results = WITH_OPTIONS[operator.name](operator.options, *(self._operand(i, values) for i in inputs))
            activation = FUNCTIONS[operator.options.get("fused_activation_function", "NONE")]
            for index, result in zip(operator.outputs, [results] if torch.is_tensor(results) else results, strict=True):
                values[index] = _on_its_grid(activation(result), tensors[index]).reshape(tensors[index].shape)
        return values[self.graph.outputs[0]].reshape(1, -1)

    def _operand(self, index: int, values: dict[int, Tensor]) -> Any:
        if index in values:
            return values[index]
        if str(index) in self.parts:
            return self.parts[str(index)]()
        return np.atleast_1d(np.array(self._constants[index].data)).tolist()
