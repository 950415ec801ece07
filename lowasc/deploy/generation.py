"""A system or a .tflite file to a C project."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from firmware_export.graph import Graph, read_graph
from firmware_export.metadata import Metadata
from firmware_export.project.events import NEVER, EventOptions
from firmware_export.project.files import Project, make_project
from firmware_export.project.micro import micro_project
from firmware_export.project.options import Layout, ProjectOptions
from firmware_export.run.machines import host_compiler
from firmware_export.targets import TARGETS
from lowasc.deploy.trials import Takes
from lowasc.errors import InputError
from lowasc.inference.outside import describe_model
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
    decision_seconds: float | None = None,
    threshold: float | Mapping[str, float] = EventOptions.threshold,
    smooth_seconds: float = EventOptions.smooth_seconds,
    hold_off_seconds: float = EventOptions.hold_off_seconds,
    weights_section: str | None = None,
    features: str | None = None,
    normalisation: str | Path | None = None,
    classes: Sequence[str] | None = None,
    time_axis: int | None = None,
    self_test: bool = True,
    also_read: Sequence[object] = (),
) -> Firmware:
    """Write a C project for a system, a .tflite file or a shipped model such as `esc10`.

    A system is exported first, as `precision`: by default int8, or floating point where it has no integer form.
    `gain_db` scales the audio, and `decision_seconds` sets the time between decisions (by default, one clip).
    `threshold`, `smooth_seconds` and `hold_off_seconds` shape events. Thresholds by class leave other classes silent.
    `features`, `normalisation` (a .npz file of `mean` and `deviation`) and `time_axis` describe an outside model.
    `also_read` names further files that the project must not replace, such as the one that `classes` came from.
    """
    target = look_up(target, {name: name for name in (*TARGETS, RUNTIME)}, "target")
    layout = look_up(layout, {name: name for name in get_args(Layout)}, "layout")
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", prefix):
        raise InputError(f"the prefix {prefix!r} must be a letter, followed by letters, digits and underscores")
    every, each = (NEVER, dict(threshold)) if isinstance(threshold, Mapping) else (threshold, {})
    options = ProjectOptions(
        gain_db=gain_db,
        decision_seconds=decision_seconds,
        events=EventOptions(every, each, smooth_seconds, hold_off_seconds),
        weights_section=weights_section,
    )
    if target == RUNTIME and (options != ProjectOptions() or layout != "cmake"):
        raise InputError(f"the options for audio, events, memory and layout need a target other than {RUNTIME}")
    output = Path(output)
    inputs = [source, normalisation, *also_read]
    check_output_folder(output, kind="firmware project", inputs=inputs)
    name, content, graph, notes = _open(source, precision, target)
    try:
        metadata = describe_model(
            graph, features=features, normalisation=normalisation, classes=classes, time_axis=time_axis
        )
        if features is not None and normalisation is None:
            notes.append(
                "the features go in as they are; if the model was trained on standardised ones, give --normalisation"
            )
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
    network, audio = application.network, application.audio if application.takes_audio else None
    if not application.metadata.inputs:
        notes.append("it takes the model's input tensors; --features adds a front end")
    elif audio is None:
        notes.append(f"it takes features, not audio, since {application.why_not_audio}")
    return Firmware(
        output,
        target,
        header=f"src/{network.prefix}.h",
        takes="audio" if audio else "features" if application.metadata.inputs else "tensors",
        classes=application.metadata.classes,
        files=tuple(sorted(project.files)),
        notes=tuple(notes),
        sample_rate=audio.sample_rate if audio else None,
        clip_seconds=audio.clip_samples / audio.sample_rate if audio else None,
        decision_seconds=application.decision_seconds if audio else None,
    )
