"""What the folders and names of files say: classes, splits, folds and groups."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lowasc.data.clips import Clip, Dataset, clip_in, dataset_of, is_tau_name
from lowasc.data.columns import PATH_COLUMN, ROLES, SOURCES, Columns, column_origin
from lowasc.data.labels import with_one_spelling
from lowasc.data.parts import fold_number, part_word, parts_named
from lowasc.errors import InputError, listed
from lowasc.matching import plain
from lowasc.progress import note

_SPEECH_COMMANDS_NOISE = "_background_noise_"
_FOLD = re.compile(r"fold[ _-]?\d+", re.IGNORECASE)
_SOURCE = re.compile(rf"(?:{'|'.join(SOURCES)}|rec|day|take)[ _-]?\d+|\d{{4}}-?[01]\d-?[0-3]\d", re.IGNORECASE)
_PLAIN_FOLDERS = frozenset(("audio", "wav", "wavs", "clips", "data", "recordings"))
_UNLABELLED = ("unlabelled", "unlabeled", "unsorted")
_GROUPS_FOR_A_SPLIT = 3

Trail = tuple[str, ...]


def read_folders(folder: Path, names: Sequence[str], columns: Columns) -> Dataset:
    """The clips `names` below `folder`, with what each level of folders means."""
    if noise := [name for name in names if f"/{_SPEECH_COMMANDS_NOISE}/" in f"/{name}"]:
        note(f"note: {folder}: {_SPEECH_COMMANDS_NOISE} is no class; left out its {len(noise):,} recordings")
        names = [name for name in names if f"/{_SPEECH_COMMANDS_NOISE}/" not in f"/{name}"]
    tops = {name.partition("/")[0] for name in names if "/" in name}
    if names and len(tops) < 2 and not columns.label and all(map(is_tau_name, names)):
        raise InputError(
            f"{folder}: holds TAU audio but not meta.csv and evaluation_setup/, which give the labels and the official "
            "split; unpack the set's .meta.zip archive beside audio/"
        )
    dataset = with_split_folders(dataset_of([clip_in(folder, name) for name in names], folder), columns)
    if _level_of(columns.split) is not None:
        dataset = _with_piece(dataset, "split", (columns.split or "").lower())
    if columns.label:
        return dataset
    levels = _Levels(dataset, columns)
    if not (labelled := levels.labelled()).classes:
        labelled = _labelled_by_prefix(dataset)
    if unlabelled := [clip.name for clip in labelled.clips if clip.label is None and labelled.classes]:
        note(
            f"note: {folder}: {len(unlabelled):,} clips in no class folder have no label: {listed(unlabelled, limit=3)}"
        )
    return dataset_of(with_one_spelling(labelled.clips, folder), folder, labelled.origins)


def with_split_folders(dataset: Dataset, columns: Columns) -> Dataset:
    """Take the split from a level of folders such as train/, dev/ and test/, or the folds from fold1/, fold2/..."""
    if columns.split or dataset.origins.keys() & {"split", "fold"}:
        return dataset
    trails = {tuple(folders.split("/")) for folders in {clip.name.rpartition("/")[0] for clip in dataset.clips}} - {
        ("",)
    }
    for level in range(max(map(len, trails), default=0)):
        depths = {trail[level]: len(trail) for trail in sorted(trails, key=len) if len(trail) > level}
        parts = [name for name in sorted(depths) if part_word(name) and name not in dataset.classes]
        others, column = sorted(depths.keys() - set(parts)), f"folder{level + 1}"
        if len(depths) < 2 or _level_of(columns.label) == level:
            continue
        if not others or all(map(_FOLD.fullmatch, depths)):
            return _with_piece(dataset, "split", column)
        # A lone train/ among folders of its own depth is the vehicle.
        is_vehicle = [name.lower() for name in parts] == ["train"] and max(map(depths.__getitem__, others)) >= depths[
            parts[0]
        ]
        if len(parts) > bool(dataset.classes) and not is_vehicle and columns.must_settle("split"):
            if_not = "--split-column none if not" if dataset.classes else f"--label-column {column} if all are classes"
            raise InputError(
                f"{dataset.source}: the folders {listed(parts)} look like a split, and stand beside {listed(others)}; "
                f"give --split-column {column} if they are one, or {if_not}"
            )
    return dataset


def with_path_columns(dataset: Dataset, columns: Columns) -> Dataset:
    """Apply those of the named columns that are `none` or a piece of the path, and refuse any that nothing has."""
    for role in ROLES:
        name = columns.named(role)
        if name is None or _is_applied(dataset, role, name):
            continue
        if name.lower() != "none" and not PATH_COLUMN.fullmatch(name.lower()):
            raise InputError(
                f"{dataset.source}: has no filled column {name!r} for --{role}-column. Name a column of its table, a "
                "level of folders (folder1, folder2...), a piece of the file's name (name1, name2...), or none"
            )
        dataset = _with_piece(dataset, role, name.lower())
    return dataset


def folder_column(dataset: Dataset) -> str:
    """The level of folders from which `read_folders` took the labels."""
    return f"folder{(_level_in(dataset.origins['label']) or 0) + 1}"


class _Levels:
    """The levels of folders that are left to give classes and groups."""

    def __init__(self, dataset: Dataset, columns: Columns) -> None:
        self._dataset, self._columns = dataset, columns
        split = _level_in(dataset.origins.get("split", ""))
        self._trails = {}
        # Beside a training folder that holds the classes, other folders are no classes.
        has_training = split is not None and any(clip.split == "train" for clip in dataset.clips)
        for trail in {_trail(clip.name) for clip in dataset.clips}:
            # Where some classes stand beside the split's folders, they have no such level.
            is_split = (
                split is not None
                and len(trail) > split
                and (part_word(trail[split]) or fold_number(trail[split]) is not None)
            )
            taken = (split if is_split else None, _level_of(columns.group))
            rest = [(level, name) for level, name in enumerate(trail) if level not in taken]
            self._trails[trail] = rest if is_split or not has_training else []
        while len({rest[0][1].lower() for rest in self._trails.values() if rest}) == 1 and self._wraps():
            self._trails = {trail: rest[1:] for trail, rest in self._trails.items()}

    def labelled(self) -> Dataset:
        dataset, (label, group) = self._dataset, self._choose()
        labels = {trail: rest[label][1] for trail, rest in self._trails.items() if len(rest) > label}
        labels = {trail: name for trail, name in labels.items() if plain(name) not in _UNLABELLED}
        if not labels:
            return dataset
        level = min(rest[label][0] for rest in self._trails.values() if len(rest) > label)
        origins = {**dataset.origins, "label": _piece_origin(f"folder{level + 1}")}
        clips = [replace(clip, label=labels.get(_trail(clip.name))) for clip in dataset.clips]
        if group is not None and self._columns.group is None:
            groups = {trail: rest[group] for trail, rest in self._trails.items() if len(rest) > group}
            origins["group"] = _piece_origin(f"folder{min(groups.values())[0] + 1}")
            clips = [replace(c, group=groups[t][1]) if (t := _trail(c.name)) in groups else c for c in clips]
        return dataset_of(clips, dataset.source, origins)

    def _wraps(self) -> bool:
        """Whether the one folder at the top is a mere wrapper, and not the only class."""
        return any(len(rest) > 1 or (rest and rest[0][1].lower() in _PLAIN_FOLDERS) for rest in self._trails.values())

    def _choose(self) -> tuple[int, int | None]:
        """The places of the class and of the group, if any, among the levels left."""
        rests = [rest for rest in self._trails.values() if rest]
        if not rests:
            return 0, None
        inside = defaultdict(set)
        for rest in rests:
            inside[rest[0][1]].add(rest[1][1] if len(rest) > 1 else "")
        inner, first = set().union(*inside.values()), f"folder{rests[0][0][0] + 1}"
        has_second = "" not in inner and len(inner) > 1
        if all(map(_SOURCE.fullmatch, inside)):
            if has_second and not all(map(_SOURCE.fullmatch, inner)):
                return 1, 0
            self._ask(
                f"the folders {listed(sorted(inside), limit=3)} look like sources and not classes; give --label-column "
                f"{first} if they are the classes, or else --group-column {first} and, for a label in the files' "
                "names, --label-column name1 (or name2...)"
            )
        if not has_second:
            return 0, None
        if all(map(_SOURCE.fullmatch, inner)):
            return 0, 1
        if sum(map(len, inside.values())) > len(inner):
            second = f"folder{rests[0][1][0] + 1}"
            self._ask(
                f"the classes may be {listed(sorted(inside), limit=3)} or {listed(sorted(inner), limit=3)}; give "
                f"--label-column {first} or {second}, and name the other with --group-column if it is a source. "
                "If they are a split, name them train and test"
            )
        return 0, 1 if min(map(len, inside.values())) >= _GROUPS_FOR_A_SPLIT else None

    def _ask(self, doubt: str) -> None:
        if self._columns.must_settle("label"):
            raise InputError(f"{self._dataset.source}: {doubt}")


def _labelled_by_prefix(dataset: Dataset) -> Dataset:
    """Edge Impulse names its files <label>.<id>.wav, in the folders training/ and testing/."""
    pieces = [clip.name.rpartition("/")[2].split(".") for clip in dataset.clips]
    if "split" not in dataset.origins or not pieces or min(map(len, pieces)) < 3:
        return dataset
    if 2 * len({piece[0] for piece in pieces}) > len(pieces):
        return dataset
    clips = [replace(clip, label=piece[0]) for clip, piece in zip(dataset.clips, pieces, strict=True)]
    return dataset_of(clips, dataset.source, {**dataset.origins, "label": "the files' names, up to the first dot"})


def _with_piece(dataset: Dataset, role: str, column: str) -> Dataset:
    pieces = [None if column == "none" else _piece(clip, column) for clip in dataset.clips]
    if column != "none" and not any(pieces):
        raise InputError(
            f"{dataset.source}: names such as {dataset.clips[0].name} have no {column}, for --{role}-column"
        )
    origins = {**dataset.origins, role: _piece_origin(column)}
    pairs = zip(dataset.clips, pieces, strict=True)
    if role == "label":
        clips = list(with_one_spelling(tuple(replace(clip, label=piece) for clip, piece in pairs), dataset.source))
    elif role == "group":
        clips = [replace(clip, group=piece or clip.name.partition("#t=")[0]) for clip, piece in pairs]
    else:
        names = sorted({piece for piece in pieces if piece})
        parts = parts_named(names)
        folds = {} if parts else {name: fold_number(name) for name in names}
        if None in folds.values():
            raise InputError(
                f"{dataset.source}: {listed(names)} are neither folds nor named train, validation and test"
            )
        clips = [
            replace(clip, split=parts.get(piece or ""), fold=clip.fold if parts else folds.get(piece or ""))
            for clip, piece in pairs
        ]
        origins |= {"fold": origins["split"]} if folds else {}
    return dataset_of(clips, dataset.source, origins)


def _piece(clip: Clip, column: str) -> str | None:
    *folders, base = clip.name.partition("#t=")[0].split("/")
    if column == "folder":
        return folders[-1] if folders else None
    pieces = folders if column.startswith("folder") else re.split(r"[-_. ]+", base.rpartition(".")[0] or base)
    place = int(re.sub(r"\D", "", column)) - 1
    return pieces[place] or None if place < len(pieces) else None


def _trail(name: str) -> Trail:
    return tuple(name.split("/")[:-1])


def _piece_origin(column: str) -> str:
    return "none" if column == "none" else f"the {'folders' if 'folder' in column else 'file names'} ({column})"


def _level_of(column: str | None) -> int | None:
    match = re.fullmatch(r"folder(\d+)", (column or "").lower())
    return int(match[1]) - 1 if match else None


def _level_in(origin: str) -> int | None:
    return _level_of(origin.rpartition("(")[2].removesuffix(")"))


def _is_applied(dataset: Dataset, role: str, name: str) -> bool:
    origin = dataset.origins.get(role, "")
    return origin.startswith("the column `") and plain(origin) == plain(column_origin(name))
