import shutil

import numpy as np
import pytest
import soundfile
import torch

from lowasc.data import load_dataset, read_labels, split_dataset
from lowasc.data.evaluation import evaluate
from lowasc.errors import CheckError, InputError
from lowasc.predictions import Predictions
from lowasc.rules import Rules
from lowasc.system import System
from lowasc.training import PRESETS, checkpoint, loop, plan_training, train

QUICK = {"model": "cnn2d_10", "epochs": 4}


def weights_of(result):
    return torch.cat([tensor.flatten() for tensor in result.system.members[0].classifier.state_dict().values()])


def names(clips):
    return {clip.name for clip in clips}


@pytest.fixture
def no_epochs(monkeypatch):
    monkeypatch.setattr(loop._Run, "epoch", lambda *_: pytest.fail("an epoch was started"))


def test_a_network_learns_the_synthetic_scenes(tiny_system):
    scores = evaluate(tiny_system / "test.output.csv", tiny_system / "test.labels.csv")
    assert scores.accuracy > 0.6
    assert scores.log_loss < np.log(3)


def test_the_command_reports_the_test_split(cli, tiny_scenes, tmp_path):
    result = cli(
        "train", tiny_scenes, "--model", "cnn2d_7", "--epochs", 2, "--set", "Mixup=0", "-o", tmp_path, "--json"
    )
    scores = evaluate(tmp_path / "test.output.csv", tiny_scenes / "evaluation_setup" / "fold1_evaluate.csv")
    assert (result.json["accuracy"], result.json["log_loss"]) == pytest.approx((scores.accuracy, scores.log_loss))
    assert System.load(tmp_path).members[0].training.settings["mixup"] == 0


def test_a_network_learns_in_bfloat16_too(tiny_scenes, monkeypatch):
    monkeypatch.setattr(loop, "has_bfloat16", lambda device: True)
    history = train(tiny_scenes, model="compact:width=4", epochs=12).system.members[0].training.history
    assert history[-1].validation_log_loss < history[0].validation_log_loss


def test_the_default_is_within_its_budget(cli, tiny_scenes, tmp_path):
    result = cli("train", tiny_scenes, "--epochs", 1, "-o", tmp_path, "--json")
    assert (result.json["precision"], result.json["within_budget"]) == ("int8", True)
    assert System.load(tmp_path).members[0].training.name in PRESETS


@pytest.mark.parametrize(("seconds", "lengths"), [(0.5, [25, 25, 25, None]), (2, [None] * 4)])
def test_crops_give_way_to_whole_clips(tiny_scenes, monkeypatch, seconds, lengths):
    seen, augment = [], loop.Augmenter.__call__

    def recording(augmenter, indices, frames):
        seen.append(frames)
        return augment(augmenter, indices, frames)

    monkeypatch.setattr(loop.Augmenter, "__call__", recording)
    settings = {"crop_seconds": seconds, "uncropped_share": 0.25, "batch_size": 1000}
    train(tiny_scenes, model="compact:width=4", epochs=4, settings=settings)
    assert seen == lengths


def test_a_crop_that_the_network_cannot_take_is_refused(tiny_scenes, no_epochs):
    with pytest.raises(InputError, match="raise crop_seconds"):
        train(tiny_scenes, **QUICK, settings={"crop_seconds": 0.2})


def test_own_limits_bound_a_pruned_network(cli, tiny_scenes, tmp_path):
    limits = ("--rules", "dcase2021", "--max-bytes", 2000, "--prune")
    result = cli("train", tiny_scenes, "--model", "cnn2d_10", "--epochs", 2, *limits, "-o", tmp_path, "--json")
    assert 1500 < result.json["size_bytes"] <= 2000


def test_the_seed_decides_the_weights(tiny_scenes):
    first, again, other = (weights_of(train(tiny_scenes, **QUICK, seed=seed)) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize(
    "options",
    [
        {"settings": {"keep": "best-accuracy"}},
        {"settings": {"optimiser": "sgd", "quantised_epochs": 2}},
        {"prune": True, "rules": Rules(limit_bytes=3000, zeros_are_free=True)},
    ],
)
def test_resuming_gives_the_weights_of_an_unbroken_run(tiny_scenes, monkeypatch, capsys, options):
    unbroken, epoch = train(tiny_scenes, **QUICK, **options), loop._Run.epoch

    def interrupted(run, number, advance):
        if number == 3:
            raise KeyboardInterrupt
        return epoch(run, number, advance)

    monkeypatch.setattr(checkpoint, "_SECONDS_BETWEEN", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop._Run, "epoch", interrupted)
        train(tiny_scenes, **QUICK, **options)
    assert torch.equal(weights_of(train(tiny_scenes, **QUICK, **options)), weights_of(unbroken))
    assert "Resuming after epoch 3" in capsys.readouterr().err


def test_an_interrupted_final_entry_keeps_its_first_training(tiny_scenes, monkeypatch):
    unbroken, epoch, epochs = train(tiny_scenes, **QUICK, all_data=True), loop._Run.epoch, []

    def interrupted_once(run, number, advance):
        epochs.append(number)
        if len(epochs) == 5:
            raise KeyboardInterrupt
        return epoch(run, number, advance)

    monkeypatch.setattr(loop._Run, "epoch", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        train(tiny_scenes, **QUICK, all_data=True)
    assert torch.equal(weights_of(train(tiny_scenes, **QUICK, all_data=True)), weights_of(unbroken))
    assert epochs == [0, 1, 2, 3, 0, 0, 1, 2, 3]
    train(tiny_scenes, **QUICK, all_data=True)
    assert len(epochs) == 9 + 8


def test_test_clips_do_not_touch_the_system(tiny_scenes, tmp_path):
    scenes = shutil.copytree(tiny_scenes, tmp_path / "scenes")
    for clip in split_dataset(load_dataset(scenes)).test:
        soundfile.write(clip.path, np.full(44100, 0.5), 44100)
    assert torch.equal(weights_of(train(scenes, **QUICK)), weights_of(train(tiny_scenes, **QUICK)))


def test_an_impossible_budget_is_refused_before_the_first_epoch(cli, tiny_scenes, tmp_path, no_epochs):
    result = cli("train", tiny_scenes, "--model", "baseline:width=64", "-o", tmp_path / "system")
    assert (result.status, "over the budget" in result.stderr) == (1, True)
    assert not (tmp_path / "system").exists()


def test_a_broken_clip_is_named_before_the_first_epoch(tiny_scenes, tmp_path, no_epochs):
    scenes = shutil.copytree(tiny_scenes, tmp_path / "scenes")
    broken = split_dataset(load_dataset(scenes)).test[-1].path
    broken.write_bytes(b"")
    with pytest.raises(InputError, match=broken.name):
        train(scenes, **QUICK)


def test_a_final_entry_learns_from_every_clip(tiny_scenes, monkeypatch):
    learnt, fit_network = [], loop.fit_network

    def recording(network, task, **options):
        learnt.append(names(task.train.clips))
        return fit_network(network, task, **options)

    monkeypatch.setattr("lowasc.training.fitting.fit_network", recording)
    result = train(tiny_scenes, **QUICK, all_data=True)
    assert learnt[-1] == names(load_dataset(tiny_scenes).clips)
    assert not learnt[0] & set(result.system.tables["validation"].filenames)
    assert result.test is None


def test_a_subset_bounds_training_and_validation(tiny_scenes):
    subset = next(tiny_scenes.rglob("split50.csv"))
    clips = train(tiny_scenes, **QUICK, subset=subset, refit=True).system.clips
    assert names(clips["train"]) | names(clips["validation"]) == names(read_labels(subset))


def test_a_student_follows_a_table_even_against_the_labels(tiny_scenes, tmp_path):
    dataset = load_dataset(tiny_scenes)
    shifted = [(dataset.classes.index(clip.label) + 1) % 3 for clip in dataset.clips]
    table = Predictions.from_logits([clip.name for clip in dataset.clips], dataset.classes, 9 * np.eye(3)[shifted])
    table.write(tmp_path / "teacher.csv")
    settings = {"label_weight": 0, "batch_size": 8}
    student = train(
        tiny_scenes, model="cnn2d_10", epochs=25, settings=settings, teacher=tmp_path / "teacher.csv"
    ).system
    clips = student.clips["train"]
    wanted = [(dataset.classes.index(clip.label) + 1) % 3 for clip in clips]
    assert np.mean(student.predict_clips(clips).decisions == wanted) > 0.7


def test_a_system_teaches_unless_it_saw_the_test_clips(tiny_scenes, tiny_system):
    taught = train(tiny_scenes, **QUICK, teacher=tiny_system)
    assert not torch.equal(weights_of(taught), weights_of(train(tiny_scenes, **QUICK)))
    with pytest.raises(InputError, match="test clips"):
        train(tiny_scenes, **QUICK, teacher=train(tiny_scenes, **QUICK, all_data=True).system)


def test_a_table_without_the_training_clips_is_named(tiny_scenes, tiny_system, no_epochs):
    with pytest.raises(InputError, match=r"test\.output\.csv: has no row"):
        train(tiny_scenes, **QUICK, teacher=tiny_system / "test.output.csv")


@pytest.mark.parametrize(("preset", "rules"), [("tau2020", "dcase2021"), ("tau2022", "dcase2024")])
def test_tau_presets_run_within_their_rules(tiny_scenes, preset, rules):
    verdict = train(tiny_scenes, model=preset, epochs=1).verdict
    assert (verdict.rules, verdict.within_budget) == (rules, True)


def test_a_general_model_is_tuned_for_one_device(tiny_scenes):
    general = train(tiny_scenes, model="tau2025", epochs=1)
    tuned = train(tiny_scenes, model="tau2025", start_from=general.system, device="A", epochs=1)
    assert {clip.device for clips in tuned.system.clips.values() for clip in clips} == {"a"}
    assert (tuned.verdict.rules, tuned.verdict.within_budget) == ("dcase2025", True)
    assert tuned.system.members[0].normalisation == general.system.members[0].normalisation


def test_table_5_has_a_preset_for_each_row():
    plans = [plan_training(f"ding-{row}", classes=10, clip_seconds=10) for row in (1, 9, 12, 15, 18)]
    assert all(f"ding-{row}" in PRESETS for row in range(1, 19))
    assert [plan.front_end.bands for plan in plans] == [256, 134, 134, 84, 40]


def test_mobile_is_as_wide_as_the_budget_allows():
    options = {"classes": 10, "clip_seconds": 1, "features": "cpmobile", "rules": "dcase2024"}
    assert plan_training("mobile", **options).model.options["width"] == 32
    with pytest.raises(CheckError, match="MACs"):
        plan_training("mobile:width=36", **options)


def test_int8_is_chosen_only_where_float16_does_not_fit():
    plans = [plan_training("baseline", classes=10, clip_seconds=10, features=f"logmel{bands}") for bands in (40, 256)]
    assert [plan.precision for plan in plans] == ["float16", "int8"]


@pytest.mark.parametrize(("setting", "cause"), [("mixpu=1", "did you mean 'mixup'"), ("roll=2", "roll"), ("x", "key=")])
def test_a_wrong_setting_is_named(cli, tiny_scenes, tmp_path, setting, cause):
    result = cli("train", tiny_scenes, "--model", "cnn2d_7", "--set", setting, "-o", tmp_path)
    assert (result.status, cause in result.stderr) == (2, True)
