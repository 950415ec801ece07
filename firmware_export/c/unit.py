"""The constants and functions of one C file. Whatever is added twice is kept once."""

import math
import re
import textwrap
import zlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jinja2
import numpy as np

from firmware_export.c.formulas import write_formula
from firmware_export.ir.formulas import Formula
from firmware_export.ir.network import C_TYPES, Limits, Value, type_limits

_LINE_WIDTH = 120
_PACKAGE = Path(__file__).parents[1]


def literal(number: float, dtype: np.dtype) -> str:
    """C text that gives exactly this value."""
    if dtype.kind != "f":
        return "INT64_MIN" if number == -(2**63) else "INT32_MIN" if number == -(2**31) else str(int(number))
    if not math.isfinite(number):
        return f"({0 if math.isnan(number) else math.copysign(1, number):.1f}f / 0.0f)"
    return f"{np.float32(number)!s}f"


def c_float(number: float) -> str:
    return literal(number, np.dtype(np.float32))


def c_string(text: str) -> str:
    """A literal of the text's UTF-8. Octal escapes stand for all that could end it, or form a trigraph or a comment."""
    encoded = text.encode(errors="replace")
    return '"' + re.sub(rb"[^\w ,.:;()+'-]", lambda byte: b"\\%03o" % ord(byte[0]), encoded).decode() + '"'


def number_literal(number: float | np.ndarray) -> str:
    """A formula's number: an int is an int32, and a float a float32."""
    return literal(float(number), np.dtype(np.int32 if isinstance(number, int) else np.float32))


def store(place: str, expression: str | Formula, value: Value, limits: Limits) -> str:
    """The statement that clamps a result to `limits` and writes it. A formula's one operand is the variable `total`."""
    if isinstance(expression, Formula):
        _, expression = write_formula(expression, ["total"], number_literal)
    low, high = (literal(limit, value.dtype) for limit in limits)
    if value.dtype.kind == "f":
        expression = expression if limits[0] == -math.inf else f"at_least({expression}, {low})"
        expression = expression if limits[1] == math.inf else f"at_most({expression}, {high})"
    elif value.dtype.itemsize < 4 or limits != type_limits(value.dtype):
        expression = f"clamp({expression}, {low}, {high})"
    return f"{place} = ({value.c_type})({expression});"


def loops(shape: Sequence[int], *strides: Sequence[int], counter: str = "i") -> tuple[str, list[str]]:
    """The heads of nested loops over `shape`, and for each set of strides the index that they give.

    Axes that every set walks without a break share a loop.
    """
    merged: list[tuple[int, list[int]]] = []
    for length, *steps in zip(shape, *strides, strict=True):
        if merged and merged[-1][1] == [step * length for step in steps]:
            merged[-1] = merged[-1][0] * length, steps
        elif length > 1:
            merged.append((length, steps))
    heads: list[str] = []
    terms: list[list[str]] = [[] for _ in strides]
    for level, (length, steps) in enumerate(merged):
        name = f"{counter}{level}"
        heads.append(f"for (int32_t {name} = 0; {name} < {length}; {name}++)")
        for index, step in zip(terms, steps, strict=True):
            index += [name if step == 1 else f"{name} * {step}"] if step else []
    return "\n".join(heads), [" + ".join(index) or "0" for index in terms]


def strides_of(shape: Sequence[int]) -> list[int]:
    """Row-major strides in elements, with 0 for an axis of length 1 so that it broadcasts."""
    return [math.prod(shape[axis + 1 :]) if length > 1 else 0 for axis, length in enumerate(shape)]


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PACKAGE),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals.update(literal=literal, store=store, loops=loops, strides_of=strides_of, C_TYPES=C_TYPES)
    templates.globals.update(kernel=package_text, limits=np.iinfo)
    templates.filters.update(c_string=c_string, c_float=c_float, c_values=initialiser)
    return templates


def package_text(path: str) -> str:
    return (_PACKAGE / path).read_text(encoding="utf-8")


def render(template: str, /, **values: object) -> str:
    """Fill in a template, named by its path within this package. The text lacks the template's last line break."""
    return _templates().get_template(template).render(**values)


def render_file(template: str, /, **values: object) -> str:
    return render(template, **values).rstrip("\n") + "\n"


class Unit:
    def __init__(self) -> None:
        self._included: dict[str, str] = {}
        self._constants: dict[tuple[np.dtype, bytes], str] = {}
        self._fillers: dict[tuple[np.dtype, float], tuple[str, int]] = {}
        self._functions: dict[tuple[str, str, str], str] = {}

    def include(self, path: str) -> None:
        """Copy in a file of helpers, named by its path within this package."""
        if path not in self._included:
            self._included[path] = package_text(path)

    def constant(self, array: np.ndarray, role: str) -> str:
        """The name of a flat array in flash, aligned to 8 bytes."""
        return self._constants.setdefault((array.dtype, array.tobytes()), f"{role}_{len(self._constants)}")

    def filler(self, dtype: np.dtype, number: float, count: int) -> str:
        """The name of a constant that holds `number` at least `count` times."""
        name, longest = self._fillers.get((dtype, number), (f"padding_{len(self._fillers)}", 0))
        self._fillers[dtype, number] = name, max(longest, count)
        return name

    def function(self, role: str, parameters: str, body: str, *, kind: str = "KERNEL") -> str:
        """The name of a function that returns nothing. `kind` is the macro that stands before it."""
        return self._functions.setdefault((kind, parameters, body), f"{role}_{len(self._functions)}")

    @property
    def constant_bytes(self) -> int:
        return sum(array.nbytes for array in self._arrays().values())

    @property
    def code_bytes(self) -> int:
        """An estimate, from the number of statements."""
        return 1024 + sum(body.count(";") * (4 if kind == "ASSEMBLY" else 24) for kind, _, body in self._functions)

    @property
    def constant_names(self) -> list[str]:
        return list(self._arrays())

    @property
    def checksum(self) -> int:
        """The CRC-32 of the constants' little-endian bytes, in order."""
        return zlib.crc32(b"".join(array.tobytes() for array in self._arrays().values()))

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: np.frombuffer(data, dtype) for (dtype, data), name in self._constants.items()}
        return arrays | {name: np.full(count, key[1], key[0]) for key, (name, count) in self._fillers.items()}

    def source(self) -> str:
        parts = [text.strip() for text in self._included.values()]
        parts += [_definition(name, array) for name, array in self._arrays().items()]
        for (kind, parameters, body), name in self._functions.items():
            parts.append(f"{kind} void {name}({parameters})\n{{\n{textwrap.indent(body.strip(), '    ')}\n}}")
        return "\n\n".join(parts)


def _definition(name: str, array: np.ndarray) -> str:
    return (
        f"static const {C_TYPES[array.dtype.name]} {name}[{array.size}] ALIGNED PLACED = {{\n{initialiser(array)}\n}};"
    )


def initialiser(array: np.ndarray) -> str:
    """The indented lines that go between an array's braces."""
    array = array.ravel()
    if array.dtype in (np.float16, np.bool_):
        array = array.view(f"u{array.dtype.itemsize}")
    if array.dtype.kind == "f" or (array.dtype.kind == "i" and array.dtype.itemsize >= 4):
        texts = [literal(number, array.dtype) for number in array.tolist()]
    else:
        texts = list(map("{}u".format if array.dtype == np.uint32 else str, array.tolist()))
    count = (_LINE_WIDTH - 4) // (max(map(len, texts)) + 2)
    return "\n".join(f"    {', '.join(texts[start : start + count])}," for start in range(0, len(texts), count))
