"""What `emulate` pushes into a project: audio, features or tensors, from the user's files or from noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from firmware_export.project.application import Application
from firmware_export.project.running import Decisions, run_audio, run_features
from firmware_export.project.self_test import trial_audio, trial_inputs
from firmware_export.run.network import NetworkRun, run_built_network
from lowasc.deploy.inputs import front_end_of, read_pcm, read_tensors, with_context
from lowasc.errors import InputError

Takes = Literal["audio", "features", "tensors"]

_NO_INPUT = "no input was given, so it ran on synthetic noise"
_NO_FRONT_END = "the costs leave out the front end"


@dataclass(frozen=True)
class Trial:
    takes: Takes
    run: Callable[..., Decisions | NetworkRun]  # takes the program
    seconds: float | None  # of audio that the counts cover
    notes: Sequence[str]
    is_stream: bool = False


def prepare_trial(folder: Path, application: Application, paths: Sequence[Path], *, piece: int, stream: bool) -> Trial:
    network = application.network
    is_audio = any(path.suffix.lower() not in (".npy", ".npz") for path in paths)
    if is_audio and len(paths) > 1:
        raise InputError("give one audio file; `lowasc predict` takes many, and a project in place of a model")
    if stream and not (is_audio and application.takes_audio):
        raise InputError("--stream needs an audio file, and a project that takes audio")
    if application.takes_audio and (is_audio or not paths):
        return _audio_trial(application, paths[0] if paths else None, piece=piece, stream=stream)
    front_ends = [front_end_of(description, folder) for description in application.metadata.inputs]
    seconds = front_ends[0].clip_seconds if front_ends else None
    if application.takes_audio:
        seconds = application.timing.period_seconds
    if not is_audio:
        tensors = read_tensors(paths, network.inputs) if paths else [trial_inputs(port)[:1] for port in network.inputs]
        notes = [_NO_INPUT] * (not paths) + [_NO_FRONT_END] * bool(front_ends)
        return Trial("tensors", partial(run_built_network, network=network, inputs=tensors), seconds, notes)
    if not front_ends:
        raise InputError(f"{folder}: has no front end for {paths[0]}; give a .npy file, or generate it with --features")
    features = [front_end.compute(front_end.read(paths[0]))[None] for front_end in front_ends]
    notes = [*_note_length(paths[0], front_ends[0].clip_seconds), _NO_FRONT_END]
    return Trial("features", partial(run_features, application=application, features=features), seconds, notes)


def _audio_trial(application: Application, path: Path | None, *, piece: int, stream: bool) -> Trial:
    timing = application.timing
    stream = stream or (path is not None and application.has_own_state)  # which has no clip to stop at
    pcm = (
        with_context(read_pcm(path, application.audio, whole=stream), timing)[None]
        if path
        else trial_audio(timing.first)
    )
    warm_up, counted = 0, pcm.shape[1] if stream else timing.period
    if not stream and (application.is_continuous or timing.period < timing.clip):
        # The work up to the first decision is not that of the later ones, so count from there to the second.
        pcm, warm_up = np.resize(pcm[:, : timing.first], (1, timing.first + timing.period)), timing.first
    run = partial(run_audio, application=application, pcm=pcm, piece=piece, warm_up=warm_up)
    notes = [_NO_INPUT] if path is None else [] if stream else _note_length(path, timing.clip_end(0))
    return Trial("audio", run, counted / timing.sample_rate, notes, stream)


def _note_length(path: Path, clip_seconds: float) -> list[str]:
    from lowasc.io.audio import audio_seconds

    if (seconds := audio_seconds(path)) <= clip_seconds:
        return []
    return [f"it heard {clip_seconds:g} s of the recording's {seconds:.4g} s; from PCM, --stream hears all"]
