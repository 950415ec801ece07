import numpy as np
import pytest
import torch

from lowasc.data.scenes import SCENES
from lowasc.data.synthetic import synthesise_scenes
from lowasc.errors import InputError
from lowasc.export import export
from lowasc.fusion import fuse
from lowasc.models import model_named
from lowasc.system import System
from lowasc.training import train
from lowasc.training.dsm.groups import coarse_groups, read_groups
from lowasc.training.dsm.units import decode, fit_decoder, hierarchical_kmeans
from lowasc.training.fitting import fit
from tests.lowasc.training.patterns import pattern_task

SMALL = "width=2,clusters=3,hidden=16"


def same_partition(first, second):
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def test_tau_has_its_three_groups():
    groups = dict(zip(SCENES, coarse_groups("auto", pattern_task(np.eye(10), clips=1, classes=SCENES)), strict=True))
    assert (groups["airport"], groups["park"], groups["tram"]) == ("indoor", "outdoor", "transportation")
    assert sorted(map(list(groups.values()).count, set(groups.values()))) == [3, 3, 4]


def test_classes_that_are_confused_share_a_group():
    centres = np.eye(3, 6)[[0, 1, 2, 0, 1, 2]] + 0.1 * np.eye(6)
    assert same_partition(coarse_groups("auto", pattern_task(centres)), [0, 1, 2, 0, 1, 2])


@pytest.mark.parametrize(("groups", "message"), [("1", "from 2 to 3"), ("4", "from 2 to 3"), (["a"], "one a class")])
def test_impossible_groups_are_refused(groups, message):
    with pytest.raises(InputError, match=message):
        coarse_groups(groups, pattern_task(np.eye(3)))


@pytest.mark.parametrize(
    "text",
    [
        "label,group\ndog bark,animal\nrain,weather\ncat,animal\n",
        "My groups\n\nGroup;Class\nanimal;Dog_Bark\n\nweather; RAIN\nAnimal;cat\nother;unused\n",
    ],
)
def test_a_users_table_gives_the_groups(text, tmp_path):
    (tmp_path / "groups.csv").write_text(text)
    assert read_groups(tmp_path / "groups.csv", ["cat", "dog bark", "rain"]) == ["animal", "animal", "weather"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label,group\ncat,a\n", "no group for dog"),
        ("label,group\ncat,a\ndog,a\n", "every class in one group"),
        ("label,group\ncat,a\ndog,b\ncat,b\n", "line 4: puts 'cat' in a second group"),
        ("label,size\ncat,a\n", "no column named 'group'"),
    ],
)
def test_a_faulty_table_is_named(text, message, tmp_path):
    (tmp_path / "groups.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_groups(tmp_path / "groups.csv", ["cat", "dog"])


def test_hierarchical_kmeans_nests_its_leaves():
    truth = np.arange(600) % 6
    frames = np.random.default_rng(0).normal(np.array([0, 5, 100, 105, 200, 205])[truth], 0.3)[:, None]
    leaves = hierarchical_kmeans(frames.astype(np.float32), (3, 2), 0)
    assert same_partition(leaves, truth)
    assert same_partition(leaves // 2, truth // 2)


def test_re_estimation_mends_the_boundaries_and_rare_units_get_fewer_components():
    random = np.random.default_rng(0)
    truth = np.repeat(random.random((20, 4)) < 0.3, 15, axis=1)
    clips = random.normal(1.5 * truth[..., None], 1, (20, 60, 2)).astype(np.float32)

    def errors(iterations):
        decoder = fit_decoder(clips, branches=(2, 1), components=60, floor=0.02, iterations=iterations, seed=0)
        used = decoder.bank.quadratic.weight.any(1).view(2, -1).sum(1)
        assert used.min() < used.max() < 60
        wrong = (decode(decoder, clips) != truth).mean()
        return min(wrong, 1 - wrong)

    assert errors(8) < 0.7 * errors(0)


def test_the_segment_model_hears_order_that_frame_statistics_lack():
    task = pattern_task(np.zeros((2, 3)), noise=0.1)
    for part in (task.train, task.validation):
        steps = np.where(part.targets[:, None], 1, -1) * (np.arange(20) // 2) + np.arange(24)[:, None] // 2
        part.features[:, 0] += np.eye(3, dtype=np.float32)[steps % 3].swapaxes(1, 2)
    segments = fit(model_named("asm:clusters=3,splits=1"), task).classifier
    logits = segments(torch.from_numpy(task.normalisation.apply(task.validation.features)))
    assert logits.argmax(1).tolist() == task.validation.targets.tolist()
    # Every clip holds all three units, and half of them hold each of the six steps.
    assert sorted(segments.terms.idf.tolist()) == pytest.approx([0] * 6 + [np.log(25 / 13)] * 6)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "scenes"
    return synthesise_scenes(folder, seconds=0.5, classes=5, locations=4, clips_per_location=2, layout="audiovisual")


@pytest.mark.parametrize(
    "name",
    ["fcnn-two-stage:width=2", "asm:clusters=3", *(f"dsm-{name}:{SMALL}" for name in ("coarse", "fine", "paper"))],
)
def test_each_variant_saves_and_loads(name, scenes, tmp_path):
    trained = train(scenes, model=name, epochs=1, output=tmp_path / "system").system
    predicted = System.load(tmp_path / "system").predict_clips(trained.clips["test"])
    assert predicted.probabilities == pytest.approx(trained.tables["test"].probabilities, abs=1e-5)


def test_the_coarse_head_is_a_system_of_the_groups(scenes, tmp_path):
    result = train(scenes, model="fcnn-coarse:width=2", epochs=1, refit=True, output=tmp_path / "system")
    system = System.load(tmp_path / "system")
    assert system.classes == result.test.classes == ("indoor", "outdoor", "transportation")
    assert system.predict_clips(result.system.clips["test"]).probabilities.shape[1] == 3


def test_the_fusions_are_those_of_the_fuse_command(scenes, tmp_path):
    parts = {
        "dsm": train(scenes, model=f"dsm:{SMALL}", epochs=3).system,
        "fcnn": train(scenes, model="fcnn:width=2", epochs=3).system,
    }
    for name, method in (("dsm-af", "mean"), ("dsm-ebf", "entropy")):
        whole = train(scenes, model=f"{name}:{SMALL}", epochs=3).system
        fuse(parts, method=method, keep_all=True, rules="none", output=tmp_path / name)
        joined = System.load(tmp_path / name)
        assert np.array_equal(whole.tables["test"].decisions, joined.predict_clips(whole.clips["test"]).decisions)


def test_the_network_exports_and_the_segment_model_says_what_to_do_instead(scenes, tmp_path):
    network = train(scenes, model="fcnn-two-stage:width=2", epochs=1).system
    assert export(network, precision="float32", output=tmp_path / "a.tflite").agreement.largest_difference < 1e-3
    with pytest.raises(InputError, match="distil"):
        export(train(scenes, model="asm:clusters=2").system, precision="float32", output=tmp_path / "b.tflite")
