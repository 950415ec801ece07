"""The one training loop."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor
from torch.nn import functional

from lowasc.errors import InputError
from lowasc.metrics import macro_accuracy, macro_log_loss
from lowasc.models import ModelSpec, build_classifier
from lowasc.models.base import Classifier, channels_last, logits_in_batches
from lowasc.progress import note, progress_bar
from lowasc.system_format import Epoch
from lowasc.training.augmentation import Augmenter
from lowasc.training.checkpoint import Checkpoint
from lowasc.training.optimiser import Optimiser
from lowasc.training.pruning import Pruner
from lowasc.training.quantisation import round_weights, rounded_activations, rounded_weights
from lowasc.training.task import Task, sample_indices

_VALIDATIONS = 25  # points of the validation curve; every epoch is scored where the best one is kept
_WATCHED_FROM = 0.25  # share of the epochs, as in the official baseline
_STEPS_BETWEEN_CUTS = 20


def new_network(model: ModelSpec, task: Task) -> Classifier:
    """An untrained classifier whose weights follow from the task's seed."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(task.seed)
        return build_classifier(model, task.front_end.shape, len(task.classes))


def fit_network(network: Classifier, task: Task, *, zeros: int = 0) -> tuple[Epoch, ...]:
    """Train `network` in place, pruning `zeros` of its weights, and return the training curves.

    An interrupted call resumes from its checkpoint, and ends with the weights that it would have had anyway.
    """
    schedule = task.schedule
    checkpoint = Checkpoint(network, task, zeros)
    history, saved = checkpoint.load()
    network.to("cuda" if torch.cuda.is_available() else "cpu").to(memory_format=torch.channels_last)
    run = _Run(network, task, zeros)
    best = saved.get("best", {})

    def state() -> dict[str, dict[str, Tensor]]:
        return {"network": network.state_dict(), "optimiser": run.optimiser.state, "best": best}

    if history:
        note(f"Resuming after epoch {len(history)} of {schedule.epochs}.")
        network.load_state_dict(saved["network"])
        run.optimiser.restore(saved["optimiser"])
    with progress_bar("Training", schedule.epochs * run.steps) as advance, torch.random.fork_rng(), _cpu_settings():
        advance(len(history) * run.steps)
        for epoch in range(len(history), schedule.epochs):
            history.append(_scored(network, task, epoch, run.epoch(epoch, advance)))
            if schedule.keep == "best-accuracy" and _is_best(history, task, pruned=zeros > 0):
                best = {name: tensor.clone() for name, tensor in network.state_dict().items()}
            if checkpoint.due():
                checkpoint.save(history, state())
    checkpoint.finish(history, state())
    if best:
        network.load_state_dict(best)
    if schedule.quantised_epochs:
        round_weights(network)
    network.eval()
    return tuple(history)


class _Run:
    def __init__(self, network: Classifier, task: Task, zeros: int) -> None:
        self._network, self._task = network, task
        self._device = next(network.parameters()).device
        self._augment = Augmenter(task, self._device)
        self._pruner = Pruner(network, zeros)
        self._crop_frames = _crop_frames(network, task)
        self.optimiser = Optimiser(network, task.schedule)
        # Batches of nearly equal size: a last one of a clip or two would upset batch norm.
        self.steps = max(1, round(len(task.train.targets) / task.schedule.batch_size))

    def epoch(self, epoch: int, advance: Callable[[int], None]) -> float:
        """Train for one epoch, and return its mean loss."""
        task, network, schedule = self._task, self._network, self._task.schedule
        # Seeding each epoch afresh spares the checkpoint the generators' states.
        random = np.random.default_rng((task.seed, epoch))
        torch.manual_seed(random.integers(2**62))
        quantised = epoch >= schedule.epochs - schedule.quantised_epochs
        frames = self._crop_frames if epoch + 0.5 < schedule.epochs * (1 - schedule.uncropped_share) else None
        total = torch.zeros((), device=self._device)
        network.train()
        with ExitStack() as stack:
            if quantised:
                calibration = task.normalisation.apply(task.train.features[sample_indices(task.train)])
                stack.enter_context(rounded_activations(network, torch.as_tensor(calibration, device=self._device)))
            for step, indices in enumerate(np.array_split(random.permutation(len(task.train.targets)), self.steps)):
                progress = (epoch + (step + 0.5) / self.steps) / schedule.epochs
                if step % _STEPS_BETWEEN_CUTS == 0:
                    self._pruner.cut(progress)
                with rounded_weights(network) if quantised else nullcontext():
                    loss = self._loss(indices, frames, reduced_precision=not quantised)
                    loss.backward()
                self.optimiser.step(progress)
                self._pruner.hold()
                total += loss.detach()
                advance(1)
        self._pruner.cut((epoch + 1) / schedule.epochs)
        if not math.isfinite(total.item()):
            raise InputError(
                f"training diverged in epoch {epoch + 1}; lower the learning_rate ({schedule.learning_rate})"
            )
        return total.item() / self.steps

    def _loss(self, indices: np.ndarray, frames: int | None, *, reduced_precision: bool) -> Tensor:
        features, targets, teacher = self._augment(indices, frames)
        with torch.autocast(
            self._device.type, torch.bfloat16, enabled=reduced_precision and _has_bfloat16(self._device)
        ):
            logits, penalty = self._network.logits_and_penalty(channels_last(features), targets)
        loss = functional.cross_entropy(logits.float(), targets)
        if teacher is not None:
            temperature, weight = self._task.schedule.teacher_temperature, self._task.schedule.label_weight
            softened = functional.log_softmax(logits.float() / temperature, dim=1)
            divergence = functional.kl_div(softened, teacher, reduction="batchmean")
            loss = weight * loss + (1 - weight) * temperature**2 * divergence
        return loss + penalty


def _crop_frames(network: Classifier, task: Task) -> int | None:
    """The length of the crops to train on, or None where clips are no longer than that."""
    front_end, seconds = task.front_end, task.schedule.crop_seconds
    channels, bands, whole = front_end.shape
    if seconds is None or seconds >= whole * front_end.hop / front_end.sample_rate:
        return None
    frames = math.ceil(seconds * front_end.sample_rate / front_end.hop)
    try:
        logits_in_batches(network, np.zeros((1, channels, bands, frames), np.float32))
    except RuntimeError:
        raise InputError(
            f"this network cannot take {frames} frames instead of {whole}; "
            f"raise crop_seconds ({seconds:g}), to {front_end.clip_seconds + 1:g} for whole clips"
        ) from None
    return frames


def _has_bfloat16(device: torch.device) -> bool:
    """Whether the processor computes in bfloat16 itself. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


@contextmanager
def _cpu_settings() -> Iterator[None]:
    """Decayed weights become denormal numbers, on which processors are many times slower."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def _scored(network: Classifier, task: Task, epoch: int, loss: float) -> Epoch:
    schedule, targets = task.schedule, task.validation.targets
    due = (schedule.epochs - 1 - epoch) % math.ceil(schedule.epochs / _VALIDATIONS) == 0
    if not len(targets) or not (due or schedule.keep == "best-accuracy"):
        return Epoch(epoch=epoch + 1, train_loss=loss)
    probabilities = softmax(logits_in_batches(network, task.validation.features, task.normalisation.apply), axis=1)
    return Epoch(
        epoch=epoch + 1,
        train_loss=loss,
        validation_log_loss=macro_log_loss(probabilities, targets),
        validation_accuracy=macro_accuracy(probabilities, targets),
    )


def _is_best(history: list[Epoch], task: Task, *, pruned: bool) -> bool:
    """Whether the last epoch is the most accurate of those that may be kept: fully pruned and, if asked, quantised."""
    schedule = task.schedule
    first = math.ceil(schedule.epochs * (Pruner.END if pruned else _WATCHED_FROM)) - 1
    if schedule.quantised_epochs:
        first = max(first, schedule.epochs - schedule.quantised_epochs)
    accuracies = [epoch.validation_accuracy or 0.0 for epoch in history[first:]]
    return bool(accuracies) and accuracies[-1] >= max(accuracies)
