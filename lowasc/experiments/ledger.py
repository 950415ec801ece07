"""Which jobs are finished: those whose settings, inputs and result are as they were when it was written."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from lowasc.data import Split
from lowasc.experiments.jobs import Job
from lowasc.io.outputs import MANIFEST, output_file


class Ledger:
    def __init__(self, folder: Path, split: Split) -> None:
        self._folder = folder
        clips = [
            [(clip.name, clip.label, clip.group, clip.device, _state(clip.path)) for clip in part]
            for part in (split.train, split.validation, split.test, *filter(None, [split.spare]))
        ]
        self._data = _digest(clips)

    def is_finished(self, job: Job, needs: Iterable[Job]) -> bool:
        stamp = self._stamp(job)
        if not stamp.is_file() or (result := self._result(job)) is None:
            return False
        return stamp.read_bytes() == (self.inputs(job, needs) + result).encode()

    def inputs(self, job: Job, needs: Iterable[Job]) -> str:
        """A digest of all that decides the result. The data may move, as long as its clips stay the same."""
        options = {key: value for key, value in job.options.items() if key != "data"}
        return _digest([options, self._data, [(need.name, self._result(need)) for need in needs], *job.files])

    def finish(self, job: Job, inputs: str) -> None:
        with output_file(self._stamp(job), ours=Path.is_file) as draft:
            draft.write_text(f"{inputs}{self._result(job)}", encoding="ascii")

    def _stamp(self, job: Job) -> Path:
        return self._folder / ".finished" / job.name

    def _result(self, job: Job) -> str | None:
        """A digest of the result, or None if any of it is missing."""
        path = self._folder / job.path
        if path.is_file():
            return _digest(_state(path))
        try:
            digests = json.loads((path / MANIFEST).read_bytes())
        except (OSError, ValueError):
            return None
        return _digest(digests) if all((path / name).is_file() for name in digests) else None


def _state(path: Path) -> object:
    if path.is_dir():
        return sorted((str(file.relative_to(path)), _state(file)) for file in path.rglob("*") if file.is_file())
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _digest(value: object) -> str:
    """A path among the values stands for the state of its files."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_state).encode()).hexdigest()
