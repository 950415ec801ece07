"""Every job that the light install promises, and the message of one that it cannot do. It needs no test library."""

import io
import os
import shutil
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import onnx
import soundfile
from onnx import TensorProto, helper, numpy_helper

from lowasc.cli import main
from lowasc.data.scenes import SCENES
from lowasc.inference import locate_model
from lowasc.predictions import Predictions

ABOUT = """\
authors:
  - {lastname: Lastname, firstname: Firstname, email: first@example.org, affiliation: {abbreviation: I, institute: I}}
"""
JOBS = (
    "predict esc10 clip.wav clip.mp3 -o clips.csv",
    "predict esc10 clip.wav --timeline",
    "audit esc10.tflite",
    "audit model.onnx --rules dcase2021 --precision int8",
    "firmware esc10 -o project",
    "firmware esc10 --target tflite-micro -o micro",
    "emulate project --input clip.wav",
    "evaluate one.csv --labels labels.csv",
    "fuse one.csv other.csv --labels labels.csv --method weighted --keep-all -o fusion",
    "fuse --apply fusion one.csv other.csv -o fused.csv",
    "submit model.onnx --table fused.csv --about about.yaml -o entry.zip",
    "validate entry.zip",
)


def write_inputs():
    generator = np.random.default_rng(0)
    for name in ("clip.wav", "clip.mp3"):
        soundfile.write(name, generator.uniform(-0.1, 0.1, 5 * 44_100), 44_100)
    names, targets = [f"{number}.wav" for number in range(7920)], np.arange(7920) % 10
    for table in ("one.csv", "other.csv"):
        Predictions.from_logits(names, SCENES, np.eye(10)[targets] + generator.normal(size=(7920, 10))).write(table)
    rows = "".join(f"{name}\t{SCENES[target]}\n" for name, target in zip(names, targets, strict=True))
    Path("labels.csv").write_text("filename\tscene_label\n" + rows)
    Path("about.yaml").write_text(ABOUT)
    shutil.copy(locate_model("esc10"), ".")
    weights = numpy_helper.from_array(np.ones((10, 10), np.float32), "weights")
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 10])] for name in "xy"]
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "weights"], ["y"])], "dense", *ends, [weights])
    onnx.save(helper.make_model(graph), "model.onnx")


def run(job):
    printed = io.StringIO()
    try:
        with redirect_stdout(printed), redirect_stderr(printed):
            main(job.split())
    except SystemExit as stop:
        return stop.code, printed.getvalue()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_inputs()
        for job in JOBS:
            status, printed = run(job)
            assert not status, f"lowasc {job}\n{printed}"
        status, printed = run("train labels.csv -o system")
        assert status == 2 and "pip install" in printed, printed
        os.chdir("..")
    print(f"{len(JOBS)} jobs ran.")
