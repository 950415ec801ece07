"""A system or one of our .tflite files behind one interface: features in, outputs out, from any thread."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from firmware_export.graph import read_graph
from firmware_export.metadata import ENTRY_NAME, Metadata, OutputKind
from lowasc import system_format as stored
from lowasc.errors import InputError
from lowasc.features import FrontEnd, fit_to_input, restore_input
from lowasc.features.shapes import FittedInput
from lowasc.inference.interpreter import Interpreter, channels_last
from lowasc.inference.outside import output_kind
from lowasc.io.quiet import descriptors_muted
from lowasc.models.session import first_words

if TYPE_CHECKING:
    from lowasc.system import System

Model: TypeAlias = "str | Path | System"
SHIPPED_MODELS = Path(__file__).parents[1] / "pretrained"


@dataclass(frozen=True)
class Predictor:
    classes: tuple[str, ...]
    front_ends: tuple[FrontEnd, ...]
    run: Callable[[Sequence[np.ndarray]], np.ndarray]  # each front end's raw features to (clips, classes)
    output: OutputKind = "logits"  # what `run` gives
    on_cpu: bool = True  # a GPU cannot be shared with forked workers


def locate_model(name_or_path: str | Path) -> Path:
    """The path of a system or a model file, or of the model that ships under this name, such as `esc10`."""
    path = Path(name_or_path)
    shipped = {file.stem: file for file in sorted(SHIPPED_MODELS.glob("*.tflite"))}
    # A folder of that name is more often the data set than a system.
    if str(name_or_path) in shipped and not (path.is_file() or stored.is_system(path)):
        return shipped[str(name_or_path)]
    if not path.exists():
        names = f", and the shipped models are {', '.join(shipped)}" if shipped else ""
        raise InputError(f"{path}: no such file or folder{names}")
    return path


@contextmanager
def open_predictor(model: Model) -> Iterator[Predictor]:
    """Each call of the predictor uses one core, so that the caller can spread clips over workers."""
    if isinstance(model, str | Path):
        path = locate_model(model)
        if predictor := _graph_predictor(path) if path.is_dir() else file_predictor(path):
            yield predictor
            return
    import torch

    from lowasc.system import System

    system = model if isinstance(model, System) else System.load(model, with_data=False)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield Predictor(
            system.classes,
            system.front_ends,
            lambda features: system.logits(dict(zip(system.front_ends, features, strict=True))),
            on_cpu=all(weights.is_cpu for member in system.members for weights in member.classifier.parameters()),
        )
    finally:
        torch.set_num_threads(threads)


def _graph_predictor(folder: Path) -> Predictor | None:
    """Runs a system's graphs, which spares the import of torch. None if a member has none, as in format version 1."""
    description = stored.read_description(folder)
    if not all(stored.graph_file(folder, index).exists() for index in range(len(description.members))):
        return None
    front_ends = tuple(dict.fromkeys(member.front_end for member in description.members))
    members = [
        (
            front_ends.index(member.front_end),
            stored.read_normalisation(folder, index, member.front_end),
            _graph_runner(folder, index, member.front_end, len(description.classes)),
        )
        for index, member in enumerate(description.members)
    ]

    def run(features: Sequence[np.ndarray]) -> np.ndarray:
        logits = [runner(scaling.apply(features[place])) for place, scaling, runner in members]
        return stored.join(logits, description.combination)

    return Predictor(description.classes, front_ends, run)


def _graph_runner(folder: Path, member: int, front_end: FrontEnd, classes: int) -> Callable[[np.ndarray], np.ndarray]:
    if find_spec("onnxruntime"):
        return stored.open_graph(folder, member, front_end, classes)[1]
    # A light install converts the graph, which takes a little longer.
    import onnx
    from google.protobuf.message import DecodeError

    from lowasc.conversion.from_onnx import convert_onnx

    path = stored.graph_file(folder, member)
    try:
        model = onnx.load_from_string(path.read_bytes())
    except DecodeError as error:
        raise InputError(f"{path}: cannot be read: {error}") from None
    ends = (*model.graph.input, *model.graph.output)
    shapes = [[axis.dim_value for axis in end.type.tensor_type.shape.dim] for end in ends]
    stored.check_graph_ends(path, shapes, front_end, classes)
    run = _for_any_thread(convert_onnx(model, source=path, channels_last=[0]).to_bytes(), path)
    return lambda features: run([channels_last(features)])[0]


def _for_any_thread(content: bytes, path: Path) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
    """`Interpreter.run`, with an interpreter for each thread."""
    local = threading.local()
    try:
        with descriptors_muted():  # LiteRT announces itself, the first time only
            local.interpreter = Interpreter(content)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{path}: LiteRT cannot run it: {first_words(error)}") from None

    def run(batches: Sequence[np.ndarray]) -> list[np.ndarray]:
        if not hasattr(local, "interpreter"):
            local.interpreter = Interpreter(content)
        return local.interpreter.run(batches)

    return run


def file_predictor(path: Path, *, edited: bytes | None = None) -> Predictor:
    """`edited` runs in the file's place: it has the same inputs, and other outputs, which come side by side."""
    graph = read_graph(path)
    if ENTRY_NAME not in graph.metadata:
        raise InputError(
            f"{path}: does not say which classes and features it was trained on; "
            "make it with `lowasc export`, giving an outside model --calibration DATA and --features"
        )
    metadata = Metadata.from_bytes(graph.metadata[ENTRY_NAME], source=path)
    inputs = [restore_input(description, source=path) for description in metadata.inputs]
    sizes = [math.prod(front_end.shape) for front_end, _ in inputs] + [len(metadata.classes)]
    if not inputs or [graph.tensors[tensor].size for tensor in (*graph.inputs, *graph.outputs)] != sizes:
        raise InputError(f"{path}: its lowasc metadata does not fit its inputs and output; export it again")
    layouts = [
        _layout(front_end, graph.tensors[tensor].shape, metadata.time_axis)
        for (front_end, _), tensor in zip(inputs, graph.inputs, strict=True)
    ]
    interpret = _for_any_thread(edited or path.read_bytes(), path)

    def run(features: Sequence[np.ndarray]) -> np.ndarray:
        batches = [
            layout.arrange(scaling.apply(batch))
            for layout, (_, scaling), batch in zip(layouts, inputs, features, strict=True)
        ]
        return np.hstack([output.reshape(len(batches[0]), -1) for output in interpret(batches)])

    return Predictor(metadata.classes, tuple(front_end for front_end, _ in inputs), run, output_kind(graph))


def _layout(front_end: FrontEnd, shape: tuple[int, ...], time_axis: int | None) -> FittedInput:
    """The first release counted the time axis as if the channels came last, even where a lone channel comes first."""
    if time_axis is not None and shape[1:2] == (1,) and shape[time_axis : time_axis + 1] != front_end.shape[2:]:
        time_axis += 1
    return fit_to_input(front_end, shape, time_axis=time_axis)  # type: ignore[arg-type]
