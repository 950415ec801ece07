"""From a Graph's operators to a Network's nodes."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from firmware_export.errors import InputError
from firmware_export.graph import Graph, Operator
from firmware_export.ir.lowering import binary, layers, movement, reductions, unary
from firmware_export.ir.lowering.site import Builder, Site, UnsupportedError, real_values, require
from firmware_export.ir.network import Network

MAX_OPERATORS = 5_000

OPERATORS: dict[str, Callable[[Site], None]] = {
    **layers.OPERATORS,
    **reductions.OPERATORS,
    **binary.OPERATORS,
    **unary.OPERATORS,
    **movement.OPERATORS,
}


def lower(graph: Graph) -> Network:
    """Raise an InputError that names every operator which the outputs need and which cannot be compiled."""
    if len(graph.operators) > MAX_OPERATORS:
        raise InputError(f"the model has {len(graph.operators):,} operators, and the limit is {MAX_OPERATORS:,}")
    if not graph.inputs or not graph.outputs:
        raise InputError("the model has no inputs or no outputs")
    builder = Builder(graph)
    refusals: dict[str, list[int]] = defaultdict(list)
    for index, operator in _needed_operators(graph):
        site = Site(builder, operator, f"{operator.name} {index}")
        try:
            if operator.name not in OPERATORS and operator.name != "DENSIFY":
                refusals[operator.name].append(index)
            elif not _fold_constant(site):
                with np.errstate(all="ignore"):
                    OPERATORS[operator.name](site)
        except UnsupportedError as error:
            refusals[f"{operator.name} with {error}"].append(index)
        except (ValueError, LookupError, ArithmeticError):
            refusals[f"{operator.name} with operands that do not suit it"].append(index)
    if refusals:
        raise InputError("these operators cannot be compiled: " + "; ".join(map(_describe, refusals.items())))
    try:
        network = Network(builder.nodes, *(list(map(builder.value, ports)) for ports in (graph.inputs, graph.outputs)))
        _check_order(network)
    except UnsupportedError as error:
        raise InputError(f"a model with {error} cannot be compiled") from None
    return network


def _describe(refusal: tuple[str, list[int]]) -> str:
    reason, indices = refusal
    more = f" and {len(indices) - 5} more" if len(indices) > 5 else ""
    return f"{reason} (number {', '.join(map(str, indices[:5]))}{more})"


def _needed_operators(graph: Graph) -> list[tuple[int, Operator]]:
    """Shapes are fixed here, so whatever only computes the argument of a RESHAPE is dropped."""
    wanted, needed = set(graph.outputs), []
    for index, operator in reversed(list(enumerate(graph.operators))):
        if wanted.intersection(operator.outputs):
            wanted.update(operator.inputs[:1] if operator.name == "RESHAPE" else operator.inputs)
            needed.append((index, operator))
    return needed[::-1]


def _fold_constant(site: Site) -> bool:
    """Apply the operators that converters put between stored weights and their layer."""
    builder, name, source = site.builder, site.operator.name, site.operator.inputs[0]
    if name not in ("DEQUANTIZE", "DENSIFY", "TRANSPOSE", *movement.RESHAPES):
        return False
    tensor = builder.stored.get(source, builder.graph.tensors[source])
    if tensor.data is None:
        require(name != "DENSIFY", "an operand that is computed at run time")
        return False
    result = builder.graph.tensors[site.operator.outputs[0]]
    if name == "TRANSPOSE":
        order = site.integers(1)
        axis = order.index(tensor.quantised_dimension)
        tensor = replace(tensor, data=tensor.data.transpose(order), quantised_dimension=axis)
    elif name in movement.RESHAPES:
        require(tensor.scales.size <= 1, "a constant that has a scale for each channel")
    tensor = replace(tensor, shape=result.shape, data=np.asarray(tensor.data).reshape(result.shape))
    builder.stored[site.operator.outputs[0]] = tensor
    if result.dtype == np.float32:
        site.output.data = real_values(tensor)
    elif result.scales.size <= 1 and result.dtype == tensor.dtype != np.float16:
        site.output.data = tensor.data
    return True


def _check_order(network: Network) -> None:
    written = set(network.inputs)
    distinct = len(written) == len(network.inputs) and all(value.data is None for value in written)
    require(distinct, "an input that is repeated or constant")
    for node in network.nodes:
        require(all(value in written or value.data is not None for value in node.inputs), "operators out of order")
        require(node.output not in written and node.output.data is None, "a tensor that is written twice")
        written.add(node.output)
    require(all(value in written or value.data is not None for value in network.outputs), "an output never written")
