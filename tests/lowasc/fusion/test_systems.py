from dataclasses import replace

import numpy as np
import pytest

from lowasc.audit import audit
from lowasc.data import load_dataset, write_labels
from lowasc.data.evaluation import evaluate
from lowasc.data.synthetic import synthesise_scenes
from lowasc.errors import InputError
from lowasc.export import export
from lowasc.fusion import apply_fusion, fuse
from lowasc.inference import predict
from lowasc.system import System
from tests.lowasc.export.systems import make_member


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return load_dataset(
        synthesise_scenes(tmp_path_factory.mktemp("data"), classes=3, locations=5, clips_per_location=2)
    )


def untrained_system(scenes, features="logmel", *, seed=0, validation=(2, 3), test=(4,)):
    """Its parts are given as numbers of each class's locations; the rest is its training part."""
    numbers = {
        group: number
        for label in scenes.classes
        for number, group in enumerate(sorted({clip.group for clip in scenes.clips if clip.label == label}))
    }
    parts = {"train": set(range(5)) - {*validation, *test}, "validation": validation, "test": test}
    clips = {part: tuple(clip for clip in scenes.clips if numbers[clip.group] in own) for part, own in parts.items()}
    system = System(scenes.classes, (make_member(features=features, seed=seed, classes=scenes.classes),), clips=clips)
    return replace(system, tables={part: system.predict_clips(clips[part]) for part in ("validation", "test")})


def test_a_fusion_of_systems_predicts_is_audited_and_exports_as_one(cli, scenes, tmp_path):
    members = {tmp_path / "narrow": untrained_system(scenes), tmp_path / "wide": untrained_system(scenes, "logmel134")}
    for path, member in members.items():
        member.save(path)
    found = cli("fuse", *members, "--method", "weighted", "--keep-all", "-o", tmp_path / "both", "--json").json
    system, test = System.load(tmp_path / "both"), members[tmp_path / "wide"].clips["test"]

    assert found["clips"] == 12 and len(system.front_ends) == 2
    verdict = audit(tmp_path / "both")
    assert (verdict.size_bytes, verdict.macs) == (found["size_bytes"], found["macs"])
    predicted = predict(tmp_path / "both", *test)
    assert evaluate(predicted, test).log_loss == pytest.approx(found["test"]["log_loss"], abs=1e-3)
    from_tables = apply_fusion(tmp_path / "both", [path / "test.output.csv" for path in members])
    np.testing.assert_allclose(from_tables.probabilities, predicted.probabilities, atol=1e-3)
    exported = export(tmp_path / "both", precision="float32", output=tmp_path / "both.tflite")
    assert len(exported.inputs) == 2
    np.testing.assert_allclose(predict(exported.path, *test).probabilities, predicted.probabilities, atol=1e-3)
    with pytest.raises(InputError, match="would replace the input"):
        fuse(list(members), output=tmp_path / "narrow")
    with pytest.raises(InputError, match="fusion already"):
        fuse([tmp_path / "both", tmp_path / "wide"])


def test_no_member_trained_or_is_tested_on_a_selection_clip(scenes, tmp_path):
    first, second = untrained_system(scenes), untrained_system(scenes, seed=1, validation=(1, 2), test=(3,))
    found = fuse([first, second], keep_all=True, output=tmp_path / "fusion")
    parts = {part: {clip.name for clip in clips} for part, clips in System.load(tmp_path / "fusion").clips.items()}
    names = [{clip.name for clip in system.clips["validation"]} for system in (first, second)]
    assert parts["validation"] == names[0] & names[1] and found.clips == 6
    assert found.test is None and len(parts["train"]) == 24
    with pytest.raises(InputError, match="share no validation clips"):
        fuse([first, untrained_system(scenes, validation=(0, 1))])


def test_labels_that_a_member_trained_on_are_refused_and_test_clips_are_used_up(scenes, tmp_path):
    systems = {"first": untrained_system(scenes), "second": untrained_system(scenes, seed=1, validation=(2,))}
    with pytest.raises(InputError, match="second: was trained on 6 "):
        fuse(systems, labels=systems["first"].clips["validation"])
    write_labels(tmp_path / "test.csv", systems["first"].clips["test"])
    assert fuse(systems, labels=tmp_path / "test.csv").test is None


def test_clips_that_a_system_stores_no_output_for_are_predicted(scenes):
    system = untrained_system(scenes)
    found = fuse([replace(system, tables={})], labels=system.clips["test"])
    assert found.log_loss == pytest.approx(evaluate(system.tables["test"], system.clips["test"]).log_loss)


def test_members_are_sized_in_the_one_precision_that_they_ship_in(scenes):
    system = untrained_system(scenes)
    mixed = fuse([system, replace(system, precision="int8")], keep_all=True)
    assert mixed.size_bytes == 2 * audit(system, precision="float16").size_bytes
    assert fuse([system], rules="dcase2022").size_bytes == audit(system, rules="dcase2022", precision="int8").size_bytes
