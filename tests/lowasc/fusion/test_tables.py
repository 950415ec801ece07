import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from lowasc.errors import InputError
from lowasc.fusion import FusionResult, Size, apply_fusion, fuse
from lowasc.fusion.sizes import sizes_of
from lowasc.predictions import Predictions
from lowasc.rules import rules_named
from tests.lowasc.fusion.pools import random_pool

CLASSES = ("bus", "café", "park", "tram")
NAMES = tuple(f"audio/{clip}.wav" for clip in range(120))
TABLES = ("dev/cnn.csv", "dev/cnn_small.csv", "dev/gmm.csv")
POOL, TARGETS = random_pool(3, systems=3)


@pytest.fixture(autouse=True)
def _tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, probabilities in zip(TABLES, POOL, strict=True):
        Predictions(NAMES, CLASSES, probabilities).write(name)
    rows = "".join(f"{name}\t{CLASSES[target]}\n" for name, target in zip(NAMES, TARGETS, strict=True))
    Path("labels.csv").write_text("filename\tscene_label\n" + rows, encoding="utf-8")
    Path("sizes.csv").write_text("table,size_kb,macs\ncnn.csv,78.58,20 M\ncnn_small,39.55,9 M\ngmm.csv,30,2 M\n")


@pytest.mark.parametrize("method", ["vote", "mean", "weighted", "entropy"])
def test_a_saved_fusion_applies_to_tables_and_scores_as_evaluate_does(cli, method):
    found = cli("fuse", *TABLES, "--labels", "labels.csv", "--method", method, "-o", "fusion", "--json").json
    assert found == FusionResult.load("fusion").as_json()
    assert found["search"] == "exact" and found["rules"] is None and found["cross_validated"]["log_loss"] > 0
    assert cli("fuse", "--apply", "fusion", *found["members"], "-o", "fused.csv").status == 0
    scores = cli("evaluate", "fused.csv", "--labels", "labels.csv", "--json").json
    assert (scores["accuracy"], scores["log_loss"]) == pytest.approx((found["accuracy"], found["log_loss"]))


def test_the_budget_bounds_summed_bytes_and_macs(cli):
    arguments = ("fuse", *TABLES, "--labels", "labels.csv", "--sizes", "sizes.csv")
    assert len(cli(*arguments, "--rules", "none", "--json").json["by_size"]) == 3
    found = cli(*arguments, "--json").json
    assert (found["rules"], len(found["by_size"])) == ("dcase2021", 2) and found["size_bytes"] <= 131_072
    assert cli(*arguments, "--max-macs", 12_000_000, "--json").json["by_size"][-1]["members"] == list(TABLES[1:])
    assert "Search: exact" in cli(*arguments).stdout
    for options in (["--keep-all"], ["--max-bytes", 1000]):
        assert cli(*arguments, *options).status == 1


def test_a_budget_that_cannot_be_checked_is_refused():
    with pytest.raises(InputError, match="--sizes"):
        fuse(TABLES, labels="labels.csv", rules="dcase2021")
    with pytest.raises(InputError, match="MACs"):
        fuse(TABLES, labels="labels.csv", rules="dcase2024", sizes=dict.fromkeys(TABLES, 1000))


@pytest.mark.parametrize(
    ("column", "cell", "expected"),
    [
        *(("size_bytes", '"46,512"', 46_512), ("Size (KB)", '"78,5"', 80_384), ("size", "90 KB", 92_160)),
        *(("size", "90", "unit"), ("size_bytes", "78.58", "whole"), ("size_kb", '"78,580"', "separator")),
        *(("size_bytes", "-1", "amount"), ("size_bytes", "", "amount"), ("size_bytes", "nan", "amount")),
    ],
)
def test_sizes_are_read_as_typed_or_refused(column, cell, expected):
    Path("sizes.csv").write_text(f"table,{column}\na.csv,{cell}\n")
    if isinstance(expected, int):
        assert sizes_of(["x/a.csv"], "sizes.csv", rules_named("dcase2021")) == [Size(expected)]
    else:
        with pytest.raises(InputError, match=f"line 2: .*{expected}"):
            sizes_of(["x/a.csv"], "sizes.csv", rules_named("dcase2021"))


def test_a_size_may_come_from_a_model_file(public_data):
    Path("sizes.csv").write_text(f"table,model\na.csv,{public_data}/models/dcase2022/baseline_model_task1.tflite\n")
    assert sizes_of(["a.csv"], "sizes.csv", rules_named("dcase2022"))[0].size_bytes == 46_512


def test_rows_and_columns_match_by_name_and_arrays_by_position():
    expected = fuse(TABLES, labels="labels.csv", keep_all=True).log_loss
    bare = [name.removeprefix("audio/") for name in NAMES]
    Predictions(bare[::-1], CLASSES[::-1], POOL[1][::-1, ::-1]).write("turned.csv")
    np.save("third.npy", POOL[2][:, ::-1])
    found = fuse([TABLES[0], "turned.csv", "third.npy"], labels="labels.csv", classes=CLASSES[::-1], keep_all=True)
    assert found.log_loss == pytest.approx(expected)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda lines: lines[:5] + lines[6:], "audio/4.wav"),
        (lambda lines: [*lines, lines[5]], "more than one row for audio/4.wav"),
        (lambda lines: [lines[0].replace("tram", "metro"), *lines[1:]], "metro"),
        (lambda lines: [*lines[:-1], "audio/119.wav\tbus\tnan\t0\t0\t0"], "NaN"),
        (lambda lines: [*lines[:-1], "audio/119.wav\tbus\t3\t-1\t0\t-2"], "logits"),
    ],
)
def test_a_table_that_does_not_match_is_named(cli, edit, message):
    Path("bad.csv").write_text("\n".join(edit(Path(TABLES[1]).read_text().splitlines())) + "\n")
    outcome = cli("fuse", TABLES[0], "bad.csv", "--labels", "labels.csv", "-o", "fusion")
    assert outcome.status == 2 and "bad.csv" in outcome.stderr and message in outcome.stderr
    assert not Path("fusion").exists()


def test_applying_pairs_tables_by_name_or_else_in_order():
    fusion = fuse(TABLES, labels="labels.csv", method="weighted", keep_all=True)
    tables = [Predictions(NAMES, CLASSES, probabilities) for probabilities in POOL]
    expected = apply_fusion(fusion, tables).probabilities
    named = {"eval_gmm.tsv": tables[2], "eval_cnn_small.tsv": tables[1], "eval_cnn.tsv": tables[0]}
    np.testing.assert_array_equal(apply_fusion(fusion, named).probabilities, expected)
    with pytest.raises(InputError, match="which table is whose"):
        apply_fusion(fusion, {"gmm.csv": tables[2], "x.csv": tables[1], "y.csv": tables[0]})
    with pytest.raises(InputError, match="more than the first table"):
        apply_fusion(fusion, [Predictions(NAMES[1:], CLASSES, POOL[0][1:]), *tables[1:]])
    with pytest.raises(InputError, match="would replace the input"):
        apply_fusion(fusion, TABLES, output=TABLES[0])


def test_a_fusion_does_not_replace_one_that_it_reads(cli):
    fuse(TABLES, labels="labels.csv", output="fusion")
    outcome = cli("fuse", "fusion/validation.output.csv", TABLES[0], "--labels", "labels.csv", "-o", "fusion")
    assert outcome.status == 2 and "would replace the input" in outcome.stderr


def test_the_years_ranking_is_the_objective(cli):
    arguments = ("fuse", *TABLES, "--labels", "labels.csv", "--sizes", "sizes.csv", "--rules")
    found = [cli(*arguments, rules, "--json").json["objective"] for rules in ("dcase2020", "dcase2021", "dcase2024")]
    assert found == ["accuracy", "log-loss", "accuracy"]
    assert cli(*arguments, "dcase2024", "--objective", "log-loss", "--json").json["objective"] == "log-loss"
    assert "(standard errors)" in cli(*arguments, "dcase2024").stdout


def test_a_newer_fusion_is_refused():
    fuse(TABLES, labels="labels.csv", output="fusion")
    Path("fusion/fusion.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(InputError, match="Upgrade"):
        apply_fusion("fusion", TABLES)


def test_two_real_systems_fuse_better_than_either(public_data):
    folder = public_data / "predictions" / "giuly2020-devtest-subset"
    tables = [folder / "result.csv", folder / "resultkd.csv"]
    found = fuse(tables, labels=folder / "fold1_evaluate.csv", method="weighted", by_order=True)
    assert found.log_loss < found.cross_validated.log_loss < min(single.log_loss for single in found.candidates)


def test_fusing_tables_does_not_import_torch():
    script = f"import sys, lowasc.fusion as f; f.fuse({TABLES}, labels='labels.csv', sizes='sizes.csv', output='out')"
    subprocess.run([sys.executable, "-c", script + "; sys.exit('torch' in sys.modules)"], check=True)
