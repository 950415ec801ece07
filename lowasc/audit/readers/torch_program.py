"""A .pt2 file of torch.export, as a module that runs its operators one by one.

torch.export.load unpickles parts of the file, evaluates its expressions and compiles Python from its names. This reads
only JSON and raw tensors, and calls only torch's own arithmetic.
"""

import json
import math
import operator
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from firmware_export.model_files import unpacking_limit
from lowasc.errors import InputError

_ADVICE = "save it as ONNX instead, with torch.onnx.export"
# By their numbers in the format's schema.
_TYPES = {1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32", 8: "float64"}
_TYPES |= {10: "complex64", 12: "bool", 13: "bfloat16"}
_OPERATORS = ("add", "sub", "mul", "floordiv", "truediv", "mod", "neg")
_ON_NUMBERS = {f"_operator.{name}": getattr(operator, name) for name in _OPERATORS}
_ON_NUMBERS |= {"torch.sym_max": max, "torch.sym_min": min, "torch.sym_float": float, "math.trunc": math.trunc}
_WITHOUT_EFFECT = re.compile(
    r"_operator\.(eq|ne|ge|gt|le|lt|and_|or_)|torch\.ops\.aten\.(_assert\w*|sym_constrain\w*)\.\w+"
)
_ARITHMETIC = re.compile(r"torch\.ops\.aten\.(?!from_file|save|_print)(\w+)\.(\w+)")
_WRAPPERS = ("torch.ops.higher_order.wrap_with_set_grad_enabled", "torch.ops.higher_order.wrap_with_autocast")


class _Scope(nn.Module):
    """Stands for one of the user's layers, so that its tensors and its operators go under its name."""

    def forward(self, function: Callable[..., Any], arguments: list[Any], options: dict[str, Any]) -> Any:
        return function(*arguments, **options)


class StoredProgram(nn.Module):
    def __init__(self, path: Path) -> None:
        """Messages leave the file's name to the caller."""
        super().__init__()
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > (limit := unpacking_limit(path.stat().st_size)):
                raise InputError(f"it unpacks to more than {limit:,} B, the limit for a file of its size")
            files = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
        if "data/weights/model_weights_config.json" not in files:
            raise InputError(f"it is compiled, or from before torch 2.9, and holds code or pickles; {_ADVICE}")
        program = json.loads(files["models/model.json"])["graph_module"]
        self._program, self._places, self._inputs = program["graph"], {}, []
        stored = dict(_tensors(files))
        for kind, entry in (next(iter(spec.items())) for spec in program["signature"]["input_specs"]):
            if kind == "user_input":
                self._inputs.append(entry["arg"]["as_tensor"]["name"])
            elif kind in ("parameter", "buffer", "tensor_constant"):
                self._places[entry["arg"]["name"]] = name = entry[f"{kind}_name"]
                scope, leaf = self._scope(name.rpartition(".")[0]), name.rpartition(".")[2]
                if kind == "parameter":
                    scope.register_parameter(leaf, nn.Parameter(stored[name], requires_grad=False))
                else:
                    scope.register_buffer(leaf, stored[name])
        kinds = [next(iter(spec)) for spec in program["signature"]["output_specs"]]
        self._results = [place for place, kind in enumerate(kinds) if kind == "user_output"]
        for node in _nodes(self._program):
            self._scope(_layer(node))
            if any(entry["name"] in ("train", "training") and entry["arg"].get("as_bool") for entry in node["inputs"]):
                raise InputError(f"its layer {_layer(node)!r} is in training mode; call eval() before torch.export")
        shapes = [self._program["tensor_values"][name]["sizes"] for name in self._inputs]
        # A free axis has the length that it had when the program was exported, except for the batch.
        self.shapes = [(sizes[0].get("as_int", 1), *map(_length, sizes[1:])) for sizes in shapes]
        if any(shape[0] != 1 for shape in self.shapes):
            raise InputError(f"it takes a batch of {self.shapes[0][0]}; export it on a batch of 1, or a free one")

    def forward(self, *inputs: Tensor) -> Any:
        values = {name: operator.attrgetter(place)(self) for name, place in self._places.items()}
        outputs = self._run(self._program, values | dict(zip(self._inputs, inputs, strict=True)))
        return tuple(outputs[place] for place in self._results) if len(self._results) > 1 else outputs[self._results[0]]

    def _scope(self, path: str) -> nn.Module:
        scope: nn.Module = self
        for name in filter(None, path.split(".")):
            if not re.fullmatch(r"[\w-]+", name):
                raise InputError(f"it has a layer called {name!r}; {_ADVICE}")
            if name not in dict(scope.named_children()):
                scope.add_module(name, _Scope())
            scope = scope.get_submodule(name)
        return scope

    def _run(self, graph: dict[str, Any], values: dict[str, Any]) -> list[Any]:
        for node in graph["nodes"]:
            if node["target"] in _WRAPPERS:
                start = next(place for place, entry in enumerate(node["inputs"]) if "as_graph" in entry["arg"])
                inner, operands = node["inputs"][start]["arg"]["as_graph"]["graph"], node["inputs"][start + 1 :]
                given = zip(
                    map(_name, inner["inputs"]), (_value(entry["arg"], values) for entry in operands), strict=True
                )
                results = self._run(inner, dict(given))
            elif not _WITHOUT_EFFECT.fullmatch(node["target"]):
                function = _function(node)
                options = {entry["name"]: _value(entry["arg"], values) for entry in node["inputs"]}
                arguments = list(options.values()) if node["target"] in _ON_NUMBERS else []
                options = {} if arguments else options
                layer = _layer(node)
                result = (
                    self.get_submodule(layer)(function, arguments, options)
                    if layer
                    else function(*arguments, **options)
                )
                results = result if len(node["outputs"]) > 1 else [result]
            else:
                values |= dict.fromkeys(map(_name, node["outputs"]))
                continue
            for output, result in zip(node["outputs"], results, strict=False):
                listed = [entry["name"] for entry in output.get("as_tensors", ())]
                values |= dict(zip(listed, result, strict=True)) if listed else {_name(output): result}
        return [_value(output, values) for output in graph["outputs"]]


def _function(node: dict[str, Any]) -> Callable[..., Any]:
    if match := _ARITHMETIC.fullmatch(node["target"]):
        function = getattr(getattr(torch.ops.aten, match[1]), match[2])
        places = [argument.name for argument in function._schema.arguments if not argument.kwarg_only]

        def call(*arguments: Any, **options: Any) -> Any:  # many take their first argument by place alone
            first = [options.pop(name) for name in places[:1] if name in options]
            return function(*first, **options)

        return call
    if node["target"] not in _ON_NUMBERS:
        cause = "control flow" if "higher_order" in node["target"] else "a custom operator, which is never run"
        raise InputError(f"its layer {_layer(node) or '(model)'!r} has {cause} ({node['target']})")
    return _ON_NUMBERS[node["target"]]


def _tensors(files: dict[str, bytes]) -> Iterator[tuple[str, Tensor]]:
    for folder in ("weights", "constants"):
        memory: dict[str, Tensor] = {}  # tied weights share a file
        for name, entry in json.loads(files[f"data/{folder}/model_{folder}_config.json"])["config"].items():
            if entry["use_pickle"]:
                raise InputError(f"its {name!r} is a pickle, which is never run; {_ADVICE}")
            meta, content = entry["tensor_meta"], files[f"data/{folder}/{entry['path_name']}"]
            dtype, sizes = getattr(torch, _TYPES[meta["dtype"]]), [size["as_int"] for size in meta["sizes"]]
            if math.prod(sizes) > unpacking_limit(len(content)):
                raise InputError("its tensors are far larger than the file")
            flat = torch.frombuffer(bytearray(content), dtype=dtype) if content else torch.zeros(0, dtype=dtype)
            strides, offset = [stride["as_int"] for stride in meta["strides"]], meta["storage_offset"]["as_int"]
            yield name, memory.setdefault(entry["path_name"], flat).as_strided(sizes, strides, offset)


def _nodes(graph: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for node in graph["nodes"]:
        yield node
        for entry in node["inputs"]:
            yield from _nodes(entry["arg"]["as_graph"]["graph"]) if "as_graph" in entry["arg"] else ()


def _layer(node: dict[str, Any]) -> str:
    path = [*node["metadata"].get("nn_module_stack", "").rpartition(";")[2].split(","), ""][1]
    return path if re.fullmatch(r"[A-Za-z0-9][\w.-]*", path) else ""


def _length(size: dict[str, Any]) -> int:
    return size["as_int"] if "as_int" in size else size["as_expr"]["hint"]["as_int"]


def _name(argument: dict[str, Any]) -> str:
    content = next(iter(argument.values()))
    return content.get("name") or content.get("as_name", "") if isinstance(content, dict) else ""


def _value(argument: dict[str, Any], values: dict[str, Any]) -> Any:
    ((kind, content),) = argument.items()
    match kind:
        case "name" | "as_name":
            return values[content]
        case "as_tensor" | "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor":
            return _value(content, values)
        case "as_tensors" | "as_sym_ints" | "as_sym_floats" | "as_sym_bools" | "as_optional_tensors":
            return [_value(item, values) for item in content]
        case "as_float" | "as_floats":  # infinity is stored as text
            return [float(item) for item in content] if isinstance(content, list) else float(content)
        case "as_scalar_type":
            return getattr(torch, _TYPES[content])
        case "as_device":
            return torch.device("cpu")
        case "as_layout":
            return torch.strided
        case "as_memory_format":
            return torch.contiguous_format
        case "as_none":
            return None
    return content
