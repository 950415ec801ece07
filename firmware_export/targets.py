"""One record for each core. A new core is an entry in CORES, and a module of kernels.

Commands read the names from here for their help, so kernels are imported only when they are asked for.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

from firmware_export.errors import InputError

if TYPE_CHECKING:
    from firmware_export.c.unit import Unit
    from firmware_export.emit.batching import Estimate
    from firmware_export.kernels.allowance import Allowance
    from firmware_export.kernels.jobs import Code, Kernel, Kernels


@dataclass(frozen=True)
class Toolchain:
    architecture: Literal["arm", "riscv"]
    prefix: str  # of gcc and the binary utilities
    how_to_get: str
    libraries: tuple[str, ...] = ()  # the linker's flags for the run-time library


@dataclass(frozen=True)
class Prices:
    """Cycles from memory without wait states. An instruction that is not named costs 1, and a taken branch 1 more."""

    load: int = 2
    pipelined_load: int = 1  # straight after another load, unless that one gave its address
    store: int = 1
    others: Mapping[str, int] = field(default_factory=dict)  # by a regular expression for the mnemonic


@dataclass(frozen=True)
class UnicornCpu:
    """Run in this process, with every instruction priced."""

    model: str  # the name of Unicorn's constant
    prices: Prices


@dataclass(frozen=True)
class QemuBoard:
    """For a core that Unicorn lacks. Its instructions are counted, and not priced."""

    name: str
    code_start: int
    ram_start: int  # the board's large memory, which holds the inputs as well as the state


@dataclass(frozen=True)
class Core:
    parts: str  # the processors that it serves, for people
    kernels: tuple[str, ...]  # modules of firmware_export.kernels, in order of preference; the portable ones follow
    condition: str  # for the C preprocessor: whether those kernels can be built
    toolchain: Toolchain
    flags: tuple[str, ...]
    emulator: UnicornCpu | QemuBoard
    has_fpu: bool = False
    float_condition: str = "1"  # what the kernels of a float model need as well

    def can_build(self, *, floats: bool) -> str:
        """The expression for an #if around the core's kernels. Defining LOWASC_PORTABLE turns them off."""
        parts = ["defined(__GNUC__) && !defined(LOWASC_PORTABLE)", self.condition, *[self.float_condition] * floats]
        return " && ".join(part for part in parts if part != "1")


_ARM = Toolchain(
    "arm",
    "arm-none-eabi-",
    "`apt install gcc gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm` (Debian, Ubuntu) "
    "or `brew install qemu gcc-arm-embedded` (macOS)",
)
_RISCV = Toolchain(
    "riscv",
    "riscv64-unknown-elf-",
    "`apt install gcc gcc-riscv64-unknown-elf` (Debian, Ubuntu) or `brew install riscv-software-src/riscv/riscv-tools`",
    ("-nostdlib", "-lgcc"),  # Debian's compiler comes without a C library
)
_CORTEX_M = "defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M' && !defined(__ARM_BIG_ENDIAN)"
_THUMB_2 = f"{_CORTEX_M} && defined(__thumb2__)"
_DSP = f"{_THUMB_2} && defined(__ARM_FEATURE_DSP)"

# A divide takes 2 to 12 cycles by its operands, and the M3's long products 3 to 7. These prices are the middles.
_THUMB_2_PRICES = {"ldrd|strd": 3, "sdiv|udiv": 7}
_M0_PRICES = Prices(pipelined_load=2, store=2)
_M3_PRICES = Prices(others=_THUMB_2_PRICES | {"ml[as]": 2, "[su]mull": 4, "[su]mlal": 5})
_M4_PRICES = Prices(others=_THUMB_2_PRICES | {"vstr": 2, "vfn?m[as]|vn?ml[as]": 3, "vdiv|vsqrt": 14})
_RV32_PRICES = Prices(pipelined_load=2, others={"mulh(?:s?u)?": 2, "(?:div|rem)u?": 32})  # a small in-order core

CORES = {
    "cortex-m0": Core(
        parts="Cortex-M0, M0+ and M23",
        kernels=("cortex_m0",),
        condition=_CORTEX_M,
        toolchain=_ARM,
        flags=("-mcpu=cortex-m0plus", "-mthumb"),
        emulator=UnicornCpu("UC_CPU_ARM_CORTEX_M0", _M0_PRICES),
    ),
    "cortex-m3": Core(
        parts="Cortex-M3",
        kernels=("cortex_m3",),
        condition=_THUMB_2,
        toolchain=_ARM,
        flags=("-mcpu=cortex-m3", "-mthumb"),
        emulator=UnicornCpu("UC_CPU_ARM_CORTEX_M3", _M3_PRICES),
    ),
    "cortex-m4": Core(
        parts="Cortex-M4, M7 and M33",
        kernels=("cortex_m4",),
        condition=_DSP,
        toolchain=_ARM,
        flags=("-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"),
        emulator=UnicornCpu("UC_CPU_ARM_CORTEX_M4", _M4_PRICES),
        has_fpu=True,
    ),
    "cortex-m55": Core(
        parts="Cortex-M55 and M85",
        kernels=("cortex_m55", "cortex_m4"),
        condition=f"{_DSP} && defined(__ARM_FEATURE_MVE)",
        toolchain=_ARM,
        flags=("-mcpu=cortex-m55", "-mthumb", "-mfloat-abi=hard"),
        emulator=QemuBoard("mps3-an547", 0x60000000, 0x61000000),
        has_fpu=True,
        float_condition="(__ARM_FEATURE_MVE & 2)",
    ),
    "rv32": Core(
        parts="RV32IMC, as in the ESP32-C3",
        kernels=("rv32",),
        condition="defined(__riscv_mul) && __riscv_xlen == 32 && !defined(__riscv_32e)",
        toolchain=_RISCV,
        flags=("-march=rv32imc", "-mabi=ilp32", "-ffreestanding"),
        emulator=UnicornCpu("UC_CPU_RISCV32_SIFIVE_E31", _RV32_PRICES),
    ),
}
TARGETS = ("portable", *CORES)
MACHINES = ("host", *CORES)


def kernels_for(target: str, allowance: "Allowance | None" = None) -> "Kernels":
    """By type of job, the target's kernels and then those that it falls back on."""
    from firmware_export.kernels.jobs import ConvolutionJob

    if target not in TARGETS:
        raise InputError(f"the target {target!r} is not one of {', '.join(TARGETS)}")
    packages = (*(CORES[target].kernels if target in CORES else ()), "portable")
    tables = [import_module(f"firmware_export.kernels.{package}").KERNELS for package in packages]
    jobs = {job for table in tables for job in table}

    def allowed(kernel: "Kernel") -> "Kernel":
        def write(job: Any, unit: "Unit") -> "Code | None":
            limited = allowance and isinstance(job, ConvolutionJob)
            return kernel(replace(job, allowance=allowance) if limited else job, unit)

        return write

    return {job: [allowed(kernel) for table in tables for kernel in table.get(job, ())] for job in jobs}


def estimate_for(target: str) -> "Estimate | None":
    """How the target prices a convolution, if its kernels can take several steps at a time."""
    modules = CORES[target].kernels if target in CORES else ()
    return getattr(import_module(f"firmware_export.kernels.{modules[0]}"), "estimate", None) if modules else None
