"""A microcontroller's limits, checked by building and emulating the firmware."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from firmware_export.run import DEFAULT_FLASH, flash_model, how_to_get_tools, missing_tools
from firmware_export.targets import CORES, UnicornCpu
from lowasc.deploy.emulation import REAL_TIME_LOAD, emulate
from lowasc.deploy.generation import firmware
from lowasc.errors import InputError

if TYPE_CHECKING:
    from lowasc.system import System

_MARGIN = 1.02  # training changes the constants in the code, and with them a few instructions


@dataclass(frozen=True)
class Board:
    """What a microcontroller can spare for the whole firmware, front end included. None sets no limit."""

    clock_mhz: float | None = None
    flash_bytes: int | None = None
    ram_bytes: int | None = None
    core: str = "cortex-m4"
    flash_model: str = DEFAULT_FLASH  # the memory whose wait states count towards the clock

    def __post_init__(self) -> None:
        if self.core not in CORES:
            raise InputError(f"the core {self.core!r} is not one of {', '.join(CORES)}")
        if self.clock_mhz is not None and not isinstance(CORES[self.core].emulator, UnicornCpu):
            raise InputError(f"the cycles of a {self.core} are not modelled; size for a cortex-m4, which is slower")
        flash_model(self.flash_model)

    def faults(self, system: "System") -> list[str]:
        """Each limit that the system's integer firmware would break. The system need not be trained."""
        if missing := missing_tools(self.core):
            raise InputError(f"sizing to a board needs {', '.join(missing)}; {how_to_get_tools(self.core)}")
        with TemporaryDirectory() as scratch:
            project = firmware(system, output=Path(scratch, "project"), target=self.core, self_test=False)
            clock = self.clock_mhz or 1
            run = emulate(
                project.path,
                clock_mhz=clock,
                cycles=self.clock_mhz is not None,
                profile=False,
                flash_model=self.flash_model,
            )
        needs = (
            ((run.load or 0) / REAL_TIME_LOAD * clock, self.clock_mhz, "MHz"),
            (run.flash_bytes, self.flash_bytes, "B of flash"),
            (run.ram_bytes, self.ram_bytes, "B of RAM"),
        )
        return [
            f"it needs {need * _MARGIN:,.0f} {unit}, not {limit:,.0f}"
            for need, limit, unit in needs
            if limit is not None and need * _MARGIN > limit
        ]
