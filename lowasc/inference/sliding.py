"""The timeline that sliding firmware gives, from its .tflite file and without a C compiler.

In that firmware, the layers before the pooling over time hear real neighbours where a clip by itself has padding. Here
the file runs on overlapping stretches, and each column is taken from the stretch in which it lies nearest the middle.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from firmware_export.flatbuffer import pack_model, unpack_model
from firmware_export.graph import Graph, read_graph
from firmware_export.ir.sliding import Sliding
from firmware_export.metadata import ENTRY_NAME, Metadata
from firmware_export.project.options import ProjectOptions
from firmware_export.project.planning import plan_application
from firmware_export.project.timing import Timing
from lowasc.data import Clip, check_audio
from lowasc.data.windows import MAX_WINDOWS, Windows, cut_windows, regular_windows
from lowasc.errors import InputError
from lowasc.inference.interpreter import Interpreter
from lowasc.inference.predictors import Predictor, file_predictor

_STRETCHES_A_CLIP = 4
_LONGEST_UNHEARD = 0.5  # seconds at a recording's end; more get a last window, which firmware would not have
_BLOCK_VALUES = 2**24  # of columns that are held at once

Outputs = Callable[[Predictor, Sequence[Clip]], np.ndarray]  # runs a predictor on clips


@dataclass(frozen=True)
class SlidingFile:
    path: Path
    graph: Graph
    sliding: Sliding
    timing: Timing

    @classmethod
    def open(cls, path: Path, hop: float) -> "SlidingFile | None":
        """None if the firmware for this file and interval would not slide."""
        graph = read_graph(path)
        metadata, options = Metadata.from_bytes(graph.metadata[ENTRY_NAME]), ProjectOptions(decision_seconds=hop)
        try:
            planned = plan_application(graph, metadata, options, target="portable", prefix="m", probed=False, loops=())
        except InputError:
            return None
        return cls(path, graph, sliding, planned.timing) if (sliding := planned.network.sliding) else None

    def timeline(self, predictor: Predictor, clips: Sequence[Clip], outputs: Outputs) -> tuple[Windows, np.ndarray]:
        """The windows that the firmware decides on, and the file's output for each."""
        timing, durations = self.timing, check_audio(clips, note_lengths=False)
        lengths = (max(round(seconds * timing.sample_rate) + timing.delay, timing.first) for seconds in durations)
        counts = list(map(timing.decisions_in, lengths))
        if sum(counts) > MAX_WINDOWS:
            raise InputError(f"the audio makes more than {MAX_WINDOWS:,} windows; give a longer hop or less audio")
        length, hop = timing.clip_end(0), timing.period_seconds
        groups = [
            regular_windows([clip], [count], length=length, hop=hop).clips
            for clip, count in zip(clips, counts, strict=True)
        ]
        values = np.split(self._slide(predictor, clips, groups, outputs), np.cumsum(counts)[:-1])
        unheard = [
            place
            for place, count in enumerate(counts)
            if durations[place] - timing.clip_end(count - 1) > _LONGEST_UNHEARD
        ]
        last = [
            cut_windows([clips[i]], *predictor.front_ends, durations=[durations[i]], name_all=True).clips[-1]
            for i in unheard
        ]
        for place, window, row in zip(unheard, last, outputs(predictor, last) if last else (), strict=True):
            groups[place], values[place] = (*groups[place], window), np.vstack([values[place], row])
        return Windows(tuple(chain(*groups)), np.array(list(map(len, groups)), np.intp)), np.concatenate(values)

    def _slide(
        self, predictor: Predictor, clips: Sequence[Clip], groups: Sequence[Sequence[Clip]], outputs: Outputs
    ) -> np.ndarray:
        cuts = [index for index, _, _ in self.sliding.cuts if index is not None]
        if self.sliding.exact or len(cuts) < len(self.sliding.cuts):
            return outputs(predictor, list(chain(*groups)))
        trunk = file_predictor(self.path, edited=self._part(self.graph.inputs, cuts))
        head = Interpreter(self._part(cuts, self.graph.outputs))
        size = max(_BLOCK_VALUES // sum(self.graph.tensors[index].size for index in cuts), 1)
        values = [
            head.run(self._columns(clip, count, np.arange(count)[first : first + size], trunk, outputs))[0]
            for clip, count in zip(clips, map(len, groups), strict=True)
            for first in range(0, count, size)
        ]
        return np.concatenate(values)

    def _columns(
        self, clip: Clip, count: int, decisions: np.ndarray, trunk: Predictor, outputs: Outputs
    ) -> list[np.ndarray]:
        """Each cut tensor for these of the clip's `count` decisions. Positions are in frames."""
        sliding, starts = self.sliding, decisions[:, None] * self.sliding.interval
        stride = math.lcm(*(period for _, _, period in sliding.cuts))
        spacing = max(sliding.window // _STRETCHES_A_CLIP // stride, 1) * stride
        # A stretch must start a whole number of strides from the window, and lie within the recording.
        phases = starts % stride
        latest = (count - 1) * sliding.interval - ((count - 1) * sliding.interval - phases) % stride
        columns, stretches = [], []
        for index, axis, period in sliding.cuts:
            columns.append(starts + period * np.arange(self.graph.tensors[index or 0].shape[axis]))
            central = (columns[-1] - phases - (sliding.window - spacing) // 2) // spacing * spacing + phases
            stretches.append(np.clip(central, phases, latest))
        needed = np.unique(np.hstack(stretches))
        frame_seconds, length = self.timing.period_seconds / sliding.interval, self.timing.clip_end(0)
        onsets = ((clip.onset or 0) + needed * frame_seconds).tolist()
        flat = outputs(
            trunk, [replace(clip, onset=onset, offset=min(onset + length, clip.offset or math.inf)) for onset in onsets]
        )
        tensors = []
        for (index, axis, period), positions, origins in zip(sliding.cuts, columns, stretches, strict=True):
            tensor = self.graph.tensors[index or 0]
            own, flat = np.hsplit(flat, [tensor.size])
            steps = np.moveaxis(own.reshape(-1, *tensor.shape), axis + 1, 1)
            picked = steps[np.searchsorted(needed, origins), (positions - origins) // period]
            tensors.append(np.moveaxis(picked, 1, axis + 1))
        return tensors

    def _part(self, inputs: Sequence[int], outputs: Sequence[int]) -> bytes:
        """The file between these tensors."""
        model, needed, kept = unpack_model(self.path.read_bytes()), set(outputs), []
        main = model.subgraphs[0]
        for operator, stored in zip(self.graph.operators[::-1], main.operators[::-1], strict=True):
            if needed.difference(inputs).intersection(operator.outputs):
                needed.update(operator.inputs)
                kept.append(stored)
        main.inputs, main.outputs, main.operators, model.signatureDefs = [*inputs], [*outputs], kept[::-1], None
        return pack_model(model)
