"""Finds the rows of an array that share their very values: overlapping windows, and flipped maps.

Rows were never encoded or resampled apart, so a hash finds what prints could miss in a short one.
"""

import hashlib
from collections.abc import Callable

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import ndimage

from uatr_jax.duplicates.twins import Bond, Kind, as_twins

RowReader = Callable[[int], np.ndarray]

ANCHOR = np.dtype([("key", "u8"), ("row", "i4"), ("place", "i4")])
# About this many anchors a row, so that an overlap of a fifth of it nearly always holds one.
ANCHORS, CLOSEST = 24, 48
# An anchor is known by the steps that follow it, as shares of its own in this many levels. The
# number is not whole, so that the ratios of integer samples do not fall on the edge of a level.
STEPS, LEVELS = 32, 251.37
SAME_SOUND = 0.99
_MIXERS = np.random.default_rng(0).integers(1, 2**63, STEPS, np.uint64) * np.uint64(2) + np.uint64(
    1
)


def digest(values: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()[:32]


def anchors(waves: Float[np.ndarray, "n samples"], first_row: int) -> np.ndarray:
    """`ANCHOR` records of the locally steepest steps, which no cut, gain or offset moves."""
    steps = np.diff(waves)
    sizes = np.abs(steps)
    steepest = ndimage.maximum_filter1d(sizes, max(waves.shape[1] // ANCHORS, CLOSEST))
    rows, places = np.nonzero(((sizes == steepest) & (sizes > 0))[:, :-STEPS])
    following = steps[rows[:, None], places[:, None] + np.arange(1, STEPS + 1)]
    levels = (following / steps[rows, places][:, None]).clip(-1e6, 1e6) * LEVELS
    found = np.empty(len(rows), ANCHOR)
    found["key"] = np.rint(levels).astype(np.int64).view(np.uint64) @ _MIXERS
    found["row"], found["place"] = first_row + rows, places
    # What repeats within a row, as a synthetic tone does, marks no one moment.
    return found[~pd.DataFrame(found).duplicated(["key", "row"], keep=False).to_numpy()]


def _is_same_sound(one: np.ndarray, other: np.ndarray, lag: int) -> bool:
    """Whether all that the rows would share agrees. A beep that opens every row is not enough."""
    one, other = one[max(lag, 0) :], other[max(-lag, 0) :]
    length = min(len(one), len(other))
    one, other = np.diff(one[:length].astype(float)), np.diff(other[:length].astype(float))
    return bool((one @ other) ** 2 > SAME_SOUND**2 * (one @ one) * (other @ other))


def overlaps(found: np.ndarray, read: RowReader) -> np.ndarray:
    """`TWIN` records of the waveforms that share a stretch of samples, given all their anchors."""
    found = found[np.lexsort((found["row"], found["key"]))]
    same = found["key"][:-1] == found["key"][1:]
    one, other = found[:-1][same], found[1:][same]
    claims = np.column_stack([one["row"], other["row"], one["place"] - other["place"]])
    claims = np.unique(claims, axis=0)
    holds = [_is_same_sound(read(one), read(other), lag) for one, other, lag in claims.tolist()]
    claims = claims[np.array(holds, bool)]
    return as_twins(claims[:, :2], 1, np.where(claims[:, 2], Kind.PIECE, Kind.COPY), Bond.FIRM)


def orderless_keys(maps: Float[np.ndarray, "n ..."]) -> np.ndarray:
    """Equal for float32 rows that hold the same values in any order."""
    return maps.reshape(len(maps), -1).view(np.uint32).sum(1, dtype=np.uint64)


def flipped(keys: np.ndarray, read: RowReader) -> np.ndarray:
    """`TWIN` records of the maps that are flips or quarter turns of one another."""
    firsts: dict[str, int] = {}
    pairs = []
    for row in np.flatnonzero(pd.Series(keys).duplicated(keep=False)).tolist():
        values = read(row)
        views = [np.rot90(side, turns) for side in (values, values[::-1]) for turns in range(4)]
        first = firsts.setdefault(min(map(digest, views)), row)
        if first != row:
            pairs.append((row, first))
    return as_twins(np.array(pairs, int).reshape(-1, 2), 1, Kind.COPY, Bond.FIRM)
