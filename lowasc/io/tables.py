"""Delimited text as people save it: any common separator, titles above the header, empty rows, stray spaces."""

import _csv
import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from pathlib import Path

from lowasc.errors import InputError
from lowasc.matching import plain

VIDEO_SUFFIXES = (".webm", ".3gp", ".3gpp", ".mp4", ".mov", ".mkv", ".avi")  # phones also save plain audio so
AUDIO_SUFFIXES = (
    *(".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".m4a", ".aac", ".aif", ".aiff", ".aifc", ".au"),
    *(".caf", ".w64", ".rf64", ".bwf", ".snd", ".sph", ".mp2", ".m4b", ".amr", ".awb", ".wma", ".ac3", ".wv", ".ape"),
    *(".mka", ".weba", ".3ga", *VIDEO_SUFFIXES),
)
CLIP_SUFFIXES = (*AUDIO_SUFFIXES, ".npy")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
FILE_COLUMNS = (
    *("filename", "filename_audio", "audio_filename", "slice_file_name", "filenames", "file", "files", "fname"),
    *("file_path", "audio_path", "audio_file", "wav_file", "path", "audio", "wav", "clip", "recording"),
)
LABEL_COLUMNS = (
    *("scene_label", "label", "labels", "event_label", "class", "class_name", "class_label", "category", "scene"),
    *("species", "primary_label", "target"),
)
MAX_BYTES = 2**30
MAX_ROWS = 5_000_000
MAX_COLUMNS = 2_000

_SEPARATORS = "\t,;|"
_HEADER_LINES = 50  # how far down the header may stand
_BLOCK_ROWS = 128  # split at a time: few enough to stay in the processor's cache, which nearly doubles the speed
_LONGEST_LINE = 200_000
# 1,200.5, 1.200,5 or 1 200,5: the decimal mark shows what the other mark means
_GROUPED_NUMBER = re.compile(r"\d{1,3}([,. '])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+")
_LINE = re.compile(r".*\n|.+")
_SUMMARY_ROWS = frozenset(("Total", "TOTAL", "total", "Totals", "Grand Total", "Sum", "Mean", "Average"))
_NEEDS_QUOTES = re.compile(r'[\t\n\r"]')


@dataclass(frozen=True)
class Table:
    """A table with a column of file names. `header` is empty if the file starts straight away with its rows."""

    path: Path
    header: tuple[str, ...]
    file_column: int
    width: int
    separator: str
    body: str
    first_line: int

    def find(self, names: Sequence[str]) -> int | None:
        """The column with the first of `names` that the header holds."""
        keys = [plain(cell) for cell in self.header]
        for name in map(plain, names):
            if keys.count(name) > 1:
                raise InputError(f"{self.path}: has two columns named {self.header[keys.index(name)]!r}; keep one")
            if name in keys:
                return keys.index(name)
        return None

    def blocks(self) -> Iterator[list[Sequence[str]]]:
        """Successive runs of rows, each as its columns of unstripped cells."""
        rows = (cells for _, cells in self._rows())
        while block := list(islice(rows, _BLOCK_ROWS)):
            yield list(zip(*block, strict=True))

    def columns(self, indices: Iterable[int]) -> dict[int, list[str]]:
        """The stripped cells of the given columns."""
        columns: dict[int, list[str]] = {index: [] for index in indices}
        for block in self.blocks():
            for index, cells in columns.items():
                cells.extend(map(str.strip, block[index]))
        return columns

    def error(self, row: int, cause: str) -> InputError:
        """An error that names the line of the file on which the row, counted from 0, starts."""
        line, _ = next(islice(self._rows(), row, None))
        return InputError(f"{self.path}, line {line}: {cause}")

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with its line number, leaving out empty rows, comments, totals and repeats of the header."""
        reader = _reader(map(itemgetter(0), _LINE.finditer(self.body)), self.separator)
        line, odd_starts = self.first_line, {"", *_SUMMARY_ROWS, *self.header[:1]}
        try:
            for cells in reader:
                here, line = line, self.first_line + reader.line_num
                if len(cells) != self.width:
                    if any(map(str.strip, cells[self.width :])) and not _is_comment(cells):
                        raise InputError(
                            f"{self.path}, line {here}: has {len(cells)} cells, and the table has {self.width} "
                            f"columns; put quotes around any value that holds {self.separator!r}"
                        )
                    cells = (cells + [""] * self.width)[: self.width]
                first = cells[0].strip()
                if (first not in odd_starts and first[0] not in "#`") or self._holds_values(cells):
                    yield here, cells
        except csv.Error as error:
            raise InputError(f"{self.path}, line {line}: a quote is misplaced or never closed ({error})") from None

    def _holds_values(self, cells: list[str]) -> bool:
        stripped = tuple(map(str.strip, cells))
        return any(stripped) and stripped != self.header and not _is_comment(cells)


def read_table(path: str | Path, *, key_columns: Sequence[str] = FILE_COLUMNS) -> Table:
    """Open a UTF-8 table. Its header is the row that holds one of `key_columns`, or stands above audio file names."""
    path = Path(path)
    text = read_text(path)
    if text.count("\n") > MAX_ROWS + _HEADER_LINES:
        raise InputError(f"{path}: has more rows than the limit of {MAX_ROWS:,}")
    lines = list(islice(_LINE.finditer(text), _HEADER_LINES))
    if any(len(line[0]) > _LONGEST_LINE or max(map(line[0].count, _SEPARATORS)) >= MAX_COLUMNS for line in lines):
        raise InputError(f"{path}: has a row past the limits of {MAX_COLUMNS:,} columns and {_LONGEST_LINE:,} letters")
    separators, rows = zip(*(split_line(line[0]) for line in lines), strict=True)
    if (start := _find_start(rows, key_columns)) is None:
        first = text.lstrip().partition("\n")[0]
        raise InputError(f"{path}: has no column named {key_columns[0]!r}; its first line is {first[:80]!r}")
    index, column, has_header = start
    body = text[lines[index].end() if has_header else lines[index].start() :]
    header = tuple(rows[index]) if has_header else ()
    return Table(path, header, column, len(rows[index]), separators[index], body, index + 1 + has_header)


def read_text(path: Path) -> str:
    if not path.exists() or path.is_dir():
        raise InputError(f"{path}: {'is a folder, not a table' if path.is_dir() else 'no such file'}")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: is larger than the limit of {MAX_BYTES // 2**20:,} MiB for a table")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path}: is not text in the UTF-8 encoding; save it as CSV UTF-8")
    if not text or text.isspace():
        raise InputError(f"{path}: is empty")
    return text


def parse_number(cell: str) -> float | None:
    """A number as spreadsheets write it, perhaps with a decimal comma or a per cent sign. None if it is no number."""
    text = unicodedata.normalize("NFKC", cell).strip().replace("\N{MINUS SIGN}", "-")
    if match := _GROUPED_NUMBER.fullmatch(text):
        text = text.replace(match[1], "")
    text = text.replace(",", ".")
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return None


def quoted(cells: Sequence[str]) -> Sequence[str]:
    """The cells as a tab-separated file must hold them."""
    if not _NEEDS_QUOTES.search("".join(cells)):
        return cells
    return ['"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell for cell in cells]


def write_rows(path: Path, rows: Iterable[Iterable[str]]) -> None:
    """Write tab-separated rows of cells that are already `quoted`."""
    lines = map("\t".join, rows)
    try:
        with path.open("w", encoding="utf-8", newline="\n") as stream:
            while block := list(islice(lines, _BLOCK_ROWS)):
                stream.write("\n".join(block) + "\n")
    except UnicodeEncodeError as error:
        name = error.object[: error.start].rpartition("\n")[2]
        raise InputError(f"the name that starts {name!r} is not valid UTF-8; rename it") from None


def first_rows(path: Path, count: int) -> list[list[str]]:
    """The start of a file read as tab-separated, for telling what kind of file it is."""
    with path.open(encoding="utf-8", errors="replace", newline="") as stream:
        start = stream.read(2**20)
    try:
        return list(islice(csv.reader(io.StringIO(start, newline=""), delimiter="\t"), count))
    except csv.Error:
        return []


def is_audio_name(name: str) -> bool:
    return name.lower().endswith(AUDIO_SUFFIXES)


def is_features_name(name: str) -> bool:
    return name.lower().endswith(".npy")


def is_clip_name(name: str) -> bool:
    """Whether a file of this name holds audio, or features that stand for it."""
    return name.lower().endswith(CLIP_SUFFIXES)


def _find_start(rows: Sequence[list[str]], key_columns: Sequence[str]) -> tuple[int, int, bool] | None:
    """The row at which the table starts, its column of file names, and whether that row is a header."""
    first_clip = next((index for index, cells in enumerate(rows) if _audio_column(cells) is not None), len(rows))
    keys = [plain(name) for name in key_columns]
    sure_keys = {keys[0], *map(plain, LABEL_COLUMNS)}
    headers = []
    for index, cells in enumerate(rows):
        names = [plain(cell.lstrip("#")) for cell in cells]
        sure = not sure_keys.isdisjoint(names)
        if (key := _first_of(keys, names)) is not None and (
            index < first_clip or (sure and _audio_column(cells) is None)
        ):
            headers.append((sure, sum(map(bool, cells)), -index, key))
    if headers:  # a title may hold a known word or a file's name too, so the surest and fullest row wins
        *_, negated_index, key = max(headers)
        return -negated_index, key, True
    if first_clip == len(rows):
        return None
    column = _audio_column(rows[first_clip]) or 0
    index = max((index for index in range(first_clip) if any(rows[index])), default=first_clip)
    above = rows[index]
    fits = len(above) == len(rows[first_clip]) and all(above[column:]) and not _is_comment(above)
    if fits and not re.search(r"\.\w{2,4}$", above[column]):  # a name with any extension is a clip's, not a column's
        return index, column, True
    return first_clip, column, False


def _reader(lines: Iterable[str], separator: str) -> "_csv.Reader":
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def split_line(line: str) -> tuple[str, list[str]]:
    """The line's separator and cells. A tab wins, since names may hold the other separators unquoted."""
    bare = re.sub(r'"[^"]*"', "", line)
    separator = "\t" if "\t" in bare else max(_SEPARATORS, key=bare.count)
    if is_clip_name(bare.strip()) and bare.count(separator) == bare.count(", ") == 1 and "." not in bare.split(",")[0]:
        separator = "\t"  # "rain, heavy.wav" in a bare list of names
    try:
        return separator, [cell.strip() for cell in next(_reader([line], separator), [])]
    except csv.Error:
        return separator, [cell.strip() for cell in line.split(separator)]


def _audio_column(cells: Sequence[str]) -> int | None:
    return next((index for index, cell in enumerate(cells) if is_clip_name(cell.strip().partition("#t=")[0])), None)


def _first_of(keys: Sequence[str], cells: list[str]) -> int | None:
    return next((cells.index(key) for key in keys if key in cells), None)


def _is_comment(cells: Sequence[str]) -> bool:
    remark = cells[0].startswith(("#", "```")) or cells[0].strip() in _SUMMARY_ROWS
    return remark and _audio_column(cells) is None
