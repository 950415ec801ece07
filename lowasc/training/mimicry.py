"""Learning a teacher's embedding beside its probabilities, which on the training clips say little more than labels."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from lowasc.models.base import logits_in_batches
from lowasc.training.optimiser import Optimiser
from lowasc.training.task import Task


class Mimic(nn.Module):
    """A linear layer from what the student's heads read to the teachers' embedding. It is dropped after training."""

    def __init__(self, network: nn.Module, task: Task) -> None:
        super().__init__()
        assert task.teacher is not None
        classes, self._read = len(task.classes), list[Tensor]()
        layers = (layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d))
        self._heads = [layer for layer in layers if len(layer.weight) == classes]
        with self.listening():
            logits_in_batches(network, task.train.row(0)[None].copy())
        width = sum(values.shape[1] for values in self._read)
        self._read.clear()
        device = next(network.parameters()).device
        self.weight = nn.Parameter(torch.zeros(task.teacher.shape[1] - classes, width, device=device))
        self.bias = nn.Parameter(torch.zeros(len(self.weight), device=device))
        self.optimiser = Optimiser(self, task.schedule)

    @contextmanager
    def listening(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for head in self._heads:
                hooks.enter_context(head.register_forward_pre_hook(self._keep))
            yield

    def error(self, embedding: Tensor) -> Tensor | float:
        """For the pass that it last listened to. It starts at about 1."""
        read, self._read = self._read, []
        if not read:
            return 0.0
        # A head may take the frames of all clips as one batch.
        pooled = [values.float().reshape(len(embedding), -1, values.shape[1]).mean(1) for values in read]
        return functional.mse_loss(functional.linear(torch.cat(pooled, 1), self.weight, self.bias), embedding)

    def _keep(self, head: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        values = inputs[0] if isinstance(head, nn.Linear) else inputs[0].movedim(1, -1)
        self._read.append(values.flatten(0, -2))
