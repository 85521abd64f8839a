"""A recording with a true header, made of new bytes and ranges of its file."""

import bisect
import io
import itertools
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

Piece = bytes | range


class Repair(NamedTuple):
    pieces: Sequence[Piece]
    declared_share: float | None
    """The length in the file's own header, over the true one. None where it need give none."""


def read_at(file: BinaryIO, position: int, size: int) -> bytes:
    file.seek(position)
    return file.read(size)


def size_of(file: BinaryIO) -> int:
    return file.seek(0, io.SEEK_END)


def patched(end: int, patches: dict[int, bytes]) -> list[Piece]:
    """A file's first `end` bytes, with other bytes at some positions."""
    pieces, position = list[Piece](), 0
    for start, patch in sorted(patches.items()):
        pieces += [range(position, start), patch]
        position = start + len(patch)
    return [*pieces, range(position, end)]


class Spliced(io.RawIOBase):
    """Reads pieces as if they were one file."""

    def __init__(self, file: BinaryIO, pieces: Sequence[Piece]) -> None:
        self._file, self._pieces, self._position = file, pieces, 0
        self._starts = [0, *itertools.accumulate(map(len, pieces))]

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._starts[-1])[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        filled = 0
        while filled < len(buffer) and self._position < self._starts[-1]:
            index = bisect.bisect_right(self._starts, self._position) - 1
            offset = self._position - self._starts[index]
            part = self._pieces[index][offset : offset + len(buffer) - filled]
            data = part if isinstance(part, bytes) else read_at(self._file, part.start, len(part))
            if not data:  # The file has shrunk.
                break
            buffer[filled : filled + len(data)] = data
            filled += len(data)
            self._position += len(data)
        return filled
