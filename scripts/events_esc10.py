"""Missed sounds against false alarms, through the generated C. Writes reports/events_esc10.md."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
from esc10_runs import CREDIT, ESC10, train_folds
from reporting import PUBLIC_DATA, RUNS, markdown_table, write_report

from lowasc.data import Clip, find_clips, load_dataset, read_labels, split_dataset
from lowasc.data.devices import fixed_order
from lowasc.deploy import ProjectListener, firmware
from lowasc.inference.detecting import listen
from lowasc.inference.events import EventRules
from lowasc.inference.thresholds import LabelledTimeline, count_errors, hear_in_a_row, thresholds_for
from lowasc.io.audio import read_audio

FOLD, EPOCHS, RATE = 1, 150, 44_100
SLOT_SECONDS, LEAD_SECONDS = 15, 5  # each sound has a slot, in which the scene alone comes first
MARGINS_DB = (20, 6)
ASKED = (1, 10, 100)
FIXED = (0.5, 0.7, 0.9)
RULES = EventRules(smooth_seconds=1)


def scene_parts() -> list[list[Clip]]:
    """Scenes to train on, to set thresholds on and to test on, which share no location."""
    scenes = [clip for clip in read_labels(PUBLIC_DATA / "tau-clips" / "meta.tsv") if "original/" not in clip.name]
    places = sorted({clip.group for clip in scenes}, key=fixed_order)
    return [[clip for clip in scenes if places.index(clip.group) % 3 == part] for part in range(3)]


def write_mixture(path: Path, sounds: Sequence[Clip], scenes: Sequence[Clip], margin_db: float) -> list[Clip]:
    """The sounds over the scenes, each with its loudest second `margin_db` above the scene. Gives their stretches."""
    stretches = []
    with soundfile.SoundFile(path, "w", RATE, 1, "PCM_16") as file:
        for number, clip in enumerate(sorted(sounds, key=lambda clip: fixed_order(clip.name))):
            slot = np.resize(read_audio(scenes[number % len(scenes)].path, sample_rate=RATE)[0], SLOT_SECONDS * RATE)
            sound = read_audio(clip.path, sample_rate=RATE)[0]
            energy = np.cumsum(sound.astype(np.float64) ** 2)
            loudest = np.sqrt((energy[RATE:] - energy[:-RATE]).max() / RATE)
            slot[LEAD_SECONDS * RATE :][: len(sound)] += sound * slot.std() / loudest * 10 ** (margin_db / 20)
            file.write(slot / max(1, abs(slot).max()))
            onset = number * SLOT_SECONDS + LEAD_SECONDS
            stretches.append(replace(clip, onset=onset, offset=onset + len(sound) / RATE))
    return stretches


def errors(heard: Sequence[LabelledTimeline], rules: EventRules, classes: Sequence[str]) -> tuple[float, int, float]:
    """The share of sounds missed, and the false alarms: their count, and how many that is an hour."""
    counts = [count_errors(heard, rules, label) for label in classes]
    hours = sum(len(one.timeline.times) * one.timeline.period for one in heard) / 3600
    alarms = sum(count.false_alarms for count in counts)
    return sum(count.missed for count in counts) / max(sum(count.clips for count in counts), 1), alarms, alarms / hours


def main() -> None:
    dataset = load_dataset(ESC10)
    split, (taught, tuned, tested) = split_dataset(dataset, fold=FOLD), scene_parts()
    listing = RUNS / "esc10" / "background.csv"
    listing.parent.mkdir(parents=True, exist_ok=True)
    listing.write_text("filename,group\n" + "".join(f"{clip.path},{clip.group}\n" for clip in taught), encoding="utf-8")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{margin}.wav") for margin in MARGINS_DB]
        truths = [write_mixture(file, split.test, tested, db) for file, db in zip(files, MARGINS_DB, strict=True)]
        for name, background in {"no": None, "yes": listing}.items():
            options = {"model": "student", "epochs": EPOCHS, "background": background}
            [system] = train_folds(f"events-{name}", folds=[FOLD], **options)
            firmware(system, target="portable", decision_seconds=0.25, output=Path(folder, name))
            model = ProjectListener(Path(folder, name))
            known = [
                *hear_in_a_row(model, split.validation, RULES),
                *hear_in_a_row(model, tuned, RULES, labelled=False),
            ]
            alone = list(hear_in_a_row(model, tested, RULES, labelled=False))
            mixtures = [
                LabelledTimeline(timeline, [(clip.onset or 0, clip.offset or 0, clip.label) for clip in truth])
                for timeline, truth in zip(listen(model, find_clips(files), RULES), truths, strict=True)
            ]
            choices = {f"all {level}": RULES.model_copy(update={"threshold": level}) for level in FIXED}
            choices |= {f"set for {n} an hour": thresholds_for(known, RULES, false_alarms=n).rules for n in ASKED[::-1]}
            for choice, rules in choices.items():
                _, alarms, hourly = errors(alone, rules, dataset.classes)
                cells = [errors([mixture], rules, dataset.classes) for mixture in mixtures]
                mixed = [cell for missed, _, rate in cells for cell in (f"{100 * missed:.0f}", f"{rate:.0f}")]
                rows.append([name, choice, f"{hourly:.0f} ({alarms})", *mixed])
    header = ["Background class", "Thresholds", "Scenes alone: false alarms an hour (count)"]
    header += [f"{margin} dB: {measure}" for margin in MARGINS_DB for measure in ("missed, %", "false alarms an hour")]
    write_report(
        "events_esc10",
        f"""
# Events: misses against false alarms

Made by `python scripts/events_esc10.py`. {CREDIT} The scenes are from the TAU Urban Acoustic Scenes sets (T. Heittola,
A. Mesaros and T. Virtanen, Tampere University).

Two `student` networks were trained for {EPOCHS} epochs, a quarter of the preset's, without fold {FOLD}: one as it is,
and one with {len(taught)} scenes of ten seconds as its `--background`. Thresholds were set from the
{len(split.validation)} validation clips and {len(tuned)} other scenes. The test mixes the {len(split.test)} clips of
fold {FOLD} into {len(tested)} scenes from yet other locations, one every {SLOT_SECONDS} s, with the clip's loudest
second {" or ".join(map(str, MARGINS_DB))} dB above the scene. The int8 network's generated C decides every
{alone[0].timeline.period:.3f} s, with {RULES.smooth_seconds:g} s of smoothing and {RULES.hold_off_seconds:g} s of
hold-off.

A sound is missed if no event of its class draws on it. Any other event is a false alarm, also a wrong class on a sound.

{markdown_table(header, rows)}

One seed and one fold. The test's scenes last only {len(tested) / 6:.1f} minutes, and the mixtures repeat them, so rates
under about {360 / len(tested):.0f} an hour cannot be told from none. Nobody checked the scenes for dogs or babies, and
an event on a real one counts as false.
""",
    )


if __name__ == "__main__":
    main()
