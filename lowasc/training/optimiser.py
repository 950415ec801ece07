"""The optimiser and its learning rate over time."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from lowasc.training.schedule import Schedule

_QUANTISED_RATE = 0.05  # of the peak: tuning only adapts to the rounding
_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # the polynomial's coefficients, from Jordan and others (2024)
_NEWTON_SCHULZ_STEPS = 4
_ADAM_STEP_SIZE = 0.2  # root mean square of a typical AdamW update, matched so that one learning rate serves both


class Optimiser:
    """SGD, AdamW, or Muon for the inner layers with AdamW for the rest.

    torch's optimiser classes import its compiler, which takes longer than a short training. Its Muon takes only
    matrices, and works in bfloat16, which most CPUs lack.
    """

    def __init__(self, network: nn.Module, schedule: Schedule) -> None:
        self._schedule = schedule
        self._parameters = dict(network.named_parameters())
        kernels = [name for name, value in self._parameters.items() if value.ndim > 1]
        inner = kernels[1:-1] if schedule.optimiser == "muon" else []
        self._by_muon = {name for name in inner if self._parameters[name].shape[1] > 1}
        self.state: dict[str, Tensor] = {}  # all that a checkpoint must hold
        for name, value in self._parameters.items():
            self.state[f"{name}:momentum"] = torch.zeros_like(value)
            if schedule.optimiser != "sgd" and name not in self._by_muon:
                self.state[f"{name}:square"] = torch.zeros_like(value)
                self.state[f"{name}:steps"] = torch.zeros((), device=value.device)

    @torch.no_grad()
    def step(self, progress: float) -> None:
        """Apply and clear the gradients. `progress` is the share of the training that is done."""
        schedule = self._schedule
        rate = schedule.learning_rate * self._share_of_peak(progress)
        by_adam: dict[float, list[str]] = {}
        for name, value in self._parameters.items():
            if value.grad is None:
                continue
            momentum, decay = self.state[f"{name}:momentum"], schedule.weight_decay if value.ndim > 1 else 0
            if schedule.optimiser == "sgd":
                value.sub_(momentum.mul_(_MOMENTUM).add_(value.grad).add_(value, alpha=decay), alpha=rate)
            elif name in self._by_muon:
                momentum.lerp_(value.grad, 1 - _MOMENTUM)
                update = _orthogonalised(value.grad.lerp(momentum, _MOMENTUM).flatten(1))
                value.mul_(1 - rate * decay)
                value.sub_(update.reshape(value.shape), alpha=rate * _ADAM_STEP_SIZE * max(update.shape) ** 0.5)
            else:
                by_adam.setdefault(decay, []).append(name)
        for decay, names in by_adam.items():
            self._adamw(names, rate, decay)
        for value in self._parameters.values():
            value.grad = None

    def restore(self, state: dict[str, Tensor]) -> None:
        for key, value in self.state.items():
            value.copy_(state[key])

    def _adamw(self, names: Sequence[str], rate: float, decay: float) -> None:
        values: list[Tensor] = [self._parameters[name] for name in names]
        gradients = [value.grad for value in values if value.grad is not None]
        momenta, squares, steps = (
            [self.state[f"{name}:{field}"] for name in names] for field in ("momentum", "square", "steps")
        )
        adamw(
            *(values, gradients, momenta, squares, [], steps),
            fused=True,
            amsgrad=False,
            beta1=_MOMENTUM,
            beta2=0.999,
            lr=rate,
            weight_decay=decay,
            eps=1e-8,
            maximize=False,
        )

    def _share_of_peak(self, progress: float) -> float:
        schedule = self._schedule
        share = {"cosine": 0.5 + 0.5 * math.cos(math.pi * progress), "linear": 1 - progress, "none": 1}[schedule.decay]
        if progress < schedule.warm_up:
            share = min(share, progress / schedule.warm_up)
        if progress > 1 - schedule.quantised_epochs / schedule.epochs:
            share = min(share, _QUANTISED_RATE)
        return share


def _orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with each singular value moved close to 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
