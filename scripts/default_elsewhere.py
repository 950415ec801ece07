"""`train` with no options on sounds and words. Needs espeak-ng. Writes reports/default_elsewhere.md."""

import io
import subprocess
from argparse import ArgumentParser
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
import soxr
from default_runs import Figures, numbers, per_cent, scored_run
from esc10_runs import CREDIT, ESC10
from reporting import RUNS, hardware, markdown_table, write_report

from lowasc.data import Clip, Dataset, load_dataset

WORDS = ("bat", "bad", "pat", "bet", "bed", "pet", "go", "no", "low", "on", "off", "up")
VOICES = (
    *(f"m{number}" for number in range(1, 8)),
    *(f"f{number}" for number in range(1, 6)),
    "klatt",
    "klatt2",
    "croak",
)
ACCENTS = ("en-gb", "en-us", "en-gb-scotland", "en-gb-x-rp", "en-029")
RATE = 16_000
SCARCE = (25, 25, 25, 4, 4, 4, 4, 4, 4, 4)  # clips of each class
SCARCE_EPOCHS = 200


def dataset_of(clips: list[Clip], folder: Path) -> Dataset:
    return Dataset(tuple(clips), tuple(sorted({str(clip.label) for clip in clips})), folder)


def spoken_digits(folder: Path) -> Dataset:
    """Two speakers to a fold, in the order of their names."""
    files = {file: file.name.split("_") for file in sorted(folder.glob("*.wav"))}
    speakers = sorted({speaker for _, speaker, _ in files.values()})
    clips = [
        Clip(file.name, file, digit, speaker, fold=1 + speakers.index(speaker) // 2)
        for file, (digit, speaker, _) in files.items()
    ]
    return dataset_of(clips, folder)


def synthetic_words() -> Dataset:
    """Words that nearly rhyme, in noise 5 to 25 dB below them. A third of the voices make a fold."""
    folder, random, clips = RUNS / "words" / "audio", np.random.default_rng(0), []
    folder.mkdir(parents=True, exist_ok=True)
    for place, voice in enumerate(VOICES):
        for word in WORDS:
            for accent in ACCENTS:
                manner = ["-s", str(random.integers(120, 200)), "-p", str(random.integers(30, 70))]
                command = ["espeak-ng", "--stdout", "-v", f"{accent}+{voice}", *manner, word]
                speech, rate = soundfile.read(
                    io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout)
                )
                speech = np.trim_zeros(soxr.resample(speech, rate, RATE).round(4))[: RATE * 3 // 4]
                clip, start = (
                    random.normal(0, speech.std() / 10 ** random.uniform(0.25, 1.25), RATE),
                    random.integers(RATE // 4),
                )
                clip[start : start + len(speech)] += speech
                file = folder / f"{word}-{voice}-{accent}.wav"
                soundfile.write(file, clip / abs(clip).max() * random.uniform(0.1, 0.9), RATE)
                clips.append(Clip(file.name, file, word, voice, fold=1 + place % 3))
    return dataset_of(clips, folder)


def scarce(dataset: Dataset, fold: int) -> Dataset:
    """All of the fold, and `SCARCE` of the other clips, from as many recordings as there are."""
    turns: Counter[str] = Counter()
    ranked = []
    for clip in dataset.clips:
        turns[clip.group] += 1
        ranked.append((turns[clip.group], clip.name, clip))
    kept = [clip for clip in dataset.clips if clip.fold == fold]
    for label, count in zip(dataset.classes, SCARCE, strict=True):
        kept += [clip for *_, clip in sorted(ranked) if clip.label == label and clip.fold != fold][:count]
    return replace(dataset, clips=tuple(kept))


def row(name: str, runs: list[Figures]) -> list[object]:
    chosen = ", ".join(dict.fromkeys(run["options"].split()[1] for run in runs))
    each = ", ".join(per_cent([run], "int8_accuracy") for run in runs)
    scores = (per_cent(runs, key) for key in ("simulated_microphones_accuracy", "linear_accuracy"))
    minutes = f"{np.mean([run['minutes'] for run in runs]):.1f}"
    return [name, f"`{chosen}`", each, f"**{per_cent(runs, 'int8_accuracy')}**", *scores, minutes]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("digits", type=Path, help="recordings/ of github.com/Jakobovski/free-spoken-digit-dataset")
    parser.add_argument("--seeds", type=numbers, default="0,1,2")
    parser.add_argument("--word-folds", type=numbers, default="1,2,3", help="of the synthetic words")
    parser.add_argument("--sound-folds", type=numbers, default="1,2,3,4,5", help="of ESC-10")
    given = parser.parse_args()
    esc10 = load_dataset(ESC10)
    sets = {
        "Spoken digits, unseen speakers": ("digits", spoken_digits(given.digits), (1, 2, 3)),
        "Synthetic words, unseen voices": ("words", synthetic_words(), given.word_folds),
        "ESC-10": ("esc10", esc10, given.sound_folds),
    }
    rows = [
        row(
            title,
            [
                scored_run(f"{name}/default-fold{fold}-seed{seed}", dataset, fold=fold, seed=seed)
                for seed in given.seeds
                for fold in folds
            ],
        )
        for title, (name, dataset, folds) in sets.items()
    ]
    few = scored_run("esc10/default-scarce", scarce(esc10, 1), fold=1, epochs=SCARCE_EPOCHS)
    recalls = ", ".join(f"{100 * few['recall'][label]:.0f}" for label in esc10.classes[3:])
    header = [
        "Data",
        "Chose",
        "Each fold, %",
        "Mean, %",
        "Simulated microphones, %",
        "Linear model, %",
        "Minutes a run",
    ]
    lists = {"seeds": given.seeds, "word-folds": given.word_folds, "sound-folds": given.sound_folds}
    arguments = " ".join(f"--{name} {','.join(map(str, values))}" for name, values in lists.items())
    write_report(
        "default_elsewhere",
        f"""
# The default on sounds and words

`python scripts/default_elsewhere.py recordings {arguments}`, on {hardware()}.
{CREDIT} The Free Spoken Digit Dataset is by its contributors (CC BY-SA 4.0).

`train` with no option but the fold and the seed. The folds' and the mean accuracy are of the int8 file; the next two
columns are what `train` printed. Minutes are processor time.

{markdown_table(header, rows)}

The digits are real speech at 8 kHz from six speakers, two to a fold. Three recipes for words were tried on their first
fold, and the first was kept. The words are twelve near rhymes that espeak-ng spoke in fifteen voices, with noise added;
no recipe was tuned on them. On their first fold and the digits' second, a trial judged on one or two voices once chose
`scenes`, which scored two points less; that is why trials now need four validation groups.
The recipe for events is [the student's](student_esc10.md), which was chosen on ESC-10, where the target is 95 %.

## Scarce classes

With 25 clips of each of ESC-10's first three classes and 4 of each other, and {SCARCE_EPOCHS} epochs, fold 1 scores
{per_cent([few], "int8_accuracy")} % (the linear model {per_cent([few], "linear_accuracy")} %).
The seven small classes' recalls are {recalls} %.
""",
    )


if __name__ == "__main__":
    main()
