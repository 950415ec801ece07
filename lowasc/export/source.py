"""A model on its way out, whatever it came from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from firmware_export.metadata import Metadata, OutputKind
from lowasc.conversion.draft import Draft
from lowasc.errors import InputError
from lowasc.export.examples import CALIBRATION_EXAMPLES, HELD_OUT_EXAMPLES, Data, Run, extreme_features
from lowasc.inference.hearing import HeldOutScore

Inputs = list[np.ndarray]  # one array for each input, whose first axis takes the place of the batch of 1


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    draft: Draft  # float32
    input_names: list[str]
    output_names: list[str]  # outputs of `draft` beyond these are an ensemble's members, kept for the checks
    calibration: Inputs | None
    probes: Inputs  # the examples on which the file is compared with its source
    probe_kind: str  # what they are, for the user: "held-out clips", "random inputs"
    expected: list[np.ndarray]  # the source's own outputs for the probes
    metadata: Metadata | None = None
    float_members: tuple[int, ...] = ()  # the members that integers would ruin
    notes: tuple[str, ...] = ()
    # Those of real clips, by the names of the source's values. With them, `calibration` and `probes` are synthetic.
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    silence_and_full_scale: Inputs | None = None  # by default, made from the probes
    run: Run | None = None  # an outside model itself, on the inputs of `draft`
    score: Callable[[Run, OutputKind], HeldOutScore | None] | None = None  # of a file, on labelled clips

    @property
    def is_ensemble(self) -> bool:
        return len(self.expected) > len(self.output_names)


def outside_source(
    name: str,
    draft: Draft,
    data: Data,
    *,
    run: Run,
    names: tuple[list[str], list[str]],
    moved: tuple[int, ...] = (),
) -> Source:
    """Somebody's model, which `run` runs. `names` are of both its ends, and its inputs `moved` get channels last."""

    def arrange(examples: Inputs, source: int = 1, destination: int = -1) -> Inputs:
        return [
            np.moveaxis(array, source, destination) if place in moved else array for place, array in enumerate(examples)
        ]

    def score(file: Run, kind: OutputKind) -> HeldOutScore | None:
        return data.hearing.score(lambda inputs: file(arrange([inputs]))[0], kind) if data.hearing else None

    probes, metadata, hearing = data.held_out.sample(HELD_OUT_EXAMPLES), data.metadata, data.hearing
    expected = run(probes)
    if not all(np.isfinite(output).all() for output in expected):
        raise InputError(f"{name}: itself gives NaN or infinite values on {data.held_out_kind}; give typical inputs")
    if metadata and metadata.classes and [output[0].size for output in expected] != [len(metadata.classes)]:
        shapes = ", ".join(str(output.shape[1:]) for output in expected)
        raise InputError(f"{name}: gives {shapes}, not a value for each of the {len(metadata.classes)} classes")
    if metadata and metadata.time_axis and 0 in moved:
        metadata = replace(metadata, time_axis=metadata.time_axis - 1 or 3)
    return Source(
        name,
        draft,
        *names,
        calibration=None if data.train is None else arrange(data.train.sample(CALIBRATION_EXAMPLES)),
        probes=arrange(probes),
        probe_kind=data.held_out_kind,
        expected=expected,
        metadata=metadata,
        notes=(
            *(hearing.notes if hearing else ()),
            *(f"the input {names[0][place]!r} now has its channels last" for place in moved),
        ),
        silence_and_full_scale=arrange([hearing.arrange(extreme_features(hearing.fitted.front_end))])
        if hearing
        else None,
        run=lambda examples: run(arrange(examples, -1, 1)),
        score=score,
    )
