"""The optimisers and their learning rate over time."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from lowasc.training.schedule import Schedule

_QUANTISED_RATE = 0.05  # of the peak: tuning only adapts to the rounding
_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # the polynomial's coefficients, from Jordan and others (2024)
_NEWTON_SCHULZ_STEPS = 4
_ADAM_STEP_SIZE = 0.2  # root mean square of a typical AdamW update, matched so that one learning rate serves both


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalised. torch's own Muon takes only matrices, and works in bfloat16, which most CPUs lack."""

    def __init__(self, kernels: list[nn.Parameter], weight_decay: float) -> None:
        super().__init__(kernels, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for kernel in group["params"]:
            if kernel.grad is None:
                continue
            if not self.state[kernel]:
                self.state[kernel]["momentum"] = torch.zeros_like(kernel)
            momentum = self.state[kernel]["momentum"].lerp_(kernel.grad, 1 - _MOMENTUM)
            update = _orthogonalised(kernel.grad.lerp(momentum, _MOMENTUM).flatten(1))
            kernel.mul_(1 - group["lr"] * group["weight_decay"])
            kernel.sub_(update.reshape(kernel.shape), alpha=group["lr"] * _ADAM_STEP_SIZE * max(update.shape) ** 0.5)


class Optimiser:
    """SGD, AdamW, or Muon for the inner layers with AdamW for the rest, at the schedule's rate."""

    def __init__(self, network: nn.Module, schedule: Schedule) -> None:
        self._schedule = schedule
        self._parameters = {name: value for name, value in network.named_parameters() if value.requires_grad}
        kernels = [value for value in self._parameters.values() if value.ndim > 1]
        inner = [kernel for kernel in kernels[1:-1] if kernel.shape[1] > 1] if schedule.optimiser == "muon" else []
        groups = [
            {"params": [k for k in kernels if not any(k is i for i in inner)], "weight_decay": schedule.weight_decay},
            {"params": [value for value in self._parameters.values() if value.ndim <= 1], "weight_decay": 0},
        ]
        self._optimisers = [
            torch.optim.SGD(groups, momentum=_MOMENTUM)
            if schedule.optimiser == "sgd"
            else torch.optim.AdamW(groups, fused=True),
            *([Muon(inner, schedule.weight_decay)] if inner else []),
        ]

    def step(self, progress: float) -> None:
        """Apply and clear the gradients. `progress` is the share of the training that is done."""
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = self._schedule.learning_rate * self._share_of_peak(progress)
            optimiser.step()
            optimiser.zero_grad()

    @property
    def state(self) -> dict[str, Tensor]:
        """All that a checkpoint must hold."""
        return {
            f"{place}:{name}:{field}": tensor
            for place, optimiser in enumerate(self._optimisers)
            for name, value in self._parameters.items()
            for field, tensor in optimiser.state.get(value, {}).items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        for key, tensor in state.items():
            place, name, field = key.split(":")
            value = self._parameters[name]
            # Fused AdamW walks through memory, so its state must lie in the order of its parameter.
            restored = torch.empty_like(value).copy_(tensor) if tensor.shape == value.shape else tensor.to(value.device)
            self._optimisers[int(place)].state[value][field] = restored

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
