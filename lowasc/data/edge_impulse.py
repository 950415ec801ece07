"""The list in an Edge Impulse export."""

import json
import re
from pathlib import Path
from typing import Any

from lowasc.data.columns import Columns, column_origin
from lowasc.data.labels import SEVERAL_LABELS
from lowasc.data.parts import part_word
from lowasc.data.rows import Rows
from lowasc.errors import InputError
from lowasc.io import tables

LIST_NAME = "info.labels"

# The studio cuts a sample into segments named <sample>.s1, <sample>.s2 and so on.
_SEGMENT = re.compile(r"(.+)\.s\d+")


def is_edge_impulse_list(path: Path) -> bool:
    return path.name == LIST_NAME


def read_edge_impulse_list(path: Path, columns: Columns) -> Rows:
    """Each file's label and category. The keys of its metadata can be named as columns."""
    try:
        entries = [entry for entry in json.loads(tables.read_text(path))["files"] if entry.get("enabled", True)]
        names = [entry["path"].replace("\\", "/") for entry in entries]
        cells = {
            "label": [_label(path, entry) for entry in entries],
            "split": [word if part_word(word := entry.get("category") or "") else "" for entry in entries],
            "group": [match[1] if (match := _SEGMENT.fullmatch(e.get("name") or "")) else "" for e in entries],
        }
        origins = dict.fromkeys(("label", "split"), f"Edge Impulse's {LIST_NAME}")
        origins |= {"group": "the samples that segments were cut from"} if any(cells["group"]) else {}
        for role in ("label", "group", "split"):
            values = [str((entry.get("metadata") or {}).get(getattr(columns, role), "")) for entry in entries]
            if any(values):
                cells[role], origins[role] = values, column_origin(getattr(columns, role))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path}: is not an Edge Impulse list of files ({type(error).__name__}: {error})") from None
    if not any(map(tables.is_clip_name, names)):
        raise InputError(f"{path}: lists no audio; export the project's data as WAV files")
    return Rows(path, names, cells, origins, lambda row, cause: InputError(f"{path}, file {row + 1}: {cause}"))


def _label(path: Path, entry: dict[str, Any]) -> str:
    label = entry.get("label") or {}
    names = sorted({stretch["label"] for stretch in label.get("labels", ())})
    if len(names) > 1:
        raise InputError(f"{path}: {entry['path']} has several labels, {', '.join(names)}. {SEVERAL_LABELS}")
    return str(names[0] if names else label.get("label", ""))
