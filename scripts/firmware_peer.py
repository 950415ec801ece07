"""The recorded figures of TFLite Micro and of MLPerf Tiny, and the compressed models that are measured beside them."""

from collections.abc import Callable
from typing import NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

VERSIONS = "TFLite Micro 90b983c2, CMSIS-NN 99f736a6 and QEMU 7.2"


class Figures(NamedTuple):
    """For one inference. Instructions are those of the fastest exact build among GCC 12.2 and Clang 22."""

    m4_instructions: int
    m4_cycles: int  # an estimate by the same prices as ours, without wait states
    m55_instructions: int
    arena_bytes: int  # without the runtime's 1.5 kB of static data and 1 kB of stack
    flash_bytes: int  # the runtime with only the model's operators, and the model file


# By path within the public data's models/ folder.
PEER = {
    "random-weights/baseline_int8.tflite": Figures(624_798_960, 788_000_000, 97_851_531, 646_084, 103_264),
    "random-weights/cnn2d_10_int8.tflite": Figures(216_885_480, 280_000_000, 60_377_938, 1_074_980, 69_144),
    "random-weights/mobile_int8.tflite": Figures(80_490_120, 97_800_000, 18_302_188, 223_940, 154_076),
    "mlperf-tiny/kws_ref_model.tflite": Figures(7_371_760, 8_980_000, 1_724_312, 22_820, 108_156),
    "mlperf-tiny/pretrainedResnet_quant.tflite": Figures(28_900_120, 35_700_000, 4_512_906, 54_996, 150_008),
    "mlperf-tiny/vww_96_int8.tflite": Figures(22_912_200, 28_100_000, 6_134_844, 100_708, 387_508),
    "mlperf-tiny/ad01_int8.tflite": Figures(573_200, 719_000, 63_281, 2_580, 305_484),
}
BASELINE, CNN2D_10, MOBILE, KWS, RESNET, VWW, AD = PEER
# The fewest cycles on a Cortex-M4 in MLPerf Tiny's closed division, v1.0 to v1.2: latency times clock on an STM32L4R5
# at 120 MHz, with ST's compiler and, for the last, Plumerai's.
RECORDS = {KWS: 5_180_000, RESNET: 19_800_000, VWW: 10_700_000, AD: 486_000}
FLOAT_BASELINE_INSTRUCTIONS, FLOAT_BASELINE_ARENA_BYTES = 2_491_133_720, 2_561_504  # on the M4


def change_weights(contents: bytes, change: Callable[[np.ndarray], np.ndarray]) -> bytes:
    """A file with each layer's int8 weights, flat, put through `change`."""
    model = schema.ModelT.InitFromPackedBuf(contents)
    for tensor in model.subgraphs[0].tensors:
        buffer = model.buffers[tensor.buffer]
        if tensor.type == schema.TensorType.INT8 and buffer.data is not None:
            buffer.data = change(buffer.data.view(np.int8)).view(np.uint8)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def prune(contents: bytes, share: float) -> bytes:
    """This share of each layer's weights, drawn at random, is zero."""
    random = np.random.default_rng(0)
    return change_weights(
        contents, lambda weights: weights * (random.permutation(weights.size) >= share * weights.size)
    )


def keep_largest(contents: bytes, kept: int, of: int) -> bytes:
    """N:M pruning: of each run of weights, only the largest stay."""

    def change(weights: np.ndarray) -> np.ndarray:
        runs = np.pad(weights, (0, -weights.size % of)).reshape(-1, of)
        ranks = np.argsort(np.argsort(-np.abs(runs.astype(int)), kind="stable"))
        return (runs * (ranks < kept)).ravel()[: weights.size]

    return change_weights(contents, change)
