"""A saved fusion applied to its members' tables for other clips, which need no labels."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from lowasc.data import read_labels
from lowasc.errors import InputError, listed
from lowasc.fusion.candidates import Reading, named
from lowasc.fusion.result import FusionResult
from lowasc.fusion.selection import fused
from lowasc.io.classes import read_classes
from lowasc.io.outputs import check_output_file
from lowasc.predictions import Predictions, Values, is_output_table
from lowasc.progress import note

Tables = Sequence[str | Path | Predictions] | Mapping[str, str | Path | Predictions]


def apply_fusion(
    fusion: str | Path | FusionResult,
    tables: Tables,
    *,
    output: str | Path | None = None,
    clips: str | Path | None = None,
    classes: str | Path | Sequence[str] | None = None,
    values: Values = "probabilities",
    by_order: bool = False,
) -> Predictions:
    """Combine one table of each member, as the fusion does. Tables of candidates that it left out may be among them.

    Tables pair with members by the words that tell the candidates' names apart, so that `eval/cnn.csv` goes with
    `dev/cnn.csv`. Where the names say nothing, they pair in order. `clips`, a list, gives the rows and their order;
    .npy arrays and `by_order` need it.
    """
    fusion = fusion if isinstance(fusion, FusionResult) else FusionResult.load(fusion)
    sources = named(tables)
    if output is not None:
        check_output_file(Path(output), ours=is_output_table, inputs=[*sources.values(), clips, classes])
    rows = None if clips is None else [clip.name for clip in read_labels(clips, locate=False)]
    reading = Reading(rows, read_classes(classes), values, by_order)
    members = []
    for name in _pair(fusion, list(sources)):
        table = reading.table(sources[name])  # type: ignore[arg-type]
        if clips is None and rows is not None and len(table.filenames) > len(rows):
            spare = set(table.filenames).difference(rows)
            raise InputError(f"{name}: has {len(table.filenames):,} rows, more than the first table: {listed(spare)}")
        rows = list(table.filenames) if rows is None else rows
        members.append(table.aligned(rows, fusion.classes).probabilities)
    result = Predictions(tuple(rows or ()), fusion.classes, fused(members, fusion.combination))
    if output is not None:
        result.write(output)
    return result


def _pair(fusion: FusionResult, given: list[str]) -> list[str]:
    """The name of each member's table."""
    candidates = [candidate.members[0] for candidate in fusion.candidates]
    marks = _marks(candidates)
    # A name may hold several candidates' marks (`cnn_small` holds `cnn`), and then the fullest counts.
    claims: dict[str, list[str]] = {}
    for name in given:
        words = _words(name)
        held = sorted((len(mark), candidate) for candidate, mark in marks.items() if mark and mark <= words)
        if name in marks or (held and (len(held) == 1 or held[-1][0] > held[-2][0])):
            claims.setdefault(name if name in marks else held[-1][1], []).append(name)
    known = {candidate: names[0] for candidate, names in claims.items() if len(names) == 1}
    if not all(member in known for member in fusion.members):
        expected = next((names for names in (candidates, fusion.members) if len(names) == len(given)), None)
        in_order = dict(zip(expected or (), given, strict=False))
        if not expected or any(in_order.get(candidate) != name for candidate, name in known.items()):
            raise InputError(
                f"cannot tell which table is whose; give each member's, in this order: {', '.join(fusion.members)}"
            )
        known = in_order
    for member in fusion.members:
        note(f"{member}: {known[member]}")
    return [known[member] for member in fusion.members]


def _marks(names: Sequence[str]) -> dict[str, frozenset[str]]:
    common = frozenset.intersection(*map(_words, names))
    return {name: _words(name) - common for name in names}


def _words(name: str) -> frozenset[str]:
    return frozenset(re.findall(r"[^\W_]+", name.casefold()))
