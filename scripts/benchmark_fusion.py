"""The speed and memory of `fuse`, `submit` and `validate` on synthetic tables. Writes reports/benchmark_fusion.md."""

import csv
import json
import subprocess
import sys
import tempfile
import time
from itertools import combinations
from pathlib import Path
from typing import Any, get_args

import numpy as np
from reporting import PUBLIC_DATA, best_time, hardware, markdown_table, write_report
from sklearn.metrics import log_loss

from lowasc.combine import Combination, Method
from lowasc.data.scenes import SCENES
from lowasc.fusion.search import Budget
from lowasc.fusion.selection import select
from lowasc.predictions import Predictions
from lowasc.submission import validate
from lowasc.submission.forms import FORMS

MODEL = PUBLIC_DATA / "models" / "dcase2022" / "baseline_model_task1.tflite"
ABOUT = """
authors: [{lastname: Lastname, firstname: F, email: f@example.org, affiliation: {abbreviation: I, institute: I}}]
systems: [{energy_consumption: {training: 0, inference: 0, baseline_inference: 0}}]
"""
# A child's ru_maxrss starts from its parent's, and VmHWM does not.
MEASURED = """
import atexit, pathlib, sys, lowasc.cli
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(status.read_text().split("VmHWM:")[1].split()[0], file=sys.stderr))
lowasc.cli.main()
"""


def synthetic_pool(systems: int, clips: int, seed: int = 0) -> tuple[list[Predictions], np.ndarray, np.ndarray]:
    """Tables of systems that are right about half the time and share errors, the targets, and sizes in bytes."""
    generator = np.random.default_rng(seed)
    targets, shared = generator.integers(0, 10, clips), generator.normal(size=(clips, 10))
    names, tables = tuple(f"{clip}.wav" for clip in range(clips)), []
    sizes = generator.integers(5_000, 100_000, systems)
    for size in sizes:
        skill = 1.2 + size / 200_000 + generator.uniform(0, 0.4)
        logits = np.eye(10)[targets] * skill + 0.9 * shared + 0.8 * generator.normal(size=shared.shape)
        tables.append(Predictions.from_logits(names, SCENES, logits * generator.uniform(0.7, 2)))
    return tables, targets, sizes


def write_pool(folder: Path, tables: list[Predictions], targets: np.ndarray, sizes: np.ndarray) -> list[object]:
    """The arguments of `lowasc fuse`."""
    paths = [folder / f"system{index}.csv" for index in range(len(tables))]
    for table, path in zip(tables, paths, strict=True):
        table.write(path)
    labels = "".join(f"{clip}.wav\t{SCENES[target]}\n" for clip, target in enumerate(targets))
    (folder / "labels.csv").write_text("filename\tscene_label\n" + labels)
    rows = "".join(f"{path.name},{size}\n" for path, size in zip(paths, sizes, strict=True))
    (folder / "sizes.csv").write_text("table,size_bytes\n" + rows)
    return [*paths, "--labels", folder / "labels.csv", "--sizes", folder / "sizes.csv", "-o", folder / "fusion"]


def run(*arguments: object) -> tuple[float, float, dict[str, Any]]:
    """A whole command's seconds, peak megabytes and result."""
    start = time.perf_counter()
    command = [sys.executable, "-c", MEASURED, *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return time.perf_counter() - start, int(done.stderr.split()[-1]) * 1024 / 1e6, json.loads(done.stdout)


def command_table(folder: Path) -> str:
    rows = []
    for systems, clips in ((150, 2968), (20, 118_800)):
        arguments = write_pool(folder / str(systems), *synthetic_pool(systems, clips))
        cases = [(method, "log-loss", "dcase2021") for method in (get_args(Method) if systems == 150 else ["vote"])]
        cases += [("vote", "accuracy", "none")] * (systems == 150)
        for method, objective, rules in cases:
            seconds, peak, found = run(
                "fuse", *arguments, "--method", method, "--objective", objective, "--rules", rules
            )
            case = (f"{systems} x {clips:,}", f"`{method}`", objective, rules, found["search"])
            rows.append((*case, f"{found['subsets_scored']:,}", f"{seconds:.1f}", f"{peak:.0f}"))
    header = ("Systems x clips", "Method", "Objective", "Rules", "Search", "Subsets", "Seconds", "Peak MB")
    return markdown_table(header, rows)


def peer_table() -> str:
    rows = []
    for systems in (10, 150):
        tables, targets, sizes = synthetic_pool(systems, 2968)
        pool, weights = [table.probabilities for table in tables], 1 / np.bincount(targets)[targets]
        budget = Budget(sizes[:, None].astype(float), np.array([131_072.0])) if systems > 10 else None
        start = time.perf_counter()
        found = select(pool, targets, combination=Combination(), budget=budget)
        ours = time.perf_counter() - start
        if budget is None:
            subsets = [subset for size in range(1, 11) for subset in combinations(range(len(pool)), size)]
        else:
            subsets = [choice.members for choice in found.by_size[:3]] * 200
        start = time.perf_counter()
        losses = [log_loss(targets, sum(pool[i] for i in s) / len(s), sample_weight=weights) for s in subsets]
        peer = (time.perf_counter() - start) * found.subsets_scored / len(subsets)
        if budget is None and subsets[int(np.argmin(losses))] != found.best.members:
            raise AssertionError("scikit-learn chose another subset")
        how = "run whole; the same subset wins" if budget is None else f"scaled up from {len(subsets)} calls"
        rows.append((systems, f"{found.subsets_scored:,}", f"{ours:.2f}", f"{peer:.1f} ({how})", f"{peer / ours:.0f}"))
    return markdown_table(("Systems", "Subsets", "lowasc, s", "scikit-learn, s", "Ratio"), rows)


def beam_quality(cases: int = 5) -> str:
    gaps = []
    for seed in range(cases):
        tables, targets, sizes = synthetic_pool(30, 300, seed)
        options = {"combination": Combination(), "budget": Budget(sizes[:, None] * 1.0, np.array([200_000.0]))}
        pool = [table.probabilities for table in tables]
        exact, beam = (select(pool, targets, strategy=kind, **options).best.log_loss for kind in ("exact", "beam"))
        gaps.append(beam - exact)
    return (
        f"On {cases} pools of 30 systems and 300 clips, with a limit of 200,000 B, the beam found the exact optimum in "
        f"{sum(gap < 1e-6 for gap in gaps)}. Its log loss was at most {max(gaps):.4f} higher."
    )


def check_with_csv(path: Path) -> bool:
    """The same checks of one table, as a plain script would make them."""
    with path.open(newline="") as stream:
        rows, names = csv.reader(stream, delimiter="\t"), set()
        header = next(rows)
        for name, label, *cells in rows:
            values = list(map(float, cells))
            if name in names or min(values) < 0 or not abs(sum(values) - 1) < 0.01:
                return False
            if header[2 + values.index(max(values))] != label:
                return False
            names.add(name)
    return names == {f"{number}.wav" for number in range(len(names))}


def submission_tables(folder: Path) -> tuple[str, str]:
    (about := folder / "about.yaml").write_text(ABOUT)
    rows, table = [], folder / "table.csv"
    for form in FORMS.values():
        names = [f"{number}.wav" for number in range(form.rows or 135_730)]
        logits = np.random.default_rng(0).normal(size=(len(names), len(form.classes))) * 2
        Predictions.from_logits(names, form.classes, logits).write(table)
        models = [part for key in form.subsets or [""] for part in (f"{key}={MODEL}".lstrip("="), "--table", table)]
        output, options, clips = folder / f"{form.name}.zip", ["--about", about], []
        if form.rows is None:
            (listing := folder / "fold1_test.csv").write_text("filename\n" + "\n".join(names))
            output, options, clips = folder / "output.csv", ["--evaluation", listing], ["--clips", listing]
        built = run("submit", *models, *options, "--rules", form.name, "-o", output)[0]
        checks = [run("validate", output, "--rules", form.name, *clips) for _ in range(3)]
        seconds, peak, found = min(checks, key=lambda check: check[0])
        rows.append((form.name, f"{found['tables']} x {len(names):,}", f"{built:.1f}", f"{seconds:.2f}", f"{peak:.0f}"))
    single = (
        (
            "`lowasc validate`, the whole command",
            min(run("validate", table, "--rules", "dcase2024")[0] for _ in range(3)),
        ),
        ("`validate()` in Python", best_time(lambda: validate(table, rules="dcase2024"))),
        ("The same checks in a loop over `csv.reader`", best_time(lambda: check_with_csv(table))),
    )
    return (
        markdown_table(("Rules", "Tables x rows", "`submit`, s", "`validate`, s", "`validate`, peak MB"), rows),
        markdown_table(("One table of 135,730 rows", "Seconds"), [(name, f"{value:.2f}") for name, value in single]),
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        commands, (years, single) = command_table(Path(scratch)), submission_tables(Path(scratch))
    write_report(
        "benchmark_fusion",
        f"""
# Speed of fusion and submission

`python scripts/benchmark_fusion.py`, on {hardware()}.
All tables are synthetic, with every digit of float64. Seconds are by the clock. `validate` checks the tables of a
zip side by side, and all else works on one core. Peak memory leaves out those workers.

## `lowasc fuse`

One run of the whole command: start-up, reading the tables, the selection, five more for the cross-validated estimate,
and saving. Sizes are drawn from 5,000 to 100,000 B. "Subsets" counts those of all six selections.

{commands}

## The search against scikit-learn

The method `mean` on 2,968 clips in memory. The peer calls `sklearn.metrics.log_loss` once for each subset
that the search scored. lowasc's time also covers scoring the exact part's subsets for five folds.

{peer_table()}

{beam_quality()}

## `lowasc submit` and `lowasc validate`

One run of `submit` and the best of three of `validate`, as whole commands,
for one system from outside tables and the official 2022 baseline's .tflite file.
`submit` includes validating the zip. The length of the 2025 list is not known, so 2024's stands in for it.

{years}

{single}
""",
    )


if __name__ == "__main__":
    main()
