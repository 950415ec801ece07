"""All that is decided before the first epoch: the model, its input, its settings, and how it meets the budget."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from lowasc.errors import InputError
from lowasc.features import FrontEnd, front_end_named
from lowasc.models import MODELS, ModelSpec, model_named
from lowasc.options import Precision, look_up, split_options
from lowasc.rules import Rules, rules_named
from lowasc.training.budget import Candidate, FirmwareLimits, meet_budget, widest_mobile
from lowasc.training.fitting import FITTERS, is_network
from lowasc.training.presets import PRESETS, Preset
from lowasc.training.schedule import Schedule

Features = str | Mapping[str, Any] | FrontEnd


@dataclass(frozen=True)
class Plan:
    name: str
    model: ModelSpec
    front_end: FrontEnd
    schedule: Schedule
    rules: Rules
    precision: Precision
    zeros: int = 0  # weights to prune

    def check_teachable(self) -> None:
        if not is_network(self.model):
            raise InputError(f"only a network can learn from a teacher, and {self.name} is none")


def plan_training(
    model: str | ModelSpec,
    *,
    classes: int,
    clip_seconds: float,
    features: Features | None = None,
    epochs: int | None = None,
    settings: Mapping[str, Any] | None = None,
    rules: str | Rules | None = None,
    precision: Precision | None = None,
    prune: bool = False,
    board: FirmwareLimits | None = None,
) -> Plan:
    """Resolve names and presets, without reading audio. Raises CheckError if the model cannot meet the budget."""
    preset, spec = _preset(model)
    front_end = front_end_named(preset.features if features is None else features, clip_seconds=clip_seconds)
    schedule = preset.schedule.changed({**(settings or {}), **({} if epochs is None else {"epochs": epochs})})
    if (prune and spec.kind in FITTERS) or (schedule.quantised_epochs and not is_network(spec)):
        raise InputError(f"pruning and quantisation-aware tuning are for the small networks, not for {spec.kind}")
    if schedule.quantised_epochs and precision not in (None, "int8"):
        raise InputError(f"quantisation-aware tuning prepares for int8, not for {precision}")
    if schedule.quantised_epochs or board:
        precision = precision or "int8"
    rules = rules_named(preset.rules if rules is None else rules)
    candidate = Candidate(spec, front_end, classes, rules, precision or preset.precision, board)
    if spec.kind == "mobile" and "width" not in spec.options:
        candidate = replace(candidate, model=widest_mobile(candidate))
    name = model if isinstance(model, str) else model.kind
    return Plan(name, candidate.model, front_end, schedule, rules, *meet_budget(candidate, name, prune=prune))


def _preset(model: str | ModelSpec) -> tuple[Preset, ModelSpec]:
    if isinstance(model, ModelSpec):
        return Preset(model.kind), model
    name, options = split_options(model)
    preset = look_up(name, {**{known: Preset(known) for known in MODELS}, **PRESETS}, "model")
    return preset, model_named(model_named(preset.model).with_options(**options))
