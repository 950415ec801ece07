"""Our own student: few, dense convolutions, which train faster on a CPU than depthwise ones and stream as well."""

import torch
from torch import Tensor, nn

from lowasc.models.base import Classifier, ConvBlock, Rate, Width, fitting_pool, scale_layer
from lowasc.models.catalogue import Shape

_STEM_KERNEL = 5
# After the stem: each 3x3 convolution's width, in stem widths, and its average pool over (bands, frames).
_STAGES = ((2, (2, 2)), (4, (2, 2)), (5, (2, 1)))
_SMALLEST_SCALE = 1e-3


class PooledBlock(nn.Module):
    """A convolution block, then a max pool.

    Batch norm with a positive scale commutes with the maximum, as ReLU does. Training therefore pools first, and
    normalises a quarter as many values.
    """

    def __init__(self, block: ConvBlock, pool: nn.MaxPool2d) -> None:
        super().__init__()
        self.block, self.pool = block, pool

    def forward(self, maps: Tensor) -> Tensor:
        if not self.training:
            return self.pool(self.block(maps))
        convolution, norm, relu = self.block
        norm.get_parameter("weight").data.clamp_(min=_SMALLEST_SCALE)
        return relu(norm(self.pool(convolution(maps))))


class CompactNetwork(Classifier):
    """Four pooled convolutions, one across the bands that remain, then each channel's mean and maximum over time."""

    def __init__(self, shape: Shape, classes: int, *, width: Width = 16, dropout: Rate = 0.2) -> None:
        super().__init__()
        channels, bands, frames = shape
        # TFLite's own padding for a stride of 2, so that no PAD operator ships.
        self.pad = nn.ZeroPad2d((1 + frames % 2, 2, 1 + bands % 2, 2))
        pool, size = fitting_pool((2, 2), ((bands + 1) // 2, (frames + 1) // 2))
        self.layers = nn.Sequential(
            PooledBlock(ConvBlock(channels, width, _STEM_KERNEL, stride=2, padding=(0, 0)), pool)
        )
        inputs = width
        for factor, window in _STAGES:
            pool, size = fitting_pool(window, size)
            self.layers.extend([ConvBlock(inputs, factor * width, 3), nn.AvgPool2d(pool.kernel_size)])
            inputs = factor * width
        self.layers.append(ConvBlock(inputs, 2 * inputs, (size[0], 1), padding=(0, 0)))
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(4 * inputs, classes)

    def forward(self, features: Tensor) -> Tensor:
        maps = self.layers(self.pad(features))
        return self.output(self.dropout(torch.cat([maps.mean((2, 3)), maps.amax((2, 3))], 1)))

    def scale_logits(self, factor: float) -> None:
        scale_layer(self.output, factor)
