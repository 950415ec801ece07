"""C that takes a board's microphone to the model's PCM: one channel, without DC, at the model's rate."""

import math
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from firmware_export.c.unit import render_file
from firmware_export.errors import InputError


class _Format(NamedTuple):
    c_type: str
    words: int  # of that type in a sample
    to_24_bits: str  # C, from `word`, which points at the sample


_FORMATS = {
    "s16": _Format("int16_t", 1, "*word * 256"),
    "s24": _Format("uint8_t", 3, "(int8_t)word[2] * 65536 + word[1] * 256 + word[0]"),
    "s24in32": _Format("int32_t", 1, "(int32_t)((uint32_t)*word << 8) >> 8"),
    "s32": _Format("int32_t", 1, "*word >> 8"),
    "u12": _Format("uint16_t", 1, "((*word & 0xFFF) - 2048) * 4096"),
}
_RATES = range(1000, 384_001)  # Hz
_DC_CORNER_HZ = 4  # at most: it costs 0.2 dB at 20 Hz
# The filter follows the one that reads audio files, which is 6 dB down at this share of the lower half-rate.
_CUTOFF, _TRANSITION, _STOP_DB = 0.956, 0.2, 62
_PHASES = 64  # for each sample at the lower rate; a ratio that needs more gets straight lines between them
_MOST_EXACT_TAPS = 4096  # 8 kB of flash
_MOST_RATIO = 24


@dataclass(frozen=True)
class Microphone:
    rate: int | None = None  # Hz; None is the model's
    format: str = "s16"
    channels: int = 1  # that are interleaved
    channel: int = 0
    boost: int = 0  # bits of gain, of 6.02 dB each, before the samples are rounded to 16 bits

    def __post_init__(self) -> None:
        if self.format not in _FORMATS:
            raise InputError(f"the microphone's format {self.format!r} is not one of {', '.join(_FORMATS)}")
        if self.rate is not None and self.rate not in _RATES:
            raise InputError(f"the microphone's rate must be from {_RATES[0]} to {_RATES[-1]} Hz, not {self.rate}")
        if not 0 <= self.channel < self.channels <= 16:
            raise InputError("a microphone has 1 to 16 channels, and its `channel` counts them from 0")
        if not 0 <= self.boost <= 8:
            raise InputError(f"the microphone's boost must be from 0 to 8 bits, not {self.boost}")

    @classmethod
    def from_text(cls, text: str) -> Self:
        """From settings such as `rate=48000,format=s32,channels=2`."""
        names, settings = [item.name for item in fields(cls)], dict[str, object]()
        for setting in text.lower().replace(" ", "").split(","):
            name, _, value = setting.partition("=")
            if name not in names or not (name == "format" or (value.isascii() and value.isdigit() and len(value) < 9)):
                raise InputError(
                    f"the microphone's setting {setting!r} is not understood; "
                    "write them as in rate=48000,format=s32,channels=2,channel=0,boost=4"
                )
            settings[name] = value if name == "format" else int(value)
        return cls(**settings)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class _Resampler:
    up: int  # samples out for each `down` in
    down: int
    taps: np.ndarray  # int16 (rows, samples), oldest first; row r is for an output r / phases after an input
    phases: int
    bits: int  # of the taps' fractions

    @property
    def exact(self) -> bool:
        return self.phases == self.up


def microphone_sources(prefix: str, microphone: Microphone, sample_rate: int) -> dict[str, str]:
    rate = microphone.rate or sample_rate
    if max(rate, sample_rate) > _MOST_RATIO * min(rate, sample_rate):
        raise InputError(f"the microphone's rate must be within {_MOST_RATIO} times the model's {sample_rate} Hz")
    values = {
        "p": prefix,
        "P": prefix.upper(),
        "microphone": microphone,
        "format": _FORMATS[microphone.format],
        "rate": rate,
        "sample_rate": sample_rate,
        "dc_bits": math.ceil(math.log2(rate / (2 * math.pi * _DC_CORNER_HZ))),
        "resampler": None if rate == sample_rate else _resampler(rate, sample_rate),
    }
    return {f"{prefix}_microphone.{end}": render_file(f"project/audio/microphone.{end}.j2", **values) for end in "hc"}


def _resampler(rate: int, sample_rate: int) -> _Resampler:
    """A Kaiser-windowed sinc, by Kaiser's formulas for its length and shape."""
    common, band = math.gcd(rate, sample_rate), min(1, sample_rate / rate)  # as a share of the input's half-rate
    up, length = sample_rate // common, 8 * round((_STOP_DB - 8) / (2.285 * math.pi * _TRANSITION * band) / 8)
    exact = up * length <= _MOST_EXACT_TAPS
    phases = up if exact else min(math.ceil(_PHASES * band), up - 1)
    times = np.arange(length) - (length - 1) / 2 - np.arange(phases + (not exact))[:, np.newaxis] / phases
    times += 0 if up == 1 else 0.5  # a single row is symmetric, which halves its products
    window = np.i0(0.1102 * (_STOP_DB - 8.7) * np.sqrt(np.maximum(1 - (2 * times / length) ** 2, 0)))
    taps = np.sinc(_CUTOFF * band * times) * window
    taps /= taps.sum(axis=1, keepdims=True)
    bits = min(15, math.floor(15.99 - math.log2(abs(taps).sum(axis=1).max())))  # no sum can pass 32 bits
    return _Resampler(up, rate // common, np.rint(taps * 2**bits).astype(np.int16), phases, bits)
