"""Measure recurrent, stateful and keyword models on the emulated Cortex-M4, beside TFLite Micro with CMSIS-NN."""

from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from reporting import PUBLIC_DATA, markdown_table, write_report
from tflite_micro.python.tflite_micro import runtime

from firmware_export import compile_network, read_graph, run_network

INVOCATIONS = 40


class Cost(NamedTuple):
    """Of one invocation."""

    cycles: int  # by the default model of flash
    cycles_without_waits: int
    ram_bytes: int


# Each the better of CMSIS-NN built with -O2 and -O3. RAM is the arena alone. The report gives the method.
PEER = {
    "ds_cnn_m": Cost(30_202_313, 25_733_648, 69_000),
    "keyword_scrambled": Cost(216_483, 181_568, 13_340),
    "micro_speech": Cost(2_353_068, 1_971_283, 6_828),
    "micro_speech_lstm": Cost(18_741_448, 15_182_213, 21_660),
    "okay_nabu": Cost(314_667, 258_044, 19_276),
    "str_ww_ref_model": Cost(3_116_668, 2_657_423, 16_596),
}


def measure(name: str) -> Cost:
    """With the default options. The outputs of successive invocations are checked against the tflite-micro wheel."""
    path = PUBLIC_DATA / "streaming" / f"{name}.tflite"
    network = compile_network(read_graph(path), target="cortex-m4")
    (port,) = network.inputs
    inputs = np.random.default_rng(0).integers(-128, 128, (INVOCATIONS, *port.shape)).astype(port.dtype)
    run = run_network(network, [inputs], machine="cortex-m4", cycles=True)
    oracle = runtime.Interpreter.from_file(str(path), arena_size=2**20)
    for values, output in zip(inputs, run.outputs[0], strict=True):
        oracle.set_input(values, 0)
        oracle.invoke()
        np.testing.assert_array_equal(output, oracle.get_output(0))
    cycles = run.costs.cycles or 0
    return Cost(cycles, cycles - (run.costs.wait_cycles or 0), run.costs.ram_bytes)


def main() -> None:
    pairs = {name: list(zip(measure(name), peer, strict=True)) for name, peer in PEER.items()}
    rows = [
        [f"`{name}`", *(f"{ours:,} / {peer:,} ({peer / ours:.2f}x)" for ours, peer in row)]
        for name, row in pairs.items()
    ]
    means = [geometric_mean(peer / ours for ours, peer in column) for column in zip(*pairs.values(), strict=True)]
    rows.append(["**Geometric mean**", *(f"**{mean:.2f}x**" for mean in means)])
    table = markdown_table(["Model", "Cycles", "Cycles without wait states", "RAM, bytes"], rows)
    write_report(
        "benchmark_streaming",
        f"""
# Streaming models on the Cortex-M4

Other people's keyword and wake-word models need {means[0]:.1f} times fewer cycles and {means[2]:.1f} times less RAM
than under TFLite Micro with CMSIS-NN, in the geometric mean. Each cell is ours / the peer's, for one invocation. The
cycles are emulated and priced by [a model](../docs/cores.md), the same for both; no board was measured.

{table}

Each output equals the `tflite-micro` wheel's over {INVOCATIONS} successive invocations on one state. Our RAM is the
state, the stack and the piece of input that is pushed at a time. The peer's is its arena, without about 1 kB of stack
and its static data. Most of `keyword_scrambled`'s RAM is the state of its SVDF layers, which both must keep. `dtln_1`
is left out, since TFLite Micro does not run its float layers with int8 weights.

The peer is TFLite Micro 90b983c2 with CMSIS-NN 99f736a6, built by GCC 12.2 outside this repository. Its `Invoke()`
was counted by our emulator, with CMSIS-NN at `-O2` and at `-O3`, and the better figure stands. On MLPerf Tiny's
keyword model this build takes 4 % more instructions than the best that we know, which comes from a wider search of
compilers and flags.

Written by `scripts/benchmark_streaming.py`.
""",
    )


if __name__ == "__main__":
    main()
