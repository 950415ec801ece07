"""Accuracy against cycles and bytes, for each way to shrink a student. Writes reports/compression.md.

Run as `python scripts/compression.py ADL_DCASE_DATA`. Finished systems are kept, and not trained again.
"""

import argparse
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmark_firmware import measure
from default_runs import Figures, per_cent, scored_run
from esc10_runs import CREDIT, ESC10, FOLDS
from reporting import RUNS, hardware, markdown_table, mean_and_spread, write_report
from tut_runs import TUT_CREDIT, TUT_FEATURES, TUT_FOLDS, tut_dataset

from lowasc.audit import audit
from lowasc.data import Dataset, load_dataset

# Each form's title, width and options.
FORMS: dict[str, tuple[str, int, dict[str, Any]]] = {
    "dense": ("int8", 16, {}),
    "int4": ("`--precision int4`", 16, {"precision": "int4"}),
    "sparse": ("`--sparsity 1:6`", 16, {"sparsity": "1:6"}),
    "narrow": ("int8, `width=12`", 12, {}),
    "narrowest": ("int8, `width=8`", 8, {}),
}
ESC10_EPOCHS, TUT_EPOCHS = 100, 30


@dataclass(frozen=True)
class Student:
    dataset: Dataset
    folds: tuple[int, ...]
    preset: str
    options: dict[str, Any]

    def name(self, form: str, fold: int) -> str:
        return f"compression/{self.preset}-{form}-fold{fold}"

    def run(self, form: str, fold: int) -> Figures:
        _, width, own = FORMS[form]
        options = {"model": f"{self.preset}:width={width}", "validation_fraction": 0.1, **self.options, **own}
        return scored_run(self.name(form, fold), self.dataset, fold=fold, **options)

    def costs(self, form: str) -> tuple[int, int, int]:
        """Of the first fold's file: cycles, bytes of weights, and bytes of flash."""
        file = (RUNS / self.name(form, self.folds[0])).with_suffix(".tflite")
        measured = measure(file.read_bytes())
        return measured.cycles, audit(file, rules="dcase2021").size_bytes, measured.flash_bytes

    def table(self) -> str:
        runs = {form: [self.run(form, fold) for fold in self.folds] for form in FORMS}
        rows = []
        for form, own in runs.items():
            pairs = zip(own, runs["dense"], strict=True)
            changes = [100 * (run["int8_accuracy"] - dense["int8_accuracy"]) for run, dense in pairs]
            costs = zip(self.costs(form), self.costs("dense"), strict=True)
            rows.append(
                [
                    FORMS[form][0],
                    per_cent(own, "int8_accuracy"),
                    "" if form == "dense" else mean_and_spread(changes),
                    f"{statistics.fmean(run['int8_log_loss'] for run in own):.3f}",
                    *(f"{cost:,} ({dense / cost:.2f}x)" for cost, dense in costs),
                ]
            )
        header = ("Student", "Accuracy, %", "Against int8", "Log loss", "Cycles", "Size, B", "Flash, B")
        return markdown_table(header, rows)


def students(tut_folder: Path) -> tuple[Student, Student]:
    return (
        Student(load_dataset(ESC10), FOLDS, "events", {"epochs": ESC10_EPOCHS}),
        Student(tut_dataset(tut_folder), TUT_FOLDS, "scenes", {"epochs": TUT_EPOCHS, "features": TUT_FEATURES}),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    events, scenes = students(parser.parse_args().folder)
    write_report(
        "compression",
        f"""
# What compression costs and gains

Made by `python scripts/compression.py ADL_DCASE_DATA` on {hardware()}. {CREDIT}
{TUT_CREDIT}

Each student is trained from nothing with seed 0, and scored through its .tflite file on each test fold. Spreads are
over the folds. **The trainings last under a quarter as long as the default's,** so `train` reaches more than any row.
Cycles are [modelled](../docs/cores.md#the-cycle-model) for one clip on a Cortex-M4 with an STM32L4's flash, and flash
is that of the network's C. The size is what the 2021 rules count, under which zeros are free.

The target is a student within half a point of the dense one, with 1.5 times fewer cycles or half the bytes. int4 meets
it on both sets, if zeros are free; with them counted it has just over half the bytes. 1:6 meets it on ESC-10. But
a mean over these folds is only good to about a point, and a narrower network is as accurate as either, in less flash
and less time. So `train` meets a budget or a clock by narrowing, and uses the others only if asked.

## ESC-10

The preset `events` for {ESC10_EPOCHS} epochs, on five folds of 80 clips.

{events.table()}

## TUT 2016

The preset `scenes` for {TUT_EPOCHS} epochs, on the four development folds.

{scenes.table()}
""",
    )


if __name__ == "__main__":
    main()
