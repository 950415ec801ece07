"""Integer forms of the operators that lack one on LiteRT or on TFLite Micro."""

import math

import numpy as np

from lowasc.conversion.draft import Draft, Operator
from lowasc.conversion.functions import softmax
from lowasc.conversion.rewrites.spelling import Spelling, spell
from lowasc.conversion.tidy import rewrite
from lowasc.conversion.views import Value, View, binary
from lowasc.export.integers.ranges import Ranges

_STAGE = 128  # the ratio of values over which an 8-bit RSQRT is a fair first guess
_PLAIN = 4  # the ratio over which it is within a percent
_HEADROOM = 1.3
_DROWNED = 12  # nats under the largest input, where a softmax gives nothing even in 16 bits


def _gelu(operator: Operator, x: View) -> View:
    """Within 5e-4 of the exact one."""
    bounded = binary("MINIMUM", binary("MAXIMUM", x, -5), 5)
    return x * (bounded * (bounded * bounded * 0.0713548 + 1.5957691)).apply("LOGISTIC")


_WIDE_FORMS: dict[str, Spelling] = {
    "GELU": _gelu,
    "HARD_SWISH": lambda operator, x: x * (x + 3).apply("RELU6") * (1 / 6),
    "PRELU": lambda operator, x, slopes: x.apply("RELU") + binary("MINIMUM", x, 0) * slopes,
}


def spell_before_calibrating(draft: Draft, within: list[Operator], *, bits: int) -> None:
    forms: dict[str, Spelling] = {"LOG_SOFTMAX": lambda operator, x: softmax(x, -1).apply("LOG")}
    _spell_all(draft, within, forms | (_WIDE_FORMS if bits == 16 else {}))


def spell_with_ranges(draft: Draft, within: list[Operator], ranges: Ranges) -> None:
    """Roots and quotients come from the one 8-bit RSQRT that the runtimes share. `ranges` gains the new tensors."""

    def bounded(view: View, high: float, low: float = 0) -> View:
        ranges[view.tensor] = (low, high)
        return view

    def inverse_root(v: View, low: float, high: float) -> View:
        """Each 8-bit root corrects the one before, and a step of Newton's method in 16 bits corrects the last."""

        def guess(values: View, floor: float) -> View:
            return bounded(binary("MAXIMUM", values, floor).apply("RSQRT"), floor**-0.5)

        def misfit(root: View) -> View:  # 1 if the root is right
            return bounded(bounded(v * root, _HEADROOM * high**0.5) * root, _HEADROOM)

        low = max(low / _HEADROOM, high / _STAGE**2)
        root = guess(v, floor := max(low, high / _STAGE))
        if low < floor:
            root = bounded(root * guess(misfit(root), low / floor), low**-0.5)
        correction = bounded(bounded(misfit(root) * -0.5, 0, -_HEADROOM / 2) + 1.5, 1.5)
        return bounded(root * correction, low**-0.5)

    def refined(operator: Operator, v: View) -> View | None:
        low, high = ranges[operator.outputs[0]][1] ** -2, ranges[v.tensor][1]
        if high > _PLAIN * low:
            return inverse_root(v, low, high)
        bounded(v, _HEADROOM * high)
        ranges[operator.outputs[0]] = (0, _HEADROOM * low**-0.5)
        return None

    def root(operator: Operator, v: View) -> View:
        low, high = ranges[v.tensor]
        return v * inverse_root(v, low, high or 1)

    def quotient(operator: Operator, dividend: Value, divisor: Value) -> View | None:
        if not isinstance(divisor, View) or divisor.tensor not in ranges:
            return None
        low, high = ranges[divisor.tensor]
        if low < 0 < high:  # by way of its square, which has one sign
            high = max(-low, high) ** 2
            inverse = inverse_root(bounded(divisor * divisor, high), 0, high)
            top = ranges[inverse.tensor][1]
            return binary("MUL", bounded(bounded(divisor * inverse, 1, -1) * inverse, top, -top), dividend)
        sign, (low, high) = math.copysign(1, low + high), sorted((abs(low), abs(high)))
        inverse = inverse_root(bounded(divisor * sign, high), low, high)
        top = ranges[inverse.tensor][1] ** 2
        reciprocal = bounded(inverse * inverse, top)
        return binary("MUL", reciprocal if sign > 0 else bounded(-reciprocal, 0, -top), dividend)

    for operator in within:
        if draft.kind(operator) == "SOFTMAX":
            _soften_mask(draft, operator, ranges)
    _spell_all(draft, within, {"RSQRT": refined, "SQRT": root, "DIV": quotient})


def _soften_mask(draft: Draft, operator: Operator, ranges: Ranges) -> None:
    """An attention mask adds minus infinity, which leaves no integer for the rest. Much less has the same effect."""
    tensor = operator.inputs[0]
    while step := draft.private_producer(tensor, "RESHAPE", "TRANSPOSE"):
        tensor = step.inputs[0]
    if (masking := draft.private_producer(tensor, "ADD")) is None:
        return
    for place, operand in enumerate(masking.inputs):
        if (mask := draft.constant(operand)) is not None and masking.inputs[1 - place] in ranges:
            low, high = ranges[masking.inputs[1 - place]]
            if mask.min() < (floor := min(mask.max(), 0) - (high - low) - _DROWNED):
                masking.inputs[place] = draft.add_constant("mask", np.maximum(mask, floor, dtype=np.float32))
                ranges[tensor] = (low + floor, ranges[tensor][1])


def _spell_all(draft: Draft, within: list[Operator], forms: dict[str, Spelling]) -> None:
    chosen = {operator for operator in within if draft.kind(operator) in forms}
    rewrite(draft, [lambda draft, operator: operator in chosen and spell(draft, operator, forms[draft.kind(operator)])])
