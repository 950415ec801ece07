"""Training, validation and test parts that share no location or source recording."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lowasc.data.clips import Clip, Dataset, Split
from lowasc.data.devices import device_to_hold_out, fixed_order, weighed_like
from lowasc.data.duplicates import with_copies_together
from lowasc.data.lists import read_list
from lowasc.data.split_lists import subset_lists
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
    across_devices: bool = True,
    copies: Sequence[Sequence[str]] | None = None,
) -> Split:
    """Split the labelled clips, the same way every time.

    The test part is fold `fold`, else the data's own test split, else its first fold, else a fifth of the groups.
    `all_data` leaves it empty, and holds out only a twentieth for validation. `subset` is a list (or the name of a 2024
    subset, such as "split5") to which training and validation are restricted.

    With `across_devices`, a validation part that is not given holds a device out, and weighs them as the test does.
    `copies` saves the search for byte-identical files, for a caller that has their paths.
    """
    if not 0 < validation_fraction < 1:
        raise InputError(f"the validation fraction must lie between 0 and 1, not {validation_fraction}")
    if all_data and fold is not None:
        raise InputError("--fold keeps a fold for testing and --all-data keeps nothing; give one of them")
    if len(dataset.classes) < 2:
        raise InputError(
            f"{dataset.source}: a classifier needs two classes, and this has only {listed(dataset.classes)}; "
            "--label-column says where the labels are"
        )
    labelled = with_copies_together([clip for clip in dataset.clips if clip.label is not None], dataset.source, copies)
    _note_left_out(dataset, [clip for clip in dataset.clips if clip.label is None], "have no label")
    test, pool, origin = (
        ([], labelled, "nothing is kept for testing") if all_data else _take_test(dataset, labelled, fold)
    )
    if subset is not None:
        pool = _restrict(dataset, labelled, subset)
    elif not all_data and any(clip.split == "train" for clip in pool):
        _note_left_out(dataset, [c for c in pool if c.split is None], "are in no split (--all-data trains on them)")
        pool = [clip for clip in pool if clip.split is not None]
    pool = _apart_from(dataset, pool, test, "test")
    validation = [] if all_data else [clip for clip in pool if clip.split == "validation"]
    if validation and len(validation) < len(pool):
        train = _apart_from(dataset, [clip for clip in pool if clip.split != "validation"], validation, "validation")
        more, train = _for_absent_classes(train, validation, validation_fraction)
        given = f"given by {dataset.origins.get('split', 'the data')}"
        origin = f"all are {given}" if origin.endswith(given) else f"{origin}; validation is {given}"
        split = Split(tuple(train), (*validation, *more), tuple(test), origin=origin)
    else:
        fraction = min(validation_fraction, CALIBRATION_FRACTION) if all_data else validation_fraction
        validation, train = hold_out(pool, fraction)
        origin += f"; validation is {fraction:.0%} of the rest"
        split = Split(tuple(train), tuple(validation), tuple(test), origin=origin)
        split = _across_devices(split) if across_devices and not all_data else split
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

    order = sorted(groups, key=fixed_order)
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


def _for_absent_classes(train: list[Clip], validation: list[Clip], fraction: float) -> tuple[list[Clip], list[Clip]]:
    """Training groups that move to validation for the classes that it lacks, and the rest."""
    present = {clip.label for clip in validation}
    mixed = {_group(clip) for clip in train if clip.label in present}
    more, _ = hold_out([clip for clip in train if _group(clip) not in mixed], fraction)
    moved = set(map(_group, more))
    return more, [clip for clip in train if _group(clip) not in moved]


def _across_devices(split: Split) -> Split:
    device = device_to_hold_out(split.train, split.validation)
    train = tuple(clip for clip in split.train if device is None or clip.device != device)
    validation = tuple(weighed_like(split.test, split.validation))
    unseen = sorted({clip.device for clip in validation if clip.device} - {clip.device for clip in train})
    origin = split.origin + f", and alone has device {listed(unseen, limit=3)}" * bool(unseen)
    if len(train) == len(split.train) and len(validation) == len(split.validation):
        return replace(split, held_out_devices=tuple(unseen), origin=origin)
    used = {clip.name for clip in (*train, *validation)}
    spare = tuple(clip for clip in (*split.train, *split.validation) if clip.name not in used)
    origin += ", with devices weighed as in the test" * (len(validation) < len(split.validation))
    return Split(train, validation, split.test, spare, tuple(unseen), f"{origin} ({len(spare):,} clips set aside)")


def _group(clip: Clip) -> str:
    return clip.group or str(clip.path)


def _take_test(dataset: Dataset, clips: list[Clip], fold: int | None) -> tuple[list[Clip], list[Clip], str]:
    """The test clips, the others, and how they were chosen."""
    folds = sorted({clip.fold for clip in clips if clip.fold is not None})
    official = [clip for clip in clips if clip.split == "test"]
    if official and (fold is None or (fold == 1 and not folds)):  # the TAU sets call their one split fold 1
        origin = f"the test is given by {dataset.origins.get('split', 'the data')}"
        return official, [clip for clip in clips if clip.split != "test"], origin
    if fold is None and (len(folds) < 2 or any(clip.fold is None for clip in clips)):
        held, _ = hold_out([clip for clip in clips if clip.split == "train"] or clips, TEST_FRACTION, keep=2)
        names = {clip.name for clip in held}
        return (
            held,
            [clip for clip in clips if clip.name not in names],
            f"the test is {TEST_FRACTION:.0%} of the groups",
        )
    advice = " (--fold chooses another)" * (fold is None)
    fold = folds[0] if fold is None else fold
    if fold not in folds:
        known = f"its folds are {listed(folds, limit=10)}" if folds else "it has no `fold` column"
        raise InputError(f"{dataset.source}: has no fold {fold}; {known}")
    origin = (
        f"the test is fold {fold} of {dataset.origins.get('fold') or dataset.origins.get('split', 'the data')}{advice}"
    )
    rest = [clip for clip in clips if clip.fold != fold and clip.split != "test"]
    return [clip for clip in clips if clip.fold == fold], rest, origin


def _restrict(dataset: Dataset, clips: list[Clip], subset: str | Path) -> list[Clip]:
    path = Path(subset)
    if not path.exists() and dataset.source.is_dir():
        known = {
            name: file
            for share, file in subset_lists(dataset.source).items()
            for name in (str(share), file.stem, file.name)
        }
        path = known.get(str(subset), path)
    names = [clip.name for clip in read_list(path, locate=False).clips]
    labelled = [clip.name for clip in dataset.clips if clip.label is not None]
    places = match_clips(names, labelled)
    if unknown := [name for name, place in zip(names, places, strict=True) if place is None]:
        raise InputError(
            f"{path}: {len(unknown):,} clips are not labelled clips of {dataset.source}: {listed(unknown)}"
        )
    chosen = {labelled[place] for place in places if place is not None}
    return [clip for clip in clips if clip.name in chosen]


def _apart_from(dataset: Dataset, clips: list[Clip], held: list[Clip], part: str) -> list[Clip]:
    groups = set(map(_group, held))
    leaking = [clip for clip in clips if _group(clip) in groups]
    if leaking and len(leaking) == len(clips):
        raise InputError(
            f"{dataset.source}: every training clip shares its group with the {part} split "
            f"({listed(sorted(groups), limit=3)}), so none can be used. "
            "Unless they are copies, --group-column none says that they are independent"
        )
    _note_left_out(dataset, leaking, f"share a group or their bytes with the {part} split")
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
            groups = listed(sorted(set(map(_group, (*split.train, *split.validation, *split.test)))))
            raise InputError(
                f"{dataset.source}: too few independent recordings to hold out a {part} split: a class needs three "
                f"groups (locations or source recordings), and these are {groups}. "
                "Add recordings, or name finer groups with --group-column"
            )
        present = {clip.label for clip in clips}
        if absent := [name for name in dataset.classes if name not in present]:
            note(f"note: {dataset.source}: the {part} split has no clips of {listed(absent)}")
