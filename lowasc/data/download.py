"""Downloading the public data sets. A set's folder appears only when all of it is there."""

import re
import shutil
import tomllib
import zipfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from lowasc.data.archives import Archive, fetch, members, opened, readable_size, require_space, unpack
from lowasc.errors import InputError, listed
from lowasc.io import tables
from lowasc.matching import plain
from lowasc.progress import note

RECEIPT = ".lowasc-download"
_MARKER = ".lowasc-partial"
_LOCK = "lock"


@dataclass(frozen=True)
class PublicSet:
    name: str
    title: str
    licence: str
    credit: str
    address: str
    archives: tuple[Archive, ...]

    @property
    def size_bytes(self) -> int:
        return sum(archive.size_bytes for archive in self.archives)


@dataclass(frozen=True)
class Download:
    """`fetched` names the archives that this call had to finish."""

    name: str
    folder: Path
    licence: str
    size_bytes: int
    fetched: tuple[str, ...]


def sources() -> dict[str, PublicSet]:
    entries = tomllib.loads(Path(__file__).with_name("sources.toml").read_text(encoding="utf-8"))
    return {
        name: PublicSet(name, **{**entry, "archives": tuple(Archive(*row) for row in entry["archives"])})
        for name, entry in entries.items()
    }


def download(
    name: str | PublicSet, *, output: str | Path | None = None, mirror: str | Path | None = None, dry_run: bool = False
) -> Download:
    """Fetch a data set into the folder `output` (by default, its name), after noting its licence and size.

    `mirror` is an address or a folder that holds the same archives. Work in progress stays in `<output>.partial`,
    from which a later call goes on. `dry_run` stops after the note.
    """
    source = name if isinstance(name, PublicSet) else _source_named(name)
    folder = Path(source.name if output is None else output)
    address = source.address if mirror is None else _as_address(str(mirror))
    note(f"{source.title}: {readable_size(source.size_bytes)} to download from {address}")
    note(f"Licence: {source.licence}\nCredit: {source.credit}")
    fetched: tuple[str, ...] = ()
    if _is_complete(folder, source):
        note(f"{folder} already holds it.")
    elif not dry_run:
        try:
            fetched = _fill(folder.resolve(), source, address)
        except Timeout:
            raise InputError(f"{folder}: another download into this folder is running") from None
        except OSError as error:
            raise InputError(f"{folder}: the download stopped: {error}. Run the command again to go on") from error
    return Download(source.name, folder, source.licence, source.size_bytes, fetched)


def _source_named(name: str) -> PublicSet:
    known = sources()
    for source in known.values():
        if plain(name) in (plain(source.name), plain(source.title)):
            return source
    raise InputError(f"no data set is named {name!r}; choose from {', '.join(known)}")


def _as_address(mirror: str) -> str:
    if re.fullmatch(r"https?://([\w.-]+|\[[\da-f:]+\])(:\d+)?(/[!-~]*)?", mirror, re.ASCII):
        return mirror
    if not Path(mirror).is_dir():
        raise InputError(f"{mirror}: a mirror is an http or https address, or a folder that holds the archives")
    return Path(mirror).resolve().as_uri()


def _is_complete(folder: Path, source: PublicSet) -> bool:
    """Whether the folder holds this set. A folder that holds anything else is refused."""
    if (folder / RECEIPT).is_file() and (folder / RECEIPT).read_bytes() == source.title.encode():
        return True
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: is not empty, and is no download of {source.name}; choose a new folder with -o")
    if folder.resolve() == Path.cwd():
        raise InputError(f"{folder}: is the working directory; name a folder inside it, such as {source.name}")
    return False


def _fill(folder: Path, source: PublicSet, address: str) -> tuple[str, ...]:
    work = folder.with_name(f"{folder.name}.partial")
    if work.exists() and any(work.iterdir()) and not (work / _MARKER).exists():
        raise InputError(f"{work}: holds files that lowasc did not make; move it, or choose another folder with -o")
    # Hidden, so that nothing takes the files for a data set before they are all there.
    stage = work / f".{source.name}"
    files = stage / "files"
    finished = files / ".lowasc-archives"  # among the files, so that the marks never outlive what they vouch for
    work.mkdir(parents=True, exist_ok=True)
    (work / _MARKER).touch()
    with FileLock(work / _LOCK, timeout=0):
        finished.mkdir(parents=True, exist_ok=True)
        waiting = [archive for archive in source.archives if not (finished / archive.name).exists()]
        begun = sum(file.stat().st_size for file in stage.glob("*.zip"))
        require_space(work, sum(archive.size_bytes for archive in waiting) - begun)
        for number, archive in enumerate(waiting, 1 + len(source.archives) - len(waiting)):
            note(f"[{number}/{len(source.archives)}] {archive.name} ({readable_size(archive.size_bytes)})")
            fetch(archive, address, stage / archive.name)
            with opened(stage / archive.name) as contents:
                (_unpack_esc10 if source.name == "esc10" else unpack)(contents, files)
            (finished / archive.name).touch()
            (stage / archive.name).unlink()
        (files / RECEIPT).write_bytes(source.title.encode())
        if folder.exists():
            folder.rmdir()
        files.rename(folder)
        shutil.rmtree(stage)
    if {entry.name for entry in work.iterdir()} <= {_MARKER, _LOCK}:
        shutil.rmtree(work)
    return tuple(archive.name for archive in waiting)


def _unpack_esc10(archive: zipfile.ZipFile, folder: Path) -> None:
    """Keep the clips that ESC-50's table marks as ESC-10, the credits, and those rows of the table."""
    table_name, names = "meta/esc50.csv", members(archive)
    if table_name not in names:
        raise zipfile.BadZipFile(f"it has no {table_name}")
    unpack(archive, folder, only=[table_name])
    table = tables.read_table(folder / table_name)
    (folder / table_name).unlink()
    (folder / "meta").rmdir()
    if (mark := table.find(["esc10"])) is None:
        raise zipfile.BadZipFile(f"{table_name} has no column `esc10`")
    rows = [row for row in zip(*table.columns(range(table.width)).values(), strict=True) if row[mark] == "True"]
    clips = {f"audio/{row[table.file_column]}" for row in rows}
    if absent := clips - names.keys():
        raise zipfile.BadZipFile(f"it lacks {listed(sorted(absent))}")
    unpack(archive, folder, only={*clips, "LICENSE", "README.md"})
    tables.write_rows(folder / "meta.tsv", map(tables.quoted, [table.header, *rows]))
