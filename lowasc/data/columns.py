"""Which columns of a table give labels, groups and splits. Where two readings differ, the user is asked."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from lowasc.data.clips import is_tau_name
from lowasc.data.parts import fold_number, part_word
from lowasc.errors import InputError
from lowasc.io import tables
from lowasc.io.tables import Table
from lowasc.matching import plain

Role = Literal["label", "group", "split"]
ROLES: tuple[Role, ...] = ("label", "group", "split")
NO_VALUE = frozenset(("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "-", "?"))
PATH_COLUMN = re.compile(r"(folder|name)([1-9]\d?)|folder")

# What clips may share, and then must not carry across a split.
SOURCES = (
    *("location", "site", "speaker", "spk", "subject", "participant", "client", "patient", "person", "user", "talker"),
    *("actor", "individual", "session", "recording", "video"),
)
_GROUP_COLUMNS = (
    *("group", "group_id", "identifier", "freesound_id", "src_file", "fs_id", "source_id", "source_file"),
    *("source_recording", "youtube_id", "yt_id"),
    *(source + ending for source in SOURCES for ending in ("_id", "", "_name", "_no", "_number")),
)
_SPLIT_COLUMNS = ("split", "set", "subset", "partition")
_OTHER_COLUMNS = {
    "device": ("device", "device_id", "source_label"),
    "fold": ("fold", "kfold", "cv_fold", "fold_id"),
    "duration": ("duration",),
}
_TIME_COLUMNS = {
    "onset": ("onset", "event_onset", "start", "start_time", "begin", "begin_time"),
    "offset": ("offset", "event_offset", "end", "end_time", "stop"),
}
_SECONDS_UNITS = ("", "s", "(s)", "[s]", "sec", "(sec)", "seconds", "(seconds)")
_OTHER_UNIT = re.compile(r"(onset|offset|start|end)(time)?\W?(ms|msec|milliseconds|samples?|frames?|min|minutes)\W?")
_NO_LABELS = re.compile(r"licen[cs]e|author|credit|url|source|note|comment|date|time|format", re.IGNORECASE)
_FLAGS = {**dict.fromkeys(("true", "yes", "1"), True), **dict.fromkeys(("false", "no", "0"), False)}


@dataclass(frozen=True)
class Columns:
    """The columns that the user named: each a table's column, a piece of the path such as `folder2`, or `none`.

    Doubt is refused only about the roles in `needed`.
    """

    label: str | None = None
    group: str | None = None
    split: str | None = None
    needed: tuple[Role, ...] = ()

    def named(self, role: Role) -> str | None:
        name: str | None = getattr(self, role)
        return name

    def must_settle(self, role: Role) -> bool:
        return role in self.needed and self.named(role) is None


def column_origin(name: str) -> str:
    return f"the column `{name}`"


class Sheet:
    """A table's columns, and the roles that have been given to them. `origins` says which has which."""

    def __init__(self, table: Table, columns: Columns, *, label_names: Sequence[str] = tables.LABEL_COLUMNS) -> None:
        self.table, self._columns, self._label_names = table, columns, label_names
        self.cells: dict[str, list[str]] = {}
        self.origins: dict[str, str] = {}
        self._taken = {table.file_column}
        self._sample = [set(map(str.strip, column)) - NO_VALUE for column in next(table.blocks(), [()] * table.width)]
        wanted = [*label_names, *_GROUP_COLUMNS, *_SPLIT_COLUMNS, *(columns.named(role) or "" for role in ROLES)]
        keys = set(map(plain, [*wanted, *(name for names in _OTHER_COLUMNS.values() for name in names)]))
        places = [place for place, name in enumerate(table.header) if name and plain(name) in keys]
        self._read = table.columns({table.file_column, *places, *self._time_places().values(), *self._like_ids()})

    def column(self, place: int) -> list[str]:
        if place not in self._read:
            self._read |= self.table.columns([place])
        return self._read[place]

    def give_roles(self) -> None:
        for role in ROLES:
            if (name := self._columns.named(role)) and (place := self.table.find([name])) is not None:
                self._give(role, place)
        if "split" in self.cells and _are_folds(self.cells["split"]):
            self.cells["fold"] = self.cells.pop("split")
        for other, names in _OTHER_COLUMNS.items():
            if other not in self.cells and (place := self.table.find(names)) is not None and place not in self._taken:
                self._give(other, place)
        for time, place in self._time_places().items():
            self._give(time, place)
        for role, choose in (
            ("split", self._choose_split),
            ("label", self._choose_label),
            ("group", self._choose_group),
        ):
            if getattr(self._columns, role) is None:
                choose()

    def label_like(self) -> dict[str, set[str]]:
        """The values of each column without a role in which a few words recur, by the column's name."""
        header = self.table.header
        free = [p for p, name in enumerate(header) if name and p not in self._taken and not _NO_LABELS.search(name)]
        found = {header[p]: (set(cells) - NO_VALUE, len(cells)) for p, cells in self.table.columns(free).items()}
        return {
            name: values
            for name, (values, rows) in found.items()
            if 2 <= len(values) <= rows / 2 and any(tables.parse_number(value) is None for value in values)
        }

    def _give(self, role: str, place: int) -> None:
        self.cells[role] = self.column(place)
        self._taken.add(place)
        if not NO_VALUE.issuperset(self.cells[role]):
            self.origins[role] = column_origin(self.table.header[place])

    def _free(self, names: Iterable[str]) -> list[int]:
        """The columns of these names that hold anything and have no role yet."""
        keys = set(map(plain, self.table.header))
        places = dict.fromkeys(self.table.find([name]) for name in names if plain(name) in keys)
        return [p for p in places if p is not None and p not in self._taken and not NO_VALUE.issuperset(self.column(p))]

    def _ask(self, role: Role, doubt: str, places: Sequence[int], *, or_none: str = "") -> None:
        if self._columns.must_settle(role):
            options = [f"--{role}-column {_typed(self.table.header[place])}" for place in places]
            options += [f"--{role}-column none {or_none}"] * bool(or_none)
            names = " and ".join(f"`{self.table.header[place]}`" for place in places)
            raise InputError(f"{self.table.path}: {doubt.format(names)}; give {', or '.join(options)}")

    def _choose_label(self) -> None:
        if not (places := self._free(self._label_names)):
            return
        first, *others = places
        if second := self._free([self.table.header[first] + "2"]):
            self._ask("label", "the columns {} give clips several labels, and a clip has one class", [first, *second])
        if plain(self.table.header[first]) not in ("scenelabel", "label"):
            if not all(_alike(self.column(first), self.column(place)) for place in others):
                self._ask("label", "the columns {} could each hold the labels", places)
            first = next((place for place in places if not _are_folds(self._sample[place])), first)  # names, not codes
        self._give("label", first)

    def _choose_split(self) -> None:
        header, named = self.table.header, self._free(_SPLIT_COLUMNS)
        if named and plain(header[named[0]]) == "split":
            named = named[:1]
        found = {}
        for place in named if named else self._like_splits():
            if (cells := _as_part_words(header[place], self.column(place))) is not None:
                found[place] = cells
            elif place in named:
                values = sorted(set(self.column(place)) - NO_VALUE, key=lambda cell: (bool(part_word(cell)), cell))
                if _are_folds(values):
                    self._ask("split", "the column {} holds numbers, which may be folds", [place], or_none="if not")
                elif self._columns.must_settle("split"):
                    raise self.table.error(
                        self.column(place).index(values[0]),
                        f"{values[0][:60]!r} is not a split: in the column `{header[place]}` write train, validation "
                        "or test, or leave it empty; or give --split-column none",
                    )
        if len({tuple(map(part_word, cells)) for cells in found.values()}) > 1:
            self._ask("split", "the columns {} give different splits", list(found))
        if found:
            self._give("split", place := next(iter(found)))
            self.cells["split"] = found[place]

    def _like_splits(self) -> list[int]:
        """Columns of any name whose first cells all name parts, and flags such as `is_test`."""
        labels = self._free(self._label_names)
        return [
            place
            for place, values in enumerate(self._sample)
            if values
            and place not in self._taken
            and [place] != labels
            and _as_part_words(self.table.header[place], list(values)) is not None
            and len(set(self.column(place))) > 1
        ]

    def _choose_group(self) -> None:
        places = self._free(_GROUP_COLUMNS)
        if places and plain(self.table.header[places[0]]) in ("group", "groupid"):
            return self._give("group", places[0])
        if places == self._free(["location_id"]) != [] and all(map(is_tau_name, self.column(self.table.file_column))):
            return None  # the names give <city>-<location>, which the other TAU lists use too
        places = list(filter(self._may_group, places))
        # Holding out whole speakers also holds out their sessions.
        coarsest = [
            p for p in places if all(p == other or _nests(self.column(other), self.column(p)) for other in places)
        ]
        if places and not coarsest:
            self._ask("group", "the columns {} group the clips in different ways", places)
        if places:
            return self._give("group", (coarsest or places)[0])
        shared = [place for place in self._like_ids() if place not in self._taken and self._may_group(place)]
        if shared := [place for place in shared if 2 < len(set(self.column(place))) < len(self.column(place))]:
            doubt = "clips share values of {}, which may be a speaker, place or recording that must not cross the split"
            self._ask("group", doubt, shared, or_none="if the clips are independent")
        return None

    def _may_group(self, place: int) -> bool:
        """Not if it is constant or only repeats the labels, as the speaker does where speakers are the classes."""
        cells = self.column(place)
        if len(set(cells)) in (1, len(cells)):
            return len(set(cells)) == len(cells)
        return "label" not in self.cells or not _nests(self.cells["label"], cells)

    def _like_ids(self) -> list[int]:
        ending = re.compile(r"(?i:[\W_]id)$|[a-z]I[Dd]$")
        return [place for place, name in enumerate(self.table.header) if ending.search(name)]

    def _time_places(self) -> Mapping[str, int]:
        table = self.table
        if table.find(["slice_file_name"]) is not None:  # UrbanSound8K's times refer to recordings that it lacks
            return {}
        if names := [name for name in table.header if _OTHER_UNIT.fullmatch(plain(name))]:
            raise InputError(f"{table.path}: the column {names[0]!r} must be in seconds, and named `onset` or `offset`")
        spellings = {
            role: [n + unit for n in names for unit in _SECONDS_UNITS] for role, names in _TIME_COLUMNS.items()
        }
        return {role: place for role, names in spellings.items() if (place := table.find(names)) is not None}


def _as_part_words(name: str, cells: list[str]) -> list[str] | None:
    """The cells, if they all name parts; or the parts that they stand for, if they are flags under such a name."""
    values = set(cells) - NO_VALUE
    if all(map(part_word, values)):
        return cells
    word = part_word(re.sub(r"^(is|in|for)", "", plain(name)))
    if word is None or not all(value.lower() in _FLAGS for value in values):
        return None
    rest = "test" if word == "train" else "train"
    return [word if _FLAGS.get(cell.lower()) else rest for cell in cells]


def _are_folds(cells: Iterable[str]) -> bool:
    values = set(cells) - NO_VALUE
    return bool(values) and all(fold_number(value) is not None for value in values)


def _nests(finer: Sequence[str], coarser: Sequence[str]) -> bool:
    return len(set(zip(finer, coarser, strict=True))) == len(set(finer))


def _alike(first: Sequence[str], second: Sequence[str]) -> bool:
    return _nests(first, second) and _nests(second, first)


def _typed(name: str) -> str:
    return name if re.fullmatch(r"[\w.-]+", name) else repr(name)
