"""Scores to read a system's own beside: a linear model's, and its own through other microphones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lowasc.combine import softmax
from lowasc.data.evaluation import Score
from lowasc.features import FrontEnd
from lowasc.metrics import macro_accuracy, macro_log_loss
from lowasc.models.base import Examples
from lowasc.system import Member
from lowasc.training import microphones
from lowasc.training.linear import fit_linear, linear_examples
from lowasc.training.task import Labelled


def linear_score(train: Labelled, scored: Labelled, classes: Sequence[str]) -> Score:
    """Logistic regression on each band's mean, deviation and mean change from frame to frame."""
    chosen = linear_examples(train.targets, len(classes))
    model = fit_linear(_statistics(train, chosen), train.targets[chosen], len(classes))
    return _score(model.logits(_statistics(scored, np.arange(len(scored.targets)))), scored)


def score_through_microphones(member: Member, scored: Labelled) -> Score | None:
    """The clips take turns among simulated microphones that no training has heard."""
    if not microphones.can_colour(member.front_end):
        return None
    return _score(member.logits(_Coloured(scored.features, scored.owners, member.front_end)), scored)


def _statistics(part: Labelled, indices: NDArray[np.intp]) -> np.ndarray:
    def of(features: np.ndarray) -> np.ndarray:
        changes = np.abs(np.diff(features)).sum(axis=-1) / features.shape[-1]
        return np.ravel([features.mean(axis=-1), features.std(axis=-1), changes])

    return np.stack([of(part.row(index)) for index in indices])


def _score(logits: np.ndarray, part: Labelled) -> Score:
    probabilities, targets = softmax(part.pool(logits)), part.source_targets
    return Score(macro_accuracy(probabilities, targets), macro_log_loss(probabilities, targets), len(targets))


@dataclass(frozen=True)
class _Coloured:
    examples: Examples
    owners: NDArray[np.intp]
    front_end: FrontEnd

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, indices: NDArray[np.intp], /) -> NDArray[np.float32]:
        responses = microphones.simulated(self.front_end, "scoring")
        drawn = responses[self.owners[indices] % len(responses)]
        return microphones.heard_through(self.examples[indices], drawn, self.front_end).numpy()
