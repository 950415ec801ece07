"""What follows from a graph in any format: which constants are weights, what folds away, and the peak of RAM."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from lowasc.audit.inventory import Layer, Weights, norm_channels, total

_DENSE = ("FULLY_CONNECTED", "MatMul", "Gemm", "Dense", "mm", "addmm")
_FOLDING = ("add", "sub", "mul", "div")


@dataclass(frozen=True)
class Step:
    """One operation. Tensors are known by any key that is unique in the model."""

    layer: str
    kind: str
    inputs: Sequence[Hashable]  # the operands that carry data: no shapes, axes or other settings
    outputs: Sequence[Hashable]
    macs: int | None = 0
    channels: int = 0  # of a convolution or dense layer, into which a batch norm may fold
    in_place: bool = False  # may overwrite its first input
    merged_biases: int = 0  # of a recurrent layer: those that an export adds to others


@dataclass
class Flow:
    steps: list[Step] = field(default_factory=list)  # in order of execution
    outputs: list[Hashable] = field(default_factory=list)
    # Each activation's number of values (None if unknown), and the bytes of one value.
    sizes: dict[Hashable, tuple[int | None, int]] = field(default_factory=dict)
    state: list[tuple[int, int]] = field(default_factory=list)  # likewise, of what is kept between invocations

    def claim(self, constants: Mapping[Hashable, Weights], claimed: set[Hashable]) -> dict[str, list[Weights]]:
        """Give each constant that reaches an output as data to the first layer that uses it.

        Steps that only work out shapes, or only prepare constants (such as dequantising them), are dropped. `claimed`
        gathers the constants that are counted, so that graphs which share one count it once.
        """
        needed, steps = set(self.outputs), []
        for step in reversed(self.steps):
            if not step.outputs or needed.intersection(step.outputs):
                needed.update(step.inputs)
                steps.append(step)
        sources: dict[Hashable, Sequence[Hashable]] = dict.fromkeys(constants, ())
        weights = defaultdict(list)

        def collect(layer: str, keys: Iterable[Hashable]) -> None:
            waiting = [key for key in keys if key in sources][::-1]
            while waiting:
                key = waiting.pop()
                waiting += sources[key]
                sources[key] = ()
                if key in constants and key not in claimed:
                    claimed.add(key)
                    weights[layer].append(constants[key])

        self.steps = []
        for step in reversed(steps):
            if step.inputs and step.outputs and all(key in sources for key in step.inputs):
                sources.update(dict.fromkeys(step.outputs, step.inputs))
            else:
                collect(step.layer, step.inputs)
                self.steps.append(step)
        collect("constant outputs", self.outputs)
        self.sizes = {key: size for key, size in self.sizes.items() if key not in sources}
        return weights

    def layers(self, weights: Mapping[str, Sequence[Weights]], kinds: Mapping[str, str] | None = None) -> list[Layer]:
        """The layers that store or multiply anything, in order of execution."""
        readers = Counter(key for step in self.steps for key in step.inputs) + Counter(self.outputs)
        has_bias: dict[Hashable, bool] = {}  # of each layer's output into which a scale and a shift can fold
        steps_of = defaultdict(list)
        for step in self.steps:
            steps_of[step.layer].append(step)
        layers = []
        for name in dict.fromkeys([*steps_of, *weights]):
            steps, stored = steps_of[name], tuple(weights.get(name, ()))
            macs, norm = total(step.macs for step in steps), norm_channels(stored)
            vectors, operands = sum(tensor.count for tensor in stored if tensor.role == "vector"), 0
            before = next((has_bias[key] for step in steps[:1] for key in step.inputs if key in has_bias), None)
            if (macs != 0 or not steps) and not norm:  # a convolution gets a bias, where a dense layer may go without
                added = max(sum(step.channels for step in steps if step.kind not in _DENSE) - vectors, 0)
                added -= sum(step.merged_biases for step in steps)
                for step in steps if stored else ():
                    outputs = (key for key in step.outputs if step.channels and readers[key] == 1)
                    has_bias |= dict.fromkeys(outputs, bool(vectors + added))
            elif before is not None and (norm or steps[0].kind.lower() in _FOLDING):
                added = (0 if before else norm or vectors) - vectors
            else:
                added, operands = -vectors, vectors + 2 * norm
            if stored or macs != 0:
                kind = (kinds or {}).get(name) or (steps[0].kind if steps else "")
                layers.append(Layer(name, kind, stored, macs, added, operands))
        return layers

    def peak(self, *, in_bytes: bool) -> int | None:
        """The most values, or bytes, that are alive at once when each step runs on whole tensors."""
        last_use = {key: index for index, step in enumerate(self.steps) for key in (*step.outputs, *step.inputs)}
        last_use.update(dict.fromkeys(self.outputs, len(self.steps)))
        sizes = {}
        for key in last_use.keys() & self.sizes.keys():
            values, width = self.sizes[key]
            if values is None:
                return None
            sizes[key] = values * width if in_bytes else values
        produced = {key for step in self.steps for key in step.outputs}
        peak = alive = sum(size for key, size in sizes.items() if key not in produced)
        for index, step in enumerate(self.steps):
            alive += sum(sizes.get(key, 0) for key in step.outputs)
            first = next((key for key in step.inputs if key in sizes), None)
            overwritten = sizes[first] if step.in_place and first is not None and last_use[first] == index else 0
            peak = max(peak, alive - overwritten)
            alive -= sum(sizes.get(key, 0) for key in {*step.inputs, *step.outputs} if last_use[key] == index)
        return peak + sum(values * (width if in_bytes else 1) for values, width in self.state)


def declared_batch(inputs: Sequence[Sequence[int]], outputs: Sequence[Sequence[int]]) -> int:
    """How many clips a graph takes at once: the first axis, where every input and output agrees on it."""
    lengths = {shape[0] if len(shape) > 1 else 1 for shape in (*inputs, *outputs)}
    return max(lengths.pop(), 1) if len(lengths) == 1 else 1


def batch_notes(batch: int) -> list[str]:
    return [f"The first axis is taken as a batch of {batch}: MACs are for one clip, RAM for all."] * (batch > 1)
