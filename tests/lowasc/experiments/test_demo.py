import json
import shutil
from html.parser import HTMLParser

import pytest

from lowasc.data.evaluation import evaluate
from lowasc.errors import InputError
from lowasc.experiments import demonstration
from lowasc.report import report

AWKWARD = ['<b>bus "7"', "café */ d'été", "two words"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(autouse=True)
def _few_epochs(monkeypatch):
    monkeypatch.setattr(demonstration, "_MOST_EPOCHS", 2)


def test_the_demo_runs_the_chain_and_ends_with_a_report(cli, tmp_path, require_tools):
    require_tools("arm-none-eabi-gcc", "qemu-system-arm")
    outcome = cli("demo", "-o", tmp_path, "--json")
    assert (outcome.status, outcome.json["synthetic"]) == (0, True), outcome.stderr
    export = tmp_path / "exports" / "baseline+int8+cortex-m4"
    scores = evaluate(export / "test.output.csv", tmp_path / "synthetic-scenes")
    emulation, page = json.loads((export / "emulation.json").read_text()), Page(tmp_path / "report.html")
    assert (emulation["machine"], emulation["takes"]) == ("cortex-m4", "audio")
    for shown in ("synthetic", f"{scores.log_loss:.3f}", f"{emulation['instructions']:,}", "s4 (unseen)", "epoch"):
        assert shown in page.text
    assert all(link.startswith("#") for link in page.links)
    assert "script" not in page.tags


def test_awkward_names_survive_the_chain_without_arm_tools(cli, tiny_scenes, tmp_path, monkeypatch):
    monkeypatch.setattr("lowasc.deploy.emulation.missing_tools", lambda _: ["qemu-system-arm"])
    data, rows = tmp_path / "my clips", ["filename\tlabel"]
    data.mkdir()
    for number, clip in enumerate(sorted((tiny_scenes / "audio").iterdir())):
        shutil.copy(clip, data / f"prise d'été <i>{number}.wav")
        rows.append(f"prise d'été <i>{number}.wav\t{AWKWARD[number // 24]}")
    (data / "labels.tsv").write_text("\n".join(rows), encoding="utf-8")
    outcome = cli("demo", "--data", data, "-o", tmp_path / "out")
    assert outcome.status == 0, outcome.stderr
    assert "this computer" in outcome.stdout
    assert "install" in outcome.stdout
    export, page = tmp_path / "out" / "exports" / "baseline+int8+cortex-m4", Page(tmp_path / "out" / "report.html")
    assert evaluate(export / "test.output.csv", export / "test.labels.csv").classes == tuple(AWKWARD)
    assert json.loads((export / "emulation.json").read_text())["label"] in AWKWARD
    assert all(name in page.text for name in AWKWARD)


def test_a_report_of_one_system_replaces_only_a_report(tiny_system, tmp_path):
    page = tmp_path / "page.html"
    assert report(tiny_system, output=page) == report(tiny_system, output=page)
    assert "Leaderboard" in Page(page).text
    page.write_text("<html>mine</html>")
    with pytest.raises(InputError, match="not an earlier result"):
        report(tiny_system, output=page)


def test_a_folder_without_results_is_named(tmp_path):
    with pytest.raises(InputError, match="neither a run"):
        report(tmp_path)
