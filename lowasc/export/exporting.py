"""A system, or a torch, ONNX or Keras model, to a checked .tflite file."""

import zipfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from firmware_export.graph import read_graph
from firmware_export.metadata import ENTRY_NAME, OutputKind
from firmware_export.model_files import is_tflite
from lowasc.conversion.draft import is_export
from lowasc.conversion.roles import INTEGER, WEIGHTED
from lowasc.conversion.tidy import drop_final_softmax, tidy
from lowasc.errors import InputError
from lowasc.export.agreement import LIMITS, Agreement, measure
from lowasc.export.judging import check_float32, run_file
from lowasc.export.rounding import INTEGER_PRECISIONS, in_precision
from lowasc.export.source import Source
from lowasc.inference.hearing import HeldOutScore
from lowasc.inference.options import DataOptions
from lowasc.inference.outside import output_kind
from lowasc.io.outputs import check_output_file, output_file
from lowasc.options import Precision

if TYPE_CHECKING:
    from torch import nn

    from lowasc.system import System

_HDF5_MARK = b"\x89HDF\r\n\x1a\n"


@dataclass(frozen=True, repr=False)
class ExportResult:
    path: Path
    precision: Precision
    file_bytes: int
    inputs: dict[str, list[int]]  # each one's shape, by name
    operators: dict[str, int]  # how many of each kind
    logits: bool  # whether the output is known to need a softmax
    agreement: Agreement
    notes: tuple[str, ...]
    score: HeldOutScore | None = None  # of an outside model's file, from the audio of labelled clips

    @property
    def summary(self) -> str:
        examples = f"{self.agreement.examples} {self.agreement.kind}"
        return f"as {self.precision}, it gives the system's label on {self.agreement.same_label:.1%} of {examples}"

    def __repr__(self) -> str:
        agreement = f"the source's label on {self.agreement.same_label:.1%} of {self.agreement.kind}"
        return f"<ExportResult {self.path}: {self.precision}, {self.file_bytes:,} bytes, {agreement}>"


def export(
    source: "str | Path | System | nn.Module",
    *,
    output: str | Path,
    precision: Precision | None = None,
    calibration: str | Path | None = None,
    input_shape: Sequence[int] | None = None,
    features: str | None = None,
    standardise: bool | None = None,
    normalisation: str | Path | None = None,
    classes: str | Path | Sequence[str] | None = None,
    time_axis: int | None = None,
    fold: int | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
) -> ExportResult:
    """Write `source` as a .tflite file, after running it beside the source. A wrong conversion raises CheckError.

    `precision` defaults to the one that a system was sized for, and to float16 for an outside model, whose integer
    precisions need `calibration`: a data set, or a .npy or .npz file of inputs. `input_shape`, with a batch of 1, is
    that of a live module, or fixes a file's free axes. The options from `features` to `time_axis` describe an outside
    model, as for `firmware`. `fold` is the data set's test fold.
    """
    check_precision(precision)
    options = DataOptions.given(
        calibration,
        features=features,
        standardise=standardise,
        normalisation=normalisation,
        classes=classes,
        time_axis=time_axis,
        fold=fold,
        label_column=label_column,
        group_column=group_column,
        split_column=split_column,
    )
    check_output_file(Path(output), ours=is_export, inputs=[source, *options.files])
    is_path = isinstance(source, str | Path)
    if Path(source).is_dir() if isinstance(source, str | Path) else hasattr(source, "front_ends"):
        system, name = _open_system(source)  # type: ignore[arg-type]
        precision = precision or system.precision
        opened = _system_source(system, name, precision, options)
    else:
        precision = precision or "float16"
        _check_calibration(str(source) if is_path else type(source).__name__, precision, given=calibration is not None)
        opened = _open_outside_model(source, options, tuple(input_shape) if input_shape else None)
    return write(*convert(opened, precision=precision, output=Path(output)))


def system_file(
    source: "str | Path | System", *, precision: Precision | None = None, float16: bool = True
) -> tuple[bytes, ExportResult]:
    """A system's checked .tflite file for a device, which is not written.

    By default it is int8, or int4 if it was trained so. Where no member has an integer form it is floating point:
    float32 unless `float16` may be used.
    """
    check_precision(precision)
    system, name = _open_system(source)
    if precision is None and any("int8" in member.classifier.precisions for member in system.members):
        precision = "int4" if system.precision == "int4" else "int8"
    precision = precision or (system.precision if float16 else "float32")
    opened = _system_source(system, name, precision, DataOptions())
    return convert(opened, precision=precision, output=Path())


def convert(source: Source, *, precision: Precision, output: Path) -> tuple[bytes, ExportResult]:
    """The checked contents of the file, which is not yet written."""
    _check_calibration(source.name, precision, given=source.calibration is not None)
    tidy(source.draft)
    _check_operators(source)
    exact, notes = check_float32(source)
    logits, kind = source.metadata is not None, _kind_of_output(source, exact)
    if len(exact) == 1 and (logits or precision in INTEGER_PRECISIONS) and drop_final_softmax(source.draft):
        notes.append("the file gives logits; take their softmax in floating point, where no probability rounds to 0")
        logits, kind = True, "logits"
    draft, found, exact, more = in_precision(source, precision, kind)

    del draft.graph.outputs[len(source.output_names) :]
    ends = (*draft.graph.inputs, *draft.graph.outputs)
    for tensor, name in zip(ends, (*source.input_names, *source.output_names), strict=True):
        draft.rename(tensor, name)
    metadata = source.metadata and replace(source.metadata, output=kind or "logits")
    content = draft.to_bytes({ENTRY_NAME: metadata.to_bytes()} if metadata else None)
    logits, probes = logits and kind == "logits", slice(len(source.expected[0]))
    return content, ExportResult(
        output,
        precision,
        len(content),
        {draft.name(tensor): draft.shape(tensor) for tensor in draft.graph.inputs},
        dict(Counter(draft.kind(operator) for operator in draft.operators)),
        logits,
        measure(found[0][probes], exact[0][probes], kind=source.probe_kind, logits=logits),
        (*source.notes, *notes, *more),
        source.score(lambda inputs: run_file(source, content, inputs)[0], kind or "logits") if source.score else None,
    )


def write(content: bytes, result: ExportResult) -> ExportResult:
    with output_file(result.path, ours=is_export) as file:
        file.write_bytes(content)
    return result


def check_precision(precision: str | None) -> None:
    if precision not in (None, *LIMITS):
        raise InputError(f"no precision is called {precision!r}; choose from {', '.join(LIMITS)}")


def _check_calibration(name: str, precision: Precision, *, given: bool) -> None:
    if precision in INTEGER_PRECISIONS and not given:
        raise InputError(
            f"{name}: {precision} needs typical inputs, from which to learn the ranges of the activations; give a data "
            "set or a .npy file with --calibration. (Integer weights alone would not run on TFLite Micro.)"
        )


def _check_operators(source: Source) -> None:
    draft = source.draft
    for operator in draft.operators:
        kind = draft.kind(operator)
        if kind not in INTEGER and not _compiles(kind):
            cause = f"a microcontroller has no operator for its {kind}"
        elif kind in WEIGHTED and draft.constant(operator.inputs[WEIGHTED[kind].weights]) is None:
            cause = "its weights must be float32 constants, not quantised or computed from the input"
        else:
            continue
        raise InputError(f"{source.name}: its layer {operator.layer!r} cannot be converted: {cause}")


def _compiles(kind: str) -> bool:
    from firmware_export.ir.lowering import OPERATORS

    return kind in OPERATORS


def _kind_of_output(source: Source, outputs: list[np.ndarray]) -> OutputKind | None:
    """None unless there is one output, with a value for each class."""
    if source.run is None:
        return "logits"
    if len(outputs) > 1 or len(outputs[0]) != len(source.probes[0]) or outputs[0][0].squeeze().ndim > 1:
        return None
    if (kind := output_kind(read_graph(source.draft.to_bytes()))) != "logits":
        return kind
    rows = outputs[0].reshape(len(outputs[0]), -1)
    if rows.min() >= 0 and rows.max() <= 1:  # spelt out by hand, or pooled by attention
        if rows.shape[1] > 1 and np.allclose(rows.sum(axis=1), 1, atol=1e-4):
            return "softmax"
        kinds = [source.draft.kind(operator) for operator in source.draft.operators]
        if "LOGISTIC" in kinds and kinds[-1] not in (*WEIGHTED, "RESHAPE", "MEAN"):
            return "sigmoid"
    return "logits" if rows.shape[1] > 1 else None


def _open_system(source: "str | Path | System") -> tuple["System", str]:
    from lowasc.system import System

    return (source, "the system") if isinstance(source, System) else (System.load(source), str(source))


def _system_source(system: "System", name: str, precision: Precision, options: DataOptions) -> Source:
    from lowasc.export.from_system import system_source

    return system_source(system, name=name, precision=precision, options=options)


def _open_outside_model(model: object, options: DataOptions, input_shape: tuple[int, ...] | None) -> Source:
    if not isinstance(model, str | Path):
        from lowasc.export.from_torch import module_source

        return module_source(model, options, input_shape)
    if not (path := Path(model)).is_file():
        raise InputError(f"{path}: no such file or folder")
    with path.open("rb") as stream:
        head = stream.read(len(_HDF5_MARK))
    if not head:
        raise InputError(f"{path}: is empty")
    if is_tflite(head):
        raise InputError(f"{path}: is a .tflite file already; export the model that it was made from")
    if path.suffix.lower() in (".pt", ".pth", ".ckpt", ".safetensors", ".pkl", ".pickle", ".joblib"):
        raise InputError(
            f"{path}: holds weights or a pickle, not a graph; save the model as ONNX (torch.onnx.export), "
            "or pass the live module to lowasc.export.export"
        )
    if path.suffix.lower() == ".pt2":
        from lowasc.export.from_torch import program_source as open_source
    elif head == _HDF5_MARK or zipfile.is_zipfile(path) or path.suffix.lower() in (".keras", ".h5", ".hdf5"):
        from lowasc.export.from_keras import keras_file_source as open_source
    else:
        from lowasc.export.from_onnx import onnx_file_source as open_source
    return open_source(path, options, input_shape)
