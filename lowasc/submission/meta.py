"""A system's meta.yaml, from the entrant's file, the audit and the development scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from lowasc.data.evaluation import Score, Scores
from lowasc.matching import match_classes
from lowasc.progress import note
from lowasc.submission.about import About
from lowasc.submission.forms import MAX_ABBREVIATION, Form
from lowasc.submission.shipping import Shipped


def meta_text(
    label: str, about: About, form: Form, models: Sequence[Shipped], scores: Mapping[str, Scores | None]
) -> str:
    """`scores` is by subset. Of several models, the largest figures are reported."""
    number = int(label[-1])
    facts = about.facts(number)
    description: dict[str, Any] = dict.fromkeys(form.description) | dict(models[-1].description)
    description |= about.description | facts.description
    if str(count := description.get("ensemble_method_subsystem_count")).isdecimal():
        description["ensemble_method_subsystem_count"] = int(str(count))
    figures = [_complexity(model) for model in models]
    results = {subset: _results(subset_scores, form) for subset, subset_scores in scores.items()}
    meta = {
        "submission": {
            "label": label,
            "name": facts.name or label,
            "abbreviation": facts.abbreviation or f"{label.partition('_')[0][: MAX_ABBREVIATION - 2]}_{number}",
            "authors": [
                author.model_dump(exclude={"corresponding"})
                | ({"corresponding": True} if author is about.contact else {})
                for author in about.authors
            ],
        },
        "system": {
            "description": description,
            "complexity": {
                key: max(figure[key] for figure in figures) for key in (*form.complexity, *form.further_complexity)
            },
            **(
                {"energy_consumption": facts.energy_consumption.model_dump()}
                if form.energy and facts.energy_consumption
                else {}
            ),
            "external_datasets": [dataset.model_dump() for dataset in about.external_datasets],
            "source_code": about.source_code,
        },
        "results": {"development_dataset": results if form.subsets else results[""]},
    }
    return yaml.safe_dump(meta, sort_keys=False, allow_unicode=True, width=120)


def _complexity(model: Shipped) -> dict[str, Any]:
    return {
        "total_parameters": model.verdict.parameters,
        "total_parameters_non_zero": model.verdict.nonzero_parameters,
        "model_size": round(model.verdict.size_bytes / 1024, 2),
        "total_model_size": model.verdict.size_bytes,
        "memory_use": model.ram_bytes,
        "macs": model.macs,
    }


def _results(scores: Scores | None, form: Form) -> dict[str, Any]:
    results = {"overall": scores and _score(scores), "class_wise": scores and _each(form.classes, scores.by_class)}
    return results | ({"device_wise": scores and _each(form.devices, scores.by_device)} if form.devices else {})


def _each(names: Sequence[str], scores: Mapping[str, Score]) -> dict[str, Any] | None:
    """The validators take all the names or none."""
    places, values = match_classes(names, list(scores)), list(scores.values())
    if absent := [name for name, place in zip(names, places, strict=True) if place is None]:
        note(f"note: no development clip is of {', '.join(absent)}, so that breakdown of the results is left empty")
        return None
    return {name: _score(values[place or 0]) for name, place in zip(names, places, strict=True)}


def _score(score: Score) -> dict[str, float]:
    return {"accuracy": round(100 * score.accuracy, 2), "logloss": round(score.log_loss, 4)}
