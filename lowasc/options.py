"""How users spell precisions, names and options: `int8`, `gmm`, or `gmm:components=8,covariance=full`."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import TYPE_CHECKING, Literal, TypeVar

from lowasc.errors import InputError

if TYPE_CHECKING:
    from pydantic import ValidationError

Precision = Literal["float32", "float16", "int8", "int16x8", "int4"]  # int4 is int8 with weights of four bits
Value = TypeVar("Value")

_NARROW_TO_WIDE: tuple[Precision, ...] = ("int4", "int8", "int16x8", "float16", "float32")
_SMALLEST_FOUR_BIT_KERNEL = 64


def bits_of_kernel(values: int, bits: int) -> int:
    """A kernel of a few values keeps 8 bits in int4: it would save next to nothing, and is often a fixed filter."""
    return bits if values >= _SMALLEST_FOUR_BIT_KERNEL else max(bits, 8)


def widest(precisions: Iterable[Precision]) -> Precision:
    return max(precisions, key=_NARROW_TO_WIDE.index)


def look_up(name: str, known: Mapping[str, Value], what: str) -> Value:
    """Find `name`, in any letter case, or say which names exist."""
    key = name.strip().lower()
    if key not in known:
        guess = "".join(f" did you mean {match!r}?" for match in get_close_matches(key, list(known), n=1))
        raise InputError(f"unknown {what} {name!r};{guess} choose from: {', '.join(known)}")
    return known[key]


def split_options(text: str) -> tuple[str, dict[str, str]]:
    """Split `name:key=value,key=value` into the name and its options."""
    name, _, rest = text.partition(":")
    return name.strip(), read_options(*rest.split(","))


def read_options(*pairs: str) -> dict[str, str]:
    options = {}
    for pair in filter(str.strip, pairs):
        key, separator, value = pair.partition("=")
        if not separator:
            raise InputError(f"{pair!r}: write an option as key=value")
        options[key.strip().lower().replace("-", "_")] = value.strip()
    return options


def describe_faults(error: "ValidationError") -> str:
    """Pydantic's findings on one line, each behind the name of its setting."""
    return "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".lstrip(": ") for fault in error.errors())
