"""The classic route: the .tflite file as an array, for the TFLite Micro runtime."""

from firmware_export.project.micro.project import micro_project

__all__ = ["micro_project"]
