"""The files of a project for TFLite Micro."""

import json

import numpy as np

from firmware_export.graph import read_graph
from firmware_export.metadata import Metadata
from firmware_export.project.files import DESCRIPTION, VERSION
from firmware_export.project.micro.arena import arena_bytes, resource_variables
from firmware_export.project.micro.operators import check_supported, resolver_methods
from firmware_export.project.micro.rewriting import plain_file
from firmware_export.project.rendering import render_project


def micro_project(content: bytes, metadata: Metadata, *, prefix: str) -> tuple[dict[str, str], int]:
    """Text by path, and the arena's size in bytes. `content` is a .tflite file."""
    content = plain_file(content)
    graph = read_graph(content)
    check_supported(graph)
    arena = arena_bytes(graph)
    values = {
        "content": np.frombuffer(content, np.uint8),
        "arena": arena,
        "helium_arena": arena_bytes(graph, helium=True),
        "methods": resolver_methods(graph),
        "variables": len(resource_variables(graph)),
        "metadata": metadata,
        "inputs": [graph.tensors[index] for index in graph.inputs],
        "outputs": [graph.tensors[index] for index in graph.outputs],
    }
    templates = {
        f"src/{prefix}.h": "model.h",
        f"src/{prefix}.c": "model.c",
        f"src/{prefix}_resolver.h": "resolver.h",
        "examples/example.cpp": "example.cpp",
        "README.md": "README.md",
    }
    description = {
        "version": VERSION,
        "network": {"target": "tflite-micro", "prefix": prefix, "arena_bytes": arena},
        "metadata": json.loads(metadata.to_bytes()),
    }
    files = {path: render_project(f"micro/{name}", prefix, **values) for path, name in templates.items()}
    return files | {DESCRIPTION: json.dumps(description, indent=1) + "\n"}, arena
