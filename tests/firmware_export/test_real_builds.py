"""The assembly kernels under the compiler options of real projects."""

import re

import pytest

from firmware_export.compiler import compile_network
from firmware_export.graph import read_graph
from firmware_export.run import build, missing_tools
from firmware_export.run.network import run_built_network
from firmware_export.targets import CORES
from tests.firmware_export.graphs import Model, assert_same, draw_inputs, run_micro

TUNED = [name for name, core in CORES.items() if core.kernels]
# Like a real profiler's, these hooks overwrite every register that a function may.
RUN_TIME = r"""
#define HOOK __attribute__((no_instrument_function, no_stack_protector)) void
#ifdef __arm__
#define SPOIL __asm__ volatile("mov r0, sp\n mov r1, sp\n mov r2, sp\n mov r3, sp" ::: "r0", "r1", "r2", "r3")
#else
#define SPOIL __asm__ volatile("li a0, 1\n li a1, 1\n li a2, 1\n li a3, 1" ::: "a0", "a1", "a2", "a3")
#endif
unsigned __stack_chk_guard = 0x12345678;
HOOK __stack_chk_fail(void) { __builtin_trap(); }
HOOK __cyg_profile_func_enter(void *function, void *caller) { SPOIL; }
HOOK __cyg_profile_func_exit(void *function, void *caller) { SPOIL; }
"""


@pytest.fixture(scope="module")
def contents():
    model = Model(5)
    x = model.conv(model.input((1, 6, 22, 4)), 8, activation="RELU")
    y = model.conv(model.conv(x, "depthwise"), 8, (1, 1))
    return model.output(model.dense(model.pool(model.binary("ADD", x, y), "MAX", (2, 2)), 10, flatten=True)).to_bytes()


def check_build(contents, target, machine=None, flags=(), edit=str):
    network = compile_network(read_graph(contents), target=target, time_axis=1)
    inputs, files = draw_inputs(network.inputs), {name: edit(text) for name, text in network.files.items()}
    with build(files | {"run_time.c": RUN_TIME}, machine or target, flags=flags) as program:
        run = run_built_network(program, network, inputs)
    assert_same(run.outputs, run_micro(contents, inputs))
    return run.costs.instructions


@pytest.mark.parametrize("core", TUNED)
@pytest.mark.parametrize("level", ["-O0", "-Os"])
def test_guards_and_instrumentation_leave_the_kernels_alone(contents, require_tools, core, level):
    require_tools(*missing_tools(core))
    check_build(contents, core, flags=[level, "-fstack-protector-all", "-finstrument-functions"])


@pytest.mark.parametrize("core", ["cortex-m4", "cortex-m55"])
def test_a_compiler_that_looks_into_naked_functions_keeps_nothing_in_their_registers(contents, require_tools, core):
    """GCC 7 does (its bug 85593), and so does a later GCC once the attribute is gone."""
    require_tools(*missing_tools(core))
    check_build(contents, core, flags=["-ffixed-r9"], edit=lambda text: text.replace("(naked,", "(noclone,"))


@pytest.mark.parametrize("core", TUNED)
@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_no_kernel_touches_r9(core, dtype):
    model = Model(6, dtype)
    x = model.conv(model.input((1, 9, 30, 70)), 24, (5, 3), dilation=(2, 2))
    model.output(model.conv(x, "depthwise", (5, 5)), model.dense(x, 9, per_channel=False), model.conv(x, 9, zeros=0.9))
    source = compile_network(read_graph(model.to_bytes()), target=core).files["model_network.c"]
    assembly = "\n".join(re.findall(r'__asm__\("(.*)"\)', source))
    assert not re.search(r"\b(r9|sb)\b(?!\s+[ast]\d)|r[0-8]-r1\d", assembly)
