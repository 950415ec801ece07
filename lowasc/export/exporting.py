"""A system, an ONNX model or a Keras model to a checked .tflite file."""

import zipfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from firmware_export.metadata import ENTRY_NAME
from firmware_export.model_files import is_tflite
from lowasc.errors import InputError
from lowasc.export import agreement
from lowasc.export.agreement import Agreement
from lowasc.export.draft import Draft, is_export
from lowasc.export.examples import DataOptions
from lowasc.export.quantise import KEEP_FLOAT, to_float16, to_integers
from lowasc.export.quiet import converting
from lowasc.export.source import Source
from lowasc.export.tidy import drop_final_softmax, tidy
from lowasc.inference.interpreter import Interpreter
from lowasc.io.outputs import check_output_file, output_file
from lowasc.options import Precision

if TYPE_CHECKING:
    from lowasc.system import System

INTEGER_PRECISIONS = ("int8", "int16x8")

_HDF5_MARK = b"\x89HDF\r\n\x1a\n"


@dataclass(frozen=True)
class ExportResult:
    path: Path
    precision: Precision
    file_bytes: int
    inputs: dict[str, list[int]]  # each one's shape, by name
    operators: dict[str, int]  # how many of each kind
    logits: bool  # whether the output is known to need a softmax
    agreement: Agreement
    notes: tuple[str, ...]

    @property
    def summary(self) -> str:
        examples = f"{self.agreement.examples} {self.agreement.kind}"
        return f"as {self.precision}, it gives the system's label on {self.agreement.same_label:.1%} of {examples}"


def export(
    source: "str | Path | System",
    *,
    output: str | Path,
    precision: Precision | None = None,
    calibration: str | Path | None = None,
    features: str | None = None,
    standardise: bool = True,
    fold: int | None = None,
) -> ExportResult:
    """Write `source` as a .tflite file, after running it beside the source. A wrong conversion raises CheckError.

    `precision` defaults to the one that a system was sized for, and to float16 for an outside model. Integer
    precisions need `calibration`, a data set or a .npy or .npz file of inputs, unless a system stores its own samples.
    `features` and `standardise` say how a data set becomes an outside model's inputs; `fold` is its test fold.
    """
    check_precision(precision)
    check_output_file(Path(output), ours=is_export, inputs=[source, calibration])
    options = DataOptions(None if calibration is None else Path(calibration), features, standardise, fold)
    if isinstance(source, str | Path) and not Path(source).is_dir():
        precision = precision or "float16"
        _check_calibration(str(source), precision, given=calibration is not None)
        opened = _open_outside_model(Path(source), options)
    else:
        from lowasc.export.from_system import system_source
        from lowasc.system import System

        system, name = (source, "the system") if isinstance(source, System) else (System.load(source), str(source))
        precision = precision or system.precision
        opened = system_source(system, name=name, precision=precision, options=options)
    return write(*convert(opened, precision=precision, output=Path(output)))


def system_file(
    source: "str | Path | System", *, precision: Precision | None = None, float16: bool = True
) -> tuple[bytes, ExportResult]:
    """A system's checked .tflite file for a device, which is not written.

    By default it is int8, or floating point where no member has an integer form: float32 unless `float16` may be used.
    """
    from lowasc.export.from_system import system_source
    from lowasc.system import System

    check_precision(precision)
    system, name = (source, "the system") if isinstance(source, System) else (System.load(source), str(source))
    if precision is None and any("int8" in member.classifier.precisions for member in system.members):
        precision = "int8"
    precision = precision or (system.precision if float16 else "float32")
    opened = system_source(system, name=name, precision=precision, options=DataOptions(None))
    return convert(opened, precision=precision, output=Path())


def convert(source: Source, *, precision: Precision, output: Path) -> tuple[bytes, ExportResult]:
    """The checked contents of the file, which is not yet written."""
    _check_calibration(source.name, precision, given=source.calibration is not None)
    draft, notes = source.draft, list(source.notes)
    tidy(draft)
    exact = _run(source, draft.to_bytes())
    if source.is_ensemble:
        agreement.check_conversion(source.name, exact[1:], source.expected[1:])
        agreement.check_rule(source.name, exact[0], source.expected[0])
    else:
        agreement.check_conversion(source.name, exact, source.expected)
    reference, logits = source.expected[0], source.metadata is not None
    if len(source.expected) == 1 and (logits or precision in INTEGER_PRECISIONS) and drop_final_softmax(draft):
        notes.append("the file gives logits; take their softmax in floating point, where no probability rounds to 0")
        exact = _run(source, draft.to_bytes())
        reference, logits = exact[0], True

    draft = _in_precision(source, precision)
    # Rounding may swing a vote, so an ensemble is judged by its members.
    judged = slice(source.is_ensemble, None)
    found = _run(source, draft.to_bytes())
    agreement.check_rounding(source.name, found[judged], exact[judged], precision=precision, logits=logits)

    del draft.graph.outputs[len(source.output_names) :]
    ends = (*draft.graph.inputs, *draft.graph.outputs)
    for tensor, name in zip(ends, (*source.input_names, *source.output_names), strict=True):
        draft.rename(tensor, name)
    content = draft.to_bytes({ENTRY_NAME: source.metadata.to_bytes()} if source.metadata else None)
    if source.is_ensemble:
        found = _run(source, content)
    return content, ExportResult(
        output,
        precision,
        len(content),
        {draft.name(tensor): draft.shape(tensor) for tensor in draft.graph.inputs},
        dict(Counter(draft.kind(operator) for operator in draft.operators)),
        logits,
        agreement.measure(found[0], reference, kind=source.probe_kind, logits=logits),
        (*notes, *_float_islands(source, draft, precision)),
    )


def write(content: bytes, result: ExportResult) -> ExportResult:
    with output_file(result.path, ours=is_export) as file:
        file.write_bytes(content)
    return result


def check_precision(precision: str | None) -> None:
    if precision not in (None, *get_args(Precision)):
        raise InputError(f"no precision is called {precision!r}; choose from {', '.join(get_args(Precision))}")


def _check_calibration(name: str, precision: Precision, *, given: bool) -> None:
    if precision in INTEGER_PRECISIONS and not given:
        raise InputError(
            f"{name}: {precision} needs typical inputs, from which to learn the ranges of the activations; give a data "
            "set or a .npy file with --calibration. (Integer weights alone would not run on TFLite Micro.)"
        )


def _open_outside_model(path: Path, options: DataOptions) -> Source:
    if not path.is_file():
        raise InputError(f"{path}: no such file or folder")
    with path.open("rb") as stream:
        head = stream.read(len(_HDF5_MARK))
    if not head:
        raise InputError(f"{path}: is empty")
    if is_tflite(head):
        raise InputError(f"{path}: is a .tflite file already; export the model that it was made from")
    if path.suffix.lower() in (".pt", ".pth", ".ckpt", ".safetensors", ".pkl", ".pickle", ".joblib"):
        raise InputError(f"{path}: holds weights or a pickle, not a graph; save the model as ONNX (torch.onnx.export)")
    if head == _HDF5_MARK or zipfile.is_zipfile(path) or path.suffix.lower() in (".keras", ".h5", ".hdf5"):
        from lowasc.export.from_keras import keras_file_source as open_source
    else:
        from lowasc.export.from_onnx import onnx_source as open_source
    return open_source(path, options)


def _in_precision(source: Source, precision: Precision) -> Draft:
    draft = source.draft
    members = draft.graph.outputs[source.is_ensemble :]
    if precision == "float32":
        return draft
    if precision == "float16":
        return to_float16(draft, within=members)
    if not any(np.ptp(inputs) for inputs in source.calibration or []):
        raise InputError(f"{source.name}: the calibration inputs are all one value; give typical ones")
    integer = draft.ancestors(tensor for index, tensor in enumerate(members) if index not in source.float_members)
    for operator in draft.operators:
        if operator not in integer:
            draft.rename(operator.outputs[0], KEEP_FLOAT + draft.name(operator.outputs[0]))
    with converting(source.name):
        bits: Literal[8, 16] = 8 if precision == "int8" else 16
        return to_integers(
            draft, source.calibration or [], bits=bits, float_inputs=bool(source.float_members), recall=source.ranges
        )


def _run(source: Source, content: bytes) -> list[np.ndarray]:
    with converting(source.name):
        return Interpreter(content).run(source.probes)


def _float_islands(source: Source, draft: Draft, precision: Precision) -> list[str]:
    if precision not in INTEGER_PRECISIONS:
        return []
    if source.is_ensemble:
        return ["the inputs and the members that have no integer form stay float32"] if source.float_members else []
    kinds = {draft.kind(operator) for operator in draft.operators if draft.is_float32(operator.outputs[0])}
    kinds.discard("DEQUANTIZE")
    return [f"these operators have no integer form, and stay float32: {', '.join(sorted(kinds))}"] if kinds else []
