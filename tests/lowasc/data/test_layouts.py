import shutil
from collections import Counter
from dataclasses import replace

import pytest

from lowasc.data import find_clips, load_dataset, read_labels, write_labels
from lowasc.data.synthetic import synthesise_scenes
from lowasc.errors import InputError


@pytest.fixture
def scenes(tmp_path):
    return synthesise_scenes(tmp_path / "sets" / "scenes", seconds=0.01, classes=2, locations=3, clips_per_location=2)


@pytest.mark.parametrize(
    ("name", "splits", "classes", "devices"),
    [
        ("2020-mobile", {"train": 13_962, "test": 2_968, None: 6_105}, 10, 9),
        ("2020-3class", {"train": 9_185, "test": 4_185, None: 1_030}, 3, 1),
        ("2022-mobile", {"train": 34_900, "test": 29_680}, 10, 9),
        ("2021-audiovisual", {"train": 7_907, "validation": 739, "test": 3_645}, 10, 0),
    ],
)
def test_the_real_tau_lists(public_data, name, splits, classes, devices):
    dataset = load_dataset(public_data / "tau-meta" / name)
    assert Counter(clip.split for clip in dataset.clips) == splits
    assert len(dataset.classes) == classes
    assert len({clip.device for clip in dataset.clips} - {None}) == devices
    assert all(clip.label and f"-{clip.group}-" in clip.name for clip in dataset.clips)


def test_names_give_the_same_location_and_device_as_the_columns(public_data):
    folder = public_data / "tau-meta" / "2020-mobile"
    described = {clip.name: (clip.group, clip.device) for clip in read_labels(folder / "meta.csv")}
    clips = read_labels(folder / "evaluation_setup" / "fold1_train.csv")
    assert all(described[clip.name] == (clip.group, clip.device) for clip in clips)


@pytest.mark.parametrize("inner", ["..", "audio", "evaluation_setup", "meta.csv"])
def test_a_tau_set_is_found_from_nearby(scenes, inner):
    found = load_dataset((scenes / inner).resolve())
    assert found.clips == load_dataset(scenes).clips
    assert all(clip.path.is_file() for clip in found.clips)


def test_tau_audio_without_its_lists_names_the_archive(scenes):
    shutil.rmtree(scenes / "evaluation_setup")
    (scenes / "meta.csv").unlink()
    with pytest.raises(InputError, match=r"\.meta\.zip"):
        load_dataset(scenes)


def test_a_folder_of_several_sets_asks_for_one(scenes):
    shutil.copytree(scenes, scenes.with_name("other"))
    with pytest.raises(InputError, match="several data sets; give one of other, scenes"):
        load_dataset(scenes.parent)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda train, test: train + test.split("\n", 1)[1], "another list has it for test"),
        (lambda train, test: train.replace("\tbus", "\ttram"), "another list says 'bus'"),
    ],
)
def test_lists_that_contradict_each_other_are_refused(scenes, edit, cause):
    train, test = (scenes / "evaluation_setup" / f"fold1_{name}.csv" for name in ("train", "evaluate"))
    train.write_text(edit(train.read_text(), test.read_text()))
    with pytest.raises(InputError, match=cause):
        load_dataset(scenes)


def test_an_evaluation_set_has_nothing_to_train_on(write):
    folder = write("set/evaluation_setup/fold1_test.csv", "filename\naudio/0.wav\n").parents[1]
    with pytest.raises(InputError, match="has no labels"):
        load_dataset(folder)


def test_esc50s_own_layout(write, tmp_path):
    audio = write("audio/1-100032-A-0.wav")
    write("meta/esc50.csv", "filename,fold,target,category,esc10,src_file,take\n1-100032-A-0.wav,1,0,dog,True,100032,A")
    for source in (tmp_path, tmp_path / "meta" / "esc50.csv"):
        [clip] = load_dataset(source).clips
        assert (clip.path, clip.label, clip.group, clip.fold) == (audio, "dog", "100032", 1)


def test_the_one_table_of_labels_is_told_from_other_tables(write, tmp_path):
    write("clips.csv", "file,class\na.wav,dog\n")
    write("credits.tsv", "file\tlicence\na.wav\tCC0\n")
    write("README.txt", "Some words, and more.\n")
    write("output.csv", "filename\tscene_label\tcat\tdog\na.wav\tcat\t1\t0\n")
    assert load_dataset(tmp_path).classes == ("dog",)
    write("more.csv", "file,class\nb.wav,cat\n")
    with pytest.raises(InputError, match="several tables"):
        load_dataset(tmp_path)


def test_a_faulty_table_is_named_rather_than_passed_over(write, tmp_path):
    write("loud/a.wav"), write("quiet/b.wav")
    (tmp_path / "clips.csv").write_bytes("filename,label\nloud/a.wav,café\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"clips\.csv.*UTF-8"):
        load_dataset(tmp_path)


def test_class_folders_group_by_source_where_names_show_it(write, tmp_path):
    names = ["cat/1.wav", "cat/walk_part1.WAV", "cat/walk_part2.wav", "dog */1.wav", "dog */deep/2-77-B.ogg"]
    for name in (*names, "cat/._1.wav", "cat/notes.pdf", "__MACOSX/cat/1.wav"):
        write(name)
    (tmp_path / "cat" / "loop").symlink_to(tmp_path)
    dataset = load_dataset(tmp_path)
    assert [clip.name for clip in dataset.clips] == names
    assert [clip.group for clip in dataset.clips] == ["cat/1.wav", "walk", "walk", "dog */1.wav", "77"]
    assert dataset.classes == ("cat", "dog *")


def test_class_folders_inside_split_folders(write, tmp_path):
    write("test/Dog/1.wav"), write("train/dog/1.wav"), write("val/cat/1.wav")
    found = [(clip.label, clip.split) for clip in load_dataset(tmp_path).clips]
    assert found == [("dog", "test"), ("dog", "train"), ("cat", "validation")]


def test_spellings_of_a_location_are_one_group(write):
    clips = read_labels(write("l.csv", "file,location\na.wav,Back yard\nb.wav,back_yard\nc.wav,shed\n"))
    assert [clip.group for clip in clips] == ["Back yard", "Back yard", "shed"]


def test_spellings_of_a_label_are_one_class(write, capsys):
    dataset = load_dataset(write("l.csv", "file,label\na.wav,Sea waves\nb.wav,sea_waves\nc.wav,Am\nd.wav,AM\n"))
    assert dataset.classes == ("AM", "Am", "sea_waves")
    assert "'Sea waves' as 'sea_waves'" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        "filename,onset,offset,event_label\nnight.wav,0,2.5,owl\nnight.wav,60,62.5,fox\n",
        "File;Start (s);End (s);Class\nnight.wav;0;2,5;owl\nnight.wav;1:00;0:01:02,5;fox\n",
        "path\tstart\tduration\tlabel\nnight.wav\t0\t2.5\towl\nnight.wav\t60\t2.5\tfox\n",
        "path\toffset\tduration\tlabel\nnight.wav\t0\t2.5\towl\nnight.wav\t60\t2.5\tfox\n",
    ],
)
def test_stretches_of_a_long_recording_are_clips_of_one_group(write, tmp_path, text):
    clips = load_dataset(write("events.csv", text)).clips
    assert [(clip.name, clip.onset, clip.offset, clip.label) for clip in clips] == [
        ("night.wav#t=0,2.5", 0, 2.5, "owl"),
        ("night.wav#t=60,62.5", 60, 62.5, "fox"),
    ]
    assert {(clip.group, clip.path) for clip in clips} == {("night.wav", tmp_path / "night.wav")}
    write_labels(tmp_path / "again.csv", clips)
    assert read_labels(tmp_path / "again.csv") == clips


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,label\na.wav,dog\na.wav,cat\n", "line 3: a.wav is listed earlier"),
        ("file,label,fold\na.wav,dog,one\n", "line 2: 'one' is not a fold"),
        ("file,label,split\na.wav,dog,spare\n", "'spare' is not a split"),
        ("file,label,onset,offset\na.wav,dog,5,2\n", "not after the onset"),
        ("file,label,onset,offset\na.wav,dog,5,\n", "both an onset and an offset"),
        ("file;label;onset;offset\na.wav;dog;1,200;1300\n", "decimal comma or a thousands separator"),
        ("file,label,start_ms,end_ms\na.wav,dog,0,500\n", "must be in seconds"),
        ("a.wav,0,5,dog\n", "no header"),
    ],
)
def test_faulty_lists_are_refused(write, text, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(write("list.csv", text))


def test_written_labels_keep_awkward_text_and_spare_other_lists(scenes):
    first, *rest = load_dataset(scenes).clips
    clips = [replace(first, name='a\t"b" é.wav', label="<b>*/, x"), *rest]
    for _ in range(2):
        write_labels(scenes / "mine.csv", clips)
    assert [replace(clip, path=None) for clip in read_labels(scenes / "mine.csv")] == [
        replace(clip, path=None) for clip in clips
    ]
    with pytest.raises(InputError, match="not an earlier result"):
        write_labels(scenes / "meta.csv", clips)


def test_found_clips_appear_once_under_distinct_names(write, tmp_path):
    files = [write(name) for name in ("a/2.wav", "a/10.wav", "b/2.wav", "c/x, y.wav")]
    listing = write("c/list.txt", "x, y.wav\n")
    clips = find_clips([tmp_path / "a", files[1], files[2], listing])
    assert [clip.path for clip in clips] == files
    assert [clip.name for clip in clips] == [files[0].as_posix(), "10.wav", files[2].as_posix(), "x, y.wav"]
    with pytest.raises(InputError, match="no such file"):
        find_clips([tmp_path / "absent.wav"])
