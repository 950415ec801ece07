"""Our network for scenes and words. It pads nothing along time, so overlapping clips share all but the last pooling."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from lowasc.models.base import Classifier, ConvBlock, Rate, Width, scale_layer
from lowasc.models.catalogue import Shape
from lowasc.models.compact import PooledBlock

_STEM_KERNEL = 5
_RUNNING_FRAMES = 8
_INT8_TOP = 127


class RunningNorm(nn.Module):
    """Residual normalisation that streams: each band less its running mean, of which the share `kept` stays.

    A microphone adds a constant to each band, and so mostly cancels. The taps lie on int8's grid, so that it cancels
    as well after export.
    """

    taps: Tensor

    def __init__(self, channels: int, frames: int, kept: float) -> None:
        super().__init__()
        taps = torch.full((channels, 1, 1, frames), -round(_INT8_TOP * (1 - kept) / (frames - 1 + kept)) / _INT8_TOP)
        taps[..., frames // 2] = 1
        self.register_buffer("taps", taps)

    def forward(self, features: Tensor) -> Tensor:
        return functional.conv2d(features, self.taps, None, (1, 1), (0, 0), (1, 1), len(self.taps))


class SlidingNetwork(Classifier):
    """Pooled convolutions, one across the bands that remain, then each channel's mean, and maximum, over time."""

    def __init__(
        self,
        shape: Shape,
        classes: int,
        *,
        width: Width = 16,
        kept: Annotated[float, Field(ge=0, le=1)] = 1.0,
        pool: Literal["mean", "both"] = "both",
        dropout: Rate = 0.0,
    ) -> None:
        super().__init__()
        channels, bands, frames = shape
        size = _Size(bands, frames)
        self.layers = nn.Sequential()
        if kept < 1 and frames >= 2 * _RUNNING_FRAMES:
            self.layers.append(RunningNorm(channels, size.convolve(1, _RUNNING_FRAMES)[1], kept))
        kernel = size.convolve(_STEM_KERNEL, _STEM_KERNEL, stride=2, padding=4)
        stem = ConvBlock(channels, width, kernel, stride=2, padding=(4, 0))
        self.layers.append(PooledBlock(stem, nn.MaxPool2d(size.pool(2, 2))))
        for inputs, outputs in ((width, 2 * width), (2 * width, 4 * width)):
            self.layers.append(ConvBlock(inputs, outputs, size.convolve(3, 3, padding=1), padding=(1, 0)))
            self.layers.append(nn.AvgPool2d(size.pool(2, 2)))
        self.layers.append(ConvBlock(4 * width, 4 * width, size.convolve(3, 2, padding=1), padding=(1, 0)))
        self.layers.append(ConvBlock(4 * width, 12 * width, (size.bands, 1), padding=(0, 0)))
        self.takes_maximum = pool == "both"
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(12 * width * (1 + self.takes_maximum), classes)

    def forward(self, features: Tensor) -> Tensor:
        maps = self.layers(features)
        summary = torch.cat([maps.mean((2, 3)), maps.amax((2, 3))], 1) if self.takes_maximum else maps.mean((2, 3))
        return self.output(self.dropout(summary))

    def scale_logits(self, factor: float) -> None:
        scale_layer(self.output, factor)


class _Size:
    """The bands and frames that remain. Kernels and pools shrink to fit them."""

    def __init__(self, bands: int, frames: int) -> None:
        self.bands, self.frames = bands, frames

    def convolve(self, bands: int, frames: int, *, stride: int = 1, padding: int = 0) -> tuple[int, int]:
        frames = min(frames, self.frames)
        self.bands = (self.bands + 2 * padding - bands) // stride + 1
        self.frames = (self.frames - frames) // stride + 1
        return bands, frames

    def pool(self, bands: int, frames: int) -> tuple[int, int]:
        bands, frames = min(bands, self.bands), min(frames, self.frames)
        self.bands, self.frames = self.bands // bands, self.frames // frames
        return bands, frames
