"""Our network and layers that pad nothing along time, so that overlapping clips share all but the last pooling."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from lowasc.models.base import Classifier, ConvBlock, Rate, Width, channels_last, scale_layer
from lowasc.models.catalogue import Shape
from lowasc.models.compact import PooledBlock

Share = Annotated[float, Field(ge=0, le=1)]

RUNNING_FRAMES = 8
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
        if not self.training:
            return functional.conv2d(features, self.taps, None, (1, 1), (0, 0), (1, 1), len(self.taps))
        # A convolution of one channel takes torch several times as long as these sums.
        frames = features.shape[3] - self.taps.shape[3] + 1
        sums = torch.zeros_like(features[..., :frames])
        for start, tap in enumerate(self.taps[0].flatten().tolist()):
            sums.add_(features[..., start : start + frames], alpha=tap)
        return channels_last(sums)


class SlidingNetwork(Classifier):
    """Pooled convolutions, one across the bands that remain, then each channel's mean and maximum over time."""

    def __init__(
        self, shape: Shape, classes: int, *, width: Width = 16, kept: Share = 1.0, dropout: Rate = 0.0
    ) -> None:
        super().__init__()
        layers = Layers(shape)
        if kept < 1:
            layers.normalise(RUNNING_FRAMES, kept)
        self.layers = layers.deep(width, 4 * width).across_bands(12 * width).built
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(24 * width, classes)

    def forward(self, features: Tensor) -> Tensor:
        maps = self.layers(features)
        return self.output(self.dropout(torch.cat([maps.mean((2, 3)), maps.amax((2, 3))], 1)))

    def scale_logits(self, factor: float) -> None:
        scale_layer(self.output, factor)


class Layers:
    """Builds a sequence of layers, whose kernels and pools shrink to the bands and frames that remain."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.built = shape, nn.Sequential()

    def normalise(self, frames: int, kept: float) -> "Layers":
        channels, bands, left = self.shape
        if left >= 2 * frames:
            self.built.append(RunningNorm(channels, frames, kept))
            self.shape = channels, bands, left - frames + 1
        return self

    def stem(self, width: int) -> "Layers":
        # So much padding takes 60 bands to 32, and 40 to 22, and later pools then drop few.
        self.built.append(PooledBlock(self._block(width, (5, 5), (2, 2), 4), nn.MaxPool2d(self._window(2, 2))))
        return self

    def deep(self, width: int, last_width: int) -> "Layers":
        self.stem(width)
        for outputs in (2 * width, last_width):
            self.built.append(self._block(outputs, (3, 3), (1, 1), 1))
            self.average(2, 2)
        self.built.append(self._block(last_width, (3, 2), (1, 1), 1))
        return self

    def average(self, bands: int, frames: int) -> "Layers":
        self.built.append(nn.AvgPool2d(self._window(bands, frames)))
        return self

    def halve_bands(self, width: int, kernel: int = 3) -> "Layers":
        self.built.append(self._block(width, (kernel, 1), (2, 1), kernel // 2))
        return self

    def across_bands(self, width: int) -> "Layers":
        self.built.append(self._block(width, (self.shape[1], 1), (1, 1), 0))
        return self

    def _block(self, width: int, kernel: tuple[int, int], stride: tuple[int, int], padding: int) -> ConvBlock:
        channels, bands, frames = self.shape
        kernel = kernel[0], min(kernel[1], frames)
        self.shape = width, (bands + 2 * padding - kernel[0]) // stride[0] + 1, (frames - kernel[1]) // stride[1] + 1
        return ConvBlock(channels, width, kernel, stride=stride, padding=(padding, 0))

    def _window(self, *wanted: int) -> tuple[int, int]:
        channels, bands, frames = self.shape
        window = min(wanted[0], bands), min(wanted[1], frames)
        self.shape = channels, bands // window[0], frames // window[1]
        return window
