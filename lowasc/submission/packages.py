"""The files of a submission, in a zip or a folder. A zip is read in memory, within limits, and never unpacked."""

import io
import os
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lowasc.errors import InputError
from lowasc.matching import repeated
from lowasc.submission.faults import Fault

MAX_FILES = 10_000
MAX_UNPACKED_BYTES = 2**31  # four systems of 2024 take under 0.8 GB
_MAX_DIRECTORY_BYTES = 2**22


class DamagedError(Exception):
    """One file of a package cannot be read."""


@dataclass(frozen=True)
class Package:
    """`sizes` holds each file's bytes, by its name with forward slashes."""

    sizes: dict[str, int]
    read: Callable[[str], bytes]
    faults: tuple[Fault, ...] = ()


class _BoundedFile(io.FileIO):
    """zipfile reads the directory in one piece, and would parse millions of entries before they can be counted."""

    def read(self, size: int | None = -1) -> bytes:
        if (size or 0) > _MAX_DIRECTORY_BYTES:
            raise InputError(f"{self.name}: its list of files is over the limit of {_MAX_DIRECTORY_BYTES:,} bytes")
        return super().read(size)


@contextmanager
def open_zip(path: Path) -> Iterator[Package]:
    with _BoundedFile(path) as file:
        try:
            archive = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError, OverflowError, OSError) as error:
            raise InputError(f"{path}: is not a whole zip file ({error})") from None
        entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
        _check_limits(path, len(entries), sum(entry.file_size for entry in entries))
        names = [entry.filename for entry in entries]
        faults = [Fault(name, None, "is in the zip more than once") for name in repeated(names)]
        faults += [
            Fault(name, None, "is not a plain relative path with forward slashes")
            for name in names
            if name.startswith("/") or "\\" in name or ".." in name.split("/")
        ]

        opener = os.getpid()

        def read(name: str) -> bytes:
            if os.getpid() != opener:  # a forked worker would share its place in the file with the others
                with path.open("rb") as own:
                    os.dup2(own.fileno(), file.fileno())
            # zipfile bounds the output of deflate, but not that of bzip2 or LZMA.
            if archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise DamagedError("is compressed by an unusual method; use an ordinary zip (deflate)")
            content = io.BytesIO()
            try:
                with archive.open(name) as stream:
                    shutil.copyfileobj(stream, content, 2**20)
            except (
                zipfile.BadZipFile,
                zlib.error,
                EOFError,
                RuntimeError,
                OSError,
                ValueError,
                OverflowError,
            ) as error:
                raise DamagedError(f"is damaged or encrypted in the zip ({error})") from None
            return content.getvalue()

        yield Package({entry.filename: entry.file_size for entry in entries}, read, tuple(faults))


def open_folder(path: Path) -> Package:
    """Names start with the folder's own, so that it may be a single system's."""
    root = path.resolve()
    sizes = {}
    for folder, _, files in os.walk(root):
        for file in (Path(folder, name) for name in sorted(files)):
            if file.is_file():
                sizes[file.relative_to(root.parent).as_posix()] = file.stat().st_size
        _check_limits(path, len(sizes), 0)
    return Package(sizes, lambda name: (root.parent / name).read_bytes())


def _check_limits(path: Path, files: int, size: int) -> None:
    if files > MAX_FILES:
        raise InputError(f"{path}: holds more files than the limit of {MAX_FILES:,}")
    if size > MAX_UNPACKED_BYTES:
        raise InputError(f"{path}: unpacks to {size:,} bytes, and the limit is {MAX_UNPACKED_BYTES:,}")
