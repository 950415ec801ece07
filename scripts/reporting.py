"""What the scripts that write reports/ have in common."""

import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from lowasc.io.outputs import output_file

ROOT = Path(__file__).resolve().parents[1]
PUBLIC_DATA = Path(os.environ.get("LOWASC_TEST_DATA", ROOT.parent / "shared" / "data"))
RUNS = ROOT / "out"  # trained systems stay here, so that an interrupted experiment goes on where it stopped


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(str(cell).replace("|", r"\|") for cell in line) + " |" for line in lines)


def write_report(name: str, text: str) -> None:
    with output_file(ROOT / "reports" / f"{name}.md", ours=Path.is_file) as draft:
        draft.write_text(text.strip() + "\n", encoding="utf-8")
    print(text)


def hardware() -> str:
    description = Path("/proc/cpuinfo")
    lines = description.read_text().splitlines() if description.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{os.cpu_count()} cores of {names[0] if names else platform.machine()}, Python {platform.python_version()}"


def best_time(function: Callable[[], object], repeats: int = 3) -> float:
    """The shortest wall-clock time of `repeats` calls, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def mean_and_spread(values: Sequence[float], format: str = ".1f") -> str:
    """The mean and, of several values, the sample standard deviation."""
    spread = f" ± {statistics.stdev(values):{format}}" if len(values) > 1 else ""
    return f"{statistics.fmean(values):{format}}{spread}"
