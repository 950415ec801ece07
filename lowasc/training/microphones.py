"""Other microphones, as what each adds to the features: (microphones, channels, bands)."""

import math
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from lowasc.data import find_clips
from lowasc.features import FrontEnd
from lowasc.io.audio import read_audio
from lowasc.training.schedule import Schedule

_COUNTS = {"training": 512, "scoring": 64}
_TAPS = 2048
_TOP_HZ = 22_050  # places along the mel scale are shares of the way to here, at any sample rate
_RIPPLES = ((3, 5.0), (7, 4.0), (20, 3.0), (60, 1.2))  # points along the scale, and their deviation in dB
_RIPPLE_STRENGTH = (0.3, 1.3)
_LOW_PASS_SHARE, _HIGH_PASS_SHARE = 0.8, 0.7
_LOW_PASS_FROM = (0.5, 0.95)  # 3.3 to 18 kHz
_LOW_PASS_SLOPE_DB = (50, 400)  # over the whole scale
_STOP_BAND_DB = (20, 55)
_HIGH_PASS_TO = 0.2  # 700 Hz, though mostly far lower
_HIGH_PASS_SLOPE_DB = 250


def can_colour(front_end: FrontEnd) -> bool:
    """Whether a microphone only adds a constant to each band of these features."""
    return front_end.kind in ("logmel", "mfcc")


def for_training(schedule: Schedule, front_end: FrontEnd) -> tuple[np.ndarray | None, float]:
    """The user's microphones or else simulated ones, if any, and the share of the clips that pass one."""
    if schedule.impulse_responses:
        return measured(schedule.impulse_responses, front_end), schedule.impulse_share
    if schedule.microphone_share and can_colour(front_end):
        return simulated(front_end, "training"), schedule.microphone_share
    return None, 0


def measured(folder: Path, front_end: FrontEnd) -> np.ndarray:
    """The microphones whose impulse responses lie in `folder`."""
    clips = find_clips([folder])
    waveforms = (read_audio(clip.path, sample_rate=front_end.sample_rate, mono=True)[0] for clip in clips)
    return np.stack([front_end.frequency_response(waveform) for waveform in waveforms])


@lru_cache(maxsize=4)
def simulated(front_end: FrontEnd, use: Literal["training", "scoring"]) -> np.ndarray:
    """Made-up microphones that leave the mean level as it is. Those for scoring are others than those for training."""
    random = np.random.default_rng(_COUNTS[use])
    hertz = np.fft.rfftfreq(_TAPS, 1 / front_end.sample_rate)
    places = np.log1p(hertz / 700) / math.log1p(_TOP_HZ / 700)
    shares = np.gradient(places) * (front_end.low_hz <= hertz) * (hertz <= front_end.top_hz) + 1e-12
    responses = []
    for _ in range(_COUNTS[use]):
        gains_db = _gains_db(places, random)
        amplitudes = 10 ** ((gains_db - np.average(gains_db, weights=shares)) / 20)
        responses.append(front_end.frequency_response(np.fft.fftshift(np.fft.irfft(amplitudes))))
    return np.stack(responses)


def heard_through(features: Tensor | np.ndarray, responses: np.ndarray, front_end: FrontEnd) -> Tensor:
    """(clips, channels, bands, frames) features, each through one of `responses`. Silence stays silence."""
    features = torch.as_tensor(features)
    coloured = features + torch.as_tensor(responses, device=features.device)[..., None]
    if front_end.kind != "logmel" or front_end.deltas:
        return coloured
    silence = front_end.log_scale * math.log(front_end.log_offset)
    return torch.where(features > silence + 0.1 * front_end.units_per_db, coloured.clamp_(min=silence), features)


def _gains_db(places: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Resonances both broad and narrow, and mostly a roll-off at either end."""
    gains = np.zeros_like(places)
    for points, deviation in _RIPPLES:
        gains += np.interp(places, np.linspace(0, 1, points), random.normal(0, deviation, points))
    gains *= random.uniform(*_RIPPLE_STRENGTH)
    if random.random() < _LOW_PASS_SHARE:
        fall = (places - random.uniform(*_LOW_PASS_FROM)) * random.uniform(*_LOW_PASS_SLOPE_DB)
        gains -= fall.clip(0, random.uniform(*_STOP_BAND_DB))
    if random.random() < _HIGH_PASS_SHARE:
        gains -= (_HIGH_PASS_TO * random.random() ** 2 - places).clip(0) * random.uniform(0, _HIGH_PASS_SLOPE_DB)
    return gains
