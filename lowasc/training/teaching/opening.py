"""From what the user names as a teacher to one that gives outputs."""

import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from pydantic import BaseModel, ValidationError
from torch import nn

from firmware_export.graph import read_graph
from firmware_export.metadata import ENTRY_NAME
from lowasc.data import Dataset, Split
from lowasc.errors import InputError
from lowasc.inference import locate_model
from lowasc.inference.predictors import file_predictor
from lowasc.io.user_code import code_reference
from lowasc.options import describe_faults, read_options
from lowasc.predictions import Predictions
from lowasc.system import Member, System
from lowasc.system_format import is_system
from lowasc.training.leaks import refuse_seen_test_clips, warn_of_unknown_clips
from lowasc.training.teaching.hearing import HearingTeacher, same_classes
from lowasc.training.teaching.hub import hub_teacher
from lowasc.training.teaching.model_files import FileOptions, file_teacher
from lowasc.training.teaching.sounds import Sound
from lowasc.training.teaching.tables import TableOptions, TableTeacher, table_teacher

Teacher = str | Path | System | Predictions | np.ndarray | Callable[..., Any]
OpenTeacher = HearingTeacher | TableTeacher
Options = TypeVar("Options", bound=BaseModel)

_WITH_OPTIONS = re.compile(r"(.+?):(\w+=.*)")
_HUB_NAME = re.compile(r"[\w-]+/[\w.-]+")
_FILE_SUFFIXES = (".onnx", ".tflite", ".csv", ".tsv", ".txt", ".npy", ".npz")
_PICKLES = (".pt", ".pth", ".ckpt", ".bin", ".pkl", ".safetensors", ".keras", ".h5")
_FUNCTION_RATE = 16_000


def open_teacher(teacher: Teacher, dataset: Dataset, split: Split) -> OpenTeacher:
    if isinstance(teacher, System):
        return _system_teacher(teacher, "the teacher", dataset.classes, split)
    if isinstance(teacher, Predictions):
        return TableTeacher.of("the teacher", teacher)
    if isinstance(teacher, np.ndarray):
        return TableTeacher("the teacher's array", [clip.name for clip in dataset.clips], teacher, rows_assumed=True)
    if callable(teacher):
        return _function_teacher(teacher, getattr(teacher, "__name__", type(teacher).__name__), {})
    if reference := code_reference(teacher):
        return _function_teacher(reference.load(), str(reference), reference.options)
    name, options = str(teacher), {}
    if not Path(name).exists() and (match := _WITH_OPTIONS.fullmatch(name)):
        name, options = match[1], read_options(*match[2].split(","))
    return _named_teacher(name, options, dataset, split)


def _named_teacher(name: str, options: dict[str, str], dataset: Dataset, split: Split) -> OpenTeacher:
    def checked(model: type[Options]) -> Options:
        try:
            return model.model_validate(options)
        except ValidationError as error:
            raise InputError(
                f"{name}: {describe_faults(error)}; its options are {', '.join(model.model_fields)}"
            ) from None

    path = Path(name)
    on_hub = _HUB_NAME.fullmatch(name) and not path.parent.exists() and path.suffix.lower() not in _FILE_SUFFIXES
    if on_hub or (path / "config.json").is_file():
        _refuse_options(name, options)
        return hub_teacher(name, dataset.classes)
    path = locate_model(name)
    suffix = path.suffix.lower()
    if path.is_dir():
        _refuse_options(name, options)
        if not is_system(path):
            raise InputError(f"{name}: is neither a lowasc system nor a transformers model with its config.json")
        return _system_teacher(System.load(path), name, dataset.classes, split)
    if suffix in _PICKLES:
        raise InputError(f"{name}: holds weights, not a whole model; load it in a function, and give FILE.py:NAME")
    if suffix == ".tflite" and ENTRY_NAME in read_graph(path).metadata and not options:
        if split.test:
            warn_of_unknown_clips(name)
        return _exported_teacher(path)
    if suffix in (".onnx", ".tflite"):
        return file_teacher(path, checked(FileOptions), len(dataset.classes))
    return table_teacher(path, checked(TableOptions), dataset.clips)


def _refuse_options(name: str, options: dict[str, str]) -> None:
    if options:
        raise InputError(f"{name}: says itself what it takes, so give it no {', '.join(options)}")


def _system_teacher(system: System, name: str, classes: Sequence[str], split: Split) -> HearingTeacher:
    refuse_seen_test_clips(system, split, name)
    longest = max(front_end.clip_seconds for front_end in system.front_ends)

    def logits(sound: Sound) -> np.ndarray:
        return system.logits({front_end: sound.features(front_end)[None] for front_end in system.front_ends})

    def embedding(sound: Sound) -> np.ndarray:
        return np.concatenate([_embedding(member, sound.features(member.front_end)[None]) for member in system.members])

    if same_classes(classes, system.classes):
        return HearingTeacher(name, logits, system.classes, longest, predict_clips=system.predict_clips)
    return HearingTeacher(name, embedding, None, longest)


def _embedding(member: Member, features: np.ndarray) -> np.ndarray:
    """What the output layer takes, if the classifier ends in one, and otherwise its logits."""
    layer = getattr(member.classifier, "output", None)
    if not isinstance(layer, nn.Linear):
        return member.logits(features)[0]
    taken: list[np.ndarray] = []
    with layer.register_forward_pre_hook(lambda _, inputs: taken.append(inputs[0][0].cpu().numpy())):
        member.logits(features)
    return taken[0]


def _exported_teacher(path: Path) -> HearingTeacher:
    predictor = file_predictor(path)

    def hear(sound: Sound) -> np.ndarray:
        return predictor.run([sound.features(front_end)[None] for front_end in predictor.front_ends])

    longest = max(front_end.clip_seconds for front_end in predictor.front_ends)
    return HearingTeacher(str(path), hear, None if predictor.output == "sigmoid" else predictor.classes, longest)


def _function_teacher(function: Callable[..., Any], name: str, options: dict[str, Any]) -> HearingTeacher:
    """`function(waveform, sample_rate)`, which may have the attributes `sample_rate` and `classes`."""
    rate = options.pop("sample_rate", getattr(function, "sample_rate", _FUNCTION_RATE))
    if not isinstance(rate, int) or rate < 100:
        raise InputError(f"{name}: sample_rate must be a whole number of Hz, not {rate!r}")
    module = isinstance(function, nn.Module)

    @torch.no_grad()
    def hear(sound: Sound) -> Any:
        waveform = sound.waveform(rate)
        output = function(torch.from_numpy(waveform)) if module else function(waveform[0], rate, **options)
        return output.detach().float().cpu() if isinstance(output, torch.Tensor) else output

    if isinstance(function, nn.Module):
        function.eval()
    identity = name
    with suppress(OSError, TypeError):
        identity += inspect.getsource(function)
    classes = getattr(function, "classes", None)
    return HearingTeacher(name, hear, None if classes is None else tuple(classes), identity=identity + repr(options))
