"""The front ends' C, under the compilers and options of real projects."""

import subprocess

import pytest

from firmware_export import compile_network, read_graph
from firmware_export.project.audio.microphone import Microphone, microphone_sources
from firmware_export.project.front_end_alone import front_end_sources
from firmware_export.run import missing_tools
from firmware_export.targets import CORES
from lowasc.features import front_end_named
from tests.firmware_export.audio.test_arithmetics import described
from tests.firmware_export.graphs import Model

WARNINGS = ("-Wall", "-Wextra", "-Wshadow", "-Wdouble-promotion", "-Wcast-align=strict", "-Werror")
# With no optimisation and two registers taken, inline assembly has the fewest to choose from.
DEBUGGING = ("-O0", "-fno-omit-frame-pointer", "-ffixed-r9", "-fstack-protector-all", "-finstrument-functions")


@pytest.fixture
def assembly(require_tools, tmp_path):
    def compiled(sources, core, *flags):
        require_tools(*missing_tools(core))
        for name, text in sources.items():
            (tmp_path / name).write_text(text)
        source = next(name for name in sources if name.endswith(".c"))
        command = [f"{CORES[core].toolchain.prefix}gcc", *CORES[core].flags, *flags, "-S", "-o-", source]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return compiled


@pytest.mark.parametrize("flags", [("-x", "c++", "-Os"), DEBUGGING], ids=["c++", "debugging"])
@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m4"])
def test_each_front_end_builds_without_warnings(assembly, core, flags):
    for name in ("board-deltas", "mlperf_sww:fft_size=1200", "micro"):
        sources = front_end_sources(described(front_end_named(name)), core, scale=0.1)
        assert "alone_push" in assembly(sources, core, *flags, *WARNINGS)
    sources = microphone_sources("m", Microphone(rate=44100, format="s24"), 16000)
    assert "m_microphone_convert" in assembly(sources, core, *flags, *WARNINGS)


def test_the_m4_converts_half_precision_weights_by_its_instruction(assembly):
    model = Model(dtype="float32", weights="float16")
    graph = read_graph(model.output(model.dense(model.input((1, 16)), 4)).to_bytes())
    assert "vcvtb.f32.f16" in assembly(compile_network(graph, target="cortex-m4").files, "cortex-m4", "-O2")
