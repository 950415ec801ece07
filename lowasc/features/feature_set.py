"""The features of many clips, read from disk as they are needed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lowasc.features.front_end import FrontEnd

Indices = Sequence[int] | np.ndarray | slice

_BATCH_VALUES = 2**20


@dataclass(frozen=True, eq=False, repr=False)
class FeatureSet:
    """Indexes like a float32 array (clips, channels, bands, frames) along its first axis, and gives copies."""

    front_end: FrontEnd
    segments: Sequence[np.ndarray]  # memory-mapped, each (rows, channels, bands, frames)
    places: np.ndarray  # (clips, 2): the segment and the row of each clip

    def __len__(self) -> int:
        return len(self.places)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return (len(self), *self.front_end.shape)

    def __getitem__(self, indices: int | Indices) -> np.ndarray:
        places = self._places_at(indices)
        batch = np.empty((places.size // 2, *self.front_end.shape), np.float32)
        for position, (segment, row) in enumerate(places.reshape(-1, 2).tolist()):
            batch[position] = self.segments[segment][row]
        return batch.reshape(*places.shape[:-1], *self.front_end.shape)

    def row(self, index: int) -> np.ndarray:
        """One clip as a read-only view, so that a crop of it reads no more than itself."""
        segment, row = self.places[index]
        return self.segments[segment][row]

    def subset(self, indices: Indices) -> "FeatureSet":
        """Some of the clips, in the given order. No features are read or copied."""
        return replace(self, places=self._places_at(indices))

    def batches(self, size: int | None = None) -> Iterator[np.ndarray]:
        """All the clips in order, `size` at a time: by default, a few megabytes."""
        size = size or max(1, _BATCH_VALUES // int(np.prod(self.front_end.shape)))
        for start in range(0, len(self), size):
            yield self[start : start + size]

    def _places_at(self, indices: int | Indices) -> np.ndarray:
        if isinstance(indices, slice):
            return self.places[indices]
        chosen = np.asarray(indices)
        return self.places[chosen] if chosen.size else self.places[:0]
