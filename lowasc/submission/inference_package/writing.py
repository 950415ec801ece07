"""The package's files. It carries a copy of lowasc, so that it installs and gives the same results anywhere."""

import json
import re
import shutil
from collections.abc import Mapping, Sequence
from importlib.metadata import requires
from pathlib import Path

import numpy as np
import soundfile
import torch

import firmware_export
import lowasc
from lowasc.data import Clip
from lowasc.data.scenes import SCENES
from lowasc.errors import CheckError, InputError
from lowasc.inference import predict
from lowasc.io import tables
from lowasc.submission.forms import GENERAL_MODEL
from lowasc.submission.inference_package.interface import DeviceModel
from lowasc.submission.inference_package.network import LAYERS
from lowasc.submission.shipping import Shipped

_CHECKED_CLIPS = 16
_TOLERANCE = 0.05  # of a probability, on average: torch and LiteRT round some integer sums differently
_DUMMY_RATE = 44_100  # Hz, as in the TAU sets

_MODULE = '''"""The interface of DCASE 2025 Task 1, for system {number}."""

from pathlib import Path

from lowasc.submission.inference_package.interface import Interface

_interface = Interface(Path(__file__).parent / "models" / "{number}")

predict = _interface.predict
load_model = _interface.load_model
load_inputs = _interface.load_inputs
get_model_for_device = _interface.get_model_for_device
'''
_START = '''"""Models for DCASE 2025 Task 1, with the copy of lowasc (MIT licence) that runs them."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "vendor"))
'''
_PROJECT = """[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "{name}"
version = "1.0"
requires-python = ">=3.11"
dependencies = {dependencies}

[tool.hatch.build.targets.wheel]
packages = ["{name}"]
"""
_README = """# {name}

The inference package of an entry to DCASE 2025 Task 1, with the modules {modules}.
Install it with `pip install .`, and run the organisers' scripts with `--submission_name {name}`.

Each device's model is a .tflite file under `{name}/models`. It is loaded as a torch module whose parameters have
the file's own types, and which rounds activations as the file does.
"""


def package_name(team: str) -> str:
    name = f"{team}_task1".replace("-", "")
    if not name.isidentifier():
        raise InputError(f"{name!r} cannot name a Python package; give a `label` in --about that starts with a letter")
    return name


def write_package(
    folder: Path, name: str, systems: Sequence[Mapping[str, Shipped]], clips: Sequence[Clip], tested: Sequence[Clip]
) -> None:
    """Fill a draft folder. Each model's module is run beside its file, on some of `clips`."""
    source = folder / name
    for number, models in enumerate(systems, 1):
        if GENERAL_MODEL not in models:
            raise InputError(f"the inference package needs a model for other devices; add `{GENERAL_MODEL}=MODEL`")
        (source / "models" / str(number)).mkdir(parents=True)
        for device, model in models.items():
            _check(model, clips[:: max(1, len(clips) // _CHECKED_CLIPS)])
            shutil.copyfile(model.files[0], source / "models" / str(number) / f"{device}.tflite")
        (source / f"{name}_{number}.py").write_text(_MODULE.format(number=number), encoding="utf-8")
    (source / "__init__.py").write_text(_START, encoding="utf-8")
    for library in (lowasc, firmware_export):
        unused = shutil.ignore_patterns("__pycache__", "pretrained")
        shutil.copytree(
            library.__path__[0], source / "vendor" / library.__name__, ignore=unused, copy_function=shutil.copyfile
        )
    _write_resources(source / "resources", tested)
    needs = json.dumps([line for line in requires("lowasc") or () if not re.search(r"\bextra\b", line)])
    (folder / "pyproject.toml").write_text(_PROJECT.format(name=name, dependencies=needs), encoding="utf-8")
    modules = ", ".join(f"`{name}_{number}`" for number in range(1, len(systems) + 1))
    (folder / "README.md").write_text(_README.format(name=name, modules=modules), encoding="utf-8")


def _check(model: Shipped, clips: Sequence[Clip]) -> None:
    if model.model.table is not None:
        raise InputError(f"{model.model.name}: only a system or its .tflite file can go into the inference package")
    try:
        module = DeviceModel(model.files[0])
    except InputError as error:
        raise InputError(f"{model.model.name}: {error}") from None
    # The organisers' counter charges a MAC for each use of a bias too.
    graph = module.network.graph
    layers = (operator for operator in graph.operators if operator.name in LAYERS and min(operator.inputs) >= 0)
    biases = sum(graph.tensors[layer.outputs[0]].size for layer in layers if len(layer.inputs) > 2)
    if (limit := model.verdict.limit_macs) and (macs := (model.macs or 0) + biases) > limit:
        raise CheckError(f"{model.model.name}: the organisers' counter would find {macs:,} MACs, and allows {limit:,}")
    with torch.no_grad():
        ours = torch.cat([module(module.features(clip.path)) for clip in clips]).softmax(1).numpy()
    theirs = predict(model.files[0], *clips).aligned([clip.name for clip in clips], SCENES).probabilities
    if not (gap := np.abs(ours - theirs).max(1).mean()) <= _TOLERANCE:
        raise CheckError(f"{model.model.name}: in torch its probabilities differ from the file's by {gap:.2f}")


def _write_resources(folder: Path, tested: Sequence[Clip]) -> None:
    """What the organisers' scripts look for: a second of audio, and the list of the development test clips."""
    folder.mkdir()
    (folder / "__init__.py").touch()
    soundfile.write(folder / "dummy.wav", np.random.default_rng(0).uniform(-0.1, 0.1, _DUMMY_RATE), _DUMMY_RATE)
    tables.write_rows(folder / "test.csv", [["filename"], *(tables.quoted([clip.name]) for clip in tested)])
