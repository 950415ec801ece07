""".tflite files."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace

from firmware_export.graph import Graph, Operator, Tensor
from lowasc.audit.flow import Flow, Step, batch_notes, declared_batch
from lowasc.audit.inventory import Inventory, Layer, Official, Role, Weights, largest, total
from lowasc.conversion.draft import SPECTRUM

# Operators whose later operands are shapes, axes, paddings or indices.
_FIRST_OPERAND_ONLY = """
    ARG_MAX ARG_MIN BATCH_TO_SPACE_ND BROADCAST_TO CUMSUM DILATE EXPAND_DIMS MEAN MIRROR_PAD PAD PADV2 POW REDUCE_ALL
    REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 RFFT2D SLICE
    SPACE_TO_BATCH_ND SPLIT_V STRIDED_SLICE SUM TILE TOPK_V2 TRANSPOSE
"""
_DATA_OPERANDS = {
    **dict.fromkeys(_FIRST_OPERAND_ONLY.split(), slice(1)),
    **dict.fromkeys(("SPLIT", "FILL", "TRANSPOSE_CONV", "CONV_3D_TRANSPOSE"), slice(1, None)),
    **dict.fromkeys(("SHAPE", "RANK", "RANGE"), slice(0)),
}
_RECURRENT = ("LSTM", "RNN", "UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN", "SVDF")
_LINEAR = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
_UNCOUNTED = ("CUSTOM", "BUILTIN_", "BIDIRECTIONAL", "STABLEHLO", "CALL", "DELEGATE", "LSH_PROJECTION")


def read_tflite(graph: Graph, file_bytes: int) -> Inventory:
    graphs = (graph, *graph.subgraphs)
    batch = declared_batch(*([graph.tensors[index].shape for index in ends] for ends in (graph.inputs, graph.outputs)))
    flows: dict[int, Flow] = {}
    layers: list[Layer] = []
    counted: set[Hashable] = set()
    for number, part in reversed(list(enumerate(graphs))):  # an operator calls subgraphs that come after its own
        flow = flows[number] = _flow(part, f"subgraph {number}: " * (number > 0), flows, batch)
        constants = {_key(part, index): tensor for index, tensor in enumerate(part.tensors) if _is_weights(tensor)}
        flow_weights = flow.claim({key: _weights(tensor) for key, tensor in constants.items()}, counted)
        # A subgraph's MACs stand at the operator that calls it.
        layers[:0] = [replace(layer, macs=0) if number else layer for layer in flow.layers(flow_weights)]
    official = {"dcase2021": _count_of_2021(graph)} | dict.fromkeys(("dcase2022", "dcase2023"), _count_of_nessi(graph))
    return Inventory(
        tuple(layers),
        total(flow.peak(in_bytes=False) for flow in flows.values()),
        total(flow.peak(in_bytes=True) for flow in flows.values()),
        file_bytes=file_bytes,
        official=official,
        notes=(*batch_notes(batch), *_deployment_notes(graph)),
        why_no_macs="it has a loop, a custom operator or an axis of free length; export it with fixed shapes",
    )


def _key(graph: Graph, index: int) -> Hashable:
    tensor = graph.tensors[index]
    return index if tensor.data is None else ("buffer", tensor.buffer)


def _is_weights(tensor: Tensor) -> bool:
    is_counter = tensor.stored_type in ("int32", "int64", "bool") and tensor.size <= 8 and not tensor.scales.size
    return tensor.data is not None and not tensor.is_variable and not is_counter


def _weights(tensor: Tensor) -> Weights:
    assert tensor.data is not None
    shape = [-1 if axis == tensor.quantised_dimension else 1 for axis in range(len(tensor.shape))]
    zero = tensor.zero_points.reshape(shape or ()) if tensor.zero_points.any() else 0
    role: Role | None = "front end" if tensor.name.startswith(SPECTRUM) else None
    return Weights.of(tensor.data, role, zero=zero, type=tensor.stored_type, bits=tensor.bits)


def _flow(graph: Graph, prefix: str, callees: dict[int, Flow], batch: int) -> Flow:
    sizes = _true_sizes(graph)
    flow = Flow(outputs=[_key(graph, index) for index in graph.outputs])
    flow.sizes = {
        index: (sizes[index], tensor.dtype.itemsize)
        for index, tensor in enumerate(graph.tensors)
        if tensor.data is None and not tensor.is_variable and tensor.stored_type != "resource"
    }
    flow.state = [(tensor.size, tensor.dtype.itemsize) for tensor in _variables(graph, with_resources=not prefix)]
    for number, operator in enumerate(graph.operators):
        operands = [index for index in operator.inputs[_DATA_OPERANDS.get(operator.name, slice(None))] if index >= 0]
        if operator.name in ("IF", "WHILE", "CALL_ONCE"):
            macs = _control_macs(operator, callees)
        elif operator.name in _LINEAR and graph.tensors[operator.inputs[1]].name.startswith(SPECTRUM):
            macs = 0
        elif macs := _macs(graph, operator, sizes):
            macs //= batch
        channels = graph.tensors[operator.outputs[0]].shape[-1] if operator.name in _LINEAR else 0
        inputs = [_key(graph, index) for index in operands]
        name = f"{prefix}{operator.name.lower()} {number}"
        flow.steps.append(Step(name, operator.name, inputs, operator.outputs, macs, channels))
    return flow


def _variables(graph: Graph, *, with_resources: bool) -> list[Tensor]:
    """What the model keeps between invocations. Any subgraph may use a resource variable, which has one name in all."""
    resources: dict[object, Tensor] = {}
    for part in (graph, *graph.subgraphs) if with_resources else ():
        handles = {
            operator.outputs[0]: operator.options for operator in part.operators if operator.name == "VAR_HANDLE"
        }
        for operator in part.operators:
            if operator.name in ("READ_VARIABLE", "ASSIGN_VARIABLE") and operator.inputs[0] in handles:
                name = tuple(handles[operator.inputs[0]].values())
                resources.setdefault(name, part.tensors[(*operator.inputs, *operator.outputs)[1]])
    return [*(tensor for tensor in graph.tensors if tensor.is_variable), *resources.values()]


def _true_sizes(graph: Graph) -> list[int | None]:
    """Each tensor's number of values. The file gives a free axis as 1, even where a reshape moves frames into it."""
    sizes = [None if any(tensor.free_axes) else tensor.size for tensor in graph.tensors]
    for operator in graph.operators:
        for index in operator.outputs:
            if not graph.tensors[index].free_axes:
                continue
            sources = [source for source in operator.inputs if source >= 0 and graph.tensors[source].free_axes]
            if operator.name == "RESHAPE":
                sizes[index] = sizes[operator.inputs[0]]
            elif any(graph.tensors[index].free_axes):
                sizes[index] = None
            else:
                repeats = largest(
                    (size := sizes[source]) and size // max(graph.tensors[source].size, 1) for source in sources
                )
                if operator.name in ("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"):  # a dilation, as TensorFlow spells it
                    block = graph.tensors[operator.inputs[1]].data
                    phases = None if block is None else max(int(block.prod()), 1)
                    repeats = (
                        repeats and phases and (repeats * phases if operator.name[0] == "S" else repeats // phases)
                    )
                sizes[index] = None if repeats is None else graph.tensors[index].size * max(repeats, 1)
    return sizes


def _macs(graph: Graph, operator: Operator, sizes: list[int | None]) -> int | None:
    name, shapes = operator.name, [graph.tensors[index].shape if index >= 0 else () for index in operator.inputs]
    if name in ("CONV_2D", "FULLY_CONNECTED"):
        counted, products = operator.outputs[0], math.prod(shapes[1][1:])
    elif name in ("DEPTHWISE_CONV_2D", "CONV_3D"):
        counted, products = operator.outputs[0], math.prod(shapes[1][:-1])
    elif name in ("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE"):
        counted, products = operator.inputs[2], math.prod(shapes[1][:-1])
    elif name == "BATCH_MATMUL":
        counted, products = operator.outputs[0], shapes[0][-2 if operator.options.get("adj_x") else -1]
    elif name in _RECURRENT:
        matrices = [graph.tensors[index] for index in operator.inputs[1:] if index >= 0]
        products = sum(matrix.size for matrix in matrices if len(matrix.shape) == 2 and not matrix.is_variable)
        return (size := sizes[operator.inputs[0]]) and size // shapes[0][-1] * products
    else:
        return None if name.startswith(_UNCOUNTED) else 0
    return (size := sizes[counted]) and size * products


def _control_macs(operator: Operator, callees: dict[int, Flow]) -> int | None:
    """A branch costs as much as its dearer side; how often a loop runs is unknown."""
    if operator.name == "CALL_ONCE":
        return 0
    called = [callees.get(number) for option, number in operator.options.items() if option.endswith("subgraph_index")]
    dearest = largest(total(step.macs for step in flow.steps) if flow else None for flow in called)
    return None if operator.name == "WHILE" and dearest else dearest


def _count_of_2021(graph: Graph) -> Official:
    halves = [tensor for tensor in graph.tensors if tensor.stored_type == "float16" and tensor.data is not None]
    size = sum(2 * _weights(tensor).nonzero for tensor in halves)
    return Official("the 2021 baseline's counter", "adds up float16 tensors and nothing else", size_bytes=size)


def _count_of_nessi(graph: Graph) -> Official:
    activations = {-1, *graph.inputs, *(index for operator in graph.operators for index in operator.outputs)}
    size = macs = 0
    for operator in graph.operators:
        constants = [graph.tensors[index] for index in operator.inputs if index not in activations]
        size += sum(tensor.size * tensor.dtype.itemsize for tensor in constants)
        operands = [graph.tensors[index] for index in (*operator.inputs[:2], *operator.outputs[:1])]
        if operator.name in ("CONV_2D", "DEPTHWISE_CONV_2D"):
            macs += operands[1].size * math.prod(operands[-1].shape[:-1])
        elif operator.name == "FULLY_CONNECTED":
            macs += operands[0].shape[-1] * operands[-1].size
        elif operator.name in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
            macs += operands[-1].size * operator.options["filter_height"] * operator.options["filter_width"]
        elif operator.name in ("MEAN", "ADD"):
            macs += operands[0 if operator.name == "MEAN" else -1].size
    explanation = (
        'calls these bytes "parameters", though for a Keras model it counts values; it adds shape constants, and MACs '
        "for pooling and sums, and reads only the last axis of a dense layer's input"
    )
    return Official("NeSsi", explanation, size_bytes=size, macs=macs)


def _deployment_notes(graph: Graph) -> Iterator[str]:
    def types(operator: Operator) -> list[str]:
        return [graph.tensors[index].stored_type for index in operator.inputs[:2]]

    if any(
        operator.name in _LINEAR and types(operator) in (["float32", "int8"], ["float32", "uint8"])
        for operator in graph.operators
    ):
        yield (
            "This is a dynamic-range (hybrid) model: 8-bit weights with float activations, which TFLite Micro refuses. "
            "For full int8, export it with calibration data."
        )
    if any(operator.name in _LINEAR and "uint8" in types(operator) for operator in graph.operators):
        yield "It computes in uint8, which TFLite Micro's layers refuse. Export it as int8."
    if any(tensor.is_sparse for tensor in graph.tensors):
        yield "Sparse tensors are counted at their full size; only flash shows what their packing saves."
