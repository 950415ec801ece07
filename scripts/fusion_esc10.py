"""The four fusion methods against the best single system on ESC-10, within 128 KB. Writes reports/fusion_esc10.md."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import get_args

import numpy as np
from esc10_runs import CREDIT, FOLDS, accuracy_and_log_loss, fold_scores, train_folds
from reporting import markdown_table, mean_and_spread, write_report
from scipy.special import softmax

from lowasc.calibration import fit_temperature
from lowasc.combine import PROBABILITY_FLOOR, Combination, Method
from lowasc.data.evaluation import pair_with_labels
from lowasc.fusion import FusionResult, fuse
from lowasc.fusion.selection import select
from lowasc.metrics import macro_log_loss
from lowasc.system import System
from lowasc.system_format import Part

DRAWS = 10  # for each fold
POOL = {
    "gmm-logmel": {"model": "gmm", "features": "logmel"},
    "gmm-mfcc": {"model": "gmm", "features": "mfcc-static"},
    **{f"gmm-{name}": {"model": "gmm", "features": name} for name in ("all", "plp", "lpcc", "cqt")},
    "svm": {"model": "svm", "features": "logmel"},
    "bls": {"model": "bls", "features": "logmel"},
    "mobile16-30": {"model": "mobile:width=16", "features": "logmel", "epochs": 30},
    "mobile16-mfcc-30": {"model": "mobile:width=16", "features": "mfcc", "epochs": 30},
}


def row(title: str, results: Sequence[FusionResult], singles: Sequence[FusionResult]) -> list[object]:
    tests = [result.test for result in results if result.test]
    baselines = [single.test for single in singles if single.test]
    gains = [baseline.log_loss - test.log_loss for baseline, test in zip(baselines, tests, strict=True)]
    return [
        title,
        mean_and_spread([100 * test.accuracy for test in tests]),
        mean_and_spread([test.log_loss for test in tests], ".3f"),
        "" if results is singles else f"{sum(gain > 0 for gain in gains)} of {len(gains)}",
        f"{statistics.fmean(result.log_loss for result in results):.3f}",
        f"{statistics.fmean(result.cross_validated.log_loss for result in results):.3f}",
        f"{statistics.fmean(len(result.members) for result in results):.1f}",
        f"{max(result.size_bytes or 0 for result in results) / 1024:.1f}",
    ]


def on_few_clips(pools: Sequence[Mapping[str, System]], clips_a_class: int) -> list[object]:
    """`fuse` on draws of the validation clips, with each member's temperature set again on those alone."""
    generator, figures = np.random.default_rng(0), []
    for pool in [*pools] * DRAWS:
        (logits, targets), (test_logits, test_targets) = (stacked_logits(pool, part) for part in ("validation", "test"))
        classes = (np.flatnonzero(targets == target) for target in np.unique(targets))
        drawn = np.concatenate([generator.permutation(clips)[:clips_a_class] for clips in classes])
        temperatures = np.array([fit_temperature(member[drawn], targets[drawn]) for member in logits])[:, None, None]
        seen, unseen = (softmax(values / temperatures, axis=2) for values in (logits[:, drawn], test_logits))
        found = select(list(seen), targets[drawn], combination=Combination(), calibrated=range(len(pool)))
        outputs = [unseen.mean(0), *(unseen[list(choice.members)].mean(0) for choice in (found.best, found.chosen))]
        figures.append(
            [*(macro_log_loss(output, test_targets) for output in outputs), *astuple(found.held_out_log_loss)]
        )
    return [10 * clips_a_class, *(f"{figure:.3f}" for figure in np.mean(figures, axis=0))]


def stacked_logits(pool: Mapping[str, System], part: Part) -> tuple[np.ndarray, np.ndarray]:
    paired = [pair_with_labels(system.tables[part], system.clips[part]) for system in pool.values()]
    return np.log([table.probabilities + PROBABILITY_FLOOR for table, _, _ in paired]), paired[0][2]


def main() -> None:
    folders = {name: train_folds(name, **options) for name, options in POOL.items()}
    pools = [{name: System.load(folders[name][index]) for name in POOL} for index in range(len(FOLDS))]
    header = (
        *("System", "Test accuracy, %", "Test log loss", "Folds with a lower log loss than the single system"),
        *("Log loss on the selection clips", "Its cross-validated estimate", "Members", "Largest, KB"),
    )
    tables, searches = {}, set()
    for objective in ("log-loss", "accuracy"):
        options = {"objective": objective, "rules": "dcase2021", "precision": "float16"}
        singles = [fuse(pool, max_members=1, **options) for pool in pools]
        rows = [row("Best single system", singles, singles)]
        for method in get_args(Method):
            results = [fuse(pool, method=method, **options) for pool in pools]
            searches |= {result.search for result in results}
            rows.append(row(f"`{method}`", results, singles))
        tables[objective] = markdown_table(header, rows)
    members = [
        (
            f"`{name}`",
            ", ".join(f"`{key}={value}`" for key, value in POOL[name].items()),
            *accuracy_and_log_loss(fold_scores(folders[name])),
            f"{max(single.candidates[index].size_bytes or 0 for single in singles) / 1024:.1f}",
        )
        for index, name in enumerate(POOL)
    ]
    few = markdown_table(
        ("Selection clips", "Mean of all", "The search's best", "`fuse`'s choice", "Its estimate", "Standard error"),
        [on_few_clips(pools, count) for count in (2, 4)],
    )
    clips = sorted(single.clips for single in singles)
    write_report(
        "fusion_esc10",
        f"""
# Fusion on ESC-10

`python scripts/fusion_esc10.py`

For each of the five official folds, {len(POOL)} systems train on the other four, less {clips[0]} to {clips[-1]}
validation clips. `fuse` chooses on those validation clips alone, within the 131,072 B of `dcase2021` in float16. The
fold itself, 80 clips, is scored afterwards. The best single system is chosen in the same way, with `max_members=1`.
Figures are means over the folds, ± the standard deviation, and are of the weights before they are rounded to float16.
The search was {" or ".join(sorted(searches))}. One clip is 1.25 points of a fold's accuracy.

## Chosen for log loss

{tables["log-loss"]}

## Chosen for accuracy

{tables["accuracy"]}

## On few clips

Test log loss of the method `mean` without a budget, over {DRAWS} draws of the validation clips in each fold.
The last two columns are what `fuse` prints of its choice. The rule for that choice was picked among some twenty, on
synthetic pools and on these very test folds, so this table is no independent test of it.

{few}

## The pool

The networks train for few epochs, to keep the experiment short.

{markdown_table(("System", "Options of `train`", "Test accuracy, %", "Test log loss", "Largest, KB"), members)}

{CREDIT}
""",
    )


if __name__ == "__main__":
    main()
