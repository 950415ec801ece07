"""Build C sources, and run them with a harness on this computer or an emulated core."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from firmware_export.run import on_qemu, on_unicorn
from firmware_export.run.flash import DEFAULT_FLASH, Flash, flash_model
from firmware_export.run.machines import HARNESS, Machine, RunError, call, compiler_for
from firmware_export.run.workload import Costs, Memory, Records, Workload
from firmware_export.targets import CORES, QemuBoard

__all__ = ["FLAGS", "STRICT_FLAGS", "Program", "RunError", "build"]

FLAGS = ("-std=c99", "-O2", "-ffunction-sections", "-fdata-sections")
STRICT_FLAGS = ("-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror")
_SANITIZER_FLAGS = ("-O1", "-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")


class Program:
    """Sources that are compiled when they first run, and then serve any number of workloads."""

    def __init__(
        self,
        folder: Path,
        sources: Sequence[str],
        machine: Machine,
        flags: Sequence[str],
        flash: Flash,
        *,
        sanitize: bool,
    ) -> None:
        self._folder, self._sources, self._flags, self._flash, self._sanitize = folder, sources, flags, flash, sanitize
        self._compiler = [*compiler_for(machine), *FLAGS, *(_SANITIZER_FLAGS if sanitize else ())]
        self._core = CORES.get(machine)
        self._objects: dict[tuple[str, ...], list[str]] = {}

    def run(
        self, workload: Workload, inputs: Records, *, cycles: bool = False, profile: bool = False
    ) -> tuple[Records, Costs]:
        """Run `workload` on each row of `inputs`, in turn and on one state."""
        (self._folder / "harness-workload.h").write_text(workload.source(inputs.shape[1]), encoding="utf-8")
        if not (core := self._core):
            return self._run_on_host(workload, inputs)
        tools = self._folder, core, self._compiler
        if isinstance(core.emulator, QemuBoard):
            outputs, costs = on_qemu.run(*tools, self._compiled(), workload, inputs)
            if profile:  # its marks are calls, which the totals must not include
                _, marked = on_qemu.run(*tools, self._compiled(*workload.profile_flags), workload, inputs[:1])
                costs = replace(costs, layers=marked.layers)
        else:
            objects = self._compiled(*(*workload.profile_flags, *on_unicorn.PROFILE_FLAGS) * profile)
            outputs, costs = on_unicorn.run(*tools, objects, workload, inputs, self._flash if cycles else None)
        return outputs, costs if profile else replace(costs, layers=())

    def _compiled(self, *flags: str) -> list[str]:
        def compile_one(source: str) -> str:
            name = f"{source}.{len(self._objects)}.o"
            call(self._folder, *self._compiler, *self._flags, *flags, "-c", source, "-o", name)
            return name

        if flags not in self._objects:
            with ThreadPoolExecutor() as pool:
                self._objects[flags] = list(pool.map(compile_one, self._sources))
        return self._objects[flags]

    def _run_on_host(self, workload: Workload, inputs: Records) -> tuple[Records, Costs]:
        folder, objects, stack_flag = self._folder, self._compiled(), f"-DMEASURE_STACK={int(not self._sanitize)}"
        inputs.tofile(folder / "input.bin")
        call(folder, *self._compiler, stack_flag, "-iquote.", HARNESS / "host.c", *objects, "-o", "program")
        call(folder, folder / "program")
        state, stack = np.fromfile(folder / "facts.bin", np.uint32).tolist()
        rows = call(folder, "size", *objects).splitlines()[1:]
        code, data, zeros = np.sum([[int(cell) for cell in row.split()[:3]] for row in rows], axis=0).tolist()
        outputs = np.fromfile(folder / "output.bin", np.uint8).reshape(len(inputs), workload.output_bytes)
        return outputs, Costs(Memory(state, data + zeros, stack, workload.piece_bytes), code + data)


@contextmanager
def build(
    files: Mapping[str, str],
    machine: Machine = "host",
    *,
    sanitize: bool = False,
    strict: bool = False,
    flags: Sequence[str] = (),
    flash: str | Flash = DEFAULT_FLASH,
) -> Iterator[Program]:
    """A program of `files` (C text by file name) in a temporary folder.

    `sanitize` adds the address and undefined-behaviour sanitizers, on the host only. `strict` makes warnings errors.
    `flags` go to the compiler for `files`. `flash` is the memory that cycles are estimated for: see `flash_model`.
    """
    model, flags = flash_model(flash), (*STRICT_FLAGS * strict, *flags)
    with tempfile.TemporaryDirectory(prefix="lowasc-") as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        sources = [name for name in files if name.endswith(".c")]
        yield Program(Path(folder), sources, machine, flags, model, sanitize=sanitize and machine == "host")
