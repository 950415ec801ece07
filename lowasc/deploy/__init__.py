"""From a model to a C project for a microcontroller, and measuring that project without a board."""

from lowasc.deploy.board import Board
from lowasc.deploy.emulation import Decision, Emulation, emulate
from lowasc.deploy.generation import Firmware, firmware
from lowasc.deploy.listening import ProjectListener

__all__ = ["Board", "Decision", "Emulation", "Firmware", "ProjectListener", "emulate", "firmware"]
