"""The form of each year's submission, as the organisers' validators define it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from lowasc.data.scenes import SCENES
from lowasc.options import look_up
from lowasc.rules import Rules

MAX_SYSTEMS = 4
MAX_ABBREVIATION = 10
DEVICES = ("a", "b", "c", "s1", "s2", "s3", "s4", "s5", "s6")
GENERAL_MODEL = "unknown"  # what the 2025 lists call a device that is not in the training data
ENERGY_KEYS = ("training", "inference", "baseline_inference")
META_SUFFIX = ".meta.yaml"


@dataclass(frozen=True, kw_only=True)
class Form:
    """`name` is that of the year's rules."""

    name: str
    task: str
    rows: int | None  # named 0.wav onwards; None if only the evaluation list says
    classes: tuple[str, ...] = SCENES
    devices: tuple[str, ...] = DEVICES  # those that development results are given for
    folders: tuple[str, ...] = ("task1",)  # above a system's own; "*" may have any name
    subsets: tuple[str, ...] = ()  # of the training data, each with a table and results of its own
    training_percent: int | None = None  # the one subset that all models must keep to
    model_a_device: bool = False  # such an entry may also be a bare table, and has an inference package
    description: tuple[str, ...] = ()
    complexity: tuple[str, ...] = ()
    further_complexity: tuple[str, ...] = ()  # the results pages list these, though no validator asks for them
    size_units: Mapping[str, int] = field(default_factory=dict)  # the key that the size limit bounds, with its bytes
    energy: bool = False

    @property
    def header(self) -> tuple[str, ...]:
        return ("filename", "scene_label", *self.classes)

    @property
    def table_suffixes(self) -> tuple[str, ...]:
        return tuple(f".output.{subset}.csv" for subset in self.subsets) or (".output.csv",)

    def label_fault(self, label: str) -> str | None:
        """Why `label` cannot name a system, if it cannot."""
        parts = label.split("_")
        if len(parts) != 4 or not all(parts):
            cause = "it must have four parts, with no underscore inside the name or the institute"
        elif re.search(r"[./\\\x00-\x1f]", label):
            cause = "it must hold no dot, slash or control character"
        elif parts[2] != self.task:
            cause = f"its third part must be {self.task}"
        elif parts[3] not in map(str, range(1, MAX_SYSTEMS + 1)):
            cause = f"its number must be 1 to {MAX_SYSTEMS}"
        else:
            return None
        return f"the label {label!r} is not <Lastname>_<Institute>_{self.task}_<1-{MAX_SYSTEMS}>: {cause}"


_DESCRIPTION = (
    *("input_sampling_rate", "acoustic_features", "embeddings", "data_augmentation", "machine_learning_method"),
    *("ensemble_method_subsystem_count", "decision_making", "external_data_usage"),
)
_2022 = Form(
    name="dcase2022",
    task="task1",
    rows=118_800,
    description=(*_DESCRIPTION, "complexity_management", "pipeline", "framework"),
    complexity=("total_parameters", "total_parameters_non_zero", "memory_use", "macs"),
    size_units={"total_parameters": 1},
)
_2024 = Form(
    name="dcase2024",
    task="task1",
    rows=135_730,
    subsets=("split_5", "split_10", "split_25", "split_50", "split_100"),
    description=(
        *("input_sampling_rate", "acoustic_features", "data_augmentation", "machine_learning_method"),
        *("external_data_usage", "complexity_management", "pipeline", "framework", "split_adaptations"),
        "system_adaptations",
    ),
    complexity=("total_model_size", "total_parameters", "macs"),
    size_units={"total_model_size": 1},
)
FORMS = {
    form.name: form
    for form in (
        Form(
            name="dcase2020",
            task="task1b",
            rows=8_640,
            classes=("indoor", "outdoor", "transportation"),
            devices=(),
            folders=("*", "task1"),
            description=(*_DESCRIPTION, "complexity_management"),
            complexity=("total_parameters", "total_parameters_non_zero", "model_size"),
            size_units={"model_size": 1024},
        ),
        Form(
            name="dcase2021",
            task="task1a",
            rows=7_920,
            folders=("*", "task1"),
            description=_DESCRIPTION,
            complexity=("total_parameters",),
            further_complexity=("total_parameters_non_zero", "model_size"),
            size_units={"model_size": 1024},
        ),
        _2022,
        replace(
            _2022,
            name="dcase2023",
            complexity=("total_model_size", *_2022.complexity),
            size_units={"total_model_size": 1},
            energy=True,
        ),
        _2024,
        # The organisers' code for 2025 does not define meta.yaml, so it takes 2024's keys that still apply.
        replace(
            _2024,
            name="dcase2025",
            rows=None,
            subsets=(),
            description=tuple(key for key in _2024.description if not key.endswith("_adaptations")),
            model_a_device=True,
            training_percent=25,
        ),
    )
}


def form_of(rules: Rules) -> Form:
    return look_up(rules.name, FORMS, "challenge")
