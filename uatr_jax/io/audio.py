"""The one path from an audio file to clips: decode, mix, resample, window, remove DC."""

import contextlib
import dataclasses
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import soundfile
import soxr
from jaxtyping import Float

from uatr_jax.errors import FileError
from uatr_jax.io import headers
from uatr_jax.io.files import refuse_placeholder
from uatr_jax.io.headers import chunks, compressed
from uatr_jax.io.headers.repair import Spliced

Samples = Float[np.ndarray, " samples"]
Frames = Float[np.ndarray, "frames channels"]

BLOCK_FRAMES = 1 << 17
# Below the smallest step of 24-bit audio.
DIGITAL_SILENCE_DB = -150
# Squaring a spectrum of anything louder overflows float32.
LOUDEST = 1e12
# libsndfile reads a cut-off file as a short one, and says so only in its log.
_SHORTFALL = re.compile(
    r"^\s*(?:data|SSND|Data Size|Riff size|riff)\s*: (\d+) \(should be (\d+)\)", re.MULTILINE
)


@dataclasses.dataclass(frozen=True)
class AudioFacts:
    sample_rate: int
    frames: int
    digest: str
    """Equal for files that hold the same sound, whatever their headers or formats."""

    @property
    def seconds(self) -> float:
        return self.frames / self.sample_rate


class CheckedRecording(NamedTuple):
    path: Path
    facts: AudioFacts


class Audio(soundfile.SoundFile):
    flags: list[str]
    """What is amiss with a file whose sound can still be read. Whole once all of it is read."""
    length_is_guessed: bool


def _length_flag(declared_s: float, present_s: float) -> str:
    digits = next((n for n in range(1, 6) if round(declared_s, n) != round(present_s, n)), 6)
    declared, present = (
        f"{round(s, digits):,}".removesuffix(".0") for s in (declared_s, present_s)
    )
    given = f"a length of {declared} s" if declared_s else "no length"
    return f"its header gives {given}, but the file holds {present} s; all of that is read"


def _open_all(file: BinaryIO) -> Audio:
    repair = headers.find_repair(file)
    audio = Audio(Spliced(file, repair.pieces) if repair else os.fsencode(file.name))
    audio.flags = compressed.ogg_flags(file) if audio.format == "OGG" else []
    audio.length_is_guessed = audio.format == "MP3" and not compressed.mp3_states_length(file)
    if repair and repair.declared_share is not None:
        seconds = audio.frames / audio.samplerate
        audio.flags.append(_length_flag(repair.declared_share * seconds, seconds))
    return audio


def _open_as_declared(path: Path) -> Audio:
    audio = Audio(os.fsencode(path))
    audio.flags, audio.length_is_guessed = [], audio.format == "MP3"
    for declared, present in _SHORTFALL.findall(audio.extra_info):
        if int(declared) > int(present) + 1 and int(declared) not in chunks.UNKNOWN_SIZES:
            audio.close()
            raise FileError(path, f"truncated, with {present} of {declared} bytes")
    return audio


@contextlib.contextmanager
def open_audio(path: Path, literal: bool = False) -> Iterator[Audio]:
    """Opens all the sound in a recording, or raises `FileError` with the cause.

    With `literal`, the header's length is believed, and a file that falls short of it is refused.
    """
    try:
        refuse_placeholder(path, "audio")
        with (
            path.open("rb") as file,
            _open_as_declared(path) if literal else _open_all(file) as audio,
        ):
            if not audio.frames:
                raise FileError(path, "its header declares no samples" if literal else "no samples")
            yield audio
    except soundfile.LibsndfileError as error:
        cause = error.error_string.removeprefix("Error :").strip(" .")
        raise FileError(path, f"cannot be decoded ({cause})") from None
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from None


def _mono(
    blocks: Iterable[Frames], path: Path, rate: int, channels: int, channel: int | None
) -> Iterator[Samples]:
    if channel is not None and channel >= channels:
        raise FileError(path, f"no channel {channel}; it has {channels}, counted from 0")
    position = 0
    for block in blocks:
        if channel is None and channels > 1:
            mono = block @ np.full(channels, 1 / channels, np.float32)
        else:
            mono = np.ascontiguousarray(block[:, channel or 0])
        if not -LOUDEST < mono.min() <= mono.max() < LOUDEST:
            at = (position + np.argmin(np.abs(mono) < LOUDEST)) / rate
            raise FileError(path, f"NaN, infinite or overflowing samples at {at:.2f} s")
        position += len(mono)
        yield mono


def _decoded(audio: Audio, block_frames: int) -> Iterator[Frames]:
    # libsndfile turns 16-bit samples into floats one at a time, and NumPy does so faster.
    dtype = "int16" if audio.subtype == "PCM_16" else "float32"
    while len(block := audio.read(block_frames, dtype=dtype, always_2d=True)):
        yield to_full_scale(block)


def _mono_blocks(
    audio: Audio, path: Path, channel: int | None, block_frames: int
) -> Iterator[Samples]:
    position = 0
    for mono in _mono(
        _decoded(audio, block_frames), path, audio.samplerate, audio.channels, channel
    ):
        position += len(mono)
        yield mono
    seconds = position / audio.samplerate
    if position < audio.frames and (audio.format != "MP3" or not position):
        raise FileError(path, f"truncated, ending after {seconds:.2f} s")
    if position < audio.frames - compressed.MP3_SLACK and not audio.length_is_guessed:
        audio.flags.append(_length_flag(audio.frames / audio.samplerate, seconds))


class Examination:
    """One reading of every sample, so that whatever is wrong with a file shows now.

    `listen` is given each block. The caller may take any of them too, from `blocks`.
    """

    def __init__(
        self, audio: Audio, path: Path, channel: int | None, listen: Callable[[Samples], object]
    ) -> None:
        self._rate, self._frames, self._digest = audio.samplerate, 0, hashlib.sha256()
        self._listen = listen
        self.blocks = map(self._note, _mono_blocks(audio, path, channel, BLOCK_FRAMES))

    def _note(self, block: Samples) -> Samples:
        self._digest.update(block.data)
        self._frames += len(block)
        self._listen(block)
        return block

    def finish(self) -> AudioFacts:
        """Reads what is left."""
        for _ in self.blocks:
            pass
        return AudioFacts(self._rate, self._frames, self._digest.hexdigest()[:32])


def resampled(blocks: Iterator[Samples], rate: int, target: int) -> Iterator[Samples]:
    """The same samples come out however the sound is divided into blocks."""
    if rate == target:
        yield from blocks
        return
    # A resampler rings at the step from silence to a DC offset, so take the offset out first.
    opening: list[Samples] = []
    while sum(map(len, opening)) < rate and (block := next(blocks, None)) is not None:
        opening.append(block)
    offset = np.float32(np.concatenate(opening)[:rate].mean(dtype=np.float64))
    resampler = soxr.ResampleStream(rate, target, 1, "float32", "HQ")
    for block in itertools.chain(opening, blocks):
        # In parts, where each sample becomes many.
        for part in np.array_split(block, max(target // (8 * rate), 1)):
            yield resampler.resample_chunk(part - offset)
    yield resampler.resample_chunk(np.empty(0, np.float32), last=True)


def _in_seconds(blocks: Iterable[Samples], rate: int, kept: np.ndarray) -> Iterator[Samples]:
    """The seconds of a sound for which `kept` is true, one after another."""
    first = 0
    for block in blocks:
        seconds = range(first // rate, min((first + len(block) - 1) // rate + 1, len(kept)))
        bounds = [
            (max(at * rate - first, 0), (at + 1) * rate - first) for at in seconds if kept[at]
        ]
        if bounds:
            yield np.concatenate([block[start:stop] for start, stop in bounds])
        if (first := first + len(block)) >= len(kept) * rate:
            return


def resampled_near(
    blocks: Iterable[Samples], rate: int, target: int, starts: Sequence[int], length: int
) -> tuple[Iterator[Samples], list[int]]:
    """Resamples only the sound around windows that lie far apart, and gives their starts in that.

    Whole seconds are dropped, so the samples fall where they did, and the seams lie a second away.
    """
    kept = np.zeros((max(starts) + length) // target + 2, bool)
    kept[0] = True  # The DC offset is taken from it.
    for start in starts:
        kept[max(start // target - 1, 0) : (start + length) // target + 2] = True
    dropped = np.cumsum(~kept).tolist()
    moved = [start - dropped[start // target] * target for start in starts]
    return resampled(_in_seconds(blocks, rate, kept), rate, target), moved


def samples_in(seconds: float, sample_rate: int) -> int:
    """Rounded as the resampler rounds a file's length."""
    return int(seconds * sample_rate + 0.5 + 1e-6)


def covering_windows(
    blocks: Iterable[Samples], length: int, hop: int
) -> Iterator[tuple[int, int, Samples]]:
    """A window every `hop` samples, each less its own mean, with its start and stop.

    What is left at the end gets one more window, which ends where the sound does. A sound
    shorter than a window is repeated to fill one.
    """
    held, first, start, covered = np.empty(0, np.float32), 0, 0, 0
    for block in blocks:
        held = np.concatenate([held, block])
        while start + length <= first + len(held):
            covered = start + length
            yield start, covered, _centred(held[start - first : covered - first])
            start += hop
        first, held = first + max(len(held) - length, 0), held[-length:]
    if (end := first + len(held)) > max(covered, start) or not covered:
        yield first, end, _filled(held, length)


def _filled(sound: Samples, length: int) -> Samples:
    return _centred(sound if len(sound) == length else np.resize(sound, length))


def _centred(window: Samples) -> Samples:
    return window - np.float32(window.mean(dtype=np.float64))


def _stretches(
    blocks: Iterable[Samples], starts: Iterable[int], lengths: Iterable[int]
) -> Iterator[Samples]:
    """Those that the sound ends before come out short. It reads no further than it must."""
    held, first, blocks = np.empty(0, np.float32), 0, iter(blocks)
    for start, length in zip(starts, lengths, strict=False):
        while first + len(held) < start + length and (block := next(blocks, None)) is not None:
            passed = min(start - first, len(held))
            held, first = np.concatenate([held[passed:], block]), first + passed
        yield held[start - first : start - first + length]


def windows_at(blocks: Iterable[Samples], length: int, starts: Sequence[int]) -> Iterator[Samples]:
    """The whole windows that begin at `starts`, which must ascend. It reads no further."""
    stretches = _stretches(blocks, starts, itertools.repeat(length))
    return map(_centred, itertools.takewhile(lambda sound: len(sound) == length, stretches))


def filled_windows_at(
    blocks: Iterable[Samples], length: int, starts: Sequence[int], lengths: Sequence[int]
) -> Iterator[Samples]:
    """`windows_at`, of stretches with these `lengths`, each repeated to fill its window."""
    stretches = itertools.takewhile(len, _stretches(blocks, starts, lengths))
    return (_filled(sound, length) for sound in stretches)


class Sound(NamedTuple):
    blocks: Iterator[Samples]
    file_rate: int
    seconds: float
    flags: list[str]
    """As those of `Audio`."""


@contextlib.contextmanager
def open_sound(
    path: Path,
    sample_rate: int,
    channel: int | None = None,
    block_frames: int = BLOCK_FRAMES,
    literal: bool = False,
) -> Iterator[Sound]:
    """Streams a recording at `sample_rate`. Channels are averaged unless one is chosen."""
    with open_audio(path, literal) as audio:
        frames = block_frames // max(audio.channels // 8, 1)  # Fewer, where each is large.
        mono = _mono_blocks(audio, path, channel, max(frames, 1))
        blocks = resampled(mono, audio.samplerate, sample_rate)
        yield Sound(blocks, audio.samplerate, audio.frames / audio.samplerate, audio.flags)


def to_full_scale(samples: np.ndarray) -> np.ndarray:
    """As float32. Integers are scaled as a file's are, and unsigned ones rest at half their range.

    Those of 64 bits come from lists, never from a recorder, so they are taken to be of 16.
    """
    if samples.dtype.kind not in "iu":
        return samples.astype(np.float32, copy=False)
    half = np.float32(2 ** (15 if samples.itemsize == 8 else 8 * samples.itemsize - 1))
    scaled = np.multiply(samples, 1 / half, dtype=np.float32)
    return scaled - 1 if samples.dtype.kind == "u" else scaled


def sound_of(
    samples: np.ndarray, name: Path, rate: int, sample_rate: int, channel: int | None = None
) -> Sound:
    """`open_sound`, for `[frames, channels]` at `rate`. Errors call them by `name`."""
    if not samples.size:
        raise FileError(name, "no samples")
    starts = range(0, len(samples), BLOCK_FRAMES)
    blocks = (to_full_scale(samples[start : start + BLOCK_FRAMES]) for start in starts)
    mono = _mono(blocks, name, rate, samples.shape[1], channel)
    return Sound(resampled(mono, rate, sample_rate), rate, len(samples) / rate, [])
