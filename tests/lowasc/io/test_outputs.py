import errno

import pytest

from firmware_export.errors import InputError
from lowasc.io.outputs import output_file, output_folder


def write_folder(path, **files):
    with output_folder(path, kind="firmware project") as draft:
        for name, text in files.items():
            (draft / name).write_text(text)


def contents(folder):
    return {file.name: file.read_text() for file in folder.iterdir() if not file.name.startswith(".")}


def test_a_full_disk_keeps_the_earlier_file_and_leaves_no_draft(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("earlier")
    with pytest.raises(InputError, match=r"table\.csv: cannot be written"), output_file(path, ours=bool) as draft:
        draft.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_a_file_of_the_user_is_not_replaced(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("mine")
    with pytest.raises(InputError, match="not an earlier result"), output_file(path, ours=lambda _: False):
        pass
    assert path.read_text() == "mine"


def test_an_interrupted_folder_keeps_the_earlier_one(tmp_path):
    write_folder(tmp_path / "out", a="1")
    with pytest.raises(KeyboardInterrupt), output_folder(tmp_path / "out", kind="firmware project") as draft:
        (draft / "a").write_text("2")
        raise KeyboardInterrupt
    assert [contents(folder) for folder in tmp_path.iterdir()] == [{"a": "1"}]


def test_a_new_result_drops_stale_files_and_keeps_the_users(tmp_path):
    write_folder(tmp_path, a="1", stale="1")
    (tmp_path / "notes").write_text("mine")
    write_folder(tmp_path, a="2")
    assert contents(tmp_path) == {"a": "2", "notes": "mine"}


@pytest.mark.parametrize(("name", "cause"), [("a", "was edited"), ("b", "was not made by lowasc")])
def test_the_users_work_in_a_result_is_not_replaced(tmp_path, name, cause):
    write_folder(tmp_path, a="1")
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=cause):
        write_folder(tmp_path, a="2", b="2")
    assert (tmp_path / name).read_text() == "mine"


def test_a_folder_of_the_user_is_refused(tmp_path):
    (tmp_path / "thesis").write_text("mine")
    with pytest.raises(InputError, match="did not make"):
        write_folder(tmp_path, a="1")
    assert contents(tmp_path) == {"thesis": "mine"}
