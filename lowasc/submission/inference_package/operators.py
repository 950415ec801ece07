"""The .tflite operators without weights, on real values in torch."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Options = Mapping[str, Any]

# Functions of the operands alone. Shapes, axes and indices arrive as lists.
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(("NONE", "QUANTIZE", "DEQUANTIZE", "CAST"), lambda values: values),
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS"), lambda values, *_: values),  # each output takes its shape
    **{name.upper(): getattr(torch, name) for name in ("abs", "exp", "log", "neg", "sqrt", "rsqrt", "square", "tanh")},
    **{name.upper(): getattr(torch, name) for name in ("add", "sub", "mul", "div", "pow", "maximum", "minimum")},
    **{name.upper(): getattr(functional, name) for name in ("relu", "relu6", "elu")},
    "RELU_0_TO_1": partial(torch.clamp, min=0, max=1),
    "RELU_N1_TO_1": partial(torch.clamp, min=-1, max=1),
    "LOGISTIC": torch.sigmoid,
    "HARD_SWISH": functional.hardswish,
    "LOG_SOFTMAX": partial(torch.log_softmax, dim=-1),
    "L2_NORMALIZATION": partial(functional.normalize, dim=-1),
    "PRELU": lambda values, slopes: torch.where(values < 0, values * slopes, values),
    "SQUARED_DIFFERENCE": lambda one, other: (one - other) ** 2,
    "EQUAL": lambda one, other: (one == other).float(),
    "MEAN": torch.mean,
    "SUM": torch.sum,
    "REDUCE_MAX": torch.amax,
    "REDUCE_MIN": torch.amin,
    "TRANSPOSE": torch.permute,
    "TILE": torch.tile,
    "REVERSE_V2": torch.flip,
    "PAD": lambda values, widths: functional.pad(values, _last_axis_first(widths)),
    "PADV2": lambda values, widths, filler: functional.pad(values - filler, _last_axis_first(widths)) + filler,
    "SLICE": lambda values, starts, sizes: values[
        tuple(slice(start, None if size < 0 else start + size) for start, size in zip(starts, sizes, strict=True))
    ],
}


def padded(maps: Tensor, options: Options, kernel: Sequence[int], filler: float = 0) -> Tensor:
    """(1, channels, height, width) with what SAME padding adds: the odd row or column goes last."""
    widths = []
    for axis, size, length in zip("hw", kernel, maps.shape[2:], strict=True):
        stride, span = options[f"stride_{axis}"], (size - 1) * options.get(f"dilation_{axis}_factor", 1) + 1
        total = max(span - (length % stride or stride), 0) if options["padding"] == "SAME" else 0
        widths.append([total // 2, total - total // 2])
    return functional.pad(maps, _last_axis_first(widths), value=filler)


def _last_axis_first(widths: Sequence[Sequence[int]]) -> list[int]:
    return [width for pair in reversed(widths) for width in pair]


def _pool(options: Options, values: Tensor, *, maximum: bool) -> Tensor:
    maps, kernel = values.permute(0, 3, 1, 2), (options["filter_height"], options["filter_width"])
    stride = options["stride_h"], options["stride_w"]
    if maximum:
        return functional.max_pool2d(padded(maps, options, kernel, -torch.inf), kernel, stride).permute(0, 2, 3, 1)
    sums, counts = (functional.avg_pool2d(padded(x, options, kernel), kernel, stride) for x in (maps, maps * 0 + 1))
    return (sums / counts).permute(0, 2, 3, 1)


def _strided_slice(options: Options, values: Tensor, starts: list[int], ends: list[int], steps: list[int]) -> Tensor:
    for axis, (start, end, step) in enumerate(zip(starts, ends, steps, strict=True)):
        free_start, free_end, single = (options[f"{mask}_mask"] >> axis & 1 for mask in ("begin", "end", "shrink_axis"))
        indices = range(values.shape[axis])[None if free_start else start : None if free_end or single else end : step]
        values = values.index_select(axis, torch.tensor(indices[:1] if single else indices))
    return values


def _product(options: Options, left: Tensor, right: Tensor) -> Tensor:
    return (left.mT if options["adj_x"] else left) @ (right.mT if options["adj_y"] else right)


# Functions of the operator's options, and then its operands.
WITH_OPTIONS: dict[str, Callable[..., Tensor | Sequence[Tensor]]] = {
    "MAX_POOL_2D": partial(_pool, maximum=True),
    "AVERAGE_POOL_2D": partial(_pool, maximum=False),
    "STRIDED_SLICE": _strided_slice,
    "BATCH_MATMUL": _product,
    "SOFTMAX": lambda options, values: torch.softmax(values * options["beta"], -1),
    "LEAKY_RELU": lambda options, values: functional.leaky_relu(values, options["alpha"]),
    "GELU": lambda options, values: functional.gelu(
        values, approximate="tanh" if options.get("approximate") else "none"
    ),
    "CONCATENATION": lambda options, *parts: torch.cat(parts, options["axis"]),
    "PACK": lambda options, *parts: torch.stack(parts, options["axis"]),
    "UNPACK": lambda options, values: values.unbind(options["axis"]),
    "SPLIT": lambda options, axis, values: values.chunk(options["num_splits"], axis[0]),
    "SPLIT_V": lambda _, values, sizes, axis: values.split(sizes, axis[0]),
    "GATHER": lambda options, values, indices: values.index_select(options["axis"], torch.tensor(indices).flatten()),
}
