"""A system's folder on disk. Reading its description needs no torch."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from lowasc.combine import Combination
from lowasc.errors import InputError
from lowasc.features import FrontEnd
from lowasc.io.versioned import read_versioned
from lowasc.models import ModelSpec
from lowasc.options import Precision

FORMAT_VERSION = 1
DESCRIPTION = "system.json"
WEIGHTS = "weights.safetensors"
SAMPLES = "samples.safetensors"

Part = Literal["train", "validation", "test"]


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Epoch(_Stored):
    """One point of the training curves. Validation is scored before calibration, and not in every epoch."""

    epoch: int
    train_loss: float
    validation_log_loss: float | None = None
    validation_accuracy: float | None = None


class TrainingRecord(_Stored):
    """How a member was made. Nothing in it affects predictions."""

    name: str = ""
    settings: dict[str, JsonValue] = {}
    temperature: float = 1.0  # already folded into the weights
    history: tuple[Epoch, ...] = ()


class MemberDescription(_Stored):
    front_end: FrontEnd
    model: ModelSpec
    training: TrainingRecord = TrainingRecord()


class SystemDescription(_Stored):
    format_version: int = FORMAT_VERSION
    classes: tuple[str, ...] = Field(min_length=2)
    precision: Precision
    combination: Combination
    members: tuple[MemberDescription, ...] = Field(min_length=1, max_length=1000)


def is_system(path: Path) -> bool:
    return (path / DESCRIPTION).is_file()


def labels_file(folder: Path, part: Part) -> Path:
    return folder / f"{part}.labels.csv"


def table_file(folder: Path, part: Part) -> Path:
    """The system's output table for the clips of `part`, which it never trained on."""
    return folder / f"{part}.output.csv"


def read_description(folder: Path) -> SystemDescription:
    path = folder / DESCRIPTION
    if not path.is_file():
        cause = f"it holds no {DESCRIPTION}" if folder.is_dir() else "there is no such folder"
        raise InputError(f"{folder}: is not a lowasc system: {cause}")
    return read_versioned(path, SystemDescription)
