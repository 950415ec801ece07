"""Measure the compiled networks under QEMU, beside TFLite Micro with CMSIS-NN."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from benchmark_audio_firmware import CMSIS_DSP, RAM_LIMIT, measure_fft
from firmware_peer import (
    BASELINE,
    CNN2D_10,
    FLOAT_BASELINE_ARENA_BYTES,
    FLOAT_BASELINE_INSTRUCTIONS,
    PEER,
    VERSIONS,
    prune,
)
from reporting import PUBLIC_DATA, hardware, markdown_table, write_report
from tflite_micro.python.tflite_micro import runtime

from firmware_export.compiler import compile_network
from firmware_export.graph import read_graph
from firmware_export.run import Machine, run_network
from lowasc.deploy import emulate, firmware

MODELS = PUBLIC_DATA / "models"


@dataclass(frozen=True)
class Measured:
    instructions: int
    cycles: int  # 0 on the M55
    ram_bytes: int
    flash_bytes: int
    compile_seconds: float


def measure(contents: bytes, target: str, machine: Machine) -> Measured:
    """With the default options. An integer model's output is checked against the tflite-micro wheel."""
    start = time.process_time()
    network = compile_network(read_graph(contents), target=target)
    seconds, (port,) = time.process_time() - start, network.inputs
    levels = np.random.default_rng(0).integers(-128, 128, port.shape)
    values = (levels if port.scale else levels / 64).astype(port.dtype)
    run = run_network(network, [values], machine=machine, cycles=True)
    if port.scale:
        oracle = runtime.Interpreter.from_bytes(contents, arena_size=2**22)
        oracle.set_input(values, 0)
        oracle.invoke()
        np.testing.assert_array_equal(run.outputs[0][0], oracle.get_output(0))
    return Measured(
        run.costs.instructions or 0, run.costs.cycles or 0, run.costs.ram_bytes, run.costs.flash_bytes, seconds
    )


def measure_all(target: str, machine: Machine) -> dict[str, Measured]:
    return {name: measure((MODELS / name).read_bytes(), target, machine) for name in PEER}


def gains(measured: dict[str, Measured], ours: str, theirs: str) -> dict[str, float]:
    return {name: getattr(PEER[name], theirs) / getattr(figures, ours) for name, figures in measured.items()}


def model_table(measured: dict[str, Measured], columns: Sequence[tuple[str, str, str]]) -> str:
    """Each column is its title, our field and the peer's field."""
    rows = [
        [f"`{Path(name).stem}`"]
        + [f"{getattr(figures, ours):,} ({gains(measured, ours, theirs)[name]:.2f}x)" for _, ours, theirs in columns]
        for name, figures in measured.items()
    ]
    return markdown_table(["Model", *(title for title, _, _ in columns)], rows)


def costs_table(title: str, measured: dict[str, Measured], peer_instructions: int) -> str:
    rows = [
        [
            name,
            f"{figures.instructions:,} ({peer_instructions / figures.instructions:.2f}x)",
            *(f"{number:,}" for number in (figures.cycles, figures.ram_bytes, figures.flash_bytes)),
        ]
        for name, figures in measured.items()
    ]
    return markdown_table([title, "Instructions", "Estimated cycles", "RAM (B)", "Flash (B)"], rows)


def pcm_row() -> tuple[str, str, str, bool]:
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        firmware(MODELS / BASELINE, output=project, target="cortex-m4", features="dcase2021", self_test=False)
        result = emulate(project, min((PUBLIC_DATA / "esc10").rglob("*.ogg")))
    load, fft_gain = result.load or 0, CMSIS_DSP["cortex-m4"] / (measure_fft("cortex-m4").instructions or 1)
    return (
        "[Baseline from PCM](benchmark_audio_firmware.md)",
        f"{RAM_LIMIT:,} B of RAM; at most 80 % load at 80 MHz; FFT no slower than CMSIS-DSP's",
        f"{result.ram_bytes:,} B; {100 * load:.0f} %; {fft_gain:.2f}x",
        result.ram_bytes <= RAM_LIMIT and load <= 0.8 and fft_gain >= 1,
    )


def targets_table(m4: dict[str, Measured], m55: dict[str, Measured], pruned: Measured) -> str:
    fewer, cycles = gains(m4, "instructions", "m4_instructions"), gains(m4, "cycles", "m4_cycles")
    helium, ram = gains(m55, "instructions", "m55_instructions"), gains(m4, "ram_bytes", "arena_bytes")
    mean, mean_cycles, mean_helium = (geometric_mean(ratios.values()) for ratios in (fewer, cycles, helium))
    task_ram = min(ram.pop(name) for name in (BASELINE, CNN2D_10))
    other_ram = min(gain for name, gain in ram.items() if "ad01" not in name)  # the one network without a convolution
    flash, helium_flash = (min(gains(measured, "flash_bytes", "flash_bytes").values()) for measured in (m4, m55))
    pruned_gain = PEER[BASELINE].m4_cycles / pruned.cycles
    rows = [
        (
            "M4 instructions",
            "2x in the geometric mean; 3x on `cnn2d_10`; no model worse",
            f"{mean:.2f}x; {fewer[CNN2D_10]:.2f}x; least {min(fewer.values()):.2f}x",
            mean >= 2 and fewer[CNN2D_10] >= 3 and min(fewer.values()) >= 1,
        ),
        ("M4 estimated cycles", "1.6x in the geometric mean", f"{mean_cycles:.2f}x", mean_cycles >= 1.6),
        (
            "M55 instructions",
            "1.5x in the geometric mean; no model worse",
            f"{mean_helium:.2f}x; least {min(helium.values()):.2f}x",
            mean_helium >= 1.5 and min(helium.values()) >= 1,
        ),
        (
            "RAM",
            "30x on the two Task 1A networks; 2x on the other convolutional ones",
            f"least {task_ram:.0f}x; least {other_ram:.1f}x",
            task_ram >= 30 and other_ram >= 2,
        ),
        (
            "Flash",
            "No more, on every model",
            f"least {flash:.2f}x on the M4, {helium_flash:.2f}x on the M55",
            min(flash, helium_flash) >= 1,
        ),
        (
            "Baseline with 80 % zeros",
            "40,000 B of flash; no slower",
            f"{pruned.flash_bytes:,} B; {pruned_gain:.2f}x in estimated cycles",
            pruned.flash_bytes <= 40_000 and pruned_gain >= 1 and pruned.instructions <= PEER[BASELINE].m4_instructions,
        ),
        pcm_row(),
    ]
    return markdown_table(
        ("Measure", "Target", "Measured", "Met"), [(*row[:3], "yes" if row[3] else "NO") for row in rows]
    )


def main() -> None:
    m4, m55 = measure_all("cortex-m4", "cortex-m4"), measure_all("cortex-m55", "cortex-m55")
    portable, baseline = measure_all("portable", "cortex-m4"), (MODELS / BASELINE).read_bytes()
    pruned = {
        f"{percent} %": measure(prune(baseline, percent / 100), "cortex-m4", "cortex-m4") for percent in (50, 80, 95)
    }
    floats = {
        f"float{bits}": measure(
            (MODELS / f"random-weights/baseline_f{bits}.tflite").read_bytes(), "cortex-m4", "cortex-m4"
        )
        for bits in (32, 16)
    }
    memory = [("RAM (B)", "ram_bytes", "arena_bytes"), ("Flash (B)", "flash_bytes", "flash_bytes")]
    m4_columns = [
        ("Instructions", "instructions", "m4_instructions"),
        ("Estimated cycles", "cycles", "m4_cycles"),
        *memory,
    ]
    peer_header = ("Model", "M4 instructions", "M4 estimated cycles", "M55 instructions", "Arena (B)", "Flash (B)")
    peer_rows = [[f"`{Path(name).stem}`", *(f"{number:,}" for number in figures)] for name, figures in PEER.items()]
    compile_seconds = max(figures.compile_seconds for figures in m4.values())
    write_report(
        "benchmark_firmware",
        f"""
# Compiled networks against TFLite Micro with CMSIS-NN

`python scripts/benchmark_firmware.py` writes this page. It needs the Arm tools and the public test data. Counts are
emulated by QEMU and cycles are an estimate, by [this method](../docs/deploy.md#measure-it-without-a-board). No board
was measured. Each factor is the peer's figure divided by ours, so more is better.

Every integer run here gave the same bytes as the `tflite-micro` wheel. The first three models are untrained networks
with random weights; the other four are MLPerf Tiny's.

## Targets

{targets_table(m4, m55, pruned["80 %"])}

## Cortex-M4

Our RAM is the state, static data, peak stack and one step of input. The peer's is its arena alone, which leaves out
about 2.5 kB. `vww_96_int8` gains more than its shape explains, since many of its trained channels are constant.

{model_table(m4, m4_columns)}

The slowest of these took {compile_seconds:.1f} s of CPU time to turn into C
({hardware()}).

## Cortex-M55

These are instructions and not cycles: a vector instruction takes two cycles, which partly overlap with the next one's.
RAM and flash are compared with the peer's M4 build.

{model_table(m55, [("Instructions", "instructions", "m55_instructions"), *memory])}

## The portable kernels on the M4

Plain C against the peer's DSP kernels.

{model_table(portable, m4_columns)}

## The baseline, pruned

Each layer's zeros are drawn at random. The peer's speed and size do not change with them.

{costs_table("Zeros", pruned, PEER[BASELINE].m4_instructions)}

## The baseline in floating point

On the M4. The peer takes {FLOAT_BASELINE_INSTRUCTIONS:,} instructions and
{FLOAT_BASELINE_ARENA_BYTES:,} B of arena for float32, and cannot load float16.

{costs_table("Weights", floats, FLOAT_BASELINE_INSTRUCTIONS)}

## The peer

Recorded with {VERSIONS}, in the fastest exact build among GCC 12.2 and Clang 22.
Flash is the runtime with only the model's operators, plus the model file.

{markdown_table(peer_header, peer_rows)}
""",
    )


if __name__ == "__main__":
    main()
