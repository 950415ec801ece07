"""lowasc firmware"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from firmware_export.targets import CORES
from lowasc.cli.printing import JsonFlag, print_json

if TYPE_CHECKING:
    from lowasc.deploy import Firmware

app = typer.Typer()

_TARGETS = ", ".join(f"{name} ({core.parts})" for name, core in CORES.items())


def _events(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Events")


def _outside(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="For a model trained elsewhere")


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
    decision_seconds: Annotated[
        float | None, typer.Option(help="The time between decisions. Less than a clip makes clips overlap.")
    ] = None,
    self_test: Annotated[bool, typer.Option(help="Whether to include a self-test with golden vectors.")] = True,
    weights_section: Annotated[str | None, typer.Option(help="The linker section of the weights.")] = None,
    threshold: Annotated[float, _events("The smoothed probability at which an event starts and ends.")] = 0.5,
    smooth_seconds: Annotated[float, _events("The time over which decisions are averaged.")] = 0.15,
    hold_off_seconds: Annotated[float, _events("The least time from an event's end to the next of its class.")] = 1.0,
    features: Annotated[str | None, _outside("Its front end, such as logmel64-16k.")] = None,
    normalisation: Annotated[Path | None, _outside("A .npz file with each band's `mean` and `deviation`.")] = None,
    classes: Annotated[str | None, _outside("Names with commas between them, or a file of one a line.")] = None,
    time_axis: Annotated[int | None, _outside("The axis of its input to stream along; the batch is axis 0.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Compile a model to a C project for a microcontroller."""
    from lowasc.deploy import firmware
    from lowasc.io.classes import read_classes

    choices: dict[str, Any] = {"target": target, "layout": layout, "precision": precision and precision.lower()}
    result = firmware(
        source,
        output=output,
        prefix=prefix,
        gain_db=gain_db,
        decision_seconds=decision_seconds,
        threshold=threshold,
        smooth_seconds=smooth_seconds,
        hold_off_seconds=hold_off_seconds,
        weights_section=weights_section,
        features=features,
        normalisation=normalisation,
        classes=read_classes(classes),
        time_axis=time_axis,
        self_test=self_test,
        also_read=[classes],
        **choices,  # the library names a wrong one
    )
    if as_json:
        print_json(asdict(result))
    else:
        print_firmware(result)


def print_firmware(result: "Firmware") -> None:
    print(f"Wrote {result.path} for {result.target}; {result.header} documents its interface")
    if result.takes == "audio":
        print(
            f"It takes mono 16-bit PCM at {result.sample_rate} Hz, and decides among {len(result.classes)} classes "
            f"on the last {result.clip_seconds:g} s, every {result.decision_seconds:g} s"
        )
    if result.arena_bytes is not None:
        print(f"Arena: {result.arena_bytes:,} bytes")
    for note in result.notes:
        print(f"note: {note}")
