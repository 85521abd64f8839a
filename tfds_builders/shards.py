"""Files of examples as TFDS reads them, written on several threads."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

from tfds_builders.inventory import Entry
from uatr_jax.process.console import progress
from uatr_jax.process.threads import map_ahead

Example = dict[str, Any]
Reader = Callable[[Entry], Iterable[Example]]

# Enough to keep every core busy, and few enough to hold open at once.
MOST_SHARDS = 64
# Noise barely compresses, and trying takes longer than resampling it.
_OPTIONS = "group_size:1,uncompressed,max_parallelism:1"


class Shard(NamedTuple):
    path: Path
    entries: Sequence[Entry]
    notes: list[list[Any]]
    """For each entry, one on each of its examples."""


class Writer:
    """Stores examples of these TFDS `features`, and takes a `note` on each."""

    def __init__(self, features: Any, note: Callable[[Example], Any]) -> None:
        self._features, self._note = features, note

    def write(self, path: Path, entries: Sequence[Entry], read: Reader) -> Shard:
        notes = [list[Any]() for _ in entries]
        with contextlib.closing(ArrayRecordWriter(os.fspath(path), _OPTIONS)) as records:
            for entry, own_notes in zip(entries, notes, strict=True):
                names = {"source": entry.recording.source, "group": entry.group}
                for example in read(entry):
                    records.write(self._features.serialize_example(example | names))
                    own_notes.append(self._note(example))
        return Shard(path, entries, notes)

    def write_all(
        self, folder: Path, entries: Sequence[Entry], counts: np.ndarray, read: Reader, unit: str
    ) -> list[Shard]:
        """In shards of about one size, given the `counts` of the entries' examples."""
        places = ((counts.cumsum() - counts) / counts.sum() * MOST_SHARDS).astype(int)

        def read_and_count(entry: Entry) -> Iterator[Example]:
            for example in read(entry):
                yield example
                bar.update()

        def write(place: int) -> Shard:
            own = [entries[index] for index in np.flatnonzero(places == place).tolist()]
            return self.write(folder / str(place), own, read_and_count)

        with progress("Preparing", total=int(counts.sum()), unit=unit) as bar:
            return list(map_ahead(write, np.unique(places)))

    def copy(self, shard: Shard, entries: Sequence[Entry]) -> Shard:
        """Replaces a shard with one of only these of its entries, in the groups that they have."""
        rows, first = {}, 0
        for entry, notes in zip(shard.entries, shard.notes, strict=True):
            rows[entry.recording.source] = range(first, first + len(notes))
            first += len(notes)

        def read(entry: Entry) -> Iterator[Example]:
            for row in rows[entry.recording.source]:
                yield self._features.deserialize_example_np(records.read([row])[0])

        with contextlib.closing(ArrayRecordReader(os.fspath(shard.path))) as records:
            copied = self.write(shard.path.with_suffix(".copy"), entries, read)
        shard.path.unlink()
        return copied
