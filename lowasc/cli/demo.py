"""lowasc demo"""

from pathlib import Path
from typing import Annotated

import typer

from lowasc.cli.columns import GroupColumn, LabelColumn, SplitColumn
from lowasc.cli.printing import JsonFlag, print_json, print_table
from lowasc.cli.run import print_run

app = typer.Typer()


@app.command()
def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="A folder for all that it makes.")],
    data: Annotated[Path | None, typer.Option(help="Labelled audio.", show_default="synthetic scenes")] = None,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    split_column: SplitColumn = None,
    as_json: JsonFlag = False,
) -> None:
    """Take audio to a model, its .tflite files, firmware on an emulated Cortex-M4, an output table and a report."""
    from lowasc import experiments
    from lowasc.cli.emulate import print_emulation
    from lowasc.report import report
    from lowasc.report.results import read_results

    record = experiments.demo(
        output, data=data, label_column=label_column, group_column=group_column, split_column=split_column
    )
    page = report(output)
    results = read_results(record, output, record.rules)
    figures = [
        {"name": result.name, "accuracy": result.scores["test"].accuracy, "log_loss": result.scores["test"].log_loss}
        | {"size_bytes": result.verdict.size_bytes, "within_budget": result.verdict.within_budget}
        for result in results
    ]
    if as_json:
        print_json({**record.model_dump(), "synthetic": data is None, "results": figures, "report": page})
    else:
        print_run(record)
        print(f"\n{record.title}, on the test clips:")
        cells = ("{name}", "{accuracy:.1%}", "{log_loss:.3f}", "{size_bytes:,}", "{within_budget}")
        header = ("model", "accuracy", "log loss", "bytes", "within budget")
        print_table(header, ([cell.format(**row) for cell in cells] for row in figures))
        for result in results:
            if result.emulation:
                print(f"\nThe firmware of {result.name}, on one test clip:")
                print_emulation(result.emulation)
        print(f"\nEach export's output table is its test.output.csv. Open {page}")
    if record.failed:
        raise typer.Exit(1)
