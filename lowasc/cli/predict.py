"""lowasc predict"""

from pathlib import Path
from typing import Annotated

import typer

from lowasc.cli.printing import JsonFlag, print_json, print_table
from lowasc.cli.thresholds import model_or_project, print_events
from lowasc.errors import InputError

app = typer.Typer()


@app.command()
def predict(
    model: Annotated[
        str, typer.Argument(help="A system, a .tflite file, a firmware project, or a shipped model such as esc10.")
    ],
    audio: Annotated[list[Path], typer.Argument(help="Audio files, folders and lists.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The DCASE output table to write. Default: print the labels.")
    ] = None,
    timeline: Annotated[bool, typer.Option("--timeline", help="Give a row for each window of a recording.")] = False,
    hop: Annotated[
        float | None, typer.Option(help="Seconds from one window's start to the next. Default: the clip length.")
    ] = None,
    slide: Annotated[
        bool, typer.Option(help="Whether a .tflite file's overlapping windows are those of its sliding firmware.")
    ] = True,
    for_device: Annotated[
        list[str] | None, typer.Option(metavar="DEVICE=MODEL", help="A model for one recording device's clips.")
    ] = None,
    events: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|THRESHOLD",
            help="List events instead: by a file from `lowasc thresholds`, or one threshold such as 0.8.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Classify audio, and write the DCASE output table."""
    from lowasc.inference import detect, predict

    routes = {device: own for device, _, own in (pair.partition("=") for pair in for_device or ())}
    if len(routes) < len(for_device or ()) or not all((*routes, *routes.values())):
        raise InputError("write --for-device as DEVICE=MODEL, once for each device")
    if events is not None:
        if routes:
            raise InputError("--events takes one model; leave out --for-device")
        found = detect(model_or_project(model), *audio, rules=events, hop=hop, output=output)
        print_events(found, output=output, as_json=as_json)
        return
    table = predict(
        model_or_project(model), *audio, output=output, timeline=timeline, hop=hop, slide=slide, for_device=routes
    )
    summary = {"clips": len(table.filenames), "classes": table.classes, "output": output}
    if output is not None:
        print_json(summary) if as_json else print(f"Wrote {output}: {len(table.filenames):,} rows")
        return
    rows = list(zip(table.filenames, table.decisions.tolist(), table.probabilities.tolist(), strict=True))
    if as_json:
        results = [{"filename": name, "label": table.classes[best], "probabilities": row} for name, best, row in rows]
        print_json({**summary, "predictions": results})
    else:
        cells = ((name, table.classes[best], f"{row[best]:.3f}") for name, best, row in rows)
        print_table(("file", "label", "probability"), cells, text_columns=2)
