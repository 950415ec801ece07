"""Changes to a sound, made through their effect on its mel powers of shape (clips, channels, bands, frames)."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_LOW_PASS_FROM = 0.6  # share of the bands: 3 to 4 kHz, as on a telephone
_HIGH_PASS_TO = 0.1
_STEEPEST_DB = 350  # over all the bands
_HIGH_PASS_DB = 260
_STOP_BAND_DB = 43
_DECAY_SECONDS = (0.023, 0.17)  # in which a room's power falls to 1/e: reverberation times of 0.3 to 2.4 s
_WEAKEST_ROOM_DB = -17  # all of its reverberation, beside the direct sound
_TAIL_SECONDS = 1.0


def uniform(*shape: int, like: Tensor) -> Tensor:
    """Draws from 0 to 1. They are made on the CPU, so that a seed gives the same ones on any device."""
    return torch.rand(shape).to(like.device)


def signed(*shape: int, like: Tensor) -> Tensor:
    return uniform(*shape, like=like) * 2 - 1


def equaliser_db(levels: Tensor, largest_db: float, points: int) -> Tensor:
    """(clips, 1, bands) of gains, drawn at `points` bands with straight lines between them."""
    drawn = signed(len(levels), 1, points, like=levels) * largest_db
    return functional.interpolate(drawn, levels.shape[2], mode="linear", align_corners=True)


def band_limit_db(levels: Tensor, share: float) -> Tensor:
    """(clips, 1, bands) of gains: a low-pass filter for `share` of the clips, and a high-pass for as many."""
    place = torch.arange(levels.shape[2], device=levels.device) / levels.shape[2]
    low_pass, top, slope, high_pass, bottom = uniform(5, len(levels), 1, 1, like=levels)
    above = (place - _LOW_PASS_FROM - (1 - _LOW_PASS_FROM) * top).clamp(min=0) * slope * _STEEPEST_DB
    below = (_HIGH_PASS_TO * bottom - place).clamp(min=0) * _HIGH_PASS_DB
    return -above.clamp(max=_STOP_BAND_DB) * (low_pass < share) - below * (high_pass < share)


def reverberate(powers: Tensor, frame_seconds: float) -> Tensor:
    """Put each clip in a room of its own, whose tail decays exponentially."""
    clips, frames = len(powers), powers.shape[3]
    decay, strength = uniform(2, clips, 1, like=powers)
    shortest, longest = _DECAY_SECONDS
    decay_frames = shortest * (longest / shortest) ** decay / frame_seconds
    reach = min(math.ceil(_TAIL_SECONDS / frame_seconds), frames)
    tail = (-torch.arange(reach, 0, -1, device=powers.device) / decay_frames).exp() / decay_frames
    response = functional.pad(tail * 10 ** (strength * _WEAKEST_ROOM_DB / 10), (0, 1), value=1)
    by_band = functional.pad(powers.flatten(1, 2), (reach, 0))
    return functional.conv2d(by_band[None], response[:, None, None], groups=clips).view(powers.shape)


def add_sounds(powers: Tensor, own: Tensor, others: Tensor | None = None) -> Tensor:
    """Between-class learning (Tokozume and others, 2018): match the two clips' loudest frames, then add powers.

    `own` is each clip's share of the amplitude. Without `others`, each clip gets the one before it.
    """
    own, loudest = own[:, None, None, None], _loudest(powers)
    others, theirs = (powers.roll(1, 0), loudest.roll(1, 0)) if others is None else (others, _loudest(others))
    return torch.addcmul(own.square() * powers, (1 - own).square() * loudest / theirs, others)


def _loudest(powers: Tensor) -> Tensor:
    return powers.mean((1, 2), keepdim=True).amax(3, keepdim=True) + 1e-12
