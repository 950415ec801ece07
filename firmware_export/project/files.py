"""A whole C project around a compiled network: making its files, and reading it back to run it."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from firmware_export.compiler import CompiledNetwork, Port, compile_network
from firmware_export.errors import InputError
from firmware_export.graph import Graph
from firmware_export.metadata import Metadata
from firmware_export.project.application import Application
from firmware_export.project.self_test import self_test_source
from firmware_export.run.machines import BOARDS

Target = Literal["portable", "cortex-m4", "cortex-m55"]
Layout = Literal["cmake", "arduino"]

DESCRIPTION = "project.json"
VERSION = 1

_ON_CORTEX_M = "defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'"
_KEEPS_VALUES = ("QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE", "EXPAND_DIMS")


@dataclass(frozen=True)
class Project:
    application: Application
    files: dict[str, str]  # text by path within the project

    @property
    def sources(self) -> dict[str, str]:
        """The library's C files by name, without the self-test."""
        skipped = f"src/{self.application.network.prefix}_self_test.c"
        return {path[4:]: text for path, text in self.files.items() if path.startswith("src/") and path != skipped}


def make_project(
    graph: Graph,
    metadata: Metadata,
    *,
    target: Target = "portable",
    prefix: str = "model",
    layout: Layout = "cmake",
    gain_db: float = 0.0,
    decision_seconds: float | None = None,
    self_test: bool = True,
) -> Project:
    """Compile `graph`, with whatever `metadata` says of its classes and front ends. `self_test` needs a C compiler."""
    time_axis: int | Literal["auto"] = "auto" if metadata.time_axis is None else metadata.time_axis
    network = compile_network(graph, target=target, prefix=prefix, time_axis=time_axis)
    application = Application(network, metadata, _gives_probabilities(graph), gain_db, decision_seconds)
    sources = dict(network.files)
    if target != "portable":  # so that the same project builds, and can be tested, on a desktop
        portable = compile_network(graph, target="portable", prefix=prefix, time_axis=time_axis).files
        sources = {
            name: f"#if {_ON_CORTEX_M}\n\n{text}\n#else /* not a Cortex-M */\n\n{portable[name]}\n#endif\n"
            for name, text in sources.items()
        }
    sources[f"{prefix}.h"] = application.render("application.h", self_test=self_test)
    sources[f"{prefix}.c"] = application.render("application.c")
    sources |= application.front_end.sources()
    if self_test:
        exact = all(tensor.dtype.kind != "f" for tensor in graph.tensors)
        sources[f"{prefix}_self_test.c"] = self_test_source(application, sources, exact=exact)
    values = {
        "self_test": self_test,
        "layout": layout,
        "sources": [name for name in sources if name.endswith(".c")],
        "cpu_flags": " ".join(BOARDS.get(target, BOARDS["cortex-m4"]).flags),
    }
    files = {path: application.render(name, **values) for path, name in _templates(prefix, layout, self_test).items()}
    files |= {f"src/{name}": text for name, text in sources.items()}
    return Project(application, files | {DESCRIPTION: _describe(application)})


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
        application = _restore(entry, path)
        prefix = application.network.prefix
        names = [f"src/{prefix}{ending}" for ending in (".h", ".c", "_network.h", "_network.c")]
        return Project(application, {name: (folder / name).read_text(encoding="utf-8") for name in names})
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}") from None
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{path}: is damaged ({error!r}); generate the project again") from None


def _gives_probabilities(graph: Graph) -> bool:
    tensor = graph.outputs[0]
    for operator in reversed(graph.operators):
        if tensor in operator.outputs:
            if operator.name not in _KEEPS_VALUES:
                return operator.name in ("SOFTMAX", "LOGISTIC")
            tensor = operator.inputs[0]
    return False


def _templates(prefix: str, layout: Layout, self_test: bool) -> dict[str, str]:
    """The template of each file outside src/."""
    if layout == "arduino":
        sketch = f"examples/{prefix}_example/{prefix}_example.ino"
        return {name: name for name in ("README.md", "library.properties", "library.json")} | {sketch: "sketch.ino"}
    examples = {"examples/example.c": "example.c"} | ({"examples/self_test.c": "self_test_main.c"} if self_test else {})
    return {name: name for name in ("README.md", "CMakeLists.txt", "Makefile")} | examples


def _describe(application: Application) -> str:
    entry = {
        "version": VERSION,
        **{name: getattr(application, name) for name in ("gives_probabilities", "gain_db", "decision_seconds")},
        "network": asdict(replace(application.network, files={})),
        "metadata": json.loads(application.metadata.to_bytes()),
    }
    return json.dumps(entry, indent=1, default=str) + "\n"


def _restore(entry: dict[str, Any], path: Path) -> Application:
    facts = dict(entry["network"])
    facts |= {name: tuple(value) for name, value in facts.items() if isinstance(value, list)}
    if not (facts["prefix"].isidentifier() and facts["target"] in ("portable", *BOARDS)):
        raise ValueError("prefix or target")
    for side in ("inputs", "outputs"):
        facts[side] = tuple(
            Port(**port | {"shape": tuple(port["shape"]), "dtype": np.dtype(port["dtype"])}) for port in facts[side]
        )
    metadata = Metadata.from_bytes(json.dumps(entry["metadata"]).encode(), source=path)
    options = entry["gives_probabilities"], entry["gain_db"], entry["decision_seconds"]
    return Application(CompiledNetwork(**facts), metadata, *options)
