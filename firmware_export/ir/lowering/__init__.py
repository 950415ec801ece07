"""From a Graph's operators to a Network's nodes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from firmware_export.errors import InputError
from firmware_export.graph import Graph, Operator
from firmware_export.ir.loops import roll_loops
from firmware_export.ir.lowering import (
    binary,
    control,
    indexing,
    layers,
    movement,
    recurrent,
    reductions,
    resampling,
    spectra,
    unary,
)
from firmware_export.ir.lowering.dilations import fold_dilations
from firmware_export.ir.lowering.site import Builder, Construction, Site, UnsupportedError, real_values, require
from firmware_export.ir.network import Network, Value

MAX_OPERATORS = 50_000  # with loops unrolled
MAX_NODES = 10_000  # once they are rolled up again

OPERATORS: dict[str, Callable[[Site], None]] = {
    **layers.OPERATORS,
    **reductions.OPERATORS,
    **binary.OPERATORS,
    **unary.OPERATORS,
    **movement.OPERATORS,
    **indexing.OPERATORS,
    **resampling.OPERATORS,
    **spectra.OPERATORS,
    **recurrent.OPERATORS,
    **control.OPERATORS,
    **{
        name: lambda site: control.SUBGRAPH_OPERATORS[site.operator.name](site, _run)
        for name in control.SUBGRAPH_OPERATORS
    },
}
_WITH_EFFECTS = ("ASSIGN_VARIABLE", *control.SUBGRAPH_OPERATORS)
_ON_COMPLEX = (*spectra.OPERATORS, *movement.RESHAPES, "SHAPE")


def lower(graph: Graph) -> Network:
    """Raise an InputError that names every operator which the outputs need and which cannot be compiled."""
    if not graph.inputs or not graph.outputs:
        raise InputError("the model has no inputs or no outputs")
    builder = Builder(fold_dilations(graph), Construction(graph.subgraphs))
    if refusals := _lower_operators(builder):
        raise InputError(f"these operators cannot be compiled: {refusals}")
    try:
        ports = [*graph.inputs, *graph.outputs]
        require(all(graph.tensors[index].dtype.kind != "c" for index in ports), "a complex input or output")
        inputs, outputs = (list(map(builder.value, ports)) for ports in (graph.inputs, graph.outputs))
        network = Network(builder.construction.nodes, inputs, outputs, list(builder.construction.variables.values()))
        network.prune()
        _check_order(network)
    except UnsupportedError as error:
        raise InputError(f"a model with {error} cannot be compiled") from None
    network.tensors = {value: index for index, value in builder.values.items() if index < len(graph.tensors)}
    roll_loops(network)
    if len(network.nodes) > MAX_NODES:
        raise InputError(f"the model has {len(network.nodes):,} steps outside loops, and the limit is {MAX_NODES:,}")
    return network


def _run(site: Site, number: int, inputs: Sequence[Value]) -> list[Value]:
    """Lower a subgraph in place, and give its outputs."""
    construction, depth = site.builder.construction, site.builder.depth + 1
    require(0 < number <= len(construction.subgraphs) and depth <= 8, "a subgraph that is missing or calls itself")
    graph = fold_dilations(construction.subgraphs[number - 1])
    builder = Builder(graph, construction, depth, values=dict(zip(graph.inputs, inputs, strict=True)))
    refusals = _lower_operators(builder)
    require(not refusals, f"a subgraph that has {refusals}")
    return list(map(builder.value, graph.outputs))


def _lower_operators(builder: Builder) -> str:
    """Describe those that are refused."""
    builder.construction.operators += len(builder.graph.operators) + 1
    if builder.construction.operators > MAX_OPERATORS + 1:
        raise InputError(
            f"the model has more than the limit of {MAX_OPERATORS:,} operators, counting each turn of a loop"
        )
    refusals: dict[str, list[int]] = defaultdict(list)
    for index, operator in _needed_operators(builder.graph):
        site = Site(builder, operator, f"{operator.name} {index}")
        try:
            if operator.name not in OPERATORS and operator.name != "DENSIFY":
                refusals[operator.name].append(index)
            elif not _fold_weights(site):
                tensors = (builder.graph.tensors[index] for index in (*operator.inputs, *operator.outputs))
                require(operator.name in _ON_COMPLEX or all(t.dtype.kind != "c" for t in tensors), "complex tensors")
                with np.errstate(all="ignore"):
                    OPERATORS[operator.name](site)
        except UnsupportedError as error:
            refusals[f"{operator.name} with {error}"].append(index)
        except InputError:
            raise
        except (ValueError, LookupError, ArithmeticError):
            refusals[f"{operator.name} with operands that do not suit it"].append(index)
    return "; ".join(map(_describe, refusals.items()))


def _describe(refusal: tuple[str, list[int]]) -> str:
    reason, indices = refusal
    more = f" and {len(indices) - 5} more" if len(indices) > 5 else ""
    return f"{reason} (number {', '.join(map(str, indices[:5]))}{more})"


def _needed_operators(graph: Graph) -> list[tuple[int, Operator]]:
    """Shapes are fixed here, so whatever only computes the argument of a RESHAPE is dropped."""
    wanted, needed = set(graph.outputs), []
    for index, operator in reversed(list(enumerate(graph.operators))):
        if wanted.intersection(operator.outputs) or operator.name in _WITH_EFFECTS:
            wanted.update(operator.inputs[:1] if operator.name == "RESHAPE" else operator.inputs)
            needed.append((index, operator))
    return needed[::-1]


def _fold_weights(site: Site) -> bool:
    """Apply the operators that converters put between stored weights and their layer."""
    builder, name = site.builder, site.operator.name
    if name not in ("DEQUANTIZE", "DENSIFY", "TRANSPOSE", *movement.RESHAPES):
        return False
    tensor = builder.stored.get(site.operator.inputs[0], builder.graph.tensors[site.operator.inputs[0]])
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
    written = {*network.inputs, *(variable.value for variable in network.variables)}
    distinct = len(written) == len(network.inputs) + len(network.variables) and all(
        value.data is None for value in written
    )
    require(distinct, "an input that is repeated or constant")
    for node in network.nodes:
        require(all(value in written or value.data is not None for value in node.inputs), "operators out of order")
        require(node.output not in written and node.output.data is None, "a tensor that is written twice")
        written.update(node.outputs)
    require(all(value in written or value.data is not None for value in network.results), "an output never written")
