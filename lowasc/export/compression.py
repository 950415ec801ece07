"""Somebody's Keras model, brought under a budget on their data and exported."""

import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from lowasc.audit import Verdict, audit
from lowasc.audit.counting import WIDTHS
from lowasc.conversion.draft import is_export
from lowasc.errors import CheckError, InputError
from lowasc.export.examples import Data, ExampleSet, holds_arrays, load_data
from lowasc.export.exporting import ExportResult, check_precision, convert, write
from lowasc.export.from_keras import input_shapes, keras_source, run_keras
from lowasc.export.keras_files import KerasModel, load_keras
from lowasc.export.quiet import converting
from lowasc.inference.hearing import DEFAULT_FEATURES, HeldOutScore
from lowasc.inference.interpreter import Interpreter
from lowasc.inference.options import DataOptions
from lowasc.io.outputs import check_output_file
from lowasc.options import Precision
from lowasc.rules import DEFAULT_RULES, Rules, rules_named

MAX_SPARSITY = 0.99

_SCORED_EXAMPLES = 2000


@dataclass(frozen=True)
class CompressResult:
    export: ExportResult
    verdict: Verdict  # on the written file
    dense_bytes: int  # what the rules would have charged in the same precision, without pruning
    sparsity: float  # the share of zeros in the dense and convolution kernels
    stages: tuple[str, ...]
    before: HeldOutScore  # of the source
    after: HeldOutScore  # of the written file


def compress(
    model: str | Path,
    data: str | Path,
    *,
    output: str | Path,
    rules: str | Rules = DEFAULT_RULES,
    precision: Precision = "int8",
    sparsity: float | None = None,
    clusters: int | None = None,
    quantisation_aware: bool = True,
    epochs: int = 10,
    learning_rate: float = 1e-3,
    features: str | None = None,
    standardise: bool | None = None,
    normalisation: str | Path | None = None,
    classes: str | Path | Sequence[str] | None = None,
    time_axis: int | None = None,
    fold: int | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    seed: int = 0,
) -> CompressResult:
    """Prune, cluster and tune a Keras classifier on `data`, and export it. A file over the budget raises CheckError.

    `data` is a data set, or a .npz file of inputs and `labels`. Without `sparsity`, the share of kernel values to zero,
    the model is pruned just enough for `rules`. Pruning takes `epochs`, and each later stage a third as many.
    """
    name, output, rules = str(model), Path(output), rules_named(rules)
    _check_options(precision, sparsity, clusters, epochs, learning_rate)
    options = DataOptions.given(
        data,
        features=features if holds_arrays(Path(data)) else features or DEFAULT_FEATURES,  # it is tuned on these
        standardise=standardise,
        normalisation=normalisation,
        classes=classes,
        time_axis=time_axis,
        fold=fold,
        label_column=label_column,
        group_column=group_column,
        split_column=split_column,
    )
    check_output_file(output, ours=is_export, inputs=[model, *options.files])
    original = load_keras(Path(model))
    run = partial(run_keras, original, name=name)
    examples = load_data(options, input_shapes(original, name=name), run, model=name, trained=False)
    from_logits = _check_classifier(original, examples, name=name, data=data)
    before = _score(examples.held_out, run, logits=from_logits)

    def exported(network: KerasModel) -> tuple[bytes, ExportResult]:
        return convert(keras_source(network, examples, name=name), precision=precision, output=output)

    dense = _dense_bytes(exported(original)[0], rules, name=name)
    with converting(name):
        from lowasc.export.keras_rebuilding import as_keras_2
        from lowasc.export.keras_tuning import Tuner, kernel_layers, kernel_size, unused_biases

        network = as_keras_2(original, name=name)
    _check_same(original, network, examples, name=name)
    kernel_values = sum(map(kernel_size, kernel_layers(network)))
    # The converter drops a dense layer's bias of zeros, which tuning will bring to life.
    dense += unused_biases(network) * WIDTHS[precision].bias_bits // 8
    excess = max(dense - (rules.limit_bytes or dense), 0)
    zeros = _zeros_wanted(excess, precision, kernel_values, sparsity, name=name)

    assert examples.train is not None
    tuner, stages, notes = Tuner(name, examples.train, from_logits, epochs, learning_rate, seed), [], []
    if zeros:
        network = tuner.prune(network, zeros)
        stages.append("pruning")
    if clusters:
        network = tuner.cluster(network, clusters)
        stages.append("clustering")
    if quantisation_aware and precision == "int8":
        if (tuned := tuner.quantise(network, clustered=bool(clusters))) is None:
            notes.append("tensorflow-model-optimization cannot tune these layers for int8, so they were only rounded")
        else:
            network = tuned
            stages.append("quantisation-aware tuning")

    content, result = exported(network)
    verdict = _audit(content, rules)
    if not verdict.within_budget:
        raise CheckError(f"{name}: nothing was written, since the file is {verdict.explain()}")
    after = _score(examples.held_out, Interpreter(content).run, logits=from_logits or result.logits)
    kept = sum(np.count_nonzero(layer.kernel) for layer in kernel_layers(network))
    result = write(content, replace(result, notes=(*result.notes, *notes)))
    share = 1 - int(kept) / max(kernel_values, 1)
    return CompressResult(result, audit(output, rules=rules), dense, share, tuple(stages), before, after)


def _check_options(precision: str, sparsity: float | None, clusters: int | None, epochs: int, rate: float) -> None:
    check_precision(precision)
    if sparsity is not None and not 0 <= sparsity <= MAX_SPARSITY:
        raise InputError(f"the sparsity is a share from 0 to {MAX_SPARSITY}, not {sparsity:g}")
    if clusters is not None and not 3 <= clusters <= 256:
        raise InputError(f"the number of clusters must be from 3 to 256, not {clusters}")
    if epochs < 1 or not 0 < rate < math.inf:
        raise InputError(f"the epochs and the learning rate must be positive, not {epochs} and {rate:g}")


def _check_classifier(model: KerasModel, examples: Data, *, name: str, data: str | Path) -> bool:
    """Refuse a model or data that cannot be tuned, and return whether the model gives logits."""
    if examples.train is None or examples.train.targets is None or examples.held_out.targets is None:
        raise InputError(f"{data}: has no labels to tune on; save them too: np.savez(file, inputs=x, labels=y)")
    if min(examples.train.targets.min(), examples.held_out.targets.min()) < 0:
        raise InputError(f"{data}: has classes that --classes lacks")
    outputs, *others = run_keras(model, examples.held_out.sample(4), name=name)
    classes = max(examples.train.targets.max(), examples.held_out.targets.max()) + 1
    if others or outputs.ndim != 2 or outputs.shape[1] < max(classes, 2):
        raise InputError(f"{name}: must have one output, with a value for each of the {classes} classes of {data}")
    return not (outputs.min() >= 0 and np.allclose(outputs.sum(axis=1), 1, atol=1e-3))


def _check_same(original: KerasModel, rebuilt: KerasModel, examples: Data, *, name: str) -> None:
    if rebuilt is not original:
        ours, theirs = (run_keras(model, examples.held_out.sample(4), name=name)[0] for model in (rebuilt, original))
        if not np.allclose(ours, theirs, rtol=1e-3, atol=1e-3 * np.abs(theirs).max()):
            raise InputError(
                f"{name}: is a Keras 3 model that computes otherwise in Keras 2, which is all that "
                "tensorflow-model-optimization takes; build the model with tf_keras instead"
            )


def _dense_bytes(content: bytes, rules: Rules, *, name: str) -> int:
    """The size without pruning. A limit that zeros cannot meet is refused here, before any tuning."""
    verdict = _audit(content, replace(rules, limit_bytes=None) if rules.zeros_are_free else rules, count_zeros=True)
    if faults := [str(check) for check in verdict.checks if not check.passed]:
        raise CheckError(f"{name}: {'; '.join(faults)}. Under {rules.name}, no pruning or tuning changes that")
    return verdict.size_bytes


def _zeros_wanted(excess: int, precision: Precision, kernel_values: int, sparsity: float | None, *, name: str) -> int:
    """How many kernel values to prune from a model that is `excess` bytes over its limit."""
    needed = math.ceil(8 * excess / WIDTHS[precision].kernel_bits)
    if needed > MAX_SPARSITY * kernel_values:
        raise CheckError(f"{name}: in {precision} it is {excess:,} B over the limit, more than pruning can remove")
    wanted = needed if sparsity is None else math.ceil(sparsity * kernel_values)
    if wanted < needed:
        raise CheckError(f"{name}: the budget needs a sparsity of {needed / kernel_values:.3f}, not {sparsity:g}")
    return wanted


def _audit(content: bytes, rules: Rules, *, count_zeros: bool = False) -> Verdict:
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder) / "model.tflite").write_bytes(content)
        return audit(file, rules=rules, count_zeros=count_zeros)


def _score(examples: ExampleSet, run: Callable[[list[np.ndarray]], list[np.ndarray]], *, logits: bool) -> HeldOutScore:
    assert examples.targets is not None
    rows = np.arange(examples.count)[:: math.ceil(examples.count / _SCORED_EXAMPLES)]
    outputs = np.concatenate(
        [run(examples.take(batch))[0] for batch in np.array_split(rows, math.ceil(len(rows) / 64))]
    )
    return HeldOutScore.of(outputs, examples.targets[rows], "logits" if logits else "softmax")
