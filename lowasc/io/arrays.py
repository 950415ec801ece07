"""NumPy's .npy and .npz files, read without pickle."""

import zipfile
from pathlib import Path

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
