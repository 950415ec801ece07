"""A live torch module or a .pt2 file, with torch as the judge of its conversion."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import nn

from lowasc.audit.readers.isolation import damage_as_input_error
from lowasc.audit.readers.torch_program import StoredProgram
from lowasc.errors import InputError
from lowasc.export.examples import Shape, fixed_shapes, load_data, shapes_of_arrays
from lowasc.export.from_onnx import graph_source
from lowasc.export.source import Source
from lowasc.features import front_end_named
from lowasc.inference.options import DataOptions
from lowasc.models.to_onnx import explain_failure, module_to_onnx


def program_source(path: Path, options: DataOptions, input_shape: tuple[int, ...] | None) -> Source:
    try:
        with damage_as_input_error():
            program = StoredProgram(path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    shapes = [shape[1:] for shape in program.shapes]
    return _source(program, [input_shape[1:], *shapes[1:]] if input_shape else shapes, options, name=str(path))


def module_source(module: object, options: DataOptions, input_shape: tuple[int, ...] | None) -> Source:
    """Its input has `input_shape`, or the shape of the calibration arrays, or else is (channels, bands, frames)."""
    name = type(module).__name__
    if not isinstance(module, nn.Module):
        raise InputError(f"cannot export a {name}: pass a path, a system or a torch module")
    if input_shape:
        shapes = fixed_shapes([(None,) * (len(input_shape) - 1)], input_shape, model=name)
    elif options.path and not options.has_clips:
        shapes = shapes_of_arrays(options.path)
    elif options.features and options.has_clips:
        shapes = [(*front_end_named(options.features).shape[:2], None)]
    else:
        raise InputError(f"{name}: give its input_shape, with a batch of 1")
    return _source(deepcopy(module).cpu().float().eval(), shapes, options, name=name)


def _source(
    module: nn.Module, shapes: "list[Shape] | list[tuple[int, ...]]", options: DataOptions, *, name: str
) -> Source:
    def run(examples: list[np.ndarray]) -> list[np.ndarray]:
        try:
            with torch.no_grad():
                results = [module(*(torch.tensor(row[None]) for row in rows)) for rows in zip(*examples, strict=True)]
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        except Exception as error:  # the user's code may raise anything
            taken = " and ".join(str((1, *array.shape[1:])) for array in examples)
            raise InputError(f"{name}: fails on an input of shape {taken}: {explain_failure(error)}") from None
        return [np.concatenate(column, dtype=np.float32) for column in zip(*map(_arrays, results), strict=True)]

    data = load_data(options, shapes, run, model=name)
    run(data.held_out.sample(1))  # its own errors are plainer than the exporter's
    return graph_source(
        module_to_onnx(module, [(1, *shape) for shape in data.shapes], source=name), data, run, name=name
    )


def _arrays(result: object) -> list[np.ndarray]:
    if isinstance(result, torch.Tensor):
        return [np.atleast_1d(result.numpy())]
    parts = result.values() if isinstance(result, dict) else result if isinstance(result, list | tuple) else ()
    return [array for part in parts for array in _arrays(part)]
