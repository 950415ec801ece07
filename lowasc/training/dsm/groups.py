"""The coarse group of each class: TAU's, the user's own, or derived from what a quick classifier confuses."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import cut_tree, linkage
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import scale

from lowasc.data.scenes import THREE_CLASSES
from lowasc.errors import InputError, listed
from lowasc.io.tables import read_table
from lowasc.matching import plain
from lowasc.models.fcnn import DEFAULT_GROUPS, Groups
from lowasc.models.gmm import Doubles
from lowasc.models.svm import summarise
from lowasc.training.sampling import measure, spread_evenly
from lowasc.training.task import Task

_CLASS_COLUMNS = ("label", "class", "scene_label", "scene", "category", "fine")
_GROUP_COLUMNS = ("group", "coarse", "coarse_group")
_TAU_GROUPS = {plain(scene): group for scene, group in THREE_CLASSES.items()}
_CLIPS_OF_A_CLASS = 200
_FOLDS = 4


def coarse_groups(groups: Groups, task: Task) -> list[str]:
    """The name of each class's group. `groups` is "auto", the number to derive, a table's path, or those names."""
    classes = task.classes
    if not isinstance(groups, str):
        if len(groups) != len(classes):
            raise InputError(f"groups: {len(groups)} are given for {len(classes)} classes; give one a class")
        return _checked(list(groups), "groups")
    if groups.lower() == "auto":
        built_in = [_TAU_GROUPS.get(plain(name), "") for name in classes]
        if all(built_in) and len(set(built_in)) > 1:
            return built_in
        groups = str(min(DEFAULT_GROUPS, len(classes)))
    if not groups.isdecimal():
        return read_groups(Path(groups), classes)
    if not 2 <= int(groups) <= len(classes):
        raise InputError(f"groups = {groups}: choose a number from 2 to {len(classes)}, the number of classes")
    return group_confused(_confusions(task), classes, int(groups))


def read_groups(path: Path, classes: Sequence[str]) -> list[str]:
    """Read a table with the columns `label` and `group`. Rows for other classes are ignored."""
    table = read_table(path, key_columns=_CLASS_COLUMNS)
    column = table.find(_GROUP_COLUMNS)
    if column is None:
        raise InputError(f"{path}: has no column named 'group'")
    cells = table.columns((table.file_column, column))
    spellings: dict[str, str] = {}
    found: dict[str, str] = {}
    for row, (label, group) in enumerate(zip(cells[table.file_column], cells[column], strict=True)):
        group = spellings.setdefault(plain(group), group)
        if label and group and found.setdefault(label if label in classes else plain(label), group) != group:
            raise table.error(row, f"puts {label!r} in a second group")
    groups = [found.get(name) or found.get(plain(name), "") for name in classes]
    if missing := [name for name, group in zip(classes, groups, strict=True) if not group]:
        raise InputError(f"{path}: gives no group for {listed(missing)}")
    return _checked(groups, str(path))


def _checked(groups: list[str], source: str) -> list[str]:
    if len(set(groups)) < 2:
        raise InputError(f"{source}: puts every class in one group; the coarse head needs at least two")
    return groups


def group_confused(confusions: Doubles, classes: Sequence[str], count: int) -> list[str]:
    """Cluster the rows of a (true, predicted) matrix of probabilities. A group is named by its classes."""
    # Hellinger distances: two classes are near when their clips are taken for the same classes.
    cluster = cut_tree(linkage(np.sqrt(confusions), "ward"), n_clusters=count).ravel()
    return ["+".join(name for name, other in zip(classes, cluster, strict=True) if other == own) for own in cluster]


def _confusions(task: Task) -> Doubles:
    """Mean probabilities by true class, of a linear classifier cross-validated within the training clips."""
    clips = spread_evenly(task.train.targets, _CLIPS_OF_A_CLASS, task.seed)
    points, targets = scale(measure(summarise, task, clips).astype(np.float64)), task.train.targets[clips]
    points /= np.sqrt(points.shape[1])  # strong regularisation: even classes that it tells apart share some probability
    sources = [task.train.clips[index].group for index in clips]
    sums = np.eye(len(task.classes)) * 1e-6  # a class that no fold could score stands alone
    folds = min(_FOLDS, len(set(sources)))
    for known, held in GroupKFold(folds).split(points, groups=sources) if folds > 1 else ():
        if len(set(targets[known])) > 1:
            fit = LogisticRegression(max_iter=1000).fit(points[known], targets[known])
            np.add.at(sums, (targets[held, None], fit.classes_), fit.predict_proba(points[held]))
    return sums / sums.sum(1, keepdims=True)
