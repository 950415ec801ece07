"""lowasc firmware"""

import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from firmware_export.targets import CORES
from lowasc.cli.columns import GroupColumn, LabelColumn, SplitColumn
from lowasc.cli.outside import (
    ClassesOption,
    ClipsOption,
    FeaturesOption,
    FoldOption,
    NormalisationOption,
    StandardiseFlag,
    TimeAxisOption,
)
from lowasc.cli.printing import JsonFlag, print_json
from lowasc.errors import InputError

if TYPE_CHECKING:
    from lowasc.deploy import Firmware

app = typer.Typer()

_TARGETS = ", ".join(f"{name} ({core.parts})" for name, core in CORES.items())


def _events(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Events")


@app.command()
def firmware(
    source: Annotated[str, typer.Argument(help="A system, a .tflite file, or a shipped model such as esc10.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")],
    target: Annotated[str, typer.Option(help=f"portable, {_TARGETS} or tflite-micro.")] = "portable",
    prefix: Annotated[str, typer.Option(help="The start of every file name and C name.")] = "model",
    precision: Annotated[
        str | None, typer.Option(help="For a system: int8, int16x8, float16 or float32. Default: int8; a GMM, float.")
    ] = None,
    layout: Annotated[
        str,
        typer.Option(help="cmake (also for Make, the Pico SDK, ESP-IDF and Zephyr), or arduino (also for PlatformIO)."),
    ] = "cmake",
    gain_db: Annotated[float, typer.Option(help="The gain of the audio input, in dB.")] = 0.0,
    arithmetic: Annotated[
        str, typer.Option(help="The front end's: float, integer, or auto, which is integer on cores without an FPU.")
    ] = "auto",
    microphone: Annotated[
        str | None,
        typer.Option(help="Add a converter for the board's samples, such as rate=48000,format=s32,channels=2."),
    ] = None,
    decision_seconds: Annotated[
        float | None, typer.Option(help="The time between decisions. Less than a clip makes clips overlap.")
    ] = None,
    slide: Annotated[bool, typer.Option(help="Whether overlapping clips share their work.")] = True,
    gate_db: Annotated[
        float | None, typer.Option(help="Rest the network while the peak level stays below this, such as -50.")
    ] = None,
    ram: Annotated[int | None, typer.Option(help="The most bytes of RAM to take; speed gives way.", min=1)] = None,
    flash: Annotated[int | None, typer.Option(help="The most bytes of flash to take; speed gives way.", min=1)] = None,
    loop_back: Annotated[
        str | None, typer.Option(help="Keep outputs as the next invocation's inputs: auto, or OUTPUT:INPUT,... from 0.")
    ] = None,
    self_test: Annotated[bool, typer.Option(help="Whether to include a self-test with golden vectors.")] = True,
    weights_section: Annotated[str | None, typer.Option(help="The linker section of the weights.")] = None,
    events: Annotated[Path | None, _events("A file from `lowasc thresholds`. The other options override it.")] = None,
    threshold: Annotated[float | None, _events("The average at which an event starts and ends. Default: 0.5.")] = None,
    smooth_seconds: Annotated[
        float | None, _events("The time over which decisions are averaged. Default: 0.15.")
    ] = None,
    hold_off_seconds: Annotated[
        float | None, _events("The least time from an event's end to the next of its class. Default: 1.")
    ] = None,
    features: FeaturesOption = None,
    classes: ClassesOption = None,
    normalisation: NormalisationOption = None,
    standardise: StandardiseFlag = None,
    time_axis: TimeAxisOption = None,
    calibration: ClipsOption = None,
    fold: FoldOption = None,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    split_column: SplitColumn = None,
    as_json: JsonFlag = False,
) -> None:
    """Compile a model to a C project for a microcontroller."""
    from lowasc.deploy import firmware

    choices: dict[str, Any] = {
        "target": target,
        "layout": layout,
        "arithmetic": arithmetic,
        "precision": precision and precision.lower(),
    }
    result = firmware(
        source,
        output=output,
        prefix=prefix,
        gain_db=gain_db,
        microphone=microphone,
        decision_seconds=decision_seconds,
        slide=slide,
        gate_db=gate_db,
        ram_bytes=ram,
        flash_bytes=flash,
        loop_back=_loops(loop_back),
        events=events,
        threshold=threshold,
        smooth_seconds=smooth_seconds,
        hold_off_seconds=hold_off_seconds,
        weights_section=weights_section,
        features=features,
        normalisation=normalisation,
        classes=classes,
        standardise=standardise,
        calibration=calibration,
        fold=fold,
        label_column=label_column,
        group_column=group_column,
        split_column=split_column,
        time_axis=time_axis,
        self_test=self_test,
        **choices,  # the library names a wrong one
    )
    if as_json:
        print_json(asdict(result))
    else:
        print_firmware(result)


def _loops(text: str | None) -> Any:
    if text is None or text.lower() == "auto":
        return "auto" if text else ()
    if not re.fullmatch(r"\s*\d+:\d+(\s*,\s*\d+:\d+)*\s*", text):
        raise InputError(f"--loop-back takes auto, or pairs of an output and an input such as 1:1,2:2; not {text!r}")
    return [(int(output), int(input_)) for output, input_ in re.findall(r"(\d+):(\d+)", text)]


def print_firmware(result: "Firmware") -> None:
    print(f"Wrote {result.path} for {result.target}; {result.header} documents its interface")
    if result.takes == "audio":
        on = "" if result.stateful else f" on the last {result.clip_seconds:g} s,"
        what = f"decides among {len(result.classes)} classes" if len(result.classes) > 1 else "scores its one class"
        print(
            f"It takes mono 16-bit PCM at {result.sample_rate} Hz, and {what}{on} every {result.decision_seconds:.4g} s"
        )
    if result.stateful:
        print("It keeps its state from one invocation to the next, until it is cleared")
    if result.ram_bytes is not None:
        print(
            f"RAM: about {result.ram_bytes:,} B. Flash: about {result.flash_bytes:,} B. `lowasc emulate` measures both"
        )
    for reason in dict.fromkeys(result.unstreamed.values()):
        print(
            f"Cannot stream: {', '.join(name for name, own in result.unstreamed.items() if own == reason)} ({reason})"
        )
    if result.arena_bytes is not None:
        print(f"Arena: {result.arena_bytes:,} bytes")
    for note in result.notes:
        print(f"note: {note}")
