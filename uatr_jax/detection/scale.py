"""How large a scene is, by the training images, and so which windows an image is searched in."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from uatr_jax.config.fields import Tile
from uatr_jax.detection.boxes import centres, sides

Sides = Float[np.ndarray, " 2"]
"""A width and a height, in an image's own pixels."""
Seams = tuple[Sequence[int], Sequence[int]]
"""The columns, and the rows, that no tile lies across."""
NO_SEAMS: Seams = (), ()

# Resizing by this much changes little, and spares a row or a column of tiles.
STRETCH = 1.25
# The most that one scene may exceed the largest in training.
MOST_EXCESS = 1.5
# In pixels of a detector's input: a target that is nearly lost, and one that is easy to see.
LEAST_TARGET, CLEAR_TARGET = 10, 32
LEAST_OVERLAP, MOST_OVERLAP = 1 / 4, 2 / 3
# A box counts for a tile if its centre lies this near to the part that is nearest to that tile.
ZONE_SLACK = 0.04


class Windows(NamedTuple):
    """The parts of one image that a detector is shown, row by row."""

    boxes: Int[np.ndarray, "n 4"]
    """In pixels. One reaches beyond an image that is narrower than a tile."""
    zones: Float[np.ndarray, "n 4"]
    """Where each sees best. It answers for the targets whose centres lie there."""

    @classmethod
    def whole(cls, size: Sequence[float] | Sides) -> "Windows":
        box = np.array([[0, 0, *size]], int)
        return cls(box, box.astype(float))

    @classmethod
    def tiles(
        cls, size: Sequence[int] | Sides, tile: Sides, overlap: float, seams: Seams = NO_SEAMS
    ) -> "Windows":
        columns, rows = (_along(*own, overlap) for own in zip(size, tile, seams, strict=True))
        table = np.array([np.stack([x, y], 1).ravel() for y, x in itertools.product(rows, columns)])
        return cls(table[:, :4].astype(int), table[:, 4:])

    def answers_for(self, index: int, boxes: np.ndarray) -> np.ndarray:
        zone, middles = self.zones[index], centres(boxes)
        return ((middles >= zone[:2]) & (middles <= zone[2:])).all(1)


def _along(length: float, tile: float, seams: Sequence[int], overlap: float) -> np.ndarray:
    """Along one side: each tile's start and stop, then those of its zone."""
    if length * STRETCH < tile:
        return np.array([[0, round(tile), 0, length]])
    pieces = itertools.pairwise([0, *seams, length])
    return np.vstack([start + _spans(stop - start, tile, overlap) for start, stop in pieces])


def _spans(length: float, tile: float, overlap: float) -> np.ndarray:
    if length <= STRETCH * tile:
        return np.array([[0, length, 0, length]])
    steps = int(np.ceil((length - tile) / (tile * (1 - overlap)) - 0.01))
    starts = np.linspace(0, length - round(tile), steps + 1).round()
    borders, slack = (starts[1:] + starts[:-1] + tile) / 2, ZONE_SLACK * tile
    zones = np.append(0, borders - slack), np.append(borders + slack, length)
    return np.stack([starts, starts + round(tile), *zones], axis=1)


@dataclasses.dataclass(frozen=True)
class Scale:
    """The sizes of the scenes that a detector has learnt from."""

    tile: Sides
    """The median."""
    smallest: Sides
    usual: Sides
    """Nearly all are within this."""
    largest: Float[np.ndarray, " 2"]
    """The most that a scene's shorter side may be, and its longer one."""
    overlap: float
    """The share of a tile that the next one covers too, so that most targets lie whole in one."""

    def is_usual(self, size: Sequence[int] | Sides) -> bool:
        return bool((np.asarray(size) <= STRETCH * self.usual).all())

    def may_be_one_scene(self, size: Sequence[int] | Sides) -> bool:
        return self.is_usual(size) or bool((np.sort(size) <= self.largest).all())

    def is_too_small(self, size: Sequence[int]) -> bool:
        return bool((2 * np.asarray(size) < self.smallest).any())

    def tile_for(self, size: Sequence[int] | Sides) -> Sides:
        """A strip that is as narrow as a small scene is taken as a row of small scenes."""
        shrunk = self.tile * min(1, *(size / self.tile))
        return np.maximum(shrunk, np.minimum(self.smallest, self.tile))


def shows_targets(size: Sides, boxes: np.ndarray, input_size: Sides) -> bool:
    """Whether an image's targets can still be seen when all of it is resized for a detector."""
    shrinking = np.minimum(STRETCH * input_size / size, 1)
    is_clear = np.median(sides(boxes), axis=0) * shrinking >= LEAST_TARGET
    return bool((is_clear | (shrinking == 1)).all())


def fit(sizes: np.ndarray, boxes: Sequence[np.ndarray], input_size: Sides, tile: Tile) -> Scale:
    """From the training images' sizes and targets. Some image must have a target."""
    annotated = [(size, own) for size, own in zip(sizes, boxes, strict=True) if len(own)]
    scenes = [one for one in annotated if tile == "whole" or shows_targets(*one, input_size)]
    if not isinstance(tile, int) and 2 * len(scenes) >= len(annotated):
        whole = np.array([size for size, _ in scenes])
        shares = np.vstack([sides(own) / size for size, own in scenes])
    else:
        targets = sides(np.vstack(boxes))
        shrinking = max(np.median(np.sqrt(targets.prod(1))) / CLEAR_TARGET, 1)
        side = np.full(2, tile) if isinstance(tile, int) else input_size * shrinking
        whole, shares = side[None], targets / side
    overlap = np.clip(np.percentile(shares.max(1), 90), LEAST_OVERLAP, MOST_OVERLAP)
    median, smallest, usual = np.percentile(whole, [50, 0, 95], axis=0).round()
    # The more that scenes vary, the further a new one may exceed the largest so far.
    largest = np.sort(whole).max(0) * min((usual / median).min(), MOST_EXCESS)
    return Scale(median, smallest, usual, largest, float(overlap))
