"""`report`: one HTML page that needs no other file, no script and no network."""

import math
from pathlib import Path

from lowasc.io.outputs import check_output_file, output_file

_START = '<!doctype html>\n<html lang="en" data-made-by="lowasc report">'


def report(folder: str | Path, *, output: str | Path | None = None, rules: str | None = None) -> Path:
    """Write the page for a run, a system or a folder of systems, and return its path.

    `output` defaults to report.html in `folder`, and `rules` to those of the run.
    """
    # Imported here, so that `explain` does not wait for them.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from lowasc.report import charts
    from lowasc.report.results import read_results, read_run

    path = Path(output or Path(folder, "report.html"))
    run, root = read_run(Path(folder))
    check_output_file(path, ours=_is_report)
    results = read_results(run, root, rules or run.rules)
    # Ranking on test clips would choose on them. An export, which has only those, follows its source.
    losses = {result.name: loss for result in results if (loss := result.validation_log_loss) is not None}
    sources = {entry.name: entry.needs[0] for entry in run.entries if entry.kind == "export"}
    results.sort(key=lambda result: (losses.get(name := sources.get(result.name, result.name), math.inf), name))
    environment = Environment(
        loader=PackageLoader("lowasc.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["count"] = lambda value: "n/a" if value is None else f"{value:,}"
    part = "test" if any("test" in result.scores for result in results) else "validation"
    page = environment.get_template("page.html").render(run=run, results=results, part=part, charts=charts)
    with output_file(path, ours=_is_report) as draft:
        draft.write_text(_START + page, encoding="utf-8", newline="\n")
    return path


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_START)) == _START.encode()
