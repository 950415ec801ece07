"""Measure the compiled networks in emulation, beside MLPerf Tiny's records and TFLite Micro with CMSIS-NN."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from firmware_peer import (
    AD,
    BASELINE,
    CNN2D_10,
    FLOAT_BASELINE_ARENA_BYTES,
    FLOAT_BASELINE_INSTRUCTIONS,
    KWS,
    MOBILE,
    PEER,
    RECORDS,
    RESNET,
    VERSIONS,
    change_weights,
    keep_largest,
    prune,
)
from reporting import PUBLIC_DATA, markdown_table, write_report
from tflite_micro.python.tflite_micro import runtime

from firmware_export.compiler import compile_network
from firmware_export.graph import read_graph
from firmware_export.run import DEFAULT_FLASH, run_network

MOST_CYCLES = {BASELINE: 290_000_000, CNN2D_10: 70_000_000, MOBILE: 44_000_000}


class Measured(NamedTuple):
    instructions: int
    cycles: int  # 0 on the M55
    unhindered: int  # the cycles without wait states
    ram_bytes: int
    flash_bytes: int


def read(name: str) -> bytes:
    return (PUBLIC_DATA / "models" / name).read_bytes()


@cache
def measure(
    contents: bytes, core: str = "cortex-m4", *, portable: bool = False, flash: str = DEFAULT_FLASH, **limits: int
) -> Measured:
    """An integer model's output is checked against the tflite-micro wheel."""
    network = compile_network(
        read_graph(contents),
        target="portable" if portable else core,
        ram_bytes=limits.get("ram"),
        flash_bytes=limits.get("size"),
    )
    (port,) = network.inputs
    levels = np.random.default_rng(0).integers(-128, 128, port.shape)
    values = (levels if port.scale else levels / 64).astype(port.dtype)
    run = run_network(network, [values], machine=core, cycles=True, flash=flash)
    if port.scale:
        oracle = runtime.Interpreter.from_bytes(contents, arena_size=2**22)
        oracle.set_input(values, 0)
        oracle.invoke()
        np.testing.assert_array_equal(run.outputs[0][0], oracle.get_output(0))
    costs, cycles = run.costs, run.costs.cycles or 0
    return Measured(
        costs.instructions or 0, cycles, cycles - (costs.wait_cycles or 0), costs.ram_bytes, costs.flash_bytes
    )


def title(name: str) -> str:
    return f"`{Path(name).stem}`"


def against(ours: int, theirs: int) -> str:
    return f"{ours:,} ({theirs / ours:.2f}x)"


def with_mean(header: list[str], pairs: dict[str, list[tuple[int, int]]]) -> str:
    """Each cell is our figure and the one that it is compared with."""
    rows = [[title(name), *(against(*pair) for pair in row)] for name, row in pairs.items()]
    means = (geometric_mean(theirs / ours for ours, theirs in column) for column in zip(*pairs.values(), strict=True))
    return markdown_table(["Model", *header], [*rows, ["Geometric mean", *(f"{mean:.2f}x" for mean in means)]])


def variants_table(header: str, variants: Iterable[tuple[str, Measured]]) -> str:
    """The first variant is the one that the others are compared with."""
    (name, first), *others = variants
    rows = [
        [label, against(cost.cycles, first.cycles), f"{cost.ram_bytes:,}", against(cost.flash_bytes, first.flash_bytes)]
        for label, cost in [(name, first), *others]
    ]
    return markdown_table([header, "Cycles", "RAM (B)", "Flash (B)"], rows)


def targets_table() -> str:
    m4 = {name: measure(read(name)) for name in PEER}
    records = [RECORDS[name] / m4[name].cycles for name in RECORDS]
    mean, pruned = geometric_mean(records), m4[BASELINE].cycles / measure(prune(read(BASELINE), 0.8)).cycles
    ram = {name: PEER[name].arena_bytes / m4[name].ram_bytes for name in PEER if name != AD}
    task_ram, other_ram = min(ram.pop(BASELINE), ram.pop(CNN2D_10)), min(ram.values())
    m0, rv32 = measure(read(KWS), "cortex-m0").unhindered, measure(read(KWS), "rv32").instructions
    rows = [
        ("Against the four records, geometric mean", "1.3x", f"{mean:.2f}x", mean >= 1.3),
        ("The worst of the four", "0.9x", f"{min(records):.2f}x", min(records) >= 0.9),
        *(
            (f"{title(name)}, cycles", f"{most / 1e6:.0f} M", f"{m4[name].cycles / 1e6:.1f} M", m4[name].cycles <= most)
            for name, most in MOST_CYCLES.items()
        ),
        ("The baseline with 80 % zeros, against its dense self", "1.8x", f"{pruned:.2f}x", pruned >= 1.8),
        ("RAM against TFLite Micro, least on the two Task 1A networks", "40x", f"{task_ram:.0f}x", task_ram >= 40),
        ("The same on the other convolutional networks", "2.5x", f"{other_ram:.2f}x", other_ram >= 2.5),
        ("kws on the M0+, cycles without wait states", "20 M", f"{m0 / 1e6:.1f} M", m0 <= 20e6),
        ("kws on RV32IMC, instructions", "8 M", f"{rv32 / 1e6:.2f} M", rv32 <= 8e6),
    ]
    return markdown_table(
        ("Measure", "Target", "Measured", "Met"), [(*row[:3], "yes" if row[3] else "NO") for row in rows]
    )


def records_table() -> str:
    def figures(name: str) -> tuple[int, ...]:
        return measure(read(name)).cycles, measure(read(name), flash="prefetch").cycles, measure(read(name)).unhindered

    pairs = {name: [(ours, record) for ours in (record, *figures(name))] for name, record in RECORDS.items()}
    table = with_mean(["The record, on a board", "Ours, `stm32l4`", "Ours, `prefetch`", "Ours, `none`"], pairs)
    return table.replace(" (1.00x) |", " |", len(RECORDS))


def micro_table(core: str) -> str:
    on_m4, pairs = core == "cortex-m4", {}
    for name, peer in PEER.items():
        ours = measure(read(name)) if on_m4 else measure(read(name), core)
        pairs[name] = [
            (ours.instructions, peer.m4_instructions if on_m4 else peer.m55_instructions),
            *[(ours.unhindered, peer.m4_cycles)] * on_m4,
            (ours.ram_bytes, peer.arena_bytes),
            (ours.flash_bytes, peer.flash_bytes),
        ]
    return with_mean(["Instructions", *["Cycles without wait states"] * on_m4, "RAM (B)", "Flash (B)"], pairs)


def small_cores_table() -> str:
    rows = []
    for name in (KWS, RESNET):
        for core in ("cortex-m0", "cortex-m3", "rv32"):
            tuned, plain = measure(read(name), core), measure(read(name), core, portable=True)
            rows.append([title(name), core, *(against(*pair) for pair in zip(tuned[:3], plain[:3], strict=True))])
    return markdown_table(["Model", "Core", "Instructions", "Cycles", "Cycles without wait states"], rows)


def compression_tables() -> tuple[str, str, str]:
    baseline, resnet = read(BASELINE), read(RESNET)
    zeros = [(f"{percent} %", measure(prune(baseline, percent / 100))) for percent in (50, 80, 95)]
    zeros.insert(1, ("50 %, within 48,000 B of flash", measure(prune(baseline, 0.5), size=48_000)))
    forms = [(f"{kept}:{of}", measure(keep_largest(resnet, kept, of))) for kept, of in ((2, 4), (1, 4), (1, 8))]
    forms.append(("4 bits", measure(change_weights(resnet, lambda weights: weights >> 4))))
    limits = [(f"{ram:,} B", measure(read(KWS), ram=ram)) for ram in (3_900, 24_000)]
    return (
        variants_table("Zeros in the baseline", [("None", measure(baseline)), *zeros]),
        variants_table("The ResNet's weights", [("As they are", measure(resnet)), *forms]),
        variants_table("A limit on kws's state", [("None", measure(read(KWS))), *limits]),
    )


def floats_table() -> str:
    rows = []
    for bits in (32, 16):
        cost = measure(read(f"random-weights/baseline_f{bits}.tflite"), flash="none")
        others = (f"{number:,}" for number in (cost.cycles, cost.ram_bytes, cost.flash_bytes))
        rows.append([f"float{bits}", against(cost.instructions, FLOAT_BASELINE_INSTRUCTIONS), *others])
    return markdown_table(["Weights", "Instructions", "Cycles without wait states", "RAM (B)", "Flash (B)"], rows)


def main() -> None:
    zeros, forms, limits = compression_tables()
    peer_header = (
        "Model",
        "M4 instructions",
        "M4 cycles without wait states",
        "M55 instructions",
        "Arena (B)",
        "Flash (B)",
    )
    peer_rows = [[title(name), *(f"{number:,}" for number in figures)] for name, figures in PEER.items()]
    write_report(
        "benchmark_firmware",
        f"""
# Compiled networks against the records and TFLite Micro

`python scripts/benchmark_firmware.py` writes this page. It needs the Arm and RISC-V compilers, QEMU and the public test
data. Instructions are counted in an emulator, and cycles come from [a model](../docs/cores.md#the-cycle-model) that
includes the wait states of an STM32L4's flash unless a column says otherwise. No board was measured. Each factor is the
other figure divided by ours, so more is better.

Every integer run here gave the same bytes as the `tflite-micro` wheel. `baseline_int8`, `cnn2d_10_int8` and
`mobile_int8` are untrained networks with random weights; the other four are MLPerf Tiny's.

## Targets

On the Cortex-M4, unless a row names another core.

{targets_table()}

## The records on a Cortex-M4

The records are the fewest cycles in MLPerf Tiny's closed division, v1.0 to v1.2, measured on an STM32L4R5 at 120 MHz
with ST's compiler and, for `ad01_int8`, Plumerai's. Ours are modelled for three memories, the first of which is that
part at its least favourable setting. `vww_96_int8` gains more than its shape explains, since many of its trained
channels are constant. `ad01_int8` uses each weight once, so much of its time goes to reading flash. Its kernels skip
the zeros that its ReLUs give, about half of their outputs, so its time depends on the input, here uniform noise.

{records_table()}

## TFLite Micro with CMSIS-NN

Our RAM is the state, static data, peak stack and one step of input. The peer's is its arena alone, which leaves out
about 2.5 kB. The peer's cycles were recorded without wait states, so ours leave them out here too.

On the Cortex-M4:

{micro_table("cortex-m4")}

On the Cortex-M55, whose cycles are not modelled. RAM and flash are compared with the peer's M4 build.

{micro_table("cortex-m55")}

## Cores without DSP instructions

The factors are against our own portable kernels on the same core. The record for kws on an M0+ is 30.4 M cycles, on an
STM32G0B1. CMSIS-NN's plain C takes 29.0 M instructions on the M0+, 10.5 M on the M3 and 16.2 M on RV32IMC.

{small_cores_table()}

## Compression and limits

On the M4. The weights were changed without training, so these rows say what a form costs and nothing of its accuracy.
The baseline's zeros are drawn at random.

{zeros}

{forms}

{limits}

## The baseline in floating point

On the M4. The peer takes {FLOAT_BASELINE_INSTRUCTIONS:,} instructions and
{FLOAT_BASELINE_ARENA_BYTES:,} B of arena for float32, and cannot load float16.

{floats_table()}

## The peer's figures

Recorded with {VERSIONS}, in the fastest exact build among GCC 12.2 and Clang 22.
Flash is the runtime with only the model's operators, plus the model file.

{markdown_table(peer_header, peer_rows)}
""",
    )


if __name__ == "__main__":
    main()
