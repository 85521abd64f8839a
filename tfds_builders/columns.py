"""What CSV files and selection tables share: their columns of labels, groups and times."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from uatr_jax.errors import UatrError
from uatr_jax.io import tables
from uatr_jax.io.tables import NO_GROUP, Spellings, group_key, heading_key

LABEL = ("label", "class")
GROUP = ("group", "vessel", "vessel_id", "ship", "ship_id", "mmsi")
MORE_GROUPS = ("group_id", "group_name", "vessel_name", "ship_name", "imo", "call_sign")

_PLAIN_LABEL = re.compile(r"(?:label|class|annotation)s?")
# Raven's own columns, and those in which people describe a selection without naming its class.
_NO_LABEL = re.compile(
    r"selection|view|channel|(?:beg|begin|end).*|.*(?:date|time|path|file)|part|split|"
    r"(?:note|comment|remark|description)s?|annotator|analyst|observer|reviewer|software|detector|"
    r"confidence|certainty|quality|score|site|station|location"
)
_MEASURE = re.compile(r"[\d\W]+(?:e[-+]?\d+)?|-?inf(?:inity)?", re.IGNORECASE)
_ROUNDED = re.compile(r"\d[.,]\d{1,5}e\+(?:0?[6-9]|1\d)", re.IGNORECASE)


def _plain_number(text: str) -> str:
    """A spreadsheet or pandas may add thousands separators, or `.0`, to an identifier."""
    if match := re.fullmatch(r"(\d+|\d{1,3}(?:[,. ']\d{3}){2,})(?:[.,]0+)?", tables.tidy(text)):
        return re.sub(r"\D", "", match[1])
    return text


def _label_key(label: str) -> str:
    return _plain_number(label).casefold().removesuffix(".")


def _is_several(label: str, known: Collection[str]) -> bool:
    if re.search(r"\||^[\[({].*,.*[\])}]$|^\d+( \d+)+$", label):
        return True
    parts = [_label_key(part.strip()) for part in re.split(r"[,+&/]", label)]
    return len(parts) > 1 and all(part in known for part in parts)


class Names:
    """Gives each class and each vessel one spelling, however it was typed."""

    def __init__(self, literal: bool = False) -> None:
        self._literal = literal
        self._labels = Spellings() if literal else Spellings(_label_key)
        self._vessels = Spellings() if literal else Spellings(group_key)
        self._cells: dict[str, str] = {}
        self._first_seen: dict[str, str] = {}

    def label(self, where: str, cell: str) -> str:
        if self._literal:
            return self._labels.of(cell)
        if cell not in self._cells:
            self._cells[cell] = self._labels.of_cell(cell)
            for name in tables.label_names(self._cells[cell]):
                self._first_seen.setdefault(name, where)
        return self._cells[cell]

    def groups(self, where: str, cell: str) -> tuple[str, ...]:
        """The vessel that a cell names, if any."""
        if not cell:
            return ()
        if not self._literal and _ROUNDED.fullmatch(cell):
            raise UatrError(
                f"{where}: a spreadsheet has rounded the group {cell}, so vessels cannot be told "
                "apart. Format that column as text, and save it again from the original."
            )
        name = cell if self._literal else _plain_number(cell)
        return () if name.casefold() in NO_GROUP else (self._vessels.of(name),)

    def check_labels(self) -> None:
        """Refuses a label such as `tug, ferry` among all those that have been seen."""
        known = set(map(_label_key, self._first_seen))
        for label, where in self._first_seen.items():
            if _is_several(label, known):
                names = re.findall(r"\w+", label)
                raise UatrError(
                    f"{where}: {label!r} reads as several labels. If it is, write "
                    f"{';'.join(names)!r}; if it is one class, name it {'_and_'.join(names)!r}."
                )


def group_headings(names: Sequence[str], label_column: str) -> tuple[str, ...]:
    """A column such as `vessel` names no groups if it holds the labels."""
    return names[0], *(name for name in names[1:] if heading_key(name) != heading_key(label_column))


def could_be_labels(columns: Mapping[str, Sequence[str]]) -> set[str]:
    """The `heading_key` of each column that holds names, or is headed as labels and not blank."""

    def holds_labels(key: str, cells: Sequence[str]) -> bool:
        if _PLAIN_LABEL.fullmatch(key):
            return any(cells)
        given = [cell for cell in cells if cell.casefold() not in NO_GROUP]
        words = sum(not _MEASURE.fullmatch(cell) for cell in given)
        return not _NO_LABEL.fullmatch(key) and 2 * words > len(given)

    return {
        key
        for heading, cells in columns.items()
        if holds_labels(key := heading_key(heading), cells)
    }


def label_heading(
    table: Path, headings: Sequence[str], candidates: Collection[str], asked: str
) -> str | None:
    """The one of a table's further `headings` that is `asked` for, or else plainly its labels'."""
    if asked:
        for heading in headings:
            if heading_key(heading) == heading_key(asked):
                return heading
        raise UatrError(
            f"{table} has no column {asked!r} (data.label_column). Its further columns are: "
            f"{', '.join(headings) or 'none'}."
        )
    possible = [heading for heading in headings if heading_key(heading) in candidates]
    plain = [heading for heading in possible if _PLAIN_LABEL.fullmatch(heading_key(heading))]
    if len(possible := plain or possible) > 1:
        raise UatrError(
            f"{table}: the labels could be in any of the columns {', '.join(possible)}. Name "
            f"one, as in --config.data.label_column={possible[0]!r}."
        )
    return possible[0] if possible else None


def seconds(where: str, cell: str, decimal_mark: str | None) -> float:
    """Editors write a time that rounds to zero from below as `-0.000000`."""
    value = tables.parse_seconds(cell.removeprefix("-"), decimal_mark)
    if value is None or (value and cell.startswith("-")):
        raise UatrError(
            f"{where}: {cell!r} is not plainly a number of seconds from the file's start, "
            "such as 12.5. If the column means something else, rename it."
        )
    return value
