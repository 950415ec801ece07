"""The project for TFLite Micro, checked with that runtime's wheel."""

import csv
import re
import subprocess

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from tflite_micro.python.tflite_micro import runtime

from firmware_export.errors import InputError
from firmware_export.graph import read_graph
from firmware_export.metadata import Metadata
from firmware_export.project.micro import arena_bytes, check_supported, micro_project
from firmware_export.project.micro.operators import METHODS
from firmware_export.run import Workload, build
from tests.firmware_export.graphs import Model, draw_inputs, run_micro
from tests.firmware_export.random_graphs import random_model


def assert_arena_suffices(content):
    graph = read_graph(content)
    inputs = draw_inputs([graph.tensors[index] for index in graph.inputs], cases=1)
    # The wheel's default allocator records its allocations, which only adds to what it needs.
    interpreter = runtime.Interpreter.from_bytes(content, arena_size=arena_bytes(graph))
    for index, values in enumerate(inputs):
        interpreter.set_input(values[0], index)
    interpreter.invoke()
    np.testing.assert_array_equal(interpreter.get_output(0), run_micro(content, inputs)[0][0])


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_the_arena_suffices_for_random_graphs(dtype):
    for seed in range(30):
        assert_arena_suffices(random_model(seed, dtype).to_bytes())


def test_the_arena_suffices_for_real_models_and_is_not_much_larger(public_data):
    with (public_data.parent / "peers" / "cortex-m.tsv").open() as table:
        used_with_cmsis = {row["model"]: int(row["arena_bytes"]) for row in csv.DictReader(table, delimiter="\t")}
    for name, used in used_with_cmsis.items():
        content = (public_data / "models" / name).read_bytes()
        assert_arena_suffices(content)
        assert used < arena_bytes(read_graph(content)) < 1.3 * used + 18_000


def convolution(dtype="int8", weights="float32"):
    model = Model(dtype=dtype, weights=weights)
    x = model.reshape(model.conv(model.input((1, 4, 4, 1)), 1), (1, 16))
    return model.output(model.dense(x, 2)).to_bytes()


def test_the_array_is_aligned_after_a_one_byte_object():
    content = convolution()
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


def test_missing_kernels_are_all_named():
    model = Model(dtype="float32")
    model.output(model.unary("GELU", model.unary("SIGN", model.input((1, 4)))))
    with pytest.raises(InputError, match="no kernel for GELU, SIGN"):
        check_supported(read_graph(model.to_bytes()))
