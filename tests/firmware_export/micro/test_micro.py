"""The project for TFLite Micro, checked with that runtime's wheel."""

import csv
import re
import subprocess

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from tflite_micro.python.tflite_micro import runtime

from firmware_export.errors import InputError
from firmware_export.flatbuffer import pack_model, unpack_model
from firmware_export.graph import read_graph
from firmware_export.metadata import Metadata
from firmware_export.project.micro import micro_project
from firmware_export.project.micro.arena import arena_bytes
from firmware_export.project.micro.operators import METHODS, check_supported
from firmware_export.project.micro.rewriting import plain_file
from firmware_export.run import Workload, build
from tests.firmware_export.graphs import Model, assert_same, draw_inputs, run_litert, run_micro
from tests.firmware_export.random_graphs import random_model


def embedded(content):
    """The array in the project, and the size of its arena."""
    files, arena = micro_project(content, Metadata(()), prefix="net")
    return np.fromstring(
        files["src/net.c"].partition("BYTES] = {")[2].partition(",\n}")[0], np.uint8, sep=","
    ).tobytes(), arena


def run_in_arena(content, arena, cases=1):
    graph = read_graph(content)
    inputs = draw_inputs([graph.tensors[index] for index in graph.inputs], cases=cases)
    # The wheel's default allocator records its allocations, which only adds to what it needs.
    interpreter, outputs = runtime.Interpreter.from_bytes(content, arena_size=arena), []
    for case in zip(*inputs, strict=True):
        for index, values in enumerate(case):
            interpreter.set_input(values, index)
        interpreter.invoke()
        outputs.append(interpreter.get_output(0).copy())
    return inputs, np.stack(outputs)


def assert_arena_suffices(content):
    inputs, output = run_in_arena(*embedded(content))
    np.testing.assert_array_equal(output, run_micro(content, inputs)[0])


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_the_arena_suffices_for_random_graphs(dtype):
    for seed in range(30):
        assert_arena_suffices(random_model(seed, dtype).to_bytes())


def test_the_arena_suffices_for_real_models_and_is_not_much_larger(public_data):
    with (public_data.parent / "peers" / "cortex-m.tsv").open() as table:
        used_with_cmsis = {row["model"]: int(row["arena_bytes"]) for row in csv.DictReader(table, delimiter="\t")}
    for name, used in used_with_cmsis.items():
        content = (public_data / "models" / name).read_bytes()
        assert used < arena_bytes(read_graph(content)) < 1.2 * used + 8000
    assert embedded((public_data / "streaming" / "micro_speech_lstm.tflite").read_bytes())[1] < 24_000


def test_every_public_model_is_refused_with_reason_or_gives_the_right_outputs_in_its_arena(public_data):
    refused = {}
    for path in sorted(public_data.parent.rglob("*.tflite")):
        content = path.read_bytes()
        try:
            array, arena = embedded(content)
        except InputError as error:
            refused[path.stem] = str(error)
            continue
        inputs, output = run_in_arena(array, arena, cases=3 if "streaming" in path.parts else 1)
        oracle = run_litert if "cases" in path.parts else run_micro  # which misreads those as they come
        assert_same([output], oracle(content, inputs))
    assert refused
    assert all("hybrid" in cause or "float16" in cause for cause in refused.values()), refused


def one_operator(name, dtype):
    model = Model(dtype=dtype)
    x = model.input((1, 4, 4, 2))
    if name in ("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV"):
        return model.output(model.binary(name, x, model.tensor(x.shape, data=np.ones(x.shape))))
    if name in ("EQUAL", "LESS", "GREATER", "GREATER_EQUAL"):
        return model.output(model.binary(name, x, x, dtype="bool"))
    if name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"):
        return model.output(model.reduce(name, x, [1]))
    others = {
        "ARG_MAX": lambda: model.arg(name, x, 3),
        "MAX_POOL_2D": lambda: model.pool(x, "MAX", (2, 2)),
        "TRANSPOSE": lambda: model.transpose(x, (0, 2, 1, 3)),
        "PAD": lambda: model.pad(x, [(0, 0), (1, 1), (0, 0), (0, 0)]),
        "SLICE": lambda: model.slice(x, [0] * 4, [1] * 4),
        "STRIDED_SLICE": lambda: model.slice(x, [0] * 4, [1] * 4, [1] * 4),
        "CONCATENATION": lambda: model.concatenate([x, x], 3),
        "EXPAND_DIMS": lambda: model.operator(name, [x, model.integers([0])], model.tensor((1, *x.shape), like=x)),
        "GATHER": lambda: model.operator(
            name, [x, model.integers([0])], model.tensor(x.shape, like=x), "GatherOptions"
        ),
    }
    return model.output(others.get(name, lambda: model.unary(name, x))())


def is_accepted(content):
    try:
        check_supported(read_graph(content))
    except InputError:
        return False
    return True


def runs(content):
    try:
        runtime.Interpreter.from_bytes(content, arena_size=2**16).invoke()
    except RuntimeError:
        return False
    return True


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
def test_an_operator_is_accepted_on_just_the_types_that_the_runtime_runs(dtype):
    names = """ABS ADD ARG_MAX CEIL CONCATENATION COS ELU EQUAL EXP EXPAND_DIMS FLOOR FLOOR_DIV GATHER GREATER
        GREATER_EQUAL HARD_SWISH LEAKY_RELU LESS LOG LOGISTIC MAX_POOL_2D MAXIMUM MEAN MINIMUM MUL NEG PAD REDUCE_MAX
        REDUCE_MIN RELU RELU6 ROUND SIN SLICE SOFTMAX SQRT SQUARE SQUARED_DIFFERENCE STRIDED_SLICE SUB SUM TANH
        TRANSPOSE ZEROS_LIKE"""
    files = {name: one_operator(name, dtype).to_bytes() for name in names.split()}
    assert [name for name, content in files.items() if is_accepted(content) != runs(content)] == []


@pytest.mark.parametrize("source", ["float32", "uint8", "int8", "int16"])
@pytest.mark.parametrize("result", ["uint8", "int8", "int16"])
def test_a_conversion_at_an_end_is_accepted_just_if_the_runtime_runs_it(source, result):
    model = Model(dtype=source)
    content = model.output(model.unary("QUANTIZE", model.input((1, 4)), result)).to_bytes()
    assert is_accepted(content) == runs(content)


def filled(*, by_shape):
    model = Model(dtype="float32")
    x = model.input((2, 3))
    lengths = model.input((2,), "int32")
    if by_shape:
        lengths = model.operator("SHAPE", [x], model.inputs.pop(), "ShapeOptions", outType=schema.TensorType.INT32)
    twos = model.operator("FILL", [lengths, model.tensor((), data=2)], model.tensor((2, 3)))
    return model.output(model.binary("MUL", x, twos)).to_bytes()


def test_a_fill_is_folded_if_it_follows_from_a_shape_and_refused_if_not():
    inputs, output = run_in_arena(*embedded(filled(by_shape=True)))
    np.testing.assert_array_equal(output, 2 * inputs[0])
    with pytest.raises(InputError, match="FILL with a shape, axis or bound that is not constant"):
        embedded(filled(by_shape=False))


def test_unnamed_tensors_and_weights_after_the_flatbuffer_give_the_same_array():
    model = unpack_model(convolution())
    for tensor in model.subgraphs[0].tensors:
        tensor.name = None
    buffer = model.buffers[1]
    weights, buffer.data, buffer.offset, buffer.size = buffer.data.tobytes(), None, 4096, len(buffer.data)
    assert plain_file(pack_model(model).ljust(4096, b"\0") + weights) == plain_file(convolution())


def convolution(dtype="int8", weights="float32"):
    model = Model(dtype=dtype, weights=weights)
    x = model.reshape(model.conv(model.input((1, 4, 4, 1)), 1), (1, 16))
    return model.output(model.dense(x, 2)).to_bytes()


def test_the_array_is_aligned_after_a_one_byte_object():
    content = plain_file(convolution())
    files, _ = micro_project(content, Metadata(("a */", "b")), prefix="net")
    before = '__attribute__((section(".rodata.net_tflite"))) const char odd = 1;\n'
    sources = {"net.h": files["src/net.h"], "odd.c": before, "net.c": files["src/net.c"]}
    body = """extern const char odd; const unsigned char *volatile address = net_tflite;
        output[0] = (uintptr_t)address % 16 * odd; copy_bytes(output + 1, net_tflite, NET_TFLITE_BYTES);"""
    with build(sources, strict=True) as program:
        records, _ = program.run(Workload("net.h", "int", body, 0, 0, 1 + len(content)), np.zeros((1, 1), np.uint8))
    assert records.tobytes() == b"\0" + content


def test_the_resolver_lists_just_the_model_s_operators_and_the_example_compiles(require_tools, tmp_path):
    require_tools("g++")
    files, _ = micro_project(convolution(), Metadata(()), prefix="net")
    methods = re.findall(r"resolver\.(\w+)\(\)", files["src/net_resolver.h"])
    assert methods == ["AddConv2D", "AddFullyConnected", "AddReshape"]
    mock = """#pragma once
        enum TfLiteStatus { kTfLiteOk };
        #define TF_LITE_ENSURE_STATUS(call) if (const TfLiteStatus status = call) return status
        struct TfLiteTensor { struct { char *raw; } data; unsigned bytes; };
        namespace tflite {
        template <int> struct MicroMutableOpResolver { TfLiteStatus AddConv2D(), AddFullyConnected(), AddReshape(); };
        const struct Model *GetModel(const void *);
        struct MicroInterpreter {
            MicroInterpreter(const Model *, const MicroMutableOpResolver<3> &, unsigned char *, unsigned long);
            TfLiteStatus AllocateTensors(), Invoke();
            TfLiteTensor *input(unsigned);
        }; }"""
    files["tensorflow/lite/micro/micro_mutable_op_resolver.h"] = mock
    files["tensorflow/lite/micro/micro_interpreter.h"] = ""
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    subprocess.run(["g++", "-fsyntax-only", "-I.", "-Isrc", "examples/example.cpp"], cwd=tmp_path, check=True)


def test_methods_are_spelled_as_the_runtime_spells_them():
    assert METHODS.keys() <= vars(schema.BuiltinOperator).keys()
    names = ("AVERAGE_POOL_2D", "L2_POOL_2D", "PADV2", "BATCH_MATMUL", "RELU6", "UNIDIRECTIONAL_SEQUENCE_LSTM")
    expected = "AddAveragePool2D AddL2Pool2D AddPadV2 AddBatchMatMul AddRelu6 AddUnidirectionalSequenceLSTM"
    assert [METHODS[name] for name in names] == expected.split()


@pytest.mark.parametrize(
    ("dtype", "weights", "cause"),
    [("float32", "float16", "float16"), ("float32", "int8", "hybrid"), ("uint8", "", "uint8")],
)
def test_what_the_runtime_cannot_load_is_refused_naming_int8(dtype, weights, cause):
    with pytest.raises(InputError, match=f"{cause}.* as int8"):
        check_supported(read_graph(convolution(dtype, weights)))


def test_padding_that_the_runtime_leaves_unset_is_refused():
    model = Model(dtype="float32")
    x = model.input((1, 6, 8, 4))
    operands = [x, model.integers([2, 1]), model.integers([(1, 1), (0, 0)])]
    model.output(model.operator("SPACE_TO_BATCH_ND", operands, model.tensor((2, 4, 8, 4), like=x)))
    with pytest.raises(InputError, match="SPACE_TO_BATCH_ND with padding"):
        embedded(model.to_bytes())


def test_missing_kernels_are_all_named():
    model = Model(dtype="float32")
    model.output(model.unary("GELU", model.unary("SIGN", model.input((1, 4)))))
    with pytest.raises(InputError, match="no kernel for GELU, SIGN"):
        check_supported(read_graph(model.to_bytes()))
