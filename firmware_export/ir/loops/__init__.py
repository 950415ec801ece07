"""Roll an unrolled recurrent layer into a loop again, so that it streams and its code does not grow with the clip."""

from collections import defaultdict
from collections.abc import Hashable
from graphlib import CycleError, TopologicalSorter

import numpy as np

from firmware_export.ir.elementwise import all_levels
from firmware_export.ir.formulas import looked_up
from firmware_export.ir.loops.building import LoopBuilder
from firmware_export.ir.loops.matching import LEAST_STEPS, IrregularError, Matcher
from firmware_export.ir.network import Convolution, Copy, Map, Network, Node, Value, type_limits
from firmware_export.ir.rewriting import Neighbours, rewrite


def roll_loops(network: Network) -> None:
    """Layers that share their weights point to the steps of a loop."""
    sharing: dict[Hashable, list[Node]] = defaultdict(list)
    for node in network.nodes:
        if isinstance(node, Convolution):
            sharing[node.weights.shape, hash(node.weights.tobytes())].append(node)
    groups = [layers for layers in sharing.values() if len(layers) >= LEAST_STEPS]
    if groups:
        rewrite(network, _requantise_all_parts)
    for layers in groups:
        present = set(network.nodes)
        try:
            unrolled = Matcher(network).find_steps([layer for layer in layers if layer in present])
            network.nodes = _in_order(LoopBuilder(network, unrolled).nodes())
        except (IrregularError, CycleError):
            continue
        network.prune()


def _requantise_all_parts(node: Node, neighbours: Neighbours) -> list[Node] | None:
    """Converters requantise each step's output for a concatenation, except those that happen to have its scale."""
    if not (isinstance(node, Copy) and len(node.inputs) >= LEAST_STEPS and node.output.dtype == np.int8):
        return None
    tables = [isinstance(step := neighbours.writers.get(part), Map) and step.table is not None for part in node.inputs]
    if not len(tables) / 2 < sum(tables) < len(tables):
        return None
    added, same = [], looked_up(all_levels(node.output), node.output.dtype)
    for position, part in enumerate(node.inputs):
        if not tables[position] and part.data is None:
            node.inputs[position] = Value(part.shape, part.dtype, part.scale, part.zero_point)
            limits = type_limits(part.dtype)
            added.append(Map(name=node.name, inputs=[part], output=node.inputs[position], formula=same, limits=limits))
    return [*added, node]


def _in_order(nodes: list[Node]) -> list[Node]:
    """Each node after those that it reads, and otherwise as they were."""
    writers = {value: node for node in nodes for value in node.outputs}
    needs = {node: [writers[value] for value in node.inputs if value in writers] for node in nodes}
    latest: dict[Node, tuple[int, int]] = {}
    places = {node: place for place, node in enumerate(nodes)}
    for rank, node in enumerate(TopologicalSorter(needs).static_order()):
        latest[node] = max([places[node], *(latest[earlier][0] for earlier in needs[node])]), rank
    return sorted(nodes, key=latest.__getitem__)
