"""A teacher's outputs as log-probabilities of the student's classes: directly, or through a head fitted to them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from lowasc.calibration import fit_temperature
from lowasc.combine import PROBABILITY_FLOOR
from lowasc.errors import InputError
from lowasc.matching import match_classes
from lowasc.metrics import macro_accuracy
from lowasc.progress import note
from lowasc.training.teaching.hearing import same_classes
from lowasc.training.teaching.opening import OpenTeacher
from lowasc.training.teaching.tables import TableTeacher

_FOLDS = 4
_MOST_ROWS = 20_000
_SPREAD = 0.3  # of each value that the head takes: the less, the more its default penalty counts
_EMBEDDING_VALUES = 128
_ROUNDS = 3  # in which the unlabelled sounds that the head is surest of join its examples


@dataclass(frozen=True, eq=False)
class Knowledge:
    """What is known of the sounds that the teachers heard. All are of training clips or unlabelled recordings."""

    classes: tuple[str, ...]
    shares: NDArray[np.float32]  # (sounds, classes): of each class in a sound; zeros unless all of it is labelled
    groups: NDArray[np.intp]  # (sounds,): the source of its first recording
    mixed: NDArray[np.bool_]  # (sounds,)
    whole: NDArray[np.intp]  # the sounds that are whole labelled clips

    @property
    def targets(self) -> NDArray[np.intp]:
        return self.shares[self.whole].argmax(1)


def log_probabilities(teacher: OpenTeacher, outputs: np.ndarray, known: Knowledge) -> np.ndarray:
    """(sounds, classes), from the teacher's (sounds, values)."""
    chance = 1 / len(known.classes)
    outputs = _as_logits(outputs)
    if teacher.classes and same_classes(known.classes, teacher.classes):
        logits, named = outputs[:, np.array(match_classes(known.classes, teacher.classes))], True
    else:
        logits, named = outputs, False
    accuracy = 0.0
    if named or (teacher.classes is None and outputs.shape[1] == len(known.classes)):
        accuracy = macro_accuracy(logits[known.whole], known.targets)
    # Unnamed columns pass for the classes, in their order, only if the labels bear that out.
    if named or accuracy >= (1 + chance) / 2:
        note(f"Teacher {teacher.name}: right on {accuracy:.1%} of the training clips.")
    else:
        logits, accuracy = _through_head(outputs, known)
        head = f"a head on its {outputs.shape[1]:,} outputs"
        note(f"Teacher {teacher.name}: {head} is right on {accuracy:.1%} of the training clips, cross-validated.")
    margin = 2 * np.sqrt(chance * (1 - chance) / len(known.whole))
    if isinstance(teacher, TableTeacher) and teacher.rows_assumed and accuracy < chance + margin:
        raise InputError(
            f"{teacher.name}: does no better than chance, so its rows seem not to follow the clips; "
            "name the list that they follow, as in FILE.npy:rows=LIST.csv, or give a .npz with `filenames`"
        )
    return log_softmax(logits, axis=1)


def embedding_of(outputs: np.ndarray, classes: int) -> np.ndarray:
    """The outputs' principal components, with a mean square of 1. None are left of outputs no wider than `classes`."""
    if outputs.shape[1] <= classes:
        return outputs[:, :0]
    points = _standardised(_as_logits(outputs))
    components = points @ np.linalg.eigh(points.T @ points).eigenvectors[:, -_EMBEDDING_VALUES:]
    return components / (np.sqrt(np.square(components).mean()) + 1e-12)


def _as_logits(outputs: np.ndarray) -> np.ndarray:
    are_probabilities = (outputs >= 0).all() and np.allclose(outputs.sum(1), 1, atol=0.05)
    return np.log(outputs + PROBABILITY_FLOOR) if are_probabilities else outputs


def _standardised(outputs: np.ndarray) -> np.ndarray:
    return (outputs - outputs.mean(0)) / np.maximum(outputs.std(0), 1e-6 + 0.05 * outputs.std(0).mean())


def _through_head(outputs: np.ndarray, known: Knowledge) -> tuple[np.ndarray, float]:
    """Calibrated logits, and the accuracy on clips whose sources the head had not seen."""
    points = _SPREAD * _standardised(outputs)
    # Each class's sources take turns among the folds.
    _, first = np.unique(known.groups[known.whole], return_index=True)
    sources = known.groups[known.whole][first[np.argsort(known.targets[first], kind="stable")]]
    folds = np.full(known.groups.max() + 1, -1)
    folds[sources] = np.arange(len(sources)) % _FOLDS
    unseen = np.zeros_like(known.shares)
    for fold in range(_FOLDS):
        held = folds[known.groups] == fold
        unseen[held] = _fit(points, known.shares * ~(held | known.mixed)[:, None])[held]
    temperature = fit_temperature(unseen[known.whole], known.targets)
    logits = _fit(points, known.shares)
    unlabelled = np.flatnonzero(~known.shares.any(1) & ~known.mixed)
    for turn in range(1, _ROUNDS + 1 if len(unlabelled) else 0):
        logits = _fit(points, _with_surest(known.shares, logits, unlabelled, turn / (_ROUNDS + 1)))
    return logits / temperature, macro_accuracy(unseen[known.whole], known.targets)


def _with_surest(
    shares: np.ndarray, logits: np.ndarray, unlabelled: Sequence[int] | np.ndarray, part: float
) -> np.ndarray:
    """`shares`, with the head's own choice for that `part` of each class's unlabelled sounds."""
    shares, certainty = shares.copy(), log_softmax(logits[unlabelled], axis=1)
    for target in range(shares.shape[1]):
        chosen = np.flatnonzero(certainty.argmax(1) == target)
        surest = chosen[np.argsort(-certainty[chosen, target])[: int(part * len(chosen))]]
        shares[np.asarray(unlabelled)[surest], target] = 1
    return shares


def _fit(points: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Every point's logits, from logistic regression in which all classes weigh the same."""
    from sklearn.linear_model import LogisticRegression

    rows, targets = shares.nonzero()
    kept = np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]
    rows, targets = rows[kept], targets[kept]
    logits = np.zeros(shares.shape, np.float32)
    if len(present := np.unique(targets)) > 1:
        head = LogisticRegression(class_weight="balanced", max_iter=500, tol=1e-3)
        scores = head.fit(points[rows], targets, shares[rows, targets]).decision_function(points)
        scores = np.stack([-scores, scores], 1) / 2 if scores.ndim == 1 else scores
        logits[:] = scores.min(1, keepdims=True)  # of any class without examples
        logits[:, present] = scores
    return logits
