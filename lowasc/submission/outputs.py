"""A system's output table and development scores. In 2025 each clip goes to the model of its device."""

from collections.abc import Mapping, Sequence

import numpy as np

from lowasc.data import Clip
from lowasc.data.evaluation import Scores, evaluate
from lowasc.errors import InputError, listed
from lowasc.predictions import Predictions
from lowasc.progress import note
from lowasc.submission.forms import GENERAL_MODEL, Form
from lowasc.submission.shipping import Shipped


def outputs_of(model: Shipped, clips: Sequence[Clip]) -> Predictions:
    table = model.model.table
    if table is None:
        return model.predictions(clips)
    return table if isinstance(table, Predictions) else Predictions.read(table)


def tidied(table: Predictions, names: Sequence[str], form: Form) -> Predictions:
    """The form's rows and columns, with sums of 1 and the arg max for a label."""
    table = table.aligned(names, form.classes)
    if table.stated is not None and (count := np.count_nonzero(table.stated != table.decisions)):
        note(f"note: {table.source}: the label of {count:,} rows was not their likeliest class, and is so now")
    sums = table.probabilities.sum(axis=1, keepdims=True)
    probabilities = table.probabilities / np.where(abs(sums - 1) > 1e-6, sums, 1)
    return Predictions(table.filenames, table.classes, probabilities, stated=table.stated)


def _routes(models: Mapping[str, Shipped], clips: Sequence[Clip]) -> dict[str, list[Clip]]:
    """Each clip goes to its device's model or, where there is none, to the general one."""
    routes: dict[str, list[Clip]] = {}
    for clip in clips:
        routes.setdefault(str(clip.device) if clip.device in models else GENERAL_MODEL, []).append(clip)
    if GENERAL_MODEL in routes and GENERAL_MODEL not in models:
        devices = sorted({str(clip.device) for clip in routes[GENERAL_MODEL]})
        raise InputError(f"no model is given for the device {listed(devices)}; add `{GENERAL_MODEL}=MODEL`")
    return routes


def _joined(tables: Sequence[Predictions]) -> Predictions:
    names, classes = tuple(name for table in tables for name in table.filenames), tables[0].classes
    return Predictions(names, classes, np.concatenate([t.aligned(t.filenames, classes).probabilities for t in tables]))


def table_by_device(models: Mapping[str, Shipped], clips: Sequence[Clip], form: Form) -> Predictions:
    routes = _routes(models, clips)
    for part in models.keys() - routes:
        note(f"note: no evaluation clip goes to the model for {part}")
    tables = [tidied(outputs_of(models[part], own), [clip.name for clip in own], form) for part, own in routes.items()]
    return _joined(tables).aligned([clip.name for clip in clips], form.classes)


def scores_by_device(
    models: Mapping[str, Shipped], tested: Sequence[Clip] | None
) -> tuple[Scores | None, dict[str, Scores]]:
    """On the development test clips: the whole entry's scores, and each model's on those that go to it."""
    routes = _routes(models, tested or ())
    tables = {part: table for part, own in routes.items() if (table := models[part].development_outputs(own))}
    overall = evaluate(_joined(list(tables.values())), tested) if tested and len(tables) == len(routes) else None
    return overall, {part: evaluate(table, routes[part]) for part, table in tables.items()}
