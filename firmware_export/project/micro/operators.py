"""What TFLite Micro can run, and the resolver's method for each operator. The facts are those of its kernels."""

from collections.abc import Iterator

import numpy as np

from firmware_export.errors import InputError
from firmware_export.graph import Graph, Operator, Tensor

_ANY_TYPE = "float32 int8 int16 int32 int64 uint8 uint32 bool resource"
# Its builtin operators, by the types that they take as their main input.
_KERNELS = {
    "float32": "CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE",
    "float32 int8": """
        ADD_N ARG_MAX ARG_MIN BATCH_TO_SPACE_ND CUMSUM DEPTH_TO_SPACE ELU EMBEDDING_LOOKUP GATHER GATHER_ND HARD_SWISH
        L2_NORMALIZATION LOG_SOFTMAX MIRROR_PAD REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR RSQRT SPACE_TO_BATCH_ND
        SPACE_TO_DEPTH SVDF""",
    "float32 int8 int16": """
        ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS FULLY_CONNECTED LEAKY_RELU LOGISTIC
        MAX_POOL_2D MEAN PRELU RELU RELU6 RESIZE_NEAREST_NEIGHBOR SELECT_V2 SOFTMAX SUM TANH TRANSPOSE TRANSPOSE_CONV
        UNIDIRECTIONAL_SEQUENCE_LSTM""",
    "float32 int8 int32": "DIV FILL",
    "float32 int8 int16 int32": "ADD MUL PAD PADV2 SPLIT SPLIT_V SQUARED_DIFFERENCE SUB UNPACK",
    "float32 int8 int16 int32 bool": "SLICE STRIDED_SLICE",
    "float32 int8 int16 int32 int64": "DYNAMIC_UPDATE_SLICE GREATER MAXIMUM MINIMUM PACK",
    "float32 int8 int16 int32 int64 bool": "CONCATENATION",
    "float32 int8 int16 int32 int64 uint8 bool": "REVERSE_V2",
    "float32 int8 int16 int32 uint8": "QUANTIZE",
    "float32 int8 int16 int32 uint32 bool": "CAST",
    "float32 int8 int32 int64": "GREATER_EQUAL LESS LESS_EQUAL ZEROS_LIKE",
    "float32 int8 int32 int64 bool": "EQUAL NOT_EQUAL",
    "int8 int16 uint8": "DEQUANTIZE",
    "int32 int64": "BROADCAST_ARGS",
    "bool": "IF LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL",
    _ANY_TYPE: "ASSIGN_VARIABLE BROADCAST_TO CALL_ONCE READ_VARIABLE RESHAPE SHAPE SQUEEZE VAR_HANDLE WHILE",
}
INPUT_TYPES = {name: types.split() for types, names in _KERNELS.items() for name in names.split()}
_SPELLINGS = {"Matmul": "MatMul", "Cumsum": "CumSum", "Padv2": "PadV2", "Lstm": "LSTM"}
METHODS = {name: "Add" + "".join(_SPELLINGS.get(w, w) for w in name.title().split("_")) for name in INPUT_TYPES}
WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
RECURRENT = ("SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM")

_MAIN_INPUT = {"SPLIT": 1, "FILL": 1, "SELECT_V2": 1, "EMBEDDING_LOOKUP": 1, "TRANSPOSE_CONV": 2}  # else the first
_CONSTANT_INPUTS = {
    **dict.fromkeys(("BROADCAST_TO", "EXPAND_DIMS", "PAD", "PADV2", "TRANSPOSE"), (1,)),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), (1,)),
    **{"FILL": (0,), "SPLIT": (0,), "SPLIT_V": (2,), "STRIDED_SLICE": (1, 2, 3)},
}
_INDEXED_BY_INT32 = "ARG_MAX ARG_MIN GATHER GATHER_ND MEAN PAD PADV2 REDUCE_MAX REDUCE_MIN STRIDED_SLICE SUM TRANSPOSE"
_MOST_AXES = {"STRIDED_SLICE": 4, "L2_NORMALIZATION": 4, "TRANSPOSE": 5, "PAD": 5, "PADV2": 5, "SLICE": 5}
_MOST_AXES_ANYWHERE = 6
_MOST_JOINED = 10
_CONVERSIONS = {  # QUANTIZE's outputs, by its input
    **{"float32": "int8 int16", "int32": "int8 int16", "uint8": "int8"},
    **{"int8": "int8 uint8 int16 int32", "int16": "int8 int16 int32"},
}
_KEEP_THEIR_SCALE = ("AVERAGE_POOL_2D", "MAX_POOL_2D", "CONCATENATION", "REDUCE_MAX", "REDUCE_MIN")
_SOFTMAX_OUTPUTS = {("int8", "int8"): (2**-8, -128), ("int8", "int16"): (2**-16, -32768)}
_LSTM_EXTRAS = (9, 10, 11, 16, 17, 20, 21, 22, 23)  # the inputs of peepholes, a projection and layer normalisation


def check_supported(graph: Graph) -> None:
    """Refuse, naming every cause, a model that the runtime would fail on or would run wrongly."""
    advice = "export it as int8, or choose another --target, whose C runs it as it is"
    parts = (graph, *graph.subgraphs)
    operators = [(part, operator) for part in parts for operator in part.operators]
    if any(tensor.stored_type == "float16" for part in parts for tensor in part.tensors):
        raise InputError(f"TFLite Micro cannot run float16 weights; {advice}")
    for part, operator in operators:
        kinds = {part.tensors[index].dtype.name for index in operator.inputs if index >= 0}
        if operator.name in (*WEIGHTED, *RECURRENT, "BATCH_MATMUL") and kinds >= {"float32", "int8"}:
            raise InputError(f"TFLite Micro cannot run a hybrid model (integer weights, float activations); {advice}")
        if operator.name in WEIGHTED and "uint8" in kinds:
            raise InputError("TFLite Micro has dropped layers in uint8; export the model as int8")
    if unknown := sorted({operator.name for _, operator in operators} - METHODS.keys()):
        raise InputError(f"the tflite-micro target has no kernel for {', '.join(unknown)}")
    try:
        faults = [f"{operator.name} {fault}" for part, operator in operators for fault in _faults(part, operator)]
    except IndexError:
        raise InputError("it is damaged: an operator lacks one of its tensors") from None
    widths = (part.tensors[item.inputs[-1]].data for part, item in operators if item.name == "SPACE_TO_BATCH_ND")
    if any(padding is None or padding.any() for padding in widths):
        faults.append("a SPACE_TO_BATCH_ND with padding, which it fills with whatever its memory held")
    if any(tensor.free_axes for part in graph.subgraphs for tensor in part.tensors):
        faults.append("a loop or a branch whose shapes are not fixed")
    if faults:
        raise InputError(f"TFLite Micro cannot run {'; '.join(dict.fromkeys(faults))}. Try another --target")


def resolver_methods(graph: Graph) -> list[str]:
    return sorted({METHODS[operator.name] for part in (graph, *graph.subgraphs) for operator in part.operators})


def _faults(graph: Graph, operator: Operator) -> Iterator[str]:
    name, options = operator.name, operator.options
    inputs = [graph.tensors[index] for index in operator.inputs]
    if not inputs or not operator.outputs:
        return
    source, output = inputs[_MAIN_INPUT.get(name, 0)], graph.tensors[operator.outputs[0]]
    if source.stored_type not in INPUT_TYPES[name]:
        yield f"on {source.stored_type}"
        return
    if len(source.shape) > _MOST_AXES.get(name, _MOST_AXES_ANYWHERE):
        yield f"on {len(source.shape)} axes"
    if any(inputs[place].data is None for place in _CONSTANT_INPUTS.get(name, ())):
        yield "with a shape, axis or bound that is not constant"
    if name in _INDEXED_BY_INT32.split() and inputs[1].stored_type != "int32":
        yield f"with {inputs[1].stored_type} indices"
    if output.stored_type not in _output_types(name, source):
        yield f"from {source.stored_type} to {output.stored_type}"
    activation = options.get("fused_activation_function", "NONE")
    fusable = name not in ("CONCATENATION", "L2_NORMALIZATION") and activation.startswith("RELU")
    if activation != "NONE" and not fusable and name not in RECURRENT:
        yield f"with a fused {activation}"
    sources = inputs if name == "CONCATENATION" else [source]
    if name in _KEEP_THEIR_SCALE and not all(_same_scale(tensor, output) for tensor in sources):
        yield "that changes the scale of its values"
    yield from _particular_faults(operator, inputs, output)


def _particular_faults(operator: Operator, inputs: list[Tensor], output: Tensor) -> Iterator[str]:
    options, source = operator.options, inputs[0]
    given = {place for place, index in enumerate(operator.inputs) if index >= 0}
    match operator.name:
        case "CONCATENATION" if len(inputs) > _MOST_JOINED:
            yield f"of more than {_MOST_JOINED} tensors"
        case "STRIDED_SLICE" if options.get("ellipsis_mask") or options.get("new_axis_mask") or options.get("offset"):
            yield "with an ellipsis, a new axis or an offset"
        case "FULLY_CONNECTED" if options.get("weights_format", "DEFAULT") != "DEFAULT":
            yield "with shuffled weights"
        case "DEPTHWISE_CONV_2D" if source.stored_type == "int16" and 2 in given and inputs[2].stored_type != "int64":
            yield f"on int16 with an {inputs[2].stored_type} bias"
        case "BATCH_MATMUL" if inputs[1].stored_type != source.stored_type or inputs[1].scales.size > 1:
            yield "of two types, or with a scale for each channel"
        case "PRELU" if source.stored_type != "float32" and inputs[1].stored_type != "int8":
            yield f"with {inputs[1].stored_type} slopes"
        case "UNIDIRECTIONAL_SEQUENCE_LSTM" if len(inputs) != 24 or 1 not in given or given & set(_LSTM_EXTRAS):
            yield "with coupled gates, peepholes, a projection or layer normalisation"
        case "SOFTMAX" if wanted := _SOFTMAX_OUTPUTS.get((source.stored_type, output.stored_type)):
            if not (np.isclose(output.scales[0], wanted[0], 1e-3, 0) and output.zero_points[0] == wanted[1]):
                yield "whose output has an unusual scale"
    if operator.name in WEIGHTED and inputs[1].stored_type not in ("float32", "int8", "int4"):
        yield f"with {inputs[1].stored_type} weights"


def _output_types(name: str, source: Tensor) -> list[str]:
    if name == "QUANTIZE":
        return _CONVERSIONS[source.stored_type].split()
    if name == "CAST":
        return ["float32", "int8", "int16", "int32", "uint32"]
    if name in ("ARG_MAX", "ARG_MIN", "SHAPE"):
        return ["int32"]
    return [source.stored_type] if name in (*WEIGHTED, "BATCH_MATMUL") else _ANY_TYPE.split()


def _same_scale(first: Tensor, second: Tensor) -> bool:
    if first.dtype.kind == "f":
        return True
    return np.array_equal(first.scales, second.scales) and np.array_equal(first.zero_points, second.zero_points)
