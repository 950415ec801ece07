"""One of our systems: its members' classifiers, each at the input that its front end gives."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from lowasc.audit.counting import WIDTHS, combine_official
from lowasc.audit.inventory import Inventory, Layer, Weights, largest, total
from lowasc.audit.readers.torch_module import read_module
from lowasc.combine import Combination

if TYPE_CHECKING:
    from lowasc.system import Member, System

_COMBINATION_CONSTANTS = 4  # at most, beside a weight for each member


def read_system(system: "System") -> Inventory:
    """Front ends and their normalisation are feature extraction, which no year counts."""
    parts = [_read_member(member) for member in system.members]
    layers = []
    for number, (member, part) in enumerate(zip(system.members, parts, strict=True), 1):
        prefix, stays_float = f"member {number}: " * (len(parts) > 1), "int8" not in member.classifier.precisions
        layers += [replace(layer, name=prefix + layer.name, stays_float=stays_float) for layer in part.layers]
    official = {}
    for year in parts[0].official:
        if all(year in part.official for part in parts) and (
            figures := combine_official([part.official[year] for part in parts], total)
        ):
            # The tool's bytes would be those of the trained weights, not of the shipped ones.
            official[year] = replace(figures, size_bytes=None)
    peak = largest(part.peak_values for part in parts)
    if peak and len(parts) > 1:  # the inputs wait for the later members
        peak += sum(math.prod(front_end.shape) for front_end in system.front_ends)
    return Inventory(
        tuple(replace(layer, precision=system.precision) for layer in (*layers, *_joining_layers(system))),
        peak,
        peak and peak * WIDTHS[system.precision].activation_bytes,
        official=official,
        why_no_macs=parts[0].why_no_macs,
    )


def _read_member(member: "Member") -> Inventory:
    if member.model.kind != "own":
        return read_module(member.classifier, (1, *member.front_end.shape))
    import onnx

    from lowasc.audit.readers.onnx import read_onnx_model

    return read_onnx_model(onnx.load_from_string(member.graph))  # once saved, a user's module is this graph alone


def _joining_layers(system: "System") -> Iterator[Layer]:
    """What an export stores to make one graph of several members."""
    scalings = {member.front_end: member.normalisation for member in reversed(system.members)}
    for number, member in enumerate(system.members, 1):
        if member.normalisation != scalings[member.front_end]:
            count = 2 * member.normalisation.mean.size
            yield Layer(f"member {number}: input", "scaling", (Weights("vector", count, count, "float32", 32),), 0)
    if len(system.members) > 1 or system.combination != Combination():
        yield Layer("combination", system.combination.method, (), 0, _COMBINATION_CONSTANTS + len(system.members))
