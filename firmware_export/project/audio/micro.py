"""TFLite Micro's micro front end, which is in integers on every core."""

import numpy as np

from firmware_export.ir.network import Port
from firmware_export.metadata import InputDescription, MicroTables
from firmware_export.project.audio.analyser import Analyser, spans_and_weights
from firmware_export.project.audio.mel import with_scaling


def micro(tables: MicroTables, port: Port, description: InputDescription) -> Analyser:
    bands = len(tables.filters)
    constants = {
        **spans_and_weights(tables.filters, np.uint16),
        "window": np.pad(tables.window, (0, len(tables.window) % 2)).astype(np.int16),
        "order": _places(tables.fft_size // 2),
        "roots": tables.roots.astype("<i2").view("<u4"),
        "smoothing": tables.smoothing.astype(np.uint16),
        "log_curve": tables.log_curve.astype(np.int16),
    }
    if tables.gain_curve is not None:
        constants["gain_curve"] = tables.gain_curve.astype(np.int16)
    own = {"noise": ("uint32", bands), "samples": ("int16", len(constants["window"]))}
    shared = {
        "sample_factor": ("int32", 0),
        "sample_shift": ("uint32", 0),
        "points": ("uint32", tables.fft_size // 2 + 1),
        "levels": ("int32", bands),
    }
    libraries = ("bits.h", "micro_points.h", "micro.h")
    analyser = Analyser(tables, "micro.c.j2", libraries, constants, own, shared, code_bytes=4000)
    return with_scaling(analyser, port, description, tables.unit, 0.0)


def _places(points: int) -> np.ndarray:
    """Where each pair of samples goes before an FFT in place: to its index with the digits reversed."""
    fours, two = divmod(points.bit_length() - 1, 2)
    return np.arange(points, dtype=np.uint16).reshape([4] * fours + [2] * two).T.ravel()
