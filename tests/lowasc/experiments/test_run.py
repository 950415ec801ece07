import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import soundfile
from filelock import FileLock

from lowasc.data import load_dataset
from lowasc.data.synthetic import synthesise_scenes
from lowasc.errors import InputError
from lowasc.experiments import Run, run
from lowasc.experiments.executors import on_this_machine
from lowasc.experiments.jobs import jobs_of
from lowasc.experiments.recipe import read_recipe
from lowasc.fusion import FusionResult
from lowasc.predictions import Predictions
from lowasc.system import System
from lowasc.training import plan_training

RECIPES = Path(__file__).parents[3] / "recipes"
GRID = '[[systems]]\nmodels = "cnn2d_7"\nepochs = 1\n'


@pytest.fixture
def recipe(tiny_scenes, tmp_path):
    def write(text, data=tiny_scenes):
        (tmp_path / "sweep.toml").write_text(f"data = '{data}'\n{text}", encoding="utf-8")
        return tmp_path / "sweep.toml"

    return write


def statuses(record):
    return {entry.name: entry.status for entry in record.entries}


def written(folder):
    return {path.parent.name: path.stat().st_mtime_ns for path in folder.glob("*/*/.lowasc-files.json")}


def test_a_recipe_goes_from_a_grid_to_a_submission(recipe, tmp_path, cli):
    scenes = synthesise_scenes(tmp_path / "scenes", locations=3, clips_per_location=2, evaluation_clips=5)
    rows = "".join(f"audio/{number}.wav\t{'a' if number else 'unknown'}\n" for number in range(5))
    (scenes / "evaluation" / "devices.csv").write_text("filename\tdevice_id\n" + rows)
    text = """
        rules = "dcase2025"
        [[systems]]
        name = "small"
        models = ["cnn2d_7", "baseline:width=64"]
        features = ["logmel", {name = "logmel", bands = 20}]
        epochs = 2
        [[systems]]
        name = "pupil"
        models = "cnn2d_7"
        epochs = 1
        teacher = "ensemble"
        [[fusions]]
        members = "small"
        [[exports]]
        systems = "pupil"
        precisions = "int8"
        firmware = "portable"
        [submission]
        systems = [{a = "pupil", unknown = "ensemble"}]
        evaluation = "scenes/evaluation/devices.csv"
    """
    outcome = cli("run", recipe(text, scenes), "--workers", 1, "--json")
    folder = tmp_path / "sweep-run"
    dropped = [entry["name"] for entry in outcome.json["entries"] if entry["status"] != "finished"]
    assert (outcome.status, len(dropped), all("width=64" in name for name in dropped)) == (0, 2, True), outcome.stderr
    assert len(FusionResult.load(folder / "fusions" / "ensemble").candidates) == 2
    assert System.load(folder / "systems" / "pupil-cnn2d_7").members[0].training.settings["distilled"]
    assert (folder / "exports" / "pupil-cnn2d_7+int8+portable" / "firmware" / "src" / "model.h").is_file()
    assert len(Predictions.read(folder / "submission.output.csv").filenames) == 5


def test_only_new_changed_or_lost_work_is_done(recipe, tiny_scenes, tmp_path):
    scenes, folder = shutil.copytree(tiny_scenes, tmp_path / "scenes"), tmp_path / "sweep-run"

    def redone(text):
        before = written(folder)
        assert not run(recipe(text + "\n[[fusions]]", scenes), workers=1).failed
        return {name for name, time in written(folder).items() if before.get(name) != time}

    assert redone(GRID) == {"cnn2d_7", "ensemble"}
    assert redone(GRID) == set()
    assert redone(GRID + "seeds = [0, 1]") == {"cnn2d_7-seed1", "ensemble"}
    (folder / "systems" / "cnn2d_7" / "weights.safetensors").unlink()
    assert redone(GRID + "seeds = [0, 1]") == {"cnn2d_7"}
    assert redone(GRID + "settings = {mixup = 0}") == {"cnn2d_7", "ensemble"}
    soundfile.write(min((scenes / "audio").iterdir()), [0.1] * 44100, 44100)
    assert redone(GRID + "settings = {mixup = 0}") == {"cnn2d_7", "ensemble"}


def test_a_failed_system_loses_only_what_needs_it(recipe, cli):
    text = """
        [[systems]]
        name = "wild"
        models = "cnn2d_10"
        settings = {learning_rate = 1e30, optimiser = "sgd"}
        [[fusions]]
        [[exports]]
        systems = "wild"
    """
    outcome = cli("run", recipe(GRID + text), "--workers", 1, "--json")
    expected = {
        "cnn2d_7": "finished",
        "wild-cnn2d_10": "failed",
        "ensemble": "finished",
        "wild-cnn2d_10+tflite": "failed",
    }
    assert (outcome.status, statuses(Run(**outcome.json))) == (1, expected)
    assert "diverged" in outcome.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GRID + "epoks = 3", "did you mean 'epochs'"),
        (GRID + "seeds = [-1]", "seeds"),
        (GRID + 'features = "logmell"', "logmell"),
        (GRID + 'teacher = "nobody"', "unknown system 'nobody'"),
        (GRID + 'teacher = "cnn2d_7"', "in a circle"),
        (GRID + 'device = "z"', "device 'z'"),
        (GRID + GRID, "names two things"),
        (GRID + '[[systems]]\nmodels = ["cnn2d_77", "gmm:parts=3"]', r"(?s)cnn2d_77.*parts"),
        (GRID + '[[systems]]\nmodels = "gmm"\n[[exports]]\nsystems = "gmm"\nprecisions = "int8"', "only in float16"),
        (
            GRID + '[[systems]]\nmodels = "gmm"\n[[fusions]]\n[[exports]]\nsystems = "ensemble"\nprecisions = ["int8"]',
            "member gmm can ship only",
        ),
        (GRID + '[[exports]]\nsystems = "cnn2d_7"\nfirmware = "tflite-micro"', "cannot run float16"),
        ('[[systems]]\nmodels = "fcnn:groups=Absent.csv"', "there is no .*Absent.csv"),
        (GRID + "settings = {mixup = []}", "empty list"),
        (GRID + '[submission]\nsystems = "cnn2d_7"\nevaluation = "absent"', "there is no .*absent"),
        (GRID + '[submission]\nsystems = "cnn2d_7"\nevaluation = "."', "about"),
        ('rules = "dcase2019"\n' + GRID, "dcase2019"),
        ("[[systems]\n", "not valid TOML.*line 2"),
        (GRID + f"seeds = {list(range(10_001))}", "limit"),
    ],
    ids=lambda value: value[-24:],
)
def test_mistakes_are_named_before_any_work(recipe, tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"(?s)sweep\.toml.*{cause.removeprefix('(?s)')}"):
        run(recipe(text))
    assert not (tmp_path / "sweep-run").exists()


def test_a_recipe_as_people_type_it_means_the_same(recipe):
    clean = jobs_of(read_recipe(recipe('all_data = true\n[[systems]]\nmodels = ["gmm"]\nseeds = [1]')))
    assert jobs_of(read_recipe(recipe('All-Data = true\r\n\r\n[System]\r\nModel = " GMM"\r\nseed = "1"'))) == clean


def test_lists_of_settings_are_axes_of_the_grid(recipe):
    jobs = jobs_of(read_recipe(recipe(GRID + "settings = {mixup = [0, 0.5], roll = 0, decay = ['none', 'linear']}")))
    assert [job.name for job in jobs][:2] == ["cnn2d_7-mixup=0-decay=none", "cnn2d_7-mixup=0-decay=linear"]
    assert (len(jobs), jobs[-1].options["settings"]) == (4, {"mixup": 0.5, "roll": 0, "decay": "linear"})
    jobs = jobs_of(read_recipe(recipe(GRID + "settings = [{}, {mixup = 0}]")))
    assert [job.name for job in jobs] == ["cnn2d_7", "cnn2d_7-mixup=0"]


def test_a_model_and_its_teachers_may_be_files_beside_the_recipe(recipe, tmp_path):
    text = """[[systems]]
        models = "Net.py:Net:width=2"
        teacher = "chosen"
        teacher_file = ["Big.onnx:sample_rate=32000", "Teach.py:hear", "out.csv"]
        [[systems]]"""
    chosen, pupil = jobs_of(read_recipe(recipe(text)))
    assert (chosen.options["model"], pupil.needs) == (None, ("chosen",))
    assert pupil.options["model"] == f"{tmp_path}/Net.py:Net:width=2"
    assert pupil.options["teacher"][1:3] == [f"{tmp_path}/Big.onnx:sample_rate=32000", f"{tmp_path}/Teach.py:hear"]
    assert [file.name for file in pupil.files] == ["Net.py", "Big.onnx", "Teach.py", "out.csv"]


def test_a_groups_file_lies_beside_the_recipe_and_an_edit_trains_again(recipe, tiny_scenes, tmp_path):
    first, *others = load_dataset(tiny_scenes).classes
    path = recipe('[[systems]]\nmodels = "fcnn:width=4,groups=My Groups.csv"\nepochs = 1\nrules = "none"')
    for group in ("one", "other"):
        rows = f"label,group\n{first},{group}\n" + "".join(f"{name},rest\n" for name in others)
        (tmp_path / "My Groups.csv").write_text(rows)
        (entry,) = run(path, workers=1).entries
        assert System.load(tmp_path / "sweep-run" / entry.path).members[0].model.options["groups"][0] == group


@pytest.mark.parametrize("limit", [None, 1])
def test_a_dask_worker_has_the_cores_that_its_user_allows(limit, tmp_path):
    script = f"""if __name__ == "__main__":
        from distributed import LocalCluster
        from lowasc.experiments.executors import on_cluster

        def threads():
            import torch
            return torch.get_num_threads()

        settings = dict(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
        with LocalCluster(**settings, local_directory={str(tmp_path)!r}) as cluster:
            with on_cluster(cluster.scheduler_address) as submit:
                print(submit(threads).result())
    """
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    environment |= {"OMP_NUM_THREADS": str(limit)} if limit else {}
    found = int(subprocess.check_output([sys.executable, "-c", script], env=environment))
    assert (found == 1) == (limit == 1 or len(os.sched_getaffinity(0)) == 1)


def test_a_folder_that_is_not_free_is_refused(recipe, tmp_path):
    with pytest.raises(InputError, match="not a run of lowasc"):
        run(recipe(GRID), output=tmp_path)
    with FileLock(tmp_path / "busy" / ".lock"), pytest.raises(InputError, match="another run"):
        run(recipe(GRID), output=tmp_path / "busy")


def test_local_processes_give_the_results_of_one(recipe, tmp_path):
    path = recipe(GRID + "seeds = [0, 1]")
    assert not any(run(path, workers=count, output=tmp_path / str(count)).failed for count in (1, 2))
    one, two = (Predictions.read(tmp_path / count / "systems/cnn2d_7-seed1/test.output.csv") for count in "12")
    assert one.probabilities == pytest.approx(two.probabilities, abs=1e-3)


def test_a_killed_process_fails_its_own_job_alone():
    with on_this_machine(2) as submit:
        killed, *others = submit(os._exit, 9), *(submit(abs, -number) for number in range(3))
        assert "was killed" in str(killed.exception())
        assert [future.exception() for future in others] == [None] * 3


def test_a_cluster_finishes_although_a_worker_is_killed(recipe, tmp_path):
    from distributed import Client, LocalCluster

    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**settings, local_directory=tmp_path / "dask") as cluster, Client(cluster) as client:
        processes, killed = client.run(os.getpid), []

        def kill_a_busy_worker():
            for _ in range(1200):
                if busy := [worker for worker, tasks in client.processing().items() if tasks]:
                    time.sleep(0.5)
                    killed.append(client.processing()[busy[0]])
                    return os.kill(processes[busy[0]], signal.SIGKILL)
                time.sleep(0.05)

        killer = threading.Thread(target=kill_a_busy_worker)
        killer.start()
        record = run(recipe(GRID + "seeds = [0, 1, 2]\n[[fusions]]"), scheduler=cluster.scheduler_address)
        killer.join()
    assert killed[0]
    assert list(statuses(record).values()) == ["finished"] * 4
    assert len(FusionResult.load(tmp_path / "sweep-run" / "fusions" / "ensemble").candidates) == 3


def test_ding_recipe_plans_every_row_within_the_budget():
    jobs = jobs_of(read_recipe(RECIPES / "ding.toml"))
    plans = [plan_training(job.options["model"], classes=10, clip_seconds=10) for job in jobs if job.kind == "system"]
    assert [plan.precision for plan in plans] == ["float16"] * 18
    assert len(jobs[-1].options["systems"]) == 4


def test_student_recipe_runs(tiny_scenes, tmp_path):
    text = (RECIPES / "dsm-student.toml").read_text().replace("[[systems]]", "[[systems]]\nepochs = 2")
    (tmp_path / "quick.toml").write_text(text.replace('["taught", "alone"]', '"taught"'))
    record = run(tmp_path / "quick.toml", data=tiny_scenes, output=tmp_path / "run", workers=1)
    assert list(statuses(record).values()) == ["finished"] * 4, record
