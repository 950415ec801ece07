"""The student on ESC-10's five folds, with and without its DSM teacher. Writes reports/student_esc10.md.

Run scripts/dsm_esc10.py first, for the teachers. With --ship, also train on every clip and write the shipped model.
"""

import statistics
import sys
from pathlib import Path

from esc10_runs import CREDIT, ESC10, FOLDS, accuracy_and_log_loss, fold_folder, fold_scores, train_folds, write_shipped
from reporting import RUNS, hardware, markdown_table, mean_and_spread, write_report

from lowasc.audit import audit
from lowasc.data import load_dataset
from lowasc.data.evaluation import Scores, evaluate
from lowasc.export import export
from lowasc.inference import predict
from lowasc.inference.predictors import SHIPPED_MODELS
from lowasc.system_format import is_system
from lowasc.training import PRESETS, train

SEEDS = (0, 1, 2)
OPTIONS = {"model": "student", "validation_fraction": 0.025}  # the validation clips only set the temperature
SHIPPED = SHIPPED_MODELS / "esc10.tflite"


def students(seed: int, *, taught: bool, folds: tuple[int, ...] = FOLDS) -> list[Path]:
    teacher = (lambda fold: fold_folder("dsm-ebf", fold)) if taught else None
    return train_folds(
        f"student-{'taught' if taught else 'alone'}-{seed}", folds=folds, seed=seed, teacher=teacher, **OPTIONS
    )


def int8_scores(folders: list[Path]) -> list[Scores]:
    clips, scores = load_dataset(ESC10).clips, []
    for fold, folder in zip(FOLDS, folders, strict=True):
        test = [clip for clip in clips if clip.fold == fold]
        model = export(folder, precision="int8", output=folder.with_suffix(".tflite")).path
        scores.append(evaluate(predict(model, *test), test))
    return scores


def mean_accuracy(folds: list[Scores]) -> float:
    return 100 * statistics.fmean(fold.accuracy for fold in folds)


def ship() -> None:
    system = RUNS / "esc10" / "student-all"
    if not is_system(system):
        train(ESC10, model="student", all_data=True, output=system)
    write_shipped(system, "esc10")


def main() -> None:
    if "--ship" in sys.argv:
        ship()
    runs = [(taught, seed) for taught in (False, True) for seed in SEEDS]
    scores = {(taught, seed): int8_scores(students(seed, taught=taught)) for taught, seed in runs}
    rows = [
        [
            "DSM-EBF" if taught else "none",
            seed,
            *(f"{100 * fold.accuracy:.2f}" for fold in folds),
            *accuracy_and_log_loss(folds),
        ]
        for (taught, seed), folds in scores.items()
    ]
    means = {taught: [mean_accuracy(scores[taught, seed]) for seed in SEEDS] for taught in (False, True)}
    unrounded = [mean_accuracy(fold_scores(students(seed, taught=False))) for seed in SEEDS]
    gains = [
        100 * (taught.accuracy - alone.accuracy)
        for seed in SEEDS
        for taught, alone in zip(scores[True, seed], scores[False, seed], strict=True)
    ]
    beyond_chance = abs(statistics.fmean(gains)) > 2 * statistics.stdev(gains) / len(gains) ** 0.5
    header = ["Teacher", "Seed", *(f"Fold {fold}" for fold in FOLDS), "Accuracy, %", "Log loss"]
    verdict = audit(SHIPPED)
    weights = sum(layer.stored_bytes for layer in verdict.layers)
    write_report(
        "student_esc10",
        f"""
# The student on ESC-10

`python scripts/student_esc10.py`, on {hardware()}. {CREDIT}

The preset `student`, trained for {PRESETS["student"].schedule.epochs} epochs with no outside data. Figures are of the
exported int8 file, on the fold that neither it nor its teacher saw. Spreads in the table are over the folds. One clip
of each class is held out of the training folds to set the temperature. So few leave the probabilities cautious, which
raises the log loss.

{markdown_table(header, rows)}

Without a teacher, the mean accuracy is **{mean_and_spread(means[False], ".2f")} %**, with the spread over seeds.
The target is 95 %, and one standard error on 400 clips is about a point. Before export, in float32, the same networks
score {mean_and_spread(unrounded, ".2f")} %.

With the teacher it is {mean_and_spread(means[True], ".2f")} %. For the same fold and seed, the teacher changes the
accuracy by {mean_and_spread(gains)} points, which is {"beyond" if beyond_chance else "within"} chance
(two standard errors).

## How the recipe was chosen

Some sixty recipes were compared in runs of 50 to 350 epochs, training on three folds and validating on a fourth. One
fold's validation clips are another's test clips, so the choice, and a look at the clips that it got wrong, drew on all
400. The figures above may flatter by that much. Two recipes were scored on test folds, each with and without the
teacher: this one, and a shorter training of a narrower network.

What lowered the validation log loss most: more epochs, a higher rate without masks or dropout, and strong changes of
level, colour, bandwidth, room, pitch and speed. Adding sounds instead of blending logarithms, 128 bands instead of 64,
average pools and Muon each helped less. Depthwise, one-dimensional and deeper networks did no better for the same
epochs, nor did shorter windows or further input channels. Most recipes ran once, and a change of seed moved the
log loss by about 0.02, as much as many of these choices. The teacher's weight and temperature were not tuned.

## The shipped model

`esc10` is the same preset trained on all 400 clips, so it has no test score of its own. Its weights take
{weights:,} B, which is what the 128 KB rule counts, and a clip {verdict.macs:,} MACs. With the graph, its scales and
the front end's tables, the file has {SHIPPED.stat().st_size:,} B.
[The firmware report](benchmark_audio_firmware.md) gives its RAM, flash and load from PCM.
""",
    )


if __name__ == "__main__":
    main()
