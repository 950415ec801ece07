"""The processors that generated C runs on, and the programs that each needs."""

import os
import shlex
import shutil
from dataclasses import dataclass
from typing import Literal

from firmware_export.errors import InputError

Machine = Literal["host", "cortex-m4", "cortex-m55"]

ARM_COMPILER = "arm-none-eabi-gcc"
ARM_DISASSEMBLER = "arm-none-eabi-objdump"
EMULATOR = "qemu-system-arm"
HOW_TO_GET_ARM_TOOLS = (
    "install them with `apt install gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm` (Debian, Ubuntu) "
    "or `brew install qemu gcc-arm-embedded` (macOS)"
)


@dataclass(frozen=True)
class EmulatedBoard:
    name: str  # QEMU's
    flags: tuple[str, ...]
    code_start: int
    ram_start: int  # the board's large memory, which holds the inputs as well as the state


BOARDS = {
    "cortex-m4": EmulatedBoard(
        "mps2-an386", ("-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"), 0x400, 0x21000000
    ),
    "cortex-m55": EmulatedBoard(
        "mps3-an547", ("-mcpu=cortex-m55", "-mthumb", "-mfloat-abi=hard"), 0x60000000, 0x61000000
    ),
}


def missing_arm_tools() -> list[str]:
    return [program for program in (ARM_COMPILER, ARM_DISASSEMBLER, EMULATOR) if not shutil.which(program)]


def host_compiler() -> list[str] | None:
    """The command of this computer's C compiler: $CC, or the first of the usual names."""
    candidates = (shlex.split(os.environ.get("CC", "")), ["cc"], ["gcc"], ["clang"])
    return next((command for command in candidates if command and shutil.which(command[0])), None)


def compiler_for(machine: Machine) -> list[str]:
    """The compiler's command, with the flags that choose the processor."""
    if machine == "host":
        if command := host_compiler():
            return command
        raise InputError("no C compiler was found: install gcc or clang, or name one in $CC")
    if missing := missing_arm_tools():
        raise InputError(f"emulating a {machine} needs {', '.join(missing)}: {HOW_TO_GET_ARM_TOOLS}")
    return [ARM_COMPILER, *BOARDS[machine].flags]
