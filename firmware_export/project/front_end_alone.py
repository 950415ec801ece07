"""A front end by itself, with no network after it, to see what it computes and what it costs."""

from typing import Any

import numpy as np

from firmware_export.c.unit import package_text
from firmware_export.ir.network import Port
from firmware_export.metadata import InputDescription
from firmware_export.project.front_end import Feed, FrontEndCode
from firmware_export.run import Costs, Workload, build


def run_front_end(
    description: InputDescription,
    pcm: np.ndarray,
    machine: str = "host",
    *,
    scale: float | None = None,
    piece: int = 256,
    checked: bool = False,
    **options: Any,
) -> tuple[np.ndarray, Costs]:
    """The normalised features (clips, channels, bands, frames) of int16 (clips, samples), and the first clip's costs.

    They are int8 in steps of `scale`, or else float32. `checked` turns on the compiler's warnings and sanitizers.
    `options` are those of `FrontEndCode`.
    """
    port, sources = _port(description, scale), front_end_sources(description, machine, scale=scale, **options)
    body = f"""
    {port.c_type} *frame = ({port.c_type} *)output, *const end = frame + {port.size};
    alone_start(state);
    for (uint32_t start = 0; start < {pcm.shape[1]}; start += {piece}) {{
        const uint32_t left = {pcm.shape[1]} - start;
        frame = alone_push(state, (const int16_t *)input + start, left < {piece} ? left : {piece}, frame, end);
        PUSHED();
    }}
    alone_push(state, NULL, UINT32_MAX, frame, end);"""
    job = Workload(
        "alone.h", "alone_state", body, -(-pcm.shape[1] // piece), 2 * piece, port.size * port.dtype.itemsize
    )
    with build(sources, machine, sanitize=checked, strict=checked) as program:
        records, costs = program.run(job, np.ascontiguousarray(pcm).view(np.uint8), cycles=True)
    return records.view(port.dtype).reshape(len(pcm), *port.shape).transpose(0, 3, 2, 1), costs


def _port(description: InputDescription, scale: float | None) -> Port:
    assert description.tables is not None
    channels, bands, frames = description.tables.shape
    dtype = np.dtype("float32" if scale is None else "int8")
    return Port("features", (frames, bands, channels), dtype, scale, 0, 0, frames)


def front_end_sources(
    description: InputDescription, target: str, *, scale: float | None, **options: Any
) -> dict[str, str]:
    port = _port(description, scale)
    code, c_type = FrontEndCode("alone", target, (Feed(port, description),), **options), port.c_type
    start = "void alone_start(alone_state *state)"
    push = f"{c_type} *alone_push(alone_state *state, const int16_t *from, uint32_t count, {c_type} *to, {c_type} *end)"
    header = f"""#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
{code.declarations()}
typedef struct {{ alone_front_end_0 own; alone_front_end_shared shared; }} alone_state;
{start};
{push};
"""
    source = f"""#include "alone.h"
{package_text("project/audio/no_vectoriser.h")}
{package_text("kernels/float_math.h")}
{code.definitions()}
{start} {{ (void)front_end_normalise_0; front_end_init(&state->shared); front_end_start_0(&state->own); }}
{push}
{{
    while (to < end && front_end_next_0(&state->own, &state->shared, &from, &count, to)) to += {code.feeds[0].values};
    return to;
}}
"""
    return {"alone.h": header, "alone.c": source}
