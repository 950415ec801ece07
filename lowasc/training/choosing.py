"""Choosing the preset for data that the user names no model for: by its properties, then by short trials."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lowasc.combine import softmax
from lowasc.data import Split
from lowasc.errors import CheckError
from lowasc.metrics import clip_log_losses
from lowasc.models import ModelSpec
from lowasc.models.catalogue import OWN
from lowasc.options import split_options
from lowasc.progress import note
from lowasc.training.fitting import fit, validation_logits
from lowasc.training.loop import steps_an_epoch
from lowasc.training.planning import Plan, resolve_model
from lowasc.training.presets import PRESETS
from lowasc.training.survey import Survey, spread_over
from lowasc.training.task import Task

_SHORT_SECONDS = 2.0
_STEADY_DB, _LIVELY_DB = 12.0, 35.0  # of `Survey.swing_db`; between them, a trial decides
_TRIAL_STEPS = (100, 400)  # at least, at most
_TRIAL_SHARE = 0.1  # of the training's steps, and of any time limit, for each trial
_LEAST_TRIAL_SECONDS = 10
_LEAST_GROUPS = 4  # among the validation clips; fewer cannot tell a better preset from a lucky one
_TRIAL_CLIPS = (2000, 600)  # to train and to validate on
_STANDARD_ERRORS = 2  # by which a trial must beat the first choice, since it is short and validation is small


def likely_presets(survey: Survey) -> list[str]:
    """The presets that may suit the clips, the likeliest first."""
    swing, seconds = survey.swing_db(), survey.typical_seconds
    lively = ["words", "events"] if seconds <= _SHORT_SECONDS else ["events"]
    if swing is None:
        return [*lively, "scenes"]
    note(f"Most clips last {seconds:g} s, and the level swings by {swing:.0f} dB within the livelier ones.")
    if swing < _STEADY_DB:
        return ["scenes"]
    if swing > _LIVELY_DB:
        return lively
    return ["scenes", *lively] if swing**2 < _STEADY_DB * _LIVELY_DB and len(lively) == 1 else [*lively, "scenes"]


def recipe_for(model: str | ModelSpec, survey: Survey) -> str | None:
    """The preset whose front end and settings a named network borrows, if it has none of its own."""
    if isinstance(model, str) and split_options(model)[0].lower() in PRESETS:
        return None
    kind = resolve_model(model)[1].kind
    if kind == "branched":
        return "scenes"
    return likely_presets(survey)[0] if kind in (OWN, "bcresnet", "tfsepnet", "sliding") else None


def choose_plan(
    plan_of: Callable[[str], Plan], survey: Survey, split: Split, classes: Sequence[str], deadline: float | None
) -> Plan:
    """The likeliest preset that meets the budget, unless another clearly beats it in a short trial."""
    plans, refusals = [], []
    for name in likely_presets(survey):
        try:
            plans.append(plan_of(name))
        except CheckError as refusal:
            refusals.append(refusal)
    if not plans:
        raise refusals[0]
    first = plans[0]
    examples = survey.examples(first.front_end.clip_seconds)
    steps = round(_TRIAL_SHARE * first.schedule.epochs * steps_an_epoch(examples, first.schedule.batch_size))
    seconds = None if deadline is None else _TRIAL_SHARE * (deadline - time.monotonic())
    train, validation = spread_over(split.train, _TRIAL_CLIPS[0]), spread_over(split.validation, _TRIAL_CLIPS[1])
    names, groups = np.unique([clip.group or clip.name for clip in validation], return_inverse=True)
    hurried = steps < _TRIAL_STEPS[0] or (seconds is not None and seconds < _LEAST_TRIAL_SECONDS)
    if len(plans) == 1 or hurried or len(names) < _LEAST_GROUPS:
        return first
    sample = Split(tuple(train), tuple(validation), ())
    losses = [_trial(plan, sample, classes, survey, min(steps, _TRIAL_STEPS[1]), seconds) for plan in plans]
    best = int(np.argmin([loss.mean() for loss in losses]))
    # One speaker's or place's clips rise and fall together, so groups are what is counted.
    gains = np.bincount(groups, losses[0] - losses[best]) / np.bincount(groups)
    return plans[best] if gains.mean() > _STANDARD_ERRORS * gains.std(ddof=1) / len(gains) ** 0.5 else first


def _trial(
    plan: Plan, split: Split, classes: Sequence[str], survey: Survey, steps: int, seconds: float | None
) -> NDArray[np.float64]:
    """Each validation clip's log loss after a short training, weighted so that their mean is the macro log loss.

    The seed is always 0, so that a series of seeds trains one preset.
    """
    task = Task.of(split, classes, plan.front_end, plan.schedule, seconds=survey.seconds)
    epochs = max(1, round(steps / steps_an_epoch(len(task.train.targets), plan.schedule.batch_size)))
    schedule = plan.schedule.changed({"epochs": epochs, "quantised_epochs": 0, "keep": "last"})
    deadline = None if seconds is None else time.monotonic() + seconds
    network = fit(plan.model, replace(task, schedule=schedule, stage="", deadline=deadline)).classifier
    targets = task.validation.source_targets
    weights = 1 / np.bincount(targets)[targets]
    losses = clip_log_losses(softmax(validation_logits(network, task)[0]), targets) * weights / weights.mean()
    note(f"A short trial of {plan.name} gives a validation log loss of {losses.mean():.3f}.")
    return losses
