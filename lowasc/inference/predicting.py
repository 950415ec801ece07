"""Audio files, folders and lists to an output table, on all cores and in bounded memory."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lowasc.combine import softmax
from lowasc.data import Clip, check_audio, find_clips, segment_name
from lowasc.errors import InputError, listed
from lowasc.features.extraction import Excerpt, as_excerpt, compute_excerpts
from lowasc.inference.predictors import Predictor, open_predictor
from lowasc.io.workers import map_in_order, worker_count
from lowasc.predictions import Predictions, check_table_output
from lowasc.progress import note, progress_bar

if TYPE_CHECKING:
    from lowasc.system import System

LONG_RECORDING = 1.5  # times the model's clip; anything shorter is cut to one clip, as in training
MAX_WINDOWS = 5_000_000

_TASK_VALUES = 2**17  # of features that a worker holds at once
_TASK_CLIPS = 40
_OPEN_PREDICTORS: dict[int, Predictor] = {}  # forked workers inherit these, so that no task carries its model


def predict(
    model: "str | Path | System",
    *sources: str | Path | Clip,
    output: str | Path | None = None,
    timeline: bool = False,
    hop: float | None = None,
    workers: int | None = None,
) -> Predictions:
    """Class probabilities for the audio in `sources`, also written to `output` as a DCASE output table.

    `model` is a system, a .tflite file that `export` made, or the name of a shipped model. A long recording is heard
    whole, in windows of the model's clip length that start every `hop` seconds (by default, end to end). It gets one
    row, the mean of its windows, or with `timeline` a row for each, named like `night.wav#t=10,20`.
    """
    if hop is not None and not 0 < hop < math.inf:
        raise InputError(f"the hop must be a positive number of seconds, not {hop}")
    if output is not None:
        check_table_output(output)
    paths = [source for source in sources if not isinstance(source, Clip)]
    clips = [*(source for source in sources if isinstance(source, Clip)), *find_clips(paths)]
    if not clips:
        raise InputError("there is no audio to predict: give audio files, folders or lists")
    durations = check_audio(clips, note_lengths=False)
    with open_predictor(model) as predictor:
        length = max(front_end.clip_seconds for front_end in predictor.front_ends)
        if sum(durations) / (hop or length) > MAX_WINDOWS:
            raise InputError(f"the audio makes more than {MAX_WINDOWS:,} windows; give a longer hop or less audio")
        groups = [
            _windows(clip, seconds, length=length, hop=hop or length)
            if timeline or seconds >= LONG_RECORDING * length
            else [clip]
            for clip, seconds in zip(clips, durations, strict=True)
        ]
        windows = [window for group in groups for window in group]
        logits = _logits(predictor, windows, workers=worker_count(workers))
    if timeline or len(windows) == len(clips):
        table = Predictions.from_logits(
            [clip.name for clip in (windows if timeline else clips)], predictor.classes, logits
        )
    else:
        counts = np.array([len(group) for group in groups])
        means = np.add.reduceat(softmax(logits), counts.cumsum() - counts) / counts[:, None]
        table = Predictions(tuple(clip.name for clip in clips), predictor.classes, means)
        long = listed([clip.name for clip, count in zip(clips, counts, strict=True) if count > 1], limit=3)
        note(f"note: rows are the mean over {length:g} s windows, which --timeline lists, for {long}")
    if output is not None:
        table.write(output)
    return table


def _windows(clip: Clip, seconds: float, *, length: float, hop: float) -> list[Clip]:
    """Windows over all of a clip. The last ends where the clip does, so that it needs no padding."""
    last = max(seconds - length, 0)
    starts = [*np.arange(0, last - 0.01 * min(hop, length), hop).tolist(), last]
    filename = clip.name if clip.onset is None else clip.name.rsplit("#t=", 1)[0]
    windows = []
    for start in starts:
        onset = round((clip.onset or 0) + start, 6)
        offset = round(onset + min(length, seconds), 6)
        windows.append(replace(clip, name=segment_name(filename, onset, offset), onset=onset, offset=offset))
    return windows


def _logits(predictor: Predictor, clips: Sequence[Clip], *, workers: int) -> np.ndarray:
    """Each worker takes a few clips all the way from files to logits, so only names and logits travel."""
    values = sum(math.prod(front_end.shape) for front_end in predictor.front_ends)
    size = max(1, min(_TASK_VALUES // values, _TASK_CLIPS, len(clips) // workers))
    tasks = [[as_excerpt(clip) for clip in clips[start : start + size]] for start in range(0, len(clips), size)]
    key, results = id(predictor), []
    _OPEN_PREDICTORS[key] = predictor
    try:
        with progress_bar("Predicting", len(clips)) as advance:
            for logits in map_in_order(partial(_run_task, key), tasks, workers=workers if predictor.on_cpu else 1):
                results.append(logits)
                advance(len(logits))
    finally:
        del _OPEN_PREDICTORS[key]
    return np.concatenate(results)


def _run_task(key: int, excerpts: list[Excerpt]) -> np.ndarray:
    predictor = _OPEN_PREDICTORS[key]
    return predictor.logits([compute_excerpts(front_end, excerpts) for front_end in predictor.front_ends])
