"""What a system keeps of its clips in order to export: statistics, from which nothing can be played back.

Integer precisions need the range of every tensor, which is stored as it was measured. The checks of an export need
inputs, which are drawn as noise with each class's mean spectrum. No order in time is kept, and no frame.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lowasc.errors import InputError
from lowasc.models.session import GraphRunner

Ranges = dict[str, tuple[float, float]]  # the least and the greatest value of each tensor of a graph, by its name
Floats = NDArray[np.float32]

_RANGE = "range."
_CANDIDATES = 48
_PROBES = 24
_CONTRASTS = (0.5, 1.8)  # times the clips' own, so that the tensors that only a converter makes are covered too


@dataclass(frozen=True, eq=False, repr=False)
class ClipStatistics:
    """Of normalised features. Clips are grouped by the class that the classifier gives them."""

    means: Floats  # (groups, channels, bands)
    deviations: Floats  # (groups, channels, bands), over time
    limits: Floats  # (2, channels, bands): the least and the greatest value
    texture: Floats  # (3,): the deviation of a clip's level, and the correlations of neighbouring bands and frames
    ranges: Ranges

    @classmethod
    def of(cls, graph: bytes, features: Floats) -> "ClipStatistics":
        names, extremes, groups = _extremes(graph, features)
        ends = zip(extremes[..., 0].min(0).tolist(), extremes[..., 1].max(0).tolist(), strict=True)
        spectra, variances = features.mean(3), features.var(3)
        members = [groups == group for group in np.unique(groups)]
        means = np.stack([spectra[chosen].mean(0) for chosen in members])
        deviations = np.sqrt(np.stack([variances[chosen].mean(0) for chosen in members]))
        level = np.concatenate([spectra[chosen] - mean for chosen, mean in zip(members, means, strict=True)]).mean(2)
        changes = features - spectra[..., None]
        power = max(float(np.square(changes).mean()), 1e-12)
        pairs = (changes[:, :, 1:] * changes[:, :, :-1], changes[..., 1:] * changes[..., :-1])
        correlations = [np.clip(pair.sum() / max(pair.size, 1) / power, 0, 0.99) for pair in pairs]
        limits = np.stack([features.min((0, 3)), features.max((0, 3))])
        texture = np.array([level.std(), *correlations], np.float32)
        return cls(means, deviations, limits, texture, dict(zip(names, ends, strict=True)))

    @classmethod
    def from_tensors(cls, tensors: dict[str, np.ndarray], shape: tuple[int, int, int]) -> "ClipStatistics":
        ranges = {name.removeprefix(_RANGE): ends for name, ends in tensors.items() if name.startswith(_RANGE)}
        arrays = {name: values for name, values in tensors.items() if not name.startswith(_RANGE)}
        groups = (len(arrays.get("means", ())) or 1, *shape[:2])
        shapes = {"means": groups, "deviations": groups, "limits": (2, *shape[:2]), "texture": (3,)}
        if {name: values.shape for name, values in arrays.items()} != shapes or any(
            ends.shape != (2,) for ends in ranges.values()
        ):
            raise InputError("the statistics have other shapes")
        return cls(**arrays, ranges={name: (float(low), float(high)) for name, (low, high) in ranges.items()})

    def as_tensors(self) -> dict[str, np.ndarray]:
        arrays = {name: values for name, values in vars(self).items() if name != "ranges"}
        return arrays | {_RANGE + name: np.array(ends, np.float32) for name, ends in self.ranges.items()}

    def without_ranges(self) -> "ClipStatistics":
        return replace(self, ranges={})

    def draw(self, frames: int) -> Floats:
        """Synthetic clips, (clips, channels, bands, frames), always the same."""
        random = np.random.default_rng(0)
        groups = np.arange(_CANDIDATES) % len(self.means)
        noise = random.standard_normal((*self.means[groups].shape, frames), np.float32)
        for axis, correlation in zip((2, 3), self.texture[1:], strict=True):
            steps = np.moveaxis(noise, axis, 0)
            for index in range(1, len(steps)):
                steps[index] = correlation * steps[index - 1] + np.sqrt(1 - correlation**2) * steps[index]
        contrasts = random.permutation(np.geomspace(*_CONTRASTS, _CANDIDATES, dtype=np.float32))[:, None, None]
        levels = random.standard_normal((_CANDIDATES, 1, 1), np.float32) * self.texture[0]
        noise *= (self.deviations[groups] * contrasts)[..., None]
        noise += (self.means[groups] + levels * contrasts)[..., None]
        return noise.clip(*self.limits[..., None], out=noise)


def most_typical(graph: bytes, candidates: Floats, ranges: Ranges) -> Floats:
    """The candidates that leave the ranges least. A file that clips the others is right to."""
    if not ranges:
        return candidates[:_PROBES]
    names, extremes, _ = _extremes(graph, candidates)
    low, high = np.array([ranges.get(name, (-np.inf, np.inf)) for name in names]).T
    excess = np.maximum(low - extremes[..., 0], extremes[..., 1] - high).clip(0) / np.maximum(high - low, 1e-9)
    return candidates[np.argsort(excess.sum(1), kind="stable")[:_PROBES]]


def _extremes(graph: bytes, features: Floats) -> tuple[list[str], Floats, NDArray[np.intp]]:
    """The names of the graph's float tensors, their (clips, tensors, 2) extremes, and each clip's class."""
    import onnx

    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph))
    made = {name for node in model.graph.node for name in node.output}
    model.graph.output.extend(
        onnx.ValueInfoProto(name=value.name)
        for value in model.graph.value_info
        if value.name in made and value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    )
    runner = GraphRunner(model.SerializeToString(), source="the system's graph")
    extremes, decisions = [], []
    for clip in features:
        outputs = runner.run_one(clip[None])
        extremes.append([(values.min(initial=0), values.max(initial=0)) for values in (clip, *outputs)])
        decisions.append(outputs[0].argmax())
    return [end.name for end in (*runner.inputs, *runner.outputs)], np.array(extremes), np.array(decisions)
