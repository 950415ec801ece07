"""Predictions made by a project's own C, on this computer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from firmware_export.project.application import Application
from firmware_export.project.files import read_project
from firmware_export.project.running import run_audio, run_features
from firmware_export.run import Program, build
from lowasc.data import Clip
from lowasc.data.windows import Windows, cut_windows, regular_windows
from lowasc.deploy.inputs import front_end_of, read_pcm, with_context
from lowasc.errors import InputError
from lowasc.features import FrontEnd
from lowasc.features.extraction import as_excerpt, compute_excerpts
from lowasc.io.workers import map_in_order, worker_count
from lowasc.predictions import Predictions
from lowasc.progress import progress_bar

_BATCH_SAMPLES = 2**23  # in one run of the program


@dataclass(frozen=True)
class ProjectListener:
    """A project in the place of a model: `predict(ProjectListener("firmware"), "clips")`."""

    folder: str | Path

    def __call__(self, clips: Sequence[Clip], *, timeline: bool, hop: float | None) -> tuple[Predictions, np.ndarray]:
        folder = Path(self.folder)
        project = read_project(folder)
        application, metadata = project.application, project.application.metadata
        if not metadata.inputs:
            raise InputError(f"{folder}: has no front end, so it cannot hear audio; generate it with --features")
        front_ends = [front_end_of(description, folder) for description in metadata.inputs]
        is_stream = application.takes_audio and application.is_continuous
        if is_stream and hop is not None:
            period = application.timing.period_seconds
            raise InputError(f"{folder}: decides every {period:.4g} s, as it was generated to; give no --hop")
        with build(project.sources) as program:
            if is_stream:
                windows, values = _streamed(program, application, clips)
            else:
                if application.takes_audio and timeline:
                    hop = hop or application.timing.period_seconds
                windows = cut_windows(clips, *front_ends, hop=hop, name_all=timeline)
                values = np.concatenate(list(_clip_by_clip(program, application, front_ends, windows.clips)))
        values = values.astype(np.float64)
        if metadata.output != "sigmoid":
            values /= np.maximum(values.sum(1, keepdims=True), 0.5)  # in int8, each was rounded; in quiet, all are 0
        if not timeline and application.has_own_state and metadata.output == "sigmoid":
            values = np.maximum.reduceat(values, windows.counts.cumsum() - windows.counts)  # a detector fires briefly
        elif not timeline:
            values = windows.mean(values)
        names = tuple(clip.name for clip in (windows.clips if timeline else clips))
        independent = metadata.output == "sigmoid" or application.options.gate_db is not None
        table = Predictions(names, metadata.classes, values, independent=independent)
        return table, windows.owners if timeline else np.arange(len(clips))


def _streamed(program: Program, application: Application, clips: Sequence[Clip]) -> tuple[Windows, np.ndarray]:
    """Every decision on each recording, as a board would make them."""
    timing, values, batch = application.timing, list[np.ndarray](), list[np.ndarray]()

    def run_batch() -> None:
        longest = max(map(len, batch))  # silence after a recording's end changes no earlier decision
        pcm = np.stack([np.pad(samples, (0, longest - len(samples))) for samples in batch])
        rows = zip(run_audio(program, application, pcm).probabilities, batch, strict=True)
        values.extend(row[: timing.decisions_in(len(samples))] for row, samples in rows)
        advance(len(batch))
        batch.clear()

    with progress_bar("Predicting", len(clips)) as advance:
        for samples in map_in_order(partial(_recording, application), clips, workers=worker_count(None)):
            if batch and (len(batch) + 1) * max(len(samples), *map(len, batch)) > _BATCH_SAMPLES:
                run_batch()
            batch.append(samples)
        run_batch()
    counts = list(map(len, values))
    length = timing.clip / timing.sample_rate
    return regular_windows(clips, counts, length=length, hop=timing.period_seconds), np.concatenate(values)


def _recording(application: Application, clip: Clip) -> np.ndarray:
    pcm = read_pcm(clip.path, application.audio, whole=True, onset=clip.onset, offset=clip.offset)
    return with_context(pcm, application.timing)


def _clip_by_clip(
    program: Program, application: Application, front_ends: Sequence[FrontEnd], clips: Sequence[Clip]
) -> Iterator[np.ndarray]:
    size = max(1, _BATCH_SAMPLES // max(front_end.clip_samples for front_end in front_ends))
    batches = [clips[start : start + size] for start in range(0, len(clips), size)]
    read = partial(_pcm_of, application) if application.takes_audio else partial(_features_of, front_ends)
    run = run_audio if application.takes_audio else run_features
    with progress_bar("Predicting", len(clips)) as advance:
        for inputs in map_in_order(read, batches, workers=worker_count(None)):
            probabilities = run(program, application, inputs).probabilities[:, 0]  # type: ignore[arg-type]
            advance(len(probabilities))
            yield probabilities


def _pcm_of(application: Application, clips: Sequence[Clip]) -> np.ndarray:
    return np.stack([read_pcm(clip.path, application.audio, onset=clip.onset, offset=clip.offset) for clip in clips])


def _features_of(front_ends: Sequence[FrontEnd], clips: Sequence[Clip]) -> list[np.ndarray]:
    return [compute_excerpts(front_end, list(map(as_excerpt, clips))) for front_end in front_ends]
