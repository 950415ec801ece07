"""Random networks with odd sizes, paddings, strides, branches and pruned weights."""

import math

from tests.firmware_export.graphs import Model
from tests.firmware_export.more_layers import gather, matrix_product, mirror_pad, resize, transposed_convolution
from tests.firmware_export.stateful_graphs import along, lstm, svdf, unrolled_gru, with_past

_LARGEST = 6000  # values in a tensor


def random_model(seed, dtype="int8", weights="float32", *, stored=True, inputs=2, length=7, audio=False):
    """`audio` adds state, recurrence and the less common operators."""
    steps = (*_STEPS, *_AUDIO_STEPS) if audio else _STEPS
    model = Model(seed, dtype, weights, stored=stored)
    for _ in range(inputs):
        x = model.input((model.choose(*[1] * 7, 2), _length(model), _length(model), _channels(model)))
        for _ in range(length):
            larger = model.choose(*steps)(model, x)
            x = larger if math.prod(larger.shape) <= _LARGEST else x
            if model.random.random() < 0.15:
                model.output(x)
        model.output(x, model.choose(*_HEADS)(model, x))
    return model


def _length(model):
    return model.choose(1, *[model.between(2, 19)] * 5)


def _channels(model):
    return model.choose(1, 2, 3, 4, 4, 5, 8, 8, 12, 16, 20, 33, 48)


def _activation(model):
    return model.choose("NONE", "NONE", "RELU", "RELU", "RELU", "RELU6", "RELU_N1_TO_1")


def _pair(model, *choices):
    return model.choose(*choices), model.choose(*choices)


def _padding(model, x, spans):
    return model.choose("SAME", "VALID") if spans[0] <= x.shape[1] and spans[1] <= x.shape[2] else "SAME"


def _pruning(model):
    return {"zeros": model.choose(0, 0, 0, 0, 0.6, 0.85, 0.98), "dead": model.choose(0, 0, 0, 0.7)}


def _convolution(model, x, *, keeps_shape=False):
    size, dilation = _pair(model, 1, 1, 2, 3, 3, 3, 4, 5, 7), _pair(model, 1, 1, 1, 1, 1, 2, 3)
    options = {"dilation": dilation, "activation": _activation(model), **_pruning(model)}
    if not keeps_shape:
        spans = [(length - 1) * gap + 1 for length, gap in zip(size, dilation, strict=True)]
        options |= {"stride": _pair(model, 1, 1, 1, 1, 2, 2, 3), "padding": _padding(model, x, spans)}
    channels = x.shape[3]
    if model.random.random() < 0.35:
        return model.conv(x, "depthwise", size, multiplier=1 if keeps_shape else model.choose(1, 1, 1, 2, 3), **options)
    groups = model.choose(1, 1, 1, *(count for count in (2, 3, 4) if channels % count == 0))
    filters = channels if keeps_shape else -(-_channels(model) // groups) * groups
    return model.conv(x, filters, size, groups=groups, **options)


def _pool(model, x):
    size = _pair(model, 1, 2, 2, 3, 5)
    stride = model.choose(size, size, _pair(model, 1, 2, 3))
    options = {
        "stride": stride,
        "padding": _padding(model, x, size),
        "activation": model.choose("NONE", "NONE", "RELU6"),
    }
    return model.pool(x, model.choose("MAX", "MAX", "AVERAGE"), size, **options)


def _convolution_and_pool(model, x):
    return _pool(model, _convolution(model, x))


def _pad(model, x):
    ends = model.choose(0, 0, 0, 1)
    return model.pad(x, [(0, 0), _pair(model, 0, 1, 4), _pair(model, 0, 1, 4), (ends, 2 * ends)])


def _padded_convolution(model, x):
    return _convolution(model, _pad(model, x))


def _residual(model, x):
    branch = x
    for _ in range(model.between(1, 2)):
        branch = _convolution(model, branch, keeps_shape=True)
    operands = model.choose((x, branch), (branch, x))
    return model.binary(model.choose("ADD", "ADD", "SUB", "MUL"), *operands, activation=_activation(model))


def _concatenation(model, x):
    return model.concatenate([_convolution(model, x, keeps_shape=True), x], model.choose(1, 2, 3, 3, 3))


def _gate(model, x):
    summary = model.reduce(model.choose("MEAN", "MEAN", "SUM"), x, model.choose([1], [2], [3], [1, 2]))
    return model.binary("MUL", x, model.unary("LOGISTIC", summary))


def _with_constant(model, x):
    shape = [model.choose(1, length) for length in x.shape][model.between(0, 3) :]
    return model.binary(model.choose("ADD", "SUB", "MUL"), x, model.constant(shape), activation=_activation(model))


def _unary(model, x):
    name = model.choose("RELU", "RELU6", "LEAKY_RELU", "TANH", "LOGISTIC", "SOFTMAX")
    return model.unary(name, x, **({"like": x} if name == "RELU" and model.choose(0, 1) else {}))


def _slice(model, x):
    starts = [0, *(model.between(0, length // 3) for length in x.shape[1:])]
    stops = [x.shape[0], *(length - model.between(0, length // 3) for length in x.shape[1:])]
    return model.slice(x, starts, stops, model.choose(None, [1, *_pair(model, 1, 2, 3), 1]))


def _transpose(model, x):
    return model.transpose(x, model.choose([0, 2, 1, 3], [0, 3, 1, 2], [0, 2, 3, 1], [0, 1, 3, 2]))


def _reshape(model, x):
    batch, height, width, channels = x.shape
    shapes = (
        (batch, height, 1, width * channels),
        (batch, 1, height * width, channels),
        (batch * height, width, 1, channels),
    )
    return model.reshape(x, model.choose(*shapes))


def _dense(model, x, **options):
    options |= {"activation": _activation(model), "per_channel": model.choose(True, False), **_pruning(model)}
    return model.dense(x, _channels(model), **options)


def _flat_head(model, x):
    return _dense(model, model.choose(lambda _, x: x, _transpose)(model, x), flatten=True)


def _pooled_head(model, x):
    name = model.choose("MEAN", "SUM", *(["REDUCE_MAX"] if x.dtype != "int16" else []))
    x = model.choose(lambda _, x: x, _transpose)(model, x)
    return model.reduce(name, x, model.choose([1, 2], [2, 3], [1], [2], [0, 3]), keep=model.choose(True, False))


def _as_sequence(model, x):
    return model.reshape(x, (x.shape[0], x.shape[1], x.shape[2] * x.shape[3]))


def _as_map(model, sequence):
    return model.reshape(sequence, (*sequence.shape[:2], 1, sequence.shape[2]))


def _lstm(model, x):
    return _as_map(model, lstm(model, _as_sequence(model, x), _channels(model), clip=model.choose(0.0, 1.0)))


def _gru(model, x):
    form = {name: model.choose(True, False) for name in ("tied", "unpacked")} | {"backwards": model.choose(0, 0, 1)}
    if x.shape[0] > 1 or x.shape[1] < 3:
        return x
    return _as_map(model, unrolled_gru(model, _as_sequence(model, x), model.between(1, 9), **form))


def _svdf(model, x):
    if x.dtype == "int16":
        return x
    flat = model.reshape(x, (x.shape[0], math.prod(x.shape[1:])))
    result = svdf(
        model, flat, 12, model.between(1, 9), rank=model.choose(1, 2), state_type=model.choose("int8", "int16")
    )
    return model.reshape(result, (x.shape[0], 3, 2, 2))


def _remembered(model, x):
    axis, steps = model.choose(1, 1, 2), model.between(1, 6)
    held = with_past(model, x, steps, axis, keeps_all=model.choose(True, False))
    size = (steps + 1, 1) if axis == 1 else (1, steps + 1)
    return model.choose(
        lambda: model.conv(held, model.choose("depthwise", 5), size, padding="VALID"),
        lambda: model.binary("SUB", x, along(model, held, axis, 0, x.shape[axis])),
        lambda: held,
    )()


def _picked(model, x):
    if x.dtype == "int16":
        return x
    axis = model.between(1, 3)
    margins = [(0, 0), *(_pair(model, 0, min(length - 1, 1), min(length - 1, 3)) for length in x.shape[1:])]
    return model.choose(
        lambda: gather(model, x, model.random.integers(x.shape[axis], size=model.between(1, 9)), axis),
        lambda: mirror_pad(model, x, margins, model.choose(0, 1)),
        lambda: model.operator("REVERSE_V2", [x, model.integers([axis])], model.tensor(x.shape, like=x)),
    )()


def _resampled(model, x):
    size, flag = _pair(model, 2, 7, *x.shape[1:3]), model.choose(None, "alignCorners", "halfPixelCenters")
    if model.choose(True, False):
        return resize(model, x, model.choose("NEAREST_NEIGHBOR", *["BILINEAR"] * (x.dtype != "int16")), size, flag)
    padding = model.choose("SAME", "VALID")
    return transposed_convolution(model, x, model.between(1, 5), _pair(model, 2, 3, 4), _pair(model, 1, 2), padding)


def _attention(model, x):
    return matrix_product(model, model.unary("TANH", matrix_product(model, x, x, adjY=True)), x)


def _variance(model, x):
    return model.binary("SQUARED_DIFFERENCE", x, model.reduce("MEAN", x, [model.between(1, 3)]))


_AUDIO_STEPS = (*[_remembered] * 4, *[_lstm, _gru, _picked, _resampled] * 2, _svdf, _attention, _variance)
_STEPS = (
    *[_convolution, _convolution_and_pool, _residual] * 3,
    *(_pool, _pad, _padded_convolution, _concatenation, _gate, _with_constant, _unary, _slice, _transpose, _reshape),
    _dense,
)
_HEADS = (_flat_head, _pooled_head)
