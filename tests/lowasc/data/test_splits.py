from collections import Counter
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowasc.data import Clip, Dataset, load_dataset, read_labels, split_dataset, understood
from lowasc.data.clips import classes_of
from lowasc.errors import InputError


def dataset_of(rows):
    clips = tuple(Clip(f"{number}.wav", Path(f"{number}.wav"), **row) for number, row in enumerate(rows))
    return Dataset(clips, classes_of(clips))


def parts_of(split):
    return split.train, split.validation, split.test


def assert_no_leak(split):
    for first, second in combinations(parts_of(split), 2):
        assert {clip.group for clip in first}.isdisjoint(clip.group for clip in second)


@pytest.fixture(scope="module")
def tau(public_data):
    return load_dataset(public_data / "tau-meta" / "2020-mobile")


@given(sizes=st.lists(st.lists(st.integers(1, 30), min_size=3, max_size=12), min_size=2, max_size=4))
def test_every_part_has_every_class_whatever_the_order_of_the_list(sizes):
    dataset = dataset_of(
        {"label": str(label), "group": f"{label}-{group}"}
        for label, groups in enumerate(sizes)
        for group, size in enumerate(groups)
        for _ in range(size)
    )
    split = split_dataset(dataset)
    assert_no_leak(split)
    assert sum(map(len, parts_of(split))) == len(dataset.clips)
    assert all(classes_of(part) == dataset.classes for part in parts_of(split))
    backwards = split_dataset(Dataset(dataset.clips[::-1], dataset.classes))
    assert list(map(set, parts_of(backwards))) == list(map(set, parts_of(split)))


@pytest.mark.parametrize("recordings", [3, 10])
def test_recordings_that_hold_several_classes_stay_whole(recordings):
    labels = np.random.default_rng(0).integers(3, size=(recordings, 30))
    split = split_dataset(dataset_of({"label": str(x), "group": str(i)} for i, row in enumerate(labels) for x in row))
    assert_no_leak(split)
    assert all(len(classes_of(part)) == 3 for part in parts_of(split))


def test_the_official_split_is_kept_and_validation_is_a_fifth_of_each_class(tau, capsys):
    split = split_dataset(tau)
    assert_no_leak(split)
    assert (len(split.train + split.validation + split.spare), len(split.test)) == (13_962, 2_968)
    groups, pool = {clip.group for clip in split.validation}, split.train + split.validation + split.spare
    held, every = Counter(clip.label for clip in pool if clip.group in groups), Counter(clip.label for clip in pool)
    assert all(0.17 < held[name] / every[name] < 0.23 for name in tau.classes)
    assert "6,105 clips" in capsys.readouterr().err
    assert split_dataset(tau, fold=1) == split


def test_validation_meets_devices_as_the_test_does(tau):
    split = split_dataset(tau)
    assert split.held_out_devices == ("s3",)
    assert {clip.device for clip in split.train} == {"a", "b", "c", "s1", "s2"}
    shares = Counter(clip.device for clip in split.validation)
    assert len(shares) == 6 and max(shares.values()) < 1.3 * min(shares.values())
    assert len({(clip.device, clip.label) for clip in split.validation}) == 60
    assert "device s3" in understood(tau, split)


def test_no_device_is_held_out_that_training_cannot_spare():
    for devices in (lambda label, n: "ab"[n % 2], lambda label, n: label):
        rows = [{"label": x, "group": f"{x}{n}", "device": devices(x, n)} for x in "xyz" for n in range(20)]
        assert split_dataset(dataset_of(rows)).spare == ()


def test_scarce_classes_are_validated():
    rows = [{"label": x, "group": f"{x}{n}"} for x in "abcdefgh" for n in range(25 if x == "a" else 4)]
    assert len(classes_of(split_dataset(dataset_of(rows)).validation)) == 8
    given = [{**row, "split": "validation" if row["group"] in ("a0", "a1") else "train"} for row in rows]
    split = split_dataset(dataset_of(given))
    assert len(classes_of(split.validation)) == len(classes_of(split.train)) == 8


def test_copies_of_a_file_stay_on_one_side(write, tmp_path, capsys):
    for label, number, copy in product("xy", range(6), range(4)):
        write(f"free/{label}/{number}-{copy}.wav", f"{label}{number}")
        write(f"given/{'train' if copy else 'test'}/{label}/{number}-{copy}.wav", f"{label}{number}{copy // 2}")
    for folder in ("free", "given"):
        split = split_dataset(load_dataset(tmp_path / folder))
        for first, second in combinations(parts_of(split), 2):
            assert {clip.path.read_text() for clip in first}.isdisjoint(clip.path.read_text() for clip in second)
    assert "36 files are copies" in capsys.readouterr().err


def test_one_silent_file_in_every_session_does_not_join_them_all(write, tmp_path):
    for label, session, take in product("xy", range(4), range(3)):
        write(f"{label}/{label} at {session}/{take}.wav", f"{label}{session}{take}" if take else "silence")
    assert sum(map(len, parts_of(split_dataset(load_dataset(tmp_path))))) == 17


def test_a_final_entry_gets_every_labelled_clip(tau):
    split = split_dataset(tau, all_data=True)
    assert_no_leak(split)
    assert (len(split.train) + len(split.validation), split.test) == (23_035, ())
    assert 0.03 < len(split.validation) / 23_035 < 0.07


def test_a_subset_restricts_training_and_validation(public_data):
    folder = public_data / "tau-meta" / "2022-mobile"
    dataset, listing = load_dataset(folder), folder / "dcase2024_splits" / "split5.csv"
    split = split_dataset(dataset, subset=listing)
    assert_no_leak(split)
    assert {clip.name for clip in split.train + split.validation + split.spare} == {
        clip.name for clip in read_labels(listing)
    }
    assert len(split.test) == 29_680
    assert split_dataset(dataset, subset="split5") == split


@pytest.mark.parametrize("fold", range(1, 6))
def test_esc10_tests_on_the_official_fold(public_data, fold):
    split = split_dataset(load_dataset(public_data / "esc10"), fold=fold)
    assert_no_leak(split)
    assert Counter(clip.fold for clip in split.test) == {fold: 80}
    assert len(split.train) + len(split.validation) == 320


def test_training_clips_that_share_a_group_with_the_test_split_are_left_out(write, capsys):
    rows = [{"label": label, "group": f"{label}{site}", "split": "train"} for label in "xy" for site in range(4)]
    dataset = dataset_of([*rows, *({"label": label, "group": f"{label}0", "split": "test"} for label in "xy")])
    everything = write("subset.csv", "\n".join(clip.name for clip in dataset.clips))
    for split in (split_dataset(dataset), split_dataset(dataset, subset=everything)):
        assert_no_leak(split)
        assert len(split.train) + len(split.validation) == 6
    assert "left out 2 clips that share" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"not labelled clips.*other\.wav"):
        split_dataset(dataset, subset=write("other.csv", "filename\nother.wav\n"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [({}, "too few independent"), ({"fold": 2}, "no fold 2"), ({"fold": 1, "all_data": True}, "one of them")],
)
def test_impossible_splits_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        split_dataset(dataset_of({"label": label, "group": label} for label in "xxxyyy"), **options)
