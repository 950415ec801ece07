"""A float32 graph in fewer bits: float16 constants, or integers throughout by ai-edge-quantizer."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from lowasc.errors import InputError
from lowasc.export.draft import ABSENT, Draft
from lowasc.export.rewrites.folding import LAYERS, bias_of, channel_axis
from lowasc.inference.interpreter import Interpreter

KEEP_FLOAT = "float/"  # an operator whose output's name starts so is not made integer

Ranges = dict[str, dict[str, np.ndarray]]  # a tensor's "min" and "max" by its name, as the quantiser takes them

_LARGEST_BIAS = 2**30  # steps; the quantiser clips biases to 32 bits without a word, and the sum needs room too


def to_float16(draft: Draft, *, within: Sequence[int]) -> Draft:
    """Store at half width the constants that the tensors `within` depend on. Arithmetic stays float32.

    The quantiser's own cast leaves out biases, which the challenge's float16 sizes include.
    """
    widened: dict[int, int] = {}
    for operator in draft.ancestors(within):
        for place, tensor in enumerate(operator.inputs):
            if tensor not in widened and (half := _halved(draft.constant(tensor))) is not None:
                widened[tensor] = draft.add_tensor("widened", half.shape)
                stored = draft.add_constant(draft.name(tensor), half)
                draft.replace(
                    operator, draft.make_operator("DEQUANTIZE", [stored], widened[tensor], version=3), operator
                )
            operator.inputs[place] = widened.get(tensor, tensor)
    return draft


def _halved(values: np.ndarray | None) -> np.ndarray | None:
    """None for what must keep its width: an integer, a lone number such as an epsilon, or what float16 cannot hold."""
    if values is None or values.dtype != np.float32 or values.size <= 1:
        return None
    with np.errstate(over="ignore"):
        half = values.astype(np.float16)
    return half if np.abs(half - values).max() <= np.finfo(np.float16).eps * np.abs(values).max() else None


def to_integers(
    draft: Draft,
    calibration: Sequence[np.ndarray],
    *,
    bits: Literal[8, 16],
    float_inputs: bool = False,
    recall: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Draft:
    """Give int8 weights by output channel, and activations of `bits` over the ranges seen on `calibration`."""
    from ai_edge_quantizer import Quantizer
    from ai_edge_quantizer.qtyping import TFLOperationName

    _separate_constants(draft)
    ranges = _activation_ranges(draft, calibration, recall)
    ranges |= _weight_ranges(draft, ranges, bits=bits)
    quantiser = Quantizer(bytearray(draft.to_bytes()))
    quantiser.add_static_config(f"^(?!{KEEP_FLOAT})", TFLOperationName.ALL_SUPPORTED, bits, 8)
    if float_inputs:
        quantiser.update_quantization_recipe(".*", TFLOperationName.INPUT, algorithm_key="no_quantize")
    return Draft(bytes(quantiser.quantize(ranges).quantized_model))


def _separate_constants(draft: Draft) -> None:
    """Converters merge equal constants, but each use of one may need its own scale. Names must differ too."""
    for operator in draft.operators:
        if draft.kind(operator) in LAYERS and (bias := bias_of(draft, operator)) is not None:
            # A convolution must have a bias on TFLite Micro and in the quantiser; a dense layer may go without.
            wanted = draft.kind(operator) != "FULLY_CONNECTED" or operator.inputs[2:] not in ([], [ABSENT])
            operator.inputs[2:] = [draft.add_constant("bias", bias) if wanted else ABSENT]
    for index in range(len(draft.graph.tensors)):
        draft.rename(index, f"{draft.name(index)[:60]}:{index}")


def _activation_ranges(
    draft: Draft, calibration: Sequence[np.ndarray], recall: Callable[[np.ndarray], np.ndarray] | None
) -> Ranges:
    """The extremes over all examples. The quantiser's own moving average would clip the loudest clips."""
    probe = Draft(draft.to_bytes())
    made = (tensor for operator in probe.operators for tensor in operator.outputs)
    probe.graph.outputs = [tensor for tensor in (*probe.graph.inputs, *made) if probe.is_float32(tensor)]
    examples = Interpreter(probe.to_bytes()).run_each(calibration)
    extremes = np.array([[(values.min(), values.max()) for values in example] for example in examples])
    if not np.isfinite(extremes).all():
        raise InputError("the model gives NaN or infinite values on the calibration data")
    extremes = recall(extremes)[None] if recall else extremes
    return {
        probe.name(tensor): {
            "min": np.full([1] * len(probe.shape(tensor)), extremes[:, place, 0].min()),
            "max": np.full([1] * len(probe.shape(tensor)), extremes[:, place, 1].max()),
        }
        for place, tensor in enumerate(probe.graph.outputs)
    }


def _weight_ranges(draft: Draft, activations: Ranges, *, bits: int) -> Ranges:
    """A bias counts in steps of input times weight, so a channel pruned or decayed to nothing needs a wider range."""
    ranges: Ranges = {}
    for layer in draft.operators:
        if draft.kind(layer) not in LAYERS or (seen := activations.get(draft.name(layer.inputs[0]))) is None:
            continue
        weights, bias = draft.constant(layer.inputs[1]), bias_of(draft, layer)
        if weights is None or bias is None:
            continue
        others = tuple(axis for axis in range(weights.ndim) if axis != channel_axis(draft.kind(layer)))
        bound = np.abs(weights).max(others, keepdims=True)
        input_step = max(seen["max"].item(), -seen["min"].item(), 1e-9) / 2**bits  # at the least
        bound = np.maximum(bound, 127 * np.abs(bias).reshape(bound.shape) / (input_step * _LARGEST_BIAS))
        name = draft.name(layer.inputs[1])
        bound = np.maximum(bound, ranges.get(name, {}).get("max", 0)).astype(np.float32)
        ranges[name] = {"min": -bound, "max": bound}
    return ranges
