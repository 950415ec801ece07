"""The layers that Keras 3's `model.quantize` leaves: packed kernels, beside scales that do not count."""

import json
import re
from collections.abc import Sequence

import numpy as np

from lowasc.audit.inventory import Weights
from lowasc.audit.readers.keras_layers import Config

Variables = Sequence[tuple[str, np.ndarray]]  # under Keras's names, such as "kernel" and "moving_mean"

SCALING = re.compile(
    r"\w*(kernel|embeddings)_(scale|zero)|zero_point|g_idx|awq_scales|(inputs|outputs_grad)_scale|\w+_amax_history"
)


def name_quantised(group: Sequence[np.ndarray]) -> Variables | None:
    """Name a layer's variables by the order in which a quantised layer saves them. None for any other layer."""
    packed = [
        place for place, values in enumerate(group[:2]) if values.dtype in (np.int8, np.uint8) and values.ndim > 1
    ]
    if len(group) in (7, 8) and [values.ndim for values in group[-6:]] == [0, 1] * 3:  # float8
        names = ["kernel", "bias"][: len(group) - 6] + ["inputs_scale"] * 6
    elif not packed or len(group) < 2 or group[packed[0] + 1 :][0].dtype.kind != "f":
        return None
    elif packed[0] or (group[0].dtype == np.uint8 and len(group) > 3):  # GPTQ and AWQ
        names = ["bias"] * packed[0] + ["quantized_kernel", "kernel_scale"]
        names += ["kernel_zero"] * (len(group) - len(names) - 1) + ["g_idx"]
    else:
        names = ["kernel", *["bias"] * (len(group) % 2), "kernel_scale", "kernel_zero", "g_idx"]
    return list(zip(names, group, strict=False))


def packed_kernel(variables: Variables, layer: Config) -> Weights | None:
    """The first of `variables`, if it holds several values a byte. The later ones tell its true shape."""
    (name, stored), later = variables[0], dict(reversed(variables[1:]))
    scale = later.get("kernel_scale", later.get("embeddings_scale"))
    if stored.dtype not in (np.int8, np.uint8) or stored.ndim != 2 or scale is None:
        return None
    config = layer.get("config") or {}
    rows = ((layer.get("build_config") or {}).get("input_shape") or [0])[-1] * ("units" in config)
    if name == "quantized_kernel" or stored.dtype == np.uint8:  # in any width down to ternary
        count = rows * config.get("units", 0) or later.get("g_idx", stored).size * max(scale.shape, default=1)
        bits = -(-8 * stored.size // count) if 8 * stored.size / count < 2 else round(8 * stored.size / count)
        return Weights("kernel", count, count, f"int{bits}", bits)
    columns = config.get("output_dim") or config.get("units") or (scale.shape or (0,))[-1]
    by_columns = stored.shape[1] < columns <= 2 * stored.shape[1]
    if not by_columns and "int4" not in json.dumps(config.get("dtype")):
        return None
    pairs = np.stack([stored << 4, stored], axis=1 + by_columns) >> 4  # the lower half comes first
    values = (
        pairs.reshape(len(stored), -1)[:, :columns]
        if by_columns
        else pairs.reshape(-1, stored.shape[1])[: rows or None]
    )
    zero, blocks = later.get("kernel_zero", later.get("zero_point")), later.get("g_idx")
    fits = zero is not None and blocks is not None and (len(blocks), zero.shape[-1]) == values.shape
    return Weights.of(values, zero=zero[blocks.astype(int)] if fits else 0, type="int4", bits=4)  # type: ignore[index, union-attr]
