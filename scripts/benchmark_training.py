"""One epoch of the baseline network beside Keras. Needs the extra `keras`. Writes reports/benchmark_training.md."""

import os
import time
from pathlib import Path

import numpy as np
import torch
from reporting import hardware, markdown_table, write_report

from lowasc.data import Clip
from lowasc.features import Normalisation, front_end_named
from lowasc.models import model_named
from lowasc.training import PRESETS, Schedule
from lowasc.training.loop import fit_network, new_network
from lowasc.training.task import Labelled, Task

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"  # TensorFlow leaves its fastest kernels off on some processors
import keras

CLIPS = {1: 640, 10: 96}  # by seconds a clip
CLASSES = 10
BATCH = 32  # Keras's default
ROUNDS = 3


def keras_baseline(bands: int, frames: int) -> keras.Model:
    layers = [keras.Input((bands, frames, 1))]
    for width, pool in ((16, None), (16, (5, 5)), (32, (4, min(100, frames // 5)))):
        layers += [
            keras.layers.Conv2D(width, 7, padding="same"),
            keras.layers.BatchNormalization(),
            keras.layers.ReLU(),
        ]
        layers += [keras.layers.MaxPooling2D(pool), keras.layers.Dropout(0.3)] if pool else []
    layers += [keras.layers.Flatten(), keras.layers.Dense(100, "relu"), keras.layers.Dropout(0.3)]
    model = keras.Sequential([*layers, keras.layers.Dense(CLASSES, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def compare(seconds: int, clips: int) -> list[str]:
    front_end = front_end_named("logmel", clip_seconds=seconds)
    features = np.random.default_rng(0).standard_normal((clips, *front_end.shape), np.float32)
    targets = np.arange(clips) % CLASSES
    training = Labelled(tuple(Clip(str(index), Path()) for index in range(clips)), features, targets)
    validation = Labelled((), features[:0], targets[:0])
    peer, inputs = keras_baseline(*front_end.shape[1:]), features.transpose(0, 2, 3, 1)

    def ours(schedule: Schedule) -> None:
        schedule = schedule.changed({"epochs": 1, "batch_size": BATCH})
        task = Task(
            tuple("0123456789"), front_end, Normalisation.fit(features), training, validation, schedule, stage=""
        )
        fit_network(new_network(model_named("baseline:dropout=0.3"), task), task)

    jobs = (
        lambda: peer.fit(inputs, targets, verbose=0),
        lambda: ours(PRESETS["dcase2021-baseline"].schedule),
        lambda: ours(PRESETS["baseline"].schedule),
    )
    times = np.empty((1 + ROUNDS, len(jobs)))
    for round_, column in np.ndindex(times.shape):
        start = time.perf_counter()
        jobs[column]()
        times[round_, column] = time.perf_counter() - start
    theirs, *own = times[1:].min(0)
    return [f"{clips} of {seconds} s", f"{theirs:.2f}", *(f"{best:.2f} ({theirs / best:.2f}x)" for best in own)]


def main() -> None:
    rows = [compare(seconds, clips) for seconds, clips in CLIPS.items()]
    bfloat16 = "has" if torch.cpu._is_avx512_bf16_supported() else "has no"
    write_report(
        "benchmark_training",
        f"""
# Training speed

`python scripts/benchmark_training.py`, on {hardware()}. This processor {bfloat16} bfloat16.

Seconds for one epoch of the baseline network on random features, in batches of {BATCH}: the best of {ROUNDS} after a
first epoch that is not counted. Keras {keras.__version__} runs `fit` with oneDNN's kernels
(`TF_ENABLE_ONEDNN_OPTS=1`). The default schedule adds augmentation and Muon to the work. lowasc computes the 7x7
convolutions through a Fourier transform along the bands, and keeps freed memory between steps.

{markdown_table(["Clips", "Keras", "lowasc, the official schedule", "lowasc, the default schedule"], rows)}
""",
    )


if __name__ == "__main__":
    main()
