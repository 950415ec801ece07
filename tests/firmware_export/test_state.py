"""Models that remember: LSTM, SVDF, resource variables, looped-back ports, and unrolled or WHILE loops."""

import subprocess

import numpy as np
import pytest

from firmware_export import compile_network, read_graph, run_network
from firmware_export.errors import InputError
from firmware_export.run.program import STRICT_FLAGS
from tests.firmware_export.graphs import (
    Model,
    assert_same,
    check,
    draw_inputs,
    run_litert,
    run_micro,
    with_float_weights,
)
from tests.firmware_export.stateful_graphs import Cell, along, lstm, read, subgraph, svdf, unrolled_gru, with_past


def compiled(model, **options):
    return compile_network(read_graph(model.to_bytes()), **options)


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_lstm(dtype):
    model = Model(1, dtype)
    model.output(lstm(model, lstm(model, model.input((1, 9, 13)), 8), 5, clip=0.4, cell_bits=14))
    model.output(lstm(model, model.input((4, 2, 3)), 6, time_major=True, clip=0.0, cell_bits=12))
    model.output(lstm(model, model.input((3, 1, 7)), 4))
    network, _ = check(model.to_bytes(), cases=40)
    assert network.stateful
    assert [port.time_axis for port in network.inputs[:2]] == [1, 0]
    assert list(network.unstreamed.values()) == ["it recurs along another axis than time"]


def test_an_lstm_on_a_whole_tensor():
    model = Model(2)
    check(model.output(lstm(model, model.input((2, 6, 5)), 4)).to_bytes(), time_axis=None, cases=5)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_svdf(dtype):
    model = Model(3, dtype)
    x = model.input((1, 11))
    model.output(svdf(model, svdf(model, x, 8, 5), 3, 9, rank=2), svdf(model, x, 12, 4, state_type="int8"))
    model.output(svdf(model, x, 5, 1), svdf(model, model.input((2, 6)), 4, 3))
    check(model.to_bytes(), cases=40, time_axis=None)


def wake_word(frames=3, **options):
    """Like microWakeWord's: a strided layer, mixed depthwise filters, a delayed branch and a dense layer over time."""
    model = Model(4)

    def causal(x, filters, size, stride=1):
        x = with_past(model, x, size - stride, **options)
        return model.conv(x, filters, (size, 1), stride=(stride, 1), padding="VALID")

    x = causal(model.reshape(model.input((1, frames, 10)), (1, frames, 1, 10)), 16, 5, 3)
    held, steps = with_past(model, x, 10, **options), x.shape[1]
    short, long = along(model, along(model, held, 3, 0, 8), 1, 4, 10 + steps), along(model, held, 3, 8, 16)
    halves = [model.conv(half, "depthwise", (size, 1), padding="VALID") for half, size in ((short, 7), (long, 11))]
    delayed = along(model, with_past(model, x, 4, **options), 1, 0, steps)
    x = causal(model.binary("ADD", model.concatenate(halves, 3), delayed), 8, 3)
    held = with_past(model, x, 5, **options)
    model.output(model.dense(held, 3, flatten=True), model.reduce("MEAN", held, [1]), held)
    return model.output(model.dense(held, 1, flatten=True))


@pytest.mark.parametrize(
    ("frames", "time_axis", "keeps_all"), [(3, "auto", False), (12, "auto", True), (6, None, False)]
)
def test_variables_that_hold_the_latest_steps_become_rings(frames, time_axis, keeps_all):
    network, _ = check(wake_word(frames, keeps_all=keeps_all).to_bytes(), cases=40, time_axis=time_axis)
    assert network.inputs[0].steps == (frames if time_axis else 1)
    finish = network.files["model_network.c"].split("_network_finish(")[1]
    assert "copy_step" not in finish


def test_a_float_variable_between_integer_layers_becomes_a_ring():
    model = Model(5)
    x = model.input((1, 1, 1, 8))
    resource, past = read(model, (1, 40, 1, 8), model.tensor((), "float32"))
    joined = model.concatenate([model.unary("QUANTIZE", past, "int8", like=x), x], 1)
    model.operator(
        "ASSIGN_VARIABLE", [resource, model.unary("DEQUANTIZE", along(model, joined, 1, 1, 41), "float32")], []
    )
    network, _ = check(model.output(model.conv(joined, "depthwise", (41, 1), padding="VALID")).to_bytes(), cases=50)
    assert network.state_bytes < 40 * 8 * 4


@pytest.mark.parametrize("filters", [1, 5])
def test_a_dense_layer_reads_a_long_ring_where_it_lies(filters):
    model = Model(5)
    model.output(model.dense(with_past(model, model.input((1, 1, 1, 64)), 49), filters, flatten=True))
    network, _ = check(model.to_bytes(), cases=55)
    assert network.state_bytes < 1.1 * 50 * 64


def test_other_variables():
    model = Model(6)
    x = model.input((1, 9, 4))
    (first, a), (second, b), (third, mean) = (read(model, (1, 1, 4), x, random_start=True) for _ in range(3))
    centred = model.binary("SUB", x, mean)
    later = model.binary("ADD", mean, model.reduce("MEAN", centred, [1]), like=x)
    for resource, value in ((first, b), (second, a), (third, later)):
        model.operator("ASSIGN_VARIABLE", [resource, value], [])
    again = model.operator("READ_VARIABLE", [third], model.tensor(mean.shape, like=x))
    network, _ = check(model.output(a, centred, again).to_bytes(), cases=7, time_axis=1)
    assert not network.unstreamed


_CLEARING = """
#include "model_network.h"
#include <string.h>

static model_network_state state;

static int listen(void)
{
    int sum = 0;
    for (int call = 0; call < 9; call++) {
        int8_t frame[MODEL_NETWORK_INPUT_0_STEP_SIZE];
        memset(frame, call * 25, sizeof frame);
        model_network_reset(&state);
        for (int step = 0; step < MODEL_NETWORK_INPUT_0_STEPS; step++) model_network_push_0(&state, frame);
        if (model_network_finish(&state) || model_network_finish(&state)) return -1;
        for (int i = 0; i < MODEL_NETWORK_OUTPUT_2_SIZE; i++)
            sum = (sum * 31 + (uint8_t)model_network_output_2(&state)[i]) % 1000003;
    }
    return sum;
}

int main(void)
{
    const int first = listen(), second = listen();
    model_network_clear(&state);
    return first == second ? 1 : listen() != first ? 2 : 0;
}
"""


def test_a_state_lasts_until_it_is_cleared_and_starts_cleared(tmp_path, require_tools):
    require_tools("cc")
    for name, text in {**compiled(wake_word()).files, "main.c": _CLEARING}.items():
        (tmp_path / name).write_text(text)
    subprocess.run(["cc", "-std=c99", *STRICT_FLAGS, *tmp_path.glob("*.c"), "-o", tmp_path / "main"], check=True)
    assert subprocess.run([tmp_path / "main"]).returncode == 0


def two_states_as_ports():
    model = Model(7)
    cells = [Cell(model, depth, 6, tied=True) for depth in (5, 6)]
    second, x, first = (
        model.input(shape, like=like)
        for shape, like in [((1, 6), cells[1].like("hidden")), ((1, 5), None), ((1, 6), cells[0].like("hidden"))]
    )
    first = cells[0].step(cells[0].dense(x, 0), first)
    second = cells[1].step(cells[1].dense(first, 0), second)
    return model.output(first, second, model.dense(second, 2))


@pytest.mark.parametrize("loop_back", ["auto", [(0, 2), (1, 0)]])
def test_outputs_loop_back_to_inputs(loop_back):
    model = two_states_as_ports()
    network = compiled(model, loop_back=loop_back)
    assert network.looped == ((0, 2), (1, 0))
    assert [port.index for port in (*network.inputs, *network.outputs)] == [1, 2]
    (frames,), expected = draw_inputs(network.inputs, 12), []
    first, second = (np.full((1, 1, 6), model.inputs[index].zero_point, np.int8) for index in (2, 0))
    for frame in frames:
        first, second, result = run_micro(model.to_bytes(), [second, frame[None], first])
        expected.append(result[0])
    assert_same(run_network(network, [frames], sanitize=True).outputs, [np.stack(expected)])


@pytest.mark.parametrize(
    ("loop_back", "message"),
    [
        ([(5, 0)], "no output 5"),
        ([(2, 0)], r"int8 \[1, 2\]"),
        ([(0, 0), (1, 0)], "two outputs"),
        ([(0, 0), (1, 1), (2, 2)], "no output"),
    ],
)
def test_what_cannot_loop_back_is_named(loop_back, message):
    with pytest.raises(InputError, match=message):
        compiled(two_states_as_ports(), loop_back=loop_back)


def recurrent_classifier(steps, dtype="int8", **options):
    model = Model(8, dtype)
    x = unrolled_gru(model, model.input((1, steps, 20)), 8, **options)
    return model.output(model.reduce("MEAN", x, [1]), unrolled_gru(model, x, 4, **options, sequences=False))


@pytest.mark.parametrize(
    ("dtype", "tied", "unpacked"),
    [
        ("int8", True, False),
        ("int8", False, True),
        ("int8", False, False),
        ("int16", True, False),
        ("float32", True, True),
    ],
)
def test_an_unrolled_gru_streams_in_code_that_does_not_grow(dtype, tied, unpacked):
    short, _ = check(recurrent_classifier(14, dtype, tied=tied, unpacked=unpacked).to_bytes())
    long = compiled(recurrent_classifier(40, dtype, tied=tied, unpacked=unpacked))
    assert not short.unstreamed
    assert (len(long.layers), long.state_bytes) == (len(short.layers), short.state_bytes)
    assert not tied or long.constant_bytes == short.constant_bytes


def test_a_gru_in_both_directions():
    model = Model(9)
    x = model.input((1, 30, 6))
    both = model.concatenate([unrolled_gru(model, x, 4, backwards=backwards) for backwards in (False, True)], 2)
    network, _ = check(model.output(both).to_bytes())
    assert len(network.layers) < 20
    assert any("out of order" in reason for reason in network.unstreamed.values())


def written_by_slices(model, written, row, place):
    """As TensorFlow does it, with shapes that the file cannot declare."""
    sizes = model.binary("ADD", place, model.integers([0, -1, -1]))
    later, rest = model.binary("ADD", place, model.integers([1, 0, 0])), model.integers([-1, -1, -1])
    ends = []
    for bounds in ((model.integers([0, 0, 0]), sizes), (later, rest)):
        ends.append(model.operator("SLICE", [written, *bounds], model.tensor((1, 1, 1))))
        model.file.graph.tensors[ends[-1].index].shapeSignature = [-1, -1, -1]
    return model.operator("CONCATENATION", [ends[0], row, ends[1]], model.tensor(written.shape), "ConcatenationOptions")


@pytest.mark.parametrize("slices", [False, True])
def test_a_while_loop_and_both_kinds_of_if(slices):
    model, steps = Model(10, "float32"), 12
    x, shapes = (
        model.input((steps, 1, 5)),
        [((), "int32"), ((1, 4), None), ((steps, 1, 4), None), ((steps, 1, 5), None)],
    )
    with subgraph(model) as (condition, inputs, outputs):
        inputs += [model.tensor(*shape) for shape in shapes]
        outputs.append(model.binary("LESS", inputs[0], model.integers(steps), dtype="bool"))
    with subgraph(model) as (body, inputs, outputs):
        inputs += [model.tensor(*shape) for shape in shapes]
        time, hidden, written, frames = inputs
        cell = Cell(model, 5, 4, tied=True)
        frame = model.operator("GATHER", [frames, time], model.tensor((1, 5)), "GatherOptions")
        hidden = cell.step(cell.dense(frame, 0), hidden)
        place = model.concatenate([model.reshape(time, (1,)), model.integers([0, 0])], 0)
        row = model.reshape(hidden, (1, 1, 4))
        if slices:
            written = written_by_slices(model, written, row, place)
        else:
            written = model.operator("DYNAMIC_UPDATE_SLICE", [written, row, place], model.tensor(written.shape))
        outputs += [model.binary("ADD", time, model.integers(1)), hidden, written, frames]
    firsts = [model.tensor(shape, dtype, data=np.zeros(shape)) for shape, dtype in shapes[:3]]
    fields = {"condSubgraphIndex": condition, "bodySubgraphIndex": body}
    _, last, written, _ = model.operator(
        "WHILE", [*firsts, x], [model.tensor(*shape) for shape in shapes], "WhileOptions", **fields
    )
    branches = {}
    for branch, name in (("then", "TANH"), ("else", "ABS")):
        with subgraph(model) as (branches[f"{branch}SubgraphIndex"], inputs, outputs):
            inputs.append(model.tensor((1, 4)))
            outputs.append(model.unary(name, inputs[0]))
    positive = model.binary("GREATER", model.reduce("SUM", last, [1]), model.tensor((), data=0), dtype="bool")
    for test in (positive, model.tensor((1,), "bool", data=[False])):
        model.output(model.operator("IF", [test, last], model.tensor((1, 4)), "IfOptions", **branches))
    network, _ = check(model.output(written).to_bytes(), cases=8, oracle=run_litert if slices else run_micro)
    assert len(network.layers) < 12
    assert not network.unstreamed


@pytest.mark.parametrize("name", ["okay_nabu", "keyword_scrambled"])
def test_public_stateful_models_on_every_target(public_data, name, target):
    network, _ = check((public_data / f"streaming/{name}.tflite").read_bytes(), target, cases=40, sanitize=False)
    assert network.stateful


@pytest.mark.parametrize("name", ["micro_speech_lstm", "ds_cnn_m", "str_ww_ref_model", "micro_speech", "dtln_1"])
def test_other_public_models_stream(public_data, name):
    contents = (public_data / f"streaming/{name}.tflite").read_bytes()
    oracle = {"oracle": run_litert, "reference": with_float_weights(contents)} if name == "dtln_1" else {}
    network, _ = check(contents, cases=40, sanitize=False, **oracle)
    assert not network.unstreamed


def test_the_plain_c_beside_a_cores_kernels_computes_their_batches(public_data):
    contents = (public_data / "streaming/str_ww_ref_model.tflite").read_bytes()
    network = compile_network(read_graph(contents), target="cortex-m4")
    inputs = draw_inputs(network.inputs)
    assert_same(run_network(network, inputs, machine="host", sanitize=True).outputs, run_micro(contents, inputs))
