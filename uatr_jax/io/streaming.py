"""Decodes a large JPEG, PNG or TIFF onto disk with libvips, which needs only a few rows at once.

Only those layouts are taken for which libvips gives the very pixels that Pillow does.
"""

import collections
import contextlib
import contextvars
import logging
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
import pyvips
from PIL import Image, PngImagePlugin, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from uatr_jax.io import rasters
from uatr_jax.process.threads import map_ahead

# Memory grows with the length of a row.
LONGEST_SIDE = 1_000_000
# Asking for more at once fragments the heap, to three times what the decoder holds.
_FETCHED_PIXELS = 2**15
_TYPES = {"uchar": "u1", "ushort": "u2", "short": "i2", "int": "i4", "float": "f4"}
_PNG_CHUNKS_READ = (b"IHDR", b"tRNS", b"eXIf", b"tEXt", b"zTXt", b"iTXt")
_GREY, _RGB, _PALETTE, _YCBCR = 1, 2, 3, 6
_UNSIGNED, _SIGNED, _FLOAT = 1, 2, 3
_ALPHA = 2
_UNCOMPRESSED, _JPEG = 1, 7
# A compressed strip is read whole, and libvips lets a TIFF have 50 MB in all.
_LARGEST_STRIP_BYTES = 40_000_000
# Colours, sample format, bits of each sample, and the meaning of extra samples.
_TIFF_LAYOUTS = {
    (_GREY, _UNSIGNED, (8,), ()),
    (_GREY, _UNSIGNED, (8, 8), (_ALPHA,)),
    (_GREY, _UNSIGNED, (16,), ()),
    (_GREY, _SIGNED, (16,), ()),
    (_GREY, _SIGNED, (32,), ()),
    (_GREY, _FLOAT, (32,), ()),
    (_PALETTE, _UNSIGNED, (8,), ()),
    (_RGB, _UNSIGNED, (8, 8, 8), ()),
    (_RGB, _UNSIGNED, (8, 8, 8, 8), (_ALPHA,)),
    (_RGB, _UNSIGNED, (16, 16, 16), ()),
    (_RGB, _UNSIGNED, (16, 16, 16, 16), (_ALPHA,)),
    (_YCBCR, _UNSIGNED, (8, 8, 8), ()),
}
_WARNINGS = contextvars.ContextVar[list[str]]("warnings")
_CONCURRENCY_LOCK = threading.Lock()


class Unsupported(Exception):
    """The file can only be decoded whole. The message says what kind of file it is."""


def _exif(metadata: Mapping[Any, Any]) -> dict[int, Any]:
    """As Pillow reads it, which includes an orientation that is given in XMP."""
    holder = Image.new("L", (1, 1))
    holder.info.update(metadata)
    return dict(holder.getexif())


def _png_tags(file: BinaryIO) -> dict[int, Any]:
    """EXIF may follow the pixels, which Pillow would decode to get there."""
    file.seek(8)
    chunks = PngImagePlugin.PngStream(file)
    while len(file.read(8)) == 8:
        file.seek(-8, os.SEEK_CUR)
        kind, start, length = chunks.read()
        if kind == b"IEND":
            break
        if kind in _PNG_CHUNKS_READ:
            chunks.call(kind, start, length)
        file.seek(start + length + 4)
    if chunks.im_info.get("interlace"):
        raise Unsupported("an interlaced PNG")
    if (
        "transparency" in chunks.im_info
        and chunks.im_mode != "P"
        and chunks.im_rawmode not in ("L", "RGB")
    ):
        raise Unsupported("a PNG of this depth with a transparent colour")
    return _exif(chunks.im_info)


def _tiff_tags(file: BinaryIO) -> Mapping[int, Any]:
    file.seek(0)
    header = file.read(16)
    tags = TiffImagePlugin.ImageFileDirectory_v2(header if b"+" in header[2:4] else header[:8])
    file.seek(tags.next)
    tags.load(file)
    colours, (kind, *_) = tags.get(Tag.PhotometricInterpretation), tags.get(Tag.SampleFormat, [1])
    layout = colours, kind, tags.get(Tag.BitsPerSample), tags.get(Tag.ExtraSamples, ())
    if layout not in _TIFF_LAYOUTS or (colours == _YCBCR and tags.get(Tag.Compression) != _JPEG):
        raise Unsupported("a TIFF with these bands and this depth")
    if colours == _PALETTE and max(tags.get(Tag.ColorMap, [0])) < 256:
        raise Unsupported("a TIFF whose palette has only 8 bits")
    is_compressed = tags.get(Tag.Compression, _UNCOMPRESSED) != _UNCOMPRESSED
    if is_compressed and max(tags.get(Tag.StripByteCounts, [0])) > _LARGEST_STRIP_BYTES:
        raise Unsupported("a TIFF that is compressed in such large strips")
    return collections.ChainMap(tags, _exif({"xmp": tags.get(Tag.XMLPacket)}))


def _jpeg_tags(image: pyvips.Image) -> dict[int, Any]:
    if image.get("jpeg-multiscan"):
        raise Unsupported("a progressive JPEG")
    if image.bands not in (1, 3):
        raise Unsupported("a CMYK JPEG")
    present = [key for key in ("exif", "xmp") if image.get_typeof(f"{key}-data")]
    return _exif({key: image.get(f"{key}-data") for key in present})


def _is_for_others(record: logging.LogRecord) -> bool:
    """Takes what libvips says of our files out of the log, and leaves the user's own."""
    warnings = _WARNINGS.get(None)
    if warnings is not None and record.levelno >= logging.WARNING:
        warnings.append(record.getMessage().removeprefix("VIPS: "))
    return warnings is None


logging.getLogger("pyvips").addFilter(_is_for_others)


@contextlib.contextmanager
def _calling_libvips() -> Iterator[None]:
    warnings: list[str] = []
    outside = _WARNINGS.set(warnings)
    try:
        yield
    except pyvips.Error as error:
        # Every step that failed is listed, after the cause. Some loaders give that as a warning.
        warned = [warning for warning in warnings if not warning.startswith("error in tile")]
        causes = [*error.detail.splitlines()[:1], *warned[-1:]]
        raise ValueError("; ".join(causes) or error.message) from None
    finally:
        _WARNINGS.reset(outside)


@contextlib.contextmanager
def _sized_for_one_thread() -> Iterator[None]:
    """A decoder keeps rows for each thread that libvips might use, though only ours reads them."""
    with _CONCURRENCY_LOCK:
        threads = pyvips.concurrency_get()
        pyvips.concurrency_set(1)
        try:
            yield
        finally:
            pyvips.concurrency_set(threads)


class Stream:
    """An unbuffered file, of which only the header has been read. Damage raises `ValueError`."""

    def __init__(self, file: BinaryIO) -> None:
        self.tags: Mapping[int, Any]
        start = file.read(4)
        # libvips only warns of damage to a JPEG or to a TIFF's tiles, and would fill them in.
        if start.startswith(b"\xff\xd8"):
            self._image = self._open(file, "jpeg", fail_on="warning")
            self.tags = _jpeg_tags(self._image)
        elif start == b"\x89PNG":
            self.tags = _png_tags(file)
            self._image = self._open(file, "png", fail_on="error")
        elif start[:2] in (b"II", b"MM"):
            self.tags = _tiff_tags(file)
            fail_on = "warning" if Tag.TileWidth in self.tags else "error"
            self._image = self._open(file, "tiff", fail_on)
        else:
            raise Unsupported("an image in this format")
        self.size: tuple[int, int] = self._image.width, self._image.height
        if max(self.size) > LONGEST_SIDE:
            raise Unsupported(f"an image with a side of more than {LONGEST_SIDE:,} pixels")

    def _open(self, file: BinaryIO, kind: str, fail_on: str) -> pyvips.Image:
        """Calls one loader by name, so that libvips hands the file to none of its others."""
        file.seek(0)
        if kind == "jpeg":  # Given a descriptor, this loader would map the whole file into memory.
            self._source = pyvips.SourceCustom()  # It must outlive the reading, for its callbacks.
            self._source.on_read(file.read)
            self._source.on_seek(file.seek)
        else:
            self._source = pyvips.Source.new_from_descriptor(file.fileno())
        pyvips.vips_lib.vips_error_clear()  # Of faults that it forgave in earlier files.
        with _calling_libvips():
            load = getattr(pyvips.Image, f"{kind}load_source")
            return load(self._source, access="sequential", fail_on=fail_on)

    def _fetch(self, strip: rasters.Region) -> np.ndarray:
        _, top, width, bottom = strip
        region, step = pyvips.Region.new(self._image), max(_FETCHED_PIXELS // width, 1)
        with _calling_libvips():
            data = b"".join(
                region.fetch(0, row, width, min(step, bottom - row))
                for row in range(top, bottom, step)
            )
        rows = np.frombuffer(data, _TYPES[self._image.format]).reshape(bottom - top, width, -1)
        if self._image.bands == 1:
            return rows[..., 0]
        # Pillow keeps 16 bits of plain grey only.
        return (rows >> 8).astype(np.uint8) if rows.dtype == np.uint16 else rows

    def decode(self) -> rasters.PixelFile:
        """The pixels as they are stored, before any turn."""
        with _sized_for_one_thread():
            self._fetch((0, 0, self.size[0], 1))  # This builds the decoder.
        stored, top = rasters.PixelFile(self.size), 0
        # In the main thread, Ctrl-C would be lost if it came while libvips was calling back.
        for rows in map_ahead(self._fetch, rasters.strips((0, 0, *self.size)), workers=1):
            stored.write(top, rows)
            top += len(rows)
        return stored
