"""Labels, groups and splits are understood as their owner meant them, or the option that settles it is named."""

import json
from collections import Counter
from itertools import product

import numpy as np
import pytest

from lowasc.data import check_audio, find_clips, load_dataset, read_labels, split_dataset, understood
from lowasc.errors import InputError

PETS = ("cat", "dog")


@pytest.fixture
def tree(write, tmp_path):
    """Files for each pattern, in which {c} is a class and {n} a number."""

    def tree(*patterns):
        for pattern, label, number in product(patterns, PETS, range(4)):
            write(name := pattern.format(c=label, n=number), name)
        return tmp_path

    return tree


@pytest.fixture
def table(write):
    """A table of 24 clips, with a column for each function of the row's number."""

    def table(**columns):
        rows = [[f"{n}.wav", *(str(cell(n)) for cell in columns.values())] for n in range(24)]
        return write("list.tsv", "\n".join(map("\t".join, [["file", *columns], *rows])))

    return table


def pet(n):
    return PETS[n % 2]


def splits_of(dataset):
    return Counter(clip.split for clip in dataset.clips if clip.label)


@pytest.mark.parametrize(
    ("patterns", "splits"),
    [
        (["train/{c}/{n}.wav", "dev/{c}/{n}.wav", "test/{c}/{n}.wav"], {"train": 8, "validation": 8, "test": 8}),
        (["train/{c}/{n}.wav", "eval/{c}/{n}.wav", "test/{c}/{n}.wav"], {"train": 8, "validation": 8, "test": 8}),
        (["Training Data/{c}/{n}.wav", "Testing Data/{c}/{n}.wav"], {"train": 8, "test": 8}),
        (["dev/audio/{c}/{n}.wav", "eval/audio/{c}/{n}.wav"], {"train": 8, "test": 8}),
        (["{c}/train/{n}.wav", "{c}/test/{n}.wav"], {"train": 8, "test": 8}),
        (["train/{c}/{n}.wav", "test/{n}.wav"], {"train": 8}),
        (["training/{c}.a{n}.wav", "testing/{c}.b{n}.wav"], {"train": 8, "test": 8}),
        (["fold1/{c}/{n}.wav", "fold2/{c}/{n}.wav"], {None: 16}),
        (["{c}/{n}.wav", "Unlabeled/{n}.wav"], {None: 8}),
        (["speaker_{n}/{c}/1.wav"], {None: 8}),
    ],
)
def test_folders_of_splits_and_sources_are_no_classes(tree, patterns, splits):
    dataset = load_dataset(tree(*patterns))
    assert (dataset.classes, splits_of(dataset)) == (PETS, splits)


def test_a_train_can_be_a_class(tree):
    assert load_dataset(tree("{c}/{n}.wav", "train/{n}.wav")).classes == (*PETS, "train")


@pytest.mark.parametrize(
    ("patterns", "option", "value"),
    [
        (["{c}/{n}.wav", "test/{n}.wav"], "split", "folder1"),
        (["train/{c}/{n}.wav", "test/{c}/{n}.wav", "extra/{n}.wav"], "split", "folder1"),
        (["train/{c}/{n}.wav", "unlabelled/{n}.wav"], "split", "folder1"),
        (["ann/{c}/{n}.wav", "bob/{c}/{n}.wav"], "label", "folder2"),
        (["Actor_{n}/{c}-1.wav"], "label", "name1"),
        (["{c}_{n}.wav"], "label", "name1"),
        (["train/{c}_{n}.wav", "test/{c}_{n}.wav"], "label", "name1"),
    ],
)
def test_doubtful_folders_are_refused_with_the_option_that_settles_them(tree, patterns, option, value):
    folder = tree(*patterns)
    with pytest.raises(InputError, match=f"--{option}-column.*{value}"):
        load_dataset(folder)
    assert load_dataset(folder, **{f"{option}_column": value}).classes == PETS


def test_folders_inside_classes_are_groups(tree):
    dataset = load_dataset(tree("{c}/{c} walk {n}/a.wav", "{c}/{c} walk {n}/b.wav"))
    assert Counter(Counter(clip.group for clip in dataset.clips).values()) == {2: 8}


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        *((name, ("Train", "Test")) for name in ("set", "Subset", "partition", "usage", "whatever")),
        ("part", ("development", "evaluation")),
        ("is_test", ("False", "True")),
        ("train", ("1", "0")),
    ],
)
def test_a_split_column_is_known_by_its_name_or_values(table, name, cells):
    assert splits_of(load_dataset(table(label=pet, **{name: lambda n: cells[n >= 20]}))) == {"train": 20, "test": 4}


@pytest.mark.parametrize("name", ["subject", "Participant ID", "session", "client_id", "patient_no"])
def test_sources_are_groups(table, name):
    dataset = load_dataset(table(label=pet, recording=lambda n: n // 2, **{name: lambda n: n // 4}))
    split = split_dataset(dataset)
    assert {clip.group for clip in split.train}.isdisjoint(clip.group for clip in split.test)
    assert understood(dataset, split).splitlines() == [
        "Classes: 2, from the column `label`: cat, dog",
        "Split: 16 training, 4 validation and 4 test clips; the test is 20% of the groups; "
        "validation is 20% of the rest",
        f"Groups: 6, from the column `{name}`; each stays on one side of the split",
    ]


@pytest.mark.parametrize(
    ("columns", "option", "value"),
    [
        ({"species": pet, "category": lambda n: n % 3}, "label", "species"),
        ({"label": pet, "label_2": lambda n: "rain" * (n == 3)}, "label", "label"),
        ({"animal": pet}, "label", "animal"),
        ({"label": pet, "speaker": lambda n: n // 4, "site": lambda n: n % 3}, "group", "speaker"),
        ({"label": pet, "collar_id": lambda n: n // 4}, "group", "collar_id"),
        ({"label": pet, "set": lambda n: n % 3}, "split", "set"),
        ({"label": pet, "subset": lambda n: "ab"[n > 9]}, "split", "none"),
    ],
)
def test_doubtful_columns_are_refused_with_the_option_that_settles_them(cli, table, columns, option, value):
    path = table(**columns)
    with pytest.raises(InputError, match=f"--{option}-column"):
        load_dataset(path)
    assert "Classes: 2" in cli("data", "describe", path, "--no-audio", f"--{option}-column", value).stdout
    assert len(find_clips(path)) == 24


def test_a_named_column_must_exist(table):
    with pytest.raises(InputError, match="no filled column 'speakr' for --group-column"):
        load_dataset(table(label=pet), group_column="speakr")


@pytest.mark.parametrize(
    "cell", ["cat,dog", "rain;wind", "rain|wind", "cat, bird", "['cat', 'dog']", "cat+dog", "cat dog"]
)
def test_several_labels_are_refused_by_name(table, cell):
    with pytest.raises(InputError, match=r"line 7: 5\.wav has several labels"):
        load_dataset(table(label=lambda n: cell if n == 5 else pet(n)))


@pytest.mark.parametrize("cell", ["cafe/restaurant", "Warbler, Pine", "dog bark", "rock & roll"])
def test_one_label_may_have_several_words(table, cell):
    assert cell in load_dataset(table(label=lambda n: cell if n == 5 else f"['{pet(n)}']")).classes


def test_a_table_beside_its_audio_finds_files_listed_without_folder_or_suffix(tree, write):
    folder = tree("set.dev_audio/{c}{n}.wav")
    write("set.ground_truth/dev.csv", "fname,labels,split\ncat0,cat,train\ndog0,dog,val\n")
    found = [(clip.name, clip.split, clip.path.is_file()) for clip in load_dataset(folder).clips]
    assert found == [("set.dev_audio/cat0.wav", "train", True), ("set.dev_audio/dog0.wav", "validation", True)]


@pytest.mark.parametrize("lists", ["{}.csv", "{}/metadata.csv"])
def test_namesakes_in_split_folders_stay_apart(tree, write, lists):
    folder = tree("train/{n}.wav", "test/{n}.wav")
    for part in ("train", "test"):
        write(lists.format(part), "file_name,label\n0.wav,cat\n1.wav,dog\n")
    found = {(clip.name, clip.path.read_text(), clip.split) for clip in load_dataset(folder).clips}
    assert found == {(f"{part}/{n}.wav", f"{part}/{n}.wav", part) for part in ("train", "test") for n in (0, 1)}


def test_a_table_without_labels_adds_its_groups_to_class_folders(tree, write):
    folder = tree("{c}/{n}.wav")
    write("who.csv", "file,subject\n" + "".join(f"{c}/{n}.wav,s{n}\n" for c in PETS for n in range(4)))
    assert {clip.group for clip in load_dataset(folder).clips} == {"s0", "s1", "s2", "s3"}


def test_a_table_with_an_unknown_column_of_labels_is_not_passed_over_for_folders(tree, write):
    folder = tree("monday/{c}{n}.wav", "friday/late {c}{n}.wav")
    write(
        "notes.csv",
        "file,animal\n" + "".join(f"{t}{c}{n}.wav,{c}\n" for t, c, n in product(("", "late "), PETS, range(4))),
    )
    with pytest.raises(InputError, match=r"--label-column .*: animal, or folder1"):
        load_dataset(folder)
    assert load_dataset(folder, label_column="animal").classes == PETS
    assert load_dataset(folder, label_column="folder1").classes == ("friday", "monday")


def test_a_table_of_bare_ids_takes_the_split_from_the_folders_in_which_they_lie(tree, write):
    folder = tree("train/{c}{n}.wav", "test/x{c}{n}.wav")
    write("classes.csv", "id,label\n0,cat\n1,dog\n")
    write("truth.csv", "id,label\n" + "".join(f"{x}{c}{n},{c}\n" for x, c, n in product(("", "x"), PETS, range(4))))
    assert splits_of(load_dataset(folder)) == {"train": 8, "test": 8}


def test_speech_commands(tree, write):
    folder = tree("{c}/abc{n}_nohash_0.wav", "_background_noise_/{n}.wav")
    write("testing_list.txt", "cat/abc0_nohash_0.wav\ndog/abc0_nohash_0.wav\nremoved/abc0_nohash_0.wav\n")
    write("validation_list.txt", "cat/abc1_nohash_0.wav\ndog/abc1_nohash_0.wav\n")
    dataset = load_dataset(folder)
    assert (dataset.classes, splits_of(dataset)) == (PETS, {"train": 4, "validation": 2, "test": 2})
    assert len({clip.group for clip in dataset.clips}) == 4


@pytest.mark.parametrize("at_top", [True, False])
def test_edge_impulse(tree, write, at_top):
    folder, everything = tree("training/{c}{n}.wav", "testing/{c}{n}.wav"), []
    for part in ("training", "testing"):
        files = [
            {"path": f"{c}{n}.wav", "name": f"{part}{c}.s{n}", "category": part, "label": {"type": "label", "label": c}}
            for c, n in product(PETS, range(4))
        ]
        write(f"{part}/info.labels", json.dumps({"version": 1, "files": files}))
        everything += [{**file, "path": f"{part}/{file['path']}"} for file in files]
    if at_top:
        write("info.labels", json.dumps({"files": everything}))
    dataset = load_dataset(folder)
    assert (dataset.classes, splits_of(dataset)) == (PETS, {"train": 8, "test": 8})
    assert len({clip.group for clip in dataset.clips}) == 4 and all(clip.path.is_file() for clip in dataset.clips)
    everything[0]["label"] = {"type": "multi-label", "labels": [{"label": "cat"}, {"label": "dog"}]}
    for text, cause in ((json.dumps({"files": everything}), "several labels"), ('{"files": [3]}', "not an Edge")):
        write("info.labels", text)
        with pytest.raises(InputError, match=cause):
            load_dataset(folder)


@pytest.mark.parametrize("recording_column", [True, False])
def test_tut_2016_and_2017(write, tmp_path, recording_column):
    rows = [(f"audio/a00{n}_{t}_{t + 10}.wav", ("bus", "train")[n % 2], f"a00{n}") for n in range(8) for t in (0, 10)]
    write("meta.txt", "\n".join("\t".join(row[: 2 + recording_column]) for row in rows))
    for fold in range(4):
        tested = rows[4 * fold : 4 * fold + 4]
        for name, part in {"train": sorted(set(rows) - set(tested)), "evaluate": tested}.items():
            write(f"evaluation_setup/fold{fold + 1}_{name}.txt", "\n".join("\t".join(row[:2]) for row in part))
        write(f"evaluation_setup/fold{fold + 1}_test.txt", "\n".join(row[0] for row in tested))
    dataset = load_dataset(tmp_path)
    assert [(c.name, c.label, c.group, c.fold) for c in dataset.clips] == [(*r, n // 4 + 1) for n, r in enumerate(rows)]
    assert {clip.group for clip in split_dataset(dataset, fold=3).test} == {"a004", "a005"}


RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\t"


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": "0.5\t1\twren\n\\\t500\t900\n3\t3\tpoint\n", "b_labels.txt": "0,500000\t1,000000\towl\n"},
        {"a.csv": 'Start (s),End (s),label\n0.5,1,"wren"\n', "b.csv": "# by Ann\n0,5;1;owl\n"},
        {"labels/a.txt": "0.5\t1\twren\n", "labels/b.wav.txt": "0.5\t1\towl\n"},
        {
            f"{name}.Table.1.selections.txt": f"{RAVEN}Annotation\n1\tWaveform 1\t1\t0.5\t1\t{label}\n"
            f"1\tSpectrogram 1\t1\t0.5\t1\t{label}\n"
            for name, label in (("a", "wren"), ("b", "owl"))
        },
        {
            "any order.csv": "Species,File Offset (s),End Time (s),Begin Time (s),Begin File\n"
            "wren,0.5,1,0.5,a.wav\nowl,0.5,3,2.5,b.wav\n"
        },
        {
            "all.txt": f"{RAVEN}Begin Path\tFile Offset (s)\tSpecies\n1\tS\t1\t0.5\t1\tC:\\x\\a.wav\t0.5\twren\n"
            "2\tS\t1\t2.5\t3\tC:\\x\\b.wav\t0.5\towl\n"
        },
    ],
)
def test_raven_and_audacity(write, tmp_path, files):
    write("a.wav"), write("b.wav")
    first, *_ = [write(name, text) for name, text in files.items()]
    assert [(clip.name, clip.path, clip.label, clip.group) for clip in load_dataset(tmp_path).clips] == [
        ("a.wav#t=0.5,1", tmp_path / "a.wav", "wren", "a.wav"),
        ("b.wav#t=0.5,1", tmp_path / "b.wav", "owl", "b.wav"),
    ]
    clip = read_labels(first)[0]
    assert (clip.path, clip.onset, clip.offset) == (tmp_path / "a.wav", 0.5, 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{RAVEN}Begin File\tSpecies\n1\tS\t1\t0\t1\ta.wav\towl\n2\tS\t1\t5\t6\tb.wav\towl\n", "File Offset"),
        ("0\t1\towl\n", "no audio file beside it"),
        ("0\t1\towl\nsomething else\n", "line 2: is no Audacity label"),
    ],
)
def test_annotations_that_cannot_be_placed_are_refused(write, text, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(write("notes.txt", text))


def test_features_are_clips(write, tmp_path):
    for label, shape in zip(PETS, [(40, 100), (1, 40, 100)], strict=True):
        (tmp_path / label).mkdir()
        np.save(tmp_path / label / "0.npy", np.zeros(shape, np.float32))
    assert check_audio(load_dataset(tmp_path).clips, frame_seconds=0.02) == [2, 2]
    np.save(tmp_path / "cat" / "1.npy", np.zeros(7))
    with pytest.raises(InputError, match=r"1\.npy: has shape \(7,\)"):
        check_audio(load_dataset(tmp_path).clips)
    with pytest.raises(InputError, match="both audio and features"):
        load_dataset(write("list.csv", "file,label\ncat/0.npy,cat\ndog/0.wav,dog\n"))
