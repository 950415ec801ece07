"""Train an epoch on as many clips as TAU 2020 has, and write its peak memory to reports/large_data_set.md.

It needs Linux, and 12 GB in the temporary folder.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import soundfile
from reporting import hardware, markdown_table, write_report

CLASSES, RATE, SECONDS = 10, 44100, 10
OPTIONS = ["--model", "compact:width=4", "--features", "logmel256", "--epochs", "1", "--rules", "none"]
RECORDINGS = 10 * CLASSES
LIMIT_GB = 4


def synthesise(folder: Path, clips: int) -> None:
    """A list of tones over noise. The clips are overlapping stretches of a few recordings, which spares the disk."""
    folder.mkdir()
    times, rows = np.arange(RATE * (SECONDS + 1)) / RATE, ["filename,label,onset,duration"]
    for number in range(RECORDINGS):
        noise = np.random.default_rng(number).normal(0, 0.05, len(times))
        tone = 0.2 * np.sin(2 * np.pi * 300 * (number % CLASSES + 1) * times)
        soundfile.write(folder / f"{number}.wav", noise + tone, RATE, "PCM_24")
    rows += [f"{n % RECORDINGS}.wav,class{n % CLASSES},{n / clips:.6f},{SECONDS}" for n in range(clips)]
    (folder / "meta.csv").write_text("\n".join(rows), encoding="utf-8")


def anonymous_bytes(process: int) -> int:
    """Of a process, and what its forked workers do not share with it."""
    total = _kilobytes(Path(f"/proc/{process}/status"), "RssAnon")
    with suppress(OSError):
        for children in Path(f"/proc/{process}/task").glob("*/children"):
            for child in children.read_text().split():
                total += _kilobytes(Path(f"/proc/{child}/smaps_rollup"), "Private_Dirty")
    return 1024 * total


def _kilobytes(listing: Path, field: str) -> int:
    try:
        return sum(map(int, re.findall(rf"{field}:\s+(\d+)", listing.read_text())))
    except OSError:  # the process has just ended
        return 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=23_040)
    clips = parser.parse_args().clips
    with tempfile.TemporaryDirectory() as name:
        folder, peak = Path(name), 0
        synthesise(folder / "data", clips)
        command = [sys.executable, "-m", "lowasc", "train", folder / "data", *OPTIONS, "-o", folder / "system"]
        with subprocess.Popen(command, env={**os.environ, "LOWASC_CACHE": str(folder / "cache")}) as training:
            while training.poll() is None:
                peak = max(peak, anonymous_bytes(training.pid))
                time.sleep(0.1)
        if training.returncode:
            sys.exit(training.returncode)
        cached = sum(segment.stat().st_size for segment in (folder / "cache").rglob("*.segment"))
    table = markdown_table(
        ["Ten-second clips", "Features on disk", "Peak anonymous memory", "Target"],
        [[f"{clips:,}", f"{cached / 1e9:.1f} GB", f"{peak / 1e9:.2f} GB", f"under {LIMIT_GB} GB"]],
    )
    write_report(
        "large_data_set",
        f"""
# Memory on a data set of TAU's size

Made by `python scripts/large_data_set.py` on {hardware()}. On synthetic clips and an empty cache, it runs

    lowasc train DATA {" ".join(OPTIONS)}

which computes the features, normalises them, trains a very narrow network for an epoch and calibrates it.

{table}

The peak is the command's `RssAnon` plus its workers' private pages, read every 100 ms. Features are memory-mapped, so
the operating system may drop their pages at any time. A wider network or a larger batch adds its own activations.
""",
    )


if __name__ == "__main__":
    main()
