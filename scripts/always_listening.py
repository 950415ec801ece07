"""Measure a listener's costs on cores with and without an FPU, and what sliding and integers do to its answers."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import soundfile
from benchmark_audio_firmware import front_end_rows
from reporting import PUBLIC_DATA, markdown_table, write_report

from firmware_export.compiler import compile_network
from firmware_export.graph import read_graph
from firmware_export.project.self_test import trial_inputs
from firmware_export.run import Costs, run_network
from lowasc.data import Clip, load_dataset
from lowasc.deploy import Emulation, ProjectListener, emulate, firmware
from lowasc.inference import predict
from lowasc.inference.predictors import SHIPPED_MODELS
from lowasc.io.audio import fit_length, read_audio

Row = Sequence[str]

INTERVAL = 0.25  # seconds
SMALL_MODEL = "esc10-16k"
KWS = PUBLIC_DATA / "models" / "mlperf-tiny" / "kws_ref_model.tflite"
JOINED_CLIPS = 60


def listen(
    model: str, folder: Path, clip: Path, *, flash_model: str = "stm32l4", **options: object
) -> tuple[float, Emulation]:
    """The interval and the costs of a listener, at 125 MHz."""
    made = firmware(model, output=folder / "project", self_test=False, **options)  # type: ignore[arg-type]
    return made.decision_seconds or 0, emulate(made.path, clip, clock_mhz=125, flash_model=flash_model, profile=False)


def sliding_rows(folder: Path, clip: Path) -> Iterator[Row]:
    _, apart = listen("esc10", folder, clip, target="cortex-m4")
    interval, sliding = listen("esc10", folder, clip, target="cortex-m4", decision_seconds=INTERVAL)
    ratio = (sliding.load or 0) / (apart.load or 1)
    name = f"`esc10` on the M4, {1 / interval:.1f} decisions a second"
    yield f"{name}: cycles against no overlap", "", f"{ratio:.2f}x", "1.3x"
    yield "The same: RAM", "", f"{sliding.ram_bytes:,} B", "64,000 B"


def keyword_rows() -> Iterator[Row]:
    def costs(target: str) -> Costs:
        network = compile_network(read_graph(KWS), target=target)
        return run_network(
            network, [trial_inputs(network.inputs[0], 1)], machine=target, cycles=True, flash="none"
        ).costs

    cycles, instructions = (costs("cortex-m0").cycles or 0) / 1e6, (costs("rv32").instructions or 0) / 1e6
    yield "kws on the M0+: cycles without wait states", "30.4 M, on a board", f"{cycles:.1f} M", "20 M"
    yield "kws on RV32IMC: instructions", "16.2 M", f"{instructions:.2f} M", "8 M"


def small_model_rows(folder: Path, clip: Path) -> Iterator[Row]:
    for flash_model in ("none", "rp2040"):
        options = {"target": "cortex-m0", "decision_seconds": INTERVAL}
        interval, run = listen(SMALL_MODEL, folder, clip, flash_model=flash_model, **options)
        name = (
            f"`{SMALL_MODEL}` on an M0+ at 125 MHz, {1 / interval:.1f} decisions a second, flash `{flash_model}`: load"
        )
        yield name, "", f"{100 * (run.load or 0):.0f} %", "60 %"


def edge_row(model: str, folder: Path, clips: Sequence[Clip]) -> Row:
    """Sliding against each window afresh, on clips that follow one another in random order."""
    made = firmware(model, output=folder / "project", decision_seconds=INTERVAL, self_test=False)
    rate, length, hop = made.sample_rate or 0, made.clip_seconds or 0, made.decision_seconds or 0
    chosen = [clips[index] for index in np.random.default_rng(0).permutation(len(clips))[:JOINED_CLIPS]]
    parts = [
        fit_length(read_audio(c.path, sample_rate=rate), round(length * rate), pad="zeros", cut="start") for c in chosen
    ]
    soundfile.write(path := folder / "joined.wav", np.hstack(parts)[0].clip(-1, 1), rate, "PCM_16")
    in_c = predict(ProjectListener(made.path), path, timeline=True).decisions
    in_python = predict(model, path, timeline=True, hop=INTERVAL).decisions
    afresh = predict(model, path, timeline=True, hop=hop, slide=False).decisions[:-1]  # the last is off the grid
    in_c, in_python = in_c[: len(afresh)], in_python[: len(afresh)]
    afresh = afresh[: len(in_c)]
    starts = np.arange(len(in_c)) * hop / length  # in clips
    nearest = np.rint(starts).astype(int)
    truth, mostly_one = (
        np.array([made.classes.index(chosen[i].label or "") for i in nearest]),
        abs(starts - nearest) <= 0.1,
    )
    shares = (afresh == truth)[mostly_one], (in_c == truth)[mostly_one], in_c == afresh, in_c == in_python
    return f"`{model}`", f"{len(in_c):,}", *(f"{100 * share.mean():.1f} %" for share in shares)


def gate_row(model: str, target: str, folder: Path) -> Row:
    loads = []
    for gate in (None, -50):
        options = {"target": target, "decision_seconds": INTERVAL, "gate_db": gate, "self_test": False}
        made = firmware(model, output=folder / "project", **options)  # type: ignore[arg-type]
        rate = made.sample_rate or 0
        soundfile.write(
            path := folder / "faint.wav", np.random.default_rng(0).normal(0, 3e-4, 6 * rate), rate, "PCM_16"
        )
        loads.append(emulate(made.path, path, clock_mhz=125, profile=False).load or 0)
    return f"`{model}`", target, *(f"{100 * load:.1f} %" for load in loads)


def main() -> None:
    clips = load_dataset(PUBLIC_DATA / "esc10").clips
    clip, has_small = clips[0].path, (SHIPPED_MODELS / f"{SMALL_MODEL}.tflite").exists()
    models = {"esc10": "cortex-m4"} | ({SMALL_MODEL: "cortex-m0"} if has_small else {})
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = [*sliding_rows(folder, clip), *front_end_rows(), *keyword_rows()]
        rows += small_model_rows(folder, clip) if has_small else ()
        edges = [edge_row(model, folder, clips) for model in models]
        gates = [gate_row(model, target, folder) for model, target in models.items()]
    edge_header = (
        "Right, afresh",
        "Right, sliding",
        "Sliding C agrees with afresh",
        "It agrees with `predict --timeline`",
    )
    accuracy = f"[Another](listener_esc10.md) gives the accuracy of `{SMALL_MODEL}` on ESC-10's folds.\n" * has_small
    write_report(
        "always_listening",
        f"""
# Always listening

`python scripts/always_listening.py` writes this page. Instructions are counted in an emulator, and cycles follow
[a model](../docs/cores.md), with an STM32L4's flash unless a row says otherwise. No board was measured. The audio is
ESC-10 (K. J. Piczak, CC BY 3.0).

{markdown_table(("Measure", "Best peer", "Measured", "Target"), rows)}

Listeners were asked for a decision every {INTERVAL} s, which is rounded to the network's stride. The peers' figures
are recorded ones. [The front ends' report](benchmark_audio_firmware.md) gives the method of their rows.
{accuracy}
## Sliding, against each window afresh

{JOINED_CLIPS} clips were joined into one recording, in random order. A window counts towards "right" if nine tenths of
it lie in one clip. The models were trained on these clips, so the two columns compare the methods and are no test
accuracy. Agreement covers all windows, most of which hold two sounds.

{markdown_table(("Model", "Windows", *edge_header), edges)}

## The level gate

Load at 125 MHz on synthetic noise at -70 dB.

{markdown_table(("Model", "Core", "Without a gate", "With `--gate-db -50`"), gates)}
""",
    )


if __name__ == "__main__":
    main()
