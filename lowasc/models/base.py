"""What every classifier is: a torch module from normalised features to logits."""

import hashlib
from collections.abc import Callable
from copy import deepcopy
from typing import Annotated, ClassVar, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import AfterValidator, Field
from torch import Tensor, nn

from lowasc.options import Precision


def _odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError("a kernel's size must be odd")
    return size


Kernel = Annotated[int, Field(ge=1, le=31), AfterValidator(_odd)]
Width = Annotated[int, Field(ge=1, le=4096)]
Rate = Annotated[float, Field(ge=0, lt=1)]

_BATCH_VALUES = 2**17  # input values in a batch for inference: its feature maps then stay in the processor's cache


class Classifier(nn.Module):
    """Maps (clips, channels, bands, frames) to (clips, classes).

    A subclass is built as `Subclass(shape, classes, **options)`, with annotated keyword-only options that JSON can
    hold. All of its values lie in `state_dict()`: loading builds it on the meta device, then assigns the stored ones.
    """

    # The precisions that it may ship in. Training takes the first that meets the budget, but int4 only if asked.
    precisions: ClassVar[tuple[Precision, ...]] = ("float16", "int8", "int16x8", "float32", "int4")
    exportable: ClassVar[bool] = True

    def scale_logits(self, factor: float) -> None:
        """Multiply the logits by `factor` from now on. Calibration thus costs no layer of its own."""
        raise NotImplementedError

    def logits_and_penalty(self, features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor | float]:
        """The logits, and any loss to add to theirs in training. `targets` are (clips, classes) probabilities."""
        return self(features), 0.0

    def graph(self, shape: tuple[int, int, int]) -> bytes:
        """The serialised ONNX graph for one clip, in inference mode."""
        from lowasc.models.tracing import trace

        try:
            model = trace(deepcopy(self).cpu().eval(), {"features": (1, *shape)}, "logits")
        except NotImplementedError:
            from lowasc.models.to_onnx import module_to_onnx

            model = module_to_onnx(self, [(1, *shape)], source=type(self).__name__)
        return model.SerializeToString()


def digest_of(classifier: nn.Module) -> str:
    """Changes with any of its values."""
    digest = hashlib.sha256()
    for tensor in classifier.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()


class Examples(Protocol):
    """Features of many clips, in memory or on disk. An array of indices gives (clips, channels, bands, frames)."""

    def __len__(self) -> int: ...

    def __getitem__(self, indices: NDArray[np.intp], /) -> NDArray[np.float32]: ...


def logits_in_batches(
    classifier: nn.Module,
    examples: Examples,
    prepare: Callable[[NDArray[np.float32]], NDArray[np.float32]] = np.asarray,
) -> NDArray[np.float32]:
    """Run `classifier` for inference over at least one example, on the device that holds it."""
    device = next((tensor.device for tensor in classifier.state_dict().values()), None)
    size = max(1, _BATCH_VALUES // examples[np.arange(1)].size)
    logits = []
    classifier.eval()
    with torch.no_grad():
        for start in range(0, len(examples), size):
            batch = prepare(examples[np.arange(start, min(start + size, len(examples)))])
            logits.append(classifier(channels_last(torch.as_tensor(batch, device=device))).float().cpu().numpy())
    return np.concatenate(logits)


def channels_last(batch: Tensor) -> Tensor:
    """The memory order in which convolutions run fastest. Unlike `contiguous`, it also marks a single channel so."""
    return torch.empty_like(batch, memory_format=torch.channels_last).copy_(batch)


def scale_layer(layer: nn.Module, factor: float) -> None:
    """Multiply the output of a linear, convolution or batch-norm layer by `factor`."""
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.mul_(factor)


class ConvBlock(nn.Sequential):
    """Convolution, batch norm and ReLU, which become one operator in a .tflite file."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int | tuple[int, int],
        *,
        stride: int | tuple[int, int] = 1,
        padding: tuple[int, int] | None = None,
        groups: int = 1,
        bias: bool = False,
        relu: bool = True,
    ) -> None:
        size = (kernel, kernel) if isinstance(kernel, int) else kernel
        padding = padding or (size[0] // 2, size[1] // 2)
        super().__init__()
        self.add_module("conv", nn.Conv2d(inputs, outputs, size, stride, padding, groups=groups, bias=bias))
        self.add_module("norm", nn.BatchNorm2d(outputs))
        if relu:
            self.add_module("relu", nn.ReLU(inplace=True))


def fitting_pool(window: tuple[int, int], size: tuple[int, int]) -> tuple[nn.MaxPool2d, tuple[int, int]]:
    """A max pool that spans at most the (bands, frames) that remain, and the size after it."""
    bands, frames = min(window[0], size[0]), min(window[1], size[1])
    return nn.MaxPool2d((bands, frames)), (size[0] // bands, size[1] // frames)
