"""What each ONNX operator reads and costs."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from lowasc.audit.inventory import Shape

_IN_PLACE = """
    Add BatchNormalization Clip Div Dropout Elu Flatten Gelu HardSigmoid HardSwish Identity LeakyRelu Mul PRelu Relu
    Reshape Selu Sigmoid Squeeze Sub Tanh Unsqueeze
"""
IN_PLACE = frozenset(_IN_PLACE.split())
# Operators whose later operands are shapes, axes, bounds or quantisation scales.
_FIRST_OPERAND_ONLY = """
    CastLike Clip CumSum DFT DequantizeLinear Dropout Expand Pad Pow QLinearAveragePool QLinearGlobalAveragePool
    QLinearLeakyRelu QLinearSigmoid QLinearSoftmax QuantizeLinear Reshape Resize STFT Slice Split Squeeze Tile TopK
    Trilu Unsqueeze Upsample
"""
_DATA_OPERANDS = {
    **dict.fromkeys(_FIRST_OPERAND_ONLY.split(), (0,)),
    **dict.fromkeys(("Shape", "Size", "ConstantOfShape", "Range"), ()),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (0, 1)),
    **dict.fromkeys(("QLinearMatMul", "QLinearAdd", "QLinearMul"), (0, 3)),
    "QLinearConv": (0, 3, 8),
    "QGemm": (0, 3, 6),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), (0, 1, 2, 3, 7)),  # without the lengths and the initial state
}
# Where the quantised operand and its zero point are.
_ZERO_POINTS = {
    "DequantizeLinear": (0, 2),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (1, 3)),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), (3, 5)),
}
_CONVOLUTIONS = ("Conv", "ConvInteger", "QLinearConv")
_PRODUCTS = ("MatMul", "MatMulInteger", "QLinearMatMul", "Gemm")
_RUNTIME_WITHOUT_MACS = (
    *("QuantizeLinear", "DequantizeLinear", "QLinearAdd", "QLinearMul", "QLinearAveragePool"),
    *("QLinearGlobalAveragePool", "QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax"),
)
_UNCOUNTED = ("Attention", "DeformConv", "SequenceMap")


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    return next((onnx.helper.get_attribute_value(entry) for entry in node.attribute if entry.name == name), default)


def data_operands(node: onnx.NodeProto) -> list[str]:
    positions = (0,) if node.op_type.startswith("Reduce") else _DATA_OPERANDS.get(node.op_type, range(len(node.input)))
    return [name for position, name in enumerate(node.input) if name and position in positions]


def macs_of(node: onnx.NodeProto, shapes: Mapping[str, Shape | None]) -> tuple[int | None, int]:
    """The MACs, and the output channels of a convolution or dense layer."""
    kind = node.op_type
    if kind == "QGemm":  # ONNX Runtime's own, so the shape of its output is not inferred
        source, kernel = shapes.get(node.input[0]), shapes.get(node.input[3])
        return source[attribute(node, "transA", 0)] * math.prod(kernel) if source and kernel else None, 0
    if node.domain not in ("", "ai.onnx") or kind in _UNCOUNTED:
        return 0 if kind in _RUNTIME_WITHOUT_MACS else None, 0
    if kind not in (*_CONVOLUTIONS, *_PRODUCTS, "ConvTranspose", "LSTM", "GRU", "RNN", "Einsum"):
        return 0 if onnx.defs.has(kind) else None, 0
    operands = [shapes.get(name) for name in data_operands(node)]
    source, kernel, output = operands[0], operands[1] if len(operands) > 1 else (), shapes.get(node.output[0])
    if source is None or kernel is None:
        return None, kernel[0] if kernel and kind in _CONVOLUTIONS else 0
    if kind in ("LSTM", "GRU", "RNN"):
        recurrent = operands[2]
        return math.prod(source[:2]) * (math.prod(kernel) + math.prod(recurrent)) if recurrent else None, 0
    if kind == "Einsum":
        terms = attribute(node, "equation").decode().replace(" ", "").partition("->")[0].split(",")
        if len(terms) > 2 or "." in "".join(terms):
            return None, 0
        lengths = dict(sorted(zip("".join(terms), (*source, *kernel), strict=True)))
        return math.prod(lengths.values()) * (len(terms) - 1), 0
    if output is None:
        return None, 0
    if kind in _PRODUCTS:
        return math.prod(output) * source[0 if attribute(node, "transA") else -1], math.prod(output[-1:])
    return math.prod(source if kind == "ConvTranspose" else output) * math.prod(kernel[1:]), output[1]


def zero_points(graph: onnx.GraphProto, constants: Mapping[str, np.ndarray]) -> dict[str, np.ndarray | int]:
    """For each quantised constant, the stored value that means zero, shaped to broadcast against it."""
    zeros: dict[str, np.ndarray | int] = {}
    for node in graph.node:
        if node.op_type not in _ZERO_POINTS:
            continue
        zeros |= dict.fromkeys(data_operands(node)[2:], 0)  # a bias
        name, zero_name = ([*node.input, "", ""][position] for position in _ZERO_POINTS[node.op_type])
        if name not in constants:
            continue
        values, zero = constants[name], constants.get(zero_name, np.zeros(1))
        axis = attribute(node, "axis", 1) if node.op_type == "DequantizeLinear" else 0 if "Conv" in node.op_type else -1
        if zero.size == 1:
            zeros[name] = zero.reshape(())
        elif zero.ndim == 1 and values.shape[axis] == zero.size:
            zeros[name] = zero.reshape([-1] + [1] * (values.ndim - 1 - axis % values.ndim))
        else:  # one a block, which is not followed: no value counts as zero
            zeros[name] = np.array(np.nan)
    return zeros
