"""The output shape and MACs of each kind of Keras layer, from its stored settings. Shapes have no batch axis."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from lowasc.audit.inventory import Shape

Config = dict[str, Any]

SAME_SHAPE = re.compile(
    r"Activation|(Leaky|P|Thresholded)?ReLU|ELU|Softmax|\w*Dropout(\dD)?|Gaussian\w+|\w*Normalization(V\d)?"
    r"|Rescaling|Masking|Identity|ActivityRegularization|QuantizeLayer|Random(?!Crop|Height|Width|Fourier)\w+"
)
ELEMENTWISE = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")
FRONT_END = re.compile(r"(mel|stft)?_?spectrogram|stft|magnitude(_?to_?decibel)?|apply_?filterbank", re.I)
WRAPPERS = (
    "SpectralNormalization",
    "PruneLowMagnitude",
    "ClusterWeights",
    "QuantizeWrapper",
    "QuantizeWrapperV2",
    "QuantizeAnnotate",
)
_GATES = {"SimpleRNN": 1, "GRU": 3, "LSTM": 4, "CuDNNGRU": 3, "CuDNNLSTM": 4}
_MULTIPLYING = re.compile(
    r"conv(?!ert|olve_)|dense|matmul|dot|einsum|attention|rnn|lstm|gru|locally|inner|correlate", re.I
)
_HIDING = re.compile(r"Lambda|Layer$|Wrapper|Distributed|Bidirectional|Pipeline|Fourier|FeatureSpace")
_RESHAPING = re.compile(
    r"\w*Pooling\dD|ZeroPadding\dD|Cropping\dD|UpSampling\dD|Flatten|Reshape|Permute|Concatenate|RepeatVector|Embedding"
    r"|Resizing|(Center|Random)Crop"
)


class Cost(NamedTuple):
    shape: Shape | None
    macs: int | None = 0
    channels: int = 0


def kind_of(layer: Config) -> str:
    """The class, seen through the wrappers of tensorflow-model-optimization."""
    return _unwrapped(layer)["class_name"].rpartition(">")[2]


def cost_of(layer: Config, inputs: Sequence[Shape | None]) -> Cost:
    layer = _unwrapped(layer)
    kind, config = kind_of(layer), layer["config"]
    if ".ops." in (layer.get("module") or "") or kind in ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer"):
        operation = config.get("function") or config.get("node_def", {}).get("op") or kind
        if re.fullmatch(r"(linalg\.)?matmul", operation, re.I) and len(inputs) == 2 and inputs[0] and inputs[1]:
            product = (*inputs[0][:-1], inputs[1][-1])
            if inputs[0][:-2] + inputs[0][-1:] == inputs[1][:-1]:
                return Cost(product, math.prod(product) * inputs[0][-1])
        return Cost(None, None if _MULTIPLYING.search(operation) else 0)
    shapes = [shape for shape in inputs if shape is not None]
    is_free: object = (
        SAME_SHAPE.fullmatch(kind) or kind in ELEMENTWISE or _RESHAPING.fullmatch(kind) or FRONT_END.fullmatch(kind)
    )
    # Any other of Keras's own layers is free too, unless its name tells of products or of hidden layers.
    is_own = (layer.get("module") or "").endswith("keras.layers") and not _HIDING.search(kind)
    is_free = is_free or (is_own and not _MULTIPLYING.search(kind))
    if not shapes or len(shapes) < len(inputs):
        return Cost(None, 0 if is_free else None)
    if SAME_SHAPE.fullmatch(kind) or kind in ELEMENTWISE:
        rank = max(map(len, shapes))
        return Cost(tuple(map(max, zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True))))
    if match := re.fullmatch(
        r"(Depthwise|Separable)?Conv\dD(Transpose)?|\w*Pooling\dD|(ZeroPadding|Cropping|UpSampling)\dD", kind
    ):
        if config.get("data_format") != "channels_first":
            return _spatial(match[0], config, shapes[0])
        shape, macs, channels = _spatial(kind, config, (*shapes[0][1:], shapes[0][0]))
        return Cost(shape and (shape[-1], *shape[:-1]), macs, channels)
    if is_free:
        return Cost(_rearranged(kind, config, shapes))
    return _multiplying(kind, config, shapes)


def _unwrapped(layer: Config) -> Config:
    while layer["class_name"].rpartition(">")[2] in WRAPPERS:
        layer = layer["config"]["layer"]
    return layer


def _spatial(kind: str, config: Config, shape: Shape) -> Cost:
    *lengths, channels = shape

    def each_axis(name: str, default: Any = 1) -> list[Any]:
        value = config.get(name) or default
        return value if isinstance(value, list) else [value] * len(lengths)

    if kind.startswith("Global"):
        return Cost((1,) * len(lengths) * bool(config.get("keepdims")) + (channels,))
    if kind.startswith("Adaptive"):
        return Cost((*each_axis("output_size"), channels))
    if kind.startswith("UpSampling"):
        return Cost((*(length * size for length, size in zip(lengths, each_axis("size"), strict=True)), channels))
    if kind.startswith(("ZeroPadding", "Cropping")):
        sign, edges = (1, config["padding"]) if kind.startswith("Zero") else (-1, config["cropping"])
        edges = [edges] if len(lengths) == 1 else edges
        return Cost((*(length + sign * sum(pair) for length, pair in zip(lengths, edges, strict=True)), channels))
    window = each_axis("pool_size" if "Pooling" in kind else "kernel_size")
    outputs = []
    for length, size, stride, rate in zip(
        lengths, window, each_axis("strides", window), each_axis("dilation_rate"), strict=True
    ):
        overhang = (size - 1) * rate if config["padding"] == "valid" else 0
        if kind.endswith("Transpose"):
            outputs.append(length * stride + max(overhang + 1 - stride, 0))
        else:
            outputs.append(max(-((overhang - length) // stride), 0))
    if "Pooling" in kind:
        return Cost((*outputs, channels))
    taps, expanded = math.prod(window), channels * config.get("depth_multiplier", 1)
    filters = expanded if kind.startswith("Depthwise") else config["filters"]
    if kind.startswith(("Depthwise", "Separable")):
        products = expanded * (taps + filters * kind.startswith("Separable"))
    else:
        products = taps * channels // config.get("groups", 1) * filters
    if kind.endswith("Transpose"):
        return Cost(
            None if config.get("output_padding") else (*outputs, filters), math.prod(lengths) * products, filters
        )
    return Cost((*outputs, filters), math.prod(outputs) * products, filters)


def _rearranged(kind: str, config: Config, shapes: Sequence[Shape]) -> Shape | None:
    shape = shapes[0]
    match kind:
        case "Flatten":
            return (math.prod(shape),)
        case "Reshape":
            target = config["target_shape"]
            return tuple(math.prod(shape) // -math.prod(target) if length == -1 else length for length in target)
        case "Permute":
            return tuple(shape[axis - 1] for axis in config["dims"])
        case "Concatenate":
            axis = config["axis"] % (len(shape) + 1) - 1
            return (*shape[:axis], sum(other[axis] for other in shapes), *shape[axis + 1 :])
        case "Resizing" | "CenterCrop" | "RandomCrop":
            size = (config["height"], config["width"])
            return (shape[0], *size) if config.get("data_format") == "channels_first" else (*size, shape[-1])
        case "RepeatVector":
            return (config["n"], *shape)
        case "Embedding":
            return (*shape, config["output_dim"])
    return None


def _multiplying(kind: str, config: Config, shapes: Sequence[Shape]) -> Cost:
    shape = shapes[0]
    if kind == "Dense":
        return Cost((*shape[:-1], config["units"]), math.prod(shape) * config["units"], config["units"])
    if kind in _GATES:
        (steps, features), units = shape, config["units"]
        macs = steps * _GATES[kind] * units * (features + units)
        return Cost((steps, units) if config.get("return_sequences") else (units,), macs)
    if kind == "TimeDistributed":
        inner, macs, channels = cost_of(config["layer"], [shape[1:]])
        return Cost(inner and (shape[0], *inner), macs and shape[0] * macs, channels)
    if kind == "Bidirectional":
        forward = cost_of(config["layer"], shapes)
        backward = cost_of(config.get("backward_layer") or config["layer"], shapes)
        if forward.shape and backward.shape and forward.macs and backward.macs:
            width = forward.shape[-1] + backward.shape[-1] * (config["merge_mode"] == "concat")
            return Cost((*forward.shape[:-1], width), forward.macs + backward.macs)
    if kind == "RNN" and (cell := config["cell"]["class_name"].removesuffix("Cell")) in _GATES:
        return _multiplying(cell, config["cell"]["config"] | config, shapes)
    if kind.startswith("ConvLSTM") and config.get("data_format") != "channels_first":
        gates = config | {"filters": 4 * config["filters"]}
        maps, macs, _ = _spatial("Conv", gates, shape[1:])
        state = (*(maps or ())[:-1], config["filters"])
        macs = (macs or 0) + (_spatial("Conv", gates | {"padding": "same", "strides": 1}, state).macs or 0)
        return Cost((shape[0], *state) if config.get("return_sequences") else state, shape[0] * macs)
    if kind == "EinsumDense":
        return _einsum_dense(config, shape)
    if kind == "Dot":
        axes = config["axes"] if isinstance(config["axes"], list) else [config["axes"]] * 2
        kept = [list(operand) for operand in shapes]
        summed = [lengths.pop(axis - (axis > 0)) for lengths, axis in zip(kept, axes, strict=True)]
        return Cost((*kept[0], *kept[1]) or (1,), math.prod((*kept[0], *kept[1], summed[0])))
    return _attention(kind, config, *[*shapes, shapes[-1], shapes[-1]][:3]) if "Attention" in kind else Cost(None, None)


def _attention(kind: str, config: Config, query: Shape, value: Shape, key: Shape) -> Cost:
    queries, keys = math.prod(query[:-1]), math.prod(value[:-1])
    if kind in ("Attention", "AdditiveAttention"):
        return Cost((*query[:-1], value[-1]), queries * keys * (query[-1] + value[-1]))
    if kind not in ("MultiHeadAttention", "GroupedQueryAttention") or (
        len(query) > 2 and config.get("attention_axes") != list(range(1, len(query)))
    ):
        return Cost(None, None)
    heads = config.get("num_heads") or config["num_query_heads"]
    shared, key_width = config.get("num_key_value_heads") or heads, config.get("key_dim") or config["head_dim"]
    value_width, output = config.get("value_dim") or key_width, config.get("output_shape") or query[-1:]
    output = (output,) if isinstance(output, int) else output
    for_query = query[-1] * key_width + keys * (key_width + value_width) + value_width * math.prod(output)
    for_key = key[-1] * key_width + value[-1] * value_width
    return Cost((*query[:-1], *output), queries * heads * for_query + keys * shared * for_key)


def _einsum_dense(config: Config, shape: Shape) -> Cost:
    given, kernel, result = re.split(",|->", config["equation"].replace("...", ""))
    wanted = config["output_shape"] if isinstance(config["output_shape"], list) else [config["output_shape"]]
    if config["equation"].partition(",")[0].endswith("..."):
        return Cost(None, None)
    lengths = dict(zip(result[::-1], wanted[::-1], strict=False)) | dict(zip(given[::-1], shape[::-1], strict=False))
    rest = shape[: -len(given)] if "..." in config["equation"] else ()
    output = (*rest, *(lengths[letter] for letter in result if letter in lengths))
    return Cost(output, math.prod(output) * math.prod(lengths[letter] for letter in kernel if letter not in result))


def merged_biases(layer: Config) -> int:
    """Of a GRU that has biases both for its input and for its state."""
    config = _unwrapped(layer)["config"]
    if kind_of(layer) == "Bidirectional":
        return 2 * merged_biases(config["layer"])
    return 2 * config["units"] if kind_of(layer) == "GRU" and config.get("reset_after") and config["use_bias"] else 0
