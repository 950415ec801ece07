"""Cheaper forms of element-wise nodes that give the same results: tables, linear sums and fused formulas."""

import itertools
from dataclasses import replace

import numpy as np

from firmware_export.ir.evaluation import result_of
from firmware_export.ir.formulas import A, B, Formula, apply, clamped, evaluate, looked_up, operand, substituted
from firmware_export.ir.network import LinearSum, Map, Network, Node, Value, type_limits
from firmware_export.ir.rewriting import Neighbours, rewrite

_MOST_FUSED_INPUTS = 6  # more pointers than this do not stay in registers


def all_levels(value: Value) -> np.ndarray:
    """The 256 stored values of an 8-bit tensor, in ascending order."""
    return (np.arange(256) + int(type_limits(value.dtype)[0])).astype(value.dtype)


def _is_byte(value: Value) -> bool:
    return value.dtype.kind in "iu" and value.dtype.itemsize == 1


def tabulate(network: Network) -> None:
    """Several nodes from one 8-bit value to another become one table, even if they pass through floats."""
    known: dict[Value, tuple[Value, np.ndarray]] = {}  # of which 8-bit value each is a function, and its results

    def rule(node: Node, _: Neighbours) -> list[Node] | None:
        if not isinstance(node, Map):
            return None
        roots, operands = set(), []
        for value in node.inputs:
            if value.data is not None and value.size == 1:
                operands.append(value.data.ravel())
            elif value in known or (value.data is None and _is_byte(value)):
                root, results = known.get(value) or (value, all_levels(value))
                roots.add(root)
                operands.append(results)
            else:
                return None
        if len(roots) != 1 or (table := result_of(node, operands)) is None:
            return None
        known[node.output] = (root := roots.pop()), table
        if not _is_byte(node.output) or known.keys().isdisjoint(node.inputs):
            return None
        formula, limits = looked_up(table, root.dtype), type_limits(table.dtype)
        return [Map(name=node.name, inputs=[root], output=node.output, formula=formula, limits=limits)]

    rewrite(network, rule)


def fuse_maps(network: Network) -> None:
    """A result that one other element-wise node reads is not stored. Bytes are, since they have kernels in assembly."""

    places = {node.output: place for place, node in enumerate(network.nodes)}

    def suits(inner: Map, node: Map) -> bool:
        """The inner node's inputs are then kept for longer, which must not cost RAM."""
        value, held = inner.output, sum(source.nbytes for source in inner.inputs if source.data is None)
        free = held <= value.nbytes or places[value] + 1 == places[node.output]
        return free and value.shape == node.output.shape and value.dtype.name in ("float32", "int16")

    def rule(node: Node, neighbours: Neighbours) -> list[Node] | None:
        if not isinstance(node, Map):
            return None
        inputs: list[Value] = []

        def read(value: Value) -> Formula:
            inputs.extend([value] * (value not in inputs))
            return operand(inputs.index(value))

        terms, room = [], _MOST_FUSED_INPUTS - len(node.inputs)
        for value in node.inputs:
            inner = neighbours.writers.get(value)
            if isinstance(inner, Map) and room > 0 and len(neighbours.readers[value]) == 1 and suits(inner, node):
                room -= len(inner.inputs) - 1
                result = substituted(inner.formula, list(map(read, inner.inputs)))
                terms.append(
                    clamped(apply("float32", result) if value.dtype.kind == "f" else result, inner.limits, value.dtype)
                )
            else:
                terms.append(read(value))
        if set(inputs) == set(node.inputs):
            return None
        formula = substituted(node.formula, terms)
        return [Map(name=node.name, inputs=inputs, output=node.output, formula=formula, limits=node.limits)]

    rewrite(network, rule)


def straighten_sums(network: Network) -> None:
    levels = np.arange(-128, 128)

    def rule(node: Node, _: Neighbours) -> list[Node] | None:
        if not (isinstance(node, Map) and node.slopes):
            return None
        if not (linear := _as_linear(evaluate(node.formula, [levels[:, None], levels]), *node.slopes)):
            return None
        return [
            replace(node, formula=(A * linear.first + B * linear.second + linear.offset) >> linear.shift, linear=linear)
        ]

    rewrite(network, rule)


def _as_linear(results: np.ndarray, first_slope: float, second_slope: float) -> LinearSum | None:
    """Look for two products and a shift that give the same 65,536 saturated results as three rescalings do."""
    levels, results = np.arange(-128, 128), np.clip(results, -128, 127)
    slopes = np.array([first_slope, second_slope])
    ideal = levels[:, None] * first_slope + levels * second_slope
    # Only pairs that lie close to a rounding boundary can tell candidates apart. Saturated ones bound from one side.
    below, above = np.where(results > -128, results - ideal, -np.inf), np.where(results < 127, results - ideal, np.inf)
    if not np.isfinite([below.max(), above.min()]).all():
        return None
    close = [np.argwhere(near) for near in (below > below.max() - 0.02, above < above.min() + 0.02)]
    lows, highs = (results[tuple(pairs.T)] for pairs in close)
    nudges = np.array(sorted(itertools.product(range(-4, 5), repeat=2), key=np.linalg.norm))
    for shift in range(24, 17, -1):  # from 18 up, no nudge can move a pair by 0.01
        candidates = np.round(slopes * 2**shift).astype(np.int64) + nudges
        offsets = ((lows << shift) - candidates @ (close[0] - 128).T).max(1)
        ceilings = ((highs + 1 << shift) - candidates @ (close[1] - 128).T).min(1)
        fitting = np.flatnonzero((offsets < ceilings) & (np.abs(offsets) + 128 * np.abs(candidates).sum(1) < 2**31))
        if fitting.size:
            (first, second), offset = candidates[fitting[0]].tolist(), int(offsets[fitting[0]])
            sums = (levels[:, None] * first + levels * second + offset) >> shift
            return LinearSum(first, second, offset, shift) if (np.clip(sums, -128, 127) == results).all() else None
    return None
