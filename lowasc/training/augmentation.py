"""Augmentation, on cached features: each change to the sound is made through its effect on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Beta

from lowasc.training import acoustics, microphones
from lowasc.training.acoustics import signed, uniform
from lowasc.training.drawing import frame_weights
from lowasc.training.task import Task

_CROP_MARGIN = 0.1  # share of a crop, at each end, in which the frame that it was drawn for never lies
_RECORDER = "a"  # TAU's studio recorder: the other devices have a microphone's response in them already


class Batch(NamedTuple):
    features: Tensor  # normalised
    targets: Tensor  # probabilities
    teacher: Tensor | None  # its softened probabilities
    embedding: Tensor | None  # the teachers'
    coloured: Tensor  # whether each clip has passed another microphone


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
        self._responses, self._response_share = microphones.for_training(task.schedule, front_end)
        recorder = np.array([str(clip.device).lower() == _RECORDER for clip in task.train.clips])
        self._takes_response = recorder if recorder.any() else ~recorder

    def __call__(self, indices: np.ndarray, frames: int | None = None) -> Batch:
        """With `frames`, each clip is cropped to so many."""
        schedule = self._schedule
        features, targets, teacher = self._examples(indices, frames)
        if schedule.mixstyle and torch.rand(()) < schedule.mixstyle:
            features = self._mix_styles(features)
        own = None
        if schedule.mixup:
            own = self._beta(schedule.mixup, len(indices))
            own = torch.where(uniform(len(own), like=own) < schedule.mixup_share, torch.maximum(own, 1 - own), 1)
            targets = _blend(targets, own)
            teacher = None if teacher is None else _blend(teacher, own)
        if self._energies and schedule.changes_sounds:
            features = self._change_sounds(features, indices, own if schedule.mix_sounds else None)
        elif self._spectral:
            features = self._shift_bands(features)
        if own is not None and not (self._energies and schedule.mix_sounds):
            features = _blend(features, own)
        if schedule.contrast:
            factors = (signed(len(features), 1, 1, 1, like=features) * schedule.contrast).exp()
            features = torch.lerp(features.mean(3, keepdim=True), features, factors)
        coloured = self._colour(features, indices)
        teacher, embedding = (None, None) if teacher is None else teacher.tensor_split([targets.shape[1]], 1)
        return Batch(self._mask((features - self._mean) / self._deviation), targets, teacher, embedding, coloured)

    def _examples(self, indices: np.ndarray, frames: int | None) -> tuple[Tensor, Tensor, Tensor | None]:
        task = self._task
        rows: Sequence[np.ndarray] | np.ndarray = [task.train.row(index) for index in indices]
        targets = np.eye(len(task.classes), dtype=np.float32)[task.train.targets[indices]]
        teacher = None if task.teacher is None else task.teacher[indices]
        if task.lessons and teacher is not None:
            rows, targets, teacher = task.lessons.swap(indices, np.stack(list(rows)), targets, teacher)
        softened = None if teacher is None else self._softened(self._tensor(teacher))
        return self._tensor(self._warp_time(rows, frames)), self._tensor(targets), softened

    def _softened(self, teacher: Tensor) -> Tensor:
        logits, embedding = teacher.tensor_split([len(self._task.classes)], 1)
        return torch.cat([(logits / self._schedule.teacher_temperature).softmax(1), embedding], 1)

    def _colour(self, features: Tensor, indices: np.ndarray) -> Tensor:
        """Pass some clips through other microphones, in place, and say which."""
        coloured = np.zeros(len(indices), bool)
        if self._responses is not None:
            coloured[_some(len(indices), self._response_share)] = True
            chosen = np.flatnonzero(coloured := coloured & self._takes_response[indices])
            responses = self._responses[torch.randint(len(self._responses), (len(chosen),)).numpy()]
            features[chosen] = microphones.heard_through(features[chosen], responses, self._task.front_end)
        return self._tensor(coloured)

    def _warp_time(self, rows: Sequence[np.ndarray] | np.ndarray, frames: int | None) -> np.ndarray:
        """Roll or crop each clip, and change its speed, wrapping around at the ends."""
        schedule, clips, whole = self._schedule, len(rows), rows[0].shape[-1]
        frames = frames or whole
        if frames == whole and not (schedule.roll or schedule.stretch):
            return np.stack(list(rows))
        place, speed = torch.rand(2, clips, 1)
        speed = ((2 * speed - 1) * schedule.stretch).exp()
        if frames == whole:
            start = (2 * place - 1) * schedule.roll * whole
        elif schedule.favour_loud:
            weights = torch.from_numpy(np.stack([frame_weights(row, self._task.front_end) for row in rows]))
            start = torch.multinomial(weights, 1) - (_CROP_MARGIN + (1 - 2 * _CROP_MARGIN) * place) * frames * speed
        else:
            start = place * (whole - frames * speed)
        sources = ((torch.arange(frames) * speed + start).round().long() % whole).numpy()
        return np.stack([row.take(source, axis=-1) for row, source in zip(rows, sources, strict=True)])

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
            rows = [self._task.train.row(index) for index in self._classmates(indices[chosen])]
            partners = self._recoloured_powers(self._tensor(self._warp_time(rows, powers.shape[3])))
            powers[chosen] = acoustics.add_sounds(powers[chosen], 1 - uniform(len(chosen), like=powers) / 2, partners)
        if len(chosen := _some(len(indices), schedule.reverberation_share)):
            powers[chosen] = acoustics.reverberate(powers[chosen], front_end.hop / front_end.sample_rate)
        if own is not None:
            powers = acoustics.add_sounds(powers, own)
        levels = powers.sqrt_() if front_end.power == 1 else powers
        return levels.add_(front_end.log_offset).log_().mul_(front_end.log_scale)

    def _recoloured_powers(self, features: Tensor) -> Tensor:
        schedule, front_end = self._schedule, self._task.front_end
        levels = self._shift_bands((features / front_end.log_scale).exp_().sub_(front_end.log_offset).clamp_(min=0))
        decibels = acoustics.equaliser_db(levels, schedule.equaliser_db, schedule.equaliser_points)
        decibels += signed(len(levels), 1, 1, like=levels) * schedule.gain_db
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
        shift = signed(len(features), 1, 1, 1, like=features) * self._schedule.band_shift * count
        source = torch.arange(count + 1, device=self._device)[:, None] + shift.floor().long()
        moved = features.gather(2, source.clamp(0, count - 1).expand(-1, features.shape[1], -1, features.shape[3]))
        return torch.lerp(moved[:, :, :-1], moved[:, :, 1:], shift - shift.floor())

    def _mask(self, features: Tensor) -> Tensor:
        """Set one run of bands and one of frames to their mean, which is zero once normalised."""
        clips = len(features)
        for axis, share in ((2, self._schedule.band_mask), (3, self._schedule.time_mask)):
            if share:
                size = features.shape[axis]
                distance = (torch.arange(size, device=self._device) / size - uniform(clips, 1, like=features)).abs()
                kept = distance > uniform(clips, 1, like=features) * share / 2
                features = features * (kept[:, None, :, None] if axis == 2 else kept[:, None, None])
        return features

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self._device)

    def _beta(self, alpha: float, count: int) -> Tensor:
        return Beta(alpha, alpha).sample((count,)).to(self._device)


def _some(clips: int, share: float) -> np.ndarray:
    """Places in a batch, each chosen with the probability `share`."""
    return np.flatnonzero(torch.rand(clips) < share) if share else np.arange(0)


def _blend(values: Tensor, own: Tensor, distance: int = 1) -> Tensor:
    """Keep the share `own` of each clip's values, and take the rest from another clip of the shuffled batch."""
    return torch.lerp(values.roll(distance, 0), values, own.view(-1, *[1] * (values.ndim - 1)))
