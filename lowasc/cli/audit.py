"""lowasc audit"""

from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lowasc.cli.printing import JsonFlag, print_json, print_table
from lowasc.errors import InputError

if TYPE_CHECKING:
    from lowasc.audit import Verdict

app = typer.Typer()


@app.command()
def audit(
    models: Annotated[
        list[Path],
        typer.Argument(help="TFLite, ONNX, Keras, safetensors or torch files, or systems. Several are one ensemble."),
    ],
    rules: Annotated[
        str | None, typer.Option(help="dcase2020 to dcase2025. Without this or a limit of your own: dcase2021.")
    ] = None,
    max_bytes: Annotated[int | None, typer.Option(help="Your own limit on the size.")] = None,
    max_macs: Annotated[int | None, typer.Option(help="Your own limit on the MACs of one clip.")] = None,
    max_flash: Annotated[int | None, typer.Option(help="Your own limit on flash, in bytes.")] = None,
    max_ram: Annotated[int | None, typer.Option(help="Your own limit on peak RAM, in bytes.")] = None,
    precision: Annotated[
        str | None, typer.Option(help="Count as if exported in float32, float16, int8, int16x8 or int4.")
    ] = None,
    input_shape: Annotated[
        str | None, typer.Option(help="For a model with free axes: its input with the batch, such as 1,40,500,1.")
    ] = None,
    streaming: Annotated[
        bool, typer.Option("--streaming", help="Compile a .tflite file, and judge the RAM of our streaming C.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Check a model against a size budget. Exits with 1 unless every limit is checked and holds."""
    from lowasc.audit import audit
    from lowasc.rules import rules_with_limits

    limits = rules_with_limits(
        rules, limit_bytes=max_bytes, limit_macs=max_macs, limit_flash_bytes=max_flash, limit_ram_bytes=max_ram
    )
    chosen: Any = precision and precision.lower()  # the library names a wrong one
    verdict = audit(*models, rules=limits, precision=chosen, input_shape=read_shape(input_shape), streaming=streaming)
    if json:
        print_json(verdict.as_json())
    else:
        _print_layers(verdict)
        _print_summary(verdict)
    if not verdict.within_budget:
        raise typer.Exit(1)


def read_shape(text: str | None) -> list[int] | None:
    if text is None:
        return None
    lengths = text.strip("()[] ").lower().replace("x", " ").replace(",", " ").split()
    if not all(length.isdecimal() for length in lengths):
        raise InputError(f"--input-shape takes whole numbers, such as 1,40,500,1, not {text!r}")
    return [int(length) for length in lengths]


def _figure(value: int | None, unit: str = "") -> str:
    return "unknown" if value is None else f"{value:,}{unit}"


def _printable(text: str) -> str:
    """A name from a file must not steer the terminal."""
    return text if text.isprintable() else repr(text)


def _print_layers(verdict: "Verdict") -> None:
    from lowasc.audit.inventory import total

    figures = attrgetter("parameters", "nonzero_parameters", "size_bytes", "macs")
    models = [(model, list(layers)) for model, layers in groupby(verdict.layers, attrgetter("model"))]
    for model, layers in models:
        if len(models) > 1:
            print(_printable(model))
        rows = [
            [_printable(layer.name), _printable(layer.kind), ", ".join(layer.types), *map(_figure, figures(layer))]
            for layer in layers
        ]
        rows.append(["total", "", "", *(_figure(total(column)) for column in zip(*map(figures, layers), strict=True))])
        print_table(["layer", "kind", "type", "parameters", "non-zero", "bytes", "MACs"], rows, text_columns=3)
        print()
    if len(models) > 1:
        print(f"parameters: {verdict.parameters:,}; MACs: {_figure(verdict.macs)}")


def _print_summary(verdict: "Verdict") -> None:
    print(f"non-zero bytes: {_figure(verdict.nonzero_bytes, ' B')}")
    print(f"flash: {_figure(verdict.flash_bytes, ' B')} (the model with its zeros, without code)")
    print(f"peak RAM: {_figure(verdict.ram_bytes, ' B')} (activations, running layer by layer)")
    if verdict.streaming_ram_bytes is not None:
        print(f"peak RAM: {verdict.streaming_ram_bytes:,} B (state of the streaming C from `lowasc firmware`)")
    if official := verdict.official:
        figures = {
            "B": (official.size_bytes, verdict.size_bytes),
            "parameters": (official.parameters, verdict.parameters if official.size_bytes else verdict.size_bytes),
            "MACs": (official.macs, verdict.macs),
        }
        if any(theirs not in (None, ours) for theirs, ours in figures.values()):
            printed = ", ".join(f"{theirs:,} {unit}" for unit, (theirs, _) in figures.items() if theirs is not None)
            print(f"official figure: {printed} ({official.tool} {official.explanation})")
    for note in verdict.notes:
        print(f"note: {_printable(note)}")
    print()
    for check in verdict.checks:
        if check.passed:
            print(check)
    print("\n".join(map(_printable, verdict.explain().split("\n"))))
