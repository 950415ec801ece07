"""When a project that takes audio decides, and on which samples."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from firmware_export.errors import InputError
from firmware_export.project.front_end import FrontEndCode

if TYPE_CHECKING:
    from firmware_export.compiler import CompiledNetwork

MOST_OVERLAPPING_CLIPS = 64
LONGEST_PERIOD = 2**30  # samples, which C counts in 32 bits
_MEMORY_SECONDS = 2  # of quiet, after which a model with state of its own is taken to have forgotten the last sound


@dataclass(frozen=True)
class Timing:
    """Lengths are in samples. Decision k is about the clip that starts at k * period."""

    sample_rate: int
    clip: int
    period: int
    first: int  # taken by the first decision; beyond its clip if the network looks past the clip's end
    quiet: int  # taken since the last loud one, by a decision that the level gate calls quiet
    overlapping_clips: int = 1  # each with its own front end and network

    @property
    def period_seconds(self) -> float:
        return self.period / self.sample_rate

    @property
    def delay(self) -> int:
        """From a clip's end to its decision."""
        return max(self.first - self.clip, 0)

    def decisions_in(self, samples: int) -> int:
        return max((samples - self.first) // self.period + 1, 0)

    def clip_end(self, decision: int) -> float:
        """In seconds."""
        return (self.clip + decision * self.period) / self.sample_rate


def clip_timing(front_end: FrontEndCode, decision_seconds: float | None) -> Timing:
    """Of a project that starts afresh on each clip."""
    rate, clip = front_end.sample_rate, front_end.clip_samples
    shortest, longest = math.ceil(clip / MOST_OVERLAPPING_CLIPS) / rate, LONGEST_PERIOD / rate
    if decision_seconds is not None and not shortest <= decision_seconds <= longest:
        raise InputError(f"decisions can come every {shortest:.4g} to {longest:.0f} s")
    period = clip if decision_seconds is None else round(decision_seconds * rate)
    return Timing(rate, clip, period, clip, clip, math.ceil(clip / period))


def stream_timing(front_end: FrontEndCode, network: "CompiledNetwork") -> Timing:
    """Of a project whose one front end never restarts, and whose network keeps what it needs of earlier frames."""
    rate, hop, sliding = front_end.sample_rate, front_end.hop(0), network.sliding
    frames = network.inputs[0].size // front_end.feeds[0].values
    first = front_end.first_frame_samples(0) + ((sliding.reach if sliding else frames) - 1) * hop
    if sliding:
        return Timing(rate, front_end.clip_samples, frames * hop, first, first)
    return Timing(rate, first, frames * hop, first, max(first, _MEMORY_SECONDS * rate))
