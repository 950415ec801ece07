"""Convolutions, pools, products and Fourier transforms."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import Padding

from lowasc.conversion.draft import SPECTRUM, make_options
from lowasc.conversion.functions import dense, matmul, power, softmax
from lowasc.conversion.nodes import OnnxNode
from lowasc.conversion.operators.arithmetic import MASKED, fixed
from lowasc.conversion.operators.movement import as_image, from_image
from lowasc.conversion.views import Unconvertible, Value, View, binary, concatenate

_LOWEST = float(np.finfo(np.float32).min)


class _Window:
    """A sliding window's geometry on (height, width). A layer of one axis has the height 1."""

    def __init__(self, node: OnnxNode, x: View, kernel: Sequence[int]) -> None:
        def both(values: Sequence[int], first: int = 1) -> np.ndarray:
            return np.array([first, *values][-2:])

        self.sizes, self.kernel = both(x.shape[2:]), both(kernel)
        self.strides, self.dilations = both(node.get("strides", [1])), both(node.get("dilations", [1]))
        self.reach = (self.kernel - 1) * self.dilations + 1
        self.before, self.after = (both(side, 0) for side in np.reshape(node.get("pads", [0, 0]), (2, -1)))
        self.same_outputs = -(-self.sizes // self.strides)
        self.same = np.maximum((self.same_outputs - 1) * self.strides + self.reach - self.sizes, 0)
        if (rule := node.get("auto_pad", "")).startswith("SAME"):
            self.before = (self.same + (rule == "SAME_LOWER")) // 2
            self.after = self.same - self.before
        room = self.before + self.sizes + self.after - self.reach
        self.outputs = room // self.strides + 1
        if node.get("ceil_mode"):  # one more window, if it starts before the padding
            self.outputs += (room % self.strides > 0) & (self.outputs * self.strides < self.before + self.sizes)
        if (self.outputs < 1).any():
            raise Unconvertible(f"its window of {tuple(kernel)} is larger than its input {x.shape[2:]}")
        self.overhang = np.maximum((self.outputs - 1) * self.strides + self.reach - self.before - self.sizes, 0)

    @property
    def is_padded(self) -> bool:
        return bool(self.before.any() or self.overhang.any())

    @property
    def is_same(self) -> bool:
        """Whether TensorFlow's SAME padding places the windows just so."""
        return bool((self.outputs == self.same_outputs).all() and (self.before == self.same // 2).all())

    def padded(self, image: int, x: View, filling: float = 0) -> int:
        return x.writer.view(image).pad([(0, 0), *zip(self.before, self.overhang, strict=True), (0, 0)], filling).tensor

    def options(self, name: str, **settings: object) -> object:
        settings.setdefault("padding", Padding.VALID)
        return make_options(name, strideH=int(self.strides[0]), strideW=int(self.strides[1]), **settings)

    def shape(self, x: View, channels: int) -> list[int]:
        return [x.shape[0], *self.outputs.tolist(), channels]

    def counts(self, axis: int, *, with_padding: bool) -> np.ndarray:
        """How many values each window along `axis` averages."""
        starts = np.arange(self.outputs[axis]) * self.strides[axis] - self.before[axis]
        limits = (-self.before[axis] * with_padding, self.sizes[axis] + self.after[axis] * with_padding)
        return np.clip(starts + self.kernel[axis], *limits) - np.clip(starts, *limits)


def _convolve(node: OnnxNode, x: View, given: Value, bias: Value | None = None, *, name: str | None = None) -> View:
    if x.ndim == 5:
        return _convolve_volume(node, x, fixed(given, "weights"), bias)
    weights, image = fixed(given, "weights"), as_image(x)
    window, filters = _Window(node, x, weights.shape[2:]), len(weights)
    weights = weights.reshape(*weights.shape[:2], *window.kernel)
    dilations = {"dilationHFactor": int(window.dilations[0]), "dilationWFactor": int(window.dilations[1])}
    if weights.shape[1] == 1 and x.shape[1] > 1:
        kind, weights = "DEPTHWISE_CONV_2D", weights.transpose(1, 2, 3, 0)
        options = window.options("DepthwiseConv2D", depthMultiplier=filters // x.shape[1], **dilations)
    else:
        kind, weights, options = "CONV_2D", weights.transpose(0, 2, 3, 1), window.options("Conv2D", **dilations)
    bias = np.zeros(filters) if bias is None else fixed(bias, "bias")
    operands = [window.padded(image, x), x.writer.constant(weights, name), x.writer.constant(bias, name)]
    return from_image(x, x.writer.emit(kind, operands, window.shape(x, filters), options))


def _planes(node: OnnxNode, x: View, depth: int, filling: float) -> tuple[OnnxNode, list[View]]:
    """A window of three axes as one of two, and what each of its `depth` taps reads, with depth in the batch."""
    if node.get("auto_pad", "").startswith("SAME") or node.get("ceil_mode"):
        raise Unconvertible("a window of three axes must have its padding spelt out")
    (stride, *strides), (rate, *rates) = node.get("strides", [1] * 3), node.get("dilations", [1] * 3)
    pads = node.get("pads", [0] * 6)
    x = x.pad([(0, 0), (0, 0), pads[::3], (0, 0), (0, 0)], filling)
    spans = (range(tap * rate, x.shape[2] - (depth - 1 - tap) * rate, stride) for tap in range(depth))
    planes = [x.slice(2, span).swapaxes(1, 2).reshape((-1, x.shape[1], *x.shape[3:])) for span in spans]
    kept = {name: node.get(name)[1:] for name in ("kernel_shape",) if node.get(name)}
    flat = OnnxNode.made(
        node.kind, strides=strides, dilations=rates, pads=pads[1:3] + pads[4:], count_include_pad=1, **kept
    )
    return flat, planes


def _convolve_volume(node: OnnxNode, x: View, weights: np.ndarray, bias: Value | None) -> View:
    flat, planes = _planes(node, x, weights.shape[2], 0)
    first, *others = (
        _convolve(flat, plane, weights[:, :, tap], None if tap else bias) for tap, plane in enumerate(planes)
    )
    return sum(others, first).reshape((x.shape[0], -1, *first.shape[1:])).swapaxes(1, 2)


def _pool_volume(node: OnnxNode, x: View) -> View:
    if node.kind != "MaxPool" and any(node.get("pads", ())) and not node.get("count_include_pad"):
        raise Unconvertible("an average over three axes must count its padding")
    flat, planes = _planes(node, x, node.get("kernel_shape")[0], _LOWEST * (node.kind == "MaxPool"))
    plane = reduce(partial(binary, "MAXIMUM" if node.kind == "MaxPool" else "ADD"), planes)
    pooled = _pool(flat, plane) * (1 if node.kind == "MaxPool" else 1 / len(planes))
    return pooled.reshape((x.shape[0], -1, *pooled.shape[1:])).swapaxes(1, 2)


def _convolve_transposed(node: OnnxNode, x: View, given: Value, bias: Value | None = None) -> View:
    weights, image, axes = fixed(given, "weights"), as_image(x), x.ndim - 2
    if (groups := node.get("group", 1)) > 1:
        settings = {entry.name: node.get(entry.name) for entry in node.proto.attribute} | {"group": 1}
        biases = [None] * groups if bias is None else np.split(fixed(bias, "bias"), groups)
        parts = (x.take(channels, 1) for channels in np.split(np.arange(len(weights)), groups))
        each = partial(_convolve_transposed, OnnxNode.made(node.kind, **settings))
        return concatenate(list(map(each, parts, np.split(weights, groups), biases)), 1)
    if max(node.get("dilations", [1])) > 1 or node.get("auto_pad", "").startswith("SAME"):
        raise Unconvertible("a transposed convolution has no dilation or automatic padding on a microcontroller")
    strides, kernel = (np.array([1, *values][-2:]) for values in (node.get("strides", [1]), weights.shape[2:]))
    before, after = np.reshape(node.get("pads", [0] * 2 * axes), (2, -1))
    extra = node.get("output_padding", [0] * axes)
    whole = (np.array([1, *x.shape[2:]][-2:]) - 1) * strides + kernel + [0, *extra][-2:]
    shape = np.array([x.shape[0], *whole, weights.shape[1]])
    weights = weights.reshape(*weights.shape[:2], *kernel).transpose(1, 2, 3, 0)
    operands = [shape, weights, image, np.zeros(len(weights)) if bias is None else fixed(bias, "bias")]
    options = make_options("TransposeConv", padding=Padding.VALID, strideH=int(strides[0]), strideW=int(strides[1]))
    result = from_image(x, x.writer.emit("TRANSPOSE_CONV", operands, shape.tolist(), options))  # type: ignore[arg-type]
    return result.pad([(0, 0), (0, 0), *zip(-before, -after, strict=True)])


def _pool(node: OnnxNode, x: View) -> View:
    if x.ndim == 5:
        return _pool_volume(node, x)
    image, window, is_max = as_image(x), _Window(node, x, node.get("kernel_shape")), node.kind == "MaxPool"
    if (window.dilations > 1).any():
        if not is_max:
            raise Unconvertible("an average pool has no dilation on a microcontroller")
        pooled = x.writer.view(window.padded(image, x, _LOWEST))
        for axis, (reach, rate, stride, count) in enumerate(
            zip(window.reach, window.dilations, window.strides, window.outputs, strict=True), 1
        ):
            taps = (pooled.slice(axis, range(tap, tap + count * stride, stride)) for tap in range(0, reach, rate))
            pooled = reduce(partial(binary, "MAXIMUM"), taps)
        return from_image(x, pooled.stored())
    counts = [window.counts(axis, with_padding=bool(node.get("count_include_pad"))) for axis in (0, 1)]
    ignores_padding = is_max or all((counts[axis] == window.counts(axis, with_padding=False)).all() for axis in (0, 1))
    same = window.is_padded and window.is_same and ignores_padding
    if not same:
        image = window.padded(image, x, _LOWEST * is_max)
    height, width = window.kernel.tolist()
    options = window.options(
        "Pool2D", filterHeight=height, filterWidth=width, padding=Padding.SAME if same else Padding.VALID
    )
    kind = "MAX_POOL_2D" if is_max else "AVERAGE_POOL_2D"
    pooled = x.writer.view(x.writer.emit(kind, [image], window.shape(x, x.shape[1]), options))
    if not (same or is_max):  # the pool has counted every zero
        pooled = pooled * (height / counts[0])[:, None, None] * (width / counts[1])[:, None]
    return from_image(x, pooled.tensor)


def _power_pool(node: OnnxNode, x: View) -> View:
    powers, exponent = power(x.apply("ABS"), node.get("p", 2)), 1 / node.get("p", 2)
    if node.kind == "GlobalLpPool":
        return power(powers.reduce("SUM", range(2, x.ndim)), exponent)
    settings = {entry.name: node.get(entry.name) for entry in node.proto.attribute}
    means = _pool(OnnxNode.made("AveragePool", count_include_pad=1, **settings), powers)
    return power(means * math.prod(node.get("kernel_shape")), exponent)


def _attend(
    node: OnnxNode, query: View, key: View, value: View, mask: Value | None = None, *past: Value | None
) -> View:
    if past or node.get("softcap"):
        raise Unconvertible("it caps its scores, or keeps the keys of earlier calls")

    def by_head(x: View, heads: str) -> View:
        return x.reshape((*x.shape[:2], node.get(heads), -1)).swapaxes(1, 2) if x.ndim == 3 else x

    heads, key, value = by_head(query, "q_num_heads"), by_head(key, "kv_num_heads"), by_head(value, "kv_num_heads")
    shared = np.arange(heads.shape[1]) // (heads.shape[1] // key.shape[1])
    scores = matmul(heads, key.take(shared, 1).swapaxes(2, 3)) * node.get("scale", heads.shape[3] ** -0.5)
    for allowed in (mask, np.tri(scores.shape[2], scores.shape[3]) > 0 if node.get("is_causal") else None):
        if allowed is not None:
            added = np.where(fixed(allowed, "mask"), 0, MASKED) if allowed.dtype == bool else allowed
            scores += added if isinstance(added, View) else np.maximum(added, MASKED)
    result = matmul(softmax(scores, -1), value.take(shared, 1))
    return result.swapaxes(1, 2).reshape((*query.shape[:2], -1)) if query.ndim == 3 else result


def _gemm(node: OnnxNode, left: Value, right: Value, bias: Value | None = None) -> View:
    left, right = (
        value.swapaxes(0, 1) if node.get(flag) else value for value, flag in ((left, "transA"), (right, "transB"))
    )
    if (
        isinstance(left, View)
        and isinstance(right, np.ndarray)
        and isinstance(bias, np.ndarray)
        and bias.shape == right.shape[1:]
    ):
        return dense(left, right.T * node.get("alpha", 1.0), bias * node.get("beta", 1.0))
    product = matmul(left, right) * node.get("alpha", 1.0)
    return product if bias is None else product + bias * node.get("beta", 1.0)


def _einsum(node: OnnxNode, *operands: Value) -> View:
    """One operand is summed and transposed. Two are a batch of matrix products."""
    given, arrow, wanted = node.get("equation").replace(" ", "").partition("->")
    terms = given.split(",")
    spare = max(value.ndim - len(term) + 3 if "..." in term else 0 for term, value in zip(terms, operands, strict=True))
    digits = "0123456789"[:spare]
    terms = [
        term.replace("...", digits[spare - (value.ndim - len(term) + 3) :])
        for term, value in zip(terms, operands, strict=True)
    ]
    wanted = (
        wanted.replace("...", digits)
        if arrow
        else digits + "".join(sorted(x for x in given if x.isalpha() and given.count(x) == 1))
    )
    if len(terms) > 2 or any(len(set(term)) < len(term) for term in terms):
        raise Unconvertible("an einsum may have two operands at most, and no diagonal")
    lengths = {
        letter: size
        for term, value in zip(terms, operands, strict=True)
        for letter, size in zip(term, value.shape, strict=True)
    }

    def grouped(place: int, *groups: str) -> Value:
        value, term = operands[place], terms[place]
        lone = [axis for axis, letter in enumerate(term) if letter not in "".join(groups)]
        value = value.reduce("SUM", lone) if isinstance(value, View) else value.sum(tuple(lone), keepdims=True)
        order = [term.index(letter) for letter in "".join(groups)] + lone
        return value.transpose(order).reshape([math.prod(lengths[letter] for letter in group) for group in groups])

    if len(terms) == 1:
        return grouped(0, *wanted)  # type: ignore[return-value]
    batch, rows, columns = (
        "".join(letter for letter in wanted if (letter in terms[0], letter in terms[1]) == where)
        for where in ((True, True), (True, False), (False, True))
    )
    summed = "".join(letter for letter in terms[0] if letter in terms[1] and letter not in wanted)
    product, letters = (
        matmul(grouped(0, batch, rows, summed), grouped(1, batch, summed, columns)),
        batch + rows + columns,
    )
    return product.reshape([lengths[letter] for letter in letters]).transpose(
        [letters.index(letter) for letter in wanted]
    )


def _fourier_basis(node: OnnxNode, length: int, *, onesided: int) -> np.ndarray:
    """(2 * bins, length): the real parts, then the imaginary ones."""
    bins = length // 2 + 1 if node.get("onesided", onesided) else length
    angles = -2 * np.pi / length * np.outer(np.arange(bins), np.arange(length))
    return np.concatenate([np.cos(angles), np.sin(angles)])


def _stft(node: OnnxNode, signal: View, hop: Value, window: Value | None = None, length: Value | None = None) -> View:
    """A strided convolution, which every runtime has, and which streams."""
    if signal.ndim == 3 and signal.shape[2] > 1:
        raise Unconvertible("it transforms a complex signal")
    taper = np.ones(fixed(length, "frame length").item()) if window is None else fixed(window, "window")
    basis, step = _fourier_basis(node, len(taper), onesided=1) * taper, fixed(hop, "hop").item()
    strided = OnnxNode.made("Conv", strides=[step])
    spectrum = _convolve(strided, signal.reshape((signal.shape[0], 1, -1)), basis[:, None], name=SPECTRUM)
    return spectrum.reshape((signal.shape[0], 2, len(basis) // 2, -1)).transpose((0, 3, 2, 1))


def _dft(node: OnnxNode, signal: View, length: Value | None = None, given: Value | None = None) -> View:
    axis = (
        node.get("axis", -2 if node.opset >= 20 else 1) if given is None else fixed(given, "axis").item()
    ) % signal.ndim
    if signal.shape[-1] > 1 or node.get("inverse"):
        raise Unconvertible("it transforms a complex signal")
    real = signal.reshape(signal.shape[:-1]).swapaxes(axis, -1)
    basis = _fourier_basis(node, real.shape[-1] if length is None else fixed(length, "length").item(), onesided=0)
    basis = np.pad(basis, [(0, 0), (0, real.shape[-1])])[:, : real.shape[-1]]
    spectrum = dense(real, basis, name=SPECTRUM).reshape((*real.shape[:-1], 2, -1))
    return spectrum.swapaxes(-1, -2).swapaxes(axis, -2)


LOWERINGS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("MaxPool", "AveragePool"), _pool),
    **dict.fromkeys(("LpPool", "GlobalLpPool"), _power_pool),
    "Attention": _attend,
    "Conv": _convolve,
    "ConvTranspose": _convolve_transposed,
    "DFT": _dft,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "MatMul": lambda node, left, right: matmul(left, right),
    "STFT": _stft,
}
