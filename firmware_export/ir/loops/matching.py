"""Find the steps of an unrolled loop: sets of nodes of one form, each reading the one before.

Steps may differ in their scales and constants, and in which index of a sequence they slice out.
"""

import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from firmware_export.ir.formulas import Formula, Operand, parts
from firmware_export.ir.network import (
    Convolution,
    Copy,
    Gather,
    Map,
    Network,
    Node,
    Pool,
    Reduce,
    Reshape,
    Scan,
    Value,
)

LEAST_STEPS = 3
_MOST_CANDIDATES = 200  # nodes that are tried as the end of the next step


class IrregularError(Exception):
    """These nodes are no loop."""


@dataclass
class UnrolledStep:
    nodes: list[Node]  # in order of execution. Those at one position in all steps have one role
    brought: list[Value]  # what it reads from outside, apart from constants


@dataclass
class Unrolled:
    steps: list[UnrolledStep]
    operands: list[
        list[tuple[str, int]]
    ]  # for each role: ("role", n), ("brought", n) or ("constant", 0) for each input
    carried: dict[int, int]  # which role of the step before gives each brought value. The others stay the same


class Matcher:
    def __init__(self, network: Network) -> None:
        self.network, self.writers, self.form = network, network.writers(), cache(_form)
        self.operands: list[list[tuple[str, int]]] = []
        self.forms: list[Hashable] = []

    def find_steps(self, layers: list[Node]) -> Unrolled:
        """A step is what lies between the inputs of two layers that share their weights."""
        if len(layers) < LEAST_STEPS:
            raise IrregularError
        ends = [self._origin(layer.inputs[0]) for layer in layers]
        middle, seen = max(len(ends) // 2, 2), set[Node]()
        for end in ends[: middle + 1]:
            pattern = list(self._unseen_before(end, seen))
        self._learn(pattern)
        earlier, later = self._match(ends[middle - 1]), self._match(ends[middle])
        if not (earlier and later):
            raise IrregularError
        roles = {node.output: role for role, node in enumerate(earlier.nodes)}
        carried = {slot: roles[value] for slot, value in enumerate(later.brought) if value in roles}
        last_role = [slot for slot, role in carried.items() if role == len(pattern) - 1]
        if not (last_role and _follows(earlier, later, carried)):
            raise IrregularError
        steps = [earlier, later]
        while (step := self._match(steps[0].brought[last_role[0]])) and _follows(step, steps[0], carried):
            steps.insert(0, step)
        candidates = [node for node in self.network.nodes if self.form(node) == self.forms[-1]]
        places = {node: place for place, node in enumerate(candidates)}
        while True:
            start = places[steps[-1].nodes[-1]] + 1
            matches = (self._match(node.output) for node in candidates[start : start + _MOST_CANDIDATES])
            if not (step := next((step for step in matches if step and _follows(steps[-1], step, carried)), None)):
                break
            steps.append(step)
        if len(steps) < LEAST_STEPS or len({node for step in steps for node in step.nodes}) < len(steps) * len(pattern):
            raise IrregularError
        self._add_followers(steps)
        return Unrolled(steps, self.operands, carried)

    def _origin(self, value: Value) -> Value:
        """What a value is only a view or a requantised copy of."""
        while isinstance(node := self.writers.get(value), Reshape | Map) and len(node.inputs) == 1:
            value = node.inputs[0]
        return value

    def _unseen_before(self, end: Value, seen: set[Node]) -> Iterator[Node]:
        """The nodes that `end` depends on, each after its own inputs."""
        pending: list[Value | Node] = [end]
        while pending:
            item = pending.pop()
            if isinstance(item, Node):
                yield item
            elif (node := self.writers.get(item)) and node not in seen:
                seen.add(node)
                pending += [node, *reversed(node.inputs)]

    def _learn(self, pattern: list[Node]) -> None:
        if not pattern:
            raise IrregularError
        roles, slots = {node.output: role for role, node in enumerate(pattern)}, dict[Value, int]()

        def refer(value: Value) -> tuple[str, int]:
            if value.data is not None:
                return "constant", 0
            return ("role", roles[value]) if value in roles else ("brought", slots.setdefault(value, len(slots)))

        self.operands = [list(map(refer, node.inputs)) for node in pattern]
        self.forms = list(map(self.form, pattern))

    def _match(self, end: Value) -> UnrolledStep | None:
        """The step that ends in this value, if the nodes before it have the learnt form."""
        bound, nodes = {("role", len(self.forms) - 1): end}, []
        for role in reversed(range(len(self.forms))):
            node = self.writers.get(bound["role", role])
            if node is None or self.form(node) != self.forms[role]:
                return None
            for reference, value in zip(self.operands[role], node.inputs, strict=True):
                if (
                    value.data is None
                    if reference[0] == "constant"
                    else not _same(bound.setdefault(reference, value), value)
                ):
                    return None
            nodes.append(node)
        return UnrolledStep(nodes[::-1], [bound[key] for key in sorted(bound) if key[0] == "brought"])

    def _add_followers(self, steps: list[UnrolledStep]) -> None:
        """Take in what is done to every step's results alike, though the next step does not depend on it."""
        places = {node.output: (time, role) for time, step in enumerate(steps) for role, node in enumerate(step.nodes)}
        while True:
            found: dict[Hashable, dict[int, Node]] = {}
            for node in self.network.nodes:
                read = [places.get(value) for value in node.inputs if value.data is None]
                times = {place and place[0] for place in read}
                if node.output not in places and len(times) == 1 and (time := times.pop()) is not None:
                    operands = tuple(("role", places[v][1]) if v in places else ("constant", 0) for v in node.inputs)
                    found.setdefault((self.form(node), operands, _windows(node)), {})[time] = node
            complete = {key: nodes for key, nodes in found.items() if len(nodes) == len(steps)}
            if not complete:
                return
            for (_, operands, _), nodes in complete.items():  # type: ignore[misc]
                self.operands.append(list(operands))
                for time, node in nodes.items():
                    places[node.output] = time, len(steps[time].nodes)
                    steps[time].nodes.append(node)


def _same(first: Value, second: Value) -> bool:
    """Converters may give each reader of a first state a constant of its own."""
    if first.data is None or second.data is None:
        return first is second
    return np.array_equal(first.data, second.data)


def _follows(earlier: UnrolledStep, later: UnrolledStep, carried: dict[int, int]) -> bool:
    return all(
        value is (earlier.nodes[carried[slot]].output if slot in carried else earlier.brought[slot])
        for slot, value in enumerate(later.brought)
    )


def _windows(node: Node) -> Hashable:
    return tuple(node.windows) if isinstance(node, Copy) else None


def _form(node: Node) -> Hashable:
    """Equal for nodes that one node can stand for in a loop."""
    details: Hashable = id(node)
    if isinstance(node, Map):
        details = _formula_form(node.formula, lambda term: (np.shape(term), type(term).__name__))
    elif isinstance(node, Convolution):
        details = node.windows, node.raw, node.weights.dtype, hash(node.weights.tobytes())
    elif isinstance(node, Copy) and node.is_slice:
        kept = zip(node.windows[0], node.output.shape, strict=True)
        details = tuple(window if length > 1 else replace(window, before=0) for window, length in kept)
    elif isinstance(node, Copy):
        details = node.order, tuple(node.windows), node.fill
    elif isinstance(node, Reduce):
        details = node.kind, node.limits, _formula_form(node.finish, lambda term: term)
    elif isinstance(node, Pool):
        details = node.kind, node.limits, node.windows
    elif isinstance(node, Scan):
        details = node.kind, node.axis, *(np.asarray(setting).tobytes() for setting in node.settings.values())
    elif isinstance(node, Reshape | Gather):
        details = getattr(node, "axis", None)
    return type(node), details, *((value.shape, value.dtype) for value in itertools.chain(node.inputs, node.outputs))


def _formula_form(formula: Formula, describe: Callable[[Any], Hashable]) -> Hashable:
    numbers = {part: number for number, part in enumerate(parts(formula))}
    return tuple(
        part.position
        if isinstance(part, Operand)
        else (part.operation, *(numbers[t] if isinstance(t, Formula) else (describe(t),) for t in part.terms))
        for part in numbers
    )
