import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from firmware_export.compiler import compile_network
from firmware_export.graph import read_graph
from lowasc.audit import assert_within_budget, audit
from lowasc.errors import InputError
from lowasc.rules import Rules, rules_named
from tests.lowasc.audit.builders import dense_tflite, small_h5, small_onnx


def int8_file(path, weights, zeros=0):
    values = np.ones(weights, np.int8)
    values[:zeros] = 0
    return dense_tflite(values.reshape(8, -1)).save(path)


def test_pruning_passes_2021_fails_2024_and_saves_no_flash(cli, tmp_path):
    dense, pruned = int8_file(tmp_path / "a.tflite", 200_000), int8_file(tmp_path / "b.tflite", 200_000, 180_000)
    old, new = cli("audit", pruned, "--json"), cli("audit", pruned, "--rules", "dcase2024", "--json")
    assert (old.status, old.json["size_bytes"], old.json["within_budget"]) == (0, 20_000, True)
    assert (new.status, new.json["size_bytes"], new.json["within_budget"]) == (1, 200_000, False)
    assert new.json["nonzero_bytes"] == 20_000
    assert old.json["flash_bytes"] == audit(dense).flash_bytes == pruned.stat().st_size
    text = cli("audit", pruned).stdout
    assert all(words in text for words in ("non-zero bytes: 20,000 B", "flash: 200,", "peak RAM: 25,008 B"))
    assert "111,072 under the limit of 131,072 B" in text


def test_limits_are_inclusive_and_the_2021_kilobyte_is_explained(tmp_path):
    exact, over = int8_file(tmp_path / "a.tflite", 131_072), int8_file(tmp_path / "b.tflite", 131_080, 7)
    assert (audit(exact).within_budget, audit(over).within_budget) == (True, False)
    assert any("128,000 B" in note for note in audit(exact).notes)


def test_files_are_summed_except_in_2025(tmp_path):
    files = [int8_file(tmp_path / f"{name}.tflite", 80_000) for name in "ab"]
    together, alone = audit(*files, rules="dcase2024"), audit(*files, rules="dcase2025")
    assert (together.size_bytes, together.macs, together.within_budget) == (160_000, 160_000, False)
    assert (alone.size_bytes, alone.within_budget) == (80_000, True)
    verdict = audit(*files, int8_file(tmp_path / "large.tflite", 160_000), rules="dcase2025")
    assert verdict.within_budget is False
    assert all("large.tflite" in sentence for sentence in verdict.advice)


def test_the_advice_really_fits(tmp_path):
    weights = np.ones((8, 10_000), np.float32)
    verdict = audit(dense_tflite(weights, activations="FLOAT32").save(tmp_path / "a.tflite"))
    advice = " ".join(verdict.advice)
    assert "float16" not in advice
    assert all(words in advice for words in ("int8 (size 80,000 B)", "59.1 %", "fully_connected 0 (100 %)"))
    for share, fits in ((0.591, True), (0.590, False)):
        pruned = weights * (np.arange(weights.size) >= share * weights.size).reshape(weights.shape)
        assert audit(dense_tflite(pruned, activations="FLOAT32").save(tmp_path / "b.tflite")).within_budget is fits


def test_2022_demands_int8(tmp_path):
    model = small_onnx(tmp_path / "a.onnx")
    assert (audit(model, rules="dcase2022").within_budget, audit(model, rules="dcase2023").within_budget) == (
        False,
        True,
    )
    assert audit(model, rules="dcase2022", precision="int8").within_budget


def test_own_limits_replace_the_default_year(cli, tmp_path):
    model = int8_file(tmp_path / "a.tflite", 200_000)
    assert cli("audit", model, "--max-flash", 250_000, "--max-ram", 25_008, "--max-macs", 200_000).status == 0
    for option in ("--max-flash", "--max-ram", "--max-macs", "--max-bytes"):
        assert cli("audit", model, option, 20_000).status == 1
    assert cli("audit", model, "--rules", "dcase2024", "--max-flash", 250_000).status == 1
    assert audit(model, rules=Rules(limit_bytes=200_000)).within_budget


def test_an_unchecked_limit_is_never_passed(cli, tmp_path):
    file = dense_tflite(np.ones((4, 4), np.int8))
    file.operator("CUSTOM", [2], file.tensor((1, 4)))
    model = file.save(tmp_path / "a.tflite")
    outcome = cli("audit", model, "--rules", "dcase2024", "--json")
    assert (outcome.status, outcome.json["macs"], outcome.json["within_budget"]) == (1, None, None)
    assert "NOT CHECKED" in cli("audit", model, "--rules", "dcase2024").stdout
    with pytest.raises(AssertionError, match="MACs: unknown"):
        assert_within_budget(model, rules="dcase2024")
    assert assert_within_budget(model).size_bytes == 16


def test_bad_options_are_explained(cli, tmp_path):
    model = small_onnx(tmp_path / "a.onnx")
    cases = {"--rules 2019": "dcase2025", "--precision int3": "int16x8", "--max-ram 0": "positive"}
    cases |= {"--input-shape 1,a": "whole numbers", "--input-shape 1,2,3": "does not fit"}
    for options, words in cases.items():
        outcome = cli("audit", model, *options.split())
        assert (outcome.status, words in outcome.stderr) == (2, True)
    with pytest.raises(InputError, match="cannot audit a list"):
        audit([model])
    assert rules_named("DCASE2020").limit_bytes == 512_000


def test_files_are_audited_without_a_framework(tmp_path):
    files = [int8_file(tmp_path / "a.tflite", 8), small_onnx(tmp_path / "a.onnx"), small_h5(tmp_path / "a.h5")]
    command = [sys.executable, "-X", "importtime", "-m", "lowasc", "audit", *files]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in imports.splitlines()}
    assert {"h5py", "onnx"} <= packages
    assert not packages & {"torch", "tensorflow", "keras", "tf_keras", "scipy", "sklearn"}


def test_the_streaming_ram_is_that_of_the_generated_c(cli, public_data):
    model = public_data / "models/random-weights/baseline_int8.tflite"
    whole, streamed = (cli("audit", model, "--max-ram", 32_768, "--json", *more) for more in ([], ["--streaming"]))
    assert (whole.status, streamed.status, "--streaming" in whole.json["advice"][-1]) == (1, 0, True)
    assert streamed.json["streaming_ram_bytes"] == compile_network(read_graph(model), target="cortex-m4").state_bytes
    assert "export the model first" in cli("audit", model.with_name("baseline.keras"), "--streaming").stderr


def test_files_are_audited_with_only_what_the_light_install_has(tmp_path):
    save_file({"weight": np.ones((2, 2), np.float32)}, tmp_path / "a.safetensors")
    files = [int8_file(tmp_path / "a.tflite", 80), small_onnx(tmp_path / "a.onnx"), small_h5(tmp_path / "a.h5")]
    absent = ["torch", "tensorflow", "keras", "sklearn", "scipy", "onnxruntime", "joblib", "matplotlib"]
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({absent})); import lowasc.conversion.from_onnx; "
        "from lowasc.audit import audit; print(audit(*sys.argv[1:], precision='int8').parameters)"
    )
    done = subprocess.run([sys.executable, "-c", script, *files, tmp_path / "a.safetensors"], capture_output=True)
    assert (done.stdout.strip(), done.stderr) == (b"6018", b"")
