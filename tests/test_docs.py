"""Each page's `sh` and `python` examples run, in order, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from lowasc.export import export
from lowasc.inference import predict

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FILE = re.compile(r"^`([\w.]+)`:\n\n```(?:toml|yaml|text|py)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def workspace(tiny_scenes, tiny_system, tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    shutil.copytree(tiny_scenes, folder / "scenes")
    shutil.copytree(tiny_system, folder / "system")
    shutil.copy(min((folder / "scenes" / "audio").iterdir()), folder / "clip.wav")
    export(tiny_system, precision="int8", output=folder / "model.tflite")
    predict(tiny_system, folder / "scenes" / "evaluation_setup" / "fold1_evaluate.csv", output=folder / "test.csv")
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(text_of(page))], ids=lambda page: page.name)
def test_examples_run(page, workspace, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(shutil.copytree(workspace, tmp_path / "page"))
    for name, content in FILE.findall(text_of(page)):
        Path(name).write_text(content, encoding="utf-8")
    names = {}
    for language, code in EXAMPLE.findall(text_of(page)):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if words := shlex.split(line, comments=True):
                outcome = cli(*words[1:])
                assert (words[0], outcome.status) == ("lowasc", 0), f"{line}\n{outcome.stdout}{outcome.stderr}"


def test_the_readmes_figures_stand_in_their_reports():
    rows = re.findall(r"^(\|.*\*\*.*)\]\((reports/\w+\.md)\)", text_of(ROOT / "README.md"), re.MULTILINE)
    figures = [(figure, report) for row, report in rows for figure in re.findall(r"\*\*(.+?)\*\*", row)]
    assert figures
    assert not [(figure, report) for figure, report in figures if figure not in text_of(ROOT / report)]


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("reports/*.md"))], ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", text_of(page))
    assert not [target for target in targets if not (page.parent / target).exists()]
