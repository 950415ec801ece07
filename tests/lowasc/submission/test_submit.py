import hashlib
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from safetensors.numpy import save_file

from lowasc.audit import audit
from lowasc.data import load_dataset
from lowasc.data.evaluation import evaluate
from lowasc.data.scenes import SCENES
from lowasc.data.synthetic import synthesise_scenes
from lowasc.errors import CheckError, InputError
from lowasc.export import export
from lowasc.inference import predict
from lowasc.predictions import Predictions
from lowasc.submission import Model, check_submission, submit, validate
from lowasc.submission.forms import DEVICES, FORMS
from lowasc.submission.subsets import check_subset
from lowasc.system import System
from tests.lowasc.export.systems import make_member
from tests.lowasc.submission.samples import ABOUT, random_table, write_dense_model

NAMES = [f"audio/{number}.wav" for number in range(20)]


def read_zip(path, number=1):
    """A system's meta.yaml and tables."""
    with zipfile.ZipFile(path) as archive:
        meta, *tables = (name for name in archive.namelist() if f"_{number}/" in name)
        return yaml.safe_load(archive.read(meta)), [Predictions.read(archive.extract(name, "out")) for name in tables]


@pytest.fixture(scope="module")
def int8_file(tmp_path_factory):
    system = System(SCENES, (make_member(classes=SCENES),))
    return export(system, precision="int8", output=tmp_path_factory.mktemp("export") / "model.tflite").path


@pytest.mark.parametrize(
    ("year", "rows", "stem", "suffixes"),
    [
        (2020, 8_640, "Lastname_INST/task1/Lastname_INST_task1b_1/Lastname_INST_task1b_1", [""]),
        (2021, 7_920, "Lastname_INST/task1/Lastname_INST_task1a_1/Lastname_INST_task1a_1", [""]),
        (2022, 118_800, "task1/Lastname_INST_task1_1/Lastname_INST_task1_1", [""]),
        (2023, 118_800, "task1/Lastname_INST_task1_1/Lastname_INST_task1_1", [""]),
        (
            2024,
            135_730,
            "task1/Lastname_INST_task1_1/Lastname_INST_task1_1",
            [f".split_{n}" for n in (5, 10, 25, 50, 100)],
        ),
    ],
)
def test_a_full_size_submission_of_each_year(int8_file, year, rows, stem, suffixes):
    form = FORMS[f"dcase{year}"]
    model = Model(int8_file, random_table([f"{number}.wav" for number in range(rows)], form.classes))
    submit(dict.fromkeys(form.subsets, model) or model, rules=form.name, about="about.yaml", output="entry.zip")
    with zipfile.ZipFile("entry.zip") as archive:
        assert archive.namelist() == [f"{stem}.meta.yaml", *(f"{stem}.output{suffix}.csv" for suffix in suffixes)]
        assert archive.read(archive.namelist()[-1]).count(b"\n") == rows + 1
    if year <= 2022:  # `submit` validates all it builds, so this need not be repeated for the longest
        assert validate("entry.zip", rules=form.name).valid


def test_a_system_predicts_from_the_file_that_was_audited(cli, short_lists):
    scenes = synthesise_scenes(
        "scenes", locations=4, clips_per_location=9, devices=DEVICES, unseen_devices=(), evaluation_clips=20
    )
    System(SCENES, (make_member(classes=SCENES),)).save("system")
    data = ("--evaluation", "scenes/evaluation", "--development", scenes)
    outcome = cli("submit", "system", "--rules", "dcase2022", "--about", "about.yaml", *data, "-o", "x.zip", "--json")
    assert outcome.status == 0, outcome.stderr
    file = export("system", precision="int8", output="same.tflite").path
    assert outcome.json["systems"][0]["sha256"] == [hashlib.sha256(file.read_bytes()).hexdigest()]

    meta, (table,) = read_zip("x.zip")
    expected = predict(file, "scenes/evaluation").aligned(table.filenames, SCENES)
    np.testing.assert_array_equal(table.probabilities, expected.probabilities)
    verdict, complexity = audit(file, rules="dcase2022"), meta["system"]["complexity"]
    assert (complexity["macs"], complexity["memory_use"]) == (verdict.macs, verdict.ram_bytes)
    test = [clip for clip in load_dataset(scenes).clips if clip.split == "test"]
    scores, results = evaluate(predict(file, *test), test), meta["results"]["development_dataset"]
    assert results["overall"] == pytest.approx(
        {"accuracy": 100 * scores.accuracy, "logloss": scores.log_loss}, abs=0.01
    )
    assert results["device_wise"]["s6"]["logloss"] == pytest.approx(scores.by_device["s6"].log_loss, abs=1e-3)
    assert meta["system"]["description"]["input_sampling_rate"] == "44.1kHz"

    System(SCENES, (make_member(classes=SCENES),), clips={"train": tuple(test)}).save("system")
    outcome = cli("submit", "system", "--about", "about.yaml", *data, "-o", "x.zip")
    assert "learnt from the development test clips" in outcome.stderr
    assert read_zip("x.zip")[0]["results"]["development_dataset"]["overall"] is None


def test_two_systems_of_2024_from_outside_tables(cli, short_lists):
    arguments = []
    for seed, subset in enumerate([100, 5, 10, 25, 50] * 2):
        random_table(NAMES[::-1], SCENES[::-1], seed).write(f"{seed}.csv")
        arguments += [f"{subset}=model.onnx{'+model.onnx' * (seed == 7)}", "--table", f"{seed}.csv"]
    assert cli("submit", *arguments, "--rules", "dcase2024", "--about", "about.yaml", "-o", "x.zip").status == 0
    meta, tables = read_zip("x.zip", 2)
    assert meta["system"]["complexity"] == {"total_model_size": 8000, "total_parameters": 2000, "macs": 2000}
    for table, seed in zip(tables, (6, 7, 8, 9, 5), strict=True):
        np.testing.assert_array_equal(table.probabilities, Predictions.read(f"{seed}.csv").probabilities[::-1, ::-1])
    outcome = cli("submit", *arguments[:12], "--rules", "dcase2024", "--about", "about.yaml", "-o", "x.zip")
    assert outcome.status == 2 and "none is given for split_50" in outcome.stderr


def test_2025_sends_each_clip_to_its_devices_model(cli):
    devices = ["a", "unknown", "s1", "b"] * 5
    rows = "".join(f"{name}\t{device}\n" for name, device in zip(NAMES, devices, strict=True))
    Path("fold1_test.csv").write_text("filename\tdevice_id\n" + rows)
    write_dense_model("large.onnx", 3000)  # each fits by itself, and two together would not
    own, general = random_table(NAMES, SCENES, 1), random_table(NAMES, SCENES, 2)
    models = {"a": Model("large.onnx", own), "unknown": Model("large.onnx", general)}
    submit(models, rules="dcase2025", evaluation="fold1_test.csv", output="output.csv")
    expected = np.where(np.equal(devices, "a")[:, None], own.probabilities, general.probabilities)
    np.testing.assert_array_equal(Predictions.read("output.csv").probabilities, expected)
    assert cli("validate", "output.csv", "--rules", "dcase2025", "--clips", "fold1_test.csv").status == 0
    with pytest.raises(InputError, match="no model is given for the device b, s1, unknown"):
        submit({"a": models["a"]}, rules="dcase2025", evaluation="fold1_test.csv", output="output.csv")


def test_2025_scores_the_development_clips_by_their_devices_models():
    devices, labels = ["a", "s4"] * 10, [SCENES[number // 2] for number in range(20)]
    rows = "".join("\t".join(row) + "\n" for row in zip(NAMES, labels, devices, strict=True))
    Path("clips.csv").write_text("filename\tscene_label\tsource_label\n" + rows)
    right, wrong = (Predictions(NAMES, SCENES, np.eye(10)[np.arange(20) // 2 - shift]) for shift in (0, 1))
    models = {"a": Model("model.onnx", right, right), "unknown": Model("model.onnx", wrong, wrong)}
    result = submit(models, rules="dcase2025", evaluation="clips.csv", development="clips.csv", output="output.csv")
    assert {model.part: model.accuracy for model in result.systems} == {"a": 1, "unknown": 0, "all devices": 0.5}


def test_a_system_that_left_its_subset_is_refused(tiny_scenes):
    train = tuple(clip for clip in load_dataset(tiny_scenes).clips if clip.split == "train")
    system = System(SCENES, (make_member(classes=SCENES),), clips={"train": train})
    check_subset("whole", system, 100, tiny_scenes)
    for development in (tiny_scenes, tiny_scenes / "evaluation_setup" / "fold1_evaluate.csv"):
        with pytest.raises(CheckError, match="outside the 25 % subset"):
            check_subset("whole", system, 25, development)
    many = tuple(replace(train[0], name=f"{number}.wav") for number in range(6981))
    with pytest.raises(CheckError, match="subset has 6,980"):
        check_subset("many", replace(system, clips={"train": many}), 5, None)
    with pytest.raises(CheckError, match="outside the 25 % subset"):
        submit(system, rules="dcase2025", evaluation=tiny_scenes, development=tiny_scenes, output="output.csv")


def test_the_entrants_text_stays_text(short_lists):
    name = 'No: "quotes", é, <b> */ #1\nlabel: x'
    text = ABOUT.replace("Firstname", "No").replace("Short", "1.10").replace("Institute", "012")
    Path("about.yaml").write_text(text.replace("A system", yaml.safe_dump(name, default_style='"').strip()))
    submit(Model("model.onnx", random_table(NAMES, SCENES)), about="about.yaml", output="x.zip")
    found = read_zip("x.zip")[0]["submission"]
    assert (found["name"], found["abbreviation"], found["authors"][0]["firstname"]) == (name, "1.10", "No")
    assert found["authors"][0]["affiliation"]["institute"] == "012"


def test_what_breaks_the_rules_is_refused_and_nothing_is_written(cli, short_lists):
    table = random_table(NAMES, SCENES)
    table.write("table.csv")
    write_dense_model("large.onnx", 3300)
    outcome = cli("submit", "large.onnx", "--table", "table.csv", "--about", "about.yaml", "-o", "x.zip")
    assert outcome.status == 1 and "over the budget" in outcome.stderr
    options = {"about": "about.yaml", "output": "x.zip"}
    with pytest.raises(CheckError, match="not int8"):
        submit(Model("model.onnx", table), rules="dcase2022", **options)
    with pytest.raises(InputError, match="1 to 4 systems"):
        submit(*[Model("model.onnx", table)] * 5, **options)
    with pytest.raises(InputError, match="energy_consumption` for system 2"):
        submit(*[Model("model.onnx", table)] * 2, rules="dcase2023", **options)
    with pytest.raises(InputError, match=r"19\.wav"):
        submit(Model("model.onnx", random_table(NAMES[:-1], SCENES)), **options)
    with pytest.raises(InputError, match="has 21 rows"):
        submit(Model("model.onnx", random_table([*NAMES, "20.wav"], SCENES)), **options)
    assert not list(Path().glob("*x.zip*"))


def test_the_entrant_gives_the_macs_that_weights_alone_do_not_show(short_lists):
    save_file({"dense.weight": np.ones((10, 100), np.float16)}, "weights.safetensors")
    models = dict.fromkeys((5, 10, 25, 50, 100), Model("weights.safetensors", random_table(NAMES, SCENES)))
    options = {"about": "about.yaml", "output": "x.zip", "rules": "dcase2024"}
    with pytest.raises(InputError, match="does not show its macs"):
        submit(models, **options)
    Path("about.yaml").write_text(ABOUT + "    macs: 30000001\n")
    with pytest.raises(CheckError, match="over the budget"):
        submit(models, **options)
    Path("about.yaml").write_text(ABOUT + "    macs: 30000000\n")
    assert submit(models, **options).systems[0].macs == 30_000_000


def test_a_zip_that_the_entrant_added_to_is_kept(short_lists):
    Path("report.pdf").write_bytes(b"%PDF")
    model = Model("model.onnx", random_table(NAMES, SCENES))
    for report in (None, "report.pdf"):
        submit(model, about="about.yaml", output="x.zip", report=report)
    with zipfile.ZipFile("x.zip", "a") as archive:
        assert archive.namelist()[-1] == "Lastname_INST/task1/Lastname_INST_task1.technical_report.pdf"
        archive.writestr("notes.txt", "mine")
    with pytest.raises(InputError, match="exists"):
        submit(model, about="about.yaml", output="x.zip")


def test_outside_tables_need_no_torch():
    random_table([f"{number}.wav" for number in range(7920)], SCENES).write("table.csv")
    script = (
        "import sys; from lowasc.submission import *;"
        "submit(Model('model.onnx', 'table.csv'), about='about.yaml', output='x.zip');"
        "sys.exit(not validate('x.zip').valid or 'torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_submission_can_be_checked_before_its_systems_exist(short_lists):
    Path("list.csv").write_text("\n".join(["filename", *NAMES]))
    check_submission("untrained", about="about.yaml", evaluation="list.csv")
    Path("list.csv").write_text("\n".join(["filename", *NAMES[1:]]))
    with pytest.raises(InputError, match="is not the evaluation set of dcase2021"):
        check_submission("untrained", about="about.yaml", evaluation="list.csv")
