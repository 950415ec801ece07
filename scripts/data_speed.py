"""Time and memory of lists, splits, audio checks, tables and scoring, at two sizes. Writes reports/data_speed.md."""

import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
from reporting import hardware, markdown_table, write_report

from lowasc.data import check_audio, load_dataset, split_dataset
from lowasc.data.evaluation import evaluate
from lowasc.data.scenes import SCENES
from lowasc.predictions import Predictions

SIZES = (13_573, 135_730)  # the larger is the length of the 2024 evaluation list
CLIP_SAMPLES = 100  # the jobs read only headers and a few bytes, so short files spare the disk


def write_clips(folder: Path, count: int) -> Path:
    """A list of `count` clips of noise with TAU names."""
    names = [f"audio/{SCENES[n // 50 % 10]}-town-{n // 50}-{n}-{'abc'[n % 3]}.wav" for n in range(count)]
    (folder / "audio").mkdir()
    soundfile.write(folder / names[0], np.zeros(CLIP_SAMPLES), 44_100, "PCM_24")
    header, random = (folder / names[0]).read_bytes()[: -3 * CLIP_SAMPLES], np.random.default_rng(0)
    for name in names:
        (folder / name).write_bytes(header + random.bytes(3 * CLIP_SAMPLES))
    rows = (f"{name}\t{SCENES[number // 50 % 10]}\n" for number, name in enumerate(names))
    (folder / "meta.csv").write_text("filename\tscene_label\n" + "".join(rows), encoding="utf-8")
    return folder / "meta.csv"


def jobs(folder: Path, count: int) -> dict[str, Callable[[], object]]:
    labels, table = write_clips(folder, count), folder / "table.csv"
    dataset, random = load_dataset(labels), np.random.default_rng(0)
    names = [dataset.clips[index].path.name for index in random.permutation(count)]
    predictions = Predictions.from_logits(names, SCENES, random.normal(size=(count, len(SCENES))))
    return {
        "`load_dataset`": lambda: load_dataset(labels),
        "`split_dataset`, which opens each file to find copies": lambda: split_dataset(dataset),
        "`check_audio`": lambda: check_audio(dataset.clips),
        "peer: `soundfile.info` on each": lambda: [soundfile.info(clip.path).duration for clip in dataset.clips],
        "`Predictions.write`": lambda: predictions.write(table),
        "peer: `numpy.savetxt`, numbers only": lambda: np.savetxt(folder / "numbers", predictions.probabilities),
        "`Predictions.read`": lambda: Predictions.read(table),
        "peer: `numpy.loadtxt`, numbers only": lambda: np.loadtxt(table, skiprows=1, usecols=range(2, 12)),
        "`evaluate`, from both files": lambda: evaluate(table, labels),
    }


def measure(job: Callable[[], object], *, memory: bool) -> list[str]:
    start = time.process_time()
    job()
    seconds = f"{time.process_time() - start:.3f}"
    if not memory:
        return [seconds, ""]
    tracemalloc.start()
    job()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return [seconds, f"{peak / 1e6:.1f}"]


def main() -> None:
    rows: dict[str, list[str]] = {}
    for count in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            for name, job in jobs(Path(folder), count).items():
                rows.setdefault(name, [name]).extend(measure(job, memory=not name.startswith("peer")))
    header = ["Job", *(f"{count:,} clips: {unit}" for count in SIZES for unit in ("s", "MB"))]
    write_report(
        "data_speed",
        f"# Speed of lists, checks and tables\n\nMade by `python scripts/data_speed.py` on {hardware()}.\n\n"
        "Processor time of one run, and the peak memory that `tracemalloc` sees in a second run. The clips are "
        "synthetic 24-bit WAV files in the page cache. The table has ten classes, with its rows shuffled and named "
        f"without `audio/`.\n\n{markdown_table(header, rows.values())}",
    )


if __name__ == "__main__":
    main()
