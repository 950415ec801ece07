"""Training, validation and test parts that share no location or source recording."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from lowasc.data.clips import Clip, Dataset, Split
from lowasc.data.layouts import subset_lists
from lowasc.data.lists import read_list
from lowasc.errors import InputError, listed
from lowasc.matching import match_clips
from lowasc.progress import note

TEST_FRACTION = 0.2
CALIBRATION_FRACTION = 0.05  # all that a final entry gives up


def split_dataset(
    dataset: Dataset,
    *,
    fold: int | None = None,
    all_data: bool = False,
    subset: str | Path | None = None,
    validation_fraction: float = 0.2,
) -> Split:
    """Split the labelled clips, the same way every time.

    The test part is fold `fold`, else the data's own test split, else its first fold, else a fifth of the groups.
    `all_data` leaves it empty, and holds out only a twentieth for validation. `subset` is a list (or the name of a 2024
    subset, such as "split5") to which training and validation are restricted.
    """
    if not 0 < validation_fraction < 1:
        raise InputError(f"the validation fraction must lie between 0 and 1, not {validation_fraction}")
    if all_data and fold is not None:
        raise InputError("--fold keeps a fold for testing and --all-data keeps nothing; give one of them")
    if len(dataset.classes) < 2:
        raise InputError(
            f"{dataset.source}: a classifier needs two classes, and this has only {listed(dataset.classes)}"
        )
    labelled = [clip for clip in dataset.clips if clip.label is not None]
    _note_left_out(dataset, [clip for clip in dataset.clips if clip.label is None], "have no label")
    test, pool = ([], labelled) if all_data else _take_test(dataset, labelled, fold)
    if subset is not None:
        pool = _restrict(dataset, labelled, subset)
    elif not all_data and any(clip.split == "train" for clip in pool):
        _note_left_out(dataset, [c for c in pool if c.split is None], "are in no split (--all-data trains on them)")
        pool = [clip for clip in pool if clip.split is not None]
    pool = _apart_from(dataset, pool, test, "test")
    validation = [] if all_data else [clip for clip in pool if clip.split == "validation"]
    if validation and len(validation) < len(pool):
        train = _apart_from(dataset, [clip for clip in pool if clip.split != "validation"], validation, "validation")
    else:
        fraction = min(validation_fraction, CALIBRATION_FRACTION) if all_data else validation_fraction
        validation, train = hold_out(pool, fraction)
    split = Split(tuple(train), tuple(validation), tuple(test))
    _check_parts(dataset, split, needs_test=not all_data)
    return split


def hold_out(clips: Sequence[Clip], fraction: float, *, keep: int = 1) -> tuple[list[Clip], list[Clip]]:
    """Whole groups that hold about `fraction` of each class, and the rest.

    The rest keeps `keep` groups of every class, or all but one of a class that has no more, and always one.
    """
    groups: dict[str, dict[str | None, int]] = defaultdict(dict)
    for (group, label), count in Counter((_group(clip), clip.label) for clip in clips).items():
        groups[group][label] = count
    totals = Counter(clip.label for clip in clips)
    taken: Counter[str | None] = Counter()
    held: set[str] = set()
    group_counts = Counter(label for labels in groups.values() for label in labels)
    spare = {label: max(count - keep, min(count - 1, 1)) for label, count in group_counts.items()}

    def take(group: str) -> None:
        if all(spare[label] for label in groups[group]):
            held.add(group)
            for label, count in groups[group].items():
                taken[label] += count
                spare[label] -= 1

    # A hash gives an order that no seed, platform or order of the list can change.
    order = sorted(groups, key=lambda group: hashlib.blake2s(group.encode(errors="replace")).digest())
    for group in order:
        # Taking the group must lower the sum of squared distances between each class's share and `fraction`.
        change = sum(
            count / totals[label] * ((2 * taken[label] + count) / totals[label] - 2 * fraction)
            for label, count in groups[group].items()
        )
        if change < 0:
            take(group)
    if len(taken) < len(totals):
        for group in sorted(order, key=lambda group: sum(groups[group].values())):
            if group not in held and not all(taken[label] for label in groups[group]):
                take(group)
    return [clip for clip in clips if _group(clip) in held], [clip for clip in clips if _group(clip) not in held]


def _group(clip: Clip) -> str:
    return clip.group or str(clip.path)


def _take_test(dataset: Dataset, clips: list[Clip], fold: int | None) -> tuple[list[Clip], list[Clip]]:
    folds = sorted({clip.fold for clip in clips if clip.fold is not None})
    official = [clip for clip in clips if clip.split == "test"]
    if official and (fold is None or (fold == 1 and not folds)):  # the TAU sets call their one split fold 1
        return official, [clip for clip in clips if clip.split != "test"]
    if fold is None and (len(folds) < 2 or any(clip.fold is None for clip in clips)):
        held, _ = hold_out([clip for clip in clips if clip.split == "train"] or clips, TEST_FRACTION, keep=2)
        names = {clip.name for clip in held}
        return held, [clip for clip in clips if clip.name not in names]
    if fold is None:
        fold = folds[0]
        note(f"note: testing on fold {fold}; --fold chooses another")
    if fold not in folds:
        known = f"its folds are {listed(folds, limit=10)}" if folds else "it has no `fold` column"
        raise InputError(f"{dataset.source}: has no fold {fold}; {known}")
    return [clip for clip in clips if clip.fold == fold], [c for c in clips if c.fold != fold and c.split != "test"]


def _restrict(dataset: Dataset, clips: list[Clip], subset: str | Path) -> list[Clip]:
    path = Path(subset)
    if not path.exists() and dataset.source.is_dir():
        known = {
            name: file
            for share, file in subset_lists(dataset.source).items()
            for name in (str(share), file.stem, file.name)
        }
        path = known.get(str(subset), path)
    names = [clip.name for clip in read_list(path)]
    places = match_clips(names, [clip.name for clip in clips])
    if unknown := [name for name, place in zip(names, places, strict=True) if place is None]:
        raise InputError(
            f"{path}: {len(unknown):,} clips are not labelled clips of {dataset.source}: {listed(unknown)}"
        )
    chosen = set(places)
    return [clip for place, clip in enumerate(clips) if place in chosen]


def _apart_from(dataset: Dataset, clips: list[Clip], held: list[Clip], part: str) -> list[Clip]:
    groups = set(map(_group, held))
    leaking = [clip for clip in clips if _group(clip) in groups]
    if leaking and len(leaking) == len(clips):
        raise InputError(
            f"{dataset.source}: every training clip shares its group with the {part} split "
            f"({listed(sorted(groups), limit=3)}), so none can be used. "
            "If they are independent, say so in a `group` column"
        )
    _note_left_out(dataset, leaking, f"share a location or source recording with the {part} split")
    return [clip for clip in clips if _group(clip) not in groups] if leaking else clips


def _note_left_out(dataset: Dataset, clips: Sequence[Clip], reason: str) -> None:
    if clips:
        names = listed([clip.name for clip in clips], limit=2)
        note(f"note: {dataset.source}: left out {len(clips):,} clips that {reason}: {names}")


def _check_parts(dataset: Dataset, split: Split, *, needs_test: bool) -> None:
    trained = {clip.label for clip in split.train}
    if absent := [name for name in dataset.classes if name not in trained]:
        raise InputError(f"{dataset.source}: the split leaves no training clips of {listed(absent)}")
    for part, clips in {"validation": split.validation, **({"test": split.test} if needs_test else {})}.items():
        if not clips:
            groups = listed(sorted(set(map(_group, dataset.clips))))
            raise InputError(
                f"{dataset.source}: too few independent recordings to hold out a {part} split: a class needs three "
                f"groups (locations or source recordings), and these are {groups}. "
                "Add recordings, or name finer groups in a table's `group` column"
            )
        present = {clip.label for clip in clips}
        if absent := [name for name in dataset.classes if name not in present]:
            note(f"note: {dataset.source}: the {part} split has no clips of {listed(absent)}")
