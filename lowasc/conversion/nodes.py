"""An ONNX node as the operators' lowerings see it, and the arithmetic on constants that needs no device."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper


@dataclass(frozen=True)
class OnnxNode:
    proto: onnx.NodeProto
    opset: int

    @classmethod
    def made(cls, kind: str, **attributes: Any) -> "OnnxNode":
        return cls(onnx.helper.make_node(kind, [], [], **attributes), onnx.defs.onnx_opset_version())

    @property
    def kind(self) -> str:
        return self.proto.op_type

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute, with text as str and tensors as arrays."""
        found = next(
            (onnx.helper.get_attribute_value(entry) for entry in self.proto.attribute if entry.name == name), default
        )
        if isinstance(found, onnx.TensorProto):
            return numpy_helper.to_array(found)
        return found.decode() if isinstance(found, bytes) else found

    def evaluate(self, inputs: Sequence[np.ndarray | None]) -> list[np.ndarray]:
        """The outputs for constant inputs."""
        if self.kind == "Constant" and self.proto.attribute[0].name == "value":
            return [self.get("value")]
        if self.kind == "Identity":
            return [np.asarray(inputs[0])]
        from onnx.reference import ReferenceEvaluator

        feeds = {name: values for name, values in zip(self.proto.input, inputs, strict=True) if name}
        with np.errstate(all="ignore"):
            return [np.asarray(output) for output in ReferenceEvaluator(self.proto, {"": self.opset}).run(None, feeds)]

    def measure(self, shape: Sequence[int]) -> np.ndarray:
        """The output of Shape or Size."""
        lengths = np.array(shape, np.int64)
        return np.array(lengths.prod()) if self.kind == "Size" else lengths[self.get("start") : self.get("end")]


def opset_of(model: onnx.ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 1)


def layer_name(node: onnx.NodeProto) -> str:
    """The path of the torch module that made the node, as any of torch's exporters records it, or else its name."""
    scopes = next((entry.value for entry in node.metadata_props if entry.key == "pkg.torch.onnx.name_scopes"), "")
    if len(paths := re.findall(r"'([^']*)'", scopes)) > 1 and paths[-2]:
        return paths[-2]
    path: list[str] = []
    for part in filter(None, node.name.split("/")[:-1]):  # /blocks/blocks.0/norm/Mul is in blocks.0.norm
        names = part.split(".")
        path += names[-1:] if path[-len(names) + 1 :] == names[:-1] else names
    is_module = path and " " not in path[-1]  # "member 2/Conv_3" is one layer of an ensemble's member
    return ".".join(path) if is_module else node.name.lstrip("/") or node.output[0]
