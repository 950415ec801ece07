"""What a lowasc model shows of itself, in the tags that the organisers' templates use."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from lowasc.audit import Verdict
from lowasc.features import FrontEnd

if TYPE_CHECKING:
    from lowasc.system import System

_FEATURES = {
    "logmel": "log-mel energies",
    "zcr": "zero-crossing rate",
    "rms": "RMS energy",
    "centroid": "spectral centroid",
    "all": "log-mel energies, MFCC, zero-crossing rate, RMS energy, spectral centroid",
}
_METHODS = {"gmm": "GMM", "svm": "SVM", "bls": "broad learning system", "segment": "acoustic segment model"}
_DECISIONS = {"vote": "majority vote", "mean": "average", "weighted": "weighted average", "entropy": "entropy-based"}
_AUGMENTATIONS = {
    "mixup": "mixup",
    "roll": "time rolling",
    "stretch": "time stretching",
    "band_shift": "frequency shifting",
    "gain_db": "random gain",
    "equaliser_db": "random equalisation",
    "band_mask": "frequency masking",
    "time_mask": "time masking",
    "mixstyle": "Freq-MixStyle",
    "microphone_share": "simulated microphone responses",
}


def describe_model(front_ends: Sequence[FrontEnd], system: "System | None", verdict: Verdict) -> dict[str, str | int]:
    """Keys of meta.yaml's `system.description`. Those that cannot be known are left out."""
    narrowed = any("float32" not in layer.types for layer in verdict.layers if layer.parameters)
    members = system.members if system else ()
    networks = [member.training.settings for member in members if member.model.kind not in _METHODS]
    distilled = any(settings.get("distilled") for settings in networks)
    description: dict[str, str | int] = {
        "input_sampling_rate": _tags(f"{front_end.sample_rate / 1000:g}kHz" for front_end in front_ends),
        "acoustic_features": _tags(_FEATURES.get(end.kind, end.kind.upper()) for end in front_ends),
        "complexity_management": _tags(["weight quantization"] * narrowed + ["knowledge distillation"] * distilled),
        "machine_learning_method": _tags(_METHODS.get(member.model.kind, "CNN") for member in members),
        "data_augmentation": _tags(tag for key, tag in _AUGMENTATIONS.items() if any(n.get(key) for n in networks)),
    }
    if system:
        description |= {"framework": "pytorch, lowasc", "pipeline": "training" + ", weight quantization" * narrowed}
        if len(members) > 1:
            decision = _DECISIONS[system.combination.method]
            description |= {"ensemble_method_subsystem_count": len(members), "decision_making": decision}
    return {key: value for key, value in description.items() if value}


def _tags(tags: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(tags))
