"""`lowasc data download` and `lowasc data describe`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from lowasc.cli.columns import GroupColumn, LabelColumn, SplitColumn
from lowasc.cli.printing import JsonFlag, print_json, print_table

app = typer.Typer(name="data", help="Fetch and inspect data sets.", no_args_is_help=True)


@app.command()
def download(
    name: Annotated[str | None, typer.Argument(help="The data set. Leave it out to list them all.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Its folder; by default, its name.")] = None,
    mirror: Annotated[str | None, typer.Option(help="An address or a folder that holds the same archives.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the licence and the size.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Download a TAU set or ESC-10. Run it again to go on after an interruption."""
    from lowasc.data import download as library
    from lowasc.data.archives import readable_size

    if name is not None:
        result = library.download(name, output=output, mirror=mirror, dry_run=dry_run)
        if as_json:
            print_json(asdict(result))
        elif not dry_run:
            print(f"{result.name} is in {result.folder}")
    elif as_json:
        print_json({key: {**asdict(s), "size_bytes": s.size_bytes} for key, s in library.sources().items()})
    else:
        rows = [(key, source.title, readable_size(source.size_bytes)) for key, source in library.sources().items()]
        print_table(("name", "data set", "download"), rows, text_columns=2)


@app.command()
def describe(
    data: Annotated[Path, typer.Argument(help="A TAU folder, a table of labels or its folder, or class folders.")],
    audio: Annotated[bool, typer.Option(help="Measure and check every audio file.")] = True,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    split_column: SplitColumn = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a data set's classes, devices and durations, its unusable clips, and groups that leak across splits."""
    from lowasc.data import description

    found = description.describe(
        data, audio=audio, label_column=label_column, group_column=group_column, split_column=split_column
    )
    if as_json:
        print_json(vars(found) | {"durations": found.durations and asdict(found.durations)})
        return
    devices = {name + " (unseen)" * (name in found.unseen_devices): row for name, row in found.devices.items()}
    for title, counts in (("class", found.classes), ("device", devices)):
        if counts:
            rows = [(name, *(f"{row.get(part, 0):,}" for part in found.parts)) for name, row in counts.items()]
            print_table((title, *found.parts), rows)
            print()
    print(found.understood, end="\n\n")
    if seconds := found.durations:
        total = f"{seconds.total / 3600:.1f} hours" if seconds.total >= 7200 else f"{seconds.total / 60:.1f} minutes"
        print(f"Lengths: {seconds.shortest:.3g} to {seconds.longest:.3g} s, typically {seconds.typical:g} s: {total}.")
    _print_some("Clips of odd length", found.odd_lengths)
    _print_some("Clips that cannot be used", [f"{name} {fault}" for name, fault in found.faults.items()])
    _print_some("Identical files", [" = ".join(files[:4]) for files in found.copies])
    _print_some("Groups that leak", [f"{group} is in {' and '.join(parts)}" for group, parts in found.leaks.items()])
    if not found.leaks and len(found.parts) > 1:
        print("No group lies in more than one split or fold.")


def _print_some(title: str, lines: Sequence[str], limit: int = 10) -> None:
    if lines:
        print(f"{title}: {len(lines):,}", *lines[:limit], sep="\n  ")
    if len(lines) > limit:
        print(f"  and {len(lines) - limit:,} more, which --json lists")
