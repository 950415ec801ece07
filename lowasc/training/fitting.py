"""Fitting any kind of classifier, and making a calibrated system of it."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import cast

from numpy.typing import ArrayLike

from lowasc.data import Clip
from lowasc.models import ModelSpec
from lowasc.models.base import logits_in_batches
from lowasc.options import Precision
from lowasc.predictions import Predictions
from lowasc.system import Member, Samples, System
from lowasc.system_format import Part, TrainingRecord
from lowasc.training.calibration import fit_temperature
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


def is_network(model: ModelSpec) -> bool:
    """Whether gradient descent trains all of it, so that it can be taught and tuned."""
    return model.kind not in FITTERS or model.kind == "fcnn"


def fit(model: ModelSpec, task: Task, *, zeros: int = 0) -> Fitted:
    if model.kind in FITTERS:
        module, function = FITTERS[model.kind]
        return getattr(import_module(f"lowasc.training.{module}"), function)(model, task)
    network = new_network(model, task)
    return Fitted(model, network, fit_network(network, task, zeros=zeros))


def calibrated_system(
    fitted: Fitted,
    task: Task,
    test: Sequence[Clip] = (),
    *,
    name: str = "",
    precision: Precision = "float16",
    refitted: Fitted | None = None,
) -> System:
    """Calibrate on the validation clips, which scales the classifier in place, and predict the test clips.

    `refitted` was trained on the validation clips as well. It ships, with the temperature found for `fitted`.
    """
    if fitted.model.options.get("output") == "coarse":
        task, test = _relabelled(task, test, cast(list[str], fitted.model.options["groups"]))
    validation = task.validation
    logits = logits_in_batches(fitted.classifier, validation.features, task.normalisation.apply)
    temperature = fit_temperature(logits, validation.targets)
    shipped = refitted or fitted
    shipped.classifier.scale_logits(1 / temperature)
    tested = Labelled.of(test, task.classes, task.front_end) if test else None
    held_out = tested if refitted and tested else validation
    samples = Samples(*(part.features[sample_indices(part)] for part in (task.train, held_out)))
    settings = task.schedule.model_dump(mode="json", exclude={"impulse_responses"})
    settings |= {"seed": task.seed, "distilled": task.teacher is not None, "refitted": refitted is not None}
    record = TrainingRecord(name=name, settings=settings, temperature=temperature, history=fitted.history)
    member = Member(task.front_end, task.normalisation, shipped.model, shipped.classifier, samples, record)
    tables: dict[Part, Predictions] = {"validation": _table(validation, task, logits / temperature)}
    if tested:
        tables["test"] = _table(tested, task, member.logits(tested.features))
    member.classifier.cpu()
    clips: dict[Part, tuple[Clip, ...]] = {
        "train": task.train.clips,
        "validation": validation.clips,
        "test": tuple(test),
    }
    return System(task.classes, (member,), precision=precision, clips=clips, tables=tables)


def _relabelled(task: Task, test: Sequence[Clip], groups: Sequence[str]) -> tuple[Task, list[Clip]]:
    """The task and the test clips with each class replaced by its coarse group."""
    group_of, classes = dict(zip(task.classes, groups, strict=True)), tuple(sorted(set(groups)))

    def regroup(clips: Sequence[Clip]) -> list[Clip]:
        return [replace(clip, label=group_of[str(clip.label)]) for clip in clips]

    train, validation = (
        Labelled.of(regroup(part.clips), classes, task.front_end) for part in (task.train, task.validation)
    )
    return replace(task, classes=classes, train=train, validation=validation), regroup(test)


def _table(part: Labelled, task: Task, logits: ArrayLike) -> Predictions:
    return Predictions.from_logits([clip.name for clip in part.clips], task.classes, logits)
