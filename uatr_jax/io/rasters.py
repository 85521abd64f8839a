"""Images that are handled a region at a time, so that memory does not grow with their size."""

import dataclasses
import math
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
from jaxtyping import Float
from PIL import Image

from uatr_jax.errors import UatrError
from uatr_jax.io import files

Region = tuple[int, int, int, int]
"""`left, top, right, bottom`, in whole pixels."""

MOST_IN_MEMORY = 6_000_000
"""An image of more pixels is handled in strips."""
STRIP_PIXELS = 2**19
# Files of pixels are laid out in upright panels of this width, so a tile takes few reads.
_PANEL = 256
# For each EXIF orientation: what turns it upright, and whether its x and its y run backwards.
_TURNS = {
    2: (Image.Transpose.FLIP_LEFT_RIGHT, True, False),
    3: (Image.Transpose.ROTATE_180, True, True),
    4: (Image.Transpose.FLIP_TOP_BOTTOM, False, True),
    5: (Image.Transpose.TRANSPOSE, False, False),
    6: (Image.Transpose.ROTATE_270, False, True),
    7: (Image.Transpose.TRANSVERSE, True, True),
    8: (Image.Transpose.ROTATE_90, True, False),
}


class Raster(Protocol):
    """An image that gives its regions to any thread. A Pillow image that is loaded is one."""

    @property
    def size(self) -> tuple[int, int]: ...

    def crop(self, box: Region, /) -> Image.Image: ...


@dataclasses.dataclass(frozen=True)
class View:
    """A raster whose regions are made when they are asked for. Beyond its edges it is black."""

    size: tuple[int, int]
    read: Callable[[Region], Image.Image]
    """Gives a region that lies on the raster."""

    def crop(self, box: Region) -> Image.Image:
        (left, top, right, bottom), (width, height) = box, self.size
        x, y = min(max(left, 0), width - 1), min(max(top, 0), height - 1)
        inside = x, y, min(max(right, x + 1), width), min(max(bottom, y + 1), height)
        part = self.read(inside)
        return part if inside == box else part.crop((left - x, top - y, right - x, bottom - y))


def size_of(box: Region) -> tuple[int, int]:
    return box[2] - box[0], box[3] - box[1]


def strips(box: Region, multiple: int = 1) -> Iterator[Region]:
    """Cuts `box`, from the top, into strips of a `multiple` of rows."""
    left, top, right, bottom = box
    rows = multiple * max(STRIP_PIXELS // ((right - left) * multiple), 1)
    for start in range(top, bottom, rows):
        yield left, start, right, min(start + rows, bottom)


def in_strips(raster: Raster) -> Iterator[Image.Image]:
    return map(raster.crop, strips((0, 0, *raster.size)))


def array_strips(pixels: np.ndarray) -> Iterator[np.ndarray]:
    height, width = pixels.shape[:2]
    return (pixels[top:bottom] for _, top, _, bottom in strips((0, 0, width, height)))


def converted(raster: Raster, convert: Callable[[Image.Image], Image.Image]) -> View:
    return View(raster.size, lambda box: convert(raster.crop(box)))


def upright(stored: Raster, orientation: int) -> Raster:
    """Applies an EXIF orientation."""
    if orientation not in _TURNS:
        return stored
    turn, x_is_backwards, y_is_backwards = _TURNS[orientation]
    (width, height), sides_swap = stored.size, orientation >= 5

    def read(box: Region) -> Image.Image:
        left, top, right, bottom = (box[1], box[0], box[3], box[2]) if sides_swap else box
        if x_is_backwards:
            left, right = width - right, width - left
        if y_is_backwards:
            top, bottom = height - bottom, height - top
        return stored.crop((left, top, right, bottom)).transpose(turn)

    return View((height, width) if sides_swap else (width, height), read)


class PixelFile:
    """A raster in the cache folder. Its file has no name, so it goes however the process ends."""

    def __init__(self, size: tuple[int, int]) -> None:
        self.size = size
        self._pixel: np.dtype = np.dtype(np.uint8)
        self._file = tempfile.TemporaryFile(buffering=0, dir=files.cache_dir())  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def _panels(self, left: int, right: int, row: int) -> Iterator[tuple[int, int, int]]:
        """The first column, the width and the offset of `row`, for each panel in that span."""
        width, height = self.size
        for start in range(left - left % _PANEL, right, _PANEL):
            columns = min(_PANEL, width - start)
            yield start, columns, (start * height + row * columns) * self._pixel.itemsize

    def write(self, top: int, rows: np.ndarray) -> None:
        """Stores whole rows, which must all be of one type and have the same bands."""
        self._pixel = np.dtype((rows.dtype, rows.shape[2:]))
        try:
            for start, columns, offset in self._panels(0, self.size[0], top):
                rest = rows[:, start : start + columns].tobytes()
                while rest:  # A disk that is filling up takes a part without complaint.
                    written = os.pwrite(self._file.fileno(), rest, offset)
                    rest, offset = rest[written:], offset + written
        except OSError as error:
            megabytes = math.ceil(math.prod(self.size) * self._pixel.itemsize / 1e6)
            raise UatrError(
                f"An image of {self.size[0]}x{self.size[1]} pixels needs {megabytes:,} MB in the "
                f"cache while it is read: {files.explain(error)}"
            ) from None

    def crop(self, box: Region) -> Image.Image:
        left, top, right, bottom = box
        region = np.empty((bottom - top, right - left), self._pixel)
        for _, first, _, last in strips((0, top, _PANEL, bottom)):
            for start, columns, offset in self._panels(left, right, first):
                panel = np.empty((last - first, columns), self._pixel)
                os.preadv(self._file.fileno(), [panel.data], offset)
                wanted = panel[:, max(left - start, 0) : right - start]
                x = max(start - left, 0)
                region[first - top : last - top, x : x + wanted.shape[1]] = wanted
        return Image.fromarray(region)


def _resized_bands(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    bands = [band.convert("F").resize(size, Image.Resampling.BILINEAR) for band in image.split()]
    return np.dstack([np.asarray(band) for band in bands])


def resized(
    raster: Raster, box: Region, size: tuple[int, int]
) -> Float[np.ndarray, "height width bands"]:
    """Pillow's bilinear resizing of `box` to `size` (width, height), in floats."""
    (width, height), (columns, rows) = size, size_of(box)
    if columns * rows <= MOST_IN_MEMORY:
        return _resized_bands(raster.crop(box), size)
    # Pillow would need all the rows at once, so its second pass is summed here, strip by strip.
    centres, reach = box[1] + (np.arange(height) + 0.5) * rows / height, max(rows / height, 1)
    bands = len(raster.crop((0, 0, 1, 1)).getbands())
    sums, totals = np.zeros((height, width, bands)), np.zeros((height, 1, 1))
    for left, top, right, bottom in strips(box):
        narrowed = _resized_bands(raster.crop((left, top, right, bottom)), (width, bottom - top))
        near = slice(*np.searchsorted(centres, [top - reach, bottom + reach]))
        distances = np.abs(np.arange(top, bottom) + 0.5 - centres[near, None])
        weights = np.maximum(1 - distances / reach, 0)
        sums[near] += np.tensordot(weights, narrowed, 1)
        totals[near, 0, 0] += weights.sum(1)
    return (sums / totals).astype(np.float32)


def reduced(raster: Raster, box: Region, factor: int) -> Image.Image:
    """`box`, with each square of `factor` pixels a side averaged into one."""
    width, height = (math.ceil(side / factor) for side in size_of(box))
    whole = Image.new(raster.crop((0, 0, 1, 1)).mode, (width, height))
    for strip in strips(box, factor):
        whole.paste(raster.crop(strip).reduce(factor), (0, (strip[1] - box[1]) // factor))
    return whole
