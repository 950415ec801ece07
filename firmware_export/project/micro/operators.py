"""What TFLite Micro can run, and the resolver's method for each operator."""

from firmware_export.errors import InputError
from firmware_export.graph import Graph

# Its builtin operators, apart from those of control flow and resource variables, whose arena cannot be foreseen.
_NAMES = """
    ABS ADD ADD_N ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND BROADCAST_ARGS BROADCAST_TO CAST CEIL
    CONCATENATION CONV_2D COS CUMSUM DEPTH_TO_SPACE DEPTHWISE_CONV_2D DEQUANTIZE DIV ELU EMBEDDING_LOOKUP EQUAL EXP
    EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER GATHER_ND GREATER GREATER_EQUAL HARD_SWISH
    L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOG LOG_SOFTMAX LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC
    MAX_POOL_2D MAXIMUM MEAN MINIMUM MIRROR_PAD MUL NEG NOT_EQUAL PACK PAD PADV2 PRELU QUANTIZE REDUCE_MAX REDUCE_MIN
    RELU RELU6 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 ROUND RSQRT SELECT_V2 SHAPE SIN SLICE SOFTMAX
    SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM SVDF
    TANH TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK ZEROS_LIKE
"""
_SPELLINGS = {"Matmul": "MatMul", "Cumsum": "CumSum", "Padv2": "PadV2", "Lstm": "LSTM"}
METHODS = {
    name: "Add" + "".join(_SPELLINGS.get(word, word) for word in name.title().split("_")) for name in _NAMES.split()
}
WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")


def check_supported(graph: Graph) -> None:
    advice = "export it as int8, or choose another --target, whose C runs it as it is"
    types = {tensor.stored_type for tensor in graph.tensors}
    if "float16" in types:
        raise InputError(f"TFLite Micro cannot run float16 weights; {advice}")
    if "uint8" in types:
        raise InputError(
            "TFLite Micro has dropped uint8 quantisation; export the model as int8, inputs and outputs too"
        )
    for operator in graph.operators:
        kinds = {graph.tensors[index].dtype.name for index in operator.inputs if index >= 0}
        if operator.name in (*WEIGHTED, "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM") and kinds >= {"float32", "int8"}:
            raise InputError(f"TFLite Micro cannot run a hybrid model (integer weights, float activations); {advice}")
    if unknown := sorted({operator.name for operator in graph.operators} - METHODS.keys()):
        raise InputError(f"the tflite-micro target has no kernel for {', '.join(unknown)}")


def resolver_methods(graph: Graph) -> list[str]:
    return sorted({METHODS[operator.name] for operator in graph.operators})
