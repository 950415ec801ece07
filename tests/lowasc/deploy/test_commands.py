"""`lowasc firmware` and `lowasc emulate`, from a system or a file to the answer that Python gives."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from ai_edge_litert import schema_py_generated as schema
from tflite_micro.python.tflite_micro import runtime

from firmware_export.flatbuffer import add_buffer, pack_model, unpack_model
from firmware_export.graph import read_graph
from firmware_export.metadata import ENTRY_NAME, Metadata
from lowasc.combine import Combination
from lowasc.deploy import ProjectListener, emulate, firmware
from lowasc.export import export
from lowasc.features import Normalisation, describe_input, front_end_named
from lowasc.inference import detect, predict, predictors
from tests.firmware_export.graphs import ARM_TOOLS, Model, draw_inputs, run_litert, run_micro
from tests.lowasc.export.systems import CLASSES, make_member, make_system
from tests.lowasc.export.test_systems import make_mixture_member


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A system, its int8 file, an M4 project and 1 s and 2.5 s of audio."""
    folder = tmp_path_factory.mktemp("deploy")
    make_system().save(folder / "system")
    export(folder / "system", output=folder / "model.tflite", precision="int8")
    firmware(folder / "model.tflite", output=folder / "project", target="cortex-m4", self_test=False)
    time = np.arange(110_250) / 44100
    waveform = np.random.default_rng(0).normal(0, 0.01, time.size) + 0.2 * np.sin(3000 * time**2)
    soundfile.write(folder / "long.wav", waveform, 44100, "PCM_16")
    soundfile.write(folder / "clip.wav", waveform[-44100:], 44100, "PCM_16")
    return folder


def probabilities(decision):
    return list(decision["probabilities"].values())


def test_a_system_compiles_as_int8_and_answers_as_python_does(cli, folder, tmp_path):
    made = cli("firmware", folder / "system", "-o", tmp_path / "project", "--json").json
    assert (made["takes"], made["classes"], made["sample_rate"]) == ("audio", list(CLASSES), 44100)
    result = cli("emulate", tmp_path / "project", "--input", folder / "clip.wav", "--json").json
    expected = predict(folder / "model.tflite", folder / "clip.wav").probabilities[0]
    assert (result["machine"], result["cycles"], result["label"]) == ("host", None, CLASSES[expected.argmax()])
    assert all(isinstance(value, int) for value in result["output"])
    np.testing.assert_allclose(probabilities(result["decisions"][0]), expected, atol=0.01)


def test_the_m4_gives_the_runtime_s_bytes_and_every_cost(require_tools, cli, folder, tmp_path):
    require_tools(*ARM_TOOLS)
    tensor = np.random.default_rng(0).integers(-128, 128, (1, 40, 50, 1), np.int8)
    np.save(tmp_path / "input.npy", tensor)
    result = cli("emulate", folder / "project", "--input", tmp_path / "input.npy", "--clock-mhz", 1, "--json").json
    assert result["output"] == run_micro((folder / "model.tflite").read_bytes(), [tensor[None]])[0].ravel().tolist()
    assert result["instructions"] / 50 < result["costliest_push_instructions"] < result["instructions"] / 2
    assert result["instructions"] < result["cycles"] < 5 * result["instructions"]
    assert 0 < result["wait_cycles"] < result["cycles"] - result["instructions"]
    assert sum(layer["instructions"] for layer in result["layers"]) == pytest.approx(result["instructions"], abs=20)
    assert (result["load"], result["real_time"]) == (pytest.approx(result["cycles"] / 1e6), False)
    assert result["ram_bytes"] == sum(result["memory"].values())


def test_limits_on_ram_and_flash_hold_for_the_built_project(require_tools, folder, tmp_path):
    require_tools(*ARM_TOOLS)
    free = emulate(folder / "project", cycles=False, profile=False)
    limits = {"ram_bytes": free.ram_bytes + 500, "flash_bytes": free.flash_bytes + 4000}
    made = firmware(folder / "model.tflite", output=tmp_path / "p", target="cortex-m4", self_test=False, **limits)
    built = emulate(made.path, cycles=False, profile=False)
    assert all(getattr(built, name) <= limit for name, limit in limits.items())
    assert built.output == free.output


def test_one_more_leading_axis_holds_several_invocations(folder, tmp_path):
    tensors = np.random.default_rng(0).integers(-128, 128, (3, 1, 40, 50, 1), np.int8)
    np.save(tmp_path / "input.npy", tensors)
    result = emulate(folder / "project", tmp_path / "input.npy", machine="host")
    assert result.output == run_micro((folder / "model.tflite").read_bytes(), [tensors])[0].ravel().tolist()
    assert (result.invocations, len(repr(result)) < 200) == (3, True)


def test_a_project_predicts_in_the_place_of_its_model(cli, folder):
    for options in ((), ("--timeline", "--hop", 0.7, "--no-slide")):
        found, expected = (
            cli("predict", folder / name, folder / "long.wav", folder / "clip.wav", *options, "--json").json[
                "predictions"
            ]
            for name in ("project", "model.tflite")
        )
        assert [row["filename"] for row in found] == [row["filename"] for row in expected]
        np.testing.assert_allclose(*([row["probabilities"] for row in rows] for rows in (found, expected)), atol=0.02)


def test_overlapping_decisions_are_each_a_clip_s_own_and_cost_as_much(require_tools, cli, folder, tmp_path):
    require_tools(*ARM_TOOLS)
    options = ("--target", "cortex-m4", "--decision-seconds", 0.5, "--no-slide", "--no-self-test")
    assert (
        "on the last 1 s, every 0.5 s"
        in cli("firmware", folder / "model.tflite", "-o", tmp_path / "p", *options).stdout
    )
    stream = emulate(tmp_path / "p", folder / "long.wav", stream=True, machine="host")
    assert [decision.seconds for decision in stream.decisions] == [1, 1.5, 2, 2.5]
    alone = emulate(folder / "project", folder / "clip.wav", profile=False)
    assert alone.decisions[0].probabilities == pytest.approx(stream.decisions[-1].probabilities, abs=0.01)
    overlapping = emulate(tmp_path / "p", folder / "long.wav", profile=False)
    assert "heard 1 s of the recording's 2.5 s" in overlapping.notes[0]
    assert (alone.real_time, overlapping.load) == (True, pytest.approx(2 * alone.load, rel=0.05))


def test_sliding_firmware_its_timeline_and_its_events_keep_in_step(cli, folder, tmp_path):
    model = Model(seed=5)
    x = model.pool(model.conv(model.input((1, 8, 80, 1)), 4, stride=(2, 2), activation="RELU"), "MAX", (2, 2))
    x = model.conv(model.pool(model.conv(x, 8, gain=2), "AVERAGE", (1, 2)), 8, gain=2)
    edited = unpack_model(
        model.output(model.dense(model.reduce("MEAN", x, [1, 2]), 3, flatten=True, gain=6)).to_bytes()
    )
    unit, entry = np.ones((1, 8), np.float32), schema.MetadataT()
    inputs = (describe_input(front_end_named("board8", clip_seconds=1.6), Normalisation(-unit, unit)),)
    entry.name, entry.buffer = ENTRY_NAME, add_buffer(edited, Metadata(("a", "b", "c"), 2, inputs).to_bytes())
    edited.metadata = [entry]
    (file := tmp_path / "m.tflite").write_bytes(pack_model(edited))
    random = np.random.default_rng(0)
    bursts = random.normal(size=80_000) * np.repeat(10 ** random.uniform(-2.5, -0.7, 20), 4000)
    soundfile.write(audio := tmp_path / "bursts.wav", bursts, 16_000, "PCM_16")
    (rules := tmp_path / "rules.json").write_text('{"format_version": 1, "threshold": 0.34, "decision_seconds": 0.1}')

    printed = cli("firmware", file, "--events", rules, "--no-self-test", "-o", tmp_path / "p").stdout
    assert all(part in printed for part in ("rounded to 0.08 s", "real neighbours", "RAM: about"))
    in_c, in_python = (
        predict(ProjectListener(tmp_path / "p"), audio, timeline=True),
        predict(file, audio, timeline=True, hop=0.1),
    )
    assert in_c.filenames == in_python.filenames
    afresh = predict(file, audio, timeline=True, hop=0.08, slide=False).probabilities[: len(in_c.filenames)]
    errors = [abs(values - in_c.probabilities)[5:-5].mean() for values in (in_python.probabilities, afresh)]
    assert errors[0] < errors[1] / 3
    assert predict(file, audio, timeline=True, hop=1.28).filenames[-1].endswith("#t=3.4,5")
    heard, expected = (
        emulate(tmp_path / "p", audio, stream=True).events,
        detect(ProjectListener(tmp_path / "p"), audio, rules=rules),
    )
    assert heard
    assert [(event.label, pytest.approx(event.start_seconds)) for event in heard] == [
        (e.label, e.detected) for e in expected
    ]


def test_state_that_is_looped_back_lasts_over_the_invocations_of_one_array(cli, tmp_path):
    model = Model(dtype="float32")
    total = model.binary("ADD", model.dense(model.input((1, 4)), 3), model.input((1, 3)))
    (tmp_path / "m.tflite").write_bytes(content := model.output(total, model.dense(total, 2)).to_bytes())
    np.save(tmp_path / "steps.npy", steps := np.random.default_rng(0).normal(size=(5, 1, 4)).astype(np.float32))
    assert (
        "keeps its state" in cli("firmware", tmp_path / "m.tflite", "--loop-back", "auto", "-o", tmp_path / "p").stdout
    )
    state, expected = np.zeros((1, 1, 3), np.float32), []
    for step in steps:
        state, output = run_litert(content, [step[None], state])
        expected += output.ravel().tolist()
    assert cli("emulate", tmp_path / "p", "-i", tmp_path / "steps.npy", "--json").json["output"] == pytest.approx(
        expected, abs=1e-5
    )


@pytest.mark.parametrize(
    ("members", "takes"),
    [
        (lambda: [make_mixture_member()], "audio"),
        (lambda: [make_member(features="logmel64-hop=441"), make_member(), make_mixture_member()], "audio"),
        (lambda: [make_member(features="logmel-hpss")], "features"),
        (lambda: [make_member(), make_member(features="board")], "features"),
    ],
    ids=["gmm", "ensemble", "hpss", "two rates"],
)
def test_other_systems_answer_as_python_does(folder, tmp_path, members, takes):
    members = members()
    combination = Combination("weighted", (0.5, 0.3, 0.2)) if len(members) == 3 else None
    system = make_system(*members, combination=combination)
    made = firmware(system, output=tmp_path / "project")
    assert made.takes == takes
    assert any("takes features, not audio" in note for note in made.notes) == (takes == "features")
    precision = "float16" if members[0].model.kind == "gmm" else "int8"
    assert made.notes[0].startswith(f"as {precision}")
    expected = predict(export(system, output=tmp_path / "m.tflite", precision=precision).path, folder / "clip.wav")
    found = emulate(tmp_path / "project", folder / "clip.wav").decisions[0].probabilities
    np.testing.assert_allclose(list(found.values()), expected.probabilities[0], atol=0.02)
    if takes == "features":
        table = predict(ProjectListener(tmp_path / "project"), folder / "clip.wav")
        np.testing.assert_allclose(table.probabilities[0], list(found.values()), atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "order", "options"),
    [
        ((1, 12, 8, 3), "tbc", ()),
        ((1, 3, 8, 12), "cbt", ()),
        ((1, 8, 8, 3), "btc", ("--time-axis", -2)),
        ((1, 288), "tbc", ()),
        ((1, 240), "tbc", ()),  # which the model reshapes into frames, so that it streams
    ],
)
def test_an_outside_model_gets_its_front_end_from_options(cli, folder, tmp_path, shape, order, options):
    model = Model(dtype="float32")
    x = model.input(shape)
    x = model.conv(model.reshape(x, (1, 10, 8, 3)), 2) if shape == (1, 240) else x
    content = model.output(model.unary("SOFTMAX", model.dense(x, 2, flatten=True))).to_bytes()
    (tmp_path / "m.tflite").write_bytes(content)
    (tmp_path / "names.txt").write_bytes("\ufeffday, or dusk\r\n\r\nnight \r\n".encode())
    mean, deviation = np.random.default_rng(0).uniform(2, 4, (2, 3, 8))
    np.savez(tmp_path / "scaling.npz", mean=mean, deviation=deviation)
    name = "logmel8-deltas-delta_axis=channels"
    options += ("--features", name, "--normalisation", tmp_path / "scaling.npz", "--classes", tmp_path / "names.txt")
    assert cli("firmware", tmp_path / "m.tflite", "-o", tmp_path / "p", "--no-self-test", *options).status == 0
    front_end = front_end_named(name, clip_seconds=0.02 * np.prod(shape) / 24)
    features = (front_end.compute(front_end.read(folder / "clip.wav")) - mean[..., None]) / deviation[..., None]
    expected = run_litert(content, [np.einsum(f"cbt->{order}", features).astype("f4").reshape(1, *shape)])[0].ravel()
    found = emulate(tmp_path / "p", folder / "clip.wav").decisions[0].probabilities
    assert found == pytest.approx({"day, or dusk": expected[0], "night": expected[1]}, abs=1e-4)


def test_the_array_for_tflite_micro_is_lean_and_aligned_inside_and_runs_in_its_arena(cli, folder, tmp_path):
    made = cli("firmware", folder / "system", "--target", "tflite-micro", "-o", tmp_path / "p", "--json").json
    source = (tmp_path / "p/src/model.c").read_text()
    content = bytes(map(int, re.findall(r"\d+", source.partition("BYTES] = {")[2].partition("}")[0])))
    graph, model = read_graph(content), schema.Model.GetRootAs(content)
    assert not graph.metadata
    assert not any(tensor.free_axes for tensor in graph.tensors)
    assert "AddShape" not in (tmp_path / "p/src/model_resolver.h").read_text()
    buffers = [model.Buffers(index).DataAsNumpy() for index in range(1, model.BuffersLength())]
    start = np.frombuffer(content, np.uint8).ctypes.data
    assert {(buffer.ctypes.data - start) % 16 for buffer in buffers} == {0}
    inputs = draw_inputs([graph.tensors[graph.inputs[0]]], cases=1)
    interpreter = runtime.Interpreter.from_bytes(content, arena_size=made["arena_bytes"])
    interpreter.set_input(inputs[0][0], 0)
    interpreter.invoke()
    assert (interpreter.get_output(0) == run_micro((folder / "model.tflite").read_bytes(), inputs)[0]).all()
    assert "needs the TFLite Micro runtime" in cli("emulate", tmp_path / "p").stderr


def test_float16_is_refused_for_tflite_micro_and_runs_in_our_c(cli, folder, tmp_path):
    file = export(folder / "system", output=tmp_path / "half.tflite", precision="float16").path
    refused = cli("firmware", file, "--target", "tflite-micro", "-o", tmp_path / "p")
    assert (refused.status, "as int8" in refused.stderr, (tmp_path / "p").exists()) == (2, True, False)
    firmware(file, output=tmp_path / "p")
    found = emulate(tmp_path / "p", folder / "clip.wav").decisions[0].probabilities
    np.testing.assert_allclose(list(found.values()), predict(file, folder / "clip.wav").probabilities[0], atol=1e-3)


@pytest.mark.parametrize("target", ["portable", "tflite-micro"])
def test_a_project_from_a_copy_of_esc10_credits_its_data(cli, tmp_path, target):
    copy = shutil.copy(predictors.SHIPPED_MODELS / "esc10.tflite", tmp_path / "mine.tflite")
    assert cli("firmware", copy, "--target", target, "--no-self-test", "-o", tmp_path / "p").status == 0
    readme, sources = (
        (tmp_path / "p/README.md").read_text(),
        "".join(map(Path.read_text, tmp_path.glob("p/src/model.*"))),
    )
    assert all(part in text for part in ("Piczak", "creativecommons.org/licenses/by") for text in (readme, sources))


def test_a_shipped_model_is_found_by_name(cli, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(predictors, "SHIPPED_MODELS", folder)
    assert cli("firmware", "model", "-o", tmp_path / "p", "--no-self-test", "--json").json["classes"] == list(CLASSES)


def test_a_project_never_replaces_what_it_is_made_from(cli, folder, tmp_path):
    system = shutil.copytree(folder / "system", tmp_path / "s")
    before = {path: path.read_bytes() for path in system.iterdir()}
    assert cli("firmware", system, "-o", system).status == 2
    assert before == {path: path.read_bytes() for path in system.iterdir()}
    project = shutil.copytree(folder / "project", tmp_path / "p")
    refused = cli("firmware", folder / "model.tflite", "-o", project, "--classes", project / "Makefile")
    assert (refused.status, "Makefile" in refused.stderr) == (2, True)


def test_generating_again_keeps_a_git_repository_and_the_folder_s_mode(require_tools, cli, folder, tmp_path):
    require_tools("git")
    project = shutil.copytree(folder / "project", tmp_path / "p")
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    project.chmod(0o700)
    repository = sorted((project / ".git").rglob("*"))
    assert cli("firmware", folder / "model.tflite", "-o", project, "--no-self-test", "--prefix", "net").status == 0
    assert (sorted((project / ".git").rglob("*")), project.stat().st_mode & 0o777) == (repository, 0o700)
    assert b"src/net.c" in subprocess.check_output(["git", "status", "-uall", "--short"], cwd=project)


def test_without_the_arm_tools_it_runs_on_the_host_and_says_how_to_get_them(cli, folder, monkeypatch):
    find = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if name.startswith("arm-") else find(name))
    printed = cli("emulate", folder / "project").stdout
    assert all(part in printed for part in ("this computer", "arm-none-eabi-gcc", "apt install", "synthetic noise"))
    assert cli("emulate", folder / "project", "--machine", "cortex-m4").status == 2


def test_a_file_is_compiled_and_emulated_without_torch(folder, tmp_path):
    script = """import sys
from lowasc.cli import emulate, firmware
from lowasc.deploy import emulate, firmware
model, clip, output = sys.argv[1:]
firmware(model, output=output, target="tflite-micro")
firmware(model, output=output, self_test=False)
emulate(output, clip)
print(list({"torch", "tensorflow", "librosa", "scipy", "sklearn", "onnxruntime"} & sys.modules.keys()))"""
    arguments = (folder / "model.tflite", folder / "clip.wav", tmp_path / "p")
    assert subprocess.check_output([sys.executable, "-c", script, *arguments], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("firmware {f}/absent -o {t}/p", "no such file"),
        ("firmware {f}/clip.wav -o {t}/p", "clip.wav"),
        ("firmware {f}/model.tflite -o {t}", "did not make"),
        ("firmware {f}/model.tflite -o {t}/p --target z80", "choose from: portable"),
        ("firmware {f}/model.tflite -o {t}/p --prefix ../up", "prefix"),
        ("firmware {f}/model.tflite -o {t}/p --features logmel", "its own front end"),
        ("firmware {f}/model.tflite -o {t}/p --classes a,b", "each of 2 classes"),
        ("firmware {f}/model.tflite -o {t}/p --precision int8", "applies to a system"),
        ("firmware {f}/model.tflite -o {t}/p --loop-back first", "auto, or pairs"),
        ("firmware {f}/model.tflite -o {t}/p --target cortex-m4 --flash 30000", "flash"),
        ("emulate {t}", "has no project.json"),
        ("emulate {t}/newer", "newer lowasc"),
        ("emulate {f}/project --input {t}/transposed.npy", "takes int8 [1, 40, 50, 1]"),
        ("emulate {f}/project --input {t}/large.npy", "int8 cannot store"),
        ("emulate {f}/project --input {t}/absent.wav", "absent.wav"),
        ("emulate {f}/project --clock-mhz 0", "positive"),
    ],
)
def test_bad_input_gets_one_clear_message(cli, folder, tmp_path, line, message):
    np.save(tmp_path / "transposed.npy", np.zeros((50, 40), np.int8))
    np.save(tmp_path / "large.npy", np.full((40, 50), 200))
    (tmp_path / "newer").mkdir()
    (tmp_path / "newer/project.json").write_text(json.dumps({"version": 99}))
    outcome = cli(*(word.format(f=folder, t=tmp_path) for word in line.split()))
    assert (outcome.status, outcome.stdout, len(outcome.stderr.splitlines())) == (2, "", 1)
    assert message in outcome.stderr
