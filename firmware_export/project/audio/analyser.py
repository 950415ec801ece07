"""What a project needs to know of the C that takes one frame of samples to one frame of a network's input."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from firmware_export.ir.network import Port
from firmware_export.metadata import FrameTables, filter_spans

Members = Mapping[str, tuple[str, int]]  # of a C structure, by name: a NumPy type's name and a count; 0 is no array


@dataclass(frozen=True, eq=False)
class Analyser:
    """Its template defines `analyse_i` and `finish_i`, as audio/framing.c.j2 describes them."""

    tables: FrameTables
    template: str
    libraries: tuple[str, ...]  # files of functions that front ends share, each after those that it uses
    constants: Mapping[str, np.ndarray]  # arrays in flash, by their names in C
    own: Members
    shared: Members
    code_bytes: int  # about, on a Cortex-M
    numbers: Mapping[str, float] = field(default_factory=dict)  # that the template needs


def spans_and_weights(filters: np.ndarray, dtype: type[np.generic], *, multiple: int = 1) -> dict[str, np.ndarray]:
    """Each filter's first bin and number of bins, and all their weights in turn. Zeros fill each up to a `multiple`."""
    spans = []
    for row, (first, weights) in zip(filters, filter_spans(filters), strict=True):
        count = -(-max(len(weights), 1) // multiple) * multiple
        first = max(min(first, len(row) - count), 0)
        spans.append((first, np.pad(row, (0, count))[first : first + count]))
    return {
        "spans": np.array([(first, len(weights)) for first, weights in spans], np.uint16),
        "weights": np.concatenate([weights for _, weights in spans]).astype(dtype),
    }


def integer_scaling(port: Port, gains: np.ndarray, offsets: np.ndarray) -> tuple[dict[str, np.ndarray], int]:
    """Tables and a shift, such that `(value * factor + term) >> shift` is `value * gain + offset`, quantised."""
    shift = int(np.clip(30 - np.frexp(abs(gains).max())[1], 0, 44))
    terms = (offsets + port.zero_point + 0.5) * 2.0**shift
    factors = np.rint(gains * 2.0**shift).clip(-(2**30), 2**30)
    return {"factors": factors.astype(np.int32), "terms": terms.clip(-(2.0**62), 2.0**62).astype(np.int64)}, shift
