"""TUT Acoustic Scenes 2016, as the log-mel features that github.com/luke-who/adl-cw holds in ADL_DCASE_DATA/."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
from reporting import PUBLIC_DATA, RUNS
from scipy.signal import savgol_filter

from lowasc.data import Dataset, load_dataset
from lowasc.features import FrontEnd, front_end_named
from lowasc.features.tables import dct_matrix
from lowasc.io.audio import read_audio

TUT_FEATURES = "logmel60:fft_size=1764,power=2,mel_scale=htk,mel_norm=peak,log=log2,closing_frame=true"
MFCC_FEATURES = TUT_FEATURES.replace("logmel60:", "mfcc:bands=60,")
TUT_FOLDS = (1, 2, 3, 4)
TUT_CREDIT = "TUT Acoustic Scenes 2016 is by A. Mesaros, T. Heittola and T. Virtanen, for non-commercial research."
MICROPHONE_CREDIT = "The microphones' responses are from MicIRP and Xaudia.com."


def tut_dataset(folder: Path) -> Dataset:
    """With a fold, the development part's; without one, the test clips are the evaluation part."""
    with (PUBLIC_DATA / "tut2016" / "meta.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    listing = RUNS / "tut2016" / "meta.csv"
    listing.parent.mkdir(parents=True, exist_ok=True)
    with listing.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {"filename": folder.resolve() / row["filename"]} for row in rows)
    return load_dataset(listing)


def microphone_files(*, unseen: bool) -> list[Path]:
    """The 22 that nothing may train or be chosen on, or the other 44."""
    files = sorted((PUBLIC_DATA / "microphones").glob("*.wav"))
    return [file for place, file in enumerate(files) if (place % 3 == 0) == unseen]


def microphone_gains(front_end: FrontEnd, *, unseen: bool) -> np.ndarray:
    """(microphones, channels, bands, 1) to add to the features, each with its mean gain removed."""
    waveforms = (read_audio(file, sample_rate=front_end.sample_rate)[0] for file in microphone_files(unseen=unseen))
    gains = np.stack([front_end.frequency_response(waveform) for waveform in waveforms])
    return (gains - gains.mean(axis=2, keepdims=True))[..., None]


def as_mfccs(dataset: Dataset) -> Dataset:
    """20 coefficients with the zeroth, then their deltas and accelerations over nine frames, as the challenge had."""
    transform, clips = dct_matrix(front_end_named(MFCC_FEATURES, clip_seconds=30)), []
    for clip in dataset.clips:
        path = RUNS / "tut2016" / "mfcc" / clip.path.parts[-3] / clip.path.name
        if not path.exists():
            static = transform @ np.load(clip.path)
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, np.vstack([static, *(savgol_filter(static, 9, n, n, mode="nearest") for n in (1, 2))]))
        clips.append(replace(clip, path=path))
    return replace(dataset, clips=tuple(clips))
