"""The settings that take audio to features, and the sizes that follow from them."""

import math
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from lowasc.errors import InputError
from lowasc.io.audio import Cut, Padding
from lowasc.options import describe_faults

Kind = Literal["logmel", "mfcc", "zcr", "rms", "centroid", "all", "cqt", "plp", "lpc", "lpcc", "micro"]
Channel = Literal["mono", "left", "right", "harmonic", "percussive"]

DELTA_REACH = 4  # frames on each side of the one that a delta describes

_MOST_VALUES = 2**28  # samples or features of one clip: 1 GiB, or 100 minutes at 44.1 kHz


class FeatureSettings(BaseModel):
    """How audio becomes features of shape (channels, bands, frames). The defaults are the DCASE 2021 baseline's.

    Frame t is centred on sample t * hop, with zeros beyond the clip's ends. Unless `centred`, it starts there, and only
    whole frames are kept.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    kind: Kind = "logmel"
    channels: tuple[Channel, ...] = Field(default=("mono",), min_length=1)
    sample_rate: int = Field(default=44100, ge=100, le=768_000)
    clip_seconds: float = Field(default=10.0, gt=0, le=86_400)
    pad: Padding = "repeat"
    cut: Cut = "start"

    preemphasis: float = Field(default=0.0, ge=0, le=1)  # the share of each sample that is taken from the next

    window: Literal["hamming", "hann"] = "hamming"
    symmetric: bool = False  # the window ends as it starts, instead of repeating after window_length
    window_length: int = Field(default=1764, ge=4)
    hop: int = Field(default=882, ge=1, le=2**20)
    fft_size: int = Field(default=2048, le=2**16, multiple_of=2)
    centred: bool = True
    closing_frame: bool = False  # keep the frame centred on the clip's very end: 51 frames a second, not 50

    power: int = Field(default=1, ge=1, le=2)  # 1 filters magnitudes, 2 their squares
    bands: int = Field(default=40, ge=1, le=2048)  # mel filters, constant-Q bins or PLP's critical bands
    low_hz: float = Field(default=0.0, ge=0)
    high_hz: float | None = None  # None is half the sample rate
    mel_scale: Literal["slaney", "htk", "tensorflow"] = "slaney"  # the last is HTK's, with sides straight in mels
    mel_norm: Literal["area", "peak"] = "area"
    log_offset: float = Field(default=2.0**-52, ge=1e-30, le=1e6)
    log_guard: Literal["add", "floor"] = "add"  # add the offset, or raise smaller values to it
    log: Literal["ln", "log2", "log10", "db"] = "ln"
    top_db: float | None = Field(default=None, gt=0)  # raise values to at most this far below the clip's peak
    log_reference: Literal["one", "peak"] = "one"  # what 0 stands for
    scale: float = Field(default=1.0, ge=1e-6, le=1e6)  # the logarithm becomes min(scale * it + shift, ceiling)
    shift: float = Field(default=0.0, ge=-1e6, le=1e6)
    ceiling: float | None = Field(default=None, ge=-1e6, le=1e6)
    bins_per_octave: int = Field(default=12, ge=1, le=192)
    coefficients: int = Field(default=20, ge=1, le=512)  # of MFCC, PLP, LPC and LPCC
    dct: Literal["orthonormal", "tensorflow"] = "orthonormal"  # TensorFlow's first coefficient is root 2 times as large
    least_share: float = Field(default=0.05, ge=0, le=1)  # of each band, which `micro`'s noise reduction leaves
    pcan: bool = True  # `micro` divides each band by its noise
    table_precision: Literal["float64", "float32"] = "float64"  # `micro`'s, in TensorFlow and in microWakeWord's port

    deltas: int = Field(default=0, ge=0, le=2)  # 2 adds deltas and delta-deltas
    delta_axis: Literal["bands", "channels"] = "bands"
    delta_filter: Literal["savgol", "regression"] = "savgol"
    delta_edges: Literal["repeat", "trim"] = "repeat"

    @property
    def clip_samples(self) -> int:
        return round(self.clip_seconds * self.sample_rate)

    @property
    def analysis_frames(self) -> int:
        """The frames of a clip before deltas trim any."""
        if not self.centred:
            return (self.clip_samples - self.window_length) // self.hop + 1
        return (self.clip_samples - (not self.closing_frame)) // self.hop + 1

    @property
    def trimmed_frames(self) -> int:
        """The frames dropped at each end. Output frame t is analysis frame t + trimmed_frames."""
        return DELTA_REACH if self.deltas and self.delta_edges == "trim" else 0

    @property
    def top_hz(self) -> float:
        return self.sample_rate / 2 if self.high_hz is None else self.high_hz

    @property
    def log_scale(self) -> float:
        """What multiplies a natural logarithm to give this front end's."""
        decibels = 20 / self.power / math.log(10)
        return self.scale * {"ln": 1.0, "log2": 1 / math.log(2), "log10": 1 / math.log(10), "db": decibels}[self.log]

    @property
    def units_per_db(self) -> float:
        """How far a log-mel value rises when the audio is 1 dB louder."""
        return self.log_scale * self.power * math.log(10) / 20

    @property
    def stereo(self) -> bool:
        return "left" in self.channels or "right" in self.channels

    @property
    def shape(self) -> tuple[int, int, int]:
        """(channels, bands, frames) of one clip's features."""
        channels, orders = len(self.channels), 1 + self.deltas
        frames = self.analysis_frames - 2 * self.trimmed_frames
        if self.kind == "all":
            return channels, self.bands + orders * self.coefficients + 3, frames
        rows = {"logmel": self.bands, "cqt": self.bands, "micro": self.bands, "zcr": 1, "rms": 1, "centroid": 1}
        bands = rows.get(self.kind, self.coefficients)
        if self.delta_axis == "channels":
            return channels * orders, bands, frames
        return channels, bands * orders, frames

    def seconds_of(self, frames: int) -> float:
        """The length of a clip whose features have so many frames."""
        hops = frames + 2 * self.trimmed_frames - self.closing_frame
        if not self.centred:
            hops += math.ceil(self.window_length / self.hop) - 1
        return max(hops * self.hop, 1) / self.sample_rate

    def changed(self, **settings: object) -> Self:
        """A checked copy with other settings, such as `clip_seconds`."""
        try:
            return self.model_validate({**self.model_dump(), **settings})
        except ValidationError as error:
            raise InputError(f"features: {describe_faults(error).removeprefix('Value error, ')}") from None

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.window_length > self.fft_size:
            raise ValueError(f"window_length {self.window_length} exceeds fft_size {self.fft_size}")
        if not self.low_hz < self.top_hz <= self.sample_rate / 2:
            raise ValueError(f"the range {self.low_hz:g} to {self.top_hz:g} Hz must rise, to at most half the rate")
        if len(set(self.channels)) < len(self.channels):
            raise ValueError("a channel is named twice")
        if self.kind in ("mfcc", "all", "plp") and self.coefficients > self.bands:
            raise ValueError(f"{self.coefficients} coefficients need at least as many bands, not {self.bands}")
        if self.kind in ("lpc", "lpcc") and self.coefficients >= self.window_length:
            raise ValueError(f"{self.coefficients} coefficients need a window longer than {self.window_length}")
        if self.kind == "plp" and self.bands < 3:
            raise ValueError(f"PLP needs at least 3 bands, not {self.bands}")
        if not self.centred and (self.closing_frame or self.kind == "cqt"):
            raise ValueError("closing_frame and the constant-Q transform need centred frames")
        if self.kind == "micro":
            self._check_micro()
        if self.kind == "all" and self.delta_axis == "channels":
            raise ValueError("the deltas of 'all' cannot be channels, since only its MFCCs have them")
        channels, bands, frames = self.shape
        if self.clip_samples < 1 or frames < 1:
            raise ValueError(f"a clip of {self.clip_seconds:g} s is too short to give a frame")
        if max(self.clip_samples, channels * bands * frames) > _MOST_VALUES:
            raise ValueError(f"a clip of {self.clip_seconds:g} s gives over {_MOST_VALUES:,} values; use shorter clips")
        return self

    def _check_micro(self) -> None:
        if self.centred or self.deltas or self.preemphasis:
            raise ValueError("the micro front end has no centred frames, deltas or pre-emphasis")
        if not 32 <= self.fft_size <= 2048 or self.fft_size.bit_count() > 1:
            raise ValueError(f"the micro front end's FFT is a power of two from 32 to 2048, not {self.fft_size}")
        if self.top_hz == self.sample_rate / 2:
            raise ValueError("the micro front end's high_hz must be below half the rate")
