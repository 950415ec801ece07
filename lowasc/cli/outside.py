"""The options, shared by `export`, `compress` and `firmware`, that describe a model trained elsewhere."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _option(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="For a model trained elsewhere")


FeaturesOption = Annotated[str | None, _option("Its front end, such as logmel64-16k.")]
ClassesOption = Annotated[
    str | None,
    _option("Its outputs' names, with commas between them or in a file. Default: found from labelled clips."),
]
NormalisationOption = Annotated[Path | None, _option("A .npz file with each band's `mean` and `deviation`.")]
StandardiseFlag = Annotated[
    bool | None,
    typer.Option(
        "--standardise/--no-standardise",
        help="Whether it takes each band standardised over the data set. Default: whichever scores better.",
        rich_help_panel="For a model trained elsewhere",
    ),
]
TimeAxisOption = Annotated[int | None, _option("The axis of its input that time runs along; the batch is axis 0.")]
ClipsOption = Annotated[Path | None, _option("Labelled clips, which score it and check its classes and features.")]
FoldOption = Annotated[int | None, typer.Option(help="The data set's test fold, which is left alone.")]
