"""Scoring an output table against labels, overall, by class and by device."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lowasc.data.clips import Clip, Dataset, classes_of
from lowasc.data.layouts import read_labels
from lowasc.data.lists import read_devices
from lowasc.errors import InputError, listed
from lowasc.io.classes import read_classes
from lowasc.matching import match_classes, match_clips
from lowasc.metrics import SMALLEST_PROBABILITY, clip_log_losses, macro_mean
from lowasc.predictions import Predictions, Values
from lowasc.progress import note

Labels = str | Path | Dataset | Sequence[Clip]

_TRAINING_LISTS = {"fold1_evaluate.csv": "fold1_train.csv", "test.csv": "train.csv"}


@dataclass(frozen=True)
class Score:
    """Macro accuracy (a fraction) and macro log loss (nats) of some clips."""

    accuracy: float
    log_loss: float
    clips: int


@dataclass(frozen=True)
class Scores(Score):
    """`confusion[true][predicted]` counts clips in the order of `classes`.

    `by_device_group` has the keys "seen" and "unseen" where the devices of the training data are known.
    """

    classes: tuple[str, ...]
    by_class: dict[str, Score]
    by_device: dict[str, Score]
    by_device_group: dict[str, Score]
    unseen_devices: tuple[str, ...]
    confusion: list[list[int]]
    warnings: tuple[str, ...]

    def __repr__(self) -> str:
        groups = "".join(f"; {kind} devices {score.accuracy:.2%}" for kind, score in self.by_device_group.items())
        return f"Scores(accuracy {self.accuracy:.2%}, log loss {self.log_loss:.4f}, {self.clips:,} clips{groups})"

    def as_json(self) -> dict[str, object]:
        return asdict(self)


def evaluate(
    table: str | Path | Predictions,
    labels: Labels,
    *,
    classes: str | Path | Sequence[str] | None = None,
    values: Values = "probabilities",
    by_order: bool = False,
    partial: bool = False,
    seen_devices: Collection[str] | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
) -> Scores:
    """Score a table against a list or a data set, as the challenge does.

    Rows match by file name, or with `by_order` by position. A .npy array pairs by position, and `classes` (names, or a
    file of them) orders its columns. Every labelled clip needs a row, unless the rows are exactly one fold or split,
    or `partial` is set. `seen_devices` defaults to the devices of the data set's training split, or other folds.
    """
    clips: Sequence[Clip]
    if isinstance(labels, str | Path):
        source, clips = (
            str(labels),
            read_labels(
                labels, label_column=label_column, group_column=group_column, split_column=split_column, locate=False
            ),
        )
    else:
        source, clips = "the labels", labels.clips if isinstance(labels, Dataset) else labels
    if not any(clip.label for clip in clips):
        raise InputError(
            f"{source}: has no labels (no filled column named `scene_label` or `label`; --label-column names another), "
            "so nothing can be scored. The "
            "labels of the challenge's evaluation sets are private; score the development set's fold1_evaluate.csv"
        )
    if seen_devices is None:
        seen_devices = {clip.device for clip in clips if clip.device and clip.split == "train"}
        if not seen_devices and isinstance(labels, str | Path):
            seen_devices = _devices_beside(Path(labels))
    if not isinstance(table, Predictions):
        by_order = by_order or Path(table).suffix.lower() == ".npy"
        names = [clip.name for clip in clips] if by_order else None
        table = Predictions.read(table, filenames=names, classes=read_classes(classes), values=values)
    table, scored, targets = pair_with_labels(table, clips, partial=partial)
    if not seen_devices and len(folds := {clip.fold for clip in scored}) == 1:
        seen_devices = {clip.device for clip in clips if clip.device and clip.fold not in (*folds, None)}
    return _score(table, scored, targets, seen_devices)


def pair_with_labels(
    table: Predictions, clips: Sequence[Clip], *, partial: bool = False
) -> tuple[Predictions, list[Clip], NDArray[np.intp]]:
    """The table's rows in the order of the labelled clips, those clips, and their class indices."""
    if partial or len(clips) > len(table.filenames):
        found = _clips_with_rows(table, clips)
        if 0 < len(found) < len(clips) and (part := _whole_part(found, clips) or (partial and "the table's rows")):
            note(f"note: scoring {part}: {len(found):,} of the {len(clips):,} listed clips")
            clips = found
    labelled = [clip for clip in clips if clip.label is not None]
    if len(labelled) < len(clips):
        unlabelled = [clip.name for clip in clips if clip.label is None]
        note(f"note: {len(unlabelled):,} clips have no label and are not scored: {listed(unlabelled, limit=3)}")
    labels = classes_of(labelled)
    columns = dict(zip(labels, match_classes(labels, table.classes), strict=True))
    if unknown := [label for label, column in columns.items() if column is None]:
        raise InputError(
            f"{table.source}: has no column for the class {listed(unknown)}; its classes are "
            f"{listed(table.classes, limit=12)}"
        )
    targets = np.array([columns[clip.label or ""] for clip in labelled], np.intp)
    try:
        return table.aligned([clip.name for clip in labelled], table.classes), labelled, targets
    except InputError as error:
        some = _clips_with_rows(table, labelled)
        advice = "--partial scores the other clips" if some else "--by-order pairs rows with labels by position"
        raise InputError(f"{error}. With `lowasc evaluate`, {advice}") from None


def _clips_with_rows(table: Predictions, clips: Sequence[Clip]) -> list[Clip]:
    rows = match_clips([clip.name for clip in clips], table.filenames)
    return [clip for clip, row in zip(clips, rows, strict=True) if row is not None]


def _whole_part(found: Sequence[Clip], clips: Sequence[Clip]) -> str | None:
    """The name of the fold or split that `found` is the whole of."""
    fold, split = found[0].fold, found[0].split
    if fold is not None and found == [clip for clip in clips if clip.fold == fold]:
        return f"fold {fold}"
    if split is not None and found == [clip for clip in clips if clip.split == split]:
        return f"the {split} split"
    return None


def _devices_beside(labels: Path) -> set[str]:
    """The devices of the training list that belongs with a test list."""
    training = labels.with_name(_TRAINING_LISTS[labels.name]) if labels.name in _TRAINING_LISTS else None
    return read_devices(training) if training and training.is_file() else set()


def _score(table: Predictions, clips: Sequence[Clip], targets: NDArray[np.intp], seen: Collection[str]) -> Scores:
    decisions, losses = table.decisions, clip_log_losses(table.probabilities, targets)
    right = decisions == targets

    def score(rows: NDArray[np.intp]) -> Score:
        return Score(macro_mean(right[rows], targets[rows]), macro_mean(losses[rows], targets[rows]), len(rows))

    def score_each(names: Sequence[str], codes: NDArray[np.intp]) -> dict[str, Score]:
        """`codes` indexes `names`, and is -1 for clips that belong under none."""
        parts = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes + 1))[:-1])[1:]
        return {name: score(rows) for name, rows in zip(names, parts, strict=False) if rows.size}

    devices = sorted({clip.device for clip in clips if clip.device}, key=lambda name: (len(name), name))
    places: dict[str | None, int] = {name: place for place, name in enumerate(devices)}
    codes = np.array([places.get(clip.device, -1) for clip in clips], np.intp)
    unseen = tuple(name for name in devices if name not in seen) if seen else ()
    kinds = np.array([*(int(name in unseen) for name in devices), -1], np.intp)[codes]
    count = len(table.classes)
    return Scores(
        **asdict(score(np.arange(len(clips)))),
        classes=table.classes,
        by_class=score_each(table.classes, targets),
        by_device=score_each(devices, codes),
        by_device_group=score_each(("seen", "unseen"), kinds) if seen else {},
        unseen_devices=unseen,
        confusion=np.bincount(targets * count + decisions, minlength=count**2).reshape(count, count).tolist(),
        warnings=_warnings(table, targets),
    )


def _warnings(table: Predictions, targets: NDArray[np.intp]) -> tuple[str, ...]:
    warnings = []
    probabilities, cost = table.probabilities, -np.log(SMALLEST_PROBABILITY)
    zeros = int((probabilities[np.arange(len(targets)), targets] <= SMALLEST_PROBABILITY).sum())
    if np.count_nonzero(probabilities) == len(targets):
        warnings.append(
            f"every row is one-hot, so each wrong clip costs {cost:.2f} and the log loss only mirrors the accuracy; "
            "write the model's probabilities"
        )
    elif zeros:
        warnings.append(
            f"{zeros:,} clips give their true class a probability of zero, which costs {cost:.2f} each; "
            "take the softmax in floating point and do not round it"
        )
    if rescaled := int((abs(probabilities.sum(axis=1) - 1) > 1e-3).sum()):
        warnings.append(f"{rescaled:,} rows do not quite sum to 1, and were rescaled as the challenge's scoring does")
    if table.stated is not None and (differing := int((table.stated != table.decisions).sum())):
        warnings.append(
            f"in {differing:,} rows the label column is not the likeliest class; the accuracy is that of the "
            f"probabilities, and the column's own is {macro_mean(table.stated == targets, targets):.2%}"
        )
    counts = np.bincount(targets, minlength=len(table.classes))
    if absent := [name for name, count in zip(table.classes, counts, strict=True) if not count]:
        warnings.append(f"no clip is labelled {listed(absent)}, so the averages are over the other classes")
    return tuple(warnings)
