"""Measure the front ends in firmware: their cost on each core, and their agreement with Python."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from reporting import PUBLIC_DATA, markdown_table, write_report

from firmware_export.metadata import InputDescription
from firmware_export.project.audio.microphone import Microphone, microphone_sources
from firmware_export.project.files import read_project
from firmware_export.project.front_end_alone import front_end_sources, run_front_end
from firmware_export.project.running import run_audio
from firmware_export.run import Costs, Workload, build
from firmware_export.targets import CORES
from lowasc.data import load_dataset
from lowasc.deploy import emulate, firmware
from lowasc.deploy.inputs import read_pcm
from lowasc.export import export
from lowasc.features import FrontEnd, Normalisation, describe_input, front_end_named
from lowasc.inference.predictors import SHIPPED_MODELS, open_predictor
from lowasc.training import train

# Instructions of CMSIS-DSP's 2048-point float32 real FFT with magnitudes, counted by the same method.
CMSIS_DSP = {"cortex-m4": 119_280, "cortex-m55": 30_531}
# Millions of instructions a second at 16 kHz, with a 512-point FFT, 40 bands and 50 frames, counted likewise.
BEST_PEERS = {
    "cortex-m0": ("TFLite Micro's micro front end", 9.08),
    "cortex-m3": ("CMSIS-DSP's `arm_mfcc_q15`", 4.21),
    "cortex-m4": ("CMSIS-DSP's `arm_mfcc_f32`", 2.50),
}
MICRO_WITHOUT_PCAN = {"cortex-m0": 9.08, "cortex-m3": 4.24, "cortex-m4": 4.25}
TARGETS = {"cortex-m0": 6.0, "cortex-m3": 2.5, "cortex-m4": 1.1}
RAM_LIMIT = 48_000  # bytes, for the baseline
QUIETER_DB = 30

FRONT_ENDS = ("board", "board:kind=mfcc,coefficients=13", "micro_speech", "microwakeword", "mlperf_kws", "logmel")
MICROPHONES = ("format=s32,channels=2", "rate=48000,format=s32,channels=2", "rate=44100")
FEATURE_STEP = 0.1  # of the int8 input that a front end alone is measured with


def described(front_end: FrontEnd) -> InputDescription:
    unit = np.ones(front_end.shape[:2], np.float32)
    return describe_input(front_end, Normalisation(0 * unit, unit))


def noise(samples: int) -> np.ndarray:
    return np.random.default_rng(0).normal(0, 3000, (1, samples)).astype(np.int16)


@cache
def second_of(name: str, core: str) -> Costs:
    """The costs of a second's frames."""
    named = front_end_named(name)
    front_end = named.changed(clip_seconds=named.seconds_of(named.sample_rate // named.hop))
    return run_front_end(described(front_end), noise(front_end.clip_samples), core, scale=FEATURE_STEP)[1]


def millions(count: int | None) -> str:
    return "-" if count is None else f"{count / 1e6:.2f}"


def front_end_table() -> str:
    rows = []
    for name in FRONT_ENDS:
        costs = [second_of(name, core) for core in CORES]
        cells = [f"{millions(each.instructions)} ({millions(each.cycles)})".removesuffix(" (-)") for each in costs]
        rows.append((f"`{name}`", *cells, f"{costs[0].ram_bytes:,}", f"{costs[0].flash_bytes:,}"))
    return markdown_table(("Front end", *CORES, "RAM on the M0 (B)", "Its flash (B)"), rows)


def peer_table() -> str:
    peers = [("board", core, *peer) for core, peer in BEST_PEERS.items()]
    peers += [("micro_speech", core, "The original, without PCAN", count) for core, count in MICRO_WITHOUT_PCAN.items()]
    rows = []
    for name, core, peer, theirs in peers:
        ours = (second_of(name, core).instructions or 0) / 1e6
        target = TARGETS[core] if name == "board" else "-"
        rows.append((f"`{name}`", core, f"{ours:.2f}", target, peer, f"{theirs:.2f}", f"{theirs / ours:.1f}x"))
    return markdown_table(("Front end", "Core", "Ours", "Target", "Peer", "Theirs", "Ratio"), rows)


def microphone_table() -> str:
    rows = []
    for text in MICROPHONES:
        microphone, cells = Microphone.from_text(text), []
        frames = (microphone.rate or 16000) // 10
        words = noise(2 * frames * microphone.channels).view(np.uint8)
        body = f"m_microphone_convert(state, (const m_microphone_word *)input, {frames}, (int16_t *)output); PUSHED();"
        workload = Workload("m_microphone.h", "m_microphone", body, 1, 0, 3200, preparation="m_microphone_init(state);")
        for core in CORES:
            with build(microphone_sources("m", microphone, 16000), core) as program:
                cells.append(millions(10 * (program.run(workload, words)[1].instructions or 0)))
        rows.append((f"`{text}`", *cells))
    return markdown_table(("Microphone", *CORES), rows)


def measure_fft(machine: str) -> Costs:
    """From 16-bit samples to magnitudes, after checking them against NumPy."""
    description = described(front_end_named("dcase2021"))
    head = "void magnitudes(const int16_t *samples, float *bins)"
    files = front_end_sources(description, machine, scale=None)
    files["alone.h"] += f"{head};"
    files["alone.c"] += f"{head} {{ fast_spectrum(samples, window_0, order_0, twiddles_0, 2048, 0, true, bins); }}"
    body = "magnitudes((const int16_t *)input, (float *)output); PUSHED();"
    samples = noise(2048)
    with build(files, machine) as program:
        records, costs = program.run(Workload("alone.h", "int", body, 1, 0, 4 * 2050), samples.view("u1"), cycles=True)
    assert description.tables is not None
    window = description.tables.window.astype(np.float64)
    expected = abs(np.fft.rfft(samples[0, : len(window)] * window, 2048))
    np.testing.assert_allclose(records.view(np.float32)[0, ::2], expected, atol=1e-6 * expected.max())
    return costs


def fft_table() -> str:
    counts = {machine: measure_fft(machine).instructions or 0 for machine in CMSIS_DSP}
    rows = [(core, f"{n:,}", f"{CMSIS_DSP[core]:,}", f"{CMSIS_DSP[core] / n:.2f}x") for core, n in counts.items()]
    return markdown_table(("Core", "Instructions", "CMSIS-DSP", "Ratio"), rows)


def cost_row(name: str, model: Path, project: Path, features: str | None = None) -> tuple[str, ...]:
    made = firmware(model, output=project, target="cortex-m4", self_test=False, features=features)
    result = emulate(project, next(iter(load_dataset(PUBLIC_DATA / "esc10").clips)).path)
    assert result.instructions and result.load
    return (
        name,
        f"{made.clip_seconds:g} s at {made.sample_rate} Hz, every {made.decision_seconds:g} s",
        f"{result.ram_bytes:,}",
        f"{result.flash_bytes:,}",
        f"{result.instructions:,}",
        f"{result.layers[-1].instructions / result.instructions:.0%}",
        f"{result.cycles:,}",
        f"{result.load:.1%}",
    )


def agreement(model: Path, target: str, quieter_db: float) -> str:
    """How often the project for `target`, built for this computer, gives Python's label."""
    with tempfile.TemporaryDirectory() as folder:
        firmware(model, output=Path(folder, "project"), target=target, self_test=False)
        project = read_project(Path(folder, "project"))
    audio, clips = project.application.audio, load_dataset(PUBLIC_DATA / "esc10").clips
    pcm = np.stack([np.rint(read_pcm(clip.path, audio) * 10 ** (-quieter_db / 20)).astype(np.int16) for clip in clips])
    with build(project.sources) as program:
        in_c = run_audio(program, project.application, pcm).labels[:, 0]
    with open_predictor(model) as predictor:
        logits = [predictor.run([end.compute(clip)[None] for end in predictor.front_ends]) for clip in pcm]
    same = np.concatenate(logits).argmax(axis=1) == in_c
    return f"{same.sum()} of {len(same)} ({same.mean():.2%})"


def agreement_row(name: str, model: Path) -> tuple[str, ...]:
    in_integers = [agreement(model, "cortex-m0", level) for level in (0, QUIETER_DB)]
    return name, agreement(model, "portable", 0), *in_integers


def front_end_rows() -> list[tuple[str, str, str, str]]:
    """The measure, the best peer, ours and the target, for a summary."""
    rows = []
    for core, (_, theirs) in BEST_PEERS.items():
        ours = millions(second_of("board", core).instructions)
        rows.append(
            (f"`board` front end, {core}, instructions a second", f"{theirs} M", f"{ours} M", f"{TARGETS[core]} M")
        )
    for level, measure in ((0, "The integer front end gives Python's label"), (QUIETER_DB, f"{QUIETER_DB} dB quieter")):
        rows.append((measure, "", agreement(SHIPPED_MODELS / "esc10.tflite", "cortex-m0", level), "99 %"))
    return rows


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shipped = {f"`{file.stem}`": file for file in sorted(SHIPPED_MODELS.glob("*.tflite"))}
        baseline = PUBLIC_DATA / "models" / "random-weights" / "baseline_int8.tflite"
        costs = [cost_row("The DCASE 2021 baseline", baseline, folder / "project", "dcase2021")]
        costs += [cost_row(name, model, folder / "project") for name, model in shipped.items()]
        features = "board:kind=mfcc,coefficients=13,deltas=2"
        train(PUBLIC_DATA / "esc10", model="gmm:components=4", features=features, fold=1, output=folder / "gmm")
        mixtures = export(folder / "gmm", output=folder / "gmm.tflite", precision="float16").path
        agreements = [agreement_row(*model) for model in {**shipped, f"A GMM on `{features}`": mixtures}.items()]
    header = ("Model", "Decides on", "RAM (B)", "Flash (B)", "Instructions", "Outside the layers", "Cycles")
    write_report(
        "benchmark_audio_firmware",
        f"""
# Firmware from PCM

What the front ends cost on a microcontroller, and how closely they follow Python.
`python scripts/benchmark_audio_firmware.py` writes this page. It needs the Arm and RISC-V tools and the public test
data. Every count is emulated, and cycles are a [model](../docs/cores.md) with flash wait states. No board was measured.

## Front ends

Millions of instructions (and cycles) for a second of noise, from pushes of 256 samples to int8 frames. Cores without
an FPU compute in integers. RAM is the state, the stack and that piece.

{front_end_table()}

Beside the peers' recorded counts, at 16 kHz with a 512-point FFT, 40 bands and 50 frames a second. CMSIS-DSP's include
a DCT, as the second row above does.

{peer_table()}

A 2048-point float32 real FFT with magnitudes. Ours also converts the 16-bit samples and applies the window.

{fft_table()}

## Microphones

Millions of instructions a second to make 16 kHz PCM.

{microphone_table()}

## The same label as Python

All of ESC-10 (K. J. Piczak, CC BY 3.0) as 16-bit PCM, training clips included, through each project's C on the host;
the target is 99 %. The integer front end gives the same bits there as on every core. Python hears the same PCM, and
runs the .tflite file on LiteRT, which rounds a little differently from TFLite Micro and our C.

{markdown_table(("Model", "Floats", "Integers", f"Integers, {QUIETER_DB} dB quieter"), agreements)}

## Whole models on a Cortex-M4

One decision, with the front end and the int8 network together. The baseline's weights are random, and its targets are
{RAM_LIMIT:,} B and 80 % load.

{markdown_table((*header, "Load at 80 MHz"), costs)}
""",
    )


if __name__ == "__main__":
    main()
