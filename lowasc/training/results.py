"""What a training gives back, alone or in a series of folds and seeds."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lowasc.audit import Verdict
from lowasc.data.evaluation import Score, Scores
from lowasc.system import System
from lowasc.training.planning import Plan


@dataclass(frozen=True, repr=False)
class TrainingResult:
    """`linear` is of the test clips or, for a final entry, of the validation clips."""

    system: System
    plan: Plan
    verdict: Verdict  # under the plan's rules or, where it has none, the default ones
    validation: Scores
    test: Scores | None  # None for a final entry
    linear: Score | None = None  # logistic regression on band statistics; None where the user named the model
    microphones: Score | None = None  # the test clips through simulated ones, unless some device was really unseen

    @property
    def over_budget(self) -> bool:
        return self.verdict.within_budget is False and self.verdict.rules == self.plan.rules.name

    def __repr__(self) -> str:
        scores = self.test or self.validation
        return (
            f"TrainingResult({self.plan.name}: {'test' if self.test else 'validation'} {_spelt(scores)}, "
            f"{self.verdict.size_bytes:,} B in {self.system.precision})"
        )

    def __str__(self) -> str:
        lines = [f"Validation: {_spelt(self.validation)}", *([f"Test: {_spelt(self.test)}"] if self.test else [])]
        lines += [f"  {name}: {_spelt(score)}" for name, score in self._others().values()]
        size = f"Size: {self.verdict.size_bytes:,} B in {self.system.precision}, {self.verdict.explain()}"
        return "\n".join([*lines, size])

    def as_json(self) -> dict[str, Any]:
        return {
            "accuracy": self.test and self.test.accuracy,
            "log_loss": self.test and self.test.log_loss,
            "validation_accuracy": self.validation.accuracy,
            "validation_log_loss": self.validation.log_loss,
            **{f"{key}_accuracy": score.accuracy for key, (_, score) in self._others().items()},
            "clips": {part: len(clips) for part, clips in self.system.clips.items()},
            "options": self.plan.as_options(),
            "precision": self.system.precision,
            **{
                key: getattr(self.verdict, key)
                for key in ("rules", "parameters", "size_bytes", "macs", "within_budget")
            },
        }

    def _others(self) -> dict[str, tuple[str, Score]]:
        scores = self.test or self.validation
        groups = scores.by_device_group if len(scores.by_device) > 1 or scores.unseen_devices else {}
        others = {
            "seen_devices": ("seen devices", groups.get("seen")),
            "unseen_devices": (f"unseen devices ({', '.join(scores.unseen_devices)})", groups.get("unseen")),
            "simulated_microphones": ("through simulated microphones", self.microphones),
            "linear": ("a linear model on band statistics", self.linear),
        }
        return {key: (name, score) for key, (name, score) in others.items() if score}


@dataclass(frozen=True, repr=False)
class TrainingSeries:
    results: Mapping[tuple[int | None, int], TrainingResult]  # by fold and seed

    @property
    def over_budget(self) -> bool:
        return any(result.over_budget for result in self.results.values())

    def __repr__(self) -> str:
        return f"TrainingSeries({len(self.results)} runs: {self._summary()})"

    def __str__(self) -> str:
        runs = (f"{run_name(*run)}: {_spelt(result.test or result.validation)}" for run, result in self.results.items())
        return "\n".join([*runs, f"Mean of {len(self.results)} runs: {self._summary()}"])

    def as_json(self) -> dict[str, Any]:
        """Each score's mean and sample standard deviation, and then every run."""
        runs = [{"fold": fold, "seed": seed, **result.as_json()} for (fold, seed), result in self.results.items()]
        summary: dict[str, Any] = {}
        for key in runs[0]:
            values = [run.get(key) for run in runs]
            if key.endswith(("accuracy", "log_loss")) and None not in values:
                summary[key] = statistics.fmean(run[key] for run in runs)
                summary[f"{key}_spread"] = statistics.stdev(run[key] for run in runs) if len(runs) > 1 else 0.0
        return summary | {"runs": runs}

    def _summary(self) -> str:
        figures = self.as_json()
        part = "" if "accuracy" in figures else "validation_"

        def mean(key: str, format: str) -> str:
            return f"{figures[key]:{format}} ± {figures[f'{key}_spread']:{format}}"

        others = next(iter(self.results.values()))._others()
        return "; ".join(
            [
                f"{part.replace('_', ' ')}accuracy {mean(f'{part}accuracy', '.1%')}, "
                f"log loss {mean(f'{part}log_loss', '.3f')}",
                *(
                    f"{name.partition(' (')[0]} {mean(f'{key}_accuracy', '.1%')}"
                    for key, (name, _) in others.items()
                    if f"{key}_accuracy" in figures
                ),
            ]
        )


def run_name(fold: int | None, seed: int) -> str:
    return f"seed{seed}" if fold is None else f"fold{fold}-seed{seed}"


def _spelt(score: Score) -> str:
    return f"accuracy {score.accuracy:.1%}, log loss {score.log_loss:.3f}"
