"""Build a project, run it on one input, and say what it costs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from firmware_export.project.application import Application
from firmware_export.project.files import read_project
from firmware_export.project.running import DEFAULT_PIECE, Decisions, run_audio, run_features
from firmware_export.project.self_test import trial_audio, trial_inputs
from firmware_export.run import HOW_TO_GET_ARM_TOOLS, Costs, LayerProfile, Machine, Memory, build, missing_arm_tools
from firmware_export.run.network import NetworkRun, run_built_network
from lowasc.deploy.inputs import front_end_of, read_pcm, read_tensors
from lowasc.errors import InputError
from lowasc.options import look_up

REAL_TIME_LOAD = 0.8  # the rest is left for interrupts, flash wait states and the user's own code
_LARGEST_PIECE = 2**20  # samples


@dataclass(frozen=True)
class Decision:
    seconds: float | None  # of audio heard by then
    label: str
    probabilities: dict[str, float]


@dataclass(frozen=True)
class Emulation:
    """Counts are emulated and cycles estimated. Both are for one decision, or for a whole stream."""

    machine: Machine
    takes: Literal["audio", "features", "tensors"]
    output: list[float]  # the network's outputs for the first clip: flat, and in their own type
    label: str | None  # of the first clip
    decisions: tuple[Decision, ...]
    instructions: int | None  # None on the host
    cycles: int | None  # on the M4 alone
    costliest_push_instructions: int | None
    costliest_push_cycles: int | None
    ram_bytes: int
    memory: Memory
    flash_bytes: int
    layers: tuple[LayerProfile, ...]
    clock_mhz: float
    load: float | None  # the part of the processor's time that it takes at that clock
    real_time: bool | None
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Trial:
    takes: Literal["audio", "features", "tensors"]
    run: Callable[..., Decisions | NetworkRun]  # takes the program
    seconds: float | None  # of audio that the counts cover


def emulate(
    project: str | Path,
    *inputs: str | Path,
    machine: Machine | None = None,
    clock_mhz: float = 80.0,
    clip_seconds: float | None = None,
    piece: int = DEFAULT_PIECE,
    stream: bool = False,
    cycles: bool = True,
    profile: bool = True,
) -> Emulation:
    """Run a project on one audio file, on a .npy file for each input of its network, or with no input on noise.

    `machine` defaults to the project's target; to the host if that is portable or the Arm tools are missing.
    Audio is padded or cut to one clip, as in training, unless `stream` asks for every decision on the recording.
    It is pushed `piece` samples at a time. `clip_seconds` gives the load of a model without a front end.
    """
    folder, paths = Path(project), [Path(path) for path in inputs]
    if not (0 < clock_mhz < math.inf and (clip_seconds is None or 0 < clip_seconds < math.inf)):
        raise InputError("the clock and the clip's length must be positive")
    if not 0 < piece <= _LARGEST_PIECE:
        raise InputError(f"a piece must be 1 to {_LARGEST_PIECE:,} samples")
    opened = read_project(folder)
    application = opened.application
    machine, notes = _choose_machine(application.network.target, machine)
    trial = _prepare(folder, application, paths, piece=piece, stream=stream)
    if not paths:
        notes.append("no input was given, so it ran on synthetic noise")
    elif trial.takes != "tensors" and not stream:
        notes += _note_length(paths[0], front_end_of(application.metadata.inputs[0], folder).clip_seconds)
    if application.metadata.inputs and trial.takes != "audio":
        notes.append("the costs leave out the front end")
    with build(opened.sources, machine) as program:
        run = trial.run(program, cycles=cycles, profile=profile)
    return _report(application, trial, run, machine, clock_mhz, clip_seconds or trial.seconds, stream, notes)


def _choose_machine(target: str, asked: Machine | None) -> tuple[Machine, list[str]]:
    machines: dict[str, Machine] = {name: name for name in get_args(Machine)}
    if asked is not None:
        machine = look_up(asked, machines, "machine")
        if (target, machine) == ("cortex-m55", "cortex-m4"):
            raise InputError("a cortex-m55 project needs Helium, which the cortex-m4 lacks")
        return machine, []
    if target == "portable":
        return "host", ["the host counts no instructions; --machine cortex-m4 does"]
    if missing := missing_arm_tools():
        cause = f"the portable kernels ran on this computer, which lacks {', '.join(missing)}"
        return "host", [f"{cause}; {HOW_TO_GET_ARM_TOOLS}"]
    return machines[target], []


def _note_length(path: Path, clip_seconds: float) -> list[str]:
    from lowasc.io.audio import audio_seconds

    if (seconds := audio_seconds(path)) <= clip_seconds:
        return []
    return [f"it heard {clip_seconds:g} s of the recording's {seconds:.4g} s; from PCM, --stream hears all"]


def _prepare(folder: Path, application: Application, paths: Sequence[Path], *, piece: int, stream: bool) -> _Trial:
    network = application.network
    is_audio = any(path.suffix.lower() not in (".npy", ".npz") for path in paths)
    if is_audio and len(paths) > 1:
        raise InputError("give one audio file; `lowasc predict` takes many")
    if stream and not (is_audio and application.takes_audio):
        raise InputError("--stream needs an audio file, and a project that takes audio")
    if application.takes_audio and (is_audio or not paths):
        return _audio_trial(application, paths[0] if paths else None, piece=piece, stream=stream)
    front_ends = [front_end_of(description, folder) for description in application.metadata.inputs]
    seconds = front_ends[0].clip_seconds if front_ends else None
    if application.takes_audio:
        seconds = application.decision_samples / application.audio.sample_rate
    if not is_audio:
        tensors = read_tensors(paths, network.inputs) if paths else [trial_inputs(port)[:1] for port in network.inputs]
        return _Trial("tensors", partial(run_built_network, network=network, inputs=tensors), seconds)
    if not front_ends:
        raise InputError(f"{folder}: has no front end for {paths[0]}; give a .npy file, or generate it with --features")
    features = [front_end.compute(front_end.read(paths[0]))[None] for front_end in front_ends]
    return _Trial("features", partial(run_features, application=application, features=features), seconds)


def _audio_trial(application: Application, path: Path | None, *, piece: int, stream: bool) -> _Trial:
    audio, period = application.audio, application.decision_samples
    pcm = read_pcm(path, audio, whole=stream)[None] if path else trial_audio(audio.clip_samples)
    warm_up, counted = 0, pcm.shape[1] if stream else period
    if not stream and period < audio.clip_samples:
        # Not all the overlapping clips run before the first decision, so count from there to the second.
        pcm, warm_up = np.hstack([pcm, pcm[:, :period]]), audio.clip_samples
    run = partial(run_audio, application=application, pcm=pcm, piece=piece, warm_up=warm_up)
    return _Trial("audio", run, counted / audio.sample_rate)


def _report(
    application: Application,
    trial: _Trial,
    run: Decisions | NetworkRun,
    machine: Machine,
    clock_mhz: float,
    seconds: float | None,
    stream: bool,
    notes: list[str],
) -> Emulation:
    costs: Costs = run.costs
    if isinstance(run, Decisions):
        output, decisions = run.outputs[0, 0].tolist(), _decisions(application, run)[: None if stream else 1]
    else:
        output, decisions = [value for array in run.outputs for value in array.ravel().tolist()], ()
    load = costs.cycles / (seconds * clock_mhz * 1e6) if costs.cycles and seconds else None
    if costs.cycles and not seconds:
        notes.append("--clip-seconds says how much audio one input stands for, which gives the load")
    if costs.instructions and seconds and machine == "cortex-m55":
        rough = costs.instructions / (seconds * clock_mhz * 1e6)
        notes.append(f"only the M4 has a cycle estimate; at one cycle an instruction, the load would be {rough:.1%}")
    push, instructions = costs.costliest_push, costs.instructions
    classes = application.metadata.classes
    return Emulation(
        machine=machine,
        takes=trial.takes,
        output=output,
        label=classes[int(np.argmax(output))] if classes else None,
        decisions=decisions,
        instructions=instructions,
        cycles=costs.cycles,
        costliest_push_instructions=push,
        costliest_push_cycles=round(push * costs.cycles / instructions)
        if push and costs.cycles and instructions
        else None,
        ram_bytes=costs.ram_bytes,
        memory=costs.memory,
        flash_bytes=costs.flash_bytes,
        layers=costs.layers,
        clock_mhz=clock_mhz,
        load=load,
        real_time=None if load is None else load <= REAL_TIME_LOAD,
        notes=tuple(notes),
    )


def _decisions(application: Application, run: Decisions) -> tuple[Decision, ...]:
    classes, decisions = application.metadata.classes, []
    for index, (label, probabilities) in enumerate(zip(run.labels[0], run.probabilities[0].tolist(), strict=True)):
        seconds = None
        if application.takes_audio:
            heard = application.audio.clip_samples + index * application.decision_samples
            seconds = heard / application.audio.sample_rate
        decisions.append(Decision(seconds, classes[label], dict(zip(classes, probabilities, strict=True))))
    return tuple(decisions)
