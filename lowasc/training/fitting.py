"""Fitting any kind of classifier, and making a calibrated system of it."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from importlib import import_module
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize_scalar

from lowasc.calibration import fit_temperature
from lowasc.combine import softmax
from lowasc.data import Clip
from lowasc.metrics import macro_log_loss
from lowasc.models import ModelSpec
from lowasc.models.base import Classifier, logits_in_batches
from lowasc.options import Precision
from lowasc.predictions import Predictions
from lowasc.system import Member, Samples, System
from lowasc.system_format import Part, TrainingRecord
from lowasc.training import microphones
from lowasc.training.loop import fit_network, new_network
from lowasc.training.task import Fitted, Labelled, Task, sample_indices

# The kinds that the loop does not fit alone: a module of this package, and its function (ModelSpec, Task) -> Fitted.
FITTERS = {
    "gmm": ("mixtures", "fit_gmm"),
    "svm": ("classical", "fit_svm"),
    "bls": ("classical", "fit_broad"),
    "fcnn": ("dsm", "fit_fcnn"),
    "segment": ("dsm", "fit_segment_model"),
}
_SHARPEST = 3  # the most by which judging clips may lower the temperature that their windows give


def is_network(model: ModelSpec) -> bool:
    """Whether gradient descent trains all of it, so that it can be taught and tuned."""
    return model.kind not in FITTERS or model.kind == "fcnn"


def fit(model: ModelSpec, task: Task) -> Fitted:
    if model.kind in FITTERS:
        module, function = FITTERS[model.kind]
        return getattr(import_module(f"lowasc.training.{module}"), function)(model, task)
    network = new_network(model, task)
    return Fitted(model, network, fit_network(network, task))


def go_on(fitted: Fitted, task: Task) -> Fitted:
    """A copy of a network, trained further. Its history follows on from the first."""
    network = deepcopy(fitted.classifier)
    history = fit_network(network, task)
    later = (epoch.model_copy(update={"epoch": len(fitted.history) + epoch.epoch}) for epoch in history)
    return Fitted(fitted.model, network, (*fitted.history, *later))


def validation_logits(classifier: Classifier, task: Task) -> tuple[NDArray[np.float32], float]:
    """Each validation clip's calibrated logits, and the temperature that made them so."""
    validation = task.validation
    logits = logits_in_batches(classifier, validation.features, task.normalisation.apply)
    temperature = task.temperature or fit_temperature(logits, validation.targets)
    if not task.temperature and len(validation.sources) < len(logits):
        # A window that misses the event says nothing of its clip's class, so clips are judged and not windows.
        def loss(log_temperature: float) -> float:
            return macro_log_loss(
                softmax(validation.pool(logits / math.exp(log_temperature))), validation.source_targets
            )

        bounds = (math.log(temperature / _SHARPEST), math.log(temperature))
        temperature = math.exp(minimize_scalar(loss, bounds=bounds, method="bounded").x)
    return validation.pool(logits / temperature), temperature


def calibrated_system(
    fitted: Fitted,
    task: Task,
    test: Sequence[Clip] = (),
    *,
    name: str = "",
    precision: Precision = "float16",
    refitted: Fitted | None = None,
    seconds: Mapping[Clip, float] | None = None,
) -> System:
    """Calibrate on the validation clips, which scales the classifier in place, and predict the test clips.

    `refitted` was trained on the validation clips as well. It ships, with the temperature found for `fitted`.
    """
    if fitted.model.options.get("output") == "coarse":
        task, test = _relabelled(task, test, cast(list[str], fitted.model.options["groups"]))
        seconds = None
    validation = task.validation
    logits, temperature = validation_logits(fitted.classifier, task)
    shipped = refitted or fitted
    shipped.classifier.scale_logits(1 / temperature)
    tested = Labelled.of(test, task.classes, task.front_end, seconds) if test else None
    held_out = tested if refitted and tested else validation
    samples = Samples(_calibration(task), held_out.features[sample_indices(held_out)])
    settings = task.schedule.model_dump(mode="json", exclude={"impulse_responses"})
    settings |= {"seed": task.seed, "distilled": task.teacher is not None, "refitted": refitted is not None}
    record = TrainingRecord(name=name, settings=settings, temperature=temperature, history=shipped.history)
    member = Member(task.front_end, task.normalisation, shipped.model, shipped.classifier, samples, record)
    tables: dict[Part, Predictions] = {"validation": _table(validation, task, logits)}
    if tested:
        tables["test"] = _table(tested, task, tested.pool(member.logits(tested.features)))
    member.classifier.cpu()
    clips: dict[Part, tuple[Clip, ...]] = {
        "train": task.train.sources,
        "validation": validation.sources,
        "test": tuple(test),
    }
    return System(task.classes, (member,), precision=precision, clips=clips, tables=tables)


def _calibration(task: Task) -> NDArray[np.float32]:
    """Training clips to set int8's ranges by. Some pass microphones, whose colours would otherwise be clipped."""
    features = task.train.features[sample_indices(task.train)]
    responses, _ = microphones.for_training(task.schedule, task.front_end)
    if responses is not None:
        drawn = responses[np.arange(len(features[::2])) % len(responses)]
        features[::2] = microphones.heard_through(features[::2], drawn, task.front_end).numpy()
    return features


def _relabelled(task: Task, test: Sequence[Clip], groups: Sequence[str]) -> tuple[Task, list[Clip]]:
    """The task and the test clips with each class replaced by its coarse group."""
    group_of, classes = dict(zip(task.classes, groups, strict=True)), tuple(sorted(set(groups)))

    def regroup(clips: Sequence[Clip]) -> list[Clip]:
        return [replace(clip, label=group_of[str(clip.label)]) for clip in clips]

    train, validation = (
        Labelled.of(regroup(part.sources), classes, task.front_end) for part in (task.train, task.validation)
    )
    return replace(task, classes=classes, train=train, validation=validation), regroup(test)


def _table(part: Labelled, task: Task, logits: ArrayLike) -> Predictions:
    return Predictions.from_logits([clip.name for clip in part.sources], task.classes, logits)
