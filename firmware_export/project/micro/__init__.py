"""The classic route: the .tflite file as an array, for the TFLite Micro runtime."""

from firmware_export.project.micro.arena import arena_bytes
from firmware_export.project.micro.operators import check_supported
from firmware_export.project.micro.project import micro_project

__all__ = ["arena_bytes", "check_supported", "micro_project"]
