"""Fixtures for every test folder."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from lowasc.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOWASC_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """TFLite Micro, the oracle of many tests, has wheels only for x86-64 Linux. Elsewhere those files are skipped."""
    report = yield
    if report.failed and "No module named 'tflite_micro'" in str(report.longrepr) and not os.environ.get("CI"):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 0, "tflite-micro is not installed")
    return report


def _lacking(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def public_data():
    folder = Path(os.environ.get("LOWASC_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        _lacking("the public test data is absent: set LOWASC_TEST_DATA")
    return folder.resolve()


@pytest.fixture(scope="session")
def require_tools():
    def require(*programs):
        if missing := [program for program in programs if not shutil.which(program)]:
            _lacking(f"not installed: {', '.join(missing)}")

    return require


@pytest.fixture(scope="session")
def tiny_scenes(tmp_path_factory):
    """Synthetic one-second scenes of three classes in the TAU layout. Read-only."""
    from lowasc.data.synthetic import synthesise_scenes

    folder = tmp_path_factory.mktemp("tiny") / "scenes"
    return synthesise_scenes(folder, classes=3, locations=6, clips_per_location=4, subsets=True)


@pytest.fixture(scope="session")
def tiny_system(tiny_scenes):
    """The folder of a small network trained on `tiny_scenes`. Read-only."""
    from lowasc.training import train

    folder = tiny_scenes.with_name("system")
    train(tiny_scenes, model="cnn2d_10", epochs=25, settings={"batch_size": 8}, output=folder)
    return folder


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def cli(capfd):
    """Run a command in this process, which spares each test the frameworks' import time."""

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capfd.readouterr())

    return run
