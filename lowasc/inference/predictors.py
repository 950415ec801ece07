"""A system or one of our .tflite files behind one interface: features in, logits out, from any thread."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from firmware_export.graph import read_graph
from firmware_export.metadata import ENTRY_NAME, Metadata
from lowasc.errors import InputError
from lowasc.features import FrontEnd, restore_input
from lowasc.inference.interpreter import Interpreter, channels_last
from lowasc.io.quiet import descriptors_muted
from lowasc.system_format import is_system

if TYPE_CHECKING:
    from lowasc.system import System

SHIPPED_MODELS = Path(__file__).parents[1] / "pretrained"


@dataclass(frozen=True)
class Predictor:
    classes: tuple[str, ...]
    front_ends: tuple[FrontEnd, ...]
    logits: Callable[[Sequence[np.ndarray]], np.ndarray]  # each front end's raw features to (clips, classes)
    on_cpu: bool = True  # a GPU cannot be shared with forked workers


def locate_model(name_or_path: str | Path) -> Path:
    """The path of a system or a model file, or of the model that ships under this name, such as `esc10`."""
    path = Path(name_or_path)
    shipped = {file.stem: file for file in sorted(SHIPPED_MODELS.glob("*.tflite"))}
    # A folder of that name is more often the data set than a system.
    if str(name_or_path) in shipped and not (path.is_file() or is_system(path)):
        return shipped[str(name_or_path)]
    if not path.exists():
        names = f", and the shipped models are {', '.join(shipped)}" if shipped else ""
        raise InputError(f"{path}: no such file or folder{names}")
    return path


@contextmanager
def open_predictor(model: "str | Path | System") -> Iterator[Predictor]:
    """Each call of the predictor uses one core, so that the caller can spread clips over workers."""
    if isinstance(model, str | Path) and not (model := locate_model(model)).is_dir():
        yield _file_predictor(Path(model))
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
            all(weights.is_cpu for member in system.members for weights in member.classifier.parameters()),
        )
    finally:
        torch.set_num_threads(threads)


def _file_predictor(path: Path) -> Predictor:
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
    content, local = path.read_bytes(), threading.local()
    try:
        with descriptors_muted():  # LiteRT announces itself, the first time only
            local.interpreter = Interpreter(content)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{path}: LiteRT cannot run it: {' '.join(str(error).split())[:300]}") from None

    def logits(features: Sequence[np.ndarray]) -> np.ndarray:
        batches = [channels_last(scaling.apply(batch)) for (_, scaling), batch in zip(inputs, features, strict=True)]
        if metadata.time_axis == 1:
            batches = [batch.swapaxes(1, 2) for batch in batches]
        if not hasattr(local, "interpreter"):
            local.interpreter = Interpreter(content)
        return local.interpreter.run(batches)[0]

    return Predictor(metadata.classes, tuple(front_end for front_end, _ in inputs), logits)
