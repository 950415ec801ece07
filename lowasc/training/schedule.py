"""The settings of the training loop. The defaults suit any network in a short training; presets go further."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from lowasc.errors import InputError
from lowasc.options import describe_faults, look_up

_Share = Annotated[float, Field(ge=0, le=1)]
_Amount = Annotated[float, Field(ge=0)]


class Schedule(BaseModel):
    """docs/training.md describes each setting."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    epochs: int = Field(default=100, ge=1, le=100_000)
    batch_size: int = Field(default=32, ge=2)
    optimiser: Literal["adamw", "sgd", "muon"] = "muon"
    learning_rate: float = Field(default=0.008, gt=0)
    weight_decay: _Amount = 0.05
    decay: Literal["cosine", "linear", "none"] = "cosine"
    warm_up: _Share = 0.05  # of all steps
    keep: Literal["last", "best-accuracy"] = "last"
    balance: _Share = 1.0  # 1 draws every class equally often, as the macro metric counts them; 0 every example
    joined_share: float = Field(default=0.0, ge=0, lt=1)  # of the epochs: a second cycle, with the validation clips

    crop_seconds: float | None = Field(default=None, gt=0)
    favour_loud: bool = True  # draw crops and a long clip's windows by their amplitude, so as seldom to miss a bark
    uncropped_share: _Share = 0.1  # of the epochs: the last ones, in which pooling and batch norm adapt to whole clips

    mixup: _Amount = 1.0  # the Beta distribution's parameter
    mixup_share: _Share = 0.7  # of the clips: mixing all would hide silence from the network
    mix_sounds: bool = True  # add energies, as two sounds add, instead of blending their logarithms
    same_class_share: _Share = 0.0  # of the clips
    roll: _Share = 1.0  # of the clip
    stretch: _Share = 0.2  # natural logarithm of the largest change of speed
    band_shift: _Share = 0.03  # of the bands
    gain_db: _Amount = 9.0
    equaliser_db: _Amount = 4.0
    equaliser_points: int = Field(default=5, ge=2, le=2048)
    band_limit_share: _Share = 0.0  # of the clips
    reverberation_share: _Share = 0.0  # of the clips
    contrast: _Share = 0.0  # natural logarithm of the largest factor on each band's departures from its mean
    band_mask: _Share = 0.15
    time_mask: _Share = 0.15
    mixstyle: _Share = 0.0  # of the batches
    mixstyle_alpha: float = Field(default=0.3, gt=0)
    microphone_share: _Share = 0.0  # of the clips: those that pass a simulated microphone
    impulse_responses: Path | None = None
    impulse_share: _Share = 0.6  # of the clips

    teacher_temperature: float = Field(default=2.0, gt=0)
    label_weight: _Share = 0.5  # the teacher has the rest
    embedding_weight: _Amount = 20.0
    teacher_crops: int = Field(default=4, ge=0, le=100)  # for each recording
    teacher_mixtures: int = Field(default=4, ge=0, le=100)

    quantised_epochs: int = Field(default=0, ge=0)  # the last ones of `epochs`

    @property
    def changes_sounds(self) -> bool:
        """Whether any setting acts on energies, for which the logarithm must be undone."""
        shares = (self.same_class_share, self.band_limit_share, self.reverberation_share)
        return bool(self.gain_db or self.equaliser_db or self.mix_sounds or any(shares))

    def changed(self, settings: Mapping[str, Any]) -> "Schedule":
        """A copy with `settings`, which may be text as typed."""
        for name in settings:
            look_up(name, Schedule.model_fields, "training setting")
        try:
            return Schedule.model_validate({**dict(self), **{name.lower(): value for name, value in settings.items()}})
        except ValidationError as error:
            raise InputError(f"training setting {describe_faults(error)}") from None


# No augmentation, no decay of weights or of the rate: what the papers' schedules start from.
PLAIN = Schedule(
    optimiser="adamw",
    learning_rate=0.001,
    weight_decay=0,
    decay="none",
    warm_up=0,
    balance=0,
    mixup=0,
    mixup_share=1,
    mix_sounds=False,
    roll=0,
    stretch=0,
    band_shift=0,
    gain_db=0,
    equaliser_db=0,
    band_mask=0,
    time_mask=0,
)
