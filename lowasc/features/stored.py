"""Features that another program made, in .npy files of (bands, frames) or (channels, bands, frames)."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from lowasc.errors import InputError
from lowasc.features.pipeline import compute_features
from lowasc.features.settings import FeatureSettings
from lowasc.io.arrays import open_features
from lowasc.io.audio import fit_length
from lowasc.io.tables import is_features_name


def holds_features(path: str | Path) -> bool:
    return is_features_name(str(path))


def _opened(front_end: FeatureSettings, path: str | Path) -> np.ndarray:
    stored, (channels, bands, _) = open_features(path), front_end.shape
    if stored.shape[:2] == (channels, bands):
        return stored
    found = stored.shape[1:] if len(stored) == 1 else stored.shape
    wanted = f"({bands}, frames)" if channels == 1 else f"({channels}, {bands}, frames)"
    misordered = {channels, bands} <= set(stored.shape) and (channels > 1 or 1 in stored.shape)
    advice = "save it with its axes in that order" if misordered else "say with --features how they were made"
    raise InputError(f"{path}: has shape {found}, and the front end's features are {wanted}; {advice}")


def read_features(
    front_end: FeatureSettings, path: str | Path, *, onset: float | None = None, offset: float | None = None
) -> np.ndarray:
    """The frames from `onset` to `offset` seconds, padded or cut as audio would be: float32 of `front_end.shape`."""
    stored, (channels, bands, frames) = _opened(front_end, path), front_end.shape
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
