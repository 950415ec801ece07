"""Convolutions with tall kernels, such as the baseline's 7x7, in under half the products.

A Fourier transform along the bands turns the kernel's height into one complex product a bin, which leaves a grouped
convolution along time. torch.fft on both axes was measured, and was no faster than oneDNN's direct convolution.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial

import torch
from torch import Tensor, nn
from torch.nn import functional

_LEAST_HEIGHT = 7
_LEAST_CHANNELS = 16
_LARGEST_SHARE = 0.6  # of the direct convolution's products; moving the values about costs the rest


@contextmanager
def through_spectra(network: nn.Module) -> Iterator[None]:
    """Compute the tall convolutions of `network` that way meanwhile, where it is faster. Only rounding differs."""
    layers = [layer for layer in network.modules() if type(layer) is nn.Conv2d and _is_tall(layer)]
    for layer in layers:
        vars(layer)["forward"] = partial(_convolve, layer)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def _is_tall(layer: nn.Conv2d) -> bool:
    height = layer.kernel_size[0]
    plain = (layer.stride, layer.dilation, layer.groups, layer.padding_mode) == ((1, 1), (1, 1), 1, "zeros")
    centred = not isinstance(layer.padding, str) and 2 * layer.padding[0] + 1 == height
    large = height >= _LEAST_HEIGHT and min(layer.in_channels, layer.out_channels) >= _LEAST_CHANNELS
    return plain and centred and large and layer.weight.is_cpu


def _convolve(layer: nn.Conv2d, maps: Tensor) -> Tensor:
    outputs, inputs, height, width = layer.weight.shape
    clips, _, bands, frames = maps.shape
    forward, taps = _transforms(bands, height)
    size = len(forward)
    products = size * (2 * inputs * outputs * width + bands * (inputs + outputs))
    if products > _LARGEST_SHARE * bands * layer.weight.numel() or torch.is_autocast_enabled("cpu"):
        return nn.Conv2d.forward(layer, maps)
    real, imaginary = torch.einsum("kph,oiht->pkoit", taps, layer.weight)
    kernel = torch.cat([torch.cat([real, -imaginary], 2), torch.cat([imaginary, real], 2)], 1).flatten(0, 1)
    # Channels stay last throughout, so that only the two transposes copy.
    spectra = torch.bmm(forward.expand(clips, -1, -1), maps.permute(0, 2, 3, 1).reshape(clips, bands, -1))
    spectra = spectra.view(clips, size, frames, inputs).transpose(1, 2).reshape(clips, 1, frames, -1)
    padding = (0, int(layer.padding[1]))
    bias = None if layer.bias is None else torch.outer(forward.sum(1), layer.bias).flatten()
    spectra = functional.conv2d(
        spectra.permute(0, 3, 1, 2), kernel[:, :, None], bias, padding=padding, groups=size // 2
    )
    spectra = spectra.permute(0, 2, 3, 1).reshape(clips, -1, size, outputs).transpose(1, 2).reshape(clips, size, -1)
    inverse = forward.T * (2 / size)
    return torch.bmm(inverse.expand(clips, -1, -1), spectra).view(clips, bands, -1, outputs).permute(0, 3, 1, 2)


@lru_cache(maxsize=16)
def _transforms(bands: int, height: int) -> tuple[Tensor, Tensor]:
    """Of a map's bands, (2 x bins, bands), and of a kernel's rows, (bins, 2, height): real and imaginary parts.

    The bins lie halfway between the usual ones, so that none is purely real and every group is alike.
    """
    size = 2 * math.ceil((bands + height // 2) / 2)  # what wraps around then falls beside the bands
    frequencies = (torch.arange(size // 2, dtype=torch.float64)[:, None] + 0.5) * (-2 * math.pi / size)

    def at(places: Tensor) -> Tensor:
        return torch.stack([(frequencies * places).cos(), (frequencies * places).sin()], 1).float()

    return at(torch.arange(bands)).flatten(0, 1), at(height // 2 - torch.arange(height))
