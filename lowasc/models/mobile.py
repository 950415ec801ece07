"""CP-Mobile (Schmid and others, CPJKU), in the form of the DCASE 2024 baseline, all of which streams."""

from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from lowasc.models.base import Classifier, ConvBlock, Width, scale_layer
from lowasc.models.catalogue import Shape
from lowasc.models.sliding import RUNNING_FRAMES, RunningNorm, Share

_Factor = Annotated[float, Field(ge=1, le=8)]
# Each block's stage, and its stride along (bands, frames).
_BLOCKS = ((0, (1, 1)), (0, (1, 1)), (0, (1, 2)), (1, (2, 1)), (1, (1, 1)), (2, (1, 1)))


def _multiple_of_8(width: float) -> int:
    """The nearest multiple of 8, or the next one up where the nearest would lose over a tenth."""
    rounded = max(8, int(width + 4) // 8 * 8)
    return rounded + 8 if rounded < 0.9 * width else rounded


class InvertedBlock(nn.Module):
    """Expand, filter each channel, project; with a shortcut where the width stays."""

    def __init__(self, inputs: int, outputs: int, expansion: float, stride: tuple[int, int]) -> None:
        super().__init__()
        hidden = _multiple_of_8(inputs * expansion)
        self.expand = ConvBlock(inputs, hidden, 1)
        self.filter = ConvBlock(hidden, hidden, 3, stride=stride, groups=hidden)
        self.project = ConvBlock(hidden, outputs, 1, relu=False)
        self.shortcut: nn.Module | None = None
        if inputs == outputs:
            self.shortcut = nn.Identity() if stride == (1, 1) else nn.AvgPool2d(3, stride, 1)
        self.relu = nn.ReLU()

    def forward(self, maps: Tensor) -> Tensor:
        changed = self.project(self.filter(self.expand(maps)))
        return self.relu(changed if self.shortcut is None else changed + self.shortcut(maps))


class MobileNetwork(Classifier):
    """A strided stem and six inverted blocks in three stages, whose widths grow by `growth`."""

    def __init__(
        self,
        shape: Shape,
        classes: int,
        *,
        width: Width = 32,
        growth: _Factor = 1.8,
        expansion: _Factor = 2.1,
        kept: Share = 1.0,
    ) -> None:
        super().__init__()
        widths = [_multiple_of_8(width * growth**stage) for stage in range(3)]
        inputs = widths[0]
        normalises = kept < 1 and shape[2] >= 2 * RUNNING_FRAMES
        self.norm = RunningNorm(shape[0], RUNNING_FRAMES, kept) if normalises else nn.Identity()
        self.stem = nn.Sequential(
            ConvBlock(shape[0], inputs // 4, 3, stride=2), ConvBlock(inputs // 4, inputs, 3, stride=2)
        )
        self.blocks = nn.Sequential()
        for stage, stride in _BLOCKS:
            self.blocks.append(InvertedBlock(inputs, widths[stage], expansion, stride))
            inputs = widths[stage]
        self.head = ConvBlock(inputs, classes, 1, relu=False)

    def forward(self, features: Tensor) -> Tensor:
        return self.head(self.blocks(self.stem(self.norm(features)))).mean((2, 3))

    def scale_logits(self, factor: float) -> None:
        scale_layer(self.head.get_submodule("norm"), factor)
