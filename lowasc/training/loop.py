"""The one training loop."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lowasc.combine import softmax
from lowasc.errors import InputError
from lowasc.features import FrontEnd
from lowasc.metrics import macro_accuracy, macro_log_loss
from lowasc.models import ModelSpec, build_classifier
from lowasc.models.base import Classifier, channels_last, logits_in_batches
from lowasc.models.branched import BranchedNetwork
from lowasc.progress import note
from lowasc.system_format import Epoch
from lowasc.training.augmentation import Augmenter, Batch
from lowasc.training.checkpoint import Checkpoint, Groups
from lowasc.training.drawing import draw_epoch, example_chances
from lowasc.training.linear import fit_dynamics
from lowasc.training.mimicry import Mimic
from lowasc.training.optimiser import Optimiser
from lowasc.training.processor import has_bfloat16, training_device, training_state
from lowasc.training.pruning import Pruner, prunable_weights
from lowasc.training.quantisation import round_weights, rounded_activations, rounded_weights
from lowasc.training.tall_kernels import through_spectra
from lowasc.training.task import Task, sample_indices
from lowasc.training.watching import watching

_VALIDATIONS = 25  # points of the validation curve, at most; every epoch is scored where the best one is kept
_VALIDATED_SHARE = 0.15  # of the frames that training hears: scoring more would cost over a twentieth of its time
_WATCHED_FROM = 0.25  # share of the epochs, as in the official baseline
_STEPS_BETWEEN_CUTS = 20
# Weights of four bits flip between two steps however low the rate. They stop here, so that batch norm can catch up.
_SETTLED_FROM = 0.97


def new_network(model: ModelSpec, task: Task) -> Classifier:
    """An untrained classifier whose weights follow from the task's seed."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(task.seed)
        return build_classifier(model, task.front_end.shape, len(task.classes))


def fit_network(network: Classifier, task: Task) -> tuple[Epoch, ...]:
    """Train `network` in place, and return the training curves.

    An interrupted call resumes from its checkpoint, and ends with the weights that it would have had anyway.
    """
    schedule, device = task.schedule, training_device()
    checkpoint = Checkpoint(network, task)
    centre_logits = fit_dynamics(network.dynamics, task) if isinstance(network, BranchedNetwork) else None
    history, saved = checkpoint.load()
    network.to(device).to(memory_format=torch.channels_last)
    run = _Run(network, task)
    best = saved.get("best", {})
    if history:
        note(f"Resuming after epoch {len(history)} of {schedule.epochs}.")
        run.restore(saved)
    with watching(task) as watcher, training_state(device), through_spectra(network):
        watcher.advance(run.progress)
        while run.progress < 1:
            history.append(run.scored(len(history), run.epoch(len(history), watcher.advance)))
            watcher.finished(history[-1])
            if schedule.keep == "best-accuracy" and run.is_best(history[-1]):
                best = {name: tensor.clone() for name, tensor in network.state_dict().items()}
            if checkpoint.due():
                checkpoint.save(history, run.state | {"best": best})
    if task.stage and task.deadline is not None and len(history) < schedule.epochs:
        note(f"note: the time limit left about {len(history)} of {schedule.epochs} epochs")
    checkpoint.finish(history, run.state | {"best": best})
    if best:
        network.load_state_dict(best)
    if schedule.quantised_epochs or task.compression.weight_bits < 8:
        round_weights(network, task.compression.weight_bits)
    if centre_logits:
        centre_logits()
    network.eval()
    return tuple(history)


def steps_an_epoch(examples: int, batch_size: int) -> int:
    """Batches are of nearly equal size: a last one of a clip or two would upset batch norm."""
    return max(1, round(examples / batch_size))


def crop_frames(front_end: FrontEnd, seconds: float | None) -> int | None:
    """The length of the crops to train on, or None where clips are no longer than that."""
    if seconds is None or seconds >= front_end.shape[2] * front_end.hop / front_end.sample_rate:
        return None
    return math.ceil(seconds * front_end.sample_rate / front_end.hop)


def takes_frames(network: Classifier, front_end: FrontEnd, frames: int) -> bool:
    try:
        logits_in_batches(network, np.zeros((1, *front_end.shape[:2], frames), np.float32))
    except RuntimeError:
        return False
    return True


class _Run:
    """A place in the schedule, counted in its steps. To meet a deadline, the place runs ahead of the steps taken."""

    def __init__(self, network: Classifier, task: Task) -> None:
        self._network, self._task, schedule = network, task, task.schedule
        self._device = next(network.parameters()).device
        self._augment = Augmenter(task, self._device)
        self._chances = example_chances(task)
        self._pruner = Pruner(network, task.compression)
        self._crop_frames = crop_frames(task.front_end, schedule.crop_seconds)
        if self._crop_frames and not takes_frames(network, task.front_end, self._crop_frames):
            raise InputError(
                f"this network cannot take {self._crop_frames} frames instead of {task.front_end.shape[2]}; raise "
                f"crop_seconds ({schedule.crop_seconds:g}), to {task.front_end.clip_seconds + 1:g} for whole clips"
            )
        self._optimiser = Optimiser(network, schedule)
        embeds = task.teacher is not None and task.teacher.shape[1] > len(task.classes)
        self._mimic = Mimic(network, task) if embeds else None
        self._steps = steps_an_epoch(len(task.train.targets), schedule.batch_size)
        self._place, self._end = 0.0, schedule.epochs * self._steps
        self._quantised_from = max(schedule.epochs - schedule.quantised_epochs, 0) * self._steps
        self._whole_from = math.ceil(schedule.epochs * (1 - schedule.uncropped_share) - 0.5) * self._steps
        # The best epoch must be fully pruned and, if asked, quantised.
        kept_share = Pruner.END if task.compression.prunes else _WATCHED_FROM
        self._kept_from = math.ceil(schedule.epochs * kept_share) * self._steps
        if schedule.quantised_epochs:
            self._kept_from = max(self._kept_from, self._quantised_from + 1)
        self._best_accuracy = 0.0
        self._clock = time.monotonic()

    @property
    def progress(self) -> float:
        return self._place / self._end

    @property
    def state(self) -> Groups:
        counts = torch.tensor([self._place, self._best_accuracy], dtype=torch.float64)
        state = {"network": self._network.state_dict(), "optimiser": self._optimiser.state, "run": {"counts": counts}}
        if self._mimic:
            state |= {"mimic": self._mimic.state_dict(), "mimic's optimiser": self._mimic.optimiser.state}
        return state

    def restore(self, state: Groups) -> None:
        self._network.load_state_dict(state["network"])
        self._optimiser.restore(state["optimiser"])
        if self._mimic:
            self._mimic.load_state_dict(state["mimic"])
            self._mimic.optimiser.restore(state.get("mimic's optimiser", {}))
        self._place, self._best_accuracy = state["run"]["counts"].tolist()

    def epoch(self, epoch: int, advance: Callable[[float], None]) -> float:
        """Train for one epoch, or until the schedule's next phase, and return the mean loss."""
        task, network = self._task, self._network
        # Seeding each epoch afresh spares the checkpoint the generators' states.
        random = np.random.default_rng((task.seed, epoch))
        torch.manual_seed(random.integers(2**62))
        quantised = self._place >= self._quantised_from
        frames = self._crop_frames if self._place < self._whole_from else None
        phase_end = min(start for start in (self._whole_from, self._quantised_from, self._end) if start > self._place)
        losses = []
        network.train()
        with ExitStack() as stack:
            if quantised:
                calibration = task.normalisation.apply(task.train.features[sample_indices(task.train)])
                stack.enter_context(rounded_activations(network, torch.as_tensor(calibration, device=self._device)))
            if self._mimic:
                stack.enter_context(self._mimic.listening())
            for step, indices in enumerate(np.array_split(draw_epoch(self._chances, random), self._steps)):
                before, progress = self.progress, min((self._place + 0.5) / self._end, 1)
                if step % _STEPS_BETWEEN_CUTS == 0:
                    self._pruner.cut(progress)
                with self._rounded(quantised=quantised):
                    loss = self._loss(self._augment(indices, frames), reduced_precision=not quantised)
                    loss.backward()
                if task.compression.weight_bits < 8 and progress > _SETTLED_FROM:
                    for weight in prunable_weights(network):
                        weight.grad = None
                self._optimiser.step(progress)
                if self._mimic:
                    self._mimic.optimiser.step(progress)
                self._pruner.hold()
                losses.append(loss.detach())
                self._place = min(self._place + self._stride(), phase_end)
                advance(self.progress - before)
                if self._place == phase_end:
                    break
        self._pruner.cut(self.progress)
        if not math.isfinite(mean := torch.stack(losses).mean().item()):
            raise InputError(
                f"training diverged in epoch {epoch + 1}; lower the learning_rate ({task.schedule.learning_rate})"
            )
        return mean

    def scored(self, epoch: int, loss: float) -> Epoch:
        task, validation = self._task, self._task.validation
        if not len(validation.targets) or not (self.progress == 1 or self._is_validated(epoch)):
            return Epoch(epoch=epoch + 1, train_loss=loss)
        with self._rounded(quantised=False):
            logits = logits_in_batches(self._network, validation.features, task.normalisation.apply)
        probabilities = softmax(validation.pool(logits))
        return Epoch(
            epoch=epoch + 1,
            train_loss=loss,
            validation_log_loss=macro_log_loss(probabilities, validation.source_targets),
            validation_accuracy=macro_accuracy(probabilities, validation.source_targets),
        )

    def is_best(self, epoch: Epoch) -> bool:
        """Whether `epoch`, the latest, is the most accurate of those that may be kept."""
        accuracy = epoch.validation_accuracy or 0.0
        if self._place < self._kept_from or accuracy < self._best_accuracy:
            return False
        self._best_accuracy = accuracy
        return True

    def _rounded(self, *, quantised: bool) -> AbstractContextManager[None]:
        bits = self._task.compression.weight_bits
        return rounded_weights(self._network, bits) if quantised or bits < 8 else nullcontext()

    def _is_validated(self, epoch: int) -> bool:
        task, schedule, whole = self._task, self._task.schedule, self._task.front_end.shape[2]
        cost = len(task.validation.targets) * whole / (len(task.train.targets) * (self._crop_frames or whole))
        interval = math.ceil(max(schedule.epochs / _VALIDATIONS, cost / _VALIDATED_SHARE if self._crop_frames else 1))
        return schedule.keep == "best-accuracy" or (schedule.epochs - 1 - epoch) % interval == 0

    def _stride(self) -> float:
        """How many of the schedule's steps the one just taken stands for: more than 1 if time is short."""
        if self._task.deadline is None:
            return 1
        before, self._clock = self._clock, time.monotonic()
        share_of_time_left = (self._clock - before) / max(self._task.deadline - before, 1e-9)
        return max(1, (self._end - self._place) * share_of_time_left)

    def _loss(self, batch: Batch, *, reduced_precision: bool) -> Tensor:
        loss = self._class_loss(batch, reduced_precision=reduced_precision)
        if self._mimic is None or batch.embedding is None:
            return loss
        return loss + self._task.schedule.embedding_weight * self._mimic.error(batch.embedding)

    def _class_loss(self, batch: Batch, *, reduced_precision: bool) -> Tensor:
        network, features = self._network, channels_last(batch.features)
        reduced_precision = reduced_precision and has_bfloat16(self._device)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=reduced_precision):
            if not isinstance(network, BranchedNetwork):
                logits, penalty = network.logits_and_penalty(features, batch.targets)
                return self._error(logits.float(), batch) + penalty
            *textures, colour = network(features, apart=True)
        doubted = torch.where(batch.coloured[:, None], 1 / colour.shape[1], batch.targets)
        errors = [self._error(logits.float(), batch) for logits in textures]
        return torch.stack([*errors, functional.cross_entropy(colour.float(), doubted)]).mean()

    def _error(self, logits: Tensor, batch: Batch) -> Tensor:
        error = functional.cross_entropy(logits, batch.targets)
        if batch.teacher is None:
            return error
        temperature, weight = self._task.schedule.teacher_temperature, self._task.schedule.label_weight
        divergence = functional.kl_div((logits / temperature).log_softmax(1), batch.teacher, reduction="batchmean")
        return weight * error + (1 - weight) * temperature**2 * divergence
