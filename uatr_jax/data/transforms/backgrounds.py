"""The user's background recordings, as arrays that the train step takes as an argument."""

import math
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uatr_jax.config import AugmentSettings
from uatr_jax.data import seen
from uatr_jax.data.dataset import Dataset
from uatr_jax.data.seen import Seen
from uatr_jax.data.splits import Split
from uatr_jax.duplicates import twins
from uatr_jax.errors import UatrError, bullets
from uatr_jax.io import audio, discovery, files
from uatr_jax.io.audio import CheckedRecording
from uatr_jax.process.console import count, progress, say
from uatr_jax.process.threads import map_ahead

# A stretch is this many clips long, which leaves a random start some room.
STRETCH_CLIPS = 2
FULL_SCALE = np.iinfo(np.int16).max
SAME_FILE = "the same file"
# Likeness alone is no leak here, since one site's ambient noise resembles all its recordings.
SHARED_SOUND = (SAME_FILE, twins.Kind.COPY.words)


class Backgrounds(NamedTuple):
    recordings: tuple[np.ndarray, ...] = ()
    """The `[stretches, samples]` of each listed `background`, in 16 bits."""
    fingerprint: str | None = None
    seen: Seen | None = None
    """What a run has heard through them."""


class _Folder(NamedTuple):
    root: Path
    recordings: list[CheckedRecording]
    """In an order that renaming them does not change."""
    seen: Seen

    @property
    def digests(self) -> list[str]:
        return [recording.facts.digest for recording in self.recordings]


def load(settings: AugmentSettings, frontend: Any, dataset: Dataset, split: Split) -> Backgrounds:
    """Refuses recordings that hold the sound of the validation or test set."""
    items = [item for item in settings.transforms if item["name"] == "background"]
    if not items:
        return Backgrounds()
    folders = [_inspect(Path(item["path"]).expanduser()) for item in items]
    for folder in folders:
        _refuse_leak(folder, dataset, split)
    length = STRETCH_CLIPS * dataset.input_shape[0]
    recordings = tuple(
        _stretches(folder, frontend.sample_rate, length, item["memory_mb"])
        for item, folder in zip(items, folders, strict=True)
    )
    heard = Seen._make(map(np.concatenate, zip(*(folder.seen for folder in folders), strict=True)))
    return Backgrounds(recordings, files.fingerprint([folder.digests for folder in folders]), heard)


def _inspect(path: Path) -> _Folder:
    if not path.exists():
        raise UatrError(f"augment.background.path does not exist: {path.absolute()}")
    root = path if path.is_dir() else path.parent
    names = discovery.walk(path) if path.is_dir() else [Path(path.name)]
    sources = [name.as_posix() for name in names if discovery.is_audio(name)]
    if not sources:
        raise UatrError(f"augment.background.path holds no recordings: {path.absolute()}")
    from uatr_jax.data import builders  # TFDS is slow to import.

    return _Folder(root, *builders.read_recordings(root, sources))


def _refuse_leak(folder: _Folder, dataset: Dataset, split: Split) -> None:
    held_out = split.table[split.table["part"].isin(["validation", "test"])]
    held_out = held_out.drop_duplicates("source")
    reasons = seen.overlap(folder.seen, dataset, held_out)
    # By its path too, since the dataset may read another channel of it.
    paths = {recording.path.resolve() for recording in folder.recordings}
    reasons[[(dataset.root / name).resolve() in paths for name in held_out["source"]]] = SAME_FILE
    leaked = held_out.assign(reason=reasons)[reasons.isin(SHARED_SOUND)]
    if len(leaked):
        lines = [f"{row.source} ({row.part}): {row.reason}" for row in leaked.itertuples()]
        raise UatrError(
            f"augment.background.path holds the sound of {count(len(leaked), 'recording')} of "
            f"the validation or test set, which training must not hear:{bullets(lines, 5)}\n"
            "Use background recordings that are not in the dataset."
        )


def _read(path: Path, sample_rate: int, length: int, starts: Sequence[int]) -> Iterator[np.ndarray]:
    """Stretches of one recording. A shorter one is played back and forth, which has no clicks."""
    with audio.open_sound(path, sample_rate) as sound:
        if sound.seconds * sample_rate >= length:
            yield from audio.windows_at(sound.blocks, length, starts)
        elif len(whole := np.concatenate(list(sound.blocks))):
            yield np.pad(whole - whole.mean(), (0, max(length - len(whole), 0)), "reflect")[:length]


def _choose(
    recordings: Sequence[CheckedRecording], sample_rate: int, length: int, most: int
) -> list[np.ndarray]:
    """Where each recording's stretches start. If they are too many, an even sample is taken."""
    starts = []
    for recording in recordings:
        samples = recording.facts.frames * sample_rate // recording.facts.sample_rate
        number = max(math.ceil(samples / length), 1)
        starts.append(np.linspace(0, max(samples - length, 0), number).astype(int))
    counts = [len(own) for own in starts]
    kept = np.zeros(sum(counts), bool)
    kept[np.linspace(0, len(kept) - 1, min(most, len(kept))).astype(int)] = True
    by_recording = np.split(kept, np.cumsum(counts)[:-1])
    return [own[wanted] for own, wanted in zip(starts, by_recording, strict=True)]


def _decode(folder: _Folder, sample_rate: int, length: int, most: int) -> np.ndarray:
    """Each stretch fills the range of 16 bits, whatever its level was. Silence is left out."""
    chosen = _choose(folder.recordings, sample_rate, length, most)
    stretches = np.zeros((sum(map(len, chosen)), length), np.int16)
    shares = np.split(stretches, np.cumsum([len(starts) for starts in chosen])[:-1])

    def fill(index: int) -> None:
        path = folder.recordings[index].path
        read = _read(path, sample_rate, length, chosen[index].tolist())
        for row, sound in zip(shares[index], read, strict=False):
            if np.ptp(sound) > 10 ** (audio.DIGITAL_SILENCE_DB / 20):
                row[:] = np.rint(sound / np.abs(sound).max() * FULL_SCALE)

    needed = [index for index, starts in enumerate(chosen) if len(starts)]
    list(progress("Backgrounds", map_ahead(fill, needed), total=len(needed), unit="file"))
    if not (sounding := stretches.any(1)).any():
        raise UatrError(f"The background recordings in {folder.root} are silent.")
    return stretches if sounding.all() else stretches[sounding]


def _stretches(folder: _Folder, sample_rate: int, length: int, memory_mb: float) -> np.ndarray:
    """From the cache if it can be, since a sample of many hours takes long to decode."""
    if not (most := int(memory_mb * 1e6 / (2 * length))):
        raise UatrError(f"augment.background.memory_mb must be at least {2 * length / 1e6:g}.")
    method = twins.method_of(audio, sys.modules[__name__])
    key = files.fingerprint([folder.digests, sample_rate, length, most, method])
    cached = files.cache_dir("backgrounds") / f"{key}.npy"
    try:
        stretches = np.load(cached)
    except (FileNotFoundError, ValueError, EOFError):
        stretches = _decode(folder, sample_rate, length, most)
        with files.replacing(cached) as partial, partial.open("wb") as file:
            np.save(file, stretches)
    minutes = sum(recording.facts.seconds for recording in folder.recordings) / 60
    summary = f"Background: {count(len(folder.recordings), 'recording')}, {minutes:,.1f} minutes"
    if (room := most * length / sample_rate / 60) < minutes:
        summary += f", of which an even sample of {room:,.1f} fits augment.background.memory_mb"
    say(summary)
    return stretches
