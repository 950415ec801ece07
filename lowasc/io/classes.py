"""A list of classes, typed as an option or kept in a file."""

import os
from collections.abc import Sequence
from pathlib import Path

from lowasc.errors import InputError
from lowasc.io.tables import read_text
from lowasc.matching import repeated


def read_classes(classes: str | Path | Sequence[str] | None) -> Sequence[str] | None:
    """Names with commas between them, one name, or a file that holds them so or one a line. Lists pass unchanged."""
    if not isinstance(classes, str | Path):
        return classes
    like_names = isinstance(classes, str) and ("," in classes or not {".", "/", os.sep} & set(classes))
    typed = like_names and not os.path.isfile(classes)  # noqa: PTH113 (never raises)
    text = str(classes) if typed else read_text(Path(classes)).strip()
    names = [name.strip() for name in text.split("\n" if "\n" in text else ",") if name.strip()]
    if twice := repeated(names):
        raise InputError(f"{classes}: names the class {twice[0]!r} twice")
    if not names:
        raise InputError(f"{classes}: names no class")
    return names
