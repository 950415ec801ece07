"""The catalogue's classifiers as ONNX graphs, written down while they run once.

Every saved system holds its graphs. This takes milliseconds, where torch's exporter takes 5 s in a new process and
1 s in a warm one; `to_onnx` uses that for whatever calls a function that is not listed here.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.overrides import TorchFunctionMode

OPSET = 18
IR_VERSION = 8

_UNARY = {name: name.title() for name in ("relu", "exp", "log", "tanh", "sigmoid", "sqrt", "abs")}
_BINARY = {"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "eq": "Equal"}
_REDUCTIONS = {"mean": "ReduceMean", "amax": "ReduceMax", "sum": "ReduceSum"}
_RESHAPES = ("flatten", "unflatten", "squeeze", "unsqueeze", "reshape", "view")
_UNCHANGED = ("dropout", "dropout2d", "contiguous", "float")


def trace(function: Callable[..., Tensor], inputs: Mapping[str, Sequence[int]], output: str) -> onnx.ModelProto:
    """The graph of `function`, for inputs of these names and shapes. Raises NotImplementedError for other calls."""
    tensors = {name: torch.zeros(*shape) for name, shape in inputs.items()}
    recorder = _Recorder(tensors)
    with torch.no_grad(), recorder:
        result = function(*tensors.values())
    recorder.nodes[-1].output[0] = output
    ends = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in inputs.items()]
    last = helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, result.shape)
    return model_of(helper.make_graph(recorder.nodes, "lowasc", ends, [last], recorder.constants))


def model_of(graph: onnx.GraphProto) -> onnx.ModelProto:
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


class _Recorder(TorchFunctionMode):
    """Each method `_on_NAME` takes the arguments of torch's function NAME, and returns its result's name."""

    def __init__(self, inputs: dict[str, Tensor]) -> None:
        super().__init__()
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        # By id. The tensor is kept, so that no other takes that id.
        self._values = {id(tensor): (name, tensor) for name, tensor in inputs.items()}

    def __torch_function__(self, function: Any, _types: Any, arguments: Any = (), options: Any = None) -> Any:
        result = function(*arguments, **(options or {}))
        flat = [item for argument in arguments for item in (argument if isinstance(argument, list) else [argument])]
        if isinstance(result, Tensor) and any(id(item) in self._values for item in flat):
            name = self._record(function.__name__.strip("_"), result, arguments, options or {})
            self._values[id(result)] = name, result
        return result

    def _record(self, name: str, result: Tensor, arguments: Any, options: dict[str, Any]) -> str:
        first = arguments[0]
        if name in _UNARY:
            return self._node(_UNARY[name], first)
        if name in _BINARY and not options:
            return self._node(_BINARY[name], *arguments)
        if name in _REDUCTIONS:
            axes = np.array(arguments[1], np.int64, ndmin=1)
            return self._node(_REDUCTIONS[name], first, axes, keepdims=int(result.ndim == first.ndim))
        if name in _RESHAPES:
            return self._node("Reshape", first, np.array(result.shape))
        if name in _UNCHANGED:
            return self._name(first)
        if not hasattr(self, f"_on_{name}"):
            raise NotImplementedError(name)
        try:
            return getattr(self, f"_on_{name}")(*arguments, **options)
        except TypeError:
            raise NotImplementedError(f"{name}, called in another way than torch's layers call it") from None

    def _node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        name = f"{kind}_{len(self.nodes)}"
        names = [self._name(value) for value in inputs if value is not None]
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        if id(value) not in self._values:
            array = value.detach().numpy() if isinstance(value, Tensor) else value
            name = f"constant_{len(self.constants)}"
            self.constants.append(numpy_helper.from_array(np.asarray(array, "f" if np.isscalar(array) else None), name))
            if not isinstance(value, Tensor):
                return name
            self._values[id(value)] = name, value
        return self._values[id(value)][0]

    def _on_conv2d(
        self, maps: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, dilation: Any, groups: int
    ) -> str:
        if isinstance(padding, str):
            raise NotImplementedError(padding)
        window = {"kernel_shape": weight.shape[2:], "strides": stride, "pads": padding * 2, "dilations": dilation}
        return self._node("Conv", maps, weight, bias, group=groups, **window)

    def _on_batch_norm(self, maps: Tensor, mean: Tensor, variance: Tensor, *, eps: float, **options: Any) -> str:
        return self._node("BatchNormalization", maps, options["weight"], options["bias"], mean, variance, epsilon=eps)

    def _on_linear(self, values: Tensor, weight: Tensor, bias: Tensor | None) -> str:
        if values.ndim == 2:
            return self._node("Gemm", values, weight, bias, transB=1)
        product = self._node("MatMul", values, weight.T)
        return product if bias is None else self._node("Add", product, bias)

    def _on_max_pool2d(self, maps: Tensor, size: Any, *, stride: Any, padding: Any, **_: Any) -> str:
        return self._node("MaxPool", maps, **_window(size, stride, padding))

    def _on_avg_pool2d(self, maps: Tensor, size: Any, stride: Any, padding: Any, *_: Any) -> str:
        return self._node("AveragePool", maps, count_include_pad=1, **_window(size, stride, padding))

    def _on_pad(self, values: Tensor, widths: Sequence[int], *, mode: str, value: float | None) -> str:
        if mode != "constant" or value:
            raise NotImplementedError(mode)
        pairs = np.zeros((values.ndim, 2), np.int64)
        pairs[: len(widths) // 2] = np.reshape(widths, (-1, 2))  # torch starts at the last axis
        return self._node("Pad", values, pairs[::-1].T.flatten())

    def _on_silu(self, values: Tensor, **_: Any) -> str:
        return self._node("Mul", values, self._node("Sigmoid", values))

    def _on_rsub(self, values: Tensor, other: float) -> str:
        return self._node("Sub", other, values)

    def _on_softmax(self, values: Tensor, axis: int) -> str:
        return self._node("Softmax", values, axis=axis)

    def _on_to(self, values: Tensor, _type: torch.dtype) -> str:
        return self._node("Cast", values, to=onnx.TensorProto.FLOAT)

    def _on_cat(self, parts: list[Tensor], axis: int) -> str:
        return self._node("Concat", *parts, axis=axis)

    def _on_permute(self, values: Tensor, *order: int) -> str:
        return self._node("Transpose", values, perm=order)

    def _on_transpose(self, values: Tensor, first: int, second: int) -> str:
        order = list(range(values.ndim))
        order[first], order[second] = order[second], order[first]
        return self._on_permute(values, *order)

    def _on_getitem(self, values: Tensor, index: Any) -> str:
        if not isinstance(index, tuple) or not all(isinstance(part, slice) for part in index):
            raise NotImplementedError("an index that is not slices")
        cuts = [
            (*part.indices(values.shape[axis])[:2], axis, part.step or 1)
            for axis, part in enumerate(index)
            if part != slice(None)
        ]
        return self._node("Slice", values, *np.array(cuts, np.int64).T.copy())


def _window(size: Any, stride: Any, padding: Any) -> dict[str, list[int]]:
    size, stride, padding = (np.broadcast_to(value, 2).tolist() for value in (size, stride, padding))
    return {"kernel_shape": size, "strides": stride, "pads": padding * 2}
