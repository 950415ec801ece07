"""Build a project, run it on one input, and say what it costs."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from firmware_export.project.application import Application
from firmware_export.project.files import read_project
from firmware_export.project.running import DEFAULT_PIECE, Decisions, run_events
from firmware_export.run import DEFAULT_FLASH, LayerProfile, Memory, build, how_to_get_tools, missing_tools
from firmware_export.run.network import NetworkRun
from firmware_export.targets import MACHINES
from lowasc.deploy.trials import Takes, Trial, prepare_trial
from lowasc.errors import InputError
from lowasc.options import look_up

REAL_TIME_LOAD = 0.8  # the rest is left for interrupts and the user's own code
_LARGEST_PIECE = 2**20  # samples


@dataclass(frozen=True)
class Decision:
    seconds: float | None  # at which its clip ends
    label: str | None  # None if the level gate found the clip quiet
    probabilities: dict[str, float]


@dataclass(frozen=True)
class HeardEvent:
    """Its times are the ends of two clips: the first that showed it, and the first after that which did not."""

    label: str
    start_seconds: float
    end_seconds: float
    peak: float  # the highest smoothed probability


@dataclass(frozen=True, repr=False)
class Emulation:
    """Counts are emulated, and cycles follow a model. Both are for one decision or invocation, or a whole stream."""

    machine: str
    takes: Takes
    output: list[float]  # flat and in their own type: the first clip's outputs, or those of each invocation in turn
    label: str | None  # of the first clip
    decisions: tuple[Decision, ...]
    instructions: int | None  # None on the host
    cycles: int | None  # None on the host and the M55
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
    flash_model: str = "none"
    wait_cycles: int | None = None  # the part of `cycles` that waits for flash
    invocations: int = 1
    events: tuple[HeardEvent, ...] = ()  # of a stream

    def __repr__(self) -> str:
        names = ("machine", "label", "instructions", "cycles", "load", "ram_bytes", "flash_bytes")
        facts = ", ".join(f"{name}={getattr(self, name)!r}" for name in names if getattr(self, name) is not None)
        return f"Emulation({facts}, {len(self.decisions)} decision(s), {len(self.events)} event(s))"


def emulate(
    project: str | Path,
    *inputs: str | Path,
    machine: str | None = None,
    clock_mhz: float = 80.0,
    flash_model: str = DEFAULT_FLASH,
    clip_seconds: float | None = None,
    piece: int = DEFAULT_PIECE,
    stream: bool = False,
    cycles: bool = True,
    profile: bool = True,
) -> Emulation:
    """Run a project on one audio file, on a .npy file for each input of its network, or with no input on noise.

    `machine` defaults to the project's target; to the host if that is portable or its tools are missing.
    Audio is padded or cut to one clip, as in training, unless `stream` asks for every decision on the recording.
    It is pushed `piece` samples at a time. An array with one more leading axis than the input holds that many
    invocations on one state. `clip_seconds` gives the load of a model without a front end.
    """
    folder, paths = Path(project), [Path(path) for path in inputs]
    if not (0 < clock_mhz < math.inf and (clip_seconds is None or 0 < clip_seconds < math.inf)):
        raise InputError("the clock and the clip's length must be positive")
    if not 0 < piece <= _LARGEST_PIECE:
        raise InputError(f"a piece must be 1 to {_LARGEST_PIECE:,} samples")
    opened = read_project(folder)
    application = opened.application
    machine, notes = _choose_machine(application.network.target, machine)
    trial = prepare_trial(folder, application, paths, piece=piece, stream=stream)
    with build(opened.sources, machine, flash=flash_model) as program:
        run = trial.run(program, cycles=cycles, profile=profile)
        has_events = isinstance(run, Decisions) and trial.is_stream and opened.has_events
        events = run_events(program, application, run.probabilities[0]).tolist() if has_events else []  # type: ignore[union-attr]
    costs, seconds, classes = run.costs, clip_seconds or trial.seconds, application.metadata.classes
    load = costs.cycles / (seconds * clock_mhz * 1e6) if costs.cycles and seconds else None
    if costs.cycles and not seconds:
        notes.append("--clip-seconds says how much audio one input stands for, which gives the load")
    if costs.instructions and seconds and cycles and not costs.cycles:
        rough = costs.instructions / (seconds * clock_mhz * 1e6)
        notes.append(f"this core has no model of cycles; at one cycle an instruction, the load would be {rough:.1%}")
    output, decisions = _output(application, run), _decisions(application, trial, run)
    label = classes[int(np.argmax(output[: len(classes)]))] if classes else None
    return Emulation(
        machine=machine,
        takes=trial.takes,
        output=output,
        label=decisions[0].label if decisions else label,
        decisions=decisions,
        instructions=costs.instructions,
        cycles=costs.cycles,
        costliest_push_instructions=costs.costliest_push,
        costliest_push_cycles=costs.costliest_push_cycles,
        ram_bytes=costs.ram_bytes,
        memory=costs.memory,
        flash_bytes=costs.flash_bytes,
        layers=costs.layers,
        clock_mhz=clock_mhz,
        load=load,
        real_time=None if load is None else load <= REAL_TIME_LOAD,
        notes=(*trial.notes, *notes),
        flash_model=flash_model,
        wait_cycles=costs.wait_cycles,
        invocations=len(run.outputs[0]) if isinstance(run, NetworkRun) else 1,
        events=tuple(
            HeardEvent(classes[label], application.timing.clip_end(start), application.timing.clip_end(end), peak)
            for label, start, end, peak in events
        ),
    )


def _choose_machine(target: str, asked: str | None) -> tuple[str, list[str]]:
    if asked is not None:
        return look_up(asked, {name: name for name in MACHINES}, "machine"), []
    if target == "portable":
        return "host", ["the host counts no instructions; a core such as --machine cortex-m4 does"]
    if missing := missing_tools(target):
        cause = f"the portable kernels ran on this computer, which lacks {', '.join(missing)}"
        return "host", [f"{cause}; {how_to_get_tools(target)}"]
    return target, []


def _output(application: Application, run: Decisions | NetworkRun) -> list[float]:
    if isinstance(run, Decisions):
        return run.outputs[0, : None if application.has_own_state else 1].ravel().tolist()
    return [value for arrays in zip(*run.outputs, strict=True) for array in arrays for value in array.ravel().tolist()]


def _decisions(application: Application, trial: Trial, run: Decisions | NetworkRun) -> tuple[Decision, ...]:
    if isinstance(run, NetworkRun):
        return ()
    classes, count = application.metadata.classes, None if trial.is_stream else 1
    rows = zip(run.labels[0, :count].tolist(), run.probabilities[0, :count].tolist(), strict=True)
    return tuple(
        Decision(
            application.timing.clip_end(index) if application.takes_audio else None,
            classes[label] if label >= 0 else None,
            dict(zip(classes, probabilities, strict=True)),
        )
        for index, (label, probabilities) in enumerate(rows)
    )
