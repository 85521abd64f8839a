"""The one path from an image file to arrays: decode, turn upright, crop, resize."""

import contextlib
import dataclasses
import hashlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt16
from PIL import ExifTags, Image, ImageOps

from uatr_jax.errors import FileError
from uatr_jax.files import refuse_placeholder

Box = Sequence[float]
"""`xmin, ymin, xmax, ymax`, in pixels from the top left corner of the upright image."""

MOST_PIXELS = 64_000_000
FULL_SCALE = 65_535
# Pillow's others include formats that it hands to outside programs.
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "JPEG2000")


# Pillow warns of odd metadata, and of sizes that `read_image` refuses anyway.
warnings.filterwarnings("ignore", module=r"PIL\.")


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


def _plain(path: Path, image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image, np.float32)
        if not np.isfinite(values).all():
            raise FileError(path, "NaN or infinite pixels")
        low, high = float(values.min()), float(values.max())
        scales = (1, 255, FULL_SCALE) if image.mode == "F" else (FULL_SCALE,)
        # Decibels and the like have no full scale, so they are given their own range.
        top = next((scale for scale in scales if low >= 0 and high <= scale), None)
        low, high = (0, top) if top else (low, max(high, low + 1e-12))
        return Image.fromarray((values - low) / np.float32((high - low) / 255))
    if image.has_transparency_data:  # Nothing came back from there, so it is black.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    colour = image.convert("L" if image.mode in ("1", "L") else "RGB")
    first, *others = colour.split()
    return first if all(band.tobytes() == first.tobytes() for band in others) else colour


def read_image(path: Path) -> Picture:
    """The first frame of an image file, or `FileError` with the cause."""
    with _explaining(path):
        refuse_placeholder(path, "an image")
        # Given a path, Pillow maps a rotated TIFF into memory with its sides swapped.
        with path.open("rb") as file, Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise _too_large(path)
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            return Picture(_plain(path, ImageOps.exif_transpose(image)), orientation)
