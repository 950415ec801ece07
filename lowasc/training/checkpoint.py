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
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, nn

from lowasc.features import cache_folder
from lowasc.io.outputs import output_file
from lowasc.system_format import Epoch
from lowasc.training.task import Task

_SECONDS_BETWEEN = 5
_HISTORY = TypeAdapter(list[Epoch])
_FINISHED: ContextVar[list[Path] | None] = ContextVar("finished checkpoints", default=None)


@contextmanager
def keeping_finished_stages() -> Iterator[None]:
    """Keep each training's last checkpoint until the block succeeds, so that no finished stage is trained twice."""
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

    def __init__(self, network: nn.Module, task: Task, zeros: int) -> None:
        names = [clip.name for clip in (*task.train.clips, *task.validation.clips)]
        digest = hashlib.sha256(repr((network, task.front_end, task.schedule, task.seed, zeros, names)).encode())
        initial = [tensor.cpu().numpy() for tensor in network.state_dict().values()]
        teacher = [] if task.teacher is None else [task.teacher]
        # The normalisation stands for the audio, as it changes with any training clip. The first clip's features stand
        # for an earlier stage that made them.
        data = (task.normalisation.mean, task.normalisation.deviation, task.train.features[np.arange(1)])
        for values in (*data, task.train.targets, *teacher, *initial):
            digest.update(np.ascontiguousarray(values))
        self._path = cache_folder() / "checkpoints" / f"{digest.hexdigest()[:32]}.safetensors"
        self._saved_at = time.monotonic()

    def due(self) -> bool:
        return time.monotonic() - self._saved_at >= _SECONDS_BETWEEN

    def save(self, history: list[Epoch], groups: dict[str, dict[str, Tensor]]) -> None:
        tensors = {
            f"{group}/{name}": tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
            for group, state in groups.items()
            for name, tensor in state.items()
        }
        with output_file(self._path, ours=Path.is_file) as draft:
            draft.write_bytes(save(tensors, metadata={"history": _HISTORY.dump_json(history).decode()}))
        self._saved_at = time.monotonic()

    def load(self) -> tuple[list[Epoch], dict[str, dict[str, Tensor]]]:
        """The finished epochs and the saved tensors, both empty at a first start."""
        groups: dict[str, dict[str, Tensor]] = {}
        if not self._path.exists():
            return [], groups
        with safe_open(self._path, framework="pt") as file:
            for key in file.keys():  # noqa: SIM118 (the file is no mapping)
                group, _, name = key.partition("/")
                groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
            return _HISTORY.validate_json(file.metadata()["history"]), groups

    def finish(self, history: list[Epoch], groups: dict[str, dict[str, Tensor]]) -> None:
        if (finished := _FINISHED.get()) is None:
            self._path.unlink(missing_ok=True)
        else:
            self.save(history, groups)
            finished.append(self._path)
