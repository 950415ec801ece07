"""Our network for scenes: small branches that hear different things, and so err differently."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lowasc.models.base import Classifier, Width, scale_layer
from lowasc.models.catalogue import Shape
from lowasc.models.sliding import Layers

_COLOUR_FRAMES = 16  # over which the spectrum is averaged before it is judged
_SHARES = (0.5, 0.5, 2.0)  # of the course's, the patterns' and the colour's logits in the sum
_MOST_SCALES = 8
_LEAST_SPANS = 6  # in a clip, at the longest scale
_LINEAR_WEIGHTS = 512  # at most, for each unit of the network's width


class Dynamics(nn.Module):
    """A linear model on how much each band changes from one span of 1, 2, 4... frames to the next.

    It hears seconds, where the other branches hear one. It is fitted to whole clips, and not by gradient descent.
    """

    def __init__(self, shape: Shape, classes: int, most_weights: int) -> None:
        super().__init__()
        channels, bands, frames = shape
        self.spans = [2**scale for scale in range(_MOST_SCALES) if not scale or frames >> scale >= _LEAST_SPANS]
        self.changes = Layers(shape).normalise(2, 0).built
        rows = len(self.spans) * channels
        self.pooled_bands = min(-(-rows * bands * classes // most_weights), bands)
        values = rows * (bands // self.pooled_bands)
        self.weight = nn.Parameter(nn.Linear(values, classes).weight.data, requires_grad=False)
        self.bias = nn.Parameter(torch.zeros(classes), requires_grad=False)

    def statistics(self, features: Tensor) -> Tensor:
        means = []
        for span in self.spans:
            span = min(span, max(features.shape[3] // 2, 1))  # a crop may be shorter than the clips
            spans = functional.avg_pool2d(features, (1, span), (1, span), 0) if span > 1 else features
            means.append(self.changes(spans).abs().mean(3, True))
        joined = torch.cat(means, 1)
        if self.pooled_bands > 1:
            joined = functional.avg_pool2d(joined, (self.pooled_bands, 1), (self.pooled_bands, 1), 0)
        return joined.permute(0, 2, 3, 1).flatten(1)  # channels last, as a .tflite file holds them

    def forward(self, features: Tensor) -> Tensor:
        return functional.linear(self.statistics(features), self.weight, self.bias)


class BranchedNetwork(Classifier):
    """Three small networks and a linear model, which learn apart, and whose logits are added.

    All but one hear only how each band changes, which no microphone alters. One network follows the changes for about
    a second, and one averages local patterns over the clip. The third hears the spectrum's colour, and learns to say
    nothing of a clip that has passed a strange microphone.
    """

    def __init__(self, shape: Shape, classes: int, *, width: Width = 16) -> None:
        super().__init__()
        changes = Layers(shape).normalise(2, 0)
        self.changes = changes.built
        self.course = Layers(changes.shape).deep(width, 3 * width).across_bands(6 * width).built
        patterns = Layers(changes.shape).stem(2 * width)
        self.patterns = patterns.built
        summary = Layers((*patterns.shape[:2], 1))
        self.summary = summary.halve_bands(4 * width).halve_bands(4 * width).across_bands(6 * width).built
        colour = Layers(shape).average(1, _COLOUR_FRAMES).halve_bands(width, kernel=5)
        self.colour = colour.halve_bands(2 * width).halve_bands(2 * width).across_bands(4 * width).built
        self.outputs = nn.ModuleList(nn.Linear(factor * width, classes) for factor in (6, 6, 4))
        self.dynamics = Dynamics(shape, classes, _LINEAR_WEIGHTS * width)

    def forward(self, features: Tensor, *, apart: bool = False) -> Tensor:
        """`apart` stacks the three networks' own logits, to train them. The colour's come last."""
        changes = self.changes(features)
        maps = (self.course(changes), self.summary(self.patterns(changes).mean(3, True)), self.colour(features))
        parts = [output(part.mean((2, 3))) for output, part in zip(self.outputs, maps, strict=True)]
        if apart:
            return torch.stack([part / share for part, share in zip(parts, _SHARES, strict=True)])
        return parts[0] + parts[1] + parts[2] + self.dynamics(features)

    def scale_logits(self, factor: float) -> None:
        scale_layer(self.outputs, factor)
        scale_layer(self.dynamics, factor)
