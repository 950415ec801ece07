"""Array arithmetic that writes TFLite operators. Transposes and reshapes cost nothing until an operator needs them.

A stored tensor is a row of *atoms*, its axes in memory. Each axis of a view is made of some of those atoms, in any
order. So a channels-first model runs channels-last, and a shuffle or a group norm moves no more data than it must.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lowasc.conversion.draft import Draft, Operator, make_options

_RANK = 4  # what every kernel takes
_MOST_JOINED = 10  # inputs of a CONCATENATION on TFLite Micro
_OPTIONS = {"ADD": "Add", "SUB": "Sub", "MUL": "Mul", "DIV": "Div"}
_COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")


class Unconvertible(Exception):
    """Why a layer has no form that a device runs. The caller knows the layer's name."""


class Writer:
    """Collects new operators for a draft."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.operators: list[Operator] = []
        self._made: dict[object, int] = {}

    def emit(
        self,
        kind: str,
        inputs: Sequence[int | np.ndarray],
        shape: Sequence[int],
        options: object = None,
        *,
        dtype: DTypeLike = np.float32,
    ) -> int:
        """Add an operator on tensors and arrays, and return its result."""
        tensors = [self.constant(value) if isinstance(value, np.ndarray) else value for value in inputs]
        result = self.draft.add_tensor(self.draft.layer, shape, dtype)
        self.operators.append(self.draft.make_operator(kind, tensors, result, options))
        return result

    def constant(self, values: np.ndarray, name: str | None = None) -> int:
        """Equal values are stored once, as are the weights of a cell that torch has unrolled."""
        dtype = {"f": np.float32, "b": np.bool_}.get(values.dtype.kind, np.int32)
        values = values.astype(dtype)
        if not values.any():  # each layer keeps its own bias, and each state its own start
            return self.draft.add_constant(name or self.draft.layer, values)
        if (key := (values.dtype, values.shape, values.tobytes())) not in self._made:
            self._made[key] = self.draft.add_constant(name or self.draft.layer, values)
        return self._made[key]

    def move(self, kind: str, tensor: int, setting: Sequence[int], shape: Sequence[int]) -> int:
        """A RESHAPE or TRANSPOSE, which is written once however many operators need it."""
        if kind == "RESHAPE" and list(shape) == self.draft.shape(tensor):
            return tensor
        if (key := (kind, tensor, tuple(setting))) not in self._made:
            self._made[key] = self.emit(kind, [tensor, np.array(setting, int)], shape, dtype=self.draft.dtype(tensor))
        return self._made[key]

    def view(self, tensor: int, order: Sequence[int] | None = None) -> "View":
        """`tensor`, whose stored axes are the view's axes `order`."""
        atoms = tuple(self.draft.shape(tensor))
        places = range(len(atoms)) if order is None else np.argsort(order).tolist()
        return View(self, tensor, atoms, tuple((place,) for place in places))

    def substitute(self, operator: Operator, *results: "View") -> bool:
        """Put the new operators in the place of `operator`, whose outputs are now `results`."""
        for result, output in zip(results, operator.outputs, strict=True):
            tensor = result.stored(self.draft.shape(output))
            read = any(tensor in other.inputs for other in self.operators)
            if not read and (maker := next((other for other in self.operators if other.outputs == [tensor]), None)):
                maker.outputs = [output]
            else:
                self.operators.append(self.draft.make_reshape(tensor, output))
        self.draft.replace(operator, *self.operators)
        return True


@dataclass(frozen=True, eq=False)
class View:
    writer: Writer
    tensor: int
    atoms: tuple[int, ...]  # lengths, in the order of memory; one of length 1 need not belong to an axis
    axes: tuple[tuple[int, ...], ...]  # each one's atoms, slowest first

    __array_ufunc__ = None  # so that `array * view` comes to the view

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(math.prod(self.atoms[atom] for atom in axis) for axis in self.axes)

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.atoms)

    @property
    def dtype(self) -> np.dtype:
        return self.writer.draft.dtype(self.tensor)

    def long_atoms(self, *axes: int) -> list[int]:
        return [atom for axis in axes for atom in self.axes[axis] if self.atoms[atom] > 1]

    def stored(self, shape: Sequence[int] | None = None) -> int:
        """A tensor of `shape` that holds the values in the view's own order."""
        tensor, shape = self.tensor, self.shape if shape is None else shape
        if (wanted := self.long_atoms(*range(self.ndim))) != (kept := sorted(wanted)):
            batch = [1] * (len(kept) < _RANK)
            lengths = [*batch, *(self.atoms[atom] for atom in kept)]
            order = [*range(len(batch)), *(kept.index(atom) + len(batch) for atom in wanted)]
            tensor = self.writer.move("RESHAPE", tensor, lengths, lengths)
            tensor = self.writer.move("TRANSPOSE", tensor, order, [lengths[axis] for axis in order])
        return self.writer.move("RESHAPE", tensor, shape, shape)

    def frame(self) -> int:
        """A tensor whose axes are the atoms."""
        return self.writer.move("RESHAPE", self.tensor, self.atoms, self.atoms)

    def transpose(self, order: Sequence[int]) -> "View":
        return replace(self, axes=tuple(self.axes[axis] for axis in order))

    def swapaxes(self, first: int, second: int) -> "View":
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.transpose(order)

    def reshape(self, shape: Sequence[int]) -> "View":
        shape = [self.size // -math.prod(shape) if length == -1 else int(length) for length in shape]
        if math.prod(shape) != self.size:
            raise Unconvertible(f"values of shape {self.shape} do not fill {tuple(shape)}")
        # Each atom is split into the pieces that the new axes take of it.
        pieces: list[list[int]] = [[] if length > 1 else [1] for length in self.atoms]
        waiting, axes = self.long_atoms(*range(self.ndim))[::-1], []
        for length in shape:
            axis = []
            while length > 1:
                atom = waiting[-1]
                left = self.atoms[atom] // math.prod(pieces[atom])
                if max(left, length) % (piece := min(left, length)):
                    return self.writer.view(self.stored(shape))
                axis.append((atom, len(pieces[atom])))
                pieces[atom].append(piece)
                length //= piece
                if piece == left:
                    waiting.pop()
            axes.append(axis)
        starts = np.cumsum([0, *map(len, pieces)]).tolist()
        atoms = tuple(piece for split in pieces for piece in split)
        numbered = tuple(tuple(starts[atom] + piece for atom, piece in axis) for axis in axes)
        return replace(self, atoms=atoms, axes=numbered)._compact()

    def _compact(self) -> "View":
        """Join the atoms that follow each other both in an axis and in memory, and come near the kernels' rank."""
        view = self
        for axis in range(self.ndim):
            for first, second in pairwise(view.long_atoms(axis)):
                if second > first and math.prod(view.atoms[first + 1 : second]) == 1:
                    atoms = list(view.atoms)
                    atoms[first], atoms[second] = 1, atoms[first] * atoms[second]
                    return replace(view, atoms=tuple(atoms))._without(first)._compact()
        while len(view.atoms) > _RANK and 1 in view.atoms:
            view = view._without(len(view.atoms) - 1 - view.atoms[::-1].index(1))
        return view._with(0) if len(view.atoms) < _RANK and view.atoms[:1] != (1,) else view

    def _without(self, gone: int) -> "View":
        axes = tuple(tuple(atom - (atom > gone) for atom in axis if atom != gone) for axis in self.axes)
        return replace(self, atoms=self.atoms[:gone] + self.atoms[gone + 1 :], axes=axes)

    def _with(self, place: int) -> "View":
        axes = tuple(tuple(atom + (atom >= place) for atom in axis) for axis in self.axes)
        return replace(self, atoms=(*self.atoms[:place], 1, *self.atoms[place:]), axes=axes)

    def isolate(self, *axes: int) -> tuple["View", list[int]]:
        """An equal view in which each of `axes` is one atom, and those atoms."""
        view = self
        if any(len(view.long_atoms(axis)) > 1 for axis in axes) or len(view.atoms) > _RANK:
            order = sorted(range(view.ndim), key=lambda axis: max(view.axes[axis], default=-1))
            view = view.writer.view(view.transpose(order).stored(), order)
        for axis in (axis % view.ndim for axis in axes):
            atoms = view.long_atoms(axis) or view.axes[axis][:1]
            if not atoms:  # place it after the axes before it, as a plain array would
                place = max((atom for other in view.axes[:axis] for atom in other), default=0 if axis else -1) + 1
                taken = {atom for other in view.axes for atom in other}
                spare = [atom for atom in range(bool(axis), len(view.atoms)) if atom not in taken]
                view, atoms = (view, spare[-1:]) if spare else (view._with(place), [place])
            view = replace(view, axes=(*view.axes[:axis], tuple(atoms), *view.axes[axis + 1 :]))
        return view, [view.axes[axis][0] for axis in axes]

    def emit(
        self,
        kind: str,
        inputs: Sequence[int | np.ndarray],
        options: object = None,
        *,
        lengths: dict[int, int] | None = None,
        dtype: DTypeLike | None = None,
    ) -> "View":
        """The result of an operator that keeps this view's layout, but for the new `lengths` of some atoms."""
        atoms = tuple((lengths or {}).get(atom, length) for atom, length in enumerate(self.atoms))
        tensor = self.writer.emit(kind, inputs, atoms, options, dtype=self.dtype if dtype is None else dtype)
        return replace(self, tensor=tensor, atoms=atoms)

    def apply(self, kind: str, options: object = None) -> "View":
        return self.emit(kind, [self.frame()], options)

    def astype(self, dtype: DTypeLike) -> "View":
        stored = np.dtype({"f": np.float32, "b": np.bool_}.get(np.dtype(dtype).kind, np.int32))
        return self if stored == self.dtype else self.emit("CAST", [self.frame()], dtype=stored)

    def align(self, other: "Value") -> int | np.ndarray:
        """`other` in this view's frame. Where its length on an axis is neither the same nor 1, that is one atom."""
        lengths, places = [1] * len(self.atoms), [atom for axis in self.axes for atom in axis]
        for axis, own, length in zip(self.axes, self.shape, _widened(other.shape, self.ndim), strict=True):
            for atom in axis:
                lengths[atom] = self.atoms[atom] if length == own else length if len(axis) == 1 else 1
        arranged = other.reshape([lengths[atom] for atom in places]).transpose(np.argsort(places).tolist())
        return arranged.stored(lengths) if isinstance(arranged, View) else arranged.reshape(lengths).astype(self.dtype)

    def reduce(self, kind: str, axes: Sequence[int]) -> "View":
        """MEAN, SUM or REDUCE_MAX, which keeps `axes` at length 1."""
        view = self.isolate()[0]
        atoms = sorted(view.long_atoms(*axes))
        for start in range(0, len(atoms), 2):  # TFLite Micro reduces two axes at most
            pair = atoms[start : start + 2]
            options = make_options("Reducer", keepDims=True)
            view = view.emit(kind, [view.frame(), np.array(pair)], options, lengths=dict.fromkeys(pair, 1))
        return view

    def along_last(self, kind: str, axis: int, options: object = None) -> "View":
        """An operator such as SOFTMAX, which works on the last stored axis."""
        view, (atom,) = self.isolate(axis)
        if atom < len(view.atoms) - 1:
            others = sorted(set(range(view.ndim)) - {axis % view.ndim}, key=lambda other: view.axes[other])
            order = [*others, axis % view.ndim]
            view = view.writer.view(view.transpose(order).stored(), order)
        return view.apply(kind, options)

    def slice(self, axis: int, span: range) -> "View":
        if span == range(self.shape[axis]):
            return self
        if not span:
            raise Unconvertible("it takes an empty slice")
        view, (atom,) = self.isolate(axis)
        begin, end, strides = np.zeros(len(view.atoms), int), np.array(view.atoms), np.ones(len(view.atoms), int)
        begin[atom], strides[atom] = span.start, span.step if len(span) > 1 else 1
        end[atom] = span[-1] + np.sign(strides[atom])
        options = make_options("StridedSlice", endMask=1 << atom if end[atom] < 0 else 0)
        return view.emit("STRIDED_SLICE", [view.frame(), begin, end, strides], options, lengths={atom: len(span)})

    def take(self, indices: ArrayLike, axis: int) -> "View":
        """As `np.take`, by a slice for each evenly spaced run of indices."""
        indices, axis = np.asarray(indices), axis % self.ndim
        runs: list[range] = []
        for index in (indices.ravel() % self.shape[axis]).tolist():
            if runs and (step := index - runs[-1][-1]) and (len(runs[-1]) == 1 or step == runs[-1].step):
                runs[-1] = range(runs[-1].start, index + step, step)
            else:
                runs.append(range(index, index + 1))
        view = self.isolate(axis)[0]
        slices = {run: view.slice(axis, run) for run in dict.fromkeys(runs)}
        taken = concatenate([slices[run] for run in runs], axis)
        return taken.reshape((*self.shape[:axis], *indices.shape, *self.shape[axis + 1 :]))

    def pad(self, widths: Sequence[Sequence[int]], filling: float = 0) -> "View":
        """`widths` holds a pair for each axis. A negative one crops."""
        view = self
        for axis, (before, after) in enumerate(widths):
            view = view.slice(axis, range(max(-before, 0), view.shape[axis] + min(after, 0)))
        if not (axes := [axis for axis, pair in enumerate(widths) if max(pair) > 0]):
            return view
        view, atoms = view.isolate(*axes)
        stored = np.zeros((len(view.atoms), 2), int)
        stored[atoms] = np.maximum(np.array(widths)[axes], 0)
        lengths = dict(enumerate((stored.sum(axis=1) + view.atoms).tolist()))
        operands: list[int | np.ndarray] = [view.frame(), stored, *[np.array([filling], np.float32)] * bool(filling)]
        return view.emit("PADV2" if filling else "PAD", operands, lengths=lengths)

    def broadcast_to(self, shape: Sequence[int]) -> "View":
        view = self.reshape(_widened(self.shape, len(shape)))
        for axis, length in enumerate(shape):
            view = concatenate([view] * (length // view.shape[axis] or 1), axis)
        return view

    def __add__(self, other: "Operand") -> "View":
        return binary("ADD", self, other)

    def __mul__(self, other: "Operand") -> "View":
        return binary("MUL", self, other)

    def __sub__(self, other: "Operand") -> "View":
        return binary("SUB", self, other) if isinstance(other, View) else self + -other

    def __rsub__(self, other: "Operand") -> "View":
        return binary("SUB", other, self)

    def __neg__(self) -> "View":
        return self * -1

    __radd__, __rmul__ = __add__, __mul__


Value = View | np.ndarray
Operand = View | np.ndarray | float


def binary(kind: str, first: Operand, second: Operand) -> View:
    """An operator on two values that broadcast, at least one a view, in the layout of the larger."""
    values = [value if isinstance(value, View) else np.asarray(value) for value in (first, second)]
    shape = np.broadcast_shapes(*(value.shape for value in values))
    leader = chosen = max((value for value in values if isinstance(value, View)), key=lambda view: view.size)
    neutral = {"ADD": 0, "MUL": 1}.get(kind)
    if leader.shape == shape and any(isinstance(value, np.ndarray) and (value == neutral).all() for value in values):
        return leader
    if leader.ndim < len(shape):
        leader = leader.reshape(_widened(leader.shape, len(shape)))
    grown = [axis for axis, length in enumerate(shape) if length != leader.shape[axis]]
    leader, atoms = leader.isolate(*grown)
    operands = [leader.frame() if value is chosen else leader.align(value) for value in values]
    return leader.emit(
        kind,
        [_without_leading_ones(value) if isinstance(value, np.ndarray) else value for value in operands],
        make_options(_OPTIONS[kind]) if kind in _OPTIONS else None,
        lengths={atom: shape[axis] for atom, axis in zip(atoms, grown, strict=True)},
        dtype=np.bool_ if kind in _COMPARISONS else None,
    )


def concatenate(values: Sequence[Value], axis: int) -> View:
    values = [value for value in values if value.size]
    first = next(value for value in values if isinstance(value, View))
    if len(values) == 1:
        return first
    leader, (atom,) = first.isolate(axis)
    parts = [(leader.frame() if value is first else leader.align(value), value.shape[axis]) for value in values]
    while True:
        joined = []
        for start in range(0, len(parts), _MOST_JOINED):
            tensors, lengths = zip(*parts[start : start + _MOST_JOINED], strict=True)
            if len(tensors) > 1:
                options = make_options("Concatenation", axis=atom)
                result = leader.emit("CONCATENATION", tensors, options, lengths={atom: sum(lengths)})
            joined.append((result.tensor if len(tensors) > 1 else tensors[0], sum(lengths)))
        if len(parts := joined) == 1:
            return result


def clip(view: View, low: float, high: float) -> View:
    if low == 0 and high in (6, math.inf):
        return view.apply("RELU6" if high == 6 else "RELU")
    bounds = [(kind, bound) for kind, bound in (("MAXIMUM", low), ("MINIMUM", high)) if abs(bound) < 3e38]
    return reduce(lambda result, bound: binary(bound[0], result, bound[1]), bounds, view)


def _widened(shape: Sequence[int], rank: int) -> tuple[int, ...]:
    return (1,) * (rank - len(shape)) + tuple(shape)


def _without_leading_ones(values: np.ndarray) -> np.ndarray:
    while values.ndim > 1 and len(values) == 1:
        values = values[0]
    return np.atleast_1d(values)
