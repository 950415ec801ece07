"""What `train` decides for itself, and what it tells the user."""

import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import PyRecordReader_New

from lowasc.data import Clip, Split, load_dataset, split_dataset
from lowasc.errors import InputError
from lowasc.features import front_end_named
from lowasc.inference import predict
from lowasc.models import build_classifier, model_named
from lowasc.system import System
from lowasc.training import Schedule, checkpoint, choosing, loop, microphones, plan_training, processor, train
from lowasc.training.drawing import draw_epoch, example_chances
from lowasc.training.linear import fit_dynamics
from lowasc.training.sampling import measure
from lowasc.training.survey import Survey
from lowasc.training.tall_kernels import through_spectra
from lowasc.training.task import Labelled, Task
from tests.lowasc.training.patterns import pattern_task

RATE = 8000
TINY = {"model": "compact:width=4", "features": "logmel20-8k"}


def beeps(folder, *, seconds=0.6, start=0.2, length=0.2, noise=1e-3, count=10):
    """Two classes of beeps over noise, with a fold for each third of them."""
    random, rows = np.random.default_rng(0), ["filename,label,fold"]
    folder.mkdir(exist_ok=True)
    for label, hertz in (("low", 500), ("high", 2000)):
        for number in range(count):
            times = np.arange(round(seconds * RATE)) / RATE
            beep = 0.3 * np.sin(2 * np.pi * hertz * times) * (times >= start) * (times < start + length)
            soundfile.write(folder / f"{label}{number}.wav", beep + random.normal(0, noise, len(times)), RATE)
            rows.append(f"{label}{number}.wav,{label},{number % 3 + 1}")
    (folder / "list.csv").write_text("\n".join(rows))
    return folder / "list.csv"


def survey_of(data):
    return Survey.of(split_dataset(load_dataset(data)))


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    return beeps(tmp_path_factory.mktemp("words"))


@pytest.mark.parametrize(
    ("sound", "preset"), [({}, "words"), ({"seconds": 4}, "events"), ({"seconds": 4, "length": 9}, "scenes")]
)
def test_the_clips_length_and_liveliness_choose_the_preset(tmp_path, sound, preset):
    data = beeps(tmp_path, noise=1e-4, **({"start": 0} if preset == "scenes" else {}), **sound)
    assert choosing.likely_presets(survey_of(data))[0] == preset


def test_a_bare_network_borrows_a_recipe_and_a_preset_keeps_its_own(words):
    recipes = [choosing.recipe_for(model, survey_of(words)) for model in ("sliding:width=4", "Listener", "cnn3")]
    assert recipes == ["words", None, None]


@pytest.mark.parametrize(("gain", "groups", "chosen"), [(0.01, 50, "words"), (0.5, 50, "events"), (0.5, 2, "words")])
def test_a_trial_overrules_the_first_choice_only_clearly(words, monkeypatch, gain, groups, chosen):
    def trial(plan, *_):
        return 1 + np.random.default_rng(len(plan.name)).normal(0, 0.2, 50) - gain * (plan.name == "events")

    monkeypatch.setattr(choosing, "_trial", trial)
    monkeypatch.setattr(choosing, "likely_presets", lambda _: ["words", "events"])
    survey, split = survey_of(words), split_dataset(load_dataset(words))
    split = replace(split, validation=tuple(Clip(str(n), Path(), group=str(n % groups)) for n in range(50)))
    plan = choosing.choose_plan(lambda name: plan_training(name, classes=2, survey=survey), survey, split, (), None)
    assert plan.name == chosen


def test_the_printed_options_repeat_the_choice(cli, words, tmp_path, monkeypatch):
    monkeypatch.setattr(choosing, "_TRIAL_STEPS", (0, 1))
    monkeypatch.setattr(choosing, "_LEAST_GROUPS", 2)
    first = cli("train", words, "--epochs", 3, "-o", tmp_path / "a")
    assert "A short trial of" in first.stderr
    assert all(words in first.stdout for words in ("a linear model", "through simulated microphones"))
    assert first.stderr.count(": epoch ") == 3
    options = shlex.split(first.stderr.partition("Chose ")[2].partition("\n")[0])
    cli("train", words, *options, "-o", tmp_path / "b")
    assert len({(tmp_path / name / "weights.safetensors").read_bytes() for name in "ab"}) == 1


def test_the_default_learns_from_every_clip_but_validates_before(words, monkeypatch):
    learnt, run = [], loop._Run.__init__
    monkeypatch.setattr(
        loop._Run, "__init__", lambda *given: (learnt.append(set(given[2].train.clips)), run(*given))[1]
    )
    result = train(words, epochs=2)
    parts = {part: set(clips) for part, clips in result.system.clips.items()}
    assert learnt == [parts["train"], parts["train"] | parts["validation"]]
    assert len(repr(result)) < 200


@pytest.mark.parametrize("model", ["student", "scenes", "words", "gmm", "ding-15", "tau2022"])
def test_the_front_end_follows_the_datas_rate(words, model):
    assert plan_training(model, classes=2, survey=survey_of(words)).front_end.sample_rate == RATE


@pytest.mark.parametrize("preset", ["student", "events", "scenes", "words"])
def test_fifty_classes_fit_the_budget(preset):
    assert plan_training(preset, classes=50, clip_seconds=5).model.options["width"] >= 12


def test_an_event_that_comes_late_is_learnt_and_scored_as_predict_does(tmp_path):
    data = beeps(tmp_path / "late", seconds=2, start=1.6)
    options = {"features": "logmel20-8k:clip_seconds=0.5", "epochs": 25, "settings": {"batch_size": 8}}
    result = train(data, model="compact:width=4", **options, output=tmp_path / "system")
    assert result.test.accuracy == 1
    predicted = predict(tmp_path / "system", *result.system.clips["test"])
    np.testing.assert_allclose(predicted.probabilities, result.system.tables["test"].probabilities, atol=1e-4)


def test_scarce_classes_are_drawn_as_often_as_common_ones():
    task = pattern_task(np.eye(2, 8))
    targets = np.repeat([0, 1], [20, 4])
    task = replace(task, train=Labelled(task.train.clips, task.train.features, targets))
    assert np.bincount(targets[draw_epoch(example_chances(task), np.random.default_rng(0))]).tolist() == [12, 12]


@given(st.lists(st.floats(0.01, 10), min_size=1, max_size=50), st.integers(0, 99))
def test_each_example_is_drawn_as_its_chance_says(weights, seed):
    chances = np.array(weights) / np.mean(weights)
    counts = np.bincount(draw_epoch(chances, np.random.default_rng(seed)), minlength=len(chances))
    assert (abs(counts - chances) < 1).all()


def test_a_deadline_hastens_the_whole_schedule(monkeypatch):
    ticks, rates = iter(range(10**6)), []
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": staticmethod(lambda: next(ticks))}))
    monkeypatch.setattr(loop.Optimiser, "step", lambda _, progress: rates.append(progress))
    task = pattern_task(np.eye(2, 8))
    task = replace(task, schedule=task.schedule.changed({"epochs": 10_000}), deadline=20)
    loop.fit_network(loop.new_network(model_named("compact:width=2"), task), task)
    assert 18 <= len(rates) <= 21
    assert rates[-1] > 0.9


def test_minutes_are_refused_where_they_cannot_be_kept(words):
    with pytest.raises(InputError, match="--minutes"):
        train(words, model="gmm", minutes=1)


def test_all_folds_and_seeds_give_a_mean_and_events(cli, words, tmp_path):
    options = ("--model", TINY["model"], "--epochs", 1, "--tensorboard", tmp_path / "events", "--json")
    result = cli(
        "train",
        words,
        "--fold",
        "all",
        "--seed",
        "0-1",
        "--features",
        TINY["features"],
        *options,
        "-o",
        tmp_path / "runs",
    ).json
    assert [(run["fold"], run["seed"]) for run in result["runs"]] == [(f, s) for f in (1, 2, 3) for s in (0, 1)]
    losses = [run["log_loss"] for run in result["runs"]]
    assert (result["log_loss"], result["log_loss_spread"]) == pytest.approx((np.mean(losses), np.std(losses, ddof=1)))
    (epoch,) = System.load(tmp_path / "runs" / "fold3-seed1").members[0].training.history
    (file,) = (tmp_path / "events" / "fold3-seed1").iterdir()
    (reader := PyRecordReader_New(str(file))).GetNext()
    (scalar,) = Event.FromString(reader.record()).summary.value
    assert (scalar.tag, scalar.simple_value) == ("Training/train_loss", pytest.approx(epoch.train_loss))


@pytest.mark.parametrize("option", [("--seed", "-1"), ("--seed", "2-0"), ("--fold", "first"), ("--fold", "1,9")])
def test_wrong_folds_and_seeds_are_refused(cli, words, tmp_path, option):
    assert cli("train", words, *option, "-o", tmp_path / "runs").status == 2
    assert not (tmp_path / "runs").exists()


def test_an_input_is_never_replaced(words, tmp_path):
    train(words, **TINY, epochs=1, output=tmp_path / "first")
    for role in ("teacher", "start_from"):
        with pytest.raises(InputError, match="would replace the input"):
            train(words, **{role: str(tmp_path / "first")}, output=tmp_path / "first")


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-99] + bytes(8) + b[-91:] + b"x"])
def test_a_damaged_checkpoint_starts_again(monkeypatch, tmp_path, capsys, damage):
    monkeypatch.setattr(checkpoint, "cache_folder", lambda: tmp_path)
    task, model = pattern_task(np.eye(2, 8)), model_named("compact:width=2")
    with checkpoint.keeping_finished_stages():
        first = loop.fit_network(loop.new_network(model, task), task)
        (file,) = tmp_path.glob("checkpoints/*")
        file.write_bytes(damage(file.read_bytes()))
        assert loop.fit_network(loop.new_network(model, task), task) == first
    assert "damaged" in capsys.readouterr().err


def test_a_gpu_without_kernels_is_passed_over(monkeypatch, capsys):
    def no_kernels(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nCompile with...")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernels)
    assert processor.training_device().type == "cpu"
    assert "no kernel image" in capsys.readouterr().err


def test_features_need_their_description():
    clip = Clip("a.npy", Path("a.npy"), "a")
    with pytest.raises(InputError, match="--features"):
        Survey.of(Split((clip,), (), ()))


@pytest.mark.parametrize(("bands", "frames", "kernel"), [(40, 9, 7), (13, 1, 7), (21, 6, (9, 3))])
def test_tall_kernels_give_the_direct_convolution(bands, frames, kernel):
    torch.manual_seed(0)
    layer, maps = (
        torch.nn.Conv2d(16, 24, kernel, padding="valid"),
        torch.randn(2, 16, bands, frames, requires_grad=True),
    )
    layer.padding = tuple(size // 2 for size in layer.kernel_size)

    def results():
        outputs = layer(maps)
        return outputs, *torch.autograd.grad(outputs.square().mean(), (maps, *layer.parameters()))

    direct = results()
    with through_spectra(layer):
        assert not torch.equal(results()[0], direct[0])
        torch.testing.assert_close(results(), direct, atol=2e-5, rtol=1e-4)


def test_a_microphone_reaches_only_the_colour_branch():
    front_end = front_end_named("logmel", clip_seconds=2)
    network = build_classifier(model_named("branched:width=4"), front_end.shape, 3).eval()
    features = torch.randn(2, *front_end.shape)
    coloured = microphones.heard_through(features, microphones.simulated(front_end, "scoring")[:2], front_end)
    change = (network(features, apart=True) - network(coloured, apart=True)).abs().amax((1, 2))
    assert max(change[:2]) < 1e-6 < 1e-4 < change[2]
    torch.testing.assert_close(network.dynamics(features), network.dynamics(coloured))


def test_the_linear_branch_is_scikit_learns_and_keeps_a_typical_clips_logits_when_pruned(tiny_scenes):
    dataset = load_dataset(tiny_scenes)
    task = Task.of(split_dataset(dataset), dataset.classes, front_end_named("logmel", clip_seconds=1), Schedule())
    dynamics = build_classifier(model_named("branched"), task.front_end.shape, 3).dynamics
    centre_logits = fit_dynamics(dynamics, task)
    points, logits = measure(dynamics.statistics, task), measure(dynamics.forward, task)
    scaled = 0.3 * StandardScaler().fit_transform(points)
    oracle = LogisticRegression(class_weight="balanced").fit(scaled, task.train.targets)
    np.testing.assert_allclose(logits, 0.75 * oracle.decision_function(scaled), atol=0.03)
    dynamics.weight[:, ::2] = 0
    centre_logits()
    np.testing.assert_allclose(measure(dynamics.forward, task).mean(0), logits.mean(0), atol=1e-3)


@pytest.mark.parametrize(("shape", "classes"), [((1, 256, 1500), 50), ((2, 3, 1), 2), ((1, 60, 7), 15)])
def test_the_linear_branch_suits_any_input_and_stays_small(shape, classes):
    network = build_classifier(model_named("branched"), shape, classes).eval()
    assert network(torch.randn(2, *shape)).shape == (2, classes)
    assert network.dynamics.weight.numel() <= 8192


def test_the_running_norm_trains_as_it_ships():
    norm, features = (
        build_classifier(model_named("sliding:kept=0.1"), (2, 8, 40), 2).layers[0],
        torch.randn(3, 2, 8, 40),
    )
    torch.testing.assert_close(norm.train()(features), norm.eval()(features))
    assert norm(torch.ones(1, 2, 8, 40)).mean().item() == pytest.approx(0.1, abs=0.03)
