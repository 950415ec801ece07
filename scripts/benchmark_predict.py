"""Files to predictions, beside librosa and the TFLite interpreter as the official baseline uses them.

Run as `python scripts/benchmark_predict.py`. It writes reports/benchmark_predict.md, in about 70 seconds.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from reporting import best_time, hardware, markdown_table, write_report

RATE = 44100
CLASSES = tuple(f"scene {index}" for index in range(10))
WAYS = ("peer", "system", ".tflite")
# The official baseline of each clip length: its front end, and the precision that it ships in.
BASELINES = {1: ("dcase2022", "int8"), 10: ("dcase2021", "float16")}


def peer_predict(model: Path, files: list[Path]) -> np.ndarray:
    """The official recipe, with LiteRT in place of TensorFlow, whose import would add seconds to the peer."""
    import librosa
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(model))
    interpreter.allocate_tensors()
    (features,), (output,) = interpreter.get_input_details(), interpreter.get_output_details()
    mean, deviation = np.load(model.with_suffix(".npy"))
    filters, epsilon = librosa.filters.mel(sr=RATE, n_fft=2048, n_mels=40), 2.0**-52
    rows = []
    for file in files:
        samples, _ = librosa.load(file, sr=RATE)
        spectrum = np.abs(librosa.stft(samples, n_fft=2048, win_length=1764, hop_length=882, window="hamming"))
        values = ((np.log(filters @ spectrum + epsilon) - mean) / deviation)[None, :, : features["shape"][2], None]
        scale, zero_point = features["quantization"]
        if scale:
            values = np.clip(np.rint(values / scale) + zero_point, -128, 127)
        interpreter.set_tensor(features["index"], values.astype(features["dtype"]))
        interpreter.invoke()
        scale, zero_point = output["quantization"]
        scores = np.exp((interpreter.get_tensor(output["index"])[0].astype(float) - zero_point) * (scale or 1))
        rows.append(scores / scores.sum())
    return np.array(rows)


def peer_job(model: Path, audio: Path, table: Path, processes: int) -> None:
    """Write the table, and print the seconds that this took once librosa was loaded."""
    from threadpoolctl import threadpool_limits

    files = sorted(audio.iterdir())
    peer_predict(model, files[:1])
    start = time.perf_counter()
    with threadpool_limits(1), ProcessPoolExecutor(processes, get_context("fork")) as pool:
        rows = np.concatenate(list(pool.map(partial(peer_predict, model), np.array_split(files, processes))))
    np.savetxt(table, rows)
    print(time.perf_counter() - start)


def prepare(folder: Path, seconds: int, clips: int) -> None:
    """Synthetic 24-bit clips, as TAU's are, and an untrained baseline: content and training do not change the time."""
    import soundfile
    import torch

    from lowasc.export import export
    from lowasc.features import Normalisation, front_end_named, iterate_features
    from lowasc.models import build_classifier, model_named
    from lowasc.system import Member, Samples, System

    (folder / "audio").mkdir()
    generator = np.random.default_rng(0)
    noise = generator.uniform(-1, 1, (seconds + 1) * RATE)
    for index in range(clips):
        samples = noise[generator.integers(RATE) :][: seconds * RATE] * generator.uniform(0.01, 0.9)
        soundfile.write(folder / "audio" / f"{index:06}.wav", samples, RATE, "PCM_24")
    name, precision = BASELINES[seconds]
    front_end, spec = front_end_named(name, clip_seconds=seconds), model_named("baseline")
    features = next(iterate_features(front_end, sorted((folder / "audio").iterdir())[:32]))
    scaling = Normalisation.fit(features)
    torch.manual_seed(0)
    classifier = build_classifier(spec, front_end.shape, len(CLASSES)).eval()
    system = System(CLASSES, (Member(front_end, scaling, spec, classifier, Samples(features, features[:4])),))
    system.save(folder / "system")
    export(system, precision=precision, output=folder / "model.tflite")  # type: ignore[arg-type]
    np.save(folder / "model.npy", np.stack([scaling.mean.T, scaling.deviation.T]))


def run_python(*arguments: object) -> tuple[float, str]:
    """The seconds that a new Python process takes, and what it prints."""
    start = time.perf_counter()
    printed = subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - start, printed


def measure(folder: Path) -> np.ndarray:
    """Seconds of each of `WAYS`: as a whole command, and as a function whose libraries are loaded already."""
    from lowasc.inference import predict
    from lowasc.io.workers import worker_count
    from lowasc.predictions import Predictions

    model, audio, ours, theirs = (folder / name for name in ("model.tflite", "audio", "ours.csv", "theirs.txt"))
    seconds, printed = run_python(__file__, "--peer", model, audio, theirs, worker_count())
    times = [(seconds, float(printed))]
    for source in (folder / "system", model):
        seconds, _ = run_python("-m", "lowasc", "predict", source, audio, "-o", ours)
        times.append((seconds, best_time(partial(predict, source, audio, output=ours), 1)))
        tolerance = 2e-3 if source == model else 2e-2  # the peer runs the quantised file, and the system is not rounded
        np.testing.assert_allclose(Predictions.read(ours).probabilities, np.loadtxt(theirs), atol=tolerance)
    return np.array(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--peer", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        peer_job(*map(Path, options.peer[:3]), processes=int(options.peer[3]))  # type: ignore[misc]
        return
    rows, ratios = [], []
    for seconds, (_, precision) in BASELINES.items():
        with tempfile.TemporaryDirectory() as folder:
            prepare(Path(folder), seconds, options.clips)
            times = dict(zip(WAYS, np.min([measure(Path(folder)) for _ in range(options.repeats)], 0), strict=True))
        for way, name in ((".tflite", f"{precision} .tflite"), ("system", "system")):
            for column, interface in enumerate(("command", "function")):
                ours, peer = times[way][column], times["peer"][column]
                ratios.append(peer / ours)
                rows.append((f"{seconds} s", name, interface, f"{ours:.2f}", f"{peer:.2f}", f"{ratios[-1]:.1f}x"))
    header = ("Clips", "Model", "Interface", "lowasc (s)", "Peer (s)", "Speed-up")
    write_report(
        "benchmark_predict",
        f"""
# Files to predictions

`python scripts/benchmark_predict.py`, on {hardware()}. Wall-clock time, best of {options.repeats}.

**Typically {np.median(ratios):.1f}x the peer on the same cores:** the median of the rows below, which run from
{min(ratios):.1f}x to {max(ratios):.1f}x. The target is 2x.

The job takes {options.clips:,} synthetic 24-bit WAV files at 44.1 kHz to a table of probabilities, with the official
baseline network (untrained) and no feature cache. The peer is the official baseline's loop of
`librosa.load`, `librosa.stft`, mel filters made once, and LiteRT on the same .tflite file, split over as many processes
as lowasc uses. The script checks that the peer and lowasc agree.

A command's time includes starting Python and importing. A function's time does not.

{markdown_table(header, rows)}
""",
    )


if __name__ == "__main__":
    main()
