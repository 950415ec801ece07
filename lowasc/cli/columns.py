"""The options, shared by every command that reads a data set, that name its columns."""

from typing import Annotated

import typer

LabelColumn = Annotated[
    str | None,
    typer.Option(help="The column of labels; or a level of folders (folder1...), or a piece of the names (name1...)."),
]
GroupColumn = Annotated[
    str | None,
    typer.Option(
        help="The column (or folder1...) of what must stay on one side of a split, such as a speaker; or none.",
    ),
]
SplitColumn = Annotated[
    str | None,
    typer.Option(
        help="The column (or folder1...) that says train, validation or test, or gives folds; or none.",
    ),
]
