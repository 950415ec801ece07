"""Tell a model file's format from its contents, enforce the limits, and call its reader."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from firmware_export.model_files import MAX_FILE_BYTES, is_tflite, unpacking_limit
from lowasc.audit.inventory import Inventory, Shape
from lowasc.audit.readers.isolation import damage_as_input_error, run_isolated
from lowasc.errors import InputError

# The formats that each suffix may stand for. Keras once wrote HDF5 under any name.
_SUFFIXES = {
    ".tflite": ("TFLite",),
    ".onnx": ("ONNX",),
    ".keras": ("Keras", "HDF5"),
    **dict.fromkeys((".h5", ".hdf5"), ("HDF5",)),
    ".safetensors": ("safetensors",),
    **dict.fromkeys((".pt", ".pth", ".ckpt"), ("torch",)),
    ".pt2": ("torch.export",),
}
_OLD_TORCH_MARK = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")


def read_path(path: Path, input_shape: Shape | None) -> Inventory:
    if path.is_dir():
        return _read_folder(path)
    if not path.is_file():
        raise InputError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    if not 0 < (size := path.stat().st_size) <= MAX_FILE_BYTES:
        raise InputError(
            f"{path} is larger than the limit of {MAX_FILE_BYTES >> 30} GiB" if size else f"{path} is empty"
        )
    with _blaming(path):
        found = _format_of(path)
    if found not in (expected := _SUFFIXES.get(path.suffix.lower(), (found,))):
        suffix = next(suffix for suffix, formats in _SUFFIXES.items() if formats[0] == found)
        raise InputError(f"{path} is misnamed: it holds {found}, not {expected[0]}. Give it the suffix {suffix}")
    if found == "TFLite":
        from firmware_export.graph import read_graph
        from lowasc.audit.readers.tflite import read_tflite

        read: Callable[[], Inventory] = partial(read_tflite, read_graph(path), size)
    else:
        read = _reader(found, path, input_shape)
    with _blaming(path):
        inventory = read()
    if found not in ("TFLite", "ONNX") and not any(layer.weights for layer in inventory.layers):
        raise InputError(f"{path} holds no weights")
    return inventory


def _read_folder(folder: Path) -> Inventory:
    if (folder / "saved_model.pb").exists():
        raise InputError(f"{folder} is a TensorFlow SavedModel: save the model as .keras, or convert it to .tflite")
    from lowasc.system_format import read_description

    read_description(folder)  # refuses any other folder before torch is imported
    from lowasc.audit.readers.system import read_system
    from lowasc.system import System

    return read_system(System.load(folder, with_data=False))


def _reader(found: str, path: Path, input_shape: Shape | None) -> Callable[[], Inventory]:
    if found == "torch":
        from lowasc.audit.readers.torch_state import read_checkpoint

        return partial(read_checkpoint, path)
    if found == "torch.export":
        from lowasc.audit.readers.torch_module import read_program

        return partial(read_program, path, input_shape)
    if found == "safetensors":
        from lowasc.audit.readers.safetensors import read_safetensors

        return partial(read_safetensors, path)
    if found == "ONNX":
        from lowasc.audit.readers.onnx import read_onnx

        read = partial(read_onnx, path, input_shape)
    else:
        from lowasc.audit.readers.keras_files import read_keras

        read = partial(read_keras, path, input_shape, is_archive=found == "Keras")
    return partial(run_isolated, read, file_bytes=path.stat().st_size)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        with damage_as_input_error():
            yield
    except InputError as error:
        raise InputError(f"{path} cannot be audited: {error}") from error.__cause__


def _format_of(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(64)
    if is_tflite(head):
        return "TFLite"
    if head.startswith(b"\x89HDF\r\n\x1a\n"):
        return "HDF5"
    if head.startswith(b"PK\x03\x04"):
        return _format_of_archive(path)
    if head[4:9] == b"\0\0\0\0{":  # the high half of the header's length, then the header
        return "safetensors"
    if head.startswith(b"\x80") and _OLD_TORCH_MARK in head:
        return "torch"
    if head.startswith(b"\x08"):  # the first field, the version of the format
        return "ONNX"
    if head.startswith(b"\x80") or path.suffix.lower() in (".pkl", ".pickle", ".joblib"):
        raise InputError(
            "it is a pickle, which is never run. Save a torch model with torch.save(model.state_dict(), path); "
            "pass any other, such as a scikit-learn estimator, to lowasc.audit.audit in Python"
        )
    if head.startswith(b"version https://git-lfs"):
        raise InputError("it is a Git LFS pointer: fetch the model with `git lfs pull`")
    raise InputError("it is not a TFLite, ONNX, Keras, safetensors or torch file")


def _format_of_archive(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
    unpacked, limit = sum(entry.file_size for entry in entries), unpacking_limit(path.stat().st_size)
    if unpacked > limit:
        raise InputError(f"it unpacks to {unpacked:,} B, and the limit for a file of its size is {limit:,} B")
    names = {entry.filename.rpartition("/")[2] for entry in entries}
    if "model.weights.h5" in names:
        return "Keras"
    if names & {"archive_format", "serialized_exported_program.json"}:
        return "torch.export"
    if "constants.pkl" in names:
        raise InputError(
            "it is TorchScript, whose code is never run. Save it with torch.save(model.state_dict(), path)"
        )
    if "data.pkl" in names:
        return "torch"
    raise InputError("it is a zip archive, but neither a Keras model nor a torch checkpoint")
