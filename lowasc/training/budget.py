"""Whether an untrained model will meet its budget, and in which precision, sparsity and width."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch

from lowasc.audit import Verdict, audit
from lowasc.audit.counting import WIDTHS
from lowasc.errors import CheckError, InputError
from lowasc.features import FrontEnd, Normalisation
from lowasc.models import ModelSpec, build_classifier
from lowasc.options import Precision
from lowasc.rules import Rules
from lowasc.system import Member, Samples, System
from lowasc.training.compression import Compression, Pattern
from lowasc.training.pruning import Pruner, prunable_weights, zeros_of_pattern
from lowasc.training.quantisation import round_weights

# Our own networks only narrow: beyond their usual width they train longer, and gained nothing.
_WIDTHS: dict[str, Sequence[int]] = {
    "mobile": range(8, 129, 4),
    "compact": range(2, 17, 2),
    "sliding": range(2, 17, 2),
    "branched": range(2, 17, 2),
}
_MOST_PRUNED = 0.98


class FirmwareLimits(Protocol):
    """Limits that only the firmware can show to hold. `lowasc.deploy.Board` is one."""

    def faults(self, system: System) -> list[str]: ...


@dataclass(frozen=True)
class Candidate:
    model: ModelSpec
    front_end: FrontEnd
    classes: int
    rules: Rules
    precision: Precision | None  # None takes the first of the model's own that fits
    board: FirmwareLimits | None
    pattern: Pattern | None = None

    def compression(self, zeros: int = 0) -> Compression:
        return Compression(zeros, self.pattern, 4 if self.precision == "int4" else 8)

    def untrained(self) -> System:
        """Its weights are random, but as sparse and as coarse as they will be, which decides the firmware's cost."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            classifier = build_classifier(self.model, self.front_end.shape, self.classes).eval()
        Pruner(classifier, self.compression()).cut(1)
        if self.precision == "int4":
            round_weights(classifier, 4)
        ones = np.ones(self.front_end.shape[:2], np.float32)
        noise = np.random.default_rng(0).standard_normal((2, *self.front_end.shape), np.float32)
        member = Member(self.front_end, Normalisation(0 * ones, ones), self.model, classifier, Samples(noise, noise))
        return System(tuple(map(str, range(self.classes))), (member,), precision=self.precision or "float16")


def meet_budget(candidate: Candidate, name: str, *, prune: bool = False) -> tuple[Precision, Compression]:
    """The precision to ship in, and how to compress the weights. Raises CheckError if nothing fits."""
    system = candidate.untrained()
    precision, zeros = _meet_rules(candidate, system, name, prune=prune)
    if candidate.board and (faults := candidate.board.faults(system)):
        raise CheckError(f"{name} does not suit the board: {'; '.join(faults)}")
    return precision, candidate.compression(zeros)


def _meet_rules(candidate: Candidate, system: System, name: str, *, prune: bool) -> tuple[Precision, int]:
    rules = candidate.rules
    classifier = system.members[0].classifier
    if candidate.precision not in (None, *classifier.precisions):
        raise InputError(f"{name} cannot ship in {candidate.precision}; choose from {', '.join(classifier.precisions)}")
    if prune and not (rules.zeros_are_free and rules.limit_bytes):
        raise InputError(f"pruning gains nothing where zeros count or size is free, as under the rules {rules.name!r}")
    if candidate.precision == "int4" and rules.int8_only:
        raise InputError(f"the rules {rules.name!r} demand int8, and int4 is not that")
    verdicts: dict[Precision, Verdict] = {}
    usual = [precision for precision in classifier.precisions if precision != "int4"]
    for precision in [candidate.precision] if candidate.precision else usual:
        verdicts[precision] = audit(system, rules=rules, precision=precision, count_zeros=True)
        if verdicts[precision].within_budget is not False:
            return precision, 0
    precision, verdict = min(verdicts.items(), key=lambda entry: entry[1].size_bytes)
    broken = [check for check in verdict.checks if check.passed is False]
    if rules.zeros_are_free and rules.limit_bytes and [check.limit for check in broken] == [rules.limit_bytes]:
        zeros = math.ceil(8 * (verdict.size_bytes - rules.limit_bytes) / WIDTHS[precision].kernel_bits)
        if zeros <= zeros_of_pattern(classifier, candidate.pattern):
            return precision, 0
        if prune and zeros <= _MOST_PRUNED * sum(weight.numel() for weight in prunable_weights(classifier)):
            return precision, zeros
    remedy = "--prune trains it sparse, and " if rules.zeros_are_free and not prune else ""
    raise CheckError(f"{name} in {precision} is {verdict.explain()}\n  ({remedy}--rules none trains it regardless)")


def with_fitting_width(candidate: Candidate) -> Candidate:
    """Where no width is named, the widest that fits, or the narrowest if none does. Without a limit, the usual one."""
    rules, widths = candidate.rules, _WIDTHS.get(candidate.model.kind)
    if not widths or "width" in candidate.model.options:
        return candidate
    if not (rules.limit_bytes or rules.limit_macs or candidate.board):
        return candidate

    def of_width(width: int) -> Candidate:
        return replace(candidate, model=candidate.model.with_options(width=width))

    def too_wide(width: int) -> bool:
        try:
            meet_budget(of_width(width), "")
        except CheckError:
            return True
        return False

    fitting = bisect_left(widths, True, key=too_wide) if too_wide(widths[-1]) else len(widths)
    return of_width(widths[max(fitting - 1, 0)])
