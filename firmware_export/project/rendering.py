"""The templates of a project's files, and values as C source."""

import re
from functools import cache
from pathlib import Path

import jinja2
import numpy as np

from firmware_export.c.unit import initialiser, literal

_KERNELS = Path(__file__).parents[1]


def render(template: str, **values: object) -> str:
    return _environment().get_template(f"{template}.j2").render(**values)


def render_project(template: str, prefix: str, /, **values: object) -> str:
    """Fill in one of templates/, which sees the prefix as `p` and its capitals as `P`."""
    return render(template, p=prefix, P=prefix.upper(), **values)


def c_string(text: str) -> str:
    """A literal of the text's UTF-8. Octal escapes stand for all that could end it, or form a trigraph or a comment."""
    encoded = text.encode(errors="replace")
    return '"' + re.sub(rb"[^\w ,.:;()+'-]", lambda byte: b"\\%03o" % ord(byte[0]), encoded).decode() + '"'


def c_float(value: float) -> str:
    return literal(value, np.dtype(np.float32))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(c_string=c_string, c_float=c_float, c_values=initialiser)
    environment.globals.update(kernel=lambda name: (_KERNELS / name).read_text(encoding="utf-8"))
    return environment
