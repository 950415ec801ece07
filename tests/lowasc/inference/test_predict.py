import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from ai_edge_litert import schema_py_generated as schema
from scipy.special import expit, softmax

from firmware_export.graph import read_graph
from firmware_export.metadata import ENTRY_NAME, Metadata
from lowasc.combine import Combination
from lowasc.conversion.draft import Draft
from lowasc.data import find_clips
from lowasc.errors import InputError
from lowasc.export import export
from lowasc.inference import locate_model, predict, predictors
from lowasc.predictions import Predictions
from tests.lowasc.export.systems import CLASSES, make_member, make_system

RATE = 16000


def sound(seed, seconds=1.0):
    """Noise and a tone, whose level and pitch depend on the seed."""
    generator, time = np.random.default_rng(seed), np.arange(round(seconds * RATE)) / RATE
    tone = 0.5 * np.sin(2 * np.pi * generator.uniform(200, 6000) * time)
    return tone + 10 ** generator.uniform(-3, -1) * generator.standard_normal(len(time))


@pytest.fixture(scope="module")
def system():
    members = make_member(features="board"), make_member("cnn2d_7", "mfcc13-static-16k", seed=1)
    return make_system(*members, combination=Combination("weighted", (3, 1)))


@pytest.fixture(scope="module")
def model(system, tmp_path_factory):
    return export(system, precision="float32", output=tmp_path_factory.mktemp("model") / "model.tflite").path


@pytest.fixture(scope="module")
def audio(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audio")
    for index in range(70):  # several batches
        soundfile.write(folder / f"café '{index}'.wav", sound(index, 0.6 + index / 70), RATE)
    return folder


@pytest.mark.parametrize("workers", [1, 3])
def test_a_system_and_its_file_predict_as_training_scored(system, model, audio, workers, tmp_path):
    system.save(tmp_path / "saved")
    expected = system.predict_clips(find_clips(audio))
    assert expected.probabilities.std(axis=0).min() > 1e-3
    for source in (system, tmp_path / "saved", model):
        table = predict(source, audio, workers=workers)
        assert (table.filenames, table.classes) == (expected.filenames, CLASSES)
        np.testing.assert_allclose(table.probabilities, expected.probabilities, atol=1e-4)


def test_the_command_writes_or_prints(system, model, audio, tmp_path, cli):
    system.save(tmp_path / "system")
    first, second = audio / "café '1'.wav", audio / "café '2'.wav"
    (tmp_path / "list.csv").write_text(f"filename\n{second}\n", encoding="utf-8")
    outcome = cli("predict", tmp_path / "system", first, tmp_path / "list.csv", "-o", tmp_path / "table.csv", "--json")
    assert (outcome.status, outcome.json["clips"]) == (0, 2)
    table = Predictions.read(tmp_path / "table.csv")
    printed = cli("predict", model, first, "--json").json["predictions"][0]
    np.testing.assert_allclose(printed["probabilities"], table.probabilities[0], atol=1e-4)
    assert f"café '1'.wav  {printed['label']}" in cli("predict", model, first).stdout
    assert cli("predict", model, first, "-o", tmp_path / "list.csv").status == 2


def test_a_long_recording_is_heard_whole(model, tmp_path, capfd):
    parts = [sound(seed) for seed in range(3)]
    for index, part in enumerate(parts):
        soundfile.write(tmp_path / f"{index}.wav", part, RATE)
    soundfile.write(tmp_path / "long.wav", np.concatenate(parts), RATE)
    alone = predict(model, *(tmp_path / f"{index}.wav" for index in range(3))).probabilities

    timeline = predict(model, tmp_path / "long.wav", timeline=True)
    assert timeline.filenames == ("long.wav#t=0,1", "long.wav#t=1,2", "long.wav#t=2,3")
    np.testing.assert_allclose(timeline.probabilities, alone, atol=1e-6)
    overlapping = predict(model, tmp_path / "long.wav", timeline=True, hop=0.8)
    assert [name.partition("=")[2] for name in overlapping.filenames] == ["0,1", "0.8,1.8", "1.6,2.6", "2,3"]

    mixed = predict(model, tmp_path / "1.wav", tmp_path / "long.wav")
    np.testing.assert_allclose(mixed.probabilities, [alone[1], alone.mean(axis=0)], atol=1e-6)
    assert "--timeline" in capfd.readouterr().err


def test_the_end_of_a_clip_that_is_a_little_too_long_is_heard(model, tmp_path):
    clip = np.concatenate([sound(0), sound(1, 0.4)])
    for name, samples in (("whole", clip), ("start", clip[:RATE]), ("end", clip[-RATE:])):
        soundfile.write(tmp_path / f"{name}.wav", samples, RATE)
    whole, start, end = predict(model, *(tmp_path / f"{name}.wav" for name in ("whole", "start", "end"))).probabilities
    assert abs(start - end).max() > 1e-3
    np.testing.assert_allclose(whole, (start + end) / 2, atol=1e-6)


@pytest.mark.parametrize("kind", ["sigmoid", "softmax"])
def test_a_file_that_gives_probabilities_gets_no_softmax(model, audio, tmp_path, kind):
    draft, clip = Draft(model.read_bytes()), audio / "café '1'.wav"
    metadata = Metadata.from_bytes(read_graph(model).metadata[ENTRY_NAME])
    with predictors.open_predictor(model) as predictor:
        logits = predictor.run([front_end.features_of(clip)[None] for front_end in predictor.front_ends])
    last = draft.add_tensor("last", draft.shape(draft.graph.outputs[0]))
    operator = ("LOGISTIC", None) if kind == "sigmoid" else ("SOFTMAX", schema.SoftmaxOptionsT())
    if operator[1]:
        operator[1].beta = 1
    draft.operators.append(draft.make_operator(operator[0], [draft.graph.outputs[0]], last, operator[1]))
    draft.graph.outputs = [last]
    (tmp_path / "m.tflite").write_bytes(draft.to_bytes({ENTRY_NAME: replace(metadata, output=kind).to_bytes()}))
    expected = expit(logits) if kind == "sigmoid" else softmax(logits, axis=1)
    np.testing.assert_allclose(predict(tmp_path / "m.tflite", clip).probabilities, expected, atol=1e-5)


def test_devices_go_to_their_own_models(model, audio, tmp_path, cli):
    special = make_system(make_member(features="board", seed=5))
    special.save(tmp_path / "special")
    files = [audio / f"café '{index}'.wav" for index in range(4)]
    rows = "".join(f"{file}\t{device}\n" for file, device in zip(files, ("a", "B", "unknown", "b"), strict=True))
    (tmp_path / "list.csv").write_text(f"filename\tsource_label\n{rows}", encoding="utf-8")
    route = ("--for-device", f"b={tmp_path / 'special'}")
    found = cli("predict", model, tmp_path / "list.csv", *route, "--json").json["predictions"]
    general, own = (predict(source, *files).probabilities for source in (model, special))
    np.testing.assert_allclose(
        [row["probabilities"] for row in found], [general[0], own[1], general[2], own[3]], atol=1e-4
    )
    assert "which device" in cli("predict", model, files[0], *route).stderr


def test_a_timeline_holds_little_of_the_recording(model, tmp_path):
    recording = np.tile(sound(0).astype(np.float32), 900)
    soundfile.write(tmp_path / "night.wav", recording, RATE)
    tracemalloc.start()
    try:
        assert len(predict(model, tmp_path / "night.wav", timeline=True, workers=1).filenames) == 900
        assert tracemalloc.get_traced_memory()[1] < recording.nbytes / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("saved", [False, True])
def test_neither_a_file_nor_a_system_needs_a_framework(system, model, audio, tmp_path, saved):
    if saved:
        system.save(model := tmp_path / "system")
    script = "import sys, lowasc.inference as i; i.predict(*sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, model, audio / "café '1'.wav"]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert ("onnxruntime" if saved else "ai_edge_litert") in modules
    assert not {"torch", "tensorflow", "onnx", "sklearn"}.intersection(modules)


def test_a_light_install_runs_a_system_on_litert(system, audio, tmp_path, monkeypatch):
    system.save(tmp_path / "system")
    expected = predict(tmp_path / "system", audio / "café '1'.wav").probabilities
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setitem(sys.modules, "torch", None)
    np.testing.assert_allclose(predict(tmp_path / "system", audio / "café '1'.wav").probabilities, expected, atol=1e-4)


def test_a_shipped_name_wins_over_a_data_folder_of_that_name(model, tmp_path, monkeypatch):
    monkeypatch.setattr(predictors, "SHIPPED_MODELS", model.parent)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()
    assert locate_model("model") == model
    with pytest.raises(InputError, match="the shipped models are model"):
        locate_model("other")


def test_bad_input_is_named_and_nothing_is_written(model, audio, tmp_path, cli):
    (tmp_path / "broken.wav").write_bytes(b"RIFF....")
    (tmp_path / "cut.tflite").write_bytes(model.read_bytes()[:3000])
    (tmp_path / "bare.tflite").write_bytes(Draft(model.read_bytes()).to_bytes())
    for arguments, cause in [
        ((model, audio, tmp_path / "broken.wav"), "broken.wav"),
        ((tmp_path / "cut.tflite", audio), "cut.tflite"),
        ((tmp_path / "bare.tflite", audio), "which classes and features"),
        ((audio, audio), "not a lowasc system"),
        ((model, audio, "--hop", 0), "positive"),
        ((model, audio, "--timeline", "--hop", 1e-9), "windows"),
    ]:
        outcome = cli("predict", *arguments, "-o", tmp_path / "table.csv")
        assert outcome.status == 2
        assert cause in outcome.stderr
    assert not (tmp_path / "table.csv").exists()
