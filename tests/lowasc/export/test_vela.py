"""Arm's Vela puts every operator of the presets' int8 files on an Ethos-U NPU."""

import pytest
from ethosu.vela import vela

from lowasc.export import export
from lowasc.models import model_named
from lowasc.training.presets import PRESETS
from tests.lowasc.export.oracles import operators
from tests.lowasc.export.systems import make_member, make_system

# Each kind of network that has an int8 form, and of Ding's each head, kernel and pool, on clips of their usual length.
SECONDS = {"student": 5, "scenes": 10, "words": 1, "tau2022": 1, "ding-9": 10, "fcnn": 1}
SECONDS |= dict.fromkeys(("dcase2021-baseline", "cnn2d_6", "cnn2d_11"), 10)


def test_every_kind_of_preset_is_tried():
    kinds = {name: model_named(preset.model).kind for name, preset in PRESETS.items()}
    assert set(kinds.values()) - {kinds[name] for name in SECONDS} == {"gmm", "svm", "bls", "segment"}


@pytest.mark.parametrize("name", SECONDS)
def test_a_preset_leaves_nothing_to_the_cpu(tmp_path, name):
    member = make_member(PRESETS[name].model, PRESETS[name].features, seconds=SECONDS[name])
    path = export(make_system(member), precision="int8", output=tmp_path / "model.tflite").path
    assert vela.main([str(path), "--accelerator-config", "ethos-u55-128", "--output-dir", str(tmp_path)]) == 0
    assert operators(tmp_path / "model_vela.tflite") == ["CUSTOM:ethos-u"]
