"""Examples with several labels at once, which a table's cell holds as `ferry;tug`."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool

SEPARATOR = ";"


def joined(names: Iterable[str]) -> str:
    """One cell, which does not depend on the order of the names."""
    return SEPARATOR.join(sorted(set(names)))


def as_matrix(cells: Iterable[str], classes: Sequence[str]) -> Bool[np.ndarray, "cells classes"]:
    """Which of `classes` each cell names. A blank cell names none."""
    places, distinct = pd.factorize(pd.Series(list(cells), dtype=object).fillna(""))
    named = [np.isin(classes, cell.split(SEPARATOR)) for cell in distinct]
    return np.array(named, bool).reshape(-1, len(classes))[places]


def as_cells(present: Bool[np.ndarray, "cells classes"], classes: Sequence[str]) -> list[str]:
    """The reverse of `as_matrix`."""
    names = np.array(classes, object)
    return [joined(names[row]) for row in present]
