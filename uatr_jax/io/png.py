"""Writes a PNG a strip at a time, which Pillow cannot."""

import struct
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_BITS, _RGB = 8, 2


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def write(path: Path, size: tuple[int, int], strips: Iterable[Image.Image]) -> None:
    """`strips` are in RGB, and fill `size` (width, height) from the top."""
    packer = zlib.compressobj(1)
    with path.open("wb") as file:
        file.write(_SIGNATURE + _chunk(b"IHDR", struct.pack(">IIBB3x", *size, _BITS, _RGB)))
        for strip in strips:
            rows = np.asarray(strip).reshape(strip.height, -1)
            unfiltered = np.pad(rows, ((0, 0), (1, 0)))  # Each row starts with its filter's number.
            file.write(_chunk(b"IDAT", packer.compress(unfiltered.data)))
        file.write(_chunk(b"IDAT", packer.flush()) + _chunk(b"IEND", b""))
