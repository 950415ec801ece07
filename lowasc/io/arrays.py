"""NumPy's .npy and .npz files, read without pickle."""

import zipfile
from pathlib import Path
from tokenize import TokenError

import numpy as np

from lowasc.errors import InputError


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return {"inputs": stored}
        with stored:
            return {name: np.asarray(stored[name]) for name in stored}
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path}: is not a whole NumPy file of numbers; write it with np.save or np.savez") from None


def open_features(path: str | Path) -> np.ndarray:
    """One clip's features as (channels, bands, frames), mapped and so not yet read. The file may leave out channels."""
    try:
        stored = np.lib.format.open_memmap(path, mode="r")
    except FileNotFoundError:
        raise InputError(f"{path}: is missing") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from None
    except (ValueError, EOFError, SyntaxError, TypeError, OverflowError, TokenError):
        raise InputError(f"{path}: is not a whole NumPy file of numbers; write it with np.save") from None
    if stored.dtype.kind not in "fiu":
        raise InputError(f"{path}: holds {stored.dtype.name} values, and features are real numbers")
    if stored.ndim not in (2, 3) or not stored.size:
        raise InputError(f"{path}: has shape {stored.shape}; features are (bands, frames) or (channels, bands, frames)")
    return stored if stored.ndim == 3 else stored[np.newaxis]
