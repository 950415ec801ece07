"""A front end takes audio to features. Systems and .tflite files store its settings."""

import math
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import model_validator

from lowasc.errors import InputError
from lowasc.features.constant_q import bins_below_nyquist, check_constant_q
from lowasc.features.devices import feature_offsets
from lowasc.features.pipeline import compute_features
from lowasc.features.settings import FeatureSettings
from lowasc.features.stored import holds_features, read_features
from lowasc.io.arrays import open_features
from lowasc.io.audio import audio_seconds, fit_length, read_audio


class FrontEnd(FeatureSettings):
    """Settings, with the means to compute the features that they describe."""

    def features_of(self, path: str | Path, *, onset: float | None = None, offset: float | None = None) -> np.ndarray:
        """The features of an audio file or of a part of it, or those that a .npy file holds: float32 of `shape`."""
        if holds_features(path):
            return read_features(self, path, onset=onset, offset=offset)
        waveform = self.read(path, onset=onset, offset=offset)
        try:
            return self.compute(waveform)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def duration(self, path: str | Path) -> float:
        """The seconds in an audio file, or in the audio that a .npy file's features were made from."""
        return self.seconds_of(open_features(path).shape[2]) if holds_features(path) else audio_seconds(path)

    def read(self, path: str | Path, *, onset: float | None = None, offset: float | None = None) -> np.ndarray:
        """Decode a file to the waveform that this front end analyses: float32 (1 or more channels, clip_samples)."""
        if holds_features(path):
            raise InputError(f"{path}: holds features, and this needs audio")
        waveform = read_audio(
            path,
            sample_rate=self.sample_rate,
            mono=not self.stereo,
            onset=onset,
            offset=offset,
            limit=self.clip_samples,
            cut=self.cut,
        )
        return fit_length(waveform, self.clip_samples, pad=self.pad, cut=self.cut)

    def compute(self, waveform: np.ndarray) -> np.ndarray:
        """Features, float32 of `shape` and not normalised.

        `waveform` is (samples,) or (channels, samples) of any length, at `sample_rate`. Full scale is 1 for floats,
        and the type's range for signed integers.
        """
        waveform = np.atleast_2d(waveform)
        if waveform.ndim > 2 or not waveform.size or waveform.shape[0] > max(waveform.shape[1], 64):
            raise InputError(f"a waveform is (samples,) or (channels, samples), not {waveform.shape}")
        if waveform.dtype.kind == "i":
            waveform = waveform / -float(np.iinfo(waveform.dtype).min)
        waveform = fit_length(waveform.astype(np.float32, copy=False), self.clip_samples, pad=self.pad, cut=self.cut)
        with np.errstate(over="ignore", invalid="ignore"):
            features = compute_features(self, waveform)
        hides_nan = self.kind in ("zcr", "lpc", "micro")  # a spectrum in floats cannot
        if not np.isfinite(features).all() or (hides_nan and not np.isfinite(waveform).all()):
            raise InputError("the audio holds samples that are NaN, infinite or far beyond full scale")
        return features

    def frequency_response(self, impulse_response: np.ndarray) -> np.ndarray:
        """What a device adds to each frame of log-mel or MFCC features: float32 (channels, bands), not normalised.

        `impulse_response` is (samples,) at `sample_rate`. Adding the result stands in for convolving the waveform.
        """
        return feature_offsets(self, impulse_response)

    def at_rate(self, sample_rate: int) -> Self:
        """The nearest front end for audio at another rate: windows and hops last as long, and bands stay below half."""
        ratio = sample_rate / self.sample_rate
        length, hop = max(4, round(self.window_length * ratio)), max(1, round(self.hop * ratio))
        settings = {"window_length": length, "hop": hop, "fft_size": 1 << (length - 1).bit_length()}
        high_hz = self.high_hz
        if high_hz is not None and high_hz >= sample_rate / 2:
            high_hz = high_hz * ratio if self.kind == "micro" else None
        if self.kind == "cqt":
            most_bins = bins_below_nyquist(self.model_copy(update={"sample_rate": sample_rate}))
            settings |= {"hop": 2 ** round(math.log2(hop)), "bands": min(self.bands, most_bins)}
        return self if ratio == 1 else self.changed(sample_rate=sample_rate, high_hz=high_hz, **settings)

    @model_validator(mode="after")
    def _check_bins(self) -> Self:
        if self.kind == "cqt":
            check_constant_q(self)
        return self
