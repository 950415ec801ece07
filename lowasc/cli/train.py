"""lowasc train"""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from lowasc.cli.columns import GroupColumn, LabelColumn, SplitColumn
from lowasc.cli.printing import JsonFlag, print_json
from lowasc.errors import InputError
from lowasc.options import Precision

app = typer.Typer()

_MOST_RUNS = 1000


@app.command()
def train(
    data: Annotated[Path, typer.Argument(help="A TAU folder, a table of file names and labels, or class folders.")],
    output: Annotated[Path, Option("--output", "-o", help="The system's folder.")],
    model: Annotated[
        str | None,
        Option(
            help="A model or preset: scenes, ding-7, gmm:components=8, FILE.py:NAME.", show_default="to suit the data"
        ),
    ] = None,
    features: Annotated[str | None, Option(help="The front end, such as logmel134 or mfcc.")] = None,
    fold: Annotated[str | None, Option(help="The fold to test on; several, as in 1,3; or all.")] = None,
    all_data: Annotated[bool, Option("--all-data", help="A final entry: train on every labelled clip.")] = False,
    subset: Annotated[Path | None, Option(help="A list of the clips to train on.")] = None,
    device: Annotated[str | None, Option(help="Use only this recording device's clips.")] = None,
    background: Annotated[Path | None, Option(help="Recordings of none of the classes, to become one.")] = None,
    validation_fraction: Annotated[float, Option(help="The share held out for validation.")] = 0.2,
    refit: Annotated[bool, Option("--refit", help="Then train again, with the validation clips added.")] = False,
    epochs: int | None = None,
    minutes: Annotated[float | None, Option(help="A limit on the time.")] = None,
    settings: Annotated[list[str] | None, Option("--set", help="A training setting, such as mixup=0.3.")] = None,
    seed: Annotated[str, Option("--seed", "--seeds", help="A seed, or several, as in 0,1,2 or 0-2.")] = "0",
    teacher: Annotated[
        list[str] | None,
        Option(help="A system, table, array, .onnx, .tflite, FILE.py:NAME or hub model. Repeat it to average several."),
    ] = None,
    unlabelled: Annotated[Path | None, Option(help="Recordings without labels, for the teacher to label.")] = None,
    start_from: Annotated[
        str | None, Option(help="A trained network or shipped model to tune further; other classes get a new head.")
    ] = None,
    rules: Annotated[str | None, Option(help="dcase2020 to dcase2025, or none.", show_default="dcase2021")] = None,
    max_bytes: Annotated[int | None, Option(help="Your own limit on the size.")] = None,
    max_macs: Annotated[int | None, Option(help="Your own limit on the MACs of one clip.")] = None,
    precision: Annotated[Precision | None, Option(help="In which it is to ship.")] = None,
    prune: Annotated[bool, Option("--prune", help="Zero just enough weights to meet the budget.")] = False,
    sparsity: Annotated[str | None, Option(help="N:M, such as 1:4, to keep only N of every M weights.")] = None,
    clock: Annotated[float | None, Option(help="MHz of the core that must keep up with the audio.", min=0.1)] = None,
    flash: Annotated[int | None, Option(help="Bytes of flash for the firmware.", min=1)] = None,
    ram: Annotated[int | None, Option(help="Bytes of RAM for the firmware.", min=1)] = None,
    core: Annotated[str, Option(help="The core that --clock, --flash and --ram are of.")] = "cortex-m4",
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    split_column: SplitColumn = None,
    tensorboard: Annotated[Path | None, Option(help="A folder for TensorBoard's events.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a classifier within a budget. After an interruption, the same command resumes."""
    from lowasc import training
    from lowasc.deploy import Board
    from lowasc.options import read_options
    from lowasc.rules import rules_with_limits

    limits = {"limit_bytes": max_bytes, "limit_macs": max_macs}
    options: dict[str, Any] = dict(  # noqa: C408 (they are keywords)
        model=model,
        features=features,
        all_data=all_data,
        subset=subset,
        device=device,
        background=background,
        validation_fraction=validation_fraction,
        refit=refit,
        epochs=epochs,
        settings=read_options(*settings or ()),
        minutes=minutes,
        teacher=teacher or None,
        unlabelled=unlabelled,
        start_from=start_from,
        rules=rules_with_limits(rules, **limits) if max_bytes is not None or max_macs is not None else rules,
        precision=precision,
        prune=prune,
        sparsity=sparsity,
        board=Board(clock, flash, ram, core) if clock or flash or ram else None,
        label_column=label_column,
        group_column=group_column,
        split_column=split_column,
        tensorboard=tensorboard,
        output=output,
    )
    seeds, result = _numbers(seed, "--seed"), None
    if fold is not None and fold.strip().lower() == "all":
        result = training.train_series(data, folds="all", seeds=seeds, **options)
    elif len(folds := [None] if fold is None else _numbers(fold, "--fold")) * len(seeds) > 1:
        result = training.train_series(data, folds=folds, seeds=seeds, **options)
    outcome = result or training.train(data, fold=folds[0], seed=seeds[0], **options)
    if as_json:
        print_json(outcome.as_json())
    else:
        print(f"{outcome}\nSaved {output}")
    if outcome.over_budget:
        raise typer.Exit(1)


def _numbers(text: str, option: str) -> list[int]:
    """Read `3`, `0,1,2` or `0-2`."""
    numbers: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,18})\s*(?:-\s*(\d{1,18})\s*)?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not 0 < len(span) <= _MOST_RUNS:
            raise InputError(f"{option} {text}: give a number that is not negative, a list as 0,1,2 or a range as 0-2")
        numbers += span
    return numbers
