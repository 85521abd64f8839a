"""How much sound a FLAC, MP3 or Ogg file really holds."""

import contextlib
import os
import re
import struct
from typing import BinaryIO, NamedTuple

import soundfile

from uatr_jax.io.headers.repair import Piece, Repair, Spliced, patched, read_at, size_of

# The count of samples is the low 36 bits of the eight bytes from here.
_FLAC_COUNT_AT, _FLAC_COUNT_LIMIT = 18, 2**36
_ID3V1_BYTES = 128
_MPEG1_KBPS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_KBPS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_MPEG_RATES = {3: (44_100, 48_000, 32_000), 2: (22_050, 24_000, 16_000), 0: (11_025, 12_000, 8000)}
_MP3_DECODER_DELAY = 529
# An encoder's delay and padding make an MP3 file's length uncertain by this many samples.
MP3_SLACK = 4 * 1152
_LONGEST_OGG_PAGE = 65_307


class _Unseeking(soundfile.SoundFile):
    """soundfile seeks after each read, which fails near the end of a stream of unknown length."""

    def seekable(self) -> bool:
        return False


def _flac_ends_as_declared(file: BinaryIO, declared: int) -> bool:
    """Whether the file ends with what should be its last frame. This is quicker than decoding."""
    stream_info = read_at(file, 8, 10)
    block_samples, longest_frame = int.from_bytes(stream_info[2:4]), int.from_bytes(stream_info[7:])
    last = (declared - 1) // max(block_samples, 1)
    if not 0 <= last < 0x10FFFF:
        return False
    ending = read_at(file, max(size_of(file) - longest_frame, 0), longest_frame)

    def holds(number: int) -> bool:
        coded = chr(number).encode(errors="surrogatepass")  # FLAC codes it as UTF-8 would.
        return bool(re.search(rb"(?s)\xff\xf8.." + re.escape(coded), ending))

    if holds(last) and not holds(last + 1):
        with contextlib.suppress(soundfile.LibsndfileError):
            return len(soundfile.read(os.fsencode(file.name), start=declared - 1)[0]) == 1
    return False


def repair_flac(file: BinaryIO) -> Repair | None:
    fields = int.from_bytes(read_at(file, _FLAC_COUNT_AT, 8))
    declared = fields % _FLAC_COUNT_LIMIT
    if _flac_ends_as_declared(file, declared):
        return None

    def declaring(count: int) -> list[Piece]:
        return patched(size_of(file), {_FLAC_COUNT_AT: (fields - declared + count).to_bytes(8)})

    with _Unseeking(Spliced(file, declaring(0))) as audio:
        with contextlib.suppress(soundfile.LibsndfileError):  # At the cut.
            while len(audio.read(1 << 16, "int16")):
                pass
        present = audio.tell()
    return Repair(declaring(present), declared / present) if present not in (0, declared) else None


class _Mp3Frame(NamedTuple):
    start: int
    head: bytes
    size: int
    samples: int

    @property
    def tag_at(self) -> int:
        """Where a first frame may state the file's length, after its side information."""
        mono = self.head[3] >> 6 == 3
        return 4 + ((17 if mono else 32) if self.samples == 1152 else (9 if mono else 17))


def _mp3_frame(file: BinaryIO, position: int) -> _Mp3Frame | None:
    """The frame of MPEG layer III at `position`, or after the ID3 tags there."""
    while (head := read_at(file, position, 10)).startswith((b"ID3", b"TAG")):
        tag_bytes = sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:])))
        position += 10 + tag_bytes if head.startswith(b"ID3") else _ID3V1_BYTES
    if len(head) < 10 or head[0] != 0xFF or head[1] & 0xE6 != 0xE2:
        return None
    version, rate_index, padding = head[1] >> 3 & 3, head[2] >> 2 & 3, head[2] >> 1 & 1
    samples, kbps = (1152, _MPEG1_KBPS) if version == 3 else (576, _MPEG2_KBPS)
    if version not in _MPEG_RATES or rate_index == 3 or not kbps[head[2] >> 4]:
        return None
    size = samples // 8 * 1000 * kbps[head[2] >> 4] // _MPEG_RATES[version][rate_index] + padding
    return _Mp3Frame(position, head[:4], size, samples)


def _xing_tag(file: BinaryIO, first: _Mp3Frame) -> tuple[int, int] | None:
    """The numbers of frames and of bytes that the first frame states; 0 for one that it omits."""
    tag = read_at(file, first.start + first.tag_at, 16).ljust(16, b"\0")
    name, flags, frames, size = struct.unpack(">4sIII", tag)
    return (frames, size * (flags >> 1 & 1)) if name in (b"Xing", b"Info") and flags & 1 else None


def mp3_states_length(file: BinaryIO) -> bool:
    """Without a Xing tag, a decoder's figure for the length is a guess from the first frame."""
    first = _mp3_frame(file, 0)
    return bool(first and _xing_tag(file, first))


def _opening_frames(file: BinaryIO, first: _Mp3Frame, frames: int) -> bytes:
    """A Xing tag, and a silent frame for the decoder to skip, so that no sample moves."""
    head = bytes([0xFF, first.head[1] | 1, 0x90 | first.head[2] & 0x0C, first.head[3]])
    silent = _mp3_frame(Spliced(file, [head, bytes(6)]), 0)  # type: ignore[arg-type]
    assert silent
    delay_and_padding = (first.samples - _MP3_DECODER_DELAY) << 12 | _MP3_DECODER_DELAY
    tag = struct.pack(">4sII9s12x", b"Xing", 1, frames + 1, b"LAME3.100")
    stating = head.ljust(first.tag_at, b"\0") + tag + delay_and_padding.to_bytes(3)
    return stating.ljust(silent.size, b"\0") + head.ljust(silent.size, b"\0")


def repair_mp3(file: BinaryIO) -> Repair | None:
    """Only for too short a length. One that is too long shows when the sound ends."""
    if not (first := _mp3_frame(file, 0)):
        return None
    end, stated = size_of(file), _xing_tag(file, first)
    if stated and first.start + stated[1] + _ID3V1_BYTES >= end:
        return None
    frames, position = -bool(stated), first.start
    while (frame := _mp3_frame(file, position)) and frame.start + frame.size <= end:
        frames, position = frames + 1, frame.start + frame.size
    believed = soundfile.info(os.fsencode(file.name)).frames
    if frames * first.samples <= believed + MP3_SLACK:
        return None
    if not stated:
        return Repair([_opening_frames(file, first, frames), range(first.start, position)], None)
    counts = frames.to_bytes(4) + min(position - first.start, 2**32 - 1).to_bytes(4) * bool(
        stated[1]
    )
    return Repair(patched(position, {first.start + first.tag_at + 8: counts}), stated[0] / frames)


def ogg_flags(file: BinaryIO) -> list[str]:
    """Ogg states no length, but marks the last page of a stream, and numbers each stream."""
    end, serial_number = size_of(file), read_at(file, 14, 4)
    start = max(end - 2 * _LONGEST_OGG_PAGE, 0)
    pages = re.finditer(rb"(?s)OggS\0(.).{8}(.{4}).{8}(.)", ending := read_at(file, start, end))
    whole = [
        page
        for page in pages
        if page.end() + page[3][0] + sum(ending[page.end() :][: page[3][0]]) <= len(ending)
    ]
    if whole and whole[-1][2] != serial_number:
        return ["it holds several Ogg streams, and only the first is read; convert it to FLAC"]
    return [] if whole and whole[-1][1][0] & 4 else ["it is cut off; what is there is read"]
