"""Finds the recording that a table means, by a path from another machine or by its own name."""

import bisect
import collections
import functools
import itertools
import operator
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from uatr_jax.errors import FileError, UatrError
from uatr_jax.io import audio
from uatr_jax.io.discovery import is_audio
from uatr_jax.io.tables import path_key

_WORDS = r"table\W?\d*|selections?|label(?:s|\W?track)?\W?\d*|annotations?|raven|audacity"
# What Raven, Audacity and their users add to a recording's name. A table's own name, which
# Raven puts between dots, may be anything but the digits of a time.
_ADDED = re.compile(
    rf"(?:[._ -]+(?:{_WORDS}|edited|reviewed|corrected)|\.[^\W\d][^.]*(?:\.\d\d?)?)$", re.IGNORECASE
)
_NAMELESS = re.compile(rf"(?:(?:{_WORDS})[._ -]*)+", re.IGNORECASE)

Parts = tuple[str, ...]


def _parts(path: str | Path) -> Parts:
    return PurePosixPath(path_key(str(path)).casefold()).parts


def _agreeing(one: Parts, other: Parts) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, one, other)))


def _shortenings(name: str) -> Iterator[str]:
    yield name
    while (shorter := _ADDED.sub("", name)) not in (name, ""):
        yield (name := shorter)


class RecordingIndex:
    """The recordings below `root`, each known by its source: its path from there."""

    def __init__(self, root: Path, sources: Sequence[str]) -> None:
        self.root, self.sources = root, sources
        self.seconds = functools.cache(self._seconds)
        self._named = collections.defaultdict[str, set[str]](set)
        self._ending = collections.defaultdict[Parts, set[str]](set)
        self._below = collections.defaultdict[Parts, set[str]](set)
        self._beside = collections.defaultdict[Parts, list[str]](list)
        self._top = _parts(root.resolve())
        for source in sorted(sources):
            folder, name = self._folder(source), _parts(source)[-1]
            self._named[name].add(source)
            self._named[PurePosixPath(name).stem].add(source)
            self._beside[folder].append(source)
            for length in range(1, len(folder) + 1):
                self._ending[folder[-length:]].add(source)
                self._below[folder[:length]].add(source)

    def _folder(self, source: str) -> Parts:
        return self._top + _parts(source)[:-1]

    def _seconds(self, source: str) -> float | None:
        """None for a file that cannot be read, which the inventory will report."""
        try:
            with audio.open_audio(self.root / source) as opened:
                return opened.frames / opened.samplerate
        except FileError:
            return None

    def between(self, first: str, last: str) -> list[str]:
        """The recordings of one folder whose names lie between those two."""
        if self._folder(first) != self._folder(last):
            return []
        beside = self._beside[self._folder(first)]
        return beside[bisect.bisect_right(beside, first) : bisect.bisect_left(beside, last)]

    def nearness(self, source: str, table: Path) -> tuple[int, int]:
        """How many of the last folders in their paths agree, and how many of the first."""
        ours, theirs = self._folder(source), _parts(table.parent.resolve())
        return _agreeing(ours[::-1], theirs[::-1]), _agreeing(ours, theirs)

    def _closest(self, namesakes: set[str], table: Path, given: Parts = ()) -> str:
        """Goes by the folders in the `given` path, and then by those in the table's own."""
        own = _parts(table.parent.resolve())
        clues = [
            *(self._ending.get(given[start:]) for start in range(len(given))),
            *(self._ending.get(own[start:]) for start in range(len(own))),
            *(self._below.get(own[:stop]) for stop in range(len(own), 0, -1)),
        ]
        if len(beside := self._ending.get(own, set()) & namesakes) == 1 and len(given) < 2:
            return beside.pop()
        for clue in filter(None, clues):
            namesakes = namesakes & clue or namesakes
        if len(namesakes) > 1:
            raise UatrError(
                f"{table} could be of {' or '.join(sorted(namesakes)[:3])}. Put it beside its "
                "recording, or in folders of the same names, and name it after that file."
            )
        return min(namesakes)

    def by_path(self, typed: str, table: Path) -> str | None:
        """The recording that a table's cell names, even if it has since been converted."""
        *folders, name = _parts(typed) or [""]
        stem = PurePosixPath(name).stem if is_audio(Path(name)) else name
        namesakes = self._named.get(name) or self._named.get(stem)
        return self._closest(namesakes, table, tuple(folders)) if namesakes else None

    def by_name(self, table: Path) -> str | None:
        """The recording that a table is named after, or the only one beside a `Labels.txt`."""
        [stem] = _parts(table.stem)
        for name in _shortenings(stem):
            if namesakes := self._named.get(name):
                return self._closest(namesakes, table)
        beside = self._beside.get(_parts(table.parent.resolve()), [])
        return beside[0] if len(beside) == 1 and _NAMELESS.fullmatch(stem) else None
