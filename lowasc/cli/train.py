"""lowasc train"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from lowasc.cli.printing import JsonFlag, print_json
from lowasc.options import Precision

app = typer.Typer()


@app.command()
def train(
    data: Annotated[Path, typer.Argument(help="A TAU folder, a table of file names and labels, or class folders.")],
    output: Annotated[Path, Option("--output", "-o", help="The system's folder.")],
    model: Annotated[
        str | None,
        Option(help="A model or preset: baseline, mobile, ding-7, gmm:components=8.", show_default="student"),
    ] = None,
    features: Annotated[str | None, Option(help="The front end, such as logmel134 or mfcc.")] = None,
    fold: Annotated[int | None, Option(help="The fold to test on.")] = None,
    all_data: Annotated[bool, Option("--all-data", help="A final entry: train on every labelled clip.")] = False,
    subset: Annotated[Path | None, Option(help="A list of the clips to train on.")] = None,
    device: Annotated[str | None, Option(help="Use only this recording device's clips.")] = None,
    validation_fraction: Annotated[float, Option(help="The share held out for validation.")] = 0.2,
    refit: Annotated[bool, Option("--refit", help="Then train again, with the validation clips added.")] = False,
    epochs: int | None = None,
    settings: Annotated[list[str] | None, Option("--set", help="A training setting, such as mixup=0.3.")] = None,
    seed: int = 0,
    teacher: Annotated[Path | None, Option(help="A system, fusion or table of predictions to learn from.")] = None,
    start_from: Annotated[Path | None, Option(help="A trained network to tune further.")] = None,
    rules: Annotated[str | None, Option(help="dcase2020 to dcase2025, or none.", show_default="dcase2021")] = None,
    max_bytes: Annotated[int | None, Option(help="Your own limit on the size.")] = None,
    max_macs: Annotated[int | None, Option(help="Your own limit on the MACs of one clip.")] = None,
    precision: Annotated[Precision | None, Option(help="In which it is to ship.")] = None,
    prune: Annotated[bool, Option("--prune", help="Zero just enough weights to meet the budget.")] = False,
    clock: Annotated[float | None, Option(help="MHz of a Cortex-M4 that must keep up with the audio.", min=0.1)] = None,
    flash: Annotated[int | None, Option(help="Bytes of flash for the firmware.", min=1)] = None,
    ram: Annotated[int | None, Option(help="Bytes of RAM for the firmware.", min=1)] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a classifier within a budget. After an interruption, the same command resumes."""
    from lowasc import training
    from lowasc.deploy import Board
    from lowasc.options import read_options
    from lowasc.rules import rules_with_limits

    limits = {"limit_bytes": max_bytes, "limit_macs": max_macs}
    result = training.train(
        data,
        model=model,
        features=features,
        fold=fold,
        all_data=all_data,
        subset=subset,
        device=device,
        validation_fraction=validation_fraction,
        refit=refit,
        epochs=epochs,
        settings=read_options(*settings or ()),
        seed=seed,
        teacher=teacher,
        start_from=start_from,
        rules=rules_with_limits(rules, **limits) if max_bytes is not None or max_macs is not None else rules,
        precision=precision,
        prune=prune,
        board=Board(clock, flash, ram) if clock or flash or ram else None,
        output=output,
    )
    verdict = result.verdict
    if as_json:
        print_json(result.as_json())
    else:
        for part, scores in (("Validation", result.validation), ("Test", result.test)):
            if scores:
                print(f"{part}: accuracy {scores.accuracy:.1%}, log loss {scores.log_loss:.3f}")
        print(f"Size: {verdict.size_bytes:,} B in {result.system.precision}, {verdict.explain()}")
        print(f"Saved {output}")
    if verdict.within_budget is False and verdict.rules == result.plan.rules.name:
        raise typer.Exit(1)
