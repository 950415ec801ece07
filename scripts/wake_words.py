"""Speak to other people's keyword models through their generated C, and write reports/wake_words.md."""

import json
import subprocess
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import soundfile
from huggingface_hub import hf_hub_download
from pymicro_features import MicroFrontend
from reporting import PUBLIC_DATA, RUNS, markdown_table, write_report
from tflite_micro.python.tflite_micro import runtime

from lowasc.deploy import emulate, firmware
from lowasc.deploy.emulation import Emulation
from lowasc.io.audio import read_audio, resample

RATE = 16000
ESPEAK_VOICES = ("en-us", "en-us+f3", "en-us+m3", "en-gb", "en-gb+f2", "en-gb-scotland")
PIPER_VOICES = ("en_US-ljspeech-medium", "en_US-john-medium", "en_GB-cori-high")
VOICES = (*ESPEAK_VOICES, *PIPER_VOICES)
PEAK, NOISE = 0.5, 0.001  # of full scale
PHRASE_SECONDS = 3

COMMANDS = ("yes", "no", "up", "down", "left", "right", "on", "off", "stop", "go")
CLASSIFIERS = {
    "streaming/micro_speech.tflite": ("micro_speech", ("silence", "unknown", "yes", "no")),
    "models/mlperf-tiny/kws_ref_model.tflite": ("mlperf_kws", (*sorted(COMMANDS), "silence", "unknown")),
    "streaming/ds_cnn_m.tflite": ("arm_kws", ("silence", "unknown", *COMMANDS)),
}
NABU, MARVIN = "streaming/okay_nabu.tflite", "streaming/str_ww_ref_model.tflite"
NABU_PHRASES = (
    "okay nabu",
    "okay",
    "nabu",
    "okay google",
    "okay now",
    "okay maybe",
    "okay bamboo",
    "hey nabu",
    "a cake or two",
)
MARVIN_PHRASES = ("marvin", "yes", "okay google", "martin", "carving", "marble", "margin", "morning")


@cache
def piper_voice(name: str) -> tuple[onnxruntime.InferenceSession, dict[str, Any]]:
    path = f"en/{name.replace('-', '/')}/{name}.onnx"
    network, settings = (hf_hub_download("rhasspy/piper-voices", path + ending) for ending in ("", ".json"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a phrase is too short to share out
    return onnxruntime.InferenceSession(network, options), json.loads(Path(settings).read_text(encoding="utf-8"))


def espeak(*arguments: str | Path) -> str:
    return subprocess.run(["espeak-ng", *arguments], capture_output=True, encoding="utf-8", check=True).stdout


def spoken(phrase: str, voice: str) -> np.ndarray:
    """Kept on disk, since speaking takes longer than listening."""
    path = RUNS / "speech" / f"{phrase} {voice}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, synthesised(phrase, voice))
    return np.load(path)


def synthesised(phrase: str, voice: str) -> np.ndarray:
    """At RATE, with its peak at PEAK and no silence at its ends."""
    if voice in ESPEAK_VOICES:
        with tempfile.TemporaryDirectory() as folder:
            espeak("-v", voice, "-s", "150", "-w", Path(folder, "speech.wav"), phrase)
            audio = read_audio(Path(folder, "speech.wav"), sample_rate=RATE)[0]
    else:
        session, settings = piper_voice(voice)
        phonemes, numbers = espeak("-q", "--ipa", "-v", settings["espeak"]["voice"], phrase), settings["phoneme_id_map"]
        ids = [numbers[symbol][0] for symbol in f"{'_'.join(f'^{phonemes.strip()}.')}_$"]
        scales = np.array([0, 1.1, 0], np.float32)  # no randomness, and a little slower than reading
        audio = session.run(None, {"input": [ids], "input_lengths": [len(ids)], "scales": scales})[0].ravel()
        audio = resample(audio, settings["audio"]["sample_rate"], RATE)
    loud = np.flatnonzero(abs(audio) > 0.01 * abs(audio).max())
    return audio[loud[0] : loud[-1] + 1] * (PEAK / abs(audio).max())


def recorded(takes: Sequence[tuple[str, str]], seconds: int) -> np.ndarray:
    """PCM with each (phrase, voice) in the middle of its own `seconds`."""
    recording = np.random.default_rng(0).normal(0, NOISE, (len(takes), seconds * RATE))
    for slot, take in zip(recording, takes, strict=True):
        speech = spoken(*take)[: len(slot)]
        slot[(len(slot) - len(speech)) // 2 :][: len(speech)] += speech
    return np.rint(recording.ravel() * 32768).astype(np.int16)


def listen(model: str, pcm: np.ndarray, **options: Any) -> Emulation:
    with tempfile.TemporaryDirectory() as folder:
        soundfile.write(Path(folder, "speech.wav"), pcm, RATE)
        firmware(PUBLIC_DATA / model, output=Path(folder, "project"), self_test=False, **options)
        return emulate(Path(folder, "project"), Path(folder, "speech.wav"), stream=True)


def count_cells(counts: Mapping[str, int], each: int = 1) -> list[str]:
    groups = (ESPEAK_VOICES, PIPER_VOICES)
    return [f"{sum(counts[voice] for voice in voices)} of {each * len(voices)}" for voices in groups]


def in_every_voice(phrases: Sequence[str]) -> list[tuple[str, str]]:
    return [(phrase, voice) for phrase in phrases for voice in VOICES]


def original_scores(pcm: np.ndarray) -> np.ndarray:
    """okay_nabu's, from microWakeWord's own front end and TFLite Micro."""
    front_end, interpreter = MicroFrontend(), runtime.Interpreter.from_file(str(PUBLIC_DATA / NABU), arena_size=2**20)
    frames = np.array([front_end.process_samples(piece.tobytes()).features for piece in pcm.reshape(-1, 160)][2:])
    scale = interpreter.get_input_details(0)["quantization_parameters"]["scales"][0]
    steps = (np.rint(frames[: len(frames) // 3 * 3] / scale) - 128).clip(max=127).astype(np.int8)
    scores = []
    for three in steps.reshape(-1, 1, 3, 40):
        interpreter.set_input(three, 0)
        interpreter.invoke()
        scores.append(interpreter.get_output(0).item() / 256)
    return np.array(scores)


def detection_table(phrases: Sequence[str], heard: Emulation) -> str:
    """The first phrase is the wake word."""
    word, takes, events = phrases[0], in_every_voice(phrases), heard.events
    woken = {takes[int(event.start_seconds // PHRASE_SECONDS)] for event in events if event.label == word}
    rows = [
        (f"**{phrase}**" if phrase == word else phrase, *count_cells({v: (phrase, v) in woken for v in VOICES}))
        for phrase in phrases
    ]
    return markdown_table(("Phrase", "eSpeak voices that wake it", "Piper voices that wake it"), rows)


def classifier_row(model: str, features: str, classes: Sequence[str]) -> list[str]:
    words = [word for word in classes if word in COMMANDS]
    takes = in_every_voice(words)
    decisions = listen(model, recorded(takes, 1), features=features, classes=classes).decisions
    right = Counter(voice for (word, voice), decision in zip(takes, decisions, strict=True) if decision.label == word)
    return [f"`{Path(model).name}`", f"`{features}`", *count_cells(right, len(words))]


def cost_table() -> str:
    rows = []
    for target in ("cortex-m0", "cortex-m4"):
        with tempfile.TemporaryDirectory() as folder:
            model, project, speech = (
                PUBLIC_DATA / NABU,
                Path(folder, "c"),
                Path(folder, "a.wav"),
            )
            soundfile.write(speech, spoken("okay nabu", VOICES[0]), RATE)
            firmware(model, output=project, target=target, features="microwakeword", self_test=False)
            run = emulate(project, speech, stream=True)
        assert run.instructions and run.load
        share = run.layers[-1].instructions / run.instructions
        rows.append((target, f"{run.ram_bytes:,}", f"{run.flash_bytes:,}", f"{run.load:.1%}", f"{share:.0%}"))
    return markdown_table(("Core", "RAM (B)", "Flash (B)", "Load at 80 MHz", "Instructions outside the layers"), rows)


def main() -> None:
    pcm = recorded(in_every_voice(NABU_PHRASES), PHRASE_SECONDS)
    nabu = listen(NABU, pcm, features="microwakeword", classes=["okay nabu"], threshold=0.97, smooth_seconds=0.15)
    same = original_scores(pcm) == [decision.probabilities["okay nabu"] for decision in nabu.decisions]
    marvin = listen(
        MARVIN,
        recorded(in_every_voice(MARVIN_PHRASES), PHRASE_SECONDS),
        features="mlperf_sww",
        classes=["marvin", "silence", "unknown"],
        threshold=0.95,
        decision_seconds=0.032,
        smooth_seconds=0,
    )
    classifiers = [classifier_row(model, *described) for model, described in CLASSIFIERS.items()]
    write_report(
        "wake_words",
        f"""
# Other people's keyword models, from PCM

Whether a published model hears its words through our front end and our C. `python scripts/wake_words.py` writes this
page; it needs espeak-ng, the public test data, and three Piper voices, which it downloads.

**The speech is synthetic**: {len(ESPEAK_VOICES)} eSpeak NG voices and {len(PIPER_VOICES)} Piper voices, at a peak of
{PEAK:g} over white noise at {20 * np.log10(NOISE):.0f} dB. It shows that the chain works, and is no measure of
accuracy on people. microWakeWord's models are themselves trained on synthesised speech. Each model hears one long
recording, through `firmware` and `emulate --stream`.

## okay_nabu

With `--features microwakeword --threshold 0.97 --smooth-seconds 0.15`. Of its {len(same):,} scores, {same.sum():,}
equal those of pymicro-features followed by TFLite Micro, so the misses and the false wakes are the model's own.

{detection_table(NABU_PHRASES, nabu)}

Emulated, with the front end and the network together:

{cost_table()}

## MLPerf Tiny's streaming wake word

With `--features mlperf_sww --threshold 0.95 --decision-seconds 0.032 --smooth-seconds 0`.
It tells its word from unlike ones, but hardly from its neighbours.

{detection_table(MARVIN_PHRASES, marvin)}

## Spoken commands

Each of a model's words, in each voice, in the middle of one second.

{markdown_table(("Model", "Front end", "Right in eSpeak's voices", "Right in Piper's"), classifiers)}
""",
    )


if __name__ == "__main__":
    main()
