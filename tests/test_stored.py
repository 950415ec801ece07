"""What earlier releases stored opens whole, and gives the answers that it gave then."""

import json
import zipfile
from pathlib import Path

import pytest

from lowasc.audit import audit
from lowasc.deploy import emulate, firmware
from lowasc.experiments import Run
from lowasc.export import export
from lowasc.fusion import FusionResult, apply_fusion, fuse
from lowasc.inference import predict
from lowasc.predictions import Predictions
from lowasc.report import report
from lowasc.system import System

ARCHIVE = zipfile.Path(Path(__file__).parent / "stored" / "v1.zip")
PROBABILITIES = json.loads((ARCHIVE / "probabilities.json").read_bytes())
NETWORK, GMM = "run/systems/cnn2d_7-logmel16-8k", "run/systems/gmm-components=2-mfcc6-8k"
EXPORT = Path("run/exports/cnn2d_7-logmel16-8k+int8+cortex-m4")


@pytest.fixture(autouse=True)
def _unpacked(tmp_path, monkeypatch):
    ARCHIVE.root.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


def probabilities(model):
    return predict(model, "clip.wav").probabilities[0]


def described(system):
    return {part: [(clip.name, clip.label, clip.group) for clip in clips] for part, clips in system.clips.items()}


@pytest.mark.parametrize("model", PROBABILITIES)
def test_a_model_predicts_as_it_did(model):
    assert probabilities(model) == pytest.approx(PROBABILITIES[model], abs=1e-4)
    assert audit(model).within_budget


@pytest.mark.parametrize("folder", [NETWORK, "run/fusions/ensemble"])
def test_a_system_is_saved_again_whole_but_for_its_recordings(folder):
    before = System.load(folder)
    before.save("copy")
    after = System.load("copy")
    assert (described(after), after.tables.keys()) == (described(before), {"validation", "test"})
    assert [member.training.history for member in after.members] == [m.training.history for m in before.members]
    assert probabilities("copy") == pytest.approx(PROBABILITIES[folder], abs=1e-4)
    assert not Path("copy", "samples.safetensors").exists()


def test_a_system_exports_and_fuses_without_its_data_set():
    assert probabilities(export(NETWORK, precision="int8", output="new.tflite").path) == pytest.approx(
        PROBABILITIES[NETWORK], abs=0.03
    )
    fuse([NETWORK, GMM], keep_all=True, output="run/fusions/ensemble")
    mean = [(one + other) / 2 for one, other in zip(PROBABILITIES[NETWORK], PROBABILITIES[GMM], strict=True)]
    assert probabilities("run/fusions/ensemble") == pytest.approx(mean, abs=1e-4)


def test_a_fusion_of_tables_applies_as_it_did():
    stored = FusionResult.load("table-fusion")
    table = apply_fusion("table-fusion", list(stored.members))
    assert table.probabilities == pytest.approx(Predictions.read("table-fusion/validation.output.csv").probabilities)


def test_a_run_is_reported():
    entries = Run.load("run").entries
    page = report("run").read_text(encoding="utf-8")
    assert len(entries) == 7 and all(entry.status == "finished" and entry.name in page for entry in entries)


def test_a_project_runs_and_is_generated_again(require_tools):
    require_tools("arm-none-eabi-gcc", "qemu-system-arm")
    (stored,) = emulate(EXPORT / "firmware", "clip.wav").decisions
    firmware(EXPORT / "model.tflite", target="cortex-m4", output=EXPORT / "firmware")
    (again,) = emulate(EXPORT / "firmware", "clip.wav").decisions
    for decision in (stored, again):
        expected = PROBABILITIES[(EXPORT / "model.tflite").as_posix()]
        assert list(decision.probabilities.values()) == pytest.approx(expected, abs=0.01)
