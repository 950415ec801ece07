"""lowasc export"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lowasc.cli.audit import read_shape
from lowasc.cli.columns import GroupColumn, LabelColumn, SplitColumn
from lowasc.cli.outside import (
    ClassesOption,
    FeaturesOption,
    FoldOption,
    NormalisationOption,
    StandardiseFlag,
    TimeAxisOption,
)
from lowasc.cli.printing import JsonFlag, print_json

if TYPE_CHECKING:
    from lowasc.export import ExportResult

app = typer.Typer()

OutputFile = Annotated[Path, typer.Option("--output", "-o", help="The .tflite file to write.")]


@app.command()
def export(
    source: Annotated[Path, typer.Argument(help="A system, or an ONNX, Keras or .pt2 model.")],
    output: OutputFile,
    precision: Annotated[
        str | None, typer.Option(help="float32, float16, int8, int16x8 or int4. Default: a system's, else float16.")
    ] = None,
    calibration: Annotated[
        Path | None, typer.Option(help="A data set, or a .npy file of inputs. Outside models need it for integers.")
    ] = None,
    input_shape: Annotated[
        str | None, typer.Option(help="For free axes: one input with its batch, as 1,1,256,65.")
    ] = None,
    features: FeaturesOption = None,
    classes: ClassesOption = None,
    normalisation: NormalisationOption = None,
    standardise: StandardiseFlag = None,
    time_axis: TimeAxisOption = None,
    fold: FoldOption = None,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    split_column: SplitColumn = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a model as a .tflite file, and check the file against its source."""
    from lowasc.export import export

    chosen: Any = precision and precision.lower()  # the library names a wrong one
    result = export(
        source,
        output=output,
        precision=chosen,
        calibration=calibration,
        input_shape=read_shape(input_shape),
        features=features,
        classes=classes,
        normalisation=normalisation,
        standardise=standardise,
        time_axis=time_axis,
        fold=fold,
        label_column=label_column,
        group_column=group_column,
        split_column=split_column,
    )
    if as_json:
        print_json(asdict(result))
    else:
        print_export(result)


def print_export(result: "ExportResult") -> None:
    agreement = result.agreement
    inputs = ", ".join(f"{name} {shape}" for name, shape in result.inputs.items())
    print(f"Wrote {result.path}: {result.precision}, {result.file_bytes:,} bytes in all; takes {inputs}")
    print(
        f"Agreement with the source on {agreement.examples} {agreement.kind}: "
        f"the same label on {agreement.same_label:.1%}; {'probabilities' if result.logits else 'outputs'} differ "
        f"by {agreement.mean_difference:.2g} on average and {agreement.largest_difference:.2g} at most"
    )
    if result.score:
        print(f"The file {result.score}")
    for note in result.notes:
        print(f"note: {note}")
