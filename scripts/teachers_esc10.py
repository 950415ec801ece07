"""Students of an AudioSet teacher on ESC-10, with all labels and with five a class. Writes reports/teachers_esc10.md.

With no options it trains 60 students, which takes hours on two cores. Finished ones are kept and not trained again.
"""

import argparse
import sys
from dataclasses import replace
from itertools import product

import numpy as np
from esc10_runs import CREDIT, ESC10, FOLDS, accuracy_and_log_loss
from reporting import PUBLIC_DATA, RUNS, hardware, markdown_table, write_report

from lowasc.audit import assert_within_budget
from lowasc.data import Clip, Dataset, load_dataset
from lowasc.data.evaluation import Scores, evaluate
from lowasc.export import export
from lowasc.inference import predict
from lowasc.training import train

TEACHER = f"{PUBLIC_DATA / 'teachers' / 'mn04_as.onnx'}:features=efficientat"
FEW = 5
# Each row's labelled clips a class (None is all), whether it is taught, and its target in per cent.
ROWS = {
    "All labels": (None, False, ""),
    "All labels, taught": (None, True, 97),
    f"{FEW} labels a class": (FEW, False, ""),
    f"{FEW} labels a class, taught on the other clips too": (FEW, True, 92),
}


def with_few_labels(dataset: Dataset, fold: int, seed: int, count: int) -> tuple[Dataset, list[Clip]]:
    """The data set with `count` random training clips a class, and the training clips that it lost."""
    random, rest = np.random.default_rng((seed, fold)), []
    for name in dataset.classes:
        own = [clip for clip in dataset.clips if clip.label == name and clip.fold != fold]
        rest += [own[index] for index in random.permutation(len(own))[count:]]
    return replace(dataset, clips=tuple(clip for clip in dataset.clips if clip not in rest)), rest


def score(labels: int | None, taught: bool, fold: int, seed: int, epochs: int | None) -> Scores:
    """Of the int8 file, from the test fold's audio."""
    dataset = load_dataset(ESC10)
    folder = RUNS / "teachers" / f"{labels or 'all'}-{'taught' if taught else 'alone'}-{epochs}-{fold}-{seed}"
    if not (file := folder / "model.tflite").exists():
        folder.mkdir(parents=True, exist_ok=True)
        data, rest = with_few_labels(dataset, fold, seed, labels) if labels else (dataset, [])
        unlabelled = None
        if taught and rest:
            unlabelled = folder / "unlabelled.csv"
            unlabelled.write_text("filename\n" + "".join(f"{clip.path.resolve()}\n" for clip in rest), encoding="utf-8")
        elif epochs and rest:  # for as many steps as the others
            epochs = round(epochs * (1 + len(rest) / (len(dataset.classes) * FEW)))
        teacher = TEACHER if taught else None
        train(
            data, fold=fold, seed=seed, epochs=epochs, teacher=teacher, unlabelled=unlabelled, output=folder / "system"
        )
        export(folder / "system", precision="int8", output=file)
    assert_within_budget(file, rules="dcase2021")
    test = [clip for clip in dataset.clips if clip.fold == fold]
    return evaluate(predict(file, *test), test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folds", type=int, nargs="+", default=FOLDS)
    parser.add_argument("--seeds", type=int, nargs="+", default=(0, 1, 2))
    parser.add_argument(
        "--epochs", type=int, help="over all training clips, or as many steps; by default, what train chooses"
    )
    options = parser.parse_args()
    runs, rows = list(product(options.folds, options.seeds)), []
    for title, (labels, taught, target) in ROWS.items():
        scores = [score(labels, taught, fold, seed, options.epochs) for fold, seed in runs]
        rows.append((title, *accuracy_and_log_loss(scores), target))
    folds, seeds = (", ".join(map(str, values)) for values in (options.folds, options.seeds))
    extent = f"Test folds: {folds}. Seeds: {seeds}. Epochs: {options.epochs or 'as train chooses'}."
    if len(runs) < 3 * len(FOLDS) or options.epochs:
        extent = f"**A short check, not the measure that the targets are set for.** {extent}"
    write_report(
        "teachers_esc10",
        f"""
# Learning from an AudioSet teacher on ESC-10

Made by `{" ".join(["python scripts/teachers_esc10.py", *sys.argv[1:]])}` on {hardware()}. {CREDIT}

{extent}
The targets are for five folds, three seeds and the full schedule. A fold has 80 clips, so one clip is 1.25 points.

The student is what `train` chooses with no options. Each is scored from audio through its int8 file, which is within
128 KB. The teacher is EfficientAT's `mn04_as` (Schmid and others), trained on AudioSet, with a head that lowasc fits on
its embedding. With {FEW} labels a class, the seed also draws the labelled clips, validation clips included.

{markdown_table(("Student", "Accuracy, %", "Log loss", "Target, %"), rows)}
""",
    )


if __name__ == "__main__":
    main()
