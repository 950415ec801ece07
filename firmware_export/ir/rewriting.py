"""Apply a rule to each node of a network."""

from collections.abc import Callable

from firmware_export.ir.network import Network, Node, Value


class Neighbours:
    """What a rule may ask about the nodes before the one at hand."""

    def __init__(self, network: Network) -> None:
        self.network, self.readers = network, network.readers()
        self.writers: dict[Value, Node] = {}

    def feeder(self, node: Node, *, exclusive: bool = False) -> Node | None:
        """The node that writes the first input; if `exclusive`, only when nothing else reads it."""
        value = node.inputs[0]
        return None if exclusive and len(self.readers[value]) != 1 else self.writers.get(value)


Rule = Callable[[Node, Neighbours], list[Node] | None]  # the nodes that take one's place, or None to keep it


def rewrite(network: Network, rule: Rule) -> bool:
    """Whether anything changed."""
    neighbours, nodes, changed = Neighbours(network), [], False
    for node in network.nodes:
        replacements = rule(node, neighbours)
        changed |= replacements is not None
        for kept in [node] if replacements is None else replacements:
            neighbours.writers |= dict.fromkeys(kept.outputs, kept)
            nodes.append(kept)
    network.nodes = nodes
    network.prune()
    return changed
