"""Run a compiled network on whole input tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from firmware_export.run.flash import DEFAULT_FLASH, Flash
from firmware_export.run.machines import Machine
from firmware_export.run.program import Program, build
from firmware_export.run.workload import Costs, Records, Workload

if TYPE_CHECKING:
    from firmware_export.compiler import CompiledNetwork


@dataclass(frozen=True)
class NetworkRun:
    outputs: tuple[np.ndarray, ...]  # for each output, (cases, *its shape)
    costs: Costs


def run_network(
    network: "CompiledNetwork",
    inputs: Sequence[np.ndarray],
    *,
    machine: Machine = "host",
    sanitize: bool = False,
    strict: bool = True,
    cycles: bool = False,
    profile: bool = False,
    flash: str | Flash = DEFAULT_FLASH,
) -> NetworkRun:
    """Build `network` once, and run it on `inputs`: for each of its inputs, an array (cases, *its shape)."""
    with build(network.files, machine, sanitize=sanitize, strict=strict, flash=flash) as program:
        return run_built_network(program, network, inputs, cycles=cycles, profile=profile)


def run_built_network(
    program: Program,
    network: "CompiledNetwork",
    inputs: Sequence[np.ndarray],
    *,
    cycles: bool = False,
    profile: bool = False,
) -> NetworkRun:
    blocks = [
        as_records(np.stack([port.split(case) for case in np.asarray(cases, port.dtype).reshape(-1, *port.shape)]))
        for port, cases in zip(network.inputs, inputs, strict=True)
    ]
    workload = _network_workload(network, [block.shape[1] for block in blocks])
    records, costs = program.run(workload, np.hstack(blocks), cycles=cycles, profile=profile)
    ends = np.cumsum([port.size * port.dtype.itemsize for port in network.outputs])
    outputs = (
        block.copy().view(port.dtype).reshape(len(records), *port.shape)
        for port, block in zip(network.outputs, np.hsplit(records, ends[:-1]), strict=True)
    )
    return NetworkRun(tuple(outputs), costs)


def as_records(cases: np.ndarray) -> Records:
    """Each case's bytes, filled up so that whatever follows is aligned for any type."""
    records = np.ascontiguousarray(cases).reshape(len(cases), -1).view(np.uint8)
    return np.pad(records, ((0, 0), (0, -records.shape[1] % 8)))


def profile_flags(prefix: str) -> tuple[str, ...]:
    return f"-D{prefix.upper()}_NETWORK_PROFILE", f"-D{prefix}_network_profile=enter_layer"


def _network_workload(network: "CompiledNetwork", block_bytes: Sequence[int]) -> Workload:
    name = f"{network.prefix}_network"
    lines = [f"{name}_reset(state);"]
    for index, port in enumerate(network.inputs):
        steps = f"(const {port.c_type} *)(input + {sum(block_bytes[:index])})"
        lines += [
            f"for (unsigned step = 0; step < {port.steps}; step++) {{",
            f"    {name}_push_{index}(state, {steps} + step * {port.step_size});",
            "    PUSHED();",
            "}",
        ]
    lines.append(f"if ({name}_finish(state) != 0) __builtin_trap();")
    sizes = [port.size * port.dtype.itemsize for port in network.outputs]
    copies = (
        f"copy_bytes(output + {sum(sizes[:index])}, {name}_output_{index}(state), {size});"
        for index, size in enumerate(sizes)
    )
    return Workload(
        header=f"{name}.h",
        state_type=f"{name}_state",
        body="\n".join(lines),
        readout="\n".join(copies),
        pushes=sum(port.steps for port in network.inputs),
        piece_bytes=max(port.step_size * port.dtype.itemsize for port in network.inputs),
        output_bytes=sum(sizes),
        layers=network.layers,
        profile_flags=profile_flags(network.prefix),
        preparation=f"{name}_clear(state);" if network.stateful else "",
    )
