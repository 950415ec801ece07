"""Choose among the ways to compute a convolution or dense layer, by what each costs."""

import numpy as np

from firmware_export.c.unit import Unit
from firmware_export.kernels import costs
from firmware_export.kernels.cortex_m4.active import ActivePlan, active_plans
from firmware_export.kernels.cortex_m4.matrix import MatrixPlan, matrix_plans
from firmware_export.kernels.cortex_m4.sparse import SparsePlan, sparse_plans
from firmware_export.kernels.cortex_m4.winograd import WinogradPlan, winograd_plans
from firmware_export.kernels.jobs import Code, ConvolutionJob
from firmware_export.kernels.portable.convolution import sparse_weights

Plan = MatrixPlan | WinogradPlan | ActivePlan | SparsePlan

_SKIPPING_CYCLES = 4.5  # for each remaining product, in the portable kernel that skips zeros


def best_plan(job: ConvolutionJob) -> Plan | None:
    """Skipping zeros must not cost time, unless flash is short."""
    dense: list[Plan] = [*matrix_plans(job), *winograd_plans(job), *active_plans(job)]
    best = min(dense, key=lambda plan: plan.score, default=None)
    most_cycles = np.inf if not best or job.allowance.short_of_flash else best.cycles
    plans: list[Plan] = [plan for plan in sparse_plans(job) if plan.cycles < most_cycles]
    return min([*plans, best] if best else plans, key=lambda plan: plan.score, default=None)


def convolve(job: ConvolutionJob, unit: Unit) -> Code | None:
    """Declines a layer that the portable kernel, whose pruned weights are the smallest, does better."""
    if job.source.dtype.kind != "i" or not (plan := best_plan(job)):
        return None
    if job.steps == 1 and (sparse := sparse_weights(job)):
        cycles = _SKIPPING_CYCLES * (job.rows + 2) * (len(sparse.values) / job.slices + 8 * job.filters)
        affordable = cycles < plan.cycles or job.allowance.short_of_flash
        if affordable and costs.score(job, cycles, sparse.nbytes + 500, 0) < plan.score:
            return None
    return plan.write(unit)


def convolve_steps(job: ConvolutionJob, unit: Unit) -> Code | None:
    return convolve(job, unit) if job.pool == 1 else None


def estimate(job: ConvolutionJob) -> tuple[float, int] | None:
    plan = best_plan(job) if job.source.dtype.kind == "i" else None
    return (plan.cycles, plan.work_bytes) if plan else None
