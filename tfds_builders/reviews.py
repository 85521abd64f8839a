"""Which of a recording's tables counts, among a scan's and a person's."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from tfds_builders.selection_tables import Selection
from uatr_jax.errors import UatrError
from uatr_jax.io.discovery import is_audio
from uatr_jax.io.outputs import RECORD, OutputFolder

State = Literal["unchanged", "edited", "unrecorded", "own"]
"""The first three are of a scan's tables. A folder may lack the record of what the scan wrote."""

# That of the shipped configs. The first release wrote no record, and its events overlap by less.
LONGEST_SCAN_WINDOW_S = 5.0


class Marked(NamedTuple):
    """What one table says of one recording."""

    table: Path
    state: State
    selections: Sequence[Selection]
    is_raven: bool


class Records:
    """Tells the state of each table, from the record in its folder or in one above."""

    def __init__(self) -> None:
        self._record_of = functools.cache(self._find)

    def _find(self, folder: Path) -> OutputFolder | None:
        if (folder / RECORD).is_file():
            return OutputFolder(folder)
        return None if folder == folder.parent else self._record_of(folder.parent)

    def state(self, table: Path) -> State:
        table = table.parent.resolve() / table.name
        record = self._record_of(table.parent)
        if record and record.knows(table):
            return "unchanged" if record.is_as_written(table) else "edited"
        recording = re.sub(r"\.(?:selections|labels)\.txt$", "", table.name)
        return "unrecorded" if is_audio(Path(recording)) else "own"


def _agree(one: Marked, other: Marked) -> bool:
    def outline(marked: Marked) -> set[tuple[float, float, str]]:
        return {(round(s.start_s, 3), round(s.end_s, 3), s.label) for s in marked.selections}

    return outline(one) == outline(other)


def that_count(source: str, tables: Sequence[Marked]) -> list[Marked]:
    """A person's work goes before a scan's. Several of a person's own tables add up."""
    reviewed = [one for one in tables if one.state != "unchanged"]
    first, *others = sorted(reviewed or tables, key=lambda one: not one.is_raven)
    if all(one.state == "own" and one.is_raven == first.is_raven for one in (first, *others)):
        return [first, *others]
    for other in others:
        if not _agree(first, other):
            both_edited = first.state == other.state == "edited"
            raise UatrError(
                f"{first.table} and {other.table} {'were both edited, and ' * both_edited}give "
                f"{source} different selections. Remove the one that is out of date."
            )
    # A person edits one of the two files, so a pair that agrees is as the scan wrote it.
    is_pair = others and all(one.state == "unrecorded" for one in tables)
    return [first._replace(state="unchanged") if is_pair else first]


def scan_window_s(tables: Sequence[Marked]) -> float:
    """About the window of a scan that left no record: its shortest event that was not redrawn."""
    events = (one for marked in tables if marked.state == "unrecorded" for one in marked.selections)
    lengths = {round(one.end_s - one.start_s, 4) for one in events}
    shortest = min((length for length in lengths if length == round(length, 1) > 0), default=0)
    return min(shortest, LONGEST_SCAN_WINDOW_S)
