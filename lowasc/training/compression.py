"""What a training does to its weights beside learning them, so that they take less room or time."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from lowasc.errors import InputError

_LONGEST_RUN = 64


class Pattern(NamedTuple):
    """N:M sparsity: of each `run` of neighbouring weights in a filter, only `kept` are not zero."""

    kept: int
    run: int

    @classmethod
    def named(cls, text: str) -> "Pattern":
        match = re.fullmatch(r"\s*(\d{1,3})\s*:\s*(\d{1,3})\s*", str(text))
        if not match or not 0 < int(match[1]) < int(match[2]) <= _LONGEST_RUN:
            raise InputError(
                f"sparsity {text!r}: write N:M, such as 1:4, to keep N of every M weights; M is at most {_LONGEST_RUN}"
            )
        return cls(int(match[1]), int(match[2]))


@dataclass(frozen=True)
class Compression:
    zeros: int = 0  # weights to prune in all, if the pattern leaves fewer
    pattern: Pattern | None = None
    weight_bits: int = 8  # with 4, the weights are rounded throughout the training

    @property
    def prunes(self) -> bool:
        return bool(self.zeros or self.pattern)
