"""Puts the selections of one table into the recordings that they lie in.

Raven opens consecutive files as one sound. The table's times then count from the start of the
first, and a selection may run from one file into the next.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from tfds_builders.recording_index import RecordingIndex
from tfds_builders.selection_tables import Selection
from uatr_jax.errors import UatrError

# Raven rounds a selection's offset in its file to a millisecond or less.
_ROUNDING_S = 0.002
# A selection that ends this near the end of a file, and goes on as near the next's start, crosses.
_SEAM_S = 1.0

Located = list[tuple[str, Selection]]


class PlacedTable:
    """A table's selections, in seconds from the start of their own recordings.

    Attributes:
        within: the selections of each recording that the table covers, even if it has none.
        crossings: the pairs of recordings that a selection runs through.
        missing: the names in the table that fit no recording.
        overlong: the recording of each selection whose end lies in a file that was not found.
    """

    def __init__(self, path: Path, selections: Sequence[Selection], index: RecordingIndex) -> None:
        self._path, self._index = path, index
        self._find = functools.cache(lambda typed: index.by_path(typed, path))
        self.within: dict[str, list[Selection]] = {}
        self.crossings: set[tuple[str, str]] = set()
        self.missing: list[str] = []
        self.overlong: list[str] = []
        self._next: dict[str, str] = {}
        located = self._locate(selections)
        if self._is_sequence:
            located = self._with_offsets(located)
            self._link(located)
        for source, selection in located:
            self._add(source, selection)
        self._join_at_seams()

    @functools.cached_property
    def _namesake(self) -> str | None:
        return self._index.by_name(self._path)

    def _locate(self, selections: Sequence[Selection]) -> Located:
        named = sorted({one.file for one in selections} - {""})
        names = {Path(typed).name for typed in {*named, *(one.end_file for one in selections)}}
        self._is_sequence = len(names - {""}) > 1 or len(named) > 1
        sources = {typed: self._find(typed) for typed in named}
        for typed in named[:1]:  # Raven names a table after the first of its files.
            is_of_another = not self._path.name.casefold().startswith(Path(typed).stem.casefold())
            if is_of_another and sources[typed] and selections[0].offset_s is None:
                self._is_sequence |= self._namesake not in (None, sources[typed])
        if not self._is_sequence and not any(sources.values()):
            # The recording and its table may have been renamed together, if it is the first file.
            is_first = all(abs(_origin(one)) < _ROUNDING_S for one in selections)
            sources = dict.fromkeys(["", *named], self._namesake if is_first else None)
        elif not self._is_sequence:
            sources[""] = sources[named[0]]
        elif unnamed := [one for one in selections if not one.file]:
            raise UatrError(
                f"{self._path}, line {unnamed[0].line}: the table spans several files, and this "
                "selection has no Begin File."
            )
        self.missing = [Path(typed).name for typed in named if not sources[typed]]
        self.within = {source: [] for source in sources.values() if source}
        return [(source, one) for one in selections if (source := sources[one.file])]

    def _length(self, sources: Iterable[str]) -> float:
        return sum(self._index.seconds(source) or 0 for source in sources)

    def _with_offsets(self, located: Located) -> Located:
        """Without `File Offset (s)`, times may count from each file's start or from the first's."""
        if all(one.offset_s is not None for _, one in located):
            return located
        earliest = min(located, key=lambda pair: pair[1].start_s)[0]
        in_time = dict.fromkeys(source for source, _ in sorted(located, key=lambda p: p[1].start_s))
        readings = [dict.fromkeys(in_time, 0.0)]
        for first, with_others in itertools.product({self._namesake or earliest, earliest}, (1, 0)):
            order = list(dict.fromkeys([first, *in_time]))
            steps = [
                self._length([one, *self._index.between(one, other) * with_others])
                for one, other in itertools.pairwise(order)
            ]
            readings.append(dict(zip(order, itertools.accumulate([0.0, *steps]), strict=True)))
        fitting = {
            offsets
            for origins in readings
            for offsets in [tuple(one.start_s - origins[source] for source, one in located)]
            if all(
                -_ROUNDING_S < offset_s < (self._index.seconds(source) or math.inf)
                for (source, _), offset_s in zip(located, offsets, strict=True)
            )
        }
        if len(fitting) != 1:
            raise UatrError(
                f"{self._path} spans several files, and does not show where each begins. In "
                "Raven, add the measurement File Offset, and save the table again."
            )
        return [
            (source, one._replace(offset_s=max(offset_s, 0)))
            for (source, one), offset_s in zip(located, fitting.pop(), strict=True)
        ]

    def _chain(self, first: str, last: str, least_s: float, most_s: float) -> None:
        """Links the two, if `last` can begin within those times of the start of `first`."""
        for middle in self._index.between(first, last), []:
            if least_s - _ROUNDING_S <= self._length([first, *middle]) <= most_s + _ROUNDING_S:
                for one, other in itertools.pairwise([first, *middle, last]):
                    self._next.setdefault(one, other)
                    self.within.setdefault(other, [])
                return

    def _link(self, located: Located) -> None:
        """Finds which file follows which. Those without selections between two others count too."""
        origins = {source: _origin(one) for source, one in located}
        # Where several tables were joined into one, files share a start, and names give the order.
        is_one_sound = len({round(origin, 2) for origin in origins.values()}) == len(origins)
        order = sorted(origins, key=origins.__getitem__) if is_one_sound else sorted(origins)
        for first, last in itertools.pairwise(order):
            if (apart_s := origins[last] - origins[first]) > _ROUNDING_S:
                self._chain(first, last, apart_s, apart_s)
        for source, one in located:
            if one.end_file and (last := self._find(one.end_file) or source) != source:
                end_s = one.end_s - _origin(one)
                self._chain(source, last, end_s - self._length([last]), end_s)

    def _add(self, source: str, selection: Selection) -> None:
        # The offset is the less exact of the two, so it is used only where they differ.
        origin = _origin(selection) if abs(_origin(selection)) > _ROUNDING_S else 0
        start_s, end_s = max(selection.start_s - origin, 0), selection.end_s - origin
        while True:
            self.within[source].append(selection._replace(start_s=start_s, end_s=end_s))
            seconds = self._index.seconds(source) if self._is_sequence else None
            if not seconds or end_s <= seconds + _ROUNDING_S:
                return
            if source not in self._next:
                self.overlong.append(source)
                return
            self.crossings.add((source, self._next[source]))
            source, start_s, end_s = self._next[source], 0.0, end_s - seconds

    def _join_at_seams(self) -> None:
        """One sound is often marked as two selections, one in each file."""
        for first, second in self._next.items():
            seam_s = self._length([first]) - _SEAM_S
            ending = {one.label for one in self.within[first] if one.end_s > seam_s} - {""}
            if any(one.label in ending and one.start_s < _SEAM_S for one in self.within[second]):
                self.crossings.add((first, second))


def _origin(selection: Selection) -> float:
    """When its file begins, in the table's time."""
    return 0.0 if selection.offset_s is None else selection.start_s - selection.offset_s
