"""Gradual magnitude pruning, to an exact number of zeros or to an N:M pattern."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lowasc.training.compression import Compression, Pattern


def prunable_weights(network: nn.Module) -> list[Tensor]:
    return [parameter for parameter in network.parameters() if parameter.ndim > 1]


def zeros_of_pattern(network: nn.Module, pattern: Pattern | None) -> int:
    return int((~_kept_by(pattern, prunable_weights(network))).sum()) if pattern else 0


class Pruner:
    """Holds weights at zero. It keeps no state of its own: a pruned weight is one that is zero."""

    START, END = 0.1, 0.7  # shares of the training: it first learns dense, and recovers after the last cut

    def __init__(self, network: nn.Module, compression: Compression) -> None:
        self._weights = prunable_weights(network) if compression.prunes else []
        self._zeros = max(compression.zeros, zeros_of_pattern(network, compression.pattern))
        self._pattern = compression.pattern
        self._pruned: list[Tensor] = []

    def cut(self, progress: float) -> None:
        """Prune as far as is due once the share `progress` of the training is done, on a cubic ramp."""
        if not self._weights:
            return
        ramp = min(max((progress - self.START) / (self.END - self.START), 0), 1)
        scores = torch.cat([_scores(weight) for weight in self._weights])
        if self._pattern:  # no score is over 1, so what the pattern keeps goes last
            scores += 2 * _kept_by(self._pattern, self._weights)
        pruned = torch.zeros_like(scores, dtype=torch.bool)
        pruned[scores.argsort(stable=True)[: round(self._zeros * (1 - (1 - ramp) ** 3))]] = True
        parts = pruned.split([weight.numel() for weight in self._weights])
        self._pruned = [part.view(weight.shape) for part, weight in zip(parts, self._weights, strict=True)]
        self.hold()

    def hold(self) -> None:
        """Undo the optimiser's step on the pruned weights."""
        for weight, pruned in zip(self._weights, self._pruned, strict=True):
            weight.data.masked_fill_(pruned, 0)


def _kept_by(pattern: Pattern, weights: list[Tensor]) -> Tensor:
    """Which of all the weights are among the largest of their run. Runs follow a .tflite file's order, channels last.

    The last layer stays whole, as do layers with fewer input channels than a run: the first, and depthwise ones. They
    are small, and lose most by pruning.
    """
    masks = [torch.ones_like(weight, dtype=torch.bool) for weight in weights]
    for weight, mask in zip(weights[:-1], masks, strict=False):
        if weight.shape[1] >= pattern.run:
            filters = weight.detach().movedim(1, -1).abs()
            length = filters[0].numel()
            padded = functional.pad(filters.flatten(1), (0, -length % pattern.run), value=-1)
            runs = padded.unflatten(1, (-1, pattern.run))
            kept = torch.zeros_like(runs, dtype=torch.bool).scatter_(2, runs.topk(pattern.kept).indices, value=True)
            mask.movedim(1, -1).copy_(kept.flatten(1)[:, :length].reshape(filters.shape))
    return torch.cat([mask.flatten() for mask in masks])


def _scores(weight: Tensor) -> Tensor:
    """Each square over the sum of the layer's squares that are no smaller (LAMP, Lee and others, 2021).

    Batch norm makes a layer's scale arbitrary, so plain magnitudes do not compare across layers. These do, and
    every layer keeps its largest weight.
    """
    squares, order = weight.detach().flatten().square().sort(descending=True)
    return torch.empty_like(squares).scatter_(0, order, squares / squares.cumsum(0).clamp_min(1e-30))
