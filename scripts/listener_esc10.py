"""The 16 kHz model for small cores, on ESC-10's folds. Writes reports/listener_esc10.md.

With --ship, also write the network that is tested on fold 1 as the shipped `esc10-16k`.
"""

from argparse import ArgumentParser
from typing import Any

from default_runs import numbers, per_cent, scored_run
from esc10_runs import CREDIT, ESC10, write_shipped
from reporting import RUNS, hardware, markdown_table, write_report

from lowasc.data import load_dataset

OPTIONS: dict[str, Any] = {"model": "listener", "validation_fraction": 0.05}  # validation only sets the temperature


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--ship", action="store_true")
    parser.add_argument("--folds", type=numbers, default="1,2,3,4,5")
    given, dataset = parser.parse_args(), load_dataset(ESC10)
    runs = [scored_run(f"esc10/listener-fold{fold}", dataset, fold=fold, **OPTIONS) for fold in given.folds]
    if given.ship:
        write_shipped(RUNS / "esc10" / "listener-fold1", "esc10-16k")
    row = [*(per_cent([run], "int8_accuracy") for run in runs), f"**{per_cent(runs, 'int8_accuracy')}**"]
    write_report(
        "listener_esc10",
        f"""
# The 16 kHz model on ESC-10

`python scripts/listener_esc10.py --folds {",".join(map(str, given.folds))}`, on {hardware()}.
{CREDIT}

The preset `listener`: `sliding` on 96 log-mel bands of 64 ms windows, with the augmentation of `events`.
Accuracy in per cent of the int8 file, with seed 0, on the fold that it never saw.
The target is 93 %, and one standard error is about 3 points on a fold. One other recipe, on 40 bands, was scored on
fold 1 alone.

{markdown_table([*(f"Fold {fold}" for fold in given.folds), "Mean"], [row])}

Its weights take {runs[0]["size_bytes"]:,} B, and a clip of 5 s {runs[0]["macs"]:,} MACs.
The shipped `esc10-16k` is the network of fold 1, which learnt from the other four.
""",
    )


if __name__ == "__main__":
    main()
