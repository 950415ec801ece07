"""`--start-from`: a trained network as the start of another, with a new head if the classes differ."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from firmware_export.graph import Graph, read_graph
from firmware_export.metadata import ENTRY_NAME, Metadata
from lowasc.data import Split
from lowasc.errors import InputError
from lowasc.features import FrontEnd, Normalisation, restore_input
from lowasc.inference import locate_model
from lowasc.inference.predictors import file_predictor
from lowasc.matching import match_classes
from lowasc.models import ModelSpec, build_classifier, own_model
from lowasc.models.base import Classifier, ConvBlock, logits_in_batches
from lowasc.models.catalogue import OWN
from lowasc.progress import note
from lowasc.system import System
from lowasc.training.fitting import is_network
from lowasc.training.leaks import learnt_validation_clips, refuse_seen_test_clips, warn_of_unknown_clips
from lowasc.training.loop import new_network
from lowasc.training.task import Task, sample_indices

Weights = dict[str, Tensor]

_LEAST_CORRELATION = 0.9  # of a rebuilt network's logits with its int8 file's; a wrong one gives about 0


@dataclass(frozen=True, eq=False, repr=False)
class Origin:
    name: str
    model: ModelSpec
    front_end: FrontEnd
    normalisation: Normalisation
    classes: tuple[str, ...]
    weights: Callable[[Task], Weights]  # as its training left them, before calibration
    # Its own, if it has learnt the validation clips. Setting one on those would make the network overconfident.
    temperature: float | None = None

    def network(self, task: Task) -> Classifier:
        """A new network for the task, with all of the origin's weights but those of classes that it lacks."""
        network, old = new_network(self.model, task), self.weights(task)
        new = network.state_dict()
        head = set() if task.classes == self.classes else self._head(new, old, task)
        body = new.keys() - head
        if new.keys() != old.keys() or any(new[name].shape != old[name].shape for name in body):
            raise InputError(f"{self.name}: its weights do not fit {self.model.options.get('name', self.model.kind)}")
        for name in body:
            new[name].copy_(old[name])
        places = match_classes(task.classes, self.classes)
        for name in head:
            if (len(new[name]), *old[name].shape) == (len(places), len(self.classes), *new[name].shape[1:]):
                for row, place in enumerate(places):
                    new[name][row] = new[name][row] if place is None else old[name][place]
        return network

    def _head(self, new: Weights, old: Weights, task: Task) -> set[str]:
        """The weights whose shapes depend on the number of classes."""
        if len(task.classes) == len(self.classes):
            with torch.random.fork_rng(devices=[]):
                old = build_classifier(self.model, task.front_end.shape, len(task.classes) + 1).state_dict()
        return {name for name in new.keys() & old.keys() if new[name].shape != old[name].shape}


def open_origin(start_from: str | Path | System, *, classes: Sequence[str], split: Split, model: object) -> Origin:
    """`model` is what the user named beside it, which a system of their own module needs: it holds no code."""
    if isinstance(start_from, System):
        origin = _of_system(start_from, "the system to start from", split, model)
    elif (path := locate_model(start_from)).is_dir():
        origin = _of_system(System.load(path), str(start_from), split, model)
    else:
        origin = _of_file(path, str(start_from))
        if split.test:
            warn_of_unknown_clips(start_from)
    if tuple(classes) != origin.classes:
        if origin.model.kind == "fcnn":
            raise InputError(f"{origin.name}: has other classes, and an FCNN's coarse groups belong to its own")
        kept = sum(place is not None for place in match_classes(classes, origin.classes))
        note(f"{origin.name} gets a new head for {len(classes)} classes, {kept} of which it knows.")
    return origin


def _of_system(system: System, name: str, split: Split, model: object) -> Origin:
    member, *others = system.members
    if others or not is_network(member.model):
        raise InputError(f"{name}: only a single network can be tuned further")
    refuse_seen_test_clips(system, split, name)
    spec = member.model
    if spec.kind == OWN:
        spec = (model is not None and own_model(model)) or spec
        weights = member.classifier.state_dict() | {"logit_scale": torch.ones(1)}
    else:
        network = deepcopy(member.classifier)
        network.scale_logits(member.training.temperature)
        weights = network.state_dict()
    temperature = None
    if learnt := learnt_validation_clips(system, split):
        temperature = member.training.temperature
        note(
            f"note: {name}: has learnt {learnt:,} of the validation clips, so their score will be too high, "
            "and its temperature is kept"
        )
    return Origin(name, spec, member.front_end, member.normalisation, system.classes, lambda _: weights, temperature)


def _of_file(path: Path, name: str) -> Origin:
    """A compact network, such as the shipped ones, rebuilt from the folded and rounded weights of its .tflite file."""
    graph, predictor = read_graph(path), file_predictor(path)
    front_end, normalisation = restore_input(Metadata.from_bytes(graph.metadata[ENTRY_NAME]).inputs[0], source=path)
    refusal = InputError(f"{name}: of .tflite files, only a compact network's can be tuned further; give its system")
    if not (layers := _layers(graph)) or len(predictor.front_ends) > 1:
        raise refusal
    spec = ModelSpec(kind="compact", options={"width": len(layers[0][0]), "dropout": 0})
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = build_classifier(spec, front_end.shape, len(predictor.classes)).eval().requires_grad_(False)
    parts = [part for part in network.modules() if isinstance(part, ConvBlock | nn.Linear)]
    if [next(part.parameters()).shape for part in parts] != [weight.shape for weight, _ in layers]:
        raise refusal
    for part, (weight, bias) in zip(parts, layers, strict=True):
        _unfold(part, weight, bias)
    noise = (
        np.random.default_rng(0).standard_normal((4, *front_end.shape), np.float32) * normalisation.deviation[..., None]
    )
    noise += normalisation.mean[..., None]
    rebuilt = logits_in_batches(network, noise, normalisation.apply)
    if not np.corrcoef(rebuilt.flat, predictor.run([noise]).flat)[0, 1] > _LEAST_CORRELATION:
        raise refusal
    return Origin(name, spec, front_end, normalisation, predictor.classes, lambda task: _renormed(network, task))


def _layers(graph: Graph) -> list[tuple[Tensor, Tensor]]:
    """Each convolution's and dense layer's real weights and bias, in torch's order of axes."""

    def real(index: int) -> Tensor:
        widened = (step.inputs[0] for step in graph.operators if step.name == "DEQUANTIZE" and index in step.outputs)
        tensor = graph.tensors[next(widened, index)]
        values = torch.tensor(np.asarray(tensor.data, np.float32))
        scales = torch.tensor(tensor.scales) if len(tensor.scales) else torch.ones(1)
        return values * scales.view(-1, *[1] * (values.ndim - 1))

    layers = []
    for operator in graph.operators:
        if operator.name in ("CONV_2D", "FULLY_CONNECTED"):
            weight, *bias = (real(index) for index in operator.inputs[1:] if index >= 0)
            layers.append((weight.movedim(-1, 1), bias[0] if bias else torch.zeros(len(weight))))
    return layers


def _unfold(part: nn.Module, weight: Tensor, bias: Tensor) -> None:
    """Filters keep the lengths that they start a training with, which the learning rate suits. Batch norm makes up."""
    *_, scale, shift = own = list(part.parameters())
    if isinstance(part, ConvBlock):
        lengths = (weight.flatten(1).norm(dim=1) / own[0].flatten(1).norm(dim=1)).clamp_min(1e-6)
        own[0].copy_(weight / lengths.view(-1, 1, 1, 1))
        weight = lengths
    scale.copy_(weight)
    shift.copy_(bias)


def _renormed(network: Classifier, task: Task) -> Weights:
    """Give batch norm the statistics of the task's clips, and weights with which it then computes what it did."""

    def adapt(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        assert isinstance(norm, nn.BatchNorm2d)
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3), correction=0)
        norm.bias.add_(norm.weight * mean)
        norm.weight.mul_((variance + norm.eps).sqrt())
        norm.momentum = 1.0

    network = deepcopy(network).train()
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.register_forward_pre_hook(adapt)
    network(torch.from_numpy(task.normalisation.apply(task.train.features[sample_indices(task.train)])))
    return network.state_dict()
