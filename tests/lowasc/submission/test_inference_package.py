import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from firmware_export.graph import read_graph
from lowasc.audit import audit
from lowasc.data.scenes import SCENES
from lowasc.data.synthetic import synthesise_scenes
from lowasc.export import export
from lowasc.inference.interpreter import Interpreter
from lowasc.predictions import Predictions
from lowasc.submission import validate
from lowasc.submission.inference_package.network import FileNetwork
from lowasc.system import System
from tests.lowasc.export.systems import make_member

USE = """
import json, sys
from Lastname_INST_task1 import Lastname_INST_task1_1 as entry
import lowasc
logits, classes = entry.predict(file_paths=sys.argv[1:], device_ids=["a", "s9"], model_file_path=None, use_cuda=False)
print(json.dumps([lowasc.__file__, classes, [values.softmax(0).tolist() for values in logits]]))
"""


@pytest.mark.parametrize(
    ("model", "precision"),
    [("cnn2d_10", "float16"), ("mobile:width=8", "int8"), ("compact:width=8", "int8"), ("gmm", "float32")],
)
def test_the_torch_module_is_the_file_in_outputs_and_bytes(model, precision):
    path = export(System(SCENES, (make_member(model, classes=SCENES),)), precision=precision, output="m.tflite").path
    graph = read_graph(path)
    inputs = np.random.default_rng(0).normal(size=(3, *graph.tensors[graph.inputs[0]].shape[1:])).astype(np.float32)
    (expected,), network = Interpreter(path.read_bytes()).run([inputs]), FileNetwork(graph)
    np.testing.assert_allclose(
        network(torch.tensor(inputs)), expected, atol=np.ptp(expected) * (0.05 if precision == "int8" else 1e-3)
    )
    stored = sum(parameter.numel() * parameter.element_size() for parameter in network.parameters())
    assert stored == pytest.approx(audit(path, rules="none").size_bytes, rel=0.01)


def test_2025_gets_a_zip_and_a_package_that_gives_its_table(cli):
    scenes = synthesise_scenes("scenes", locations=3, clips_per_location=2, evaluation_clips=2)
    Path("scenes/evaluation/devices.csv").write_text("filename\tdevice_id\naudio/0.wav\ta\naudio/1.wav\tunknown\n")
    for seed, name in enumerate(("own", "general")):
        System(SCENES, (make_member(seed=seed, classes=SCENES),)).save(name)
    data = ("--evaluation", "scenes/evaluation/devices.csv", "--development", scenes, "--about", "about.yaml")
    outcome = cli("submit", "a=own", "unknown=general", "--rules", "dcase2025", *data, "-o", "x.zip", "--package", "p")
    assert outcome.status == 0, outcome.stderr
    assert validate("x.zip", rules="dcase2025", clips="scenes/evaluation/devices.csv").systems == [
        "Lastname_INST_task1_1"
    ]
    with zipfile.ZipFile("x.zip") as archive:
        meta, table = yaml.safe_load(archive.read(archive.namelist()[0])), archive.extract(archive.namelist()[1])
    assert meta["results"]["development_dataset"]["overall"]["logloss"] > 0
    files = [scenes.absolute() / "evaluation" / "audio" / f"{number}.wav" for number in range(2)]
    library, classes, found = json.loads(subprocess.check_output([sys.executable, "-c", USE, *files], cwd="p"))
    assert "vendor" in library and classes == list(SCENES)
    np.testing.assert_allclose(found, Predictions.read(table).probabilities, atol=1e-3)
