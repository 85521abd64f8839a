"""The scenes that a detector learns from: a part's images, with the large ones cut into tiles."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from uatr_jax.confidence import novelty
from uatr_jax.data.dataset import Dataset
from uatr_jax.data.features import spread_sample
from uatr_jax.data.splits import Split
from uatr_jax.detection import scale as scales
from uatr_jax.detection.boxes import Detector, share_inside, within
from uatr_jax.detection.scale import Scale, Windows
from uatr_jax.detection.scenes import true_boxes
from uatr_jax.detection.search import Scene, Searcher, read_window, texture_of
from uatr_jax.detection.settings import SceneSettings
from uatr_jax.errors import UatrError
from uatr_jax.io.images import Picture
from uatr_jax.process.console import count, say
from uatr_jax.process.threads import map_ahead

# A target is one in a window that shows this much of it. From the lesser share it is `unsure`.
VISIBLE, GLIMPSED = 0.6, 0.15
# A survey is nearly all empty, so a large image gives no more empty tiles than these.
EMPTY_TILES_A_TARGET, FEWEST_EMPTY_TILES = 3, 16
TEXTURE_SAMPLE = 256


class Targets(NamedTuple):
    boxes: Float[np.ndarray, "n 4"]
    classes: Int[np.ndarray, " n"]
    unsure: Float[np.ndarray, "m 4"]
    """Neither targets nor background: difficult objects, and targets that are mostly cut off."""

    def seen_in(self, window: np.ndarray) -> "Targets":
        """As shares of the window's sides."""
        shown = share_inside(self.boxes, window)
        cut = self.boxes[(shown >= GLIMPSED) & (shown < VISIBLE)]
        unsure = np.vstack([self.unsure[share_inside(self.unsure, window) > 0], cut])
        return Targets(
            within(window, self.boxes[shown >= VISIBLE]).clip(0, 1),
            self.classes[shown >= VISIBLE],
            within(window, unsure).clip(0, 1),
        )


def targets_of(table: pd.DataFrame, classes: Sequence[str]) -> list[Targets]:
    """Those of each image, in its pixels."""
    numbers = map(pd.Index(classes).get_indexer, table["box_labels"])
    return list(map(Targets, true_boxes(table), numbers, true_boxes(table, "difficult")))


class Example(NamedTuple):
    row: int
    """Of its image in the dataset."""
    tile: np.ndarray | None
    """None for the whole image."""
    targets: Targets


def sample_of(examples: Sequence[Example], most: int) -> list[Example]:
    return [examples[place] for place in spread_sample(np.arange(len(examples)), most)]


@dataclasses.dataclass(frozen=True)
class Examples:
    """Those of the training and the validation set. An image's tiles stay in its part."""

    dataset: Dataset
    split: Split
    settings: SceneSettings

    @property
    def _input_sides(self) -> np.ndarray:
        return np.array(self.settings.image_size[::-1], float)

    def _images(self, part: str) -> tuple[np.ndarray, np.ndarray, list[Targets]]:
        table = self.split.table.loc[self.split.rows(part)]
        sizes = table[["width", "height"]].to_numpy(float)
        return table.index.to_numpy(), sizes, targets_of(table, self.dataset.classes)

    @functools.cached_property
    def scale(self) -> Scale:
        _, sizes, targets = self._images("train")
        if not any(len(own.boxes) for own in targets):
            raise UatrError("No image in the training set has a box.")
        boxes = [own.boxes for own in targets]
        return scales.fit(sizes, boxes, self._input_sides, self.settings.tile)

    def _is_whole(self, size: np.ndarray, targets: Targets) -> bool:
        if self.settings.tile == "whole" or self.scale.is_usual(size):
            return True
        if not self.scale.may_be_one_scene(size):
            return False
        boxes = targets.boxes
        return not len(boxes) or scales.shows_targets(size, boxes, self._input_sides)

    def _tiles(self, row: int, size: np.ndarray, targets: Targets) -> list[Example]:
        """Those that a search would find each target in, and some that show none."""
        windows = Windows.tiles(size, self.scale.tile_for(size), self.scale.overlap)
        chosen, empty = [], []
        for index, tile in enumerate(windows.boxes):
            seen = targets.seen_in(tile)
            if len(seen.boxes) and windows.answers_for(index, targets.boxes).any():
                chosen.append(Example(row, tile, seen))
            elif not len(seen.boxes) + len(seen.unsure):
                empty.append(Example(row, tile, seen))
        most = max(EMPTY_TILES_A_TARGET * len(targets.boxes), FEWEST_EMPTY_TILES)
        return chosen + sample_of(empty, most)

    def _of(self, part: str) -> list[Example]:
        examples, cut = [], 0
        for row, size, targets in zip(*self._images(part), strict=True):
            if self._is_whole(size, targets):
                examples.append(Example(row, None, targets.seen_in(Windows.whole(size).boxes[0])))
            else:
                examples += self._tiles(row, size, targets)
                cut += 1
        if cut:
            tiles = count(sum(one.tile is not None for one in examples), "tile")
            width, height = self.scale.tile
            say(f"{part}: {count(cut, 'large image')} gave {tiles} of {width:g}x{height:g} pixels.")
        if not examples or (part == "train" and not any(len(e.targets.boxes) for e in examples)):
            raise UatrError(
                f"No tile of the {part} part shows a whole target. Raise --config.frontend.tile."
            )
        return examples

    @functools.cached_property
    def train(self) -> list[Example]:
        return self._of("train")

    @functools.cached_property
    def validation(self) -> list[Example]:
        return self._of("validation")

    @functools.cached_property
    def _picture(self) -> Callable[[int], Picture]:
        """An image's tiles follow one another, so it is decoded once."""
        sources = self.dataset.examples["source"]
        return functools.lru_cache(2)(lambda row: self.dataset.read_picture(sources[row]))

    def read(self, example: Example) -> Scene:
        if example.tile is None:
            return self.dataset.read([example.row])[0]
        return read_window(self._picture(example.row), example.tile, self.settings.size)

    def _textures(self, examples: Sequence[Example]) -> np.ndarray:
        return np.stack(list(map_ahead(lambda one: texture_of(self.read(one)), examples)))

    def searcher(self, detector: Detector, classes: tuple[str, ...] | None = None) -> Searcher:
        """For a detector that has learnt from these examples."""
        train, validation = (
            sample_of(own, TEXTURE_SAMPLE) for own in (self.train, self.validation)
        )
        groups = self.split.table.loc[[one.row for one in train], "group"].to_numpy()
        textures = novelty.fit(self._textures(train), groups, self._textures(validation))
        size, tile = self.settings.size, self.settings.tile
        return Searcher(detector, size, self.scale, textures, tile, classes)
