"""CSV files as people and spreadsheets save them, and as spreadsheets should open them."""

import csv
import functools
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from uatr_jax.errors import UatrError
from uatr_jax.io.files import refuse_placeholder, write_text

# The headings of a column of files, and the cells that mean that a group is not known.
PATH = ("path", "source", "file", "filename", "file_name", "filepath", "file_path")
NO_GROUP = {"", "-", "?", "#n/a", "n.a.", "n/a", "na", "nan", "none", "null", "unknown"}
# Between the names in a cell that holds several labels, as in `ferry;tug`.
LABEL_SEPARATOR = ";"
_DELIMITERS = ",;\t|"
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"(\d{1,3}([.,])\d{3}(?:\2\d{3})*)(?!\2)[.,](\d+)")
_PLAIN = re.compile(r"(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d\d?)?")
_OPEN_QUOTE = re.compile(r'(?:^|\t)"(?:[^"\t]|"")*+\t')
_WORKBOOKS = (".numbers", ".ods", ".xls", ".xlsx")
# Text that a spreadsheet would run as a formula, with any apostrophes already before it.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def tidy(text: str) -> str:
    """One spelling of a name: single spaces, one Unicode form, and nothing invisible."""
    spaced = " ".join(unicodedata.normalize("NFKC", text).split())
    return "".join(filter(str.isprintable, spaced)).strip()


def class_key(name: str) -> str:
    """Equal for the names that datasets give one class, such as `Drink-carton`, `drink carton`."""
    return re.sub("[-_ ]", "", tidy(name).casefold())


def label_names(cell: str) -> list[str]:
    """The single names in a cell of labels. A blank cell has none."""
    return [name for part in cell.split(LABEL_SEPARATOR) if (name := part.strip())]


def label_cell(names: Iterable[str]) -> str:
    """One cell, which does not depend on the order of the names."""
    return LABEL_SEPARATOR.join(sorted(set(names)))


def _bare_number(text: str) -> str:
    if not text.strip("0123456789.,"):  # As nearly all are, in a table of many thousands.
        return text
    return re.sub(r"[ ']|(?:s|secs?|seconds)$", "", tidy(text))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The one that a table's numbers plainly use. `1,250` and `1.250` do not show it."""
    numbers = (
        number for number in map(_bare_number, set(cells)) if not _THOUSANDS.fullmatch(number)
    )
    marks = {mark for number in numbers for mark in re.findall("[.,]", number)[-1:]}
    return marks.pop() if len(marks) == 1 else None


def parse_seconds(text: str, mark: str | None = None) -> float | None:
    """A time as any locale writes it, or None. `1,250` needs the table's `decimal_mark`."""
    number = _bare_number(text)
    if thousands := _THOUSANDS.fullmatch(number):
        if thousands[1] == "," and not mark:
            return None
        if thousands[1] != (mark or "."):
            number = number.replace(thousands[1], "")
    elif grouped := _GROUPED.fullmatch(number):
        number = f"{grouped[1].replace(grouped[2], '')}.{grouped[3]}"
    return float(number.replace(",", ".")) if _PLAIN.fullmatch(number) else None


def _cell(text: str) -> str:
    text = text.strip()
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


@functools.lru_cache(maxsize=1024)
def heading_key(heading: str) -> str:
    """Equal for the ways of heading one column, such as `start_s`, `Start (s)` and `StartS`."""
    return re.sub(r"[\W_]", "", tidy(heading).casefold())


def _decode(path: Path) -> tuple[str, str]:
    """The text, and the encoding that it had."""
    from bs4 import UnicodeDammit  # Slow to import.

    if path.suffix.lower() in _WORKBOOKS:
        raise UatrError(f"{path} is a spreadsheet's own file. Save it as CSV.")
    # It would warn that an empty file cannot be decoded.
    decoded = UnicodeDammit(path.read_bytes() or b"\n", user_encodings=["utf-8", "cp1252"])
    return decoded.unicode_markup or "", decoded.original_encoding or "utf-8"


def _rows(path: Path, text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    # Raven and Audacity quote nothing, so a note that opens a quotation must not swallow rows.
    is_unquoted = delimiter == "\t" and _OPEN_QUOTE.search(text)
    lines = io.StringIO(text, newline="")
    quoting: Any = csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, quoting=quoting)
    try:
        rows = [(reader.line_num, [_cell(cell) for cell in row]) for row in reader]
    except csv.Error as error:
        raise UatrError(f"{path} is not a CSV file: {error}.") from None
    return [(line, cells) for line, cells in rows if any(cells)]


def read_rows(path: Path, delimiter: str) -> list[tuple[int, list[str]]]:
    """The rows that hold anything, with their line numbers and their cells trimmed."""
    return _rows(path, _decode(path)[0], delimiter)


class Table(NamedTuple):
    rows: list[tuple[int, dict[str, str]]]
    """With their line numbers."""
    headings: dict[str, str]
    """Of the columns that were asked for and found, as the file has them."""
    unused: dict[str, list[str]]
    """The cells of the other columns, under their headings."""
    encoding: str


def open_table(
    path: Path, required: Sequence[Sequence[str]], optional: Sequence[Sequence[str]] = ()
) -> Table:
    """What lies under the first line that names the required columns.

    A column is given as its name and then its synonyms, and comes back under its name.
    """
    refuse_placeholder(path, "a table")
    text, encoding = _decode(path)
    first_line = text.partition("\n")[0]
    for delimiter in sorted(_DELIMITERS, key=lambda mark: mark not in first_line):
        rows = _rows(path, text, delimiter)
        for position, (_, cells) in enumerate(rows[:20]):
            header = list(map(heading_key, cells))
            if all(set(map(heading_key, names)) & set(header) for names in required):
                columns = _find_columns(path, header, [*required, *optional])
                body = [row for row in rows[position + 1 :] if row[1] != cells]
                return Table(
                    [(line, _record(path, line, row, header, columns)) for line, row in body],
                    {name: cells[at] for name, at in columns.items()},
                    {
                        heading: [row[at] if at < len(row) else "" for _, row in body]
                        for at, heading in enumerate(cells)
                        if heading and at not in columns.values()
                    },
                    encoding,
                )
    wanted = " and ".join(repr(names[0]) for names in required)
    raise UatrError(f"{path} needs a header row with the columns {wanted}.")


def read_table(
    path: Path, required: Sequence[Sequence[str]], optional: Sequence[Sequence[str]] = ()
) -> list[tuple[int, dict[str, str]]]:
    """The numbered rows of `open_table`."""
    return open_table(path, required, optional).rows


def _find_columns(path: Path, header: list[str], wanted: list[Sequence[str]]) -> dict[str, int]:
    columns = {}
    for names in wanted:
        if name := next((name for name in names if heading_key(name) in header), None):
            if header.count(heading_key(name)) > 1:
                raise UatrError(f"{path} has two columns named {name!r}; remove one.")
            columns[names[0]] = header.index(heading_key(name))
    return columns


def _record(
    path: Path, line: int, cells: list[str], header: list[str], columns: dict[str, int]
) -> dict[str, str]:
    if any(cells[len(header) :]):
        raise UatrError(
            f"{path}, line {line}: more cells than the header has columns. "
            "Put quotes around a name that holds the separator."
        )
    return {name: cells[at] if at < len(cells) else "" for name, at in columns.items()}


def as_text(rows: Iterable[Sequence[object]], delimiter: str = ",") -> str:
    """Lines whose text stays text in a spreadsheet; `read_table` undoes the guard."""
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()


def write_table(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], delimiter: str = ","
) -> None:
    write_text(path, as_text((header, *rows), delimiter))


def path_key(path: str) -> str:
    """One spelling of a relative path, whichever system typed it."""
    return Path(unicodedata.normalize("NFC", path).replace("\\", "/")).as_posix()


def group_key(name: str) -> str:
    """Equal for the ways of typing one vessel, such as `Tug-7` and `tug 7`, or `007` and `7`."""
    name = tidy(name)
    return name.lstrip("0") if name.isdecimal() else re.sub("[-_ ]+", " ", name.casefold())


class Spellings(dict[str, str]):
    """Gives names that differ only in case or spacing the first spelling seen."""

    def __init__(self, key: Callable[[str], str] = str.casefold) -> None:
        self._key = key

    def of(self, name: str) -> str:
        return self.setdefault(self._key(tidy(name)), tidy(name))

    def of_cell(self, cell: str) -> str:
        """`of`, for each name in a cell of labels."""
        return label_cell(map(self.of, label_names(tidy(cell))))
