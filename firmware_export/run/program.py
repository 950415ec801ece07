"""Build C sources with a harness, run them, and read what the harness measured."""

import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from firmware_export.errors import InputError
from firmware_export.run.cycles import price_instructions
from firmware_export.run.machines import ARM_DISASSEMBLER, BOARDS, EMULATOR, Machine, compiler_for
from firmware_export.run.workload import Costs, LayerProfile, Memory, Records, Workload

FLAGS = ("-std=c99", "-O2", "-ffunction-sections", "-fdata-sections")
STRICT_FLAGS = ("-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror")
_SANITIZER_FLAGS = ("-O1", "-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")
_HARNESS = Path(__file__).parent / "harness"
_LEAST_SAMPLES = 20_000  # a short job repeats until it has these; the mean price is then good to about 0.5 %
_DENSE_PROFILE = 60_000_000  # instructions; the profile of a longer job has its samples further apart
_MOST_BOARD_BYTES = 12 << 20  # for one record and its timings, of 16 MB
_TIME_LIMIT = 3600  # seconds; ends a program that hangs


class RunError(InputError):
    """The C did not build, or did not run to its end."""


class Program:
    """Sources that are compiled once, for any number of jobs."""

    def __init__(self, folder: Path, sources: Sequence[str], machine: Machine, *, sanitize: bool, strict: bool):
        self._folder, self._sources, self._machine, self._sanitize = folder, sources, machine, sanitize
        self._compiler = [*compiler_for(machine), *FLAGS, *(_SANITIZER_FLAGS if sanitize else ())]
        self._objects = self._compile(STRICT_FLAGS if strict else (), suffix=".o")

    def run(
        self, job: Workload, inputs: Records, *, cycles: bool = False, profile: bool = False
    ) -> tuple[Records, Costs]:
        """Run `job` on each row of `inputs`. `cycles` and `profile` each take one more run under the emulator."""
        (self._folder / "harness-job.h").write_text(job.source(inputs.shape[1]), encoding="utf-8")
        inputs.tofile(self._folder / "input.bin")
        with ThreadPoolExecutor(1) as background:
            profiled = profile and self._machine != "host"
            marked = background.submit(self._compile, job.profile_flags, suffix=".profile.o") if profiled else None
            costs = self._run_on_host(job) if self._machine == "host" else self._run_on_board(job, inputs.shape[1])
            outputs = np.fromfile(self._folder / "output.bin", np.uint8).reshape(len(inputs), job.output_bytes)
            if costs.instructions and cycles and self._machine == "cortex-m4":
                prices, _ = self._sample(self._objects)
                costs = replace(costs, cycles=round(costs.instructions * prices.mean()))
        if costs.instructions and marked:
            costs = replace(costs, layers=self._profile(job, marked.result(), costs.instructions, costs.cycles))
        return outputs, costs

    def _compile(self, flags: Sequence[str], *, suffix: str) -> list[str]:
        def compile_one(source: str) -> str:
            self._call(*self._compiler, *flags, "-c", source, "-o", source + suffix)
            return source + suffix

        with ThreadPoolExecutor() as pool:
            return list(pool.map(compile_one, self._sources))

    def _run_on_host(self, job: Workload) -> Costs:
        stack_flag = f"-DMEASURE_STACK={int(not self._sanitize)}"
        self._call(*self._compiler, stack_flag, "-iquote.", _HARNESS / "host.c", *self._objects, "-o", "program")
        self._call(self._folder / "program")
        state, stack = self._words("facts.bin").tolist()
        rows = self._call("size", *self._objects).splitlines()[1:]
        code, data, zeros = np.sum([[int(cell) for cell in row.split()[:3]] for row in rows], axis=0).tolist()
        return Costs(Memory(state, data + zeros, stack, job.piece_bytes), code + data)

    def _run_on_board(self, job: Workload, input_bytes: int) -> Costs:
        if job.pushes * 4 + input_bytes > _MOST_BOARD_BYTES:
            raise RunError("the input is too long for the emulated board's memory; shorten it, or run it on the host")
        self._emulate(self._objects)
        state, stack, static, flash, loop_instructions, loop_ticks = self._words("facts.bin").tolist()
        per_tick = round(4 * loop_instructions / loop_ticks) / 4  # 40 and 31.25 on our boards
        steps = np.diff(self._words("marks.bin")[: job.pushes + 1], prepend=np.uint32(0)) * per_tick
        steps = steps[job.warm_up_pushes :]
        memory = Memory(state, static, stack, job.piece_bytes)
        return Costs(memory, flash, instructions=round(steps.sum()), costliest_push=round(steps.max()))

    def _profile(
        self, job: Workload, objects: Sequence[str], instructions: int, cycles: int | None
    ) -> tuple[LayerProfile, ...]:
        spacing = 1 + instructions // _DENSE_PROFILE  # an interrupt takes the emulator as long as 5,000 instructions
        prices, layers = self._sample(objects, spacing)
        names = (job.outside_layers, *job.layers)
        counts = np.bincount(layers + 1, minlength=len(names)) / len(layers)
        shares = np.bincount(layers + 1, prices, minlength=len(names)) / prices.sum()
        costs = [
            LayerProfile(name, round(instructions * count), cycles and round(cycles * share))
            for name, count, share in zip(names, counts, shares, strict=True)
        ]
        return (*costs[1:], costs[0])

    def _sample(self, objects: Sequence[str], spacing: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The M4's price and the layer of instructions interrupted at random."""
        self._emulate(objects, f"-DSAMPLES={_LEAST_SAMPLES}", f"-DSPACING={spacing}")
        addresses, layers = self._words("samples.bin").reshape(-1, 2).T
        prices = price_instructions(self._call(ARM_DISASSEMBLER, "-d", "--no-show-raw-insn", "program"))
        return np.array([prices.get(address, 1) for address in addresses.tolist()]), layers.astype(np.int32)

    def _emulate(self, objects: Sequence[str], *flags: str) -> None:
        board = BOARDS[self._machine]
        no_library_calls = "-fno-tree-loop-distribute-patterns"
        self._call(*self._compiler, *flags, no_library_calls, "-iquote.", "-c", _HARNESS / "board.c", "-o", "harness.o")
        layout = f"-Wl,--gc-sections,--defsym=CODE_START={board.code_start},--defsym=RAM_START={board.ram_start}"
        script = _HARNESS / "board.ld"
        self._call(*self._compiler, "-nostartfiles", layout, "-T", script, "harness.o", *objects, "-o", "program")
        self._call(
            *(EMULATOR, "-M", board.name, "-display", "none", "-monitor", "none", "-serial", "none", "-nic", "none"),
            *("-semihosting-config", "enable=on,target=native", "-icount", "shift=0,align=off,sleep=off"),
            *("-kernel", "program"),
        )

    def _words(self, name: str) -> np.ndarray:
        return np.fromfile(self._folder / name, np.uint32)

    def _call(self, *command: str | Path) -> str:
        name = Path(command[0]).name
        try:
            done = subprocess.run(
                command,
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_TIME_LIMIT,
            )
        except subprocess.TimeoutExpired:
            raise RunError(f"{name} did not end within {_TIME_LIMIT} s") from None
        if done.returncode:
            raise RunError(f"{name} failed with status {done.returncode}:\n{done.stderr[:4000].rstrip()}")
        return done.stdout


@contextmanager
def build(
    files: Mapping[str, str], machine: Machine = "host", *, sanitize: bool = False, strict: bool = False
) -> Iterator[Program]:
    """Compile `files` (C text by file name) in a temporary folder.

    `sanitize` adds the address and undefined-behaviour sanitizers, on the host only. `strict` makes warnings errors.
    """
    with tempfile.TemporaryDirectory(prefix="lowasc-") as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        sources = [name for name in files if name.endswith(".c")]
        yield Program(Path(folder), sources, machine, sanitize=sanitize and machine == "host", strict=strict)
