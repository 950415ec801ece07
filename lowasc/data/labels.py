"""One label a clip, in one spelling."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from lowasc.data.clips import Clip
from lowasc.errors import listed
from lowasc.matching import class_key
from lowasc.progress import note

SEVERAL_LABELS = "A clip has one class here: keep one label for each, or leave such clips out"

_LIST_OF_ONE = re.compile(r"""[\[({]\s*(?:'([^']*)'|"([^"]*)"|(\d*)),?\s*[\])}]""")
# Nobody writes these within one name.
_SURELY_SEVERAL = re.compile(r"^[\[({].*[,'\"\d]\s*['\"\d].*[\])}]$|[^\s;|]\s*[;|]\s*[^\s;|]|\D,\S|\S,[^\s\d]")


def unwrapped(cell: str) -> str | None:
    """The label, also where pandas has written it as a list: `['dog']`."""
    return ("".join(match.groups("")) or None) if (match := _LIST_OF_ONE.fullmatch(cell)) else cell


def with_several_labels(cells: Collection[str]) -> list[str]:
    """Those of the distinct cells that hold several labels. `Warbler, Pine` is one, unless `Warbler` occurs too."""
    alone = set(map(class_key, cells))
    listings = {cell: frozenset(map(class_key, cell.split(","))) for cell in cells if "," in cell}
    few = list(listings.values())[:1000]

    def holds_several(cell: str) -> bool:
        if _SURELY_SEVERAL.search(cell):
            return True
        if pieces := listings.get(cell):
            return not pieces.isdisjoint(alone) or any(other < pieces for other in few)
        joined = re.split(r"\s*[+&/]\s*|\s+and\s+", cell)
        joined = joined if len(joined) > 1 else cell.split()
        return len(set(joined)) > 1 and alone.issuperset(map(class_key, joined))

    return list(filter(holds_several, cells))


def with_one_spelling(clips: tuple[Clip, ...], source: Path) -> tuple[Clip, ...]:
    """Give labels that differ only in letter case or punctuation their commonest spelling, and note it."""
    counts = Counter(clip.label for clip in clips if clip.label)
    usual: dict[str, str] = {}
    changes: dict[str | None, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], not label.islower(), len(label), label)):
        # Letter case may be all that tells short labels apart, as in the chords Am and AM.
        if len(label) > 2 and usual.setdefault(class_key(label), label) != label:
            changes[label] = usual[class_key(label)]
    if not changes:
        return clips
    note(f"note: {source}: read {listed([f'{label!r} as {spelling!r}' for label, spelling in changes.items()])}")
    return tuple(replace(clip, label=changes[clip.label]) if clip.label in changes else clip for clip in clips)
