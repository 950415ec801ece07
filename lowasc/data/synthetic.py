"""Synthetic scenes in the TAU layout, for demonstrations and tests. Scores on them say nothing about real audio."""

import wave
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lowasc.data.scenes import SCENES, THREE_CLASSES
from lowasc.errors import InputError
from lowasc.io.outputs import output_folder

SUBSET_PERCENTAGES = (5, 10, 25, 50, 100)

_CITIES = ("northtown", "easttown", "southtown", "westtown")
_KNOTS = np.geomspace(60, 16_000, 12)  # Hz: spectra are drawn as decibels at these frequencies
_README = (
    "Synthetic scenes made by lowasc: shaped noise, hums and calls, heard through simulated devices.\n"
    "They borrow the layout and class names of the TAU Urban Acoustic Scenes sets, and hold none of their audio.\n"
)


@dataclass(frozen=True)
class _Sound:
    """What a scene sounds like. Each location departs from its scene, and each clip from its location."""

    spectrum: NDArray[np.float64]  # dB at _KNOTS
    hum: float  # Hz
    call: float  # Hz
    pulse: float  # calls a second

    def varied(self, random: np.random.Generator, amount: float) -> "_Sound":
        hum, call, pulse = np.array([self.hum, self.call, self.pulse]) * np.exp(random.normal(0, 0.1 * amount, 3))
        return _Sound(self.spectrum + random.normal(0, 2.5 * amount, len(_KNOTS)), hum, call, pulse)


@dataclass(frozen=True)
class _Row:
    name: str
    label: str
    location: str
    device: str
    part: str


def synthesise_scenes(
    folder: str | Path,
    *,
    seconds: float = 1.0,
    sample_rate: int = 44_100,
    locations: int = 8,
    clips_per_location: int = 4,
    classes: int = 10,
    channels: int | None = None,
    devices: Sequence[str] = ("a", "b", "s1"),
    unseen_devices: Sequence[str] = ("s4",),
    layout: Literal["mobile", "3class", "audiovisual"] = "mobile",
    subsets: bool = False,
    evaluation_clips: int = 0,
    seed: int = 0,
) -> Path:
    """Write `classes` x `locations` x `clips_per_location` synthetic 16-bit clips with their lists; return the folder.

    A quarter of each scene's locations form the test split, which alone has the `unseen_devices`. "3class" labels the
    scenes indoor, outdoor and transportation. "audiovisual" has one stereo device and the 2021 lists train, val and
    test.csv, without video. `subsets` adds the 2024 lists split5.csv to split100.csv. `evaluation_clips` adds an
    unlabelled set, `evaluation/`, named 0.wav onwards.
    """
    channels = (2 if layout == "audiovisual" else 1) if channels is None else channels
    frames = round(seconds * sample_rate) if np.isfinite(seconds) else 0
    if frames < 2 or min(sample_rate, clips_per_location, channels, len(devices)) < 1 or evaluation_clips < 0:
        raise InputError("synthetic scenes need a positive length, rate, clip count, channel count and device count")
    if locations < 3 or not 2 <= classes <= len(SCENES):
        raise InputError(f"synthetic scenes need at least 3 locations and 2 to {len(SCENES)} classes")
    if layout == "audiovisual":
        devices, unseen_devices = devices[:1], ()
    sounds = _scene_sounds()
    held = max(locations // 4, 1)
    rows: list[_Row] = []
    with output_folder(Path(folder), kind="data set") as draft:
        for index, scene in enumerate(SCENES[:classes]):
            label = THREE_CLASSES[scene] if layout == "3class" else scene
            for site in range(locations):
                number = index * locations + site
                random = np.random.default_rng([seed, number])
                place, location = sounds[index].varied(random, 1.0), f"{_CITIES[site % len(_CITIES)]}-{number}"
                part = "test" if site < held else "val" if site == held and layout == "audiovisual" else "train"
                recorders = [*devices, *(unseen_devices if part == "test" else ())]
                for take in range(site * clips_per_location, (site + 1) * clips_per_location):
                    device = recorders[take % len(recorders)]
                    ending = "" if layout == "audiovisual" else f"-{device}"
                    name = f"audio/{scene}-{location}-{len(rows)}{ending}.wav"
                    _write_wav(
                        draft / name, _record(place, device, random, (channels, frames), sample_rate), sample_rate
                    )
                    rows.append(_Row(name, label, location, device, part))
        random = np.random.default_rng([seed, classes * locations])
        names = [f"audio/{number}.wav" for number in range(evaluation_clips)]
        for name in names:
            place, device = (
                sounds[random.integers(classes)].varied(random, 1.0),
                random.choice([*devices, *unseen_devices]),
            )
            _write_wav(
                draft / "evaluation" / name,
                _record(place, device, random, (channels, frames), sample_rate),
                sample_rate,
            )
        if names:
            _write_list(draft / "evaluation/evaluation_setup/fold1_test.csv", ["filename"], ([name] for name in names))
        _write_lists(draft, rows, audiovisual=layout == "audiovisual")
        if subsets:
            _write_subsets(draft, [row for row in rows if row.part == "train"])
        (draft / "README.txt").write_text(_README, encoding="utf-8")
    return Path(folder)


def _scene_sounds() -> list[_Sound]:
    """The same for every seed, so that a model trained on one synthetic set also fits another."""
    random = np.random.default_rng(2021)
    count = len(SCENES)
    hums, calls, pulses = (random.permutation(np.geomspace(*ends, count)) for ends in ((90, 500), (600, 3400), (2, 12)))
    slope = np.linspace(0, -24, len(_KNOTS))
    return [_Sound(slope + random.normal(0, 4, len(_KNOTS)), *tones) for tones in zip(hums, calls, pulses, strict=True)]


def _record(
    place: _Sound, device: str, random: np.random.Generator, shape: tuple[int, int], sample_rate: int
) -> NDArray[np.float32]:
    """One clip of shape (channels, frames)."""
    sound = place.varied(random, 0.5)
    response = np.random.default_rng(list(device.encode())).normal(0, 0 if device == "a" else 2.5, len(_KNOTS))
    decibels = np.interp(np.fft.rfftfreq(shape[1], 1 / sample_rate), _KNOTS, sound.spectrum + response)
    gains = np.exp(decibels.astype(np.float32) * np.float32(np.log(10) / 20))
    spectrum = random.standard_normal((shape[0], 2 * len(gains)), np.float32).view(np.complex64) * gains
    audio = np.fft.irfft(spectrum, shape[1]).astype(np.float32)
    audio /= audio.std()
    phase = np.arange(shape[1], dtype=np.float32) * np.float32(2 * np.pi / sample_rate)
    beats = np.maximum(np.sin(phase * float(sound.pulse) + random.uniform(0, 2 * np.pi)), 0) ** 2
    for frequency, envelope in ((sound.hum, 0.5), (2 * sound.hum, 0.25), (sound.call, beats)):
        if frequency < sample_rate / 2:
            level = random.uniform(0.1, 1) * 10 ** (np.interp(frequency, _KNOTS, response) / 20)
            audio += np.sin(phase * float(frequency)) * envelope * float(level)
    return audio * (0.04 * 10 ** random.uniform(-0.25, 0.25))


def _write_wav(path: Path, audio: NDArray[np.float32], sample_rate: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as stream:
        stream.setparams((len(audio), 2, sample_rate, audio.shape[1], "NONE", ""))
        stream.writeframes((np.clip(audio.T, -1, 1) * 32_767).astype(np.int16).tobytes())


def _write_lists(folder: Path, rows: Sequence[_Row], *, audiovisual: bool) -> None:
    header = ["filename", "scene_label", "identifier", "source_label"]
    _write_list(folder / "meta.csv", header, ([row.name, row.label, row.location, row.device] for row in rows))
    setup = folder / "evaluation_setup"
    if audiovisual:
        for part in ("train", "val", "test"):
            cells = (
                [row.name, f"video/{Path(row.name).stem}.mp4", row.label, row.location.partition("-")[2]]
                for row in rows
                if row.part == part
            )
            columns = ["filename_audio", "filename_video", "scene_label", "location_id"]
            _write_list(setup / f"{part}.csv", columns, cells, separator=",")
        return
    for name, part, width in (("train", "train", 2), ("evaluate", "test", 2), ("test", "test", 1)):
        cells = ([row.name, row.label][:width] for row in rows if row.part == part)
        _write_list(setup / f"fold1_{name}.csv", header[:width], cells)


def _write_subsets(folder: Path, rows: Sequence[_Row]) -> None:
    """Nested lists that spread over the locations, and keep two clips of each class so that one can validate."""
    by_label: dict[str, dict[str, list[_Row]]] = {}
    for row in rows:
        by_label.setdefault(row.label, {}).setdefault(row.location, []).append(row)
    orders = [[row for turn in zip(*sites.values(), strict=True) for row in turn] for sites in by_label.values()]
    for share in SUBSET_PERCENTAGES:
        chosen = (row for order in orders for row in order[: max(len(order) * share // 100, 2)])
        cells = ([row.name, row.label] for row in chosen)
        _write_list(folder / f"dcase2024_splits/split{share}.csv", ["filename", "scene_label"], cells)


def _write_list(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]], *, separator: str = "\t") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(separator.join(row) + "\n" for row in (header, *rows)), encoding="utf-8", newline="\n")
