import random
import zipfile
from pathlib import Path

import pytest

from lowasc.data.scenes import SCENES
from lowasc.errors import InputError
from lowasc.submission import Model, packages, submit, validate
from lowasc.submission.forms import FORMS
from tests.lowasc.submission.samples import random_table

pytestmark = pytest.mark.usefixtures("short_lists")

LABEL = "Lastname_INST_task1a_1"
FOLDER = f"Lastname_INST/task1/{LABEL}/"
TABLE, META = f"{FOLDER}{LABEL}.output.csv", f"{FOLDER}{LABEL}.meta.yaml"


def good_files(rules="dcase2021"):
    model = Model("model.onnx", random_table([f"{number}.wav" for number in range(20)], SCENES))
    submit(dict.fromkeys(FORMS[rules].subsets, model) or model, about="about.yaml", rules=rules, output="good.zip")
    with zipfile.ZipFile("good.zip") as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile("entry.zip", "w", compression) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return "entry.zip"


def with_row(text, row, *cells):
    lines = text.split("\n")
    lines[row - 1 : row] = ["\t".join(map(str, cells))] if cells else []
    return "\n".join(lines)


ZEROS = (0,) * 8
TABLE_FAULTS = {
    "commas": (lambda text: text.replace("\t", ","), 1, "tabs"),
    "no header": (lambda text: with_row(text, 1), 1, "no header"),
    "byte order mark": (lambda text: "\ufeff" + text, 1, "byte order mark"),
    "index column": (lambda text: "".join(f"\t{line}\n" for line in text.splitlines()), 1, "do not belong"),
    "nan": (lambda text: with_row(text, 5, "3.wav", "bus", "nan", 1, *ZEROS), 5, "airport is not a finite"),
    "text": (lambda text: with_row(text, 5, "3.wav", "bus", "0,0", 1, *ZEROS), 5, "airport is not a finite"),
    "logits": (lambda text: with_row(text, 5, "3.wav", "bus", -2, 3, *ZEROS), 5, "logits"),
    "row sum": (lambda text: with_row(text, 5, "3.wav", "bus", 0.2, 0.3, *ZEROS), 5, "sum to 1"),
    "not the arg max": (lambda text: with_row(text, 5, "3.wav", "bus", 0.7, 0.3, *ZEROS), 5, "arg max"),
    "unknown label": (lambda text: with_row(text, 5, "3.wav", "Bus", 0, 1, *ZEROS), 5, "not one of the classes"),
    "short row": (lambda text: with_row(text, 5, "3.wav", "bus", 1), 5, "12 cells"),
    "missing row": (lambda text: with_row(text, 5), None, "no row for 1 of the 20 clips: 3.wav"),
    "repeated row": (lambda text: text + "audio/" + text.split("\n")[4], 22, "repeats a clip"),
    "row too many": (lambda text: text + text.split("\n")[4].replace("3.wav", "20.wav"), 22, "0.wav to 19.wav"),
    "name not a number": (lambda text: text + text.split("\n")[4].replace("3.wav", "x.wav"), 22, "0.wav to 19.wav"),
    "empty line": (lambda text: text + "\n", 22, "empty line"),
    "empty": (lambda text: "", None, "is empty"),
}


@pytest.mark.parametrize(("edit", "row", "cause"), TABLE_FAULTS.values(), ids=TABLE_FAULTS)
def test_a_fault_of_a_table_is_given_once_with_its_row(edit, row, cause):
    files = good_files()
    (fault,) = validate(zipped(files | {TABLE: edit(files[TABLE])})).faults
    assert (fault.file, fault.row) == (TABLE, row) and cause in fault.cause


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\tbus\t", '\t"bus"\t').rstrip(),
        lambda text: "".join("\t".join(line.split("\t")[::-1]) + "\n" for line in text.splitlines()),
        lambda text: with_row(text, 5, "audio/3.wav", "bus", 0.5, 0.5, *ZEROS),
    ],
)
def test_what_the_organisers_accept_passes(edit):
    Path("table.csv").write_text(edit(good_files()[TABLE]), newline="")
    assert validate("table.csv").faults == []


def renamed(files, old, new):
    return {name.replace(old, new): text.replace(old, new) for name, text in files.items()}


def edited(files, old, new):
    assert any(old in text for text in files.values())
    return {name: text.replace(old, new) for name, text in files.items()}


PACKAGE_FAULTS = {
    "underscore in the surname": (2021, lambda f: renamed(f, "Lastname_INST_", "Last_name_INST_"), "four parts"),
    "system 5": (2021, lambda f: renamed(f, "task1a_1", "task1a_5"), "1 to 4"),
    "another task": (2022, lambda f: renamed(f, "task1_1", "task1a_1"), "third part"),
    "11 characters": (2021, lambda f: edited(f, "Short", "Short_12345"), "longer than 10"),
    "one folder too many": (2022, lambda f: {f"top/{name}": text for name, text in f.items()}, "wrong depth"),
    "one folder too few": (2021, lambda f: renamed(f, "Lastname_INST/", ""), "wrong depth"),
    "missing split": (2024, lambda f: {n: text for n, text in f.items() if "split_25" not in n}, "split_25.csv"),
    "missing meta": (2021, lambda f: {TABLE: f[TABLE]}, "meta.yaml"),
    "stray file": (2021, lambda f: f | {FOLDER + "notes.txt": ""}, "does not belong"),
    "macOS litter": (2021, lambda f: f | {f"__MACOSX/{FOLDER}._{LABEL}.output.csv": ""}, "hidden"),
    "parent folder": (2021, lambda f: f | {"../outside.txt": ""}, "relative path"),
    "labels differ": (2021, lambda f: edited(f, "label: Lastname", "label: Other"), "folder is named"),
    "no contact": (2021, lambda f: edited(f, "corresponding: true", "corresponding: false"), "exactly one"),
    "author's key": (2021, lambda f: edited(f, "email:", "mail:"), "lacks email"),
    "description's key": (2024, lambda f: edited(f, "split_adaptations", "other"), "lacks split_adaptations"),
    "energy": (2023, lambda f: edited(f, "baseline_inference", "other"), "lacks baseline_inference"),
    "split's results": (2024, lambda f: edited(f, "split_50:", "split_51:"), "lacks split_50"),
    "score": (2021, lambda f: edited(f, "overall: null", "overall: {accuracy: high, logloss: 1}"), "plain number"),
    "parameters": (2021, lambda f: edited(f, "total_parameters: 1000", "total_parameters: 1k"), "plain number"),
    "kilobytes": (2021, lambda f: edited(f, "model_size: 3.91", "model_size: 128.01"), "over the budget"),
    "2022 size": (2022, lambda f: edited(f, "total_parameters: 1000", "total_parameters: 128001"), "over the budget"),
    "bytes": (2024, lambda f: edited(f, "model_size: 4000", "model_size: 128001"), "over the budget"),
    "macs": (2023, lambda f: edited(f, "macs: 1000", "macs: 30000001"), "over the budget"),
    "no macs": (2024, lambda f: edited(f, "macs: 1000", "macs: null"), "plain number"),
    "python tag": (2021, lambda f: f | {META: "!!python/name:builtins.print ''"}, "not valid YAML"),
    "endless alias": (2021, lambda f: f | {META: "&a [*a, *a]"}, "limit"),
}


@pytest.mark.parametrize(("year", "edit", "cause"), PACKAGE_FAULTS.values(), ids=PACKAGE_FAULTS)
def test_a_fault_of_a_package_is_given_once(year, edit, cause):
    files = good_files(f"dcase{2023 if year == 2022 else year}")  # 2023's keys include 2022's, and allow float32
    (fault,) = validate(zipped(edit(files)), rules=f"dcase{year}").faults
    assert cause in fault.cause


def test_the_command_lists_every_fault_and_exits_with_1(cli):
    files = good_files()
    assert cli("validate", zipped(files | {"Lastname_INST/task4/x/x.csv": "", FOLDER + "report.pdf": ""})).status == 0
    path = zipped(edited(files, "\t0.", "\t-0.") | {META: files[META].replace("Short", "Short_12345")})
    outcome = cli("validate", path)
    assert outcome.status == 1 and f"{TABLE}, row 2: has values outside" in outcome.stdout
    assert "also in rows 12 to 21" in outcome.stdout and "longer than 10" in outcome.stdout
    faults = cli("validate", path, "--json").json["faults"]
    assert [fault["row"] for fault in faults if "outside" in fault["cause"]] == list(range(2, 22))


def test_folders_and_named_tables_are_checked_too():
    with zipfile.ZipFile(zipped(good_files())) as archive:
        archive.extractall("task1_entry")
    for path in ("task1_entry", "task1_entry/Lastname_INST/task1", f"task1_entry/{FOLDER}", f"task1_entry/{TABLE}"):
        result = validate(path)
        assert result.valid and result.tables == 1
    assert "1 to 4" in validate(Path("task1_entry", TABLE).rename("A_B_task1a_5.output.csv")).faults[0].cause
    assert "lacks" in validate("task1_entry").faults[0].cause


def test_a_zip_past_a_limit_is_refused(monkeypatch):
    with pytest.raises(InputError, match="larger than the limit"):
        validate(zipped(good_files() | {META: "#" * 300_000}))
    with pytest.raises(InputError, match="list of files"):
        validate(zipped({f"{number}{'x' * 60_000}": "" for number in range(80)}))
    monkeypatch.setattr(packages, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to"):
        validate("good.zip")


def test_damaged_zips_and_files_never_crash():
    files, generator = good_files(), random.Random(0)
    assert "unusual method" in validate(zipped(files, zipfile.ZIP_BZIP2)).faults[0].cause
    content, refused = Path("good.zip").read_bytes(), 0
    for _ in range(150):
        place = generator.randrange(len(content))
        Path("bad.zip").write_bytes(content[:place] + generator.randbytes(3) + content[place + 3 :])
        try:
            refused += not validate("bad.zip").valid
        except InputError:
            refused += 1
    assert refused > 100
    for _ in range(150):
        name = generator.choice([TABLE, META])
        place = generator.randrange(len(files[name]))
        text = files[name][:place] + generator.choice('\t\n\r":-[&!\0 ') + files[name][place + 1 :]
        assert {fault.file for fault in validate(zipped(files | {name: text})).faults} <= {name}


def test_tables_checked_side_by_side_give_the_same_faults(monkeypatch):
    names = [f"{number}.wav" for number in range(3000)]
    with zipfile.ZipFile("entry.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for seed in range(7):
            random_table([*names, names[seed]][seed + 1 :], SCENES, seed).write("table.csv")
            archive.writestr(f"{seed}/output.csv", Path("table.csv").read_text() + "\n" * seed)
    alone = validate("entry.zip", rules="dcase2025")
    monkeypatch.setattr("lowasc.submission.validating._BYTES_WORTH_PROCESSES", 0)
    monkeypatch.setattr("lowasc.submission.validating.worker_count", lambda: 2)
    assert (alone.tables, len(alone.faults)) == (7, 21) and validate("entry.zip", rules="dcase2025") == alone
