"""Less common layers for a Model."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.firmware_export.graphs import Handle


def gather(model, x, picks, axis):
    picks = picks if isinstance(picks, Handle) else model.integers(picks)
    result = model.tensor((*x.shape[:axis], *picks.shape, *x.shape[axis + 1 :]), like=x)
    return model.operator("GATHER", [x, picks], result, "GatherOptions", axis=axis)


def mirror_pad(model, x, margins, mode):
    result = model.tensor(np.sum(margins, 1) + x.shape, like=x)
    return model.operator("MIRROR_PAD", [x, model.integers(margins)], result, "MirrorPadOptions", mode=mode)


def matrix_product(model, a, b, **flags):
    sides = [
        np.zeros(x.shape).swapaxes(-1, -2) if flags.get(flag) else np.zeros(x.shape)
        for x, flag in ((a, "adjX"), (b, "adjY"))
    ]
    scale = a.scale and float(np.float32(12 / np.iinfo(a.dtype).max))
    return model.operator(
        "BATCH_MATMUL", [a, b], model.tensor(np.matmul(*sides).shape, scale=scale), "BatchMatMulOptions", **flags
    )


def resize(model, x, method, size, flag=None):
    result, options = (
        model.tensor((x.shape[0], *size, x.shape[3]), like=x),
        f"Resize{method.title().replace('_', '')}Options",
    )
    return model.operator(
        f"RESIZE_{method}", [x, model.integers(size)], result, options, **({flag: True} if flag else {})
    )


def transposed_convolution(model, x, filters, size, stride, padding):
    lengths = (
        length * step + max(span - step, 0) * (padding == "VALID")
        for length, span, step in zip(x.shape[1:3], size, stride, strict=True)
    )
    shape = x.shape[0], *lengths, filters
    weights, bias = model._parameters(x, (filters, *size, x.shape[3]), 0)
    fields = {"strideH": stride[0], "strideW": stride[1], "padding": getattr(schema.Padding, padding)}
    inputs = [model.integers(shape), weights, x, bias]
    return model.operator("TRANSPOSE_CONV", inputs, model.tensor(shape), "TransposeConvOptions", **fields)
