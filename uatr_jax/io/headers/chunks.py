"""Where the sound really ends in a WAV, RF64, Wave64, AIFF, CAF or AU file."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from uatr_jax.errors import FileError
from uatr_jax.io.headers.repair import Repair, patched, read_at, size_of


class Form(NamedTuple):
    opening: int
    """Bytes before the first chunk."""
    head: struct.Struct
    """A chunk's name and size."""
    alignment: int = 2
    sound_chunk: bytes = b"data"
    preamble: int = 0
    """Bytes in the sound's chunk before the samples."""
    size_excess: int = 0
    """What a size counts besides the chunk's body."""


_LITTLE, _BIG = struct.Struct("<4sI"), struct.Struct(">4sI")
FORMS = {
    b"RIFF": Form(12, _LITTLE),
    b"RIFX": Form(12, _BIG),
    b"RF64": Form(12, _LITTLE),
    b"FORM": Form(12, _BIG, sound_chunk=b"SSND", preamble=8),
    b"riff": Form(40, struct.Struct("<4s12xQ"), alignment=8, size_excess=24),
    b"caff": Form(8, struct.Struct(">4sQ"), alignment=1, preamble=4),
}
# What recorders that write to a pipe put in place of the size.
UNKNOWN_SIZES = {0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF, 2**64 - 1}
_WRAP = 2**32
_RF64_SIZES_AT = 20
# Fewer stray bytes than a disk's sector are padding.
_SECTOR = 512
_TAGS = rb"LIST|id3 |ID3 |cue |bext|iXML|guan|wamd|smpl|_PMX|JUNK|MARK|ANNO"
# Quiet 8-bit sound can be printable too, but has no spaces or lines.
_TEXT = rb"(?=[!-~]*[ \t\r\n])[ -~\t\r\n]{256}"
_AFTER_SOUND = re.compile(
    rb"\0?(?:%s|RIFF|data|ID3[\2-\4]\0|TAG[\0 -~]{4}|APETAGEX|%s)" % (_TAGS, _TEXT)
)
_NAME = re.compile(rb"[ -~]{4}")


class Chunk(NamedTuple):
    name: bytes
    start: int
    """Of its body."""
    size: int


def walk(file: BinaryIO, form: Form, position: int = 0) -> Iterator[Chunk]:
    """Chunks from `position` on, for as long as they have names. It enters a file that it meets."""
    end = size_of(file)
    while position + form.head.size <= end:
        name, size = form.head.unpack(read_at(file, position, form.head.size))
        if name in FORMS:
            position += form.opening
            continue
        if not _NAME.fullmatch(name):
            return
        yield (chunk := Chunk(name, position + form.head.size, max(size - form.size_excess, 0)))
        position = _aligned(chunk.start + chunk.size, form)


def _aligned(position: int, form: Form) -> int:
    return position + -position % form.alignment


def _is_padding(file: BinaryIO, position: int) -> bool:
    """Whether the rest is space that a recorder set aside and never wrote to."""
    file.seek(position)
    blocks = iter(lambda: file.read(1 << 16), b"")
    return all(block.count(0) == len(block) or block.count(255) == len(block) for block in blocks)


def _no_sound_from(file: BinaryIO, form: Form, position: int) -> bool:
    end = size_of(file)
    if position == end or _AFTER_SOUND.match(read_at(file, position, 257)):
        return True
    for chunk in walk(file, form, _aligned(position, form)):
        position = chunk.start + chunk.size
    return position <= end and _is_padding(file, position)


def _start_of_tags(file: BinaryIO, form: Form, earliest: int) -> int:
    """Where the metadata at the file's end begin, or else its end."""
    end = size_of(file)
    first = min(max(end - (1 << 16), earliest), end)
    for tag in re.finditer(_TAGS, read_at(file, first, end - first)):
        ends = (chunk.start + chunk.size for chunk in walk(file, form, first + tag.start()))
        if 0 <= end - max(ends, default=0) < form.alignment:
            return first + tag.start()
    return end


def _sound(file: BinaryIO, form: Form, start: int, declared: int) -> range:
    """The bytes of samples from `start` on."""
    stated_end = start + declared
    for end in reversed(range(stated_end, size_of(file) + 1, _WRAP)):
        if _no_sound_from(file, form, end):
            return range(start, end)
    end = _start_of_tags(file, form, start)
    return range(start, stated_end if declared and 0 < end - stated_end < _SECTOR else end)


def _share(declared: int, present: int) -> float | None:
    return None if declared in UNKNOWN_SIZES and declared > present else declared / max(present, 1)


def _sizes(magic: bytes, form: Form, start: int, present: int) -> dict[int, bytes]:
    """Bytes that make libsndfile read `present` bytes of samples, under their positions."""
    size_at = start - form.preamble - (8 if magic in (b"riff", b"caff") else 4)
    if magic == b"RF64":
        return {_RF64_SIZES_AT: struct.pack("<QQ", start + present - 8, present)}
    if magic == b"riff":
        return {size_at: struct.pack("<Q", present + form.size_excess)}
    if magic == b"caff":
        return {size_at: struct.pack(">Q", present + form.preamble)}
    # 32 bits may be too few. These are libsndfile's own marks of a file to be read to its end.
    return {0: form.head.pack(magic, 8), size_at: bytes(4)}


def _later_sounds(file: BinaryIO, form: Form, position: int, encoding: bytes) -> Iterator[range]:
    """Further chunks of samples, as in files that were joined end to end."""
    chunks = walk(file, form, _aligned(position, form))
    while chunk := next(chunks, None):
        if chunk.name == b"fmt " and read_at(file, chunk.start, len(encoding)) != encoding:
            raise FileError(Path(file.name), "it holds recordings in two formats, end to end")
        if chunk.name == b"data":
            yield (sound := _sound(file, form, chunk.start, chunk.size))
            chunks = walk(file, form, _aligned(sound.stop, form))


def repair_chunks(file: BinaryIO, magic: bytes) -> Repair | None:
    form, encoding = FORMS[magic], b""
    for chunk in walk(file, form):
        if chunk.name == b"fmt ":
            encoding = read_at(file, chunk.start, 16)
        if chunk.name == form.sound_chunk:
            break
    else:
        return None
    start, declared = chunk.start + form.preamble, chunk.size
    if magic == b"RF64":
        declared = int.from_bytes(read_at(file, _RF64_SIZES_AT + 8, 8), "little")
    elif declared not in UNKNOWN_SIZES:
        declared = max(declared - form.preamble, 0)
    sounds = [_sound(file, form, start, declared)]
    if encoding:
        sounds += _later_sounds(file, form, sounds[0].stop, encoding)
    if (present := sum(map(len, sounds))) == declared:
        return None
    header = patched(start, _sizes(magic, form, start, present))
    return Repair([*header, *sounds], _share(declared, present))


def repair_au(file: BinaryIO) -> Repair | None:
    start, declared = struct.unpack(">4xII", read_at(file, 0, 12).ljust(12, b"\0"))
    sound = _sound(file, FORMS[b"FORM"], start, declared)
    if start < 12 or len(sound) == declared:
        return None
    return Repair([*patched(start, {8: b"\xff" * 4}), sound], _share(declared, len(sound)))
