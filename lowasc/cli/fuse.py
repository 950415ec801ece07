"""`lowasc fuse`."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lowasc.cli.columns import GroupColumn, LabelColumn, SplitColumn
from lowasc.cli.evaluate import Values
from lowasc.cli.printing import JsonFlag, print_json, print_table
from lowasc.errors import InputError

if TYPE_CHECKING:
    from lowasc.fusion import Ensemble, FusionResult
    from lowasc.fusion.result import Figures

app = typer.Typer()

_FRONT_ROWS = 12


class Method(StrEnum):
    vote = "vote"
    mean = "mean"
    weighted = "weighted"
    entropy = "entropy"


@app.command()
def fuse(
    sources: Annotated[list[Path], typer.Argument(help="Output tables, .npy arrays or systems.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The fusion's folder or, with --apply, the fused table.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(help="The clips to select on. For systems, by default their validation clips.")
    ] = None,
    method: Annotated[Method, typer.Option(help="How members are combined.")] = Method.mean,
    objective: Annotated[
        str | None, typer.Option(help="log-loss or accuracy. By default what the year ranks by.")
    ] = None,
    sizes: Annotated[
        Path | None,
        typer.Option(help="A table of sizes: `table`, then `size_bytes`, `size_kb` or `model`, and `macs`."),
    ] = None,
    rules: Annotated[
        str | None, typer.Option(help="dcase2020 to dcase2025, or none. By default dcase2021, where sizes are known.")
    ] = None,
    max_bytes: Annotated[int | None, typer.Option(help="Your own limit on the summed size.")] = None,
    max_macs: Annotated[int | None, typer.Option(help="Your own limit on the summed MACs.")] = None,
    precision: Annotated[str | None, typer.Option(help="In which systems are sized and their ensemble ships.")] = None,
    keep_all: Annotated[bool, typer.Option("--keep-all", help="Fuse every source instead of choosing.")] = False,
    max_members: Annotated[int, typer.Option(help="The largest ensemble to try.")] = 20,
    search: Annotated[str, typer.Option(help="exact, beam, or auto: exact where that takes a few seconds.")] = "auto",
    gamma: Annotated[float, typer.Option(help="The exponent of the entropy method.")] = 1.5,
    apply: Annotated[Path | None, typer.Option(help="A saved fusion, to apply to its members' tables.")] = None,
    clips: Annotated[Path | None, typer.Option(help="With --apply: the list that names and orders the rows.")] = None,
    classes: Annotated[str | None, typer.Option(help="The columns of .npy arrays: names, or a file of them.")] = None,
    values: Annotated[Values, typer.Option(help="What the numbers are.")] = Values.probabilities,
    by_order: Annotated[bool, typer.Option("--by-order", help="Pair rows with the list by position.")] = False,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    split_column: SplitColumn = None,
    as_json: JsonFlag = False,
) -> None:
    """Choose the best ensemble within the budget, or apply a saved one to unlabelled tables."""
    from lowasc import fusion
    from lowasc.rules import rules_with_limits

    if apply is not None:
        if output is None:
            raise InputError("--apply needs -o, the name of the fused table")
        table = fusion.apply_fusion(
            apply,
            sources,
            output=output,
            clips=clips or labels,
            classes=classes,
            values=values.value,
            by_order=by_order,
        )
        if as_json:
            print_json({"output": output, "clips": len(table.filenames)})
        else:
            print(f"Wrote {len(table.filenames):,} rows to {output}.")
        return
    own_limits = max_bytes is not None or max_macs is not None
    result = fusion.fuse(
        sources,
        labels=labels,
        method=method.value,
        objective=objective,  # type: ignore[arg-type]
        rules=rules_with_limits(rules, limit_bytes=max_bytes, limit_macs=max_macs) if own_limits else rules,
        sizes=sizes,
        precision=precision,  # type: ignore[arg-type]
        keep_all=keep_all,
        max_members=max_members,
        search=search,  # type: ignore[arg-type]
        gamma=gamma,
        classes=classes,
        values=values.value,
        by_order=by_order,
        output=output,
        label_column=label_column,
        group_column=group_column,
        split_column=split_column,
    )
    if as_json:
        print_json(result.as_json())
    else:
        _print_result(result)


def _print_result(result: "FusionResult") -> None:
    numbers = {candidate.members[0]: str(number) for number, candidate in enumerate(result.candidates, 1)}

    def print_ensembles(title: str, ensembles: "Sequence[Ensemble]", *, names: bool = False) -> None:
        rows = [
            (
                " ".join(numbers[name] + f" {name}" * names for name in ensemble.members),
                len(ensemble.members),
                *("unknown" if cost is None else f"{cost:,}" for cost in (ensemble.size_bytes, ensemble.macs)),
                f"{ensemble.accuracy:.2%}",
                f"{ensemble.log_loss:.4f}",
            )
            for ensemble in ensembles
        ]
        print_table((title, "members", "bytes", "MACs", "accuracy", "log loss"), rows)
        print()

    print_ensembles("candidate", result.candidates, names=True)
    if result.search != "none":
        print_ensembles("best of each size", result.by_size)
    if result.search != "none" and result.front:
        print_ensembles("front of size against log loss", result.front[:: len(result.front) // -_FRONT_ROWS][::-1])
    combination = result.combination
    print(f"Fused by the method {combination.method}" + (f", within {result.rules}:" if result.rules else ":"))
    for index, name in enumerate(result.members):
        print(f"  {name}" + (f", weight {combination.weights[index]:.3f}" if combination.weights else ""))
    if combination.weights:
        print(f"  temperature {combination.temperature:.3f}")
    if result.size_bytes is not None:
        print(f"Size: {result.size_bytes:,} B" + (f" of {result.limit_bytes:,} B." if result.limit_bytes else "."))
    if result.search != "none":
        partly = f"exact up to {result.exact_up_to} members, then " if result.exact_up_to > 1 else ""
        how = "exact" if result.search == "exact" else f"heuristic ({partly}a beam with swaps)"
        print(f"Search: {how}, over {result.subsets_scored:,} subsets.")
    if (found := result.search_gain) and found.best != found.plain:
        form = ".2%" if result.objective == "accuracy" else ".4f"
        best, plain = (" ".join(map(numbers.__getitem__, one.members)) for one in (found.best, found.plain))
        verdict = (
            "The search's best is chosen" if found.gain >= found.needed else "That may be luck, so the plain one stays"
        )
        print(
            f"The search's best ({best}) gains {found.gain:{form}} ± {found.standard_error:{form}} "
            f"in {result.objective} on the plain ensemble ({plain}), and needs {found.needed:{form}}. {verdict}."
        )
    _print_figures(f"On the {result.clips:,} selection clips", result)
    _print_figures(f"Cross-validated in {result.folds} folds", result.cross_validated, result.standard_error)
    if result.test:
        _print_figures("On the test clips", result.test)


def _print_figures(title: str, figures: "Figures", error: "Figures | None" = None) -> None:
    accuracy = f"{figures.accuracy:.2%}" + (f" ± {error.accuracy:.2%}" if error else "")
    log_loss = f"{figures.log_loss:.4f}" + (f" ± {error.log_loss:.4f} (standard errors)" if error else "")
    print(f"{title}: accuracy {accuracy}, log loss {log_loss}.")
