"""A function or class that the user names as `FILE.py:NAME`. Nothing that a model file says ever comes here."""

import hashlib
import json
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from lowasc.errors import InputError, listed
from lowasc.options import read_options

_REFERENCE = re.compile(r"(.+?\.py)(?::([^:]*)(?::(.*))?)?", re.IGNORECASE)


@dataclass(frozen=True)
class CodeReference:
    path: Path
    name: str
    options: dict[str, Any]  # what follows a second colon; numbers, true, false and null are read as in JSON

    def __str__(self) -> str:
        return f"{self.path.name}:{self.name}"

    def load(self) -> Callable[..., Any]:
        """Run the file, as `import` would with its folder on the path, and return what it calls `name`."""
        if not self.path.is_file():
            raise InputError(f"{self.path}: no such file")
        path = self.path.resolve()
        key = f"lowasc_user_{hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:16]}"
        if key not in sys.modules:
            spec = spec_from_file_location(key, path)
            assert spec is not None
            sys.modules[key] = module_from_spec(spec)
            if str(path.parent) not in sys.path:
                sys.path.append(str(path.parent))
            try:
                # Not through the loader, which would leave a __pycache__ and trust it after an edit in the same second.
                exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(sys.modules[key]))
            except (Exception, SystemExit) as error:
                del sys.modules[key]
                raise InputError(f"{self.path}: failed when it was run: {type(error).__name__}: {error}") from None
        names = vars(sys.modules[key])
        if not callable(names.get(self.name)):
            own = [name for name, value in names.items() if getattr(value, "__module__", None) == key]
            lack = f"has no function or class {self.name!r}" if self.name else "write FILE.py:NAME"
            raise InputError(f"{self.path}: {lack}; it defines {listed(own) or 'none'}")
        return names[self.name]


def code_reference(text: str | Path) -> CodeReference | None:
    """Read `FILE.py:NAME` or `FILE.py:NAME:key=value,key=value`. None if the text names no Python file."""
    if not (match := _REFERENCE.fullmatch(str(text).strip())):
        return None
    options: dict[str, Any] = read_options(*(match[3] or "").split(","))
    for key, value in options.items():
        with suppress(ValueError):
            options[key] = json.loads(value.lower())
    return CodeReference(Path(match[1]).expanduser(), (match[2] or "").strip(), options)
