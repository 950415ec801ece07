"""Rewrites that fold padding, constants and activations into the layer beside them."""

from collections.abc import Callable

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from firmware_export.flatbuffer import add_buffer
from lowasc.conversion.draft import ABSENT, Draft, Operator, activation_of
from lowasc.conversion.roles import WEIGHTED

CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
LAYERS = (*CONVOLUTIONS, "FULLY_CONNECTED")
_ARITHMETIC: dict[str, Callable[..., np.ndarray]] = {
    "CAST": np.asarray,
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": np.divide,
}


def bias_of(draft: Draft, layer: Operator) -> np.ndarray | None:
    """A layer's bias, zeros if it has none, or None if it is computed."""
    if len(layer.inputs) < 3 or layer.inputs[2] == ABSENT:
        return np.zeros(draft.shape(layer.outputs[0])[-1], np.float32)
    return draft.constant(layer.inputs[2])


def _fold_constants(draft: Draft, operator: Operator) -> bool:
    """Keras 3 stores a quantised layer's weights as integers, and leaves their scaling to the graph."""
    function, result = _ARITHMETIC.get(draft.kind(operator)), operator.outputs[0]
    if function is None or not draft.is_float32(result) or result in draft.graph.outputs or activation_of(operator):
        return False
    operands = [draft.constant(tensor, ("float32", "int8")) for tensor in operator.inputs]
    if any(operand is None for operand in operands):
        return False
    values = np.asarray(function(*operands), np.float32)
    draft.graph.tensors[result].buffer = add_buffer(draft.model, values.tobytes())
    draft.replace(operator)
    return True


def _fold_padding(draft: Draft, operator: Operator) -> bool:
    """Drop a PAD where the convolution's own SAME padding gives the same outputs."""
    if draft.kind(operator) not in CONVOLUTIONS:
        return False
    pad, options = draft.producer(operator.inputs[0], "PAD"), operator.builtinOptions
    if pad is None or options.padding != schema.Padding.VALID:
        return False
    widths = draft.constant(pad.inputs[1])
    if widths is None or widths[[0, 3]].any():
        return False
    sizes, kernel, outputs = (
        np.array(draft.shape(tensor)[1:3]) for tensor in (pad.inputs[0], operator.inputs[1], operator.outputs[0])
    )
    strides = np.array([options.strideH, options.strideW])
    reach = (kernel - 1) * [options.dilationHFactor, options.dilationWFactor] + 1
    leading = np.maximum((outputs - 1) * strides + reach - sizes, 0) // 2
    if (outputs != -(-sizes // strides)).any() or (leading != widths[1:3, 0]).any():
        return False
    operator.inputs[0], options.padding = pad.inputs[0], schema.Padding.SAME
    return True


def _fold_factor(draft: Draft, operator: Operator) -> bool:
    """Fold a batch norm's scale, or a calibrating temperature, into the layer before it."""
    if draft.kind(operator) != "MUL" or not (found := _layer_and_constant(draft, operator)):
        return False
    layer, weights, bias, factor = found
    axis = WEIGHTED[draft.kind(layer)].channel_axis
    weights = np.moveaxis(weights, axis, -1) * factor
    layer.inputs[1] = draft.add_constant(draft.name(layer.inputs[1]), np.moveaxis(weights, -1, axis))
    if bias.any():
        layer.inputs[2:] = [draft.add_constant("bias", bias * factor)]
    draft.absorb(layer, operator)
    return True


def _fold_offset(draft: Draft, operator: Operator) -> bool:
    if draft.kind(operator) != "ADD" or not (found := _layer_and_constant(draft, operator)):
        return False
    layer, _, bias, offset = found
    layer.inputs[2:] = [draft.add_constant("bias", bias + offset)]
    draft.absorb(layer, operator)
    return True


def _layer_and_constant(draft: Draft, operator: Operator) -> tuple[Operator, np.ndarray, np.ndarray, np.ndarray] | None:
    """If `operator` applies a constant a channel to a layer without activation: it, its weights and bias, and those."""
    for source, other in (operator.inputs, operator.inputs[::-1]):
        layer, values = draft.private_producer(source, *LAYERS), draft.constant(other)
        if layer is None or values is None or activation_of(layer):
            continue
        if len(draft.consumers(layer.inputs[1])) > 1:  # the steps of a recurrent layer would each get a copy
            continue
        per_channel = values.size == (values.shape or (1,))[-1]
        weights, bias = draft.constant(layer.inputs[1]), bias_of(draft, layer)
        same_shape = draft.shape(source) == draft.shape(operator.outputs[0])
        if per_channel and same_shape and weights is not None and bias is not None:
            return layer, weights, bias, values.ravel()
    return None


def _fuse_activation(draft: Draft, operator: Operator) -> bool:
    if (kind := draft.kind(operator)) not in ("RELU", "RELU6"):
        return False
    earlier = draft.private_producer(operator.inputs[0], *LAYERS, "ADD", "SUB", "MUL")
    if earlier is None or earlier.builtinOptions is None or activation_of(earlier):
        return False
    earlier.builtinOptions.fusedActivationFunction = getattr(schema.ActivationFunctionType, kind)
    draft.absorb(earlier, operator)
    return True


def _fold_chomp(draft: Draft, operator: Operator) -> bool:
    """Torch makes a convolution causal by padding both ends and slicing one off again. Pad the other end alone."""
    if draft.kind(operator) != "STRIDED_SLICE" or not (
        layer := draft.private_producer(operator.inputs[0], *CONVOLUTIONS)
    ):
        return False
    pad, options = draft.private_producer(layer.inputs[0], "PAD"), layer.builtinOptions
    begin, strides = draft.constant(operator.inputs[1]), draft.constant(operator.inputs[3])
    if pad is None or options.padding != schema.Padding.VALID or (options.strideH, options.strideW) != (1, 1):
        return False
    widths, whole, kept = draft.constant(pad.inputs[1]), draft.shape(layer.outputs[0]), draft.shape(operator.outputs[0])
    if widths is None or begin is None or strides is None or begin.any() or (strides != 1).any() or len(kept) != 4:
        return False
    cut = np.subtract(whole, kept, dtype=np.int32)
    if (cut > widths[:, 1]).any() or cut[[0, 3]].any():
        return False
    pad.inputs[1] = draft.add_constant("widths", widths - np.outer(cut, [0, 1]).astype(widths.dtype))
    layer.inputs[0] = pad.outputs[0] = draft.add_tensor(pad.layer, draft.shape(pad.outputs[0]) - cut)
    draft.absorb(layer, operator)
    return True


REWRITES = (_fold_constants, _fold_chomp, _fold_padding, _fold_factor, _fold_offset, _fuse_activation)
