"""`lowasc submit`."""

from pathlib import Path
from typing import Annotated

import typer

from lowasc.cli.columns import GroupColumn, LabelColumn, SplitColumn
from lowasc.cli.printing import JsonFlag, print_json, print_table
from lowasc.errors import InputError

app = typer.Typer()


@app.command()
def submit(
    models: Annotated[
        list[str] | None,
        typer.Argument(
            help="Up to four systems or model files. For 2024: 5=MODEL 10=MODEL 25=MODEL 50=MODEL 100=MODEL. "
            "For 2025: a=MODEL ... unknown=MODEL. An outside ensemble: A.onnx+B.onnx."
        ),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The zip. For 2025, a .csv gives the bare table.")
    ] = None,
    rules: Annotated[str, typer.Option(help="dcase2020 to dcase2025.")] = "dcase2021",
    template: Annotated[Path | None, typer.Option(help="Write the file to fill in for --about, and stop.")] = None,
    about: Annotated[Path | None, typer.Option(help="The authors and description: the template, filled in.")] = None,
    evaluation: Annotated[Path | None, typer.Option(help="The evaluation set's folder or list.")] = None,
    development: Annotated[Path | None, typer.Option(help="The development set, or its list of test clips.")] = None,
    table: Annotated[
        list[Path] | None, typer.Option(help="An outside model's evaluation output. Give it once for each model.")
    ] = None,
    development_table: Annotated[
        list[Path] | None, typer.Option(help="An outside model's development output. Give it once for each model.")
    ] = None,
    precision: Annotated[
        str | None, typer.Option(help="float32, float16, int8 or int16x8. By default each system's own.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="The technical report, a PDF to put in the zip.")] = None,
    package: Annotated[Path | None, typer.Option(help="For 2025: a folder for the inference package.")] = None,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    split_column: SplitColumn = None,
    as_json: JsonFlag = False,
) -> None:
    """Build a DCASE Task 1 submission that is valid and within the budget."""
    from lowasc import submission
    from lowasc.submission.entries import parse_entries

    if template is not None:
        if models:
            raise InputError("--template only writes the file to fill in; to submit, give that file as --about")
        submission.write_template(template, rules=rules)
        if as_json:
            print_json({"template": template})
        else:
            print(f"Wrote {template}. Fill it in, and give it to `lowasc submit` as --about.")
        return
    if not models or output is None:
        raise InputError("give the models and -o, or start with `lowasc submit --template about.yaml`")
    result = submission.submit(
        *parse_entries(models, table or (), development_table or ()),
        output=output,
        rules=rules,
        about=about,
        evaluation=evaluation,
        development=development,
        precision=precision,  # type: ignore[arg-type]
        report=report,
        package=package,
        label_column=label_column,
        group_column=group_column,
        split_column=split_column,
    )
    if as_json:
        print_json(result.as_json())
        return
    rows = [
        (
            f"{system.label or ''} {system.part}".strip(),
            system.model,
            f"{system.size_bytes:,}",
            "unknown" if system.macs is None else f"{system.macs:,}",
            "" if system.accuracy is None else f"{system.accuracy:.2%}",
            "" if system.log_loss is None else f"{system.log_loss:.4f}",
        )
        for system in result.systems
    ]
    print_table(("system", "model", "bytes", "MACs", "accuracy", "log loss"), rows, text_columns=2)
    print(f"\nWrote {result.path}, within the budget of {result.rules}, with {result.rows:,} rows a table.")
