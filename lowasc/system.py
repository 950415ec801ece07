"""A trained system: its members, the rule that combines them, and its classes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import save
from torch import Tensor

from lowasc import system_format as stored
from lowasc.combine import Combination
from lowasc.data import Clip, read_labels, write_labels
from lowasc.data.windows import cut_windows
from lowasc.errors import InputError, listed
from lowasc.features import FrontEnd, Normalisation, extract
from lowasc.io.outputs import output_folder
from lowasc.models import ModelSpec, build_classifier
from lowasc.models.base import Classifier, Examples, digest_of, logits_in_batches
from lowasc.models.catalogue import OWN, with_defaults
from lowasc.models.session import first_words
from lowasc.models.stand_ins import ClipStatistics
from lowasc.options import Precision
from lowasc.predictions import Predictions
from lowasc.system_format import Part, TrainingRecord

Features = NDArray[np.float32]  # (clips, channels, bands, frames), not normalised


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """Features of a few clips, to export with. They could be played back, so saving keeps only their statistics."""

    calibration: Features  # of training clips
    held_out: Features  # of clips that it never trained on, for comparing an export with its source


@dataclass(frozen=True, eq=False, repr=False)
class SavedMember:
    """What a member's folder holds for exporting it."""

    digest: str  # of the classifier as it was loaded
    graph: bytes
    statistics: ClipStatistics | None


@dataclass(frozen=True, eq=False)
class Member:
    front_end: FrontEnd
    normalisation: Normalisation
    model: ModelSpec
    classifier: Classifier
    samples: Samples | None = None
    training: TrainingRecord = field(default_factory=TrainingRecord)
    saved: SavedMember | None = None

    def __repr__(self) -> str:
        return f"Member({self.training.name or self.model.kind} on {self.front_end.kind} {self.front_end.shape})"

    def logits(self, features: Examples) -> NDArray[np.float32]:
        """(clips, classes) for features that are not yet normalised."""
        return logits_in_batches(self.classifier, features, self.normalisation.apply)

    @property
    def graph(self) -> bytes:
        """The classifier in ONNX, for one clip. A saved graph serves while it holds: the ranges go by its names."""
        if self.saved and self.saved.digest == digest_of(self.classifier):
            return self.saved.graph
        return self.classifier.graph(self.front_end.shape)

    def statistics(self) -> ClipStatistics | None:
        """Of its training clips, if it knows any, with the ranges of the tensors in `graph`."""
        if self.samples:
            return ClipStatistics.of(self.graph, self.normalisation.apply(self.samples.calibration))
        if not (self.saved and self.saved.statistics):
            return None
        statistics = self.saved.statistics
        return statistics if self.graph == self.saved.graph else statistics.without_ranges()


@dataclass(frozen=True, eq=False)
class System:
    classes: tuple[str, ...]
    members: tuple[Member, ...]
    combination: Combination = field(default_factory=Combination)
    precision: Precision = "float16"  # in which it is meant to ship; the weights here keep their trained width
    clips: Mapping[Part, tuple[Clip, ...]] = field(default_factory=dict)  # names and labels of each part's clips
    tables: Mapping[Part, Predictions] = field(default_factory=dict)  # its outputs for the validation and test clips

    def __repr__(self) -> str:
        rule = f" by {self.combination.method}" * (len(self.members) > 1)
        classes = f"{len(self.classes)} classes: {listed(self.classes)}"
        return f"System({listed(self.members, limit=3)}{rule}; {self.precision}; {classes})"

    @property
    def front_ends(self) -> tuple[FrontEnd, ...]:
        """The distinct front ends, in the order of the members."""
        return tuple(dict.fromkeys(member.front_end for member in self.members))

    def logits(self, features: Mapping[FrontEnd, Examples]) -> NDArray[np.float32]:
        """Calibrated (clips, classes) logits, from each front end's features of the same clips."""
        return stored.join([member.logits(features[member.front_end]) for member in self.members], self.combination)

    def predict_clips(self, clips: Sequence[Clip]) -> Predictions:
        """Predict as `predict` does, but through the feature cache, as suits clips of a data set that is used again."""
        windows = cut_windows(clips, *self.front_ends)
        logits = self.logits({front_end: extract(front_end, windows.clips) for front_end in self.front_ends})
        return Predictions.from_logits([clip.name for clip in clips], self.classes, windows.pool(logits))

    def save(self, path: str | Path) -> None:
        with output_folder(Path(path), kind="system") as folder:
            self.write_into(folder)

    def write_into(self, folder: Path) -> None:
        """Fill a draft folder, to which the caller may add files of its own."""
        members = [
            stored.MemberDescription(
                front_end=member.front_end, model=with_defaults(member.model), training=member.training
            )
            for member in self.members
        ]
        description = stored.SystemDescription(
            classes=self.classes, precision=self.precision, combination=self.combination, members=tuple(members)
        )
        (folder / stored.DESCRIPTION).write_text(description.model_dump_json(indent=1), encoding="utf-8")
        weights: dict[str, Tensor] = {}
        statistics: dict[str, Tensor] = {}
        for index, member in enumerate(self.members):
            weights |= _prefixed(f"{index}.classifier.", member.classifier.state_dict().items())
            weights |= _prefixed(f"{index}.normalisation.", vars(member.normalisation).items())
            if member.classifier.exportable:
                stored.graph_file(folder, index).write_bytes(member.graph)
                if known := member.statistics():
                    statistics |= _prefixed(f"{index}.", known.as_tensors().items())
        (folder / stored.WEIGHTS).write_bytes(save(weights))
        if statistics:
            (folder / stored.STATISTICS).write_bytes(save(statistics))
        for part, clips in self.clips.items():
            if clips:
                write_labels(stored.labels_file(folder, part), clips)
        for part, table in self.tables.items():
            table.write(stored.table_file(folder, part))

    @classmethod
    def load(cls, path: str | Path, *, with_data: bool = True) -> "System":
        """Open a saved system. Without `with_data`, read only what predicting needs: no statistics, clips or tables."""
        folder = Path(path)
        description = stored.read_description(folder)
        members = tuple(
            _read_member(folder, index, member, len(description.classes), with_data=with_data)
            for index, member in enumerate(description.members)
        )
        parts: tuple[Part, ...] = get_args(Part) if with_data else ()
        clips = {
            part: read_labels(file, locate=False)
            for part in parts
            if (file := stored.labels_file(folder, part)).exists()
        }
        tables = {part: Predictions.read(file) for part in parts if (file := stored.table_file(folder, part)).exists()}
        return cls(description.classes, members, description.combination, description.precision, clips, tables)


def _read_member(
    folder: Path, index: int, description: stored.MemberDescription, classes: int, *, with_data: bool
) -> Member:
    def optional(name: str) -> dict[str, np.ndarray]:
        return stored.read_tensors(folder / name, f"{index}.") if with_data and (folder / name).exists() else {}

    arrays = stored.read_tensors(folder / stored.WEIGHTS, f"{index}.classifier.")
    weights = {name: torch.tensor(values) for name, values in arrays.items()}
    front_end, model = description.front_end, description.model
    normalisation = stored.read_normalisation(folder, index, front_end)
    graph = None
    if model.kind == OWN or (with_data and stored.graph_file(folder, index).exists()):
        graph, runner = stored.open_graph(folder, index, front_end, classes)
    samples, statistics = optional(stored.SAMPLES), optional(stored.STATISTICS)
    classifier: Classifier
    try:
        if model.kind == OWN and graph:
            from lowasc.models.own import StoredNetwork

            classifier = StoredNetwork(graph, runner, weights)
        else:
            # On the meta device, a description that claims an enormous model allocates nothing.
            with torch.device("meta"):
                classifier = build_classifier(model, front_end.shape, classes)
            classifier.load_state_dict(weights, assign=True)
        known = ClipStatistics.from_tensors(statistics, front_end.shape) if statistics else None
        saved = SavedMember(digest_of(classifier), graph, known) if graph else None
        kept = Samples(**samples) if samples else None
    except (InputError, RuntimeError, TypeError) as error:
        raise stored.misfit(folder, first_words(error)) from None
    return Member(front_end, normalisation, model, classifier.eval(), kept, description.training, saved)


def _prefixed(prefix: str, values: Iterable[tuple[str, Tensor | np.ndarray]]) -> dict[str, Tensor]:
    return {
        prefix + name: value.detach().cpu().clone(memory_format=torch.contiguous_format)
        if isinstance(value, Tensor)
        else torch.tensor(np.ascontiguousarray(value))
        for name, value in values
    }
