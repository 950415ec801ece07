"""Fitting many Gaussian mixtures at once with scikit-learn, and the classifier that has one a class."""

import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.utils.extmath import row_norms
from threadpoolctl import ThreadpoolController

from lowasc.errors import InputError
from lowasc.models import ModelSpec, build_classifier
from lowasc.models.gmm import Covariance, Mixture, MixtureClassifier, assign
from lowasc.training.sampling import measure, spread_evenly
from lowasc.training.task import Fitted, Task

Frames = NDArray[np.float32]  # (frames, values)
Item = TypeVar("Item")
Result = TypeVar("Result")

_FIRST_FRAMES = 64  # for each component, in the first stage of a fit
_REMOTE_FRAMES = 32  # the furthest from the mean, which every stage sees
_GROWTH = 6  # of the frames, from one stage to the next
_LAST_ITERATIONS, _MIDDLE_ITERATIONS = 4, 10
_MAX_VALUES = 2**23  # of one class's frames, and of their densities: 32 MB, however large the data set is
_LEAST_WITH_BROAD, _BROAD_WEIGHT = 8, 0.002  # a smaller mixture cannot spare a component
_OUTPUT_CLIPS = (50, 500)  # of each class: the output layer is fitted on a quarter of the clips, within these limits
_OUTPUT_FRAMES = 100  # of each of those clips, at least


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Run small scikit-learn fits side by side, one thread each: most of their work is outside BLAS's threads."""
    libraries = ThreadpoolController()

    def prepare_thread() -> None:
        libraries.limit(limits=1, user_api="openmp")
        torch.set_flush_denormal(True)  # responsibilities underflow all the time; this binds the thread, NumPy too

    pool = ThreadPoolExecutor(torch.get_num_threads(), initializer=prepare_thread)
    try:
        with warnings.catch_warnings(), libraries.limit(limits=1, user_api="blas"):
            # Stages stop early by design, and digital silence has fewer distinct frames than components.
            warnings.simplefilter("ignore", ConvergenceWarning)
            return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def fit_mixture(frames: Frames, components: int, covariance: Covariance, floor: float, seed: int) -> GaussianMixture:
    """Fit at least max(2, `components`) frames. EM converges on a sample, and a few passes over more refine that."""
    mixture = GaussianMixture(
        components,
        covariance_type=covariance.removesuffix("onal"),
        reg_covar=floor,
        tol=0.01,
        warm_start=True,
        random_state=seed,
    )
    order = np.random.default_rng(seed).permutation(len(frames))
    # A rare kind of frame, such as digital silence, needs a component from the start: EM cannot move one so far.
    remote = np.argpartition(-row_norms(frames - frames.mean(0)), min(_REMOTE_FRAMES, len(frames) - 1))[:_REMOTE_FRAMES]
    size = _FIRST_FRAMES * components
    while size * 2 < len(frames):
        _fit(mixture, frames[np.union1d(order[:size], remote)])
        size *= _GROWTH
        mixture.max_iter = _MIDDLE_ITERATIONS
    return refine_mixture(mixture, frames) if hasattr(mixture, "converged_") else _fit(mixture, frames)


def refine_mixture(mixture: GaussianMixture, frames: Frames) -> GaussianMixture:
    mixture.max_iter = _LAST_ITERATIONS
    return _fit(mixture, frames)


def _fit(mixture: GaussianMixture, frames: Frames) -> GaussianMixture:
    # Variances come from differences of squares, so float32 serves only while the floor outweighs their rounding.
    safe = mixture.reg_covar > 1e-5 * max(frames.max(), -frames.min()) ** 2
    mixture.lower_bound_ = -np.inf  # that of other frames says nothing about convergence on these
    return mixture.fit(frames if safe else frames.astype(np.float64))


def parameters_of(mixture: GaussianMixture) -> Mixture:
    return Mixture(*(values.astype(np.float64) for values in (mixture.weights_, mixture.means_, mixture.covariances_)))


def _with_broad_component(mixture: Mixture, frames: Frames) -> Mixture:
    """Add one for frames unlike any in training, which every new recording has and which EM leaves no room for.

    It has the class's mean, and its variance plus that of all classes, which is 1.
    """
    variances = frames.var(0, dtype=np.float64) + 1
    covariance = {1: variances.mean(), 2: variances, 3: np.diag(variances)}[mixture.covariances.ndim]
    return Mixture(
        np.append(mixture.weights * (1 - _BROAD_WEIGHT), _BROAD_WEIGHT),
        np.vstack([mixture.means, frames.mean(0)]),
        np.concatenate([mixture.covariances, [covariance]]),
    )


def fit_gmm(model: ModelSpec, task: Task) -> Fitted:
    classifier = build_classifier(model, task.front_end.shape, len(task.classes))
    assert isinstance(classifier, MixtureClassifier)
    components = classifier.bank.components
    limit = _MAX_VALUES // max(components, task.front_end.shape[0] * task.front_end.shape[1])

    def fit_class(target: int) -> Mixture:
        frames = _class_frames(task, target, max(limit, _FIRST_FRAMES * components))
        if len(frames) < max(2, components):
            raise InputError(
                f"class {task.classes[target]!r} has {len(frames)} training frames, too few for {components} components"
            )
        broad = components >= _LEAST_WITH_BROAD and classifier.covariance != "tied"
        fitted = fit_mixture(frames, components - broad, classifier.covariance, classifier.variance_floor, task.seed)
        return _with_broad_component(parameters_of(fitted), frames) if broad else parameters_of(fitted)

    classifier.bank.store(in_parallel(fit_class, range(len(task.classes))))
    _fit_output(classifier, task)
    return Fitted(model, classifier.eval())


def _class_frames(task: Task, target: int, limit: int) -> Frames:
    """Normalised frames of one class: all of them, or about `limit`, drawn equally from its clips."""
    random = np.random.default_rng((task.seed, target))
    clips = random.permutation(np.flatnonzero(task.train.targets == target))[:limit]
    channels, bands, frames = task.front_end.shape
    each = min(frames, limit // max(1, len(clips)))
    sample = np.empty((len(clips), each, channels * bands), np.float32)
    step = max(1, 2**18 // (channels * bands * frames))
    for start in range(0, len(clips), step):
        batch = task.train.features[clips[start : start + step]]
        chosen = batch if each == frames else batch[..., np.sort(random.choice(frames, each, replace=False))]
        sample[start : start + step] = task.normalisation.apply(chosen).reshape(len(batch), -1, each).swapaxes(1, 2)
    return sample.reshape(-1, channels * bands)


def _fit_output(classifier: MixtureClassifier, task: Task) -> None:
    """Weigh the classes' evidence by logistic regression, which learns which mixtures claim others' frames too."""
    quarter = len(task.train.targets) // (4 * len(task.classes))
    clips = spread_evenly(task.train.targets, int(np.clip(quarter, *_OUTPUT_CLIPS)), task.seed)
    step = max(1, task.front_end.shape[2] // _OUTPUT_FRAMES)
    evidence = measure(lambda features: classifier.evidence(features[..., ::step]), task, clips).astype(np.float64)
    centring = np.eye(len(task.classes)) - 1 / len(task.classes)
    centring /= max((evidence @ centring).std(), 1e-3)
    fit = LogisticRegression(class_weight="balanced", max_iter=1000).fit(evidence @ centring, task.train.targets[clips])
    weights, bias = fit.coef_ @ centring, fit.intercept_
    if len(weights) == 1:  # two classes share one row
        weights, bias = np.concatenate([-weights, weights]) / 2, np.concatenate([-bias, bias]) / 2
    assign(classifier.output, weights, bias)
