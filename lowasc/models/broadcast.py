"""BC-ResNet (Kim and others, 2021) and TF-SepNet (Cai and others, 2023), from their descriptions.

Both filter along one axis, average along it, and add the result back onto the map. Their residual normalisation needs
the whole clip, so they do not stream.
"""

from collections.abc import Callable
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from lowasc.models.base import Classifier, ConvBlock, Rate, fitting_pool, scale_layer
from lowasc.models.catalogue import Shape

_BaseWidth = Annotated[int, Field(ge=4, le=512, multiple_of=2)]
_STAGES = ((1, 2), (1.5, 2), (2, 2), (2.5, 3))  # width in base widths, and blocks
_POOLED_STAGES = 2
_BAND_GROUPS = 4
_RESIDUAL_SHARE = 0.1
_EPSILON = 1e-5


class ResidualNorm(nn.Module):
    """Standardises each band of each clip, which removes a device's response, and keeps a tenth of the input."""

    def forward(self, maps: Tensor) -> Tensor:
        centred = maps - maps.mean((1, 3), keepdim=True)
        deviation = ((centred * centred).mean((1, 3), keepdim=True) + _EPSILON).sqrt()
        return maps * _RESIDUAL_SHARE + centred / deviation


class _SubSpectralNorm(nn.Module):
    """Batch norm with values of its own for each group of bands. The groups are as many as divide the bands evenly."""

    def __init__(self, channels: int, bands: int) -> None:
        super().__init__()
        self.groups = max(count for count in range(1, _BAND_GROUPS + 1) if bands % count == 0)
        self.norm = nn.BatchNorm2d(channels * self.groups)

    def forward(self, maps: Tensor) -> Tensor:
        clips, channels, _, frames = maps.shape
        if self.norm.training:
            return self.norm(maps.reshape(clips, channels * self.groups, -1, frames)).reshape(maps.shape)
        # The same, with the channels left alone: a .tflite file keeps them last.
        factor = self.norm.weight * (self.norm.get_buffer("running_var") + self.norm.eps).rsqrt()
        offset = self.norm.bias - self.norm.get_buffer("running_mean") * factor
        grouped = maps.reshape(clips, channels, self.groups, -1)
        return (grouped * factor.view(1, channels, -1, 1) + offset.view(1, channels, -1, 1)).reshape(maps.shape)


class _BroadcastBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, bands: int, dropout: float) -> None:
        super().__init__()
        self.widen = None if inputs == outputs else ConvBlock(inputs, outputs, 1)
        self.along_bands = nn.Sequential(
            nn.Conv2d(outputs, outputs, (3, 1), padding=(1, 0), groups=outputs, bias=False),
            _SubSpectralNorm(outputs, bands),
        )
        self.along_time = nn.Sequential(
            ConvBlock(outputs, outputs, (1, 3), groups=outputs, relu=False),
            nn.SiLU(),
            nn.Conv2d(outputs, outputs, 1, bias=False),
            nn.Dropout2d(dropout),
        )
        self.relu = nn.ReLU()

    def forward(self, maps: Tensor) -> Tensor:
        filtered = self.along_bands(maps if self.widen is None else self.widen(maps))
        changed = filtered + self.along_time(filtered.mean(2, keepdim=True))
        return self.relu(changed + maps if self.widen is None else changed)


class _Branch(nn.Module):
    """Half of a TF-SepNet block's channels, along the axis 2 (bands) or 3 (frames)."""

    def __init__(self, channels: int, axis: int, dropout: float) -> None:
        super().__init__()
        self.axis = axis
        self.filter = ConvBlock(channels, channels, (3, 1) if axis == 2 else (1, 3), groups=channels)
        self.mix = nn.Sequential(ConvBlock(channels, channels, 1), nn.Dropout(dropout))

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.mix(self.filter(maps).mean(self.axis, keepdim=True))


class _SeparateBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, _bands: int, dropout: float) -> None:
        super().__init__()
        self.widen = nn.Identity() if inputs == outputs else ConvBlock(inputs, outputs, 1)
        self.along_bands, self.along_time = (_Branch(outputs // 2, axis, dropout) for axis in (2, 3))

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.widen(maps)
        # A shuffle and a split: each branch takes every other channel, so half of each earlier branch's.
        return torch.cat([self.along_bands(maps[:, ::2]), self.along_time(maps[:, 1::2])], 1)


class _StagedNetwork(Classifier):
    """A stem of twice the base width, four stages with residual normalisation, and a mean of each class's map."""

    def __init__(
        self,
        stem: nn.Module,
        size: tuple[int, int],
        block: Callable[[int, int, int, float], nn.Module],
        classes: int,
        width: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.stem, self.stages, inputs = stem, nn.Sequential(), 2 * width
        for stage, (factor, blocks) in enumerate(_STAGES):
            outputs = 2 * round(factor * width / 2)
            for _ in range(blocks):
                self.stages.append(block(inputs, outputs, size[0], dropout))
                inputs = outputs
            self.stages.append(ResidualNorm())
            if stage < _POOLED_STAGES:
                pool, size = fitting_pool((2, 2), size)
                self.stages.append(pool)
        self.output = nn.Linear(inputs, classes)  # after the mean, it is the papers' 1x1 convolution before it

    def forward(self, features: Tensor) -> Tensor:
        return self.output(self.stages(self.stem(features)).mean((2, 3)))

    def scale_logits(self, factor: float) -> None:
        scale_layer(self.output, factor)


class BcResNet(_StagedNetwork):
    def __init__(self, shape: Shape, classes: int, *, width: _BaseWidth = 20, dropout: Rate = 0.1) -> None:
        stem = nn.Sequential(ResidualNorm(), ConvBlock(shape[0], 2 * width, 5, stride=2))
        super().__init__(stem, (-(-shape[1] // 2), -(-shape[2] // 2)), _BroadcastBlock, classes, width, dropout)


class TfSepNet(_StagedNetwork):
    def __init__(self, shape: Shape, classes: int, *, width: _BaseWidth = 40, dropout: Rate = 0.1) -> None:
        stem = nn.Sequential(
            ConvBlock(shape[0], width // 2, 3, stride=2),
            ConvBlock(width // 2, 2 * width, 3, stride=2, groups=width // 2),
            ResidualNorm(),
        )
        super().__init__(stem, (-(-shape[1] // 4), -(-shape[2] // 4)), _SeparateBlock, classes, width, dropout)
