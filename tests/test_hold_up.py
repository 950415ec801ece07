"""Whole commands under a full disk, a kill, and beside the user's own files."""

import os
import resource
import signal
import subprocess
import sys
import time

import pytest

from lowasc.export import export

COMMANDS = {
    "train": ("train {scenes} --model cnn2d_7 --epochs 1", "system"),
    "export": ("export {system} --precision int8", "model.tflite"),
    "predict": ("predict {model} {scenes}/audio", "table.csv"),
    "firmware": ("firmware {model} --no-self-test", "project"),
    "fuse": ("fuse {system}", "fusion"),
    "submit": ("submit {model} --rules dcase2025 --evaluation {scenes}/audio", "output.csv"),
    "report": ("report {system}", "report.html"),
    "demo": ("demo", "demo"),
}


@pytest.fixture(scope="module")
def inputs(tiny_scenes, tiny_system, tmp_path_factory):
    model = export(tiny_system, precision="int8", output=tmp_path_factory.mktemp("model") / "model.tflite").path
    return {"scenes": tiny_scenes, "system": tiny_system, "model": model}


@pytest.fixture(params=COMMANDS)
def command(request, inputs, tmp_path):
    line, name = COMMANDS[request.param]
    return [word.format(**inputs) for word in line.split()], tmp_path / name


def test_a_full_disk_gives_one_error_and_no_result(cli, command):
    arguments, output = command
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        outcome = cli(*arguments, "-o", output)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (outcome.status, outcome.stderr.count("error:")) == (2, 1), outcome.stderr
    assert {path.name for path in output.parent.rglob("*")} <= {"demo", "run.json"}


def test_the_users_file_stays(cli, command):
    arguments, output = command
    mine = output if output.suffix else output / "notes.txt"
    mine.parent.mkdir(exist_ok=True)
    mine.write_text("mine")
    assert cli(*arguments, "-o", output).status == 2
    assert mine.read_text() == "mine"


def test_a_killed_run_goes_on_and_ends_whole(cli, tiny_scenes, tmp_path):
    recipe, folder = tmp_path / "sweep.toml", tmp_path / "sweep-run"
    recipe.write_text(f"data = '{tiny_scenes}'\n[[systems]]\nmodels = 'cnn2d_7'\nepochs = 2\nseeds = [0, 1, 2, 3]")
    with subprocess.Popen([sys.executable, "-m", "lowasc", "run", recipe, "--workers", "1"]) as process:
        while process.poll() is None and not (folder / ".finished" / "cnn2d_7").exists():
            time.sleep(0.01)
        os.kill(process.pid, signal.SIGKILL)
    assert process.returncode == -signal.SIGKILL
    outcome = cli("run", recipe, "--workers", 1, "--json")
    assert [entry["status"] for entry in outcome.json["entries"]] == ["finished"] * 4
    assert 0 < outcome.stderr.count("Classes:") < 4
