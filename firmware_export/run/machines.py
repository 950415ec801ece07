"""The programs that each machine needs, and calling them."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from firmware_export.errors import InputError
from firmware_export.targets import CORES, MACHINES, QemuBoard

Machine = str  # one of MACHINES

EMULATOR = "qemu-system-arm"
HARNESS = Path(__file__).parent / "harness"
TIME_LIMIT = 3600  # seconds; ends a program that hangs


class RunError(InputError):
    """The C did not build, or did not run to its end."""


def missing_tools(machine: Machine) -> list[str]:
    """Unicorn's hooks are C, so the cores that it runs need this computer's compiler too."""
    if machine not in MACHINES:
        raise InputError(f"the machine {machine!r} is not one of {', '.join(MACHINES)}")
    for_host = [] if host_compiler() else ["cc"]
    if not (core := CORES.get(machine)):
        return for_host
    in_qemu = isinstance(core.emulator, QemuBoard)
    programs = [core.toolchain.prefix + name for name in ("gcc", "nm", "objcopy", "objdump")] + [EMULATOR] * in_qemu
    return [program for program in programs if not shutil.which(program)] + for_host * (not in_qemu)


def how_to_get_tools(machine: Machine) -> str:
    if machine in CORES:
        return f"install them with {CORES[machine].toolchain.how_to_get}"
    return "install gcc or clang, or name one in $CC"


def host_compiler() -> list[str] | None:
    """The command of this computer's C compiler: $CC, or the first of the usual names."""
    candidates = (shlex.split(os.environ.get("CC", "")), ["cc"], ["gcc"], ["clang"])
    return next((command for command in candidates if command and shutil.which(command[0])), None)


def compiler_for(machine: Machine) -> list[str]:
    """The compiler's command, with the flags that choose the processor."""
    if machine == "host":
        if command := host_compiler():
            return command
        raise InputError(f"no C compiler was found: {how_to_get_tools(machine)}")
    if missing := missing_tools(machine):
        raise InputError(f"emulating a {machine} needs {', '.join(missing)}: {how_to_get_tools(machine)}")
    return [CORES[machine].toolchain.prefix + "gcc", *CORES[machine].flags]


def call(folder: Path, *command: str | Path) -> str:
    """Run a tool in `folder`, and give what it printed."""
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIME_LIMIT,
        )
    except subprocess.TimeoutExpired:
        raise RunError(f"{name} did not end within {TIME_LIMIT} s") from None
    if done.returncode:
        raise RunError(f"{name} failed with status {done.returncode}:\n{done.stderr[:4000].rstrip()}")
    return done.stdout
