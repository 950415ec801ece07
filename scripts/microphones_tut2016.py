"""Ways to bear unknown microphones, on a development fold of TUT 2016. Writes reports/microphones_tut2016.md."""

import shutil
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from default_runs import numbers, per_cent, scored_run
from reporting import RUNS, hardware, markdown_table, write_report
from tut_runs import MICROPHONE_CREDIT, TUT_CREDIT, TUT_FEATURES, microphone_files, microphone_gains, tut_dataset

from lowasc.features import front_end_named

EPOCHS = 20
RESPONSES = RUNS / "tut2016" / "responses"
NOTHING = {"crop_seconds": 3, "favour_loud": False, "uncropped_share": 0, "joined_share": 0}
NOTHING |= {"mixstyle": 0, "microphone_share": 0}
PLAIN, NORMED = "tau2020:width=24,kept=1", "tau2020:width=24,kept=0.1"
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "None": (PLAIN, NOTHING),
    "Freq-MixStyle": (PLAIN, NOTHING | {"mixstyle": 0.4}),
    "Simulated microphones": (PLAIN, NOTHING | {"microphone_share": 0.5}),
    "22 real impulse responses": (PLAIN, NOTHING | {"impulse_responses": RESPONSES}),
    "Running normalisation": (NORMED, NOTHING),
    "Running normalisation, simulated microphones": (NORMED, NOTHING | {"microphone_share": 0.5}),
    "The same with Freq-MixStyle": (NORMED, NOTHING | {"microphone_share": 0.5, "mixstyle": 0.4}),
    "The preset scenes": ("scenes", {"joined_share": 0}),
}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="ADL_DCASE_DATA")
    parser.add_argument("--folds", type=numbers, default="1,2,3,4")
    given = parser.parse_args()
    dataset, gains = tut_dataset(given.folder), microphone_gains(front_end_named(TUT_FEATURES), unseen=False)[1::2]
    RESPONSES.mkdir(exist_ok=True)
    for file in microphone_files(unseen=False)[::2]:
        shutil.copyfile(file, RESPONSES / file.name)
    rows = []
    for number, (method, (model, settings)) in enumerate(METHODS.items()):
        options: dict[str, Any] = {"model": model, "settings": settings, "epochs": EPOCHS, "features": TUT_FEATURES}
        runs = [
            scored_run(f"tut2016/microphones-{number}-fold{fold}", dataset, gains=gains, fold=fold, **options)
            for fold in given.folds
        ]
        rows.append([method, per_cent(runs, "int8_accuracy"), per_cent(runs, "coloured_accuracy")])
    write_report(
        "microphones_tut2016",
        f"""
# Other microphones

`python scripts/microphones_tut2016.py ADL_DCASE_DATA --folds {",".join(map(str, given.folds))}`, on {hardware()}.
{TUT_CREDIT} {MICROPHONE_CREDIT}

Each method trains for only {EPOCHS} epochs of 3 s crops, with seed 0, and is scored from its int8 file on a development
fold. All but the last use the `mobile` network of the TAU presets at width 24. Of the 44 microphones that
[the scene report](scenes_tut2016.md) does not test on, every other one is scored on here, and only one method trains on
the rest. A seed moves these figures by about two points.

{markdown_table(["Method", "Clean, %", "Through 22 other microphones, %"], rows)}
""",
    )


if __name__ == "__main__":
    main()
