"""Making one set of clips from what several lists and folders say."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lowasc.data.clips import Clip, Dataset, Part, dataset_of
from lowasc.data.labels import with_one_spelling
from lowasc.errors import InputError
from lowasc.matching import class_key, match_clips, repeated


def merged(known: tuple[Clip, ...], more: tuple[Clip, ...], source: Path) -> tuple[Clip, ...]:
    """Both lists' clips. Those that both name take the label and split that either gives."""
    clips = list(known)
    for clip, place in zip(more, match_clips([c.name for c in more], [c.name for c in known]), strict=True):
        if place is None or (known[place].path != clip.path and known[place].path.is_file() and clip.path.is_file()):
            clips.append(clip)
            continue
        earlier = known[place]
        if earlier.split and clip.split and earlier.split != clip.split:
            raise InputError(
                f"{source}: lists {clip.name} for {clip.split}, and another list has it for {earlier.split}"
            )
        if earlier.label and clip.label and class_key(earlier.label) != class_key(clip.label):
            raise InputError(f"{source}: labels {clip.name} {clip.label!r}, and another list says {earlier.label!r}")
        if not (earlier.split and earlier.label):
            clips[place] = replace(earlier, split=earlier.split or clip.split, label=earlier.label or clip.label)
    return tuple(clips)


def overlaid(dataset: Dataset, lists: Dataset) -> Dataset:
    """Give clips the splits, folds and groups of unlabelled lists. If those name no training clips, the rest are."""
    by_path = {clip.path: place for place, clip in enumerate(lists.clips)}
    by_name = match_clips([clip.name for clip in dataset.clips], [clip.name for clip in lists.clips])
    places = [by_path.get(c.path.absolute()) if p is None else p for c, p in zip(dataset.clips, by_name, strict=True)]
    parts = {clip.split for clip in lists.clips}
    rest: Part | None = "train" if None not in parts and "train" not in parts else None
    has_groups, clips = "group" in lists.origins, []
    for clip, place in zip(dataset.clips, places, strict=True):
        if place is None:
            clips.append(replace(clip, split=clip.split or rest))
            continue
        row = lists.clips[place]
        group, fold = row.group if has_groups else clip.group, clip.fold if row.fold is None else row.fold
        clips.append(
            replace(clip, group=group, fold=fold, split=row.split or clip.split, device=row.device or clip.device)
        )
    return dataset_of(clips, dataset.source, {**dataset.origins, **lists.origins})


def joined(folder: Path, pieces: Sequence[Dataset]) -> Dataset:
    """Data sets inside `folder` as one, with each clip named by its path."""
    clips: dict[str, Clip] = {}
    origins: dict[str, str] = {}
    for piece in pieces:
        for clip in (_named_by_path(clip, folder) for clip in piece.clips):
            clips[clip.name] = merged((clips[clip.name],), (clip,), piece.source)[0] if clip.name in clips else clip
        origins = {**piece.origins, **origins}
    return dataset_of(with_one_spelling(tuple(clips.values()), folder), folder, origins)


def named_apart(clips: Sequence[Clip], folder: Path | None = None) -> tuple[Clip, ...]:
    """Each clip once. Different files of one name are named by their paths."""
    if clashes := set(repeated([clip.name for clip in clips])):
        distinct: dict[object, Clip] = {}
        for clip in clips:
            distinct.setdefault((clip.path.resolve(), clip.name) if clip.name in clashes else clip.name, clip)
        clashes = set(repeated([clip.name for clip in distinct.values()]))
        clips = [_named_by_path(clip, folder) if clip.name in clashes else clip for clip in distinct.values()]
    return tuple(clips)


def _named_by_path(clip: Clip, folder: Path | None) -> Clip:
    file, mark, times = clip.name.partition("#t=")
    root = folder and (folder if folder.is_dir() else folder.parent).absolute()
    inside = root and clip.path.absolute().is_relative_to(root)
    name = (clip.path.absolute().relative_to(root) if root and inside else clip.path).as_posix()
    return replace(clip, name=name + mark + times, group=name if clip.group == file else clip.group)
