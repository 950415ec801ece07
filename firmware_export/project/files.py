"""A whole C project around a compiled network: making its files, and reading it back to run it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from firmware_export.compiler import CompiledNetwork, Port
from firmware_export.errors import InputError
from firmware_export.graph import Graph
from firmware_export.ir.sliding import Sliding
from firmware_export.metadata import Metadata
from firmware_export.project.application import Application
from firmware_export.project.events import EventOptions
from firmware_export.project.options import Layout, ProjectOptions
from firmware_export.project.planning import plan_application
from firmware_export.project.self_test import self_test_source
from firmware_export.targets import CORES, TARGETS

DESCRIPTION = "project.json"
VERSION = 2


@dataclass(frozen=True)
class Project:
    application: Application
    files: dict[str, str]  # text by path within the project
    has_events: bool = True  # the first release wrote none

    @property
    def sources(self) -> dict[str, str]:
        """The library's C files by name, for running: without the self-test, or a section for the weights."""
        prefix = self.application.network.prefix
        section = _section_macro(prefix, self.application.options)
        return {
            path[4:]: text.replace(section, "")
            for path, text in self.files.items()
            if path.startswith("src/") and path != f"src/{prefix}_self_test.c"
        }


def make_project(
    graph: Graph,
    metadata: Metadata,
    *,
    target: str = "portable",
    prefix: str = "model",
    layout: Layout = "cmake",
    self_test: bool = True,
    loops: Sequence[tuple[int, int]] = (),
    model_hash: str = "",
    **choices: Any,
) -> Project:
    """Compile `graph`, with whatever `metadata` says of its classes and front ends. `self_test` needs a C compiler.

    `loops` are the places of each output and input that carry state. `model_hash` is the SHA-256 of the graph's file.
    `choices` are the fields of ProjectOptions.
    """
    options = ProjectOptions(**choices)
    application = plan_application(
        graph, metadata, options, target=target, prefix=prefix, probed=self_test, loops=loops
    )
    sources = dict(application.network.files)
    identity = {"model_hash": model_hash, "generator": f"lowasc {version('lowasc')}"}
    sources[f"{prefix}.h"] = application.render("application.h", self_test=self_test, **identity)
    sources[f"{prefix}.c"] = application.render("application.c")
    sources |= application.front_end.sources()
    description = _describe(application, [*sources], identity)
    if self_test:
        exact = all(tensor.dtype.kind != "f" for tensor in graph.tensors)
        sources[f"{prefix}_self_test.c"] = self_test_source(application, sources, exact=exact)
    sources[f"{prefix}_network.c"] = _section_macro(prefix, options) + sources[f"{prefix}_network.c"]
    files = _outer_files(application, [name for name in sources if name.endswith(".c")], layout, self_test)
    files |= {f"src/{name}": text for name, text in sources.items()}
    return Project(application, files | {DESCRIPTION: description})


def read_project(folder: Path) -> Project:
    """Open a generated project, with its sources as they now stand."""
    path = folder / DESCRIPTION
    if not path.is_file():
        raise InputError(f"{folder}: is not a project that `lowasc firmware` made: it has no {DESCRIPTION}")
    try:
        entry = json.loads(path.read_bytes())
        if entry["version"] > VERSION:
            raise InputError(f"{path}: was written by a newer lowasc (format {entry['version']}); upgrade it")
        if entry["network"]["target"] == "tflite-micro":
            raise InputError(f"{folder}: needs the TFLite Micro runtime to run; make a project for another target")
        has_events = entry["version"] > 1
        entry = entry if has_events else _from_version_1(entry)
        names = [f"src/{Path(name).name}" for name in entry["sources"]]
        application = _restore(entry, path)
        return Project(application, {name: (folder / name).read_text(encoding="utf-8") for name in names}, has_events)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise InputError(f"{path}: is damaged ({error!r}); generate the project again") from None


def _section_macro(prefix: str, options: ProjectOptions) -> str:
    macro = f"{prefix.upper()}_WEIGHTS_SECTION"
    return f'#ifndef {macro}\n#define {macro} "{name}"\n#endif\n\n' if (name := options.weights_section) else ""


def _outer_files(application: Application, sources: list[str], layout: Layout, self_test: bool) -> dict[str, str]:
    """Those outside src/."""
    prefix = application.network.prefix
    programs = {"example": "example.c"}
    programs |= {"listener": "listener.c"} if application.takes_audio else {}
    programs |= {"self_test": "self_test_main.c"} if self_test else {}
    if layout == "arduino":
        templates = {name: name for name in ("README.md", "library.properties", "library.json")}
        templates[f"examples/{prefix}_example/{prefix}_example.ino"] = "sketch.ino"
    else:
        templates = {name: name for name in ("README.md", "CMakeLists.txt", "Makefile")}
        templates["zephyr/module.yml"] = "module.yml"
        templates |= {f"examples/{name}.c": template for name, template in programs.items()}
    core = CORES.get(application.network.target, CORES["cortex-m4"])
    values = {"self_test": self_test, "layout": layout, "sources": sources, "programs": programs, "core": core}
    return {path: application.render(name, **values) for path, name in templates.items()}


def _describe(application: Application, sources: list[str], identity: dict[str, str]) -> str:
    entry = {
        "version": VERSION,
        **identity,
        "sources": sources,
        "gives_probabilities": application.gives_probabilities,
        "options": asdict(application.options),
        "network": asdict(replace(application.network, files={})),
        "metadata": json.loads(application.metadata.to_bytes()),
    }
    return json.dumps(entry, indent=1, default=str) + "\n"


def _from_version_1(entry: dict[str, Any]) -> dict[str, Any]:
    sources = [entry["network"]["prefix"] + ending for ending in (".h", ".c", "_network.h", "_network.c")]
    options = {name: entry[name] for name in ("gain_db", "decision_seconds")}
    return entry | {"sources": sources, "options": options | {"events": {"smooth_seconds": 0}}}


def _restore(entry: dict[str, Any], path: Path) -> Application:
    facts = dict(entry["network"])
    facts |= {name: tuple(value) for name, value in facts.items() if isinstance(value, list)}
    if not (facts["prefix"].isidentifier() and facts["target"] in TARGETS):
        raise ValueError("prefix or target")
    for side in ("inputs", "outputs"):
        facts[side] = tuple(
            Port(**port | {"shape": tuple(port["shape"]), "dtype": np.dtype(port["dtype"])}) for port in facts[side]
        )
    facts["sliding"] = facts.get("sliding") and Sliding(**facts["sliding"])
    metadata = Metadata.from_bytes(json.dumps(entry["metadata"]).encode(), source=path)
    options = ProjectOptions(**entry["options"] | {"events": EventOptions(**entry["options"]["events"])})
    return Application(CompiledNetwork(**facts), metadata, entry["gives_probabilities"], options)
