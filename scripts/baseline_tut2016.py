"""The challenge's MFCC-GMM baseline, redone on TUT 2016. Writes reports/baseline_tut2016.md.

Run as `python scripts/baseline_tut2016.py ADL_DCASE_DATA`. Finished folds are kept, and not fitted again.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from reporting import RUNS, hardware, markdown_table, mean_and_spread, write_report
from tut_runs import MFCC_FEATURES, TUT_CREDIT, TUT_FOLDS, as_mfccs, tut_dataset

from lowasc.data import Dataset, Split, split_dataset
from lowasc.features import front_end_named
from lowasc.metrics import macro_accuracy
from lowasc.models import model_named
from lowasc.models.gmm import MixtureClassifier, frames_of
from lowasc.training import Schedule
from lowasc.training.mixtures import fit_gmm
from lowasc.training.sampling import measure
from lowasc.training.task import Task

HOME = RUNS / "baseline-tut2016"


def mfcc_gmm(dataset: Dataset, fold: int | None) -> list[float]:
    """The test accuracy of one set of mixtures, by the challenge's decision and by ours."""
    if not (kept := HOME / f"mfcc-gmm-{fold}.json").exists():
        split = split_dataset(dataset, fold=fold)
        everything = Split((*split.train, *split.validation, *split.spare), split.test, ())
        task = Task.of(everything, dataset.classes, front_end_named(MFCC_FEATURES, clip_seconds=30), Schedule())
        gmm = fit_gmm(model_named("gmm"), task).classifier
        assert isinstance(gmm, MixtureClassifier)

        def both(features: torch.Tensor) -> torch.Tensor:
            return torch.stack([gmm.bank.log_likelihoods(frames_of(features)).sum(1), gmm(features)], 1)

        scores = measure(both, task, part=task.validation).swapaxes(0, 1)
        kept.write_text(json.dumps([100 * macro_accuracy(one, task.validation.targets) for one in scores]))
    return json.loads(kept.read_text())


def baseline_table(dataset: Dataset) -> str:
    mfccs = as_mfccs(dataset)
    folds, evaluation = np.array([mfcc_gmm(mfccs, fold) for fold in TUT_FOLDS]).T, mfcc_gmm(mfccs, None)
    titles = ("Our mixtures, by the sum of the frames' log-likelihoods", "Our mixtures, by lowasc's own decision")
    rows = [("The challenge's MFCC-GMM, as published", 72.6, 77.2)]
    rows += [
        (title, mean_and_spread(own.tolist()), f"{tested:.1f}")
        for title, own, tested in zip(titles, folds, evaluation, strict=True)
    ]
    return markdown_table(("Accuracy, %", "Development folds", "Evaluation part"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    dataset = tut_dataset(options.folder)
    write_report(
        "baseline_tut2016",
        f"""
# The challenge's MFCC-GMM baseline, redone on TUT 2016

Made by `python scripts/baseline_tut2016.py ADL_DCASE_DATA` on {hardware()}.
{TUT_CREDIT}
The features are 60 log-mel bands that others computed;
we have no audio. Figures are the mean and standard deviation over the test folds of the development part, with seed 0.

Each class has 16 diagonal Gaussians, fitted to all its training clips. The 20 MFCCs, with deltas and accelerations,
come from these 60 bands, where the challenge took 40. This script scores only these two rows on the evaluation part.

{baseline_table(dataset)}
""",
    )


if __name__ == "__main__":
    main()
