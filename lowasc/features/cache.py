"""Features on disk, computed once for each clip and front end.

Each front end has a folder of segments. A segment holds the keys of its clips and then their features, appears
whole or not at all, and never changes. So runs read side by side, and one lock keeps two runs from the same work.
"""

import hashlib
import math
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from lowasc.errors import InputError
from lowasc.features.cache_space import cache_folder, delete_unless_held, hold, make_room
from lowasc.features.extraction import ClipLike, Excerpt, as_excerpt, feature_rows
from lowasc.features.feature_set import FeatureSet
from lowasc.features.front_end import FrontEnd
from lowasc.progress import note, progress_bar

_VERSION = 1  # raise it when the layout changes, or the values that some front end computes
_SEGMENT_BYTES = 2**28  # the most work that a killed run loses
_NAME_BYTES = 16  # a key is a digest of which clip it is, then a digest of its file's state
_KEY_BYTES = 2 * _NAME_BYTES


def extract(front_end: FrontEnd, clips: Iterable[ClipLike], *, workers: int | None = None) -> FeatureSet:
    """The features of `clips`, not normalised. Only new and changed clips are computed, on `workers` cores."""
    excerpts = [as_excerpt(clip) for clip in clips]
    keys = [_key(excerpt) for excerpt in excerpts]
    store = _Store(front_end)
    try:
        store.load(set(keys))
        if not all(key in store.places for key in keys):
            with store.locked():
                store.load(set(keys))
                missing = {key: excerpt for key, excerpt in zip(keys, excerpts, strict=True) if key not in store.places}
                store.remove_outdated(keys)
                store.add(missing, workers=workers)
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"{store.folder}: the cache cannot be written: {cause}; set LOWASC_CACHE elsewhere") from None
    return FeatureSet(front_end, store.segments, np.array([store.places[key] for key in keys], int).reshape(-1, 2))


def _key(excerpt: Excerpt) -> bytes:
    try:
        status = Path(excerpt.path).stat()
    except OSError as error:
        raise InputError(f"{excerpt.path}: cannot be read: {error.strerror}") from None
    name = (os.path.realpath(excerpt.path), float(excerpt.onset or 0), excerpt.offset and float(excerpt.offset))
    # The change time catches a file of the same size that was copied or unpacked with an old modification time.
    return _digest(name) + _digest((status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def _digest(value: object) -> bytes:
    return hashlib.blake2b(ascii(value).encode(), digest_size=_NAME_BYTES).digest()


class _Store:
    """One front end's folder, and the segments of it that are mapped so far."""

    def __init__(self, front_end: FrontEnd) -> None:
        self.front_end = front_end
        settings = _digest((_VERSION, front_end.model_dump_json(exclude_defaults=True))).hex()
        self.folder = cache_folder() / "features" / f"{front_end.kind}-{settings}"
        self.clip_bytes = _KEY_BYTES + 4 * math.prod(front_end.shape)
        self.segments: list[np.ndarray] = []
        self.places: dict[bytes, tuple[int, int]] = {}

    def load(self, wanted: set[bytes]) -> None:
        """Map each segment that holds a wanted clip which has no place yet."""
        for path in sorted(self.folder.glob("*.segment")):
            keys = self._keys_in(path)
            if any(key in wanted and key not in self.places for key in keys):
                with suppress(FileNotFoundError), path.open("rb") as file:  # another run may have just removed it
                    hold(file)
                    self._map(file, keys)

    @contextmanager
    def locked(self) -> Iterator[None]:
        from filelock import FileLock, Timeout

        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / "lock")
        try:
            lock.acquire(timeout=2)
        except Timeout:
            note("Waiting for another run that is computing the same features")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def remove_outdated(self, current: Sequence[bytes]) -> None:
        """Delete what killed runs left, damaged segments, and those whose audio has all changed since."""
        latest = {key[:_NAME_BYTES]: key for key in current}
        for path in self.folder.glob("*.partial"):
            delete_unless_held(path)
        for path in self.folder.glob("*.segment"):
            if all(latest.get(key[:_NAME_BYTES], key) != key for key in self._keys_in(path)):
                delete_unless_held(path)

    def add(self, missing: dict[bytes, Excerpt], *, workers: int | None) -> None:
        keys, size = list(missing), max(1, _SEGMENT_BYTES // self.clip_bytes)
        rows = feature_rows(self.front_end, missing.values(), workers=workers)
        with closing(rows), progress_bar("Features", len(missing)) as advance:
            for start in range(0, len(keys), size):
                # Again for each segment, since other runs and programs use the disk too.
                make_room(self.folder.parent, (len(keys) - start) * self.clip_bytes)
                segment = keys[start : start + size]
                draft = self.folder / f"{uuid.uuid4().hex}-{len(segment)}.partial"
                try:
                    # Not through a memory map, where a full disk would kill the process.
                    with draft.open("wb") as stream:
                        hold(stream)
                        stream.writelines(segment)
                        for row in islice(rows, len(segment)):
                            stream.write(row.astype("<f4", copy=False).data)
                            advance(1)
                        stream.flush()
                        os.fsync(stream.fileno())
                    with draft.rename(draft.with_suffix(".segment")).open("rb") as file:
                        hold(file)
                        self._map(file, segment)
                finally:
                    draft.unlink(missing_ok=True)

    def _map(self, file: BinaryIO, keys: Sequence[bytes]) -> None:
        rows = np.memmap(file, "<f4", "r", len(keys) * _KEY_BYTES, (len(keys), *self.front_end.shape))
        self.places.update({key: (len(self.segments), row) for row, key in enumerate(keys)})
        self.segments.append(np.asarray(rows))

    def _keys_in(self, path: Path) -> list[bytes]:
        """No keys if the segment is gone, or is not of the size that its name gives."""
        try:
            with path.open("rb") as stream:
                count, rest = divmod(os.fstat(stream.fileno()).st_size, self.clip_bytes)
                keys = b"" if rest or not path.stem.endswith(f"-{count}") else stream.read(count * _KEY_BYTES)
        except FileNotFoundError:
            return []
        return [keys[start : start + _KEY_BYTES] for start in range(0, len(keys), _KEY_BYTES)]
