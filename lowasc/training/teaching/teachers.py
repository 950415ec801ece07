"""Several teachers and some unlabelled recordings, applied to a task."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np
from scipy.special import logsumexp, softmax

from lowasc.combine import PROBABILITY_FLOOR
from lowasc.data import Clip, Dataset, Split, check_audio, find_clips
from lowasc.data.windows import cut_windows
from lowasc.errors import InputError
from lowasc.features import extract
from lowasc.features.extraction import as_excerpt
from lowasc.progress import note, progress_bar
from lowasc.training.leaks import apart_from
from lowasc.training.task import Labelled, Task
from lowasc.training.teaching.heads import Knowledge, embedding_of, log_probabilities
from lowasc.training.teaching.hearing import HearingTeacher
from lowasc.training.teaching.lessons import HeardLessons, Lesson, draw_lessons, lesson_front_end
from lowasc.training.teaching.opening import OpenTeacher, Teacher, open_teacher
from lowasc.training.teaching.sounds import Sound, Stretch, decoded
from lowasc.training.teaching.tables import TableTeacher


def open_teachers(
    teacher: Teacher | Sequence[Teacher] | None, *, unlabelled: str | Path | None, dataset: Dataset, split: Split
) -> "Teachers | None":
    """Refuses what can be refused before any audio is heard. None if there is no teacher."""
    named = [] if teacher is None else list(teacher) if isinstance(teacher, list | tuple) else [teacher]
    if not named:
        if unlabelled is not None:
            raise InputError("unlabelled recordings are learnt from through a teacher; give --teacher too")
        return None
    extra = () if unlabelled is None else _unlabelled_clips(unlabelled, split)
    teachers = tuple(open_teacher(one, dataset, split) for one in named)  # type: ignore[arg-type]
    for one in teachers:
        if isinstance(one, TableTeacher):
            one.outputs([*split.train, *extra])
    return Teachers(teachers, extra)


def _unlabelled_clips(source: str | Path, split: Split) -> tuple[Clip, ...]:
    """Any labels that they have are dropped. Their names are made to differ from those of the labelled clips."""
    found = find_clips(source)
    check_audio(found, note_lengths=False)
    if any(clip.holds_features != split.train[0].holds_features for clip in found):
        raise InputError(f"{source}: must hold audio or features, as the data set does")
    held_out = (*split.validation, *split.spare, *split.test)
    allowed = apart_from(found, held_out, by_group=True)
    if len(allowed) < len(found):
        note(
            f"note: {source}: left out {len(found) - len(allowed):,} recordings that belong to validation or test clips"
        )
    new = apart_from(allowed, [clip for clip in split.train if clip.onset is None], by_group=False)
    if not new:
        raise InputError(f"{source}: holds no recording beside those that are trained, validated or tested on")
    taken = {clip.name for clip in (*split.train, *held_out)}
    return tuple(
        replace(clip, name=f"unlabelled/{clip.name}" if clip.name in taken else clip.name, label=None, split=None)
        for clip in new
    )


@dataclass(frozen=True, eq=False, repr=False)
class Teachers:
    members: tuple[OpenTeacher, ...]
    unlabelled: tuple[Clip, ...] = ()

    def examples(self, clip_seconds: float) -> int:
        """About how many examples the unlabelled recordings add. A file of features counts as one."""
        audio = [clip for clip in self.unlabelled if not clip.holds_features]
        extra = sum(
            max(0, math.ceil(seconds / clip_seconds - 1.01)) for seconds in check_audio(audio, note_lengths=False)
        )
        return len(self.unlabelled) + extra

    def teach(self, task: Task) -> Task:
        """`task` with the teachers' mean probabilities, their lessons, and the unlabelled recordings as training clips.

        A head is fitted on the task's training clips alone.
        """
        train = _with_unlabelled(task, self.unlabelled)
        known = np.eye(len(task.classes) + 1, len(task.classes), dtype=np.float32)[train.targets]  # zeros for -1
        try:
            lessons, features, heard = self._listen(train, task)
        finally:
            decoded.cache_clear()
        knowledge = _knowledge(task.classes, train.clips, known, lessons)
        opinions = []
        for teacher in self.members:
            if isinstance(teacher, TableTeacher):
                opinion = _table_probabilities(teacher, task.classes, train, known)
                opinions.append(np.log(_with_blends(opinion, lessons) + PROBABILITY_FLOOR))
            else:
                opinions.append(log_probabilities(teacher, heard[teacher], knowledge))
        parts = [logsumexp(opinions, axis=0) - np.log(len(opinions))]
        if task.schedule.embedding_weight:
            parts += [embedding_of(outputs, len(task.classes)) for outputs in heard.values()]
        taught = np.concatenate(parts, axis=1, dtype=np.float32)
        of_clips, of_lessons = taught[: len(known)], taught[len(known) :]
        targets = np.where(known.any(1, keepdims=True), known, softmax(of_clips[:, : len(task.classes)], axis=1))
        by_clip: list[list[int]] = [[] for _ in known]
        for place, lesson in enumerate(lessons):
            by_clip[lesson.recordings[0]].append(place)
        return replace(
            task,
            train=replace(train, targets=targets.argmax(1)),
            teacher=of_clips,
            lessons=HeardLessons(_with_blends(targets, lessons), of_lessons, features, by_clip),
        )

    def _listen(
        self, train: Labelled, task: Task
    ) -> tuple[list[Lesson], list[np.ndarray], dict[HearingTeacher, np.ndarray]]:
        """The lessons, their features, and each teacher's outputs for the clips and then the lessons."""
        lessons, features = list[Lesson](), list[np.ndarray]()
        if not (hearing := [teacher for teacher in self.members if isinstance(teacher, HearingTeacher)]):
            return lessons, features, {}
        front_end, short = task.front_end, lesson_front_end(task.front_end, task.schedule)
        seconds = check_audio(train.clips, note_lengths=False, frame_seconds=front_end.hop / front_end.sample_rate)
        seconds = [round(min(length, front_end.clip_seconds), 6) for length in seconds]
        whole = {teacher: teacher.of_whole_clips(train.clips) for teacher in hearing}
        partial: dict[HearingTeacher, list[np.ndarray]] = {teacher: [] for teacher in hearing}
        with progress_bar("The teacher listens", len(seconds)) as advance:
            for block, drawn in draw_lessons(train.clips, seconds, front_end, task.schedule):
                clips = [Sound((Stretch(as_excerpt(train.clips[index])),), seconds[index]) for index in block]
                for teacher in hearing:
                    if teacher.predict_clips is None:
                        whole[teacher].update(zip(block, teacher.outputs(clips), strict=True))
                    partial[teacher] += list(teacher.outputs([lesson.sound for lesson in drawn])) if drawn else []
                lessons += drawn
                features += [lesson.sound.features(short) for lesson in drawn]
                advance(len(block))
        rows = range(len(seconds))
        return (
            lessons,
            features,
            {one: np.stack([*map(whole[one].__getitem__, rows), *partial[one]]) for one in hearing},
        )


def _with_unlabelled(task: Task, unlabelled: Sequence[Clip]) -> Labelled:
    """The training examples, then those of `unlabelled`, whose target is -1."""
    train = task.train
    if not unlabelled:
        return train
    note(f"The teacher labels {len(unlabelled):,} more recordings.")
    added = cut_windows(unlabelled, task.front_end)
    clips = (*train.clips, *added.clips)
    windows = replace(added, clips=clips, counts=np.concatenate([np.bincount(train.owners), added.counts]))
    targets = np.concatenate([train.targets, np.full(len(added.clips), -1)])
    return Labelled(clips, extract(task.front_end, clips), targets, ((*train.sources, *unlabelled), windows))


def _table_probabilities(
    teacher: TableTeacher, classes: tuple[str, ...], train: Labelled, known: np.ndarray
) -> np.ndarray:
    """It need not have rows for the validation clips that a last fit adds, which then keep their labels."""
    covered = teacher.covers(train.sources)
    rows = np.flatnonzero(covered[train.owners])
    outputs = teacher.outputs(list(compress(train.sources, covered)))[(covered.cumsum() - 1)[train.owners[rows]]]
    knowledge, probabilities = _knowledge(classes, [train.clips[row] for row in rows], known[rows], []), known.copy()
    probabilities[rows] = np.exp(log_probabilities(teacher, outputs, knowledge))
    return probabilities


def _with_blends(rows: np.ndarray, lessons: Sequence[Lesson]) -> np.ndarray:
    """`rows` of the clips, then for each lesson the blend of its recordings' rows."""
    blends = [np.dot([part.share for part in one.sound.stretches], rows[list(one.recordings)]) for one in lessons]
    return np.concatenate([rows, np.reshape(blends, (-1, rows.shape[1]))], dtype=np.float32)


def _knowledge(
    classes: tuple[str, ...], clips: Sequence[Clip], known: np.ndarray, lessons: Sequence[Lesson]
) -> Knowledge:
    shares = _with_blends(known, lessons)
    groups = np.unique([clip.group or clip.name for clip in clips], return_inverse=True)[1]
    return Knowledge(
        classes,
        shares * (shares.sum(1, keepdims=True) > 0.999),
        np.concatenate([groups, groups[[lesson.recordings[0] for lesson in lessons]]]),
        np.array([False] * len(known) + [len(lesson.recordings) > 1 for lesson in lessons]),
        np.flatnonzero(known.any(1)),
    )
