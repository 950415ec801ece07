"""The light install's jobs, with every other library hidden. `scripts/check-install` tries the real one."""

import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
WHOLE, LIGHT = (tomllib.loads((ROOT / part / "pyproject.toml").read_text())["project"] for part in (".", "light"))


def plain(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def with_their_needs(requirements):
    for requirement in map(Requirement, requirements or ()):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            yield plain(requirement.name)
            yield from with_their_needs(requires(requirement.name))


def test_it_is_the_same_package_with_fewer_libraries():
    whole, light = ({line.partition(",")[0] for line in project["dependencies"]} for project in (WHOLE, LIGHT))
    assert light < whole
    assert all(LIGHT[key] == WHOLE[key] for key in ("name", "version", "requires-python", "scripts"))


def test_its_jobs_need_no_other_library(require_tools):
    require_tools("cc")
    present = {"lowasc", *with_their_needs(LIGHT["dependencies"])}
    owners = packages_distributions()
    hidden = [
        name for name in owners if name not in sys.stdlib_module_names and not present & set(map(plain, owners[name]))
    ]
    assert {"torch", "scipy", "sklearn"} <= set(hidden)
    jobs = str(ROOT / "tests" / "light_jobs.py")
    script = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({hidden})); runpy.run_path({jobs!r}, run_name='__main__')"
    )
    outcome = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    assert outcome.returncode == 0, outcome.stderr
