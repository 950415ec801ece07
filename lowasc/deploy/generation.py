"""A system or a .tflite file to a C project."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from firmware_export.graph import Graph, read_graph
from firmware_export.ir.ports import LoopBack
from firmware_export.metadata import Metadata
from firmware_export.project.application import Application
from firmware_export.project.events import EventOptions
from firmware_export.project.files import Project, make_project
from firmware_export.project.front_end import Arithmetic
from firmware_export.project.micro import micro_project
from firmware_export.project.options import Layout, ProjectOptions
from firmware_export.project.planning import looped_ports
from firmware_export.run.machines import host_compiler
from firmware_export.targets import TARGETS
from lowasc.deploy.trials import Takes
from lowasc.errors import InputError
from lowasc.inference.events import EventRules, read_event_rules
from lowasc.inference.options import DataOptions
from lowasc.inference.outside import describe_file
from lowasc.io.outputs import check_output_folder, output_folder
from lowasc.options import look_up

if TYPE_CHECKING:
    from lowasc.options import Precision
    from lowasc.system import System

RUNTIME = "tflite-micro"  # the target that uses another's kernels


@dataclass(frozen=True, repr=False)
class Firmware:
    path: Path
    target: str
    header: str  # the file to include, within `path`
    takes: Takes
    classes: tuple[str, ...]
    files: tuple[str, ...]
    notes: tuple[str, ...]
    sample_rate: int | None = None  # Hz, if it takes audio
    clip_seconds: float | None = None
    decision_seconds: float | None = None
    arena_bytes: int | None = None  # for TFLite Micro
    ram_bytes: int | None = None  # estimates, for the other targets; `emulate` measures them
    flash_bytes: int | None = None
    stateful: bool = False  # whether the model itself remembers earlier invocations
    unstreamed: Mapping[str, str] = field(default_factory=dict)  # why a layer holds a whole clip, by its name

    def __repr__(self) -> str:
        period = f", decides every {self.decision_seconds:.4g} s" if self.decision_seconds else ""
        return (
            f"Firmware({str(self.path)!r} for {self.target}: takes {self.takes}, {len(self.classes)} classes{period})"
        )


def firmware(
    source: "str | Path | System",
    *,
    output: str | Path,
    target: str = "portable",
    prefix: str = "model",
    precision: "Precision | None" = None,
    layout: Layout = "cmake",
    gain_db: float = 0.0,
    arithmetic: Arithmetic = "auto",
    microphone: str | None = None,
    decision_seconds: float | None = None,
    slide: bool = True,
    gate_db: float | None = None,
    events: str | Path | EventRules | None = None,
    threshold: float | None = None,
    smooth_seconds: float | None = None,
    hold_off_seconds: float | None = None,
    weights_section: str | None = None,
    ram_bytes: int | None = None,
    flash_bytes: int | None = None,
    loop_back: LoopBack = (),
    features: str | None = None,
    normalisation: str | Path | None = None,
    standardise: bool | None = None,
    classes: str | Path | Sequence[str] | None = None,
    time_axis: int | None = None,
    calibration: str | Path | None = None,
    fold: int | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    self_test: bool = True,
) -> Firmware:
    """Write a C project for a system, a .tflite file or a shipped model such as `esc10`.

    A system is exported first, as `precision`: by default int8, or floating point where it has no integer form.
    `gain_db` scales the audio, and `decision_seconds` sets the time between decisions (by default, one clip).
    `arithmetic` is the front end's, and `microphone` adds a converter from the board's samples.
    Overlapping clips share their work, unless `slide` is false. Below a peak level of `gate_db`, the network rests.
    `events` is a file from `set_thresholds`. It gives the interval, the gate and the rules for events, where no other
    option does.
    `loop_back` keeps outputs as the next invocation's inputs: "auto", or pairs of their places in the file.
    The options from `features` to `split_column` describe an outside model, as they do for `export`.
    """
    target = look_up(target, {name: name for name in (*TARGETS, RUNTIME)}, "target")
    layout = look_up(layout, {name: name for name in get_args(Layout)}, "layout")
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", prefix):
        raise InputError(f"the prefix {prefix!r} must be a letter, followed by letters, digits and underscores")
    rules = EventRules(threshold=EventOptions.threshold) if events is None else read_event_rules(events)
    options = ProjectOptions(
        gain_db=gain_db,
        arithmetic=look_up(arithmetic, {name: name for name in get_args(Arithmetic)}, "arithmetic"),
        microphone=microphone,
        decision_seconds=rules.decision_seconds if decision_seconds is None else decision_seconds,
        slide=slide,
        gate_db=rules.gate_db if gate_db is None else gate_db,
        ram_bytes=ram_bytes,
        flash_bytes=flash_bytes,
        events=_overridden(rules.options, threshold, smooth_seconds, hold_off_seconds),
        weights_section=weights_section,
    )
    if target == RUNTIME and (options != ProjectOptions() or layout != "cmake" or loop_back):
        raise InputError(f"the options for audio, events, memory, state and layout need a target other than {RUNTIME}")
    output = Path(output)
    described = {"features": features, "normalisation": normalisation, "standardise": standardise, "classes": classes}
    columns = {"label_column": label_column, "group_column": group_column, "split_column": split_column}
    outside = DataOptions.given(calibration, time_axis=time_axis, fold=fold, **described, **columns)  # type: ignore[arg-type]
    inputs = [source, events, *outside.files]
    check_output_folder(output, kind="firmware project", inputs=inputs)
    name, content, graph, notes = _open(source, precision, target)
    try:
        loops = looped_ports(graph, loop_back)
        model = describe_file(graph, content, outside, loops=loops)
        metadata, notes = model.metadata, [*notes, *model.notes]
        if target == RUNTIME:
            files, result = _for_runtime(output, content, metadata, prefix, notes)
        else:
            if self_test and not host_compiler():
                self_test = False
                notes.append("there is no self-test, since computing its golden vectors needs a C compiler")
            project = make_project(
                graph,
                metadata,
                target=target,
                prefix=prefix,
                layout=layout,
                self_test=self_test,
                loops=loops,
                model_hash=hashlib.sha256(content).hexdigest(),
                **vars(options),
            )
            files, result = project.files, _summary(output, project, target, notes)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    with output_folder(output, kind="firmware project", inputs=inputs) as folder:
        for path, text in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, encoding="utf-8", newline="\n")
    return result


def _overridden(
    events: EventOptions, threshold: float | None, smooth_seconds: float | None, hold_off_seconds: float | None
) -> EventOptions:
    return EventOptions(
        *((events.threshold, events.thresholds) if threshold is None else (threshold, {})),
        events.smooth_seconds if smooth_seconds is None else smooth_seconds,
        events.hold_off_seconds if hold_off_seconds is None else hold_off_seconds,
    )


def _open(
    source: "str | Path | System", precision: "Precision | None", target: str
) -> tuple[str, bytes, Graph, list[str]]:
    """The model's name for messages, its .tflite file and graph, and notes for the user."""
    if isinstance(source, str | Path):
        path = Path(source)
        if not path.is_file():
            from lowasc.inference import locate_model

            path = locate_model(source)
        if not path.is_dir():
            graph = read_graph(path)
            if precision is not None:
                raise InputError(f"{source}: a .tflite file is compiled as it is; --precision applies to a system")
            return str(source), path.read_bytes(), graph, []
    from lowasc.export import system_file

    content, exported = system_file(source, precision=precision, float16=target != RUNTIME)
    name = str(source) if isinstance(source, str | Path) else "the system"
    return name, content, read_graph(content), [exported.summary, *exported.notes]


def _for_runtime(
    output: Path, content: bytes, metadata: Metadata, prefix: str, notes: list[str]
) -> tuple[dict[str, str], Firmware]:
    files, arena = micro_project(content, metadata, prefix=prefix)
    if metadata.inputs:
        notes.append("it takes normalised features; the other targets can compute log-mel and MFCC from PCM")
    facts = (metadata.classes, tuple(sorted(files)), tuple(notes))
    return files, Firmware(output, RUNTIME, f"src/{prefix}.h", "tensors", *facts, arena_bytes=arena)


def _summary(output: Path, project: Project, target: str, notes: list[str]) -> Firmware:
    application = project.application
    network, timing = application.network, application.timing if application.takes_audio else None
    if not application.metadata.inputs:
        notes.append("it takes the model's input tensors; --features adds a front end")
    elif timing is None:
        notes.append(f"it takes features, not audio, since {application.why_not_audio}")
    return Firmware(
        output,
        target,
        header=f"src/{network.prefix}.h",
        takes="audio" if timing else "features" if application.metadata.inputs else "tensors",
        classes=application.metadata.classes,
        files=tuple(sorted(project.files)),
        notes=(*notes, *application.notes, *_sliding_notes(application)),
        sample_rate=timing.sample_rate if timing else None,
        clip_seconds=timing.clip_end(0) if timing else None,
        decision_seconds=timing.period_seconds if timing else None,
        ram_bytes=application.ram_bytes,
        flash_bytes=application.flash_bytes,
        stateful=application.has_own_state,
        unstreamed=network.unstreamed,
    )


def _sliding_notes(application: Application) -> Iterator[str]:
    if not (sliding := application.network.sliding):
        return
    timing, asked = application.timing, application.options.decision_seconds
    stride = timing.period_seconds * sliding.stride / sliding.interval
    if asked is None or abs(asked - timing.period_seconds) > 1 / timing.sample_rate:
        yield f"the interval is rounded to {timing.period_seconds:.4g} s, since the network slides by {stride:.4g} s"
    yield f"decisions share each frame, and the layers that do {sliding.shared:.0%} of a clip's work"
    if not sliding.exact:
        yield (
            "where the network was trained with padding at a clip's edges, it now hears the real neighbours, and so "
            f"decides {timing.delay / timing.sample_rate:.2g} s after the clip's end; --no-slide takes each clip afresh"
        )
