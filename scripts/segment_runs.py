"""The rows of the Deep Segment Model paper's two tables, derived from one trained FCNN."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from esc10_runs import accuracy_and_log_loss, fold_scores
from reporting import markdown_table, mean_and_spread
from scipy.stats import ttest_1samp

from lowasc.data import Dataset, split_dataset
from lowasc.fusion import fuse
from lowasc.models import model_named
from lowasc.system import System
from lowasc.system_format import is_system
from lowasc.training import Schedule
from lowasc.training.dsm import fit_segment_model, with_output
from lowasc.training.fitting import calibrated_system
from lowasc.training.task import Fitted, Task

Folders = Callable[[str], Sequence[Path]]  # a model's systems, one for each fold

# The paper's name of each row, our model, and the paper's accuracy on its own data.
TABLE_1 = (
    *(("FCNN", "fcnn", 76.7), ("ASM", "asm", 62.9), ("DSM", "dsm", 79.0)),
    *(("DSM-AF", "dsm-af", 80.0), ("DSM-EBF", "dsm-ebf", 80.4)),
)
TABLE_2 = (
    *(("FCNN-3class", "fcnn-coarse", 95.3), ("FCNN-10class", "fcnn", 76.7), ("2stage-FCNN", "fcnn-two-stage", 77.5)),
    *(("DSM (3class)", "dsm-coarse", 47.8), ("DSM (10class)", "dsm-fine", 78.4), ("DSM (3&10class)", "dsm", 79.0)),
)


def derive_variants(dataset: Dataset, fold: int, folder: Callable[[str], Path]) -> None:
    """Save every variant that builds on the system in `folder("fcnn")`."""
    split = split_dataset(dataset, fold=fold)
    (member,) = System.load(folder("fcnn"), with_data=False).members
    task = Task.of(split, dataset.classes, member.front_end, Schedule())
    member.classifier.scale_logits(member.training.temperature)  # as its training left it
    fcnn = Fitted(member.model, member.classifier, member.training.history)
    fits: dict[str, Callable[[], Fitted]] = {
        "fcnn-coarse": partial(with_output, fcnn, task, "coarse"),
        "fcnn-two-stage": partial(with_output, fcnn, task, "two-stage"),
        **{
            name: partial(fit_segment_model, model_named(name), task, fcnn=fcnn)
            for name in ("dsm", "dsm-coarse", "dsm-fine")
        },
    }
    for name, fit in fits.items():
        if not is_system(folder(name)):
            calibrated_system(fit(), task, split.test, name=name).save(folder(name))
    members = {name: folder(name) for name in ("dsm", "fcnn")}
    for name, method in (("dsm-af", "mean"), ("dsm-ebf", "entropy")):
        if not is_system(folder(name)):
            fuse(members, method=method, keep_all=True, rules="none", output=folder(name))


def paper_table(rows: Sequence[tuple[str, str, float]], folders: Folders) -> str:
    cells = [(row, f"`{name}`", *accuracy_and_log_loss(fold_scores(folders(name))), paper) for row, name, paper in rows]
    return markdown_table(("System", "Model", "Accuracy, %", "Log loss", "The paper, on its data, %"), cells)


def paired_gains(title: str, base: Sequence[Path], others: Mapping[str, Sequence[Path]]) -> str:
    """A table of each system's differences from `base`, paired by fold."""

    def figures(folders: Sequence[Path]) -> np.ndarray:
        return np.array([(100 * scores.accuracy, scores.log_loss) for scores in fold_scores(folders)])

    rows = []
    for name, folders in others.items():
        accuracy, log_loss = (figures(folders) - figures(base)).T
        chance = ttest_1samp(accuracy, 0, alternative="greater").pvalue
        gains = (mean_and_spread(accuracy.tolist()), mean_and_spread(log_loss.tolist(), ".3f"))
        rows.append((name, *gains, "yes" if chance < 0.05 else "no"))
    return markdown_table((title, "Accuracy, points", "Log loss", "More accurate than chance allows"), rows)


def segment_gains(folders: Folders) -> str:
    others = {f"`{name}`": folders(name) for name in ("dsm", "dsm-af", "dsm-ebf")}
    table = paired_gains("Against `fcnn`", folders("fcnn"), others)
    return f"The last column is a one-sided paired t-test over the folds, at the 5 % level.\n\n{table}"
