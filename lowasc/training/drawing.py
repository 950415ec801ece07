"""Which examples an epoch draws."""

import numpy as np
from numpy.typing import NDArray

from lowasc.features import FrontEnd
from lowasc.training.task import Task


def frame_weights(features: np.ndarray, front_end: FrontEnd) -> NDArray[np.float32]:
    """The amplitude of each frame's strongest band, beside the loudest frame's. Ones where that is unknown."""
    if front_end.kind not in ("logmel", "cqt"):
        return np.ones(features.shape[-1], np.float32)
    peaks = features[0, : front_end.bands].max(axis=0) / np.float32(front_end.power * front_end.log_scale)
    return np.exp(peaks - peaks.max())


def example_chances(task: Task) -> NDArray[np.float64]:
    """How often an epoch draws each training example, on average. They sum to the number of examples."""
    train, schedule = task.train, task.schedule
    chances = np.ones(len(train.targets))
    if schedule.favour_loud:
        for windows in np.split(np.arange(len(chances)), np.flatnonzero(np.diff(train.owners)) + 1):
            if len(windows) > 1:
                # Each window's strongest band in each frame stands for it, so that a long clip fits in memory.
                peaks = np.hstack([train.row(index)[0, : task.front_end.bands].max(axis=0) for index in windows])
                weights = frame_weights(peaks[None, None], task.front_end).reshape(len(windows), -1).sum(axis=1)
                # Quiet windows are drawn too: a network must learn to be unsure of them, or they outvote the event.
                chances[windows] = (1 + weights / weights.mean()) / 2
    chances /= np.bincount(train.targets)[train.targets] ** schedule.balance
    return chances / chances.mean()


def draw_epoch(chances: NDArray[np.float64], random: np.random.Generator) -> NDArray[np.intp]:
    """As many examples as there are, shuffled. Each comes as often as its chance says, rounded up or down."""
    order = random.permutation(len(chances))
    marks = np.arange(len(chances)) + random.uniform(0.001, 0.999)  # clear of the rounding in the sums
    return random.permutation(order[np.searchsorted(np.cumsum(chances[order]), marks)])
