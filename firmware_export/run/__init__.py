"""Build generated C and run it, on this computer or on an emulated core."""

from firmware_export.run.flash import DEFAULT_FLASH, FLASH_MODELS, Flash, flash_model
from firmware_export.run.machines import Machine, how_to_get_tools, missing_tools
from firmware_export.run.network import NetworkRun, run_network
from firmware_export.run.program import Program, RunError, build
from firmware_export.run.workload import Costs, LayerProfile, Memory, Workload

__all__ = [
    "DEFAULT_FLASH",
    "FLASH_MODELS",
    "Costs",
    "Flash",
    "LayerProfile",
    "Machine",
    "Memory",
    "NetworkRun",
    "Program",
    "RunError",
    "Workload",
    "build",
    "flash_model",
    "how_to_get_tools",
    "missing_tools",
    "run_network",
]
