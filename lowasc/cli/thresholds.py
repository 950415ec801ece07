"""`lowasc thresholds`, and what `lowasc predict --events` prints."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lowasc.cli.columns import GroupColumn, LabelColumn, SplitColumn
from lowasc.cli.printing import JsonFlag, print_json, print_table
from lowasc.errors import InputError

if TYPE_CHECKING:
    from lowasc.inference.detecting import Event
    from lowasc.inference.predicting import Listener

app = typer.Typer()


@app.command()
def thresholds(
    model: Annotated[str, typer.Argument(help="A system, a .tflite file, a firmware project, or a shipped model.")],
    data: Annotated[Path, typer.Argument(help="Its data set, whose validation clips are heard.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The file for predict and firmware --events.")],
    false_alarms: Annotated[float, typer.Option(help="How many an hour, over all classes.")] = 1.0,
    background: Annotated[Path | None, typer.Option(help="Recordings in which none of the classes occurs.")] = None,
    ignore: Annotated[list[str] | None, typer.Option(help="A class that never gives an event, such as noise.")] = None,
    decision_seconds: Annotated[float | None, typer.Option(help="The time between decisions. Default: 0.25.")] = None,
    smooth_seconds: Annotated[float | None, typer.Option(help="The time over which decisions are averaged.")] = None,
    hold_off_seconds: Annotated[
        float | None, typer.Option(help="The least time from an event's end to the next of its class.")
    ] = None,
    gate_db: Annotated[float | None, typer.Option(help="Hear nothing below this peak level, such as -50.")] = None,
    fold: Annotated[int | None, typer.Option(help="The test fold, for a model that is not a system.")] = None,
    all_clips: Annotated[bool, typer.Option("--all-clips", help="Hear all the data: it was never trained on.")] = False,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    split_column: SplitColumn = None,
    as_json: JsonFlag = False,
) -> None:
    """Set each class's threshold for events, for a rate of false alarms."""
    from pydantic import ValidationError

    from lowasc.data import load_dataset
    from lowasc.inference.events import EventRules
    from lowasc.inference.thresholds import set_thresholds
    from lowasc.options import describe_faults

    given = {"decision_seconds": decision_seconds, "smooth_seconds": smooth_seconds, "gate_db": gate_db}
    given |= {"hold_off_seconds": hold_off_seconds}
    try:
        rules = EventRules.model_validate({name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        raise InputError(describe_faults(error)) from None
    dataset = load_dataset(data, label_column=label_column, group_column=group_column, split_column=split_column)
    result = set_thresholds(
        model_or_project(model),
        dataset.clips if all_clips else dataset,
        false_alarms=false_alarms,
        background=background,
        ignore=ignore or (),
        rules=rules,
        fold=fold,
        output=output,
    )
    if as_json:
        print_json(asdict(result) | {"rules": result.rules.model_dump(), "output": output})
        return
    rows = [(name, f"{c.threshold:.3f}", c.clips, c.missed, c.false_alarms) for name, c in result.classes.items()]
    print_table(("class", "threshold", "clips", "missed", "false alarms"), rows)
    print(f"\nWrote {output}, from {60 * result.hours:.1f} minutes of audio.")


def model_or_project(model: str) -> "str | Listener":
    """The model's own C, if it is a firmware project."""
    if not Path(model, "project.json").is_file():
        return model
    from lowasc.deploy import ProjectListener

    return ProjectListener(model)


def print_events(events: Sequence["Event"], *, output: Path | None, as_json: bool) -> None:
    if as_json:
        print_json({"events": [asdict(event) for event in events], "output": output})
    elif output is not None:
        print(f"Wrote {output}: {len(events):,} events")
    elif not events:
        print("No events.")
    else:
        rows = [(e.filename, e.label, *(f"{x:.2f}" for x in (e.onset, e.offset, e.detected, e.peak))) for e in events]
        print_table(("file", "event", "from, s", "to, s", "detected at, s", "peak"), rows, text_columns=2)
