"""`lowasc evaluate`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from lowasc.cli.columns import GroupColumn, LabelColumn, SplitColumn
from lowasc.cli.printing import JsonFlag, print_json, print_table
from lowasc.progress import note

app = typer.Typer()


class Values(StrEnum):
    probabilities = "probabilities"
    scores = "scores"
    logits = "logits"


@app.command()
def evaluate(
    table: Annotated[Path, typer.Argument(help="An output table, or a .npy array of shape (clips, classes).")],
    labels: Annotated[Path, typer.Option(help="A list of file names and labels, or a data set's folder.")],
    classes: Annotated[
        str | None, typer.Option(help="The columns of a .npy array: names with commas between, or a file of names.")
    ] = None,
    values: Annotated[
        Values, typer.Option(help="What the numbers are. Scores are scaled to sum to 1; logits get a softmax.")
    ] = Values.probabilities,
    by_order: Annotated[bool, typer.Option("--by-order", help="Pair rows with labels by position.")] = False,
    partial: Annotated[bool, typer.Option("--partial", help="Score only the clips that the table has.")] = False,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    split_column: SplitColumn = None,
    as_json: JsonFlag = False,
) -> None:
    """Score predictions as the challenge does: macro accuracy and log loss, also by class and by device."""
    from lowasc.data import evaluation

    scores = evaluation.evaluate(
        table,
        labels,
        classes=classes,
        values=values.value,
        by_order=by_order,
        partial=partial,
        label_column=label_column,
        group_column=group_column,
        split_column=split_column,
    )
    for warning in scores.warnings:
        note(f"warning: {warning}")
    if as_json:
        print_json(scores.as_json())
        return
    devices = {
        name + (" (unseen)" if name in scores.unseen_devices else ""): score for name, score in scores.by_device.items()
    }
    devices |= {f"all {kind}": score for kind, score in scores.by_device_group.items()}
    for title, parts in (("class", scores.by_class), ("device", devices)):
        if parts:
            rows = [(name, f"{s.clips:,}", f"{s.accuracy:.2%}", f"{s.log_loss:.4f}") for name, s in parts.items()]
            print_table((title, "clips", "accuracy", "log loss"), rows)
            print()
    print(f"Macro accuracy {scores.accuracy:.2%}, macro log loss {scores.log_loss:.4f}, on {scores.clips:,} clips.")
