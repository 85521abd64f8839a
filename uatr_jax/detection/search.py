"""Searches images of any size with either detector: whole, or in overlapping tiles."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from uatr_jax.confidence import novelty
from uatr_jax.config.fields import Tile
from uatr_jax.detection.boxes import Detector, Found, sides
from uatr_jax.detection.merging import merge
from uatr_jax.detection.scale import Scale, Seams, Sides, Windows
from uatr_jax.detection.seams import find_seams
from uatr_jax.io import images
from uatr_jax.process.console import progress
from uatr_jax.process.threads import forked, map_ahead

Scene = Float[np.ndarray, "h w 3"]
Namer = Callable[[images.Picture, np.ndarray], np.ndarray]
"""Gives the class of each box in a picture."""

UNNAMED = "target"
# Of an image's tiles, so many are compared with the training scenes.
COMPARED_TILES = 16
# What tells many scenes from one, in an image whose size would fit either.
PIECES_OF_A_MOSAIC, CONVINCING_SCORE = 8, 0.5


def read_window(picture: images.Picture, window: np.ndarray, size: tuple[int, int]) -> Scene:
    """Resized to `size` (height, width). What lies beyond the picture has its mean colour."""
    inside = np.minimum(window, picture.size * 2)
    width, height = np.maximum(sides(inside) / sides(window) * size[::-1], 1).round().astype(int)
    is_whole = inside.tolist() == [0, 0, *picture.size]
    scene = images.to_unit(picture.levels((height, width), None if is_whole else inside.tolist()))
    if (height, width) == size:
        return scene
    framed = np.full((*size, 3), scene.mean((0, 1)))
    framed[:height, :width] = scene
    return framed


def texture_of(scene: Scene) -> np.ndarray:
    """What a scene is like, whatever its palette and gain."""
    grey = scene[None, ..., :1] + scene[None, ..., 1:2] + scene[None, ..., 2:]
    return novelty.texture((grey - grey.mean()) / (grey.std() + 1e-6))[0]


class Searched(NamedTuple):
    found: Found
    """In the image's pixels, best first."""
    flags: list[str]


@dataclasses.dataclass
class _Job:
    """An image whose windows are on their way through the detector."""

    picture: images.Picture
    windows: Windows
    textures: list[np.ndarray] = dataclasses.field(default_factory=list)
    is_blank: bool = True


@dataclasses.dataclass(frozen=True)
class Searcher:
    """A detector, with what its run has learnt of scenes. Tests and `predict` both use it."""

    detector: Detector
    input_size: tuple[int, int]
    """The height and width of the scenes that the detector takes."""
    scale: Scale
    textures: novelty.Neighbourhood
    tile: Tile = "auto"
    classes: tuple[str, ...] | None = None
    """None if its boxes have no classes."""
    namer: Namer | None = None
    """Gives them, for a detector that does not."""

    @property
    def labels(self) -> list[str]:
        """What the numbers in `Found.classes` stand for."""
        return list(self.classes or [UNNAMED])

    def _shows_one_scene(self, picture: images.Picture, seams: Seams) -> bool:
        """For a size that only a few training scenes had, the image itself must tell."""
        if math.prod(len(own) + 1 for own in seams) >= PIECES_OF_A_MOSAIC:
            return False
        scene = read_window(picture, Windows.whole(picture.size).boxes[0], self.input_size)
        return bool((next(self.detector([scene])).scores >= CONVINCING_SCORE).any())

    def _tile_for(self, size: tuple[int, int]) -> Sides:
        return self.scale.tile_for(size) if self.tile == "auto" else np.full(2, float(self.tile))

    def most_tiles(self, size: tuple[int, int]) -> float:
        """Found without listing them."""
        if self.tile == "whole":
            return 1
        return float(np.ceil(size / (self._tile_for(size) * (1 - self.scale.overlap))).prod())

    def windows(self, picture: images.Picture) -> Windows:
        size, scale, is_automatic = picture.size, self.scale, self.tile == "auto"
        if self.tile == "whole" or (is_automatic and scale.is_usual(size)):
            return Windows.whole(size)
        tile = self._tile_for(size)
        seams = find_seams(picture, tile)
        if is_automatic and scale.may_be_one_scene(size) and self._shows_one_scene(picture, seams):
            return Windows.whole(size)
        return Windows.tiles(size, tile, float(scale.overlap), seams)

    def __call__(self, pictures: Iterable[images.Picture], least: float = 0) -> Iterator[Searched]:
        """Each picture's boxes that score `least` or more. Small pictures share a batch."""
        jobs = (_Job(one, self.windows(one)) for one in pictures)
        to_read, to_merge = forked(jobs)
        places = ((job, index) for job in to_read for index in range(len(job.windows.boxes)))
        by_window = self._detect(map_ahead(self._read, places))
        for job in to_merge:
            count = len(job.windows.boxes)
            own = itertools.islice(by_window, count)
            own = progress("Tiles", own, total=count, unit="tile") if count > 1 else own
            found = merge(job.windows, own, job.picture.size)
            found = found.take(found.scores >= least)
            if self.namer:
                found = found._replace(classes=self.namer(job.picture, found.boxes))
            yield Searched(found, list(self._flags(job)))

    def _read(self, place: tuple[_Job, int]) -> Scene | None:
        """None for a blank window, such as a mosaic's margin."""
        job, index = place
        scene = read_window(job.picture, job.windows.boxes[index], self.input_size)
        if (scene == scene[0, 0]).all():
            return None
        job.is_blank = False
        if index % -(-len(job.windows.boxes) // COMPARED_TILES) == 0:
            job.textures.append(texture_of(scene))
        return scene

    def _detect(self, scenes: Iterable[Scene | None]) -> Iterator[Found]:
        every, to_detect = forked(scenes)
        found = self.detector(scene for scene in to_detect if scene is not None)
        return (Found.joined([]) if scene is None else next(found) for scene in every)

    def _flags(self, job: _Job) -> Iterator[str]:
        size, (width, height) = job.picture.size, sides(job.windows.boxes[-1])
        if not isinstance(self.tile, int):  # Or the user has said what the scale is.
            is_tiled = len(job.windows.boxes) > 1
            if not self.scale.is_usual(size):
                how = f"in tiles of {width}x{height} pixels" if is_tiled else "whole"
                yield (
                    f"larger than the usual training scene, and searched {how}; for another "
                    "scale, give --tile"
                )
            if self.scale.is_too_small(size):
                yield "less than half as wide or as high as any training scene"
        if job.is_blank:
            yield "blank"
        elif job.textures and np.median(self.textures(np.stack(job.textures))) > 1:
            yield "its texture is unlike that of the training scenes, so its boxes may be wrong"
