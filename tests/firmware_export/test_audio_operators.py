"""The operators of normalisations, attention, resampling and in-graph front ends, each against its oracle."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.firmware_export.graphs import Model, check, run_litert, run_micro
from tests.firmware_export.more_layers import gather, matrix_product, mirror_pad, resize, transposed_convolution
from tests.firmware_export.test_operators import every_value, spread_scales


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_magnitudes_and_inverse_roots_of_every_input(dtype):
    model, values = Model(1, dtype), every_value(dtype)
    for scale in spread_scales(model, dtype, 4):
        x = model.input(values.shape[1:], scale=scale)
        size = model.unary("ABS", x, scale=scale * 0.7, zero_point=-128 * (dtype == "int8"))
        model.output(size, model.unary("RSQRT", size))
    check(model.to_bytes(), inputs=[values] * len(model.inputs))


def test_int8_functions_that_only_litert_has():
    model = Model(2)
    for scale in spread_scales(model, "int8", 5):
        x = model.input((16, 16), scale=scale)
        for approximate in (False, True):
            model.output(model.operator("GELU", [x], model.tensor(x.shape), "GeluOptions", approximate=approximate))
        model.output(model.unary("SQRT", model.unary("RELU", x, like=x)))
    check(model.to_bytes(), oracle=run_litert, inputs=[every_value("int8")] * len(model.inputs))


def test_int8_quotients_and_squared_differences_of_every_pair():
    model, grid = Model(3), np.mgrid[-128:128, -127:128].astype(np.int8)[:, None]
    for scale in (0.01, 0.03):
        a, b = model.input((256, 255), scale=scale), model.input((256, 255), scale=0.004, zero_point=-128)
        model.output(model.binary("SQUARED_DIFFERENCE", a, b), model.binary("DIV", a, b, scale=scale / 3))
    check(model.to_bytes(), inputs=[*grid] * 2)


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_products_selections_and_indices(dtype):
    model = Model(4, dtype)
    x, y = model.input((2, 9, 6)), model.input((1, 9, 6))
    model.output(matrix_product(model, x, y, adjY=True), matrix_product(model, x, x, adjX=True))
    model.output(
        matrix_product(model, x, model.constant((6, 5), zero_point=0)), model.binary("SQUARED_DIFFERENCE", x, y)
    )
    chosen = model.tensor((9, 1), "bool", data=model.random.random(9) < 0.5)
    other = model.constant((6,), like=x)
    model.output(model.operator("SELECT_V2", [chosen, x, other], model.tensor(x.shape, like=x)), model.unary("ABS", x))
    parts = [model.tensor((2, 9), like=x) for _ in range(6)]
    model.output(*model.operator("UNPACK", [x], parts, "UnpackOptions", num=6, axis=2)[::5])
    model.output(model.operator("REVERSE_V2", [x, model.integers([1])], model.tensor(x.shape, like=x)))
    model.output(model.operator("BROADCAST_TO", [y, model.integers([3, 9, 6])], model.tensor((3, 9, 6), like=y)))
    if dtype != "int16":
        frames = np.arange(4)[:, None] * 2 + np.arange(3)
        model.output(
            *(gather(model, x, picks, 1) for picks in ([0, 2, 1, 4, 3], [8, 6, 4], 3, frames)),
            gather(model, x, [5, 0, 0], 2),
        )
        model.output(*(mirror_pad(model, x, [(0, 0), (3, 2), (1, 4)], mode) for mode in (0, 1)))
        points = model.integers([[1, 3], [0, 8]])
        model.output(model.operator("GATHER_ND", [x, points], model.tensor((2, 6), like=x)))
        model.output(gather(model, x, model.arg("ARG_MAX", y, 2), 2))
    check(model.to_bytes(), time_axis=1)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_normalisations_and_running_sums(dtype):
    model, narrow = Model(5, dtype), dtype == "int8"
    for scale, channels in zip(spread_scales(model, "int8", 4), (1, 3, 10, 200), strict=True):
        x = model.input((60, channels), scale=scale if narrow else None)
        model.output(model.unary("LOG_SOFTMAX", x, **({"scale": 1 / 16, "zero_point": 127} if narrow else {})))
        result = model.tensor(x.shape, **({"scale": 1 / 128, "zero_point": 0} if narrow else {}))
        model.output(model.operator("L2_NORMALIZATION", [x], result, "L2NormOptions"))
    x = model.input((7, 5))
    for axis, exclusive, reverse in ((0, False, False), (1, True, True)):
        inputs, fields = [x, model.integers(axis)], {"exclusive": exclusive, "reverse": reverse}
        model.output(model.operator("CUMSUM", inputs, model.tensor(x.shape), "CumsumOptions", **fields))
    model.output(model.operator("ADD_N", [x, x, model.constant(x.shape, like=x)], model.tensor(x.shape)))
    check(model.to_bytes(), cases=10)


@pytest.mark.parametrize(("dtype", "time_axis"), [("int8", 1), ("int16", 2), ("float32", 2)])
def test_resampling(dtype, time_axis):
    model = Model(6, dtype)
    x = model.input((1, 6, 8, 4), zero_point=0)
    for size, flag in (((6, 19), None), ((13, 8), "alignCorners"), ((4, 17), "halfPixelCenters")):
        model.output(resize(model, x, "NEAREST_NEIGHBOR", size, flag))
        model.output(*[resize(model, x, "BILINEAR", size, flag)] if dtype != "int16" else [])
    for size, stride, padding in (((3, 3), (2, 2), "SAME"), ((4, 5), (1, 2), "VALID"), ((1, 2), (2, 3), "SAME")):
        model.output(transposed_convolution(model, x, 3, size, stride, padding))
    if dtype != "int16":
        deep = model.operator(
            "SPACE_TO_DEPTH", [x], model.tensor((1, 3, 4, 16), like=x), "SpaceToDepthOptions", blockSize=2
        )
        wide = model.operator(
            "DEPTH_TO_SPACE", [x], model.tensor((1, 12, 16, 1), like=x), "DepthToSpaceOptions", blockSize=2
        )
        model.output(deep, wide)
    check(model.to_bytes(), time_axis=time_axis)


@pytest.mark.parametrize(("dtype", "time_axis"), [("int8", 1), ("float32", 2)])
def test_space_to_batch_and_back(dtype, time_axis):
    """LiteRT is the oracle, since what TFLite Micro pads with varies from run to run."""
    model = Model(6, dtype)
    x = model.input((1, 6, 8, 4))
    blocks, margins = model.integers([2, 3]), model.integers([(1, 1), (0, 1)])
    batch = model.operator("SPACE_TO_BATCH_ND", [x, blocks, margins], model.tensor((6, 4, 3, 4), like=x))
    crops = model.integers([(0, 3), (2, 0)])
    model.output(batch, model.operator("BATCH_TO_SPACE_ND", [batch, blocks, crops], model.tensor((1, 5, 7, 4), like=x)))
    check(model.to_bytes(), time_axis=time_axis, oracle=run_litert)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_blocks_around_a_convolution_are_its_dilation(dtype):
    model = Model(7, dtype)
    x, block = model.input((1, 30, 5), zero_point=0), model.integers([4])
    x = model.operator("SPACE_TO_BATCH_ND", [x, block, model.integers([(8, 2)])], model.tensor((4, 10, 5), like=x))
    x = model.reshape(model.conv(model.reshape(x, (4, 1, 10, 5)), 6, (1, 3), padding="VALID"), (4, 8, 6))
    x = model.binary("ADD", x, model.constant((6,)))
    model.output(
        model.operator("BATCH_TO_SPACE_ND", [x, block, model.integers([(0, 2)])], model.tensor((1, 30, 6), like=x))
    )
    network, _ = check(model.to_bytes(), oracle=run_micro if dtype == "int8" else run_litert)
    assert (network.macs, network.whole_layers) == (30 * 6 * 3 * 5, ())


def test_float_functions():
    model = Model(8, "float32")
    x, y = model.input((50, 20)), model.constant((20,))
    size = model.unary("ABS", x)
    model.output(*(model.unary(name, x) for name in ("SIN", "COS", "FLOOR", "CEIL", "ROUND", "SIGN", "ZEROS_LIKE")))
    model.output(
        *(model.operator("GELU", [x], model.tensor(x.shape), "GeluOptions", approximate=a) for a in (False, True))
    )
    model.output(model.unary("SQRT", size), model.unary("RSQRT", size), model.binary("POW", size, y))
    model.output(*(model.binary("POW", x, model.tensor((), data=power)) for power in (3, 5)))
    model.output(*(model.binary(name, x, model.tensor((2, 1, 1), data=[-2, 4])) for name in ("FLOOR_DIV", "FLOOR_MOD")))
    model.output(model.operator("TILE", [x, model.integers([1, 2])], model.tensor((50, 40))))
    whole, divisors = model.unary("CAST", x, "int32"), model.integers([[[-3]], [[4]]])
    model.output(*(model.binary(name, whole, divisors) for name in ("DIV", "FLOOR_DIV", "FLOOR_MOD")))
    tests = [model.binary(name, x, y, dtype="bool") for name in ("LESS", "NOT_EQUAL")]
    model.output(
        *(model.binary(name, *tests) for name in ("LOGICAL_AND", "LOGICAL_OR")), model.unary("LOGICAL_NOT", tests[0])
    )
    model.output(*(model.reduce(name, tests[0], [0]) for name in ("REDUCE_ALL", "REDUCE_ANY")))
    model.output(model.pool(model.reshape(x, (1, 50, 5, 4)), "L2", (3, 2), padding="SAME"))
    inputs = model.random.normal(0, 5, (2, 50, 20)).astype(np.float32)
    inputs[1] = np.round(inputs[1]) + 0.5
    check(model.to_bytes(), oracle=run_litert, inputs=[inputs])


def test_square_roots_are_correctly_rounded():
    model = Model(dtype="float32")
    model.output(model.unary("SQRT", model.input((1, 5000))))
    values = model.random.integers(0, 0x7F800000, (1, 1, 5000), np.uint32).view(np.float32)
    _, run = check(model.to_bytes(), inputs=[values])
    np.testing.assert_array_equal(run.outputs[0], np.sqrt(values))


def test_shapes_and_fills_are_folded():
    model = Model(9, "float32")
    x = model.input((1, 12, 3))
    shape = model.operator("SHAPE", [x], model.tensor((3,), "int32"), "ShapeOptions", outType=schema.TensorType.INT32)
    shape = model.binary("MUL", shape, model.integers([1, 1, 2]))
    filled = model.operator("FILL", [shape, model.tensor((), data=1.5)], model.tensor((1, 12, 6)))
    network, _ = check(model.output(model.concatenate([x, filled], 2)).to_bytes(), oracle=run_litert)
    assert [layer.split()[0] for layer in network.layers] == ["CONCATENATION", "collect"]


@pytest.mark.parametrize("length", [2, 4, 128])
def test_a_spectrogram_in_the_graph_streams(length):
    model = Model(10, "float32")
    x = model.reshape(model.input((4000,)), (200, 20))
    x = model.reshape(gather(model, x, np.arange(98)[:, None] * 2 + np.arange(5), 0), (98, 100))
    x = model.reshape(model.binary("MUL", x, model.tensor((100,), data=np.hanning(100))), (98, 1, 100))
    bins = length // 2 + 1
    x = model.operator("RFFT2D", [x, model.integers([1, length])], model.tensor((98, 1, bins), "complex64"))
    x = model.reshape(x, (98, bins))
    model.output(
        *(model.reduce("MEAN", model.unary(name, x, "float32"), [0]) for name in ("COMPLEX_ABS", "REAL", "IMAG"))
    )
    network, _ = check(model.to_bytes(), oracle=run_litert)
    assert not network.unstreamed
    assert network.state_bytes < 4000
