"""Run a project from PCM or from features, through the calls that its users make."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from firmware_export.project.application import Application
from firmware_export.run.network import as_records, profile_flags
from firmware_export.run.program import Program
from firmware_export.run.workload import Costs, Records, Workload

DEFAULT_PIECE = 256  # samples; a usual size for a microphone's DMA buffer


@dataclass(frozen=True)
class Decisions:
    """Each array starts with the axes (cases, decisions)."""

    probabilities: np.ndarray  # float32, by class
    labels: np.ndarray
    outputs: np.ndarray  # the network's own, flat and in its type
    costs: Costs


def run_audio(
    program: Program,
    application: Application,
    pcm: np.ndarray,
    *,
    piece: int = DEFAULT_PIECE,
    warm_up: int = 0,
    cycles: bool = False,
    profile: bool = False,
) -> Decisions:
    """Push each row of `pcm` (int16, at least a clip long), `piece` samples at a time.

    The first `warm_up` samples are left out of the counts of instructions and cycles.
    """
    name, length = application.network.prefix, pcm.shape[1]
    body = f"""
    for (uint32_t start = 0; start < {length};) {{
        const uint32_t end = start < {warm_up}u ? {warm_up} : {length};
        const int16_t *samples = (const int16_t *)input + start;
        size_t count = end - start < {piece} ? end - start : {piece};
        start += count;
        while ({name}_push_audio(state, &samples, &count, &result)) {{
            {_keep_decision(application)}
        }}
        PUSHED();
    }}"""
    warm_up_pushes = -(-warm_up // piece)
    decisions = (length - application.audio.clip_samples) // application.decision_samples + 1
    job = _job(application, body, warm_up_pushes - (warm_up - length) // piece, 2 * piece, decisions)
    job = replace(job, warm_up_pushes=warm_up_pushes, outside_layers="(front end and glue)")
    return _decisions(application, *program.run(job, as_records(pcm), cycles=cycles, profile=profile))


def run_features(
    program: Program,
    application: Application,
    features: Sequence[np.ndarray],
    *,
    cycles: bool = False,
    profile: bool = False,
) -> Decisions:
    """Push each front end's features, (cases, channels, bands, frames) and not normalised, a frame at a time."""
    blocks = [as_records(np.moveaxis(cases, 3, 1).astype(np.float32)) for cases in features]
    name, feeds, body = application.network.prefix, application.feeds, ""
    for index, feed in enumerate(feeds):
        frames = f"(const float *)(input + {sum(block.shape[1] for block in blocks[:index])})"
        body += f"""
    for (uint32_t frame = 0; frame < {feed.frames}; frame++) {{
        if ({name}_push_features_{index}(state, {frames} + frame * {feed.values}, &result)) {{
            {_keep_decision(application)}
        }}
        PUSHED();
    }}"""
    job = _job(application, body, sum(feed.frames for feed in feeds), 4 * max(feed.values for feed in feeds), 1)
    return _decisions(application, *program.run(job, np.hstack(blocks), cycles=cycles, profile=profile))


def _record_type(application: Application) -> np.dtype:
    port = application.network.outputs[0]
    return np.dtype([("probabilities", "f4", (port.size,)), ("label", "i4"), ("output", port.dtype, (port.size,))])


def _keep_decision(application: Application) -> str:
    """C that appends the latest decision to the output. Overlapping clips end in turn."""
    record, name = _record_type(application), application.network.prefix
    scores = f"{name}_network_output_0(&state->clips[decided++ % {application.overlapping_clips}].network)"
    head = record.itemsize - record["output"].itemsize
    return (
        f"copy_bytes(output, &result, {head}); copy_bytes(output + {head}, {scores}, {record['output'].itemsize}); "
        f"output += {record.itemsize};"
    )


def _job(application: Application, body: str, pushes: int, piece_bytes: int, decisions: int) -> Workload:
    name = application.network.prefix
    return Workload(
        header=f"{name}.h",
        state_type=f"{name}_state",
        body=f"    {name}_result result;\n    uint32_t decided = 0;\n    {name}_init(state);{body}",
        pushes=pushes,
        piece_bytes=piece_bytes,
        output_bytes=decisions * _record_type(application).itemsize,
        layers=application.network.layers,
        profile_flags=profile_flags(name),
    )


def _decisions(application: Application, records: Records, costs: Costs) -> Decisions:
    fields = records.view(_record_type(application))
    return Decisions(fields["probabilities"], fields["label"], fields["output"], costs)
