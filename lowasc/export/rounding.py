"""A checked float32 graph in the precision that was asked for, and checked again."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from firmware_export.metadata import OutputKind
from lowasc.conversion.draft import Draft, Operator
from lowasc.conversion.roles import INTEGER
from lowasc.errors import InputError, listed
from lowasc.export.agreement import LIMITS, Limits, wrong
from lowasc.export.halving import to_float16
from lowasc.export.integers import forms
from lowasc.export.integers.grids import ScaleGroups
from lowasc.export.integers.planning import Planner
from lowasc.export.integers.quantising import Plan
from lowasc.export.integers.ranges import Ranges, joined, measure_extremes, recall, stretched
from lowasc.export.judging import EXTREMES, Yardstick, extreme_inputs, typical_inputs
from lowasc.export.quiet import converting
from lowasc.export.source import Source
from lowasc.options import Precision

INTEGER_PRECISIONS = {"int8": 8, "int16x8": 16, "int4": 4}  # each one's bits in a plan

_NOT_ON_MICRO = {"EXP", "GELU", "LOG"}
_AIM = 0.4  # of the limits: what layers are raised to 16 bits to reach
_WORTHWHILE = 0.8  # of the harm: what a remedy must bring it under, where the aim is out of reach
_ROOM = 1.3  # for ranges that too few examples left too narrow, as they most often leave that of the logits
_SYNTHETIC_SLACK = 2  # synthetic examples lie nearer to the borders between classes than real clips do


class _Attempt(NamedTuple):
    planner: Planner
    plan: Plan
    written: Draft
    content: bytes
    found: list[np.ndarray]  # its outputs for the typical examples
    harm: float  # over 1, the export is refused


def in_precision(
    source: Source, precision: Precision, kind: OutputKind | None
) -> tuple[Draft, list[np.ndarray], list[np.ndarray], list[str]]:
    """The graph, its outputs and those of float32 for the probes and then other examples, and notes."""
    limits, extremes = LIMITS[precision], extreme_inputs(source)
    if precision in INTEGER_PRECISIONS and source.calibration:  # the file itself clips its inputs so
        seen = source.probes if source.ranges else source.calibration
        extremes = [array.clip(own.min(), own.max()) for array, own in zip(extremes, seen, strict=True)]
    if source.ranges or source.calibration is None:
        limits = Limits(limits.error, *(limit * _SYNTHETIC_SLACK for limit in limits[1:]))
    # So few examples have no meaningful average.
    sparse = limits._replace(mean_difference=limits.largest_difference)
    typical, extreme = Yardstick.on(
        source, source.draft.to_bytes(), kind, (limits, sparse), typical_inputs(source), extremes
    )
    if precision == "float32":
        return source.draft, typical.exact, typical.exact, []
    if precision == "float16":
        draft = to_float16(source.draft, within=source.draft.graph.outputs[source.is_ensemble :])
        found, notes = typical.run(content := draft.to_bytes()), list[str]()
        if (fault := extreme.judge(content)).share > 1:
            raise wrong(source.name, f"in float16, on {EXTREMES}, {fault.words}; use float32")
    else:
        draft, found, notes = _in_integers(source, INTEGER_PRECISIONS[precision], typical, extreme)
    if (fault := typical.fault(found)).share > 1:
        advice = (
            "calibrate on more typical inputs, or use float16" if precision in INTEGER_PRECISIONS else "use float32"
        )
        raise wrong(source.name, f"in {precision}, {fault.words}; {advice}")
    return draft, found, typical.exact, notes


def _in_integers(
    source: Source, bits: int, typical: Yardstick, extreme: Yardstick
) -> tuple[Draft, list[np.ndarray], list[str]]:
    draft = source.draft
    if not any(np.ptp(inputs) for inputs in source.calibration or []):
        raise InputError(f"{source.name}: the calibration inputs are all one value; give typical ones")
    forms.spell_before_calibrating(draft, _integer_operators(source), bits=bits)
    ranges, at_extremes = _ranges(source, extreme)
    forms.spell_with_ranges(draft, _integer_operators(source), ranges)
    planner = Planner(draft, ScaleGroups(draft, ranges), _integer_operators(source), bool(source.float_members))

    def attempt(planner: Planner, plan: Plan) -> _Attempt:
        found = typical.run(content := (written := planner.write(plan)).to_bytes())
        harm = typical.fault(found, harmless=0.03) if source.run else typical.fault(found)
        return _Attempt(planner, plan, written, content, found, harm.share)

    def over(ranges: Ranges) -> Planner:
        return replace(planner, groups=ScaleGroups(draft, ranges))

    # A system was tuned and sized for its precision, and int4 is chosen for size: they yield only to a refusal.
    best, aim = attempt(planner, planner.plain(bits)), _AIM if source.run and bits > 4 else 1
    logits = {tensor: ranges[tensor] for tensor in planner.last_rounded() if tensor in ranges}
    for candidate in (ranges | stretched(logits, _ROOM**3), stretched(ranges, _ROOM) | stretched(logits, _ROOM**3)):
        if best.harm > aim and (roomy := attempt(over(candidate), best.plan)).harm < _WORTHWHILE * best.harm:
            best, ranges = roomy, candidate
    for plan in best.planner.wider(best.plan, typical.error) if best.harm > aim else ():
        if 32 in plan.values() and best.harm <= 1:
            break
        wider = attempt(best.planner, plan)
        if wider.harm < _WORTHWHILE * best.harm or wider.harm <= aim or wider.harm <= 1 < best.harm:
            best = wider
        if best.harm <= aim:
            break
    if (fault := extreme.judge(best.content)).share > 1 and source.run:
        roomy = attempt(over(joined(ranges, at_extremes)), best.plan)
        if roomy.harm <= max(aim, best.harm) and (better := extreme.judge(roomy.content)).share <= 1:
            best, fault = roomy, better
    written, found, plan, notes = best.written, best.found, best.plan, list(planner.notes(best.plan, bits))
    if fault.share > 1 and (source.run or "label" in fault.words):
        notes.append(
            f"{EXTREMES} lies outside the calibrated ranges, and there {fault.words}; "
            "if it matters, calibrate on such clips too"
        )
    if lacking := sorted(
        {written.kind(operator) for operator in written.operators if not written.is_float32(operator.outputs[0])}
        & _NOT_ON_MICRO
    ):
        notes.append(
            f"TFLite Micro has no integer {' or '.join(lacking)}; LiteRT and the other targets of `firmware` run it"
        )
    return written, found, [*notes, *_float_islands(source, plan)]


def _integer_operators(source: Source) -> list[Operator]:
    members = source.draft.graph.outputs[source.is_ensemble :]
    return source.draft.ancestors(tensor for place, tensor in enumerate(members) if place not in source.float_members)


def _ranges(source: Source, extreme: Yardstick) -> tuple[Ranges, Ranges]:
    """On the calibration data, and on silence and full scale."""
    with converting(source.name):
        ranges, at_extremes = measure_extremes(source.draft, source.calibration or [], extreme.inputs)
    for operator in _integer_operators(source):
        if not np.isfinite(ranges.get(operator.outputs[0], 0)).all():
            raise InputError(
                f"{source.name}: its layer {operator.layer!r} gives NaN or infinite values on the calibration data"
            )
    return ranges | recall(source.draft, source.ranges), at_extremes


def _float_islands(source: Source, plan: Plan) -> list[str]:
    if source.float_members:
        return ["the inputs and the members that have no integer form stay float32"]
    layers = {
        part.layer: None
        for part, bits in plan.items()
        if bits < 32 and not isinstance(part, str) and source.draft.kind(part) not in INTEGER
    }
    return [f"these layers have no integer form, and stay float32: {listed(list(map(repr, layers)))}"] if layers else []
