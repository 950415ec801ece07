"""All that is decided before the first epoch: the model, its input, its settings, and how it meets the budget."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from lowasc.errors import InputError
from lowasc.features import FrontEnd, front_end_named, name_of
from lowasc.models import MODELS, ModelSpec, model_named, own_model
from lowasc.options import Precision, look_up, split_options
from lowasc.rules import Rules, rules_named
from lowasc.training.budget import Candidate, FirmwareLimits, meet_budget, with_fitting_width
from lowasc.training.compression import Compression, Pattern
from lowasc.training.fitting import FITTERS, is_network
from lowasc.training.loop import crop_frames, steps_an_epoch, takes_frames
from lowasc.training.presets import PRESETS, Preset
from lowasc.training.schedule import Schedule
from lowasc.training.survey import Features, Survey


@dataclass(frozen=True, repr=False)
class Plan:
    name: str
    model: ModelSpec
    front_end: FrontEnd
    schedule: Schedule
    rules: Rules
    precision: Precision
    compression: Compression

    def __repr__(self) -> str:
        return f"Plan({self.as_options()})"

    def as_options(self) -> str:
        """What was decided, as options of `lowasc train`. They repeat it beside any others that were given."""
        model = self.name
        if "width" in self.model.options and "width" not in split_options(model)[1]:
            model += f"{',' if ':' in model else ':'}width={self.model.options['width']}"
        epochs = ["--epochs", str(self.schedule.epochs)] if is_network(self.model) else []
        return shlex.join(["--model", model, "--features", name_of(self.front_end), *epochs])

    def check_teachable(self) -> None:
        if not is_network(self.model):
            raise InputError(f"only a network can learn from a teacher, and {self.name} is none")


def plan_training(
    model: str | ModelSpec,
    *,
    classes: int,
    clip_seconds: float = 10.0,
    survey: Survey | None = None,
    recipe: str | None = None,
    features: Features | None = None,
    epochs: int | None = None,
    settings: Mapping[str, Any] | None = None,
    rules: str | Rules | None = None,
    precision: Precision | None = None,
    prune: bool = False,
    sparsity: str | None = None,
    board: FirmwareLimits | None = None,
) -> Plan:
    """Resolve names and presets, without reading audio. Raises CheckError if the model cannot meet the budget.

    A `survey` of the data takes the place of `clip_seconds`, and fits the rate and the epochs to it. `recipe` names a
    preset whose front end and settings `model` is to borrow.
    """
    preset, spec = resolve_model(model)
    if recipe is not None:
        preset = replace(PRESETS[recipe], precision=preset.precision)
    front_end = _front_end(preset, features, survey, clip_seconds)
    schedule = preset.schedule.changed(settings or {})
    if epochs is None and "epochs" not in map(str.lower, settings or ()) and survey:
        epochs = preset.epochs_for(steps_an_epoch(survey.examples(front_end.clip_seconds), schedule.batch_size))
    schedule = schedule if epochs is None else schedule.changed({"epochs": epochs})
    pattern = None if sparsity is None else Pattern.named(sparsity)
    if ((prune or pattern) and spec.kind in FITTERS) or (schedule.quantised_epochs and not is_network(spec)):
        raise InputError(f"pruning and quantisation-aware tuning are for the small networks, not for {spec.kind}")
    if schedule.quantised_epochs and precision not in (None, "int8", "int4"):
        raise InputError(f"quantisation-aware tuning prepares for int8 or int4, not for {precision}")
    if schedule.quantised_epochs or board:
        precision = precision or "int8"
    rules = rules_named(preset.rules if rules is None else rules)
    candidate = Candidate(spec, front_end, classes, rules, precision or preset.precision, board, pattern)
    if not prune or spec.kind == "mobile":
        candidate = with_fitting_width(candidate)
    if is_network(spec) and schedule.crop_seconds and schedule.crop_seconds == preset.schedule.crop_seconds:
        schedule = schedule.changed({"crop_seconds": _crop_that_fits(candidate, schedule.crop_seconds)})
    name = model if isinstance(model, str) else str(model.options.get("name", model.kind))
    return Plan(name, candidate.model, front_end, schedule, rules, *meet_budget(candidate, name, prune=prune))


def resolve_model(model: str | ModelSpec) -> tuple[Preset, ModelSpec]:
    if isinstance(model, ModelSpec):
        return Preset(model.kind), model
    if own := own_model(model):
        return Preset(own.kind), own
    name, options = split_options(model)
    preset = look_up(name, {**{known: Preset(known) for known in MODELS}, **PRESETS}, "model")
    return preset, model_named(model_named(preset.model).with_options(**options))


def _crop_that_fits(candidate: Candidate, seconds: float) -> float | None:
    """A preset's crop, doubled until the network takes it. None, for whole clips, if it takes nothing shorter."""
    network, front_end = candidate.untrained().members[0].classifier, candidate.front_end
    while frames := crop_frames(front_end, seconds):
        if takes_frames(network, front_end, frames):
            return seconds
        seconds *= 2
    return None


def _front_end(preset: Preset, features: Features | None, survey: Survey | None, clip_seconds: float) -> FrontEnd:
    if survey:
        clip_seconds = survey.covering_seconds if preset.covers_clips else survey.typical_seconds
    clip_seconds = min(clip_seconds, preset.longest_seconds)
    if features is not None:
        return front_end_named(features, clip_seconds=clip_seconds)
    return front_end_named(preset.features, clip_seconds=clip_seconds, data_rate=survey.sample_rate if survey else None)
