import numpy as np
import pytest
import soundfile
from sklearn.linear_model import LogisticRegression

from lowasc.data import check_audio, find_clips, load_dataset, split_dataset
from lowasc.data.description import describe
from lowasc.data.scenes import SCENES
from lowasc.data.synthetic import SUBSET_PERCENTAGES, synthesise_scenes
from lowasc.errors import InputError

TINY = {"seconds": 0.02, "sample_rate": 8000, "classes": 3, "locations": 4, "clips_per_location": 2}


def band_energies(clips):
    power = abs(np.fft.rfft([soundfile.read(clip.path)[0] for clip in clips])) ** 2
    bands = np.log(np.add.reduceat(power, np.geomspace(20, power.shape[1] * 0.9, 24).astype(int), axis=1))
    return bands - bands.mean(axis=1, keepdims=True), [clip.label for clip in clips]


def test_scenes_are_learnable_but_not_trivial(tmp_path):
    dataset = load_dataset(synthesise_scenes(tmp_path / "scenes", seconds=0.5, sample_rate=16_000))
    split, description = split_dataset(dataset), describe(dataset)
    assert (dataset.classes, description.unseen_devices, description.leaks) == (SCENES, ["s4"], {})
    accuracy = LogisticRegression(max_iter=500).fit(*band_energies(split.train)).score(*band_energies(split.test))
    assert 0.5 < accuracy < 0.98


def test_the_seed_fixes_the_audio(tmp_path):
    folders = [
        synthesise_scenes(tmp_path / name, seed=seed, **TINY) for name, seed in zip("abc", (1, 1, 2), strict=True)
    ]
    first, again, other = ([clip.path.read_bytes() for clip in find_clips(folder)] for folder in folders)
    assert first == again != other


def test_subsets_are_nested_and_each_can_be_trained_on(tmp_path):
    dataset = load_dataset(synthesise_scenes(tmp_path / "scenes", subsets=True, evaluation_clips=3, **TINY))
    splits = [split_dataset(dataset, subset=f"split{share}") for share in SUBSET_PERCENTAGES]
    used = [{*split.train, *split.validation} for split in splits]
    assert used[0] <= used[1] <= used[2] <= used[3] < used[4]
    unlabelled = find_clips(tmp_path / "scenes/evaluation/evaluation_setup/fold1_test.csv")
    assert check_audio(unlabelled) == [0.02] * 3


def test_the_audio_visual_and_three_class_layouts(tmp_path):
    dataset = load_dataset(synthesise_scenes(tmp_path / "av", layout="audiovisual", **TINY))
    assert {clip.split for clip in split_dataset(dataset).validation} == {"validation"}
    assert soundfile.info(dataset.clips[0].path).channels == 2
    assert load_dataset(synthesise_scenes(tmp_path / "3", layout="3class", **TINY)).classes == (
        "indoor",
        "transportation",
    )


def test_a_users_folder_is_left_alone(write, tmp_path):
    write("meta.csv", "mine")
    with pytest.raises(InputError, match="did not make"):
        synthesise_scenes(tmp_path, **TINY)
