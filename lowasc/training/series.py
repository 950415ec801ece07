"""One training for each of several folds and seeds."""

import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, Literal

from lowasc.data import Dataset, load_dataset, split_dataset
from lowasc.errors import InputError
from lowasc.io.outputs import check_output_folder
from lowasc.progress import note
from lowasc.system_format import is_system
from lowasc.training.checkpoint import keeping_finished_stages
from lowasc.training.results import TrainingSeries, run_name
from lowasc.training.workflow import train

_COLUMNS = ("label_column", "group_column", "split_column")


def train_series(
    data: str | Path | Dataset,
    *,
    folds: Sequence[int | None] | Literal["all"] = (None,),
    seeds: Sequence[int] = (0,),
    minutes: float | None = None,
    tensorboard: str | Path | None = None,
    output: str | Path | None = None,
    **options: Any,
) -> TrainingSeries:
    """`train` with `options` for each fold and seed. `minutes` is for all of them together.

    Each system, and each run's events, go to a folder of their own below `output` and `tensorboard`: `fold1-seed0`.
    """
    started, columns = time.monotonic(), {name: options.pop(name, None) for name in _COLUMNS}
    dataset = data if isinstance(data, Dataset) else load_dataset(data, **columns)
    if folds == "all":
        folds = sorted({clip.fold for clip in dataset.clips if clip.fold is not None})
        if not folds:
            raise InputError(f"{dataset.source}: has no `fold` column; leave out --fold, and give several seeds")
    if output is not None and (is_system(Path(output)) or Path(output).is_file()):
        raise InputError(f"{output}: is in use; give a folder to hold the system of each run")
    runs = list(dict.fromkeys(product(folds, seeds)))
    # A wrong fold or folder is refused now, rather than after the runs before it.
    if unknown := [fold for fold in folds if fold is not None and all(clip.fold != fold for clip in dataset.clips)]:
        split_dataset(dataset, fold=unknown[0])
    for run in runs if output is not None else ():
        check_output_folder(Path(str(output), run_name(*run)), kind="system")
    results = {}
    with keeping_finished_stages():
        for place, (fold, seed) in enumerate(runs):
            name = run_name(fold, seed)
            note(f"Run {place + 1} of {len(runs)}: {name}")
            left = minutes and max(minutes - (time.monotonic() - started) / 60, 1e-6)
            results[fold, seed] = train(
                dataset,
                fold=fold,
                seed=seed,
                minutes=left and left / (len(runs) - place),
                tensorboard=None if tensorboard is None else Path(tensorboard, name),
                output=None if output is None else Path(output, name),
                **options,
            )
    return TrainingSeries(results)
