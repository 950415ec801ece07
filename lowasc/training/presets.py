"""Systems by name: a model, its front end, its rules and its authors' training settings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from lowasc.models import MODELS
from lowasc.options import Precision
from lowasc.training.schedule import PLAIN, Schedule


@dataclass(frozen=True)
class Preset:
    model: str
    features: str = "logmel"
    rules: str = "dcase2021"  # "none" for what was never meant to fit
    schedule: Schedule = field(default_factory=Schedule)
    precision: Precision | None = None
    steps: tuple[int, int] | None = None  # the fewest and the most, to which the epochs are fitted
    covers_clips: bool = False  # take a length that holds nearly every clip, instead of the typical one
    longest_seconds: float = math.inf  # of the model's input; longer clips are heard in windows

    def epochs_for(self, steps_an_epoch: int) -> int:
        if self.steps is None:
            return self.schedule.epochs
        fewest, most = (max(1, round(steps / steps_an_epoch)) for steps in self.steps)
        return min(max(self.schedule.epochs, fewest), most)


_DCASE_2021 = PLAIN.changed({"epochs": 200, "batch_size": 16, "keep": "best-accuracy"})
_DCASE_2024 = PLAIN.changed(
    {"epochs": 150, "batch_size": 256, "learning_rate": 0.005, "weight_decay": 1e-4, "decay": "cosine"}
    | {"warm_up": 0.025, "roll": 0.1, "band_mask": 48 / 256, "mixstyle": 0.4, "label_weight": 0.17}
)
# Scenes differ in level and pitch, so those change little; devices differ in colour, so that changes much.
_ACROSS_DEVICES = Schedule(
    epochs=150, joined_share=0.4, microphone_share=0.5, mixup=0.3, gain_db=3, stretch=0, band_shift=0
)
_GENTLE = Schedule(batch_size=16, learning_rate=0.003)  # the large pools of Ding's networks pass on few gradients
_STUDENT = Schedule(
    epochs=600,
    learning_rate=0.016,
    weight_decay=0.2,
    decay="linear",
    crop_seconds=2,
    same_class_share=0.5,
    stretch=0.3,
    band_shift=0.06,
    gain_db=17,
    equaliser_db=13,
    equaliser_points=7,
    band_limit_share=0.3,
    reverberation_share=0.3,
    contrast=0.1,
    band_mask=0,
    time_mask=0,
)
_EVENTS = _STUDENT.changed({"joined_share": 0.65})
_LISTENER = _EVENTS.changed({"crop_seconds": 2.5, "joined_share": 0.8, "band_shift": 0.04})
_SCENES = Schedule(
    epochs=130,
    learning_rate=0.012,
    weight_decay=0.1,
    decay="linear",
    joined_share=0.65,
    crop_seconds=3,
    favour_loud=False,
    uncropped_share=0,
    mixup=0.3,
    mixup_share=1,
    mix_sounds=False,
    stretch=0,
    band_shift=0,
    gain_db=3,
    equaliser_db=0,
    band_mask=0,
    time_mask=0,
    microphone_share=0.3,
)
_WORDS = Schedule(
    epochs=60,
    learning_rate=0.012,
    weight_decay=0.1,
    decay="linear",
    joined_share=0.65,
    roll=0.2,
    gain_db=17,
    microphone_share=0.5,
)
_SCENE_FEATURES = "logmel60-fft_size=2048-power=2-mel_scale=htk-mel_norm=peak-log_offset=1e-8"
_WORD_FEATURES = "board-pad=zeros-hop=160"
_LISTENER_FEATURES = "board-bands=96-window=hann-window_length=1024-hop=400-mel_scale=htk-log_offset=1e-4"
_STUDENT_FEATURES = "logmel128-window=hann-window_length=4096-hop=1024-high_hz=16000-mel_scale=htk-log_offset=1e-4"
_DSM_FEATURES = "logmel64-window=hann-window_length=2048-hop=1024-high_hz=16000-log_offset=1e-4"

# Ding's Table 5 by row: the network and the mel bands. The report never describes the two "cnn3d" networks, so ours
# of three and of four convolutions stand in rows 9 and 12. Row 15 is the GMM.
_TABLE_5 = {
    **{1: ("cnn2d_12", 256), 2: ("cnn2d_10", 134), 3: ("cnn2d_8", 134), 4: ("cnn2d_12", 134), 5: ("cnn2d_13", 256)},
    **{6: ("cnn2d_2", 134), 7: ("cnn2d_3", 256), 8: ("cnn2d_13", 134), 9: ("cnn3", 134), 10: ("cnn2d_3", 134)},
    **{11: ("cnn2d_2", 40), 12: ("cnn4", 134), 13: ("cnn2d_5", 134), 14: ("cnn2d_8", 40), 16: ("cnn2d_10", 40)},
    **{17: ("cnn2d_15", 134), 18: ("cnn2d_5", 40)},
}

PRESETS: Mapping[str, Preset] = {
    **{
        f"ding-{row}": Preset(f"{model}:dropout=0.3", f"logmel{bands}", schedule=_DCASE_2021)
        for row, (model, bands) in _TABLE_5.items()
    },
    **{name: Preset(name, schedule=_GENTLE) for name, model in MODELS.items() if model.kind == "task1a"},
    "student": Preset("compact:dropout=0", _STUDENT_FEATURES, schedule=_STUDENT, precision="int8"),
    "events": Preset(
        "compact:dropout=0", _STUDENT_FEATURES, "dcase2021", _EVENTS, "int8", (1500, 12_000), longest_seconds=10
    ),
    "scenes": Preset("branched", _SCENE_FEATURES, "dcase2021", _SCENES, "int8", (1500, 20_000), longest_seconds=30),
    "words": Preset("sliding", _WORD_FEATURES, "dcase2021", _WORDS, "int8", (2000, 20_000), True, longest_seconds=4),
    "listener": Preset(
        "sliding", _LISTENER_FEATURES, "dcase2021", _LISTENER, "int8", (1500, 12_000), longest_seconds=10
    ),
    "ding-15": Preset("gmm", "cqt"),
    **{name: Preset(name, rules="none") for name in ("cnn8", "svm", "bls")},
    **{name: Preset(name, _DSM_FEATURES, "none") for name in MODELS if name.startswith(("fcnn", "dsm"))},
    "asm": Preset("asm", "mfcc", "none"),
    # The paper gives Adam's rate, but neither widths nor epochs. The widths are those of Hu's network.
    "dsm-paper": Preset("dsm-ebf:width=144,dropout=0.3", "dsm", "none", PLAIN),
    "dcase2021-baseline": Preset("baseline:dropout=0.3", schedule=_DCASE_2021),
    "dcase2024-baseline": Preset("mobile:width=32", "cpmobile", "dcase2024", _DCASE_2024),
    "tau2020": Preset("mobile:kept=0.1", "cpmobile-bands=128-hop=1000", "dcase2021", _ACROSS_DEVICES, "int8"),
    "tau2022": Preset("mobile:kept=0.1", "cpmobile", "dcase2024", _ACROSS_DEVICES.changed({"batch_size": 256})),
    "tau2025": Preset("mobile:kept=0.1", "cpmobile", "dcase2025", _ACROSS_DEVICES.changed({"batch_size": 256})),
}
