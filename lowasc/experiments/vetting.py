"""Finding a recipe's mistakes, and its hopeless candidates, before any work starts."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lowasc.data import Dataset, Split, split_dataset
from lowasc.errors import CheckError, InputError
from lowasc.experiments.actions import board_of
from lowasc.experiments.jobs import Job
from lowasc.experiments.recipe import SPLIT_OPTIONS
from lowasc.options import Precision, widest
from lowasc.rules import rules_named

if TYPE_CHECKING:
    from lowasc.training.planning import Plan
    from lowasc.training.survey import Survey

_PLANNED = ("features", "epochs", "settings", "rules", "precision", "prune", "sparsity")


def missing_files(jobs: Sequence[Job]) -> list[str]:
    paths = {
        value: key
        for job in jobs
        for key, value in (job.options | job.options.get("settings", {})).items()
        if isinstance(value, Path)
    } | {file: "models or teacher_file" for job in jobs for file in job.files}
    return [f"{key}: there is no {path}" for path, key in paths.items() if not path.exists()]


def vet(
    jobs: Sequence[Job], waiting: Sequence[Job], dataset: Dataset, split: Split
) -> tuple[list[str], dict[str, str]]:
    """Every mistake in the `waiting` jobs, and why each system that cannot meet its budget is dropped."""
    mistakes: dict[str, str] = {}  # the first job that has each
    dropped: dict[str, str] = {}
    planner = _Planner(jobs, dataset, split)
    if first := next((job for job in waiting if job.kind == "system"), None):
        planner.survey(first)
    for job in waiting:
        try:
            if job.kind == "system":
                planner.plan(job)
            elif job.kind == "export":
                planner.check_export(job)
            elif job.kind == "submission":
                _check_submission(job.options)
                for name in job.needs:
                    planner.shipped_precision(name, "int8" if rules_named(job.options["rules"]).int8_only else None)
        except CheckError as error:
            dropped[job.name] = " ".join(str(error).split("\n")[:2]).replace("   ", ": ")
        except InputError as error:
            mistakes.setdefault(str(error), job.name)
    return [f"{name}: {mistake}" for mistake, name in mistakes.items()], dropped


class _Planner:
    def __init__(self, jobs: Sequence[Job], dataset: Dataset, split: Split) -> None:
        self._jobs, self._dataset, self._split = {job.name: job for job in jobs}, dataset, split
        self._surveys: dict[str, Survey] = {}
        self._subsets: set[Path] = set()
        self._plans: dict[str, Plan] = {}  # by their options, since seeds share one

    def survey(self, job: Job) -> "Survey":
        """It names the unusable clips. Only where they are .npy files does it depend on the job."""
        from lowasc.training.survey import Survey

        features = job.options["features"] if self._split.train[0].holds_features else None
        if repr(features) not in self._surveys:
            self._surveys[repr(features)] = Survey.of(self._split, features)
        return self._surveys[repr(features)]

    def plan(self, job: Job) -> "Plan":
        from lowasc.training import plan_training
        from lowasc.training.choosing import likely_presets, recipe_for
        from lowasc.training.workflow import of_device

        options = job.options
        if options["device"]:
            of_device(self._split, options["device"], self._dataset)
        if (subset := options["subset"]) and subset not in self._subsets:
            split_dataset(self._dataset, **{name: options[name] for name in SPLIT_OPTIONS})
            self._subsets.add(subset)
        if options["model"] is None and options.get("start_from"):
            return self.plan(self._origin(job))
        key = repr([options.get(name) for name in ("model", "board", *_PLANNED)])
        if key not in self._plans:
            self._plans[key] = plan_training(
                options["model"] or likely_presets(self.survey(job))[0],
                recipe=options["model"] and recipe_for(options["model"], self.survey(job)),
                classes=len(self._dataset.classes),
                survey=self.survey(job),
                board=board_of(options),
                **{name: options[name] for name in _PLANNED if name in options},
            )
        if options["teacher"]:
            self._plans[key].check_teachable()
        return self._plans[key]

    def _origin(self, job: Job) -> Job:
        origin = self._jobs[job.options["start_from"]]
        if origin.kind != "system":
            raise InputError(f"it cannot start from the fusion {origin.name}")
        return origin

    def check_export(self, job: Job) -> None:
        precision = self.shipped_precision(job.needs[0], job.options["precision"])
        if precision == "float16" and job.options["target"] == "tflite-micro":
            raise InputError("TFLite Micro cannot run float16; give the export other `precisions`")

    def shipped_precision(self, name: str, wanted: Precision | None) -> Precision | None:
        """In which a system or fusion ships. Any candidate of a fusion may be chosen, so each must be able to."""
        from lowasc.models.catalogue import classifier_type

        job, plans = self._jobs[name], {}
        for member in job.needs if job.kind == "fusion" else [name]:
            with suppress(CheckError, InputError):  # its own job is dropped, or has the mistake
                plans[member] = self.plan(self._jobs[member])
        if job.kind == "fusion":
            wanted = wanted or ("int8" if rules_named(job.options["rules"]).int8_only else None)
        precision = wanted or widest(plan.precision for plan in plans.values()) if plans else None
        for member, plan in plans.items():
            classifier, who = classifier_type(plan.model), member if member == name else f"{name}'s member {member}"
            if not classifier.exportable:
                raise InputError(f"{who} cannot be exported; distil it into a network")
            if precision not in classifier.precisions:
                raise InputError(f"{who} can ship only in {' or '.join(classifier.precisions)}")
        return precision


def _check_submission(options: Mapping[str, Any]) -> None:
    from lowasc.submission import check_submission

    check_submission(*options["systems"], **{key: options[key] for key in ("rules", "about", "evaluation", "report")})
