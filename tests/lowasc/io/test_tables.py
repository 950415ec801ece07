import pytest

from lowasc.errors import InputError
from lowasc.io import tables
from lowasc.io.tables import parse_number, read_table

CLEAN = [["café one.wav", "park"], ["b.wav", "metro station"]]


def rows_of(path):
    table = read_table(path)
    columns = table.columns([table.file_column, table.find(["label", "scene_label"]) if table.header else 1])
    return [list(row) for row in zip(*columns.values(), strict=True)]


@pytest.mark.parametrize(
    "text",
    [
        "filename\tlabel\ncafé one.wav\tpark\nb.wav\tmetro station\n",
        "\ufeffFile Name;Scene Label\r\ncafé one.wav;park\r\nb.wav;metro station",
        "label|filename\rpark|café one.wav\rmetro station|b.wav\r",
        'filename, label\n"café one.wav", "park"\n b.wav , metro station \n',
        "Audio,,\nMade on Monday, by me\n\nfilename,label,\ncafé one.wav,park,\n,,\n\nb.wav,metro station\nTotal,2,\n",
        "# filename,label\ncafé one.wav,park\n# checked twice, by ear, at home\nb.wav,metro station\n",
        "```\nfilename,label\ncafé one.wav,park\nfilename,label\nb.wav,metro station\n```\n",
        'notes,filename,label\n"two\nlines",café one.wav,park\n,b.wav,metro station\n',
        "Labels for night.wav\nfilename,label\ncafé one.wav,park\nb.wav,metro station\n",
        "take,label\ncafé one.wav,park\nb.wav,metro station\n",
        "café one.wav\tpark\nb.wav\tmetro station\n",
    ],
)
def test_a_table_as_people_save_it_reads_like_the_clean_one(tmp_path, text):
    (tmp_path / "list.csv").write_bytes(text.encode())
    assert rows_of(tmp_path / "list.csv") == CLEAN


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        ("filename\tlabel\né.wav\tpark\n".encode("cp1252"), "UTF-8"),
        ("filename\tlabel\n".encode("utf-16-le"), "UTF-8"),
        (b"one,two\n1,2\n", "no column named 'filename'"),
        (b"filename,label\na.wav,park\n\nb,c.wav,park\n", "line 4: has 3 cells"),
        (b'filename,label\na.wav,park\n"b.wav,park\nc.wav,park\n', "line 3: a quote"),
        (b"filename,label,Label\na.wav,park,bus\n", "two columns named"),
        (b"filename" + b",x" * 3000, "2,000 columns"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        rows_of(tmp_path / "list.csv")


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS"])
def test_limits_are_enforced(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(tables, limit, 10)
    (tmp_path / "list.csv").write_text("filename\n" + "a.wav\n" * 100)
    with pytest.raises(InputError, match="limit"):
        read_table(tmp_path / "list.csv")


def test_rows_and_line_numbers_hold_across_blocks(tmp_path):
    rows = [[f"audio/{number}.wav", "park"] for number in range(40_000)]
    lines = ["filename,label", *map(",".join, rows[:20_000]), "", *map(",".join, rows[20_000:])]
    (tmp_path / "list.csv").write_text("\n".join(lines))
    assert rows_of(tmp_path / "list.csv") == rows
    assert "line 40002: cause" in str(read_table(tmp_path / "list.csv").error(39_999, "cause"))


@pytest.mark.parametrize(
    ("cell", "number"),
    [("0,25", 0.25), (" 25 %", 0.25), ("2.5E-1", 0.25), ("1,200.5", 1200.5), ("1.200,5", 1200.5), ("n/a", None)],
)
def test_numbers_as_spreadsheets_write_them(cell, number):
    assert parse_number(cell) == number
