"""Runs an ONNX graph on onnxruntime, which needs no torch."""

from pathlib import Path
from typing import Any

import numpy as np

from lowasc.errors import InputError


class GraphRunner:
    """A graph of one input, for any thread. With one thread of its own, it also survives a fork."""

    def __init__(self, graph: bytes | Path, *, source: object, threads: int = 1) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the caller works between runs
        try:
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors have no other base class
            raise InputError(f"{source}: cannot be read: {first_words(error)}") from None
        self.inputs: list[Any] = self._session.get_inputs()
        self.outputs: list[Any] = self._session.get_outputs()
        if len(self.inputs) != 1:
            raise InputError(f"{source}: takes {len(self.inputs)} inputs, where one is needed")

    def run_one(self, batch: np.ndarray) -> list[np.ndarray]:
        """Every output, for an input of just the graph's shape."""
        return self._session.run(None, {self.inputs[0].name: np.ascontiguousarray(batch, np.float32)})

    def __call__(self, examples: np.ndarray) -> np.ndarray:
        """The first output for each example, from a graph whose batch is 1."""
        return np.concatenate([self.run_one(example[None])[0] for example in examples])


def first_words(error: BaseException) -> str:
    """A library's message, cut to fit one of ours."""
    return " ".join(str(error).split())[:300]
