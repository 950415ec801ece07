"""Stored JSON that carries a format version."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from lowasc.errors import InputError
from lowasc.options import describe_faults

MAX_BYTES = 64 * 2**20

Stored = TypeVar("Stored", bound=BaseModel)


def read_versioned(path: Path, model: type[Stored]) -> Stored:
    """Read a file whose `format_version` is at most the default of the model's field of that name.

    The model takes every earlier version too, through its defaults and validators.
    """
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: is larger than the limit of {MAX_BYTES:,} bytes")
    try:
        content = json.loads(path.read_bytes())
        version = content["format_version"]
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: is damaged: it is not JSON: {error}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path}: is damaged: it is not JSON with a format_version") from None
    if not isinstance(version, int | float):
        raise InputError(f"{path}: is damaged: its format_version is no number")
    if version not in range(1, (known := model.model_fields["format_version"].default) + 1):
        raise InputError(f"{path}: has format version {version}; this lowasc reads up to {known}. Upgrade lowasc")
    try:
        return model.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{path}: is damaged: {describe_faults(error)}") from None
