"""The twins among a dataset's files, behind one interface for every medium."""

import collections
import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from uatr_jax.duplicates import copies, flips, looks, neighbours, pieces, soundprints, turns, twins
from uatr_jax.duplicates.twins import NO_TWINS, Bond, Grouping, Kind

Places = Sequence[int] | np.ndarray
"""The numbers of some files."""
Prints = Mapping[str, np.ndarray]
"""What the twins of some files are found by, once the files themselves are gone."""


class Search:
    """The twins among `count` files. This base looks for none beyond those that are `known`."""

    def __init__(self, count: int = 0, known: np.ndarray = NO_TWINS) -> None:
        self._count, self._known = count, known

    @functools.cached_property
    def grouping(self) -> Grouping:
        groups = twins.join(self._known, np.zeros(self._count))
        return Grouping(groups, self._known, np.empty(0, int))

    def across(self, sides: list[np.ndarray]) -> np.ndarray:
        """`TWIN` records whose `one` is on the first side, and whose `other` is on the second."""
        return twins.across(np.concatenate([self.grouping.twins, *self._hidden(sides)]), sides)

    def _hidden(self, sides: list[np.ndarray]) -> list[np.ndarray]:
        """Twins across the sides that `grouping`, with each file's closest few, lacks."""
        return []

    def prints(self, places: Places) -> Prints:
        return {}

    def matching(self, places: Places, prints: Prints) -> dict[Kind, np.ndarray]:
        """The positions in `places` of the files with a twin among `prints`, by its kind."""
        return {}


class SoundSearch(Search):
    """`texts` are from `soundprints.take`. `identified` says whose vessel is known."""

    def __init__(
        self,
        texts: Sequence[str],
        names: Sequence[str],
        labels: Sequence[str],
        identified: Sequence[bool],
        digests: Sequence[str],
        known: np.ndarray = NO_TWINS,
    ) -> None:
        super().__init__(len(texts), known)
        self._texts = texts
        self._described = list(zip(names, labels, identified, digests, strict=True))
        self._names, self._labels = np.array(names, str), np.array(labels, str)
        self._identified = np.array(identified, bool)

    def _sounds(self, places: Places) -> pieces.Sounds:
        places = np.asarray(places, int)
        prints, landmarks = soundprints.decode([self._texts[place] for place in places])
        return pieces.Sounds(
            prints, landmarks, self._names[places], self._labels[places], self._identified[places]
        )

    @functools.cached_property
    def grouping(self) -> Grouping:
        def search() -> Grouping:
            return pieces.group_pieces(self._sounds(range(self._count)), self._known)

        method = twins.method_of(neighbours, pieces, soundprints, twins)
        return twins.cached([method, self._described, self._known.tolist()], search)

    def _hidden(self, sides: list[np.ndarray]) -> list[np.ndarray]:
        if self._identified.all():
            return []  # Their twins share sound, and so are all in one group.
        return [pieces.find_twins(self._sounds(range(self._count)), sides)]

    def prints(self, places: Places) -> Prints:
        return self._sounds(places)._asdict()

    def matching(self, places: Places, prints: Prints) -> dict[Kind, np.ndarray]:
        if not len(prints["prints"]):
            return {}
        both = pieces.Sounds._make(
            np.concatenate([own, prints[field]]) for field, own in self.prints(places).items()
        )
        sides = np.split(np.arange(len(both.prints)), [len(places)])
        found = twins.across(pieces.find_twins(both, sides), sides)
        found = found[found["bond"] != Bond.NONE]
        return {kind: found["one"][found["kind"] == kind] for kind in Kind}


def class_sizes(labels: Sequence[Hashable]) -> np.ndarray:
    """For each file, how many share its label."""
    sizes = collections.Counter(labels)
    return np.array([sizes[label] for label in labels])


class ImageSearch(Search):
    """`texts` are from `looks.take`. `contents` differ, as JSON, wherever the texts do."""

    def __init__(
        self, texts: Sequence[str], labels: Sequence[Hashable], contents: Sequence[Any]
    ) -> None:
        super().__init__(len(texts))
        self._texts, self._labels, self._contents = texts, labels, contents

    def _looks(self, places: Places) -> looks.Looks:
        return looks.decode([self._texts[place] for place in places])

    @functools.cached_property
    def grouping(self) -> Grouping:
        def search() -> Grouping:
            signatures, owners, rings = looks.decode(self._texts)
            return copies.group_copies(signatures, owners, class_sizes(self._labels), rings)

        method = twins.method_of(copies, flips, looks, neighbours, turns, twins)
        return twins.cached([method, self._labels, self._contents], search)

    def _hidden(self, sides: list[np.ndarray]) -> list[np.ndarray]:
        if (self.grouping.crowds < 0).all():
            return []
        signatures, owners, _ = looks.decode(self._texts)
        return copies.twins_in_crowds(signatures, owners, self.grouping.crowds, sides)

    def prints(self, places: Places) -> Prints:
        signatures, _, rings = self._looks(places)
        return {"signatures": signatures, "rings": rings}

    def matching(self, places: Places, prints: Prints) -> dict[Kind, np.ndarray]:
        signatures, owners, rings = self._looks(places)
        found = {}
        if len(prints["signatures"]):
            pairs = flips.alike_pairs(signatures, prints["signatures"])
            found[Kind.COPY] = owners[pairs[:, 0].astype(int)]
        if len(prints["rings"]):
            pairs = turns.alike_pairs(rings, prints["rings"])
            found[Kind.TURNED] = pairs[pairs[:, 2] > turns.ALIKE, 0].astype(int)
        return found
