import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import soundfile
import torch
from scipy.special import softmax
from torch import nn

from lowasc.data import load_dataset, split_dataset
from lowasc.errors import InputError
from lowasc.export import export
from lowasc.features import front_end_named
from lowasc.inference import predict
from lowasc.models.base import digest_of, logits_in_batches
from lowasc.models.tracing import trace
from lowasc.predictions import Predictions
from lowasc.training import Schedule, checkpoint, loop, train
from lowasc.training.mimicry import Mimic
from lowasc.training.task import Task
from lowasc.training.teaching import open_teachers
from lowasc.training.transfer import open_origin

RATE = 8000
PITCHES = {"high": 2400, "low": 300, "middle": 1000}
FRONT_END = front_end_named("logmel16-8k", clip_seconds=1)


def write_tone(path, pitch, seed):
    random = np.random.default_rng(seed)
    tone = 0.3 * np.sin(2 * np.pi * pitch * random.uniform(0.95, 1.05) * np.arange(RATE) / RATE)
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, tone + 0.01 * random.standard_normal(RATE), RATE)


@pytest.fixture(scope="module")
def tones(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tones")
    for label, pitch in PITCHES.items():
        for take in range(10):
            part = "test" if take < 2 else "train"
            write_tone(folder / "data" / part / label / f"{label}{take}.wav", pitch, pitch + take)
            write_tone(folder / "more" / f"{label}{take}x.wav", pitch, pitch + take + 50)
    return folder


def spectrum(waveform, sample_rate):
    return np.log(np.abs(np.fft.rfft(waveform, sample_rate))[:4000].reshape(20, -1).max(1) + 1e-3)


def taught(tones, teacher, unlabelled=None, **settings):
    dataset = load_dataset(tones / "data")
    split = split_dataset(dataset)
    schedule = Schedule(**{"teacher_crops": 1, "teacher_mixtures": 1, "crop_seconds": 0.5} | settings)
    task = Task.of(split, dataset.classes, FRONT_END, schedule)
    return open_teachers(teacher, unlabelled=unlabelled, dataset=dataset, split=split).teach(task)


def agrees(task):
    return (task.teacher[:, : len(task.classes)].argmax(1) == task.train.targets).mean() > 0.9


def test_a_head_is_fitted_without_hearing_held_out_clips_and_outputs_are_cached(tones):
    heard = []

    def listener(waveform, sample_rate):
        heard.append(waveform)
        return spectrum(waveform, sample_rate)

    listener.sample_rate = RATE
    task = taught(tones, listener)
    assert agrees(task)
    assert len(heard) == 3 * len(task.train.clips) + 2  # and the two signals by which the cache knows it
    whole = {waveform.tobytes() for waveform in heard}
    for clips, expected in ((task.train.clips, True), (task.validation.clips, False)):
        assert {soundfile.read(clip.path, dtype="float32")[0].tobytes() in whole for clip in clips} == {expected}
    heard.clear()
    np.testing.assert_array_equal(taught(tones, listener).teacher, task.teacher)
    assert len(heard) == 2


def test_the_student_gets_the_sounds_that_the_teacher_heard(tones):
    def energies(waveform, sample_rate):
        return np.log(np.exp(2 * spectrum(waveform, sample_rate))[[[11, 12], [1, 1], [4, 5]]].max(1))

    task = taught(tones, energies, teacher_crops=0, teacher_mixtures=3)
    indices = np.arange(len(task.train.targets))
    plain = task.train.features[indices]
    torch.manual_seed(0)
    features, targets, teacher = task.lessons.swap(indices, plain.copy(), np.eye(3)[task.train.targets], task.teacher)
    swapped, mixed = (features != plain).any((1, 2, 3)), targets.max(1) < 0.99
    assert 0 < mixed.sum() <= swapped.sum() < len(indices)
    np.testing.assert_allclose(np.exp(teacher), targets, atol=0.25)
    bands = [plain[task.train.targets == target].mean((0, 1, 3)).argmax() for target in range(3)]
    levels = features[:, 0, bands].mean(2)
    np.testing.assert_array_equal(levels > levels.max(1, keepdims=True) - 2.5, targets > 0)


def test_unlabelled_recordings_are_learnt_unless_they_are_held_out(tones, tmp_path, capfd):
    more = shutil.copytree(tones / "more", tmp_path / "more")
    shutil.copy(tones / "data" / "test" / "low" / "low0.wav", more / "renamed.wav")
    task = taught(tones, spectrum, more)
    added = [
        (clip.name, target) for clip, target in zip(task.train.clips, task.train.targets, strict=True) if not clip.label
    ]
    assert len(added) == 30
    assert all(name.startswith(task.classes[target]) for name, target in added)
    assert "left out 1 recordings" in capfd.readouterr().err
    with pytest.raises(InputError, match="no recording beside"):
        taught(tones, spectrum, tones / "data")
    with pytest.raises(InputError, match="--teacher"):
        taught(tones, None, more)


def test_the_command_takes_a_function_and_unlabelled_recordings(tones, tmp_path, cli):
    (tmp_path / "ear.py").write_text("import numpy\ndef hear(x, rate, n): return abs(numpy.fft.rfft(x[:n]))")
    options = ("--teacher", f"{tmp_path / 'ear.py'}:hear:n=64,sample_rate=8000", "--unlabelled", tones / "more")
    outcome = cli("train", tones / "data", "--model", "cnn2d_10", "--epochs", 2, *options, "-o", tmp_path / "s")
    assert outcome.status == 0, outcome.stderr
    assert "low3x.wav" in (tmp_path / "s" / "train.labels.csv").read_text()


def test_tables_and_arrays_average_and_misplaced_rows_are_refused(tones, tmp_path):
    dataset = load_dataset(tones / "data")
    names = [clip.name for clip in dataset.clips]
    logits = 3.0 * np.eye(3)[[dataset.classes.index(clip.label) for clip in dataset.clips]] - 1
    np.save(tmp_path / "logits.npy", logits)
    np.savez(tmp_path / "named.npz", filenames=names[::-1], classes=dataset.classes[::-1], logits=logits[::-1, ::-1])
    rows = (",".join([name, *map(str, row)]) for name, row in zip(names, logits, strict=True))
    (tmp_path / "logits.csv").write_text("\n".join([",".join(["filename", *dataset.classes]), *rows]))
    for teacher in (logits, *(tmp_path / name for name in ("logits.npy", "named.npz", "logits.csv"))):
        task = taught(tones, teacher)
        np.testing.assert_allclose(np.exp(task.teacher), softmax(3 * np.eye(3), axis=1)[task.train.targets], atol=1e-5)
    even = Predictions.from_logits(names, dataset.classes, 0 * logits)
    np.testing.assert_allclose(
        np.exp(taught(tones, [logits, even]).teacher), (np.exp(task.teacher) + 1 / 3) / 2, atol=1e-5
    )
    assert agrees(taught(tones, logits[:, [1, 2, 0]]))  # through a head
    for wrong, cause in (
        (np.random.default_rng(0).permutation(logits), "no better than chance"),
        (logits[1:], "29 rows"),
    ):
        with pytest.raises(InputError, match=cause):
            taught(tones, wrong)


@pytest.mark.parametrize(
    ("shape", "axes", "options"),
    [
        ((1, 1, 16, 30), (1, 3), "features=logmel16-8k,mean=-5"),
        ((1, 70, 16, 1), (1, 3), "features=logmel16-8k"),
        ((1, 70, 128), (1,), "features=efficientat"),
        ((1, 4000), None, "sample_rate=8000"),
    ],
)
def test_onnx_and_tflite_files_teach(tones, tmp_path, shape, axes, options):
    angles = 2 * np.pi * np.arange(80)[:, None] * np.arange(1, 40) / 80
    transform = nn.Linear(80, 39)
    transform.weight.data = torch.tensor(np.sin(angles).T, dtype=torch.float32)

    def embed(values):
        if axes:
            return values.mean(axes)
        waves = transform(values.reshape(1, 50, 80))
        return ((waves * waves).mean(1) + 0.01).log()

    onnx.save(trace(embed, {"input": shape}, "embedding"), tmp_path / "m.onnx")
    assert agrees(taught(tones, f"{tmp_path / 'm.onnx'}:{options}"))
    if len(shape) < 4:
        export(tmp_path / "m.onnx", precision="float32", output=tmp_path / "m.tflite")
        assert agrees(taught(tones, f"{tmp_path / 'm.tflite'}:{options}"))
    for faulty, cause in (("", "does not say"), (":features=logmel9", "does not fit"), (":rate=1", "its options are")):
        with pytest.raises(InputError, match=cause):
            taught(tones, f"{tmp_path / 'm.onnx'}{faulty}")


def test_systems_and_shipped_models_of_other_classes_give_embeddings(tones, tiny_system):
    assert agrees(taught(tones, [tiny_system, "esc10"], teacher_crops=0, teacher_mixtures=0))


def test_a_transformers_folder_teaches_and_its_code_is_never_run(tones, tmp_path):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    transformers.ASTForAudioClassification(transformers.ASTConfig(**sizes, max_length=100)).save_pretrained(tmp_path)
    transformers.ASTFeatureExtractor(max_length=100).save_pretrained(tmp_path)
    assert agrees(taught(tones, tmp_path, teacher_crops=0, teacher_mixtures=0))
    (tmp_path / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "config.json").write_text('{"model_type": "theirs", "auto_map": {"AutoConfig": "theirs.Config"}}')
    with pytest.raises(InputError, match="own code"):
        taught(tones, tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("output", "cause"), [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: [np.nan, 1], "finite")])
def test_a_failing_teacher_is_named(tones, output, cause):
    with pytest.raises(InputError, match=f"<lambda>: .*{cause}"):
        taught(tones, lambda waveform, sample_rate: output())


@pytest.mark.parametrize("classes", [("a", "b"), ("a", "b", "c")])
def test_other_classes_get_a_new_head_on_the_old_body(tones, tiny_system, classes):
    dataset = load_dataset(tones / "data")
    split = split_dataset(dataset)
    origin = open_origin(tiny_system, classes=classes, split=split, model=None)
    task = Task.of(split, dataset.classes, origin.front_end, Schedule())
    old = origin.network(replace(task, classes=origin.classes))
    new = origin.network(replace(task, classes=(origin.classes[2], *classes[1:])))
    torch.testing.assert_close(new.block3.state_dict(), old.block3.state_dict())
    assert [any(torch.equal(row, known) for known in old.output.weight) for row in new.output.weight][:2] == [
        True,
        False,
    ]


def test_a_shipped_model_is_rebuilt_and_tuned(tones):
    dataset = load_dataset(tones / "data")
    split = split_dataset(dataset)
    origin = open_origin("esc10", classes=dataset.classes, split=split, model=None)
    task = replace(Task.of(split, dataset.classes, origin.front_end, Schedule()), normalisation=origin.normalisation)
    network = origin.network(replace(task, classes=origin.classes))
    rebuilt = softmax(logits_in_batches(network, task.validation.features, origin.normalisation.apply), axis=1)
    np.testing.assert_allclose(rebuilt, predict("esc10", *split.validation).probabilities, atol=0.1)
    assert train(dataset, start_from="esc10", epochs=2).system.classes == dataset.classes


def test_a_start_that_learnt_the_validation_clips_keeps_its_temperature(tones, capfd):
    def temperature(system):
        return system.members[0].training.temperature

    options = {"model": "cnn2d_10", "features": FRONT_END, "epochs": 4}
    apart, joined = (train(tones / "data", **options, settings={"joined_share": share}).system for share in (0, 0.5))
    assert temperature(train(tones / "data", start_from=apart, epochs=2).system) != temperature(apart)
    assert "has learnt" not in capfd.readouterr().err
    assert temperature(train(tones / "data", start_from=joined, epochs=2).system) == temperature(joined)
    assert "has learnt 6 of the validation clips" in capfd.readouterr().err


def test_the_student_learns_the_embedding_and_resumes_with_it(tones, monkeypatch):
    errors, error = [], Mimic.error
    monkeypatch.setattr(Mimic, "error", lambda *given: errors.append(error(*given)) or errors[-1])
    options = {"model": "sliding:width=4", "features": FRONT_END, "teacher": spectrum, "epochs": 30}
    options["settings"] = {"joined_share": 0, "batch_size": 6, "mixup": 0}
    unbroken = train(tones / "data", **options).system.members[0].classifier
    assert torch.stack(errors[-12:]).mean() < 0.8 * torch.stack(errors[:12]).mean()  # most of it is noise

    epoch = loop._Run.epoch
    monkeypatch.setattr(checkpoint, "_SECONDS_BETWEEN", 0)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop._Run, "epoch", lambda run, number, advance: 1 / (number < 9) * epoch(run, number, advance))
        train(tones / "data", **options)
    assert digest_of(train(tones / "data", **options).system.members[0].classifier) == digest_of(unbroken)
