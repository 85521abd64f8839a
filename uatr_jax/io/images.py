"""The one path from an image file to arrays: decode, turn upright, crop, resize."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt16
from PIL import ExifTags, Image, ImageOps

from uatr_jax.errors import FileError
from uatr_jax.io.files import refuse_placeholder

Box = Sequence[float]
"""`xmin, ymin, xmax, ymax`, in pixels from the top left corner of the upright image."""

MOST_PIXELS = 64_000_000
FULL_SCALE = 65_535
# Pillow's others include formats that it hands to outside programs.
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "JPEG2000")
# The share of a float image's pixels, at each end, that has no say in its range.
_STRAYS = 0.001
# Resampling rings beyond black and white.
_UNDERSHOOT, _OVERSHOOT = 0.05, 1.25
# A value this many times the range of the others away from them is not a measurement.
_FILL_GAP = 10
_GDAL_NODATA = 42113


@dataclasses.dataclass(frozen=True)
class Picture:
    pixels: Image.Image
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
        return hashlib.sha256(f"{self.size}".encode() + self.pixels.tobytes()).hexdigest()[:32]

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
        region = self.pixels.crop(whole_pixels(box)) if box is not None else self.pixels
        height, width = size
        if keep_aspect:
            scale = min(height / region.height, width / region.width)
            height, width = (max(round(side * scale), 1) for side in region.size[::-1])
        bands = [
            band.convert("F").resize((width, height), Image.Resampling.BILINEAR)
            for band in region.split()
        ]
        inner = np.dstack([np.asarray(band) for band in bands]) * np.float32(FULL_SCALE / 255)
        framed = np.empty((*size, 3), np.float32)
        if keep_aspect:
            framed[:] = inner.mean((0, 1))
        top, left = (size[0] - height) // 2, (size[1] - width) // 2
        framed[top : top + height, left : left + width] = inner
        return framed.round().astype(np.uint16)


def whole_pixels(box: Box) -> tuple[int, int, int, int]:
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
    except Image.DecompressionBombError:
        raise _too_large(path) from None
    except Image.UnidentifiedImageError:
        raise FileError(path, f"not an image that can be read ({', '.join(FORMATS)})") from None
    except (OSError, SyntaxError, ValueError, EOFError, TypeError) as error:
        cause = getattr(error, "strerror", None) or f"cannot be decoded ({error})"
        raise FileError(path, cause) from None


def _too_large(path: Path) -> FileError:
    return FileError(path, f"more than {MOST_PIXELS // 10**6} megapixels; cut it into tiles")


def _without_fill(values: np.ndarray) -> np.ndarray:
    """Drops a lowest and a highest value that can only mean "no data", as -9999 does."""
    low, high = float(values.min()), float(values.max())
    inner = values[(values > low) & (values < high)]
    if not inner.size or inner.min() == inner.max():
        return values
    first, last = float(inner.min()), float(inner.max())
    if first - low > _FILL_GAP * (last - first) or low < 0 <= first:
        values = values[values > low]
    return values[values < high] if high - last > _FILL_GAP * (last - first) else values


def _black_and_white(values: np.ndarray, scales: Sequence[int]) -> tuple[float, float]:
    """The range to show, judged by the bulk of the pixels, so that no few can decide it."""
    if values.min() >= 0 and values.max() <= scales[0]:
        return 0, scales[0]
    values = _without_fill(values)
    low, high = map(float, np.quantile(values, [_STRAYS, 1 - _STRAYS], method="nearest"))
    if low == high:  # Whatever there is to see lies in those few.
        low, high = float(values.min()), float(values.max())
    for scale in scales:
        if low >= -_UNDERSHOOT * high and high <= _OVERSHOOT * scale:
            return 0, scale
    # Decibels and the like have no full scale, so they are given their own range.
    reach = 2 * (high - low)
    near = values[(values >= np.float64(low - reach)) & (values <= np.float64(high + reach))]
    return float(near.min()), float(near.max())


def _literal_black_and_white(values: np.ndarray, scales: Sequence[int]) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    return next(((0, scale) for scale in scales if low >= 0 and high <= scale), (low, high))


def _declared_fill(image: Image.Image) -> np.float32:
    try:
        with np.errstate(over="ignore"):
            return np.float32(image.getexif().get(_GDAL_NODATA, "nan"))
    except ValueError:
        return np.float32("nan")


def _deep_grey(path: Path, image: Image.Image, fill: np.float32, literal: bool) -> Image.Image:
    values = np.asarray(image, np.float32)
    scales = (1, 255, FULL_SCALE) if image.mode == "F" else (FULL_SCALE,)
    known = np.isfinite(values) & (literal or values != fill)
    if literal and not known.all():
        raise FileError(path, "NaN or infinite pixels")
    if not known.any():
        raise FileError(path, "every pixel is NaN, infinite or marked as having no data")
    choose = _literal_black_and_white if literal else _black_and_white
    black, white = choose(values[known], scales)
    shown = np.where(known, values, np.float32(black)).clip(black, white)
    return Image.fromarray((shown - black) / np.float32(max(white - black, 1e-12) / 255))


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:  # Nothing came back from there, so it is black.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    colour = image.convert("L" if image.mode in ("1", "L") else "RGB")
    first, *others = colour.split()
    return first if all(band.tobytes() == first.tobytes() for band in others) else colour


def read_image(path: Path, literal: bool = False) -> Picture:
    """The first frame of an image file, or `FileError` with the cause.

    With `literal`, every pixel of a float image counts towards its range, even a stray one.
    """
    with _explaining(path):
        refuse_placeholder(path, "an image")
        # Given a path, Pillow maps a rotated TIFF into memory with its sides swapped.
        with path.open("rb") as file, Image.open(file, formats=FORMATS) as image:
            return picture_of(image, path, literal)


def picture_of(image: Image.Image, name: Path, literal: bool = False) -> Picture:
    """`read_image`, for an image that is already open. Errors call it by `name`."""
    if image.width * image.height > MOST_PIXELS:
        raise _too_large(name)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    fill, upright = _declared_fill(image), ImageOps.exif_transpose(image)
    if upright.mode == "F" or upright.mode.startswith("I"):
        return Picture(_deep_grey(name, upright, fill, literal), orientation)
    return Picture(_eight_bit(upright), orientation)


def is_image_shape(shape: Sequence[int]) -> bool:
    """Whether it is `[height, width]`, with any last axis of grey, RGB or RGBA."""
    return len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))


def image_of(pixels: np.ndarray) -> Image.Image:
    """An array of `is_image_shape` as Pillow holds it: grey at any depth, and colour in 8 bits."""
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    if pixels.dtype == np.uint8 or (pixels.dtype == np.uint16 and pixels.ndim == 2):
        return Image.fromarray(pixels)
    values = pixels.astype(np.float32)
    if values.ndim == 2:
        return Image.fromarray(values)
    scales = (FULL_SCALE,) if pixels.dtype == np.uint16 else (1, 255, FULL_SCALE)
    values = np.nan_to_num(values[..., :3], posinf=0, neginf=0)
    black, white = _black_and_white(values, scales)
    shares = (values.clip(black, white) - black) / max(white - black, 1e-12)
    return Image.fromarray((255 * shares).round().astype(np.uint8))
