import json
import sys

import numpy as np
import pytest
import torch
from torch import nn

from firmware_export.graph import read_graph
from lowasc.audit import audit
from lowasc.errors import CheckError, InputError
from lowasc.export import export
from lowasc.fusion import fuse
from lowasc.inference import predict
from lowasc.models import build_classifier, own_model
from lowasc.rules import Rules
from lowasc.system import System
from lowasc.training import train

SOURCE = """
from pathlib import Path
from torch import nn

Path(__file__).with_name("ran").touch()


class Net(nn.Module):
    def __init__(self, shape, classes, width=4):
        super().__init__()
        self.first, self.second = nn.Conv2d(shape[0], width, 3, 2, 1), nn.Conv2d(width, 8, 3, 2, 1)
        self.norm, self.relu = nn.BatchNorm2d(8), nn.ReLU()
        self.recurrent, self.last = nn.GRU(8 * ((shape[1] + 3) // 4), 16, batch_first=True), nn.Linear(16, classes)

    def forward(self, features):
        maps = self.relu(self.norm(self.second(self.relu(self.first(features)))))
        secret_frames = maps.view(len(maps), -1, maps.shape[3]).transpose(1, 2)
        return self.last(self.recurrent(secret_frames)[0].mean(1))
"""
QUICK = {"features": "logmel16-8k", "epochs": 3}


def dense(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(24), nn.ReLU(), nn.Linear(24, classes))


@pytest.fixture(scope="module")
def trained(tiny_scenes, tmp_path_factory):
    """A system whose module's file is gone, and the result of its training."""
    folder = tmp_path_factory.mktemp("own")
    (folder / "net.py").write_text(SOURCE)
    result = train(tiny_scenes, model=f"{folder / 'net.py'}:Net:width=6", **QUICK, output=folder / "system")
    (folder / "net.py").unlink()
    return folder / "system", result


def test_the_system_works_when_the_file_is_gone(trained, tiny_scenes, tiny_system, tmp_path):
    folder, result = trained
    clips, expected = tiny_scenes / "evaluation_setup" / "fold1_evaluate.csv", result.system.tables["test"]
    System.load(folder).save(tmp_path / "again")
    file = export(tmp_path / "again", precision="int8", output=tmp_path / "own.tflite").path
    for model, tolerance in ((folder, 1e-4), (System.load(folder), 1e-4), (file, 0.15)):
        found = predict(model, clips).aligned(expected.filenames, expected.classes)
        np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=tolerance)
    assert not [tensor.name for tensor in read_graph(file).tensors if tensor.dtype == np.float32]
    assert audit(folder).size_bytes == result.verdict.size_bytes
    assert audit(folder, precision="int8").size_bytes == pytest.approx(audit(file).size_bytes, rel=0.05)
    fuse([folder, tiny_system], keep_all=True, rules="none", output=tmp_path / "fused")
    assert (
        export(tmp_path / "fused", precision="int8", output=tmp_path / "fused.tflite").agreement.mean_difference < 0.1
    )


def test_the_folder_holds_no_code_and_leads_to_none(trained, tiny_scenes, tmp_path, monkeypatch):
    folder, _ = trained
    for secret in (b"secret_frames", str(folder.parent).encode()):
        assert not [file for file in folder.iterdir() if secret in file.read_bytes()]
    assert json.loads((folder / "system.json").read_text())["members"][0]["model"]["options"]["name"] == "net.py:Net"
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(SOURCE)
    with pytest.raises(InputError, match=r"--model net\.py:Net"):
        train(tiny_scenes, start_from=folder, epochs=1)
    assert not (tmp_path / "ran").exists()
    tuned = train(
        tiny_scenes, start_from=folder, model="net.py:Net:width=6", epochs=1, settings={"learning_rate": 1e-9}
    )
    before, after = (system.members[0].classifier.state_dict() for system in (System.load(folder), tuned.system))
    torch.testing.assert_close(after["module.last.weight"], before["module.last.weight"])
    with pytest.raises(InputError, match="do not fit"):
        train(tiny_scenes, start_from=folder, model="net.py:Net", epochs=1)


def test_a_callable_is_judged_pruned_tuned_and_taught(tiny_scenes, tiny_system):
    rules = Rules(limit_bytes=6000, zeros_are_free=True)
    with pytest.raises(CheckError, match="dense"):
        train(tiny_scenes, model=dense, **QUICK, rules=rules)
    settings = {"quantised_epochs": 1}
    result = train(tiny_scenes, model=dense, **QUICK, rules=rules, prune=True, teacher=tiny_system, settings=settings)
    assert (result.verdict.within_budget, result.system.precision) == (True, "int8")


def test_a_module_is_copied_with_its_weights():
    module = nn.Sequential(nn.Flatten(), nn.Linear(12, 3))
    network = build_classifier(own_model(module), (1, 3, 4), 3)
    features = torch.randn(2, 1, 3, 4)
    torch.testing.assert_close(network(features), module(features))
    assert network.module is not module


class Branching(nn.Linear):
    def forward(self, features):
        return super().forward(features.flatten(1) if features.sum() > 0 else -features.flatten(1))


@pytest.mark.parametrize(
    ("factory", "cause"),
    [
        (lambda shape: None, "failed for the shape"),
        (lambda shape, classes: [], "must return a torch.nn.Module"),
        (lambda shape, classes: nn.Linear(5, classes), "cannot take features"),
        (lambda shape, classes: nn.Linear(4, classes), r"must give logits of shape \(2, 3\)"),
        (lambda shape, classes: nn.Sequential(dense(shape, classes), nn.Softmax(1)), "last softmax"),
        (lambda shape, classes: Branching(12, classes), "depends on the input's values.*features.sum"),
    ],
)
def test_a_faulty_module_is_explained(factory, cause):
    with pytest.raises(InputError, match=cause):
        build_classifier(own_model(factory), (1, 3, 4), 3).graph((1, 3, 4))


@pytest.mark.parametrize(
    ("source", "name", "cause"),
    [
        (None, ":Net", "no such file"),
        ("1 +", ":Net", "SyntaxError"),
        (SOURCE, ":net", "defines Net"),
        (SOURCE, "", "NAME"),
    ],
)
def test_a_faulty_file_is_named(tmp_path, monkeypatch, source, name, cause):
    monkeypatch.setattr(sys, "path", list(sys.path))
    if source:
        (tmp_path / "my net.py").write_text(source)
    with pytest.raises(InputError, match=rf"my net\.py: .*{cause}"):
        own_model(f"{tmp_path / 'my net.py'}{name}")
