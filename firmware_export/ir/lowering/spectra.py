"""A real FFT inside the graph. A complex tensor is a float one with a last axis of two."""

import numpy as np

from firmware_export.ir.formulas import A, B, apply
from firmware_export.ir.lowering.site import Site, require
from firmware_export.ir.network import Copy, Scan, Value, Window, sliced


def _spectrum(site: Site) -> None:
    source, (rows, length) = site.input(), site.integers(1)
    site.check_types(source, site.output, allowed=["float32"])
    require(rows == source.shape[-2] == 1, "a transform along two axes")
    require(length >= 2 and length & (length - 1) == 0, "a length that is no power of two")
    require(length < site.output.size, "an output whose shape does not follow from its inputs")
    last = len(source.shape) - 1
    if source.shape[last] != length:
        fields = {"order": tuple(range(last + 1)), "windows": [(Window(),) * (last + 1)], "fill": 0}
        source = site.add(Copy, [source], Value((*source.shape[:last], length), source.dtype), **fields)
    cosines = np.cos(2 * np.pi * np.arange(length // 2 + 1) / length).astype(np.float32)
    shape = *source.shape[:last], length + 2
    site.add_shaped(Scan, [source], shape, axis=last, kind="spectrum", settings={"cosines": cosines})


def _part(site: Site) -> None:
    source, name = site.input(), site.operator.name
    require(site.builder.graph.tensors[site.operator.inputs[0]].dtype == np.complex64, "an input that is not complex64")
    site.check_types(site.output, allowed=["float32"])
    parts = [site.append(sliced(site.name, source, len(source.shape) - 1, range(index, index + 1))) for index in (0, 1)]
    site.map({"REAL": A, "IMAG": B, "COMPLEX_ABS": apply("float_sqrt", A * A + B * B)}[name], parts)


OPERATORS = {"RFFT2D": _spectrum, **dict.fromkeys(("COMPLEX_ABS", "REAL", "IMAG"), _part)}
