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
from lowasc.data.windows import cut_windows
from lowasc.deploy.inputs import front_end_of, read_pcm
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
        if application.takes_audio and timeline:
            hop = hop or application.decision_seconds
        windows = cut_windows(clips, *front_ends, hop=hop, name_all=timeline)
        with build(project.sources) as program:
            values = np.concatenate(list(_clip_by_clip(program, application, front_ends, windows.clips)), dtype=float)
        independent = metadata.output == "sigmoid"
        if not independent:
            values /= values.sum(1, keepdims=True)  # in int8, each was rounded to 1/256
        names = tuple(clip.name for clip in (windows.clips if timeline else clips))
        table = Predictions(
            names, metadata.classes, values if timeline else windows.mean(values), independent=independent
        )
        return table, windows.owners if timeline else np.arange(len(clips))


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
