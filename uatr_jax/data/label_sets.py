"""Examples with several labels at once, which a table's cell holds as `ferry;tug`."""

from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool

SEPARATOR = ";"


def joined(names: Iterable[str]) -> str:
    """One cell, which does not depend on the order of the names."""
    return SEPARATOR.join(sorted(set(names)))


def names_in(cell: str) -> tuple[str, ...]:
    """The reverse of `joined`, for a cell as someone may have typed it."""
    return tuple(sorted({name.strip() for name in cell.split(SEPARATOR)} - {""}))


def as_matrix(cells: Iterable[str], classes: Sequence[str]) -> Bool[np.ndarray, "cells classes"]:
    """Which of `classes` each cell names. A blank cell names none."""
    texts = np.array([cell if isinstance(cell, str) else "" for cell in cells], str)
    distinct, places = np.unique(texts, return_inverse=True)
    named = [np.isin(classes, cell.split(SEPARATOR)) for cell in distinct]
    return np.array(named, bool).reshape(-1, len(classes))[places]


def as_cells(present: Bool[np.ndarray, "cells classes"], classes: Sequence[str]) -> list[str]:
    """The reverse of `as_matrix`."""
    names = np.array(classes, object)
    return [joined(names[row]) for row in present]
