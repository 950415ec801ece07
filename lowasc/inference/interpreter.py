"""Runs a .tflite file on LiteRT, with real values in and out whatever its precision."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import interpreter as litert


class Interpreter:
    """One copy of a network, for one thread. Examples are arrays whose first axis takes the place of the batch of 1."""

    def __init__(self, content: bytes) -> None:
        try:
            self._runtime = _allocated(content, litert.OpResolverType.AUTO)
        except RuntimeError:  # XNNPACK gives up on some graphs that the plain kernels run, such as an int8 SPLIT
            self._runtime = _allocated(content, litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
        self._inputs, self._outputs = self._runtime.get_input_details(), self._runtime.get_output_details()

    def run(self, examples: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each output for all examples, as float32. `examples` holds one array for each input."""
        rows = self.run_each(examples)
        columns = (np.concatenate([np.atleast_1d(row) for row in column]) for column in zip(*rows, strict=True))
        return [_real(column, output) for column, output in zip(columns, self._outputs, strict=True)]

    def run_each(self, examples: Sequence[np.ndarray]) -> Iterator[list[np.ndarray]]:
        """Yield each example's outputs, as they are stored."""
        stored = [_stored(array, details) for array, details in zip(examples, self._inputs, strict=True)]
        for example in zip(*stored, strict=True):
            for values, details in zip(example, self._inputs, strict=True):
                self._runtime.set_tensor(details["index"], values.reshape(details["shape"]))
            self._runtime.invoke()
            yield [self._runtime.get_tensor(output["index"]) for output in self._outputs]


def channels_last(features: np.ndarray) -> np.ndarray:
    """(clips, channels, bands, frames) as our files take them: (clips, bands, frames, channels)."""
    return np.moveaxis(features, 1, -1)


def _allocated(content: bytes, kernels: litert.OpResolverType) -> litert.Interpreter:
    runtime = litert.Interpreter(model_content=content, num_threads=1, experimental_op_resolver_type=kernels)
    runtime.allocate_tensors()
    return runtime


def _stored(values: np.ndarray, details: Mapping[str, Any]) -> np.ndarray:
    scale, zero_point = details["quantization"]
    if scale:
        limits = np.iinfo(details["dtype"])
        values = np.clip(np.rint(values / np.float32(scale)) + zero_point, limits.min, limits.max)
    return np.ascontiguousarray(values, details["dtype"])


def _real(values: np.ndarray, details: Mapping[str, Any]) -> np.ndarray:
    scale, zero_point = details["quantization"]
    return (values.astype(np.float32) - zero_point) * np.float32(scale or 1)
