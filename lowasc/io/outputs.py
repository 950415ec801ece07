"""Results that appear whole or not at all, and that replace only an earlier result of their own kind."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

from lowasc.errors import InputError

MANIFEST = ".lowasc-files.json"

Kind = Literal["fusion", "system", "export", "data set", "inference package", "firmware project"]

# The file that tells a folder's kind. A fusion of systems holds the first two, and a firmware project none.
_TELLING_FILES: dict[str, Kind] = {
    "fusion.json": "fusion",
    "system.json": "system",
    "model.tflite": "export",
    "meta.csv": "data set",
    "pyproject.toml": "inference package",
}


def check_output_file(path: Path, *, ours: Callable[[Path], bool], inputs: Iterable[object] = ()) -> None:
    """Refuse `path` unless it can be written and is free, empty, or a result that `ours` recognises.

    Call it before long work. `inputs` is all that the job reads; whatever is no path is passed over.
    """
    with _naming(path):
        if path.is_dir():
            raise InputError(f"{path}: is a folder; give a file name for the output")
        if path.exists():
            _refuse_inputs(path, [path], inputs)
            if not (path.is_file() and (path.stat().st_size == 0 or ours(path))):
                raise InputError(f"{path}: exists and is not an earlier result of this command; choose another name")
            if os.path.ismount(path.resolve()):
                raise InputError(f"{path}: is a mount point, which cannot be replaced; mount its folder instead")
            if not os.access(path, os.W_OK):
                raise InputError(f"{path}: cannot be written: it is read-only")
        _try_writing_in(path.resolve().parent)


@contextmanager
def output_file(path: Path, *, ours: Callable[[Path], bool], inputs: Iterable[object] = ()) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` if the block ends without an error."""
    check_output_file(path, ours=ours, inputs=inputs)
    target = path.resolve()
    draft = target.with_name(_hidden_name(target, "partial"))
    try:
        with _naming(path):
            target.parent.mkdir(parents=True, exist_ok=True)
            yield draft
            _finish(draft, replacing=target)
            draft.replace(target)
    finally:
        if draft.exists():
            draft.unlink()


def check_output_folder(path: Path, *, kind: Kind, inputs: Iterable[object] = ()) -> list[str]:
    """Refuse `path` unless it can be written and is free, empty, or an unedited result of this kind.

    Call it before long work, with all that the job reads as `inputs`. It returns the files that a new result replaces.
    """
    with _naming(path):
        if path.exists() and not path.is_dir():
            raise InputError(f"{path}: is a file; give a folder for the output")
        digests = _earlier_digests(path)
        if digests:
            _refuse_inputs(path, [path, *(path / name for name in digests)], inputs)
            if (found := _kind_of(digests)) != kind:
                raise InputError(f"{path}: holds an earlier {found}, which no {kind} replaces; choose another folder")
        names = [name for name in digests if (path / name).is_file()]
        for name in names:
            if _digest(path / name) != digests[name]:
                raise InputError(
                    f"{path / name}: was edited after lowasc wrote it; move it away or choose another folder"
                )
        for folder in {path, *((path / name).parent for name in names)}:
            _try_writing_in(folder.resolve())
        return names


@contextmanager
def output_folder(path: Path, *, kind: Kind, inputs: Iterable[object] = ()) -> Iterator[Path]:
    """Yield an empty folder to fill, whose files take the place of the earlier result's. All else there stays."""
    check_output_folder(path, kind=kind, inputs=inputs)
    target = path.resolve()
    # Inside a folder that exists, since it may be a mount point, or the only place that can be written.
    draft = (target if target.exists() else target.parent) / _hidden_name(target, "partial")
    try:
        with _naming(path):
            draft.mkdir(parents=True)
            yield draft
            digests = {name: _digest(draft / name) for name in _files_in(draft)}
            (draft / MANIFEST).write_text(json.dumps(digests, indent=1), encoding="utf-8")
            for name in (*digests, MANIFEST):
                _finish(draft / name, replacing=target / name)
            if target.exists():
                _exchange(draft, target, new=list(digests), old=check_output_folder(path, kind=kind))
            else:
                draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _exchange(draft: Path, target: Path, *, new: list[str], old: list[str]) -> None:
    """Move all old files out before any new one comes in, so that a kill never leaves a mixture of two results."""
    for name in set(new) - set(old):
        if os.path.lexists(target / name):
            raise InputError(f"{target / name}: was not made by lowasc, and the output has a file of that name")
    earlier = target / _hidden_name(target, "earlier")
    # Readers start from a result's JSON description, so that leaves first and comes last.
    leaving = sorted(old, key=lambda name: not name.endswith(".json")) + [MANIFEST] * (target / MANIFEST).exists()
    coming = [MANIFEST, *sorted(new, key=lambda name: name.endswith(".json"))]
    with ExitStack() as undo:
        undo.callback(_remove_empty_folders, earlier, leaving, itself=True)
        for names, origin, destination in ((leaving, target, earlier), (coming, draft, target)):
            for name in names:
                (destination / name).parent.mkdir(parents=True, exist_ok=True)
                undo.callback((origin / name).rename(destination / name).rename, origin / name)
        undo.pop_all()
    shutil.rmtree(earlier, ignore_errors=True)
    _remove_empty_folders(target, old)


def _remove_empty_folders(root: Path, files: Iterable[str], *, itself: bool = False) -> None:
    """Those of the folders that held `files` which now hold nothing."""
    folders = {folder for name in files for folder in Path(name).parents if itself or folder != Path()}
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):
            (root / folder).rmdir()


def _earlier_digests(path: Path) -> dict[str, str]:
    if not path.exists() or all(map(_is_leftover, path.iterdir())):
        return {}
    try:
        digests = dict(json.loads((path / MANIFEST).read_bytes()))
        # A list that came with somebody else's folder must not reach files outside it.
        if all((path / name).parent.resolve().is_relative_to(path.resolve()) for name in digests):
            return digests
    except (FileNotFoundError, ValueError, TypeError):
        pass
    raise InputError(f"{path}: holds files that lowasc did not make; choose a new or empty folder")


def _is_leftover(entry: Path) -> bool:
    """What a killed command left, or what a new file system starts with."""
    return entry.name == "lost+found" or (entry.name[0] == "." and entry.suffix in (".partial", ".earlier"))


def _kind_of(names: Collection[str]) -> Kind:
    return next((kind for name, kind in _TELLING_FILES.items() if name in names), "firmware project")


def _refuse_inputs(output: Path, replaced: Iterable[Path], inputs: Iterable[object]) -> None:
    doomed = set(map(_identity, replaced)) - {None}
    for source in inputs:
        if isinstance(source, str | Path) and _identity(source) in doomed:
            raise InputError(f"{output}: writing there would replace the input {source}; choose another output")


def _identity(path: str | Path) -> tuple[int, int] | None:
    """The same for every spelling of a path: through links, and in either case where the file system ignores it."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _try_writing_in(folder: Path) -> None:
    """Permissions do not tell of a read-only or full file system, so make something in the nearest folder there is."""
    existing = next(place for place in (folder, *folder.parents) if place.exists())
    probe = existing / _hidden_name(folder, "partial")
    probe.mkdir()
    probe.rmdir()


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Name the user's path, not the draft's, when the disk is full or read-only."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from error


def _hidden_name(target: Path, role: str) -> str:
    return f".{target.name[:50]}.{uuid.uuid4().hex[:8]}.{role}"


def _files_in(folder: Path) -> list[str]:
    return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if not file.is_dir())


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _finish(draft: Path, *, replacing: Path) -> None:
    """Flush a new file, and keep it as private as the one whose place it takes."""
    with draft.open("rb+") as stream:
        os.fsync(stream.fileno())
    if replacing.is_file():
        shutil.copymode(replacing, draft)
