"""From a model to a C project for a microcontroller, and measuring that project without a board."""

from importlib import import_module
from typing import TYPE_CHECKING

from lowasc.deploy.board import Board
from lowasc.deploy.emulation import Decision, Emulation, emulate
from lowasc.deploy.generation import Firmware, firmware

if TYPE_CHECKING:
    from lowasc.deploy.listening import ProjectListener

__all__ = ["Board", "Decision", "Emulation", "Firmware", "ProjectListener", "emulate", "firmware"]


def __getattr__(name: str) -> object:
    """Only predicting needs the readers of data sets."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.listening"), name)
