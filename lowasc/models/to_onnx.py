"""Any torch module as an ONNX graph, through torch.export."""

import ast
import logging
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from copy import deepcopy
from io import StringIO
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import nn
from torch.export import ExportedProgram

from lowasc.errors import InputError
from lowasc.models.session import first_words
from lowasc.models.tracing import OPSET

_SCOPES = "pkg.torch.onnx.name_scopes"


def module_to_onnx(
    module: nn.Module | ExportedProgram, shapes: Sequence[Sequence[int]] = (), *, source: object
) -> onnx.ModelProto:
    """The graph in inference mode, for inputs of `shapes`, which include the batch. A program knows its own.

    Nodes are named after the module's layers, as in `blocks.0.norm/ReduceMean_3`. The module is left as it is.
    """
    try:
        with _quietly():
            if isinstance(module, nn.Module):
                copy = deepcopy(module).cpu().float().eval()
                module = torch.export.export(copy, tuple(torch.zeros(*shape) for shape in shapes), strict=False)
            program = torch.onnx.export(module, dynamo=True, opset_version=OPSET, verbose=False)
    except Exception as error:  # the user's code may raise anything
        raise InputError(f"{source}: cannot be made a graph: {explain_failure(error)}") from None
    assert program is not None
    model = _without_traces(program.model_proto)
    for node in model.graph.node:
        if node.op_type == "GRU":  # torch's is always of this kind, which onnxscript 0.6 fails to say
            kept = [attribute for attribute in node.attribute if attribute.name != "linear_before_reset"]
            node.ClearField("attribute")
            node.attribute.extend([*kept, onnx.helper.make_attribute("linear_before_reset", 1)])
    return model


def explain_failure(error: BaseException) -> str:
    """The first cause of an error in somebody's module, and the last line of theirs that it passed."""
    while error.__cause__ is not None:
        error = error.__cause__
    cause = f"{type(error).__name__}: {first_words(error)}"
    if "data-dependent" in cause.lower() or "DataDependent" in cause:
        cause = "its path or a shape depends on the input's values, which no fixed graph can follow; use torch.where"
    ours = (Path(torch.__file__).parents[1], Path(__file__).parents[1], Path(ast.__file__).parent)
    theirs = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.line and not any(map(Path(frame.filename).is_relative_to, ours))
    ]
    return cause + "".join(f" ({Path(at.filename).name}, line {at.lineno}: {at.line})" for at in theirs[-1:])


def _without_traces(model: onnx.ModelProto) -> onnx.ModelProto:
    """The exporter's notes quote the user's source code and folders. Only the layers' names are kept."""
    graph = model.graph
    for index, node in enumerate(graph.node):
        scopes: list[str] = next(
            (ast.literal_eval(entry.value) for entry in node.metadata_props if entry.key == _SCOPES), []
        )
        node.name = "/".join(filter(None, [*scopes[-2:-1], f"{node.op_type}_{index}"]))
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return model


@contextmanager
def _quietly() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(level)
