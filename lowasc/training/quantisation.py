"""Quantisation-aware training, on the grids that the int8 and int4 exports use."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from lowasc.models.base import ConvBlock
from lowasc.options import bits_of_kernel
from lowasc.training.pruning import prunable_weights

_FOUR_BIT_REACH = 2.5  # root mean squares: where clipping and rounding together harm normal weights least


def round_weights(network: nn.Module, bits: int = 8) -> None:
    """Put each output channel on its symmetric grid.

    Folding batch norm only scales a channel, and its grid with it, so the export finds these same integers.
    """
    for parameter in prunable_weights(network):
        weight, levels = parameter.data, 2 ** (bits_of_kernel(parameter.numel(), bits) - 1) - 1
        # An int4 dense layer has one scale for all channels.
        axes = tuple(range(0 if levels == 7 and weight.ndim == 2 else 1, weight.ndim))
        bound = weight.abs().amax(axes, keepdim=True)
        if levels == 7:
            unpruned = (weight != 0).sum(axes, keepdim=True).clamp_min(1)
            bound = bound.minimum(_FOUR_BIT_REACH * (weight.square().sum(axes, keepdim=True) / unpruned).sqrt())
        step = bound.clamp_min(1e-30) / levels
        weight.div_(step).round_().clamp_(-levels, levels).mul_(step)


@contextmanager
def rounded_weights(network: nn.Module, bits: int = 8) -> Iterator[None]:
    """Gradients taken inside belong to the rounded weights; the optimiser then applies them to the exact ones."""
    exact = [weight.data.clone() for weight in prunable_weights(network)]
    round_weights(network, bits)
    try:
        yield
    finally:
        for weight, values in zip(prunable_weights(network), exact, strict=True):
            weight.data.copy_(values)


@contextmanager
def rounded_activations(network: nn.Module, calibration: Tensor) -> Iterator[None]:
    """Round each tensor that the .tflite file stores to 256 steps over its range on the `calibration` batch.

    Batch norm is frozen meanwhile, as it is once folded.
    """
    ranges: dict[tuple[nn.Module, int], tuple[float, float]] = {}
    calls: Counter[nn.Module] = Counter()  # in this pass: a network may use one ReLU in many places

    def round_tensor(layer: nn.Module, values: Tensor) -> Tensor:
        calls[layer] += 1
        if (place := (layer, calls[layer])) not in ranges:
            ranges[place] = (min(values.min().item(), 0), max(values.max().item(), 1e-6))
            return values
        low, high = ranges[place]
        step = (high - low) / 255
        return torch.fake_quantize_per_tensor_affine(values.float(), step, round(-low / step), 0, 255)

    def round_output(layer: nn.Module, _inputs: Any, output: Tensor) -> Tensor:
        return round_tensor(layer, output)

    def round_input(layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        calls.clear()
        return (round_tensor(layer, inputs[0]),)

    hooks = [network.register_forward_pre_hook(round_input)]
    for layer in network.modules():
        if isinstance(layer, nn.ReLU) or (isinstance(layer, ConvBlock) and not isinstance(layer[-1], nn.ReLU)):
            hooks.append(layer.register_forward_hook(round_output))
    try:
        with torch.no_grad():
            network.eval()(calibration)
        for layer in network.modules():
            layer.training = not isinstance(layer, nn.BatchNorm2d)
        yield
    finally:
        for hook in hooks:
            hook.remove()
