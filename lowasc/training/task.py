"""What a classifier is fitted on, and what fitting gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, cast

import numpy as np
from numpy.typing import NDArray

from lowasc.data import Clip, Split
from lowasc.data.windows import Windows, cut_windows
from lowasc.features import FeatureSet, FrontEnd, Normalisation, extract
from lowasc.models import ModelSpec
from lowasc.models.base import Classifier, Examples
from lowasc.system_format import Epoch
from lowasc.training.compression import Compression
from lowasc.training.schedule import Schedule

_SAMPLE_BYTES = 8 * 2**20
_SAMPLE_CLIPS = (32, 100)  # at least, at most


@dataclass(frozen=True, eq=False, repr=False)
class Labelled:
    """Examples of the front end's length. A longer clip is several: its windows, which cover all of it."""

    clips: tuple[Clip, ...]  # one for each example
    features: Examples  # not normalised
    targets: NDArray[np.intp]  # class indices
    cut_from: tuple[tuple[Clip, ...], Windows] | None = None  # None where each listed clip is one example

    @classmethod
    def of(
        cls,
        clips: Sequence[Clip],
        classes: Sequence[str],
        front_end: FrontEnd,
        seconds: Mapping[Clip, float] | None = None,
    ) -> "Labelled":
        """`seconds` spares measuring the clips again."""
        windows = cut_windows(clips, front_end, durations=[seconds[clip] for clip in clips] if seconds else None)
        index = {name: position for position, name in enumerate(classes)}
        targets = np.array([index[str(clip.label)] for clip in windows.clips], dtype=np.intp)
        return cls(windows.clips, extract(front_end, windows.clips), targets, (tuple(clips), windows))

    @property
    def sources(self) -> tuple[Clip, ...]:
        """The clips as they were listed."""
        return self.cut_from[0] if self.cut_from else self.clips

    @property
    def owners(self) -> NDArray[np.intp]:
        """For each example, the index of its clip in `sources`."""
        return self.cut_from[1].owners if self.cut_from else np.arange(len(self.targets))

    @property
    def source_targets(self) -> NDArray[np.intp]:
        return self.targets[np.unique(self.owners, return_index=True)[1]]

    def pool(self, logits: NDArray[np.float32]) -> NDArray[np.float32]:
        """Each listed clip's logits from its examples', as `predict` gives them."""
        return self.cut_from[1].pool(logits) if self.cut_from else logits

    def row(self, index: int) -> NDArray[np.float32]:
        """One example's features, not to be written to."""
        if isinstance(self.features, FeatureSet):
            return self.features.row(index)
        return self.features[np.array([index])][0]


class Lessons(Protocol):
    """Crops and mixtures that a teacher has heard."""

    def swap(
        self, indices: np.ndarray, features: np.ndarray, targets: np.ndarray, teacher: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The batch with some of its rows replaced. `teacher` is as a task's."""


def sample_indices(part: Labelled) -> NDArray[np.intp]:
    """A few clips that take turns among the classes, to calibrate or check a quantised model on."""
    count = int(np.clip(_SAMPLE_BYTES // part.features[np.arange(1)].nbytes, *_SAMPLE_CLIPS))
    order = np.random.default_rng(0).permutation(len(part.targets))
    turn = np.empty_like(order)
    for target in np.unique(part.targets):
        members = np.flatnonzero(part.targets[order] == target)
        turn[members] = np.arange(len(members))
    return order[np.argsort(turn, kind="stable")[:count]]


@dataclass(frozen=True, eq=False, repr=False)
class Task:
    """It holds no test clip, so nothing that is fitted can depend on one."""

    classes: tuple[str, ...]
    front_end: FrontEnd
    normalisation: Normalisation
    train: Labelled
    validation: Labelled
    schedule: Schedule
    seed: int = 0
    teacher: NDArray[np.float32] | None = None  # for each training example, log-probabilities and then any embedding
    lessons: Lessons | None = None
    compression: Compression = Compression()  # noqa: RUF009 (it is frozen)
    temperature: float | None = None  # to calibrate by, where the validation clips cannot tell it
    stage: str = "Training"  # its name in the progress; none shows without one
    events: Path | None = None  # a folder for TensorBoard's
    deadline: float | None = None  # on `time.monotonic`; the loop hastens its schedule to end by then

    @classmethod
    def of(
        cls,
        split: Split,
        classes: Sequence[str],
        front_end: FrontEnd,
        schedule: Schedule,
        seed: int = 0,
        seconds: Mapping[Clip, float] | None = None,
    ) -> "Task":
        train, validation = (Labelled.of(part, classes, front_end, seconds) for part in (split.train, split.validation))
        normalisation = Normalisation.fit(cast(FeatureSet, train.features))
        return cls(tuple(classes), front_end, normalisation, train, validation, schedule, seed)


@dataclass(frozen=True, eq=False)
class Fitted:
    model: ModelSpec  # with any options that the fit decided, so that it rebuilds `classifier`
    classifier: Classifier  # not yet calibrated
    history: tuple[Epoch, ...] = ()
