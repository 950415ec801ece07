"""A system's folder on disk. Nothing here needs torch."""

import platform
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator
from safetensors import SafetensorError, safe_open

from lowasc.combine import Array, Combination, combine
from lowasc.errors import InputError
from lowasc.features import FrontEnd, Normalisation
from lowasc.io.versioned import read_versioned
from lowasc.models import ModelSpec
from lowasc.models.session import GraphRunner
from lowasc.options import Precision

FORMAT_VERSION = 2
DESCRIPTION = "system.json"
WEIGHTS = "weights.safetensors"
STATISTICS = "statistics.safetensors"
SAMPLES = "samples.safetensors"  # features of the user's clips, which only version 1 stored

_LIBRARIES = ("lowasc", "torch", "numpy", "scikit-learn", "soundfile", "av", "soxr")

Part = Literal["train", "validation", "test"]


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Epoch(_Stored):
    """One point of the training curves. Validation is scored before calibration, and not in every epoch."""

    epoch: int
    train_loss: float
    validation_log_loss: float | None = None
    validation_accuracy: float | None = None


def installed_versions() -> dict[str, str]:
    """Of Python, and of the libraries on which a training's result depends."""
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    return versions


class TrainingRecord(_Stored):
    """How a member was made. Nothing in it affects predictions."""

    name: str = ""
    settings: dict[str, JsonValue] = {}
    temperature: float = 1.0  # already folded into the weights
    history: tuple[Epoch, ...] = ()
    versions: dict[str, str] = Field(default_factory=installed_versions)


class MemberDescription(_Stored):
    front_end: FrontEnd
    model: ModelSpec
    training: TrainingRecord

    @model_validator(mode="before")
    @classmethod
    def _claim_no_versions(cls, stored: Any) -> Any:
        """Version 1 recorded none, and those installed now are not the ones that trained it."""
        if isinstance(stored, dict) and isinstance(training := stored.get("training", {}), dict):
            return stored | {"training": {"versions": {}} | training}
        return stored


class SystemDescription(_Stored):
    format_version: int = FORMAT_VERSION
    classes: tuple[str, ...] = Field(min_length=2)
    precision: Precision
    combination: Combination
    members: tuple[MemberDescription, ...] = Field(min_length=1, max_length=1000)


def is_system(path: Path) -> bool:
    return (path / DESCRIPTION).is_file()


def graph_file(folder: Path, member: int) -> Path:
    return folder / f"member-{member}.onnx"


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


def read_tensors(path: Path, prefix: str = "") -> dict[str, np.ndarray]:
    """The tensors whose names start with `prefix`, by the rest of their names."""
    try:
        with safe_open(path, "numpy") as file:
            names = (name for name in file.keys() if name.startswith(prefix))  # noqa: SIM118 (it is no dict)
            return {name.removeprefix(prefix): file.get_tensor(name) for name in names}
    except (SafetensorError, OSError, TypeError) as error:
        raise InputError(f"{path}: cannot be read: {error}") from None


def read_normalisation(folder: Path, member: int, front_end: FrontEnd) -> Normalisation:
    scaling = read_tensors(folder / WEIGHTS, f"{member}.normalisation.")
    if {name: values.shape for name, values in scaling.items()} != dict.fromkeys(
        ("mean", "deviation"), front_end.shape[:2]
    ):
        raise misfit(folder, "the normalisation has other bands than the front end")
    return Normalisation(**scaling)


def open_graph(folder: Path, member: int, front_end: FrontEnd, classes: int) -> tuple[bytes, GraphRunner]:
    path = graph_file(folder, member)
    if not path.is_file():
        raise InputError(f"{folder}: lacks {path.name}, which holds its network")
    graph = path.read_bytes()
    runner = GraphRunner(graph, source=path)
    check_graph_ends(path, [end.shape for end in (*runner.inputs, *runner.outputs)], front_end, classes)
    return graph, runner


def check_graph_ends(path: Path, shapes: list[list[int]], front_end: FrontEnd, classes: int) -> None:
    if shapes != [[1, *front_end.shape], [1, classes]]:
        raise misfit(path.parent, f"{path.name} has another input or output")


def join(logits: Sequence[Array], combination: Combination) -> Array:
    """A system's logits from its members'."""
    return logits[0] if len(logits) == 1 and combination == Combination() else combine(logits, combination)


def misfit(folder: Path, cause: object) -> InputError:
    return InputError(f"{folder}: its tensors do not fit its {DESCRIPTION}: {cause}")
