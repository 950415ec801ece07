"""Why a Deep Segment Model decided as it did on one clip: Figures 2 and 3 of Wang and others."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowasc.errors import InputError
from lowasc.io.audio import audio_seconds
from lowasc.io.outputs import check_output_file, output_file
from lowasc.models.segment import SegmentModel
from lowasc.progress import note
from lowasc.system import Member, System

_CREATOR = "lowasc explain"
_FORMATS = (".png", ".svg", ".pdf")
_DRAWN_CLASSES = 10
_DRAWN_TERMS = 15
_DEEP_FRAME = 4  # input frames in one of the network's


@dataclass(frozen=True)
class Segment:
    unit: int
    onset: float  # seconds
    offset: float


@dataclass(frozen=True, eq=False)
class Explanation:
    audio: Path
    classes: tuple[str, ...]
    probabilities: dict[str, NDArray[np.float32]]  # (classes,) of the "network", the "segments" and the "system"
    frame_edges: NDArray[np.float64]  # (frames + 1,) seconds
    frame_posteriors: NDArray[np.float32] | None  # (frames, classes); a plain segment model has no network to give them
    segments: tuple[Segment, ...]
    terms: dict[str, float]  # the TF-IDF weight of each term that has one, largest first: "s3", "s3 s17"

    def __repr__(self) -> str:
        return f"Explanation({self.audio}, {self.decisions}, {len(self.segments)} segments)"

    @property
    def decisions(self) -> dict[str, str]:
        return {source: self.classes[values.argmax()] for source, values in self.probabilities.items()}

    def as_json(self) -> dict[str, Any]:
        return {
            "classes": self.classes,
            "decisions": self.decisions,
            "probabilities": {source: values.tolist() for source, values in self.probabilities.items()},
            "frame_edges": self.frame_edges.tolist(),
            "frame_posteriors": None if self.frame_posteriors is None else self.frame_posteriors.tolist(),
            "segments": [vars(segment) for segment in self.segments],
            "terms": self.terms,
        }


def explain(
    system: str | Path | System, audio: str | Path, *, start: float = 0.0, output: str | Path | None = None
) -> Explanation:
    """Trace one clip's length of `audio`, from `start` seconds on, and draw it to a .png, .svg or .pdf `output`."""
    audio = Path(audio)
    if output is not None:
        if Path(output).suffix.lower() not in _FORMATS:
            raise InputError(f"{output}: the picture's name must end in {', '.join(_FORMATS)}")
        check_output_file(Path(output), ours=_is_ours)
    name = "the system" if isinstance(system, System) else system
    loaded = system if isinstance(system, System) else System.load(system, with_data=False)
    member = next((member for member in loaded.members if isinstance(member.classifier, SegmentModel)), None)
    if member is None:
        raise InputError(f"{name}: holds no segment model; train one with --model dsm, dsm-ebf or asm")
    seconds, heard = audio_seconds(audio), member.front_end.clip_seconds
    if not 0 <= start < seconds:
        raise InputError(f"{audio}: lasts {seconds:.2f} s, so there is nothing at {start:g} s")
    if seconds - start > 1.1 * heard:
        note(f"The model hears {heard:g} s of the {seconds:.1f} s in {audio}; --start chooses where they begin.")
    span = {"onset": start, "offset": min(seconds, start + heard)}
    features = {front_end: front_end.compute(front_end.read(audio, **span))[None] for front_end in loaded.front_ends}
    logits = torch.from_numpy(loaded.logits(features))
    explanation = _trace(member, features[member.front_end], audio, start, loaded.classes, logits)
    if output is not None:
        _draw(explanation, Path(output))
    return explanation


@torch.no_grad()
def _trace(
    member: Member, features: NDArray[np.float32], audio: Path, start: float, classes: tuple[str, ...], final: Tensor
) -> Explanation:
    model, front_end = member.classifier, member.front_end
    assert isinstance(model, SegmentModel)
    normalised = torch.from_numpy(member.normalisation.apply(features))
    frames, network_logits = model.encode(normalised)
    path = model.decoder(frames)
    weights = model.terms(path)
    logits = {"network": network_logits, "segments": model.classifier(weights), "system": final}
    posteriors = None
    if model.network is not None:
        posteriors = model.network.frame_posteriors(model.network.class_maps(normalised)[1])[0].numpy()

    step = 1 if model.network is None else _DEEP_FRAME
    edges = (
        start + (np.arange(path.shape[1] + 1) * step + front_end.trimmed_frames) * front_end.hop / front_end.sample_rate
    )
    units, lengths = path[0].unique_consecutive(return_counts=True)
    bounds = edges[[0, *lengths.cumsum(0).tolist()]].tolist()
    ranked = weights[0].argsort(descending=True, stable=True)[: int(weights.count_nonzero())].tolist()
    return Explanation(
        audio,
        classes,
        {source: values[0].softmax(0).numpy() for source, values in logits.items() if values is not None},
        edges,
        posteriors,
        tuple(map(Segment, units.tolist(), bounds, bounds[1:])),
        {" ".join(f"s{unit}" for unit in model.terms.units_of(term)): weights[0, term].item() for term in ranked},
    )


def _is_ours(path: Path) -> bool:
    return path.stat().st_size < 2**26 and _CREATOR.encode() in path.read_bytes()


def _draw(explanation: Explanation, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        heights = {"posteriors": 3.0, "units": 0.7, "terms": 2.0}
        if explanation.frame_posteriors is None:
            del heights["posteriors"]
        figure = Figure(figsize=(11, 2 + sum(heights.values())), layout="constrained")
        panels: dict[str, Any] = dict(
            zip(heights, figure.subplots(len(heights), height_ratios=[*heights.values()]), strict=True)
        )
        verdicts = (
            f"{source}: {label} ({explanation.probabilities[source].max():.0%})"
            for source, label in explanation.decisions.items()
        )
        figure.suptitle(f"{explanation.audio.name}\n{'     '.join(verdicts)}")
        if explanation.frame_posteriors is not None:
            _draw_posteriors(panels["posteriors"], explanation, explanation.frame_posteriors)
        _draw_units(panels["units"], explanation)
        _draw_terms(panels["terms"], explanation)
        with output_file(path, ours=_is_ours) as draft:
            figure.savefig(draft, format=path.suffix[1:].lower(), dpi=120, metadata={"Creator": _CREATOR})


def _draw_posteriors(axes: Any, explanation: Explanation, posteriors: NDArray[np.float32]) -> None:
    edges = explanation.frame_edges
    drawn = np.argsort(-posteriors.mean(0), kind="stable")[:_DRAWN_CLASSES]
    lines = axes.plot((edges[:-1] + edges[1:]) / 2, posteriors[:, drawn], marker=".", markersize=3)
    names = [explanation.classes[index] for index in drawn]
    axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    axes.set(xlim=edges[[0, -1]], ylim=(0, 1.02), ylabel="Posterior", title="What the network makes of each frame")


def _draw_units(axes: Any, explanation: Explanation) -> None:
    from matplotlib import colormaps

    palette = [*map(colormaps["tab20"], range(20)), *map(colormaps["tab20b"], range(20))]
    edges = explanation.frame_edges
    for segment in explanation.segments:
        axes.axvspan(segment.onset, segment.offset, facecolor=palette[segment.unit % 40], alpha=0.6, edgecolor="white")
        share = (segment.offset - segment.onset) / (edges[-1] - edges[0])
        if share > 0.012:  # narrower segments have no room for a name
            middle, turned = (segment.onset + segment.offset) / 2, 90 if share < 0.035 else 0
            axes.text(middle, 0.5, f"s{segment.unit}", ha="center", va="center", rotation=turned, fontsize=8)
    axes.set(xlim=edges[[0, -1]], yticks=[], xlabel="Seconds", title="The decoded units")


def _draw_terms(axes: Any, explanation: Explanation) -> None:
    terms = list(explanation.terms.items())[:_DRAWN_TERMS]
    colours = ["tab:orange" if " " in term else "tab:blue" for term, _ in terms]
    axes.bar([term.replace(" ", "\nthen ") for term, _ in terms], [weight for _, weight in terms], color=colours)
    axes.tick_params(axis="x", labelsize=8)
    axes.set(
        xlim=(-0.6, _DRAWN_TERMS - 0.4), ylabel="TF-IDF", title="The weightiest unigrams (blue) and bigrams (orange)"
    )
