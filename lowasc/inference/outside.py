"""How a model that was trained elsewhere hears audio, and what its outputs mean. `export` and `firmware` both ask here.

The user's options say it. With labelled clips, what they leave open is guessed, and kept if the score bears it out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from firmware_export.graph import Graph
from firmware_export.metadata import ENTRY_NAME, Metadata, OutputKind
from lowasc.errors import InputError
from lowasc.inference.options import DataOptions

if TYPE_CHECKING:
    from lowasc.inference.hearing import HeldOutScore

# What may stand between a softmax or a sigmoid and the output, and leave its values probabilities.
_PASSING = """AVERAGE_POOL_2D CAST DEQUANTIZE EXPAND_DIMS MAXIMUM MAX_POOL_2D MEAN MINIMUM QUANTIZE REDUCE_MAX RESHAPE
    SLICE SQUEEZE STRIDED_SLICE TRANSPOSE"""
_KINDS: dict[str, OutputKind] = {"SOFTMAX": "softmax", "LOGISTIC": "sigmoid"}


@dataclass(frozen=True)
class DescribedModel:
    metadata: Metadata
    notes: tuple[str, ...] = ()
    score: "HeldOutScore | None" = None


def output_kind(graph: Graph, output: int = 0) -> OutputKind:
    """What the values of an output are. The graph's last operators tell, or else the file's metadata."""
    makers = {tensor: operator for operator in graph.operators for tensor in operator.outputs}
    maker = makers.pop(graph.outputs[output], None)
    while maker and maker.name in _PASSING.split():
        maker = next((makers.pop(tensor) for tensor in maker.inputs if tensor in makers), None)
    if maker and maker.name in _KINDS:
        return _KINDS[maker.name]
    return Metadata.from_bytes(graph.metadata[ENTRY_NAME]).output if ENTRY_NAME in graph.metadata else "logits"


def describe_file(
    graph: Graph, content: bytes, options: DataOptions, *, loops: Sequence[tuple[int, int]] = ()
) -> DescribedModel:
    """A .tflite file's own metadata, or what `options` say of it. Messages leave the model's name to the caller.

    `loops` are the (output, input) places that carry state.
    """
    inputs = [tensor for place, tensor in enumerate(graph.inputs) if place not in {pair[1] for pair in loops}]
    outputs = [place for place in range(len(graph.outputs)) if place not in {pair[0] for pair in loops}]
    if not inputs or not outputs:
        raise InputError("it has no input or no output")
    shape, kind = graph.tensors[inputs[0]].shape, output_kind(graph, outputs[0])
    time_axis, classes = options.time_axis_in(shape), tuple(options.classes or ())
    own = Metadata.from_bytes(graph.metadata[ENTRY_NAME]) if ENTRY_NAME in graph.metadata else Metadata((), None)
    if own.inputs:
        if (
            replace(options, classes=None, time_axis=None).describes_model
            or options.path
            or time_axis not in (None, own.time_axis)
        ):
            raise InputError(
                "it holds its own front end; give no --features, --normalisation, --calibration or --time-axis"
            )
    elif options.features is not None:
        if len(inputs) > 1:
            raise InputError(f"it has {len(inputs)} inputs, and --features describes one")
        if options.path and (len(graph.inputs) > 1 or not options.has_clips):
            raise InputError("--calibration takes labelled clips, and scores a model that hears a whole clip at once")
        options = replace(options, classes=classes or own.classes or None)
        return _heard(content, options, shape, graph.tensors[graph.outputs[outputs[0]]].size, kind)
    elif options.path or options.standardise:
        raise InputError("--calibration and --standardise need --features")
    time_axis = own.time_axis if time_axis is None else time_axis
    return DescribedModel(replace(own, classes=classes or own.classes, time_axis=time_axis, output=kind))


def _heard(content: bytes, options: DataOptions, shape: Sequence[int], count: int, kind: OutputKind) -> DescribedModel:
    from lowasc.inference.hearing import hear
    from lowasc.inference.interpreter import Interpreter
    from lowasc.io.quiet import descriptors_muted

    def run(inputs: np.ndarray) -> np.ndarray:
        try:
            with descriptors_muted():
                return Interpreter(content).run([inputs])[0]
        except (RuntimeError, ValueError) as error:
            raise InputError(f"LiteRT cannot run it, to score it: {' '.join(str(error).split())[:300]}") from None

    hearing = hear(options, shape, run, count=count)
    score = hearing.score(run, kind)
    return DescribedModel(
        replace(hearing.metadata, output=kind), (*hearing.notes, *[f"it {score}"] * bool(score)), score
    )
