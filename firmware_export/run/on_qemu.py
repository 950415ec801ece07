"""Run a program on a board of QEMU, whose timer counts instructions."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from firmware_export.run.image import FILE, MemoryMap, link
from firmware_export.run.machines import EMULATOR, call
from firmware_export.run.workload import Costs, LayerProfile, Records, Workload
from firmware_export.targets import Core, QemuBoard

_CODE_BYTES, _RAM_BYTES = 16 << 20, 256 << 20


def run(
    folder: Path, core: Core, compiler: Sequence[str], objects: Sequence[str], workload: Workload, inputs: Records
) -> tuple[Records, Costs]:
    board = core.emulator
    assert isinstance(board, QemuBoard)
    harness = ["board.c", f"-DLAYERS={len(workload.layers)}", f"-DPUSHES={workload.pushes}"]
    harness.append(f"-DWARM_UP_PUSHES={workload.warm_up_pushes}")
    memory_map = MemoryMap(board.code_start, _CODE_BYTES, board.ram_start, _RAM_BYTES)
    image = link(folder, core, compiler, harness, objects, memory_map)
    inputs.tofile(folder / "input.bin")
    call(
        folder,
        *(EMULATOR, "-M", board.name, "-display", "none", "-monitor", "none", "-serial", "none", "-nic", "none"),
        *("-semihosting-config", "enable=on,target=native", "-icount", "shift=0,align=off,sleep=off", "-kernel", FILE),
    )
    stack, loop_instructions, loop_ticks = np.fromfile(folder / "facts.bin", np.uint32).tolist()
    per_tick = round(4 * loop_instructions / loop_ticks) / 4  # 31.25 on the M55's board
    marks, layers = np.split(np.fromfile(folder / "ticks.bin", np.uint32), [workload.pushes + 1])
    steps = np.diff(marks, prepend=np.uint32(0))[workload.warm_up_pushes :] * per_tick
    profile = tuple(
        LayerProfile(name, round(ticks * per_tick), None)
        for name, ticks in zip((*workload.layers, workload.outside_layers), np.roll(layers, -1).tolist(), strict=True)
    )
    costs = Costs(image.memory(workload, stack), image.flash_bytes, round(steps.sum()), layers=profile)
    outputs = np.fromfile(folder / "output.bin", np.uint8).reshape(len(inputs), workload.output_bytes)
    return outputs, replace(costs, costliest_push=round(steps.max()))
