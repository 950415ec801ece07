"""Measure the firmware from PCM: its FFT, its RAM and load on a Cortex-M4, and its agreement with Python."""

import argparse
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from reporting import PUBLIC_DATA, RUNS, markdown_table, write_report

from firmware_export.c.unit import Unit
from firmware_export.metadata import MelTables
from firmware_export.project.audio_tables import constant_tables
from firmware_export.project.files import read_project
from firmware_export.project.running import run_audio
from firmware_export.run import Costs, Machine, Workload, build
from lowasc.data import load_dataset
from lowasc.deploy import emulate, firmware
from lowasc.deploy.inputs import read_pcm
from lowasc.export import export
from lowasc.features import Normalisation, describe_input, front_end_named
from lowasc.inference import predict
from lowasc.inference.predictors import SHIPPED_MODELS, open_predictor
from lowasc.training import train

# Instructions of CMSIS-DSP's 2048-point float32 real FFT with magnitudes, counted by the same method.
CMSIS_DSP: dict[Machine, int] = {"cortex-m4": 119_280, "cortex-m55": 30_531}
RAM_LIMIT = 48_000  # bytes


def baseline_tables() -> MelTables:
    unit = np.ones((1, 40), np.float32)
    tables = describe_input(front_end_named("dcase2021"), Normalisation(unit, unit)).tables
    assert tables is not None
    return tables


def measure_fft(machine: Machine) -> Costs:
    """From 16-bit samples to magnitudes, after checking them against NumPy."""
    tables, unit = baseline_tables(), Unit()
    for name in ("float_math.h", "portable/arithmetic.c", "audio/basics.h", "audio/complex.h", "audio/spectrum.h"):
        unit.include(f"kernels/{name}")
    constants = constant_tables(tables)
    names = ", ".join(unit.constant(constants[name], name) for name in ("window", "order", "twiddles"))
    head = "void magnitudes(const int16_t *samples, float *bins)"
    body = f"{{ power_spectrum(samples, {names}, 2048, bins); take_roots(bins, 1024); }}"
    files = {"fft.h": f"#include <stdint.h>\n{head};", "fft.c": f'#include "fft.h"\n{unit.source()}\n{head}{body}'}
    job = Workload("fft.h", "int", "magnitudes((const int16_t *)input, (float *)output);", 0, 0, 4 * 2050)
    samples = np.random.default_rng(0).integers(-32768, 32768, 2048).astype(np.int16)
    with build(files, machine) as program:
        records, costs = program.run(job, samples.view(np.uint8)[None], cycles=True)
    expected = abs(np.fft.rfft(samples[: len(tables.window)] * tables.window.astype(np.float64), 2048))
    np.testing.assert_allclose(records.view(np.float32)[0, ::2], expected, atol=1e-6 * expected.max())
    return costs


def fft_table() -> str:
    rows = []
    for machine, peer in CMSIS_DSP.items():
        costs = measure_fft(machine)
        assert costs.instructions
        cycles = f"{costs.cycles:,}" if costs.cycles else "-"
        ours = (f"{costs.instructions:,}", f"{peer:,}", f"{peer / costs.instructions:.2f}x")
        rows.append((machine, *ours, cycles, f"{costs.flash_bytes:,}"))
    return markdown_table(("Processor", "Instructions", "CMSIS-DSP", "Ratio", "Estimated cycles", "Flash (B)"), rows)


def cost_row(name: str, model: Path, project: Path, **options: object) -> tuple[str, ...]:
    made = firmware(model, output=project, target="cortex-m4", self_test=False, **options)  # type: ignore[arg-type]
    result = emulate(project, next(iter(load_dataset(PUBLIC_DATA / "esc10").clips)).path)
    assert result.instructions and result.load and result.costliest_push_cycles
    return (
        name,
        f"{made.clip_seconds:g} s at {made.sample_rate} Hz, every {made.decision_seconds:g} s",
        f"{result.ram_bytes:,}",
        f"{result.flash_bytes:,}",
        f"{result.instructions:,}",
        f"{result.layers[-1].instructions / result.instructions:.0%}",
        f"{result.cycles:,}",
        f"{result.load:.1%}",
        f"{result.costliest_push_cycles / result.clock_mhz / 1000:.0f}",
    )


def labels_in_python(model: Path, waveforms: Iterable[np.ndarray]) -> np.ndarray:
    with open_predictor(model) as predictor:
        logits = [predictor.run([end.compute(clip)[None] for end in predictor.front_ends]) for clip in waveforms]
    return np.concatenate(logits).argmax(axis=1)


def agreement_row(name: str, model: Path, system: Path | None, project: Path) -> tuple[str, ...]:
    firmware(model, output=project, self_test=False)
    opened, clips = read_project(project), load_dataset(PUBLIC_DATA / "esc10").clips
    pcm = np.stack([read_pcm(clip.path, opened.application.audio) for clip in clips])
    with build(opened.sources) as program:
        in_c = run_audio(program, opened.application, pcm).labels[:, 0]

    def share(labels: np.ndarray) -> str:
        return f"{(labels == in_c).sum()} of {len(clips)} ({(labels == in_c).mean():.2%})"

    from_files = [
        share(predict(each, *clips).probabilities.argmax(axis=1)) if each else "-" for each in (model, system)
    ]
    return name, share(labels_in_python(model, pcm)), *from_files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--system", type=Path, default=RUNS / "baseline" / "seed0", help="the baseline, on ESC-10")
    system = parser.parse_args().system
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        trained = export(system, output=folder / "baseline.tflite", precision="int8").path
        models: list[tuple[str, Path, Path | None]] = [("Baseline, trained on ESC-10", trained, system)]
        models += [(f"`{file.stem}`, shipped", file, None) for file in sorted(SHIPPED_MODELS.glob("*.tflite"))]
        untrained = PUBLIC_DATA / "models" / "random-weights" / "baseline_int8.tflite"
        costs = [cost_row("`baseline_int8.tflite`", untrained, folder / "project", features="dcase2021")]
        costs += [cost_row(name, model, folder / "project") for name, model, _ in models]
        agreements = [agreement_row(*model, folder / "project") for model in models]
        for features in ("mfcc", "mfcc-log_offset=1e-5"):
            train(PUBLIC_DATA / "esc10", model="gmm", features=features, fold=1, output=folder / "gmm")
            mixtures = export(folder / "gmm", output=folder / "gmm.tflite", precision="float16").path
            agreements.append(agreement_row(f"GMM on `{features}`", mixtures, folder / "gmm", folder / "project"))
    references = ("Model", "Its .tflite on the same PCM", "Its .tflite on the Ogg", "The float system on the Ogg")
    header = ("Model", "Decides on", "RAM (B)", "Flash (B)", "Instructions", "Outside the layers", "Estimated cycles")
    write_report(
        "benchmark_audio_firmware",
        f"""
# Firmware from PCM

`python scripts/benchmark_audio_firmware.py` writes this page. It needs the Arm tools, the public test data and a
baseline trained on ESC-10 (`--system`). Counts come from QEMU, and cycles are an estimate for memory without wait
states; [the deployment page](../docs/deploy.md#measure-it-without-a-board) gives the method. No board was measured.

## On a Cortex-M4

Figures are for one decision, with the front end and int8 network together, and pushes of 256 samples. RAM is the
state, static data, peak stack and that piece. The targets for the baseline are {RAM_LIMIT:,} B and 80 % load.

{markdown_table((*header, "Load at 80 MHz", "Costliest push (ms)"), costs)}

## The FFT

A 2048-point float32 real FFT with magnitudes. Ours also converts the 16-bit samples and applies the window, and its
flash includes the window. CMSIS-DSP's figures are recorded ones, counted in the same way.

{fft_table()}

## The same label as Python

The portable C, from 16-bit PCM, on all of ESC-10 (K. J. Piczak, CC BY 3.0), training clips included; the target is
99 %. Python runs a .tflite on LiteRT, which rounds a little differently from TFLite Micro and our C. The clips are
Ogg files, and decoded to floats, some have passages quieter than one 16-bit step, which PCM loses; a
`log_offset` near that step, as in the `board` preset, makes the features blind to them. Networks are int8.

{markdown_table(references, agreements)}
""",
    )


if __name__ == "__main__":
    main()
