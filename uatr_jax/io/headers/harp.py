"""When a HARP recorder made each stretch of an x.wav file, between which it may have slept."""

import struct
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import BinaryIO, NamedTuple

from uatr_jax.io.headers import chunks
from uatr_jax.io.headers.repair import read_at

# Year, month, day, hour, minute, second and milliseconds; the bytes of sound; the sample rate.
_STRETCH = struct.Struct("<6BH4xI4xI8x")
_OPENING_BYTES, _COUNT_AT = 56, 36
_FLAC_APPLICATION = 2


class Stretch(NamedTuple):
    start_s: float
    """In the file's sound."""
    elapsed_s: float
    """On the clock, since the file began."""


def _header_chunks(file: BinaryIO) -> Iterator[chunks.Chunk]:
    magic, position, last = read_at(file, 0, 4), 4, 0
    if magic == b"RIFF":
        for chunk in chunks.walk(file, chunks.FORMS[magic]):
            if chunk.name == b"data":
                return
            yield chunk
    # An x.flac file keeps each of the WAV file's chunks in a block of metadata.
    while magic == b"fLaC" and not last and len(block := read_at(file, position, 16)) == 16:
        last, kind = divmod(block[0], 128)
        if kind == _FLAC_APPLICATION and block[4:8] == b"riff":
            yield chunks.Chunk(block[8:12], position + 16, int.from_bytes(block[12:], "little"))
        position += 4 + int.from_bytes(block[1:4])


def read_stretches(path: Path) -> list[Stretch] | None:
    """Any other recording is one stretch. None if HARP's table of times is not to be trusted."""
    with path.open("rb") as file:
        bodies = {
            chunk.name: read_at(file, chunk.start, min(chunk.size, 1 << 24))
            for chunk in _header_chunks(file)
            if chunk.name in (b"fmt ", b"harp")
        }
    if b"harp" not in bodies:
        return [Stretch(0.0, 0.0)]
    try:
        return _parse(bodies[b"harp"], bodies.get(b"fmt ", b""))
    except (struct.error, ValueError, ZeroDivisionError):
        return None


def _parse(table: bytes, encoding: bytes) -> list[Stretch] | None:
    channels, file_rate, frame_bytes = struct.unpack_from("<2xHI4xH", encoding)
    [count] = struct.unpack_from("<H", table, _COUNT_AT)
    extra = 4 * channels if table[0] == 2 else 0  # Version 2 adds a number for each channel.
    stretches, frames, began = list[Stretch](), 0, None
    for number in range(count):
        position = _OPENING_BYTES + extra + number * (_STRETCH.size + extra)
        year, *rest, milliseconds, size, rate = _STRETCH.unpack_from(table, position)
        if rate != file_rate:
            return None
        moment = datetime(2000 + year, *rest) + timedelta(milliseconds=milliseconds)
        began = began or moment
        stretches.append(Stretch(frames / rate, (moment - began).total_seconds()))
        frames += size // frame_bytes
    return stretches or None
