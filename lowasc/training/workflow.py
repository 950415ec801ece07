"""`train`: from a data set to a saved system."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lowasc.audit import Verdict, audit
from lowasc.data import Dataset, Split, check_audio, load_dataset, split_dataset, typical_seconds
from lowasc.data.evaluation import Scores, evaluate
from lowasc.errors import InputError
from lowasc.io.outputs import check_output_folder
from lowasc.models import ModelSpec
from lowasc.models.catalogue import with_defaults
from lowasc.options import Precision
from lowasc.progress import note
from lowasc.rules import DEFAULT_RULES, NO_RULES, Rules
from lowasc.system import Member, System
from lowasc.training.budget import FirmwareLimits
from lowasc.training.checkpoint import keeping_finished_stages
from lowasc.training.distillation import Teacher, refuse_seen_test_clips, teacher_log_probabilities
from lowasc.training.fitting import calibrated_system, fit, is_network
from lowasc.training.loop import fit_network
from lowasc.training.planning import Features, Plan, plan_training
from lowasc.training.presets import DEFAULT_PRESET
from lowasc.training.task import Fitted, Labelled, Task


@dataclass(frozen=True)
class TrainingResult:
    system: System
    plan: Plan
    verdict: Verdict  # under the plan's rules or, where it has none, the default ones
    validation: Scores
    test: Scores | None  # None for a final entry

    def as_json(self) -> dict[str, Any]:
        return {
            "accuracy": self.test and self.test.accuracy,
            "log_loss": self.test and self.test.log_loss,
            "validation_accuracy": self.validation.accuracy,
            "validation_log_loss": self.validation.log_loss,
            "clips": {part: len(clips) for part, clips in self.system.clips.items()},
            "precision": self.system.precision,
            **{
                key: getattr(self.verdict, key)
                for key in ("rules", "parameters", "size_bytes", "macs", "within_budget")
            },
        }


def train(
    data: str | Path | Dataset,
    *,
    model: str | ModelSpec | None = None,
    features: Features | None = None,
    fold: int | None = None,
    all_data: bool = False,
    subset: str | Path | None = None,
    device: str | None = None,
    validation_fraction: float = 0.2,
    refit: bool = False,
    epochs: int | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    teacher: Teacher | None = None,
    start_from: str | Path | System | None = None,
    rules: str | Rules | None = None,
    precision: Precision | None = None,
    prune: bool = False,
    board: FirmwareLimits | None = None,
    output: str | Path | None = None,
) -> TrainingResult:
    """Train, calibrate and score one classifier.

    Args:
        data: A TAU folder, a table of file names and labels, its folder, or a folder of class folders.
        model: A model or preset, with any options: `cnn2d_8`, `ding-7`, `gmm:components=8`. By default `student`.
        features: The front end. By default the preset's, or 40 log-mel bands.
        fold: The fold to test on.
        all_data: Train a final entry on every labelled clip. It implies `refit`, and leaves no test clips.
        subset: A list of the clips to train and validate on.
        device: Use only the clips of this recording device.
        refit: Having calibrated, train again with the validation clips added.
        settings: Changes to the preset's `Schedule`.
        teacher: A system, or a table of predictions for the training clips.
        start_from: A trained network to tune further. `model` may then be left out, or name its preset.
        rules: The budget, or "none". By default the preset's, or dcase2021.
        precision: In which the system is to ship. By default float16 or, if only that fits, int8.
        prune: Zero just enough weights to meet the budget.
        board: A `lowasc.deploy.Board` that the firmware must suit. A mobile network is sized to it.
        output: The system's folder. Without it nothing is saved.
    """
    if seed < 0:
        raise InputError(f"the seed must not be negative: {seed}")
    if output is not None:
        check_output_folder(Path(output), kind="system")
    dataset = data if isinstance(data, Dataset) else load_dataset(data)
    split = split_dataset(dataset, fold=fold, all_data=all_data, subset=subset, validation_fraction=validation_fraction)
    origin = None if start_from is None else _origin(start_from, dataset, split)
    split = split if device is None else of_device(split, device, dataset)
    seconds = check_audio([*split.train, *split.validation, *split.test])[: len(split.train)]
    plan = plan_training(
        model or (origin.model if origin else DEFAULT_PRESET),
        classes=len(dataset.classes),
        clip_seconds=typical_seconds(seconds),
        features=origin.front_end if origin and features is None else features,
        epochs=epochs,
        settings=settings,
        rules=rules,
        precision=precision,
        prune=prune,
        board=board,
    )
    if origin and (with_defaults(plan.model), plan.front_end) != (with_defaults(origin.model), origin.front_end):
        raise InputError("the system to start from has another model or front end; leave out --model and --features")
    if teacher is not None:
        plan.check_teachable()
    refit = refit or all_data
    learnt = (*split.train, *split.validation) if refit else split.train
    taught = (
        None if teacher is None else teacher_log_probabilities(teacher, replace(split, train=learnt), dataset.classes)
    )
    note(f"Training {plan.name} on {len(split.train):,} clips, with {len(split.validation):,} for validation.")
    task = Task.of(split, dataset.classes, plan.front_end, plan.schedule, seed)
    if origin:
        task = replace(task, normalisation=origin.normalisation)
    task = replace(task, teacher=None if taught is None else taught[: len(split.train)])
    with keeping_finished_stages():
        fitted, refitted = _fit(plan, task, origin), None
        if refit:
            note(f"Training again on all {len(learnt):,} clips.")
            everything = Labelled.of(learnt, task.classes, task.front_end)
            # No clip is left by which to choose an epoch.
            schedule = plan.schedule.changed({"keep": "last"})
            refitted = _fit(
                replace(plan, model=fitted.model),
                replace(task, train=everything, teacher=taught, schedule=schedule),
                origin,
            )
        system = calibrated_system(
            fitted, task, split.test, name=plan.name, precision=plan.precision, refitted=refitted
        )
        if output is not None:
            system.save(output)
    seen = {clip.device for clip in split.train if clip.device}
    scores = {part: evaluate(table, system.clips[part], seen_devices=seen) for part, table in system.tables.items()}
    verdict = audit(system, rules=DEFAULT_RULES if plan.rules is NO_RULES else plan.rules)
    return TrainingResult(system, plan, verdict, scores["validation"], scores.get("test"))


def _fit(plan: Plan, task: Task, origin: Member | None) -> Fitted:
    if origin is None:
        return fit(plan.model, task, zeros=plan.zeros)
    network = deepcopy(origin.classifier)
    network.scale_logits(origin.training.temperature)  # as its training left it
    return Fitted(plan.model, network, fit_network(network, task, zeros=plan.zeros))


def _origin(start_from: str | Path | System, dataset: Dataset, split: Split) -> Member:
    name = "the system to start from" if isinstance(start_from, System) else start_from
    system = start_from if isinstance(start_from, System) else System.load(start_from)
    if len(system.members) > 1 or not is_network(system.members[0].model):
        raise InputError(f"{name}: only a single network can be tuned further")
    if system.classes != dataset.classes:
        raise InputError(f"{name}: has other classes than {dataset.source}")
    refuse_seen_test_clips(system, split, name)
    return system.members[0]


def of_device(split: Split, device: str, dataset: Dataset) -> Split:
    parts = (split.train, split.validation, split.test)
    chosen = Split(*(tuple(clip for clip in part if str(clip.device).lower() == device.lower()) for part in parts))
    if not (chosen.train and chosen.validation):
        known = ", ".join(sorted({clip.device for clip in split.validation if clip.device})) or "none"
        raise InputError(
            f"{dataset.source}: device {device!r} lacks training or validation clips; these have them: {known}"
        )
    return chosen
