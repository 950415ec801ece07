"""Link a project with a harness for an emulated core, and check that it fits the board."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from firmware_export.run.machines import HARNESS, RunError, call
from firmware_export.run.workload import Memory, Workload
from firmware_export.targets import Core

STACK_START, STACK_BYTES = 0x20000000, 128 << 10
PAINT = 0xA5  # fills the stack and the guards around the state, so that what was written can be seen
GUARD_BYTES = 256
FILE = "program"


@dataclass(frozen=True)
class MemoryMap:
    code_start: int
    code_bytes: int
    ram_start: int
    ram_bytes: int


@dataclass(frozen=True)
class Image:
    symbols: dict[str, int]
    sizes: dict[str, int]

    @property
    def flash_bytes(self) -> int:
        return self.symbols["project_flash_end"] - self.symbols["project_flash"]

    def memory(self, workload: Workload, stack_bytes: int) -> Memory:
        static = self.symbols["project_ram_end"] - self.symbols["project_ram"]
        return Memory(self.sizes["state_size"], static, stack_bytes, workload.piece_bytes)


def link(
    folder: Path, core: Core, compiler: Sequence[str], harness: Sequence[str], objects: Sequence[str], board: MemoryMap
) -> Image:
    """`harness` is its source file's name, and then its flags."""
    source, *flags = harness
    flags += ["-fno-tree-loop-distribute-patterns", f"-DPAINT={PAINT}", f"-DGUARD_BYTES={GUARD_BYTES}", "-iquote."]
    call(folder, *compiler, *flags, "-c", HARNESS / source, "-o", "harness.o")
    places = {"CODE": board.code_start, "RAM": board.ram_start, "STACK": STACK_START}
    layout = [f"-Wl,--defsym={name}_START={address}" for name, address in places.items()]
    layout += [
        f"-Wl,--defsym=STACK_BYTES={STACK_BYTES},--gc-sections,--no-check-sections",
        "-T",
        str(HARNESS / "board.ld"),
    ]
    call(folder, *compiler, "-nostartfiles", *layout, "harness.o", *objects, *core.toolchain.libraries, "-o", FILE)
    rows = [
        line.split() for line in call(folder, core.toolchain.prefix + "nm", "-S", "--defined-only", FILE).splitlines()
    ]
    image = Image(
        {row[-1]: int(row[0], 16) for row in rows}, {row[-1]: int(row[1], 16) for row in rows if len(row) == 4}
    )
    needs = (
        ("code and weights", image.symbols["project_flash_end"] - board.code_start, board.code_bytes),
        ("state and input", image.symbols["ram_end"] - board.ram_start, board.ram_bytes),
    )
    for what, need, room in needs:
        if need > room:
            raise RunError(
                f"the model is too large for the emulated board: its {what} take {need:,} B, and there is room for "
                f"{room:,}; run it on the host"
            )
    return image
