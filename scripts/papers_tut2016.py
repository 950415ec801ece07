"""Ding's tables and the Deep Segment Model's, on TUT 2016's development folds. Writes reports/papers_tut2016.md.

Run as `python scripts/papers_tut2016.py ADL_DCASE_DATA`. Finished systems are kept, and not trained again.
"""

import argparse
import statistics
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
from esc10_runs import accuracy_and_log_loss, fold_scores
from reporting import RUNS, hardware, markdown_table, mean_and_spread, write_report
from segment_runs import TABLE_1, TABLE_2, derive_variants, paired_gains, paper_table, segment_gains
from tut_runs import MFCC_FEATURES, TUT_CREDIT, TUT_FEATURES, TUT_FOLDS, as_mfccs, tut_dataset

from lowasc.audit import audit
from lowasc.combine import Method
from lowasc.data import Dataset, read_labels
from lowasc.data.evaluation import pair_with_labels
from lowasc.fusion import FusionResult, fuse
from lowasc.predictions import Predictions
from lowasc.system_format import is_system, labels_file, table_file
from lowasc.training import train

# Each with Ding's accuracy on TAU: the best of his rows, for a network that has several.
CLASSIFIERS = {"cnn2d_8": 48.45, "svm": 39.46, "bls": 36.63, "gmm": 38.11}
NETWORKS = {"cnn2d_8": 54.58, "cnn2d_13": 52.96, "cnn2d_5": 48.55, "cnn2d_15": 47.95, "cnn2d_10": 55.45}
WINDOW_SECONDS, WINDOW_EPOCHS = 1, 2
FCNN, FCNN_EPOCHS = "fcnn:width=12", 40
STUDENT, STUDENT_EPOCHS = "sliding:width=8", 30
# Scenes differ in level and pitch, so augmentation leaves those alone.
SCENES = {"gain_db": 3, "equaliser_db": 0, "stretch": 0, "band_shift": 0, "band_mask": 0, "time_mask": 0}
SCENES |= {"mixup": 0.3, "mix_sounds": False, "favour_loud": False, "microphone_share": 0, "joined_share": 0}
CROPS = SCENES | {"crop_seconds": 3, "uncropped_share": 0, "learning_rate": 0.012, "decay": "linear"}
# Each student's title, its teachers and their settings.
STUDENTS: dict[str, tuple[str, tuple[str, ...], dict[str, Any]]] = {
    "clips": ("`dsm-ebf`, which hears whole clips", ("dsm-ebf",), {"teacher_crops": 0}),
    "crops": ("`fcnn`, which hears the crops too", ("fcnn",), {}),
    "soft": ("The same at temperature 4, labels 0.1", ("fcnn",), {"teacher_temperature": 4, "label_weight": 0.1}),
    "ensemble": ("`fcnn`, `svm` and `bls` together", ("fcnn", "svm", "bls"), {}),
}


def folder_of(name: str, fold: int) -> Path:
    return RUNS / "papers-tut2016" / name / f"fold{fold}"


def folders(name: str) -> list[Path]:
    return [folder_of(name, fold) for fold in TUT_FOLDS]


def train_once(dataset: Dataset, name: str, fold: int, **options: Any) -> None:
    if not is_system(folder_of(name, fold)):
        defaults = {"model": name, "features": TUT_FEATURES, "rules": "none"}
        train(dataset, fold=fold, output=folder_of(name, fold), **defaults | options)


def train_classifiers(dataset: Dataset, fold: int) -> None:
    for name in CLASSIFIERS.keys() - NETWORKS.keys():
        train_once(dataset, name, fold)


def train_networks(dataset: Dataset, fold: int) -> None:
    features = f"{TUT_FEATURES},clip_seconds={WINDOW_SECONDS}"
    settings = SCENES | {"batch_size": 32, "learning_rate": 0.006, "roll": 0}
    for name in NETWORKS:
        train_once(dataset, name, fold, features=features, epochs=WINDOW_EPOCHS, settings=settings)


def train_segment_models(dataset: Dataset, fold: int) -> None:
    train_once(dataset, "fcnn", fold, model=FCNN, epochs=FCNN_EPOCHS, settings=CROPS)
    derive_variants(dataset, fold, partial(folder_of, fold=fold))
    train_once(as_mfccs(dataset), "asm", fold, features=MFCC_FEATURES)


def train_students(dataset: Dataset, fold: int) -> None:
    train_student = partial(train_once, dataset, fold=fold, model=STUDENT, epochs=STUDENT_EPOCHS)
    train_student("student", settings=CROPS)
    for name, (_, teachers, settings) in STUDENTS.items():
        teacher = [folder_of(one, fold) for one in teachers]
        train_student(f"student-{name}", teacher=teacher, settings=CROPS | settings)


def kilobytes(name: str) -> str:
    return f"{max(audit(folder, count_zeros=True).size_bytes for folder in folders(name)) / 1024:.1f}"


def classifier_table() -> str:
    scores = [fold_scores(folders(name)) for name in CLASSIFIERS]
    rows = [
        (label, *(f"{statistics.fmean(100 * fold.by_class[label].accuracy for fold in own):.0f}" for own in scores))
        for label in scores[0][0].classes
    ]
    accuracies, log_losses = zip(*map(accuracy_and_log_loss, scores), strict=True)
    rows += [
        ("**Overall**", *(f"**{accuracy}**" for accuracy in accuracies)),
        ("Log loss", *log_losses),
        ("KB in float16", *map(kilobytes, CLASSIFIERS)),
        ("Ding on TAU, %", *map(str, CLASSIFIERS.values())),
    ]
    return markdown_table(("Accuracy, %", *(f"`{name}`" for name in CLASSIFIERS)), rows)


def network_table() -> str:
    rows = [
        (f"`{name}`", *accuracy_and_log_loss(fold_scores(folders(name))), kilobytes(name), paper)
        for name, paper in NETWORKS.items()
    ]
    return markdown_table(("Network", "Accuracy, %", "Log loss", "KB in float16", "Ding on TAU, %"), rows)


def fusion_table() -> str:
    def row(title: str, names: list[str], **options: Any) -> tuple[str, ...]:
        pools = [{name: folder_of(name, fold) for name in names} for fold in TUT_FOLDS]
        results: list[FusionResult] = [fuse(pool, precision="float16", **options) for pool in pools]
        members = mean_and_spread([len(result.members) for result in results])
        largest = max(result.size_bytes or 0 for result in results) / 1024
        scores = accuracy_and_log_loss([result.test for result in results if result.test])
        return title, *scores, members, f"{largest:.1f}"

    pool = list(NETWORKS | CLASSIFIERS)
    rows = [row("The best single system within 128 KB", pool, rules="dcase2021", max_members=1)]
    rows += [row(f"`{method}`, within 128 KB", pool, rules="dcase2021", method=method) for method in get_args(Method)]
    rows.append(row("`mean` of the five networks", list(NETWORKS), rules="none", keep_all=True))
    rows.append(row("`mean` of all eight", pool, rules="none", keep_all=True))
    return markdown_table(("System", "Accuracy, %", "Log loss", "Members", "Largest, KB"), rows)


def shared_errors(name: str) -> str:
    """The share of the FCNN's wrong answers that this system gives too."""

    def answers(model: str) -> tuple[np.ndarray, np.ndarray]:
        paired = [
            pair_with_labels(Predictions.read(table_file(one, "test")), read_labels(labels_file(one, "test")))
            for one in folders(model)
        ]
        return np.hstack([table.decisions for table, _, _ in paired]), np.hstack([targets for *_, targets in paired])

    fcnn, targets = answers("fcnn")
    return f"{100 * (answers(name)[0] == fcnn)[fcnn != targets].mean():.0f} %"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    dataset = tut_dataset(parser.parse_args().folder)
    for fold in TUT_FOLDS:
        for part in (train_classifiers, train_networks, train_segment_models, train_students):
            part(dataset, fold)
    students = {title: folders(f"student-{name}") for name, (title, _, _) in STUDENTS.items()}
    alone, alone_loss = accuracy_and_log_loss(fold_scores(folders("student")))
    by_dsm, by_svm = shared_errors("dsm"), shared_errors("svm")
    write_report(
        "papers_tut2016",
        f"""
# The two papers, on TUT 2016

Made by `python scripts/papers_tut2016.py ADL_DCASE_DATA` on {hardware()}.
{TUT_CREDIT}

Figures are the mean and standard deviation over the four official folds of the development part, with seed 0, before
export. A fifth of each fold's training recordings is held out, for the temperatures and the fusions. All systems hear
the same 60 log-mel bands: we have no audio, so Ding's table of features cannot be redone. The papers' own figures are
of other tasks, and show only their ranking.

## Ding's classifiers

**The networks' training is cut down to suit two cores,** which understates them: {WINDOW_EPOCHS} passes over the
recordings, where Ding made 200. They hear windows of {WINDOW_SECONDS} s, and a clip's score is their mean.

{classifier_table()}

## Ding's networks

His baseline, his first submission, and the members of his third.

{network_table()}

## Ding's fusion

`fuse` chooses among those eight systems on the validation clips.

{fusion_table()}

Within the budget, fusion lowers the log loss a little at best, and costs about two points of accuracy. One network is
well ahead of the others that fit beside it, and the thirty validation recordings are too few to show that.

## The Deep Segment Model

Each fold trains one `{FCNN}` for {FCNN_EPOCHS} epochs of 3 s crops, which all variants share. The ASM hears MFCCs.

{paper_table(TABLE_1, folders)}

The first row below chooses among three derived groups, and the others among 15 scenes.

{paper_table(TABLE_2, folders)}

{segment_gains(folders)}

The DSM does not help on these scenes either. Its units are found in the FCNN's class maps, so it mostly repeats the
FCNN: it gives the very same answer for {by_dsm} of the FCNN's errors, and the SVM for {by_svm}.
It also has 700 clips to learn 1,640 terms from, where the paper had 8,648. A network of the paper's size is untried.

## Distillation

The student is `{STUDENT}`, after {STUDENT_EPOCHS} epochs of 3 s crops.
Alone it scores {alone} %, with a log loss of {alone_loss}.

{paired_gains("Taught by", folders("student"), students)}

Teaching helps here, by about two points, and most when the teachers differ in kind. Hearing the crops added nothing by
itself. These four settings are all that were tried, and no teacher is much better than the student.
""",
    )


if __name__ == "__main__":
    main()
