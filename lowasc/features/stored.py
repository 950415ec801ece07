"""Features that another program made, in .npy files of (bands, frames) or (channels, bands, frames)."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from lowasc.errors import InputError
from lowasc.features.pipeline import compute_features
from lowasc.features.settings import FeatureSettings
from lowasc.io.arrays import read_arrays
from lowasc.io.audio import fit_length


def holds_features(path: str | Path) -> bool:
    return str(path).lower().endswith(".npy")


def open_features(front_end: FeatureSettings, path: str | Path) -> np.ndarray:
    """A file's features as (channels, bands, any frames), mapped and not yet read."""
    arrays = list(read_arrays(Path(path)).values())
    if len(arrays) != 1 or arrays[0].dtype.kind not in "fiu":
        raise InputError(f"{path}: must hold one array of real numbers, as np.save writes it")
    stored, (channels, bands, _) = arrays[0], front_end.shape
    features = stored.reshape(1, *stored.shape) if stored.ndim == 2 else stored
    if features.ndim == 3 and features.shape[:2] == (channels, bands):
        if not features.size:
            raise InputError(f"{path}: holds no frames")
        return features
    wanted = f"({bands}, frames)" if channels == 1 else f"({channels}, {bands}, frames)"
    advice = "say with --features how they were made"
    if bands in stored.shape and stored.ndim <= 3 and (channels == 1) == (stored.squeeze().ndim <= 2):
        advice = "save it with its axes in that order"
    raise InputError(f"{path}: has shape {stored.shape}, and the front end's features are {wanted}; {advice}")


def read_features(
    front_end: FeatureSettings, path: str | Path, *, onset: float | None = None, offset: float | None = None
) -> np.ndarray:
    """The frames from `onset` to `offset` seconds, padded or cut as audio would be: float32 of `front_end.shape`."""
    stored, (channels, bands, frames) = open_features(front_end, path), front_end.shape
    rate, seconds = front_end.sample_rate / front_end.hop, front_end.seconds_of(stored.shape[2])
    start = onset or 0
    if not 0 <= start < min(seconds, np.inf if offset is None else offset):
        raise InputError(f"{path}: has no frames from {start:g} s on; its features last {seconds:g} s")
    length = stored.shape[2]
    if offset is not None:  # a part that lasts a clip has a clip's frames, however its ends are rounded
        length = min(length, max(1, frames + round((offset - start - front_end.clip_seconds) * rate)))
    first = min(round(start * rate), stored.shape[2] - 1)
    first -= first + length == stored.shape[2] + 1 and first > 0
    part = stored[:, :, first : first + length].reshape(channels * bands, -1)
    with np.errstate(over="ignore"):
        rows = np.array(fit_length(part, frames, pad=front_end.pad, cut=front_end.cut), np.float32)
    features = rows.reshape(channels, bands, frames)
    if not np.isfinite(features).all():
        channel, band, frame = np.argwhere(~np.isfinite(features))[0]
        value, skipped = features[channel, band, frame], max(part.shape[1] - frames, 0) // 2
        frame += first + skipped * (front_end.cut == "centre")
        raise InputError(f"{path}: holds {'NaN' if np.isnan(value) else value} in band {band} of frame {frame}")
    if front_end.pad == "zeros" and part.shape[1] < frames:
        features[:, :, part.shape[1] :] = _silence(front_end, rows[:, : part.shape[1]])
    return features


def _silence(front_end: FeatureSettings, heard: np.ndarray) -> np.ndarray:
    """What stands for zeros after a short clip: (channels, bands, 1)."""
    if front_end.top_db is None and front_end.log_reference == "one":
        return _features_of_zeros(front_end)
    # The floor hangs on the clip's peak, so its faintest frame is the nearest thing to hand.
    return heard[:, heard.sum(axis=0).argmin()].reshape(*front_end.shape[:2], 1)


@lru_cache(maxsize=8)
def _features_of_zeros(front_end: FeatureSettings) -> np.ndarray:
    brief = front_end.changed(clip_seconds=front_end.seconds_of(1))
    return compute_features(brief, np.zeros((1, brief.clip_samples), np.float32))[:, :, :1]
