"""Run a program in Unicorn, where hooks in C count and price every instruction and every read of flash."""

import ctypes
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from firmware_export.run.cycles import price_instructions
from firmware_export.run.flash import Flash
from firmware_export.run.image import FILE, GUARD_BYTES, PAINT, STACK_BYTES, STACK_START, Image, MemoryMap, link
from firmware_export.run.machines import HARNESS, TIME_LIMIT, RunError, call, compiler_for
from firmware_export.run.workload import Costs, LayerProfile, Records, Workload
from firmware_export.targets import Core, UnicornCpu

PROFILE_FLAGS = ("-include", str(HARNESS / "layer_labels.h"))
_BOARD = MemoryMap(0x08000000, 16 << 20, 0x21000000, 256 << 20)
_PAGE = 4096
_DEBUG_REGISTERS = 0xE0000000, 0xE0010000  # plain memory here, so a cycle counter stands still
_RETURN = _BOARD.code_start - _PAGE  # where a run ends
_PUSHED, _OUTSIDE_LAYERS = 1, 2  # a layer's event is its number plus 3
_INSTRUCTION = np.dtype([(name, "u2") for name in ("cycles", "after_jump", "conditional", "event")])  # as in counter.c


def run(
    folder: Path,
    core: Core,
    compiler: Sequence[str],
    objects: Sequence[str],
    workload: Workload,
    inputs: Records,
    flash: Flash | None,
) -> tuple[Records, Costs]:
    """The first record is counted, and the rest run without hooks. Without `flash`, no cycles are given."""
    image = link(folder, core, compiler, ["bare.c"], objects, _BOARD)
    processor = _Processor(folder, core, image)
    processor.call("prepare")
    with _Counter(processor, _instruction_table(folder, core, image, len(workload.layers)), workload, flash) as counter:
        outputs = [processor.run(inputs[0])]
    outputs += map(processor.run, inputs[1:])
    guarded = processor.read("guarded")
    if (guarded[:GUARD_BYTES] != PAINT).any() or (guarded[GUARD_BYTES + image.sizes["state_size"] :] != PAINT).any():
        raise RunError("the code wrote outside its state")
    stack = np.frombuffer(processor.engine.mem_read(STACK_START, STACK_BYTES), np.uint8)
    memory = image.memory(workload, STACK_BYTES - int((stack != PAINT).argmax()) // 4 * 4)

    steps = np.diff(counter.marks, axis=0, prepend=np.zeros((1, 3), np.uint64))[workload.warm_up_pushes :]
    instructions, cycles, waits = steps.sum(0).tolist()
    most_instructions, most_cycles, _ = steps.max(0).tolist()
    names = (workload.outside_layers, *workload.layers)
    layers = [
        LayerProfile(name, *((tally[0], tally[1], tally[2]) if flash else (tally[0], None, None)))
        for name, tally in zip(names, counter.layers.tolist(), strict=True)
    ]
    priced = {"cycles": cycles, "wait_cycles": waits, "costliest_push_cycles": most_cycles} if flash else {}
    profile = (*layers[1:], layers[0])
    return np.stack(outputs), Costs(
        memory, image.flash_bytes, instructions, costliest_push=most_instructions, layers=profile, **priced
    )


class _Processor:
    def __init__(self, folder: Path, core: Core, image: Image) -> None:
        import unicorn
        from unicorn import arm_const, riscv_const

        assert isinstance(core.emulator, UnicornCpu)
        self.image, self.is_arm = image, core.toolchain.architecture == "arm"
        if self.is_arm:
            self.engine: Any = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
            self.registers = arm_const.UC_ARM_REG_SP, arm_const.UC_ARM_REG_LR
        else:
            self.engine = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
            self.registers = riscv_const.UC_RISCV_REG_SP, riscv_const.UC_RISCV_REG_RA
        self.engine.ctl_set_cpu_model(getattr(arm_const if self.is_arm else riscv_const, core.emulator.model))
        self.engine.ctl_set_tcg_buffer_size(64 << 20)  # the default reserves a gigabyte
        writable = unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE
        for start, end, rights in (
            (_RETURN, image.symbols["project_flash_end"], unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC),
            (_BOARD.ram_start, image.symbols["ram_end"], writable),
            (STACK_START, STACK_START + STACK_BYTES, writable),
            (*_DEBUG_REGISTERS, writable),
        ):
            self.engine.mem_map(start, -(-(end - start) // _PAGE) * _PAGE, rights)
        for section, address in ((".text", _BOARD.code_start), (".data", _BOARD.ram_start)):
            call(folder, core.toolchain.prefix + "objcopy", "-O", "binary", "-j", section, FILE, "section.bin")
            self.engine.mem_write(address, (folder / "section.bin").read_bytes())
        self.engine.mem_write(STACK_START, bytes([PAINT]) * STACK_BYTES)
        self.engine.mem_write(image.symbols["guarded"], bytes([PAINT]) * image.sizes["guarded"])

    def read(self, name: str) -> np.ndarray:
        return np.frombuffer(self.engine.mem_read(self.image.symbols[name], self.image.sizes[name]), np.uint8)

    def run(self, record: np.ndarray) -> np.ndarray:
        self.engine.mem_write(self.image.symbols["input"], record.tobytes())
        self.call("start")
        return self.read("output")

    def call(self, function: str) -> None:
        from unicorn import UcError

        for register, value in zip(self.registers, (STACK_START + STACK_BYTES, _RETURN | self.is_arm), strict=True):
            self.engine.reg_write(register, value)
        with ThreadPoolExecutor(1) as thread:  # so that this one can take Ctrl-C
            running = thread.submit(self.engine.emu_start, self.image.symbols[function] | self.is_arm, _RETURN)
            try:
                running.result(TIME_LIMIT)
            except UcError as error:
                raise RunError(f"the processor took a fault: {error}") from None
            except TimeoutError:
                raise RunError(f"the program did not end within {TIME_LIMIT} s") from None
            finally:
                self.engine.emu_stop()


def _instruction_table(folder: Path, core: Core, image: Image, layers: int) -> np.ndarray:
    """An entry for each halfword of the code. Where no instruction starts, it is zero."""
    assert isinstance(core.emulator, UnicornCpu)
    end = image.symbols["code_end"]
    listing = call(folder, core.toolchain.prefix + "objdump", "-d", "--no-show-raw-insn", f"--stop-address={end}", FILE)
    addresses, cycles, after_jump, conditional = np.array(list(price_instructions(listing, core.emulator.prices))).T
    table = np.zeros((end - _BOARD.code_start) // 2 + 1, _INSTRUCTION)
    places = (addresses - _BOARD.code_start) // 2
    table["cycles"][places], table["after_jump"][places] = cycles, after_jump
    table["conditional"][places] = conditional
    labels = [name.split(".") for name in image.symbols if name.startswith("layer.")]
    for label in sorted(labels, key=lambda label: int(label[1])):  # of several at one address, the last holds
        number = int(label[2]) if int(label[2]) <= layers else 0  # edited sources may name any
        table["event"][(image.symbols[".".join(label)] - _BOARD.code_start) // 2] = _OUTSIDE_LAYERS + number
    table["event"][(image.symbols["pushed"] - _BOARD.code_start) // 2] = _PUSHED
    return table


@cache
def _hooks() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory(prefix="lowasc-", ignore_cleanup_errors=True) as folder:
        call(Path(folder), *compiler_for("host"), "-O2", "-shared", "-fPIC", HARNESS / "counter.c", "-o", "counter.so")
        library = ctypes.CDLL(str(Path(folder, "counter.so")))
    library.new_counter.restype = ctypes.c_void_p
    return library


class _Counter:
    """Hooks counter.c into a processor. Each row of `marks` and `layers` is instructions, cycles, and waits in them."""

    def __init__(self, processor: _Processor, table: np.ndarray, workload: Workload, flash: Flash | None) -> None:
        self.engine, self.table, self.flash = processor.engine, table, flash or Flash(wait_states=0)
        self.flash_bytes = processor.image.symbols["project_flash_end"] - _BOARD.code_start
        self.warm_up_pushes = workload.warm_up_pushes
        self.marks = np.zeros((workload.pushes + 1, 3), np.uint64)
        self.layers = np.zeros((len(workload.layers) + 1, 3), np.uint64)
        self.handles: list[ctypes.c_size_t] = []

    def __enter__(self) -> "_Counter":
        # The binding's own hook_add would put Python between the engine and the hook, which is 100 times slower.
        from unicorn import UC_HOOK_BLOCK, UC_HOOK_MEM_READ
        from unicorn.arm_const import UC_ARM_REG_CPSR
        from unicorn.unicorn_py3.unicorn import uclib

        sizes = _BOARD.code_start, self.flash_bytes, len(self.table), len(self.marks), self.warm_up_pushes
        arrays = (
            np.array([*sizes, UC_ARM_REG_CPSR, *astuple(self.flash)], np.uint32),
            self.table,
            self.marks,
            self.layers,
        )
        pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in arrays]
        self.state = ctypes.c_void_p(_hooks().new_counter(*pointers, uclib.uc_reg_read, uclib.uc_reg_write))
        hooks: list[tuple[int, Any]] = [(UC_HOOK_BLOCK, _hooks().on_block)]
        hooks += [(UC_HOOK_MEM_READ, _hooks().on_read)] * (self.flash.wait_states > 0)
        for kind, hook in hooks:
            self.handles.append(ctypes.c_size_t())
            span = map(ctypes.c_uint64, (_BOARD.code_start, _BOARD.code_start + self.flash_bytes - 1))
            address = ctypes.cast(hook, ctypes.c_void_p)
            if uclib.uc_hook_add(self.engine._uch, ctypes.byref(self.handles[-1]), kind, address, self.state, *span):
                raise RunError("Unicorn refused the hooks that count instructions")
        self.engine.ctl_flush_tb()
        return self

    def __exit__(self, *_: object) -> None:
        from unicorn.unicorn_py3.unicorn import uclib

        for handle in self.handles:
            uclib.uc_hook_del(self.engine._uch, handle)
        self.engine.ctl_flush_tb()  # translated code holds the hooks
        _hooks().end_counter(self.state)
