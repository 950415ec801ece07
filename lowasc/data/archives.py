"""Fetching one zip archive with a check of its contents, and unpacking it safely."""

import hashlib
import http.client
import shutil
import ssl
import stat
import time
import urllib.error
import urllib.request
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from importlib.metadata import version
from pathlib import Path, PurePosixPath

from lowasc.errors import InputError
from lowasc.progress import note, progress_bar

MAX_EXPANSION = 50  # audio shrinks to about half in a zip, and the TAU lists to a twentieth
_ATTEMPTS = 6  # in a row that gain nothing, with waits of 1, 3, 7, 15 and 31 s between them
_DISCARDS = 2
_BUSY = (http.client.REQUEST_TIMEOUT, http.client.TOO_MANY_REQUESTS)
_LONGEST_WAIT_SECONDS = 900
_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class Archive:
    """Without an `md5`, only the zip's own CRC of each file is checked, and the size is approximate."""

    name: str
    size_bytes: int
    md5: str = ""
    size_is_exact: bool = True


def fetch(archive: Archive, address: str, file: Path) -> None:
    """Download `archive` from the folder at `address` to `file`, going on from what an earlier attempt left there."""
    url = f"{address.rstrip('/')}/{archive.name}"
    failures, discards, furthest = 0, 0, _size(file)
    while True:
        wait: float | None = None
        try:
            _transfer(archive, url, file)
        except urllib.error.HTTPError as error:
            fault, wait = f"cannot be fetched: {error}", _retry_after(error.headers.get("Retry-After"))
            if (error.code < 500 and error.code not in _BUSY) or (wait or 0) > _LONGEST_WAIT_SECONDS:
                fault += f"; the server asks to wait {wait / 60:.0f} minutes" if wait else ""
                break
        except (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError, ssl.SSLError) as error:
            fault = f"cannot be fetched: {error}"
            if url.startswith("file:"):
                break
            if _size(file) > furthest:  # however often a connection drops, a download that gains ground will end
                failures, furthest = -1, _size(file)
        else:
            if not archive.md5 or (found := _md5(file)) == archive.md5:
                return
            file.unlink()
            fault, wait, discards = f"has the checksum {found}, not {archive.md5}, and was discarded", 0, discards + 1
            failures, furthest = -1, 0
        failures += 1
        if failures >= _ATTEMPTS or discards >= _DISCARDS:
            break
        wait = 2**failures - 1 if wait is None else wait
        note(f"note: {archive.name} {fault}; trying again" + f" in {wait:.0f} s" * (wait >= 1))
        time.sleep(wait)
    raise InputError(f"{url}: {fault}. Run the command again to go on from here")


@contextmanager
def opened(file: Path) -> Iterator[zipfile.ZipFile]:
    """The zip file. A damaged one is removed, so that the next run fetches it afresh."""
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        file.unlink()
        raise InputError(f"{file.name}: is not a sound zip archive ({error}), and was discarded") from None


def members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """The files by their names below the archive's top folder. Links and paths that lead outside are refused."""
    files = {}
    for entry in archive.infolist():
        parts = PurePosixPath(entry.filename).parts
        outside = entry.filename.startswith("/") or ".." in parts or any(mark in entry.filename for mark in "\\:")
        if outside or not parts or stat.S_ISLNK(entry.external_attr >> 16):
            raise zipfile.BadZipFile(f"{entry.filename!r} is a link, or lies outside the archive's folder")
        if not entry.is_dir() and parts[0] != "__MACOSX":
            has_top = len(parts) > 1 and parts[0] not in ("audio", "evaluation_setup")
            files["/".join(parts[has_top:])] = entry
    return files


def unpack(archive: zipfile.ZipFile, folder: Path, *, only: Collection[str] | None = None) -> None:
    files = {name: entry for name, entry in members(archive).items() if only is None or name in only}
    size = sum(entry.file_size for entry in files.values())
    if size > max(MAX_EXPANSION * Path(archive.filename or "").stat().st_size, 2**28):
        raise zipfile.BadZipFile(f"it would unpack to {size:,} bytes, over {MAX_EXPANSION} times its size")
    require_space(folder, size)
    for inner in {PurePosixPath(name).parent for name in files}:
        (folder / inner).mkdir(parents=True, exist_ok=True)
    with progress_bar("Unpacking", len(files)) as advance:
        for name, entry in files.items():
            with archive.open(entry) as source, (folder / name).open("wb") as target:
                shutil.copyfileobj(source, target, _CHUNK_BYTES)
            advance(1)


def require_space(folder: Path, size_bytes: int) -> None:
    if (free := shutil.disk_usage(folder).free) < size_bytes:
        raise InputError(
            f"{folder}: the disk has {readable_size(free)} free, and at least {readable_size(size_bytes)} are needed"
        )


def readable_size(size_bytes: int) -> str:
    return f"{size_bytes / 1e9:.1f} GB" if size_bytes >= 1e9 else f"{size_bytes / 1e6:.3g} MB"


def _transfer(archive: Archive, url: str, file: Path) -> None:
    # Without a checksum, nothing would show that two halves came from the same archive.
    have, exact = _size(file) if archive.md5 else 0, bool(archive.md5) and archive.size_is_exact
    if exact and have >= archive.size_bytes:
        return
    limit = archive.size_bytes if exact else 4 * archive.size_bytes
    # Servers often turn away Python's own User-Agent.
    headers = {"User-Agent": f"lowasc/{version('lowasc')}"} | ({"Range": f"bytes={have}-"} if have else {})
    try:
        response = urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=_TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        if have and error.code == http.client.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # nothing is left to fetch, so the checksum decides
        raise
    with response:
        have = have if response.status == http.client.PARTIAL_CONTENT else 0
        promised = have + int(response.headers.get("Content-Length", 0))
        with file.open("ab" if have else "wb") as stream, progress_bar(archive.name, archive.size_bytes) as advance:
            advance(have)
            while have <= limit and (chunk := response.read1(_CHUNK_BYTES)):
                have += stream.write(chunk)
                advance(len(chunk))
    if have > limit:
        file.unlink()
        raise InputError(f"{url}: is larger than the {archive.size_bytes:,} bytes expected, and was discarded")
    if have < promised or (exact and have < limit and "Content-Length" not in response.headers):
        raise ConnectionError(f"the connection ended after {have:,} bytes")


def _retry_after(header: str | None) -> float | None:
    """The seconds to wait, which the header gives as a number or a date."""
    if header and header.strip().isdecimal():
        return float(header)
    return max(mktime_tz(date) - time.time(), 0) if header and (date := parsedate_tz(header)) else None


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _md5(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
