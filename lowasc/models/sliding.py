"""Our networks that pad nothing along time, so that overlapping clips share all but the last pooling."""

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
_COLOUR_FRAMES = 16  # over which the spectrum is averaged before it is judged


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
        layers = _Layers(shape)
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


class BranchedNetwork(Classifier):
    """Three small networks for scenes, each with a loss of its own, whose logits are added.

    Two hear only how each band changes from frame to frame, which no microphone alters: one follows the changes for
    about a second, and one averages local patterns over the clip. The third hears the spectrum's colour, and learns
    to say nothing of a clip that has passed a strange microphone.
    """

    def __init__(self, shape: Shape, classes: int, *, width: Width = 16) -> None:
        super().__init__()
        changes = _Layers(shape).normalise(2, 0)
        self.changes = changes.built
        self.course = _Layers(changes.shape).deep(width, 3 * width).across_bands(6 * width).built
        patterns = _Layers(changes.shape).stem(2 * width)
        self.patterns = patterns.built
        summary = _Layers((*patterns.shape[:2], 1))
        self.summary = summary.halve_bands(4 * width).halve_bands(4 * width).across_bands(6 * width).built
        colour = _Layers(shape).average(1, _COLOUR_FRAMES).halve_bands(width, kernel=5)
        self.colour = colour.halve_bands(2 * width).halve_bands(2 * width).across_bands(4 * width).built
        self.outputs = nn.ModuleList(nn.Linear(factor * width, classes) for factor in (6, 6, 4))

    def forward(self, features: Tensor, *, apart: bool = False) -> Tensor:
        """`apart` stacks the logits to train: of those that hear changes, which count half each, then the colour's."""
        course, patterns, colour = self._shares(features)
        return torch.stack([2 * course, 2 * patterns, colour]) if apart else course + patterns + colour

    def scale_logits(self, factor: float) -> None:
        scale_layer(self.outputs, factor)

    def _shares(self, features: Tensor) -> list[Tensor]:
        changes = self.changes(features)
        maps = (self.course(changes), self.summary(self.patterns(changes).mean(3, True)), self.colour(features))
        return [output(part.mean((2, 3))) for output, part in zip(self.outputs, maps, strict=True)]


class _Layers:
    """Builds a sequence of layers, whose kernels and pools shrink to the bands and frames that remain."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.built = shape, nn.Sequential()

    def normalise(self, frames: int, kept: float) -> "_Layers":
        channels, bands, left = self.shape
        if left >= 2 * frames:
            self.built.append(RunningNorm(channels, frames, kept))
            self.shape = channels, bands, left - frames + 1
        return self

    def stem(self, width: int) -> "_Layers":
        # So much padding takes 60 bands to 32, and 40 to 22, and later pools then drop few.
        self.built.append(PooledBlock(self._block(width, (5, 5), (2, 2), 4), nn.MaxPool2d(self._window(2, 2))))
        return self

    def deep(self, width: int, last_width: int) -> "_Layers":
        self.stem(width)
        for outputs in (2 * width, last_width):
            self.built.append(self._block(outputs, (3, 3), (1, 1), 1))
            self.average(2, 2)
        self.built.append(self._block(last_width, (3, 2), (1, 1), 1))
        return self

    def average(self, bands: int, frames: int) -> "_Layers":
        self.built.append(nn.AvgPool2d(self._window(bands, frames)))
        return self

    def halve_bands(self, width: int, kernel: int = 3) -> "_Layers":
        self.built.append(self._block(width, (kernel, 1), (2, 1), kernel // 2))
        return self

    def across_bands(self, width: int) -> "_Layers":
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
