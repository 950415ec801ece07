import errno
from itertools import count
from pathlib import Path

import pytest

from firmware_export.errors import InputError
from lowasc.io.outputs import check_output_file, check_output_folder, output_file, output_folder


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


def test_a_result_replaces_only_its_own_kind(tmp_path):
    write_folder(tmp_path, **{"system.json": "{}", "weights": "1"})
    with pytest.raises(InputError, match="earlier system"):
        write_folder(tmp_path, a="1")
    with pytest.raises(InputError, match="earlier system"):
        check_output_folder(tmp_path, kind="fusion")
    assert sorted(check_output_folder(tmp_path, kind="system")) == ["system.json", "weights"]


@pytest.mark.parametrize("source", ["out", "link", "out/a", "link/../out/a"])
def test_a_result_never_replaces_an_input(tmp_path, source):
    write_folder(tmp_path / "out", a="1")
    (tmp_path / "link").symlink_to("out")
    with pytest.raises(InputError, match="would replace the input"):
        check_output_folder(tmp_path / "out", kind="firmware project", inputs=[None, "gmm", tmp_path / source])
    with pytest.raises(InputError, match="would replace the input"):
        check_output_file(tmp_path / "out" / "a", ours=bool, inputs=[tmp_path / "link" / "a"])


def test_the_folder_itself_its_modes_and_the_users_empty_folders_stay(tmp_path):
    folder = tmp_path / "out"
    write_folder(folder, a="1")
    (folder / ".git" / "refs").mkdir(parents=True)
    folder.chmod(0o700)
    (folder / "a").chmod(0o600)
    before = folder.stat()
    write_folder(folder, a="2")
    assert (folder / ".git" / "refs").is_dir() and contents(folder) == {"a": "2"}
    assert (folder.stat().st_ino, folder.stat().st_mode) == (before.st_ino, before.st_mode)
    assert (folder / "a").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("moves", range(6))
def test_a_failure_while_files_change_places_restores_the_earlier_result(tmp_path, monkeypatch, moves):
    write_folder(tmp_path, a="1", b="1")
    before, rename, calls = sorted(tmp_path.iterdir()), Path.rename, count()

    def failing(path, target):
        if next(calls) == moves:
            raise OSError(errno.EIO, "Input/output error")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", failing)
    with pytest.raises(InputError, match="cannot be written"):
        write_folder(tmp_path, a="2", c="2")
    assert (sorted(tmp_path.iterdir()), contents(tmp_path)) == (before, {"a": "1", "b": "1"})


def test_a_read_only_place_is_refused_before_the_work(tmp_path, monkeypatch):
    def read_only(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(Path, "mkdir", read_only)
    with pytest.raises(InputError, match="Read-only"):
        check_output_folder(tmp_path / "new" / "out", kind="system")
    with pytest.raises(InputError, match="Read-only"):
        check_output_file(tmp_path / "table.csv", ours=bool)
