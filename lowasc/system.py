"""A trained system: its members, the rule that combines them, and its classes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from lowasc import system_format as stored
from lowasc.combine import Combination, combine
from lowasc.data import Clip, read_labels, write_labels
from lowasc.errors import InputError
from lowasc.features import FrontEnd, Normalisation, extract
from lowasc.io.outputs import output_folder
from lowasc.models import ModelSpec, build_classifier
from lowasc.models.base import Classifier, Examples, logits_in_batches
from lowasc.models.catalogue import with_defaults
from lowasc.options import Precision
from lowasc.predictions import Predictions
from lowasc.system_format import Part, TrainingRecord

Features = NDArray[np.float32]  # (clips, channels, bands, frames), not normalised


@dataclass(frozen=True, eq=False)
class Samples:
    """Features of a few clips, with which a system exports when its data set is gone."""

    calibration: Features  # of training clips
    held_out: Features  # of clips that it never trained on, for comparing an export with its source


@dataclass(frozen=True, eq=False)
class Member:
    front_end: FrontEnd
    normalisation: Normalisation
    model: ModelSpec
    classifier: Classifier
    samples: Samples | None = None
    training: TrainingRecord = field(default_factory=TrainingRecord)

    def logits(self, features: Examples) -> NDArray[np.float32]:
        """(clips, classes) for features that are not yet normalised."""
        return logits_in_batches(self.classifier, features, self.normalisation.apply)


@dataclass(frozen=True, eq=False)
class System:
    classes: tuple[str, ...]
    members: tuple[Member, ...]
    combination: Combination = field(default_factory=Combination)
    precision: Precision = "float16"  # in which it is meant to ship; the weights here keep their trained width
    clips: Mapping[Part, tuple[Clip, ...]] = field(default_factory=dict)  # names and labels of each part's clips
    tables: Mapping[Part, Predictions] = field(default_factory=dict)  # its outputs for the validation and test clips

    @property
    def front_ends(self) -> tuple[FrontEnd, ...]:
        """The distinct front ends, in the order of the members."""
        return tuple(dict.fromkeys(member.front_end for member in self.members))

    def logits(self, features: Mapping[FrontEnd, Examples]) -> NDArray[np.float32]:
        """Calibrated (clips, classes) logits, from each front end's features of the same clips."""
        logits = [torch.from_numpy(member.logits(features[member.front_end])) for member in self.members]
        return self.join(logits).numpy()

    def join(self, logits: Sequence[Tensor]) -> Tensor:
        """The system's logits from its members'."""
        if len(logits) == 1 and self.combination == Combination():
            return logits[0]
        return combine(logits, self.combination)

    def predict_clips(self, clips: Sequence[Clip]) -> Predictions:
        """Predict through the feature cache, as suits clips of a data set that is used again."""
        logits = self.logits({front_end: extract(front_end, clips) for front_end in self.front_ends})
        return Predictions.from_logits([clip.name for clip in clips], self.classes, logits)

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
        samples: dict[str, Tensor] = {}
        for index, member in enumerate(self.members):
            weights |= _prefixed(f"{index}.classifier.", member.classifier.state_dict().items())
            scaling = (("mean", member.normalisation.mean), ("deviation", member.normalisation.deviation))
            weights |= _prefixed(f"{index}.normalisation.", scaling)
            if member.samples:
                samples |= _prefixed(f"{index}.", vars(member.samples).items())
        (folder / stored.WEIGHTS).write_bytes(save(weights))
        if samples:
            (folder / stored.SAMPLES).write_bytes(save(samples))
        for part, clips in self.clips.items():
            if clips:
                write_labels(stored.labels_file(folder, part), clips)
        for part, table in self.tables.items():
            table.write(stored.table_file(folder, part))

    @classmethod
    def load(cls, path: str | Path, *, with_data: bool = True) -> "System":
        """Open a saved system. Without `with_data`, read only what predicting needs: no samples, clips or tables."""
        folder = Path(path)
        description = stored.read_description(folder)
        weights = _read_tensors(folder / stored.WEIGHTS)
        samples = _read_tensors(folder / stored.SAMPLES) if with_data and (folder / stored.SAMPLES).exists() else {}
        try:
            members = tuple(
                _member(member, len(description.classes), _under(f"{index}.", weights), _under(f"{index}.", samples))
                for index, member in enumerate(description.members)
            )
        except (InputError, RuntimeError, TypeError) as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"{folder}: its tensors do not fit its {stored.DESCRIPTION}: {cause}") from None
        parts: tuple[Part, ...] = get_args(Part) if with_data else ()
        clips = {
            part: read_labels(file, locate=False)
            for part in parts
            if (file := stored.labels_file(folder, part)).exists()
        }
        tables = {part: Predictions.read(file) for part in parts if (file := stored.table_file(folder, part)).exists()}
        return cls(description.classes, members, description.combination, description.precision, clips, tables)


def _member(
    description: stored.MemberDescription, classes: int, weights: dict[str, Tensor], samples: dict[str, Tensor]
) -> Member:
    # On the meta device, a description that claims an enormous model allocates nothing.
    with torch.device("meta"):
        classifier = build_classifier(description.model, description.front_end.shape, classes)
    classifier.load_state_dict(_under("classifier.", weights), assign=True)
    scaling = {name: tensor.numpy() for name, tensor in _under("normalisation.", weights).items()}
    if {values.shape for values in scaling.values()} != {description.front_end.shape[:2]}:
        raise InputError("the normalisation has other bands than the front end")
    return Member(
        description.front_end,
        Normalisation(**scaling),
        description.model,
        classifier.eval(),
        Samples(**{name: tensor.numpy() for name, tensor in samples.items()}) if samples else None,
        description.training,
    )


def _read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        # Copied, so that no memory map outlives a file that a later run replaces.
        return {name: tensor.clone() for name, tensor in load_file(path).items()}
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path}: cannot be read: {error}") from None


def _prefixed(prefix: str, values: Iterable[tuple[str, Tensor | np.ndarray]]) -> dict[str, Tensor]:
    return {
        prefix + name: value.detach().cpu().clone(memory_format=torch.contiguous_format)
        if isinstance(value, Tensor)
        else torch.tensor(np.ascontiguousarray(value))
        for name, value in values
    }


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
