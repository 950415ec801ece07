"""Fitting the support vector machine and the broad learning system."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import orth
from sklearn.linear_model import Lasso, RidgeCV
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from lowasc.errors import InputError, listed
from lowasc.models import ModelSpec, build_classifier
from lowasc.models.broad import BroadSystem
from lowasc.models.gmm import Doubles, assign
from lowasc.models.svm import SupportVectorMachine, summarise
from lowasc.progress import note
from lowasc.training.mixtures import in_parallel
from lowasc.training.sampling import measure, spread_evenly
from lowasc.training.task import Fitted, Task

_MAX_CLIPS = 16_000  # an SVM's training time grows with the square of its clips, and its size with their number
_SPARSITY = 1e-3  # of the feature nodes' autoencoders
_RIDGES = 10.0 ** np.arange(-5, 0.1, 0.5)  # for each clip


def _summaries(task: Task) -> tuple[Doubles, NDArray[np.intp], StandardScaler]:
    """The training clips' standardised summaries, their classes, and the standardisation."""
    clips: NDArray[np.intp] = np.arange(len(task.train.targets))
    if len(clips) > _MAX_CLIPS:
        clips = spread_evenly(task.train.targets, max(1, _MAX_CLIPS // len(task.classes)), task.seed)
        note(f"Fitting on {len(clips):,} of the {len(task.train.targets):,} training clips.")
    summaries = measure(summarise, task, clips).astype(np.float64)
    scaler = StandardScaler().fit(summaries)
    scaler.scale_ = np.maximum(scaler.scale_, 0.01)  # a value that barely varies would magnify float16's rounding
    return scaler.transform(summaries), task.train.targets[clips], scaler


def fit_svm(model: ModelSpec, task: Task) -> Fitted:
    settings = build_classifier(model, task.front_end.shape, len(task.classes))
    assert isinstance(settings, SupportVectorMachine)
    points, targets, scaler = _summaries(task)
    if unheard := [name for target, name in enumerate(task.classes) if target not in targets]:
        raise InputError(f"an SVM needs training clips of every class, and there are none of {listed(unheard)}")
    root_gamma = np.sqrt(settings.gamma / points.shape[1])
    points *= root_gamma
    machines = in_parallel(
        lambda target: SVC(C=settings.penalty, gamma=1.0).fit(points, targets == target), range(len(task.classes))
    )
    coefficients = np.zeros((len(machines), len(points)))
    for row, machine in zip(coefficients, machines, strict=True):
        row[machine.support_] = machine.dual_coef_[0]
    support = coefficients.any(0)
    model = model.with_options(vectors=int(support.sum()))
    classifier = build_classifier(model, task.front_end.shape, len(task.classes))
    assert isinstance(classifier, SupportVectorMachine)
    classifier.centre.copy_(torch.from_numpy(scaler.mean_))
    classifier.scale.copy_(torch.from_numpy(root_gamma / scaler.scale_))
    assign(classifier.support, 2 * points[support], -(points[support] ** 2).sum(1))
    assign(classifier.output, coefficients[:, support], np.concatenate([machine.intercept_ for machine in machines]))
    return Fitted(model, classifier.eval())


def fit_broad(model: ModelSpec, task: Task) -> Fitted:
    classifier = build_classifier(model, task.front_end.shape, len(task.classes))
    assert isinstance(classifier, BroadSystem)
    random = np.random.default_rng(task.seed)
    points, targets, scaler = _summaries(task)

    windows = random.uniform(-1, 1, (classifier.windows, points.shape[1], classifier.nodes))
    mapping = np.concatenate(in_parallel(lambda window: _feature_nodes(points, window), windows)) / scaler.scale_
    assign(classifier.mapping, mapping, -mapping @ scaler.mean_)

    enhancements, inputs = classifier.enhancement.weight.shape
    drawn = random.standard_normal((max(enhancements, inputs), min(enhancements, inputs)))
    weights = orth(drawn) if enhancements >= inputs else orth(drawn).T
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)  # each node's input then has about unit variance
    assign(classifier.enhancement, weights, random.uniform(-1, 1, enhancements))

    nodes = classifier.expand(torch.from_numpy(scaler.inverse_transform(points)).float()).double().numpy()
    readout = RidgeCV(alphas=_RIDGES * len(nodes)).fit(nodes, np.eye(len(task.classes))[targets])
    assign(classifier.output, readout.coef_, readout.intercept_)
    return Fitted(model, classifier.eval())


def _feature_nodes(points: Doubles, projection: Doubles) -> Doubles:
    """(nodes, values): the sparse weights that best rebuild `points` from their random projection, at unit variance."""
    codes = points @ projection
    decoder = Lasso(_SPARSITY, fit_intercept=False, precompute=True).fit(codes / max(codes.std(), 1e-6), points)
    weights = decoder.coef_.reshape(points.shape[1], -1).T
    return weights / np.maximum((points @ weights.T).std(0), 1e-3)[:, None]
