"""Nearest neighbours among strings of bits, by Faiss, in time close to linear.

Distances are whole numbers and the index's cells are a seeded sample of the codes, so the answer
is the same on every run, whatever the processor or its number of cores.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int, UInt8

from uatr_jax.process.console import progress

Codes = UInt8[np.ndarray, "n bytes"]
Views = UInt8[np.ndarray, "n views bytes"]
"""Several codes for each item, such as those of an image's flips."""

# A query is compared with the codes in its nearest cells, or in a small index with them all.
CELL_SIZE, CELLS_SEARCHED = 128, 24
_QUERIES_AT_ONCE = 2048


def signs(views: Sequence[Float[np.ndarray, "n ..."]]) -> Views:
    """The more two vectors correlate, the fewer of their signs differ."""
    return np.stack([np.packbits(view.reshape(len(view), -1) > 0, axis=1) for view in views], 1)


def in_blocks(count: int, title: str, size: int = _QUERIES_AT_ONCE) -> Iterator[slice]:
    """Slices that cover `count` rows, with a progress bar."""
    for start in progress(title, range(0, count, size)):
        yield slice(start, min(start + size, count))


class Index:
    """Finds, for each query, the codes that differ from it in the fewest bits."""

    def __init__(self, codes: Codes) -> None:
        import faiss  # Slow to import, and not needed once the groups are cached.

        # Equal codes would fill one cell, so the first of them stands for all.
        whole = np.ascontiguousarray(codes).view(f"V{codes.shape[1]}")[:, 0]
        self._rows = np.sort(np.unique(whole, return_index=True)[1])
        distinct, bits = codes[self._rows], 8 * codes.shape[1]
        self._index: Any = faiss.IndexBinaryFlat(bits)
        if (cells := len(distinct) // CELL_SIZE) > 2 * CELLS_SEARCHED:
            self._index.add(np.random.default_rng(0).choice(distinct, cells, replace=False))
            self._index = faiss.IndexBinaryIVF(self._index, bits, cells)
            self._index.is_trained, self._index.nprobe = True, CELLS_SEARCHED
            self._index.max_codes = 2 * CELL_SIZE * CELLS_SEARCHED
        self._index.add(distinct)

    def search(
        self, queries: Codes, count: int
    ) -> tuple[Int[np.ndarray, "n count"], Int[np.ndarray, "n count"]]:
        """The rows of the nearest codes, or -1 where there are too few, and their distances."""
        distances, found = self._index.search(np.ascontiguousarray(queries), count)
        return np.append(self._rows, -1)[found], distances


def as_pairs(found: Int[np.ndarray, "n count"], first_row: int) -> Int[np.ndarray, "pairs 2"]:
    """Rows of (query, neighbour), for queries numbered from `first_row`."""
    queries, places = np.nonzero(found >= 0)
    return np.column_stack([first_row + queries, found[queries, places]])


def _nearest_rows(found: np.ndarray, distances: np.ndarray, count: int) -> np.ndarray:
    """The `count` nearest different values in each row of `found`, where -1 is none."""
    order = np.lexsort((distances, found))
    found, distances = (np.take_along_axis(each, order, 1) for each in (found, distances))
    found = np.where(np.diff(found, prepend=-1) == 0, -1, found)
    return np.take_along_axis(found, np.lexsort((distances, found < 0))[:, :count], 1)


def candidates(
    queries: Views, among: Views, count: int, *, same_set: bool, most_apart: float = 1.0
) -> Int[np.ndarray, "pairs 2"]:
    """Each query with the `count` items that are nearest, in any view of either.

    Those that differ in more than the share `most_apart` of their bits are left out.
    Within one set, each pair comes once, the later item first, and no item is paired with itself.
    """
    index, pairs = Index(among.reshape(-1, among.shape[2])), [np.empty((0, 2), int)]
    for rows in in_blocks(len(queries), "Searching"):
        own = queries[rows]
        found, distances = index.search(own.reshape(-1, own.shape[2]), count + among.shape[1])
        found[distances > most_apart * 8 * among.shape[2]] = -1
        found = found.reshape(len(own), -1) // among.shape[1]
        if same_set:
            found[found == np.arange(rows.start, rows.stop)[:, None]] = -1
        nearest = _nearest_rows(found, distances.reshape(found.shape), count)
        pairs.append(as_pairs(nearest, rows.start))
    if not same_set:
        return np.vstack(pairs)
    earlier, later = np.sort(np.vstack(pairs), axis=1).T
    return np.column_stack(np.divmod(np.unique(later * len(among) + earlier), len(among)))
