"""The two ways in which a job fails: bad input (exit status 2) and a failed check (exit status 1)."""

from collections.abc import Collection
from itertools import islice

from firmware_export.errors import InputError

__all__ = ["CheckError", "InputError", "listed"]


class CheckError(Exception):
    """The input was understood and fails a check: a model is over budget, or a conversion is wrong."""


def listed(items: Collection[object], *, limit: int = 5) -> str:
    """The first few items, for a message."""
    shown = ", ".join(str(item) for item in islice(items, limit))
    return shown + (f" and {len(items) - limit:,} more" if len(items) > limit else "")
