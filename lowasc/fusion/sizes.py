"""The sizes of outside systems, from a table that stands beside their outputs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lowasc.errors import CheckError, InputError, listed
from lowasc.io.tables import Table, parse_number, read_table
from lowasc.matching import match_clips, repeated
from lowasc.rules import Rules

NAME_COLUMNS = ("table", "system", "name", "filename", "file", "output")
# The units that each column takes, as multiples of a byte or of a MAC. A kilobyte is the larger of the two in use.
_BYTES = {"b": 1, "bytes": 1, "kb": 2**10, "kib": 2**10, "mb": 2**20, "mib": 2**20}
_MACS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}
_SIZE_COLUMNS = {"size": "", "model_size": ""} | {
    form.format(unit): unit for unit in _BYTES for form in ("{}", "size_{}", "size ({})", "size [{}]")
}
_MAC_COLUMNS = {"macs": "", "mac": "", "mmacs": "m"}


@dataclass(frozen=True)
class Size:
    """What one system is charged. MACs are for one clip, and None if unknown."""

    size_bytes: int
    macs: int | None = None


Sizes = str | Path | Mapping[str, Size | int]


def sizes_of(names: Sequence[str], sizes: Sizes, rules: Rules) -> list[Size]:
    """The size of each name. `sizes` may leave out the folders in front of a name, and its suffix."""
    if isinstance(sizes, Mapping):
        source = "the sizes"
        given = {str(name): size if isinstance(size, Size) else Size(size) for name, size in sizes.items()}
    else:
        source, given = str(sizes), _read_sizes(Path(sizes), rules)
    whole = match_clips(names, list(given))
    bare = match_clips([name.removesuffix(Path(name).suffix) for name in names], list(given))
    places = [second if first is None else first for first, second in zip(whole, bare, strict=True)]
    if absent := [name for name, place in zip(names, places, strict=True) if place is None]:
        raise InputError(f"{source}: has no row, or no single row, for {listed(absent)}")
    values = list(given.values())
    return [values[place] for place in places if place is not None]


def audited_size(model: object, rules: Rules, name: str) -> Size:
    """The size of a model file or a system, which must meet the rules that do not add up over members."""
    from lowasc.audit import audit

    verdict = audit(model, rules=rules)
    if broken := [check for check in verdict.checks if check.passed is False and check.name not in ("size", "MACs")]:
        raise CheckError(f"{name}: cannot be in any ensemble under {rules.name}: {broken[0]}")
    return Size(verdict.size_bytes, verdict.macs)


def _read_sizes(path: Path, rules: Rules) -> dict[str, Size]:
    table = read_table(path, key_columns=NAME_COLUMNS)
    size_column, size_unit = _column(table, _SIZE_COLUMNS)
    mac_column, mac_unit = _column(table, _MAC_COLUMNS)
    model_column = table.find(["model", "model_file"])
    if size_column is None and model_column is None:
        raise InputError(f"{path}: needs a column `size_bytes`, `size_kb`, or `model` with the path of a model file")
    columns = table.columns(range(table.width))
    names = columns[table.file_column]
    if twice := repeated(names):
        raise InputError(f"{path}: has more than one row for {listed(twice)}")
    sizes = {}
    for row, name in enumerate(names):
        size, macs, model = ("" if at is None else columns[at][row] for at in (size_column, mac_column, model_column))
        try:
            stated_macs = _amount(macs, mac_unit, _MACS) if macs else None
            if size or not model:
                sizes[name] = Size(_amount(size, size_unit, _BYTES), stated_macs)
                continue
        except ValueError as error:
            raise table.error(row, str(error)) from None
        audited = audited_size(path.parent / model, rules, model)
        sizes[name] = Size(audited.size_bytes, stated_macs if audited.macs is None else audited.macs)
    return sizes


def _column(table: Table, units: Mapping[str, str]) -> tuple[int | None, str]:
    found = ((table.find([name]), unit) for name, unit in units.items())
    return next((pair for pair in found if pair[0] is not None), (None, ""))


def _amount(cell: str, column_unit: str, units: Mapping[str, int]) -> int:
    digits, unit = re.split(r"(?=[a-z]*$)", cell.casefold(), maxsplit=1)
    digits, scale = digits.strip(), units.get(unit or column_unit)
    if re.fullmatch(r"[1-9]\d{0,2}([,.\s']\d{3})+", digits):
        if scale == 1 and digits.count(".") != 1:
            digits = re.sub(r"\D", "", digits)
        elif scale == 1 or "," in digits:
            raise ValueError(f"{cell!r} may hold a decimal mark or a thousands separator; write it without a separator")
    number = None if "%" in digits else parse_number(digits)
    if number is None or not 0 <= number < 1e15:
        raise ValueError(f"{cell[:60]!r} is not an amount")
    if scale is None:
        raise ValueError(f"{cell[:60]!r} needs one of the units {', '.join(filter(None, units)).upper()}")
    if scale == 1 and not number.is_integer():
        raise ValueError(f"{cell!r} is not a whole number; add its unit, as in `78.58 KB` or `29.2 M`")
    return round(number * scale)
