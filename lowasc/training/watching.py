"""What a user sees of a training: a bar or a line an epoch, and TensorBoard events on request."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lowasc.progress import bar_with_status
from lowasc.system_format import Epoch
from lowasc.training.task import Task


@dataclass
class Watcher:
    task: Task
    advance: Callable[[float], None]  # by a share of the training
    show: Callable[[str], None]
    record: Callable[[str, float, int], None]  # a name, its value and the epoch
    _score: str = ""  # the latest, since not every epoch is validated

    def finished(self, epoch: Epoch) -> None:
        if epoch.validation_accuracy is not None:
            self._score = (
                f", validation {epoch.validation_accuracy:.1%} and {epoch.validation_log_loss:.3f} at {epoch.epoch}"
            )
        self.show(f"epoch {epoch.epoch}/{self.task.schedule.epochs}, loss {epoch.train_loss:.3f}{self._score}")
        for name, value in epoch.model_dump(exclude={"epoch"}, exclude_none=True).items():
            self.record(f"{self.task.stage}/{name}", value, epoch.epoch)


@contextmanager
def watching(task: Task) -> Iterator[Watcher]:
    """A stage without a name, such as a short trial, shows nothing."""
    if not task.stage:
        yield Watcher(task, _ignore, _ignore, _ignore)
        return
    with bar_with_status(task.stage, 1) as (advance, show):
        yield Watcher(task, advance, show, _recorder(task.events) if task.events else _ignore)


def _recorder(folder: Path) -> Callable[[str, float, int], None]:
    """TensorBoard's own writers import TensorFlow where it is installed, which takes seconds and prints warnings."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    path = folder / f"events.out.tfevents.{time.time_ns()}"

    def record(tag: str, value: float, step: int) -> None:
        event = Event(wall_time=time.time(), step=step, summary={"value": [{"tag": tag, "simple_value": value}]})
        with path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())

    return record


def _ignore(*_: object) -> None:
    pass
