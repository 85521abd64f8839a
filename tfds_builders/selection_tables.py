"""Raven selection tables and Audacity label files, row by row.

crowsetta is not used. It refuses a table whose frequencies are whole numbers, one with decimal
commas and one without rows, gives a selection once for each view, and drops the columns that say
which file a selection is in. The tests compare with it where it can read a file.
"""

import functools
import itertools
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from tfds_builders import columns
from uatr_jax.errors import UatrError
from uatr_jax.io import tables

_BEGIN = ("Begin Time (s)", "Begin Time")
_END = ("End Time (s)", "End Time")
_LENGTH, _OFFSET, _LOW = "Delta Time (s)", "File Offset (s)", "Low Freq (Hz)"
_OPTIONAL = (
    (_LENGTH,),
    (_OFFSET, "File Offset"),
    ("channel",),
    ("begin_path",),
    ("begin_file", *tables.PATH),
    ("end_path",),
    ("end_file",),
    (_LOW,),
)
_SUFFIXES = (".txt", ".tsv", ".csv")
_RAVEN_HEADER = re.compile(
    rb"^(?=.*begin\W{0,3}_?time)(?=.*(?:\bselection\b|\bview\b|low.?freq|begin.?(?:file|path)))",
    re.IGNORECASE | re.MULTILINE,
)
# Two times and a label, or else two times as Audacity rounds them. A third number is no label.
_AUDACITY_ROW = re.compile(
    rb"^\W*\d[\d.,eE+-]*\t(?:\d[\d.,eE+-]*\t(?!-?\d+[.,]\d)|\d+[.,]\d{6}$)", re.MULTILINE
)
# What pandas, R and spreadsheets save in place of a blank.
_BLANKS = {"NA", "N/A", "#N/A", "NaN", "nan"}
_NAMES_FILES = re.compile(rb"^[^\d\n]*(?:begin.?time|\t(?:path|source|file))", re.I | re.M)
_TIME = re.compile(r"-?[.,]?\d")
_DECLARED = re.compile(r".[._ -](?:selections?|labels?)(?:\.table)?\.txt$", re.IGNORECASE)


class Selection(NamedTuple):
    line: int
    start_s: float
    end_s: float
    """Both are as the table gives them, so they may count on from one file to the next."""
    label: str
    group: str = ""
    file: str = ""
    """The path or name of the recording in which it begins, as on the annotator's machine."""
    offset_s: float | None = None
    """Its start within that file."""
    end_file: str = ""
    channel: int | None = None
    """From 0."""


def _opening(path: Path) -> bytes:
    """Enough to tell a file's kind by, with the ASCII in UTF-16 made plain."""
    if path.suffix.lower() not in _SUFFIXES or not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(8192).replace(b"\0", b"").replace(b"\r", b"\n")


def is_raven(path: Path) -> bool:
    return bool(_RAVEN_HEADER.search(_opening(path)))


def is_audacity(path: Path) -> bool:
    """Whether it has rows of two times and a label, and no header that names them."""
    opening = _opening(path).replace(b'"', b"") if path.suffix.lower() == ".txt" else b""
    return bool(_AUDACITY_ROW.search(opening)) and not _NAMES_FILES.search(opening)


def is_blank(path: Path) -> bool:
    is_text = path.suffix.lower() == ".txt" and path.is_file()
    return is_text and not re.search(rb"\w", _opening(path))


def is_declared(path: Path) -> bool:
    """Whether its name says that it holds selections or labels."""
    return bool(_DECLARED.search(path.name))


def _times(where: str, start_s: float, end_s: float) -> tuple[float, float]:
    if end_s < start_s:
        raise UatrError(f"{where}: it ends at {end_s:g} s, which is before {start_s:g} s.")
    return start_s, end_s


def read_audacity(path: Path) -> list[Selection]:
    """A point label ends where it starts. A row that begins with a backslash holds frequencies."""
    rows = [row for row in tables.read_rows(path, "\t") if not row[1][0].startswith("\\")]
    # A title or headings may have been typed above.
    rows = list(itertools.dropwhile(lambda row: not _TIME.match(row[1][0]), rows)) or rows
    mark = tables.decimal_mark(cell for _, cells in rows for cell in cells[:2])
    selections = []
    for line, cells in rows:
        where = f"{path}, line {line}"
        if len(cells) < 2:
            raise UatrError(f"{where}: expected a start, an end and a label, with tabs between.")
        times = _times(where, *(columns.seconds(where, cell, mark) for cell in cells[:2]))
        selections.append(Selection(line, *times, " ".join(cells[2:]).strip()))
    return selections


class RavenTable:
    """A table whose column of labels is yet to be chosen, in the light of the other tables."""

    def __init__(self, path: Path, label_column: str = "") -> None:
        self.path, self._asked = path, label_column
        groups = columns.group_headings(columns.GROUP + columns.MORE_GROUPS, label_column)
        self._table = tables.open_table(path, [_BEGIN], [_END, groups, *_OPTIONAL])
        self.candidates = columns.could_be_labels(self._table.unused)

    def headings_of(self, keys: Collection[str]) -> list[str]:
        return [name for name in self._table.unused if tables.heading_key(name) in keys]

    def label_heading(self, candidates: Collection[str]) -> str | None:
        """`candidates` are those of all the tables, since a column may be blank in this one."""
        if not self._table.rows:
            return None
        return columns.label_heading(self.path, list(self._table.unused), candidates, self._asked)

    def selections(self, label_heading: str | None) -> list[Selection]:
        """One for each row, so a selection comes once for each view and channel."""
        rows = self._table.rows
        numbers = (_BEGIN[0], _END[0], _OFFSET, _LOW)
        mark = tables.decimal_mark(row.get(name, "") for _, row in rows for name in numbers)
        labels = self._table.unused[label_heading] if label_heading else [""] * len(rows)
        return [
            self._selection(line, row, label, mark)
            for (line, row), label in zip(rows, labels, strict=True)
        ]

    def _selection(self, line: int, row: dict[str, str], label: str, mark: str | None) -> Selection:
        where = f"{self.path}, line {line}"

        def seconds(name: str) -> float:
            return columns.seconds(where, row[name], mark)

        if _END[0] not in row and _LENGTH not in row:
            raise UatrError(f"{self.path} needs a column {_END[0]!r}.")
        start_s = seconds(_BEGIN[0])
        end_s = seconds(_END[0]) if _END[0] in row else start_s + seconds(_LENGTH)
        channel = re.match(r"\d+", row.get("channel", ""))
        return Selection(
            line,
            *_times(where, start_s, end_s),
            label="" if label in _BLANKS else label,
            group=row.get("group", ""),
            file=_file(row.get("begin_path", ""), row.get("begin_file", "")),
            offset_s=seconds(_OFFSET) if row.get(_OFFSET) else None,
            end_file=_file(row.get("end_path", ""), row.get("end_file", "")),
            channel=max(int(channel[0]) - 1, 0) if channel else None,
        )


@functools.lru_cache(maxsize=256)
def _file(path: str, name: str) -> str:
    """The path tells namesakes apart, unless only the name has been kept up to date."""
    path, name = (tables.path_key(text) if text else "" for text in (path, name))
    return path if path.casefold().endswith(name.casefold()) else name
