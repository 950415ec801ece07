"""A live torch module: its state dict, and one traced forward pass for MACs and RAM."""

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from lowasc.audit.flow import Flow, Step
from lowasc.audit.inventory import Inventory, Official, Shape
from lowasc.audit.readers.named_tensors import group_by_module, layers_without_graph
from lowasc.audit.readers.torch_program import StoredProgram
from lowasc.audit.readers.torch_state import stored_tensors
from lowasc.errors import InputError

_PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "dot": 0, "addmm": 1, "baddbmm": 1, "addmv": 1}  # where the left factor is
_UNCOUNTED = ("conv", "linear", "matmul", "rnn", "lstm", "gru", "attention", "transformer", "dist", "_mm", "addbmm")


def read_module(module: nn.Module, input_shape: Shape | None) -> Inventory:
    parameters = list(module.parameters())
    # Buffers that are not persistent are missing from the state dict, yet inference needs them.
    weights = group_by_module(stored_tensors(dict(module.named_buffers()) | module.state_dict()))
    inventory = Inventory(layers_without_graph(weights), why_no_macs="give input_shape, with the batch axis")
    torchinfo_macs = None
    if input_shape:
        trace = _run(module, input_shape)
        kinds = {name: type(child).__name__ for name, child in module.named_modules()}
        inventory = Inventory(
            tuple(replace(layer, name=layer.name or "(model)") for layer in trace.flow.layers(weights, kinds)),
            trace.flow.peak(in_bytes=False),
            trace.flow.peak(in_bytes=True),
            why_no_macs="it runs an operation whose cost is not known; audit an ONNX export",
        )
        torchinfo_macs = trace.torchinfo_macs
    torchinfo = Official(
        "torchinfo",
        "counts parameters, not bytes, and no buffers; it adds MACs for biases and batch norm",
        parameters=sum(parameter.numel() for parameter in parameters),
        macs=torchinfo_macs,
    )
    official = dict.fromkeys(("dcase2022", "dcase2023", "dcase2024"), torchinfo)
    official["dcase2025"] = replace(
        torchinfo,
        tool="the 2025 baseline's counter",
        explanation="counts no buffers; it adds MACs for biases and batch norm",
        size_bytes=sum(parameter.nbytes for parameter in parameters),
    )
    return replace(inventory, official=official)


def read_program(path: Path, input_shape: Shape | None) -> Inventory:
    program = StoredProgram(path)
    inventory = read_module(program, input_shape or program.shapes[0] if len(program.shapes) == 1 else None)
    # The file does not keep the layers' classes, by which torchinfo counts MACs.
    official = {year: replace(figures, macs=None) for year, figures in inventory.official.items()}
    layers = tuple(replace(layer, kind="") for layer in inventory.layers)
    return replace(
        inventory, layers=layers, official=official, why_no_macs="it has several inputs; audit an ONNX export"
    )


def _run(module: nn.Module, input_shape: Shape) -> "_Trace":
    """Trace one clip, and leave the module as it was."""
    like = next((tensor for tensor in module.parameters() if tensor.is_floating_point()), torch.zeros(0))
    example = like.new_zeros((1, *input_shape[1:]))
    trace = _Trace(example)
    with ExitStack() as undo:
        for name, child in module.named_modules():
            undo.callback(setattr, child, "training", child.training)
            if not isinstance(child, torch.jit.ScriptModule):
                undo.enter_context(child.register_forward_pre_hook(partial(trace.enter, name)))
                undo.enter_context(child.register_forward_hook(trace.leave))
        module.eval()
        try:
            # Any function mode turns off attention's fused path, whose products the trace could not see.
            with torch.no_grad(), _Unfused(), trace:
                result = module(example)
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            raise InputError(
                f"{type(module).__name__} does not take an input of shape {input_shape}: {error}"
            ) from error
    trace.flow.outputs = [trace.keys.get(_memory(tensor)) for tensor in _tensors(result)]
    return trace


class _Unfused(TorchFunctionMode):
    def __torch_function__(self, function: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return function(*args, **kwargs or {})


class _Trace(TorchDispatchMode):
    def __init__(self, example: Tensor) -> None:
        super().__init__()
        self.flow = Flow()
        self.torchinfo_macs = 0
        self.modules = [""]
        self.keys: dict[int, Hashable] = {}  # the latest activation in each block of memory
        self.alive: list[Tensor] = []  # so that no block is used twice
        self._register(example)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # spares the import of torch's compiler, which takes seconds

    def enter(self, name: str, module: nn.Module, inputs: Any) -> None:
        self.modules.append(name)

    def leave(self, module: nn.Module, inputs: Any, result: Any) -> None:
        self.modules.pop()
        if not any(module.children()) and (output := next(_tensors(result), None)) is not None:
            self.torchinfo_macs += _torchinfo_macs(module, output.shape)

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        inputs = [self.keys[_memory(tensor)] for tensor in _tensors((args, kwargs)) if _memory(tensor) in self.keys]
        outputs = list(_tensors(result))
        name = function.overloadpacket.__name__
        # What does not follow from the input is constant, except for the zeros that start a recurrent state.
        if (inputs or "zeros" in name) and outputs and not function.is_view:
            in_place = torch.Tag.pointwise in function.tags or "batch_norm" in name or name.endswith(("_", "_view"))
            macs = _macs(name, args, outputs[0]) if function.namespace in ("aten", "quantized") else None
            channels = outputs[0].shape[1] if name in ("convolution", "addmm", "mm") else 0
            keys = [self._register(tensor) for tensor in (outputs[:1] if in_place or "indices" in name else outputs)]
            self.flow.steps.append(Step(self.modules[-1], name, inputs, keys, macs, channels, in_place))
        return result

    def _register(self, tensor: Tensor) -> Hashable:
        self.alive.append(tensor)
        key = self.keys[_memory(tensor)] = len(self.alive)
        self.flow.sizes[key] = (tensor.numel(), tensor.element_size())
        return key


def _macs(name: str, args: Any, output: Tensor) -> int | None:
    if name in _PRODUCTS:
        return output.numel() * args[_PRODUCTS[name]].shape[-1]
    if name in ("convolution", "_convolution"):
        is_transposed = args[6]
        return (args[0] if is_transposed else output).numel() * args[1][0].numel()
    if name == "mkldnn_rnn_layer":
        return math.prod(args[0].shape[:-1]) * (args[1].numel() + args[2].numel())
    if name.startswith("_scaled_dot_product"):
        return (args[0].numel() + output.numel()) * args[1].shape[-2]
    packed: Any = args[1] if len(args) > 1 else None  # the weights of a quantised layer
    if type(packed).__name__ == "ScriptObject" and name.startswith(("conv1d", "conv2d", "linear")):
        return (
            output.numel() * packed.unpack()[0][0].numel()
            if name.startswith("conv")
            else output.numel() * args[0].shape[-1]
        )
    return None if any(word in name for word in _UNCOUNTED) and not name.startswith("upsample") else 0


def _torchinfo_macs(module: nn.Module, output_shape: torch.Size) -> int:
    """torchinfo 1.8 charges a leaf module by the names of its parameters, and sees nothing else."""
    macs = 0
    for name, parameter in module.named_parameters():
        if name.removesuffix("_orig") in ("weight", "bias"):
            positions = output_shape[2:] if "Conv" in type(module).__name__ else ()
            macs += parameter.numel() * math.prod((*output_shape[:1], *positions))
        elif "weight" in name or "bias" in name:
            macs += parameter.numel() * math.prod(output_shape[:2])
    return macs


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided and tensor.numel() else id(tensor)


def _tensors(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _tensors(part)
