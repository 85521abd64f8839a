"""Boxes as `xmin, ymin, xmax, ymax`, in NumPy or JAX arrays, and what a detector gives."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from jaxtyping import Float, Int


def sides(boxes: Any) -> Any:
    return boxes[..., 2:] - boxes[..., :2]


def centres(boxes: Any) -> Any:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def area(boxes: Any) -> Any:
    own = sides(boxes)
    return own[..., 0] * own[..., 1]


def shared_area(a: Any, b: Any) -> Any:
    xp = a.__array_namespace__()
    shared = (xp.minimum(a[..., 2:], b[..., 2:]) - xp.maximum(a[..., :2], b[..., :2])).clip(0)
    return shared[..., 0] * shared[..., 1]


def overlap(a: Any, b: Any) -> Any:
    """Intersection over union."""
    shared = shared_area(a, b)
    return shared / (area(a) + area(b) - shared).clip(1e-12)


def share_inside(a: Any, b: Any) -> Any:
    """How much of `a` lies in `b`."""
    return shared_area(a, b) / area(a).clip(1e-12)


def within(window: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """`boxes` as shares of a window's sides, counted from its corner."""
    return (boxes - np.tile(window[:2], 2)) / np.tile(sides(window), 2)


def placed_in(window: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Undoes `within`."""
    return shares * np.tile(sides(window), 2) + np.tile(window[:2], 2)


def padded(groups: Sequence[np.ndarray], multiple: int = 1) -> np.ndarray:
    """As one array, filled up with zeros. A box of zeros has no area, so nothing overlaps it."""
    most = multiple * max(math.ceil(max(map(len, groups)) / multiple), 1)
    table = np.zeros((len(groups), most, *groups[0].shape[1:]), np.float32)
    for row, own in zip(table, groups, strict=True):
        row[: len(own)] = own
    return table


class Found(NamedTuple):
    boxes: Float[np.ndarray, "n 4"]
    scores: Float[np.ndarray, " n"]
    classes: Int[np.ndarray, " n"]
    """Places in the run's list of classes."""

    @classmethod
    def joined(cls, parts: Iterable["Found"]) -> Self:
        nothing = np.empty((0, 4)), np.empty(0), np.empty(0, int)
        return cls._make(map(np.concatenate, zip(nothing, *parts, strict=True)))

    def take(self, chosen: np.ndarray) -> "Found":
        return Found(*(part[chosen] for part in self))

    def best_first(self) -> "Found":
        return self.take(np.argsort(-self.scores, kind="stable"))


class Detector(Protocol):
    """Finds the targets in scenes of one size."""

    def __call__(self, scenes: Iterable[Float[np.ndarray, "h w 3"]]) -> Iterator[Found]:
        """Each scene's candidates, best first, with boxes as shares of its sides."""
