"""Build generated C and run it, on this computer or on an emulated Cortex-M."""

from firmware_export.run.machines import HOW_TO_GET_ARM_TOOLS, Machine, missing_arm_tools
from firmware_export.run.network import NetworkRun, run_network
from firmware_export.run.program import Program, RunError, build
from firmware_export.run.workload import Costs, LayerProfile, Memory, Workload

__all__ = [
    "HOW_TO_GET_ARM_TOOLS",
    "Costs",
    "LayerProfile",
    "Machine",
    "Memory",
    "NetworkRun",
    "Program",
    "RunError",
    "Workload",
    "build",
    "missing_arm_tools",
    "run_network",
]
