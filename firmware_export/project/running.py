"""Run a project from PCM or from features, through the calls that its users make."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from firmware_export.compiler import Port
from firmware_export.project.application import Application
from firmware_export.run.network import as_records, profile_flags
from firmware_export.run.program import Program
from firmware_export.run.workload import Costs, Records, Workload

DEFAULT_PIECE = 256  # samples; a usual size for a microphone's DMA buffer
EVENT = np.dtype([("label", "i4"), ("start", "u4"), ("end", "u4"), ("peak", "f4")])  # times count decisions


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
    watched: tuple[int, Port] | None = None,
) -> Decisions:
    """Push each row of `pcm` (int16, long enough for a decision), `piece` samples at a time.

    The first `warm_up` samples are left out of the counts of instructions and cycles.
    `watched` is the network's output to keep, with its number; by default the first.
    """
    name, length = application.network.prefix, pcm.shape[1]
    number, port = watched or (0, application.network.outputs[0])
    record = _record_type(application, port)
    body = f"""
    for (uint32_t start = 0; start < {length};) {{
        const uint32_t end = start < {warm_up}u ? {warm_up} : {length};
        const int16_t *samples = (const int16_t *)(const void *)input + start;
        size_t count = end - start < {piece} ? end - start : {piece};
        start += count;
        while ({name}_push_audio(state, &samples, &count, &result)) {{
            {_keep_decision(application, record, number)}
        }}
        PUSHED();
    }}"""
    warm_up_pushes = -(-warm_up // piece)
    pushes = warm_up_pushes - (warm_up - length) // piece
    job = _job(application, body, pushes, 2 * piece, application.timing.decisions_in(length) * record.itemsize)
    job = replace(job, warm_up_pushes=warm_up_pushes, outside_layers="(front end and glue)")
    return _decisions(record, *program.run(job, as_records(pcm), cycles=cycles, profile=profile))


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
    record = _record_type(application, application.network.outputs[0])
    for index, feed in enumerate(feeds):
        frames = f"(const float *)(input + {sum(block.shape[1] for block in blocks[:index])})"
        body += f"""
    for (uint32_t frame = 0; frame < {feed.frames}; frame++) {{
        if ({name}_push_features_{index}(state, {frames} + frame * {feed.values}, &result)) {{
            {_keep_decision(application, record, 0)}
        }}
        PUSHED();
    }}"""
    pushes, piece_bytes = sum(feed.frames for feed in feeds), 4 * max(feed.values for feed in feeds)
    job = _job(application, body, pushes, piece_bytes, record.itemsize)
    return _decisions(record, *program.run(job, np.hstack(blocks), cycles=cycles, profile=profile))


def run_events(program: Program, application: Application, probabilities: np.ndarray) -> np.ndarray:
    """The events of (decisions, classes) probabilities, in order of their starts, with the fields of EVENT."""
    name, (decisions, classes) = application.network.prefix, probabilities.shape
    most = classes * (decisions + 1) // 2 + 1
    body = f"""
    {name}_result result;
    {name}_event event;
    {name}_events_init(state);
    for (uint32_t decision = 0; decision <= {decisions}; decision++, input += sizeof result.probabilities) {{
        if (decision < {decisions}) copy_bytes((unsigned char *)&result, input, sizeof result.probabilities);
        {name}_events_push(state, decision < {decisions} ? &result : NULL);
        while ({name}_events_next(state, &event)) {{
            if (!event.ended) continue;
            copy_bytes(output, &event.label, 4), copy_bytes(output + 4, &event.start, 12);
            output += {EVENT.itemsize};
        }}
    }}
    event.label = -1;
    copy_bytes(output, &event.label, 4);"""
    job = Workload(f"{name}.h", f"{name}_events", body, 0, 0, most * EVENT.itemsize)
    events = program.run(job, as_records(probabilities.astype(np.float32)[None]))[0].view(EVENT)[0]
    return np.sort(events[: np.argmax(events["label"] < 0)], order=["start", "label"])


def _record_type(application: Application, port: Port) -> np.dtype:
    classes = len(application.metadata.classes)
    return np.dtype([("probabilities", "f4", (classes,)), ("label", "i4"), ("output", port.dtype, (port.size,))])


def _keep_decision(application: Application, record: np.dtype, number: int) -> str:
    """C that appends the latest decision, and the network's output of that number. Overlapping clips end in turn."""
    clip = f"state->clips[decided++ % {application.overlapping_clips}]"
    scores = f"{application.network.prefix}_network_output_{number}(&{clip}.network)"
    head = record.itemsize - record["output"].itemsize
    return (
        f"copy_bytes(output, &result, {head}); copy_bytes(output + {head}, {scores}, {record['output'].itemsize}); "
        f"output += {record.itemsize};"
    )


def _job(application: Application, body: str, pushes: int, piece_bytes: int, output_bytes: int) -> Workload:
    name = application.network.prefix
    return Workload(
        header=f"{name}.h",
        state_type=f"{name}_state",
        body=f"    {name}_result result;\n    uint32_t decided = 0;\n    {name}_init(state);{body}",
        pushes=pushes,
        piece_bytes=piece_bytes,
        output_bytes=output_bytes,
        layers=application.network.layers,
        profile_flags=profile_flags(name),
    )


def _decisions(record: np.dtype, records: Records, costs: Costs) -> Decisions:
    fields = records.view(record)
    return Decisions(fields["probabilities"], fields["label"], fields["output"], costs)
