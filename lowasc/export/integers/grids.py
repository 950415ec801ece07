"""Which tensors share a scale, and over what range."""

import math
from collections import defaultdict
from typing import NamedTuple

from lowasc.conversion.draft import ABSENT, Draft, Operator
from lowasc.conversion.roles import KEEP_SCALE, WEIGHTED
from lowasc.export.integers.ranges import Ranges

_WIDE_HEADROOM = 1.5  # for louder clips than calibration saw; 16 bits can spare it
# Beyond these its output is as good as constant, so a tensor that only such an operator reads needs no more.
_SATURATION = {"RELU": (0, math.inf), "RELU6": (0, 6), "LOGISTIC": (-8, 8), "TANH": (-4, 4)}
_NEVER_SEEN = -1e29
_LEAST_SPAN = 0.01  # of their inputs, for the kernels' fixed-point multipliers


class IntegerGrid(NamedTuple):
    """A real value is scale * (stored value - zero)."""

    bits: int
    scale: float = 0.0
    zero: int = 0

    @classmethod
    def over(cls, low: float, high: float, bits: int, *, least_scale: float = 0.0) -> "IntegerGrid":
        low, high = min(low, 0), max(high, 0)
        if bits == 16:
            return cls(16, max(max(-low, high) / 32767 or 1e-7, least_scale))
        scale = max((high - low) / 255 or 1e-5, least_scale)
        return cls(8, scale, round(-128 - low / scale))


FLOAT = IntegerGrid(32)
# The kernels fix the grids of these outputs.
FIXED = {
    **{(kind, 8): IntegerGrid(8, 1 / 256, -128) for kind in ("LOGISTIC", "SOFTMAX")},
    ("TANH", 8): IntegerGrid(8, 1 / 128),
    **{(kind, 16): IntegerGrid(16, 1 / 32768) for kind in ("LOGISTIC", "SOFTMAX", "TANH")},
}


class ScaleGroups:
    """Tensors share a scale across an operator that only moves values, and between the steps of a recurrent layer."""

    def __init__(self, draft: Draft, ranges: Ranges) -> None:
        self._draft = draft
        self._members: dict[int, list[int]] = {}
        self._tie_steps()
        for operator in draft.operators:
            if draft.kind(operator) in KEEP_SCALE:
                for tensor in self._floats(operator):
                    if draft.constant(tensor) is None:
                        self._join(tensor, operator.outputs[0])
        self._spans: dict[int, list[float]] = defaultdict(lambda: [0.0, 0.0])
        self._makers: dict[int, set[str]] = defaultdict(set)
        for tensor in {
            tensor for operator in draft.operators for tensor in (*self._floats(operator), *operator.outputs)
        }:
            maker = draft.producer(tensor)
            if (values := draft.constant(tensor)) is not None:
                self._widen(tensor, values.min(), values.max())
            elif maker is not None and draft.kind(maker) in KEEP_SCALE:
                if draft.kind(maker) in ("CONCATENATION", "PADV2", "MAXIMUM", "MINIMUM"):
                    self._hold_constants(maker)
            elif tensor in ranges:
                self._makers[self.of(tensor)].add(draft.kind(maker) if maker else "")
                self._widen(tensor, *self._needed(tensor, *ranges[tensor]))

    def of(self, tensor: int) -> int:
        """A number that the tensors of one group share."""
        return self._members.get(tensor, [tensor])[0]

    def grid(self, tensor: int, bits: int, *, least_scale: float = 0.0) -> IntegerGrid:
        group = self.of(tensor)
        fixed, (low, high) = {FIXED.get((kind, bits)) for kind in self._makers[group]}, self._spans[group]
        if len(fixed) == 1 and (grid := fixed.pop()) and -(grid.zero == 0) <= low and high <= 1:
            return grid
        headroom = _WIDE_HEADROOM if bits == 16 and self._makers[group] else 1
        return IntegerGrid.over(low * headroom, high * headroom, bits, least_scale=least_scale)

    def _widen(self, tensor: int, low: float, high: float) -> None:
        span = self._spans[self.of(tensor)]
        span[:] = min(span[0], float(low)), max(span[1], float(high))

    def _needed(self, tensor: int, low: float, high: float) -> tuple[float, float]:
        kinds = {self._draft.kind(operator) for operator in self._draft.consumers(tensor)}
        if kinds & {"LOGISTIC", "TANH", "SOFTMAX"}:
            high = max(high, _LEAST_SPAN)
        if len(kinds) == 1 and tensor not in self._draft.graph.outputs and (limits := _SATURATION.get(kinds.pop())):
            return max(low, limits[0]), min(high, limits[1])
        return low, high

    def _hold_constants(self, operator: Operator) -> None:
        """A constant that reaches the output must fit its grid. The padding of a max pool never gets further."""
        kind = self._draft.kind(operator)
        for tensor in self._floats(operator):
            if (values := self._draft.constant(tensor)) is not None and values.min() > _NEVER_SEEN:
                low, high = values.min() * (kind != "MAXIMUM"), values.max() * (kind != "MINIMUM")
                self._widen(operator.outputs[0], low, high)

    def _floats(self, operator: Operator) -> list[int]:
        layer = WEIGHTED.get(self._draft.kind(operator))
        inputs = [operator.inputs[layer.source]] if layer else operator.inputs
        return [tensor for tensor in inputs if tensor != ABSENT and self._draft.is_float32(tensor)]

    def _join(self, first: int, second: int) -> None:
        larger, smaller = sorted((self._members.setdefault(end, [end]) for end in (first, second)), key=len)[::-1]
        if larger is not smaller:
            larger += smaller
            self._members.update(dict.fromkeys(smaller, larger))

    def _tie_steps(self) -> None:
        """Layers that share weights are one layer at two steps, and so are the like operators around them."""
        draft, pairs = self._draft, []
        latest: dict[object, Operator] = {}

        def signature(operator: Operator) -> object:
            layer = WEIGHTED.get(kind := draft.kind(operator))
            return kind, tuple(draft.shape(operator.outputs[0])), layer and operator.inputs[layer.weights]

        for operator in draft.operators:
            if draft.kind(operator) in WEIGHTED:
                if (key := signature(operator)) in latest:
                    pairs.append((latest[key], operator))
                latest[key] = operator
        seen = set()
        while pairs:
            first, second = pair = pairs.pop()
            if first is second or pair in seen:
                continue
            seen.add(pair)
            ends = zip((*self._floats(first), *first.outputs), (*self._floats(second), *second.outputs), strict=False)
            for one, other in ends:
                if one == other:
                    continue
                self._join(one, other)
                makers = draft.producer(one), draft.producer(other)
                if all(makers) and signature(makers[0]) == signature(makers[1]):
                    pairs.append(makers)
            later = list(draft.consumers(second.outputs[0]))
            for reader in draft.consumers(first.outputs[0]):
                if twin := next((other for other in later if signature(other) == signature(reader)), None):
                    later.remove(twin)
                    pairs.append((reader, twin))
