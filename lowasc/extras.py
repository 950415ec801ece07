"""Optional dependencies, and the command that installs them."""

import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from lowasc.errors import InputError

# What the whole install has and the light one lacks.
_TRAINING_LIBRARIES = ("joblib", "matplotlib", "onnxruntime", "onnxscript", "scipy", "sklearn", "torch")


def require_extra(extra: str, *modules: str) -> None:
    """Raise InputError, with the install command, unless all of the extra's `modules` are installed."""
    if missing := [module for module in modules if find_spec(module) is None]:
        command = _install_command(f"[{extra}]")
        raise InputError(f"this needs the extra `{extra}` ({', '.join(missing)} not found); install it with: {command}")


@contextmanager
def naming_what_to_install() -> Iterator[None]:
    """Turn the absence of a library that the light install leaves out into an InputError."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (library := (error.name or "").partition(".")[0]) not in _TRAINING_LIBRARIES:
            raise
        raise InputError(
            f"this needs {library}, which the light install leaves out; install the whole with: {_install_command('')}"
        ) from None


def _install_command(extras: str) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", _requirement(extras)])


def _requirement(extras: str) -> str:
    """lowasc is in no package index, so the requirement names the checkout, wheel or repository that it came from."""
    from importlib.metadata import PackageNotFoundError, distribution  # slow to import, and seldom needed

    checkout = Path(__file__).resolve().parents[1]
    if (checkout / "pyproject.toml").is_file():
        return f"--editable={checkout}{extras}"
    try:
        origin = json.loads(distribution("lowasc").read_text("direct_url.json") or "{}")
    except PackageNotFoundError:
        origin = {}
    if "url" not in origin:
        return f"path/to/lowasc{extras}"
    repository = origin.get("vcs_info")
    url = (
        f"{repository['vcs']}+{origin['url']}@{repository['commit_id']}"
        if repository
        else origin["url"].removesuffix("/light")
    )
    return f"lowasc{extras} @ {url}"
