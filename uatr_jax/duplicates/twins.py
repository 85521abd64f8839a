"""Pairs of files that are copies or pieces of one another, and the groups that they make."""

import dataclasses
import enum
import inspect
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from jaxtyping import Int
from scipy.cluster.hierarchy import DisjointSet

from uatr_jax.io import files
from uatr_jax.io.memos import cached_arrays


class Bond(enum.IntEnum):
    """What a pair of twins does to the groups."""

    NONE = 0
    """Too faint to join them. Such twins are counted where a split parts them."""
    CAPPED = 1
    """Joins them, unless the group would grow too large to split."""
    FIRM = 2


class Kind(enum.IntEnum):
    COPY = 0
    TURNED = 1
    PIECE = 2
    SIMILAR = 3

    @property
    def words(self) -> str:
        return ("a near-copy", "a turned copy", "an adjoining piece", "a near-identical spectrum")[
            self
        ]


# `likeness` only ranks the pairs of one medium: it is not on one scale for every kind.
TWIN = np.dtype(
    [("one", "i4"), ("other", "i4"), ("likeness", "f8"), ("kind", "u1"), ("bond", "u1")]
)
NO_TWINS = np.empty(0, TWIN)


def as_twins(pairs: Int[np.ndarray, "n 2"], likeness: Any, kind: Any, bond: Any) -> np.ndarray:
    """An array of `TWIN` records."""
    twins = np.empty(len(pairs), TWIN)
    twins["one"], twins["other"] = pairs.T
    twins["likeness"], twins["kind"], twins["bond"] = likeness, kind, bond
    return twins


def renumbered(twins: np.ndarray, ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Twins among some rows, under the numbers that those rows have in the whole."""
    twins = twins.copy()
    twins["one"], twins["other"] = ones[twins["one"]], others[twins["other"]]
    return twins


def across(twins: np.ndarray, sides: Sequence[np.ndarray]) -> np.ndarray:
    """The twins with a file on each of two sides, as `one` and `other` in that order."""
    swapped = twins.copy()
    swapped["one"], swapped["other"] = twins["other"], twins["one"]
    both = np.concatenate([twins, swapped])
    return both[np.isin(both["one"], sides[0]) & np.isin(both["other"], sides[1])]


@dataclasses.dataclass(frozen=True)
class Grouping:
    groups: Int[np.ndarray, " files"]
    """For each file, the first file of its group."""
    twins: np.ndarray
    """`TWIN` records."""
    crowds: Int[np.ndarray, " signatures"]
    """Of images: the crowd of look-alikes that each signature is in, or -1."""


def join(twins: np.ndarray, largest: np.ndarray) -> Int[np.ndarray, " files"]:
    """The first file of each file's group. Firm twins join first, and then the most alike.

    `largest` has the size, for each file, beyond which capped twins may not grow its group.
    """
    links, limits = DisjointSet(range(len(largest))), largest.tolist()
    bonded = twins[twins["bond"] != Bond.NONE]
    ordered = bonded[np.lexsort((-bonded["likeness"], bonded["bond"] != Bond.FIRM))]
    for one, other, bond in ordered[["one", "other", "bond"]].tolist():
        if links.connected(one, other):
            continue
        size = links.subset_size(one) + links.subset_size(other)
        if bond == Bond.FIRM or size <= max(limits[one], limits[other]):
            links.merge(one, other)
    leaders: dict[int, int] = {}
    return np.array([leaders.setdefault(links[file], file) for file in links], int)


def method_of(*modules: ModuleType) -> str:
    """Changes with the modules' code, so that a changed search never meets old findings."""
    return files.fingerprint([inspect.getsource(module) for module in modules])


def cached(key: Sequence[Any], search: Callable[[], Grouping]) -> Grouping:
    return Grouping(**cached_arrays("copies", key, lambda: vars(search())))
