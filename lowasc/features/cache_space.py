"""Where the feature cache lies, and how it stays within its limit and leaves room on the disk.

A run holds a shared lock on each file that it uses, for as long as it has the file mapped. Only a file that nobody
holds is deleted, so a run never loses its features, and a deletion always frees their space.
"""

import math
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

from lowasc.errors import InputError

DEFAULT_LIMIT_GB = 20
_LIMIT_VARIABLE = "LOWASC_CACHE_GB"
_RESERVE_SHARE, _LARGEST_RESERVE = 0.05, 2e9  # of the disk, in bytes, that the cache leaves to results and to others


def cache_folder() -> Path:
    """$LOWASC_CACHE, or else lowasc's folder in the user's cache."""
    if chosen := os.environ.get("LOWASC_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lowasc"


def hold(file: IO[bytes]) -> None:
    """Keep an open file from deletion until it and its mappings are closed, and mark it as just used."""
    _lock(file, alone=False)
    with suppress(OSError):  # the cache may be read-only, or another user's
        os.utime(file.name)


def delete_unless_held(path: Path) -> bool:
    try:
        with path.open("r+b") as file:
            _lock(file, alone=True)
            if sys.platform == "win32":  # which deletes no file that is open, here or in another run
                file.close()
            path.unlink()
    except OSError:
        return False
    return True


def make_room(root: Path, needed: int) -> None:
    """Delete the least recently used files under `root` until `needed` more bytes fit, or say why they cannot.

    Features in use may exceed the default limit, but not one that the user set, and never fill the disk.
    """
    chosen, disk, files = _chosen_limit(), shutil.disk_usage(root), _oldest_first(root)
    reserve = min(_RESERVE_SHARE * disk.total, _LARGEST_RESERVE)
    stored, free = sum(size for _, size in files), disk.free - reserve
    limit = DEFAULT_LIMIT_GB * 1e9 if chosen is None else chosen
    if needed <= min(free + stored, math.inf if chosen is None else chosen):  # else deleting would not help
        for path, size in files:
            if needed <= min(free, limit - stored):
                break
            if delete_unless_held(path):
                stored, free = stored - size, free + size
    wanted = f"{root}: the features need {_gigabytes(needed)}"
    if needed > free:
        raise InputError(
            f"{wanted}, and the disk has {_gigabytes(max(free, 0))} to spare; "
            "free some space, or set LOWASC_CACHE to a folder on another disk"
        )
    if chosen is not None and stored + needed > chosen:
        in_use = f" beside {_gigabytes(stored)} in use" if needed <= chosen else ""
        raise InputError(f"{wanted}{in_use}, and {_LIMIT_VARIABLE} allows {_gigabytes(chosen)}; raise it")


def _chosen_limit() -> float | None:
    """In bytes."""
    if not (text := os.environ.get(_LIMIT_VARIABLE)):
        return None
    with suppress(ValueError):
        if float(text) > 0:
            return float(text) * 1e9
    raise InputError(f"{_LIMIT_VARIABLE} must be a positive number of gigabytes, not {text!r}")


def _oldest_first(root: Path) -> list[tuple[Path, int]]:
    """Each of the cache's files with its size, including what killed runs left."""
    found = []
    for path in (*root.glob("*/*.segment"), *root.glob("*/*.partial")):
        with suppress(FileNotFoundError):  # another run has just removed it
            found.append((path.stat(), path))
    return [(path, status.st_size) for status, path in sorted(found, key=lambda item: item[0].st_mtime_ns)]


def _lock(file: IO[bytes], *, alone: bool) -> None:
    """Wait for a shared lock, or raise BlockingIOError if a lock of one's own cannot be had at once."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
        except BlockingIOError:
            raise
        except OSError:  # some cluster file systems have no locks; a deleted file stays readable while it is mapped
            pass


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.3g} GB" if size < 1e11 else f"{size / 1e9:,.0f} GB"
