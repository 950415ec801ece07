"""Systems, ONNX models and Keras models to .tflite files, each run beside its source before it is written."""

from importlib import import_module
from typing import TYPE_CHECKING

from lowasc.export.agreement import Agreement
from lowasc.export.exporting import ExportResult, export, system_file

if TYPE_CHECKING:
    from lowasc.export.compression import CompressResult, compress

__all__ = ["Agreement", "CompressResult", "ExportResult", "compress", "export", "system_file"]


def __getattr__(name: str) -> object:
    """Compression needs the auditor and h5py, for which `predict` should not wait."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("lowasc.export.compression"), name)
