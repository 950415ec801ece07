"""Recordings in which no class occurs, as a class of their own: "none of these"."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from lowasc.data.checks import check_audio
from lowasc.data.clips import Clip, Dataset, Split, segment_name
from lowasc.data.duplicates import identical_files
from lowasc.data.layouts import find_clips
from lowasc.data.splits import TEST_FRACTION, hold_out
from lowasc.errors import InputError, listed

BACKGROUND = "background"

_MOST_CLASSES_WORTH = 3  # it is more varied than any class, and would drown them if hours of it were all taken
_FEWEST_GROUPS = 5


def with_background(dataset: Dataset, split: Split, source: str | Path, *, seconds: float) -> tuple[Dataset, Split]:
    """Add the class `background`: stretches of `seconds`, spread evenly over the audio in a file, folder or list.

    Whole recordings are held out for validation and test. Of fewer than five, fifths are held out instead.
    """
    recordings = find_clips(source)
    if any(clip.holds_features for clip in (*recordings, *split.train[:1])):
        raise InputError(f"{source}: a background needs audio, both for itself and in the data set")
    own = {str(clip.path.resolve()) for clip in dataset.clips if clip.onset is None}
    new = {str(clip.path.resolve()): clip.name for clip in recordings if clip.onset is None}
    copies = {file for files in identical_files([*own, *new]) if not own.isdisjoint(files) for file in files}
    if shared := [name for file, name in new.items() if file in own or file in copies]:
        raise InputError(f"{source}: must hold no clip of the data set, and has {listed(shared, limit=3)}")
    pieces = _FEWEST_GROUPS if len({clip.group for clip in recordings}) < _FEWEST_GROUPS else 1
    lengths = check_audio(recordings, note_lengths=False)
    clips = [
        c for clip, length in zip(recordings, lengths, strict=True) for c in _stretches(clip, length, seconds, pieces)
    ]
    most = _MOST_CLASSES_WORTH * max(Counter(clip.label for clip in dataset.clips if clip.label).values())
    clips = [clips[place] for place in np.linspace(0, len(clips) - 1, min(most, len(clips))).astype(int)]
    if len({clip.group for clip in clips}) < 3:
        raise InputError(
            f"{source}: lasts {sum(lengths):.3g} s; a background needs three clips of {seconds:g} s or more"
        )
    test, rest = hold_out(clips, TEST_FRACTION, keep=2) if split.test else ([], clips)
    validation, train = hold_out(rest, len(split.validation) / len(split.train + split.validation))
    return (
        replace(dataset, clips=(*dataset.clips, *clips), classes=tuple(sorted({*dataset.classes, BACKGROUND}))),
        replace(
            split, train=(*split.train, *train), validation=(*split.validation, *validation), test=(*split.test, *test)
        ),
    )


def _stretches(recording: Clip, length: float, seconds: float, pieces: int) -> list[Clip]:
    count, name = max(math.floor(length / seconds + 0.01), 1), f"{BACKGROUND}/{recording.name.rsplit('#t=', 1)[0]}"
    clips = []
    for number in range(count):
        onset = round((recording.onset or 0) + number * seconds, 6)
        offset = round(onset + min(seconds, length - number * seconds), 6)
        group = f"{BACKGROUND}/{recording.group}" + f"/{number * pieces // count}" * (pieces > 1)
        clips.append(
            Clip(segment_name(name, onset, offset), recording.path, BACKGROUND, group, onset=onset, offset=offset)
        )
    return clips
