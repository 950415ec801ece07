"""What a user sees of a training: a bar or a line an epoch, and TensorBoard events on request."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from lowasc.progress import bar_with_status
from lowasc.system_format import Epoch
from lowasc.training.task import Task


@dataclass
class Watcher:
    task: Task
    advance: Callable[[float], None]  # by a share of the training
    show: Callable[[str], None]
    events: Any = None  # TensorBoard's writer
    _score: str = ""  # the latest, since not every epoch is validated

    def finished(self, epoch: Epoch) -> None:
        if epoch.validation_accuracy is not None:
            self._score = (
                f", validation {epoch.validation_accuracy:.1%} and {epoch.validation_log_loss:.3f} at {epoch.epoch}"
            )
        self.show(f"epoch {epoch.epoch}/{self.task.schedule.epochs}, loss {epoch.train_loss:.3f}{self._score}")
        if self.events:
            for name, value in epoch.model_dump(exclude={"epoch"}, exclude_none=True).items():
                self.events.add_scalar(f"{self.task.stage}/{name}", value, epoch.epoch)
            self.events.flush()


@contextmanager
def watching(task: Task) -> Iterator[Watcher]:
    """A stage without a name, such as a short trial, shows nothing."""
    if not task.stage:
        yield Watcher(task, lambda share: None, lambda status: None)
        return
    with bar_with_status(task.stage, 1) as (advance, show), _event_writer(task) as events:
        yield Watcher(task, advance, show, events)


def _event_writer(task: Task) -> Any:
    if task.events is None:
        return nullcontext()
    from tensorboard.summary import Writer

    return closing(Writer(str(task.events)))
