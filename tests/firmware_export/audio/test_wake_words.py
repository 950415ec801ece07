"""Published keyword models hear synthesised speech, from PCM through our front ends and our C."""

import subprocess

import numpy as np
import pytest
import soundfile
from pymicro_features import MicroFrontend

from lowasc.deploy import emulate, firmware
from lowasc.io.audio import read_audio
from tests.firmware_export.graphs import run_micro


@pytest.fixture
def listen(public_data, require_tools, tmp_path):
    require_tools("espeak-ng", "cc")

    def run(model, phrases, seconds, **options):
        recording = np.random.default_rng(0).normal(0, 0.001, (len(phrases), seconds * 16000))
        for slot, phrase in zip(recording, phrases, strict=True):
            subprocess.run(["espeak-ng", "-v", "en-us", "-s", "150", "-w", tmp_path / "said.wav", phrase], check=True)
            speech = read_audio(tmp_path / "said.wav", sample_rate=16000)[0, : len(slot) * 3 // 4]
            slot[len(slot) // 4 :][: len(speech)] += 0.5 * speech / abs(speech).max()
        soundfile.write(tmp_path / "all.wav", recording.ravel(), 16000)
        firmware(public_data / model, output=tmp_path / "project", self_test=False, **options)
        return emulate(tmp_path / "project", tmp_path / "all.wav", stream=True)

    return run


def test_okay_nabu_wakes_to_its_name_and_not_to_near_misses(listen, public_data, tmp_path):
    phrases = ["okay google", "okay nabu", "okay maybe", "nabu", "okay nabu", "okay"]
    heard = listen("streaming/okay_nabu.tflite", phrases, 3, features="microwakeword", threshold=0.97)
    assert [event.start_seconds // 3 for event in heard.events] == [1, 4]

    original, pcm = MicroFrontend(), soundfile.read(tmp_path / "all.wav", dtype="int16")[0]
    frames = np.array([original.process_samples(piece.tobytes()).features for piece in pcm.reshape(-1, 160)][2:-1])
    inputs = (np.rint(frames * 255 / 26) - 128).clip(max=127).astype(np.int8).reshape(-1, 1, 3, 40)
    scores = run_micro((public_data / "streaming/okay_nabu.tflite").read_bytes(), [inputs])[0].ravel() / 256
    assert [max(decision.probabilities.values()) for decision in heard.decisions] == scores.tolist()


def test_micro_speech_tells_yes_from_no(listen):
    classes = ["silence", "unknown", "yes", "no"]
    heard = listen("streaming/micro_speech.tflite", ["yes", "no", "yes"], 1, features="micro_speech", classes=classes)
    assert [decision.label for decision in heard.decisions] == ["yes", "no", "yes"]
