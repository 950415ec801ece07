"""Imports run only downward, as docs/architecture.md draws them, and each class has a name of its own."""

import ast
from collections import defaultdict
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = {
    "lowasc": [
        {"__init__", "__main__"},
        {"cli"},
        {"report"},
        {"experiments"},
        {"submission", "deploy"},
        {"training", "fusion", "export"},
        {"inference"},
        {"audit"},
        {"conversion"},
        {"system"},
        {"system_format"},
        {"models"},
        {"features", "data"},
        {"predictions", "combine", "metrics", "rules", "calibration"},
        {"io"},
        {"matching", "options", "extras", "progress"},
        {"errors"},
    ],
    "firmware_export": [
        {"__init__"},
        {"project"},
        {"run"},
        {"compiler"},
        {"targets"},
        {"emit"},
        {"kernels"},
        {"c"},
        {"ir"},
        {"graph", "metadata"},
        {"flatbuffer"},
        {"errors", "model_files"},
    ],
}
MODULES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts): file
    for package in LAYERS
    for file in sorted(ROOT.glob(f"{package}/**/*.py"))
}


@cache
def nodes(module):
    return list(ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))))


def imports(module):
    """Each imported module, also inside functions and for type checking. Ours are named as in MODULES."""
    for node in nodes(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                readings = (name, f"{name}.__init__", f"{node.module}.__init__")
                yield next((reading for reading in readings if reading in MODULES), node.module)


@pytest.mark.parametrize("package", LAYERS)
def test_imports_run_downward(package):
    depth = {part: depth for depth, parts in enumerate(LAYERS[package]) for part in parts}
    ours = {module: module.split(".")[1] for module in MODULES if module.startswith(f"{package}.")}
    assert set(ours.values()) <= depth.keys()
    pairs = [
        (module, other) for module in ours for other in imports(module) if ours.get(other) not in (None, ours[module])
    ]
    assert not [(module, other) for module, other in pairs if depth[ours[other]] <= depth[ours[module]]]


def test_no_imports_form_a_cycle():
    graph = {module: set(imports(module)) & MODULES.keys() for module in MODULES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for module in MODULES:
        for node in nodes(module):
            if isinstance(node, ast.ClassDef) and node.name[0] != "_":
                homes[node.name].append(module)
    assert not {name: modules for name, modules in homes.items() if len(modules) > 1}


def test_the_compiler_needs_no_training_framework():
    used = {name.split(".")[0] for module in MODULES if module.startswith("firmware_") for name in imports(module)}
    assert not used & {"lowasc", "torch", "tensorflow", "keras", "sklearn", "librosa", "onnx"}
