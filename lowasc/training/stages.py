"""Validating on some clips, and still learning from all of them in the end."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lowasc.models import ModelSpec
from lowasc.progress import note
from lowasc.training.fitting import go_on
from lowasc.training.task import Fitted, Labelled, Task


def fit_in_stages(
    fit: Callable[[Task, ModelSpec | None], Fitted],
    task: Task,
    everything: Task | None,
    *,
    anew: bool,
) -> tuple[Fitted, Fitted | None]:
    """The classifier that never saw the validation clips, and the one that learnt `everything`, if that is given.

    The second is trained `anew`, or else goes on from the first, in a second cycle of the learning rate that takes the
    schedule's `joined_share` of the epochs. `fit` is told the first one's model, with the options that its fit decided.
    """
    if everything is None:
        return fit(task, None), None
    schedule, share = task.schedule, 0.5 if anew else task.schedule.joined_share
    # No clip is left by which to choose an epoch.
    first, last = task, replace(everything, schedule=schedule.changed({"keep": "last"}), stage="All clips")
    if not anew:
        epochs = max(1, round(schedule.epochs * (1 - share)))
        first = replace(task, schedule=schedule.changed({"epochs": epochs, "quantised_epochs": 0}))
        nothing = Labelled((), np.empty((0, *task.front_end.shape), np.float32), np.arange(0))
        last = replace(
            last, validation=nothing, schedule=last.schedule.changed({"epochs": max(1, schedule.epochs - epochs)})
        )
    if task.deadline is not None:
        first = replace(first, deadline=task.deadline - share * (task.deadline - time.monotonic()))
    fitted = fit(first, None)
    note(f"Training {'again' if anew else 'further'} on all {len(everything.train.sources):,} clips.")
    if anew:
        return fitted, replace(fit(last, fitted.model), history=fitted.history)
    return fitted, go_on(fitted, last)
