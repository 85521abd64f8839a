"""The one path from an image file to arrays: decode, turn upright, crop, resize."""

import contextlib
import dataclasses
import functools
import hashlib
import math
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, UInt16
from PIL import ExifTags, Image, ImageOps

from uatr_jax.errors import FileError
from uatr_jax.io import rasters, tones
from uatr_jax.io.files import refuse_placeholder
from uatr_jax.io.rasters import Raster, Region
from uatr_jax.io.tones import FULL_SCALE

Box = Sequence[float]
"""`xmin, ymin, xmax, ymax`, in pixels from the top left corner of the upright image."""

MOST_PIXELS = 2_000_000_000
MOST_DECODED_WHOLE = 64_000_000
"""The limit for a kind of file that cannot be decoded a few rows at a time."""
# Pillow's others include formats that it hands to outside programs.
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "JPEG2000")
_GDAL_NODATA = 42113
_DECODING_ERRORS = (OSError, SyntaxError, ValueError, EOFError, TypeError, IndexError, struct.error)


@dataclasses.dataclass(frozen=True)
class Picture:
    """An image of any size, which several threads may read at once."""

    pixels: Raster
    """Upright, in 8-bit grey or RGB, or in floats from 0 to 255."""
    orientation: int = 1
    """The EXIF orientation that the file had."""

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.pixels.size

    @property
    def digest(self) -> str:
        """Equal for files that hold the same pixels."""
        hashed = hashlib.sha256(f"{self.size}".encode())
        for strip in rasters.in_strips(self.pixels):
            hashed.update(strip.tobytes())
        return hashed.hexdigest()[:32]

    def _region(self, box: Box | None) -> Region:
        return (0, 0, *self.size) if box is None else whole_pixels(box)

    def around(self, box: Box, margin: float) -> Box:
        """`box` with that share of its sides added on every side, as far as the image goes."""
        first, last = np.reshape(box, (2, 2))
        reach = margin * (last - first)
        return [*np.maximum(first - reach, 0), *np.minimum(last + reach, self.size)]

    def levels(
        self, size: tuple[int, int], box: Box | None = None, keep_aspect: bool = False
    ) -> UInt16[np.ndarray, "height width 3"]:
        """`box`, or the whole, resized to `size` (height, width) in floats, so depth is kept.

        With `keep_aspect` it is centred on its own mean colour, rather than stretched.
        """
        region = self._region(box)
        height, width = size
        if keep_aspect:
            columns, rows = rasters.size_of(region)
            scale = min(height / rows, width / columns)
            height, width = (max(round(side * scale), 1) for side in (rows, columns))
        inner = rasters.resized(self.pixels, region, (width, height)) * np.float32(FULL_SCALE / 255)
        framed = np.empty((*size, inner.shape[2]), np.uint16)
        if keep_aspect:
            framed[:] = inner.mean((0, 1)).round()
        top, left = (size[0] - height) // 2, (size[1] - width) // 2
        framed[top : top + height, left : left + width] = inner.round()
        return framed if inner.shape[2] == 3 else np.dstack([framed] * 3)

    def grey(self, box: Box | None = None) -> Image.Image:
        """`box`, or the whole, in floats. If it is too large to hold, it is shrunk."""
        region = self._region(box)
        area = math.prod(rasters.size_of(region))
        shrink = math.ceil(math.sqrt(area / rasters.MOST_IN_MEMORY))
        floats = rasters.converted(self.pixels, lambda part: part.convert("F"))
        return rasters.reduced(floats, region, shrink if area > MOST_DECODED_WHOLE else 1)


def whole_pixels(box: Box) -> Region:
    """Every pixel that the box touches, but for rounding in its coordinates."""
    left, top = (int(np.floor(edge + 0.01)) for edge in box[:2])
    right, bottom = (int(np.ceil(edge - 0.01)) for edge in box[2:])
    return left, top, max(right, left + 1), max(bottom, top + 1)


def to_unit(levels: np.ndarray) -> Float[np.ndarray, "*b height width 3"]:
    """What front ends take: floats from 0 to 1."""
    return levels / np.float32(FULL_SCALE)


@contextlib.contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:  # A part of the file, such as a tile, is that large.
        raise FileError(path, "too large to decode") from None
    except Image.UnidentifiedImageError:
        raise FileError(path, f"not an image that can be read ({', '.join(FORMATS)})") from None
    except _DECODING_ERRORS as error:
        cause = getattr(error, "strerror", None) or f"cannot be decoded ({error})"
        raise FileError(path, cause) from None


def _check_size(name: Path, size: tuple[int, int]) -> None:
    if not math.prod(size):
        raise FileError(name, "no pixels")
    if math.prod(size) > MOST_PIXELS:
        most = f"{MOST_PIXELS // 10**6:,} megapixels"
        raise FileError(name, f"{size[0]}x{size[1]} is more than {most}; cut it into parts")


def _declared_fill(tags: Mapping[int, Any]) -> np.float32:
    try:
        with np.errstate(over="ignore"):
            return np.float32(tags.get(_GDAL_NODATA, "nan"))
    except ValueError:
        return np.float32("nan")


def _orientation(tags: Mapping[int, Any]) -> int:
    return tags.get(ExifTags.Base.Orientation, 1)


def _picture(upright: Raster, tags: Mapping[int, Any], name: Path, literal: bool) -> Picture:
    pixels = tones.shown(upright, name, _declared_fill(tags), literal)
    if math.prod(pixels.size) <= rasters.MOST_IN_MEMORY:
        pixels = pixels.crop((0, 0, *pixels.size))
    return Picture(pixels, _orientation(tags))


def _read_large(path: Path, literal: bool) -> Picture:
    from uatr_jax.io import streaming  # libvips takes time and memory to load.

    with _explaining(path), path.open("rb", buffering=0) as file:
        try:
            stream = streaming.Stream(file)
        except streaming.Unsupported as kind:
            raise FileError(
                path,
                f"{kind} is read only up to {MOST_DECODED_WHOLE // 10**6} megapixels; save it as "
                "a plain grey or RGB TIFF or PNG, or cut it into parts",
            ) from None
        _check_size(path, stream.size)
        upright = rasters.upright(stream.decode(), _orientation(stream.tags))
    return _picture(upright, stream.tags, path, literal)


def read_image(path: Path, literal: bool = False) -> Picture:
    """The first frame of an image file, or `FileError` with the cause.

    A large file is decoded into the cache folder, where it stays for as long as the picture does.
    With `literal`, every pixel of a float image counts towards its range, even a stray one.
    """
    with _explaining(path), path.open("rb") as file:
        refuse_placeholder(path, "an image")
        try:
            # Given a path, Pillow maps a rotated TIFF into memory with its sides swapped.
            image = Image.open(file, formats=FORMATS)
        except Image.DecompressionBombError:
            return _read_large(path, literal)
        with image:
            area = math.prod(image.size)
            if area > MOST_DECODED_WHOLE:
                return _read_large(path, literal)
            if area > rasters.MOST_IN_MEMORY:
                with contextlib.suppress(FileError):  # Pillow reads more, and forgives more.
                    return _read_large(path, literal)
            return picture_of(image, path, literal)


def picture_of(image: Image.Image, name: Path, literal: bool = False) -> Picture:
    """`read_image`, for an image that is already open. Errors call it by `name`."""
    _check_size(name, image.size)
    exif = image.getexif()  # Loading a TIFF takes its orientation out of this.
    tags = {tag: exif[tag] for tag in (ExifTags.Base.Orientation, _GDAL_NODATA) if tag in exif}
    return _picture(ImageOps.exif_transpose(image), tags, name, literal)


def picture_of_array(pixels: np.ndarray, name: Path, literal: bool = False) -> Picture:
    """`read_image`, for an array of `is_image_shape`. A large one is never copied whole."""
    _check_size(name, (pixels.shape[1], pixels.shape[0]))
    if not any(np.isfinite(part).any() for part in rasters.array_strips(pixels)):
        raise FileError(name, "only NaN and infinite pixels")
    return _picture(_raster_of(pixels), {}, name, literal)


def is_image_shape(shape: Sequence[int]) -> bool:
    """Whether it is `[height, width]`, with any last axis of grey, RGB or RGBA."""
    return len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))


def _raster_of(pixels: np.ndarray) -> Raster:
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    convert: Callable[[np.ndarray], np.ndarray]
    if pixels.dtype == np.uint8 or (pixels.dtype == np.uint16 and pixels.ndim == 2):
        convert = np.asarray
    elif pixels.ndim == 2:
        convert = functools.partial(np.asarray, dtype=np.float32)
    else:
        convert = tones.deep_colour(pixels)

    def read(box: Region) -> Image.Image:
        left, top, right, bottom = box
        return Image.fromarray(convert(pixels[top:bottom, left:right]))

    return rasters.View((pixels.shape[1], pixels.shape[0]), read)


def image_of(pixels: np.ndarray) -> Image.Image:
    """An array of `is_image_shape` as Pillow holds it: grey at any depth, and colour in 8 bits."""
    raster = _raster_of(pixels)
    return raster.crop((0, 0, *raster.size))
