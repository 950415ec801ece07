"""Augmentation, on cached features: each change to the sound is made through its effect on them."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Beta
from torch.nn import functional

from lowasc.data import find_clips
from lowasc.features import FrontEnd
from lowasc.io.audio import read_audio
from lowasc.training import acoustics
from lowasc.training.task import Task

_CROP_MARGIN = 0.1  # share of a crop, at each end, in which the frame that it was drawn for never lies
_RECORDER = "a"  # TAU's studio recorder: the other devices have a microphone's response in them already


def device_responses(folder: Path, front_end: FrontEnd) -> np.ndarray:
    """What each impulse response in `folder` adds to the features: (responses, channels, bands)."""
    waveforms = (
        read_audio(clip.path, sample_rate=front_end.sample_rate, mono=True)[0] for clip in find_clips([folder])
    )
    return np.stack([front_end.frequency_response(waveform) for waveform in waveforms])


class Augmenter:
    """Makes training batches, drawing from torch's generator."""

    def __init__(self, task: Task, device: torch.device) -> None:
        self._task, self._schedule, self._device = task, task.schedule, device
        front_end = task.front_end
        # Bands can shift where rows are frequencies; energies can be scaled and added where all values are theirs.
        self._spectral = front_end.kind in ("logmel", "cqt") and (
            not front_end.deltas or front_end.delta_axis == "channels"
        )
        self._energies = front_end.kind == "logmel" and not front_end.deltas
        self._by_class = [np.flatnonzero(task.train.targets == target) for target in range(len(task.classes))]
        self._mean = self._tensor(task.normalisation.mean)[..., None]
        self._deviation = self._tensor(task.normalisation.deviation)[..., None]
        self._responses = None
        if task.schedule.impulse_responses:
            self._responses = self._tensor(device_responses(task.schedule.impulse_responses, front_end))
            devices = np.array([str(clip.device).lower() == _RECORDER for clip in task.train.clips])
            self._takes_response = devices if devices.any() else ~devices

    def __call__(self, indices: np.ndarray, frames: int | None = None) -> tuple[Tensor, Tensor, Tensor | None]:
        """Normalised features, their targets as probabilities, and the teacher's softened probabilities if any.

        With `frames`, each clip is cropped to so many.
        """
        task, schedule = self._task, self._schedule
        features = self._recordings(indices, frames)
        targets = functional.one_hot(self._tensor(task.train.targets[indices]), len(task.classes)).float()
        teacher = None
        if task.teacher is not None:
            teacher = (self._tensor(task.teacher[indices]) / schedule.teacher_temperature).softmax(1)
        if schedule.mixstyle and torch.rand(()) < schedule.mixstyle:
            features = self._mix_styles(features)
        own = None
        if schedule.mixup:
            own = self._beta(schedule.mixup, len(indices))
            own = torch.where(self._random(len(own)) < schedule.mixup_share, torch.maximum(own, 1 - own), 1)
            targets = _blend(targets, own)
            teacher = None if teacher is None else _blend(teacher, own)
        if self._energies and schedule.changes_sounds:
            features = self._change_sounds(features, indices, own if schedule.mix_sounds else None)
        elif self._spectral:
            features = self._shift_bands(features)
        if own is not None and not (self._energies and schedule.mix_sounds):
            features = _blend(features, own)
        if schedule.contrast:
            factors = (self._signed(len(features), 1, 1, 1) * schedule.contrast).exp()
            features = torch.lerp(features.mean(3, keepdim=True), features, factors)
        return self._mask((features - self._mean) / self._deviation), targets, teacher

    def _recordings(self, indices: np.ndarray, frames: int | None) -> Tensor:
        features = self._warp_time(self._tensor(self._task.train.features[indices]), frames)
        if self._responses is None:
            return features
        drawn = self._random(len(indices)) < self._schedule.impulse_share
        responses = self._responses[torch.randint(len(self._responses), (len(indices),))]
        return features + (responses * (drawn & self._tensor(self._takes_response[indices]))[:, None, None])[..., None]

    def _warp_time(self, features: Tensor, frames: int | None) -> Tensor:
        """Roll or crop each clip, and change its speed, wrapping around at the ends."""
        schedule, clips, whole = self._schedule, len(features), features.shape[3]
        frames = frames or whole
        if frames == whole and not (schedule.roll or schedule.stretch):
            return features
        speed = (self._signed(clips, 1) * schedule.stretch).exp()
        if frames == whole:
            start = self._signed(clips, 1) * schedule.roll * whole
        else:
            lead = _CROP_MARGIN + (1 - 2 * _CROP_MARGIN) * self._random(clips, 1)
            start = self._loud_frames(features) - lead * frames * speed
        source = (torch.arange(frames, device=self._device) * speed + start).round().long() % whole
        return features.gather(3, source[:, None, None].expand(*features.shape[:3], frames))

    def _loud_frames(self, features: Tensor) -> Tensor:
        """A frame of each clip, drawn by its amplitude where that is known, so that a crop seldom misses a bark."""
        peaks = features[:, 0].amax(1).cpu() / self._task.front_end.power
        weights = peaks.softmax(1) if self._spectral else torch.ones_like(peaks)
        return torch.multinomial(weights, 1).to(self._device)

    def _mix_styles(self, features: Tensor) -> Tensor:
        """Freq-MixStyle: blend each band's mean and deviation over time with another clip's."""
        mean = features.mean(3, keepdim=True)
        deviation = (features.var(3, keepdim=True, correction=0) + 1e-6).sqrt()
        own = self._beta(self._schedule.mixstyle_alpha, len(features))
        # Two steps away, so that the partner is not also the partner in mixup.
        return (features - mean) / deviation * _blend(deviation, own, 2) + _blend(mean, own, 2)

    def _change_sounds(self, features: Tensor, indices: np.ndarray, own: Tensor | None) -> Tensor:
        schedule, front_end = self._schedule, self._task.front_end
        powers = self._recoloured_powers(features)
        if len(chosen := _some(len(indices), schedule.same_class_share)):
            partners = self._recoloured_powers(self._recordings(self._classmates(indices[chosen]), powers.shape[3]))
            powers[chosen] = acoustics.add_sounds(powers[chosen], partners, 1 - self._random(len(chosen)) / 2)
        if len(chosen := _some(len(indices), schedule.reverberation_share)):
            powers[chosen] = acoustics.reverberate(powers[chosen], front_end.hop / front_end.sample_rate)
        if own is not None:
            powers = acoustics.add_sounds(powers, powers.roll(1, 0), own)
        return (powers.sqrt_() if front_end.power == 1 else powers).add_(front_end.log_offset).log_()

    def _recoloured_powers(self, features: Tensor) -> Tensor:
        schedule, front_end = self._schedule, self._task.front_end
        levels = self._shift_bands(features.exp().sub_(front_end.log_offset).clamp_(min=0))
        decibels = acoustics.equaliser_db(levels, schedule.equaliser_db, schedule.equaliser_points)
        decibels += self._signed(len(levels), 1, 1) * schedule.gain_db
        if schedule.band_limit_share:
            decibels += acoustics.band_limit_db(levels, schedule.band_limit_share)
        return (levels.square_() if front_end.power == 1 else levels).mul_((10 ** (decibels / 10))[..., None])

    def _classmates(self, indices: np.ndarray) -> np.ndarray:
        """For each training clip, one of its class."""
        pools = [self._by_class[target] for target in self._task.train.targets[indices]]
        return np.array([pool[int(torch.randint(len(pool), ()))] for pool in pools])

    def _shift_bands(self, features: Tensor) -> Tensor:
        """Move each clip up or down by a fractional number of bands, which is close to a change of pitch."""
        if not self._schedule.band_shift:
            return features
        count = features.shape[2]
        shift = self._signed(len(features), 1, 1, 1) * self._schedule.band_shift * count
        source = torch.arange(count + 1, device=self._device)[:, None] + shift.floor().long()
        moved = features.gather(2, source.clamp(0, count - 1).expand(-1, features.shape[1], -1, features.shape[3]))
        return torch.lerp(moved[:, :, :-1], moved[:, :, 1:], shift - shift.floor())

    def _mask(self, features: Tensor) -> Tensor:
        """Set one run of bands and one of frames to their mean, which is zero once normalised."""
        clips = len(features)
        for axis, share in ((2, self._schedule.band_mask), (3, self._schedule.time_mask)):
            if share:
                size = features.shape[axis]
                distance = (torch.arange(size, device=self._device) / size - self._random(clips, 1)).abs()
                kept = distance > self._random(clips, 1) * share / 2
                features = features * (kept[:, None, :, None] if axis == 2 else kept[:, None, None])
        return features

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self._device)

    def _random(self, *shape: int) -> Tensor:
        return acoustics.uniform(*shape, like=self._mean)

    def _signed(self, *shape: int) -> Tensor:
        return acoustics.signed(*shape, like=self._mean)

    def _beta(self, alpha: float, count: int) -> Tensor:
        return Beta(alpha, alpha).sample((count,)).to(self._device)


def _some(clips: int, share: float) -> np.ndarray:
    """Places in a batch, each chosen with the probability `share`."""
    return np.flatnonzero(torch.rand(clips) < share) if share else np.arange(0)


def _blend(values: Tensor, own: Tensor, distance: int = 1) -> Tensor:
    """Keep the share `own` of each clip's values, and take the rest from another clip of the shuffled batch."""
    return torch.lerp(values.roll(distance, 0), values, own.view(-1, *[1] * (values.ndim - 1)))
