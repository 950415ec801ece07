"""A compiler from .tflite files to C that streams along time.

`read_graph` opens a file. `compile_network` gives its C, which `run_network` runs, and `make_project` a whole project.
"""

from importlib import import_module
from typing import Any

_HOMES = {"read_graph": "graph", "compile_network": "compiler", "make_project": "project.files", "run_network": "run"}
__all__ = ["compile_network", "make_project", "read_graph", "run_network"]


def __getattr__(name: str) -> Any:
    """Each call is imported when it is first asked for, so that the package's small modules load at once."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
