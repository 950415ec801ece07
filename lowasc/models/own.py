"""A user's own torch module: alive while it trains, and a graph with its weights once it is saved."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from lowasc.errors import InputError
from lowasc.models.base import Classifier, channels_last, digest_of
from lowasc.models.catalogue import Shape
from lowasc.models.session import GraphRunner
from lowasc.models.to_onnx import explain_failure, module_to_onnx

_GRAPH_ERROR = 1e-3  # of the largest logit: well above float32's rounding


class OwnNetwork(Classifier):
    """`factory` is a module, which is copied, or is called as `factory(shape, classes, **arguments)` to make one."""

    def __init__(
        self, shape: Shape, classes: int, factory: Callable[..., Any], name: str, arguments: dict[str, Any]
    ) -> None:
        super().__init__()
        self.name, self._graph = name, ("", b"")
        try:
            module = deepcopy(factory) if isinstance(factory, nn.Module) else factory(shape, classes, **arguments)
        except Exception as error:  # the user's code may raise anything
            raise InputError(
                f"{name}: failed for the shape {shape} and {classes} classes: {explain_failure(error)}"
            ) from None
        if not isinstance(module, nn.Module):
            raise InputError(f"{name}: must return a torch.nn.Module, not {type(module).__name__}")
        self.module = module.cpu().float()
        self.logit_scale: Tensor
        self.register_buffer("logit_scale", torch.ones(1))
        self._check(torch.zeros(2, *shape), classes)
        # Training's two faster ways. A module that calls `view`, say, cannot take the first.
        self._strided = self._survives(shape, strided=True, reduced=False)
        self._reduced = self._survives(shape, strided=self._strided, reduced=True)

    def _check(self, batch: Tensor, classes: int) -> None:
        """This also gives lazy layers their weights."""
        try:
            with torch.no_grad():
                logits = self.module.eval()(batch)
        except Exception as error:
            raise InputError(
                f"{self.name}: cannot take features of shape (clips, {', '.join(map(str, batch.shape[1:]))}): "
                f"{explain_failure(error)}"
            ) from None
        if not isinstance(logits, Tensor) or logits.shape != (len(batch), classes):
            found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
            raise InputError(f"{self.name}: must give logits of shape (2, {classes}) for 2 clips, and gives {found}")
        if not any(parameter.requires_grad for parameter in self.module.parameters()):
            raise InputError(f"{self.name}: has no weights to train")
        if (logits > 0).all() and torch.allclose(logits.sum(1), torch.ones(len(batch)), atol=1e-5):
            raise InputError(f"{self.name}: gives probabilities; leave out its last softmax, so that it gives logits")

    def _survives(self, shape: Shape, *, strided: bool, reduced: bool) -> bool:
        module, batch = deepcopy(self.module).train(), torch.zeros(2, *shape)
        try:
            if strided:
                module, batch = module.to(memory_format=torch.channels_last), channels_last(batch)
            with torch.random.fork_rng(devices=[]), torch.enable_grad():
                with torch.autocast("cpu", torch.bfloat16, enabled=reduced):
                    logits = module(batch)
                logits.sum().backward()
        except (RuntimeError, ValueError, TypeError):
            return False
        return True

    def to(self, *arguments: Any, **options: Any) -> Self:
        if not self._strided:
            options.pop("memory_format", None)
        return super().to(*arguments, **options) if arguments or options else self

    def forward(self, features: Tensor) -> Tensor:
        if not self._strided:
            features = features.clone(memory_format=torch.contiguous_format)
        if self._reduced:
            return self.module(features) * self.logit_scale
        with torch.autocast(features.device.type, enabled=False):
            return self.module(features) * self.logit_scale

    def scale_logits(self, factor: float) -> None:
        self.logit_scale.mul_(factor)

    def graph(self, shape: Shape) -> bytes:
        """Made once for each state of the weights, and checked against the module."""
        if self._graph[0] != (digest := digest_of(self)):
            scaled = _Scaled(deepcopy(self.module).cpu(), self.logit_scale.item()).eval()
            model = module_to_onnx(scaled, [(1, *shape)], source=self.name)
            for node in model.graph.node:
                node.name = node.name.removeprefix("module.").removeprefix("module/")
            graph, clip = model.SerializeToString(), np.random.default_rng(0).standard_normal((1, *shape), np.float32)
            with torch.no_grad():
                expected = scaled(torch.tensor(clip)).numpy()
            error = np.abs(GraphRunner(graph, source=f"the graph of {self.name}")(clip) - expected).max()
            if not error <= _GRAPH_ERROR * max(np.abs(expected).max(), 1):
                raise InputError(
                    f"{self.name}: its graph gives other logits than it does, by {error:.3g}; "
                    "in eval mode it must draw no random numbers, keep no state and give no NaN"
                )
            self._graph = digest, graph
        return self._graph[1]


class _Scaled(nn.Module):
    def __init__(self, module: nn.Module, factor: float) -> None:
        super().__init__()
        self.module, self.factor = module, factor

    def forward(self, features: Tensor) -> Tensor:
        return self.module(features) * self.factor


class StoredNetwork(Classifier):
    """Runs the saved graph. It keeps the module's weights too, from which `--start-from` goes on."""

    def __init__(self, graph: bytes, runner: GraphRunner, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self._graph, self._runner, self._weights = graph, runner, weights

    def forward(self, features: Tensor) -> Tensor:
        return torch.from_numpy(self._runner(features.detach().cpu().numpy()))

    def state_dict(self, **_: Any) -> dict[str, Tensor]:  # type: ignore[override]
        return dict(self._weights)

    def graph(self, shape: Shape) -> bytes:
        return self._graph
