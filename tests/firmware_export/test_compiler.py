"""What the compiler folds, streams, shrinks and refuses, and the C interface that it writes."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

from firmware_export.compiler import compile_network
from firmware_export.errors import InputError
from firmware_export.graph import read_graph
from firmware_export.ir.ports import default_time_axis
from firmware_export.run.program import STRICT_FLAGS
from tests.firmware_export.graphs import Model, check, run_litert
from tests.firmware_export.random_graphs import random_model


def compiled(model, **options):
    return compile_network(read_graph(model.to_bytes()), **options)


def operators(network):
    return [layer.split()[0] for layer in network.layers]


def residual_network(frames, dtype="int8", weights="float32", **pruning):
    model = Model(0, dtype, weights)
    x = model.conv(model.input((1, 12, frames, 1)), 16, activation="RELU")
    x = model.binary("ADD", x, model.conv(model.conv(x, "depthwise"), 16, (5, 5), **pruning))
    x = model.concatenate([model.pool(x, "AVERAGE", (2, 2)), model.conv(x, 8, stride=(2, 2))], 3)
    return model.output(model.dense(model.reduce("MEAN", x, [1, 2], keep=False), 4))


def test_branches_stream_in_ram_that_does_not_grow_with_the_clip():
    short, long = (compiled(residual_network(frames), time_axis=2) for frames in (40, 4000))
    assert short.state_bytes == long.state_bytes < 12 * 40 * 16
    assert [layer.split()[0] for layer in long.whole_layers] == ["FULLY_CONNECTED"]


def test_whole_tensors_share_memory():
    model = Model()
    x = model.input((1, 20, 20, 8))
    for _ in range(6):
        x = model.conv(x, 8)
    network, _ = check(model.output(x).to_bytes(), time_axis=None)
    assert network.whole_layers == network.layers
    assert network.state_bytes < 2.2 * 20 * 20 * 8


def test_a_pool_is_fused_the_right_way_round_when_its_convolution_cannot_stream():
    model = Model()
    model.output(model.pool(model.conv(model.input((2, 6, 9, 2)), 3), "MAX", (2, 3)))
    network, _ = check(model.to_bytes(), time_axis=2)
    assert len(network.whole_layers) == 2


def test_what_converters_leave_behind_is_folded():
    model = Model()
    x = model.transpose(model.transpose(model.input((1, 9, 30, 2)), [0, 3, 1, 2]), [0, 2, 3, 1])
    x = model.conv(model.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), 4, stride=(2, 2), padding="VALID")
    x = model.transpose(model.unary("RELU", x, like=x), [0, 3, 1, 2])
    model.output(model.dense(x, 3, flatten=True), model.reduce("MEAN", x, [2, 3]))
    network, _ = check(model.to_bytes(), time_axis=2)
    assert sorted(operators(network)) == ["CONV_2D", "FULLY_CONNECTED", "MEAN", "collect"]


def test_a_pad_of_nothing_does_not_take_a_transpose_with_it():
    model = Model()
    x = model.pad(model.transpose(model.input((1, 5, 7, 2)), [0, 2, 1, 3]), [(0, 0)] * 4)
    network, _ = check(model.output(model.conv(x, 3)).to_bytes())
    assert "CONV_2D" in operators(network)


def test_the_shape_operators_of_a_free_batch_are_dropped():
    model = Model()
    x = model.conv(model.input((1, 4, 4, 1)), 2)
    shape = model.operator("SHAPE", [x], model.tensor((4,), "int32"))
    count = model.operator("REDUCE_PROD", [shape, model.integers([0])], model.tensor((1,), "int32"))
    model.output(model.operator("RESHAPE", [x, count], model.tensor((32,), like=x)))
    assert operators(compiled(model)) == ["CONV_2D", "collect"]


@pytest.mark.parametrize(("dtype", "zeros"), [("int8", 0), ("int8", 0.9), ("int16", 0), ("float32", 0.7)])
def test_a_flat_input_and_a_flattened_map_both_stream(target, dtype, zeros):
    model = Model(1, dtype)
    x = model.conv(model.reshape(model.input((1, 49 * 20)), (1, 49, 20, 1)), 9, (4, 3), stride=(1, 2))
    model.output(model.dense(x, 5, flatten=True, zeros=zeros, activation="RELU"))
    network, _ = check(model.to_bytes(), target, **({"oracle": run_litert} if dtype == "float32" else {}))
    assert (network.inputs[0].steps, network.whole_layers) == (49, ())
    assert network.state_bytes < 49 * 10 * 9 * np.dtype(dtype).itemsize / 2


def test_narrow_weights_stay_narrow():
    sizes = [compiled(residual_network(20, "float32", kind)).constant_bytes for kind in ("float32", "float16", "int8")]
    assert sizes[1] < 0.56 * sizes[0]
    assert sizes[2] < 0.35 * sizes[0]


def test_pruned_weights_take_less_flash():
    sizes = [compiled(residual_network(20, zeros=zeros)).constant_bytes for zeros in (0, 0.6, 0.8, 0.97)]
    saved_weights = (sizes[0] - np.array(sizes[1:])) / (16 * 5 * 5 * 16)
    assert (saved_weights > [0.3, 0.6, 0.85]).all()


def test_channels_that_cannot_change_are_not_computed():
    def build(dead):
        model = Model(2)
        x = model.conv(model.input((1, 8, 20, 4)), 64, (1, 1), dead=dead)
        x = model.pool(model.conv(x, "depthwise", padding="VALID"), "MAX", (2, 2))
        return model.output(model.conv(x, 8, (1, 1)))

    network, _ = check(build(0.8).to_bytes())
    assert network.state_bytes < compiled(build(0)).state_bytes / 2


def test_a_refusal_names_every_offending_operator():
    model = Model()
    x = model.input((1, 8, 8, 2))
    model.unary("COS", x)  # no output needs it
    y = model.unary("CUSTOM", model.unary("UNIQUE", model.unary("UNIQUE", x)))
    weights = model.input((2, 1, 1, 2))
    y = model.operator("CONV_2D", [y, weights], model.tensor(y.shape), "Conv2DOptions", strideH=1, strideW=1)
    with pytest.raises(InputError) as refusal:
        compiled(model.output(model.unary("SQUARE", model.unary("WHERE", y))))
    assert str(refusal.value) == (
        "these operators cannot be compiled: UNIQUE (number 1, 2); CUSTOM:mine (number 3); "
        "CONV_2D with weights or settings that are computed at run time (number 4); WHERE (number 5); "
        "SQUARE with int8 tensors (number 6)"
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [({"prefix": "my-net"}, "prefix"), ({"target": "avr"}, "cortex-m4"), ({"time_axis": 4}, "no axis 4")],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        compiled(residual_network(8), **options)


def damaged(graph, random):
    """The graph with one shape, type, scale, operand or option changed."""
    tensors, steps = list(graph.tensors), list(graph.operators)
    index, step = random.integers(len(tensors)), random.integers(len(steps))
    tensor, operator, kind = tensors[index], steps[step], random.integers(6)
    if kind == 0 and tensor.data is None:
        tensors[index] = replace(tensor, shape=tuple(random.integers(0, 9, random.integers(6)).tolist()))
    elif kind == 1 and tensor.data is None:
        tensors[index] = replace(tensor, dtype=np.dtype(random.choice(["float32", "int16", "uint8", "float64"])))
    elif kind == 2:
        scales = np.float32(tensor.scales * 0 + random.choice([0, -1, np.nan, np.inf, 1e-30, 1e30]))
        tensors[index] = replace(tensor, scales=scales)
    elif kind == 3:
        steps[step] = replace(operator, inputs=tuple(random.integers(-1, len(tensors), random.integers(4)).tolist()))
    elif kind == 4:
        steps[step] = replace(operator, options={})
    else:
        steps[step] = replace(operator, name=steps[random.integers(len(steps))].name)
    return replace(graph, tensors=tuple(tensors), operators=tuple(steps))


def test_a_damaged_graph_is_compiled_or_refused_but_never_crashes():
    random, refusals = np.random.default_rng(0), 0
    for seed in range(8):
        graph = read_graph(random_model(seed, inputs=1, length=4).to_bytes())
        for _ in range(25):
            try:
                compile_network(damaged(graph, random), target="cortex-m4")
            except InputError:
                refusals += 1
    assert refusals > 80


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((1, 40, 500, 1), 2), ((1, 49, 10, 64), 1), ((1, 32, 32, 3), 1), ((1, 40, 99), 2), ((1, 640), None), ((9, 64), 0)],
)
def test_default_time_axis(shape, axis):
    assert default_time_axis(shape) == axis


_TWO_NETWORKS = """
#include "left_network.h"
#include "right_network.h"
#include <string.h>

static void feed(left_network_state *state, int from, int to)
{
    int8_t step[LEFT_NETWORK_INPUT_0_STEP_SIZE];
    for (int time = from; time < to; time++) {
        for (int i = 0; i < LEFT_NETWORK_INPUT_0_STEP_SIZE; i++) step[i] = (int8_t)(time * 37 + i * 101);
        left_network_push_0(state, step);
    }
}

int main(void)
{
    left_network_state first, copy;
    right_network_state other;
    memset(&first, 0x5a, sizeof first);
    right_network_reset(&other);
    left_network_reset(&first);
    feed(&first, 0, 11);
    if (left_network_finish(&first) != -1 || right_network_finish(&other) != -1) return 1;
    copy = first;
    feed(&first, 11, LEFT_NETWORK_INPUT_0_STEPS);
    feed(&copy, 11, LEFT_NETWORK_INPUT_0_STEPS + 5);
    if (left_network_finish(&first) || left_network_finish(&copy) || left_network_finish(&copy)) return 2;
    return memcmp(left_network_output_0(&first), left_network_output_0(&copy), LEFT_NETWORK_OUTPUT_0_SIZE) ? 3 : 0;
}
"""


def write_files(folder, *networks):
    for network in networks:
        for name, text in network.files.items():
            (folder / name).write_text(text)


def test_two_networks_link_and_a_state_survives_copying_and_misuse(tmp_path, require_tools):
    require_tools("cc")
    write_files(tmp_path, *(compiled(residual_network(20), prefix=prefix) for prefix in ("left", "right")))
    (tmp_path / "main.c").write_text(_TWO_NETWORKS)
    subprocess.run(["cc", "-std=c99", *STRICT_FLAGS, *tmp_path.glob("*.c"), "-o", tmp_path / "main"], check=True)
    assert subprocess.run([tmp_path / "main"]).returncode == 0


@pytest.mark.parametrize(
    ("target", "command"),
    [
        ("portable", "riscv64-unknown-elf-gcc -march=rv32imc -mabi=ilp32 -ffreestanding -Os"),
        ("portable", "arm-none-eabi-gcc -mcpu=cortex-m0 -O1"),
        ("cortex-m4", "arm-none-eabi-gcc -mcpu=cortex-m7 -O0"),
        ("cortex-m4", "arm-none-eabi-gcc -mcpu=cortex-m33 -Os"),
    ],
)
def test_other_processors_and_optimisation_levels_build_without_warnings(tmp_path, require_tools, target, command):
    require_tools(command.split()[0])
    write_files(tmp_path, compiled(residual_network(20), target=target))
    subprocess.run([*command.split(), "-std=c99", *STRICT_FLAGS, "-c", "model_network.c"], cwd=tmp_path, check=True)
    assert (tmp_path / "model_network.o").stat().st_size


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
@pytest.mark.parametrize("language", ["-std=c99", "-xc++"])
def test_the_source_is_also_cpp_and_keeps_alignment(tmp_path, require_tools, dtype, language):
    require_tools("arm-none-eabi-gcc")
    graph = read_graph(random_model(2, dtype, inputs=3, audio=True).to_bytes())
    write_files(tmp_path, compile_network(graph, time_axis=1))
    command = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", language, *STRICT_FLAGS, "-Wcast-align=strict", "-fsyntax-only"]
    subprocess.run([*command, "model_network.c"], cwd=tmp_path, check=True)


def test_weights_go_in_a_named_section(tmp_path, require_tools):
    require_tools("arm-none-eabi-gcc")
    write_files(tmp_path, network := compiled(residual_network(8)))
    command = ["arm-none-eabi-gcc", '-DMODEL_WEIGHTS_SECTION=".weights"', "-c", "model_network.c"]
    subprocess.run(command, cwd=tmp_path, check=True)
    sizes = subprocess.check_output(["arm-none-eabi-size", "-A", tmp_path / "model_network.o"], text=True).split()
    assert int(sizes[sizes.index(".weights") + 1]) == pytest.approx(network.constant_bytes, abs=64)


@pytest.mark.parametrize("shape", [(1, 490), (1, 1, 490)])
def test_a_flat_input_streams_through_element_wise_operators_before_its_reshape(shape):
    model = Model(3)
    x = model.unary("QUANTIZE", model.input(shape, "float32"), "int8")
    x = model.reshape(model.binary("SUB", x, model.constant((490,))), (1, 49, 10, 1))
    network, _ = check(model.output(model.reduce("MEAN", model.conv(x, 4), [1, 2])).to_bytes())
    assert (network.inputs[0].steps, network.whole_layers) == (49, ())


def test_time_is_another_axis_if_nothing_streams_along_the_longest():
    model = Model()
    network = compiled(model.output(model.reduce("MEAN", model.dense(model.input((1, 20, 64)), 8), [1])))
    assert (network.inputs[0].time_axis, network.unstreamed) == (1, {})


def test_layers_that_cannot_stream_are_named_with_the_reason():
    model = Model()
    x = model.unary("SOFTMAX", model.transpose(model.conv(model.input((1, 30, 4, 1)), 2), [0, 2, 3, 1]))
    assert compiled(model.output(model.conv(x, 3))).unstreamed == {
        "SOFTMAX 2": "it needs the whole time axis at once",
        "CONV_2D 3": "it follows SOFTMAX 2",
    }


def test_a_chain_from_bytes_to_bytes_is_one_table():
    model = Model(4)
    x = model.input((1, 16, 16))
    root = model.unary("SQRT", model.unary("ABS", model.unary("DEQUANTIZE", x, "float32"), "float32"), "float32")
    model.output(model.unary("QUANTIZE", root, "int8"), model.binary("MUL", x, model.unary("LOGISTIC", x)))
    network, _ = check(model.to_bytes(), time_axis=None)
    assert operators(network) == ["QUANTIZE", "MUL"]


def test_rings_share_the_place_of_their_newest_columns():
    model = Model(5)
    x = model.input((1, 30, 4, 48))
    for stride, dilation in ((1, 1), (1, 2), (2, 1), (1, 1), (1, 1)):
        x = model.conv(model.conv(x, 96, (1, 1)), "depthwise", stride=(stride, 1), dilation=(dilation, 1))
    network, _ = check(model.output(model.reduce("MEAN", x, [1, 2])).to_bytes(), time_axis=1)
    assert sum(layer.startswith("before") for layer in network.layers) > 2
    assert network.state_bytes < 17 * 4 * 96
