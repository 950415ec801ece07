"""One of our systems as a single graph: an input for each distinct front end, its members, and their rule."""

import io
from collections.abc import Sequence

import numpy as np
import onnx
import torch
from ai_edge_litert import schema_py_generated as schema
from torch import Tensor, nn

from firmware_export.metadata import Metadata
from lowasc.combine import Combination
from lowasc.errors import InputError
from lowasc.export.converter import convert_onnx
from lowasc.export.draft import Draft
from lowasc.export.examples import RANDOM_PROBES, DataOptions, holds_arrays, sample_clips
from lowasc.export.quiet import converting
from lowasc.export.source import Source
from lowasc.export.tidy import drop_final_softmax
from lowasc.features import FrontEnd, Normalisation, describe_input, extract
from lowasc.inference.interpreter import channels_last
from lowasc.options import Precision
from lowasc.system import Member, Samples, System


def system_source(system: System, *, name: str, precision: Precision, options: DataOptions) -> Source:
    float_members = _check_members(system, name=name, precision=precision)
    # Members that share a front end share its input, which the first of them normalises.
    scalings = {member.front_end: member.normalisation for member in reversed(system.members)}
    scalings = {front_end: scalings[front_end] for front_end in system.front_ends}
    samples = _samples(system, options)
    held_out = _same_length([sample.held_out for sample in samples]) if samples else _random_features(scalings)

    def as_inputs(features: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [channels_last(scaling.apply(array)) for scaling, array in zip(scalings.values(), features, strict=True)]

    graph = _SystemGraph(system)
    draft = convert_onnx(_trace(graph, name), source=name, channels_last=range(len(system.members)))
    _share_inputs(draft, system.members)
    drop_final_softmax(draft)  # TensorFlow spells a rule's last steps as LOG_SOFTMAX, which logits do not need
    by_front_end = dict(zip(scalings, held_out, strict=True))
    logits = [torch.from_numpy(member.logits(by_front_end[member.front_end])) for member in system.members]
    return Source(
        name,
        draft,
        input_names=["features"] if len(scalings) == 1 else [f"features_{index}" for index in range(len(scalings))],
        output_names=["logits"],
        calibration=as_inputs(_same_length([sample.calibration for sample in samples])) if samples else None,
        probes=as_inputs(held_out),
        probe_kind="held-out clips" if samples else "random inputs",
        expected=[output.numpy() for output in graph.outputs(logits)],
        metadata=Metadata(system.classes, 2, tuple(describe_input(*entry) for entry in scalings.items())),
        float_members=float_members,
    )


class _SystemGraph(nn.Module):
    """Takes an input for each member, since onnx2tf has been seen to confuse branches that start from one input."""

    def __init__(self, system: System) -> None:
        super().__init__()
        self.system = system
        self.classifiers = nn.ModuleList(member.classifier for member in system.members)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.outputs(
            [classifier(features) for classifier, features in zip(self.classifiers, inputs, strict=True)]
        )

    def outputs(self, logits: list[Tensor]) -> tuple[Tensor, ...]:
        alone = len(logits) == 1 and self.system.combination == Combination()
        return (logits[0],) if alone else (self.system.join(logits), *logits)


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
    draft.graph.inputs = [source for source, _ in first.values()]


def _trace(graph: _SystemGraph, name: str) -> onnx.ModelProto:
    device = next((tensor.device for tensor in graph.state_dict().values()), None)
    inputs, traced = tuple(torch.zeros(1, *member.front_end.shape) for member in graph.system.members), io.BytesIO()
    try:
        with converting(name):
            # The tracer takes a tenth of a second where torch.export takes several, and these graphs are static.
            torch.onnx.export(graph.cpu().eval(), inputs, traced, dynamo=False, opset_version=17)  # type: ignore[arg-type]
    finally:
        graph.to(device)
    return onnx.load_from_string(traced.getvalue())


def _check_members(system: System, *, name: str, precision: Precision) -> tuple[int, ...]:
    """Refuse what cannot export in `precision`, and return the members that must stay in floating point."""
    if kinds := sorted({member.model.kind for member in system.members if not member.classifier.exportable}):
        raise InputError(
            f"{name}: a model of kind {', '.join(kinds)} does not export to .tflite; "
            "distil it into a network with `lowasc train --teacher`, and export that"
        )
    floating = tuple(index for index, member in enumerate(system.members) if "int8" not in member.classifier.precisions)
    if precision in ("int8", "int16x8") and len(floating) == len(system.members):
        kind = system.members[0].model.kind
        raise InputError(f"{name}: a model of kind {kind} loses too much in {precision}; use float16 or float32")
    return floating


def _samples(system: System, options: DataOptions) -> list[Samples] | None:
    """Each front end's features of the user's data set, or else those that the system stores."""
    if options.features or not options.standardise or (options.path and holds_arrays(options.path)):
        raise InputError("a system computes its own features: give no --features, and only a data set to calibrate on")
    if options.path is not None:
        parts = sample_clips(options.path, fold=options.fold)
        return [
            Samples(*(extract(front_end, clips)[np.arange(len(clips))] for clips in parts))
            for front_end in system.front_ends
        ]
    stored = {member.front_end: member.samples for member in reversed(system.members) if member.samples}
    if len(stored) < len(system.front_ends) or not all(len(samples.held_out) for samples in stored.values()):
        return None
    return [stored[front_end] for front_end in system.front_ends]


def _random_features(scalings: dict[FrontEnd, Normalisation]) -> list[np.ndarray]:
    generator = np.random.default_rng(0)
    return [
        generator.standard_normal((RANDOM_PROBES, *front_end.shape), np.float32) * scaling.deviation[..., None]
        + scaling.mean[..., None]
        for front_end, scaling in scalings.items()
    ]


def _same_length(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [array[: min(map(len, arrays))] for array in arrays]
