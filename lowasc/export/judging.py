"""The examples that a file is tried on, and what the float32 graph answers to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from firmware_export.metadata import OutputKind
from lowasc.conversion.draft import Draft
from lowasc.export.agreement import LIMITS, Deviation, Limits, check_rule, size, worst_fault, wrong
from lowasc.export.quiet import converting
from lowasc.export.source import Inputs, Source
from lowasc.inference.interpreter import Interpreter

EXTREMES = "silence or full scale"


def run_file(source: Source, content: bytes, *example_sets: Inputs) -> list[list[np.ndarray]]:
    """For each set of examples, each output."""
    with converting(source.name):
        interpreter = Interpreter(content)
        return [interpreter.run(examples) for examples in example_sets]


def extreme_inputs(source: Source) -> Inputs:
    """Silence, full scale and a mixture. Without a front end, zeros and the extremes of the examples stand for them."""
    if source.silence_and_full_scale is not None:
        return source.silence_and_full_scale
    found = []
    for examples in source.calibration if source.calibration and not source.ranges else source.probes:
        first, low, high = examples[0], examples.min(), examples.max()
        gaps = [
            np.where(np.indices(first.shape)[axis] < length // 2, 0, first) for axis, length in enumerate(first.shape)
        ]
        filled = [np.full_like(first, value) for value in (0, low, high)]
        found.append([*filled, np.where(first > np.median(first), high, low), *gaps])
    return [np.array(examples[: min(map(len, found))], np.float32) for examples in found]


def typical_inputs(source: Source) -> Inputs:
    """The probes, and then the calibration examples that are the loudest, the quietest and the most peaked."""
    if source.calibration is None or source.ranges:
        return source.probes
    rows = [examples.reshape(len(examples), -1) for examples in source.calibration]
    measures = [measure(values, axis=1) for values in rows for measure in (np.min, np.max, np.mean, np.std)]
    chosen = sorted({int(pick(values)) for values in measures for pick in (np.argmin, np.argmax)})
    return [
        np.concatenate([probes, more[chosen]]) for probes, more in zip(source.probes, source.calibration, strict=True)
    ]


def check_float32(source: Source) -> tuple[list[np.ndarray], list[str]]:
    """Raise CheckError unless the graph computes what its source does. Return its outputs for the probes, and notes."""
    extremes, members, notes = extreme_inputs(source), slice(source.is_ensemble, None), []
    found, at_extremes = run_file(source, source.draft.to_bytes(), source.probes, extremes)
    if (fault := worst_fault(found[members], source.expected[members], LIMITS["float32"], None)).share > 1:
        raise wrong(source.name, f"in float32, {fault.words}")
    if source.is_ensemble:
        check_rule(source.name, found[0], source.expected[0])
    for ours, theirs, typical in zip(
        at_extremes, source.run(extremes) if source.run else at_extremes, found, strict=True
    ):
        for row, own in zip(ours, theirs, strict=True):
            if not np.isfinite(own).all():
                notes = [f"the source itself gives NaN or infinite values on {EXTREMES}, as from the logarithm of zero"]
            # A normalisation magnifies the last bits of a constant input, so this limit is the looser one of float16.
            elif not size(row - own) <= LIMITS["float16"].error * max(size(own), size(typical)):
                raise wrong(
                    source.name,
                    f"on {EXTREMES}, {worst_fault([row[None]], [own[None]], LIMITS['float32'], None).words}",
                )
    return found, notes


@dataclass(frozen=True)
class Yardstick:
    """Examples, and the float32 graph's answers, by which a graph in fewer bits is judged."""

    source: Source
    inputs: Inputs
    exact: list[np.ndarray]
    kind: OutputKind | None
    limits: Limits

    @classmethod
    def on(
        cls, source: Source, content: bytes, kind: OutputKind | None, limits: Sequence[Limits], *sets: Inputs
    ) -> list["Yardstick"]:
        """One for each set of examples, without those to which the float32 file `content` has no finite answer."""
        yardsticks = []
        for inputs, exact, own in zip(sets, run_file(source, content, *sets), limits, strict=True):
            finite = np.all([np.isfinite(output.reshape(len(inputs[0]), -1)).all(axis=1) for output in exact], axis=0)
            kept = (
                (inputs, exact) if finite.all() else ([array[finite] for array in arrays] for arrays in (inputs, exact))
            )
            yardsticks.append(cls(source, *kept, kind, own))  # type: ignore[call-arg]
        return yardsticks

    def run(self, draft: Draft | bytes) -> list[np.ndarray]:
        return run_file(self.source, draft if isinstance(draft, bytes) else draft.to_bytes(), self.inputs)[0]

    def fault(self, found: list[np.ndarray], **options: Any) -> Deviation:
        """Rounding may swing a vote, so an ensemble is judged by its members."""
        members = slice(self.source.is_ensemble, None)
        return worst_fault(found[members], self.exact[members], self.limits, self.kind, **options)

    def judge(self, draft: Draft | bytes) -> Deviation:
        return self.fault(self.run(draft)) if len(self.inputs[0]) else Deviation(0, "")

    def error(self, draft: Draft, *, most: int = 12) -> float:
        """The root mean square error on a few of the examples."""
        step = max(len(self.inputs[0]) // most, 1)
        found = run_file(self.source, draft.to_bytes(), [array[::step] for array in self.inputs])[0]
        pairs = list(zip(found, self.exact, strict=True))[self.source.is_ensemble :]
        return (
            sum(size(ours - theirs[::step]) for ours, theirs in pairs)
            if len(found[0]) == len(self.exact[0][::step])
            else 0.0
        )
