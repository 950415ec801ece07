"""Checkpoints, from which the same command goes on after an interruption."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np
import torch
from pydantic import TypeAdapter
from safetensors.torch import load, save
from torch import Tensor, nn

from lowasc.features import cache_folder
from lowasc.io.outputs import output_file
from lowasc.progress import note
from lowasc.system_format import Epoch
from lowasc.training.task import Task

Groups = dict[str, dict[str, Tensor]]

_SECONDS_BETWEEN = 5
_DIGEST_BYTES = 32  # a file is the SHA-256 of a safetensors file, and then that file
_HISTORY_KEY = "history"
_HISTORY = TypeAdapter(list[Epoch])
_FINISHED: ContextVar[list[Path] | None] = ContextVar("finished checkpoints", default=None)


@contextmanager
def keeping_finished_stages() -> Iterator[None]:
    """Keep each training's last checkpoint until the block succeeds, so that no finished stage is trained twice."""
    if _FINISHED.get() is not None:  # within a series, which keeps them to its own end
        yield
        return
    finished: list[Path] = []
    token = _FINISHED.set(finished)
    try:
        yield
    finally:
        _FINISHED.reset(token)
    for path in finished:
        path.unlink(missing_ok=True)


class Checkpoint:
    """Named by a digest of all that decides the result, so that no other training ever resumes from it."""

    def __init__(self, network: nn.Module, task: Task) -> None:
        names = [clip.name for clip in (*task.train.clips, *task.validation.clips)]
        settings = (task.front_end, task.schedule, task.seed, task.compression, task.deadline is not None)
        digest = hashlib.sha256(repr((network, settings, names)).encode())
        initial = [tensor.cpu().numpy() for tensor in network.state_dict().values()]
        teacher = [] if task.teacher is None else [task.teacher]
        # The normalisation stands for the audio, as it changes with any training clip. The first clip's features stand
        # for an earlier stage that made them.
        data = (task.normalisation.mean, task.normalisation.deviation, task.train.features[np.arange(1)])
        for values in (*data, task.train.targets, *teacher, *initial):
            digest.update(np.ascontiguousarray(values))
        self._path = cache_folder() / "checkpoints" / f"{digest.hexdigest()[:32]}.checkpoint"
        self._saved_at = time.monotonic()

    def due(self) -> bool:
        return time.monotonic() - self._saved_at >= _SECONDS_BETWEEN

    def save(self, history: list[Epoch], groups: Groups) -> None:
        tensors = {
            f"{group}/{name}": tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
            for group, state in groups.items()
            for name, tensor in state.items()
        }
        tensors[_HISTORY_KEY] = torch.frombuffer(bytearray(_HISTORY.dump_json(history)), dtype=torch.uint8)
        contents = save(tensors)
        with output_file(self._path, ours=Path.is_file) as draft:
            draft.write_bytes(hashlib.sha256(contents).digest() + contents)
        self._saved_at = time.monotonic()

    def load(self) -> tuple[list[Epoch], Groups]:
        """The finished epochs and the saved tensors. Both are empty at a first start, or if the file is damaged."""
        groups: Groups = {}
        if not self._path.exists():
            return [], groups
        stored = self._path.read_bytes()
        contents = stored[_DIGEST_BYTES:]
        if hashlib.sha256(contents).digest() != stored[:_DIGEST_BYTES]:
            note(f"note: {self._path}: this checkpoint is damaged, so the training starts again")
            return [], groups
        tensors = load(contents)
        history = _HISTORY.validate_json(tensors.pop(_HISTORY_KEY).numpy().tobytes())
        for key, tensor in tensors.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = tensor
        return history, groups

    def finish(self, history: list[Epoch], groups: Groups) -> None:
        if (finished := _FINISHED.get()) is None:
            self._path.unlink(missing_ok=True)
        else:
            self.save(history, groups)
            finished.append(self._path)
