"""`train`: from a data set to a saved system."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lowasc.audit import audit
from lowasc.data import Clip, Dataset, Split, check_audio, load_dataset, split_dataset, typical_seconds, understood
from lowasc.data.background import with_background
from lowasc.data.evaluation import Scores, evaluate
from lowasc.errors import InputError
from lowasc.extras import require_extra
from lowasc.io.outputs import check_output_folder
from lowasc.models import ModelSpec, own_model
from lowasc.models.catalogue import OWN, with_defaults
from lowasc.options import Precision
from lowasc.progress import note
from lowasc.rules import DEFAULT_RULES, NO_RULES, Rules
from lowasc.system import System
from lowasc.system_format import Part
from lowasc.training.budget import FirmwareLimits
from lowasc.training.checkpoint import keeping_finished_stages
from lowasc.training.choosing import choose_plan, recipe_for
from lowasc.training.fitting import FITTERS, calibrated_system, fit
from lowasc.training.loop import fit_network
from lowasc.training.planning import Plan, plan_training
from lowasc.training.results import TrainingResult
from lowasc.training.stages import fit_in_stages
from lowasc.training.survey import Features, Survey, spread_over
from lowasc.training.task import Fitted, Labelled, Task
from lowasc.training.teaching import Teacher, open_teachers
from lowasc.training.transfer import Origin, open_origin
from lowasc.training.yardsticks import linear_score, score_through_microphones

_TRAINING_SHARE = 0.92  # of a time limit; scoring and saving have the rest
_COLOURED_CLIPS = 2000  # scored through simulated microphones, at most


def train(
    data: str | Path | Dataset,
    *,
    model: str | ModelSpec | Callable[..., Any] | None = None,
    features: Features | None = None,
    fold: int | None = None,
    all_data: bool = False,
    subset: str | Path | None = None,
    device: str | None = None,
    background: str | Path | None = None,
    validation_fraction: float = 0.2,
    refit: bool = False,
    epochs: int | None = None,
    minutes: float | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    teacher: Teacher | Sequence[Teacher] | None = None,
    unlabelled: str | Path | None = None,
    start_from: str | Path | System | None = None,
    rules: str | Rules | None = None,
    precision: Precision | None = None,
    prune: bool = False,
    sparsity: str | None = None,
    board: FirmwareLimits | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    tensorboard: str | Path | None = None,
    output: str | Path | None = None,
) -> TrainingResult:
    """Train, calibrate and score one classifier.

    Args:
        data: A TAU folder, a table of file names and labels, its folder, or a folder of class folders.
        model: A model or preset, with any options: `cnn2d_8`, `ding-7`, `gmm:components=8`; or your own
            module. By default, what suits the data.
        features: The front end. By default the preset's, or 40 log-mel bands.
        fold: The fold to test on.
        all_data: Train a final entry on every labelled clip. It implies `refit`, and leaves no test clips.
        subset: A list of the clips to train and validate on.
        device: Use only the clips of this recording device.
        background: Recordings in which no class occurs. They become the class `background`.
        refit: Having calibrated, train again with the validation clips added.
        minutes: A limit on the time. A training that would take longer hastens through its schedule.
        settings: Changes to the preset's `Schedule`.
        teacher: A system, a table of predictions for the training clips, or another model; or several.
        unlabelled: Recordings for the teacher to label.
        start_from: A trained network to tune further. `model` may then be left out, or name its preset.
        rules: The budget, or "none". By default the preset's, or dcase2021.
        precision: In which the system is to ship. By default float16 or, if only that fits, int8. With int4 the
            network learns on weights of four bits.
        prune: Zero just enough weights to meet the budget.
        sparsity: "N:M", to keep only N of every M weights. From "1:4" on, the firmware is faster.
        board: A `lowasc.deploy.Board` that the firmware must suit. A mobile network is sized to it.
        label_column, group_column, split_column: As for `load_dataset`.
        tensorboard: A folder for TensorBoard's events.
        output: The system's folder. Without it nothing is saved.
    """
    deadline = None if minutes is None else time.monotonic() + 60 * minutes * _TRAINING_SHARE
    if seed < 0:
        raise InputError(f"the seed must not be negative: {seed}")
    if minutes is not None and not 0 < minutes < math.inf:
        raise InputError(f"the minutes must be more than 0: {minutes}")
    if tensorboard is not None:
        require_extra("tensorboard", "tensorboard")
    columns: dict[str, Any] = {"label_column": label_column, "group_column": group_column, "split_column": split_column}
    dataset = data if isinstance(data, Dataset) else load_dataset(data, **columns)
    if output is not None:
        inputs = [dataset.source, subset, background, unlabelled, start_from, *(settings or {}).values()]
        inputs += teacher if isinstance(teacher, list | tuple) else [teacher]
        check_output_folder(Path(output), kind="system", inputs=inputs)
    if tensorboard is not None:
        Path(tensorboard).mkdir(parents=True, exist_ok=True)
    split = split_dataset(dataset, fold=fold, all_data=all_data, subset=subset, validation_fraction=validation_fraction)
    split = split if device is None else of_device(split, device, dataset)
    if background is not None:
        seconds = typical_seconds(check_audio(split.train, note_lengths=False))
        dataset, split = with_background(dataset, split, background, seconds=seconds)
    note(understood(dataset, split))
    origin = None if start_from is None else open_origin(start_from, classes=dataset.classes, split=split, model=model)
    teachers = open_teachers(teacher, unlabelled=unlabelled, dataset=dataset, split=split)
    features = origin.front_end if origin and features is None else features
    survey = Survey.of(split, features)
    if teachers:
        survey = replace(survey, unlabelled=teachers.examples(survey.typical_seconds))

    def plan_of(model: str | ModelSpec, recipe: str | None = None) -> Plan:
        return plan_training(
            model,
            classes=len(dataset.classes),
            survey=survey,
            recipe=recipe,
            features=features,
            epochs=epochs,
            settings=settings,
            rules=rules,
            precision=precision,
            prune=prune,
            sparsity=sparsity,
            board=board,
        )

    named = own_model(model) or model or (origin and origin.model)
    if named is None:
        plan = choose_plan(plan_of, survey, split, dataset.classes, deadline)
        note(f"Chose {plan.as_options()}")
    else:
        assert isinstance(named, str | ModelSpec)
        plan = plan_of(named, recipe_for(named, survey))
    if origin and (_identity(plan.model), plan.front_end) != (_identity(origin.model), origin.front_end):
        raise InputError("the system to start from has another model or front end; leave out --model and --features")
    if teacher is not None:
        plan.check_teachable()
    if minutes is not None and plan.model.kind in FITTERS:
        raise InputError(f"--minutes bounds the training of a small network, and {plan.name} is none")

    note(f"Training {plan.name} on {len(split.train):,} clips, with {len(split.validation):,} for validation.")
    task = Task.of(split, dataset.classes, plan.front_end, plan.schedule, seed, survey.seconds)
    events = None if tensorboard is None else Path(tensorboard)
    task = replace(task, compression=plan.compression, events=events, deadline=deadline)
    if origin:
        task = replace(task, normalisation=origin.normalisation, temperature=origin.temperature)
    labelled = partial(Labelled.of, classes=task.classes, front_end=task.front_end, seconds=survey.seconds)
    joins = plan.schedule.joined_share > 0 and plan.model.kind not in FITTERS
    everything = labelled((*split.train, *split.validation, *split.spare)) if joins or refit or all_data else None
    linear = None
    if named is None:
        learnt, scored = (
            (everything or task.train, labelled(split.test)) if split.test else (task.train, task.validation)
        )
        linear = linear_score(learnt, scored, task.classes)
    last = replace(task, train=everything) if everything else None
    if teachers:
        task, last = teachers.teach(task), last and teachers.teach(last)
    with keeping_finished_stages():
        fitted, final = fit_in_stages(partial(_fit, plan, origin), task, last, anew=refit or not joins)
        system = calibrated_system(
            fitted, task, split.test, name=plan.name, precision=plan.precision, refitted=final, seconds=survey.seconds
        )
        if final:
            system = replace(system, clips={**system.clips, "train": (*system.clips["train"], *split.spare)})
        if output is not None:
            system.save(output)
    return replace(_scored(system, plan, split.train, (everything or task.train).sources), linear=linear)


def _scored(system: System, plan: Plan, first: Sequence[Clip], last: Sequence[Clip]) -> TrainingResult:
    """The validation clips were scored after learning the `first` clips, and the test clips after the `last`."""

    def scores(part: Part, learnt: Sequence[Clip]) -> Scores:
        seen = {clip.device for clip in learnt if clip.device}
        return evaluate(system.tables[part], system.clips[part], seen_devices=seen)

    validation, test, microphones = scores("validation", first), None, None
    if "test" in system.tables:
        test = scores("test", last)
        if not test.unseen_devices:
            clips = spread_over(system.clips["test"], _COLOURED_CLIPS)
            microphones = score_through_microphones(
                system.members[0], Labelled.of(clips, system.classes, plan.front_end)
            )
    verdict = audit(system, rules=DEFAULT_RULES if plan.rules is NO_RULES else plan.rules)
    return TrainingResult(system, plan, verdict, validation, test, microphones=microphones)


def _fit(plan: Plan, origin: Origin | None, task: Task, model: ModelSpec | None) -> Fitted:
    if origin is None:
        return fit(model or plan.model, task)
    network = origin.network(task)
    return Fitted(plan.model, network, fit_network(network, task))


def _identity(model: ModelSpec) -> object:
    """A user's module is known by its weights, which must fit, and not by where its code now lies."""
    return model.kind if model.kind == OWN else with_defaults(model)


def of_device(split: Split, device: str, dataset: Dataset) -> Split:
    """One device's clips, with those that were set aside only to hold out a device or to weigh them."""

    def own(*clips: Clip) -> tuple[Clip, ...]:
        return tuple(clip for clip in clips if str(clip.device).lower() == device.lower())

    held = {clip.group for clip in split.validation}
    train = own(*split.train, *(clip for clip in split.spare if clip.group not in held))
    validation = own(*split.validation, *(clip for clip in split.spare if clip.group in held))
    chosen = Split(train, validation, own(*split.test), origin=f"{split.origin}; then only device {device}")
    if not (chosen.train and chosen.validation):
        known = ", ".join(sorted({clip.device for clip in split.validation if clip.device})) or "none"
        raise InputError(
            f"{dataset.source}: device {device!r} lacks training or validation clips; these have them: {known}"
        )
    return chosen
