"""Fitting the multi-task network and the segment model, and the variants that share one fit."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowasc.calibration import fit_temperature
from lowasc.features import Normalisation
from lowasc.models import ModelSpec
from lowasc.models.base import Classifier, logits_in_batches
from lowasc.models.segment import SegmentModel, TermWeights
from lowasc.progress import note
from lowasc.training.dsm.groups import coarse_groups
from lowasc.training.dsm.units import fit_decoder
from lowasc.training.loop import fit_network, new_network
from lowasc.training.sampling import measure, spread_evenly
from lowasc.training.schedule import PLAIN
from lowasc.training.task import Fitted, Labelled, Task

_NETWORK_OPTIONS = ("width", "groups", "dropout")
_MAX_VALUES = 2**26  # of the frames that units are fitted to: 256 MB, which holds the paper's million frames
_CLASSIFIER_SCHEDULE = PLAIN.changed({"optimiser": "sgd", "learning_rate": 0.03})
_CLASSIFIER_CLIPS = 20_000  # that the small classifier sees in all, though never in fewer epochs than the least
_CLASSIFIER_EPOCHS = (20, 100)


def fit_fcnn(model: ModelSpec, task: Task) -> Fitted:
    """Train both heads. The model that comes back names the group of each class."""
    groups = coarse_groups(model.options.get("groups", "auto"), task)  # type: ignore[arg-type]
    fine = model.with_options(groups=groups, output="fine")
    network = new_network(fine, task)
    history = fit_network(network, task)
    return with_output(Fitted(fine, network.cpu(), history), task, model.options.get("output", "fine"))  # type: ignore[arg-type]


def with_output(fcnn: Fitted, task: Task, output: Literal["fine", "coarse", "two-stage"]) -> Fitted:
    """A copy of a trained network that gives other logits."""
    return _rebuilt(fcnn, task, output=output)


def with_fusion(segments: Fitted, task: Task, fusion: Literal["none", "mean", "entropy"]) -> Fitted:
    """A copy of a fitted Deep Segment Model that joins its network's output in another way."""
    return _rebuilt(segments, task, fusion=fusion)


def _rebuilt(fitted: Fitted, task: Task, **options: str) -> Fitted:
    model = fitted.model.with_options(**options)
    classifier = new_network(model, task)
    classifier.load_state_dict(fitted.classifier.state_dict())
    return Fitted(model, classifier.eval(), fitted.history)


def fit_segment_model(model: ModelSpec, task: Task, *, fcnn: Fitted | None = None) -> Fitted:
    """Fit every stage, or with `fcnn`, a result of `fit_fcnn` for the same task, only those after the network."""
    if fcnn is None and model.options.get("level") != "input":
        options = {name: value for name, value in model.options.items() if name in _NETWORK_OPTIONS}
        fcnn = fit_fcnn(ModelSpec(kind="fcnn", options=options), task)
    if fcnn is not None:
        model = model.with_options(**{name: value for name, value in fcnn.model.options.items() if name != "output"})
    segments = new_network(model, task).eval()
    assert isinstance(segments, SegmentModel)
    if fcnn is not None and segments.network is not None:
        segments.network.load_state_dict(fcnn.classifier.state_dict())
        segments.network.to(memory_format=torch.channels_last)

    note("Finding the acoustic units.")
    _fit_units(segments, task)
    terms_task = _terms_task(segments, task)
    fit_network(segments.classifier, terms_task)
    # Fusion weighs two outputs by their confidence, so each is calibrated before it.
    parts = ((segments.classifier.cpu(), terms_task), (segments.network, task))
    temperatures = segments.temperatures or [_temperature(*part) for part in parts]
    for (part, _), temperature in zip(parts, temperatures, strict=True):
        if part is not None:
            part.scale_logits(1 / temperature)
    model = model.with_options(components=segments.decoder.bank.components, temperatures=list(temperatures))
    return Fitted(model, segments.eval(), fcnn.history if fcnn else ())


def _temperature(classifier: Classifier | None, task: Task) -> float:
    if classifier is None:
        return 1.0
    logits = logits_in_batches(classifier, task.validation.features, task.normalisation.apply)
    return fit_temperature(logits, task.validation.targets)


def _fit_units(segments: SegmentModel, task: Task) -> None:
    def frames(features: Tensor) -> Tensor:
        return segments.encode(features)[0]

    clips, limit = None, max(1, _MAX_VALUES // measure(frames, task, np.arange(1)).size)
    if len(task.train.targets) > limit:
        clips = spread_evenly(task.train.targets, max(1, limit // len(task.classes)), task.seed)
    segments.decoder = fit_decoder(
        measure(frames, task, clips),
        branches=segments.branches,
        components=segments.decoder.bank.components,
        floor=segments.variance_floor,
        iterations=segments.iterations,
        seed=task.seed,
    )


@dataclass(frozen=True)
class _TermVectors:
    """TF-IDF vectors as (clips, 1, terms, 1), made on demand from the far smaller unit sequences."""

    terms: TermWeights
    paths: NDArray[np.uint8]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, indices: NDArray[np.intp], /) -> NDArray[np.float32]:
        return self.terms(torch.from_numpy(self.paths[indices]).long())[:, None, :, None].numpy()


def _terms_task(segments: SegmentModel, task: Task) -> Task:
    """Transcribe the clips, set the inverse document frequencies, and pose the small classifier's task."""

    def transcribe(part: Labelled) -> NDArray[np.uint8]:
        return measure(lambda features: segments.decoder(segments.encode(features)[0]), task, part=part).astype(
            np.uint8
        )

    train, validation = transcribe(task.train), transcribe(task.validation)
    batches = torch.from_numpy(train).split(1024)
    holders = torch.stack([(segments.terms.counts(batch.long()) > 0).sum(0) for batch in batches]).sum(0)
    # The classifier has learnt nothing of a term that no training clip holds, so that gets no weight.
    segments.terms.idf.copy_(torch.log((len(train) + 1) / (holders + 1)) * (holders > 0))
    epochs = int(np.clip(_CLASSIFIER_CLIPS // len(train), *_CLASSIFIER_EPOCHS))
    return replace(
        task,
        normalisation=Normalisation(np.zeros((1, 1), np.float32), np.ones((1, 1), np.float32)),
        train=replace(task.train, features=_TermVectors(segments.terms, train)),
        validation=replace(task.validation, features=_TermVectors(segments.terms, validation)),
        schedule=_CLASSIFIER_SCHEDULE.changed({"epochs": epochs}),
        teacher=None,
    )
