"""Chooses 8 or 16 bits for each layer: 8, unless that harms the outputs."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from lowasc.conversion.draft import Draft, Operator
from lowasc.conversion.rewrites.folding import LAYERS
from lowasc.conversion.roles import KEEP_SCALE, statistics
from lowasc.errors import listed
from lowasc.export.integers.grids import ScaleGroups
from lowasc.export.integers.quantising import INPUTS, OUTPUTS, Plan, quantise
from lowasc.options import bits_of_kernel

Error = Callable[[Draft], float]  # how far a graph's outputs stray

_CLOSELY_TRIED = 8  # of the layers that err most: how much of that more bits would mend
_ENDS = {INPUTS: "the input", OUTPUTS: "the output"}


@dataclass(frozen=True)
class Planner:
    draft: Draft
    groups: ScaleGroups
    operators: Sequence[Operator]  # those to make integer
    float_inputs: bool = False

    def plain(self, bits: int) -> dict[Operator | str, int]:
        plan = dict.fromkeys([*self.operators, OUTPUTS, *[INPUTS] * (not self.float_inputs)], max(bits, 8))
        plan |= {
            operator: bits_of_kernel(math.prod(self.draft.shape(operator.inputs[1])), bits)
            for operator in self.operators
            if self.draft.kind(operator) in LAYERS
        }
        return plan | {operator: 16 for operator in statistics(self.draft) if operator in plan}

    def write(self, plan: Plan) -> Draft:
        return quantise(self.draft, self.groups, plan)

    def wider(self, plan: Plan, error: Error) -> Iterator[Plan]:
        """Plans that spend ever more bits, first where they help most."""
        yield from self._raised(plan, error, 4)
        plan = {part: max(bits, 8) for part, bits in plan.items()}
        yield from self._raised(plan, error, 8)
        # The powers of a spectrum span more than 16 bits, until their logarithm is taken.
        if logarithms := [operator for operator in self.operators if self.draft.kind(operator) == "LOG"]:
            floating = dict.fromkeys([INPUTS, *self.draft.ancestors(logarithms[0].outputs)], 32)
            yield (plan := {**plan, **floating})
            yield from self._raised(plan, error, 8)

    def _raised(self, plan: Plan, error: Error, least: int) -> Iterator[Plan]:
        """Plans with ever more layers at twice `least` bits, from the one that gains most when it alone is rounded."""
        layers: dict[str, list[Operator | str]] = defaultdict(list)
        for part, bits in plan.items():
            if bits < 32 and (isinstance(part, str) or self.draft.kind(part) not in KEEP_SCALE):
                layers[_ENDS[part] if isinstance(part, str) else part.layer].append(part)

        def alone(parts: list[Operator | str], bits: int) -> float:
            """The squared error with only these rounded. The outputs are integers only after an integer operator."""
            makers = filter(None, map(self._last_rounding, self.draft.graph.outputs)) if parts == [OUTPUTS] else ()
            rounded = dict.fromkeys(makers, 16) | {part: max(plan[part], bits) for part in parts}
            return error(self.write(rounded)) ** 2

        gains = {name: alone(parts, least) for name, parts in layers.items() if least in map(plan.get, parts)}
        for name in sorted(gains, key=gains.__getitem__)[-_CLOSELY_TRIED:]:
            gains[name] -= alone(layers[name], 2 * least)
        ranked, count = sorted(gains, key=gains.__getitem__, reverse=True), 0
        while count < len(ranked):
            count += max(count // 2, 1)
            yield {**plan, **{part: max(plan[part], 2 * least) for name in ranked[:count] for part in layers[name]}}

    def last_rounded(self) -> list[int]:
        """The tensors that set the scales of the outputs."""
        return [maker.outputs[0] for maker in map(self._last_rounding, self.draft.graph.outputs) if maker]

    def _last_rounding(self, tensor: int) -> Operator | None:
        while (maker := self.draft.producer(tensor)) and self.draft.kind(maker) in KEEP_SCALE:
            tensor = maker.inputs[0]
        return maker

    def notes(self, plan: Plan, bits: int) -> Iterator[str]:
        def named(parts: Sequence[Operator | str]) -> str:
            return listed(
                dict.fromkeys(_ENDS[part] if isinstance(part, str) else repr(part.layer) for part in parts), limit=8
            )

        plain = self.plain(bits)
        if normalising := [part for part in plan if plain[part] > max(bits, 8) and plan[part] == 16]:
            yield f"normalisations find their statistics in 16 bits: {named(normalising)}"
        if eight := [part for part in plan if plan[part] > plain[part] == 4]:
            yield f"4 bits harm these layers, so their weights have 8: {named(eight)}"
        if raised := [part for part in plan if plan[part] == 16 > plain[part]]:
            yield f"8 bits harm these layers, so their activations have 16: {named(raised)}"
        if floating := [part for part in plan if plan[part] == 32 and not isinstance(part, str)]:
            yield f"even 16 bits harm all before the logarithm, so it is float32, with the input: {named(floating)}"
