"""Training a named configuration on the five official folds of ESC-10, once."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from reporting import PUBLIC_DATA, RUNS, mean_and_spread

from firmware_export.flatbuffer import pack_model, unpack_model
from firmware_export.metadata import ENTRY_NAME, Metadata
from lowasc.data.evaluation import Scores, evaluate
from lowasc.system_format import Part, is_system, labels_file, table_file

ESC10 = PUBLIC_DATA / "esc10"
FOLDS = (1, 2, 3, 4, 5)
CREDIT = "ESC-10 is by K. J. Piczak (CC BY 3.0)."
SHIPPED_CREDIT = (
    "Trained on ESC-10: K. J. Piczak, 'ESC: Dataset for Environmental Sound Classification', ACM Multimedia 2015, "
    "with clips by Freesound's users. CC BY 3.0, https://creativecommons.org/licenses/by/3.0/"
)


def fold_folder(name: str, fold: int) -> Path:
    return RUNS / "esc10" / name / f"fold{fold}"


def train_folds(name: str, *, folds: Sequence[int] = FOLDS, **options: Any) -> list[Path]:
    """The system of each fold, trained by `train(**options)` unless it exists. Delete a folder to train it again.

    An option that differs by fold, such as a teacher, is given as a function of the fold.
    """
    for fold in folds:
        if not is_system(fold_folder(name, fold)):
            from lowasc.training import train

            chosen = {key: value(fold) if callable(value) else value for key, value in options.items()}
            train(ESC10, fold=fold, output=fold_folder(name, fold), **chosen)
    return [fold_folder(name, fold) for fold in folds]


def fold_scores(folders: Sequence[Path], part: Part = "test") -> list[Scores]:
    """Scores of the tables that the systems stored when they were trained."""
    return [evaluate(table_file(folder, part), labels_file(folder, part)) for folder in folders]


def accuracy_and_log_loss(scores: Sequence[Scores]) -> tuple[str, str]:
    """Two cells of a report: the mean and spread of the accuracy in per cent, and of the log loss."""
    return (
        mean_and_spread([100 * score.accuracy for score in scores]),
        mean_and_spread([score.log_loss for score in scores], ".3f"),
    )


def write_shipped(system: Path, name: str) -> Path:
    from lowasc.export import export
    from lowasc.inference.predictors import SHIPPED_MODELS

    exported = export(system, precision="int8", output=system.with_suffix(".tflite")).path
    shipped = SHIPPED_MODELS / f"{name}.tflite"
    shipped.write_bytes(with_credit(exported.read_bytes()))
    return shipped


def with_credit(content: bytes) -> bytes:
    """The licence asks every copy to carry the credit, and firmware made from the file takes it from there."""
    model = unpack_model(content)
    (buffer,) = (model.buffers[entry.buffer] for entry in model.metadata if entry.name.decode() == ENTRY_NAME)
    metadata = replace(Metadata.from_bytes(buffer.data.tobytes()), credit=SHIPPED_CREDIT)
    buffer.data = np.frombuffer(metadata.to_bytes(), np.uint8)
    return pack_model(model)
