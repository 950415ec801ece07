"""A model on its way out, whatever it came from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from firmware_export.metadata import Metadata
from lowasc.errors import InputError
from lowasc.export.draft import Draft
from lowasc.export.examples import CALIBRATION_EXAMPLES, HELD_OUT_EXAMPLES, Data


@dataclass(frozen=True, eq=False)
class Source:
    """Examples are one array for each input of `draft`, whose first axis takes the place of the batch of 1."""

    name: str
    draft: Draft  # float32, as the converter left it
    input_names: list[str]
    output_names: list[str]  # outputs of `draft` beyond these are an ensemble's members, kept for the checks
    calibration: list[np.ndarray] | None
    probes: list[np.ndarray]  # the examples on which the file is compared with its source
    probe_kind: str  # what they are, for the user: "held-out clips", "random inputs"
    expected: list[np.ndarray]  # the source's own outputs for the probes
    metadata: Metadata | None = None  # a file that has it gives logits
    float_members: tuple[int, ...] = ()  # the members that integers would ruin
    notes: tuple[str, ...] = ()
    # For synthetic `calibration`: takes each tensor's (examples, tensors, 2) extremes on it to those on real clips.
    ranges: Callable[[np.ndarray], np.ndarray] | None = None

    @property
    def is_ensemble(self) -> bool:
        return len(self.expected) > len(self.output_names)


def outside_source(
    name: str,
    draft: Draft,
    data: Data,
    *,
    run: Callable[[list[np.ndarray]], list[np.ndarray]],
    names: tuple[list[str], list[str]],
    arrange: Callable[[list[np.ndarray]], list[np.ndarray]] = list,
) -> Source:
    """Somebody's model, which `run` runs. `arrange` turns its inputs into the draft's; `names` are of both its ends."""
    probes = data.held_out.sample(HELD_OUT_EXAMPLES)
    expected = run(probes)
    if not all(np.isfinite(output).all() for output in expected):
        raise InputError(f"{name}: itself gives NaN or infinite values on {data.held_out_kind}; give typical inputs")
    if data.metadata and [output.shape[1:] for output in expected] != [(len(data.metadata.classes),)]:
        shapes = ", ".join(str(output.shape[1:]) for output in expected)
        raise InputError(f"{name}: gives {shapes}, not a value for each of the {len(data.metadata.classes)} classes")
    calibration = None if data.train is None else arrange(data.train.sample(CALIBRATION_EXAMPLES))
    return Source(
        name, draft, *names, calibration, arrange(probes), data.held_out_kind, expected, data.metadata, notes=data.notes
    )
