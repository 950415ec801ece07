"""Validation that meets microphones as the test will: one that training never heard, and none that dominates."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import mean, median_low

from lowasc.data.clips import Clip

_FEWEST_DEVICES = 3  # with two, training would be left no other microphone to compare
_LARGEST_SHARE = 1 / 3  # of the training clips, that the held-out device may take away
_FEWEST_TO_JUDGE = 10  # validation clips of a device; fewer would not repay the loss to training
_TOLERANCE = 1.5  # times its due, up to which a device is not thinned
_FEWEST_CLIPS = 5  # of a class through a device, that thinning leaves


def device_to_hold_out(train: Sequence[Clip], validation: Sequence[Clip]) -> str | None:
    """The device that validates the most classes at the least cost to training; None if one is unseen already."""
    counts = Counter((clip.device, clip.label) for clip in train)
    sizes = Counter(clip.device for clip in train if clip.device)
    validated = Counter(device for device, _ in {(clip.device, clip.label) for clip in validation} if device)
    if len(sizes) < _FEWEST_DEVICES or validated.keys() - sizes.keys():
        return None
    totals = Counter(clip.label for clip in train)
    heard = Counter(clip.device for clip in validation)
    spare = [
        device
        for device in sorted(validated, reverse=True)
        if heard[device] >= _FEWEST_TO_JUDGE
        and sizes[device] <= _LARGEST_SHARE * len(train)
        and all(2 * counts[device, label] <= total for label, total in totals.items())
    ]
    # Sizes within a few percent count as equal, and then the last name wins: in the TAU sets, a simulated device.
    return min(spare, key=lambda device: (-validated[device], round(20 * sizes[device] / len(train))), default=None)


def weighed_like(test: Sequence[Clip], validation: Sequence[Clip]) -> list[Clip]:
    """Validation clips, thinned so that devices have about the shares that they have in `test`, or else equal ones."""
    counts = Counter(clip.device for clip in validation if clip.device)
    tested = Counter(clip.device for clip in test if clip.device in counts)
    if len(counts) < 2:
        return list(validation)
    usual = mean(tested.values()) if tested else 1
    due = {device: tested.get(device, usual) for device in counts}
    scale = median_low(count / due[device] for device, count in counts.items())
    fractions = {device: scale * due[device] / count for device, count in counts.items()}
    cells = defaultdict(list)
    for clip in validation:
        if clip.device and fractions[clip.device] * _TOLERANCE < 1:
            cells[clip.device, clip.label].append(clip)
    dropped: set[str] = set()
    for (device, _), clips in cells.items():
        kept = max(round(fractions[device] * len(clips)), _FEWEST_CLIPS)
        dropped.update(clip.name for clip in _group_by_group(clips)[kept:])
    return [clip for clip in validation if clip.name not in dropped]


def fixed_order(name: str) -> bytes:
    """A key that shuffles names, and that no seed, platform or order of the list can change."""
    return hashlib.blake2s(name.encode(errors="replace")).digest()


def _group_by_group(clips: Sequence[Clip]) -> list[Clip]:
    """One clip of each group, then a second of each, and so on."""
    seen: Counter[str] = Counter()
    turns = {}
    for clip in (shuffled := sorted(clips, key=lambda clip: fixed_order(clip.name))):
        turns[clip.name] = seen[clip.group] = seen[clip.group] + 1
    return sorted(shuffled, key=lambda clip: turns[clip.name])
