"""Macro log loss and accuracy of very many subsets of systems, a batch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lowasc.combine import Combination, pool, terms
from lowasc.metrics import SMALLEST_PROBABILITY
from lowasc.rules import Objective

Indices = NDArray[np.intp]
Floats = NDArray[np.float64]

_BATCH_NUMBERS = 2**16  # a batch's arrays then stay in the processor's second-level cache


@dataclass(frozen=True)
class Subsets:
    """Subsets of one size: row `parent_rows[i]` of `parents` with the system `added[i]`.

    Each row of `parents` ascends, and so does `parent_rows`. Siblings share the work of summing their parent.
    """

    parents: Indices
    parent_rows: Indices
    added: Indices

    @property
    def subsets(self) -> Indices:
        return np.sort(np.column_stack([self.parents[self.parent_rows], self.added]), axis=1)


class Scorer:
    """Scores subsets for several trials at once: trial 0 counts every clip, and trial k leaves out fold k - 1.

    It holds the clips sorted by class and fold, in float32, with clips as the last axis.
    """

    def __init__(self, systems: Sequence[Floats], targets: Indices, folds: Indices, combination: Combination) -> None:
        self.combination = combination
        self.clips, self.classes = systems[0].shape
        self.trials = int(folds.max()) + 2
        self.order = order = np.lexsort((folds, targets))
        self.targets = targets[order]
        cells = self.targets * self.trials + folds[order]
        _, self._cell_starts, counts = np.unique(cells, return_index=True, return_counts=True)
        self._cell_weights = _macro_weights(cells[self._cell_starts], counts, self.trials)
        self._cell_sizes = counts
        self.true_places = self.targets * self.clips + np.arange(self.clips)
        # An arg max gives a tie to the earlier class, so those before the true one are raised by a float32 step.
        earlier = np.arange(self.classes)[:, None] < self.targets
        self._tie_breaks = (1 + earlier * np.finfo(np.float32).eps).astype(np.float32)
        self.terms: list[NDArray[np.float32]] = []  # each (systems, classes or 1, clips)
        self._single = np.empty((2, len(systems), self.trials))
        for index, probabilities in enumerate(systems):
            probabilities = probabilities[order] / probabilities.sum(axis=1, keepdims=True)[order]
            parts = [term.T for term in terms(probabilities, combination.method)]
            self.terms = self.terms or [np.empty((len(systems), *part.shape), np.float32) for part in parts]
            for stack, part in zip(self.terms, parts, strict=True):
                stack[index] = part
            self._single[:, [index]] = self.score_outputs(probabilities.T[None].astype(np.float32, order="C"))
        self._true_terms = [stack if stack.shape[1] == 1 else self._true_class(stack)[:, None] for stack in self.terms]

    def numbers(self, objective: Objective) -> int:
        """How many numbers one subset's score is computed from. Log loss needs only the true class."""
        return self.clips * (self.classes if objective == "accuracy" else 1)

    def clip_weights(self, trial: int) -> Floats:
        """What each clip counts for in a trial's macro average."""
        return np.repeat(self._cell_weights[:, trial], self._cell_sizes)

    def score(self, batch: Subsets, objective: Objective) -> Floats:
        """Log losses and accuracies, (2, subsets, trials). The accuracies are zero unless they are the objective."""
        if batch.parents.shape[1] == 0:
            return self._single[:, batch.added]
        stacks = self.terms if objective == "accuracy" else self._true_terms
        leaders = batch.parents[batch.parent_rows, 0]
        firsts, lasts = np.minimum(leaders, batch.added), np.maximum(leaders, batch.added)
        scores = np.zeros((2, len(batch.added), self.trials))
        step, count = max(1, _BATCH_NUMBERS // self.numbers(objective)), batch.parents.shape[1] + 1
        summed, sums = (-1, -1), []
        for start in range(0, len(batch.added), step):
            part = slice(start, start + step)
            rows = batch.parent_rows[part]
            others = [stack[lasts[part]] for stack in stacks]
            if count > 2:
                if summed != (rows[0], rows[-1]) or rows[0] != rows[-1]:
                    summed, middles = (rows[0], rows[-1]), batch.parents[np.unique(rows), 1:]
                    sums = [_sum_rows(stack, middles) for stack in stacks]
                places = slice(None) if rows[0] == rows[-1] else np.cumsum(np.diff(rows, prepend=rows[0]) > 0)
                for other, total in zip(others, sums, strict=True):
                    other += total[places]
            first = [stack[firsts[part]] for stack in stacks]
            outputs = pool(first, others, count=count, classes=self.classes, combination=self.combination)
            if objective == "accuracy":
                scores[:, part] = self.score_outputs(outputs)
            else:
                scores[0, part] = self._log_losses(outputs[:, 0])
        return scores

    def clip_losses(self, members: Sequence[int], objective: Objective) -> NDArray[np.float32]:
        """One subset's log loss on each clip, or for accuracy 1 where it errs."""
        stacks = self.terms if objective == "accuracy" else self._true_terms
        first = [stack[members[0]] for stack in stacks]
        if len(members) > 1:
            others = [_sum_rows(stack, np.array([members[1:]]))[0] for stack in stacks]
            outputs = pool(first, others, count=len(members), classes=self.classes, combination=self.combination)
        else:
            outputs = first[0] / first[1] if self.combination.method == "entropy" else first[0]
        if objective == "accuracy":
            return (outputs.argmax(axis=0) != self.targets).astype(np.float32)
        return -np.log(outputs[0] + SMALLEST_PROBABILITY)

    def score_outputs(self, outputs: NDArray[np.float32]) -> Floats:
        """Log losses and accuracies, (2, n, trials), of probabilities (n, classes, clips), which it overwrites."""
        true = self._true_class(outputs)
        outputs *= self._tie_breaks
        accuracies = self._average((true >= outputs.max(axis=1)).astype(np.float32))
        return np.stack([self._log_losses(true), accuracies])

    def _true_class(self, outputs: NDArray[np.float32]) -> NDArray[np.float32]:
        return outputs.reshape(len(outputs), -1).take(self.true_places, axis=1)

    def _log_losses(self, true: NDArray[np.float32]) -> Floats:
        true += SMALLEST_PROBABILITY
        return -self._average(np.log(true, out=true))

    def _average(self, values: NDArray[np.float32]) -> Floats:
        return np.add.reduceat(values, self._cell_starts, axis=1) @ self._cell_weights


def ranks(scores: Floats, objective: Objective) -> Floats:
    """One number a subset, lower is better, from (2, ...) log losses and accuracies. Log loss settles a tie."""
    return scores[0] if objective == "log-loss" else scores[0] - 64 * np.round(scores[1] * 1e7)  # a loss is under 35


def _macro_weights(cells: Indices, counts: Indices, trials: int) -> Floats:
    """(cells, trials): the weight of one clip of each cell, where a cell is a class's part of one fold."""
    classes, folds = np.divmod(cells, trials)
    weights = np.zeros((len(cells), trials))
    for trial in range(trials):
        counted = folds != trial - 1
        totals = np.bincount(classes, weights=counts * counted)
        weights[counted, trial] = 1 / (totals[classes[counted]] * np.count_nonzero(totals))
    return weights


def _sum_rows(stack: NDArray[np.float32], members: Indices) -> NDArray[np.float32]:
    total = stack[members[:, 0]]
    for column in members.T[1:]:
        total += stack[column]
    return total
