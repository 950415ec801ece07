"""lowasc compress"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from lowasc.cli.columns import GroupColumn, LabelColumn, SplitColumn
from lowasc.cli.export import OutputFile, print_export
from lowasc.cli.outside import (
    ClassesOption,
    FeaturesOption,
    FoldOption,
    NormalisationOption,
    StandardiseFlag,
    TimeAxisOption,
)
from lowasc.cli.printing import JsonFlag, print_json, print_table

app = typer.Typer()


@app.command()
def compress(
    model: Annotated[Path, typer.Argument(help="A Keras classifier: .keras or .h5, from Keras 2 or 3.")],
    output: OutputFile,
    data: Annotated[Path, typer.Option(help="A data set, or a .npz file of inputs and `labels`, to tune on.")],
    rules: Annotated[str | None, typer.Option(help="dcase2020 to dcase2025. Default: dcase2021.")] = None,
    max_bytes: Annotated[int | None, typer.Option(help="Your own limit on the size, in place of the year's.")] = None,
    precision: Annotated[str, typer.Option(help="float32, float16, int8 or int16x8.")] = "int8",
    sparsity: Annotated[
        float | None, typer.Option(help="The share of kernel values to prune. Default: just enough to fit.")
    ] = None,
    clusters: Annotated[int | None, typer.Option(help="Let each kernel hold only this many distinct values.")] = None,
    quantisation_aware: Annotated[bool, typer.Option(help="Tune an int8 model with its rounding.")] = True,
    epochs: Annotated[int, typer.Option(help="Epochs of pruning. Each later stage takes a third as many.")] = 10,
    learning_rate: Annotated[float, typer.Option(help="Of pruning. Later stages take a tenth of it.")] = 1e-3,
    features: FeaturesOption = None,
    classes: ClassesOption = None,
    normalisation: NormalisationOption = None,
    standardise: StandardiseFlag = None,
    time_axis: TimeAxisOption = None,
    fold: FoldOption = None,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    split_column: SplitColumn = None,
    seed: Annotated[int, typer.Option(help="Seeds the order of examples, dropout and clustering.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Bring a Keras model under a budget by pruning, clustering and quantisation-aware tuning, and export it."""
    from lowasc.export import compress
    from lowasc.rules import DEFAULT_RULES, rules_with_limits

    chosen: Any = precision.lower()  # the library names a wrong one
    result = compress(
        model,
        data,
        output=output,
        rules=rules_with_limits(rules or DEFAULT_RULES, limit_bytes=max_bytes),
        precision=chosen,
        sparsity=sparsity,
        clusters=clusters,
        quantisation_aware=quantisation_aware,
        epochs=epochs,
        learning_rate=learning_rate,
        features=features,
        classes=classes,
        normalisation=normalisation,
        standardise=standardise,
        time_axis=time_axis,
        fold=fold,
        label_column=label_column,
        group_column=group_column,
        split_column=split_column,
        seed=seed,
    )
    verdict = result.verdict
    if as_json:
        size = {"size_bytes": verdict.size_bytes, "limit_bytes": verdict.limit_bytes}
        print_json(asdict(result) | size | {"within_budget": verdict.within_budget, "verdict": verdict.as_json()})
        return
    print(
        f"Stages: {', '.join(result.stages) or 'none was needed'}; {result.sparsity:.1%} of the kernel values are zero"
    )
    print_export(result.export)
    rows = (("source", result.before), ("file", result.after))
    print_table(
        ("on held-out data", "accuracy", "log loss"),
        ((name, f"{score.accuracy:.1%}", f"{score.log_loss:.3f}") for name, score in rows),
    )
    print(f"Within the budget ({verdict.rules}); unpruned it would count {result.dense_bytes:,} B")
    for check in verdict.checks:
        print(f"  {check}")
