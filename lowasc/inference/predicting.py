"""Audio files, folders and lists to an output table, on all cores and in bounded memory."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from lowasc.combine import softmax
from lowasc.data import Clip, find_clips
from lowasc.data.windows import cut_windows
from lowasc.errors import InputError, listed
from lowasc.features.extraction import Excerpt, as_excerpt, compute_excerpts
from lowasc.inference.predictors import Model, Predictor, locate_model, open_predictor
from lowasc.io.workers import map_in_order, worker_count
from lowasc.predictions import Predictions, check_table_output
from lowasc.progress import note, progress_bar

if TYPE_CHECKING:
    from lowasc.inference.sliding import SlidingFile

_TASK_VALUES = 2**17  # of features that a worker holds at once
_TASK_CLIPS = 40


class Listener(Protocol):
    """A model that reads and cuts the audio itself. It gives the table, and for each row the index of its clip."""

    def __call__(
        self, clips: Sequence[Clip], *, timeline: bool, hop: float | None
    ) -> tuple[Predictions, np.ndarray]: ...


def predict(
    model: "Model | Listener",
    *sources: str | Path | Clip,
    output: str | Path | None = None,
    timeline: bool = False,
    hop: float | None = None,
    slide: bool = True,
    for_device: Mapping[str, Model] | None = None,
    workers: int | None = None,
) -> Predictions:
    """Class probabilities for the audio in `sources`, also written to `output` as a DCASE output table.

    `model` is a system, a .tflite file that `export` made, or the name of a shipped model. A recording longer than the
    model's clip is heard whole, in windows that start every `hop` seconds (by default, end to end). It gets one row,
    the mean of its windows, or with `timeline` a row for each, named like `night.wav#t=10,20`.
    A .tflite file's timeline of overlapping windows is that of its sliding firmware, unless `slide` is false.

    `for_device` gives some recording devices a model of their own. `model` takes the clips of all the others.
    """
    if hop is not None and not 0 < hop < math.inf:
        raise InputError(f"the hop must be a positive number of seconds, not {hop}")
    paths = [source for source in sources if not isinstance(source, Clip)]
    models = {"": model, **{device.strip().lower(): own for device, own in (for_device or {}).items()}}
    inputs = [*paths, *(locate_model(own) for own in models.values() if isinstance(own, str | Path))]
    if output is not None:
        check_table_output(output, inputs=inputs)
    clips = [*(source for source in sources if isinstance(source, Clip)), *find_clips(paths)]
    if not clips:
        raise InputError("there is no audio to predict: give audio files, folders or lists")
    run = partial(_predict, timeline=timeline, hop=hop, slide=slide, workers=worker_count(workers))
    if len(models) == 1:
        table, _ = run(model, clips)
    else:
        routes = _routes(clips, models)
        parts = {device: run(models[device], [clips[row] for row in rows]) for device, rows in routes.items()}
        table = _in_order_of_clips(parts, routes)
    if output is not None:
        table.write(output, inputs=inputs)
    return table


def _predict(
    model: "Model | Listener", clips: Sequence[Clip], *, timeline: bool, hop: float | None, slide: bool, workers: int
) -> tuple[Predictions, np.ndarray]:
    """The table, and for each of its rows the index of the clip."""
    if callable(model):
        return model(clips, timeline=timeline, hop=hop)
    with open_predictor(model) as predictor:
        if timeline and slide and hop and (sliding := _sliding_file(model, predictor, clips, hop)):
            windows, values = sliding.timeline(predictor, clips, partial(_outputs, workers=workers))
        else:
            windows = cut_windows(clips, *predictor.front_ends, hop=hop, name_all=timeline)
            values = _outputs(predictor, windows.clips, workers=workers)
    values = values.astype(np.float64)
    if predictor.output == "logits":
        values = softmax(values)
    elif predictor.output == "softmax":
        values /= values.sum(1, keepdims=True)  # in int8, each was rounded to 1/256
    if not timeline and (long := [clip.name for clip, count in zip(clips, windows.counts, strict=True) if count > 1]):
        length = max(front_end.clip_seconds for front_end in predictor.front_ends)
        note(f"note: rows are the mean over {length:g} s windows, which --timeline lists, for {listed(long, limit=3)}")
        values = windows.mean(values)
    names = tuple(clip.name for clip in (windows.clips if timeline else clips))
    table = Predictions(names, predictor.classes, values, independent=predictor.output == "sigmoid")
    return table, windows.owners if timeline else np.arange(len(clips))


def _sliding_file(model: Model, predictor: Predictor, clips: Sequence[Clip], hop: float) -> "SlidingFile | None":
    overlaps = hop < predictor.front_ends[0].clip_seconds and not any(clip.holds_features for clip in clips)
    if not (overlaps and isinstance(model, str | Path) and (path := locate_model(model)).is_file()):
        return None
    from lowasc.inference.sliding import SlidingFile

    if (sliding := SlidingFile.open(path, hop)) and not math.isclose(period := sliding.timing.period_seconds, hop):
        note(
            f"note: windows start every {period:.4g} s, as in this model's firmware; --no-slide keeps the hop as given"
        )
    return sliding


def _routes(clips: Sequence[Clip], models: Mapping[str, object]) -> dict[str, list[int]]:
    """The indices of each device's clips. Those of devices without a model of their own are under ""."""
    devices = [(clip.device or "").lower() for clip in clips]
    if not any(devices):
        raise InputError("no clip says which device recorded it; give a list with a column `device` or `source_label`")
    routes = defaultdict(list)
    for row, device in enumerate(devices):
        routes[device if device in models else ""].append(row)
    if idle := [device for device in models if device and device not in routes]:
        found = listed(sorted(set(devices) - {""}), limit=12)
        note(f"note: no clip is from {listed(idle)}; the clips' devices are {found}")
    return routes


def _in_order_of_clips(
    parts: Mapping[str, tuple[Predictions, np.ndarray]], routes: Mapping[str, list[int]]
) -> Predictions:
    first = next(iter(parts.values()))[0]
    names, values, places = list[str](), [], []
    for device, (table, owners) in parts.items():
        try:
            values.append(table.aligned(table.filenames, first.classes).probabilities)
        except InputError:
            whose = f"device {device}" if device else "the other devices"
            raise InputError(f"the model for {whose} has other classes: {listed(table.classes)}") from None
        names += table.filenames
        places.append(np.array(routes[device])[owners])
    order = np.argsort(np.concatenate(places), kind="stable")
    independent = any(table.independent for table, _ in parts.values())
    return Predictions(
        tuple(names[row] for row in order), first.classes, np.concatenate(values)[order], independent=independent
    )


def _outputs(predictor: Predictor, clips: Sequence[Clip], *, workers: int) -> np.ndarray:
    """Each worker takes a few clips all the way from files to outputs, so only names and outputs travel."""
    values = sum(math.prod(front_end.shape) for front_end in predictor.front_ends)
    size = max(1, min(_TASK_VALUES // values, _TASK_CLIPS, len(clips) // workers))
    tasks = [[as_excerpt(clip) for clip in clips[start : start + size]] for start in range(0, len(clips), size)]
    results = []
    with progress_bar("Predicting", len(clips)) as advance:
        for outputs in map_in_order(partial(_run_task, predictor), tasks, workers=workers if predictor.on_cpu else 1):
            results.append(outputs)
            advance(len(outputs))
    return np.concatenate(results)


def _run_task(predictor: Predictor, excerpts: list[Excerpt]) -> np.ndarray:
    return predictor.run([compute_excerpts(front_end, excerpts) for front_end in predictor.front_ends])
