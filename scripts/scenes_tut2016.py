"""`train` with no options on TUT Acoustic Scenes 2016. Writes reports/scenes_tut2016.md."""

from argparse import ArgumentParser
from pathlib import Path

from default_runs import Figures, numbers, per_cent, scored_run
from reporting import hardware, markdown_table, write_report
from tut_runs import MICROPHONE_CREDIT, TUT_CREDIT, TUT_FEATURES, microphone_gains, tut_dataset

from lowasc.features import front_end_named

SCORES = ("int8_accuracy", "coloured_accuracy", "accuracy", "linear_accuracy")


def table(first: str, runs: dict[int, Figures], microphones: str) -> str:
    header = [first, "int8 file, %", f"Through {microphones}, %", "Before export, %", "Linear model, %", "Log loss"]
    rows = [
        [key, *(per_cent([run], score) for score in SCORES), f"{run['int8_log_loss']:.3f}"] for key, run in runs.items()
    ]
    mean = ["Mean", *(f"**{per_cent(list(runs.values()), score)}**" for score in SCORES), ""]
    return markdown_table(header, [*rows, mean] if len(runs) > 1 else rows)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="ADL_DCASE_DATA")
    parser.add_argument("--seeds", type=numbers, default="0,1,2", help="to score on the evaluation part")
    parser.add_argument("--folds", type=numbers, default="1,2,3,4", help="of the development part")
    given = parser.parse_args()
    dataset, front_end = tut_dataset(given.folder), front_end_named(TUT_FEATURES)

    def run(name: str, *, unseen: bool, **options: int) -> Figures:
        gains = microphone_gains(front_end, unseen=unseen)
        return scored_run(f"tut2016/default-{name}", dataset, gains=gains, features=TUT_FEATURES, **options)

    seeds = {seed: run(f"seed{seed}", unseen=True, seed=seed) for seed in given.seeds}
    folds = {fold: run(f"fold{fold}", unseen=False, fold=fold) for fold in given.folds}
    first = next(iter(seeds.values()))
    worst = sorted(first["recall"], key=lambda label: sum(run["recall"][label] for run in seeds.values()))[:3]
    recalls = ", ".join(
        f"{label} ({100 * sum(run['recall'][label] for run in seeds.values()) / len(seeds):.0f} %)" for label in worst
    )
    development = ""
    if folds:
        development = f"## Development folds\n\nSeed 0.\n\n{table('Fold', folds, 'the other 44 microphones')}\n\n"
    arguments = f"--seeds {','.join(map(str, seeds))} --folds {','.join(map(str, folds)) or repr('')}"
    write_report(
        "scenes_tut2016",
        f"""
# Real scenes: TUT Acoustic Scenes 2016

`python scripts/scenes_tut2016.py ADL_DCASE_DATA {arguments}`, on {hardware()}.
{TUT_CREDIT} Its log-mel features are those of
github.com/luke-who/adl-cw. {MICROPHONE_CREDIT}

`train` was told only how the features were made, and had no outside data. It chose
`{first["options"]}`.
A run takes {first["minutes"]:.1f} minutes of processor time, and
the network {first["size_bytes"]:,} B of the 131,072 allowed.

## Evaluation part

{table("Seed", seeds, "22 unseen microphones")}

The targets are 89 %, and 83 % through the microphones. The spread is over seeds; one standard error on these 390 clips
is about two points. The weakest classes are {recalls}.
The challenge's own MFCC-GMM baseline scored 77.2 %.

The unseen microphones are every third of 66 real ones. Clip i gets number i mod 22, as its gain in each band with the
mean gain removed. Nothing was trained or chosen on them. The simulated microphones of training were shaped after a look
at the other 44, which come from the same collection.

{development}## How the recipe was chosen

Some seventy short runs trained on development folds 1 and 3, and were scored on folds 2 and 4. A change of seed moved
them by up to four points, which is more than most choices did. Splitting the network into branches, and teaching the
one that hears colour to abstain, were the two clear gains. The linear branch and the branches' weights were then picked
among some fifty variants on the four official folds, where they took 60 epochs from 82.0 % and a log loss of 0.55 to
83.8 % and 0.47. Longer training, and further inputs to the colour branch, gained nothing there.

Two recipes of this design have been scored on the evaluation part, after eight of the first release's. The other was
this one without its linear branch, and scored 87.9 %.
""",
    )


if __name__ == "__main__":
    main()
