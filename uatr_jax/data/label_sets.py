"""Examples with several labels at once, which a table's cell holds as `ferry;tug`."""

from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool

from uatr_jax.io.tables import label_cell, label_names


def as_matrix(cells: Iterable[str], classes: Sequence[str]) -> Bool[np.ndarray, "cells classes"]:
    """Which of `classes` each cell names. A blank cell names none."""
    texts = np.array([cell if isinstance(cell, str) else "" for cell in cells], str)
    distinct, places = np.unique(texts, return_inverse=True)
    named = [np.isin(classes, label_names(cell)) for cell in distinct]
    return np.array(named, bool).reshape(-1, len(classes))[places]


def as_cells(present: Bool[np.ndarray, "cells classes"], classes: Sequence[str]) -> list[str]:
    """The reverse of `as_matrix`."""
    names = np.array(classes, object)
    return [label_cell(names[row]) for row in present]
