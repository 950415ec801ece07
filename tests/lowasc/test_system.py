import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import softmax

from firmware_export.graph import read_graph
from lowasc.combine import Combination
from lowasc.errors import InputError
from lowasc.export import export
from lowasc.models import MODELS
from lowasc.models.session import GraphRunner
from lowasc.system import System
from tests.lowasc.export.systems import make_member, make_system, random_features


@pytest.fixture
def copy(tiny_system, tmp_path):
    return shutil.copytree(tiny_system, tmp_path / "copy")


def logits_of(system):
    front_end = system.members[0].front_end
    return system.logits({front_end: random_features(front_end, 4, 0)})


def edit(folder, change):
    description = json.loads((folder / "system.json").read_text())
    change(description)
    (folder / "system.json").write_text(json.dumps(description))


def test_saving_again_changes_no_byte(tiny_system, tmp_path):
    System.load(tiny_system).save(tmp_path / "again")
    for file in tiny_system.iterdir():
        assert (tmp_path / "again" / file.name).read_bytes() == file.read_bytes(), file.name


def test_a_system_names_no_folder_of_its_maker(tiny_system, tiny_scenes):
    assert not [file for file in tiny_system.iterdir() if str(tiny_scenes.parent).encode() in file.read_bytes()]


def test_an_ensemble_keeps_its_rule(tiny_system, tmp_path):
    single = System.load(tiny_system)
    flat = System.load(tiny_system).members[0]
    flat.classifier.scale_logits(0)
    pair = replace(single, members=(single.members[0], flat), combination=Combination("weighted", (3, 1)))
    pair.save(tmp_path / "pair")
    expected = 0.75 * softmax(logits_of(single), axis=1) + 0.25 / len(single.classes)
    np.testing.assert_allclose(softmax(logits_of(System.load(tmp_path / "pair")), axis=1), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda content: content.update(format_version=3), "Upgrade lowasc"),
        (lambda content: content.pop("classes"), "classes: Field required"),
        (lambda content: content["members"][0]["model"].update(kind="os.system"), "unknown kind of model"),
        (lambda content: content["members"][0]["model"]["options"].update(width=4096, kernel=31), "do not fit"),
        (lambda content: content["members"][0]["front_end"].update(bands=41), "do not fit"),
    ],
)
def test_a_changed_description_is_refused(copy, change, cause):
    edit(copy, change)
    with pytest.raises(InputError, match=cause):
        System.load(copy)


@pytest.mark.parametrize("name", ["system.json", "weights.safetensors", "statistics.safetensors", "member-0.onnx"])
def test_a_truncated_file_is_named(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-50])
    with pytest.raises(InputError, match=name):
        System.load(copy)


def test_a_system_records_its_libraries_and_prints_briefly(tiny_system):
    system = System.load(tiny_system)
    assert system.members[0].training.versions["numpy"] == np.__version__
    assert len(repr(system)) < 300


def test_the_order_of_frames_and_clips_leaves_no_trace_but_ranges(tmp_path):
    """So nothing that was said can be recovered: a folder is no larger for clips ten times as long."""
    sizes = []
    for seconds in (1, 10):
        make_system(make_member("cnn3", seconds=seconds)).save(tmp_path / str(seconds))
        sizes.append(sum(file.stat().st_size for file in (tmp_path / str(seconds)).iterdir()))
    assert abs(sizes[1] - sizes[0]) < 1000


def test_version_1_opens_and_does_not_pass_its_samples_on(tmp_path):
    member, old = make_member(), tmp_path / "old"
    make_system(member).save(old)
    for name in ("member-0.onnx", "statistics.safetensors", ".lowasc-files.json"):
        (old / name).unlink()
    save_file({f"0.{name}": part for name, part in vars(member.samples).items()}, old / "samples.safetensors")
    edit(old, lambda content: (content.update(format_version=1), content["members"][0]["training"].pop("versions")))
    loaded = System.load(old)
    np.testing.assert_array_equal(loaded.members[0].samples.calibration, member.samples.calibration)
    assert loaded.members[0].training.versions == {}
    loaded.save(tmp_path / "new")
    frame = member.samples.calibration[0, 0, 0, :4].tobytes()
    assert not [file for file in (tmp_path / "new").iterdir() if frame in file.read_bytes()]
    assert export(tmp_path / "new", precision="int8", output=tmp_path / "new.tflite").agreement.mean_difference < 0.05


@pytest.mark.parametrize("fused", [False, True])
def test_a_saved_system_is_quantised_as_its_clips_would_have_it(tmp_path, fused):
    system = make_system(make_member("compact"), *[make_member("mobile:width=8", "mfcc", seed=1)] * fused)
    system.save(tmp_path / "system")
    files = [
        export(source, precision="int8", output=tmp_path / f"{index}.tflite").path
        for index, source in enumerate((system, tmp_path / "system"))
    ]
    with_clips, without = ([tensor.scales for tensor in read_graph(file).tensors] for file in files)
    for ours, theirs in zip(without, with_clips, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3)


@pytest.mark.parametrize(
    "model",
    [
        *(name for name, spec in MODELS.items() if spec.kind != "segment" and not name.startswith("cnn2d")),
        *("cnn2d_7", "gmm:covariance=full", "gmm:covariance=tied", "gmm:covariance=spherical"),
    ],
)
def test_each_graph_computes_what_its_classifier_does(model, monkeypatch):
    monkeypatch.delattr("torch.export.export")  # the slow way
    member = make_member(model)
    features = member.samples.held_out[:2]
    found = GraphRunner(member.graph, source=model)(member.normalisation.apply(features))
    np.testing.assert_allclose(found, member.logits(features), atol=2e-3, rtol=1e-3)
