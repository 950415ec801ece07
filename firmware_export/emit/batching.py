"""Choose the layers that compute several steps at a time, so that they read their weights less often.

It pays where a column has few rows, as in a network along time alone, and it costs RAM for the steps that wait.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from firmware_export.emit.layers import job_of
from firmware_export.ir.memory import plan_memory
from firmware_export.ir.network import Convolution, Network
from firmware_export.ir.timetable import Stage, plan_timetable
from firmware_export.kernels.allowance import Allowance
from firmware_export.kernels.jobs import ConvolutionJob

Estimate = Callable[[ConvolutionJob], tuple[float, int] | None]  # the cycles of a call, and its bytes of work area

_BATCHES = (2, 3, 4, 5, 6)
_MOST_ROWS = 5
_LEAST_SHARE = 0.01
_RAM_WEIGHT = 0.2  # so that twice the RAM must save 13 % of the time
_GRANTED_RAM_WEIGHT = 0.02  # within a limit that the user has given
_USUAL_CYCLES = 1.5  # for a MAC of a layer that has no estimate


def choose_batches(
    network: Network, axes: Sequence[int | None], estimate: Estimate | None, allowance: Allowance
) -> dict[str, int]:
    """Steps by layer name. Layers at one rate share a number, since then few of their steps have to wait."""
    if not estimate:
        return {}
    draft = plan_timetable(network, axes)
    macs = sum(stage.node.macs for stage in draft.stages)
    jobs: dict[Stage, ConvolutionJob] = {}
    rates: dict[tuple[int, int], list[Stage]] = defaultdict(list)
    for stage in draft.stages:
        if type(stage.node) is Convolution and stage.clock and stage.streaming and stage.streaming.axis is not None:
            rates[stage.clock.source, stage.clock.period].append(stage)
            job = job_of(stage, draft, macs)
            if type(job) is ConvolutionJob and job.rows <= _MOST_ROWS and job.share > _LEAST_SHARE and job.pool == 1:
                jobs[stage] = replace(job, allowance=allowance)
    estimates = {
        (stage, steps): cost
        for (stage, job), steps in itertools.product(jobs.items(), (1, *_BATCHES))
        if steps <= stage.steps and (cost := estimate(replace(job, steps=steps)))
    }

    def costs(batches: dict[Stage, int]) -> tuple[float, int]:
        cycles, work_bytes = 0.0, 0
        for stage in draft.stages:
            steps = batches.get(stage, 1)
            usual = _USUAL_CYCLES * stage.node.macs * steps / stage.steps, 0
            call_cycles, call_bytes = estimates.get((stage, steps), usual)
            cycles, work_bytes = cycles + call_cycles * -(-stage.steps // steps), max(work_bytes, call_bytes)
        timetable = plan_timetable(network, axes, _by_name(batches))
        return cycles, plan_memory(timetable, dict.fromkeys(timetable.stages, 0)).size + work_bytes

    if not estimates:
        return {}
    chosen: dict[Stage, int] = {}
    most_bytes = math.inf if allowance.work_bytes is None else costs({})[1] + allowance.work_bytes // 2

    weight = _RAM_WEIGHT if allowance.work_bytes is None else _GRANTED_RAM_WEIGHT

    def score(batches: dict[Stage, int]) -> float:
        cycles, ram = costs(batches)
        return cycles * ram**weight if ram <= most_bytes else math.inf

    for stages in rates.values():
        options = [chosen]
        for steps in _BATCHES:
            gainers = [stage for stage in stages if (stage, steps) in estimates and (stage, 1) in estimates]
            # What an invocation leaves for the next must not come from a step that is only there to fill a batch.
            if gainers and not (network.stateful and any(stage.steps % steps for stage in stages)):
                options += [chosen | dict.fromkeys(members, steps) for members in (gainers, stages)]
        chosen = min(options, key=score) if options[1:] else chosen
    return _by_name(chosen)


def _by_name(batches: dict[Stage, int]) -> dict[str, int]:
    return {stage.node.name: steps for stage, steps in batches.items()}
