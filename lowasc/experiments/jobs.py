"""The jobs that a recipe stands for, each after those that it needs."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import product
from pathlib import Path
from typing import Any

from lowasc.errors import InputError
from lowasc.experiments.recipe import COLUMN_OPTIONS, SPLIT_OPTIONS, Grid, ModelChoice, Recipe
from lowasc.experiments.record import Kind
from lowasc.options import look_up
from lowasc.rules import NO_RULES, rules_named

MAX_SYSTEMS = 10_000
_LONGEST_NAME = 80
_FOLDERS = {"system": "systems", "fusion": "fusions", "export": "exports"}


@dataclass(frozen=True)
class Job:
    name: str
    kind: Kind
    options: dict[str, Any]  # keyword arguments of the library function, in which other jobs stand by name
    needs: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()  # those that the options name within their text

    @property
    def path(self) -> str:
        return f"{_FOLDERS[self.kind]}/{self.name}" if self.kind in _FOLDERS else self.name

    @property
    def chooses(self) -> bool:
        """Whether it can do without some of what it needs."""
        return self.kind == "fusion" and not self.options["keep_all"]


def jobs_of(recipe: Recipe) -> list[Job]:
    count = sum(grid.size for grid in recipe.systems)
    if count > MAX_SYSTEMS:
        raise InputError(f"the grids hold {count:,} systems, and the limit is {MAX_SYSTEMS:,}")
    grids = [(grid, list(_points(grid))) for grid in recipe.systems]
    systems = [name for _, points in grids for name, _ in points]
    fusions = [_slug(fusion.name) for fusion in recipe.fusions]
    groups = [_slug(grid.name) for grid in recipe.systems if grid.name]
    if repeated := [name for name, uses in Counter([*systems, *fusions, *groups]).items() if uses > 1]:
        raise InputError(f"{repeated[0]!r} names two things; give each grid or fusion a `name` of its own")
    names = _Names(
        {name: (name,) for name in (*systems, *fusions)}
        | {_slug(grid.name): tuple(name for name, _ in points) for grid, points in grids if grid.name}
    )
    jobs = [_system_job(recipe, grid, name, point, names) for grid, points in grids for name, point in points]
    for name, fusion in zip(fusions, recipe.fusions, strict=True):
        members = names.all(fusion.members) or tuple(systems)
        if nested := [member for member in members if member in fusions]:
            raise InputError(f"{name}: the fusion {nested[0]!r} cannot be a member of another")
        rules = fusion.rules or recipe.rules
        objective = fusion.objective or rules_named(recipe.rules if rules == NO_RULES.name else rules).ranked_by
        options = {**fusion.model_dump(exclude={"name", "members"}), "rules": rules, "objective": objective}
        jobs.append(Job(name, "fusion", options, members))
    exports = {job.name: job for job in _export_jobs(recipe, names)}
    return _in_order([*jobs, *exports.values(), *_submission_jobs(recipe, names)])


@dataclass(frozen=True)
class _Names:
    """The name of a grid stands for all of its systems."""

    known: dict[str, tuple[str, ...]]

    def all(self, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(found for name in names for found in look_up(_slug(name), self.known, "system")))

    def one(self, name: str) -> str:
        first, *others = self.all([name])
        if others:
            raise InputError(f"{name!r} is a grid of {1 + len(others)} systems; name one of them, such as {first!r}")
        return first


@dataclass(frozen=True)
class _Point:
    model: ModelChoice | None
    features: Any
    settings: dict[str, Any]
    seed: int


def _points(grid: Grid) -> Iterator[tuple[str, _Point]]:
    """A name depends on its own point alone, so a grid can grow without renaming what is finished."""
    front_ends: Sequence[Any] = grid.features or [None]
    models: Sequence[ModelChoice | None] = grid.models or [None]
    for model, features, table, seed in product(models, front_ends, grid.settings, grid.seeds):
        for values in product(*table.values()):
            settings = dict(zip(table, values, strict=True))
            varied = {key: value for key, value in settings.items() if len(table[key]) > 1 or len(grid.settings) > 1}
            written = model.written if model else "chosen"
            words = (grid.name, written, _spelt(features), _spelt(varied), seed and f"seed{seed}")
            yield _slug(" ".join(filter(None, words))), _Point(model, features, settings, seed)


def _spelt(choice: dict[str, Any] | str | None) -> str | None:
    return " ".join(f"{key}={value}" for key, value in choice.items()) if isinstance(choice, dict) else choice


def _system_job(recipe: Recipe, grid: Grid, name: str, point: _Point, names: _Names) -> Job:
    teachers = [names.one(teacher) for teacher in grid.teacher]
    origins = [names.one(grid.start_from)] if grid.start_from else []
    responses = {"impulse_responses": grid.impulse_responses} if grid.impulse_responses else {}
    every_teacher = [*teachers, *(file.located for file in grid.teacher_file), *grid.teacher_hub]
    options = {
        **recipe.model_dump(include={"data", *SPLIT_OPTIONS}),
        **grid.model_dump(include={"epochs", "precision", "prune", "refit", "board", "device"}),
        **grid.model_dump(include={"subset", "minutes", "unlabelled", "sparsity"}, exclude_none=True),
        **{"model": point.model and point.model.located, "features": point.features, "seed": point.seed},
        **{
            "settings": point.settings | responses,
            "rules": grid.rules or recipe.rules,
            "teacher": every_teacher or None,
        },
        **({"start_from": origins[0]} if origins else {}),
        **_columns(recipe),
    }
    files = tuple(file for choice in (point.model, *grid.teacher_file) if choice for file in choice.files)
    return Job(name, "system", options, tuple(dict.fromkeys([*teachers, *origins])), files)


def _columns(recipe: Recipe) -> dict[str, str]:
    return recipe.model_dump(include=COLUMN_OPTIONS, exclude_none=True)


def _export_jobs(recipe: Recipe, names: _Names) -> Iterator[Job]:
    for export in recipe.exports:
        precisions: Sequence[Any] = export.precisions or [None]
        for system, precision in product(names.all(export.systems), precisions):
            options = {"precision": precision, "target": export.firmware, "data": recipe.data, **_columns(recipe)}
            yield Job(
                "+".join(filter(None, (system, precision or "tflite", export.firmware))), "export", options, (system,)
            )


def _submission_jobs(recipe: Recipe, names: _Names) -> Iterator[Job]:
    if submission := recipe.submission:
        entries = [
            {part: names.one(name) for part, name in entry.items()} if isinstance(entry, dict) else names.one(entry)
            for entry in submission.systems
        ]
        needs = (name for entry in entries for name in (entry.values() if isinstance(entry, dict) else [entry]))
        options = {**submission.model_dump(), "systems": entries, "rules": recipe.rules}
        name = "submission.output.csv" if recipe.rules == "dcase2025" else "submission.zip"
        yield Job(name, "submission", options, tuple(dict.fromkeys(needs)))


def _in_order(jobs: list[Job]) -> list[Job]:
    by_name = {job.name: job for job in jobs}
    sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(by_name, ()))
    for job in jobs:
        sorter.add(job.name, *job.needs)
    try:
        return [by_name[name] for name in sorter.static_order()]
    except CycleError as error:
        raise InputError(f"these need each other in a circle: {', '.join(error.args[1])}") from None


def _slug(text: str) -> str:
    """A name that is safe as a folder's."""
    slug = re.sub(r"[^\w.=]+", "-", text.lower()).strip("-.")
    if not slug or len(slug) > _LONGEST_NAME:
        return slug[: _LONGEST_NAME - 8] + hashlib.sha256(text.encode()).hexdigest()[:8]
    return slug
