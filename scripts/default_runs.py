"""A training, scored from its integer file. Its figures are kept, so that an interrupted report goes on from there."""

import json
import time
from typing import Any

import numpy as np
from reporting import RUNS, mean_and_spread

from lowasc.combine import softmax
from lowasc.data import Dataset
from lowasc.data.evaluation import evaluate
from lowasc.export import export
from lowasc.features import extract
from lowasc.inference import predict
from lowasc.inference.predictors import file_predictor
from lowasc.metrics import macro_accuracy
from lowasc.options import Precision
from lowasc.training import train

Figures = dict[str, Any]


def scored_run(name: str, dataset: Dataset, *, gains: np.ndarray | None = None, **options: Any) -> Figures:
    """`train`'s own figures, with those of the file. Test clip i is also heard through `gains[i % len(gains)]`."""
    folder = RUNS / name
    kept = folder.with_suffix(".json")
    if not kept.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        started = time.process_time()
        result = train(dataset, output=folder, **options)
        figures = result.as_json() | {"minutes": (time.process_time() - started) / 60}
        precision: Precision = "int4" if result.system.precision == "int4" else "int8"
        file = export(folder, precision=precision, output=folder.with_suffix(".tflite")).path
        test = result.system.clips["test"]
        scores = evaluate(predict(file, *test), test)
        figures |= {"int8_accuracy": scores.accuracy, "int8_log_loss": scores.log_loss}
        figures["recall"] = {label: score.accuracy for label, score in scores.by_class.items()}
        if gains is not None:
            features, predictor = extract(result.plan.front_end, test), file_predictor(file)
            logits = [predictor.run([features[[i]] + gains[i % len(gains)]])[0] for i in range(len(test))]
            targets = [dataset.classes.index(str(clip.label)) for clip in test]
            figures["coloured_accuracy"] = macro_accuracy(softmax(np.array(logits)), targets)
        kept.write_text(json.dumps(figures), encoding="utf-8")
    return json.loads(kept.read_text(encoding="utf-8"))


def per_cent(runs: list[Figures], key: str) -> str:
    values = [100 * run[key] for run in runs]
    return mean_and_spread(values) if len(values) > 1 else f"{values[0]:.1f}"


def numbers(text: str) -> list[int]:
    return [int(part) for part in text.split(",") if part]
