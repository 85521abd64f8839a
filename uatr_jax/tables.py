"""CSV files as people and spreadsheets save them, and as spreadsheets should open them."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from uatr_jax.errors import UatrError
from uatr_jax.files import write_text

_DELIMITERS = ",;\t|"
# Text that a spreadsheet would run as a formula, with any apostrophes already before it.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def tidy(text: str) -> str:
    """One spelling of a name: single spaces, one Unicode form, and nothing invisible."""
    spaced = " ".join(unicodedata.normalize("NFKC", text).split())
    return "".join(filter(str.isprintable, spaced)).strip()


def class_key(name: str) -> str:
    """Equal for the names that datasets give one class, such as `Drink-carton`, `drink carton`."""
    return re.sub("[-_ ]", "", tidy(name).casefold())


def _cell(text: str) -> str:
    text = text.strip()
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def read_rows(path: Path, delimiter: str) -> list[tuple[int, list[str]]]:
    """The rows that hold anything, with their line numbers and their cells trimmed."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as lines:
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            rows = [(reader.line_num, [_cell(cell) for cell in row]) for row in reader]
    except UnicodeDecodeError:
        raise UatrError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except csv.Error as error:
        raise UatrError(f"{path} is not a CSV file: {error}.") from None
    return [(line, cells) for line, cells in rows if any(cells)]


def read_table(
    path: Path, required: Sequence[Sequence[str]], optional: Sequence[Sequence[str]] = ()
) -> list[tuple[int, dict[str, str]]]:
    """Numbered rows under the first line that names the required columns.

    A column is given as its name and then its synonyms, and comes back under its name.
    """
    for delimiter in _DELIMITERS:
        rows = read_rows(path, delimiter)
        for position, (_, cells) in enumerate(rows[:20]):
            header = [tidy(cell).casefold().replace(" ", "_") for cell in cells]
            if all(set(names) & set(header) for names in required):
                columns = _find_columns(path, header, [*required, *optional])
                body = [row for row in rows[position + 1 :] if row[1] != cells]
                return [(line, _record(path, line, row, header, columns)) for line, row in body]
    wanted = " and ".join(repr(names[0]) for names in required)
    raise UatrError(f"{path} needs a header row with the columns {wanted}.")


def _find_columns(path: Path, header: list[str], wanted: list[Sequence[str]]) -> dict[str, int]:
    columns = {}
    for names in wanted:
        if name := next((name for name in names if name in header), None):
            if header.count(name) > 1:
                raise UatrError(f"{path} has two columns named {name!r}; remove one.")
            columns[names[0]] = header.index(name)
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
