"""One loop from matched steps. Whatever differs between them becomes a sequence that the loop walks through."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from firmware_export.ir.formulas import A, B, C, Formula, Operand, apply, clamped, operand, parts
from firmware_export.ir.loops.matching import IrregularError, Unrolled
from firmware_export.ir.network import (
    Convolution,
    Copy,
    Loop,
    Map,
    Network,
    Node,
    Reshape,
    Value,
    Variable,
    Window,
    constant_value,
    joined,
    raw_dense,
    sliced,
    transposed,
    type_limits,
)


def _all_equal(items: Sequence[Any]) -> bool:
    return all(item is items[0] or np.array_equal(item, items[0]) for item in items)


class LoopBuilder:
    def __init__(self, network: Network, unrolled: Unrolled) -> None:
        self.network, self.unrolled, self.count = network, unrolled, len(unrolled.steps)
        self.name = next(node.name for node in unrolled.steps[0].nodes if isinstance(node, Convolution))
        self.name = f"loop of {self.name}"
        self.outer: list[Node] = []
        self.body: list[Node] = []
        self.sequences: dict[Hashable, tuple[Value, Value]] = {}  # each with the body's value for one of its steps

    def nodes(self) -> list[Node]:
        """The network's nodes with the loop in place of its steps, in no particular order."""
        steps, carried = self.unrolled.steps, self.unrolled.carried
        brought = [replace(value) for value in steps[1].brought]
        results: list[Value] = []
        for role, references in enumerate(self.unrolled.operands):
            nodes, inputs = [step.nodes[role] for step in steps], []
            for position, (kind, number) in enumerate(references):
                if kind == "constant":
                    inputs.append(self._constant([node.inputs[position] for node in nodes]))
                else:
                    inputs.append((results if kind == "role" else brought)[number])
            fixed = references[0][0] == "brought" and references[0][1] not in carried
            results.append(self._merge(nodes, inputs, reads_fixed=fixed))

        inside = {node for step in steps for node in step.nodes}
        rest = [node for node in self.network.nodes if node not in inside]
        read = {*self.network.results, *(value for node in rest for value in node.inputs)}
        finals = {slot: replace(steps[-1].nodes[role].output) for slot, role in carried.items()}
        series: dict[int, Value] = {}
        places: dict[Value, tuple[Value, int]] = {}
        for role, result in enumerate(results):
            wanted = {time: value for time, step in enumerate(steps) if (value := step.nodes[role].output) in read}
            final = next((finals[slot] for slot in carried if carried[slot] == role), None)
            if final and wanted.keys() == {self.count - 1}:
                self.outer.append(Reshape(name=self.name, inputs=[final], output=wanted[self.count - 1]))
            elif wanted:
                series[role] = replace(result, shape=(self.count, *result.shape))
                for time, value in wanted.items():
                    places[value] = series[role], time
                    self._view(self._add(sliced(self.name, series[role], 0, range(time, time + 1))), value)

        used = {value for node in self.body for value in node.inputs}
        fixed_slots = [slot for slot, value in enumerate(brought) if slot not in carried and value in used]
        if not self.sequences:
            raise IrregularError
        sequences, step_inputs = zip(*self.sequences.values(), strict=True)
        variables = [Variable(brought[slot], results[role]) for slot, role in carried.items()]
        body_inputs = [*step_inputs, *(brought[slot] for slot in fixed_slots)]
        output, *more = *series.values(), *finals.values()
        loop = Loop(
            name=self.name,
            inputs=[*sequences, *(steps[0].brought[slot] for slot in (*fixed_slots, *carried))],
            output=output,
            more_outputs=tuple(more),
            body=Network(self.body, body_inputs, [results[role] for role in series], variables),
            sequences=len(sequences),
            steps=self.count,
        )
        rest = [self._join_runs(node, places) for node in rest]
        return [loop, *self.outer, *rest]

    def _add(self, node: Node) -> Value:
        self.outer.append(node)
        return node.output

    def _view(self, value: Value, view: Value) -> Value:
        return self._add(Reshape(name=self.name, inputs=[value], output=view))

    def _constant(self, values: Sequence[Value]) -> Value:
        arrays = [np.asarray(value.data) for value in values]
        if _all_equal(arrays):
            return values[0]
        stacked = np.stack(arrays)
        key = stacked.shape, stacked.dtype, stacked.tobytes()
        return self.sequences.setdefault(key, (constant_value(stacked), replace(values[0], data=None)))[1]

    def _merge(self, nodes: list[Node], inputs: list[Value], *, reads_fixed: bool) -> Value:
        """Add to the body the node that stands for one in each step."""
        first = nodes[0]
        merged = replace(first, inputs=inputs, output=replace(first.output))
        if isinstance(merged, Map):
            merged = self._merge_maps(cast(list[Map], nodes), merged)
        elif isinstance(merged, Convolution) and not _same_arithmetic(cast(list[Convolution], nodes)):
            return self._merge_layers(cast(list[Convolution], nodes), inputs[0])
        elif isinstance(merged, Copy) and len({tuple(node.windows) for node in cast(list[Copy], nodes)}) > 1:
            if not reads_fixed:
                raise IrregularError
            merged = self._merge_slices(cast(list[Copy], nodes), merged)
        self.body.append(merged)
        return merged.output

    def _merge_slices(self, nodes: list[Copy], merged: Copy) -> Copy:
        source, starts = nodes[0].inputs[0], -np.array([[w.before for w in node.windows[0]] for node in nodes])
        moves = np.diff(starts, axis=0)
        if (moves != moves[0]).any() or np.count_nonzero(moves[0]) != 1:
            raise IrregularError
        axis = int(np.flatnonzero(moves[0])[0])
        start, stride = int(starts[0, axis]), int(moves[0, axis])
        key = source, axis, start, stride
        if key not in self.sequences:
            sequence, kept = source, range(start, start + stride * self.count, stride)
            if kept != range(source.shape[axis]):
                sequence = self._add(sliced(self.name, source, axis, kept))
            order = axis, *(index for index in range(len(source.shape)) if index != axis)
            self.sequences[key] = self._add(transposed(self.name, sequence, order)), source.resized(axis, 1)
        windows = tuple(Window() if index == axis else window for index, window in enumerate(merged.windows[0]))
        return replace(merged, inputs=[self.sequences[key][1]], windows=[windows])

    def _merge_maps(self, nodes: Sequence[Map], merged: Map) -> Map:
        dtype, inputs = merged.output.dtype, list(merged.inputs)
        same_limits = len({node.limits for node in nodes}) == 1
        formulas = [node.formula if same_limits else clamped(node.formula, node.limits, dtype) for node in nodes]

        def number(numbers: Sequence[float]) -> Any:
            if _all_equal(numbers):
                return numbers[0]
            kind, shape = np.int32 if isinstance(numbers[0], int) else np.float32, (1,) * len(merged.output.shape)
            inputs.append(self._constant([constant_value(np.full(shape, number, kind)) for number in numbers]))
            return operand(len(inputs) - 1)

        done: dict[Formula, Formula] = {}
        for alike in zip(*map(parts, formulas), strict=True):
            part, columns = alike[0], list(zip(*(part.terms for part in alike), strict=True))
            if isinstance(part, Operand):
                done[part] = part
            elif isinstance(part.terms[0], np.ndarray) and not _all_equal(columns[0]):
                tables, which = np.unique(np.array(columns[0]), axis=0, return_inverse=True)
                start = number((which.ravel() * tables.shape[1]).tolist())
                done[part] = apply(part.operation, tables.ravel(), done[part.terms[1]] + start)
            else:
                terms = (done[alike[0]] if isinstance(alike[0], Formula) else number(alike) for alike in columns)
                done[part] = apply(part.operation, *terms)
        if same_limits and len(inputs) == len(merged.inputs):
            return merged
        limits = merged.limits if same_limits else type_limits(dtype)
        return Map(name=merged.name, inputs=inputs, output=merged.output, formula=done[formulas[0]], limits=limits)

    def _merge_layers(self, layers: Sequence[Convolution], source: Value) -> Value:
        """The products are the same in each step, and what follows them is not."""
        first = layers[0]
        if first.windows or not first.rescale:
            raise IrregularError
        products, _ = raw_dense(first.name, source, first.weights[:, 0, 0])
        wide, finishes = first.rescale.wide, list[Map]()
        sum_type = np.int64 if wide else np.int32
        rescales = [layer.rescale or first.rescale for layer in layers]
        uniform = all(np.ptp(factor.multipliers) == np.ptp(factor.shifts) == 0 for factor in rescales)
        for layer, factor in zip(layers, rescales, strict=True):
            factor = factor[:1] if uniform else factor
            arrays = (
                *(layer.bias.astype(sum_type), first.weights.sum((1, 2, 3), sum_type)),
                *(factor.multipliers.astype(np.int32), factor.shifts.astype(np.int8)),
            )
            constants = [constant_value(array.reshape(*[1] * (len(source.shape) - 1), -1)) for array in arrays]
            total = A + B - C * layer.inputs[0].zero_point
            formula = apply("rescale_wide" if wide else "rescale", total, operand(3), operand(4))
            formula += layer.output.zero_point
            finishes.append(
                Map(name=first.name, inputs=constants, output=layer.output, formula=formula, limits=layer.limits)
            )
        self.body.append(products)
        constants = [self._constant(values) for values in zip(*(node.inputs for node in finishes), strict=True)]
        return self._merge(list(finishes), [products.output, *constants], reads_fixed=False)

    def _join_runs(self, node: Node, places: dict[Value, tuple[Value, int]]) -> Node:
        """A concatenation takes consecutive steps of a loop's output together."""
        if not isinstance(node, Copy) or (axis := node.joined_axis) is None or places.keys().isdisjoint(node.inputs):
            return node
        pieces = []
        for run in _runs(node.inputs, places):
            if len(run) == 1:
                pieces.append(run[0])
                continue
            (block, start), stride = places[run[0]], places[run[1]][1] - places[run[0]][1]
            if (kept := range(start, start + stride * len(run), stride)) != range(self.count):
                block = self._add(sliced(self.name, block, 0, kept))
            order = *range(1, axis + 1), 0, *range(axis + 1, len(block.shape))
            block = self._add(transposed(self.name, block, order))
            pieces.append(self._view(block, node.output.resized(axis, len(run) * run[0].shape[axis])))
        if len(pieces) == 1:
            return Reshape(name=node.name, inputs=pieces, output=node.output)
        return joined(node.name, pieces, axis, node.output)


def _runs(values: Sequence[Value], places: dict[Value, tuple[Value, int]]) -> Iterator[list[Value]]:
    """Cut where the values stop being neighbouring steps of one sequence, forwards or backwards."""
    run, strides = [values[0]], {1, -1}
    for earlier, later in itertools.pairwise(values):
        together = earlier in places and later in places and places[earlier][0] is places[later][0]
        if together and (stride := places[later][1] - places[earlier][1]) in strides:
            run, strides = [*run, later], {stride}
        else:
            yield run
            run, strides = [later], {1, -1}
    yield run


def _same_arithmetic(layers: Sequence[Convolution]) -> bool:
    def arithmetic(layer: Convolution) -> tuple[Any, ...]:
        factors = (layer.rescale.multipliers, layer.rescale.shifts) if layer.rescale else (layer.weight_scales,)
        return layer.bias, layer.limits, layer.inputs[0].zero_point, layer.output.zero_point, *factors

    return all(map(_all_equal, zip(*map(arithmetic, layers), strict=True)))
