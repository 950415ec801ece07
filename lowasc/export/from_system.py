"""One of our systems as a single graph: an input for each distinct front end, its members, and their rule."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

from firmware_export.metadata import Metadata
from lowasc.combine import Combination
from lowasc.conversion.draft import Draft
from lowasc.conversion.from_onnx import convert_onnx
from lowasc.errors import InputError
from lowasc.export.examples import RANDOM_PROBES, extreme_features, holds_arrays, sample_clips
from lowasc.export.source import Source
from lowasc.features import FrontEnd, Normalisation, describe_input, extract
from lowasc.inference.interpreter import channels_last
from lowasc.inference.options import DataOptions
from lowasc.models.stand_ins import Ranges, most_typical
from lowasc.models.tracing import model_of, trace
from lowasc.options import Precision
from lowasc.system import Member, Samples, System
from lowasc.system_format import join


@dataclass(frozen=True)
class _Inputs:
    samples: list[Samples]  # of each front end
    kind: str
    ranges: Ranges = field(default_factory=dict)


def system_source(system: System, *, name: str, precision: Precision, options: DataOptions) -> Source:
    float_members = _check_members(system, name=name, precision=precision)
    # Members that share a front end share its input, which the first of them normalises.
    scalings = {member.front_end: member.normalisation for member in reversed(system.members)}
    scalings = {front_end: scalings[front_end] for front_end in system.front_ends}
    inputs = _real_inputs(system, options) or _synthetic_inputs(system) or _random_inputs(scalings)

    def as_inputs(features: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [channels_last(scaling.apply(array)) for scaling, array in zip(scalings.values(), features, strict=True)]

    draft = convert_onnx(_system_graph(system), source=name, channels_last=range(len(system.members)))
    _share_inputs(draft, system.members)
    probes = _same_length([samples.held_out for samples in inputs.samples])
    by_front_end = dict(zip(scalings, probes, strict=True))
    expected = [member.logits(by_front_end[member.front_end]) for member in system.members]
    if _has_rule(system):
        expected.insert(0, join(expected, system.combination))
    calibration = _same_length([samples.calibration for samples in inputs.samples])
    return Source(
        name,
        draft,
        input_names=["features"] if len(scalings) == 1 else [f"features_{index}" for index in range(len(scalings))],
        output_names=["logits"],
        calibration=as_inputs(calibration) if len(calibration[0]) else None,
        probes=as_inputs(probes),
        probe_kind=inputs.kind,
        expected=expected,
        metadata=Metadata(system.classes, 2, tuple(describe_input(*entry) for entry in scalings.items())),
        float_members=float_members,
        ranges=inputs.ranges,
        silence_and_full_scale=as_inputs([extreme_features(front_end) for front_end in scalings]),
    )


def _has_rule(system: System) -> bool:
    return len(system.members) > 1 or system.combination != Combination()


def _prefix(system: System, member: int) -> str:
    """Of the names in a member's part of the graph."""
    return f"member {member + 1}/" if _has_rule(system) else ""


def _system_graph(system: System) -> onnx.ModelProto:
    """It takes an input for each member. A rule's output is followed by the members' own, for the checks."""
    models = [onnx.load_from_string(member.graph) for member in system.members]
    if not _has_rule(system):
        return models[0]
    members = [onnx.compose.add_prefix_graph(model.graph, _prefix(system, index)) for index, model in enumerate(models)]
    shapes = {graph.output[0].name: (1, len(system.classes)) for graph in members}
    whole = trace(lambda *logits: join(logits, system.combination), shapes, "logits").graph
    whole.ClearField("input")
    rule = list(whole.node)
    whole.ClearField("node")
    for graph in members:
        whole.MergeFrom(graph)
    whole.node.extend(rule)
    return model_of(whole)


def _share_inputs(draft: Draft, members: Sequence[Member]) -> None:
    """Feed each member from the first input of its front end, normalised again if it trained on other clips."""
    first: dict[FrontEnd, tuple[int, Normalisation]] = {}
    for member, tensor in zip(members, draft.graph.inputs, strict=True):
        own = member.normalisation
        source, shared = first.setdefault(member.front_end, (tensor, own))
        if shared == own:
            draft.reroute(tensor, source)
            continue
        factor, offset = (
            draft.add_constant("normalisation", channels_last(values[None, ..., None]))
            for values in (shared.deviation / own.deviation, (shared.mean - own.mean) / own.deviation)
        )
        scaled = draft.add_tensor("scaled", draft.shape(tensor))
        draft.operators[:0] = [
            draft.make_operator("MUL", [source, factor], scaled, schema.MulOptionsT()),
            draft.make_operator("ADD", [scaled, offset], tensor, schema.AddOptionsT()),
        ]
    draft.changed()
    draft.graph.inputs = [source for source, _ in first.values()]


def _check_members(system: System, *, name: str, precision: Precision) -> tuple[int, ...]:
    """Refuse what cannot export in `precision`, and return the members that must stay in floating point."""
    if kinds := sorted({member.model.kind for member in system.members if not member.classifier.exportable}):
        raise InputError(
            f"{name}: a model of kind {', '.join(kinds)} does not export to .tflite; "
            "distil it into a network with `lowasc train --teacher`, and export that"
        )
    floating = tuple(index for index, member in enumerate(system.members) if "int8" not in member.classifier.precisions)
    if precision.startswith("int") and len(floating) == len(system.members):
        kind = system.members[0].model.kind
        raise InputError(f"{name}: a model of kind {kind} loses too much in {precision}; use float16 or float32")
    return floating


def _real_inputs(system: System, options: DataOptions) -> _Inputs | None:
    """Features of the user's data set, or else those that a system holds just after training, or from version 1."""
    if options.describes_model or (options.path and holds_arrays(options.path)):
        raise InputError("a system computes its own features: give no --features, and only a data set to calibrate on")
    if options.path is not None:
        parts = sample_clips(options)
        samples = [
            Samples(*(extract(front_end, clips)[np.arange(len(clips))] for clips in parts))
            for front_end in system.front_ends
        ]
        return _Inputs(samples, "held-out clips")
    held = {member.front_end: member.samples for member in reversed(system.members) if member.samples}
    if len(held) < len(system.front_ends) or not all(len(samples.held_out) for samples in held.values()):
        return None
    return _Inputs([held[front_end] for front_end in system.front_ends], "held-out clips")


def _synthetic_inputs(system: System) -> _Inputs | None:
    """Clips drawn from the stored statistics. The ranges are still those that real clips gave."""
    samples: dict[FrontEnd, Samples] = {}
    ranges: Ranges = {}
    for index, member in enumerate(system.members):
        if (statistics := member.statistics()) is None:
            continue
        ranges |= {_prefix(system, index) + name: ends for name, ends in statistics.ranges.items()}
        if member.front_end not in samples:
            drawn = statistics.draw(member.front_end.shape[2])
            parts = (drawn, most_typical(member.graph, drawn, statistics.ranges))
            samples[member.front_end] = Samples(*(_unscaled(part, member.normalisation) for part in parts))
    if len(samples) < len(system.front_ends):
        return None
    return _Inputs([samples[front_end] for front_end in system.front_ends], "synthetic clips", ranges)


def _random_inputs(scalings: dict[FrontEnd, Normalisation]) -> _Inputs:
    """Noise, which can check a conversion but calibrates nothing."""
    generator = np.random.default_rng(0)
    probes = [
        _unscaled(generator.standard_normal((RANDOM_PROBES, *front_end.shape), np.float32), scaling)
        for front_end, scaling in scalings.items()
    ]
    return _Inputs([Samples(noise[:0], noise) for noise in probes], "random inputs")


def _unscaled(features: np.ndarray, scaling: Normalisation) -> np.ndarray:
    return features * scaling.deviation[..., None] + scaling.mean[..., None]


def _same_length(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [array[: min(map(len, arrays))] for array in arrays]
